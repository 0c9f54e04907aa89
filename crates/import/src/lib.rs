//! Reads what other profilers wrote: perf, valgrind, and those that write pprof's files.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod builds;
pub mod callgrind;
mod events;
pub mod perf_data;
pub mod perf_script;
pub mod pprof;
mod tables;

use std::path::{Path, PathBuf};

/// Where an input came from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    /// Binaries that the user named, for those that have moved.
    pub executables: &'a [PathBuf],
}

impl Source<'_> {
    fn name(&self) -> String {
        if self.path == Path::new("-") { "The input".into() } else { self.path.display().to_string() }
    }
}

/// For quoting a line in a message.
fn excerpt(text: &str) -> String {
    text.trim().chars().take(40).collect()
}

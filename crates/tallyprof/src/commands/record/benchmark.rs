//! Keeps the programs that a benchmark's harness starts out of its profile.

use tallyprof_analysis::select::keep_processes;
use tallyprof_profile::{Note, Profile};

/// Criterion asks cargo where its results go, which asks rustc, and it looks for gnuplot.
const HELPERS: [&str; 4] = ["cargo", "rustup", "rustc", "gnuplot"];
const LIBRARIES: [&str; 2] = ["librustc_driver*", "libLLVM*"];

/// The patterns of the modules that are not worth counting.
pub fn skipped() -> impl Iterator<Item = &'static str> {
    HELPERS.into_iter().chain(LIBRARIES)
}

pub fn leave_out_helpers(profile: &mut Profile) {
    let is_kept: Vec<bool> = profile.processes.iter().map(|process| !HELPERS.contains(&&*process.name)).collect();
    keep_processes(profile, |process| is_kept[process.index()]);
    profile.notes.retain(|note| match note {
        Note::UnmatchedPattern { pattern: name, .. } | Note::ModuleUncounted { module: name, .. } => !skipped()
            .any(|pattern| pattern == name || pattern.strip_suffix('*').is_some_and(|it| name.starts_with(it))),
        _ => true,
    });
}

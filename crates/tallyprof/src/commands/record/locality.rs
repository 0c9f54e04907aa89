//! The flags of `record` that measure data accesses.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use std::path::{Path, PathBuf};
use tallyprof_locality::{Accesses, Mode, Trace};
use tallyprof_profile::Locality;
use tallyprof_record::Patterns;
use tallyprof_record::extension::Extension;

#[derive(clap::Args)]
#[group(skip)]
pub struct LocalityOptions {
    /// Measure data reuse, for `tallyprof locality`
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    #[arg(help_heading = "Locality")]
    locality: Option<ModeChoice>,

    /// The unit of data, a power of two [default: 64]
    #[arg(long, value_name = "BYTES", value_parser = line_size, requires = "locality", allow_negative_numbers = true)]
    #[arg(help_heading = "Locality")]
    line_size: Option<u32>,

    /// Only the accesses in these modules, source files or functions. Repeatable
    #[arg(long, value_name = "GLOB", help_heading = "Locality")]
    accesses_in: Vec<String>,

    /// Write every access to FILE, 12 bytes each, and a table of their instructions to FILE.ids
    #[arg(long, value_name = "FILE", help_heading = "Locality")]
    trace_accesses: Option<PathBuf>,

    /// Keep that file up to date while the program runs
    #[arg(long, requires = "trace_accesses", help_heading = "Locality")]
    flush_trace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeChoice {
    /// Estimate from samples, and state the error
    Sampled,
    /// Measure every access
    Exact,
}

fn line_size(text: &str) -> Result<u32, &'static str> {
    let size = crate::values::bytes(text).ok().and_then(|size| u32::try_from(size).ok());
    size.filter(|&size| size.is_power_of_two() && size <= Locality::LARGEST_LINE)
        .ok_or("expected a power of two from 1 to 64K, as in `tallyprof record --locality --line-size 64`")
}

impl LocalityOptions {
    /// `profile` is where the profile goes.
    pub fn extension(&self, profile: &Path) -> Result<Option<Box<dyn Extension>>> {
        if self.locality.is_none() && self.trace_accesses.is_none() {
            ensure!(self.accesses_in.is_empty(), "--accesses-in needs --locality or --trace-accesses");
            return Ok(None);
        }
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let is_profile = self.trace_accesses.as_deref().is_some_and(|trace| resolved(trace) == resolved(profile));
        ensure!(!is_profile, "the trace and the profile would both go to {}; name another file", profile.display());
        let mode = self.locality.map(|choice| match choice {
            ModeChoice::Sampled => Mode::Sampled,
            ModeChoice::Exact => Mode::Exact,
        });
        let only = Patterns::new(self.accesses_in.clone()).context("--accesses-in")?;
        let trace = self.trace_accesses.clone().map(|path| Trace::new(path, self.flush_trace));
        Ok(Some(Box::new(Accesses::new(mode, self.line_size, only, trace))))
    }
}

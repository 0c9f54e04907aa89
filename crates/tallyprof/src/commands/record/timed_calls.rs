//! The options of `record` that time calls.

use anyhow::{Context, Result};
use tallyprof_record::Patterns;
use tallyprof_record::extension::Extension;
use tallyprof_timed_calls::TimedCalls;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Time every entry and exit
    #[arg(long)]
    trace_calls: bool,

    /// Time only these functions; implies --trace-calls. Repeatable
    #[arg(long, value_name = "GLOB")]
    trace_only: Vec<String>,
}

impl Options {
    pub fn are_given(&self) -> bool {
        self.trace_calls || !self.trace_only.is_empty()
    }

    pub fn extension(&self) -> Result<Option<Box<dyn Extension>>> {
        let only = Patterns::new(self.trace_only.clone()).context("--trace-only")?;
        Ok(self.are_given().then(|| Box::new(TimedCalls::new(only)) as _))
    }
}

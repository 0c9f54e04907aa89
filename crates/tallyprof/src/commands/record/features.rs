//! The features of `record`, each with its options.

use super::{heap, locality, probes, timed_calls};
use anyhow::Result;
use std::path::Path;
use tallyprof_named_counters::NamedCounters;
use tallyprof_record::extension::Extension;
use tallyprof_waits::WaitRecorder;

#[derive(clap::Args)]
#[group(skip)]
pub struct Features {
    #[command(flatten)]
    timed_calls: timed_calls::Options,

    #[command(flatten)]
    heap: heap::Options,

    /// Follow waits for locks: how long, from where, and who held them
    #[arg(long)]
    waits: bool,

    #[command(flatten)]
    probes: probes::ProbeArgs,

    #[command(flatten)]
    locality: locality::LocalityOptions,
}

impl Features {
    pub fn times_calls(&self) -> bool {
        self.timed_calls.are_given()
    }

    /// Those that were asked for. Where several insert code at one place, it runs in this order.
    pub fn extensions(&self, output: &Path, quiet: bool) -> Result<Vec<Box<dyn Extension>>> {
        // Without `..`, so that the compiler names a feature that is missing below.
        let Self { timed_calls, heap, waits, probes, locality } = self;
        let extensions = [
            timed_calls.extension()?,
            probes.extension(quiet)?,
            locality.extension(output)?,
            heap.extension(),
            waits.then(|| Box::<WaitRecorder>::default() as _),
            Some(Box::<NamedCounters>::default()),
        ];
        Ok(extensions.into_iter().flatten().collect())
    }
}

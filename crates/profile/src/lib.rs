//! The one model that every input fills and every view reads.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod atomic;
mod code;
mod copies;
mod counts;
mod coverage;
mod durations;
mod file;
mod gaps;
mod heap;
mod ids;
mod locality;
mod merge;
mod metrics;
mod named_counters;
mod notes;
mod parts;
mod probe_values;
mod probes;
mod references;
mod run;
mod section;
mod shared;
mod slices;
mod sources;
mod stacks;
mod standard_library;
mod times;
mod validate;
mod waits;

pub use atomic::*;
pub use code::*;
pub use copies::*;
pub use counts::*;
pub use coverage::*;
pub use durations::*;
pub use file::*;
pub use gaps::*;
pub use heap::*;
pub use ids::*;
pub use locality::*;
pub use merge::*;
pub use metrics::*;
pub use named_counters::*;
pub use notes::*;
pub use probe_values::*;
pub use probes::*;
pub use references::*;
pub use run::*;
pub use section::*;
pub use shared::*;
pub use slices::*;
pub use sources::*;
pub use stacks::*;
pub use standard_library::*;
pub use times::*;
pub use validate::*;
pub use waits::*;

/// Everything known about one or more runs: the tables that ids index, and then the sections.
///
/// A new section implements [`Section`], and the compiler asks for its line in `parts.rs`. Rows are saved as arrays, so
/// a new field goes last, with `#[serde(default)]`; a new variant keeps the names of the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub runs: Vec<Run>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub files: Vec<SourceFile>,
    pub functions: Vec<Function>,
    pub copies: Vec<InlinedCopy>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,

    /// What could not be measured, and why.
    pub notes: Vec<Note>,
    /// Views show the first.
    pub metrics: Vec<Metric>,
    pub counts: CountTable,
    /// Where `counts` cover only a part of what ran.
    pub gaps: Vec<Gap>,
    /// At most one entry for each process.
    pub times: Vec<Times>,
    pub other_events: OtherEvents,
    pub coverage: Coverage,
    /// One row for each name and kind.
    pub named_counters: Vec<NamedCounter>,
    /// One row for each probe and process.
    pub probes: Vec<Probe>,
    /// At most one entry for each process.
    pub locality: Vec<Locality>,
    /// At most one entry for each process.
    pub heaps: Vec<Heap>,
    /// At most one entry for each process.
    pub waits: Vec<Waits>,
}

//! The one model that every input fills and every view reads.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod atomic;
mod code;
mod counts;
mod coverage;
mod durations;
mod file;
mod gaps;
mod heap;
mod ids;
mod locality;
mod merge;
mod named_counters;
mod notes;
mod pool;
mod probe_values;
mod probes;
mod references;
mod run;
mod stacks;
mod times;
mod validate;

pub use atomic::*;
pub use code::*;
pub use counts::*;
pub use coverage::*;
pub use durations::*;
pub use file::*;
pub use gaps::*;
pub use heap::*;
pub use ids::*;
pub use locality::*;
pub use merge::*;
pub use named_counters::*;
pub use notes::*;
pub use pool::*;
pub use probe_values::*;
pub use probes::*;
pub use references::*;
pub use run::*;
pub use stacks::*;
pub use times::*;
pub use validate::*;

use serde::{Deserialize, Serialize};

/// Everything known about one or more runs. Ids index the tables here.
///
/// Structs are saved as arrays, so a new field goes last, with `#[serde(default)]`; a new variant keeps the names of
/// the others. A new section is listed in `references.rs` and added up in `merge.rs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub runs: Vec<Run>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub files: Vec<SourceFile>,
    pub functions: Vec<Function>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// What [`Sample::weight`] measures.
    pub unit: Unit,
    /// `None` where the input has no stacks, or nothing was sampled on purpose.
    pub samples: Option<Vec<Sample>>,
    /// At most one entry for each process.
    pub counts: Vec<Counts>,
    /// Empty: reading a file turns these into `notes`.
    pub sentences: Vec<String>,
    /// At most one entry for each process.
    #[serde(default)]
    pub times: Vec<Times>,
    #[serde(default)]
    pub coverage: Coverage,
    /// One row for each name and kind.
    #[serde(default)]
    pub named_counters: Vec<NamedCounter>,
    /// One row for each probe and process.
    #[serde(default)]
    pub probes: Vec<Probe>,
    /// At most one entry for each process.
    #[serde(default)]
    pub locality: Vec<Locality>,
    /// At most one entry for each process.
    #[serde(default)]
    pub heaps: Vec<Heap>,
    /// What could not be measured, and why.
    #[serde(default)]
    pub notes: Vec<Note>,
    /// Where `counts` cover only a part of what ran.
    #[serde(default)]
    pub gaps: Vec<Gap>,
}

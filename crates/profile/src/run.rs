//! What ran, and how it was measured.

use crate::{ProcessId, Profile, RawPath, RunId};
use serde::{Deserialize, Serialize};

/// One recording, or one file of another tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub origin: Origin,
    pub command: Vec<String>,
    pub host: Option<String>,
    /// Seconds since 1970.
    pub started: Option<u64>,
    pub wall_seconds: Option<f64>,
    /// As a shell shows it: death by signal N is 128 + N.
    pub exit_status: Option<i32>,
    pub clock: Option<Clock>,
    pub sampler: Option<Sampler>,
    /// Samples a second, per thread.
    pub frequency: Option<f64>,
    pub counting: Counting,
    /// This is a checkpoint of a recording that went on, so its counts are lower bounds.
    #[serde(default)]
    pub partial: bool,
    /// Measuring began after the program did: by a delay, at a function, by a reset, or by attaching to it.
    #[serde(default)]
    pub began_late: bool,
    /// The length of a [`Sample::slice`](crate::Sample::slice); `None` where samples do not say when they were taken.
    #[serde(default)]
    pub slice_nanoseconds: Option<u64>,
    /// Those of the packages of the cargo workspace that built the program; empty where that is not known.
    #[serde(default)]
    pub own_folders: Vec<RawPath>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Recorded,
    Gmon,
    TraceLog,
    Profraw,
    Folded,
    Perf,
    Callgrind,
    Pprof,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Clock {
    #[default]
    Cpu,
    Wall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sampler {
    Perf,
    Ptrace,
}

/// How much was counted; each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Counting {
    #[default]
    None,
    /// Function entries and arcs.
    Calls,
    /// Blocks, branches, lines and instructions too.
    Lines,
}

/// One program in one process: `exec` starts a new one with the same `pid`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub run: RunId,
    pub pid: Option<u32>,
    pub name: String,
    /// Those of its arguments that named a file with something in it. The others may hold secrets.
    #[serde(default)]
    pub files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    /// `None` where the input names no thread, or the row stands for many short ones.
    pub tid: Option<u32>,
    pub name: String,
    /// Those of a pprof file, by key. Each set of them has a row of its own.
    #[serde(default)]
    pub labels: Vec<(String, String)>,
}

impl Profile {
    /// The clock of its times. Runs with different clocks are never summed.
    pub fn clock(&self) -> Option<Clock> {
        self.runs.iter().find_map(|run| run.clock)
    }
}

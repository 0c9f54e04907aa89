//! What each section of a profile must say about itself. `parts.rs` lists them.

use crate::{Interval, Invalid, Note, ProcessId, Profile, References, ThreadId};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What one feature found: a field of [`Profile`] that refers to the tables, and to no other section.
pub trait Section: Default + References + Serialize + DeserializeOwned {
    /// In the file, and in notes.
    const NAME: &'static str;

    /// What every view may assume of it. Its ids are known to resolve.
    fn check(&self, profile: &Profile) -> Result<(), Invalid>;

    /// Adds that of another profile, whose ids are already those of the sum.
    fn merge(&mut self, other: Self);

    /// Keeps what belongs to the chosen tasks, and says so where that cannot be told apart.
    fn select(&mut self, tasks: &Tasks) -> Option<Note>;

    /// Keeps what is known to have happened within a span of the run, which of most sections is nothing.
    fn cut_to(_: &mut Profile, _: Interval) -> Cut {
        Cut::Unknown
    }

    /// Follows the last [`Self::merge`].
    fn finish_merging(_: &mut Profile) {}

    /// Gives up some detail to take less room, and says which; `None` where there is no more to give.
    fn thin(_: &mut Profile) -> Option<Note> {
        None
    }

    /// Keeps the rest of a profile truthful once this section of it has been lost.
    fn make_up_for_loss(_: &mut Profile) {}
}

/// What became of a section in a span of the run.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Done,
    /// It is of the whole run, and has to go.
    Unknown,
}

/// The processes and threads that a view is of.
pub struct Tasks {
    processes: Vec<bool>,
    threads: Vec<bool>,
    /// By process: only some of its threads are chosen.
    partly: Vec<bool>,
}

impl Tasks {
    pub fn processes(profile: &Profile, is_chosen: impl Fn(ProcessId) -> bool) -> Self {
        let processes: Vec<bool> = (0..profile.processes.len()).map(ProcessId::from_index).map(is_chosen).collect();
        let threads = profile.threads.iter().map(|thread| processes[thread.process.index()]).collect();
        Self { partly: vec![false; processes.len()], processes, threads }
    }

    pub fn threads(profile: &Profile, is_chosen: impl Fn(ThreadId) -> bool) -> Self {
        let threads: Vec<bool> = (0..profile.threads.len()).map(ThreadId::from_index).map(is_chosen).collect();
        let mut processes = vec![false; profile.processes.len()];
        let mut lacks_a_thread = processes.clone();
        for (thread, &is_chosen) in profile.threads.iter().zip(&threads) {
            let side = if is_chosen { &mut processes } else { &mut lacks_a_thread };
            side[thread.process.index()] = true;
        }
        let partly = processes.iter().zip(lacks_a_thread).map(|(&is_chosen, lacks)| is_chosen && lacks).collect();
        Self { processes, threads, partly }
    }

    pub fn has_all_processes(&self) -> bool {
        !self.processes.contains(&false)
    }

    /// Wholly or in part.
    pub fn has_process(&self, process: ProcessId) -> bool {
        self.processes[process.index()]
    }

    pub fn has_part_of(&self, process: ProcessId) -> bool {
        self.partly[process.index()]
    }

    pub fn has_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread.index()]
    }

    /// Keeps the rows of the chosen processes. Gives whether any of them covers threads that were not chosen.
    pub(crate) fn retain<T>(&self, rows: &mut Vec<T>, process_of: impl Fn(&T) -> ProcessId) -> bool {
        rows.retain(|row| self.has_process(process_of(row)));
        rows.iter().any(|row| self.has_part_of(process_of(row)))
    }
}

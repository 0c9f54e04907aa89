//! What threads waited for, and for whom.

use crate::references::references;
use crate::validate::{is_weight, require, summable};
use crate::{Invalid, ModuleId, Note, PerProcess, ProcessId, Profile, Section, StackId, Tasks};
use serde::{Deserialize, Serialize};

/// The waits of one process. Times are by the wall clock, and add up over its threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub process: ProcessId,
    pub awaited: Vec<Awaited>,
    /// Waits may have been missed, so the figures are lower bounds.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    Mutex,
    ReadWrite,
    Spin,
    /// A lock or a critical section.
    OpenMp,
    /// One of the C library's own, such as that of an arena or a stream.
    Library,
    Condition,
    Join,
    Barrier,
    Semaphore,
    /// A sleep on a futex by no function that is known.
    Futex,
}

impl WaitKind {
    /// By their numbers.
    pub const ALL: [Self; 10] = [
        Self::Mutex,
        Self::ReadWrite,
        Self::Spin,
        Self::OpenMp,
        Self::Library,
        Self::Condition,
        Self::Join,
        Self::Barrier,
        Self::Semaphore,
        Self::Futex,
    ];

    /// Whether waiting for it is contention, rather than having nothing to do.
    pub fn is_lock(self) -> bool {
        matches!(self, Self::Mutex | Self::ReadWrite | Self::Spin | Self::OpenMp | Self::Library)
    }
}

/// A lock or the like. Those that are in no variable share a row if they were first waited for from the same stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaited {
    pub kind: WaitKind,
    pub variable: Option<LockVariable>,
    pub first_wait: StackId,
    /// At how many addresses the row's locks were.
    pub addresses: u64,
    pub waiters: Vec<Waiter>,
    /// They add up to no more than the waiters. Of the rest, no release was seen.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockVariable {
    /// With its members and indexes, such as `shards[3].lock`.
    pub name: String,
    pub module: ModuleId,
    /// In the module's file.
    pub address: u64,
}

/// The calls from one stack that had to wait. Here and in a [`Holder`], the stack has the frames of the lock's own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    pub stack: StackId,
    pub waits: u64,
    /// Those that lasted until their thread or the recording ended.
    pub unfinished: u64,
    pub seconds: f64,
    pub longest_seconds: f64,
}

/// A stack that let go of the lock, or gave the signal, with the waiting of others that this ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub stack: StackId,
    pub seconds: f64,
}

references! {
    Waits { process, awaited }
    Awaited { variable, first_wait, waiters, holders }
    LockVariable { module }
    Waiter { stack }
    Holder { stack }
}

impl Section for Vec<Waits> {
    const NAME: &'static str = "waits";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        let awaited = || self.iter().flat_map(|waits| &waits.awaited);
        let waiters = || awaited().flat_map(|awaited| &awaited.waiters);
        let fits = summable(waiters().map(|waiter| waiter.waits))
            && waiters().all(|it| it.unfinished <= it.waits && is_weight(it.seconds) && is_weight(it.longest_seconds))
            && awaited().flat_map(|awaited| &awaited.holders).all(|holder| is_weight(holder.seconds));
        require(fits, "the figures of the waits are out of range")
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(self, |waits| waits.process).then_some(Note::OfWholeProcess(PerProcess::Waits))
    }
}

//! Samples and unwinds the threads of a running program.
//!
//! [`Sampling`] is the entry point. Perf events give the samples where they are allowed. The tracer's interrupts give
//! them where they are not, and fill in what perf events cannot see: kernel time that is hidden from an ordinary user,
//! and stacks too large to copy. Waits are read from `/proc`, without disturbing the thread.
//!
//! Internal to tallyprof: this API may change in any release.

mod account;
mod arch;
mod arguments;
mod jit_map;
mod kernel;
mod look;
pub mod maps;
mod moments;
mod perf;
mod procfs;
mod records;
mod samples;
mod sampling;
mod session;
mod spinning;
mod tally;
mod unwind;
mod watched;

pub use arguments::FileArguments;
pub use procfs::{Blocked, Task, Usage};
pub use samples::{Image, KernelStacks, Node, Place, Sample, Samples, Thread};
pub use sampling::{Error, Sampling, warm_up};
pub use spinning::spinning_nodes;
pub use unwind::{
    AddressSpace, Ending, Frame, LiveMemory, Memory, RegisterSet, Return, Stack, StackCopy, Unwinder, WayOut, own_vdso,
};

use std::ops::Range;
use tallyprof_profile::{Clock, Sampler};

/// One program in one process: `fork` and `exec` each make a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageId(pub u32);

impl ImageId {
    /// From here on they stand for what a process started after its tracer had left it.
    pub const FIRST_UNTRACED: u32 = 1 << 31;
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Samples a second, per thread.
    pub frequency: f64,
    pub clock: Clock,
    /// `None` takes perf events where they are allowed.
    pub sampler: Option<Sampler>,
    /// Whether a tracer reports threads, forks and execs. Without one, perf's own records are followed.
    pub traced: bool,
}

/// The instruction of the program that an instruction of rewritten code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    /// In the process.
    pub address: u64,
    /// The instruction is the profiler's, not the program's.
    pub in_probe: bool,
}

/// Leads from the rewritten copy of a module back to the module.
///
/// The copy leaves the stack and frame pointers as the original has them at the address that it maps to.
pub trait ShadowMap: Send + Sync {
    /// Where the copy is.
    fn range(&self) -> Range<u64>;
    /// For an instruction pointer in the copy. A return address less one gives the start of the original call.
    fn original(&self, address: u64) -> Option<Original>;
    /// Whether the instruction that ran last before this one, in the copy or at home, is certainly the profiler's.
    fn follows_probe(&self, address: u64) -> bool;
    /// Where the module's own code is.
    fn home(&self) -> Range<u64>;
    /// For an instruction pointer in the module's own code, where that was patched.
    fn patched(&self, address: u64) -> Option<Original>;
}

/// The registers of a stopped thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    pub in_system_call: bool,
    /// In DWARF's order.
    pub general: [u64; 16],
}

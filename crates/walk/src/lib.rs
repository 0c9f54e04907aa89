//! Call stacks that a probe takes inside the process, for the features that need one at each event.
//!
//! The walk follows rules that the recorder teaches once for each return address, and streams a stack only when it differs
//! from the last one in its row. An event then names the row.
//!
//! Internal to tallyprof: this API may change in any release.

mod layout;
mod naming;
mod paths;
mod rules;
mod walkers;
mod x86_64;

pub use layout::{SEAL, StackRecord, WalkLayout};
pub use naming::PathNamer;
pub use paths::{Path, Paths, Rows, Step};
pub use rules::Teacher;
pub use walkers::Walkers;

//! Code bytes and a plan of probes in; shadow code, patches and address maps out.
//!
//! Each function is copied, with counters and probes between its instructions, into a *shadow*. Its original, the *home*,
//! keeps only its calls, so that return addresses stay what they were, and *doors*: jumps into the copy. Its other
//! instructions become *traps*. `docs/rewriting.md` has the other words, and says why the counts are exact. Addresses are those of the ELF file, except in
//! [`Mapped`], which speaks of one process.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod body;
mod counts;
mod flows;
mod graph;
mod instruction;
mod link;
pub mod loops;
mod mapped;
mod module;
mod plan;
mod shadow;
pub mod slab;
mod solve;
mod survey;
mod tight_loops;
mod tree;
pub mod x86_64;

pub use counts::{ArcRun, BlockRun, BranchRun, Callee, EdgeRun, FunctionRun, JumpRun, Solution};
pub use link::{Layout, OutOfReach};
pub use mapped::{CopyAddress, FlowPoint, Mapped, Place, Standing};
pub use module::{Coverage, Uncounted};
pub use plan::{Detail, Event, Plan, Probes, Site};
pub use shadow::{Shadow, Unmovable};
pub use x86_64::arrangement::Base;

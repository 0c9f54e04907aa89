//! Code bytes and a plan of probes in; shadow code, patches and address maps out.
//!
//! Each function is copied, with counters and probes between its instructions, into a *shadow*. Its original, the *home*,
//! keeps only its calls, so that return addresses stay what they were, and *doors*: jumps into the copy. Its other
//! instructions become *traps*. `docs/rewriting.md` has the other words, and says why the counts are exact. Addresses are those of the ELF file, except in
//! [`Mapped`], which speaks of one process.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod batch;
mod body;
mod concerned;
mod counts;
mod digest;
mod flows;
mod frontier;
mod gaps;
mod graph;
mod instruction;
mod journal;
mod link;
pub mod loops;
mod mapped;
mod moved;
mod outline;
mod plan;
mod planes;
mod shadow;
pub mod slab;
mod solve;
mod survey;
mod tight_loops;
mod tree;
pub mod x86_64;

pub use batch::{Coverage, Uncounted};
pub use counts::{ArcRun, BlockRun, BranchRun, Callee, EdgeRun, FunctionRun, JumpRun, Solution};
pub use frontier::Conflict;
pub use link::OutOfReach;
pub use mapped::{FlowPoint, Mapped, Place, Standing};
pub use plan::{Detail, Event, Plan, Probes, Site};
pub use shadow::{Shadow, Unmovable};
pub use x86_64::arrangement::Base;
pub use x86_64::patches::HomePatches;

/// Fewer units than twice this are not worth waking other threads for.
const LEAST_PARALLEL: usize = 32;

/// How many of these units one thread should take on at least.
fn least_share(outline: &outline::Outline, ids: &[outline::UnitId]) -> usize {
    const BYTES_WORTH_SHARING: u64 = 16 << 10;
    let size: u64 = ids.iter().take(2 * LEAST_PARALLEL).map(|&id| outline.unit(id).size()).sum();
    if size < BYTES_WORTH_SHARING { LEAST_PARALLEL } else { 1 }
}

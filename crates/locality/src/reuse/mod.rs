//! Records of accesses, calls and loop iterations in; reuse distances, and the scopes that carry them, out. No I/O.

mod distances;
mod holes;
mod records;
mod sampling;
mod scopes;
mod sites;
mod stack;
mod strides;
mod tally;
mod tracker;

pub use distances::{Distances, Measured};
pub use records::{Damaged, Listener, read};
pub use sites::{Kind, SiteId, Sites};
pub use stack::{Reuse, Stack};
pub use strides::SiteWalk;
pub use tally::{Between, Pair, Totals};
pub use tracker::Tracker;

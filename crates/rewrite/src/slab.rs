//! The layout of the memory that each thread reaches through its GS base. Offsets are in bytes.
//!
//! It holds counts and the keys that they belong to, never a jump target or a saved register, so whatever happens to it
//! cannot change what the program does.

/// Counts the indirect calls that found no room in the table of arcs.
pub const LOST_ARCS: u32 = 8;
/// Set once the thread has made a [`Request::START`](crate::x86_64::Request::START).
pub const START_REPORTED: u32 = 16;

/// An indirect site's counters are this many pairs of target and count, chosen by the target's bits from bit 4 up.
pub const SITE_WAYS: u32 = 4;

/// A hash table of (site, target, count), for targets whose pair was taken. A site is the offset of its counters.
pub const ARC_TABLE: u32 = 4096;
pub const ARC_ENTRY_SIZE: u32 = 32;
pub const ARC_TABLE_BITS: u32 = 16;
/// A search goes on past the last hash value for this many entries, rather than wrapping round.
pub const ARC_SEARCH: u32 = 128;

/// Where the modules' counters, or the memory of other probes, may start.
pub const COUNTERS: u32 = ARC_TABLE + ((1 << ARC_TABLE_BITS) + ARC_SEARCH) * ARC_ENTRY_SIZE;

//! What the probes and the recorder share: some words of each slab, and the records in its stream.

use tallyprof_profile::WaitKind;
use tallyprof_walk::{SEAL, StackRecord, WalkLayout};

/// The stack pointer of a call that has asked for a lock and not yet had to wait, or 0; and what it asked for.
pub(super) const ASKED: u32 = 0;
pub(super) const ASKED_LOCK: u32 = 8;
pub(super) const ASKED_TAG: u32 = 16;
/// The same, once it has had to.
pub(super) const BEGUN: u32 = 24;
pub(super) const BEGUN_LOCK: u32 = 32;
/// The height of the outermost wait that is under way, or 0.
pub(super) const INSIDE: u32 = 40;
/// The address of the counts of waiters, and its check word.
pub(super) const WAITERS_ADDRESS: u32 = 48;
/// The clock before the last walk.
pub(super) const WALK_BEGAN: u32 = 64;
/// The counts themselves, by a hash of the lock, in the slab of an address space's first thread.
const WAITERS: u32 = WalkLayout::FEATURE_BYTES - (8 << WAITERS_BITS);
pub(super) const WAITERS_BITS: u32 = 8;

/// A record's first word holds one of these, a row from bit 8, and a [`WaitKind`] from [`KIND_SHIFT`].
pub(super) const BEGIN: u32 = 2;
pub(super) const SLEEP: u32 = 3;
pub(super) const END: u32 = 4;
pub(super) const RELEASE: u32 = 5;
pub(super) const WAKE: u32 = 6;
pub(super) const KIND_SHIFT: u32 = 24;
/// Its upper half holds the ticks since [`WALK_BEGAN`], without this many low bits.
pub(super) const WALK_TICKS_SHIFT: u32 = 8;

pub(super) fn begin_tag(kind: WaitKind) -> u32 {
    (kind as u32) << KIND_SHIFT | BEGIN
}

/// Where the counts of waiters are, if this slab is the one that has them.
pub fn waiters_address(layout: WalkLayout, slab_address: u64) -> u64 {
    slab_address + u64::from(layout.start + WAITERS)
}

/// The words to write before a thread starts, by their offset in its slab.
pub fn first_words(layout: WalkLayout, waiters_address: u64) -> [(u32, u64); 5] {
    let check = waiters_address ^ SEAL as u64;
    let words = [(ASKED, 0), (BEGUN, 0), (INSIDE, 0), (WAITERS_ADDRESS, waiters_address), (WAITERS_ADDRESS + 8, check)];
    words.map(|(offset, word)| (layout.start + offset, word))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Begin(WaitKind),
    /// Within a wait, the thread sleeps on the futex at the address.
    Sleep,
    /// Ends every wait up to the height.
    End,
    /// The lock at the address is about to be let go.
    Release,
    /// The futex at the address is woken. For most locks that is all that shows of a release.
    Wake,
}

pub enum Record<'a> {
    Stack(StackRecord<'a>),
    /// A wait's `height` is the stack pointer of the code that waits: it is lower for a wait within another.
    /// For an event with a stack, `ticks` are after the walk, which took `walk_ticks`.
    Event {
        action: Action,
        row: usize,
        address: u64,
        height: u64,
        ticks: u64,
        walk_ticks: u64,
    },
}

impl<'a> Record<'a> {
    /// Takes a record from the front. `None` at the end, and for words that are no record.
    pub fn take(words: &mut &'a [u64]) -> Option<Self> {
        let first = *words.first()? as u32;
        let action = match first & 7 {
            StackRecord::KIND => return StackRecord::take(words).map(Self::Stack),
            BEGIN => Action::Begin(*WaitKind::ALL.get((first >> KIND_SHIFT) as usize)?),
            SLEEP => Action::Sleep,
            END => Action::End,
            RELEASE => Action::Release,
            WAKE => Action::Wake,
            _ => return None,
        };
        let (&[word, address, height, ticks], rest) = words.split_first_chunk()?;
        *words = rest;
        let walk_ticks = word >> 32 << WALK_TICKS_SHIFT;
        Some(Self::Event { action, row: (first >> 8) as usize % WalkLayout::ROWS, address, height, ticks, walk_ticks })
    }
}

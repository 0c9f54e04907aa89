//! What the walk and the recorder share: a part of each slab, the rules in it, and the record of a stack.

use std::ops::Range;
use tallyprof_rewrite::x86_64::{Request, Stream};

/// What probes use as an address comes with a check word: the two XOR to this. Garbage does not pass.
pub const SEAL: i32 = 0x4ea9_5ea1;

/// The start and end of the thread's own stack, and their check word.
pub(crate) const STACK: u32 = WalkLayout::FEATURE_BYTES;
/// A return address and its rule, as the answer to a request.
pub(crate) const ANSWER: u32 = STACK + 32;
/// A hash table of (return address, rule).
pub(crate) const TABLE: u32 = 4096;
pub(crate) const TABLE_BITS: u32 = 15;
pub(crate) const HASH: i32 = 0x9e37_79b1_u32 as i32;
pub(crate) const SEARCH: u32 = 8;
/// Each row is a header and then the (return address, rule) of each frame of the last stack that hashed to it.
pub(crate) const ROWS: u32 = TABLE + (16 << TABLE_BITS) + 4096;
pub(crate) const ROW_BITS: u32 = 9;
/// Not a power of two, or all rows would compete for the same few cache sets.
pub(crate) const ROW_SIZE: u32 = 4096 + 64;
const STREAM: u32 = (ROWS + (ROW_SIZE << ROW_BITS)).next_multiple_of(4096);

/// No rule is known for the return address in `rax`, which lies at `r8`.
pub(crate) const LEARN: i32 = 0;
/// The rest of the stack, from the return address at `r8`, is too intricate for the walk.
pub(crate) const UNWIND: i32 = 1;

/// A feature's part of a slab: its own words, then the walk's, then their stream. The methods give offsets in the slab.
#[derive(Clone, Copy, Debug)]
pub struct WalkLayout {
    pub start: u32,
    /// The feature's own.
    pub request: Request,
    /// Of the stream.
    pub chunks: u32,
}

impl WalkLayout {
    pub const ROWS: usize = 1 << ROW_BITS;
    pub const MOST_FRAMES: u32 = 256;
    /// So many bytes at the start are the feature's.
    pub const FEATURE_BYTES: u32 = 3072;
    /// The walk asks with the arguments below this, and leaves the rest to the feature.
    pub const QUESTIONS: i32 = 2;

    pub fn stream(self) -> Stream {
        Stream::new(self.start + STREAM, self.chunks)
    }

    pub fn size(self) -> u32 {
        STREAM + self.stream().size()
    }

    pub(crate) fn field(self, offset: u32) -> u32 {
        self.start + offset
    }

    /// The words to write before a thread starts. All of `stack` above the stack pointer must be readable.
    pub(crate) fn first_words(self, stack: Range<u64>) -> [(u32, u64); 3] {
        let words = [(STACK, stack.start), (STACK + 8, stack.end), (STACK + 16, stack.start ^ stack.end ^ SEAL as u64)];
        words.map(|(offset, word)| (self.field(offset), word))
    }

    /// Like each of the places below, it holds a return address and then its rule.
    pub(crate) fn answer(self) -> u32 {
        self.start + ANSWER
    }

    /// Where the probes look for this return address.
    pub(crate) fn places_of(self, return_address: u64) -> impl Iterator<Item = u32> + Clone {
        let first = (return_address as u32).wrapping_mul(HASH as u32) >> (32 - TABLE_BITS);
        (first..first + SEARCH).map(move |index| self.start + TABLE + 16 * index)
    }

    pub(crate) fn places_in_row(self, row: usize) -> impl Iterator<Item = u32> {
        (1..=Self::MOST_FRAMES).map(move |index| self.start + ROWS + row as u32 * ROW_SIZE + 16 * index)
    }
}

/// How to get from the slot of one return address to that of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnRule {
    End,
    /// The next slot is `distance` bytes higher. The frame pointer was saved `saved` bytes below it, unless that is 0.
    Above {
        distance: i64,
        saved: i64,
    },
    /// The same, with the distance from the frame pointer.
    AboveFramePointer {
        distance: i64,
        saved: i64,
    },
    /// The caller's stack pointer was saved this far below the frame pointer, which points at the caller's.
    Realigned {
        below: i64,
    },
    AskRecorder,
}

/// The low bits of a rule's distance, where that is negative.
pub(crate) const ABOVE_FRAME_POINTER: i32 = 1;
pub(crate) const REALIGNED: i32 = 2;
pub(crate) const SAVED_MASK: i32 = 0x38;

impl ReturnRule {
    pub const MOST_LABELS: u32 = 1 << 24;

    /// The word that the probes read. `label` comes back in each [`StackRecord`].
    pub fn encode(self, label: u32) -> u64 {
        let special = |amount: i64, kind: i32| (0..1 << 28).contains(&amount).then(|| -((amount as i32) << 2 | kind));
        let (distance, saved) = match self {
            Self::End => (Some(0), 0),
            Self::Above { distance, saved } => (i32::try_from(distance).ok().filter(|&it| it > 0), saved),
            Self::AboveFramePointer { distance, saved } => (special(distance, ABOVE_FRAME_POINTER), saved),
            Self::Realigned { below } => (special(below, REALIGNED), 0),
            Self::AskRecorder => (special(0, 3), 0),
        };
        match distance.filter(|_| saved & !i64::from(SAVED_MASK) == 0) {
            Some(distance) => u64::from(distance as u32) | (saved as u64) << 32 | u64::from(label) << 40,
            None => Self::AskRecorder.encode(label),
        }
    }

    pub fn label_of(word: u64) -> u32 {
        (word >> 40) as u32
    }
}

/// The stack that a row stands for from now on.
#[derive(Clone, Copy, Debug)]
pub struct StackRecord<'a> {
    pub(crate) row: usize,
    pub(crate) function: u32,
    /// Of each frame, innermost first.
    pub(crate) rules: &'a [u64],
}

impl<'a> StackRecord<'a> {
    /// The low three bits of its first word. The feature's own records have other kinds.
    pub const KIND: u32 = 1;
    /// Where that word has the number of frames, between the row at bit 8 and the function at bit 40.
    pub(crate) const LENGTH_SHIFT: u32 = 20;

    /// Takes one from the front. `None` if it is cut short.
    #[inline]
    pub fn take(words: &mut &'a [u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let rules;
        (rules, *words) = rest.split_at_checked((first as u32 >> Self::LENGTH_SHIFT) as usize)?;
        Some(Self { row: (first >> 8) as usize % WalkLayout::ROWS, function: (first >> 40) as u32, rules })
    }
}

//! What the heap's probes and the recorder share: a part of each slab, and the records in its stream.

use tallyprof_rewrite::x86_64::{Asm, Request, Stream};

/// What the probes use as an address comes with a check word: the two XOR to this. Garbage does not pass.
pub(super) const SEAL: i32 = 0x4ea9_5ea1;

/// The address of the counter that numbers events, and its check word.
pub(super) const COUNTER_ADDRESS: u32 = 0;
/// The start and end of the thread's own stack, and their check word.
pub(super) const STACK: u32 = 16;
/// The last block that the allocator got from itself, which it may yet return.
pub(super) const LAST_INNER_BLOCK: u32 = 40;
/// A return address and its rule, as the answer to a request.
pub(super) const ANSWER: u32 = 48;
/// The outermost call that is under way, and one inside it. Each starts with its stack pointer, or 0.
pub(super) const OUTER: u32 = 64;
pub(super) const INNER: u32 = 128;
/// The fields of a call. `OUT` has a check word, and an inner call has no others.
pub(super) const OUT: u32 = 8;
pub(super) const RETURN_ADDRESS: u32 = 24;
pub(super) const FUNCTION: u32 = 32;
pub(super) const TAG: u32 = 36;
pub(super) const SIZE: u32 = 40;
pub(super) const BLOCK: u32 = 48;
/// The counter itself, in the slab of an address space's first thread.
const COUNTER: u32 = 256;
/// A hash table of (return address, rule).
pub(super) const TABLE: u32 = 4096;
pub(super) const TABLE_BITS: u32 = 15;
pub(super) const HASH: i32 = 0x9e37_79b1_u32 as i32;
pub(super) const SEARCH: u32 = 8;
/// Each row is a header and then the (return address, rule) of each frame of the last stack that hashed to it.
pub(super) const ROWS: u32 = TABLE + (16 << TABLE_BITS) + 4096;
pub(super) const ROW_BITS: u32 = 9;
/// Not a power of two, or all rows would compete for the same few cache sets.
pub(super) const ROW_SIZE: u32 = 4096 + 64;
const STREAM: u32 = (ROWS + (ROW_SIZE << ROW_BITS)).next_multiple_of(4096);

/// A record's first word holds a kind, these flags, a row from bit 8, and a number from [`NUMBER_SHIFT`].
pub(super) const CUSTOM: u32 = 8;
pub(super) const THROWS: u32 = 16;
pub(super) const ALLOCATES: u32 = 32;
/// The call counts as one into the allocator, though it has no block.
pub(super) const MANAGES: u32 = 64;
/// The block is a string, and the call's size that of one character.
pub(super) const TEXT: u32 = 128;
/// The call ended with a jump to another function that allocates. It lies between the row and the number.
pub(super) const JUMPED_ON: u32 = 1 << 19;
pub(super) const NUMBER_SHIFT: u32 = 20;
pub(super) const STACK_RECORD: u32 = 1;
pub(super) const ALLOCATED: u32 = 2;
pub(super) const FREEING: u32 = 3;
pub(super) const INNER_ALLOCATED: u32 = 4;
pub(super) const INNER_FREEING: u32 = 5;
pub(super) const ABANDONED: u32 = 6;
/// Its row is the number of a [`Remark`].
pub(super) const REMARK: u32 = 7;

/// Where the heap's part of a slab starts. Its methods give offsets in the slab.
#[derive(Clone, Copy, Debug)]
pub struct HeapLayout {
    pub start: u32,
    /// Its argument is a [`Question`].
    pub request: Request,
}

/// Why a thread stops for the recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// No rule is known for the return address in `rax`, which lies at `r8`.
    Learn,
    /// The rest of the stack, from the return address at `r8`, is too intricate for the walk.
    Unwind,
    /// `exit` has been called.
    Exiting,
    /// One of jemalloc's controls has been called, whose name is in `rdi`.
    Controlling,
}

impl Question {
    pub fn of(argument: i32) -> Option<Self> {
        [Self::Learn, Self::Unwind, Self::Exiting, Self::Controlling].into_iter().find(|&it| it as i32 == argument)
    }
}

impl HeapLayout {
    pub const ROWS: usize = 1 << ROW_BITS;
    pub const MOST_FRAMES: u32 = 256;

    pub(super) fn field(self, offset: u32) -> u32 {
        self.start + offset
    }

    pub(super) fn ask(self, question: Question, asm: &mut Asm) {
        asm.request(self.request, question as i32);
    }

    pub fn stream(self) -> Stream {
        Stream::new(self.start + STREAM, 64)
    }

    pub fn size(self) -> u32 {
        STREAM + self.stream().size()
    }

    /// Holds the number of the next event, which starts at 1.
    pub fn counter(self) -> u32 {
        self.start + COUNTER
    }

    /// The words to write before a thread starts. All of `stack` above the stack pointer must be readable.
    pub fn first_words(self, counter_address: u64, stack: std::ops::Range<u64>) -> [(u32, u64); 8] {
        let words = [
            (COUNTER_ADDRESS, counter_address),
            (COUNTER_ADDRESS + 8, counter_address ^ SEAL as u64),
            (STACK, stack.start),
            (STACK + 8, stack.end),
            (STACK + 16, stack.start ^ stack.end ^ SEAL as u64),
            (LAST_INNER_BLOCK, 0),
            (OUTER, 0),
            (INNER, 0),
        ];
        words.map(|(offset, word)| (self.start + offset, word))
    }

    /// Like each of the places below, it holds a return address and then its rule.
    pub fn answer(self) -> u32 {
        self.start + ANSWER
    }

    /// Where the probes look for this return address.
    pub fn places_of(self, return_address: u64) -> impl Iterator<Item = u32> + Clone {
        let first = (return_address as u32).wrapping_mul(HASH as u32) >> (32 - TABLE_BITS);
        (first..first + SEARCH).map(move |index| self.start + TABLE + 16 * index)
    }

    pub fn places_in_row(self, row: usize) -> impl Iterator<Item = u32> {
        (1..=Self::MOST_FRAMES).map(move |index| self.start + ROWS + row as u32 * ROW_SIZE + 16 * index)
    }
}

/// How to get from the slot of one return address to that of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnRule {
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
pub(super) const ABOVE_FRAME_POINTER: i32 = 1;
pub(super) const REALIGNED: i32 = 2;
pub(super) const SAVED_MASK: i32 = 0x38;

impl ReturnRule {
    pub const MOST_LABELS: u32 = 1 << 24;

    /// The word that the probes read. `label` comes back in each [`HeapRecord::Stack`].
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapEvent {
    /// The block is 0 after a failure.
    Allocated,
    Freeing,
    /// A resize has begun, which the thread's next `Allocated` ends.
    Resizing,
    /// The allocator took a block for itself, from itself or another.
    InnerAllocated,
    InnerFreeing,
    /// An allocating call was not seen to return.
    Abandoned,
    /// The same, for a function that fails by an exception.
    Thrown,
    Remark(Remark),
}

/// More about a call that is under way. The event's block is an argument of the call, unless said otherwise.
///
/// A pool is a heap within the allocator, which can be freed all at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    /// It allocates from this pool.
    FromPool,
    /// It frees its block if it fails.
    OrFree,
    FromPoolOrFree,
    /// It resizes in place, by up to this many bytes more than it must, and returns the block's size.
    InPlace,
    /// It returns a new pool.
    NewPool,
    /// It returns another name for this pool.
    PoolAlias,
    /// The thread allocates from this pool from now on.
    DefaultPool,
    /// This pool ends, and its blocks live on.
    ReleasePool,
    /// This pool ends with all its blocks.
    DestroyPool,
    /// `mmap` is asked for the event's size. The block is its return address, or 0 within a call to the allocator.
    Mapping,
    /// `mmap` returns the block.
    Mapped,
    /// The event's size is about to be unmapped, or moved away.
    Unmapping,
}

impl Remark {
    /// By their numbers.
    const ALL: [Self; 12] = [
        Self::FromPool,
        Self::OrFree,
        Self::FromPoolOrFree,
        Self::InPlace,
        Self::NewPool,
        Self::PoolAlias,
        Self::DefaultPool,
        Self::ReleasePool,
        Self::DestroyPool,
        Self::Mapping,
        Self::Mapped,
        Self::Unmapping,
    ];
}

#[derive(Clone, Copy, Debug)]
pub enum HeapRecord<'a> {
    /// The stack that the row stands for from now on: the rule of each frame, innermost first.
    Stack { row: usize, function: u32, rules: &'a [u64] },
    /// `ticks` are of the time-stamp counter.
    Event {
        event: HeapEvent,
        number: u64,
        row: usize,
        is_custom: bool,
        jumped_on: bool,
        block: u64,
        size: u64,
        ticks: u64,
    },
}

impl<'a> HeapRecord<'a> {
    /// Takes a record from the front. `None` at the end, and for words that are no record.
    #[inline]
    pub fn take(words: &mut &'a [u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (row, has) = ((first >> 8) as usize % HeapLayout::ROWS, |flag: u32| first as u32 & flag != 0);
        let event = match first as u32 & 7 {
            STACK_RECORD => {
                let rules;
                (rules, *words) = rest.split_at_checked((first as u32 >> NUMBER_SHIFT) as usize)?;
                return Some(Self::Stack { row, function: (first >> 40) as u32, rules });
            }
            ALLOCATED => HeapEvent::Allocated,
            FREEING if has(ALLOCATES) => HeapEvent::Resizing,
            FREEING => HeapEvent::Freeing,
            INNER_ALLOCATED => HeapEvent::InnerAllocated,
            INNER_FREEING => HeapEvent::InnerFreeing,
            ABANDONED if has(THROWS) => HeapEvent::Thrown,
            ABANDONED => HeapEvent::Abandoned,
            REMARK => HeapEvent::Remark(*Remark::ALL.get(row)?),
            _ => return None,
        };
        let (&[block, size, ticks], rest) = rest.split_first_chunk()?;
        *words = rest;
        Some(Self::Event {
            event,
            number: first >> NUMBER_SHIFT,
            row,
            is_custom: has(CUSTOM),
            jumped_on: has(JUMPED_ON),
            block,
            size,
            ticks,
        })
    }
}

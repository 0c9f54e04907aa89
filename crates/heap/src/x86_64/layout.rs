//! What the heap's probes and the recorder share: a part of each slab, and the records in its stream.

use tallyprof_rewrite::x86_64::{Asm, Request, Stream};
use tallyprof_walk::{SEAL, StackRecord, WalkLayout};

/// The address of the counter that numbers events, and its check word.
pub(super) const COUNTER_ADDRESS: u32 = 0;
/// The last block that the allocator got from itself, which it may yet return.
pub(super) const LAST_INNER_BLOCK: u32 = 40;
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
    /// `exit` has been called.
    Exiting = WalkLayout::QUESTIONS as isize,
    /// One of jemalloc's controls has been called, whose name is in `rdi`.
    Controlling,
}

impl Question {
    pub fn of(argument: i32) -> Option<Self> {
        [Self::Exiting, Self::Controlling].into_iter().find(|&it| it as i32 == argument)
    }
}

impl HeapLayout {
    pub fn walk(self) -> WalkLayout {
        WalkLayout { start: self.start, request: self.request, chunks: 64 }
    }

    pub(super) fn field(self, offset: u32) -> u32 {
        self.start + offset
    }

    pub(super) fn ask(self, question: Question, asm: &mut Asm) {
        asm.request(self.request, question as i32);
    }

    pub fn stream(self) -> Stream {
        self.walk().stream()
    }

    /// Holds the number of the next event, which starts at 1.
    pub fn counter(self) -> u32 {
        self.start + COUNTER
    }

    /// The words to write before a thread starts.
    pub fn first_words(self, counter_address: u64) -> [(u32, u64); 5] {
        let words = [
            (COUNTER_ADDRESS, counter_address),
            (COUNTER_ADDRESS + 8, counter_address ^ SEAL as u64),
            (LAST_INNER_BLOCK, 0),
            (OUTER, 0),
            (INNER, 0),
        ];
        words.map(|(offset, word)| (self.start + offset, word))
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
    Stack(StackRecord<'a>),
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
        let (row, has) = ((first >> 8) as usize % WalkLayout::ROWS, |flag: u32| first as u32 & flag != 0);
        let event = match first as u32 & 7 {
            StackRecord::KIND => return StackRecord::take(words).map(Self::Stack),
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

//! Who allocated memory, what made the peak, and what leaked.

use crate::references::references;
use crate::validate::{is_weight, require, summable};
use crate::{FunctionId, Invalid, Note, PerProcess, ProcessId, Profile, Section, StackId, Tasks};
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

/// The heap of one process. Sizes are those that the program asked for. After `fork`, a child answers only for the
/// blocks that it allocated itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub process: ProcessId,
    /// The functions that were followed. Empty where no allocator was found, and then nothing is known.
    pub allocators: Vec<String>,
    pub stacks: Vec<HeapStack>,
    /// When the most bytes were first live, in seconds from the start of the recording.
    pub peak_seconds: f64,
    /// In order of time, with at most [`Heap::MOST_MOMENTS`] entries.
    pub timeline: Vec<HeapMoment>,
    /// Why memory was not scanned for leaks, as the end of a sentence. Every [`HeapStack::leaked`] is then unknown.
    pub unscanned: Option<String>,
    pub bad_frees: Vec<BadFree>,
    /// Allocations may have been missed, so the totals are lower bounds, and there may be leaks that no row has.
    #[serde(default)]
    pub is_partial: bool,
}

/// All the allocations made from one call stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapStack {
    /// Its innermost frame is the one that called the allocator.
    pub stack: StackId,
    /// The outermost frames are missing.
    pub cut: bool,
    /// A `realloc` frees one block and allocates another.
    pub allocated: Blocks,
    /// Live at the process's peak.
    pub at_peak: Blocks,
    /// Live when the recording ended.
    pub at_exit: Blocks,
    /// The part of `at_exit` that nothing reached.
    pub leaked: Blocks,
    /// Blocks that their thread freed before it allocated another.
    pub short_lived: u64,
    pub smallest: u64,
    pub largest: u64,
    /// Allocations by size, as (`n`, count) in order: at most 2^`n` bytes, and more than half of that unless `n` is 0.
    pub sizes: Vec<(u8, u64)>,
    /// The function that was called, or that a tail call led to.
    pub allocator: Option<FunctionId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Blocks {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// The time from `seconds` to the next moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeapMoment {
    pub seconds: f64,
    /// The most that were live in that time.
    pub bytes: u64,
}

/// Frees of what was not a live block. They are in no total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BadFree {
    pub stack: StackId,
    pub count: u64,
    /// For a double free, where the block was allocated; `None` if no such block is known.
    pub allocated_at: Option<StackId>,
    /// For a double free, where the block was freed first, if that is known.
    pub freed_at: Option<StackId>,
}

references! {
    Heap { process, stacks, bad_frees }
    HeapStack { stack, allocator }
    BadFree { stack, allocated_at, freed_at }
}

impl Heap {
    pub const MOST_MOMENTS: usize = 1024;

    /// The `n` of [`HeapStack::sizes`].
    pub fn size_class(bytes: u64) -> u8 {
        (u64::BITS - bytes.saturating_sub(1).leading_zeros()) as u8
    }

    pub fn is_measured(&self) -> bool {
        !self.allocators.is_empty()
    }

    pub fn peak_bytes(&self) -> u64 {
        self.stacks.iter().map(|row| row.at_peak.bytes).sum()
    }
}

impl Section for Vec<Heap> {
    const NAME: &'static str = "heaps";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        let rows = || self.iter().flat_map(|heap| &heap.stacks);
        let fits = summable(rows().map(|row| row.allocated.count))
            && summable(rows().map(|row| row.allocated.bytes))
            && summable(self.iter().flat_map(|heap| &heap.bad_frees).map(|free| free.count));
        require(fits, "the heap's figures are too large to add up")?;
        let within = |part: Blocks, whole: Blocks| part.count <= whole.count && part.bytes <= whole.bytes;
        let is_consistent = |row: &HeapStack| {
            within(row.at_peak, row.allocated)
                && within(row.at_exit, row.allocated)
                && within(row.leaked, row.at_exit)
                && row.short_lived <= row.allocated.count
                && row.sizes.iter().all(|&(class, _)| class <= 64)
                && row.sizes.iter().map(|&(_, count)| count).fold(0, u64::saturating_add) <= row.allocated.count
        };
        require(rows().all(is_consistent), "the heap's figures contradict each other")?;
        let has_sound_times = |heap: &Heap| {
            is_weight(heap.peak_seconds)
                && heap.timeline.len() <= Heap::MOST_MOMENTS
                && heap.timeline.iter().all(|moment| is_weight(moment.seconds))
                && heap.timeline.is_sorted_by(|earlier, later| earlier.seconds <= later.seconds)
        };
        require(self.iter().all(has_sound_times), "the heap's timeline is out of order or too long")
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(self, |heap| heap.process).then_some(Note::OfWholeProcess(PerProcess::Heap))
    }
}

//! Finds the blocks that nothing reaches. Any aligned word that points into a block counts as a pointer to it.

use crate::ledger::{Block, CUSTOM, Ledger};
use crate::roots::{Remains, glibc_bins};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use tallyprof_record::memory::{Memory, PAGE, mappings};
use tallyprof_record::space::Space;

/// Small blocks are read through a cache of pieces this long, as their neighbours tend to follow.
const PIECE: u64 = 1 << 14;
const CACHED_PIECES: usize = 1 << 12;
/// Long ranges are read this much at a time.
const WINDOW: u64 = 1 << 20;

/// Adds the leaks to the ledger's sums. `tid` is the last thread, stopped on its way out. `is_array` says
/// whether a block comes from `new[]`.
pub fn find_leaks(
    ledger: &mut Ledger,
    remains: &Remains,
    space: &Space,
    tid: i32,
    is_array: impl Fn(&Block) -> bool,
) -> io::Result<()> {
    if ledger.sums.sites.iter().all(|site| site.live.count == 0) {
        return Ok(());
    }
    let mappings = mappings(tid)?;
    space.memory.word(space.modules.first().ok_or(io::ErrorKind::NotFound)?.code.start)?;
    let mut marks = Marks::new(ledger);
    let mut reader = Reader::new(&space.memory, tid);
    marks.allow_for_empty_arrays(&space.memory, is_array);
    remains.pointers().for_each(|pointer| marks.mark(pointer));
    let roots = remains.roots(space, &mappings, ledger);
    for root in roots.ranges.iter().flat_map(|range| roots.live_parts(range.clone())) {
        for gap in marks.outside_blocks(root) {
            reader.read(gap, |start, words| {
                let bins = glibc_bins(start, words).unwrap_or_default();
                words[..bins.start].iter().chain(&words[bins.end..]).for_each(|&word| marks.mark(word));
            });
        }
    }
    while let Some(index) = marks.pending.pop() {
        let block = marks.range(index);
        let mut read = |range| reader.read(range, |_, words| words.iter().for_each(|&word| marks.mark(word)));
        if roots.is_stack(&block) { roots.live_parts(block).into_iter().for_each(read) } else { read(block) }
    }
    for (block, _) in marks.blocks.iter().zip(marks.reached).filter(|(_, reached)| !reached) {
        ledger.sums.add_leak(block);
    }
    Ok(())
}

struct Marks {
    /// Sorted, so that those with [`CUSTOM`], which may lie inside the others, come last.
    starts: Vec<u64>,
    blocks: Vec<Block>,
    first_custom: usize,
    /// Of all blocks.
    extent: Range<u64>,
    /// By their end.
    empty_arrays: FxHashMap<u64, usize>,
    reached: Vec<bool>,
    /// Reached, but not yet read.
    pending: Vec<usize>,
}

impl Marks {
    fn new(ledger: &Ledger) -> Self {
        let mut sorted: Vec<_> = ledger.blocks.iter().map(|(&start, &block)| (start, block)).collect();
        sorted.sort_unstable_by_key(|&(start, _)| start);
        let addresses = || sorted.iter().map(|(start, block)| (start & !CUSTOM, block.size));
        let lowest = addresses().map(|(start, _)| start).min().unwrap_or(0);
        let extent = lowest..addresses().map(|(start, size)| start + size + 1).max().unwrap_or(0);
        let (starts, blocks): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        let (first_custom, reached) = (starts.partition_point(|&start| start < CUSTOM), vec![false; starts.len()]);
        Self { starts, blocks, first_custom, extent, empty_arrays: FxHashMap::default(), reached, pending: Vec::new() }
    }

    /// `new T[0]` allocates only the array's length, padded to the alignment of `T`, and points just past that.
    fn allow_for_empty_arrays(&mut self, memory: &Memory, is_array: impl Fn(&Block) -> bool) {
        for (index, block) in self.blocks.iter().enumerate() {
            let Range { start, end } = self.range(index);
            let is_padding = block.size.is_power_of_two() && block.size >= 8 && start.is_multiple_of(block.size);
            if is_padding && is_array(block) && memory.word(end - 8).is_ok_and(|length| length == 0) {
                self.empty_arrays.insert(end, index);
            }
        }
    }

    fn range(&self, index: usize) -> Range<u64> {
        let start = self.starts[index] & !CUSTOM;
        start..start + self.blocks[index].size
    }

    fn families(&self) -> [(Range<usize>, u64); 2] {
        [(0..self.first_custom, 0), (self.first_custom..self.starts.len(), CUSTOM)]
    }

    #[inline]
    fn mark(&mut self, word: u64) {
        if !self.extent.contains(&word) {
            return;
        }
        if let Some(&index) = self.empty_arrays.get(&word) {
            self.reached[index] = true;
        }
        for (indexes, flag) in self.families() {
            let before = self.starts[indexes.clone()].partition_point(|&start| start <= word | flag);
            let Some(index) = before.checked_sub(1).map(|last| indexes.start + last) else { continue };
            let range = self.range(index);
            if (word == range.start || word < range.end) && !std::mem::replace(&mut self.reached[index], true) {
                self.pending.push(index);
            }
        }
    }

    /// A block is read only once it has been reached, even where it lies in a root.
    fn outside_blocks(&self, root: Range<u64>) -> Vec<Range<u64>> {
        let mut inside = Vec::new();
        for (indexes, flag) in self.families() {
            let [first, end] = [root.start, root.end]
                .map(|bound| indexes.start + self.starts[indexes.clone()].partition_point(|&it| it < bound | flag));
            inside.extend((first.saturating_sub(1).max(indexes.start)..end).map(|index| self.range(index)));
        }
        inside.sort_unstable_by_key(|block| block.start);
        let (mut gaps, mut from) = (Vec::new(), root.start);
        for block in inside.into_iter().chain(std::iter::once(root.end..root.end)) {
            gaps.extend((from < block.start).then_some(from..block.start));
            from = from.max(block.end);
        }
        gaps
    }
}

struct Reader<'a> {
    memory: &'a Memory,
    page_map: Option<File>,
    pieces: FxHashMap<u64, Vec<u64>>,
}

impl<'a> Reader<'a> {
    fn new(memory: &'a Memory, tid: i32) -> Self {
        Self { memory, page_map: File::open(format!("/proc/{tid}/pagemap")).ok(), pieces: FxHashMap::default() }
    }

    /// Passes on the aligned words of `range`, in runs, each with its address.
    fn read(&mut self, range: Range<u64>, mut found: impl FnMut(u64, &[u64])) {
        let (start, end) = (range.start.saturating_add(7) / 8 * 8, range.end / 8 * 8);
        if start >= end {
            return;
        }
        if start / PIECE != (end - 1) / PIECE {
            for run in self.touched(start..end) {
                // Windows overlap, so that a small structure is whole in one of them.
                for from in run.clone().step_by(WINDOW as usize) {
                    found(from, &words(self.memory, from..run.end.min(from + WINDOW + PAGE)));
                }
            }
            return;
        }
        if self.pieces.len() == CACHED_PIECES {
            self.pieces.clear();
        }
        let first = start / PIECE * PIECE;
        let piece = self.pieces.entry(first).or_insert_with(|| words(self.memory, first..first + PIECE));
        found(start, &piece[((start - first) / 8) as usize..((end - first) / 8) as usize]);
    }

    /// A page that is neither in memory nor swapped out was never written to, and programs reserve gigabytes of those.
    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const PAGES_AT_ONCE: u64 = 1 << 16;
        let (pages, mut runs) = (range.start / PAGE..range.end.div_ceil(PAGE), Vec::<Range<u64>>::new());
        for first in pages.clone().step_by(PAGES_AT_ONCE as usize) {
            let mut entries = vec![[0; 8]; PAGES_AT_ONCE.min(pages.end - first) as usize];
            let read = self.page_map.as_ref().map(|file| file.read_exact_at(entries.as_flattened_mut(), 8 * first));
            let Some(Ok(())) = read else { return vec![range] };
            for (page, _) in (first..).zip(entries).filter(|(_, entry)| u64::from_le_bytes(*entry) >> 62 != 0) {
                let part = range.start.max(page * PAGE)..range.end.min((page + 1) * PAGE);
                match runs.last_mut() {
                    Some(run) if run.end == part.start => run.end = part.end,
                    _ => runs.push(part),
                }
            }
        }
        runs
    }
}

/// With zeros for the pages that cannot be read.
pub fn words(memory: &Memory, range: Range<u64>) -> Vec<u64> {
    let mut bytes = vec![[0; 8]; ((range.end - range.start) / 8) as usize];
    let flat = bytes.as_flattened_mut();
    if memory.read(range.start, flat).is_err() {
        for page in (range.start / PAGE * PAGE..range.end).step_by(PAGE as usize) {
            let (from, to) = (page.max(range.start), range.end.min(page + PAGE));
            _ = memory.read(from, &mut flat[(from - range.start) as usize..(to - range.start) as usize]);
        }
    }
    bytes.into_iter().map(u64::from_le_bytes).collect()
}

//! The memory and registers from which a program can reach its blocks when it ends.

use crate::allocators::maps_for_allocator;
use crate::ledger::Ledger;
use crate::regions::ALLOCATOR;
use crate::scan::words;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::path::Path;
use tallyprof_binary::ProcessAddress;
use tallyprof_record::Registers;
use tallyprof_record::memory::{Mapping, Memory, PAGE};
use tallyprof_record::space::Space;

const RED_ZONE: u64 = 128;

/// What the threads of one process left behind.
#[derive(Default)]
pub struct Remains {
    /// The stack pointer and thread pointer of each thread that was still running.
    running: Vec<(u64, u64)>,
    pub registers: Vec<u64>,
    /// The same of those that had finished. The C library keeps their stacks for the next ones.
    finished: FxHashSet<(u64, u64)>,
    /// The threads that called `exit`. Its frames lie where those of `main` did, and have their pointers in the gaps.
    exiting: Vec<i32>,
}

impl Remains {
    pub fn add_exiting(&mut self, tid: i32, stack_pointer: u64, registers: &Registers) {
        let Registers { rbx, rbp, r12, r13, r14, r15, fs_base, .. } = *registers;
        self.registers.extend([rbx, rbp, r12, r13, r14, r15]);
        self.running.push((stack_pointer, fs_base));
        self.exiting.push(tid);
    }

    pub fn add_ended(&mut self, tid: i32, registers: &Registers) {
        let Registers { rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, fs_base, .. } = *registers;
        let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
        match registers.orig_rax as i64 {
            libc::SYS_exit => _ = self.finished.insert((rsp / PAGE * PAGE, fs_base)),
            libc::SYS_exit_group if self.exiting.contains(&tid) => {}
            libc::SYS_exit_group => self.add_exiting(tid, rsp, registers),
            _ => {
                self.registers.extend([rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15]);
                self.running.push((rsp.saturating_sub(RED_ZONE), fs_base));
            }
        }
    }

    /// A fibre's stack may be a block, and so may a thread's.
    pub fn pointers(&self) -> impl Iterator<Item = u64> {
        let stacks = self.running.iter().flat_map(|&(stack, thread)| [stack.saturating_add(RED_ZONE), thread]);
        self.registers.iter().copied().chain(stacks)
    }

    /// Globals, stacks, thread-locals, and what the program mapped for itself; not the allocator's arenas, whose free
    /// parts are full of stale pointers.
    pub fn roots(&self, space: &Space, mappings: &[Mapping], ledger: &Ledger) -> Roots {
        let mut roots = Roots { ranges: mapped_by_program(space, mappings, ledger), dead: Vec::new() };
        for module in &space.modules {
            // The dynamic linker keeps its first objects in the rest of its last page.
            let in_process = |it: Range<u64>| {
                let mapped = module.bias.mapped(&it);
                mapped.start..mapped.end.saturating_add(PAGE - 1) / PAGE * PAGE
            };
            roots.ranges.extend(module.binary.writable_ranges().into_iter().map(in_process));
        }
        let locals: u64 = space.modules.iter().map(|module| u64::from(module.binary.thread_local_size())).sum();
        for &(stack, thread) in &self.running {
            roots.add_running(stack, thread, locals, &space.memory, mappings);
        }
        let running: FxHashSet<u64> = self.running.iter().map(|&(_, thread)| thread).collect();
        for &(stack, thread) in self.finished.iter().filter(|(_, thread)| !running.contains(thread)) {
            roots.add_finished(stack, thread, &space.memory, mappings);
        }
        Roots { ranges: united(roots.ranges), dead: united(roots.dead) }
    }
}

/// Both are sorted, without overlaps.
pub struct Roots {
    /// They may hold blocks, and what is dead.
    pub ranges: Vec<Range<u64>>,
    /// The parts of stacks that no frame uses any more.
    pub dead: Vec<Range<u64>>,
}

impl Roots {
    fn add_running(&mut self, stack: u64, thread: u64, locals: u64, memory: &Memory, mappings: &[Mapping]) {
        match ControlBlock::read(memory, thread).and_then(|block| block.stack_start(mappings)) {
            Some(start) if (start..thread).contains(&stack) => {
                self.ranges.push(stack..thread);
                self.dead.push(start..stack);
            }
            _ => self.dead.extend(start_of_stack(mappings, stack).map(|start| start..stack)),
        }
        if let Some(index) = index_of(mappings, thread) {
            let Range { start, end } = mappings[index].range;
            self.ranges.push(thread.saturating_sub(locals).max(start)..thread.saturating_add(CONTROL_BLOCK).min(end));
        }
    }

    fn add_finished(&mut self, stack: u64, thread: u64, memory: &Memory, mappings: &[Mapping]) {
        let Some(block) = ControlBlock::read(memory, thread) else { return };
        let Some(start) = block.stack_start(mappings) else {
            return self.dead.extend(start_of_stack(mappings, stack).map(|start| start..stack));
        };
        self.dead.push(start..thread);
        // Its second word leads to what the C library keeps for the next thread.
        let (rest, end) = (thread + 16, thread + CONTROL_BLOCK);
        self.ranges.push(thread..end);
        if block.is_released() {
            self.dead.push(rest..end);
        }
    }

    /// `range` without what is dead.
    pub fn live_parts(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut parts, mut from) = (Vec::new(), range.start);
        for dead in self.dead_in(&range) {
            parts.push(from..dead.start);
            from = dead.end;
        }
        parts.push(from..range.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Whether a block is a thread's stack, and not one that has only taken a part of its memory since.
    pub fn is_stack(&self, block: &Range<u64>) -> bool {
        self.dead_in(block).next().is_some_and(|dead| block.start <= dead.start && dead.end <= block.end)
    }

    fn dead_in(&self, range: &Range<u64>) -> impl Iterator<Item = &Range<u64>> {
        let (first, end) = (self.dead.partition_point(|dead| dead.end <= range.start), range.end);
        self.dead[first..].iter().take_while(move |dead| dead.start < end)
    }
}

fn united(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let overlaps = next.start < last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    ranges
}

fn index_of(mappings: &[Mapping], address: u64) -> Option<usize> {
    let index = mappings.partition_point(|mapping| mapping.range.end <= address);
    mappings.get(index).filter(|mapping| mapping.range.contains(&address)).map(|_| index)
}

fn is_mapped(mappings: &[Mapping], first: u64, last: u64) -> bool {
    let (Some(first), Some(last)) = (index_of(mappings, first), index_of(mappings, last)) else { return false };
    mappings[first..=last].windows(2).all(|pair| pair[0].range.end == pair[1].range.start)
}

/// For a stack that no control block describes: the first thread's, or one above a guard page.
fn start_of_stack(mappings: &[Mapping], stack_pointer: u64) -> Option<u64> {
    let index = index_of(mappings, stack_pointer)?;
    let (stack, below) = (&mappings[index], index.checked_sub(1).map(|below| &mappings[below]));
    let is_guard = |below: &Mapping| !below.writable && below.inode == 0 && below.range.end == stack.range.start;
    (stack.path == Path::new("[stack]") || below.is_some_and(is_guard)).then_some(stack.range.start)
}

fn mapped_by_program(space: &Space, mappings: &[Mapping], ledger: &Ledger) -> Vec<Range<u64>> {
    let may_hold_pointers = |mapping: &&Mapping| {
        let name = mapping.path.to_string_lossy();
        let is_foreign = name.starts_with("[v") || name.starts_with("/memfd:tallyprof");
        let is_private_copy = mapping.writable && !mapping.shared && !name.starts_with("/dev/");
        mapping.readable && !is_foreign && (mapping.is_anonymous() || is_private_copy)
    };
    let mut small_blocks: Vec<u64> = ledger.arenas.values().copied().collect();
    small_blocks.sort_unstable();
    let is_allocators = |(part, caller): &(Range<u64>, Option<u64>)| {
        let next_block = small_blocks.get(small_blocks.partition_point(|&block| block < part.start));
        let code = || space.code_at(ProcessAddress((*caller)?));
        *caller == Some(ALLOCATOR)
            || next_block.is_some_and(|block| part.contains(block))
            || code().is_some_and(|(binary, address)| maps_for_allocator(&binary, address))
    };
    let parts = mappings.iter().filter(may_hold_pointers).flat_map(|mapping| ledger.regions.split(&mapping.range));
    parts.filter(|part| !is_allocators(part)).map(|(part, _)| part).collect()
}

/// The size of glibc's `struct pthread`, which holds the values of the first thread-specific keys.
const CONTROL_BLOCK: u64 = 2304;

/// What a thread pointer points to.
struct ControlBlock {
    address: u64,
    words: Vec<u64>,
}

impl ControlBlock {
    /// `None` once the memory has been put to another use. The ABI has the first word point to itself.
    fn read(memory: &Memory, address: u64) -> Option<Self> {
        let is_there = address.is_multiple_of(8) && memory.word(address).is_ok_and(|word| word == address);
        is_there.then(|| Self { address, words: words(memory, address..address + CONTROL_BLOCK) })
    }

    /// glibc and musl put the block at the top of the thread's stack, and note in it the stack's start and size. Where
    /// they do so differs between versions, and the mapping may have no guard, or be one with its neighbours.
    fn stack_start(&self, mappings: &[Mapping]) -> Option<u64> {
        let top = self.address + 1..=self.address + 2 * PAGE;
        // A thread's id and the pointer after it can add up to the top too.
        let is_stack = |pair: &&[u64]| {
            pair[0] < self.address
                && pair[0].checked_add(pair[1]).is_some_and(|end| top.contains(&end))
                && is_mapped(mappings, pair[0], self.address)
        };
        self.words.windows(2).find(is_stack).map(|pair| pair[0])
    }

    /// Whether nothing can fetch the thread's result any more. glibc marks a joined thread with the id -1, and a detached
    /// one with a third pointer to itself.
    fn is_released(&self) -> bool {
        const ID: usize = 0x2d0 / 8;
        self.words[ID] as i32 == -1 || self.words.iter().filter(|&&word| word == self.address).count() >= 3
    }
}

/// The part of glibc's `main_arena` that points at free chunks. A chunk starts inside the block before it, which would
/// look reachable. Stripped libraries do not name it, but its empty bins point 16 bytes before themselves, and the
/// last bin is always empty.
pub fn glibc_bins(start: u64, words: &[u64]) -> Option<Range<usize>> {
    const BINS: usize = 127;
    let is_empty_bin = |at: usize| words[at..at + 2] == [(start + 8 * at as u64).wrapping_sub(16); 2];
    let is_last = |at: usize| is_empty_bin(at) && (0..BINS).filter(|bin| is_empty_bin(at - 2 * bin)).count() >= 4;
    let last = (2 * BINS..words.len().saturating_sub(1)).rfind(|&at| words[at] != 0 && is_last(at))?;
    Some(last - 2 * BINS..last)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyprof_record::memory::mappings;

    #[test]
    fn a_small_thread_id_is_not_the_start_of_a_stack() {
        let stack = vec![0u8; 1 << 16];
        let (start, size) = (stack.as_ptr() as u64, stack.len() as u64);
        let address = start + size - CONTROL_BLOCK;
        let mappings = mappings(std::process::id() as i32).unwrap();
        for id in [300, 4096, 6390, 70000] {
            let block = ControlBlock { address, words: vec![address, 0, id, address + 0x2e0, 0, start, size] };
            assert_eq!(block.stack_start(&mappings), Some(start));
        }
    }
}

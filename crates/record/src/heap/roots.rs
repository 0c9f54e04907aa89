//! The memory and registers from which a program can reach its blocks when it ends.

use super::ledger::Ledger;
use crate::Registers;
use crate::memory::{Mapping, PAGE};
use crate::space::Space;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::path::Path;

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
    /// parts are full of stale pointers. The ranges may overlap each other, and blocks.
    pub fn roots(&self, space: &Space, mappings: &[Mapping], ledger: &Ledger) -> Vec<Range<u64>> {
        let index_of = |address: u64| {
            let index = mappings.partition_point(|mapping| mapping.range.end <= address);
            mappings.get(index).filter(|mapping| mapping.range.contains(&address)).map(|_| index)
        };
        let is_private = |mapping: &Mapping| mapping.writable && !mapping.shared;
        let is_anonymous = |mapping: &Mapping| is_private(mapping) && mapping.inode == 0;
        let mut starts: Vec<Option<u64>> =
            mappings.iter().map(|it| is_anonymous(it).then_some(it.range.start)).collect();
        ledger.arenas.values().filter_map(|&block| index_of(block)).for_each(|index| starts[index] = None);

        let is_stack = |index: usize| {
            let guard = index.checked_sub(1).map(|below| &mappings[below]);
            mappings[index].path == Path::new("[stack]")
                || guard.is_some_and(|guard| {
                    !guard.writable && guard.inode == 0 && guard.range.end == mappings[index].range.start
                })
        };
        for &(stack, thread) in &self.finished {
            let is_still_there = || space.memory.word(thread).is_ok_and(|word| word == thread);
            match index_of(stack).filter(|&index| is_stack(index) && starts[index].is_some()) {
                Some(index) if index_of(thread) == Some(index) && is_still_there() => starts[index] = Some(thread),
                _ => {}
            }
        }
        let mut roots = Vec::new();
        for &(stack, thread) in &self.running {
            match index_of(stack) {
                Some(index) if is_stack(index) && starts[index].is_some() => starts[index] = Some(stack),
                // The kernel joins mappings that touch, so a stack may share one with an arena.
                Some(index) if is_stack(index) && index_of(thread) == Some(index) => roots.push(stack..thread),
                _ => {}
            }
            let before: u64 = space.modules.iter().map(|module| u64::from(module.binary.thread_local_size())).sum();
            if let Some(index) = index_of(thread) {
                let Range { start, end } = mappings[index].range;
                roots.push(thread.saturating_sub(before).max(start)..thread.saturating_add(CONTROL_BLOCK).min(end));
            }
        }
        roots.extend(starts.iter().zip(mappings).filter_map(|(start, mapping)| Some((*start)?..mapping.range.end)));
        for module in &space.modules {
            let in_process = |address: u64| address.wrapping_add(module.bias);
            roots
                .extend(module.binary.writable_ranges().into_iter().map(|it| in_process(it.start)..in_process(it.end)));
        }
        roots
    }
}

/// glibc's `struct pthread`, which holds the values of the first thread-specific keys.
const CONTROL_BLOCK: u64 = 2304;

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

//! The threads of one address space, as far as their walks need the recorder.

use crate::layout::{LEARN, UNWIND, WalkLayout};
use crate::paths::Rows;
use crate::rules::{Rules, Slab, Teacher, Walker};
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use tallyprof_record::Registers;
use tallyprof_record::extension::Stopped;
use tallyprof_record::memory::{Mapping, PAGE, mappings};
use tallyprof_rewrite::x86_64::RequestFrame;

/// A thread that is new is still in one of these.
const STARTING_CALLS: [i64; 6] =
    [libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork, libc::SYS_execve, libc::SYS_execveat];

#[derive(Default)]
pub struct Walkers {
    rules: Rules,
    slabs: Vec<Slab>,
    /// The slab of each running thread.
    threads: FxHashMap<i32, usize>,
    /// As it was when the process was attached to, read once for all its threads.
    first_map: Option<Vec<Mapping>>,
}

impl Walkers {
    /// Those of a child, which knows the same code and has no thread yet.
    pub fn forked(&self) -> Self {
        Self { rules: self.rules.clone(), ..Self::default() }
    }

    pub fn running(&self) -> usize {
        self.threads.len()
    }

    /// Gives the number of the thread's slab. They count up from 0, and each needs its own [`Rows`].
    pub fn thread_started(
        &mut self,
        layout: WalkLayout,
        stopped: Stopped,
        registers: &Registers,
        memory: &Arc<MmapRaw>,
    ) -> usize {
        let index = self.slabs.iter().position(|slab| Arc::ptr_eq(&slab.memory, memory)).unwrap_or_else(|| {
            self.slabs.push(Slab::new(memory.clone()));
            self.slabs.len() - 1
        });
        let stack = if STARTING_CALLS.contains(&(registers.orig_rax as i64)) {
            own_stack(stopped, registers)
        } else {
            stack_in_use(self.first_map.get_or_insert_with(|| mappings(stopped.tid).unwrap_or_default()), registers)
        };
        for (offset, word) in layout.first_words(stack) {
            self.slabs[index].word(offset).store(word, Ordering::Relaxed);
        }
        self.threads.insert(stopped.tid, index);
        index
    }

    pub fn thread_ended(&mut self, tid: i32) {
        self.threads.remove(&tid);
    }

    /// Serves the feature's request, if it was the walk that asked.
    pub fn answer(
        &mut self,
        teacher: &mut Teacher,
        layout: WalkLayout,
        tid: i32,
        frame: &RequestFrame,
        registers: &Registers,
    ) {
        let Some(&index) = self.threads.get(&tid) else { return };
        let walker =
            Walker { tid, slot: registers.r8, frame_pointer: registers.rbp, slab: &mut self.slabs[index], layout };
        match frame.argument {
            LEARN => teacher.learn(&mut self.rules, walker, frame.rax),
            UNWIND => teacher.unwind(&self.rules, walker),
            _ => {}
        }
    }

    /// Gives the return addresses where a module has come or gone, which must be passed to [`Self::forget`].
    pub fn modules_changed(&mut self, stopped: Stopped) -> Vec<u64> {
        self.rules.set_code(stopped.space.modules.iter().map(|module| module.code.clone()).collect())
    }

    /// `rows` are those of each slab, after all that the threads have streamed.
    pub fn forget(&self, layout: WalkLayout, stale: &[u64], rows: &[Rows]) {
        for (slab, rows) in self.slabs.iter().zip(rows) {
            let in_table = stale.iter().flat_map(|&address| layout.places_of(address)).chain([layout.answer()]);
            let in_rows = rows.used().flat_map(|row| layout.places_in_row(row));
            slab.forget(in_table.chain(in_rows), |address| stale.binary_search(&address).is_ok());
        }
    }
}

/// The part of a new thread's stack that stays readable for as long as the thread runs on it.
fn own_stack(stopped: Stopped, registers: &Registers) -> Range<u64> {
    if let Some(given) = stack_given_by_clone3(stopped, registers) {
        return given;
    }
    match mapping_of_stack(&mappings(stopped.tid).unwrap_or_default(), registers) {
        (stack, true) => stack,
        (stack, false) if stopped.tid == stopped.pid => stack,
        (stack, false) => stack.start..stack.end.min((registers.rsp + 64).next_multiple_of(PAGE)),
    }
}

/// The same for a thread that was running. It may be on a fibre's stack, of which nothing is known; its own lies below
/// its thread pointer.
fn stack_in_use(mappings: &[Mapping], registers: &Registers) -> Range<u64> {
    match mapping_of_stack(mappings, registers) {
        (stack, true) => stack,
        (stack, false) if (registers.rsp..stack.end).contains(&registers.fs_base) => stack.start..registers.fs_base,
        _ => 0..0,
    }
}

/// Also says whether it is the process's first stack, which comes with the room that it can grow into.
fn mapping_of_stack(mappings: &[Mapping], registers: &Registers) -> (Range<u64>, bool) {
    /// The kernel keeps more than this free.
    const ROOM: u64 = 64 << 20;
    let top = registers.rsp.wrapping_sub(1);
    let index = mappings.partition_point(|mapping| mapping.range.end <= top);
    match mappings.get(index).filter(|mapping| mapping.range.contains(&top)) {
        Some(Mapping { range, path, .. }) if path.as_os_str() == "[stack]" => {
            let below = index.checked_sub(1).map_or(0, |below| mappings[below].range.end);
            (range.end.saturating_sub(ROOM).max(below).min(range.start)..range.end, true)
        }
        mapping => (mapping.map_or(0..0, |mapping| mapping.range.clone()), false),
    }
}

/// The map of a process is as long as its threads are many, so reading it for each would take the square of that.
fn stack_given_by_clone3(stopped: Stopped, registers: &Registers) -> Option<Range<u64>> {
    /// Of `stack` in `clone_args`, which `stack_size` follows.
    const STACK_FIELD: u64 = 40;
    let arguments = (registers.orig_rax as i64 == libc::SYS_clone3).then_some(registers.rdi)?;
    let [start, size] = stopped.space.memory.words(arguments.checked_add(STACK_FIELD)?).ok()?;
    (start != 0 && start.checked_add(size) == Some(registers.rsp)).then_some(start..registers.rsp)
}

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
use tallyprof_record::memory::{PAGE, mappings};
use tallyprof_rewrite::x86_64::RequestFrame;

#[derive(Default)]
pub struct Walkers {
    rules: Rules,
    slabs: Vec<Slab>,
    /// The slab of each running thread.
    threads: FxHashMap<i32, usize>,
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
        for (offset, word) in layout.first_words(own_stack(stopped, registers)) {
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
    /// The kernel keeps more than this free for the first stack to grow into.
    const ROOM: u64 = 64 << 20;
    let stack_pointer = registers.rsp;
    if let Some(given) = stack_given_by_clone3(stopped, registers) {
        return given;
    }
    let mappings = mappings(stopped.tid).unwrap_or_default();
    let Some(index) = mappings.iter().position(|it| it.range.contains(&stack_pointer.wrapping_sub(1))) else {
        return 0..0;
    };
    let Range { start, end } = mappings[index].range;
    if mappings[index].path.as_os_str() == "[stack]" {
        let below = index.checked_sub(1).map_or(0, |below| mappings[below].range.end);
        end.saturating_sub(ROOM).max(below).min(start)..end
    } else if stopped.tid == stopped.pid {
        start..end
    } else {
        start..end.min((stack_pointer + 64).next_multiple_of(PAGE))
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

//! `--heap`: follows every allocation, and looks for leaks when a process ends.
//!
//! Internal to tallyprof: this API may change in any release.

mod allocators;
mod books;
mod by_address;
mod entries;
mod fill;
mod inlining;
mod ledger;
mod pools;
mod regions;
mod roots;
mod scan;
mod timeline;
mod x86_64;

pub use allocators::CustomAllocator;

use crate::x86_64::{HeapLayout, HeapProbes, Question};
use allocators::Gap;
use books::{Book, Books};
use ledger::{Block, Ledger, Sums};
use memmap2::MmapRaw;
use roots::Remains;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::Namer;
use tallyprof_profile::{Heap, Note, ProcessId};
use tallyprof_record::Registers;
use tallyprof_record::Tracee;
use tallyprof_record::extension::{Extension, Program, Stopped};
use tallyprof_record::memory::Memory;
use tallyprof_record::stream::{Drain, Writer, shared_word, ticks};
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};
use tallyprof_sample::ImageId;
use tallyprof_walk::{PathNamer, Step, Teacher, Walkers};

const STILL_RUNNING: &str = "it was still running";
const INCOMPLETE: &str = "not all of its allocations were followed";
const ARENA_RESET: &str = "its arenas may have been reset";
const JOINED: &str = "it was attached to, and blocks from before may reach the later ones";
const NO_LAST_STOP: &str = "it called exec, or vanished without a last stop";

/// An address space. A child of `vfork` allocates in its parent's.
#[derive(Default)]
struct Process {
    walkers: Walkers,
    counter_address: Option<u64>,
    /// The numbers of the allocators' functions that it has, and whether each carries its probes.
    functions: BTreeMap<usize, bool>,
    /// The reasons of those of its modules that have gaps.
    gaps: Vec<Gap>,
    resets_arenas: bool,
    /// It, or the parent before the fork, got code back that may be the allocator's.
    stepped_back: bool,
    /// It, or the parent before the fork, has blocks from before it was attached to.
    has_older_blocks: bool,
    remains: Remains,
    unscanned: Option<&'static str>,
    /// Once it has ended.
    sums: Option<Sums>,
}

pub struct HeapRecorder {
    custom: Vec<CustomAllocator>,
    custom_found: BTreeSet<usize>,
    /// By their number.
    functions: Vec<(Arc<Binary>, u64)>,
    /// The numbers of those that are a form of `new[]`.
    array_functions: BTreeSet<u32>,
    /// Modules whose allocations cannot all be followed, with the reason.
    gaps: Vec<(Arc<Binary>, Gap)>,
    layout: HeapLayout,
    teacher: Teacher,
    drain: Drain<Books>,
    processes: BTreeMap<ImageId, Process>,
    /// Of each running image's address space.
    owners: FxHashMap<ImageId, ImageId>,
    started: (Instant, u64),
}

impl HeapRecorder {
    pub fn new(custom: Vec<CustomAllocator>) -> Self {
        let (custom_found, functions, array_functions, gaps, processes, owners) = Default::default();
        let (layout, teacher, started) = (
            HeapLayout { start: 0, request: Request::of_feature(0) },
            Teacher::new(Arc::default()),
            (Instant::now(), ticks()),
        );
        let drain = Drain::new(layout.stream(), Books::default());
        Self {
            custom,
            custom_found,
            functions,
            array_functions,
            gaps,
            layout,
            teacher,
            drain,
            processes,
            owners,
            started,
        }
    }

    fn own_process(&mut self, image: ImageId) -> Option<&mut Process> {
        self.processes.get_mut(&image)
    }

    fn answer(&mut self, stopped: Stopped, frame: &RequestFrame, registers: &Registers) -> Option<()> {
        let owner = *self.owners.get(&stopped.image)?;
        let process = self.processes.get_mut(&owner)?;
        process.walkers.answer(&mut self.teacher, self.layout.walk(), stopped.tid, frame, registers);
        match Question::of(frame.argument)? {
            // A child of `vfork` leaves the memory to its parent.
            Question::Exiting if owner != stopped.image => {}
            Question::Exiting => process.remains.add_exiting(stopped.tid, frame.rsp, registers),
            Question::Controlling => process.resets_arenas |= names_arena_reset(&stopped.space.memory, frame.rdi),
        }
        Some(())
    }

    /// The functions that were followed, and a note for each way in which the sums fall short.
    fn describe(&self, process: &Process, sums: &Sums, name: &str) -> (Vec<String>, Vec<Note>) {
        let gaps = process.gaps.iter().filter(|gap| !gap.unless_wrapper || sums.has_carved);
        let mut notes: Vec<Note> = gaps.map(|gap| gap.note.clone()).collect();
        let names = |has_probes: bool| -> Vec<String> {
            let chosen = process.functions.iter().filter(|&(_, &it)| it == has_probes);
            let names = chosen.map(|(&number, _)| &self.functions[number]).map(|(binary, entry)| {
                binary.symbols().at(FileAddress(*entry)).map(|function| function.name(binary)).unwrap_or_default()
            });
            names.collect::<BTreeSet<_>>().into_iter().collect()
        };
        let (followed, missed) = (names(true), names(false));
        if followed.is_empty() && !missed.is_empty() {
            notes.push(Note::HeapUntouched { process: name.into() });
        } else if !missed.is_empty() {
            notes.push(Note::HeapLacksFunctions { process: name.into(), functions: missed });
        } else if followed.is_empty() {
            notes.push(Note::NoAllocator { process: name.into() });
        }
        if process.stepped_back {
            notes.push(Note::HeapEndsEarly { process: name.into() });
        }
        if sums.abandoned > 0 {
            notes.push(Note::HeapLacksAllocations { process: name.into(), calls: sums.abandoned });
        }
        if sums.is_damaged {
            notes.push(Note::HeapOverwritten { process: name.into() });
        }
        (followed, notes)
    }
}

impl Extension for HeapRecorder {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some("--heap")
    }

    fn prepare(&mut self, program: Program) -> Result<(), String> {
        self.teacher = Teacher::new(program.catalog.clone());
        Ok(())
    }

    fn reserve(&mut self, start: u32, request: Request) -> u32 {
        self.layout = HeapLayout { start, request };
        self.drain = Drain::new(self.layout.stream(), Books::default());
        self.layout.walk().size()
    }

    fn probes(&mut self, binary: &Arc<Binary>, _: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        let mut found = allocators::find(binary, &self.custom);
        self.custom_found.extend(found.custom);
        self.gaps.extend(found.gap.map(|gap| (binary.clone(), gap)));
        for function in &mut found.functions {
            function.number = self.functions.len() as u32;
            self.array_functions.extend(found.array_entries.contains(&function.entry).then_some(function.number));
            self.functions.push((binary.clone(), function.entry));
        }
        let probes = || Arc::new(HeapProbes::new(binary, self.layout, &found.functions, &found.landmarks)) as _;
        Ok((!found.functions.is_empty()).then(probes))
    }

    fn image_started(&mut self, image: ImageId, _: i32, forked_from: Option<ImageId>, shares_memory: bool) {
        let parent = forked_from.and_then(|parent| self.owners.get(&parent).copied());
        if let Some(owner) = parent.filter(|_| shares_memory) {
            self.owners.insert(image, owner);
            return;
        }
        let mut process = Process { unscanned: Some(STILL_RUNNING), ..Process::default() };
        let mut has_other_threads = false;
        if let Some(parent) = parent.and_then(|parent| self.processes.get(&parent)) {
            (process.walkers, process.functions) = (parent.walkers.forked(), parent.functions.clone());
            process.gaps.clone_from(&parent.gaps);
            (process.resets_arenas, process.stepped_back) = (parent.resets_arenas, parent.stepped_back);
            process.has_older_blocks = parent.has_older_blocks;
            has_other_threads = parent.walkers.running() > 1;
        }
        self.drain.flushed(|books| {
            let inherited = parent.and_then(|parent| books.open.get(&parent));
            let ledger =
                inherited.map_or_else(|| Ledger::new(ticks()), |it| it.ledger.forked(has_other_threads, ticks()));
            books.open.insert(image, Book { ledger, rows: Vec::new() });
        });
        self.owners.insert(image, image);
        self.processes.insert(image, process);
    }

    fn joined(&mut self, image: ImageId) {
        self.own_process(image).into_iter().for_each(|process| process.has_older_blocks = true);
        self.drain.sink(|books| books.open.get_mut(&image).map(|book| book.ledger.knows_all_blocks = false));
    }

    fn modules_changed(&mut self, stopped: Stopped) {
        let Some(&owner) = self.owners.get(&stopped.image) else { return };
        let Some(process) = self.processes.get_mut(&owner) else { return };
        for (number, (binary, entry)) in self.functions.iter().enumerate() {
            if let Some(module) = stopped.space.modules.iter().find(|module| Arc::ptr_eq(&module.binary, binary)) {
                let moved = module.mapped.as_ref().and_then(|mapped| mapped.shadow.function_at(*entry));
                process.functions.insert(number, moved == Some(*entry));
            }
        }
        let is_loaded = |binary| stopped.space.modules.iter().any(|module| Arc::ptr_eq(&module.binary, binary));
        for (binary, gap) in &self.gaps {
            if is_loaded(binary) && !process.gaps.contains(gap) {
                process.gaps.push(gap.clone());
            }
        }
        let stale = process.walkers.modules_changed(stopped);
        if !stale.is_empty() {
            let forget = |book: &Book| process.walkers.forget(self.layout.walk(), &stale, &book.rows);
            self.drain.flushed(|books| books.open.get(&owner).map(forget));
        }
    }

    fn thread_started(&mut self, stopped: Stopped, memory: &Arc<MmapRaw>) {
        let (Some(&owner), Ok(registers)) = (self.owners.get(&stopped.image), Tracee(stopped.tid).registers()) else {
            return;
        };
        let Some(process) = self.processes.get_mut(&owner) else { return };
        let index = process.walkers.thread_started(self.layout.walk(), stopped, &registers, memory);
        let counter_address = *process.counter_address.get_or_insert_with(|| {
            shared_word(memory, self.layout.counter()).store(1, Ordering::Relaxed);
            registers.gs_base + u64::from(self.layout.counter())
        });
        for (offset, word) in self.layout.first_words(counter_address) {
            shared_word(memory, offset).store(word, Ordering::Relaxed);
        }
        self.drain.sink(|books| {
            books.writers.insert(Writer { image: stopped.image, tid: stopped.tid }, (owner, index));
            books
                .open
                .entry(owner)
                .and_modify(|book| book.rows.resize_with(book.rows.len().max(index + 1), Default::default));
        });
        self.drain.thread_started(stopped, memory);
    }

    fn thread_ended(&mut self, stopped: Stopped, registers: Option<&Registers>) {
        self.drain.thread_ended(stopped, |books, writer| _ = books.writers.remove(&writer));
        if let Some(process) = self.owners.get(&stopped.image).and_then(|owner| self.processes.get_mut(owner)) {
            process.walkers.thread_ended(stopped.tid);
        }
        if let Some((process, registers)) = self.own_process(stopped.image).zip(registers) {
            process.remains.add_ended(stopped.tid, registers);
        }
    }

    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, registers: &Registers) {
        if (frame.request, frame.argument) == (Request::STREAM_FULL, self.layout.stream().id()) {
            // One ring alone would only wait in memory for the events of the others.
            self.drain.flushed(|_| ());
            self.drain.serve(stopped, frame);
        } else if frame.request == self.layout.request {
            self.answer(stopped, frame, registers);
        }
    }

    fn read_memory(&mut self, stopped: Stopped, ended: bool) {
        let Some(process) = self.processes.get_mut(&stopped.image).filter(|it| ended && !it.has_older_blocks) else {
            return;
        };
        self.drain.flushed(|books| {
            let Some(Book { ledger, .. }) = books.open.get_mut(&stopped.image) else { return };
            ledger.stop_waiting();
            ledger.sums.timeline.advance(ticks());
            let is_array = |block: &Block| {
                matches!(books.paths.split(block.path), Some((_, Step::Function(it))) if self.array_functions.contains(&it))
            };
            let scanned = scan::find_leaks(ledger, &process.remains, stopped.space, stopped.tid, is_array);
            process.unscanned = scanned.err().map(|_| "its memory could not be read");
        });
    }

    fn stepped_back(&mut self, image: ImageId) {
        if let Some(process) = self.own_process(image) {
            process.stepped_back = true;
        }
    }

    fn image_ended(&mut self, image: ImageId) {
        self.owners.remove(&image);
        let Some(process) = self.processes.get_mut(&image) else { return };
        let sums = self.drain.sink(|books| books.open.remove(&image)).map(|mut book| {
            book.ledger.stop_waiting();
            book.ledger.sums
        });
        let unscanned = process.unscanned.map(|reason| if reason == STILL_RUNNING { NO_LAST_STOP } else { reason });
        let (walkers, remains) = Default::default();
        *process = Process { walkers, remains, unscanned, sums, ..std::mem::take(process) };
    }

    fn reset(&mut self) {
        self.started = (Instant::now(), ticks());
        self.processes.retain(|_, process| process.sums.is_none());
        self.drain.flushed(|books| books.open.values_mut().for_each(|book| book.ledger.reset(self.started.1)));
    }

    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let (now, (since, first)) = (ticks(), self.started);
        let tick = since.elapsed().as_secs_f64() / now.saturating_sub(first).max(1) as f64;
        let seconds_at = |ticks: u64| ticks.clamp(first, now.max(first)).abs_diff(first) as f64 * tick;
        let (mut notes, mut heaps) = (Vec::new(), Vec::new());
        let mut running: FxHashMap<ImageId, Sums> =
            self.drain.flushed(|books| books.open.iter().map(|(&id, book)| (id, book.ledger.sums.clone())).collect());
        running.values_mut().for_each(|sums| sums.timeline.advance(now));
        for (image, process) in &self.processes {
            let (Some(id), Some(sums)) = (process_of(*image), process.sums.as_ref().or(running.get(image))) else {
                continue;
            };
            let name = &namer.profile_mut()[id].name;
            let (allocators, lacks) = self.describe(process, sums, name);
            let is_partial = !lacks.is_empty();
            let obstacles =
                [(is_partial, INCOMPLETE), (process.resets_arenas, ARENA_RESET), (process.has_older_blocks, JOINED)];
            let unscanned = obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why)).or(process.unscanned);
            notes.extend(lacks);
            notes.extend(process.resets_arenas.then(|| Note::ArenaReset { process: name.clone() }));
            let heap = Heap {
                process: id,
                allocators,
                is_partial,
                peak_seconds: seconds_at(sums.peak_ticks),
                timeline: sums.timeline.moments(seconds_at),
                unscanned: unscanned.map(Into::into),
                ..Heap::default()
            };
            heaps.push((heap, sums));
        }
        let heaps: Vec<Heap> = self.drain.sink(|books| {
            let paths = PathNamer::new(namer, &books.paths, &self.teacher);
            let mut filler = fill::Filler { paths, functions: &self.functions };
            let named = |(heap, sums): (Heap, _)| {
                let heap = Heap { stacks: filler.stacks(sums), ..heap };
                // A block that is not known may only be one that was missed.
                if heap.is_partial { heap } else { Heap { bad_frees: filler.bad_frees(sums), ..heap } }
            };
            heaps.into_iter().map(named).collect()
        });
        for (_, allocator) in self.custom.iter().enumerate().filter(|(index, _)| !self.custom_found.contains(index)) {
            notes.push(Note::NoSuchAllocator { function: allocator.function.clone() });
        }
        namer.profile_mut().heaps.extend(heaps);
        namer.profile_mut().notes.extend(notes);
    }
}

/// jemalloc's `arena.N.reset` and `arena.N.destroy` free blocks without a call for each.
fn names_arena_reset(memory: &Memory, name: u64) -> bool {
    let words = scan::words(memory, name..name.saturating_add(32));
    let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0).collect();
    bytes.starts_with(b"arena.") && (bytes.ends_with(b".reset") || bytes.ends_with(b".destroy"))
}

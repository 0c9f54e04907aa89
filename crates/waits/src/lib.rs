//! `--waits`: how long threads waited for each lock, from where, and for whom.
//!
//! Internal to tallyprof: this API may change in any release.

mod books;
mod fill;
mod functions;
mod ledger;
mod plan;
mod variables;
mod x86_64;

use books::{Book, Books, Thread};
use fill::Filler;
use ledger::{Group, Variables};
use memmap2::MmapRaw;
use plan::Plan;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::Namer;
use tallyprof_profile::{Note, ProcessId, Waits};
use tallyprof_record::extension::{Extension, Program, Stopped};
use tallyprof_record::stream::{Drain, Writer, shared_word, ticks};
use tallyprof_record::{Registers, Tracee};
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};
use tallyprof_sample::ImageId;
use tallyprof_walk::{Teacher, WalkLayout, Walkers};
use x86_64::WaitProbes;

const RING_CHUNKS: u32 = 32;

struct Module {
    binary: Arc<Binary>,
    plan: Arc<Plan>,
}

/// What a book comes to.
#[derive(Clone)]
struct Outcome {
    groups: Vec<Group>,
    is_damaged: bool,
    is_given_up: bool,
}

impl Outcome {
    fn of(book: &Book) -> Self {
        Self { groups: book.ledger.clone().finish(ticks()), is_damaged: book.is_damaged, is_given_up: book.is_given_up }
    }
}

/// An address space. A child of `vfork` waits in its parent's.
#[derive(Default)]
struct Process {
    walkers: Walkers,
    waiters_address: Option<u64>,
    /// The places that need a probe and have none, by module and address.
    unprobed: BTreeSet<(usize, u64)>,
    has_probes: bool,
    /// Once it has ended.
    outcome: Option<Outcome>,
}

pub struct WaitRecorder {
    modules: Vec<Module>,
    /// Those with a probe at their entry, by their number less one.
    functions: Vec<(Arc<Binary>, u64)>,
    layout: WalkLayout,
    teacher: Teacher,
    drain: Drain<Books>,
    processes: BTreeMap<ImageId, Process>,
    /// Of each running image's address space.
    owners: FxHashMap<ImageId, ImageId>,
    started: (Instant, u64),
}

impl Default for WaitRecorder {
    fn default() -> Self {
        let (modules, functions, processes, owners) = Default::default();
        let layout = WalkLayout { start: 0, request: Request::of_feature(0), chunks: RING_CHUNKS };
        let (teacher, drain) = (Teacher::new(Arc::default()), Drain::new(layout.stream(), Books::default()));
        Self { modules, functions, layout, teacher, drain, processes, owners, started: (Instant::now(), ticks()) }
    }
}

impl WaitRecorder {
    fn module_number(&mut self, binary: &Arc<Binary>) -> usize {
        self.modules.iter().position(|module| Arc::ptr_eq(&module.binary, binary)).unwrap_or_else(|| {
            let plan = Plan::of(binary, |entry| {
                self.functions.push((binary.clone(), entry));
                self.functions.len() as u32
            });
            self.modules.push(Module { binary: binary.clone(), plan: Arc::new(plan) });
            self.modules.len() - 1
        })
    }

    /// A note for each way in which the sums fall short.
    fn shortcomings(&self, process: &Process, outcome: &Outcome, name: &str) -> Vec<Note> {
        let function_at = |&(module, address): &(usize, u64)| {
            let binary = &self.modules[module].binary;
            binary.symbols().at(FileAddress(address)).map(|function| function.name(binary))
        };
        let mut notes = Vec::new();
        if !process.has_probes {
            notes.push(Note::WaitsUntouched { process: name.into() });
        } else if !process.unprobed.is_empty() {
            let functions: BTreeSet<String> = process.unprobed.iter().filter_map(function_at).collect();
            notes.push(Note::WaitsLackFunctions { process: name.into(), functions: Vec::from_iter(functions) });
        }
        notes.extend(outcome.is_given_up.then(|| Note::WaitsEndEarly { process: name.into() }));
        notes.extend(outcome.is_damaged.then(|| Note::WaitsOverwritten { process: name.into() }));
        notes
    }
}

impl Extension for WaitRecorder {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some("--waits")
    }

    fn prepare(&mut self, program: Program) -> Result<(), String> {
        self.teacher = Teacher::new(program.catalog.clone());
        Ok(())
    }

    fn reserve(&mut self, start: u32, request: Request) -> u32 {
        self.layout = WalkLayout { start, request, ..self.layout };
        self.drain = Drain::new(self.layout.stream(), Books::default());
        self.layout.size()
    }

    fn probes(&mut self, binary: &Arc<Binary>, _: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        let number = self.module_number(binary);
        let plan = self.modules[number].plan.clone();
        let is_needed = plan.addresses().next().is_some();
        Ok(is_needed.then(|| Arc::new(WaitProbes { layout: self.layout, plan }) as _))
    }

    fn image_started(&mut self, image: ImageId, _: i32, forked_from: Option<ImageId>, shares_memory: bool) {
        let parent = forked_from.and_then(|parent| self.owners.get(&parent).copied());
        let owner = parent.filter(|_| shares_memory).unwrap_or(image);
        self.owners.insert(image, owner);
        if owner != image {
            return;
        }
        let mut process = Process::default();
        if let Some(parent) = parent.and_then(|parent| self.processes.get(&parent)) {
            (process.walkers, process.has_probes) = (parent.walkers.forked(), parent.has_probes);
            process.unprobed.clone_from(&parent.unprobed);
        }
        self.processes.insert(image, process);
        self.drain.sink(|books| {
            let mut book = Book::default();
            if let Some(parent) = parent.and_then(|parent| books.open.get(&parent)) {
                (book.ledger.variables, book.is_given_up) = (parent.ledger.variables.clone(), parent.is_given_up);
            }
            books.open.insert(image, book);
        });
    }

    fn modules_changed(&mut self, stopped: Stopped) {
        let loaded = &stopped.space.modules;
        let numbers: Vec<usize> = loaded.iter().map(|module| self.module_number(&module.binary)).collect();
        let Some(&owner) = self.owners.get(&stopped.image) else { return };
        let Some(process) = self.processes.get_mut(&owner) else { return };
        let mut variables = Vec::new();
        for (loaded, module) in loaded.iter().zip(numbers) {
            for address in self.modules[module].plan.essential_addresses() {
                match loaded.mapped.as_ref().and_then(|mapped| mapped.shadow.function_at(address)) {
                    Some(_) => process.has_probes = true,
                    None => _ = process.unprobed.insert((module, address)),
                }
            }
            let ranges = loaded.binary.writable_ranges().into_iter().map(|range| loaded.bias.mapped(&range));
            variables.extend(ranges.map(|range| Variables { range, module, bias: loaded.bias.0 }));
        }
        let stale = process.walkers.modules_changed(stopped);
        self.drain.flushed(|books| {
            let Some(book) = books.open.get_mut(&owner) else { return };
            process.walkers.forget(self.layout, &stale, &book.rows);
            book.ledger.sum_all();
            book.ledger.variables = variables;
        });
    }

    fn thread_started(&mut self, stopped: Stopped, memory: &Arc<MmapRaw>) {
        let (Some(&owner), Ok(registers)) = (self.owners.get(&stopped.image), Tracee(stopped.tid).registers()) else {
            return;
        };
        let Some(process) = self.processes.get_mut(&owner) else { return };
        let slab = process.walkers.thread_started(self.layout, stopped, &registers, memory);
        let waiters = *process.waiters_address.get_or_insert(x86_64::waiters_address(self.layout, registers.gs_base));
        for (offset, word) in x86_64::first_words(self.layout, waiters) {
            shared_word(memory, offset).store(word, Ordering::Relaxed);
        }
        self.drain.sink(|books| {
            let Some(book) = books.open.get_mut(&owner) else { return };
            book.rows.resize_with(book.rows.len().max(slab + 1), Default::default);
            books
                .threads
                .insert(Writer { image: stopped.image, tid: stopped.tid }, Thread { owner, slab, ticks: ticks() });
        });
        self.drain.thread_started(stopped, memory);
    }

    fn thread_ended(&mut self, stopped: Stopped, _: Option<&Registers>) {
        self.drain.thread_ended(stopped, Books::end_thread);
        if let Some(process) = self.owners.get(&stopped.image).and_then(|owner| self.processes.get_mut(owner)) {
            process.walkers.thread_ended(stopped.tid);
        }
    }

    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, registers: &Registers) {
        if (frame.request, frame.argument) == (Request::STREAM_FULL, self.layout.stream().id()) {
            // One ring alone would be summed before the releases that the others hold.
            self.drain.flushed(|_| ());
            self.drain.serve(stopped, frame);
        } else if frame.request == self.layout.request
            && let Some(process) = self.owners.get(&stopped.image).and_then(|owner| self.processes.get_mut(owner))
        {
            process.walkers.answer(&mut self.teacher, self.layout, stopped.tid, frame, registers);
        }
    }

    fn stepped_back(&mut self, image: ImageId) {
        if let Some(&owner) = self.owners.get(&image) {
            self.drain.flushed(|books| books.give_up(owner));
        }
    }

    fn image_ended(&mut self, image: ImageId) {
        self.owners.remove(&image);
        let Some(process) = self.processes.get_mut(&image) else { return };
        process.outcome = self.drain.flushed(|books| books.open.remove(&image)).as_ref().map(Outcome::of);
        process.walkers = Walkers::default();
    }

    fn reset(&mut self) {
        self.processes.retain(|_, process| process.outcome.is_none());
        self.drain.flushed(|books| books.open.values_mut().for_each(|book| book.ledger.restart(ticks())));
    }

    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let running: FxHashMap<ImageId, Outcome> =
            self.drain.flushed(|books| books.open.iter().map(|(&image, book)| (image, Outcome::of(book))).collect());
        let mut chosen = Vec::new();
        for (image, process) in &self.processes {
            if let (Some(id), Some(outcome)) = (process_of(*image), process.outcome.as_ref().or(running.get(image))) {
                let profile = namer.profile_mut();
                let notes = self.shortcomings(process, outcome, &profile[id].name);
                chosen
                    .push((Waits { process: id, awaited: Vec::new(), is_partial: !notes.is_empty() }, &outcome.groups));
                profile.notes.extend(notes);
            }
        }
        let (since, first) = self.started;
        let seconds_per_tick = since.elapsed().as_secs_f64() / ticks().saturating_sub(first).max(1) as f64;
        let variables = fill::variable_names(&self.modules, chosen.iter().flat_map(|&(_, groups)| groups));
        self.drain.sink(|books| {
            let mut filler = Filler {
                namer,
                paths: &books.paths,
                teacher: &self.teacher,
                modules: &self.modules,
                functions: &self.functions,
                seconds_per_tick,
                variables,
                stacks: FxHashMap::default(),
            };
            for (waits, groups) in chosen {
                let awaited = groups.iter().map(|group| filler.awaited(group)).collect();
                filler.namer.profile_mut().waits.push(Waits { awaited, ..waits });
            }
        });
    }
}

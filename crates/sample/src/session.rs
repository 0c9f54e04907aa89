//! The images and threads being sampled.

use crate::kernel::KernelTree;
use crate::moments::{Axis, During, now};
use crate::perf::{self, Events};
use crate::procfs::{self, Task};
use crate::tally::{Ledger, Method, Tree};
use crate::unwind::{AddressSpace, Stack, Unwinder, fill_holes};
use crate::watched::{Access, Watched};
use crate::{FileArguments, Image, ImageId, Options, Samples};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_binary::Catalog;
use tallyprof_profile::{Clock, Sampler};

pub struct Process {
    pub pid: i32,
    pub access: Access,
    pub space: AddressSpace,
    /// `space` must be read again before it is used. Only without perf events, which report each mapping.
    pub is_stale: bool,
    /// When reading it again last failed to make a stack whole.
    pub read_in_vain_at: Option<Instant>,
    threads: usize,
}

impl Process {
    /// Whether to read its mappings again for the sake of one stack.
    pub fn is_worth_reading(&self) -> bool {
        self.read_in_vain_at.is_none_or(|time| time.elapsed() > Duration::from_millis(50))
    }
}

pub struct Session {
    pub options: Options,
    /// Seconds between samples.
    pub period: f64,
    pub events: Option<Events>,
    pub sampler: Sampler,
    pub hides_kernel: bool,
    /// How much of a stack a perf sample holds at most.
    pub stack_copy: usize,
    pub unwinder: Unwinder,
    pub stack: Stack,
    pub tree: Tree,
    pub kernel: KernelTree,
    axis: Axis,
    /// When the moments were last held to their limit.
    pub bounded_at: u64,
    /// When the records that are being read were written.
    pub since_drain: During,
    pub processes: FxHashMap<ImageId, Process>,
    pub threads: FxHashMap<i32, Watched>,
    /// The image that each process runs now.
    pub current: FxHashMap<i32, ImageId>,
    /// Traced processes whose events have reported an `exec` that the tracer has not yet.
    pub kept_events: FxHashSet<i32>,
    images: BTreeMap<ImageId, Image>,
    ledger: Ledger,
    pub lost: u64,
    pub throttles: u64,
    /// How many more threads may keep their files open.
    spare_files: u64,
    /// How many more threads get the holes in their stacks filled before a sample has run into one.
    early_fills: u32,
}

impl Session {
    pub fn new(options: Options, period: Duration, catalog: Arc<Catalog>, events: Option<Events>) -> Self {
        let start = now();
        Self {
            options,
            period: period.as_secs_f64(),
            sampler: if events.is_some() { Sampler::Perf } else { Sampler::Ptrace },
            hides_kernel: events.as_ref().is_some_and(|events| !events.sees_kernel),
            stack_copy: events.as_ref().map_or(0, |events| events.stack_copy),
            events,
            unwinder: Unwinder::new(catalog),
            stack: Stack::default(),
            tree: Tree::default(),
            kernel: KernelTree::default(),
            axis: Axis::starting_at(start),
            bounded_at: start,
            since_drain: During { from: start, to: start },
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            current: FxHashMap::default(),
            images: BTreeMap::new(),
            ledger: Ledger::default(),
            lost: 0,
            throttles: 0,
            kept_events: FxHashSet::default(),
            early_fills: 16,
            spare_files: (perf::file_limit().rlim_cur.saturating_sub(64) / 8).min(128),
        }
    }

    /// Takes up a process that no tracer will report.
    pub fn adopt(&mut self, pid: i32) {
        let image = self.next_image();
        self.start_image(image, pid, None);
        self.look_up_files(image);
        procfs::threads_of(pid).into_iter().for_each(|tid| self.start_thread(image, tid));
    }

    pub fn look_up_files(&mut self, image: ImageId) {
        self.images.entry(image).and_modify(|image| image.files = FileArguments::of(image.pid));
    }

    /// Call it when the image has a new mapping.
    pub fn note_binaries(&mut self, id: ImageId) {
        let Some(process) = self.processes.get(&id).filter(|it| self.options.traced && !it.access.is_traced) else {
            return;
        };
        let Some(known) = self.images.get_mut(&id).map(|image| &mut image.binaries) else { return };
        for binary in self.unwinder.binaries_in(&process.space) {
            if !known.iter().any(|other| Arc::ptr_eq(other, binary)) {
                known.push(binary.clone());
            }
        }
    }

    /// A tracer numbers its own images, from 0.
    pub fn next_image(&self) -> ImageId {
        ImageId(self.images.len() as u32 + if self.options.traced { ImageId::FIRST_UNTRACED } else { 0 })
    }

    pub fn start_image(&mut self, image: ImageId, pid: i32, forked_from: Option<ImageId>) {
        let parent = forked_from.and_then(|parent| self.processes.get(&parent));
        let mut space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
        let has_events = match parent {
            Some(parent) => parent.access.has_events,
            None => self.sampler == Sampler::Perf && (self.kept_events.remove(&pid) || self.images.is_empty()),
        };
        if parent.is_none() && has_events {
            self.unwinder.read_mappings(&mut space, pid);
        }
        let access = Access { has_events, is_traced: self.options.traced };
        self.add_image(image, pid, access, space, Task::new(pid, pid, false).name().unwrap_or_default());
    }

    pub fn add_image(&mut self, image: ImageId, pid: i32, access: Access, space: AddressSpace, name: String) {
        let is_stale = !access.has_events;
        self.processes.insert(image, Process { pid, access, space, is_stale, read_in_vain_at: None, threads: 0 });
        self.images.insert(
            image,
            Image { id: image, pid, name, files: FileArguments::default(), binaries: Vec::new(), jit_map: None },
        );
        self.current.insert(pid, image);
    }

    pub fn release_image(&mut self, image: ImageId) {
        let Some(process) = self.processes.get_mut(&image) else { return };
        process.access.is_traced = false;
        for thread in self.threads.values_mut().filter(|thread| thread.image == image) {
            (thread.access, thread.interrupt) = (process.access, None);
        }
        self.note_binaries(image);
    }

    /// The last thread takes its image with it.
    pub fn end_untraced_thread(&mut self, tid: i32) {
        let image = self.threads.get(&tid).map(|thread| thread.image);
        self.end_thread(tid);
        if let Some(image) = image.filter(|image| self.processes.get(image).is_some_and(|it| it.threads == 0)) {
            self.end_image(image);
        }
    }

    pub fn end_image(&mut self, image: ImageId) {
        if self.processes.get(&image).is_some_and(|process| process.threads > 0) {
            let threads = self.threads.iter().filter(|(_, thread)| thread.image == image);
            threads.map(|(&tid, _)| tid).collect::<Vec<_>>().into_iter().for_each(|tid| self.end_thread(tid));
        }
        if let Some(process) = self.processes.remove(&image)
            && self.current.get(&process.pid) == Some(&image)
        {
            self.current.remove(&process.pid);
        }
    }

    pub fn start_thread(&mut self, image: ImageId, tid: i32) {
        self.end_thread(tid);
        let Some(process) = self.processes.get_mut(&image) else { return };
        process.threads += 1;
        let mut task = Task::new(process.pid, tid, self.spare_files > 0);
        self.spare_files -= u64::from(task.keeps_files);
        let usage = task.usage().unwrap_or_default();
        if process.access.has_events && self.early_fills > 0 {
            self.early_fills -= 1;
            let sp = task.blocked().map_or(0, |at| at.sp);
            fill_holes(tid, sp.saturating_sub(self.stack_copy as u64)..sp);
        }
        let mut thread = Watched::new(image, process.pid, process.access, task, usage);
        thread.name.clone_from(&self.images[&image].name);
        self.threads.insert(tid, thread);
    }

    pub fn end_thread(&mut self, tid: i32) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        self.spare_files += u64::from(thread.task.keeps_files);
        if let Some(process) = self.processes.get_mut(&thread.image) {
            process.threads -= 1;
        }
        // After an exec, the files describe the next program.
        if self.current.get(&thread.pid) == Some(&thread.image) {
            read_last_state(&mut thread, self.options.clock);
        }
        if self.processes.get(&thread.image).is_some_and(|process| process.threads == 0) {
            self.keep_jit_map(thread.image, thread.pid, tid);
        }
        let account = self.account(tid, &thread);
        self.ledger.add(account);
    }

    fn keep_jit_map(&mut self, id: ImageId, pid: i32, tid: i32) {
        if let Some(image) = self.images.get_mut(&id) {
            image.jit_map = crate::jit_map::copy_of_hidden_map(pid, tid).or(image.jit_map.take());
        }
    }

    /// Makes the times coarser if they take too much room.
    pub fn bound_moments(&mut self) {
        let live = self.threads.values_mut().map(|thread| &mut thread.moments);
        self.bounded_at = now();
        self.axis.bound(&mut Vec::from_iter(live.chain(self.ledger.moments())), self.bounded_at);
    }

    pub fn reset(&mut self) {
        self.threads.values_mut().for_each(Watched::reset);
        (self.tree, self.ledger, self.lost, self.throttles) = Default::default();
        self.axis = Axis::starting_at(now());
    }

    pub fn snapshot(&mut self) -> Samples {
        self.current.clone().into_iter().for_each(|(pid, image)| self.keep_jit_map(image, pid, pid));
        self.threads.values_mut().for_each(|thread| read_last_state(thread, self.options.clock));
        self.bound_moments();
        let mut live: Vec<_> = self.threads.iter().collect();
        live.sort_unstable_by_key(|&(&tid, thread)| (thread.image, tid));
        let mut ledger = self.ledger.clone();
        live.into_iter().for_each(|(&tid, thread)| ledger.add(self.account(tid, thread)));
        let is_slowed = self.sampler == Sampler::Perf && self.period * self.options.frequency > 1.01;
        let frequency = if is_slowed { self.period.recip().round() } else { self.options.frequency };
        let how = Method {
            frequency,
            is_throttled: is_slowed || self.throttles > 0,
            sampler: self.sampler,
            period: self.period,
            hides_kernel: self.hides_kernel,
            lost: self.lost,
            clock: self.options.clock,
            axis: self.axis,
        };
        let samples = ledger.into_samples(&self.tree, &self.unwinder, self.images.values().cloned().collect(), &how);
        Samples { kernel: self.kernel.named().unwrap_or_default(), ..samples }
    }
}

fn read_last_state(thread: &mut Watched, clock: Clock) {
    let (before, has_run) = (thread.usage, thread.refresh());
    if clock == Clock::Wall {
        if let Some(key) = thread.wall.waiting_at.take_if(|_| has_run && before.turns.is_some()) {
            let since_look = During { from: thread.wall.looked_at, to: now() };
            thread.wall.looked_at = thread.end_wait(key, before, since_look, true).from;
        }
        thread.charge_queueing();
    }
    let has_samples = !thread.weights.0.is_empty() || !thread.deep.unfinished.is_empty();
    if let Some(name) = has_samples.then(|| thread.task.name()).flatten() {
        thread.name = name;
    }
}

//! The images and threads being sampled, and what perf's records do to them.

use crate::perf::{self, Events, Record};
use crate::procfs::{self, Task, Usage};
use crate::tally::{Account, Key, Ledger, Method, State, Tree};
use crate::unwind::{AddressSpace, Ending, RegisterSet, Stack, StackCopy, Unwinder, fill_holes};
use crate::watched::Watched;
use crate::{Image, ImageId, Options, Samples, arch};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_binary::Catalog;
use tallyprof_profile::{Clock, Sampler};

pub struct Process {
    pub pid: i32,
    pub space: AddressSpace,
    /// `space` must be read again before it is used. Only without perf events, which report each mapping.
    pub is_stale: bool,
    /// When reading it again last failed to make a stack whole.
    pub read_in_vain_at: Option<Instant>,
    threads: usize,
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
    pub processes: FxHashMap<ImageId, Process>,
    pub threads: FxHashMap<i32, Watched>,
    /// The image that each process runs now.
    current: FxHashMap<i32, ImageId>,
    images: BTreeMap<ImageId, Image>,
    ledger: Ledger,
    lost: u64,
    /// How many more threads may keep their files open.
    spare_files: u64,
    /// How many more threads get the holes in their stacks filled before a sample has run into one.
    early_fills: u32,
}

impl Session {
    pub fn new(options: Options, period: Duration, catalog: Arc<Catalog>, events: Option<Events>) -> Self {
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
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            current: FxHashMap::default(),
            images: BTreeMap::new(),
            ledger: Ledger::default(),
            lost: 0,
            early_fills: 16,
            spare_files: (perf::file_limit().rlim_cur.saturating_sub(64) / 8).min(128),
        }
    }

    /// Takes up a process that no tracer will report.
    pub fn adopt(&mut self, pid: i32) {
        let image = self.next_image();
        self.start_image(image, pid, None);
        procfs::threads_of(pid).into_iter().for_each(|tid| self.start_thread(image, tid));
    }

    fn next_image(&self) -> ImageId {
        ImageId(self.images.len() as u32)
    }

    pub fn start_image(&mut self, image: ImageId, pid: i32, forked_from: Option<ImageId>) {
        let parent = forked_from.and_then(|parent| self.processes.get(&parent));
        let mut space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
        if parent.is_none() && self.sampler == Sampler::Perf {
            self.unwinder.read_mappings(&mut space, pid);
        }
        self.add_image(image, pid, space, Task::new(pid, pid, false).name().unwrap_or_default());
    }

    fn add_image(&mut self, image: ImageId, pid: i32, space: AddressSpace, name: String) {
        let is_stale = self.sampler == Sampler::Ptrace;
        self.processes.insert(image, Process { pid, space, is_stale, read_in_vain_at: None, threads: 0 });
        self.images.insert(image, Image { id: image, pid, name });
        self.current.insert(pid, image);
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
        if self.sampler == Sampler::Perf && self.early_fills > 0 {
            self.early_fills -= 1;
            let sp = task.blocked().map_or(0, |at| at.sp);
            fill_holes(tid, sp.saturating_sub(self.stack_copy as u64)..sp);
        }
        let mut thread = Watched::new(image, process.pid, task, usage);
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
            read_last_state(&mut thread);
        }
        let account = self.account(tid, &thread);
        self.ledger.add(account);
    }

    /// Handles the records that perf events have written so far.
    pub fn drain(&mut self) {
        let Some(mut events) = self.events.take() else { return };
        let lost = self.lost;
        events.drain(|record| self.apply(record));
        self.events = Some(events);
        if self.lost != lost {
            // Records of new mappings may be among the lost.
            for (&pid, image) in &self.current {
                if let Some(process) = self.processes.get_mut(image) {
                    self.unwinder.read_mappings(&mut process.space, pid);
                }
            }
        }
    }

    fn apply(&mut self, record: Record) {
        let traced = self.options.traced;
        match record {
            Record::Sample { tid, in_kernel, registers, stack } => self.add_sample(tid, in_kernel, registers, stack),
            Record::Mapped { pid, code } => {
                if let Some(process) = self.current.get(&pid).and_then(|image| self.processes.get_mut(image)) {
                    self.unwinder.add_mapping(&mut process.space, pid, &code);
                }
            }
            // Until the tracer reports the new image, records belong to neither.
            Record::Named { pid, by_exec: true, .. } if traced => drop(self.current.remove(&pid)),
            Record::Named { pid, tid, name, by_exec } => {
                let name = String::from_utf8_lossy(name).into_owned();
                if by_exec {
                    self.current.remove(&pid).into_iter().for_each(|old| self.end_image(old));
                    let image = self.next_image();
                    self.add_image(image, pid, AddressSpace::default(), name);
                    self.start_thread(image, tid);
                } else if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.name = name;
                }
            }
            Record::Forked { pid, tid, parent_pid, parent_tid } if !traced => {
                self.follow_fork(pid, tid, parent_pid, parent_tid)
            }
            Record::Exited { tid } if !traced => {
                let image = self.threads.get(&tid).map(|thread| thread.image);
                self.end_thread(tid);
                if let Some(image) = image.filter(|image| self.processes.get(image).is_some_and(|it| it.threads == 0)) {
                    self.end_image(image);
                }
            }
            Record::Forked { .. } | Record::Exited { .. } => {}
            Record::Lost { count } => self.lost += count,
        }
    }

    fn follow_fork(&mut self, pid: i32, tid: i32, parent_pid: i32, parent_tid: i32) {
        let Some(mut image) = self.current.get(&parent_pid).copied() else { return };
        let name = self.threads.get(&parent_tid).map(|parent| parent.name.clone()).unwrap_or_default();
        if pid != parent_pid {
            let space = self.processes.get(&image).map(|parent| parent.space.clone()).unwrap_or_default();
            image = self.next_image();
            self.add_image(image, pid, space, name.clone());
        }
        self.start_thread(image, tid);
        if let Some(thread) = self.threads.get_mut(&tid) {
            // The record is read late, and the thread's samples are still to come.
            (thread.name, thread.usage, thread.accounted) = (name, Usage::default(), 0.0);
            thread.hidden.settled_at = 0.0;
        }
    }

    fn add_sample(&mut self, tid: i32, in_kernel: bool, registers: RegisterSet, mut copy: StackCopy) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let is_current = self.current.get(&thread.pid) == Some(&thread.image);
        let Some(process) = self.processes.get(&thread.image).filter(|_| is_current) else { return };
        let in_call = in_kernel && arch::entered_by_system_call(&registers);
        self.unwinder.unwind(&process.space, registers, in_call, &mut copy, &mut self.stack);
        if in_kernel && !self.stack.in_probe && self.stack.ending == Ending::Unmapped && self.stack.frames.len() == 1 {
            // During an exec, the registers are still those of the old program.
            return thread.charge(Some(Key::unknown(State::Kernel)), 0, self.period);
        }
        let key = self.tree.running_key(thread.image, &self.stack, in_kernel);
        let outgrew_copy = self.stack.ending == Ending::OutOfMemory;
        let end = copy.start.wrapping_add(copy.bytes.len() as u64);
        if outgrew_copy && copy.bytes.len() < self.stack_copy && std::mem::replace(&mut thread.deep.hole, end) != end {
            fill_holes(tid, end..end.saturating_add(self.stack_copy as u64));
        }
        thread.charge_sample(key, in_call, outgrew_copy && self.options.traced, self.period);
    }

    /// The thread's time so far, with all that it still owes settled.
    fn account(&self, tid: i32, thread: &Watched) -> Account {
        let (mut weights, mut probe_seconds) = (thread.weights.clone(), thread.probe_seconds);
        thread.deep.unfinished.iter().for_each(|&key| weights.add(key, 1, self.period));

        let owed = thread.owed().max(0.0);
        let (unsampled, hidden) = if self.hides_kernel {
            (owed.min(self.period), (owed - self.period).max(0.0))
        } else if self.sampler == Sampler::Perf && self.lost == 0 {
            // More than unfinished periods is only the drift between two clocks.
            (owed.min(2.0 * self.period), 0.0)
        } else {
            (owed, 0.0)
        };
        let in_kernel = thread.hidden.last_found.unwrap_or(Key::unknown(State::Kernel));
        for (key, seconds) in [(Key::unknown(State::User), unsampled), (in_kernel, hidden)] {
            if seconds > 0.0 {
                weights.add(key, 0, seconds);
            }
        }

        if self.options.clock == Clock::Wall {
            // The samples of CPU time also stand for the time queued for a processor.
            let rest = thread.wall.looked_at.elapsed().as_secs_f64();
            let running = thread.wall.running_seconds + if thread.wall.waiting_at.is_none() { rest } else { 0.0 };
            thread.wall.waiting_at.into_iter().for_each(|key| weights.add(key, 0, rest));
            let cpu = weights.seconds(|key| key.state != State::Waiting) + probe_seconds;
            if cpu > 0.0 {
                let running_weights = weights.0.iter_mut().filter(|(key, _)| key.state != State::Waiting);
                running_weights.for_each(|(_, weight)| weight.seconds *= running / cpu);
                probe_seconds *= running / cpu;
            } else {
                weights.add(Key::unknown(State::User), 0, running);
            }
        }
        Account {
            image: thread.image,
            pid: thread.pid,
            tid: Some(tid),
            name: thread.name.clone(),
            weights,
            probe_seconds,
        }
    }

    pub fn reset(&mut self) {
        self.threads.values_mut().for_each(Watched::reset);
        (self.tree, self.ledger, self.lost) = Default::default();
    }

    pub fn snapshot(&mut self) -> Samples {
        self.threads.values_mut().for_each(read_last_state);
        let mut live: Vec<_> = self.threads.iter().collect();
        live.sort_unstable_by_key(|&(&tid, thread)| (thread.image, tid));
        let mut ledger = self.ledger.clone();
        live.into_iter().for_each(|(&tid, thread)| ledger.add(self.account(tid, thread)));
        let how =
            Method { sampler: self.sampler, period: self.period, hides_kernel: self.hides_kernel, lost: self.lost };
        ledger.into_samples(&self.tree, &self.unwinder, self.images.values().cloned().collect(), &how)
    }
}

fn read_last_state(thread: &mut Watched) {
    thread.refresh();
    let has_samples = !thread.weights.0.is_empty() || !thread.deep.unfinished.is_empty();
    if let Some(name) = has_samples.then(|| thread.task.name()).flatten() {
        thread.name = name;
    }
}

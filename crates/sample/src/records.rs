//! What perf's records do to a session.

use crate::arch;
use crate::moments::{During, now};
use crate::perf::{Record, Sampled};
use crate::procfs::{Task, Usage};
use crate::session::Session;
use crate::tally::Key;
use crate::unwind::{AddressSpace, Ending, fill_holes};
use crate::watched::{Access, Watched};
use std::time::Instant;

/// Of a process that only records tell of.
const UNTRACED: Access = Access { has_events: true, is_traced: false };

impl Session {
    /// Handles the records that perf events have written so far.
    pub fn drain(&mut self) {
        let Some(mut events) = self.events.take() else { return };
        let (lost, throttles) = (self.lost, self.throttles);
        self.since_drain = During { from: self.since_drain.to, to: now() };
        events.drain(|record| self.apply(record));
        self.events = Some(events);
        if self.hides_kernel && (self.lost, self.throttles) != (lost, throttles) {
            self.threads.values_mut().filter(|it| it.access.has_events).for_each(Watched::write_off_unsampled);
        }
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
        match record {
            Record::Sample(sample) => self.add_sample(sample),
            Record::Mapped { pid, code } => {
                if let Some(process) = self.current.get(&pid).and_then(|image| self.processes.get_mut(image)) {
                    self.unwinder.add_mapping(&mut process.space, pid, &code);
                }
                self.current.get(&pid).copied().into_iter().for_each(|image| self.note_binaries(image));
            }
            // Until the tracer reports the new image, records belong to neither.
            Record::Named { pid, by_exec: true, .. } if self.is_traced(pid) => {
                self.current.remove(&pid);
                self.kept_events.insert(pid);
            }
            Record::Named { pid, tid, name, by_exec } => {
                let name = String::from_utf8_lossy(name).into_owned();
                if by_exec {
                    let settled = self.threads.get(&tid).map(|old| (old.usage, old.accounted.max(old.usage.seconds)));
                    self.current.remove(&pid).into_iter().for_each(|old| self.end_image(old));
                    let image = self.next_image();
                    // The record is read late, and the process may have gone on to another program.
                    let is_current = Task::new(pid, pid, false).name().as_ref() == Some(&name);
                    self.add_image(image, pid, UNTRACED, AddressSpace::default(), name);
                    if is_current {
                        self.look_up_files(image);
                    }
                    self.start_thread(image, tid);
                    // What it has used since the `exec` is still owed.
                    if let Some((thread, (usage, accounted))) = self.threads.get_mut(&tid).zip(settled) {
                        (thread.usage, thread.accounted, thread.hidden.settled_at) = (usage, accounted, usage.seconds);
                    }
                } else if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.name = name;
                }
            }
            Record::Forked { pid, tid, parent_pid, parent_tid } if !self.is_traced(parent_pid) => {
                self.follow_fork(pid, tid, parent_pid, parent_tid)
            }
            Record::Exited { tid } => self.follow_exit(tid),
            Record::Forked { .. } => {}
            Record::Lost { count } => self.lost += count,
            Record::Throttled => self.throttles += 1,
        }
    }

    fn is_traced(&self, pid: i32) -> bool {
        let process = self.current.get(&pid).and_then(|image| self.processes.get(image));
        process.map_or(self.options.traced, |process| process.access.is_traced)
    }

    /// The same record comes when an `exec` takes the events away, before or after that of the new name.
    fn follow_exit(&mut self, tid: i32) {
        self.kept_events.remove(&tid);
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.access.is_traced) else { return };
        if tid == thread.pid && thread.task.is_alive() {
            thread.access.has_events = false;
            if let Some(process) = self.processes.get_mut(&thread.image) {
                (process.access.has_events, process.is_stale) = (false, true);
            }
        } else {
            self.end_untraced_thread(tid);
        }
    }

    fn follow_fork(&mut self, pid: i32, tid: i32, parent_pid: i32, parent_tid: i32) {
        let Some(mut image) = self.current.get(&parent_pid).copied() else { return };
        let name = self.threads.get(&parent_tid).map(|parent| parent.name.clone()).unwrap_or_default();
        if pid != parent_pid {
            let space = self.processes.get(&image).map(|parent| parent.space.clone()).unwrap_or_default();
            image = self.next_image();
            self.add_image(image, pid, UNTRACED, space, name.clone());
        }
        self.start_thread(image, tid);
        if let Some(thread) = self.threads.get_mut(&tid) {
            // The record is read late, and the thread's samples are still to come.
            (thread.name, thread.usage, thread.accounted) = (name, Usage::default(), 0.0);
            thread.hidden.settled_at = 0.0;
        }
    }

    fn add_sample(&mut self, sample: Sampled) {
        let kernel = self.kernel.add(sample.kernel_frames(), self.period);
        let Sampled { tid, time, in_kernel, registers, stack: mut copy, .. } = sample;
        // In a time namespace the kernel's clock is not ours, and then only the time of reading is known.
        let during = During::ending(time.clamp(self.since_drain.from, self.since_drain.to), self.period);
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.access.has_events) else { return };
        let is_current = self.current.get(&thread.pid) == Some(&thread.image);
        let Some(process) = self.processes.get_mut(&thread.image).filter(|_| is_current) else { return };
        let in_call = in_kernel && arch::entered_by_system_call(&registers);
        self.unwinder.unwind(&process.space, registers, in_call, &mut copy, &mut self.stack);
        // No record tells of code that `mremap` has moved.
        if self.stack.is_unlocated() && !in_kernel && !self.stack.in_probe && process.is_worth_reading() {
            let mut space = process.space.clone();
            self.unwinder.read_mappings(&mut space, tid);
            self.unwinder.unwind(&space, registers, in_call, &mut copy, &mut self.stack);
            if self.stack.is_unlocated() {
                process.read_in_vain_at = Some(Instant::now());
            } else {
                process.space = space;
            }
        }
        let key = self.tree.running_key(thread.image, &self.stack, in_kernel).map(|key| Key { kernel, ..key });
        let outgrew_copy = self.stack.ending == Ending::OutOfMemory;
        let end = copy.start.wrapping_add(copy.bytes.len() as u64);
        if outgrew_copy && copy.bytes.len() < self.stack_copy && std::mem::replace(&mut thread.deep.hole, end) != end {
            fill_holes(tid, end..end.saturating_add(self.stack_copy as u64));
        }
        thread.charge_sample(key, in_call, outgrew_copy && thread.access.is_traced, self.period, during);
    }
}

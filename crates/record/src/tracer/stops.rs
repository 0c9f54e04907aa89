//! What is done at a thread's stop, and how it goes on from there.

use super::Tracer;
use super::occasions::Occasion;
use crate::inject::Injector;
use crate::link::Link;
use crate::log::log;
use crate::tracee::{Resume, Setback, Status, Tracee};
use std::io;

impl Tracer<'_, '_> {
    /// Handles a stop. Whatever goes wrong, the thread does not stay stopped.
    pub(super) fn dispatch(&mut self, tracee: Tracee, status: Status) {
        let gathered = self.gather_from(tracee);
        self.check(tracee, "reading the counters for a checkpoint", gathered);
        let handled = self.handle(tracee, status);
        if self.check(tracee, "following a thread", handled).is_none() {
            let signal = if let Status::Signal(signal) | Status::Held(signal) = status { signal } else { 0 };
            // A stop that has failed once is not handled again.
            let resumed = if signal == 0 { self.resume(tracee, 0) } else { tracee.resume(Resume::Continue, signal) };
            self.check(tracee, "resuming a thread", resumed);
        }
    }

    /// A thread's death is an ordinary outcome. After any other error its process's counts can no longer be trusted.
    pub(super) fn check<T>(&mut self, tracee: Tracee, step: &str, outcome: io::Result<T>) -> Option<T> {
        match outcome.map_err(|error| tracee.setback(error)) {
            Ok(value) => return Some(value),
            Err(Setback::Died) => log!("{} died while the recorder was {step}", tracee.0),
            Err(Setback::Failed(error)) if self.space_of(tracee).is_ok_and(|space| space.borrow().is_counting()) => {
                self.step_back(tracee, Occasion::Failed(format!("{step}: {error}")))
            }
            Err(Setback::Failed(error)) => self.note_failure(step, Err(error)),
        }
        None
    }

    pub(super) fn note_failure(&mut self, step: &str, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.session.note_failure(step, error.to_string());
        }
    }

    fn handle(&mut self, tracee: Tracee, status: Status) -> io::Result<()> {
        let Some(thread) = self.threads.get_mut(&tracee) else { return self.on_stranger(tracee, status) };
        let is_root = tracee.0 == self.session.root;
        if !matches!(status, Status::Interrupted | Status::SystemCall | Status::Held(_)) {
            log!("{} stops: {status:?}", tracee.0);
        }
        thread.in_vfork = false;
        thread.storm.end_respite(tracee);
        let wants_sample = std::mem::take(&mut thread.wants_sample);
        match status {
            Status::Ended(status) => return self.on_ended(tracee, status),
            Status::Held(0) => {}
            Status::Signal(signal) | Status::Held(signal) => return self.on_signal(tracee, signal),
            Status::GroupStop(_) => {
                self.root_is_stopped |= is_root;
                self.leave_disturbed(tracee, &mut tracee.registers()?)?;
                return tracee.resume(Resume::Listen, 0);
            }
            Status::Interrupted => {
                self.root_is_stopped &= !is_root;
                let mut registers = tracee.registers()?;
                self.notice_foreign_gs(tracee, &registers)?;
                if wants_sample {
                    self.take_sample(tracee, &registers);
                }
                self.repair_system_call(tracee, &mut registers, None)?;
            }
            Status::SystemCall => self.on_system_call(tracee, wants_sample)?,
            Status::Event(libc::PTRACE_EVENT_EXEC) => self.on_exec(tracee)?,
            Status::Event(libc::PTRACE_EVENT_EXIT) => self.on_exit(tracee),
            Status::Event(libc::PTRACE_EVENT_VFORK_DONE) => self.on_vfork_done(tracee)?,
            Status::Event(event) => self.on_clone(tracee, event)?,
        }
        self.resume(tracee, 0)
    }

    pub(super) fn holds_threads(&self) -> bool {
        self.is_holding || !self.orders.is_empty()
    }

    pub(super) fn resume(&mut self, tracee: Tracee, signal: i32) -> io::Result<()> {
        if self.backlog.iter().any(|&(waiting, _)| waiting == tracee) {
            return Ok(());
        }
        let holds_threads = self.holds_threads();
        let Some(thread) = self.threads.get_mut(&tracee).filter(|thread| !thread.exiting) else {
            return tracee.resume(Resume::Continue, signal);
        };
        // A thread that is killed leaves its stop for the last one, which we must not end before we have heard of it.
        if tracee.event() == Some(libc::PTRACE_EVENT_EXIT) {
            return Ok(());
        }
        if holds_threads {
            self.backlog.push_back((tracee, Status::Held(signal)));
            return Ok(());
        }
        thread.in_vfork = std::mem::take(&mut thread.begins_vfork);
        let is_watched =
            thread.handlers.are_running() || thread.calls.are_watched() || self.alarms.contains_key(&tracee);
        tracee.resume(if is_watched { Resume::UntilSystemCall } else { Resume::Continue }, signal)
    }

    pub(super) fn signal_held_for(&self, tracee: Tracee) -> i32 {
        match self.backlog.iter().find(|&&(held, _)| held == tracee) {
            Some(&(_, Status::Held(signal))) => signal,
            _ => 0,
        }
    }

    /// Whether the thread is held, and not in the middle of a system call of its own.
    pub(super) fn can_inject(&self, tracee: Tracee) -> bool {
        self.backlog.iter().any(|&(held, status)| held == tracee && matches!(status, Status::Held(_)))
            && tracee.event().is_none()
            && tracee.system_call_stop().is_ok_and(|stop| !stop.is_entry)
    }

    /// Has a stopped thread make system calls. A signal that it is held with stays its own.
    pub(super) fn inject<T>(
        &mut self,
        tracee: Tracee,
        work: impl FnOnce(&mut Injector) -> io::Result<T>,
    ) -> io::Result<T> {
        let held = (self.signal_held_for(tracee) != 0).then(|| tracee.signal_info()).transpose()?;
        let instruction = self.space_of(tracee)?.borrow().link.as_ref().map_or(0, Link::system_call_instruction);
        let mut injector = Injector::new(tracee, instruction, self.session.seccomp_filters, &mut self.backlog);
        let outcome = work(&mut injector);
        held.iter().try_for_each(|info| injector.stop_at_signal(info))?;
        outcome
    }
}

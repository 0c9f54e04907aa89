//! Keeps a program moving when its timer fires faster than the recorder can pass the signals on.
//!
//! The signal is blocked for a moment. The mask is put back at the thread's next stop, and it stops at every system call
//! meanwhile, so all that it can see is a late timer.

use super::Tracer;
use crate::tracee::{Registers, Resume, SignalInfo, Tracee, signal_bit};
use std::io;
use std::time::{Duration, Instant};

/// This many timer signals in a row at one place mean that the thread is getting nowhere.
const STUCK: u32 = 4;
const RESPITE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Storm {
    /// The instruction and stack pointers at the last timer signal, and how often they have recurred.
    last: (u64, u64),
    repeats: u32,
    /// The thread's own mask, while we hold a signal back.
    own_mask: Option<u64>,
}

impl Storm {
    /// Call it first thing at every stop.
    pub fn end_respite(&mut self, tracee: Tracee) {
        // This fails only for a thread that has ended.
        _ = self.own_mask.take().map(|mask| tracee.set_signal_mask(mask));
    }
}

impl Tracer<'_, '_> {
    /// Returns true if the thread was resumed with the signal still pending.
    pub(super) fn grant_respite(
        &mut self,
        tracee: Tracee,
        registers: &Registers,
        info: &SignalInfo,
    ) -> io::Result<bool> {
        let is_interval_timer =
            info.code == libc::SI_KERNEL && [libc::SIGALRM, libc::SIGVTALRM, libc::SIGPROF].contains(&info.signal);
        if !(is_interval_timer || info.code == libc::SI_TIMER) || registers.orig_rax as i64 >= 0 {
            return Ok(false);
        }
        let (storm, here) = (&mut self.parts(tracee)?.0.storm, (registers.rip, registers.rsp));
        storm.repeats = if std::mem::replace(&mut storm.last, here) == here { storm.repeats + 1 } else { 0 };
        if storm.repeats < STUCK {
            return Ok(false);
        }
        storm.repeats = 0;
        let mask = *storm.own_mask.insert(tracee.signal_mask()?);
        tracee.set_signal_mask(mask | signal_bit(info.signal))?;
        self.respites.push((tracee, Instant::now() + RESPITE));
        // The kernel queues a signal again that it finds blocked.
        tracee.resume(Resume::UntilSystemCall, info.signal).map(|()| true)
    }

    /// Interrupts the threads whose respite is over, and says when the next one is.
    pub(super) fn end_respites(&mut self, now: Instant) -> Option<Instant> {
        for (tracee, _) in self.respites.extract_if(.., |(_, end)| *end <= now) {
            if self.threads.get(&tracee).is_some_and(|thread| thread.storm.own_mask.is_some()) {
                _ = tracee.interrupt();
            }
        }
        self.respites.first().map(|&(_, end)| end)
    }
}

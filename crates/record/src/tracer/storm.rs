//! Keeps a program moving when its timer fires faster than the recorder can pass the signals on.
//!
//! The signal is blocked for a moment. The mask is put back at the thread's next stop, and it stops at every system call
//! meanwhile, so all that it can see is a late timer.

use super::Tracer;
use crate::tracee::{Registers, Resume, SignalInfo, Tracee, signal_bit};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;
use std::io;
use std::time::{Duration, Instant};

/// This many timer signals in a row, each in a state seen before, mean that the thread is getting nowhere.
const STUCK: u32 = 64;
/// A thread that spins repeats its states too, but has time to run. So a signal that follows a stop closely counts as many.
const CLOSELY: Duration = Duration::from_micros(300);
const WEIGHT_OF_CLOSE: u32 = 16;
/// A handler may switch between this many fibres, each stuck in a state of its own.
const MOST_STATES: usize = 1024;
const RESPITE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Storm {
    /// Hashes of the registers at recent timer signals.
    states: FxHashSet<u64>,
    repeats: u32,
    /// When the thread stopped this time, and the time before.
    stops: [Option<Instant>; 2],
    /// The thread's own mask, while we hold a signal back.
    own_mask: Option<u64>,
}

impl Storm {
    /// Call it first thing at every stop.
    pub fn end_respite(&mut self, tracee: Tracee) {
        self.stops = [Some(Instant::now()), self.stops[0]];
        // This fails only for a thread that has ended.
        _ = self.own_mask.take().map(|mask| tracee.set_signal_mask(mask));
    }

    /// Takes a timer signal, and says whether it is the one to hold back.
    fn is_stuck(&mut self, state: u64, since_last_stop: Option<Duration>) -> bool {
        let weight = if since_last_stop.is_some_and(|time| time < CLOSELY) { WEIGHT_OF_CLOSE } else { 1 };
        self.repeats = if self.states.insert(state) { 0 } else { self.repeats + weight };
        let is_stuck = self.repeats >= STUCK;
        if is_stuck || self.states.len() == MOST_STATES {
            self.states.clear();
        }
        is_stuck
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
        let Registers { rip, rsp, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r12, r13, r14, r15, .. } = *registers;
        let state = FxBuildHasher.hash_one([rip, rsp, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r12, r13, r14, r15]);
        let storm = &mut self.parts(tracee)?.0.storm;
        if !storm.is_stuck(state, storm.stops[0].zip(storm.stops[1]).map(|(this, last)| this - last)) {
            return Ok(false);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 signals are held back.
    fn held(states: u64, microseconds: u64) -> usize {
        let (mut storm, gap) = (Storm::default(), Some(Duration::from_micros(microseconds)));
        (0..1000).filter(|signal| storm.is_stuck(signal % states, gap)).count()
    }

    #[test]
    fn a_stuck_thread_gets_many_respites_and_one_that_spins_few() {
        assert_eq!([held(1, 20), held(6, 20), held(1, 1000), held(1000, 20)], [200, 100, 15, 0]);
    }
}

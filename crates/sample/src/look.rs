//! Looking at threads from outside: which to interrupt, where they wait, and what an interrupt finds.

use crate::moments::{self, During};
use crate::session::Session;
use crate::tally::{Key, Spell, State};
use crate::unwind::{Ending, LiveMemory, RegisterSet, read_process};
use crate::watched::{Access, Hidden, Interrupt, USAGE_LAG, Watched};
use crate::{ImageId, Registers, arch};
use std::time::{Duration, Instant};
use tallyprof_profile::{Clock, Sampler};

/// Seconds between looks while perf events see all there is.
const IDLE_INTERVAL: f64 = 0.020;
/// Kernel time below this share of a thread's time is not worth interrupting it for.
const HIDDEN_SHARE: f64 = 0.02;
/// CPU seconds, or interrupts, after which a search for kernel time ends.
const HIDDEN_PATIENCE: f64 = 0.25;
const MAX_MISSES: u32 = 48;
/// How many cut samples one whole stack may stand for.
const SAMPLES_PER_WHOLE_STACK: usize = 4;
/// Nanoseconds between checks of how much room the moments take.
const BOUNDING_INTERVAL: u64 = 250_000_000;

pub struct Look {
    pub interrupt: Vec<i32>,
    /// Seconds until the next look.
    pub interval: f64,
}

impl Session {
    pub fn look(&mut self) -> Look {
        let is_wall = self.options.clock == Clock::Wall;
        let idle =
            if is_wall || self.sampler == Sampler::Ptrace { self.period } else { IDLE_INTERVAL.max(self.period) };
        let mut look = Look { interrupt: Vec::new(), interval: idle };
        let (now, period) = (Instant::now(), self.period);
        let looked_at = moments::now();
        let (mut waiting, mut gone) = (Vec::new(), Vec::new());
        for (&tid, thread) in &mut self.threads {
            let Access { has_events, is_traced } = thread.access;
            // Nothing else reports the end of such a thread.
            if !has_events && !is_traced && !thread.task.is_alive() {
                gone.push(tid);
                continue;
            }
            // What an untraced thread uses after the last look is lost with it.
            if !has_events {
                look.interval = period;
            }
            let wants_whole_stack = wants_whole_stack(thread, now);
            if !(is_wall || !has_events || self.hides_kernel || wants_whole_stack) {
                continue;
            }
            let (before, has_run) = (thread.usage, thread.refresh());
            // A thread that has not run is where it was. On the CPU clock it has earned no sample, even if it is
            // queued: it may just have woken.
            let mut runnable = None;
            if is_wall {
                let elapsed = During { from: thread.wall.looked_at, to: looked_at };
                thread.wall.looked_at = looked_at;
                if let Some(key) = thread.wall.waiting_at.filter(|_| !has_run) {
                    thread.add(key, 1, elapsed.seconds(), elapsed);
                } else {
                    let is_runnable = *runnable.insert(thread.task.is_runnable());
                    let ended = thread.wall.waiting_at.take();
                    let elapsed = ended.map_or(elapsed, |key| thread.end_wait(key, before, elapsed, is_runnable));
                    thread.charge_queueing();
                    if is_runnable {
                        thread.wall.unblocked_seconds += elapsed.seconds();
                    } else {
                        waiting.push((tid, elapsed));
                    }
                }
            }
            let wants_kernel_stack = self.hides_kernel && has_events && wants_kernel_stack(thread, period);
            if wants_whole_stack && has_run {
                look.interval = look.interval.min(2.0 * period);
            } else if has_run && (wants_kernel_stack || thread.hidden.last_found.is_some()) {
                look.interval = look.interval.min(4.0 * period);
            }
            let is_wanted = is_traced && (!has_events || wants_kernel_stack || wants_whole_stack);
            if is_wanted && has_run && runnable.unwrap_or_else(|| thread.task.is_runnable()) {
                thread.interrupt = Some(Interrupt { turns: thread.usage.turns });
                look.interrupt.push(tid);
            }
        }
        waiting.into_iter().for_each(|(tid, during)| self.add_wait(tid, during));
        gone.into_iter().for_each(|tid| self.end_untraced_thread(tid));
        if looked_at.saturating_sub(self.bounded_at) > BOUNDING_INTERVAL {
            self.bound_moments();
        }
        look
    }

    fn add_wait(&mut self, tid: i32, during: During) {
        let Some(thread) = self.threads.get(&tid) else { return };
        let image = thread.image;
        let is_unwound = thread
            .task
            .blocked()
            .is_some_and(|at| self.unwind_live(image, tid, RegisterSet::new(at.ip, at.sp, None), at.in_system_call));
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let turns = thread.usage.turns;
        thread.refresh();
        if thread.usage.turns != turns || !is_unwound && thread.task.is_runnable() {
            // It woke while its stack was being read, so the time is left for the next look.
            thread.wall.looked_at = during.from;
            return;
        }
        if is_unwound && self.stack.is_in_runtime() {
            // It waits for the recorder, which is no time of the program's.
            return;
        }
        let key =
            if is_unwound { self.tree.key(image, &self.stack, State::Waiting) } else { Key::unknown(State::Waiting) };
        thread.add(Key { spell: Spell::Brief, ..key }, is_unwound.into(), during.seconds(), during);
        thread.wall.waiting_at = Some(key);
    }

    /// Unwinds a thread that is stopped or blocked, into `self.stack`.
    fn unwind_live(&mut self, image: ImageId, tid: i32, registers: RegisterSet, in_call: bool) -> bool {
        let Some(process) = self.processes.get_mut(&image) else { return false };
        let mut memory = LiveMemory::new(tid);
        // A thread that a signal took from a call still has that call's number at the handler's first instruction.
        let mut before = [0; 2];
        let is_read = in_call && read_process(tid, registers.ip().wrapping_sub(2), &mut before) == before.len();
        let in_call = in_call && (!is_read || arch::is_system_call(before));
        if !process.is_stale {
            self.unwinder.unwind(&process.space, registers, in_call, &mut memory, &mut self.stack);
            if process.access.has_events {
                return true;
            }
            let is_cut = !matches!(self.stack.ending, Ending::Whole | Ending::TooDeep);
            let may_be_new = self.stack.is_unlocated() || is_cut && process.is_worth_reading();
            if !may_be_new && self.unwinder.is_current(&process.space, tid, &self.stack) {
                return true;
            }
        }
        self.unwinder.read_mappings(&mut process.space, tid);
        self.unwinder.unwind(&process.space, registers, in_call, &mut memory, &mut self.stack);
        process.is_stale = false;
        process.read_in_vain_at = (self.stack.ending != Ending::Whole).then(Instant::now);
        true
    }

    pub fn add_stop(&mut self, tid: i32, registers: &Registers) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(interrupt) = thread.interrupt.take() else { return };
        thread.refresh();
        // A thread that was queued on its way out of such a call did not spend its CPU time there.
        if thread.usage.turns != interrupt.turns && registers.in_system_call && arch::stopped_after_switch(tid) {
            return;
        }
        let in_kernel = registers.in_system_call || arch::stopped_after_fault(tid);
        let is_only_sampler = !thread.access.has_events;
        thread.hidden.misses += u32::from(self.hides_kernel && !in_kernel && thread.owed() > 2.0 * self.period);
        let is_hidden = in_kernel && self.hides_kernel;
        let is_useful = is_hidden || !registers.in_system_call && !thread.deep.unfinished.is_empty();
        let image = thread.image;
        if !(is_only_sampler || is_useful) || !self.unwind_live(image, tid, registers.into(), registers.in_system_call)
        {
            return;
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let mut key = || self.tree.running_key(image, &self.stack, in_kernel);
        if is_only_sampler {
            thread.settle(key(), 1, thread.owed().max(0.0));
        } else if is_hidden {
            // On average, half a period is still to be sampled.
            let seconds = thread.owed() - self.period / 2.0;
            if seconds > 0.0 {
                let key = key();
                thread.settle(key, 1, seconds);
                thread.hidden = Hidden { settled_at: thread.usage.seconds, misses: 0, last_found: key };
            }
        } else if self.stack.ending != Ending::Whole {
            thread.deep.paused_until = Some(Instant::now() + Duration::from_millis(250));
        } else if self.stack.bytes > self.stack_copy as u64
            && let Some(key) = key()
        {
            // Both samplers draw from the moments when the stack is large, so one can stand for the other.
            let moved = thread.deep.unfinished.len().min(SAMPLES_PER_WHOLE_STACK);
            for (at, (_, during)) in Vec::from_iter(thread.deep.unfinished.drain(..moved)).into_iter().enumerate() {
                thread.add(key, (at == 0).into(), self.period, during);
            }
        }
    }
}

/// Cut stacks are not worth interrupting system calls for, so a thread that makes many is left alone.
fn wants_whole_stack(thread: &Watched, now: Instant) -> bool {
    let deep = &thread.deep;
    deep.cut_history.count_ones() >= 4
        && deep.system_call_history.count_ones() <= 3
        && deep.paused_until.is_none_or(|until| until <= now)
}

/// Whether enough of the thread's CPU time has gone unsampled to search for it.
fn wants_kernel_stack(thread: &mut Watched, period: f64) -> bool {
    // Samples also count time that a hypervisor took, which must not mask later kernel time.
    thread.accounted = thread.accounted.min(thread.usage.seconds + USAGE_LAG);
    let since = thread.usage.seconds - thread.hidden.settled_at;
    let is_wanted = thread.owed() > 2.0 * period + HIDDEN_SHARE * since;
    if thread.hidden.misses > MAX_MISSES || !is_wanted && since > HIDDEN_PATIENCE.max(100.0 * period) {
        thread.write_off_hidden(period);
        return false;
    }
    is_wanted
}

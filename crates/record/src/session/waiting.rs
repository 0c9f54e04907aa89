//! The recorder's own signals and timers.

use super::Session;
use crate::checkpoint::Checkpoints;
use crate::inbox::{self, Received};
use crate::log::log;
use crate::tracee::kill;
use libc::c_int;
use std::time::{Duration, Instant};
use tallyprof_profile::Note;

/// A signal that is sent to a whole process group reaches the program by itself, and must not reach it twice.
const RELAY_DELAY: Duration = Duration::from_millis(20);

/// What the loop that waits for the program must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Snapshot,
    Checkpoint,
    Reset,
    /// Finish the profile now, and leave the program running.
    Leave,
}

impl Session<'_> {
    /// Waits for a signal or the next deadline, `until` at the latest.
    pub fn wait(&mut self, until: Option<Instant>) -> Option<Duty> {
        if let Some(duty) = self.meet_deadlines() {
            return Some(duty);
        }
        let decision = self.undecided.iter().map(|&(received, at)| at + time_to_decide(received.signal)).min();
        let checkpoint = self.checkpoints.as_ref().map(Checkpoints::next_deadline);
        let deadlines = [until, self.delay_ends, self.duration_ends, decision, checkpoint];
        let received = self.inbox.wait(deadlines.into_iter().flatten().min())?;
        self.receive(received)
    }

    fn receive(&mut self, received: Received) -> Option<Duty> {
        let signal = received.signal;
        let (ends, stops) = (inbox::ENDING.contains(&signal), inbox::STOPPING.contains(&signal));
        let program_is_ours = self.exit_status.is_none() && !self.is_attached();
        if signal == libc::SIGCONT {
            self.stop_request = None;
        } else if stops && program_is_ours {
            self.stop_request = Some(signal);
        }
        if !(ends || stops || signal == inbox::SNAPSHOT || signal == inbox::RESET) {
            return None;
        }
        // A recorder that joins is in a group of its own, and what started it may descend from the program.
        if !self.joins() && received.sender.is_some_and(|sender| self.senders.is_program(sender)) {
            log!("signal {signal} is the program's");
        } else if ends && !program_is_ours {
            return Some(Duty::Leave);
        } else if stops && !program_is_ours {
            self.inbox.stop_with(signal);
        } else {
            self.undecided.push((received, Instant::now()));
        }
        None
    }

    /// Obeys a signal or passes it on, unless the program has got it too.
    fn decide(&mut self, Received { signal, sender }: Received, at: Instant) -> Option<Duty> {
        // The terminal's signals go to the whole group.
        let sender = sender?;
        if signal != inbox::SNAPSHOT && signal != inbox::RESET {
            if self.exit_status.is_none() && !self.senders.reached_program(signal, sender, at) {
                kill(self.root, signal);
            }
            return None;
        }
        if !self.is_attached() && self.senders.was_to_group(signal, sender, at, self.root) {
            log!("signal {signal} was sent to the whole group");
            return None;
        }
        if signal == inbox::SNAPSHOT {
            return Some(Duty::Snapshot);
        }
        self.notes.retain(|note| !matches!(note, Note::Reset { .. }));
        self.notes.push(Note::Reset { milliseconds: self.started.elapsed().as_millis() as u64 });
        Some(Duty::Reset)
    }

    fn meet_deadlines(&mut self) -> Option<Duty> {
        let now = Instant::now();
        while let Some(index) = self.undecided.iter().position(|&(it, at)| at + time_to_decide(it.signal) <= now) {
            let (received, at) = self.undecided.remove(index);
            if let Some(duty) = self.decide(received, at) {
                return Some(duty);
            }
        }
        if let Some(checkpoints) = &mut self.checkpoints {
            let advanced = checkpoints.advance(&mut self.extensions);
            let is_due = checkpoints.take_turn(now, || self.shadows.most_counters());
            advanced.unwrap_or_else(|cause| log!("cannot save a checkpoint: {cause}"));
            if is_due && !self.waiting_to_start {
                return Some(Duty::Checkpoint);
            }
        }
        if self.delay_ends.take_if(|at| *at <= now).is_some() {
            return Some(Duty::Reset);
        }
        self.duration_ends.take_if(|at| *at <= now)?;
        if self.exit_status.is_some() || self.is_attached() {
            return Some(Duty::Leave);
        }
        kill(self.root, libc::SIGTERM);
        None
    }
}

fn time_to_decide(signal: c_int) -> Duration {
    if signal == inbox::SNAPSHOT || signal == inbox::RESET { Duration::ZERO } else { RELAY_DELAY }
}

//! Undoes what the kernel does to a process when a step or a trap of ours raises a signal that it blocks or ignores:
//! the signal is unblocked, and its action reset.

use super::Tracer;
use crate::process::ProcStatus;
use crate::tracee::{FAULTS, Tracee, signal_bit};
use libc::c_int;
use std::io;
use tallyprof_rewrite::x86_64::Check;

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
pub type Action = [u64; 4];
const DEFAULT: Action = [0; 4];
const IGNORE: Action = [libc::SIG_IGN as u64, 0, 0, 0];

/// What a process has asked for, for each of [`Check::FORCED_SIGNALS`]. The kernel shows that to nobody else.
#[derive(Clone, Copy, Default)]
pub struct Actions {
    latest: [Action; Check::FORCED_SIGNALS.len()],
    /// The last with which it ignored SIGTRAP. That can still be in force, as we hear of a change before it is made.
    ignoring_trap: Option<Action>,
}

impl Actions {
    pub fn after_exec(status: &ProcStatus) -> Self {
        let mut actions = Self::default();
        let ignored = Check::FORCED_SIGNALS.into_iter().filter(|&it| status.signals("SigIgn") & signal_bit(it) != 0);
        ignored.for_each(|signal| actions.set(signal, IGNORE));
        actions
    }

    /// For a process that was running.
    pub fn read(mut action_of: impl FnMut(c_int) -> io::Result<Action>) -> io::Result<Self> {
        let mut actions = Self::default();
        for signal in Check::FORCED_SIGNALS {
            actions.set(signal, action_of(signal)?);
        }
        Ok(actions)
    }

    fn slot(&mut self, signal: c_int) -> Option<&mut Action> {
        Check::FORCED_SIGNALS.iter().position(|&forced| forced == signal).map(|index| &mut self.latest[index])
    }

    pub fn set(&mut self, signal: c_int, action: Action) {
        if let Some(slot) = self.slot(signal) {
            *slot = action;
        }
        if signal == libc::SIGTRAP && action[0] == IGNORE[0] {
            self.ignoring_trap = Some(action);
        }
    }

    /// The action that stepping this thread would reset, if any.
    pub fn lost_by_stepping(&self, tracee: Tracee) -> Option<Action> {
        self.ignoring_trap.filter(|_| tracee.status().signals("SigIgn") & signal_bit(libc::SIGTRAP) != 0)
    }

    /// The signal is about to be delivered.
    pub fn deliver(&mut self, signal: c_int) {
        let is_for_once = |action: &&mut Action| action[0] != IGNORE[0] && action[1] as c_int & libc::SA_RESETHAND != 0;
        if let Some(action) = self.slot(signal).filter(is_for_once) {
            action[0] = DEFAULT[0];
        }
    }
}

impl Tracer<'_, '_> {
    /// For a thread that is stopped at a signal which our code raised, and which it will not get.
    pub(super) fn mend_forced_signal(&mut self, tracee: Tracee, signal: c_int) -> io::Result<()> {
        let action = self.parts(tracee)?.1.actions.slot(signal).copied().filter(|action| action[0] != DEFAULT[0]);
        let is_default =
            |status: ProcStatus| (status.signals("SigCgt") | status.signals("SigIgn")) & signal_bit(signal) == 0;
        let lost = action.filter(|_| is_default(tracee.status()));
        lost.into_iter().try_for_each(|action| self.restore_action(tracee, signal, action))?;
        let had_handler = lost.is_some_and(|action| action[0] != IGNORE[0]);
        // Only the loss of a handler proves that the signal was blocked. But whoever blocks the others blocks them all.
        let mask = tracee.signal_mask()?;
        if had_handler || (mask | signal_bit(signal)) & FAULTS == FAULTS {
            tracee.set_signal_mask(mask | signal_bit(signal))?;
        }
        Ok(())
    }

    pub(super) fn read_action(&mut self, tracee: Tracee, signal: c_int) -> io::Result<Action> {
        let space = self.space_of(tracee)?;
        let result = space.borrow().place_for_result()?;
        self.inject(tracee, |injector| injector.call(libc::SYS_rt_sigaction, &[signal as u64, 0, result, 8]))?;
        space.borrow().memory.words(result)
    }

    pub(super) fn restore_action(&mut self, tracee: Tracee, signal: c_int, action: Action) -> io::Result<()> {
        let argument = self.space_of(tracee)?.borrow().lend_argument(action.map(u64::to_le_bytes).as_flattened())?;
        self.inject(tracee, |injector| injector.call(libc::SYS_rt_sigaction, &[signal as u64, argument, 0, 8]))
            .map(drop)
    }
}

//! Undoes what the kernel does to a process when a step or a trap of ours raises a signal that it blocks or ignores:
//! the signal is unblocked, and its action reset.

use super::Tracer;
use crate::process::ProcStatus;
use crate::tracee::{FAULTS, Tracee, signal_bit};
use libc::c_int;
use std::io;
use tallyprof_rewrite::x86_64::Check;

/// The kernel's `struct sigaction`: handler, flags, restorer and mask.
type Action = [u64; 4];
const DEFAULT: Action = [0; 4];
const IGNORE: Action = [libc::SIG_IGN as u64, 0, 0, 0];

/// What a process has asked for, for each of [`Check::FORCED_SIGNALS`]. The kernel shows that to nobody else.
#[derive(Clone, Copy, Default)]
pub struct Actions([Action; Check::FORCED_SIGNALS.len()]);

impl Actions {
    pub fn after_exec(status: &ProcStatus) -> Self {
        let is_ignored = |signal| status.signals("SigIgn") & signal_bit(signal) != 0;
        Self(Check::FORCED_SIGNALS.map(|signal| if is_ignored(signal) { IGNORE } else { DEFAULT }))
    }

    fn slot(&mut self, signal: c_int) -> Option<&mut Action> {
        Check::FORCED_SIGNALS.iter().position(|&forced| forced == signal).map(|index| &mut self.0[index])
    }

    pub fn set(&mut self, signal: c_int, action: Action) {
        if let Some(slot) = self.slot(signal) {
            *slot = action;
        }
    }

    pub fn ignores(&mut self, signal: c_int) -> bool {
        self.slot(signal).is_some_and(|action| action[0] == IGNORE[0])
    }

    /// The signal is about to be delivered.
    pub fn deliver(&mut self, signal: c_int) {
        if let Some(action) = self.slot(signal).filter(|action| action[1] & libc::SA_RESETHAND as u32 as u64 != 0) {
            action[0] = DEFAULT[0];
        }
    }
}

impl Tracer<'_, '_> {
    /// For a thread that is stopped at a signal which our code raised, and which it will not get.
    pub(super) fn mend_forced_signal(&mut self, tracee: Tracee, signal: c_int) -> io::Result<()> {
        let had_handler = self.restore_action(tracee, signal)?;
        // Only the loss of a handler proves that the signal was blocked. But whoever blocks the others blocks them all.
        let mask = tracee.signal_mask()?;
        if had_handler || (mask | signal_bit(signal)) & FAULTS == FAULTS {
            tracee.set_signal_mask(mask | signal_bit(signal))?;
        }
        Ok(())
    }

    /// Returns whether it was a handler that had been lost.
    pub(super) fn restore_action(&mut self, tracee: Tracee, signal: c_int) -> io::Result<bool> {
        let image = self.parts(tracee)?.1;
        let Some(action) = image.actions.slot(signal).copied().filter(|action| action[0] != DEFAULT[0]) else {
            return Ok(false);
        };
        let (space, status) = (image.space.clone(), tracee.status());
        if (status.signals("SigCgt") | status.signals("SigIgn")) & signal_bit(signal) != 0 {
            return Ok(false);
        }
        let argument = space.borrow().lend_argument(action.map(u64::to_le_bytes).as_flattened())?;
        self.inject(tracee, |injector| injector.call(libc::SYS_rt_sigaction, &[signal as u64, argument, 0, 8]))?;
        Ok(action[0] != IGNORE[0])
    }
}

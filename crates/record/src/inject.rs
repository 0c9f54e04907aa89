//! Makes a stopped thread run system calls of ours.

use crate::tracee::{Registers, Resume, SignalInfo, Status, SystemCall, Tracee, gone, signal_bit};
use std::collections::VecDeque;
use std::io;

/// Changes of state that were seen out of turn, for the tracer's loop to handle.
pub type Backlog = VecDeque<(Tracee, Status)>;

/// Gives the thread its registers and signals back when dropped.
pub struct Injector<'a> {
    tracee: Tracee,
    /// Where the process has a `syscall` instruction.
    pub instruction: u64,
    /// The seccomp filters that are known to allow our calls.
    filters: i32,
    saved: Option<(Registers, u64)>,
    /// A stop that job control asked for in the meantime.
    deferred_stop: Option<Status>,
    backlog: &'a mut Backlog,
}

impl<'a> Injector<'a> {
    pub fn new(tracee: Tracee, instruction: u64, filters: i32, backlog: &'a mut Backlog) -> Self {
        Self { tracee, instruction, filters, saved: None, deferred_stop: None, backlog }
    }

    pub fn tracee(&self) -> Tracee {
        self.tracee
    }

    pub fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> io::Result<u64> {
        let (registers, _) = match self.saved {
            Some(saved) => saved,
            // Generated code can install a filter that no guard sees.
            None if self.tracee.status().seccomp_filters() > self.filters => {
                return Err(io::Error::other("it has a seccomp filter"));
            }
            None => {
                let saved = *self.saved.insert((self.tracee.registers()?, self.tracee.signal_mask()?));
                self.tracee.set_signal_mask(u64::MAX)?;
                saved
            }
        };
        let call = SystemCall { number, arguments: std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0)) };
        self.tracee.set_registers(&Registers { rip: self.instruction, ..call.loaded_into(&registers) })?;
        self.run_to_system_call()?;
        self.run_to_system_call()?;
        match self.tracee.registers()?.rax as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// Runs to the next entry to a system call, or exit from one.
    pub fn run_to_system_call(&mut self) -> io::Result<()> {
        self.run_to(Resume::UntilSystemCall, Status::SystemCall)
    }

    /// Only a thread that is stopped at a signal can be given one with its details, and a call of ours ends that stop.
    /// So this brings it to the stop of a signal that means nothing, and puts `info` in that one's place.
    pub fn stop_at_signal(&mut self, info: &SignalInfo) -> io::Result<()> {
        self.restore()?;
        let (mask, pending) = (self.tracee.signal_mask()?, self.tracee.status().signals("SigPnd"));
        let carrier = if pending & signal_bit(libc::SIGWINCH) == 0 { libc::SIGWINCH } else { libc::SIGURG };
        self.tracee.set_signal_mask(!signal_bit(carrier))?;
        self.tracee.send(carrier);
        self.run_to(Resume::Continue, Status::Signal(carrier))?;
        self.tracee.set_signal_info(info)?;
        self.tracee.set_signal_mask(mask)
    }

    fn run_to(&mut self, how: Resume, wanted: Status) -> io::Result<()> {
        loop {
            self.tracee.resume(how, 0)?;
            match self.tracee.wait()? {
                status if status == wanted => return Ok(()),
                Status::Interrupted => {}
                stop @ (Status::GroupStop(_) | Status::Signal(libc::SIGSTOP)) => self.deferred_stop = Some(stop),
                // A seccomp filter's answer to a call that was ours.
                Status::Signal(_) => return Err(io::ErrorKind::PermissionDenied.into()),
                ending => {
                    self.backlog.push_back((self.tracee, ending));
                    return Err(gone());
                }
            }
        }
    }

    fn restore(&mut self) -> io::Result<()> {
        let Some((registers, mask)) = self.saved.take() else { return Ok(()) };
        self.tracee.set_registers(&registers)?;
        self.tracee.set_signal_mask(mask)?;
        // The kernel restarts the thread's own call only on the way to a signal or an interrupt.
        if registers.orig_rax as i64 >= 0 && (registers.rax as i64) < 0 { self.tracee.interrupt() } else { Ok(()) }
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        // These fail only for a thread that has been killed.
        _ = self.restore();
        match self.deferred_stop {
            Some(Status::GroupStop(_)) => _ = self.tracee.interrupt(),
            Some(_) => self.tracee.send(libc::SIGSTOP),
            None => {}
        }
    }
}

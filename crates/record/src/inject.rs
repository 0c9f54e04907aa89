//! Makes a stopped thread run system calls of ours.

use crate::tracee::{Registers, Resume, Status, Tracee};
use std::collections::VecDeque;
use std::io;

/// Changes of state that were seen out of turn, for the tracer's loop to handle.
pub type Backlog = VecDeque<(Tracee, Status)>;

/// Gives the thread its registers and signals back when dropped.
pub struct Injector<'a> {
    tracee: Tracee,
    /// Where the process has a `syscall` instruction.
    pub instruction: u64,
    saved: Option<(Registers, u64)>,
    /// A stop that job control asked for in the meantime.
    deferred_stop: Option<Status>,
    backlog: &'a mut Backlog,
}

impl<'a> Injector<'a> {
    pub fn new(tracee: Tracee, instruction: u64, backlog: &'a mut Backlog) -> Self {
        Self { tracee, instruction, saved: None, deferred_stop: None, backlog }
    }

    pub fn tracee(&self) -> Tracee {
        self.tracee
    }

    pub fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> io::Result<u64> {
        let (mut registers, _) = match self.saved {
            Some(saved) => saved,
            None => {
                let saved = *self.saved.insert((self.tracee.registers()?, self.tracee.signal_mask()?));
                self.tracee.set_signal_mask(u64::MAX)?;
                saved
            }
        };
        (registers.rip, registers.rax, registers.orig_rax) = (self.instruction, number as u64, u64::MAX);
        let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9].into_iter().zip(arguments).for_each(|(register, &value)| *register = value);
        self.tracee.set_registers(&registers)?;
        self.run_to_system_call()?;
        self.run_to_system_call()?;
        match self.tracee.registers()?.rax as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// Runs to the next entry to a system call, or exit from one.
    pub fn run_to_system_call(&mut self) -> io::Result<()> {
        loop {
            self.tracee.resume(Resume::UntilSystemCall, 0)?;
            match self.tracee.wait()? {
                Status::SystemCall => return Ok(()),
                Status::Interrupted => {}
                stop @ (Status::GroupStop(_) | Status::Signal(libc::SIGSTOP)) => self.deferred_stop = Some(stop),
                // A seccomp filter's answer to a call that was ours.
                Status::Signal(_) => return Err(io::ErrorKind::PermissionDenied.into()),
                ending => {
                    self.backlog.push_back((self.tracee, ending));
                    return Err(io::Error::from_raw_os_error(libc::ESRCH));
                }
            }
        }
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        // These fail only for a thread that has been killed.
        if let Some((registers, mask)) = self.saved {
            _ = self.tracee.set_registers(&registers);
            _ = self.tracee.set_signal_mask(mask);
        }
        match self.deferred_stop {
            Some(Status::GroupStop(_)) => _ = self.tracee.interrupt(),
            Some(_) => self.tracee.send(libc::SIGSTOP),
            None => {}
        }
    }
}

//! The threads that were in the middle of a transfer when a recording ended.
//!
//! The stop that gave each its GS back cut its call short, so it stays traced until the rest is made.

use crate::calls::{self, Completion, RESTART_CODES};
use crate::inbox::{self, Inbox};
use crate::log::log;
use crate::memory::Memory;
use crate::tracee::{Registers, Resume, Status, SystemCall, Tracee};
use std::io;
use std::sync::Arc;
use std::time::Instant;

struct Transfer {
    tracee: Tracee,
    completion: Completion,
    memory: Arc<Memory>,
}

/// Only the thread that recorded can see them through.
#[derive(Default)]
pub struct Unfinished(Vec<Transfer>);

impl Unfinished {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes over a stopped thread.
    pub(crate) fn add(&mut self, tracee: Tracee, completion: Completion, memory: Arc<Memory>) -> io::Result<()> {
        self.0.push(Transfer { tracee, completion, memory });
        tracee.resume(Resume::UntilSystemCall, 0)
    }

    /// Deals with a change of state, if the thread is one of these.
    pub(crate) fn handle(&mut self, tracee: Tracee, status: Status) -> bool {
        let Some(index) = self.0.iter().position(|transfer| transfer.tracee == tracee) else { return false };
        // That fails only for a thread that has been killed.
        if !self.0[index].go_on(status).inspect_err(|error| log!("{}: {error}", tracee.0)).unwrap_or(false) {
            self.0.swap_remove(index);
        }
        true
    }

    /// Returns when all have ended, or at the deadline. A signal that ends the recorder cuts them short.
    pub fn see_through(&mut self, deadline: Option<Instant>) {
        let inbox = Inbox::open();
        while !self.is_empty() {
            match crate::tracee::poll() {
                Ok(Some((tracee, status))) => _ = self.handle(tracee, status),
                Err(_) => self.0.clear(),
                Ok(None) => match inbox.wait(deadline) {
                    None => return,
                    Some(received) if deadline.is_none() && inbox::ENDING.contains(&received.signal) => {
                        self.0.drain(..).for_each(|transfer| _ = transfer.cut_short())
                    }
                    Some(_) => {}
                },
            }
        }
    }
}

impl Transfer {
    /// Returns false once the thread has been let go.
    fn go_on(&mut self, status: Status) -> io::Result<bool> {
        let tracee = self.tracee;
        let signal = match status {
            Status::Ended(_) => return Ok(false),
            Status::SystemCall if tracee.system_call_stop()?.is_entry => {
                self.completion.has_entered = true;
                0
            }
            Status::SystemCall => {
                let mut registers = tracee.registers()?;
                let result = registers.rax as i64;
                let was_woken = result == -i64::from(libc::EINTR) || RESTART_CODES.contains(&result);
                let may_go_on = self.completion.end(&mut registers, &self.memory)? || was_woken;
                let rest = calls::rest_of(tracee, &self.memory, SystemCall::of(&registers), registers.rax as i64);
                let Some(rest) = rest.filter(|_| may_go_on) else { return self.detach(registers, 0) };
                self.completion = Completion::begin(&mut registers, rest);
                tracee.set_registers(&registers)?;
                0
            }
            Status::Interrupted => 0,
            Status::Signal(signal) if !tracee.notices(signal) => signal,
            Status::Signal(signal) => return self.detach(self.completion.cut_short(&tracee.registers()?), signal),
            _ => return self.detach(self.completion.cut_short(&tracee.registers()?), 0),
        };
        tracee.resume(Resume::UntilSystemCall, signal).map(|()| true)
    }

    fn cut_short(mut self) -> io::Result<bool> {
        self.tracee.interrupt()?;
        let (status, mut registers) = (self.tracee.wait()?, self.tracee.registers()?);
        if status == Status::SystemCall && !self.tracee.system_call_stop()?.is_entry {
            self.completion.end(&mut registers, &self.memory)?;
            return self.detach(registers, 0);
        }
        self.completion.has_entered |= status == Status::SystemCall;
        self.detach(self.completion.cut_short(&registers), if let Status::Signal(signal) = status { signal } else { 0 })
    }

    fn detach(&self, registers: Registers, signal: i32) -> io::Result<bool> {
        self.tracee.set_registers(&Registers { orig_rax: u64::MAX, ..registers })?;
        self.tracee.resume(Resume::Detach, signal).map(|()| false)
    }
}

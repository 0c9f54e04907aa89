//! Hides from the program that a system call was disturbed.
//!
//! Our interrupts wake a thread as a signal would. So do signals that the program ignores, which the kernel discards
//! unless it is traced.

use super::Tracer;
use crate::tracee::{Registers, SYSCALL_INSTRUCTION, Status, Tracee};
use libc::c_int;
use std::io;

/// Makes the kernel start the call again, unless a handler runs: then it becomes EINTR, as it should.
const RESTART_UNLESS_HANDLED: i64 = -514;

/// The rest of a transfer that was cut short.
pub struct Completion {
    /// As the program will get them if nothing more is transferred.
    cut_short: Registers,
    has_entered: bool,
}

impl Completion {
    /// The registers to go on with when the recorder cannot see it through.
    pub fn abandoned(self, now: &Registers, status: Status) -> Registers {
        let more = if self.has_entered && status == Status::SystemCall { (now.rax as i64).max(0) as u64 } else { 0 };
        Registers {
            rax: self.cut_short.rax + more,
            rip: now.rip + if self.has_entered { 0 } else { 2 },
            gs_base: now.gs_base,
            ..self.cut_short
        }
    }
}

impl Tracer<'_, '_> {
    pub(super) fn on_interrupted(&mut self, tracee: Tracee, sample: bool) -> io::Result<()> {
        let mut registers = tracee.registers()?;
        if sample {
            let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
                registers;
            let general = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
            let in_system_call = registers.orig_rax as i64 >= 0;
            let registers =
                tallyprof_sample::Registers { ip: registers.rip, sp: rsp, fp: rbp, in_system_call, general };
            self.session.sample(|sampling| sampling.sample_stopped(tracee.0, &registers));
        }
        self.repair_system_call(tracee, &mut registers, None)
    }

    /// `signal` is the one about to be delivered, if that is why the thread stopped.
    pub(super) fn repair_system_call(
        &mut self,
        tracee: Tracee,
        registers: &mut Registers,
        signal: Option<c_int>,
    ) -> io::Result<()> {
        let is_handled = || signal.is_some_and(|signal| tracee.has_handler(signal));
        let thread = self.parts(tracee)?.0;
        if thread.completing.is_some() {
            if let Some(completion) = thread.completing.take_if(|completion| !completion.has_entered && is_handled()) {
                *registers = completion.cut_short;
                tracee.set_registers(registers)?;
            }
            return Ok(());
        }
        let (number, result) = (registers.orig_rax as i64, registers.rax as i64);
        if result == -i64::from(libc::EINTR) && number >= 0 && ![libc::SYS_close, libc::SYS_connect].contains(&number) {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
            return tracee.set_registers(registers);
        }
        let cut_short = *registers;
        let Some((buffer, length)) = transfer_of(tracee, registers).filter(|_| !is_handled()) else { return Ok(()) };
        (*buffer, *length) = (*buffer + result as u64, *length - result as u64);
        (registers.rax, registers.orig_rax) = (number as u64, u64::MAX);
        registers.rip -= SYSCALL_INSTRUCTION.len() as u64;
        thread.completing = Some(Completion { cut_short, has_entered: false });
        tracee.set_registers(registers)
    }

    /// At a system-call stop: adds the rest of a transfer to its first part.
    pub(super) fn follow_completion(
        &mut self,
        tracee: Tracee,
        registers: &mut Registers,
        is_entry: bool,
    ) -> io::Result<()> {
        let completing = &mut self.parts(tracee)?.0.completing;
        if is_entry {
            completing.iter_mut().for_each(|completion| completion.has_entered = true);
        } else if let Some(Completion { cut_short, .. }) = completing.take() {
            *registers = Registers { rax: cut_short.rax + (registers.rax as i64).max(0) as u64, ..cut_short };
            tracee.set_registers(registers)?;
        }
        Ok(())
    }
}

/// The buffer and length of a call that moved some of its bytes, and would have moved them all if left in peace.
fn transfer_of(tracee: Tracee, registers: &mut Registers) -> Option<(&mut u64, &mut u64)> {
    const LARGEST_TRANSFER: u64 = 0x7fff_f000;
    let (number, done, descriptor, flags) = (registers.orig_rax as i64, registers.rax, registers.rdi, registers.r10);
    let (buffer, length) = match number {
        libc::SYS_getrandom => (&mut registers.rdi, &mut registers.rsi),
        libc::SYS_read | libc::SYS_write | libc::SYS_sendto | libc::SYS_recvfrom => {
            (&mut registers.rsi, &mut registers.rdx)
        }
        _ => return None,
    };
    let is_endless = || {
        let target = std::fs::read_link(format!("/proc/{}/fd/{descriptor}", tracee.0)).unwrap_or_default();
        ["/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"].iter().any(|device| target.as_os_str() == *device)
    };
    let is_partial = (1..(*length).min(LARGEST_TRANSFER)).contains(&done);
    let would_finish = || match number {
        libc::SYS_read => is_endless(),
        libc::SYS_recvfrom => flags & (libc::MSG_WAITALL | libc::MSG_PEEK) as u64 == libc::MSG_WAITALL as u64,
        _ => true,
    };
    (is_partial && would_finish()).then_some((buffer, length))
}

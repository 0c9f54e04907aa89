//! Hides from the program that a system call was disturbed.
//!
//! Our interrupts wake a thread as a signal would. So do signals that the program ignores, which the kernel discards
//! unless it is traced.

use super::Tracer;
use crate::memory::Memory;
use crate::tracee::{Registers, SYSCALL_INSTRUCTION, Status, Tracee, signal_bit};
use libc::c_int;
use std::io;
use std::os::unix::fs::FileTypeExt;

/// Makes the kernel start the call again, unless a handler runs: then it becomes EINTR, as it should.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;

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
        let space = self.space_of(tracee)?;
        let rest = rest_of_transfer(tracee, &space.borrow().memory, registers).filter(|_| !is_handled());
        let Some(rest) = rest else { return Ok(()) };
        *registers = rest;
        registers.rip -= SYSCALL_INSTRUCTION.len() as u64;
        self.parts(tracee)?.0.completing = Some(Completion { cut_short, has_entered: false });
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
            return Ok(());
        }
        if let Some(Completion { cut_short, .. }) = completing.take() {
            let result = registers.rax as i64;
            *registers = Registers { rax: cut_short.rax + result.max(0) as u64, ..cut_short };
            if result <= 0 && result != -i64::from(libc::EINTR) && !RESTART_CODES.contains(&result) {
                self.parts(tracee)?.0.own_signal = raised_by_rest(tracee, cut_short.rdi, -result as c_int);
                // The stop for a signal that the failure raised must not see a call to complete.
                return tracee.set_registers(&Registers { orig_rax: u64::MAX, ..*registers });
            }
            tracee.set_registers(registers)?;
        }
        // This stop swallows an interrupt that is pending, so any call that ends here may have been disturbed.
        let was_eintr = registers.rax as i64 == -i64::from(libc::EINTR);
        self.repair_system_call(tracee, registers, None)?;
        // The kernel acts on that code only on its way to a signal or an interrupt, of which none may be pending now.
        if was_eintr && registers.rax as i64 == RESTART_UNLESS_HANDLED { tracee.interrupt() } else { Ok(()) }
    }
}

/// The signal that the rest of a write raised by failing, if the whole write would only have ended short.
fn raised_by_rest(tracee: Tracee, descriptor: u64, error: c_int) -> Option<c_int> {
    let file = || std::fs::metadata(format!("/proc/{}/fd/{descriptor}", tracee.0));
    let signal = match error {
        libc::EPIPE if file().ok()?.file_type().is_socket() => libc::SIGPIPE,
        libc::EFBIG => libc::SIGXFSZ,
        _ => return None,
    };
    let pending = u64::from_str_radix(&tracee.status_field("SigPnd")?, 16).ok()?;
    (pending & !tracee.signal_mask().ok()? & signal_bit(signal) != 0).then_some(signal)
}

/// For a call that moved some of its bytes, and would have moved them all if left in peace: the call that moves the
/// rest, or the rest of one buffer among several, and how many bytes that is.
fn rest_of_transfer(tracee: Tracee, memory: &Memory, cut_short: &Registers) -> Option<Registers> {
    const LARGEST_TRANSFER: u64 = 0x7fff_f000;
    let Registers { orig_rax: number, rax: done, rdi, rsi, rdx, r10, .. } = *cut_short;
    let is_endless = || {
        let target = std::fs::read_link(format!("/proc/{}/fd/{rdi}", tracee.0)).unwrap_or_default();
        ["/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"].iter().any(|device| target.as_os_str() == *device)
    };
    let waits_for_all = r10 & (libc::MSG_WAITALL | libc::MSG_PEEK) as u64 == libc::MSG_WAITALL as u64;
    let rest_of = |buffer: u64, length: u64| (done < length).then(|| (buffer.wrapping_add(done), length - done));
    (1..LARGEST_TRANSFER).contains(&done).then_some(())?;
    let call = Registers { rax: number, orig_rax: u64::MAX, ..*cut_short };
    let (call, (buffer, length)) = match number as i64 {
        libc::SYS_getrandom => {
            return rest_of(rdi, rsi).map(|(buffer, length)| Registers { rdi: buffer, rsi: length, ..call });
        }
        libc::SYS_write | libc::SYS_sendto => (call, rest_of(rsi, rdx)?),
        libc::SYS_recvfrom if waits_for_all => (call, rest_of(rsi, rdx)?),
        libc::SYS_read => (call, rest_of(rsi, rdx).filter(|_| is_endless())?),
        libc::SYS_writev => (Registers { rax: libc::SYS_write as u64, ..call }, rest_of_list(memory, rsi, rdx, done)?),
        libc::SYS_sendmsg => {
            // Only a stream is ever sent in part, and its address and control data went with the first byte.
            let [_name, _name_length, list, count] = memory.words(rsi).ok()?;
            let call = Registers { rax: libc::SYS_sendto as u64, r10: rdx, r8: 0, r9: 0, ..call };
            (call, rest_of_list(memory, list, count, done)?)
        }
        _ => return None,
    };
    Some(Registers { rsi: buffer, rdx: length, ..call })
}

/// What is left of the first unfinished buffer in a list of `iovec`s.
fn rest_of_list(memory: &Memory, list: u64, count: u64, mut done: u64) -> Option<(u64, u64)> {
    for index in 0..count.min(libc::UIO_MAXIOV as u64) {
        let [buffer, length] = memory.words(list.wrapping_add(16 * index)).ok()?;
        if done < length {
            return Some((buffer.wrapping_add(done), length - done));
        }
        done -= length;
    }
    None
}

//! Hides from the program that a system call was disturbed.
//!
//! Our interrupts wake a thread as a signal would. So do signals that the program ignores, which the kernel discards
//! unless it is traced. The call is then made again, or its rest is, and we end it ourselves when its timeout is over.

use super::Tracer;
use crate::calls::{self, Completion, RESTART_CODES, Rest, Timeout};
use crate::log::log;
use crate::tracee::{Registers, SystemCall, Tracee, next_instruction, signal_bit};
use libc::c_int;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};
use tallyprof_rewrite::x86_64::resident::Stamp;

const INTERRUPTED: i64 = -(libc::EINTR as i64);
/// Makes the kernel start the call again, unless a handler runs: then it becomes EINTR, as it should.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// Makes it go on with a wait by `restart_syscall`, which knows how much time is left.
pub const RESTART_WITH_BLOCK: i64 = -516;
/// After a call was cut, the thread stops at this many more entries and exits, so that we know when to leave it alone.
const WATCHED_STOPS: u32 = 16;
/// An interrupt can be swallowed by another stop.
const ALARM_REPEATS: Duration = Duration::from_millis(10);

/// What a thread is doing in the kernel, as far as we have had to follow that.
#[derive(Default)]
pub struct Calls {
    completing: Option<Completion>,
    stops_left: u32,
    /// It was seen to enter a call, and has not left it.
    pub is_in_call: bool,
    /// A pending signal that only the running of a rest raised.
    pub own_signal: Option<c_int>,
}

impl Calls {
    pub fn are_watched(&self) -> bool {
        self.completing.is_some() || self.stops_left > 0 || self.is_in_call
    }

    /// It stands at the `syscall` instruction, to make the rest of a call.
    pub fn is_before_rest(&self) -> bool {
        self.completing.as_ref().is_some_and(|completion| !completion.has_entered)
    }

    pub fn take_completion(&mut self) -> Option<Completion> {
        self.completing.take()
    }

    /// The thread has used a whole period of samples in the kernel, so its calls are long ones.
    pub fn keep_watching(&mut self) {
        self.stops_left = WATCHED_STOPS;
    }
}

/// When a call that was started again would have timed out.
#[derive(Clone, Copy)]
pub struct Alarm {
    deadline: Instant,
    rings: Instant,
}

impl Tracer<'_, '_> {
    pub(super) fn take_sample(&mut self, tracee: Tracee, registers: &Registers) {
        let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
        let general = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15];
        let in_system_call = registers.orig_rax as i64 >= 0;
        let registers = tallyprof_sample::Registers { ip: registers.rip, sp: rsp, fp: rbp, in_system_call, general };
        self.session.sample(|sampling| sampling.sample_stopped(tracee.0, &registers));
    }

    /// `signal` is the one about to be delivered, if that is why the thread stopped.
    pub(super) fn repair_system_call(
        &mut self,
        tracee: Tracee,
        registers: &mut Registers,
        signal: Option<c_int>,
    ) -> io::Result<()> {
        let (call, result) = (SystemCall::of(registers), registers.rax as i64);
        let has_state = self.parts(tracee)?.0.calls.completing.is_some() || self.alarms.contains_key(&tracee);
        let was_cut = result == INTERRUPTED || RESTART_CODES.contains(&result);
        if !has_state && (call.number < 0 || !(was_cut || calls::may_end_short(call, result))) {
            return Ok(());
        }
        if signal.is_some_and(|signal| tracee.notices(signal)) {
            return self.leave_disturbed(tracee, registers);
        }
        let own_filters = self.session.seccomp_filters;
        let (thread, image) = self.parts(tracee)?;
        if thread.calls.completing.is_some() || call.number < 0 || is_about_to_restart(registers) {
            return Ok(());
        }
        // A call made with `int 0x80` has other numbers and other registers.
        let is_native = tracee.system_call_stop()?.is_native;
        let memory = image.space.borrow().memory.clone();
        // A filter of the program's may kill it for any call but the one that it made.
        let is_filtered = image.space.borrow().link.is_none() && tracee.status().seccomp_filters() > own_filters;
        let rest = (is_native && !was_cut).then(|| calls::rest_of(tracee, &memory, call, result)).flatten();
        let rest = rest.filter(|rest| !is_filtered || rest.call.number == call.number);
        let must_repeat = result == INTERRUPTED || (result == RESTART_WITH_BLOCK && is_filtered && is_native);
        if !was_cut && rest.is_none() {
            self.alarms.remove(&tracee);
            return Ok(());
        }
        let is_ours_to_time = is_native && (result != RESTART_WITH_BLOCK || must_repeat);
        let timeout = is_ours_to_time.then(|| calls::timeout_of(tracee, &memory, call, result)).flatten();
        let began = || {
            let words = memory.words(registers.rsp.wrapping_sub(Stamp::DEPTH)).ok()?;
            Some(self.session.ticks.instant_of(Stamp::ticks(words, call.number as u64)?))
        };
        let deadline = |Timeout { length, .. }| match self.alarms.get(&tracee) {
            Some(alarm) => Some(alarm.deadline),
            None => began().unwrap_or_else(Instant::now).checked_add(length),
        };
        if let Some((timeout, deadline)) = timeout.and_then(|timeout| Some((timeout, deadline(timeout)?))) {
            if deadline <= Instant::now() {
                log!("{} times out in {call:x?}", tracee.0);
                self.alarms.remove(&tracee);
                registers.rax = if was_cut { timeout.result } else { result } as u64;
                registers.orig_rax = u64::MAX;
                return tracee.set_registers(registers);
            }
            self.alarms.insert(tracee, Alarm { deadline, rings: deadline });
        }
        match rest {
            Some(rest) => self.begin_rest(tracee, registers, rest),
            // Its descriptor is closed all the same.
            None if !must_repeat || (is_native && call.number == libc::SYS_close) => Ok(()),
            None => {
                self.parts(tracee)?.0.calls.keep_watching();
                registers.rax = RESTART_UNLESS_HANDLED as u64;
                tracee.set_registers(registers)
            }
        }
    }

    fn begin_rest(&mut self, tracee: Tracee, registers: &mut Registers, rest: Rest) -> io::Result<()> {
        log!("{} makes {:x?} for the rest of a call", tracee.0, rest.call);
        let calls = &mut self.parts(tracee)?.0.calls;
        calls.completing = Some(Completion::begin(registers, rest));
        calls.keep_watching();
        tracee.set_registers(registers)
    }

    /// A handler or job control ends the call, as it would have without us.
    pub(super) fn leave_disturbed(&mut self, tracee: Tracee, registers: &mut Registers) -> io::Result<()> {
        self.alarms.remove(&tracee);
        if let Some(completion) = self.parts(tracee)?.0.calls.completing.take_if(|it| !it.has_entered) {
            *registers = completion.cut_short(registers);
        } else if RESTART_CODES.contains(&(registers.rax as i64)) || (registers.orig_rax as i64) < 0 {
            return Ok(());
        }
        // No later stop is to take it for a call that we cut.
        registers.orig_rax = u64::MAX;
        tracee.set_registers(registers)
    }

    /// At a system-call stop: adds the rest of a call to its first part.
    pub(super) fn follow_call(&mut self, tracee: Tracee, registers: &mut Registers, is_entry: bool) -> io::Result<()> {
        let calls = &mut self.parts(tracee)?.0.calls;
        (calls.is_in_call, calls.stops_left) = (is_entry, calls.stops_left.saturating_sub(1));
        if is_entry {
            calls.completing.iter_mut().for_each(|completion| completion.has_entered = true);
            return Ok(());
        }
        if let Some(completion) = calls.completing.take() {
            self.end_rest(tracee, registers, &completion)?;
        }
        // This stop swallows an interrupt that is pending, so any call that ends here may have been disturbed.
        let was_cut = registers.rax as i64 == INTERRUPTED || RESTART_CODES.contains(&(registers.rax as i64));
        if !was_cut && (registers.orig_rax as i64) < 0 {
            self.alarms.remove(&tracee);
        }
        self.repair_system_call(tracee, registers, None)?;
        // The kernel restarts a call, or ends its signal mask, only on the way to a signal or an interrupt.
        if was_cut { tracee.interrupt() } else { Ok(()) }
    }

    fn end_rest(&mut self, tracee: Tracee, registers: &mut Registers, completion: &Completion) -> io::Result<()> {
        let result = registers.rax as i64;
        let (thread, image) = self.parts(tracee)?;
        let may_go_on = completion.end(registers, &image.space.borrow().memory)?;
        if !may_go_on && result != INTERRUPTED && !RESTART_CODES.contains(&result) {
            thread.calls.own_signal = raised_by_rest(tracee, registers.rdi, -result as c_int);
            registers.orig_rax = u64::MAX;
        }
        tracee.set_registers(registers)
    }

    /// Before we detach: nobody would see a rest through.
    pub(super) fn settle_system_call(&mut self, tracee: Tracee) -> io::Result<()> {
        let (mut registers, is_entry) = (tracee.registers()?, tracee.system_call_stop()?.is_entry);
        let (number, alarm) = (registers.orig_rax as i64, self.alarms.remove(&tracee));
        if let Some(completion) = self.parts(tracee)?.0.calls.completing.take() {
            return tracee.set_registers(&Registers { orig_rax: u64::MAX, ..completion.cut_short(&registers) });
        }
        if is_entry {
            // Detaching wakes the thread, so it must not be in the call yet.
            (registers.rip, registers.rax, registers.orig_rax) = (registers.rip - 2, number as u64, u64::MAX);
        } else if registers.rax as i64 == INTERRUPTED && ![-1, libc::SYS_close].contains(&number) {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
        }
        // The C library does not look at this register again; the program's own code might.
        let module = self.space_of(tracee)?.borrow().code_at(next_instruction(&registers));
        if let Some(Alarm { deadline, .. }) = alarm.filter(|_| module.is_some_and(|(binary, _)| binary.is_system()))
            && [libc::SYS_epoll_wait, libc::SYS_epoll_pwait].contains(&number)
        {
            registers.r10 = deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000) as u64;
        }
        tracee.set_registers(&registers)
    }

    /// Whether detaching now would cost the thread a part of a transfer, or the time that it has waited.
    pub(super) fn is_being_repaired(&self, tracee: Tracee) -> bool {
        self.alarms.contains_key(&tracee) || self.threads.get(&tracee).is_some_and(|it| it.calls.completing.is_some())
    }

    /// Interrupts the threads whose timeouts are over, and says when the next one is.
    pub(super) fn ring_alarms(&mut self, now: Instant) -> Option<Instant> {
        self.alarms.retain(|tracee, alarm| {
            let is_due = alarm.rings <= now;
            if is_due {
                alarm.rings = now + ALARM_REPEATS;
            }
            // That fails only for a thread that has ended.
            !is_due || tracee.interrupt().is_ok()
        });
        self.alarms.values().map(|alarm| alarm.rings).min()
    }
}

/// The kernel can stop a thread once more after it has put the call's number back in place of the result. It has then
/// stepped back from the address that `syscall` left in rcx.
fn is_about_to_restart(registers: &Registers) -> bool {
    registers.rax == registers.orig_rax && registers.rip != registers.rcx
}

/// The signal that the rest of a write raised by failing, if the whole write would only have ended short.
fn raised_by_rest(tracee: Tracee, descriptor: u64, error: c_int) -> Option<c_int> {
    let file = || std::fs::metadata(format!("/proc/{}/fd/{descriptor}", tracee.0));
    let signal = match error {
        libc::EPIPE if file().ok()?.file_type().is_socket() => libc::SIGPIPE,
        libc::EFBIG => libc::SIGXFSZ,
        _ => return None,
    };
    (tracee.status().signals("SigPnd") & !tracee.signal_mask().ok()? & signal_bit(signal) != 0).then_some(signal)
}

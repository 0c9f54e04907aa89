//! Shows signal handlers the original addresses, and leads the thread back into the shadow when they return.

use super::Tracer;
use super::deaths::{DUMPING, is_dumping};
use crate::space::{SharedSpace, Space};
use crate::tally::Tally;
use crate::tracee::{FAULTS, Registers, Resume, SignalInfo, Status, Tracee, next_instruction, signal_bit};
use libc::c_int;
use std::io;
use tallyprof_binary::ProcessAddress;
use tallyprof_rewrite::x86_64::resident::RESIDENT;
use tallyprof_rewrite::{FlowPoint, Mapped, Place, Standing};

/// Offsets in the `ucontext_t` of a signal frame.
const SAVED_RSP: u64 = 160;
const SAVED_RIP: u64 = 168;
const SAVED_MASK: u64 = 296;
/// A handler that has not returned after this many system-call stops has probably left by `siglongjmp`.
const WATCHED_STOPS: u32 = 2000;
const MOST_FRAMES: usize = 4096;

/// A signal frame in which we replaced the saved instruction pointer.
#[derive(Clone, Copy)]
struct HandlerFrame {
    context: u64,
    stack_pointer: u64,
    original: ProcessAddress,
    resume: ProcessAddress,
    flow: Option<FlowPoint>,
}

/// The handlers that a thread is in. While there are any, its system calls are watched for `rt_sigreturn`.
#[derive(Clone, Default)]
pub struct Handlers {
    /// It was given a signal, and will stop at the handler's first instruction.
    entering: Option<c_int>,
    frames: Vec<HandlerFrame>,
    stops_left: u32,
    /// Signals that had a handler when they last came.
    caught: u64,
}

impl Handlers {
    pub fn are_running(&self) -> bool {
        !self.frames.is_empty()
    }

    /// For a thread whose code is the original again in these modules.
    pub fn forget_frames_in(&mut self, retiring: &[Mapped]) {
        self.frames.retain(|frame| !retiring.iter().any(|mapped| mapped.holds(frame.resume)));
    }
}

impl Tracer<'_, '_> {
    pub(super) fn on_signal(&mut self, tracee: Tracee, signal: c_int) -> io::Result<()> {
        let (mut registers, info) = (tracee.registers()?, tracee.signal_info()?);
        if self.take_own_signal(tracee, &registers, &info)? {
            return self.resume(tracee, 0);
        }
        if self.holds_threads() {
            return self.resume(tracee, signal);
        }
        if self.grant_respite(tracee, &registers, &info)? {
            return Ok(());
        }
        if info.code == libc::SI_USER {
            self.session.senders.delivered(signal, info.sender());
        }
        self.repair_system_call(tracee, &mut registers, Some(signal))?;

        let (thread, image) = self.parts(tracee)?;
        let space = image.space.borrow();
        let place = space.place(next_instruction(&registers)).map(|(_, place)| place);
        let is_inside = is_inside_probe(&space, next_instruction(&registers));
        // A handler for a fault elsewhere may still send the thread into counted code.
        let concerns_us = place.is_some() || is_inside || (info.is_fault() && space.mapped().next().is_some());
        drop(space);
        let in_system_call = registers.orig_rax as i64 >= 0;
        let known = thread.handlers.caught & signal_bit(signal) != 0 && !in_system_call;
        let has_handler = || known || tracee.has_handler(signal);
        if !concerns_us || !has_handler() {
            if is_dumping(signal) && !tracee.has_handler(signal) {
                self.before_default_action(tracee, &registers, &info)?;
            } else {
                image.actions.deliver(signal);
            }
            return self.resume(tracee, signal);
        }
        thread.handlers.caught |= signal_bit(signal) & !DUMPING;
        if is_inside && !info.is_fault() {
            if !self.step_out(tracee)? {
                tracee.send(signal);
                return Ok(());
            }
            if self.holds_threads() {
                return self.resume(tracee, signal);
            }
        } else if let Some(place) = place {
            tracee.move_fault(next_instruction(&registers), place.original)?;
        }
        let (thread, image) = self.parts(tracee)?;
        thread.handlers.entering = Some(signal);
        image.actions.deliver(signal);
        tracee.resume(Resume::Step, signal)
    }

    /// Deals with a signal that only our code or our stepping raised. Returns false for one of the program's.
    fn take_own_signal(&mut self, tracee: Tracee, registers: &Registers, info: &SignalInfo) -> io::Result<bool> {
        if self.take_request(tracee, registers, info)? {
            return Ok(true);
        }
        let (thread, image) = self.parts(tracee)?;
        if thread.calls.own_signal.take_if(|own| *own == info.signal).is_some() {
            return Ok(true);
        }
        let is_forced = match (info.signal, info.code, thread.handlers.entering.take()) {
            (libc::SIGTRAP, libc::SIGTRAP, Some(_)) => {
                let entered =
                    enter_handler(&mut thread.handlers, &image.space.borrow(), registers.rsp + 8, &mut image.tally);
                self.check(tracee, "showing a handler the original address", entered);
                return Ok(true);
            }
            // The handler had been removed, and the thread took one step instead.
            (libc::SIGTRAP, libc::TRAP_BRKPT | libc::TRAP_TRACE, Some(signal)) => {
                thread.handlers.caught &= !signal_bit(signal);
                true
            }
            (libc::SIGILL, ..) if self.lead_to_copy(tracee, registers, info.code)? => true,
            (libc::SIGSEGV | libc::SIGILL, ..) if info.is_fault() => {
                self.recover_from_stale_patch(tracee, registers)?
            }
            _ => false,
        };
        if is_forced {
            self.mend_forced_signal(tracee, info.signal)?;
        }
        Ok(is_forced)
    }

    /// Steps the thread to the end of its probe, holding other signals back, and leaves it stopped at the signal that it
    /// was at. Returns false if something else stopped it first, which is then in the backlog.
    pub(super) fn step_out(&mut self, tracee: Tracee) -> io::Result<bool> {
        let space = self.space_of(tracee)?;
        if !is_inside_probe(&space.borrow(), next_instruction(&tracee.registers()?)) {
            return Ok(true);
        }
        let (mask, info) = (tracee.signal_mask()?, tracee.signal_info()?);
        let held =
            self.backlog.iter().position(|&(held, _)| held == tracee).and_then(|index| self.backlog.remove(index));
        let lost_action = self.parts(tracee)?.1.actions.lost_by_stepping(tracee);
        // The kernel resets the handler of a fault, or of the step's own trap, that it finds blocked.
        tracee.set_signal_mask((mask | !FAULTS) & !signal_bit(libc::SIGTRAP))?;
        let is_out = self.step_while_inside(tracee, &space)?;
        tracee.set_signal_mask(mask)?;
        if !is_out {
            held.into_iter().for_each(|(_, status)| resend(tracee, status));
            return Ok(false);
        }
        tracee.set_signal_info(&info)?;
        if let Some(action) = lost_action {
            self.restore_action(tracee, libc::SIGTRAP, action)?;
            self.inject(tracee, |injector| injector.stop_at_signal(&info))?;
        }
        match held {
            Some((_, Status::GroupStop(_))) => {
                self.backlog.push_back((tracee, Status::Held(0)));
                tracee.interrupt()?;
            }
            other => self.backlog.extend(other),
        }
        Ok(true)
    }

    fn step_while_inside(&mut self, tracee: Tracee, space: &SharedSpace) -> io::Result<bool> {
        let unblocking_call = space.borrow().link.as_ref().map_or(0, |link| link.base + RESIDENT.unblocking_call);
        let (mut has_stepped, mut is_in_unblocking_call, mut was_sent_trap) = (true, false, false);
        let is_out = loop {
            let rip = next_instruction(&tracee.registers()?);
            if has_stepped && !is_inside_probe(&space.borrow(), rip) {
                break true;
            }
            // That call blocks SIGTRAP, so no step may end in it.
            let steps = rip.0 != unblocking_call && !is_in_unblocking_call;
            tracee.resume(if steps { Resume::Step } else { Resume::UntilSystemCall }, 0)?;
            let status = tracee.wait()?;
            has_stepped = false;
            match status {
                Status::Interrupted => {}
                Status::SystemCall => is_in_unblocking_call = tracee.system_call_stop()?.is_entry,
                Status::Signal(signal) => {
                    let (registers, info) = (tracee.registers()?, tracee.signal_info()?);
                    if signal == libc::SIGTRAP {
                        has_stepped = matches!(info.code, libc::TRAP_BRKPT | libc::TRAP_TRACE);
                        was_sent_trap |= !has_stepped;
                    } else if !self.take_request(tracee, &registers, &info)? {
                        self.backlog.push_back((tracee, status));
                        break false;
                    }
                }
                _ => {
                    self.backlog.push_back((tracee, status));
                    break false;
                }
            }
        };
        if was_sent_trap {
            tracee.send(libc::SIGTRAP);
        }
        Ok(is_out)
    }

    pub(super) fn on_system_call(&mut self, tracee: Tracee, wants_sample: bool) -> io::Result<()> {
        let (mut registers, stop) = (tracee.registers()?, tracee.system_call_stop()?);
        match stop.is_entry {
            true => self.parts(tracee)?.0.wants_sample = wants_sample,
            false if wants_sample => self.take_sample(tracee, &registers),
            false => {}
        }
        self.follow_call(tracee, &mut registers, stop.is_entry)?;
        let leaves_handler = stop.is_entry && stop.is_native && registers.orig_rax as i64 == libc::SYS_rt_sigreturn;
        if leaves_handler {
            // The handler may have chosen to go on in a unit that waits.
            let next = self.space_of(tracee)?.borrow().memory.word(registers.rsp + SAVED_RIP)?;
            self.reach(tracee, ProcessAddress(next))?;
        }
        let holds_threads = self.holds_threads();
        let (thread, image) = self.parts(tracee)?;
        let (handlers, space) = (&mut thread.handlers, image.space.borrow());
        if leaves_handler {
            leave_handler(handlers, &space, registers.rsp, &mut image.tally)?;
            drop(space);
            // A thread that is held must have registers that say where it is.
            if holds_threads {
                tracee.resume(Resume::UntilSystemCall, 0)?;
                self.backlog.push_back((tracee, tracee.wait()?));
            }
            return Ok(());
        }
        if stop.is_entry && stop.is_native && registers.orig_rax as i64 == libc::SYS_rt_sigprocmask && !holds_threads {
            follow_setcontext(handlers, &space, &registers, &mut image.tally)?;
        }
        handlers.stops_left = handlers.stops_left.saturating_sub(1);
        if handlers.stops_left == 0 {
            handlers.frames.clear();
        }
        Ok(())
    }
}

/// For a signal that a thread was held with, and could not be given at that stop.
fn resend(tracee: Tracee, status: Status) {
    if let Status::Held(signal @ 1..) = status {
        tracee.send(signal);
    }
}

fn is_inside_probe(space: &Space, address: ProcessAddress) -> bool {
    space.in_routine(address) || space.place(address).is_some_and(|(_, place)| place.standing == Standing::InsideProbe)
}

fn copy_of(space: &Space, address: ProcessAddress) -> Option<(&Mapped, Place)> {
    let mapped = space.mapped_at(address)?;
    Some((mapped, mapped.copy_of(address)?))
}

fn enter_handler(handlers: &mut Handlers, space: &Space, context: u64, tally: &mut Tally) -> io::Result<()> {
    let [rsp, rip] = space.memory.words(context + SAVED_RSP)?;
    let rip = ProcessAddress(rip);
    let mut frame = HandlerFrame { context, stack_pointer: rsp, original: rip, resume: rip, flow: None };
    if let Some((_, place)) = space.place(rip) {
        space.memory.set_word(context + SAVED_RIP, place.original.0)?;
        frame = HandlerFrame { original: place.original, resume: place.resume, flow: place.flow, ..frame };
        depart(space, rip, rsp, tally, true);
    }
    handlers.frames.retain(|older| older.context != context);
    if handlers.frames.len() == MOST_FRAMES {
        handlers.frames.remove(0);
    }
    handlers.frames.push(frame);
    handlers.stops_left = WATCHED_STOPS;
    Ok(())
}

fn leave_handler(handlers: &mut Handlers, space: &Space, context: u64, tally: &mut Tally) -> io::Result<()> {
    let frame =
        handlers.frames.iter().rposition(|frame| frame.context == context).map(|index| handlers.frames.remove(index));
    let rip = ProcessAddress(space.memory.word(context + SAVED_RIP)?);
    let (mapped, resume, flow) = match frame.filter(|frame| frame.original == rip) {
        Some(frame) => (space.mapped_at(frame.resume), frame.resume, frame.flow),
        // The handler chose where to go on, or the frame was never changed.
        None => match copy_of(space, rip)
            .filter(|(mapped, _)| mapped.place(rip).is_none() || (frame.is_some() && !mapped.has_door(rip)))
        {
            Some((mapped, place)) => (Some(mapped), place.resume, place.flow),
            None => return Ok(()),
        },
    };
    mapped.into_iter().for_each(|mapped| tally.depart(mapped, flow, -1));
    space.memory.set_word(context + SAVED_RIP, resume.0)
}

/// glibc's `setcontext` keeps its context on top of the stack while it sets that context's mask. If a frame's registers are
/// in it, a trap would lead the thread back exactly; but a door would count a second entry, and a call at home nothing.
fn follow_setcontext(
    handlers: &mut Handlers,
    space: &Space,
    registers: &Registers,
    tally: &mut Tally,
) -> io::Result<()> {
    let context = registers.rsi.wrapping_sub(SAVED_MASK);
    if registers.rdx != 0 || space.memory.word(registers.rsp)? != context {
        return Ok(());
    }
    let Ok(saved) = space.memory.words(context.wrapping_add(SAVED_RSP)) else { return Ok(()) };
    let resumed = handlers.frames.iter().rposition(|frame| [frame.stack_pointer, frame.original.0] == saved);
    let Some(frame) = resumed.map(|index| handlers.frames.remove(index)) else { return Ok(()) };
    let Some((mapped, _)) = space.place(frame.original) else { return Ok(()) };
    tally.depart(mapped, frame.flow, -1);
    space.memory.set_word(context + SAVED_RIP, frame.resume.0)
}

/// Notes that a thread leaves the graph where it stands, and at each call that it made in the copy. With `rewrite`, those
/// calls get their original return addresses, and will come back through their doors.
pub fn depart(space: &Space, mut rip: ProcessAddress, mut rsp: u64, tally: &mut Tally, rewrite: bool) {
    /// Further than any routine's own frame reaches.
    const ROUTINE_WORDS: u64 = 512;
    if space.in_stub(rip) {
        return;
    }
    if space.in_routine(rip) {
        let mut words =
            (0..ROUTINE_WORDS).map_while(|index| space.memory.word(rsp + 8 * index).ok()).map(ProcessAddress);
        let is_caller =
            |&word: &ProcessAddress| space.in_stub(word) || space.mapped().any(|it| it.place_in_copy(word).is_some());
        let Some(caller) = words.find(is_caller) else { return };
        rip = caller;
    }
    let Some((mapped, mut place)) = space.place(rip) else { return };
    loop {
        tally.depart(mapped, place.flow, 1);
        let Some(slot) = place.return_slot.map(|height| rsp.wrapping_add(height.into())) else { return };
        let Some(caller) = space.memory.word(slot).ok().and_then(|address| mapped.after_call(ProcessAddress(address)))
        else {
            return;
        };
        if rewrite && space.memory.set_word(slot, caller.original.0).is_err() {
            return;
        }
        (place, rsp) = (caller, slot + 8);
    }
}

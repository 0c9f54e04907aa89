//! Shows signal handlers the original addresses, and leads the thread back into the shadow when they return.

use super::Tracer;
use crate::space::Space;
use crate::tally::Tally;
use crate::tracee::{FAULTS, Registers, Resume, Status, Tracee, signal_bit};
use libc::c_int;
use std::io;
use std::time::Instant;
use tallyprof_rewrite::{FlowPoint, Mapped, Place, Standing};

/// Offsets in the `ucontext_t` of a signal frame.
const SAVED_RSP: u64 = 160;
const SAVED_RIP: u64 = 168;
/// A handler that has not returned after this many system-call stops has probably left by `siglongjmp`.
const WATCHED_STOPS: u32 = 2000;
const MOST_FRAMES: usize = 4096;

/// A signal frame in which we replaced the saved instruction pointer.
#[derive(Clone, Copy)]
struct Frame {
    context: u64,
    original: u64,
    resume: u64,
    flow: Option<FlowPoint>,
}

/// The handlers that a thread is in. While there are any, its system calls are watched for `rt_sigreturn`.
#[derive(Clone, Default)]
pub struct Handlers {
    /// It was given a signal, and will stop at the handler's first instruction.
    entering: Option<c_int>,
    frames: Vec<Frame>,
    stops_left: u32,
    /// Signals that had a handler when they last came.
    caught: u64,
}

impl Handlers {
    pub fn are_running(&self) -> bool {
        !self.frames.is_empty()
    }

    pub fn is_entering(&self) -> bool {
        self.entering.is_some()
    }

    /// For a thread whose code is the original again.
    pub fn forget_frames(&mut self) {
        self.frames.clear();
    }
}

impl Tracer<'_, '_> {
    pub(super) fn on_signal(&mut self, tracee: Tracee, signal: c_int) -> io::Result<()> {
        let (mut registers, mut info) = (tracee.registers()?, tracee.signal_info()?);
        if signal == libc::SIGSTOP && Self::is_request(tracee, &registers) {
            self.serve(tracee, &registers)?;
            return self.resume(tracee, 0);
        }
        let thread = self.parts(tracee)?.0;
        if thread.own_signal.take_if(|own| *own == signal).is_some() {
            return self.resume(tracee, 0);
        }
        let entering = thread.handlers.entering.take();
        if signal == libc::SIGTRAP && self.is_our_trap(tracee, &registers, info.code, entering) {
            return self.resume(tracee, 0);
        }
        if signal == libc::SIGILL && self.lead_to_copy(tracee, &registers, info.code)? {
            return self.resume(tracee, 0);
        }
        if self.grant_respite(tracee, &registers, &info)? {
            return Ok(());
        }
        if info.code == libc::SI_USER {
            self.session.last_delivery = Some((signal, info.sender(), Instant::now()));
        }
        self.repair_system_call(tracee, &mut registers, Some(signal))?;

        let (thread, image) = self.parts(tracee)?;
        let space = image.space.borrow();
        let place = space.place(registers.rip).map(|(_, place)| place);
        let is_inside = is_inside_probe(&space, registers.rip);
        // A handler for a fault elsewhere may still send the thread into counted code.
        let concerns_us = place.is_some() || is_inside || (info.is_fault() && space.mapped().next().is_some());
        drop(space);
        let in_system_call = registers.orig_rax as i64 >= 0;
        let known = thread.handlers.caught & signal_bit(signal) != 0 && !in_system_call;
        if !concerns_us || !(known || tracee.has_handler(signal)) {
            return self.resume(tracee, signal);
        }
        thread.handlers.caught |= signal_bit(signal);
        if is_inside && !info.is_fault() {
            if !self.step_out(tracee)? {
                tracee.send(signal);
                return Ok(());
            }
            tracee.set_signal_info(&info)?;
        } else if let Some(place) = place.filter(|_| info.is_fault() && info.subject == registers.rip) {
            info.subject = place.original;
            tracee.set_signal_info(&info)?;
        }
        self.parts(tracee)?.0.handlers.entering = Some(signal);
        tracee.resume(Resume::Step, signal)
    }

    fn is_our_trap(&mut self, tracee: Tracee, registers: &Registers, code: c_int, entering: Option<c_int>) -> bool {
        let Ok((thread, image)) = self.parts(tracee) else { return false };
        let space = image.space.borrow();
        match (code, entering) {
            (libc::SIGTRAP, Some(_)) => {
                // With its memory closed to us, the handler sees the shadow's address, and returns there.
                _ = enter_handler(&mut thread.handlers, &space, registers.rsp + 8, &mut image.tally);
                true
            }
            // The handler had been removed, and the thread took one step instead.
            (libc::TRAP_BRKPT | libc::TRAP_TRACE, Some(signal)) => {
                thread.handlers.caught &= !signal_bit(signal);
                true
            }
            _ => false,
        }
    }

    /// Steps the thread to the end of its probe, holding other signals back. Returns false if something else stopped it
    /// first, which is then in the backlog.
    pub(super) fn step_out(&mut self, tracee: Tracee) -> io::Result<bool> {
        let (mask, space) = (tracee.signal_mask()?, self.space_of(tracee)?);
        // The kernel resets the handler of a fault, or of the step's own trap, that it finds blocked.
        tracee.set_signal_mask((mask | !FAULTS) & !signal_bit(libc::SIGTRAP))?;
        let mut has_stepped = true;
        let is_out = loop {
            if has_stepped && !is_inside_probe(&space.borrow(), tracee.registers()?.rip) {
                break true;
            }
            tracee.resume(Resume::Step, 0)?;
            let status = tracee.wait()?;
            let is_step = |code| matches!(code, libc::TRAP_BRKPT | libc::TRAP_TRACE);
            has_stepped = status == Status::Signal(libc::SIGTRAP) && is_step(tracee.signal_info()?.code);
            match (status, tracee.registers()) {
                _ if has_stepped => {}
                (Status::Interrupted, _) => {}
                (Status::Signal(libc::SIGSTOP), Ok(registers)) if Self::is_request(tracee, &registers) => {
                    self.serve(tracee, &registers)?
                }
                _ => {
                    self.backlog.push_back((tracee, status));
                    break false;
                }
            }
        };
        tracee.set_signal_mask(mask)?;
        Ok(is_out)
    }

    pub(super) fn on_system_call(&mut self, tracee: Tracee) -> io::Result<()> {
        let mut registers = tracee.registers()?;
        let is_entry = registers.rax as i64 == -i64::from(libc::ENOSYS);
        self.follow_completion(tracee, &mut registers, is_entry)?;
        let (thread, image) = self.parts(tracee)?;
        let (handlers, space) = (&mut thread.handlers, image.space.borrow());
        if is_entry && registers.orig_rax as i64 == libc::SYS_rt_sigreturn {
            return leave_handler(handlers, &space, registers.rsp, &mut image.tally);
        }
        handlers.stops_left = handlers.stops_left.saturating_sub(1);
        if handlers.stops_left == 0 {
            handlers.frames.clear();
        }
        Ok(())
    }
}

fn is_inside_probe(space: &Space, address: u64) -> bool {
    space.in_routine(address) || space.place(address).is_some_and(|(_, place)| place.standing == Standing::InsideProbe)
}

fn copy_of(space: &Space, address: u64) -> Option<(&Mapped, Place)> {
    let mapped = space.mapped_at(address)?;
    Some((mapped, mapped.copy_of(address)?))
}

fn enter_handler(handlers: &mut Handlers, space: &Space, context: u64, tally: &mut Tally) -> io::Result<()> {
    let [rsp, rip] = space.memory.words(context + SAVED_RSP)?;
    let mut frame = Frame { context, original: rip, resume: rip, flow: None };
    if let Some((_, place)) = space.place(rip) {
        space.memory.set_word(context + SAVED_RIP, place.original)?;
        frame = Frame { context, original: place.original, resume: place.resume, flow: place.flow };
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
    let rip = space.memory.word(context + SAVED_RIP)?;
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
    space.memory.set_word(context + SAVED_RIP, resume)
}

/// Notes that a thread leaves the graph where it stands, and at each call that it made in the copy. With `rewrite`, those
/// calls get their original return addresses, and will come back through their doors.
pub fn depart(space: &Space, mut rip: u64, mut rsp: u64, tally: &mut Tally, rewrite: bool) {
    /// Further than any routine's own frame reaches.
    const ROUTINE_WORDS: u64 = 512;
    if space.in_routine(rip) {
        let mut words = (0..ROUTINE_WORDS).map_while(|index| space.memory.word(rsp + 8 * index).ok().zip(Some(index)));
        let is_copy = |&(word, _): &(u64, u64)| space.mapped().any(|mapped| mapped.place_in_copy(word).is_some());
        let Some((caller, _)) = words.find(is_copy) else { return };
        rip = caller;
    }
    let Some((mapped, mut place)) = space.place(rip) else { return };
    loop {
        tally.depart(mapped, place.flow, 1);
        let Some(slot) = place.return_slot.map(|height| rsp.wrapping_add(height.into())) else { return };
        let Some(caller) = space.memory.word(slot).ok().and_then(|address| mapped.after_call(address)) else { return };
        if rewrite && space.memory.set_word(slot, caller.original).is_err() {
            return;
        }
        (place, rsp) = (caller, slot + 8);
    }
}

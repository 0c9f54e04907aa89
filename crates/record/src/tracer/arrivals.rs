//! Takes a thread to the copy when it has arrived where there is no door: at a trap, or in a unit that still waits.

use super::Tracer;
use super::occasions::Occasion;
use crate::log::log;
use crate::space::Stunted;
use crate::tracee::{Registers, Tracee, gone, next_instruction};
use libc::c_int;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tallyprof_binary::ProcessAddress;
use tallyprof_rewrite::Conflict;

/// The code of a SIGILL that the processor raised.
const ILL_ILLOPN: c_int = 2;
/// At some ten microseconds each, this many traps in that time show as a slower program.
const MOST_TRAPS: u32 = 200_000;
const TRAP_PERIOD: Duration = Duration::from_secs(60);

/// How often a process has run into traps of late.
#[derive(Default)]
pub struct Traps {
    since: Option<Instant>,
    count: u32,
}

impl Traps {
    /// Notes one more.
    fn are_too_many(&mut self) -> bool {
        let now = Instant::now();
        if self.since.is_none_or(|since| now - since > TRAP_PERIOD) {
            *self = Self { since: Some(now), count: 0 };
        }
        self.count += 1;
        self.count.is_multiple_of(MOST_TRAPS)
    }
}

impl Tracer<'_, '_> {
    /// Rewrites the unit at this address if it waits. Returns false if the recorder steps back instead.
    pub(super) fn reach(&mut self, tracee: Tracee, address: ProcessAddress) -> io::Result<bool> {
        let (_, image) = self.parts(tracee)?;
        let space = image.space.clone();
        // Each image that shares the space has a reference to it.
        let has_other_threads = image.live_threads > 1 || Rc::strong_count(&space) > 2;
        let reached = space.borrow_mut().reach(address, has_other_threads);
        let binary = || space.borrow().mapped_at(address).map(|mapped| mapped.shadow.binary().clone()).ok_or_else(gone);
        match reached {
            Ok(()) => return Ok(true),
            Err(Stunted::Failed(error)) => _ = self.check::<()>(tracee, "rewriting a function", Err(error)),
            Err(Stunted::By(Conflict::UsesGs)) => self.step_back(tracee, Occasion::SetsGs),
            Err(Stunted::By(Conflict::Other(reason))) => self.step_back(tracee, Occasion::IsStunted(binary()?, reason)),
        }
        Ok(false)
    }

    /// Returns true if the thread is to try the same address again, since a knock may have stood there until now.
    fn clear_knock(&mut self, tracee: Tracee, address: ProcessAddress) -> io::Result<bool> {
        let space = self.space_of(tracee)?;
        if !space.borrow().mapped_at(address).is_some_and(|mapped| mapped.is_in_knock(address)) {
            return Ok(false);
        }
        if !self.reach(tracee, address)? {
            return Ok(true);
        }
        // In a unit that stays, the instruction may raise the same signal by itself.
        let stays = space.borrow().mapped_at(address).is_some_and(|mapped| !mapped.is_patched(address));
        let tried = &mut self.parts(tracee)?.0.tried_again;
        *tried = (stays && *tried != Some(address)).then_some(address);
        Ok(tried.is_some())
    }

    /// For a thread stopped by SIGILL with this code. Returns whether that came from a trap of ours, and is dealt with.
    pub(super) fn lead_to_copy(&mut self, tracee: Tracee, registers: &Registers, code: c_int) -> io::Result<bool> {
        if code == ILL_ILLOPN && self.clear_knock(tracee, next_instruction(registers))? {
            return Ok(true);
        }
        let (_, image) = self.parts(tracee)?;
        let (shared, address) = (image.space.clone(), next_instruction(registers));
        let space = shared.borrow();
        let Some(mapped) = space.mapped_at(address).filter(|it| code == ILL_ILLOPN && it.is_patched(address)) else {
            return Ok(false);
        };
        log!("{} arrives at {:#x}, which has no door", tracee.0, address.0);
        let binary = mapped.shadow.binary().clone();
        let Some(place) = mapped.way_in(address) else {
            // It tries the same address again, once that holds the program's own bytes.
            self.step_back(tracee, Occasion::EntersInstruction(binary));
            return Ok(true);
        };
        tracee.jump(registers, place.resume)?;
        image.tally.depart(mapped, place.flow, -1);
        if image.traps.are_too_many() {
            self.step_back(tracee, Occasion::EntersTooOften(binary));
        }
        Ok(true)
    }
}

//! Takes a thread to the copy when it has arrived at an instruction of the original that has no door.

use super::Tracer;
use super::occasions::Occasion;
use crate::log::log;
use crate::tracee::{Registers, Tracee, next_instruction};
use libc::c_int;
use std::io;
use std::time::{Duration, Instant};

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
    /// For a thread stopped by SIGILL with this code. Returns whether that came from a trap of ours, and is dealt with.
    pub(super) fn lead_to_copy(&mut self, tracee: Tracee, registers: &Registers, code: c_int) -> io::Result<bool> {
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

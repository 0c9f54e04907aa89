//! Takes a thread to the copy when it has arrived at an instruction of the original that has no door.

use super::Tracer;
use crate::tracee::{Registers, Tracee, next_instruction};
use libc::c_int;
use std::io;

/// The code of a SIGILL that the processor raised.
const ILL_ILLOPN: c_int = 2;

impl Tracer<'_, '_> {
    /// For a thread stopped by SIGILL with this code. Returns whether that came from a trap of ours, and is dealt with.
    pub(super) fn lead_to_copy(&mut self, tracee: Tracee, registers: &Registers, code: c_int) -> io::Result<bool> {
        let (_, image) = self.parts(tracee)?;
        let space = image.space.borrow();
        let mapped = space
            .mapped_at(next_instruction(registers))
            .filter(|it| code == ILL_ILLOPN && it.is_patched(next_instruction(registers)));
        let Some((mapped, place)) =
            mapped.and_then(|mapped| Some((mapped, mapped.way_in(next_instruction(registers))?)))
        else {
            return Ok(false);
        };
        tracee.jump(registers, place.resume)?;
        image.tally.depart(mapped, place.flow, -1);
        Ok(true)
    }
}

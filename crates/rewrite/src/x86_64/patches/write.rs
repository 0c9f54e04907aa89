//! Writes the doors and calls at home, and the ramps, for one place in one process.

use super::{CallForm, Door, HomeCall, LONG_JUMP, LONG_OPCODE, Region, SHORT_JUMP, SHORT_OPCODE};
use crate::Mapped;
use crate::instruction::Flow;
use crate::link::{OutOfReach, distance};
use crate::x86_64::traps::{FILLER, is_trap};
use rayon::prelude::*;

/// Where a door's long jump leads.
enum Route {
    Straight(i32),
    /// The displacement of the ramp, then that of the ramp's own jump.
    ByRamp(i32, i32),
}

impl Mapped {
    /// Gives `write` the new bytes of the module's own code, piece by piece, with their addresses in the process.
    pub fn patch_home<E: From<OutOfReach> + Send>(
        &self,
        write: impl Fn(u64, &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let patch = |region: &Region| write(self.linked(region.span().start), &self.patched(region)?);
        self.shadow.module.patches.regions.par_iter().try_for_each(patch)
    }

    /// `code` starts at the shadow's base.
    pub(crate) fn write_ramps(&self, mut code: &mut [u8]) -> Result<(), OutOfReach> {
        let (arrangement, regions) = (&self.shadow.arrangement, &self.shadow.module.patches.regions);
        let mut pieces = Vec::with_capacity(regions.len());
        for region in regions.iter().rev() {
            let start = arrangement.ramp_of(region.span().start) as usize;
            pieces.push((region, code.split_off_mut(start..).ok_or(OutOfReach)?));
        }
        pieces.into_par_iter().try_for_each(|(region, piece)| {
            for door in region.doors.iter().filter(|door| door.is_open()) {
                if let Some(Route::ByRamp(_, onwards)) = self.route(door)? {
                    let at = (door.long_jump - region.span().start) as usize;
                    piece[at..][..LONG_JUMP as usize].copy_from_slice(&long_jump(onwards));
                }
            }
            Ok(())
        })
    }

    /// `None` where no code follows the door, as after a call that never returns.
    fn route(&self, door: &Door) -> Result<Option<Route>, OutOfReach> {
        let Some(arrival) = self.arrival(door.unit as usize, door.address) else { return Ok(None) };
        let after = self.linked(door.long_jump + LONG_JUMP);
        let straight = distance(after, arrival)?;
        if door.traps_with(straight) {
            return Ok(Some(Route::Straight(straight)));
        }
        let ramp = self.base + self.shadow.arrangement.ramp_of(door.long_jump);
        let to_ramp = distance(after, ramp).ok().filter(|&displacement| door.traps_with(displacement));
        Ok(Some(Route::ByRamp(to_ramp.ok_or(OutOfReach)?, distance(ramp + LONG_JUMP, arrival)?)))
    }

    fn patched(&self, region: &Region) -> Result<Vec<u8>, OutOfReach> {
        let (source, span) = (self.shadow.source(), region.span());
        let mut bytes = source.bytes(&span).to_vec();
        if bytes.is_empty() {
            return Err(OutOfReach);
        }
        let offset = |address: u64| (address - span.start) as usize;
        region.dead.iter().for_each(|run| bytes[offset(run.start)..offset(run.end)].fill(FILLER));
        let mut put = |address: u64, new: &[u8]| bytes[offset(address)..][..new.len()].copy_from_slice(new);
        for door in region.doors.iter().filter(|door| door.is_open()) {
            match self.route(door)? {
                Some(Route::Straight(displacement) | Route::ByRamp(displacement, _)) => {
                    put(door.long_jump, &long_jump(displacement));
                    door.write_short_jumps(&mut put);
                }
                None => {}
            }
        }
        region.kept_jumps.iter().for_each(|&kept| put(kept, source.bytes(&(kept..kept + SHORT_JUMP))));
        region.calls.iter().try_for_each(|call| self.write_call(call, &mut put))?;
        Ok(bytes)
    }

    fn write_call(&self, call: &HomeCall, mut put: impl FnMut(u64, &[u8])) -> Result<(), OutOfReach> {
        const CALL: u8 = 0xe8;
        const CALL_RAX: [u8; 2] = [0xff, 0xd0];
        let place = call.bytes();
        match call.form {
            CallForm::InCopy | CallForm::Emulated => {}
            CallForm::Short => put(place.start, &CALL_RAX),
            CallForm::Home if call.site.flow == Flow::Call => {
                let callee = self.address_of(self.shadow.module.way_to(call.site.target, Some(call.unit as usize)))?;
                let [a, b, c, d] = distance(self.linked(place.end), callee)?.to_le_bytes();
                put(place.start, &[CALL, a, b, c, d]);
            }
            CallForm::Home => put(place.start, self.shadow.source().bytes(&place)),
        }
        Ok(())
    }
}

impl Door {
    /// Whether each instruction that starts inside its long jump is a trap, given this displacement.
    pub fn traps_with(&self, displacement: i32) -> bool {
        let [a, b, c, d] = displacement.to_le_bytes();
        let bytes = [a, b, c, d, self.follower];
        (0..4).all(|index| self.starts >> index & 1 == 0 || is_trap(&bytes[index..]))
    }

    fn write_short_jumps(&self, mut put: impl FnMut(u64, &[u8])) {
        if let Some(prefix) = self.prefix {
            put(self.address, &[prefix]);
        }
        let short = |from: u64, to: u64| [SHORT_OPCODE, to.wrapping_sub(from + SHORT_JUMP) as u8];
        if self.relay != 0 {
            put(self.relay, &short(self.relay, self.long_jump));
        }
        if u64::from(self.size) < LONG_JUMP {
            let to = if self.relay != 0 { self.relay } else { self.long_jump };
            put(self.first_jump(), &short(self.first_jump(), to)[..self.size.into()]);
        }
    }
}

fn long_jump(displacement: i32) -> [u8; LONG_JUMP as usize] {
    let [a, b, c, d] = displacement.to_le_bytes();
    [LONG_OPCODE, a, b, c, d]
}

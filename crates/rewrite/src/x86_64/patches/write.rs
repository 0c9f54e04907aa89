//! Writes the doors and calls at home, and the ramps, for one place in one process.

use super::{CallForm, Door, HomeCall, LONG_JUMP, LONG_OPCODE, Region, SHORT_JUMP, SHORT_OPCODE};
use crate::instruction::Flow;
use crate::link::{OutOfReach, distance};
use crate::moved::Copies;
use crate::outline::{UnitId, within};
use crate::x86_64::Target;
use crate::x86_64::traps::{FILLER, is_trap};
use crate::{LEAST_PARALLEL, Mapped, Shadow};
use rayon::prelude::*;
use std::num::NonZeroU32;
use std::ops::Range;

/// Where a door's long jump leads.
enum Route {
    Straight(i32),
    /// The displacement of the ramp, then that of the ramp's own jump.
    ByRamp(i32, i32),
}

/// Where each door and each call of a region leads in the shadow, if it does.
pub(super) struct Destinations {
    doors: Vec<Option<NonZeroU32>>,
    calls: Vec<Option<NonZeroU32>>,
}

/// What one batch changes in the module's own code, by addresses in the process.
pub struct HomePatches {
    pub runs: Vec<(u64, Vec<u8>)>,
    /// Those among them where a knock stood, which a thread may enter at any moment. Sorted.
    pub entries: Vec<u64>,
}

impl HomePatches {
    /// What an entry starts with while the bytes after it change.
    pub const TRAP: u8 = FILLER;

    /// Those that lie in one of the runs.
    pub fn entries_in(&self, start: u64, bytes: &[u8]) -> &[u64] {
        within(&self.entries, &(start..start + bytes.len() as u64))
    }
}

impl Shadow {
    /// The entries in `range` that hold a knock when a process has loaded the module.
    pub(crate) fn first_waiting_entries(&self, range: &Range<u64>) -> impl Iterator<Item = u64> {
        let from = |address| self.outline.units.partition_point(|unit| unit.entry() < address) as UnitId;
        (from(range.start)..from(range.end))
            .filter(|&id| self.waits_at_first(id))
            .map(|id| self.outline.unit(id).entry())
    }
}

impl Mapped {
    /// Gives `write` the bytes that turn the module's own code into what it is with this many batches, piece by piece,
    /// with their addresses in the process. A piece may cover an earlier one.
    pub fn patch_home<E: From<OutOfReach> + Send>(
        &self,
        batches: usize,
        write: impl Fn(u64, &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        if self.shadow.grows() {
            self.write_knocks(&write)?;
        }
        self.shadow.copies_of(0..batches).par_iter().try_for_each(|copies| {
            let patch = |region| self.patched(copies, region)?.iter().try_for_each(|(at, bytes)| write(*at, bytes));
            copies.batch.patches.regions.par_iter().with_min_len(2).try_for_each(patch)?;
            self.staying_entries(copies).try_for_each(|(address, bytes)| write(address, &bytes))
        })
    }

    fn write_knocks<E: Send>(&self, write: &(impl Fn(u64, &[u8]) -> Result<(), E> + Sync)) -> Result<(), E> {
        const PIECE: u64 = 256 << 10;
        let starts = |text: &Range<u64>| Vec::from_iter(text.clone().step_by(PIECE as usize).map(|at| (at, text.end)));
        let pieces: Vec<_> = self.shadow.facts.text.iter().flat_map(starts).collect();
        pieces.into_par_iter().try_for_each(|(start, text_end)| {
            let entries: Vec<u64> = self.shadow.first_waiting_entries(&(start..text_end.min(start + PIECE))).collect();
            let (Some(&first), Some(last)) = (entries.first(), entries.last()) else { return Ok(()) };
            let mut bytes = self.shadow.source().bytes(&(first..last + LONG_JUMP)).to_vec();
            for entry in entries {
                let place = bytes.get_mut((entry - first) as usize..).and_then(|rest| rest.first_chunk_mut());
                place.into_iter().for_each(|place| *place = self.knock(entry));
            }
            write(self.linked(first), &bytes)
        })
    }

    pub fn home_patches(&self, batch: usize) -> Result<HomePatches, OutOfReach> {
        let copies = &self.shadow.copies_of(batch..batch + 1)[0];
        let mut runs = Vec::from_iter(self.staying_entries(copies));
        for region in &copies.batch.patches.regions {
            runs.extend(self.patched(copies, region)?);
        }
        let entries = copies.batch.ids.iter().map(|&id| self.linked(self.shadow.outline.unit(id).entry()));
        Ok(HomePatches { runs, entries: entries.collect() })
    }

    /// A unit that waited and then stays gets its first bytes back.
    fn staying_entries(&self, copies: &Copies) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let staying = (0..copies.batch.ids.len()).filter(|&unit| copies.number > 0 && !copies.batch.is_moved(unit));
        let entries = staying.map(|unit| copies.batch.unit(unit).entry());
        entries.map(|entry| (self.linked(entry), self.shadow.source().bytes(&(entry..entry + LONG_JUMP)).to_vec()))
    }

    /// `code` starts at the shadow's base.
    pub(crate) fn write_ramps(&self, copies: &Copies, mut code: &mut [u8]) -> Result<(), OutOfReach> {
        let (arrangement, regions) = (&self.shadow.arrangement, &copies.batch.patches.regions);
        let mut pieces = Vec::with_capacity(regions.len());
        for region in regions.iter().rev() {
            let start = arrangement.ramp_of(region.span().start) as usize;
            pieces.push((region, code.split_off_mut(start..).ok_or(OutOfReach)?));
        }
        let least = if copies.number == 0 { 1 } else { LEAST_PARALLEL };
        pieces.into_par_iter().with_min_len(least).try_for_each(|(region, piece)| {
            for (door, arrival) in self.leading_doors(copies, region) {
                if let Route::ByRamp(_, onwards) = self.route(door, arrival)? {
                    let at = (door.long_jump - region.span().start) as usize;
                    piece[at..][..LONG_JUMP as usize].copy_from_slice(&long_jump(onwards));
                }
            }
            Ok(())
        })
    }

    fn destinations<'a>(&self, copies: &Copies, region: &'a Region) -> &'a Destinations {
        let in_shadow = |address: u64| NonZeroU32::new((address - self.base) as u32);
        let of_door =
            |door: &Door| in_shadow(door.is_open().then(|| self.arrival(copies, door.unit as usize, door.address))??);
        let of_call = |call: &HomeCall| {
            let is_direct = call.form == CallForm::Home && call.site.flow == Flow::Call;
            match is_direct.then(|| copies.batch.way_to(call.site.target, Some(call.unit as usize)))? {
                Target::Home(_) => None,
                copy => in_shadow(self.address_of(copy).expect("a batch knows only of units that have moved")),
            }
        };
        region.destinations.get_or_init(|| Destinations {
            doors: region.doors.iter().map(of_door).collect(),
            calls: region.calls.iter().map(of_call).collect(),
        })
    }

    /// The open doors with where they lead. No code follows one after a call that never returns.
    fn leading_doors<'a>(&self, copies: &Copies, region: &'a Region) -> impl Iterator<Item = (&'a Door, u64)> {
        let doors = region.doors.iter().zip(&self.destinations(copies, region).doors);
        doors.filter_map(|(door, &offset)| Some((door, self.base + u64::from(offset?.get()))))
    }

    fn route(&self, door: &Door, arrival: u64) -> Result<Route, OutOfReach> {
        let after = self.linked(door.long_jump + LONG_JUMP);
        let straight = distance(after, arrival)?;
        if door.traps_with(straight) {
            return Ok(Route::Straight(straight));
        }
        let ramp = self.base + self.shadow.arrangement.ramp_of(door.long_jump);
        let to_ramp = distance(after, ramp).ok().filter(|&displacement| door.traps_with(displacement));
        Ok(Route::ByRamp(to_ramp.ok_or(OutOfReach)?, distance(ramp + LONG_JUMP, arrival)?))
    }

    /// Each run of dead bytes, with its address in the process.
    fn patched(&self, copies: &Copies, region: &Region) -> Result<Vec<(u64, Vec<u8>)>, OutOfReach> {
        let (source, span) = (self.shadow.source(), region.span());
        let mut bytes = source.bytes(&span).to_vec();
        if bytes.is_empty() {
            return Err(OutOfReach);
        }
        let offset = |address: u64| (address - span.start) as usize;
        region.dead.iter().for_each(|run| bytes[offset(run.start)..offset(run.end)].fill(FILLER));
        let mut put = |address: u64, new: &[u8]| bytes[offset(address)..][..new.len()].copy_from_slice(new);
        for (door, arrival) in self.leading_doors(copies, region) {
            let (Route::Straight(displacement) | Route::ByRamp(displacement, _)) = self.route(door, arrival)?;
            put(door.long_jump, &long_jump(displacement));
            door.write_short_jumps(&mut put);
        }
        region.kept_jumps.iter().for_each(|&kept| put(kept, source.bytes(&(kept..kept + SHORT_JUMP))));
        let mut calls = region.calls.iter().zip(&self.destinations(copies, region).calls);
        calls.try_for_each(|(call, &copy)| self.write_call(call, copy, &mut put))?;
        let cut = |run: &Range<u64>| (self.linked(run.start), bytes[offset(run.start)..offset(run.end)].to_vec());
        Ok(region.dead.iter().map(cut).collect())
    }

    fn write_call(
        &self,
        call: &HomeCall,
        copy: Option<NonZeroU32>,
        mut put: impl FnMut(u64, &[u8]),
    ) -> Result<(), OutOfReach> {
        const CALL: u8 = 0xe8;
        const CALL_RAX: [u8; 2] = [0xff, 0xd0];
        let place = call.bytes();
        match call.form {
            CallForm::InCopy | CallForm::Emulated => {}
            CallForm::Short => put(place.start, &CALL_RAX),
            CallForm::Home if call.site.flow == Flow::Call => {
                let callee = copy.map_or(self.linked(call.site.target), |offset| self.base + u64::from(offset.get()));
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

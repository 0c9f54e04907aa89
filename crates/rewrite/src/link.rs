//! Fills in a shadow's addresses for one place in one process.

use crate::Mapped;
use crate::instruction::Flow;
use crate::shadow::Shadow;
use crate::x86_64::patches::{BREAKPOINT, CallForm, HomeCall, LONG_JUMP, Region, SHORT_JUMP};
use crate::x86_64::{Assembled, Fixup, Target};
use rayon::prelude::*;
use std::ops::Range;
use tallyprof_binary::CodeFacts;

const PAGE: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("its code refers to addresses that its copy cannot reach")]
pub struct OutOfReach;

impl From<OutOfReach> for std::io::Error {
    fn from(error: OutOfReach) -> Self {
        Self::other(error)
    }
}

/// A shadow is its code, then its table: the map of patched bytes, and the planes of indirect jumps, which are mostly
/// holes. Each is whole pages.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub code: u64,
    pub table: u64,
}

/// From the first executable byte to the last.
pub fn text_span(facts: &CodeFacts) -> Range<u64> {
    let sections = || facts.text.iter().chain(&facts.stubs);
    sections().map(|section| section.start).min().unwrap_or(0)..sections().map(|section| section.end).max().unwrap_or(0)
}

impl Shadow {
    pub fn layout(&self) -> Layout {
        let planes = if self.module.planes == 0 { 0 } else { u64::from(self.module.planes) + 1 };
        let code = u64::from(self.offsets[self.copies.len()]).next_multiple_of(PAGE);
        Layout { code, table: self.patch_map_size() + planes * self.plane_size() }
    }

    fn patch_map_size(&self) -> u64 {
        (self.plane_size() / 8).next_multiple_of(PAGE)
    }

    fn plane_size(&self) -> u64 {
        let text = text_span(&self.facts);
        (text.end - text.start + 8).next_multiple_of(PAGE)
    }
}

impl Mapped {
    /// Fills `code`, of [`Layout::code`] bytes.
    pub fn write_code(&self, code: &mut [u8]) -> Result<(), OutOfReach> {
        let shadow = &*self.shadow;
        let (routines, mut rest) = code.split_at_mut(shadow.offsets[0] as usize);
        self.write_piece(routines, &shadow.routines, self.base, 0)?;
        let split = |bounds: &[u32]| rest.split_off_mut(..(bounds[1] - bounds[0]) as usize).unwrap_or_default();
        let pieces: Vec<&mut [u8]> = shadow.offsets.windows(2).map(split).collect();
        pieces.into_par_iter().enumerate().with_min_len(256).try_for_each(|(unit, piece)| {
            let counters = self.counters_offset + 8 * shadow.first_counters[unit];
            self.write_piece(piece, &shadow.copies[unit].code, self.unit_address(unit), counters)
        })
    }

    fn write_piece(&self, piece: &mut [u8], code: &Assembled, address: u64, counters: u32) -> Result<(), OutOfReach> {
        let (bytes, padding) = piece.split_at_mut(code.bytes.len());
        bytes.copy_from_slice(&code.bytes);
        padding.fill(BREAKPOINT);
        for &at in &code.counter_uses {
            if let Some(field) = bytes[at as usize..].first_chunk_mut::<4>() {
                *field = (u32::from_le_bytes(*field) + counters).to_le_bytes();
            }
        }
        for &at in &code.home_uses {
            if let Some(field) = bytes[at as usize..].first_chunk_mut::<4>() {
                *field =
                    distance(address, self.bias.wrapping_add_signed(i32::from_le_bytes(*field).into()))?.to_le_bytes();
            }
        }
        for &(at, fixup) in &code.fixups {
            let field = &mut bytes[at as usize..];
            let label = address + u64::from(field.first_chunk().copied().map_or(0, u32::from_le_bytes));
            let value = match fixup {
                Fixup::Relative { target, tail } => {
                    distance(address + u64::from(at) + 4 + u64::from(tail), self.address_of(target)?)?
                }
                Fixup::Plane(plane) => {
                    distance(self.in_process(text_span(&self.shadow.facts).start), self.plane_address(plane))?
                }
                Fixup::LabelFrom(_, Some(base)) => distance(self.in_process(base), label)?,
                Fixup::LabelFrom(_, None) => u32::try_from(label).map_err(|_| OutOfReach)?.cast_signed(),
                Fixup::Label(_) => {
                    field[..8].copy_from_slice(&label.to_le_bytes());
                    continue;
                }
                Fixup::Absolute(home) => {
                    field[..8].copy_from_slice(&self.in_process(home).to_le_bytes());
                    continue;
                }
            };
            field[..4].copy_from_slice(&value.to_le_bytes());
        }
        Ok(())
    }

    /// Fills in `table`, of [`Layout::table`] zero bytes, touching few of them.
    pub fn write_table(&self, table: &mut [u8]) {
        let shadow = &*self.shadow;
        let (text, plane_size) = (text_span(&shadow.facts).start, shadow.plane_size() as usize);
        let (patch_map, table) = table.split_at_mut(shadow.patch_map_size() as usize);
        shadow.module.patches.regions.iter().for_each(|region| mark_patched(patch_map, text, region));
        for (unit, decision) in shadow.module.decisions.iter().enumerate() {
            for &(target, plane) in &decision.targets {
                if let Some(copy) = self.arrival(unit, target) {
                    let at = (target - text) as usize;
                    table[at] = plane;
                    table[usize::from(plane) * plane_size + at..][..8].copy_from_slice(&copy.to_le_bytes());
                }
            }
        }
    }

    /// Gives `write` the new bytes of the module's own code, piece by piece, with their addresses in the process.
    pub fn patch_home<E: From<OutOfReach> + Send>(
        &self,
        write: impl Fn(u64, &[u8]) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let patch = |region: &Region| write(self.in_process(region.span().start), &self.patched(region)?);
        self.shadow.module.patches.regions.par_iter().try_for_each(patch)
    }

    fn patched(&self, region: &Region) -> Result<Vec<u8>, OutOfReach> {
        let (source, span) = (self.shadow.source(), region.span());
        let mut bytes = source.bytes(&span).to_vec();
        if bytes.is_empty() {
            return Err(OutOfReach);
        }
        let offset = |address: u64| (address - span.start) as usize;
        region.dead.iter().for_each(|run| bytes[offset(run.start)..offset(run.end)].fill(BREAKPOINT));
        let mut put = |address: u64, new: &[u8]| bytes[offset(address)..][..new.len()].copy_from_slice(new);
        for door in region.doors.iter().filter(|door| door.long_jump != 0) {
            if let Some(arrival) = self.arrival(door.unit as usize, door.address) {
                door.write(distance(self.in_process(door.long_jump + LONG_JUMP), arrival)?, &mut put);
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
                let [a, b, c, d] = distance(self.in_process(place.end), callee)?.to_le_bytes();
                put(place.start, &[CALL, a, b, c, d]);
            }
            CallForm::Home => put(place.start, self.shadow.source().bytes(&place)),
        }
        Ok(())
    }

    fn arrival(&self, unit: usize, home: u64) -> Option<u64> {
        Some(self.unit_address(unit) + u64::from(self.shadow.copies[unit].arrival(home)?))
    }

    fn plane_address(&self, plane: u8) -> u64 {
        self.base
            + self.shadow.layout().code
            + self.shadow.patch_map_size()
            + u64::from(plane) * self.shadow.plane_size()
    }

    fn address_of(&self, target: Target) -> Result<u64, OutOfReach> {
        let shadow = &*self.shadow;
        match target {
            Target::Home(address) => Ok(self.in_process(address)),
            Target::Counted(unit) => Ok(self.unit_address(unit as usize)),
            Target::Uncounted(unit) => {
                Ok(self.unit_address(unit as usize) + u64::from(shadow.copies[unit as usize].uncounted_entry))
            }
            Target::Routine(routine) => {
                let found = shadow.routines.routines.iter().find(|&&(name, _)| name == routine);
                found.map(|&(_, offset)| self.base + u64::from(offset)).ok_or(OutOfReach)
            }
            Target::PatchMap => Ok(self.base + shadow.layout().code),
            Target::Label(_) => Err(OutOfReach),
        }
    }
}

/// Sets the bit of each byte, counted from `text`, at which control cannot go on as it would have.
fn mark_patched(map: &mut [u8], text: u64, region: &Region) {
    let limit = 8 * map.len() as u64;
    for run in &region.dead {
        let (start, end) = (run.start - text, (run.end - text).min(limit));
        let whole = start.next_multiple_of(8).min(end)..(end / 8 * 8).max(start.next_multiple_of(8).min(end));
        map[(whole.start / 8) as usize..(whole.end / 8) as usize].fill(u8::MAX);
        (start..whole.start).chain(whole.end..end).for_each(|at| map[(at / 8) as usize] |= 1 << (at % 8));
    }
    let doors = region.doors.iter().filter(|door| door.long_jump != 0).map(|door| door.address);
    for at in doors.chain(region.kept_jumps.iter().copied()).map(|address| address - text).filter(|&at| at < limit) {
        map[(at / 8) as usize] &= !(1 << (at % 8));
    }
}

fn distance(from: u64, to: u64) -> Result<i32, OutOfReach> {
    i32::try_from(to.wrapping_sub(from) as i64).map_err(|_| OutOfReach)
}

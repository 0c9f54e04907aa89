//! Fills in a shadow's addresses for one place in one process.

use crate::Mapped;
use crate::instruction::Flow;
use crate::shadow::Shadow;
use crate::x86_64::patches::{BREAKPOINT, CallForm, HomeCall, LONG_JUMP, SHORT_JUMP};
use crate::x86_64::{Assembled, Fixup, Target};
use rayon::prelude::*;
use std::ops::Range;
use tallyprof_binary::CodeFacts;

const PAGE: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("its code refers to addresses that its copy cannot reach")]
pub struct OutOfReach;

/// A shadow is its code, then its dispatch table, which is mostly holes. Both are whole pages.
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
        Layout { code, table: planes * self.plane_size() }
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
        for &(at, fixup) in &code.fixups {
            let field = &mut bytes[at as usize..];
            let value = match fixup {
                Fixup::Relative { target, tail } => {
                    distance(address + u64::from(at) + 4 + u64::from(tail), self.address_of(target)?)?
                }
                Fixup::Plane(plane) => {
                    distance(self.in_process(text_span(&self.shadow.facts).start), self.plane_address(plane))?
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

    /// The new bytes of the module's own code, as pieces with their addresses in the process.
    pub fn home_patches(&self) -> Result<Vec<(u64, Vec<u8>)>, OutOfReach> {
        const PIECE: u64 = 1 << 20;
        let source = self.shadow.source();
        let sections = source.facts.text.iter().map(|text| text.start..source.section_padding_end(text.end));
        let pieces = sections
            .flat_map(|text| text.clone().step_by(PIECE as usize).map(move |start| start..text.end.min(start + PIECE)));
        let patch = |piece: Range<u64>| Ok((self.in_process(piece.start), self.patched_piece(&piece)?));
        pieces.collect::<Vec<_>>().into_par_iter().map(patch).collect()
    }

    fn patched_piece(&self, piece: &Range<u64>) -> Result<Vec<u8>, OutOfReach> {
        /// No part of a patch lies further than this from its door.
        const SPREAD: u64 = 512;
        let patches = &self.shadow.module.patches;
        let mut bytes = self.shadow.source().bytes(piece).to_vec();
        let clip = |range: Range<u64>| {
            let offset = |address: u64| (address.clamp(piece.start, piece.end) - piece.start) as usize;
            offset(range.start)..offset(range.end)
        };
        patches.dead.iter().for_each(|run| bytes[clip(run.clone())].fill(BREAKPOINT));
        let mut put = |address: u64, new: &[u8]| {
            let within = clip(address..address + new.len() as u64);
            let skipped = (piece.start.saturating_sub(address) as usize).min(new.len());
            bytes[within.clone()].copy_from_slice(&new[skipped..][..within.len()]);
        };
        let near = piece.start.saturating_sub(SPREAD)..piece.end + SPREAD;
        let doors = &patches.doors[patches.doors.partition_point(|door| door.address < near.start)..];
        for door in doors.iter().take_while(|door| door.address < near.end).filter(|door| door.long_jump != 0) {
            if let Some(arrival) = self.arrival(door.unit as usize, door.address) {
                door.write(distance(self.in_process(door.long_jump + LONG_JUMP), arrival)?, &mut put);
            }
        }
        patches.kept_jumps.iter().for_each(|&kept| put(kept, self.shadow.source().bytes(&(kept..kept + SHORT_JUMP))));
        let calls = &patches.calls[patches.calls.partition_point(|call| call.end() < near.start)..];
        for call in calls.iter().take_while(|call| call.end() < near.end) {
            self.write_call(call, &mut put)?;
        }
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
        let arrivals = &self.shadow.copies[unit].arrivals;
        let found = arrivals.binary_search_by_key(&home, |&(address, _)| address).ok()?;
        Some(self.unit_address(unit) + u64::from(arrivals[found].1))
    }

    fn plane_address(&self, plane: u8) -> u64 {
        self.base + self.shadow.layout().code + u64::from(plane) * self.shadow.plane_size()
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
            Target::Label(_) => Err(OutOfReach),
        }
    }
}

fn distance(from: u64, to: u64) -> Result<i32, OutOfReach> {
    i32::try_from(to.wrapping_sub(from) as i64).map_err(|_| OutOfReach)
}

//! Fills in a shadow's addresses for one place in one process.

use crate::module::Module;
use crate::shadow::Shadow;
use crate::x86_64::patches::Region;
use crate::x86_64::{Assembled, Fixup, Target};
use crate::{Base, Mapped};
use rayon::prelude::*;
use std::ops::Range;
use tallyprof_binary::{Bias, CodeFacts};

pub const PAGE: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("its code refers to addresses that its copy cannot reach")]
pub struct OutOfReach;

impl From<OutOfReach> for std::io::Error {
    fn from(error: OutOfReach) -> Self {
        Self::other(error)
    }
}

/// The bytes of a target in its plane: the address of its copy, and then its place among its unit's targets.
pub const PLANE_ENTRY: u64 = 8 + 2;

/// A shadow is its code, then its table: the map of patched bytes, and the planes of indirect jumps. Each is whole pages,
/// and has holes.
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

/// The size of a shadow's table.
pub fn table_size(facts: &CodeFacts, module: &Module) -> u64 {
    let planes = if module.planes == 0 { 0 } else { u64::from(module.planes) + 1 };
    patch_map_size(facts) + planes * plane_size(facts)
}

fn patch_map_size(facts: &CodeFacts) -> u64 {
    (plane_size(facts) / 8).next_multiple_of(PAGE)
}

fn plane_size(facts: &CodeFacts) -> u64 {
    let text = text_span(facts);
    (text.end - text.start + PLANE_ENTRY).next_multiple_of(PAGE)
}

impl Shadow {
    pub fn layout(&self) -> Layout {
        Layout { code: self.arrangement.end.next_multiple_of(PAGE), table: table_size(&self.facts, &self.module) }
    }

    /// Where it may start, for a module loaded with this bias. It can be linked at no other address.
    pub fn bases(&self, bias: Bias) -> impl Iterator<Item = Base> {
        const REACH: u64 = i32::MAX as u64;
        let (layout, extent) = (self.layout(), &self.facts.extent);
        // Probes may name any variable. But what lies beyond a displacement's reach, the code finds in other ways.
        let needed = if extent.end - extent.start < REACH / 2 { extent } else { &self.module.named_span };
        let needed = bias.mapped(needed);
        self.arrangement.bases(bias.0).filter(move |base| {
            let end = base.address.saturating_add(layout.code + layout.table);
            end.abs_diff(needed.start) < REACH && needed.end.abs_diff(base.address) < REACH
        })
    }
}

impl Mapped {
    /// Fills in `code`, of [`Layout::code`] zero bytes.
    pub fn write_code(&self, mut code: &mut [u8]) -> Result<(), OutOfReach> {
        let (shadow, arrangement) = (&*self.shadow, &self.shadow.arrangement);
        let mut pieces = Vec::with_capacity(arrangement.order.len());
        for unit in arrangement.order.iter().rev().map(|&unit| unit as usize) {
            pieces.push((unit, code.split_off_mut(arrangement.offsets[unit] as usize..).ok_or(OutOfReach)?));
        }
        self.write_piece(code, &shadow.routines, self.base, 0)?;
        self.write_ramps(code)?;
        pieces.into_par_iter().with_min_len(256).try_for_each(|(unit, piece)| {
            let counters = self.counters_offset + 8 * shadow.first_counters[unit];
            self.write_piece(piece, &shadow.copies[unit].code, self.unit_address(unit), counters)
        })
    }

    fn write_piece(&self, piece: &mut [u8], code: &Assembled, address: u64, counters: u32) -> Result<(), OutOfReach> {
        let bytes = &mut piece[..code.bytes.len()];
        bytes.copy_from_slice(&code.bytes);
        for &at in &code.counter_uses {
            if let Some(field) = bytes[at as usize..].first_chunk_mut::<4>() {
                *field = (u32::from_le_bytes(*field) + counters).to_le_bytes();
            }
        }
        for &at in &code.home_uses {
            if let Some(field) = bytes[at as usize..].first_chunk_mut::<4>() {
                *field = distance(address, self.bias.0.wrapping_add_signed(i32::from_le_bytes(*field).into()))?
                    .to_le_bytes();
            }
        }
        for &(at, fixup) in &code.fixups {
            let field = &mut bytes[at as usize..];
            let offset = u64::from(field.first_chunk().copied().map_or(0, u32::from_le_bytes));
            let label = address + offset;
            let value = match fixup {
                Fixup::Relative { target, tail } => {
                    distance(address + u64::from(at) + 4 + u64::from(tail), self.address_of(target)?)?
                }
                Fixup::Plane(plane) => {
                    distance(self.linked(text_span(&self.shadow.facts).start), self.plane_address(plane) + offset)?
                }
                Fixup::LabelFrom(_, Some(base)) => distance(self.linked(base), label)?,
                Fixup::LabelFrom(_, None) => u32::try_from(label).map_err(|_| OutOfReach)?.cast_signed(),
                Fixup::Label(_) => {
                    field[..8].copy_from_slice(&label.to_le_bytes());
                    continue;
                }
                Fixup::Absolute(home) => {
                    field[..8].copy_from_slice(&self.linked(home).to_le_bytes());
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
        let (text, plane_size) = (text_span(&shadow.facts).start, plane_size(&shadow.facts) as usize);
        let (patch_map, table) = table.split_at_mut(patch_map_size(&shadow.facts) as usize);
        shadow.module.patches.regions.iter().for_each(|region| mark_patched(patch_map, text, region));
        for (unit, decision) in shadow.module.decisions.iter().enumerate() {
            for (arm, &(target, plane)) in decision.targets.iter().enumerate() {
                if let Some(copy) = self.arrival(unit, target) {
                    let at = (target - text) as usize;
                    table[at] = plane;
                    let entry = &mut table[usize::from(plane) * plane_size + at..][..PLANE_ENTRY as usize];
                    entry[..8].copy_from_slice(&copy.to_le_bytes());
                    // A unit with more targets than this can number has no arms.
                    entry[8..].copy_from_slice(&(arm as u16).to_le_bytes());
                }
            }
        }
    }

    pub(crate) fn arrival(&self, unit: usize, home: u64) -> Option<u64> {
        Some(self.unit_address(unit) + u64::from(self.shadow.copies[unit].arrival(home)?))
    }

    fn plane_address(&self, plane: u8) -> u64 {
        self.base
            + self.shadow.layout().code
            + patch_map_size(&self.shadow.facts)
            + u64::from(plane) * plane_size(&self.shadow.facts)
    }

    pub(crate) fn address_of(&self, target: Target) -> Result<u64, OutOfReach> {
        let shadow = &*self.shadow;
        match target {
            Target::Home(address) => Ok(self.linked(address)),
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
    let doors = region.doors.iter().filter(|door| door.is_open()).map(|door| door.address);
    for at in doors.chain(region.kept_jumps.iter().copied()).map(|address| address - text).filter(|&at| at < limit) {
        map[(at / 8) as usize] &= !(1 << (at % 8));
    }
}

pub fn distance(from: u64, to: u64) -> Result<i32, OutOfReach> {
    i32::try_from(to.wrapping_sub(from) as i64).map_err(|_| OutOfReach)
}

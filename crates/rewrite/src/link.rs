//! Fills in a shadow's addresses for one place in one process.

use crate::moved::Copies;
use crate::planes::{self, PLANE_ENTRY, plane_name, plane_offset, plane_size};
use crate::shadow::Shadow;
use crate::x86_64::patches::Region;
use crate::x86_64::{Assembled, Fixup, Target, connect_to_resident};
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

/// From the first executable byte to the last.
pub fn text_span(facts: &CodeFacts) -> Range<u64> {
    let sections = || facts.text.iter().chain(&facts.stubs);
    sections().map(|section| section.start).min().unwrap_or(0)..sections().map(|section| section.end).max().unwrap_or(0)
}

/// The size of what follows a shadow's code: the map of patched bytes, and the planes of indirect jumps.
pub fn table_size(facts: &CodeFacts, has_planes: bool) -> u64 {
    patch_map_size(facts) + if has_planes { planes::size_of_all(facts) } else { 0 }
}

fn patch_map_size(facts: &CodeFacts) -> u64 {
    (plane_size(facts) / 8).next_multiple_of(PAGE)
}

impl Shadow {
    /// A shadow is its code, its table and, if it grows, its journal. Each is whole pages, and has holes.
    pub fn size(&self) -> u64 {
        let [_, last] = self.journal_lists();
        if self.grows() { last.end } else { self.table_start() + table_size(&self.facts, self.has_planes) }
    }

    /// The pages at its start, which alone depend on where the process's resident pages are.
    pub fn routines_size(&self) -> u64 {
        self.arrangement.head
    }

    pub(crate) fn table_start(&self) -> u64 {
        self.arrangement.end.next_multiple_of(PAGE)
    }

    /// Where it may start, for a module loaded with this bias. It can be linked at no other address.
    pub fn bases(&self, bias: Bias) -> impl Iterator<Item = Base> {
        const REACH: u64 = i32::MAX as u64;
        let (size, extent) = (self.size(), &self.facts.extent);
        // Probes may name any variable. But what lies beyond a displacement's reach, the code finds in other ways.
        let needed = if extent.end - extent.start < REACH / 2 { extent } else { &self.named_span };
        let needed = bias.mapped(needed);
        self.arrangement.bases(bias.0).filter(move |base| {
            let end = base.address.saturating_add(size);
            end.abs_diff(needed.start) < REACH && needed.end.abs_diff(base.address) < REACH
        })
    }
}

impl Mapped {
    /// Fills in what belongs to no batch. `bytes` are [`Shadow::size`] zeros, of which it touches few.
    pub fn write_start(&self, bytes: &mut [u8], resident: u64) -> Result<(), OutOfReach> {
        let shadow = &*self.shadow;
        self.write_piece(bytes, &shadow.routines, self.base, 0)?;
        connect_to_resident(bytes, resident);
        if !shadow.grows() {
            return Ok(());
        }
        // A jump into the middle of a unit that waits must stop for the recorder, and one to its entry does anyway.
        let (text, patch_map) = (text_span(&shadow.facts).start, &mut bytes[shadow.table_start() as usize..]);
        for (range, id) in shadow.outline.ranges.iter().filter(|&&(_, id)| shadow.waits_at_first(id)) {
            let start = range.start + u64::from(range.start == shadow.outline.unit(*id).entry());
            set_bits(patch_map, start - text..range.end - text, true);
        }
        self.list_waiting_entries(bytes)
    }

    /// Adds these batches to `bytes`, which have all those before.
    pub fn write_batches(&self, bytes: &mut [u8], batches: Range<usize>) -> Result<(), OutOfReach> {
        for copies in self.shadow.copies_of(batches) {
            self.write_copies(&copies, bytes)?;
            self.write_ramps(&copies, bytes)?;
            self.write_table(&copies, &mut bytes[self.shadow.table_start() as usize..]);
            if copies.number > 0 {
                self.list_patches(bytes, &self.home_patches(copies.number as usize)?)?;
            }
        }
        Ok(())
    }

    fn write_copies(&self, copies: &Copies, mut code: &mut [u8]) -> Result<(), OutOfReach> {
        let mut order: Vec<_> = copies.moved(&self.shadow).collect();
        order.sort_unstable_by_key(|moved| moved.offset());
        let mut pieces = Vec::with_capacity(order.len());
        for moved in order.into_iter().rev() {
            pieces.push((moved, code.split_off_mut(moved.offset() as usize..).ok_or(OutOfReach)?));
        }
        pieces.into_par_iter().with_min_len(256).try_for_each(|(moved, piece)| {
            let counters = self.counters_offset + 8 * moved.counters().start;
            self.write_piece(piece, &moved.emitted().code, self.copy_address(moved), counters)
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

    fn write_table(&self, copies: &Copies, table: &mut [u8]) {
        let (facts, batch) = (&self.shadow.facts, &copies.batch);
        let (text, (patch_map, planes)) = (text_span(facts).start, table.split_at_mut(patch_map_size(facts) as usize));
        for (range, _) in batch.ranges().into_iter().filter(|_| copies.number > 0) {
            set_bits(patch_map, range.start - text..range.end - text, false);
        }
        batch.patches.regions.iter().for_each(|region| mark_patched(patch_map, text, region));
        for (unit, decision) in batch.decisions.iter().enumerate() {
            for (arm, &(target, plane)) in decision.targets.iter().enumerate() {
                if let Some(copy) = self.arrival(copies, unit, target).filter(|_| plane != 0) {
                    let at = (target - text) as usize;
                    planes[at] = plane_name(batch.ids[unit], plane);
                    let entry = &mut planes[plane_offset(facts, plane) as usize + at..][..PLANE_ENTRY as usize];
                    entry[..8].copy_from_slice(&copy.to_le_bytes());
                    // A unit with more targets than this can number has no arms.
                    entry[8..].copy_from_slice(&(arm as u16).to_le_bytes());
                }
            }
        }
    }

    pub(crate) fn arrival(&self, copies: &Copies, unit: usize, home: u64) -> Option<u64> {
        Some(self.base + u64::from(copies.offsets[unit] + copies.emitted[unit].arrival(home)?))
    }

    fn plane_address(&self, plane: u8) -> u64 {
        let facts = &self.shadow.facts;
        self.base + self.shadow.table_start() + patch_map_size(facts) + plane_offset(facts, plane)
    }

    pub(crate) fn address_of(&self, target: Target) -> Result<u64, OutOfReach> {
        let shadow = &*self.shadow;
        let moved = |id| shadow.moved(id).ok_or(OutOfReach);
        match target {
            Target::Home(address) => Ok(self.linked(address)),
            Target::Counted(id) => Ok(self.copy_address(moved(id)?)),
            Target::Uncounted(id) => {
                moved(id).map(|it| self.copy_address(it) + u64::from(it.emitted().uncounted_entry))
            }
            Target::Joined(offset) => Ok(self.base + u64::from(offset)),
            Target::Routine(routine) => {
                let found = shadow.routines.routines.iter().find(|&&(name, _)| name == routine);
                found.map(|&(_, offset)| self.base + u64::from(offset)).ok_or(OutOfReach)
            }
            Target::PatchMap => Ok(self.base + shadow.table_start()),
            Target::Label(_) => Err(OutOfReach),
        }
    }
}

/// Sets the bit of each byte, counted from `text`, at which control cannot go on as it would have.
fn mark_patched(map: &mut [u8], text: u64, region: &Region) {
    region.dead.iter().for_each(|run| set_bits(map, run.start - text..run.end - text, true));
    let doors = region.doors.iter().filter(|door| door.is_open()).map(|door| door.address);
    for at in doors.chain(region.kept_jumps.iter().copied()).map(|address| address - text) {
        set_bits(map, at..at + 1, false);
    }
}

fn set_bits(map: &mut [u8], bits: Range<u64>, value: bool) {
    let (start, end) = (bits.start, bits.end.min(8 * map.len() as u64));
    let whole = start.next_multiple_of(8).min(end)..(end / 8 * 8).max(start.next_multiple_of(8).min(end));
    map[(whole.start / 8) as usize..(whole.end / 8) as usize].fill(if value { u8::MAX } else { 0 });
    for at in (start..whole.start).chain(whole.end..end) {
        let (byte, bit) = (&mut map[(at / 8) as usize], 1 << (at % 8));
        *byte = if value { *byte | bit } else { *byte & !bit };
    }
}

pub fn distance(from: u64, to: u64) -> Result<i32, OutOfReach> {
    i32::try_from(to.wrapping_sub(from) as i64).map_err(|_| OutOfReach)
}

//! Where each unit's copy lies in a shadow, and where a shadow may lie in a process.
//!
//! An instruction of the original may start at any byte of a door's displacement, and that byte must then be a
//! [trap](super::traps). Two things see to that:
//!
//! - **Ramps** make it certain. Each long jump at home has five bytes of the shadow to itself, all at one distance whose
//!   every byte is a trap. A door whose own displacement will not do leads there, and a second jump to the copy.
//! - **Lanes** spare most doors that second jump. The bytes 0x3e to 0x4f are all prefixes or traps, so a copy has 4.5 KiB
//!   in which to drift from its original while the second byte of its doors stays harmless. Copies are longer than their
//!   originals, so they are dealt out to several lanes, each as long as the module's code and a multiple of 64 KiB from it.
//!
//! A shadow holds its routines, the ramps, the lanes and then its table.

use super::CACHE_LINE;
use super::emit::Emitted;
use super::patches::{Door, LONG_JUMP};
use super::traps::{FILLER, INDIRECT_OPCODE, INVALID_OPCODES, is_trap};
use crate::batch::Batch;
use crate::link::{PAGE, text_span};
use crate::moved::Copies;
use rayon::prelude::*;
use std::ops::Range;
use tallyprof_binary::CodeFacts;

/// What the third byte of a displacement counts.
const ROW: u64 = 1 << 16;
/// The low half of the displacement of every ramp.
const RAMP_DISTANCE: u64 = u16::from_le_bytes([FILLER; 2]) as u64;
/// The low halves of displacements that are harmless.
pub(super) const WINDOW: Range<u64> = 0x3e00..0x5000;
/// Offsets in the shadow count from the page of the first ramp.
const FIRST_PAGE: u64 = RAMP_DISTANCE / PAGE * PAGE;
const MOST_LANES: usize = 4;
/// With more code than this, lanes would take too much of what a displacement can reach.
const LARGEST_TEXT_IN_LANES: u64 = 32 << 20;
/// The third byte of the ramps' displacement that has most harmless values above it.
pub(super) const USUAL_ROW: u8 = 0x3f;
/// The lowest that still lies within the 4 MiB below a module at a fixed address.
const ROW_JUST_BELOW: u8 = 0xce;

/// An address at which a shadow may start.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    pub address: u64,
    /// How many of its lanes most doors would reach only by a ramp.
    pub slow_lanes: usize,
}

#[derive(Default)]
pub(crate) struct Arrangement {
    /// The page on which the module's code starts.
    pub origin: u64,
    /// The offset that is to the shadow what `origin` is to the file. The routines lie before it.
    pub head: u64,
    /// How many rows after the ramps each lane starts.
    lane_rows: Vec<u64>,
    ramps_end: u64,
    /// Where the room for copies ends.
    pub end: u64,
}

/// Copies in the order of their originals.
#[derive(Default)]
struct Lane {
    units: Vec<(u32, u64)>,
    end: u64,
}

/// What a unit's doors ask of the place of its copy.
pub(super) struct Wish {
    /// The places in a lane at which they are all in the window, or as many as can be.
    pub places: Range<u64>,
    entry_door: Option<Door>,
}

impl Arrangement {
    pub fn without_lanes(facts: &CodeFacts, routines: u64) -> Self {
        let text = text_span(facts);
        let mut new =
            Self { origin: text.start / PAGE * PAGE, head: routines.next_multiple_of(PAGE), ..Self::default() };
        new.ramps_end = new.ramp_of(text.end);
        new.end = new.ramps_end;
        new
    }

    /// For the copies of a whole module, which it gives their offsets. `table` is the size of what follows them.
    ///
    /// `None` if the shadow would be too large for a displacement.
    pub fn of(facts: &CodeFacts, copies: &Copies, routines: u64, table: u64) -> Option<(Self, Vec<u32>)> {
        let origin = Self::without_lanes(facts, routines).origin;
        let arrange = |lanes: &[Lane], first_row: u8| {
            let (mut arrangement, mut offsets) = (Self::without_lanes(facts, routines), vec![0; copies.emitted.len()]);
            for lane in lanes {
                let start = arrangement.add_lane(lane.end, first_row)?;
                lane.units.iter().for_each(|&(unit, place)| offsets[unit as usize] = (start + place) as u32);
            }
            Some((arrangement, offsets))
        };
        let lanes = deal(&copies.batch, &copies.emitted, origin, most_lanes(facts));
        if !facts.fixed_address {
            return arrange(&lanes, USUAL_ROW);
        }
        // Such a module has its heap above it, and little room below.
        let room_below = (0x100 - u64::from(ROW_JUST_BELOW) - 1) * ROW;
        let fits_below = |(it, _): &(Self, _)| it.end + table + (origin - facts.extent.start.min(origin)) < room_below;
        match arrange(&lanes, ROW_JUST_BELOW).filter(fits_below) {
            Some(arranged) => Some(arranged),
            None if facts.extent.end > 1 << 30 => arrange(&deal(&copies.batch, &copies.emitted, origin, 1), USUAL_ROW),
            None => arrange(&lanes, USUAL_ROW),
        }
    }

    /// Returns where it starts.
    pub fn add_lane(&mut self, length: u64, first_row: u8) -> Option<u64> {
        let is_harmless = |rows: &u64| is_trap(&[first_row.wrapping_add(*rows as u8), FILLER]);
        let rows = ((self.end - self.head).div_ceil(ROW)..).find(is_harmless)?;
        self.lane_rows.push(rows);
        self.end = self.head + rows * ROW;
        self.add_yard(length).map(|lane| lane.start)
    }

    /// Room for copies whose doors must use their ramps.
    pub fn add_yard(&mut self, length: u64) -> Option<Range<u64>> {
        self.end += length;
        i32::try_from(self.end).is_ok().then_some(self.end - length..self.end)
    }

    /// The offset of the ramp for a long jump at this address of the file.
    pub fn ramp_of(&self, long_jump: u64) -> u64 {
        self.head + (long_jump - self.origin) + LONG_JUMP + (RAMP_DISTANCE - FIRST_PAGE)
    }

    /// The other way round.
    pub fn long_jump_to(&self, ramp: u64) -> Option<u64> {
        Some(self.origin + ramp.checked_sub(self.ramp_of(self.origin)).filter(|_| ramp < self.ramps_end)?)
    }

    /// Every base that makes traps of the ramps' displacement, for a module loaded with this bias.
    pub fn bases(&self, bias: u64) -> impl Iterator<Item = Base> {
        let tops = INVALID_OPCODES.into_iter().chain([INDIRECT_OPCODE]);
        let high_halves = tops.flat_map(|top| INVALID_OPCODES.map(|row| i16::from_le_bytes([row, top])));
        high_halves.filter_map(move |rows| {
            let displacement = i64::from(rows) * ROW as i64 + FIRST_PAGE as i64 - self.head as i64;
            let is_slow = |&&lane_rows: &&u64| {
                let [row, top] = rows.wrapping_add(lane_rows as i16).to_le_bytes();
                !(is_trap(&[row, top, FILLER]) && is_trap(&[top, FILLER]))
            };
            let address = self.origin.wrapping_add(bias).checked_add_signed(displacement)?;
            Some(Base { address, slow_lanes: self.lane_rows.iter().filter(is_slow).count() })
        })
    }
}

pub(super) fn most_lanes(facts: &CodeFacts) -> usize {
    let text = text_span(facts);
    if text.end - text.start > LARGEST_TEXT_IN_LANES { 1 } else { MOST_LANES }
}

/// Gives each copy to the first lane that has room for it in the window, and else to the one that is least ahead.
fn deal(batch: &Batch, copies: &[Emitted], origin: u64, most_lanes: usize) -> Vec<Lane> {
    let moved = (0..copies.len()).into_par_iter().filter(|&unit| batch.is_moved(unit));
    let wishes: Vec<_> = moved.map(|unit| (unit, Wish::of(batch, unit, &copies[unit], origin))).collect();
    let mut lanes: Vec<Lane> = (0..most_lanes).map(|_| Lane::default()).collect();
    for (unit, wish) in wishes {
        let lateness = |lane: &&mut Lane| lane.end.saturating_sub(wish.places.end);
        let Some(lane) = lanes.iter_mut().min_by_key(lateness) else { break };
        let place = wish.place_from(lane.end.max(wish.places.start), &copies[unit], origin);
        lane.units.push((unit as u32, place));
        lane.end = place + copies[unit].code.bytes.len() as u64;
    }
    lanes.retain(|lane| !lane.units.is_empty());
    lanes
}

/// The low half of a door's displacement, if the code that it leads to were at this place in a lane.
fn displacement(door: &Door, origin: u64, place: u64) -> i64 {
    (FIRST_PAGE + place) as i64 - (door.long_jump + LONG_JUMP - origin) as i64
}

impl Wish {
    /// Cold parts lie too far away to have a say.
    pub fn of(batch: &Batch, unit: usize, copy: &Emitted, origin: u64) -> Self {
        let main = &batch.unit(unit).ranges[0];
        let doors = batch.patches.doors_in(main).iter().filter(|door| door.is_open() && door.has_trap_in_low_half());
        let drifts =
            doors.clone().filter_map(|door| Some(displacement(door, origin, copy.arrival(door.address)?.into())));
        let at_entry = FIRST_PAGE as i64 - (main.start + LONG_JUMP - origin) as i64;
        let (least, most) = drifts.fold((at_entry, at_entry), |(least, most), it| (least.min(it), most.max(it)));
        let first = (WINDOW.start as i64 - least).max(0) as u64;
        // The copy may yet move up by its alignment.
        let last = (WINDOW.end as i64 - most - i64::from(CACHE_LINE)).max(0) as u64;
        Self { places: first..last.max(first), entry_door: doors.copied().next().filter(|it| it.address == main.start) }
    }

    /// The next aligned place, or one that is less so but makes a trap of the lowest byte of the entry's door.
    pub fn place_from(&self, lowest: u64, copy: &Emitted, origin: u64) -> u64 {
        const USUAL_ALIGNMENT: u64 = 16;
        let alignment = if copy.code.aligned { CACHE_LINE.into() } else { USUAL_ALIGNMENT };
        let aligned = lowest.next_multiple_of(alignment);
        let Some(door) = self.entry_door.as_ref().filter(|_| !copy.code.aligned) else { return aligned };
        let suits = |&place: &u64| {
            let [low, high, ..] = displacement(door, origin, place).to_le_bytes();
            door.traps_with(i32::from_le_bytes([low, high, FILLER, FILLER]))
        };
        // Its words of data must not straddle cache lines.
        let step = if copy.code.data_size > 0 { size_of::<u64>() } else { 1 };
        (aligned..aligned + u64::from(CACHE_LINE)).step_by(step).find(suits).unwrap_or(aligned)
    }
}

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
use crate::link::{PAGE, text_span};
use crate::module::Module;
use rayon::prelude::*;
use std::ops::Range;
use tallyprof_binary::CodeFacts;

/// What the third byte of a displacement counts.
const ROW: u64 = 1 << 16;
/// The low half of the displacement of every ramp.
const RAMP_DISTANCE: u64 = u16::from_le_bytes([FILLER; 2]) as u64;
/// The low halves of displacements that are harmless.
const WINDOW: Range<u64> = 0x3e00..0x5000;
/// Offsets in the shadow count from the page of the first ramp.
const FIRST_PAGE: u64 = RAMP_DISTANCE / PAGE * PAGE;
const MOST_LANES: usize = 4;
/// With more code than this, lanes would take too much of what a displacement can reach.
const LARGEST_TEXT_IN_LANES: u64 = 32 << 20;
/// The third byte of the ramps' displacement that has most harmless values above it.
const USUAL_ROW: u8 = 0x3f;
/// The lowest that still lies within the 4 MiB below a module at a fixed address.
const ROW_JUST_BELOW: u8 = 0xce;

/// An address at which a shadow may start.
#[derive(Clone, Copy, Debug)]
pub struct Base {
    pub address: u64,
    /// How many of its lanes most doors would reach only by a ramp.
    pub slow_lanes: usize,
}

pub(crate) struct Arrangement {
    /// The page on which the module's code starts.
    origin: u64,
    /// The offset that is to the shadow what `origin` is to the file. The routines lie before it.
    head: u64,
    /// How many rows after the ramps each lane starts.
    lane_rows: Vec<u64>,
    /// Where each unit's copy starts.
    pub offsets: Vec<u32>,
    /// The units that move, by their offsets.
    pub order: Vec<u32>,
    /// Where the last copy ends.
    pub end: u64,
}

/// Copies in the order of their originals.
#[derive(Default)]
struct Lane {
    units: Vec<(u32, u64)>,
    end: u64,
}

/// What a unit's doors ask of the place of its copy.
struct Wish {
    /// The places in a lane at which they are all in the window, or as many as can be.
    places: Range<u64>,
    entry_door: Option<Door>,
}

impl Arrangement {
    /// `None` if the shadow would be too large for a displacement. `table` is the size of what follows the copies.
    pub fn of(facts: &CodeFacts, module: &Module, copies: &[Emitted], routines: u64, table: u64) -> Option<Self> {
        let text = text_span(facts);
        let (origin, head) = (text.start / PAGE * PAGE, routines.next_multiple_of(PAGE));
        let arrange = |lanes: &[Lane], first_row: u8| {
            let (offsets, order) = (vec![0; copies.len()], Vec::new());
            let mut arrangement = Self { origin, head, lane_rows: Vec::new(), offsets, order, end: 0 };
            arrangement.end = arrangement.ramp_of(text.end);
            lanes.iter().try_for_each(|lane| arrangement.add(lane, first_row))?;
            Some(arrangement)
        };
        let most_lanes = if text.end - text.start > LARGEST_TEXT_IN_LANES { 1 } else { MOST_LANES };
        let lanes = deal(module, copies, origin, most_lanes);
        if !facts.fixed_address {
            return arrange(&lanes, USUAL_ROW);
        }
        // Such a module has its heap above it, and little room below.
        let room_below = (0x100 - u64::from(ROW_JUST_BELOW) - 1) * ROW;
        let fits_below = |it: &Self| it.end + table + (origin - facts.extent.start.min(origin)) < room_below;
        match arrange(&lanes, ROW_JUST_BELOW).filter(fits_below) {
            Some(arrangement) => Some(arrangement),
            None if facts.extent.end > 1 << 30 => arrange(&deal(module, copies, origin, 1), USUAL_ROW),
            None => arrange(&lanes, USUAL_ROW),
        }
    }

    fn add(&mut self, lane: &Lane, first_row: u8) -> Option<()> {
        let is_harmless = |rows: &u64| is_trap(&[first_row.wrapping_add(*rows as u8), FILLER]);
        let rows = ((self.end - self.head).div_ceil(ROW)..).find(is_harmless)?;
        let start = self.head + rows * ROW;
        self.lane_rows.push(rows);
        self.end = start + lane.end;
        i32::try_from(self.end).ok()?;
        for &(unit, place) in &lane.units {
            self.offsets[unit as usize] = (start + place) as u32;
            self.order.push(unit);
        }
        Some(())
    }

    /// The offset of the ramp for a long jump at this address of the file.
    pub fn ramp_of(&self, long_jump: u64) -> u64 {
        self.head + (long_jump - self.origin) + LONG_JUMP + (RAMP_DISTANCE - FIRST_PAGE)
    }

    /// The other way round.
    pub fn long_jump_to(&self, ramp: u64) -> Option<u64> {
        let is_before_lanes = self.lane_rows.first().is_none_or(|rows| ramp < self.head + rows * ROW);
        Some(self.origin + ramp.checked_sub(self.ramp_of(self.origin)).filter(|_| is_before_lanes)?)
    }

    /// The moved unit whose copy is the last to start at or before this offset.
    pub fn unit_before(&self, offset: u32) -> Option<usize> {
        let before = self.order.partition_point(|&unit| self.offsets[unit as usize] <= offset);
        Some(*self.order[..before].last()? as usize)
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

/// Gives each copy to the first lane that has room for it in the window, and else to the one that is least ahead.
fn deal(module: &Module, copies: &[Emitted], origin: u64, most_lanes: usize) -> Vec<Lane> {
    let moved = (0..copies.len()).into_par_iter().filter(|&unit| module.is_moved(unit));
    let wishes: Vec<_> = moved.map(|unit| (unit, Wish::of(module, unit, &copies[unit], origin))).collect();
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
    fn of(module: &Module, unit: usize, copy: &Emitted, origin: u64) -> Self {
        let main = &module.units[unit].ranges[0];
        let doors = module.patches.doors_in(main).iter().filter(|door| door.is_open() && door.has_trap_in_low_half());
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
    fn place_from(&self, lowest: u64, copy: &Emitted, origin: u64) -> u64 {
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

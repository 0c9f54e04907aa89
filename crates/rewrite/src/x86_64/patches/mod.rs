//! What the original code becomes: doors and calls, among dead bytes that are [traps](super::traps).

mod fit;
mod space;
mod write;

pub use write::HomePatches;

use super::decode::Source;
use crate::batch::Batch;
use crate::instruction::Flow;
use crate::survey::{CallSite, Survey};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

pub const LONG_JUMP: u64 = 5;
pub const SHORT_JUMP: u64 = 2;
const LONG_OPCODE: u8 = 0xe9;
pub const SHORT_OPCODE: u8 = 0xeb;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// To a closed function, with no detour.
    InCopy,
    /// By a call that ends where the original did.
    Home,
    /// By the two-byte `call rax`, which leaves room for the door before it.
    Short,
    /// By pushing the return address and jumping, which the processor mispredicts.
    Emulated,
}

#[derive(Clone, Copy)]
pub struct HomeCall {
    pub site: CallSite,
    pub form: CallForm,
    pub unit: u32,
}

impl HomeCall {
    pub fn end(&self) -> u64 {
        self.site.address + u64::from(self.site.length)
    }

    /// The bytes of home that it needs.
    pub fn bytes(&self) -> Range<u64> {
        let length = match self.form {
            CallForm::InCopy | CallForm::Emulated => 0,
            CallForm::Short => 2,
            CallForm::Home if self.site.flow == Flow::Call => 5,
            CallForm::Home => self.site.length.into(),
        };
        self.end() - length..self.end()
    }

    /// Takes a form that needs no byte before `address`.
    fn shorten_to_free(&mut self, address: u64) {
        for shorter in [CallForm::Short, CallForm::Emulated] {
            if !self.bytes().is_empty() && self.bytes().start < address {
                self.form = shorter;
            }
        }
    }
}

/// What becomes of a door that finds no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Its unit stays as it is.
    #[default]
    Required,
    /// A trap stands in for it, since only the recorder or uncounted code sends a thread there.
    Wanted,
    /// Nothing is known to come by it: it follows a call that never returns, or is an entry that only copies call.
    Spare,
}

#[derive(Clone, Copy, Default)]
pub struct Door {
    pub address: u64,
    pub unit: u32,
    /// 1, 2 or 5 bytes. A one-byte jump borrows the next byte as its displacement.
    size: u8,
    /// Gives the one-byte door before it a displacement that suits.
    prefix: Option<u8>,
    need: Need,
    /// A bit for each byte of the long jump's displacement at which an instruction of the original starts.
    starts: u8,
    /// Stands for the byte after the long jump, in judging those traps.
    follower: u8,
    /// Where the long jump stands; 0 for a door that found no room.
    pub long_jump: u64,
    /// A second short jump on the way there, or 0.
    relay: u64,
}

/// Neighbouring code within one section. No patch reaches beyond it, so each is planned and written on its own.
#[derive(Default)]
pub struct Region {
    pub doors: Vec<Door>,
    pub calls: Vec<HomeCall>,
    /// What is overwritten: moved code and the padding around it. Never empty.
    pub dead: Vec<Range<u64>>,
    /// Short jumps that stay at home, in order; see [`Decision::kept_jumps`](crate::module::Decision::kept_jumps).
    pub kept_jumps: Vec<u64>,
    /// Found when it is first written, and the same for every process.
    destinations: OnceLock<write::Destinations>,
}

impl Region {
    pub fn span(&self) -> Range<u64> {
        self.dead.first().map_or(0, |run| run.start)..self.dead.last().map_or(0, |run| run.end)
    }
}

/// A range of a moved unit.
struct Part {
    code: Range<u64>,
    /// With the padding that belongs to it.
    dead: Range<u64>,
    unit: u32,
}

#[derive(Default)]
pub struct Patches {
    /// In address order.
    pub regions: Vec<Region>,
    ends: Vec<u64>,
}

impl Patches {
    /// Fails with the doors that have no room.
    pub fn plan(
        source: Source,
        batch: &Batch,
        surveys: &[Survey],
        used_gaps: &BTreeSet<u64>,
    ) -> Result<Self, Vec<Door>> {
        let parts = moved_parts(batch, used_gaps);
        let fit = |parts: &[Part]| Region::fit(source, batch, surveys, parts);
        let least = if parts.len() < 2 * crate::LEAST_PARALLEL { usize::MAX } else { 1 };
        let (regions, crowded): (Vec<Region>, Vec<Vec<Door>>) =
            split(source, &parts).into_par_iter().with_min_len(least).map(fit).unzip();
        let (ends, crowded) = (regions.iter().map(|region| region.span().end).collect(), crowded.concat());
        if crowded.is_empty() { Ok(Self { regions, ends }) } else { Err(crowded) }
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        self.regions.get(self.ends.partition_point(|&end| end <= address))
    }

    pub fn is_dead(&self, address: u64) -> bool {
        let runs = self.region_at(address).map_or(&[][..], |region| &region.dead);
        runs.get(runs.partition_point(|run| run.end <= address)).is_some_and(|run| run.contains(&address))
    }

    /// The calls that lie in `range`.
    pub fn calls_in(&self, range: &Range<u64>) -> &[HomeCall] {
        let calls = self.region_at(range.start).map_or(&[][..], |region| &region.calls);
        let after = &calls[calls.partition_point(|call| call.end() <= range.start)..];
        &after[..after.iter().take_while(|call| call.end() <= range.end).count()]
    }

    /// The doors that start in `range`, which is a part of a unit.
    pub fn doors_in(&self, range: &Range<u64>) -> &[Door] {
        let doors = self.region_at(range.start).map_or(&[][..], |region| &region.doors);
        let from = |address| doors.partition_point(|door| door.address < address);
        &doors[from(range.start)..from(range.end)]
    }

    pub fn call_ending_after(&self, address: u64) -> Option<&HomeCall> {
        let calls = &self.region_at(address)?.calls;
        calls.get(calls.partition_point(|call| call.end() <= address))
    }

    /// The call whose instruction at home starts here.
    pub fn call_at(&self, address: u64) -> Option<&HomeCall> {
        self.call_ending_after(address).filter(|call| call.bytes().start == address)
    }

    /// The door that has one of its jumps here.
    pub fn door_through(&self, address: u64) -> Option<&Door> {
        let doors = &self.region_at(address)?.doors;
        let near = &doors[doors.partition_point(|door| door.address + 512 < address)..];
        let mut near = near.iter().take_while(|door| door.address <= address + 512).filter(|door| door.is_open());
        near.find(|door| [door.address, door.first_jump(), door.relay, door.long_jump].contains(&address))
    }
}

/// What looks like padding is none if the program refers to it.
fn moved_parts(batch: &Batch, used_gaps: &BTreeSet<u64>) -> Vec<Part> {
    let part = |(code, unit): (Range<u64>, u32)| {
        let [before, after] =
            batch.outline.padding_around(&code).map(|gap| used_gaps.range(gap.clone()).next().is_none().then_some(gap));
        Part { dead: before.map_or(code.start, |gap| gap.start)..after.map_or(code.end, |gap| gap.end), code, unit }
    };
    batch.ranges().into_iter().filter(|&(_, unit)| batch.is_moved(unit as usize)).map(part).collect()
}

/// Regions end where neither side is likely to want the other's bytes.
fn split<'a>(source: Source, parts: &'a [Part]) -> Vec<&'a [Part]> {
    const SIZE: u64 = 128 << 10;
    const ROOMY: u64 = 256;
    let is_roomy = |part: &Part| part.code.end - part.code.start >= ROOMY;
    let mut start = None;
    let belong_together = |before: &Part, after: &Part| {
        let mut sections = source.facts.text.iter();
        // Sections that only alignment divides are mapped as one.
        let is_apart = before.dead.end + ROOMY < after.dead.start
            || (before.dead.end < after.dead.start
                && sections.any(|text| (before.code.end..=after.code.start).contains(&text.start)));
        let is_full = before.code.end - *start.get_or_insert(before.code.start) >= SIZE;
        let is_border =
            is_full && is_roomy(before) && is_roomy(after) && before.dead.end >= before.code.end + LONG_JUMP;
        start.take_if(|_| is_apart || is_border).is_none()
    };
    parts.chunk_by(belong_together).collect()
}

impl Door {
    fn first_jump(&self) -> u64 {
        self.address + u64::from(self.prefix.is_some())
    }

    /// Otherwise it is a trap.
    pub fn is_open(&self) -> bool {
        self.long_jump != 0
    }

    /// Whether an instruction starts in the low two bytes of its displacement.
    pub fn has_trap_in_low_half(&self) -> bool {
        self.starts & 0b11 != 0
    }
}

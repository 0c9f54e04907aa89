//! Finds the units that must be surveyed in a module of which only a few, with probes, will move.
//!
//! Code that names a place does so by four bytes, or by one if it is a neighbour. Looking at every four bytes of the
//! module for such a name takes a small part of the time that decoding it would.

use crate::outline::UnitId;
use crate::plan::Detail;
use crate::shadow::Shadow;
use crate::survey::Survey;
use rustc_hash::FxHashSet;
use std::ops::Range;

const CALL: u8 = 0xe8;
/// An instruction's displacement counts from its end, which an immediate can put this much later.
const LONGEST_IMMEDIATE: u64 = 4;

/// A survey for each unit, of which those that cannot concern a probed one are empty. `None` if all are needed.
pub fn surveys(shadow: &Shadow) -> Option<Vec<Survey>> {
    let (outline, plan) = (&*shadow.outline, &shadow.plan);
    let probed: Option<Vec<Vec<u64>>> = plan.probes.iter().map(|probes| probes.only_in()).collect();
    let probed = probed.filter(|lists| plan.detail == Detail::Nothing && !lists.is_empty())?;
    let mut surveys: Vec<Survey> = outline.units.iter().map(|_| Survey::default()).collect();
    let mut surveyed = FxHashSet::default();
    let mut survey = |mut ids: Vec<UnitId>, surveys: &mut [Survey]| {
        ids.retain(|&id| surveyed.insert(id));
        ids.iter().zip(Survey::of_all(shadow, &ids)).for_each(|(&id, survey)| surveys[id as usize] = survey);
    };

    // Units of which one jumps into the middle of the other may be parts of one function, and move together.
    let mut moving = FxHashSet::default();
    let mut wave: Vec<UnitId> = probed.into_iter().flatten().filter_map(|address| outline.unit_at(address)).collect();
    let mut others = Vec::new();
    while !wave.is_empty() {
        wave.retain(|&id| moving.insert(id));
        survey(wave.clone(), &mut surveys);
        let mut near = naming(shadow, &wave);
        near.extend(wave.iter().flat_map(|&id| outline.neighbours(id)));
        survey(near.clone(), &mut surveys);
        let entered = |id: UnitId| {
            let inner = surveys[id as usize].jumps_out.iter().filter(|&&target| !outline.is_entry(target));
            inner.filter_map(|&target| outline.unit_at(target))
        };
        others.extend(wave.iter().flat_map(|&id| &surveys[id as usize].callees));
        near.retain(|&id| entered(id).any(|other| moving.contains(&other)));
        wave = wave.iter().flat_map(|&id| entered(id)).chain(near).filter(|id| !moving.contains(id)).collect();
    }
    survey(others, &mut surveys);
    Some(surveys)
}

/// The units that may name a place in one of `named`, other than by an ordinary call.
fn naming(shadow: &Shadow, named: &[UnitId]) -> Vec<UnitId> {
    let (outline, source) = (&*shadow.outline, shadow.source());
    let ranges = named.iter().flat_map(|&id| &outline.unit(id).ranges);
    let places = Places::of(ranges.map(|range| range.start.saturating_sub(LONGEST_IMMEDIATE)..range.end).collect());
    let mut found = Vec::new();
    for text in &shadow.facts.text {
        for (at, &[before, a, b, c, d]) in (text.start..).zip(source.bytes(text).array_windows()) {
            let (end, number) = (at + 5, i32::from_le_bytes([a, b, c, d]));
            let target = end.wrapping_add_signed(number.into());
            let is_plain_call = || before == CALL && outline.is_entry(target) && !source.starts_by_reading_flags(end);
            if (places.has(target) && !is_plain_call()) || (shadow.facts.fixed_address && places.has(number as u64)) {
                found.extend(outline.unit_at(at));
            }
        }
    }
    found
}

/// A set of addresses that lie fairly close together.
struct Places {
    first: u64,
    bits: Vec<u64>,
}

impl Places {
    fn of(ranges: Vec<Range<u64>>) -> Self {
        let first = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let mut bits = vec![0; (end - first).div_ceil(64) as usize];
        ranges.into_iter().flatten().for_each(|at| bits[((at - first) / 64) as usize] |= 1 << ((at - first) % 64));
        Self { first, bits }
    }

    fn has(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.first);
        self.bits.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }
}

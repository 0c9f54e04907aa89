//! Finds places for copies that come in no order, in a shadow that must have its size before any is known.
//!
//! A copy goes into a [lane](super::arrangement) if one has room where its doors wish for it, and otherwise into the
//! *yard* after the lanes, where copies lie as they come.

use super::CACHE_LINE;
use super::arrangement::{Arrangement, USUAL_ROW, WINDOW, Wish, most_lanes};
use super::emit::Emitted;
use crate::link::text_span;
use crate::moved::Copies;
use std::collections::BTreeMap;
use std::ops::Range;
use tallyprof_binary::CodeFacts;

/// Copies are about twice as long as their originals.
const YARD_PER_BYTE: u64 = 3;

struct Lane {
    start: u64,
    /// The start and end of each copy, from the lane's own start.
    taken: BTreeMap<u64, u64>,
}

pub struct Vacancies {
    origin: u64,
    lanes: Vec<Lane>,
    lane_length: u64,
    /// What is left of it.
    yard: Range<u64>,
}

impl Vacancies {
    /// `None` if the shadow would be too large for a displacement.
    pub fn arrange(facts: &CodeFacts, routines: u64) -> Option<(Arrangement, Self)> {
        let (text, mut arrangement) = (text_span(facts), Arrangement::without_lanes(facts, routines));
        let (origin, size) = (arrangement.origin, text.end - arrangement.origin);
        let (lane_length, count) = (size + WINDOW.end, Some(most_lanes(facts)).filter(|&count| count > 1));
        let lane = |_| Some(Lane { start: arrangement.add_lane(lane_length, USUAL_ROW)?, taken: BTreeMap::new() });
        let lanes = (0..count.unwrap_or(0)).map(lane).collect::<Option<_>>()?;
        let yard = arrangement.add_yard(YARD_PER_BYTE * size)?;
        Some((arrangement, Self { origin, lanes, lane_length, yard }))
    }

    /// The offset in the shadow for each of the copies.
    pub fn fill(&mut self, copies: &Copies) -> Option<Vec<u32>> {
        let place = |(unit, copy): (usize, &Emitted)| {
            if !copies.batch.is_moved(unit) {
                return Some(0);
            }
            let wish = (!self.lanes.is_empty()).then(|| Wish::of(&copies.batch, unit, copy, self.origin));
            let offset = wish.and_then(|wish| self.place_in_lane(&wish, copy)).or_else(|| self.place_in_yard(copy))?;
            Some(offset as u32)
        };
        copies.emitted.iter().enumerate().map(place).collect()
    }

    fn place_in_lane(&mut self, wish: &Wish, copy: &Emitted) -> Option<u64> {
        let size = copy.code.bytes.len() as u64;
        for lane in &mut self.lanes {
            let mut lowest = wish.places.start;
            while lowest <= wish.places.end {
                let place = wish.place_from(lowest, copy, self.origin);
                match lane.taken.range(..place + size).next_back() {
                    Some((_, &end)) if end > place => lowest = end,
                    _ if place + size > self.lane_length => break,
                    _ => {
                        lane.taken.insert(place, place + size);
                        return Some(lane.start + place);
                    }
                }
            }
        }
        None
    }

    fn place_in_yard(&mut self, copy: &Emitted) -> Option<u64> {
        let place = self.yard.start.next_multiple_of(if copy.code.aligned { CACHE_LINE.into() } else { 16 });
        self.yard.start = Some(place + copy.code.bytes.len() as u64).filter(|&end| end <= self.yard.end)?;
        Some(place)
    }
}

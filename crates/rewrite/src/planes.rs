//! Finds room in the [dispatch table](crate::x86_64::dispatch) for the targets of indirect jumps.
//!
//! A *plane* holds a target's entry at the target's own offset, so close targets need several. The planes are one
//! array, each shifted against the last, and fill each other's holes.

use crate::batch::Batch;
use crate::link::{PAGE, text_span};
use crate::outline::UnitId;
use crate::survey::Survey;
use std::collections::BTreeSet;
use tallyprof_binary::CodeFacts;

/// The bytes of a target in its plane: the address of its copy, and then its place among its unit's targets.
pub const PLANE_ENTRY: u64 = 8 + 2;
/// Enough for a target at every byte.
const PLANES: u8 = PLANE_ENTRY as u8;
/// No function is likely to be dense with targets for longer than this.
const LONGEST_SHIFT: u64 = 256 << 10;

pub struct Planes {
    shift: u64,
    /// Where the entries start.
    taken: BTreeSet<u64>,
}

/// Of the map that names each target's plane, and of each plane.
pub fn plane_size(facts: &CodeFacts) -> u64 {
    let text = text_span(facts);
    (text.end - text.start + PLANE_ENTRY).next_multiple_of(PAGE)
}

/// From the start of that map, which is plane 0, to the start of this one.
pub fn plane_offset(facts: &CodeFacts, plane: u8) -> u64 {
    let size = plane_size(facts);
    plane.checked_sub(1).map_or(0, |shifts| size + u64::from(shifts) * size.min(LONGEST_SHIFT))
}

/// What that map holds for a target. It differs between nearby units, as one's arms mean nothing to another's jump.
pub fn plane_name(unit: UnitId, plane: u8) -> u8 {
    (unit % u32::from(u8::MAX / PLANES)) as u8 * PLANES + plane
}

pub fn size_of_all(facts: &CodeFacts) -> u64 {
    plane_offset(facts, PLANES) + plane_size(facts)
}

impl Planes {
    pub fn new(facts: &CodeFacts) -> Self {
        Self { shift: plane_size(facts).min(LONGEST_SHIFT), taken: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    /// A target that finds no room gets plane 0, and a jump to it goes through the recorder.
    pub fn assign(&mut self, batch: &mut Batch, surveys: &[Survey]) {
        for (unit, survey) in surveys.iter().enumerate().filter(|(_, survey)| !survey.targets.is_empty()) {
            if batch.is_moved(unit) {
                let mut targets = survey.targets.clone();
                // A jump to the entry is a tail call, which takes the slow way.
                targets.retain(|&address| address != batch.unit(unit).entry());
                targets.sort_unstable();
                targets.dedup();
                batch.decisions[unit].targets = targets.into_iter().map(|it| (it, self.take(it))).collect();
            }
        }
    }

    fn take(&mut self, address: u64) -> u8 {
        let mut places = (1..=PLANES).map(|plane| (plane, address + u64::from(plane) * self.shift));
        let is_free = |place: u64| self.taken.range(place + 1 - PLANE_ENTRY..place + PLANE_ENTRY).next().is_none();
        let Some((plane, place)) = places.find(|&(_, place)| is_free(place)) else { return 0 };
        self.taken.insert(place);
        plane
    }
}

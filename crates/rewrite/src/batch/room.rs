//! Plans the patches, giving up on units until every door that is required has room.

use super::Batch;
use crate::outline::UnitId;
use crate::survey::Survey;
use crate::x86_64::decode::Source;
use crate::x86_64::patches::{Door, Patches, SHORT_JUMP, SHORT_OPCODE};
use std::collections::BTreeSet;

const NO_ROOM: &str = "it is too small or too dense to hold a jump to its copy";

impl Batch {
    /// A unit that stays changes what its callers, callees and sharers need, so each round starts from those.
    pub(super) fn plan_patches(
        &mut self,
        source: Source,
        surveys: &[Survey],
        sharers: &[(usize, usize)],
        used_gaps: &BTreeSet<u64>,
        may_close: &[bool],
    ) {
        loop {
            self.leave_sharers(sharers, surveys);
            self.note_callees_of_staying(surveys);
            self.close(surveys, may_close);
            match Patches::plan(source, self, surveys, used_gaps) {
                Ok(patches) => return self.patches = patches,
                Err(crowded) => self.make_room(source, &crowded),
            }
        }
    }

    /// The units that stay for want of room.
    pub fn crowded(&self) -> impl Iterator<Item = UnitId> {
        let units = self.ids.iter().zip(&self.decisions);
        units.filter(|(_, decision)| decision.hazard == Some(NO_ROOM)).map(|(&id, _)| id)
    }

    fn make_room(&mut self, source: Source, crowded: &[Door]) {
        let helped: BTreeSet<u32> =
            crowded.iter().filter(|door| self.keep_jumps_near(source, door)).map(|door| door.unit).collect();
        for door in crowded.iter().filter(|door| !helped.contains(&door.unit)) {
            self.decisions[door.unit as usize].hazard = Some(NO_ROOM);
        }
    }

    /// Lets a row of landing pads share the doors that they jump to. Returns whether there were any more to do so.
    fn keep_jumps_near(&mut self, source: Source, door: &Door) -> bool {
        const NEARBY: u64 = 256;
        let (unit, decision) =
            (self.outline.unit(self.ids[door.unit as usize]), &mut self.decisions[door.unit as usize]);
        let is_inner = |address: u64| unit.contains(address) && address != unit.entry();
        let pads = &source.facts.landing_pads;
        let from = |address| pads.partition_point(|&pad| pad < address);
        let before = decision.kept_jumps.len();
        for &pad in &pads[from(door.address.saturating_sub(NEARBY))..from(door.address + NEARBY)] {
            let &[SHORT_OPCODE, distance, ..] = source.bytes_from(pad) else { continue };
            let target = (pad + SHORT_JUMP).wrapping_add_signed((distance as i8).into());
            if is_inner(pad) && is_inner(target) {
                decision.kept_jumps.insert(pad, target);
                if let Err(place) = decision.side_doors.binary_search(&target) {
                    decision.side_doors.insert(place, target);
                }
            }
        }
        decision.kept_jumps.len() > before
    }
}

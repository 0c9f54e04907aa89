//! Where control can enter a unit other than by its entry.

use super::Module;
use crate::survey::{ADDRESS_TAKEN, SPLIT_INSTRUCTION, Survey};
use crate::x86_64::decode::Source;
use rayon::prelude::*;

const SHARES_CODE: &str = "it shares code with an uncounted function, whose indirect jumps may land anywhere in it";

impl Module {
    /// Gives a door to every place that other code can reach. Returns such places that lie between units.
    pub(super) fn find_ways_in(&mut self, source: Source, surveys: &mut [Survey], strays: &[Survey]) -> Vec<u64> {
        let facts = source.facts;
        let mut between = Vec::new();
        // A way in is certain if sound code names it. Bytes that may be data give only hints.
        let mut ways_in: Vec<(u64, bool)> =
            facts.landing_pads.iter().chain(&facts.labels).map(|&at| (at, true)).collect();
        for (index, survey) in surveys.iter().chain(strays).enumerate() {
            let certain = index < surveys.len() && survey.hazard.is_none();
            let named = survey.other_destinations.iter().chain(&survey.unreached_parts);
            ways_in.extend(named.map(|&at| (at, certain)));
            ways_in.extend(survey.foreign_targets.iter().map(|&at| (at, false)));
        }
        let inner: Vec<_> = ways_in
            .into_par_iter()
            .filter(|&(address, _)| !self.is_entry(address))
            .map(|(address, certain)| (address, certain, self.unit_at(address)))
            .filter(|&(address, ..)| source.in_text(address))
            .collect();
        for (address, certain, unit) in inner {
            match unit {
                None => between.push(address),
                Some(unit) if surveys[unit].starts_instruction(address) => {
                    self.decisions[unit].side_doors.push(address);
                }
                Some(_) if certain => self.forbid(address, SPLIT_INSTRUCTION),
                Some(_) => {}
            }
        }

        for &address in surveys.iter().chain(strays).filter(|survey| survey.is_sound()).flat_map(|it| &it.mentions) {
            match self.unit_at(address) {
                Some(_) => self.forbid(address, ADDRESS_TAKEN),
                None => between.push(address),
            }
        }
        for &(_, address) in &facts.pointers {
            if !source.in_text(address) || self.is_entry(address) {
                continue;
            }
            match self.unit_at(address) {
                Some(unit) if surveys[unit].is_label(address) => surveys[unit].targets.push(address),
                Some(_) => self.forbid(address, ADDRESS_TAKEN),
                None => between.push(address),
            }
        }
        for decision in &mut self.decisions {
            decision.side_doors.sort_unstable();
            decision.side_doors.dedup();
        }
        between
    }

    /// Pairs of units of which one jumps into the middle of the other, in both orders. They may be parts of one function.
    pub(super) fn sharers(&self, surveys: &[Survey]) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        for (unit, survey) in surveys.iter().enumerate().filter(|(_, survey)| survey.is_sound()) {
            let inner = survey.jumps_out.iter().filter(|&&target| !self.is_entry(target));
            let other = |&target: &u64| self.unit_at(target).filter(|&other| surveys[other].starts_instruction(target));
            pairs.extend(inner.filter_map(other).flat_map(|other| [(unit, other), (other, unit)]));
        }
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    }

    /// Nothing translates the indirect jumps of code that stays, so what they may lead to must stay too.
    pub(super) fn leave_sharers(&mut self, sharers: &[(usize, usize)], surveys: &[Survey]) {
        let mut staying: Vec<usize> =
            sharers.iter().map(|&(unit, _)| unit).filter(|&unit| !self.is_moved(unit)).collect();
        staying.dedup();
        while let Some(unit) = staying.pop() {
            let pairs =
                sharers[sharers.partition_point(|pair| pair.0 < unit)..].iter().take_while(|pair| pair.0 == unit);
            for &(_, other) in pairs.filter(|_| surveys[unit].has_indirect_jump) {
                if self.is_moved(other) {
                    self.decisions[other].hazard = Some(SHARES_CODE);
                    staying.push(other);
                }
            }
        }
    }
}

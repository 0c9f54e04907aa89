//! Where control can enter a unit other than by its entry.

use super::Batch;
use crate::instruction::Flow;
use crate::outline::within;
use crate::survey::{ADDRESS_TAKEN, DATA_AFTER_CALL, SPLIT_INSTRUCTION, Survey};
use crate::x86_64::decode::Source;
use crate::x86_64::return_address::{self, Use};
use rustc_hash::FxHashSet;

const SHARES_CODE: &str = "it shares code with an uncounted function, whose indirect jumps may land anywhere in it";

impl Batch {
    /// Gives a door to every place that other code can reach. Returns such places that lie between units.
    pub(super) fn find_ways_in(&mut self, source: Source, surveys: &mut [Survey], strays: &[Survey]) -> Vec<u64> {
        let mut between = Vec::new();
        for (index, survey) in surveys.iter().chain(strays).enumerate() {
            // A way in is certain if sound code names it. Bytes that may be data give only hints.
            let is_certain = index < surveys.len() && survey.hazard.is_none();
            let named = survey.other_destinations.iter().chain(&survey.side_entries).map(|&at| (at, is_certain));
            for (address, is_certain) in named.chain(survey.foreign_targets.iter().map(|&at| (at, false))) {
                match self.unit_at(address) {
                    Some(unit) => self.add_side_door(unit, &surveys[unit], address, is_certain),
                    None => between.extend(source.in_text(address).then_some(address)),
                }
            }
            for &address in survey.mentions.iter().filter(|_| survey.is_sound()) {
                match self.unit_at(address) {
                    Some(_) => self.forbid(address, ADDRESS_TAKEN),
                    None => between.push(address),
                }
            }
        }
        surveys.iter_mut().enumerate().for_each(|(unit, survey)| self.add_ways_from_file(source, unit, survey));
        for (decision, survey) in self.decisions.iter_mut().zip(surveys) {
            decision.labels = std::mem::take(&mut survey.labels);
            for doors in [&mut decision.side_doors, &mut decision.labels] {
                doors.sort_unstable();
                doors.dedup();
            }
        }
        between
    }

    fn add_side_door(&mut self, unit: usize, survey: &Survey, address: u64, is_certain: bool) {
        if address == self.unit(unit).entry() {
            return;
        }
        if survey.starts_instruction(address) {
            self.decisions[unit].side_doors.push(address);
        } else if is_certain {
            self.forbid(address, SPLIT_INSTRUCTION);
        }
    }

    /// Those that its exception tables, its symbols and its data tell of.
    fn add_ways_from_file(&mut self, source: Source, unit: usize, survey: &mut Survey) {
        let (facts, outline) = (source.facts, self.outline.clone());
        let original = outline.unit(self.ids[unit]);
        for range in &original.ranges {
            for &address in within(&facts.landing_pads, range).iter().chain(within(&facts.labels, range)) {
                self.add_side_door(unit, survey, address, true);
            }
            for &address in within(&outline.inner_pointers, range) {
                if survey.is_label(address) { survey.add_label(address) } else { self.forbid(address, ADDRESS_TAKEN) }
            }
            // Without a relocation, a word that looks like an address may as well be a number.
            for &address in within(&facts.code_like_words, range) {
                if address != original.entry() && survey.starts_instruction(address) {
                    survey.labels.push(address);
                }
            }
        }
    }

    /// Finds the entries that something may lead to without a copy's call or jump, whichever units move.
    pub(super) fn find_known_entries(&mut self, source: Source, surveys: &[Survey], strays: &[Survey]) {
        let facts = source.facts;
        let in_data = facts.pointers.iter().map(|(_, address)| address).chain(&facts.code_like_words);
        let in_file = in_data.chain(&facts.exports).chain(&facts.labels).chain(&facts.landing_pads).copied();
        let last_calls = surveys.iter().flat_map(|survey| &survey.calls).filter(|call| call.last);
        let addresses = in_file.chain(last_calls.map(|call| call.address + u64::from(call.length)));
        let addresses = addresses.chain(surveys.iter().flat_map(|survey| &survey.foreign_targets).copied());
        let units = addresses.filter_map(|address| self.outline.entries.get(&address));
        let in_code = surveys.iter().chain(strays).flat_map(|survey| &survey.taken_entries);
        for &unit in units.chain(in_code).chain(strays.iter().flat_map(|stray| &stray.callees)) {
            self.decisions[unit as usize].is_entry_known = true;
        }
    }

    /// Code that stays calls the originals.
    pub(super) fn note_callees_of_staying(&mut self, surveys: &[Survey]) {
        for (unit, survey) in surveys.iter().enumerate() {
            if !self.is_moved(unit) {
                survey.callees.iter().for_each(|&callee| self.decisions[callee as usize].is_entry_known = true);
            }
        }
    }

    /// Leaves the units whose calls lead to code that takes what follows them for data.
    pub(super) fn leave_data_after_calls(&mut self, source: Source, surveys: &[Survey]) {
        let own = (0..surveys.len()).filter(|&unit| surveys[unit].reads_after_call).map(|unit| self.unit(unit).entry());
        let distant = self.surroundings.manners.iter().filter(|(_, it)| it.reads_after_call).map(|(&entry, _)| entry);
        let mut others: Vec<u64> = surveys.iter().flat_map(|survey| &survey.other_destinations).copied().collect();
        others.retain(|&address| source.in_text(address));
        others.sort_unstable();
        others.dedup();
        others.retain(|&address| return_address::use_at(source, address) == Use::AsData);
        let readers: FxHashSet<u64> = own.chain(distant).chain(others).collect();
        for (decision, survey) in self.decisions.iter_mut().zip(surveys).filter(|_| !readers.is_empty()) {
            let mut calls = survey.calls.iter().filter(|call| call.flow == Flow::Call && !call.splits_stack);
            if calls.any(|call| readers.contains(&call.target)) {
                decision.hazard.get_or_insert(DATA_AFTER_CALL);
            }
        }
    }

    /// Pairs of units of which one jumps into the middle of the other, in both orders. They may be parts of one function.
    pub(super) fn sharers(&self, surveys: &[Survey]) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        for (unit, survey) in surveys.iter().enumerate().filter(|(_, survey)| survey.is_sound()) {
            let inner = survey.jumps_out.iter().filter(|&&target| !self.outline.is_entry(target));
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
            for other in sharing_with(sharers, unit).filter(|_| surveys[unit].has_computed_jump()) {
                if self.is_moved(other) {
                    self.decisions[other].hazard = Some(SHARES_CODE);
                    staying.push(other);
                }
            }
        }
    }
}

pub(super) fn sharing_with(sharers: &[(usize, usize)], unit: usize) -> impl Iterator<Item = usize> {
    let pairs = sharers[sharers.partition_point(|pair| pair.0 < unit)..].iter();
    pairs.take_while(move |pair| pair.0 == unit).map(|&(_, other)| other)
}

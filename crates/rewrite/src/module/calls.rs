//! What follows from who calls whom: live flags, closed units and ranks.

use super::{Decision, Module};
use crate::instruction::Unit;
use crate::survey::Survey;
use crate::x86_64::decode::Source;
use crate::x86_64::frame;
use rayon::prelude::*;

impl Module {
    /// The moved units that this one calls or jumps to.
    fn callees<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = usize> + 'a {
        survey.callees.iter().map(|&callee| callee as usize).filter(|&callee| self.is_moved(callee))
    }

    pub(super) fn spread_flags(&mut self, surveys: &[Survey]) {
        let mut passing = Vec::new();
        let any_entry_reads = surveys.iter().any(|survey| survey.reads_flags_at_entry);
        for (unit, survey) in surveys.iter().enumerate().filter(|&(unit, _)| self.is_moved(unit)) {
            let feeds_flags = || self.callees(survey).any(|callee| surveys[callee].reads_flags_at_entry);
            if survey.reads_flags_at_entry || survey.reads_flags_after_call || (any_entry_reads && feeds_flags()) {
                passing.push(unit);
            }
        }
        for survey in surveys.iter().filter(|survey| survey.reads_flags_after_call) {
            passing.extend(self.callees(survey));
        }
        while let Some(unit) = passing.pop() {
            if !std::mem::replace(&mut self.decisions[unit].passes_flags, true) {
                passing.extend(surveys[unit].jumps_out.iter().filter_map(|&target| self.unit_at(target)));
            }
        }
    }

    /// Which units could be closed, as far as their own code goes.
    pub(super) fn frames_proven(&mut self, source: Source, surveys: &[Survey]) -> Vec<bool> {
        let simple = |(survey, decision): (&Survey, &Decision)| {
            !decision.has_probes && survey.only_direct && decision.side_doors.is_empty()
        };
        let candidates: Vec<bool> = surveys.iter().zip(&self.decisions).map(simple).collect();
        self.close(surveys, &candidates);
        let proven = |((unit, decision), survey): ((&Unit, &Decision), &Survey)| {
            let body = survey.body.as_ref().filter(|_| decision.closed);
            body.is_some_and(|body| frame::heights(source, &body.unpack(unit)).is_some())
        };
        self.units.par_iter().zip(&self.decisions).zip(surveys).map(proven).collect()
    }

    /// Finds the largest set of candidates that call only each other.
    pub(super) fn close(&mut self, surveys: &[Survey], candidates: &[bool]) {
        let is_candidate = |unit: usize| candidates[unit] && surveys[unit].other_destinations.is_empty();
        for (unit, decision) in self.decisions.iter_mut().enumerate() {
            decision.closed = is_candidate(unit) && decision.hazard.is_none();
        }
        let closed = (0..surveys.len() as u32).filter(|&unit| self.decisions[unit as usize].closed);
        let mut callers: Vec<(u32, u32)> =
            closed.flat_map(|unit| surveys[unit as usize].callees.iter().map(move |&callee| (callee, unit))).collect();
        callers.par_sort_unstable();
        let mut open: Vec<u32> =
            (0..surveys.len() as u32).filter(|&unit| !self.decisions[unit as usize].closed).collect();
        while let Some(unit) = open.pop() {
            let first = callers.partition_point(|&(callee, _)| callee < unit);
            for &(_, caller) in callers[first..].iter().take_while(|&&(callee, _)| callee == unit) {
                if std::mem::take(&mut self.decisions[caller as usize].closed) {
                    open.push(caller);
                }
            }
        }
        let closed = self.units.iter().zip(&self.decisions).filter(|(_, decision)| decision.closed);
        self.closed_entries = closed.map(|(unit, _)| unit.entry()).collect();
    }

    /// Reverse postorder puts callers before callees, except round a cycle.
    pub(super) fn rank(&mut self, surveys: &[Survey]) {
        let mut visited = vec![false; surveys.len()];
        let mut next_rank = surveys.len() as u32;
        let mut path = Vec::new();
        for root in 0..surveys.len() {
            if !std::mem::replace(&mut visited[root], true) {
                path.push((root, surveys[root].callees.iter()));
            }
            while let Some((unit, rest)) = path.last_mut() {
                if let Some(callee) = rest.map(|&callee| callee as usize).find(|&callee| !visited[callee]) {
                    visited[callee] = true;
                    path.push((callee, surveys[callee].callees.iter()));
                } else {
                    next_rank -= 1;
                    self.decisions[*unit].rank = next_rank;
                    path.pop();
                }
            }
        }
    }
}

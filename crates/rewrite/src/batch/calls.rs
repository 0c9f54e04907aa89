//! What follows from who calls whom: live flags, closed units and ranks.

use super::{Batch, Decision};
use crate::LEAST_PARALLEL;
use crate::survey::Survey;
use crate::x86_64::decode::Source;
use crate::x86_64::frame;
use rayon::prelude::*;

impl Batch {
    /// The moved units that this one calls or jumps to.
    fn callees<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = usize> + 'a {
        survey.callees.iter().map(|&callee| callee as usize).filter(|&callee| self.is_moved(callee))
    }

    pub(super) fn spread_flags(&mut self, surveys: &[Survey]) {
        let mut passing = Vec::new();
        let any_entry_reads = surveys.iter().any(|survey| survey.reads_flags_at_entry);
        let reads_flags = |entry: &u64| self.surroundings.manners.get(entry).is_some_and(|it| it.reads_flags);
        for (unit, survey) in surveys.iter().enumerate().filter(|&(unit, _)| self.is_moved(unit)) {
            let feeds_flags = (any_entry_reads && self.callees(survey).any(|it| surveys[it].reads_flags_at_entry))
                || survey.distant_callees.iter().any(reads_flags);
            if survey.reads_flags_at_entry || survey.reads_flags_after_call || feeds_flags {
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
        let is_proven = |(unit, survey): (usize, &Survey)| {
            let body = survey.body.as_ref().filter(|_| self.decisions[unit].closed);
            body.is_some_and(|body| frame::heights(source, &body.unpack(self.unit(unit))).is_some())
        };
        surveys.par_iter().enumerate().with_min_len(LEAST_PARALLEL).map(is_proven).collect()
    }

    /// Finds the largest set of candidates that call only each other, and earlier units that are closed.
    pub(super) fn close(&mut self, surveys: &[Survey], candidates: &[bool]) {
        let earlier = &self.surroundings.earlier;
        let is_closed = |entry: &u64| earlier.get(entry).is_some_and(|callee| callee.closed);
        let is_candidate = |unit: usize| {
            let Survey { other_destinations, distant_callees, .. } = &surveys[unit];
            candidates[unit] && other_destinations.is_empty() && distant_callees.iter().all(is_closed)
        };
        for (unit, decision) in self.decisions.iter_mut().enumerate() {
            decision.closed = is_candidate(unit) && decision.hazard.is_none();
        }
        let closed = (0..surveys.len() as u32).filter(|&unit| self.decisions[unit as usize].closed);
        let mut callers: Vec<(u32, u32)> =
            closed.flat_map(|unit| surveys[unit as usize].callees.iter().map(move |&callee| (callee, unit))).collect();
        callers.sort_unstable();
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
        let closed = (0..surveys.len()).filter(|&unit| self.decisions[unit].closed).map(|unit| self.unit(unit).entry());
        self.closed_entries = closed.chain(earlier.keys().copied().filter(is_closed)).collect();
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

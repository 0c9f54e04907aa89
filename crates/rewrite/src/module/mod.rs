//! Decisions that span a module: which units move, where they need doors, and how each call is made.

mod calls;
mod coverage;
mod gaps;
mod room;
mod ways_in;

pub use coverage::{Coverage, Uncounted};

use self::gaps::Gaps;
use crate::body::PackedBody;
use crate::instruction::{Flow, Instruction, Unit};
use crate::link::PLANE_ENTRY;
use crate::link::text_span;
use crate::plan::{Detail, Plan};
use crate::survey::Survey;
use crate::x86_64::Target;
use crate::x86_64::decode::Source;
use crate::x86_64::patches::Patches;
use crate::x86_64::tables::Table;
use iced_x86::Register;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

/// The units by their entries.
pub type Entries = FxHashMap<u64, u32>;

/// What is settled about a unit before it is emitted.
#[derive(Default)]
pub struct Decision {
    pub hazard: Option<&'static str>,
    /// Some feature may put code of its own in it.
    pub has_probes: bool,
    /// Something other than the copies may lead to its entry.
    pub is_entry_known: bool,
    /// Doors besides the entry and the return sites, sorted.
    pub side_doors: Vec<u64>,
    /// Where uncounted code may know to come in, sorted. Each gets a door if there is room.
    pub labels: Vec<u64>,
    /// Landing pads that are nothing but a short jump, in a row too long for each to have a door. They stay at home,
    /// uncounted, and share the door at their target, which is given with each.
    pub kept_jumps: BTreeMap<u64, u64>,
    /// Where its indirect jumps may land, sorted, each with the plane of the dispatch table that holds it.
    pub targets: Vec<(u64, u8)>,
    /// The tables that its indirect jumps may go through, in address order.
    pub tables: Vec<Table>,
    /// Flags are live across its calls and returns.
    pub passes_flags: bool,
    /// Neither it nor anything that it calls can see a return address, so it is called in the copy.
    pub closed: bool,
    /// A call to a unit of higher rank skips the callee's entry counter; the call's own count stands in for it.
    pub rank: u32,
}

#[derive(Default)]
pub struct Module {
    pub units: Vec<Unit>,
    pub decisions: Vec<Decision>,
    /// Every range with its unit, in address order.
    pub ranges: Vec<(Range<u64>, u32)>,
    entries: Entries,
    /// Every call asks, and this is small enough to stay in the cache.
    closed_entries: FxHashSet<u64>,
    pub patches: Patches,
    pub coverage: Coverage,
    pub planes: u8,
    /// Its code, and all that the code names by a displacement.
    pub named_span: Range<u64>,
    /// By the call with which each starts: the register that holds its target.
    retpolines: FxHashMap<u64, Register>,
    pub uses_thread_base: bool,
}

impl Module {
    /// Also returns the instructions of the units that move.
    pub fn decide(source: Source, plan: &Plan) -> (Self, Vec<Option<PackedBody>>) {
        let mut module = Self::group(source);
        let mut gaps = Gaps::find(source, &module.ranges);
        let mut surveys = module.survey(source, &module.units);
        let strays = module.survey(source, &gaps.unknown_code());
        module.take_findings(source, &mut surveys);

        // Which units stay.
        let sharers = module.sharers(&surveys);
        module.leave_data_after_calls(source, &surveys);
        module.follow_plan(plan, &sharers);

        // How control gets into the others.
        let used_gaps = module.find_ways_in(source, &mut surveys, &strays);
        gaps.keep_unused_padding(used_gaps);
        module.find_known_entries(source, &surveys, &strays);
        module.spread_flags(&surveys);
        module.plan_patches(source, &surveys, &sharers, &gaps.padding);

        // What their copies need of each other.
        module.rank(&surveys);
        module.assign_planes(&surveys);
        module.coverage = module.coverage(gaps.unknown);
        (module, surveys.into_par_iter().map(|survey| survey.body).collect())
    }

    fn survey(&self, source: Source, units: &[Unit]) -> Vec<Survey> {
        units.par_iter().map(|unit| Survey::of(source, unit, &self.entries)).collect()
    }

    /// Keeps what each survey has settled on its own.
    fn take_findings(&mut self, source: Source, surveys: &mut [Survey]) {
        self.named_span = text_span(source.facts);
        for (decision, survey) in self.decisions.iter_mut().zip(surveys) {
            decision.tables = std::mem::take(&mut survey.tables);
            decision.hazard = decision.hazard.or(survey.hazard);
            self.retpolines.extend(survey.retpolines.iter().copied());
            if survey.hazard.is_none() {
                self.uses_thread_base |= survey.uses_thread_base;
                if let Some((lowest, highest)) = survey.named {
                    self.named_span = self.named_span.start.min(lowest)..self.named_span.end.max(highest);
                }
            }
        }
    }

    /// Notes which units get probes. Leaves those that the plan names, and those that nothing would be measured in.
    fn follow_plan(&mut self, plan: &Plan, sharers: &[(usize, usize)]) {
        for &(address, reason) in &plan.leave {
            self.forbid(address, reason);
        }
        let few: Option<Vec<Vec<u64>>> = plan.probes.iter().map(|probes| probes.only_in()).collect();
        let Some(addresses) = few else {
            return self.decisions.iter_mut().for_each(|decision| decision.has_probes = true);
        };
        let mut pending: Vec<usize> = addresses.into_iter().flatten().filter_map(|at| self.unit_at(at)).collect();
        while let Some(unit) = pending.pop() {
            if !std::mem::replace(&mut self.decisions[unit].has_probes, true) {
                pending.extend(ways_in::sharing_with(sharers, unit));
            }
        }
        if plan.detail == Detail::Nothing && !plan.probes.is_empty() {
            let unprobed = self.decisions.iter_mut().filter(|decision| !decision.has_probes);
            unprobed.for_each(|decision| _ = decision.hazard.get_or_insert("it has no probe"));
        }
    }

    fn group(source: Source) -> Self {
        let code = &source.facts.ranges;
        let functions = code.iter().filter(|code| code.parent.is_none());
        let mut units: Vec<Unit> = functions.map(|code| Unit { ranges: vec![code.range.clone()] }).collect();
        let mut decisions: Vec<Decision> = units.iter().map(|_| Decision::default()).collect();
        let mut ranges = Vec::with_capacity(code.len());
        for code in code {
            let Ok(unit) = units.binary_search_by_key(&code.parent.unwrap_or(code.range.start), Unit::entry) else {
                continue;
            };
            if code.parent.is_some() {
                units[unit].ranges.push(code.range.clone());
            }
            decisions[unit].hazard = decisions[unit].hazard.or(code.hazard);
            ranges.push((code.range.clone(), unit as u32));
        }
        let entries = units.iter().map(Unit::entry).zip(0..).collect();
        Self { units, decisions, ranges, entries, ..Self::default() }
    }

    pub fn unit_at(&self, address: u64) -> Option<usize> {
        let (range, unit) = self.ranges.get(self.ranges.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then_some(*unit as usize)
    }

    pub fn is_moved(&self, unit: usize) -> bool {
        self.decisions[unit].hazard.is_none()
    }

    /// The moved unit whose entry this is.
    pub fn moved_entry(&self, address: u64) -> Option<usize> {
        self.entries.get(&address).map(|&unit| unit as usize).filter(|&unit| self.is_moved(unit))
    }

    pub fn is_entry(&self, address: u64) -> bool {
        self.entries.contains_key(&address)
    }

    /// For a call in the unit `caller`. Probes may look at return addresses, and expect to be passed on each return.
    pub fn is_called_in_copy(&self, caller: usize, flow: Flow, target: u64) -> bool {
        flow == Flow::Call && self.closed_entries.contains(&target) && !self.decisions[caller].has_probes
    }

    /// The register with the real target, if this instruction leads to a retpoline.
    pub fn retpoline_of(&self, instruction: &Instruction) -> Option<Register> {
        let is_direct = matches!(instruction.flow, Flow::Call | Flow::Jump) && !self.retpolines.is_empty();
        self.retpolines.get(is_direct.then_some(&instruction.target)?).copied()
    }

    /// Whether this is in a unit, but not its entry.
    pub fn is_interior(&self, address: u64) -> bool {
        !self.is_entry(address) && self.unit_at(address).is_some()
    }

    /// Where a call or jump to `address` goes. `counted_in` is its unit, if its own count can stand for the entry.
    pub(crate) fn way_to(&self, address: u64, counted_in: Option<usize>) -> Target {
        match self.moved_entry(address) {
            None => Target::Home(address),
            Some(callee)
                if counted_in.is_some_and(|caller| self.decisions[caller].rank < self.decisions[callee].rank) =>
            {
                Target::Uncounted(callee as u32)
            }
            Some(callee) => Target::Counted(callee as u32),
        }
    }

    fn forbid(&mut self, address: u64, reason: &'static str) {
        if let Some(unit) = self.unit_at(address) {
            self.decisions[unit].hazard.get_or_insert(reason);
        }
    }

    /// A plane holds each target's entry at the target's own offset, so close targets need several.
    fn assign_planes(&mut self, surveys: &[Survey]) {
        let moved = surveys.iter().enumerate().filter(|&(unit, _)| self.is_moved(unit));
        let mut targets: Vec<_> =
            moved.flat_map(|(unit, survey)| survey.targets.iter().map(move |&at| (at, unit))).collect();
        targets.sort_unstable();
        targets.dedup();
        let mut free_from = [0; PLANE_ENTRY as usize];
        for (address, unit) in targets {
            let plane = free_from.iter().position(|&free| free <= address);
            // A jump to the entry is a tail call, which takes the slow way.
            if let Some(plane) = plane.filter(|_| address != self.units[unit].entry()) {
                free_from[plane] = address + PLANE_ENTRY;
                self.decisions[unit].targets.push((address, plane as u8 + 1));
                self.planes = self.planes.max(plane as u8 + 1);
            }
        }
    }
}

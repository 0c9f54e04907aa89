//! Decisions on units that are rewritten together: which move, where they need doors, and how each call is made.
//!
//! Here a unit is known by its place in the batch.

mod calls;
mod coverage;
mod room;
mod ways_in;

pub use coverage::{Coverage, Uncounted};

use crate::instruction::{Flow, Instruction, Unit};
use crate::link::text_span;
use crate::mapped::FlowPoint;
use crate::outline::{Outline, UnitId};
use crate::plan::{Detail, Plan};
use crate::shadow::Shadow;
use crate::survey::{Manners, Survey};
use crate::x86_64::Target;
use crate::x86_64::patches::Patches;
use crate::x86_64::tables::Table;
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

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
    /// Where its indirect jumps may land, sorted, each with the plane of the dispatch table that holds it, or 0.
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

/// A unit that an earlier batch moved.
#[derive(Clone, Copy)]
pub struct Earlier {
    pub id: UnitId,
    pub closed: bool,
}

/// A place in the middle of such a unit's copy, which has no counter for those who come from elsewhere.
#[derive(Clone, Copy)]
pub struct Join {
    /// In the shadow.
    pub offset: u32,
    pub point: Option<FlowPoint>,
}

/// What a batch knows of the rest of its module, by addresses of the original.
#[derive(Default)]
pub struct Surroundings {
    /// There are other batches, or will be.
    pub is_partial: bool,
    pub earlier: FxHashMap<u64, Earlier>,
    pub joins: FxHashMap<u64, Join>,
    /// Of the callees that have unusual ones.
    pub manners: FxHashMap<u64, Manners>,
}

pub struct Batch {
    pub outline: Arc<Outline>,
    /// Sorted.
    pub ids: Vec<UnitId>,
    pub decisions: Vec<Decision>,
    pub surroundings: Surroundings,
    /// Every call asks, and this is small enough to stay in the cache.
    closed_entries: FxHashSet<u64>,
    pub patches: Patches,
    /// The module's code, and all that the batch names by a displacement.
    pub named_span: Range<u64>,
    /// By the call with which each starts: the register that holds its target.
    retpolines: FxHashMap<u64, Register>,
    pub uses_thread_base: bool,
}

impl Batch {
    /// `used_gaps` has the addresses between units that earlier batches refer to, and gets this one's.
    pub fn decide(
        shadow: &Shadow,
        ids: Vec<UnitId>,
        surveys: &mut [Survey],
        strays: &[Survey],
        surroundings: Surroundings,
        used_gaps: &mut BTreeSet<u64>,
    ) -> Self {
        let source = shadow.source();
        let mut batch = Self::new(shadow, ids, surroundings);
        batch.take_findings(surveys);

        // Which units stay.
        let sharers = batch.sharers(surveys);
        batch.leave_data_after_calls(source, surveys);
        batch.follow_plan(&shadow.plan, &sharers);

        // How control gets into the others.
        used_gaps.extend(batch.find_ways_in(source, surveys, strays));
        // Code that was not surveyed, or the copy of another batch, may lead to any entry.
        if batch.surroundings.is_partial || shadow.plan.detail == Detail::Nothing {
            batch.decisions.iter_mut().for_each(|decision| decision.is_entry_known = true);
        } else {
            batch.find_known_entries(source, surveys, strays);
        }
        batch.spread_flags(surveys);
        if shadow.plan.is_for_running {
            batch.plan_patches(source, surveys, &sharers, used_gaps, &vec![false; surveys.len()]);
        } else {
            let keeps_frame = batch.frames_proven(source, surveys);
            batch.plan_patches(source, surveys, &sharers, used_gaps, &keeps_frame);
            batch.rank(surveys);
        }
        batch
    }

    fn new(shadow: &Shadow, ids: Vec<UnitId>, surroundings: Surroundings) -> Self {
        let outline = shadow.outline.clone();
        let decision = |&id: &UnitId| Decision { hazard: outline.hazards[id as usize], ..Decision::default() };
        let retpolines = surroundings.manners.iter().filter_map(|(&entry, it)| Some((entry, it.retpoline?)));
        Self {
            decisions: ids.iter().map(decision).collect(),
            closed_entries: FxHashSet::default(),
            patches: Patches::default(),
            named_span: text_span(&shadow.facts),
            retpolines: retpolines.collect(),
            uses_thread_base: false,
            outline,
            ids,
            surroundings,
        }
    }

    /// Keeps what each survey has settled on its own.
    fn take_findings(&mut self, surveys: &mut [Survey]) {
        for (decision, survey) in self.decisions.iter_mut().zip(surveys) {
            if self.surroundings.is_partial {
                survey.number_within(&self.ids, &self.outline);
            }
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

    pub fn unit(&self, unit: usize) -> &Unit {
        self.outline.unit(self.ids[unit])
    }

    fn place_of(&self, id: UnitId) -> Option<usize> {
        if self.surroundings.is_partial { self.ids.binary_search(&id).ok() } else { Some(id as usize) }
    }

    pub fn holds(&self, id: UnitId) -> bool {
        self.place_of(id).is_some()
    }

    fn unit_at(&self, address: u64) -> Option<usize> {
        self.place_of(self.outline.unit_at(address)?)
    }

    /// Every range with its unit, in address order.
    pub fn ranges(&self) -> Vec<(Range<u64>, u32)> {
        let own = |unit: usize| self.unit(unit).ranges.iter().map(move |range| (range.clone(), unit as u32));
        let mut ranges: Vec<_> = (0..self.ids.len()).flat_map(own).collect();
        ranges.sort_by_key(|(range, _)| range.start);
        ranges
    }

    pub fn is_moved(&self, unit: usize) -> bool {
        self.decisions[unit].hazard.is_none()
    }

    fn unit_with_entry(&self, address: u64) -> Option<usize> {
        self.place_of(*self.outline.entries.get(&address)?)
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

    /// Where a call or jump to `address` goes. `counted_in` is its unit, if its own count can stand for the entry.
    pub(crate) fn way_to(&self, address: u64, counted_in: Option<usize>) -> Target {
        let Surroundings { earlier, joins, .. } = &self.surroundings;
        let (id, is_solved_later) = match self.unit_with_entry(address).filter(|&unit| self.is_moved(unit)) {
            Some(callee) => {
                let is_below = |caller: usize| self.decisions[caller].rank < self.decisions[callee].rank;
                (self.ids[callee], counted_in.is_some_and(is_below))
            }
            None if let Some(callee) = earlier.get(&address) => (callee.id, counted_in.is_some()),
            None => return joins.get(&address).map_or(Target::Home(address), |join| Target::Joined(join.offset)),
        };
        if is_solved_later { Target::Uncounted(id) } else { Target::Counted(id) }
    }

    fn forbid(&mut self, address: u64, reason: &'static str) {
        if let Some(unit) = self.unit_at(address) {
            self.decisions[unit].hazard.get_or_insert(reason);
        }
    }
}

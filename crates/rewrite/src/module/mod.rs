//! Decisions that span a module: which units move, where they need doors, and how each call is made.

mod calls;
mod coverage;
mod ways_in;

pub use coverage::{Coverage, Uncounted};

use crate::body::PackedBody;
use crate::instruction::{Flow, Unit};
use crate::plan::{Detail, Plan};
use crate::survey::Survey;
use crate::x86_64::Target;
use crate::x86_64::decode::Source;
use crate::x86_64::patches::{Door, Patches, SHORT_JUMP, SHORT_OPCODE};
use crate::x86_64::tables::Table;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;

const NO_ROOM: &str = "it is too small or too dense to hold a jump to its copy";

/// The units by their entries.
pub type Entries = FxHashMap<u64, u32>;

/// What is settled about a unit before it is emitted.
#[derive(Default)]
pub struct Decision {
    pub hazard: Option<&'static str>,
    /// Doors besides the entry and the return sites, sorted.
    pub side_doors: Vec<u64>,
    /// Landing pads that are nothing but a short jump, in a row too long for each to have a door. They stay at home,
    /// uncounted, and share the door at their target.
    pub kept_jumps: BTreeSet<u64>,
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
    pub uses_thread_base: bool,
}

impl Module {
    /// Also returns the instructions of the units that move.
    pub fn decide(source: Source, plan: &Plan) -> (Self, Vec<Option<PackedBody>>) {
        let mut module = Self::group(source);
        let survey = |unit: &Unit| Survey::of(source, unit, &module.entries);
        let mut surveys: Vec<Survey> = module.units.par_iter().map(survey).collect();
        let (padding, unknown) = module.gaps(source);
        let strays: Vec<Survey> = unknown.par_iter().map(|gap| survey(&Unit { ranges: vec![gap.clone()] })).collect();
        for (decision, survey) in module.decisions.iter_mut().zip(&mut surveys) {
            decision.tables = std::mem::take(&mut survey.tables);
            decision.hazard = decision.hazard.or(survey.hazard);
            module.uses_thread_base |= survey.uses_thread_base && survey.hazard.is_none();
        }
        for &(address, reason) in &plan.leave {
            module.forbid(address, reason);
        }
        let sharers = module.sharers(&surveys);
        module.leave_unprobed(plan, &sharers);
        let mut in_use = module.find_ways_in(source, &mut surveys, &strays);
        in_use.sort_unstable();
        let is_used = |gap: &Range<u64>| {
            in_use.get(in_use.partition_point(|&used| used < gap.start)).is_some_and(|used| gap.contains(used))
        };
        let padding: Vec<_> = padding.into_iter().filter(|gap| !is_used(gap)).collect();
        module.spread_flags(&surveys);

        let keeps_frame = module.frames_proven(source, &surveys, plan);
        loop {
            module.leave_sharers(&sharers, &surveys);
            module.close(&surveys, &keeps_frame);
            match Patches::plan(source, &module, &surveys, &padding) {
                Ok(patches) => break module.patches = patches,
                Err(crowded) => module.make_room(source, &crowded),
            }
        }
        module.rank(&surveys);
        module.assign_planes(&surveys);
        module.coverage = module.coverage(unknown);
        (module, surveys.into_par_iter().map(|survey| survey.body).collect())
    }

    /// Lets rows of landing pads share doors, and gives up on the units where that does not help.
    fn make_room(&mut self, source: Source, crowded: &[Door]) {
        const NEARBY: u64 = 256;
        let mut helped = BTreeSet::new();
        for door in crowded {
            let (unit, decision) = (&self.units[door.unit as usize], &mut self.decisions[door.unit as usize]);
            let pads = &source.facts.landing_pads;
            let pads = pads[pads.partition_point(|&pad| pad + NEARBY < door.address)..].iter().copied();
            for pad in pads
                .take_while(|&pad| pad < door.address + NEARBY)
                .filter(|&pad| unit.contains(pad) && pad != unit.entry())
            {
                let &[SHORT_OPCODE, distance, ..] = source.bytes_from(pad) else { continue };
                let target = (pad + SHORT_JUMP).wrapping_add_signed((distance as i8).into());
                if unit.contains(target) && target != unit.entry() && decision.kept_jumps.insert(pad) {
                    helped.insert(door.unit);
                    if let Err(place) = decision.side_doors.binary_search(&target) {
                        decision.side_doors.insert(place, target);
                    }
                }
            }
        }
        for door in crowded.iter().filter(|door| !helped.contains(&door.unit)) {
            self.decisions[door.unit as usize].hazard = Some(NO_ROOM);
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
        let (closed_entries, patches, coverage) = Default::default();
        let entries = units.iter().map(Unit::entry).zip(0..).collect();
        Self {
            units,
            decisions,
            ranges,
            entries,
            closed_entries,
            patches,
            coverage,
            planes: 0,
            uses_thread_base: false,
        }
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

    pub fn is_called_in_copy(&self, flow: Flow, target: u64) -> bool {
        flow == Flow::Call && self.closed_entries.contains(&target)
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

    fn leave_unprobed(&mut self, plan: &Plan, sharers: &[(usize, usize)]) {
        let probed: Option<Vec<Vec<u64>>> = plan.probes.iter().map(|probes| probes.only_in()).collect();
        let Some(probed) = probed.filter(|probed| plan.detail == Detail::Nothing && !probed.is_empty()) else { return };
        let mut needed: BTreeSet<usize> = probed.into_iter().flatten().filter_map(|at| self.unit_at(at)).collect();
        while sharers.iter().filter(|(unit, other)| needed.contains(unit) && needed.insert(*other)).count() > 0 {}
        for (_, decision) in self.decisions.iter_mut().enumerate().filter(|(unit, _)| !needed.contains(unit)) {
            decision.hazard.get_or_insert("it has no probe");
        }
    }

    fn forbid(&mut self, address: u64, reason: &'static str) {
        if let Some(unit) = self.unit_at(address) {
            self.decisions[unit].hazard.get_or_insert(reason);
        }
    }

    /// The bytes between ranges: those that are padding, and the rest.
    fn gaps(&self, source: Source) -> (Vec<Range<u64>>, Vec<Range<u64>>) {
        let mut gaps = Vec::new();
        for text in &source.facts.text {
            let mut from = text.start;
            let inside = self.ranges.iter().map(|(range, _)| range.clone()).filter(|range| text.contains(&range.start));
            let end = source.section_padding_end(text.end);
            for range in inside.chain(std::iter::once(end..end)) {
                if from < range.start {
                    gaps.push(from..range.start);
                }
                from = range.end;
            }
        }
        let split = |gap: Range<u64>| {
            let middle = source.padding_end(&gap);
            let tail = source.alignment_start(&(middle..gap.end));
            ([gap.start..middle, tail..gap.end], middle..tail)
        };
        let (padding, mut rest): (Vec<_>, Vec<_>) = gaps.into_par_iter().map(split).unzip();
        let mut padding = padding.into_flattened();
        [&mut padding, &mut rest].into_iter().for_each(|parts| parts.retain(|part| !part.is_empty()));
        (padding, rest)
    }

    /// A plane holds each target's eight-byte address at the target's own offset, so close targets need several.
    fn assign_planes(&mut self, surveys: &[Survey]) {
        let moved = surveys.iter().enumerate().filter(|&(unit, _)| self.is_moved(unit));
        let mut targets: Vec<_> =
            moved.flat_map(|(unit, survey)| survey.targets.iter().map(move |&at| (at, unit))).collect();
        targets.sort_unstable();
        targets.dedup();
        let mut free_from = [0; 8];
        for (address, unit) in targets {
            let plane = free_from.iter().position(|&free| free <= address);
            // A jump to the entry is a tail call, which takes the slow way.
            if let Some(plane) = plane.filter(|_| address != self.units[unit].entry()) {
                free_from[plane] = address + 8;
                self.decisions[unit].targets.push((address, plane as u8 + 1));
                self.planes = self.planes.max(plane as u8 + 1);
            }
        }
    }
}

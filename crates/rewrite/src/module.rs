//! Decisions that span a module: which units move, where they need doors, and how each call is made.

use crate::instruction::{Body, Flow, Unit};
use crate::plan::{Detail, Plan};
use crate::survey::{ADDRESS_TAKEN, SPLIT_INSTRUCTION, Survey};
use crate::x86_64::decode::Source;
use crate::x86_64::patches::{Door, Patches, SHORT_JUMP, SHORT_OPCODE};
use crate::x86_64::{Target, frame};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

const NO_BOUNDS: &str = "neither a symbol's size nor an unwind entry says where it ends";
const NO_ROOM: &str = "it is too small or too dense to hold a jump to its copy";

/// Code that runs untouched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uncounted {
    pub range: Range<u64>,
    pub reason: &'static str,
    /// False for bytes between the known functions.
    pub is_function: bool,
}

/// How much of a module can be counted.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub counted_functions: usize,
    pub counted_bytes: u64,
    /// In address order. Padding between functions is in neither.
    pub uncounted: Vec<Uncounted>,
}

impl Coverage {
    pub fn why_uncounted(&self, address: u64) -> Option<&'static str> {
        let found = self.uncounted.get(self.uncounted.partition_point(|part| part.range.end <= address))?;
        found.range.contains(&address).then_some(found.reason)
    }
}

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
    /// The units by their entries.
    entries: FxHashMap<u64, u32>,
    pub patches: Patches,
    pub coverage: Coverage,
    pub planes: u8,
    pub uses_thread_base: bool,
}

impl Module {
    /// Also returns the units' instructions, unless the module is too large to hold them all.
    pub fn decide(source: Source, plan: &Plan) -> (Self, Vec<Option<Body>>) {
        const LARGEST_HELD: u64 = 48 << 20;
        let hold = source.facts.text.iter().map(|text| text.end - text.start).sum::<u64>() <= LARGEST_HELD;
        let mut module = Self::group(source);
        let mut surveys: Vec<Survey> = module.units.par_iter().map(|unit| Survey::of(source, unit, hold)).collect();
        let (padding, unknown) = module.gaps(source);
        let strays: Vec<Survey> =
            unknown.par_iter().map(|gap| Survey::of(source, &Unit { ranges: vec![gap.clone()] }, false)).collect();
        for (decision, survey) in module.decisions.iter_mut().zip(&surveys) {
            decision.hazard = decision.hazard.or(survey.hazard);
            module.uses_thread_base |= survey.uses_thread_base && survey.hazard.is_none();
        }
        for &(address, reason) in &plan.leave {
            module.forbid(address, reason);
        }
        module.leave_unprobed(plan);
        let mut in_use = module.find_ways_in(source, &mut surveys, &strays);
        in_use.sort_unstable();
        let is_used = |gap: &Range<u64>| {
            in_use.get(in_use.partition_point(|&used| used < gap.start)).is_some_and(|used| gap.contains(used))
        };
        let padding: Vec<_> = padding.into_iter().filter(|gap| !is_used(gap)).collect();
        module.spread_flags(&surveys);

        let keeps_frame = module.frames_proven(source, &surveys, plan);
        loop {
            module.close(&surveys, &keeps_frame);
            match Patches::plan(source, &module, &surveys, &padding) {
                Ok(patches) => break module.patches = patches,
                Err(crowded) => module.make_room(source, &crowded),
            }
        }
        module.rank(&surveys);
        module.assign_planes(&surveys);
        module.coverage = module.coverage(unknown);
        (module, surveys.into_iter().map(|survey| survey.body).collect())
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
        let (patches, coverage) = Default::default();
        let entries = units.iter().map(Unit::entry).zip(0..).collect();
        Self { units, decisions, ranges, entries, patches, coverage, planes: 0, uses_thread_base: false }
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
        flow == Flow::Call && self.moved_entry(target).is_some_and(|callee| self.decisions[callee].closed)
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

    fn leave_unprobed(&mut self, plan: &Plan) {
        let probed: Option<Vec<Vec<u64>>> = plan.probes.iter().map(|probes| probes.only_in()).collect();
        let Some(probed) = probed.filter(|probed| plan.detail == Detail::Nothing && !probed.is_empty()) else { return };
        let needed: BTreeSet<usize> = probed.into_iter().flatten().filter_map(|at| self.unit_at(at)).collect();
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

    /// Gives a door to every place that other code can reach. Returns such places that lie between units.
    fn find_ways_in(&mut self, source: Source, surveys: &mut [Survey], strays: &[Survey]) -> Vec<u64> {
        let facts = source.facts;
        let mut between = Vec::new();
        // A way in is certain if sound code names it. Bytes that may be data give only hints.
        let mut ways_in: Vec<(u64, bool)> =
            facts.landing_pads.iter().chain(&facts.labels).map(|&at| (at, true)).collect();
        for (index, survey) in surveys.iter().chain(strays).enumerate() {
            let certain = index < surveys.len() && survey.hazard.is_none();
            let calls = survey.calls.iter().filter(|call| call.flow == Flow::Call).map(|call| call.target);
            let named = calls.chain(survey.jumps_out.iter().copied()).chain(survey.unreached_parts.iter().copied());
            ways_in.extend(named.map(|at| (at, certain)));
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
                Some(unit) if surveys[unit].starts_instruction(&self.units[unit], address) => {
                    self.decisions[unit].side_doors.push(address);
                }
                Some(_) if certain => self.forbid(address, SPLIT_INSTRUCTION),
                Some(_) => {}
            }
        }

        let sound =
            surveys.iter().chain(strays).filter(|survey| survey.hazard.is_none_or(|hazard| hazard == ADDRESS_TAKEN));
        let mentions: Vec<_> = sound.flat_map(|survey| survey.mentions.iter().copied()).collect();
        for (address, read) in mentions {
            match self.unit_at(address) {
                Some(unit) if read || self.units[unit].entry() != address => self.forbid(address, ADDRESS_TAKEN),
                Some(_) => {}
                None => between.push(address),
            }
        }
        for &(_, address) in &facts.pointers {
            match self.unit_at(address) {
                Some(unit) if self.units[unit].entry() == address => {}
                Some(unit) if surveys[unit].is_label(&self.units[unit], address) => surveys[unit].targets.push(address),
                Some(_) => self.forbid(address, ADDRESS_TAKEN),
                None if source.in_text(address) => between.push(address),
                None => {}
            }
        }
        for decision in &mut self.decisions {
            decision.side_doors.sort_unstable();
            decision.side_doors.dedup();
        }
        between
    }

    /// The units that this one calls or jumps to; `None` for each destination that is not a unit's entry.
    fn callees<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = Option<usize>> + 'a {
        let calls = survey.calls.iter().filter(|call| call.flow == Flow::Call).map(|call| call.target);
        calls.chain(survey.jumps_out.iter().copied()).map(|target| self.moved_entry(target))
    }

    fn spread_flags(&mut self, surveys: &[Survey]) {
        let mut passing = Vec::new();
        let any_entry_reads = surveys.iter().any(|survey| survey.reads_flags_at_entry);
        for (unit, survey) in surveys.iter().enumerate().filter(|&(unit, _)| self.is_moved(unit)) {
            let feeds_flags = || self.callees(survey).flatten().any(|callee| surveys[callee].reads_flags_at_entry);
            if survey.reads_flags_at_entry || survey.reads_flags_after_call || (any_entry_reads && feeds_flags()) {
                passing.push(unit);
            }
        }
        for survey in surveys.iter().filter(|survey| survey.reads_flags_after_call) {
            passing.extend(self.callees(survey).flatten());
        }
        while let Some(unit) = passing.pop() {
            if !std::mem::replace(&mut self.decisions[unit].passes_flags, true) {
                passing.extend(surveys[unit].jumps_out.iter().filter_map(|&target| self.unit_at(target)));
            }
        }
    }

    /// Which units could be closed, as far as their own code goes.
    fn frames_proven(&mut self, source: Source, surveys: &[Survey], plan: &Plan) -> Vec<bool> {
        let simple = |(survey, decision): (&Survey, &Decision)| {
            plan.probes.is_empty() && survey.only_direct && decision.side_doors.is_empty()
        };
        let candidates: Vec<bool> = surveys.iter().zip(&self.decisions).map(simple).collect();
        self.close(surveys, &candidates);
        let proven = |(unit, decision): (&Unit, &Decision)| {
            decision.closed && frame::heights(source, &source.body(unit)).is_some()
        };
        self.units.par_iter().zip(&self.decisions).map(proven).collect()
    }

    /// Finds the largest set of candidates that call only each other.
    fn close(&mut self, surveys: &[Survey], candidates: &[bool]) {
        let mut callers: Vec<Vec<u32>> = vec![Vec::new(); surveys.len()];
        let mut open = Vec::new();
        for (unit, survey) in surveys.iter().enumerate() {
            if !candidates[unit] || !self.is_moved(unit) || self.callees(survey).any(|callee| callee.is_none()) {
                open.push(unit as u32);
            } else {
                self.callees(survey).flatten().for_each(|callee| callers[callee].push(unit as u32));
            }
        }
        self.decisions.iter_mut().for_each(|decision| decision.closed = true);
        while let Some(unit) = open.pop() {
            self.decisions[unit as usize].closed = false;
            open.append(&mut callers[unit as usize]);
        }
    }

    /// Reverse postorder puts callers before callees, except round a cycle.
    fn rank(&mut self, surveys: &[Survey]) {
        let callees: Vec<Vec<usize>> =
            surveys.par_iter().map(|survey| self.callees(survey).flatten().collect()).collect();
        let mut visited = vec![false; surveys.len()];
        let mut next_rank = surveys.len() as u32;
        for root in 0..surveys.len() {
            let mut path = Vec::new();
            if !std::mem::replace(&mut visited[root], true) {
                path.push((root, callees[root].iter()));
            }
            while let Some((unit, rest)) = path.last_mut() {
                if let Some(&callee) = rest.find(|&&callee| !visited[callee]) {
                    visited[callee] = true;
                    path.push((callee, callees[callee].iter()));
                } else {
                    next_rank -= 1;
                    self.decisions[*unit].rank = next_rank;
                    path.pop();
                }
            }
        }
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

    fn coverage(&self, unknown: Vec<Range<u64>>) -> Coverage {
        let mut coverage = Coverage {
            counted_functions: (0..self.units.len()).filter(|&unit| self.is_moved(unit)).count(),
            uncounted: unknown
                .into_iter()
                .map(|range| Uncounted { range, reason: NO_BOUNDS, is_function: false })
                .collect(),
            ..Coverage::default()
        };
        for (range, unit) in &self.ranges {
            match self.decisions[*unit as usize].hazard {
                Some(reason) => coverage.uncounted.push(Uncounted { range: range.clone(), reason, is_function: true }),
                None => coverage.counted_bytes += range.end - range.start,
            }
        }
        coverage.uncounted.sort_by_key(|part| part.range.start);
        coverage
    }
}

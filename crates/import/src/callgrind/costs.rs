//! Sums the costs of a callgrind file into self costs, totals and arcs.

use rustc_hash::FxHashMap;
use tallyprof_analysis::components::components;
use tallyprof_formats::whole_weights::unit_of_tick;
use tallyprof_profile::{
    ArcCount, ArcTime, BranchCount, CountTable, Counting, Counts, Function, FunctionCount, FunctionId, FunctionTime,
    Note, PlaceTime, ProcessId, Profile, SourceLine, TIME, Times, Unit, WeightBasis,
};

const INSTRUCTIONS: &str = "Ir";

/// A function, either in its outermost calls or in those under itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub function: FunctionId,
    pub is_nested: bool,
}

/// Sums are kept whole, as floating point would round the larger counts of instructions.
#[derive(Default)]
struct OfEvent {
    own: FxHashMap<Node, i128>,
    /// By caller and callee.
    calls: FxHashMap<[Node; 2], i128>,
    places: Vec<PlaceTime>,
    /// The whole, as the file states it.
    summary: i128,
}

#[derive(Default)]
pub struct Costs {
    events: Vec<OfEvent>,
    /// Each pair of caller and callee, with an index into `counted` for each of its sites.
    pairs: FxHashMap<[Node; 2], FxHashMap<Option<SourceLine>, usize>>,
    counted: Vec<ArcCount>,
    branches: FxHashMap<(FunctionId, u64, Option<SourceLine>), Vec<BranchCount>>,
    /// What our own export says beside the arcs.
    entries: FxHashMap<FunctionId, u64>,
}

impl Costs {
    fn of_event(&mut self, event: usize) -> &mut OfEvent {
        self.events.resize_with(self.events.len().max(event + 1), OfEvent::default);
        &mut self.events[event]
    }

    pub fn add_own(&mut self, node: Node, source: Option<SourceLine>, values: &[(usize, i64)]) {
        for &(event, cost) in values {
            let OfEvent { own, places, .. } = self.of_event(event);
            *own.entry(node).or_default() += i128::from(cost);
            match places.last_mut() {
                Some(last) if (last.function, last.source) == (node.function, source) => last.time += cost as f64,
                _ => places.push(PlaceTime { function: node.function, address: 0, source, time: cost as f64 }),
            }
        }
    }

    pub fn add_call(&mut self, pair: [Node; 2], counted: Option<ArcCount>, values: &[(usize, i64)]) {
        for &(event, cost) in values {
            *self.of_event(event).calls.entry(pair).or_default() += i128::from(cost);
        }
        let sites = self.pairs.entry(pair).or_default();
        let Some(arc) = counted else { return };
        let index = *sites.entry(arc.source).or_insert(self.counted.len());
        match self.counted.get_mut(index) {
            Some(sum) => sum.calls = sum.calls.saturating_add(arc.calls),
            None => self.counted.push(arc),
        }
    }

    /// The rows of one address add up. Without addresses, those of one line cannot be told apart, so each stays.
    pub fn add_branch(&mut self, branch: BranchCount) {
        let rows = self.branches.entry((branch.function, branch.address, branch.source)).or_default();
        match rows.first_mut().filter(|_| branch.address != 0) {
            Some(sum) => {
                sum.taken = sum.taken.saturating_add(branch.taken);
                sum.not_taken = sum.not_taken.saturating_add(branch.not_taken);
            }
            None => rows.push(branch),
        }
    }

    pub fn add_entries(&mut self, function: FunctionId, entries: u64) {
        let sum = self.entries.entry(function).or_default();
        *sum = sum.saturating_add(entries);
    }

    pub fn add_summary(&mut self, values: &[(usize, i64)]) {
        values.iter().for_each(|&(event, cost)| self.of_event(event).summary += i128::from(cost));
    }

    /// Gives what the summary has beyond the costs to a function of its own, so that shares are of the true whole.
    fn add_unlisted(&mut self, profile: &mut Profile) {
        let rest = |(event, of): (usize, &OfEvent)| {
            let rest = i64::try_from(of.summary - of.own.values().sum::<i128>()).ok()?;
            (rest > 0 && of.summary > 0).then_some((event, rest))
        };
        let rests: Vec<(usize, i64)> = self.events.iter().enumerate().filter_map(rest).collect();
        if !rests.is_empty() {
            self.add_own(
                Node { function: FunctionId::from_index(profile.functions.len()), is_nested: false },
                None,
                &rests,
            );
            profile.functions.push(Function { name: "[unlisted]".into(), ..Function::default() });
        }
    }

    /// Time is shown if there is any, and else the first event.
    pub fn finish(mut self, profile: &mut Profile, events: Vec<(usize, &str)>, is_ours: bool, has_estimates: bool) {
        self.add_unlisted(profile);
        let functions = profile.functions.len();
        let instructions = events.iter().find(|(_, name)| *name == INSTRUCTIONS).map(|&(event, _)| {
            let mut sums = vec![0; functions];
            self.of_event(event).own.iter().for_each(|(node, cost)| sums[node.function.index()] += cost);
            Vec::from_iter(sums.into_iter().map(|sum| sum.clamp(0, u64::MAX.into()) as u64))
        });
        let (mut all, in_cycle) = (Vec::<Times>::new(), self.cycle_members(functions));
        let mut pairs: Vec<[Node; 2]> = self.pairs.keys().copied().collect();
        pairs.sort_unstable();
        for (event, name) in events {
            let (unit, ticks) = unit_of_tick(name);
            let is_time = unit == Unit::Seconds && all.iter().all(|times| times.unit != unit) && name != TIME;
            let self_basis = if is_ours && name != INSTRUCTIONS { WeightBasis::Sampled } else { WeightBasis::Counted };
            let total_basis = if has_estimates && name == INSTRUCTIONS { WeightBasis::Estimated } else { self_basis };
            let times = std::mem::take(self.of_event(event)).into_times(&pairs, &in_cycle, ticks);
            all.push(Times { unit, self_basis, total_basis, event: (!is_time).then(|| name.into()), ..times });
        }
        // In our own export, the instructions are beside what was shown.
        let shown = all.iter().position(|times| times.event.is_none()).or(all.len().checked_sub(1).filter(|_| is_ours));
        profile.times.extend((!all.is_empty()).then(|| all.remove(shown.unwrap_or(0))));
        profile.other_events.times = all;
        let has_calls = !pairs.is_empty() || !self.entries.is_empty();
        profile.notes.push(if has_calls { Note::CallgrindScope } else { Note::CachegrindScope });
        if has_calls {
            let counts = self.into_counts(functions, instructions, is_ours);
            // Our own export may hold functions that were only sampled, beside counted ones of the same module.
            profile.modules.iter_mut().filter(|_| !is_ours).for_each(|module| module.counting = Counting::Calls);
            profile.counts = CountTable::of(ProcessId(0), counts);
        }
    }

    /// For each function, whether its outermost calls can lead back to its outermost calls through another's.
    fn cycle_members(&self, functions: usize) -> Vec<bool> {
        let mut callees = vec![Vec::new(); functions];
        for [caller, callee] in self.pairs.keys().filter(|[_, callee]| !callee.is_nested) {
            callees[caller.function.index()].push(callee.function.index());
        }
        let mut in_cycle = vec![false; functions];
        let members = components(&callees).into_iter().filter(|group| group.len() > 1).flatten();
        members.for_each(|member| in_cycle[member] = true);
        in_cycle
    }

    /// In our own export, only the functions that state their entries were counted.
    fn into_counts(mut self, functions: usize, instructions: Option<Vec<u64>>, is_ours: bool) -> Counts {
        let mut calls = vec![0u64; functions];
        for arc in &self.counted {
            calls[arc.callee.index()] = calls[arc.callee.index()].saturating_add(arc.calls);
        }
        let row = |index: usize| {
            let function = FunctionId::from_index(index);
            let calls = if is_ours { *self.entries.get(&function)? } else { calls[index] };
            Some(FunctionCount { function, calls, instructions: instructions.as_ref().map(|all| all[index]) })
        };
        let functions = (0..functions).filter_map(row).collect();
        self.counted.retain(|arc| !is_ours || self.entries.contains_key(&arc.caller));
        let mut branches: Vec<BranchCount> = self.branches.into_values().flatten().collect();
        branches.sort_by_key(|row| (row.function, row.source, row.address));
        Counts { functions, arcs: self.counted, branches, ..Counts::default() }
    }
}

impl OfEvent {
    /// Under recursion, only the outermost call counts for a total. `ticks` make one unit.
    fn into_times(mut self, pairs: &[[Node; 2]], in_cycle: &[bool], ticks: f64) -> Times {
        let functions = in_cycle.len();
        let (mut own, mut leaving, mut entering) = (vec![0; functions], vec![0; functions], vec![None; functions]);
        for (node, cost) in &self.own {
            own[node.function.index()] += cost;
            leaving[node.function.index()] += if node.is_nested { 0 } else { *cost };
        }
        let mut arcs = std::collections::BTreeMap::<[FunctionId; 2], i128>::new();
        for pair @ [caller, callee] in pairs {
            let cost = self.calls.get(pair).copied().unwrap_or(0);
            if caller != callee && !caller.is_nested {
                leaving[caller.function.index()] += cost;
            }
            if caller != callee && !callee.is_nested {
                *entering[callee.function.index()].get_or_insert(0) += cost;
            }
            // Calls between two nested functions lie within one another, so their costs would count many times.
            let lies_within_another = caller.is_nested && callee.is_nested;
            *arcs.entry([caller.function, callee.function]).or_default() += if lies_within_another { 0 } else { cost };
        }
        let whole: i128 = own.iter().map(|&cost| cost.max(0)).sum();
        let total = |index: usize| match entering[index] {
            Some(entering) if in_cycle[index] => entering.max(own[index]).min(whole),
            entering => leaving[index].max(entering.unwrap_or(i128::MIN)).max(own[index]).min(whole),
        };
        let in_unit = |cost: i128| cost as f64 / ticks;
        let function = |index: usize| FunctionTime {
            function: FunctionId::from_index(index),
            self_time: in_unit(own[index]),
            total_time: in_unit(total(index)),
            durations: None,
        };
        let arc = |([caller, callee], cost): ([FunctionId; 2], i128)| ArcTime {
            caller,
            callee,
            time: in_unit(cost.min(total(callee.index()))),
        };
        self.places.iter_mut().for_each(|place| place.time /= ticks);
        let (functions, arcs) = ((0..functions).map(function).collect(), arcs.into_iter().map(arc).collect());
        Times { functions, arcs, places: self.places, ..Times::default() }
    }
}

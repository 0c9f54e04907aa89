//! Adds counts, samples and times up into the rows of a [`Flat`].

use super::{ArcKind, ArcRow, Flat, FunctionRow, Level, Order};
use crate::measure::{Amount, Measure};
use crate::system::Charges;
use crate::times;
use crate::walk::{self, Inclusive, frame_of};
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{Completeness, Count, Counting, FunctionId, ProcessId, Profile, StackId, Times};

/// A caller and its callee.
pub(super) type Pair = (FunctionId, FunctionId);

pub(super) fn build(profile: &Profile, level: Level, identity: Vec<FunctionId>) -> Flat {
    let mut builder = Builder {
        profile,
        level,
        identity,
        completeness: Completeness::of(profile),
        measure: None,
        rows: vec![None; profile.functions.len()],
        lent_instructions: FxHashMap::default(),
        arcs: FxHashMap::default(),
    };
    builder.add_function_counts();
    if !builder.has_source_arcs() {
        builder.add_arc_counts();
    }
    if level != Level::Machine {
        builder.add_copies();
    }
    if profile.metric().is_some() && !times::replace_samples(profile) {
        builder.add_samples();
    }
    let times = times::shown(profile);
    times.iter().for_each(|times| builder.add_times(times));
    builder.forget_partial_arc_times(&times);
    builder.finish()
}

pub(super) struct Builder<'a> {
    pub profile: &'a Profile,
    pub level: Level,
    /// As in [`Flat`].
    pub identity: Vec<FunctionId>,
    pub completeness: Completeness<'a>,
    measure: Option<Measure>,
    /// By function; `None` for one that was not seen to run.
    pub rows: Vec<Option<FunctionRow>>,
    /// By holder, those that are in the rows of functions inlined into it.
    pub lent_instructions: FxHashMap<FunctionId, u64>,
    pub arcs: FxHashMap<(Pair, ArcKind), ArcRow>,
}

impl Builder<'_> {
    pub fn row(&mut self, function: FunctionId) -> &mut FunctionRow {
        let inlined = self.profile[function].inlined;
        self.rows[function.index()].get_or_insert_with(|| FunctionRow { function, inlined, ..FunctionRow::default() })
    }

    pub fn arc(&mut self, (caller, callee): Pair, kind: ArcKind) -> &mut ArcRow {
        self.row(caller);
        self.row(callee);
        let empty = ArcRow { caller, callee, kind, calls: Count::Unknown, doubt: None, tail_calls: 0, time: None };
        self.arcs.entry(((caller, callee), kind)).or_insert(empty)
    }

    fn add_function_counts(&mut self) {
        for counted in self.profile.rows(|counts| &counts.functions) {
            let function = counted.function;
            let calls = self.completeness.count(function, counted.calls);
            let instructions = counted.instructions.map(|seen| self.completeness.detailed_count(function, seen));
            let row = self.row(function);
            row.calls.add_known(calls);
            row.instructions.add_known(instructions.unwrap_or_default());
        }
    }

    fn add_arc_counts(&mut self) {
        for counted in self.profile.rows(|counts| &counts.arcs).filter(|counted| counted.calls > 0) {
            self.row(counted.callee).calls_seen += counted.calls;
            let calls = self.completeness.arc_count(counted.caller, counted.calls);
            let Some(pair) = self.pair_of((counted.caller, counted.callee)) else { continue };
            let arc = self.arc(pair, ArcKind::Call);
            arc.calls.add_known(calls);
            if counted.tail {
                arc.tail_calls += counted.calls;
            }
        }
    }

    fn add_samples(&mut self) {
        self.measure = Measure::of_samples(self.profile);
        // A counted arc that no stack has took too little time to be sampled.
        for arc in self.arcs.values_mut() {
            arc.time = Some(Amount::default());
        }
        self.add_self_times();
        let inclusive = Inclusive::new(self.profile);
        self.add_total_times(&inclusive);
        self.add_arc_times(&inclusive);
    }

    /// Time in the kernel is the innermost function's, and also the system time of the user's code that asked for it.
    fn add_self_times(&mut self) {
        let profile = self.profile;
        let charges = Charges::new(profile);
        let mut passed_up: FxHashMap<Pair, f64> = FxHashMap::default();
        for sample in profile.samples() {
            let innermost = frame_of(profile, sample.stack).function;
            let charged = frame_of(profile, charges.stack_of(sample)).function;
            self.row(innermost).self_time += sample.into();
            if charged != innermost {
                self.row(charged).system_time += sample.into();
                self.row(innermost).passed_up += sample.weight;
                *passed_up.entry((charged, innermost)).or_default() += sample.weight;
            }
        }
        for ((_, innermost), weight) in passed_up {
            let row = self.row(innermost);
            row.largest_passed_up = row.largest_passed_up.max(weight);
        }
    }

    fn add_total_times(&mut self, inclusive: &Inclusive) {
        let profile = self.profile;
        for (function, total) in inclusive.sum_by(|stack| Some(self.row_of(frame_of(profile, stack).function))) {
            self.row(function).total_time = total;
        }
        // A copy that was sampled has a row to add to its function's, which says whether it was counted.
        for function in inclusive.stacks().map(|stack| frame_of(profile, stack).function) {
            self.row(function);
        }
    }

    fn add_arc_times(&mut self, inclusive: &Inclusive) {
        let profile = self.profile;
        if self.has_source_arcs() {
            return self.add_source_arc_times(inclusive);
        }
        let holders = walk::holders(profile);
        let united = |arc: Option<(Pair, ArcKind)>| arc.and_then(|(pair, kind)| Some((self.pair_of(pair)?, kind)));
        let entering = inclusive.sum_by(|stack| united(arc_into(profile, &holders, stack)));
        let from_inlined = inclusive.sum_by(|stack| united(arc_from_inlined(profile, stack)));
        for ((pair, kind), time) in entering.into_iter().chain(from_inlined) {
            self.arc(pair, kind).time = Some(time);
        }
    }

    fn add_times(&mut self, times: &Times) {
        let whole = times::amount(times, times.functions.iter().map(|row| row.self_time).sum());
        self.measure.get_or_insert(Measure { unit: times.unit, whole: Amount::default() }).whole += whole;
        for time in &times.functions {
            let row = self.row(time.function);
            row.self_time += times::amount(times, time.self_time);
            row.total_time += times::amount(times, time.total_time);
        }
        for arc in &times.arcs {
            let row = self.arc((arc.caller, arc.callee), ArcKind::Call);
            *row.time.get_or_insert_default() += times::amount(times, arc.time);
        }
    }

    /// An arc's time is unknown if any process that took it does not know it.
    fn forget_partial_arc_times(&mut self, all_times: &[&Times]) {
        let times_of: FxHashMap<ProcessId, &Times> = all_times.iter().map(|&times| (times.process, times)).collect();
        let profile = self.profile;
        for (process, arcs) in profile.rows_by_process(|counts| &counts.arcs) {
            let Some(times) = times_of.get(&process) else { continue };
            let timed: FxHashSet<Pair> = times.arcs.iter().map(|arc| (arc.caller, arc.callee)).collect();
            let taken = arcs.filter(|arc| arc.calls > 0).map(|arc| (arc.caller, arc.callee));
            for pair in taken.filter(|pair| !timed.contains(pair)) {
                self.arc(pair, ArcKind::Call).time = None;
            }
        }
    }

    /// A function with no counts of its own did not run if it was counted, and else had at least the calls seen.
    fn settle_counts(&self, row: &mut FunctionRow) {
        let counting = counting_of(self.profile, row.function);
        if !row.calls.is_known() && counting >= Counting::Calls {
            row.calls = self.completeness.count(row.function, 0);
        }
        if row.calls.exact().is_none() {
            row.calls = Count::at_least(row.calls.seen().max(row.calls_seen));
        }
        if !row.instructions.is_known() && counting >= Counting::Lines {
            row.instructions = self.completeness.detailed_count(row.function, 0);
        }
    }

    fn finish(mut self) -> Flat {
        let mut flat = Flat { measure: self.measure, ..Flat::default() };
        let timed = times::timed_functions(self.profile);
        for mut row in std::mem::take(&mut self.rows).into_iter().flatten() {
            row.untimed = timed.as_ref().is_some_and(|timed| !timed.contains(&row.function));
            self.settle_counts(&mut row);
            flat.instructions.add_known(row.instructions);
            flat.functions.push(row);
        }
        if self.level != Level::Machine {
            flat.functions = self.with_inlined_counts(flat.functions);
        }
        if !self.completeness.is_whole_in_detail() {
            flat.instructions = Count::at_least(flat.instructions.seen());
        }
        flat.sort(self.profile, Order::Time);
        (flat.arcs, flat.identity) = (self.arcs.into_values().collect(), self.identity);
        flat.arcs.sort_unstable_by_key(|arc| (arc.caller, arc.callee, arc.kind));
        flat
    }
}

/// How far a function was counted, so that having no count means that it did not run.
fn counting_of(profile: &Profile, function: FunctionId) -> Counting {
    let is_hidden = profile.counts.hides(function);
    let function = &profile[function];
    let module = function.module.filter(|_| !function.inlined && function.uncounted.is_none() && !is_hidden);
    module.map_or(Counting::None, |module| profile[module].counting)
}

/// The arc by which a stack's innermost frame was entered. A call is that of the function whose code makes it.
fn arc_into(profile: &Profile, holders: &[Option<StackId>], stack: StackId) -> Option<(Pair, ArcKind)> {
    let (caller, callee) = (profile[stack].caller?, frame_of(profile, stack).function);
    if profile[callee].inlined {
        return Some(((frame_of(profile, caller).function, callee), ArcKind::Inlined));
    }
    let holder = holders[caller.index()]?;
    Some(((frame_of(profile, holder).function, callee), ArcKind::Call))
}

/// The same call as the source has it, where inlined code made it.
fn arc_from_inlined(profile: &Profile, stack: StackId) -> Option<(Pair, ArcKind)> {
    let caller = frame_of(profile, profile[stack].caller?).function;
    let callee = frame_of(profile, stack).function;
    (profile[caller].inlined && !profile[callee].inlined).then_some(((caller, callee), ArcKind::FromInlined))
}

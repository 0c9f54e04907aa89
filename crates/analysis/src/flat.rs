//! The flat profile and the call graph: one row for each function, and one for each pair of caller and callee.

use crate::measure::{Amount, KnownSum, Measure, add_known};
use crate::system::Charges;
use crate::walk::{self, Inclusive, frame_of};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Ordering;
use tallyprof_profile::{Counting, FunctionId, Profile};

#[derive(Clone, Debug, Default)]
pub struct Flat {
    /// `None` where no time was measured; every amount is then unknown rather than zero.
    pub measure: Option<Measure>,
    /// Of all the counted code.
    pub instructions: Option<u64>,
    /// The functions that ran, in the order of [`Order::Time`].
    pub functions: Vec<FunctionRow>,
    pub arcs: Vec<ArcRow>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionRow {
    pub function: FunctionId,
    pub self_time: Amount,
    /// With its callees; a sample counts once however often the function is on its stack.
    pub total_time: Amount,
    /// Time in the kernel under the library functions that it called. It is also their self time.
    pub system_time: Amount,
    /// The part of `self_time` that is also some caller's `system_time`.
    pub passed_up: f64,
    /// The most that one caller got of `passed_up`.
    largest_passed_up: f64,
    /// Calls were timed, but not its own: its times are unknown.
    pub untimed: bool,
    pub calls: Option<u64>,
    /// The calls that counted code made: a lower bound where `calls` is unknown.
    pub calls_seen: u64,
    pub instructions: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ArcKind {
    /// From the function whose machine code makes the call.
    Call,
    /// To an inlined copy.
    Inlined,
    /// From an inlined copy. The same time is in a `Call` from the function that holds the copy.
    FromInlined,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArcRow {
    pub caller: FunctionId,
    pub callee: FunctionId,
    pub kind: ArcKind,
    pub calls: Option<u64>,
    /// How many of `calls` were jumps.
    pub tail_calls: u64,
    /// In the callee and below; a sample counts once however often the pair is on its stack.
    pub time: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Self time plus system time.
    #[default]
    Time,
    SelfTime,
    Total,
    Calls,
    PerCall,
    Instructions,
    Name,
}

impl FunctionRow {
    /// What this function answers for: self time plus system time. Only a wrapper's is also in its callers'.
    pub fn own_time(&self) -> Amount {
        let mut own = self.self_time;
        own.weight -= if self.is_wrapper() { 0.0 } else { self.passed_up };
        own += self.system_time;
        own
    }

    /// Whether it is mostly a way into the kernel, like `read`, so that its time also shows in its callers' rows.
    pub fn is_wrapper(&self) -> bool {
        self.passed_up > self.self_time.weight.max(0.0) / 2.0
    }

    /// Total time for each call.
    pub fn per_call(&self) -> Option<f64> {
        self.calls.filter(|&calls| calls > 0).map(|calls| self.total_time.weight / calls as f64)
    }

    /// A wrapper goes just behind the caller that used it most.
    fn rank(&self) -> f64 {
        if self.is_wrapper() { self.largest_passed_up * (1.0 - 1e-9) } else { self.own_time().weight }
    }
}

impl Order {
    /// Largest first; ties go by time, then by the counts, then by name.
    pub fn compare(self, profile: &Profile, a: &FunctionRow, b: &FunctionRow) -> Ordering {
        let by_name = || profile[a.function].name.cmp(&profile[b.function].name);
        let by_total = || b.total_time.weight.total_cmp(&a.total_time.weight);
        match self {
            Self::Time => Ordering::Equal,
            Self::SelfTime => b.self_time.weight.total_cmp(&a.self_time.weight),
            Self::Total => by_total(),
            Self::Calls => b.calls.unwrap_or(b.calls_seen).cmp(&a.calls.unwrap_or(a.calls_seen)),
            Self::PerCall => b.per_call().unwrap_or(-1.0).total_cmp(&a.per_call().unwrap_or(-1.0)),
            Self::Instructions => b.instructions.cmp(&a.instructions),
            Self::Name => by_name(),
        }
        .then_with(|| b.rank().total_cmp(&a.rank()))
        .then_with(|| (b.instructions, b.calls, b.calls_seen).cmp(&(a.instructions, a.calls, a.calls_seen)))
        .then_with(by_total)
        .then_with(by_name)
        .then(a.function.cmp(&b.function))
    }
}

impl Flat {
    pub fn new(profile: &Profile) -> Self {
        let mut builder = Builder::new(profile);
        builder.add_counts();
        if !crate::times::replace_samples(profile) {
            builder.add_samples();
        }
        builder.add_times();
        builder.finish()
    }

    pub fn sort(&mut self, profile: &Profile, order: Order) {
        self.functions.sort_unstable_by(|a, b| order.compare(profile, a, b));
    }

    /// Keeps only the `chosen` functions, their arcs, and the functions at the other ends.
    pub fn keep_around(&mut self, chosen: &[FunctionId]) {
        self.arcs.retain(|arc| chosen.contains(&arc.caller) || chosen.contains(&arc.callee));
        let ends: FxHashSet<FunctionId> = self.arcs.iter().flat_map(|arc| [arc.caller, arc.callee]).collect();
        self.functions.retain(|row| chosen.contains(&row.function) || ends.contains(&row.function));
    }
}

/// How far a function was counted, so that having no count means that it did not run.
fn counting_of(profile: &Profile, function: FunctionId) -> Counting {
    let function = &profile[function];
    let module = function.module.filter(|_| !function.inlined && function.uncounted.is_none());
    module.map_or(Counting::None, |module| profile[module].counting)
}

pub(crate) struct Builder<'a> {
    pub profile: &'a Profile,
    pub measure: Option<Measure>,
    rows: Vec<Option<FunctionRow>>,
    arcs: FxHashMap<(FunctionId, FunctionId, ArcKind), ArcRow>,
    counts: Vec<(KnownSum, KnownSum)>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile) -> Self {
        let size = profile.functions.len();
        let (rows, counts) = (vec![None; size], vec![Default::default(); size]);
        Self { profile, measure: None, rows, arcs: FxHashMap::default(), counts }
    }

    pub fn row(&mut self, function: FunctionId) -> &mut FunctionRow {
        self.rows[function.index()].get_or_insert_with(|| FunctionRow { function, ..FunctionRow::default() })
    }

    pub fn arc(&mut self, caller: FunctionId, callee: FunctionId, kind: ArcKind) -> &mut ArcRow {
        self.row(caller);
        self.row(callee);
        let empty = ArcRow { caller, callee, kind, calls: None, tail_calls: 0, time: None };
        self.arcs.entry((caller, callee, kind)).or_insert(empty)
    }

    fn add_counts(&mut self) {
        for count in self.profile.rows(|counts| &counts.functions) {
            self.row(count.function);
            let (calls, instructions) = &mut self.counts[count.function.index()];
            calls.add(Some(count.calls));
            instructions.add(count.instructions);
        }
        for count in self.profile.rows(|counts| &counts.arcs).filter(|count| count.calls > 0) {
            self.row(count.callee).calls_seen += count.calls;
            let arc = self.arc(count.caller, count.callee, ArcKind::Call);
            add_known(&mut arc.calls, Some(count.calls));
            arc.tail_calls += if count.tail { count.calls } else { 0 };
        }
    }

    fn add_samples(&mut self) {
        let profile = self.profile;
        let Some(samples) = &profile.samples else { return };
        self.measure = Measure::of_samples(profile);
        self.arcs.values_mut().for_each(|arc| arc.time = Some(Amount::default()));
        let function_of = |stack| frame_of(profile, stack).function;

        let charges = Charges::new(profile);
        let mut passed: FxHashMap<(FunctionId, FunctionId), f64> = FxHashMap::default();
        for sample in samples {
            let (leaf, charged) = (function_of(sample.stack), function_of(charges.stack_of(sample)));
            self.row(leaf).self_time += sample.into();
            if charged != leaf {
                self.row(charged).system_time += sample.into();
                let to_caller = passed.entry((leaf, charged)).or_default();
                *to_caller += sample.weight;
                let row = self.row(leaf);
                row.passed_up += sample.weight;
                row.largest_passed_up = row.largest_passed_up.max(*to_caller);
            }
        }

        let inclusive = Inclusive::new(profile);
        for (function, total) in inclusive.sum_by(|stack| Some(function_of(stack))) {
            self.row(function).total_time = total;
        }
        let holders = walk::holders(profile);
        let is_inlined = |stack| profile[function_of(stack)].inlined;
        let direct = inclusive.sum_by(|stack| {
            let caller = profile[stack].caller?;
            Some(match is_inlined(stack) {
                true => (function_of(caller), function_of(stack), ArcKind::Inlined),
                false => (function_of(holders[caller.index()]?), function_of(stack), ArcKind::Call),
            })
        });
        let from_inlined = inclusive.sum_by(|stack| {
            let caller = profile[stack].caller.filter(|&caller| is_inlined(caller) && !is_inlined(stack))?;
            Some((function_of(caller), function_of(stack), ArcKind::FromInlined))
        });
        for ((caller, callee, kind), time) in direct.into_iter().chain(from_inlined) {
            self.arc(caller, callee, kind).time = Some(time);
        }
    }

    fn finish(self) -> Flat {
        let profile = self.profile;
        let mut flat = Flat { measure: self.measure, ..Flat::default() };
        let timed = crate::times::timed_functions(profile);
        for mut row in self.rows.into_iter().flatten() {
            row.untimed = timed.as_ref().is_some_and(|timed| !timed.contains(&row.function));
            let zero_from = |level| (counting_of(profile, row.function) >= level).then_some(0);
            let (calls, instructions) = self.counts[row.function.index()];
            row.calls = calls.or(zero_from(Counting::Calls));
            row.instructions = instructions.or(zero_from(Counting::Lines));
            add_known(&mut flat.instructions, row.instructions);
            flat.functions.push(row);
        }
        flat.sort(profile, Order::Time);
        flat.arcs = self.arcs.into_values().collect();
        flat.arcs.sort_unstable_by_key(|arc| (arc.caller, arc.callee, arc.kind));
        flat
    }
}

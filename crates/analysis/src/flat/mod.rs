//! The flat profile and the call graph: one row for each function, and one for each pair of caller and callee.

mod builder;
mod inlined;

use crate::identity::{separate_functions, source_functions};
use crate::measure::{Amount, Measure};
use rustc_hash::FxHashSet;
use std::cmp::Ordering;
use tallyprof_profile::{Count, Counting, Doubt, FunctionId, Profile};

#[derive(Clone, Debug, Default)]
pub struct Flat {
    /// `None` where no time was measured; every amount is then unknown rather than zero.
    pub measure: Option<Measure>,
    /// Of all the counted code.
    pub instructions: Count,
    /// The functions that ran, in the order of [`Order::Time`].
    pub functions: Vec<FunctionRow>,
    pub arcs: Vec<ArcRow>,
    /// By function, the one whose row stands for it; empty where each has its own.
    identity: Vec<FunctionId>,
}

/// What the rows and arcs are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    /// Functions in machine code, and the inlined ones that were sampled.
    Machine,
    /// The same, and the counts of all inlined functions in fields of their own.
    MachineAndCopies,
    /// Functions as the source has them: an entry is a call, and instructions are those of the innermost function.
    Source,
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
    pub calls: Count,
    /// The calls that counted code made.
    pub calls_seen: u64,
    pub instructions: Count,
    /// Nothing but inlined copies of it ran.
    pub inlined: bool,
    /// Of its inlined copies.
    pub entries: Count,
    /// Why `entries`, and `calls` where they include those, are only an estimate.
    pub doubt: Option<Doubt>,
    /// Those whose innermost function it is.
    pub own_instructions: Count,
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
    /// For an arc to an inlined copy, its entries.
    pub calls: Count,
    pub doubt: Option<Doubt>,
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

    /// Whether its entries were counted, and not only the calls that counted code made to it. No sum has the latter.
    pub fn has_own_calls(&self, profile: &Profile) -> bool {
        let function = &profile[self.function];
        let is_in_counted_module = function.module.is_some_and(|module| profile[module].counting > Counting::None);
        let is_counted = (is_in_counted_module && function.uncounted.is_none()) || self.instructions.is_known();
        self.calls.exact().is_some() || (self.calls.is_known() && is_counted)
    }

    /// Total time for each call.
    pub fn per_call(&self) -> Option<f64> {
        self.calls.exact().filter(|&calls| calls > 0).map(|calls| self.total_time.weight / calls as f64)
    }

    /// For ties: a function that was counted goes before one that was only seen to be called.
    fn counts(&self) -> impl Ord {
        (self.instructions, self.calls.exact(), self.calls, self.calls_seen)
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
            Self::Calls => b.calls.seen().cmp(&a.calls.seen()),
            Self::PerCall => b.per_call().unwrap_or(-1.0).total_cmp(&a.per_call().unwrap_or(-1.0)),
            Self::Instructions => b.instructions.cmp(&a.instructions),
            Self::Name => by_name(),
        }
        .then_with(|| b.rank().total_cmp(&a.rank()))
        .then_with(|| b.counts().cmp(&a.counts()))
        .then_with(by_total)
        .then_with(by_name)
        .then(a.function.cmp(&b.function))
    }
}

impl Flat {
    /// Of the machine code: a call is an instruction, and inlined functions have only time.
    pub fn new(profile: &Profile) -> Self {
        builder::build(profile, Level::Machine, Vec::new())
    }

    /// As [`Self::new`], with a row for every inlined function that ran, and with entries and own instructions.
    pub fn with_copies(profile: &Profile) -> Self {
        builder::build(profile, Level::MachineAndCopies, Vec::new())
    }

    /// Of the source: an inlined call is a call like any other. A function has one row, unless `separate_copies`
    /// keeps its inlined copies, its clones and its pieces apart.
    pub fn of_source(profile: &Profile, separate_copies: bool) -> Self {
        // Only real calls can be timed.
        if !crate::times::shown(profile).is_empty() {
            return Self::new(profile);
        }
        let identity = if separate_copies { separate_functions(profile) } else { source_functions(profile) };
        builder::build(profile, Level::Source, identity)
    }

    pub fn is_of_source(&self) -> bool {
        !self.identity.is_empty()
    }

    /// The function whose row stands for this one.
    pub fn row_of(&self, function: FunctionId) -> FunctionId {
        self.identity.get(function.index()).copied().unwrap_or(function)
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

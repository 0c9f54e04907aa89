//! Whether the work in code that was not counted, such as the C library's, grew beyond any noise.
//!
//! Only samples show that work, and they have two kinds of noise. Their number is a Poisson variable. And the same work
//! takes longer on a machine that is busy or slower. Growth counts only where the least that the new profile can have
//! spent exceeds the most that the old one can, times what such a machine explains. Exact counts of the calls that lead
//! there are free of the second noise, and so catch smaller growth.

use super::{Side, source_name};
use crate::measure::Amount;
use crate::walk::{frame_of, stack_ids};
use std::collections::BTreeMap;
use tallyprof_profile::{Clock, FunctionId, Profile, StackId};

/// Of the number of samples, on each side.
const SIGMAS: f64 = 4.0;
/// How much longer the same instructions can take: a core that another thread shares has about half its speed.
const SLOWER_MACHINE: f64 = 3.0;
/// The same for the kernel, whose page faults a hypervisor may have to serve, and for time that includes queueing.
const SLOWER_KERNEL: f64 = 20.0;
/// Time in these says how long other threads took, which depends on the load and not on the work.
const WAITING_FUNCTIONS: [&str; 9] = ["wait", "yield", "spin", "futex", "lock", "barrier", "sleep", "poll", "select"];
const WAITING_MODULES: [&str; 8] =
    ["libgomp", "libomp", "libiomp", "libtbb", "libmpi", "libopen-pal", "mca_", "libucp"];
/// What glibc appends to the name of the version of a function that suits the processor.
const PROCESSOR_MARKS: [&str; 6] = ["_avx", "_evex", "_sse", "_ssse", "_erms", "_fma"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unchecked {
    NoSamples,
}

#[derive(Debug)]
pub struct Growth {
    /// The function that grew most, of those that counted code calls.
    pub function: String,
    /// Whether it is a counted function, for which the kernel worked.
    pub is_counted: bool,
    /// In it and below it, for each run.
    pub seconds: [f64; 2],
}

/// Time that no count of instructions covers.
#[derive(Clone, Copy, Default)]
struct Spent {
    user: Amount,
    kernel: Amount,
    calls: u64,
}

/// The time of one side, as sums over its runs.
struct Account<'a> {
    /// By the function through which it was entered, with the build where its name is only an address.
    entries: BTreeMap<(&'a str, Option<&'a str>), Entry<'a>>,
    uncounted: Spent,
    counted: f64,
    /// Of the time that no sample located, which may belong anywhere.
    unlocated: f64,
    runs: f64,
    /// What one more sample would have weighed.
    period: f64,
}

#[derive(Clone, Copy, Default)]
struct Entry<'a> {
    name: &'a str,
    is_counted: bool,
    spent: Spent,
}

impl Spent {
    fn all(&self) -> Amount {
        let mut all = self.user;
        all += self.kernel;
        all
    }
}

/// `within` narrows it to some functions of each side, and what they call that is not counted. `instructions` are
/// those of the same code for each run, and `limit` is from 0 on.
pub(super) fn growth(
    sides: [&Side; 2],
    within: Option<&[Vec<FunctionId>; 2]>,
    instructions: [f64; 2],
    limit: f64,
) -> Option<Growth> {
    let [old, new] = [0, 1].map(|at| Account::new(sides[at], within.map(|functions| &functions[at][..])));
    let per_run = |account: &Account, spent: &Spent| spent.all().weight / account.runs;
    let old_counted = old.counted / old.runs;
    let allowed = limit * (old_counted + per_run(&old, &old.uncounted));
    // Work that moved from a loop of the program's own to a faster library function is a gain.
    let by_counts = old_counted * (1.0 - instructions[1] / instructions[0].max(1.0));
    let saved = if by_counts > 0.0 { by_counts.max(old_counted - new.counted / new.runs) } else { 0.0 };
    if per_run(&new, &new.uncounted) - per_run(&old, &old.uncounted) - saved <= allowed {
        return None;
    }

    let is_wall = sides[1].profile.clock() == Some(Clock::Wall);
    let exceeds = |before: Amount, after: Amount, factor: f64| {
        new.at_least(after) > factor * old.at_most(before)
            && after.weight / new.runs - before.weight / old.runs > allowed
    };
    let is_beyond_noise = |before: &Spent, after: &Spent| match is_wall {
        true => exceeds(before.user, after.user, SLOWER_KERNEL),
        false => exceeds(before.user, after.user, SLOWER_MACHINE) || exceeds(before.all(), after.all(), SLOWER_KERNEL),
    };
    let has_more_calls = |before: &Spent, after: &Spent| {
        let more = (after.calls as f64 / new.runs) / (before.calls as f64 / old.runs) - 1.0;
        !is_wall
            && before.calls > 0
            && more * per_run(&old, before) > allowed
            && exceeds(before.all(), after.all(), 1.0)
    };
    let total_grew = is_beyond_noise(&old.uncounted, &new.uncounted);
    // Time can move from one function to another, so no single one counts unless their sum grew too.
    let total_moved = exceeds(old.uncounted.all(), new.uncounted.all(), 1.0);
    let mut grown = Vec::new();
    for (key, entry) in &new.entries {
        let is_in_old = key.1.is_none_or(|build| has_build(&sides[0].profile, build));
        let (before, after) = (old.entries.get(key).map(|it| it.spent).unwrap_or_default(), entry.spent);
        let grew_alone = is_in_old && (is_beyond_noise(&before, &after) || has_more_calls(&before, &after));
        if total_grew || (total_moved && grew_alone) {
            let seconds = [per_run(&old, &before), per_run(&new, &after)];
            grown.push(Growth { function: entry.name.into(), is_counted: entry.is_counted, seconds });
        }
    }
    grown.into_iter().max_by(|a, b| (a.seconds[1] - a.seconds[0]).total_cmp(&(b.seconds[1] - b.seconds[0])))
}

fn has_build(profile: &Profile, build: &str) -> bool {
    profile.modules.iter().any(|module| module.build_id.as_deref() == Some(build))
}

impl<'a> Account<'a> {
    fn new(side: &'a Side, within: Option<&[FunctionId]>) -> Self {
        let profile = &side.profile;
        let frequency = profile.runs.iter().filter_map(|run| run.frequency).fold(f64::INFINITY, f64::min);
        let mut account = Self {
            entries: BTreeMap::new(),
            uncounted: Spent::default(),
            counted: 0.0,
            unlocated: 0.0,
            runs: side.runs(),
            period: if frequency.is_normal() { 1.0 / frequency } else { 0.0 },
        };
        let is_within = |function: FunctionId| within.is_none_or(|within| within.contains(&function));
        let (paths, is_waiting) = (paths(profile), waiting_functions(profile));
        let mut located = Amount::default();
        for sample in profile.samples() {
            let (path, leaf) = (paths[sample.stack.index()], frame_of(profile, sample.stack).function);
            if profile[leaf].module.is_none() && profile[leaf].name == "[unsampled]" {
                account.unlocated += sample.weight;
                continue;
            }
            located += sample.into();
            let entry = path.entry.map_or(leaf, |entry| frame_of(profile, entry).function);
            if !(is_within(entry) || path.caller.is_some_and(is_within)) || is_waiting[leaf.index()] {
                continue;
            }
            if path.entry.is_none() && !sample.in_kernel {
                account.counted += sample.weight;
            } else if !is_waiting[entry.index()] {
                let part = |spent: &mut Spent| {
                    *if sample.in_kernel { &mut spent.kernel } else { &mut spent.user } += sample.into()
                };
                part(&mut account.entry(profile, entry).spent);
                part(&mut account.uncounted);
            }
        }
        if located.samples > 0 {
            account.period = account.period.max(located.weight / located.samples as f64);
        }
        for arc in profile.rows(|counts| &counts.arcs).filter(|arc| !is_counted(profile, arc.callee)) {
            if is_within(arc.caller) || is_within(arc.callee) {
                let spent = &mut account.entry(profile, arc.callee).spent;
                spent.calls = spent.calls.saturating_add(arc.calls);
            }
        }
        account
    }

    fn entry(&mut self, profile: &'a Profile, id: FunctionId) -> &mut Entry<'a> {
        let name = source_name(&profile[id].name);
        let end = PROCESSOR_MARKS.iter().filter_map(|mark| name.find(mark).filter(|_| name.starts_with("__"))).min();
        let key = (&name[..end.unwrap_or(name.len())], super::pairing::build_of_unnamed(profile, &profile[id]));
        self.entries.entry(key).or_insert(Entry { name, is_counted: is_counted(profile, id), ..Entry::default() })
    }

    /// For each run. The square root of a Poisson variable has a standard deviation of a half.
    fn at_least(&self, amount: Amount) -> f64 {
        let samples = amount.samples as f64;
        amount.weight * (samples.sqrt() - SIGMAS / 2.0).max(0.0).powi(2) / samples.max(1.0) / self.runs
    }

    fn at_most(&self, amount: Amount) -> f64 {
        let samples = amount.samples as f64;
        let more = ((samples + 1.0).sqrt() + SIGMAS / 2.0).powi(2) - samples;
        let period = self.period.max(amount.weight / samples.max(1.0));
        (amount.weight + more * period + self.unlocated) / self.runs
    }
}

fn is_counted(profile: &Profile, function: FunctionId) -> bool {
    let function = &profile[function];
    let module = function.module.filter(|_| function.uncounted.is_none());
    module.is_some_and(|module| profile[module].counting == tallyprof_profile::Counting::Lines)
}

/// Where a stack last left counted code.
#[derive(Clone, Copy, Default)]
struct Path {
    /// The innermost counted function.
    caller: Option<FunctionId>,
    /// The frame below it; `None` where the stack ends in counted code. With no counted frame, the innermost.
    entry: Option<StackId>,
}

fn paths(profile: &Profile) -> Vec<Path> {
    let mut paths: Vec<Path> = Vec::with_capacity(profile.stacks.len());
    for stack in stack_ids(profile) {
        let function = frame_of(profile, stack).function;
        let above = profile[stack].caller.map_or(Path::default(), |caller| paths[caller.index()]);
        paths.push(match above {
            _ if is_counted(profile, function) => Path { caller: Some(function), entry: None },
            Path { caller: Some(_), entry: Some(_) } => above,
            Path { caller, .. } => Path { caller, entry: Some(stack) },
        });
    }
    paths
}

fn waiting_functions(profile: &Profile) -> Vec<bool> {
    let is_waiting = |function: &tallyprof_profile::Function| {
        let Some(module) = function.module.map(|module| &profile[module]) else { return false };
        let words = || function.name.split(|c: char| !c.is_ascii_alphabetic());
        // `lock` must not match `clock` or `block`.
        let names_a_wait = |word: &str| {
            !word.ends_with("clock")
                && !word.ends_with("block")
                && WAITING_FUNCTIONS.iter().any(|it| word.ends_with(it))
        };
        WAITING_MODULES.iter().any(|start| module.path.base_name().starts_with(start))
            || function.name == "syscall"
            || words().any(names_a_wait)
    };
    let ids = (0..profile.functions.len()).map(FunctionId::from_index);
    ids.map(|id| !is_counted(profile, id) && is_waiting(&profile[id])).collect()
}

//! Times that do not come from stacks: which of them are shown, and how totals are estimated from calls.

use crate::components::components;
use crate::measure::Amount;
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{
    ArcTime, Counts, Durations, FunctionId, FunctionTime, ProcessId, Profile, Sample, Times, WeightBasis,
};

fn sampled_processes(profile: &Profile) -> FxHashSet<ProcessId> {
    profile.samples().iter().map(|sample| profile[sample.thread].process).collect()
}

/// Whether the times cover every process that was sampled. They are then the more exact, and the stacks are left out.
pub fn replace_samples(profile: &Profile) -> bool {
    let timed: FxHashSet<ProcessId> = profile.times.iter().map(|times| times.process).collect();
    !timed.is_empty() && sampled_processes(profile).is_subset(&timed)
}

/// The samples, unless times take their place.
pub fn shown_samples(profile: &Profile) -> &[Sample] {
    if replace_samples(profile) { &[] } else { profile.samples() }
}

/// The times of the processes that have no samples.
pub fn without_samples(profile: &Profile) -> impl Iterator<Item = &Times> {
    let sampled = if profile.times.is_empty() { FxHashSet::default() } else { sampled_processes(profile) };
    profile.times.iter().filter(move |times| !sampled.contains(&times.process))
}

/// The times that the flat profile and the call graph show.
pub fn shown(profile: &Profile) -> Vec<&Times> {
    if replace_samples(profile) { profile.times.iter().collect() } else { without_samples(profile).collect() }
}

/// The functions that have a time, where only timed calls give any.
pub fn timed_functions(profile: &Profile) -> Option<FxHashSet<FunctionId>> {
    let only_calls = replace_samples(profile) && profile.times.iter().all(|times| times.timeline.is_some());
    only_calls.then(|| profile.times.iter().flat_map(|times| &times.functions).map(|row| row.function).collect())
}

/// For views by line or thread, which timed calls know nothing of: drops the times of processes that have samples.
pub fn prefer_samples(profile: &mut Profile) {
    let sampled = sampled_processes(profile);
    profile.times.retain(|times| !sampled.contains(&times.process));
}

/// The least exact way in which any of the self times, and any of the total times, were found.
pub fn bases(profile: &Profile) -> Option<(WeightBasis, WeightBasis)> {
    let sampled = profile.metric().filter(|_| !replace_samples(profile)).map(|metric| metric.basis);
    let bases = shown(profile).into_iter().map(|times| (times.self_basis, times.total_basis));
    bases.chain(sampled.zip(sampled)).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
}

/// A self time, with the samples behind it if it was sampled.
pub fn amount(times: &Times, time: f64) -> Amount {
    let rate = times.ticks_per_second.filter(|_| times.self_basis == WeightBasis::Sampled);
    Amount { weight: time, samples: rate.map_or(0, |rate| (time * rate).round() as u64), doubt: 0.0 }
}

/// Each function's self time, in pieces.
pub fn self_times(times: &Times) -> impl Iterator<Item = (FunctionId, Amount)> {
    times.functions.iter().map(|row| (row.function, amount(times, row.self_time)))
}

/// How long the single calls of each function took, over all processes.
pub fn durations(profile: &Profile) -> FxHashMap<FunctionId, Durations> {
    let mut merged: FxHashMap<FunctionId, Durations> = FxHashMap::default();
    for row in profile.times.iter().flat_map(|times| &times.functions) {
        row.durations.iter().for_each(|durations| merged.entry(row.function).or_default().merge(durations));
    }
    merged
}

/// Passes self times up to callers in proportion to their calls. Functions in a cycle pass their time up together,
/// and the arcs between them get none. `self_times` is indexed by function.
pub fn estimate(self_times: &[f64], counts: &Counts) -> (Vec<FunctionTime>, Vec<ArcTime>) {
    let mut pairs = std::collections::BTreeMap::<(usize, usize), f64>::new();
    counts
        .arcs
        .iter()
        .for_each(|arc| *pairs.entry((arc.caller.index(), arc.callee.index())).or_default() += arc.calls as f64);
    let mut callees = vec![Vec::new(); self_times.len()];
    pairs.keys().for_each(|&(caller, callee)| callees[caller].push(callee));
    let groups = components(&callees);
    let mut group_of = vec![0; self_times.len()];
    for (group, members) in groups.iter().enumerate() {
        members.iter().for_each(|&member| group_of[member] = group);
    }
    let mut outside_calls = vec![0.0; groups.len()];
    counts.functions.iter().for_each(|row| outside_calls[group_of[row.function.index()]] += row.calls as f64);
    for (&(caller, _), calls) in pairs.iter().filter(|((caller, callee), _)| group_of[*caller] == group_of[*callee]) {
        outside_calls[group_of[caller]] -= calls;
    }

    let (mut totals, mut entering) = (self_times.to_vec(), vec![0.0; self_times.len()]);
    let (mut group_totals, mut arcs) = (vec![0.0; groups.len()], Vec::new());
    for &caller in groups.iter().flatten() {
        for &callee in callees[caller].iter().filter(|&&callee| group_of[callee] != group_of[caller]) {
            let (group, calls) = (group_of[callee], pairs[&(caller, callee)]);
            let time = group_totals[group] * calls / f64::max(outside_calls[group], calls).max(1.0);
            totals[caller] += time;
            entering[callee] += time;
            arcs.push(ArcTime { caller: FunctionId::from_index(caller), callee: FunctionId::from_index(callee), time });
        }
        group_totals[group_of[caller]] += totals[caller];
    }
    // The function through which a cycle is entered is on the stack for all the time spent below that call.
    let row = |index: usize| FunctionTime {
        function: FunctionId::from_index(index),
        self_time: self_times[index],
        total_time: totals[index].max(entering[index]),
        durations: None,
    };
    ((0..self_times.len()).map(row).collect(), arcs)
}

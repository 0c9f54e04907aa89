//! Stacks for inputs that have only a call graph, so that the tree and the flame graph work for them too.

use crate::cycles::Cycles;
use crate::flat::{ArcRow, Flat};
use std::collections::VecDeque;
use tallyprof_profile::{
    Frame, FunctionId, Metric, Note, Profile, Sample, StackInterner, Thread, ThreadId, WeightBasis,
};

/// A piece of time below this share of the whole goes to its likeliest caller alone.
const SMALLEST_SPLIT: f64 = 1e-4;
const MAX_DEPTH: usize = 256;

/// Gives a profile that has times but no samples a set of stacks with the same self times.
pub fn add_estimated_stacks(profile: &mut Profile) {
    let Some(times) = profile.times.first().filter(|_| profile.samples().is_empty()) else { return };
    let flat = Flat::new(profile);
    let Some(measure) = flat.measure else { return };
    let thread = ThreadId::from_index(profile.threads.len());
    profile.threads.push(Thread { process: times.process, ..Thread::default() });
    let callers = caller_shares(profile, &flat);
    let smallest = SMALLEST_SPLIT * flat.functions.iter().map(|row| row.self_time.weight.max(0.0)).sum::<f64>();
    let (mut interner, mut samples) = (StackInterner::default(), Vec::new());
    for row in flat.functions.iter().filter(|row| row.self_time.weight > 0.0) {
        let (mut placed, mut counted) = (0.0, 0);
        for (path, weight) in paths(&callers, row.function, row.self_time.weight, smallest) {
            let frames = path.iter().rev().map(|&function| Frame { function, ..Frame::default() });
            let stack = frames.fold(None, |caller, frame| Some(interner.push(profile, caller, frame)));
            placed += weight;
            let count =
                ((placed / row.self_time.weight * row.self_time.samples as f64).round() as u64).saturating_sub(counted);
            counted += count;
            samples.extend(stack.map(|stack| Sample { stack, thread, count, weight, ..Sample::default() }));
        }
    }
    profile.show(Metric { basis: WeightBasis::Estimated, ..Metric::sampled(measure.unit, samples) });
    profile.notes.push(Note::EstimatedStacks);
}

type CallerShares = Vec<Vec<(FunctionId, f64)>>;

/// The paths from a function out to a root, each with its part of `weight`.
fn paths(callers: &CallerShares, function: FunctionId, weight: f64, smallest: f64) -> Vec<(Vec<FunctionId>, f64)> {
    let (mut finished, mut pending) = (Vec::new(), vec![(Vec::new(), function, weight)]);
    while let Some((mut path, function, weight)) = pending.pop() {
        path.push(function);
        let Some(((likeliest, _), others)) = callers[function.index()].split_first().filter(|_| path.len() < MAX_DEPTH)
        else {
            finished.push((path, weight));
            continue;
        };
        let mut rest = weight;
        for &(caller, share) in others.iter().take_while(|(_, share)| weight * share > smallest) {
            pending.push((path.clone(), caller, weight * share));
            rest -= weight * share;
        }
        pending.push((path, *likeliest, rest));
    }
    finished
}

/// For each function, its callers with their shares, the largest first. Following them always ends at a root.
fn caller_shares(profile: &Profile, flat: &Flat) -> CallerShares {
    let cycles = Cycles::new(profile, flat);
    let distance = distances(profile, flat);
    let leads_out = |arc: &&ArcRow| {
        let within_cycle =
            cycles.number_of(arc.caller).is_some_and(|cycle| cycles.number_of(arc.callee) == Some(cycle));
        arc.caller != arc.callee && (!within_cycle || distance[arc.caller.index()] < distance[arc.callee.index()])
    };
    let mut incoming = vec![Vec::new(); profile.functions.len()];
    flat.arcs.iter().filter(leads_out).for_each(|arc| incoming[arc.callee.index()].push(arc));
    let shares = |arcs: Vec<&ArcRow>| {
        let time = |arc: &ArcRow| arc.time.map(|time| time.weight.max(0.0));
        let by_time = arcs.iter().all(|arc| time(arc).is_some()) && arcs.iter().any(|arc| time(arc) > Some(0.0));
        let weight = |arc: &ArcRow| time(arc).filter(|_| by_time).unwrap_or(arc.calls.seen().max(1) as f64);
        let sum: f64 = arcs.iter().map(|arc| weight(arc)).sum();
        let mut shares: Vec<_> = arcs.iter().map(|arc| (arc.caller, weight(arc) / sum)).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    };
    incoming.into_iter().map(shares).collect()
}

/// The fewest calls that lead to each function, from one that nothing calls or else from the costliest.
fn distances(profile: &Profile, flat: &Flat) -> Vec<Option<usize>> {
    let mut callees = vec![Vec::new(); profile.functions.len()];
    let mut is_called = vec![false; profile.functions.len()];
    for arc in flat.arcs.iter().filter(|arc| arc.caller != arc.callee) {
        callees[arc.caller.index()].push(arc.callee.index());
        is_called[arc.callee.index()] = true;
    }
    let mut starts: Vec<_> = flat.functions.iter().map(|row| (row.function.index(), row.total_time.weight)).collect();
    starts.sort_by(|a, b| is_called[a.0].cmp(&is_called[b.0]).then(b.1.total_cmp(&a.1)));
    let mut distance = vec![None; profile.functions.len()];
    for (start, _) in starts {
        let mut pending = VecDeque::from([(start, 0)]);
        while let Some((function, steps)) = pending.pop_front() {
            if distance[function].is_none() {
                distance[function] = Some(steps);
                pending.extend(callees[function].iter().map(|&callee| (callee, steps + 1)));
            }
        }
    }
    distance
}

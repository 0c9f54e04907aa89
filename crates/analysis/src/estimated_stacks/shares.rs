//! How the time of each function is shared among its callers.

use super::DUST;
use super::network::{Network, remove_cycles};
use crate::cycles::Cycles;
use crate::flat::{ArcRow, Flat};
use std::collections::VecDeque;
use tallyprof_profile::{FunctionId, Profile};

/// Fitting converges slowly where an arc must carry nothing, and each round takes one pass over the arcs.
const FITTING_ROUNDS: usize = 500;
/// A profiler that takes its own cost out leaves totals a little below the sum of their parts.
const SLACK: f64 = 5e-4;

/// Callers with their shares, the largest first. `None` stands for the time in which the function has no caller.
pub type Shares = Vec<(Option<FunctionId>, f64)>;
/// By function. Following them always ends at a root.
pub type CallerShares = Vec<Shares>;

fn as_shares(mut weights: Shares) -> Shares {
    weights.retain(|&(_, weight)| weight > 0.0);
    let sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
    weights.iter_mut().for_each(|(_, weight)| *weight /= sum);
    weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    weights
}

/// For an input whose totals are not measured: by the times of the arcs if they have any, and else by their calls.
pub fn by_calls(profile: &Profile, flat: &Flat) -> CallerShares {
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
        as_shares(arcs.iter().map(|arc| (Some(arc.caller), weight(arc))).collect())
    };
    incoming.into_iter().map(shares).collect()
}

/// For an input with measured totals. Self times flow out to the roots, and no function or arc lets more pass than
/// was measured. What finds no way ends at the outermost function that it reaches.
pub fn by_totals(profile: &Profile, flat: &Flat) -> CallerShares {
    let functions = profile.functions.len();
    let (mut own, mut totals) = (vec![0.0; functions], vec![0.0; functions]);
    for row in &flat.functions {
        own[row.function.index()] = row.self_time.weight.max(0.0);
        totals[row.function.index()] = row.total_time.weight.max(own[row.function.index()]);
    }
    let whole: f64 = own.iter().sum();
    let arcs: Vec<&ArcRow> = flat.arcs.iter().filter(|arc| arc.caller != arc.callee).collect();
    let distances = distances(profile, flat);
    // The frames that are open when a D program calls `exit` get no time.
    let roots = (0..functions).filter(|&function| distances[function] == Some(0));
    roots.for_each(|root| totals[root] = if totals[root] > 0.0 { totals[root] } else { whole });

    // Each function is two nodes, with its total between them.
    let (source, sink) = (2 * functions, 2 * functions + 1);
    let mut network = Network::new(2 * functions + 2, DUST * whole);
    let mut within_and_out = Vec::with_capacity(functions);
    for function in 0..functions {
        network.add(source, 2 * function, own[function]);
        let to_sink = if distances[function] == Some(0) { whole } else { 0.0 };
        let within = network.add(2 * function, 2 * function + 1, totals[function]);
        within_and_out.push((within, network.add(2 * function + 1, sink, to_sink)));
    }
    let add_arc = |(arc, time): (&&ArcRow, f64)| network.add(2 * arc.callee.index() + 1, 2 * arc.caller.index(), time);
    let edges: Vec<usize> = arcs.iter().zip(fitted_times(&arcs, &own, &totals)).map(add_arc).collect();

    let mut unplaced = whole - network.fill(source, sink);
    arcs.iter().zip(&edges).filter(|(arc, _)| arc.time.is_none()).for_each(|(_, &edge)| network.widen(edge, whole));
    unplaced -= network.fill(source, sink);
    for &edge in edges.iter().chain(within_and_out.iter().map(|(within, _)| within)) {
        network.widen(edge, unplaced.clamp(0.0, SLACK * whole));
    }
    let (mut reach, furthest) = (0, distances.iter().flatten().copied().max().unwrap_or(0));
    loop {
        let near = within_and_out.iter().zip(&distances).filter(|(_, distance)| **distance <= Some(reach));
        near.for_each(|(&(_, out), _)| network.widen(out, whole));
        network.fill(source, sink);
        if reach >= furthest {
            break;
        }
        reach += 1 + reach / 4;
    }

    let flow = |(arc, &edge): (&&ArcRow, _)| (arc.callee.index(), arc.caller.index(), network.flow(edge));
    let mut flows: Vec<_> = arcs.iter().zip(&edges).map(flow).collect();
    remove_cycles(functions, &mut flows);
    let mut weights: CallerShares = within_and_out.iter().map(|&(_, out)| vec![(None, network.flow(out))]).collect();
    flows
        .into_iter()
        .for_each(|(callee, caller, flow)| weights[callee].push((Some(FunctionId::from_index(caller)), flow)));
    weights.into_iter().map(as_shares).collect()
}

/// A time for each arc. Those that were not measured start from their calls, and are scaled in turn to fit what their
/// callers spent in callees and what their callees spent in all.
fn fitted_times(arcs: &[&ArcRow], own: &[f64], totals: &[f64]) -> Vec<f64> {
    let mut times: Vec<f64> = arcs.iter().map(|arc| arc.time.map_or(0.0, |time| time.weight.max(0.0))).collect();
    // What is left for the arcs from each function, and for those into it.
    let mut left = [Vec::from_iter(totals.iter().zip(own).map(|(total, own)| total - own)), totals.to_vec()];
    let mut unmeasured = Vec::new();
    for (index, arc) in arcs.iter().enumerate() {
        let ends = [arc.caller.index(), arc.callee.index()];
        left.iter_mut().zip(ends).for_each(|(left, end)| left[end] -= times[index]);
        if arc.time.is_none() {
            times[index] = arc.calls.seen().max(1) as f64;
            unmeasured.push((index, ends));
        }
    }
    let mut sums = vec![0.0; own.len()];
    for side in [1, 0].into_iter().cycle().take(if unmeasured.is_empty() { 0 } else { 2 * FITTING_ROUNDS + 1 }) {
        sums.fill(0.0);
        unmeasured.iter().for_each(|&(index, ends)| sums[ends[side]] += times[index]);
        for &(index, ends) in unmeasured.iter().filter(|(_, ends)| sums[ends[side]] > 0.0) {
            times[index] = times[index] / sums[ends[side]] * left[side][ends[side]].max(0.0);
        }
    }
    times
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

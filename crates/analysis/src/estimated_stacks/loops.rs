//! Puts recursion back into estimated stacks.
//!
//! Under `eval → pcall → eval → work`, the time of `work` flows straight out through `eval`, and `pcall` is left short of
//! its total. So some of the stacks through `eval` take the detour through `pcall` and back.

use super::{Estimate, MAX_DEPTH, SMALLEST_SPLIT};
use crate::cycles::Cycles;
use crate::flat::Flat;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BinaryHeap;
use tallyprof_profile::{FunctionId, Profile};

/// Only so many functions get detours, as each takes a pass over the stacks of its cycle.
const MOST_FUNCTIONS: usize = 256;

/// A caller and its callee, or a function twice for the function itself.
type Pair = [FunctionId; 2];
/// For each function, its neighbours in its cycle, with the most time that can pass between them.
type Neighbours = FxHashMap<FunctionId, Vec<(FunctionId, f64)>>;

pub fn add_detours(profile: &Profile, flat: &Flat, stacks: &mut Vec<Estimate>) {
    let cycles = Cycles::new(profile, flat);
    let members = flat.functions.iter().filter(|row| cycles.number_of(row.function).is_some());
    // What was measured and is on no stack yet. An arc that was not measured has no entry.
    let mut room: FxHashMap<Pair, f64> = members.map(|row| ([row.function; 2], row.total_time.weight)).collect();
    let (mut callers, mut callees) = (Neighbours::default(), Neighbours::default());
    for arc in flat.arcs.iter().filter(|arc| arc.caller != arc.callee) {
        if cycles.number_of(arc.caller).is_some_and(|cycle| cycles.number_of(arc.callee) == Some(cycle)) {
            let time = arc.time.map(|time| time.weight);
            let width = room[&[arc.caller; 2]].min(room[&[arc.callee; 2]]).min(time.unwrap_or(f64::INFINITY));
            callers.entry(arc.callee).or_default().push((arc.caller, width));
            callees.entry(arc.caller).or_default().push((arc.callee, width));
            room.extend(time.map(|time| ([arc.caller, arc.callee], time)));
        }
    }
    for stack in stacks.iter() {
        pairs(&stack.functions).for_each(|pair| room.get_mut(&pair).into_iter().for_each(|room| *room -= stack.weight));
    }

    let smallest = SMALLEST_SPLIT * stacks.iter().map(|stack| stack.weight).sum::<f64>();
    let mut short: Vec<FunctionId> = callers.keys().copied().filter(|&it| room[&[it; 2]] > smallest).collect();
    short.sort_by(|&a, &b| room[&[b; 2]].total_cmp(&room[&[a; 2]]).then(a.cmp(&b)));
    for function in short.into_iter().take(MOST_FUNCTIONS) {
        let ways = [widest_ways(function, &callers), widest_ways(function, &callees)];
        for index in 0..stacks.len() {
            if room[&[function; 2]] <= smallest {
                break;
            }
            let Some((detoured, new_pairs)) = best_detour(&stacks[index], function, &ways, &room) else { continue };
            new_pairs.iter().for_each(|pair| room.get_mut(pair).into_iter().for_each(|room| *room -= detoured.weight));
            if detoured.weight < stacks[index].weight {
                stacks[index].weight -= detoured.weight;
                stacks.push(detoured);
            } else {
                stacks[index] = detoured;
            }
        }
    }
}

/// The functions and the arcs of a stack.
fn pairs(functions: &[FunctionId]) -> impl Iterator<Item = Pair> {
    functions.iter().map(|&function| [function; 2]).chain(functions.windows(2).map(|pair| [pair[0], pair[1]]))
}

/// For each function that `start` reaches, the one before it on the way whose narrowest step is the widest.
fn widest_ways(start: FunctionId, neighbours: &Neighbours) -> FxHashMap<FunctionId, FunctionId> {
    let (mut before, mut pending) = (FxHashMap::default(), BinaryHeap::from([(u64::MAX, start, start)]));
    while let Some((width, function, from)) = pending.pop() {
        if before.contains_key(&function) {
            continue;
        }
        before.insert(function, from);
        for &(next, step) in neighbours.get(&function).into_iter().flatten().filter(|(_, step)| *step > 0.0) {
            // The bits of positive numbers are in the order of the numbers.
            pending.push((width.min(step.to_bits()), next, function));
        }
    }
    before
}

/// As much of `stack` as can go through `function`, and the pairs that it then has anew. `ways` lead from the function
/// out to its callers, and in to its callees.
fn best_detour(
    stack: &Estimate,
    function: FunctionId,
    ways: &[FxHashMap<FunctionId, FunctionId>; 2],
    room: &FxHashMap<Pair, f64>,
) -> Option<(Estimate, FxHashSet<Pair>)> {
    let is_turn = |(_, turn): &(usize, &FunctionId)| ways.iter().all(|way| way.contains_key(turn));
    let mut turns = stack.functions.iter().enumerate().rev().filter(is_turn).peekable();
    turns.peek().filter(|_| !stack.functions.contains(&function))?;
    let old_pairs: FxHashSet<Pair> = pairs(&stack.functions).collect();
    let mut best = None;
    // Rounding leaves specks of room, which are not worth a stack.
    let mut most = stack.weight.min(room[&[function; 2]]) * SMALLEST_SPLIT;
    for (depth, &turn) in turns {
        let [there, back] = ways
            .each_ref()
            .map(|way| Vec::from_iter(std::iter::successors(Some(turn), |&at| (at != function).then(|| way[&at]))));
        let detour: Vec<FunctionId> = there.into_iter().chain(back.into_iter().rev().skip(1)).collect();
        let new_pairs: FxHashSet<Pair> = pairs(&detour).filter(|pair| !old_pairs.contains(pair)).collect();
        let weight =
            new_pairs.iter().filter_map(|pair| room.get(pair)).fold(stack.weight, |least, &room| least.min(room));
        if weight > most && stack.functions.len() + detour.len() <= MAX_DEPTH {
            let functions = [&stack.functions[..depth], &detour, &stack.functions[depth + 1..]].concat();
            (most, best) = (weight, Some((Estimate { row: stack.row, functions, weight }, new_pairs)));
        }
        if most >= stack.weight.min(room[&[function; 2]]) {
            break;
        }
    }
    best
}

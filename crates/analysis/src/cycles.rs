//! Groups of functions that call one another in a circle.

use crate::components::components;
use crate::flat::{ArcKind, Flat};
use crate::measure::Amount;
use crate::walk::{Inclusive, frame_of};
use rustc_hash::FxHashMap;
use tallyprof_profile::{FunctionId, Profile};

pub struct Cycle {
    /// Two or more, by total time.
    pub members: Vec<FunctionId>,
    /// Of the stacks that hold any member.
    pub total_time: Option<Amount>,
}

pub struct Cycles {
    /// The costliest first. Users see them numbered from 1.
    pub all: Vec<Cycle>,
    of_function: Vec<Option<usize>>,
}

impl Cycles {
    pub fn new(profile: &Profile, flat: &Flat) -> Self {
        let mut total = vec![0.0; profile.functions.len()];
        flat.functions.iter().for_each(|row| total[row.function.index()] = row.total_time.weight);
        let costlier = |a: &FunctionId, b: &FunctionId| total[b.index()].total_cmp(&total[a.index()]).then(a.cmp(b));

        let mut groups = groups_of(profile, flat);
        groups.retain(|members| members.len() > 1);
        groups.iter_mut().for_each(|members| members.sort_by(costlier));
        groups.sort_by(|a, b| costlier(&a[0], &b[0]));

        let mut of_function = vec![None; profile.functions.len()];
        for (cycle, members) in groups.iter().enumerate() {
            members.iter().for_each(|member| of_function[member.index()] = Some(cycle));
        }
        let totals =
            Inclusive::new(profile).sum_by(|stack| of_function[flat.row_of(frame_of(profile, stack).function).index()]);
        let stacks = profile.metric().filter(|_| profile.times.is_empty());
        let total_of = |cycle| stacks.map(|_| totals.get(&cycle).copied().unwrap_or_default());
        let all = groups.into_iter().enumerate().map(|(at, members)| Cycle { members, total_time: total_of(at) });
        Self { all: all.collect(), of_function }
    }

    /// The number, from 1, of the cycle that a function is in.
    pub fn number_of(&self, function: FunctionId) -> Option<usize> {
        self.of_function[function.index()].map(|index| index + 1)
    }
}

/// Each cycle as one group and every other function alone, callees before their callers.
fn groups_of(profile: &Profile, flat: &Flat) -> Vec<Vec<FunctionId>> {
    let mut callees = vec![Vec::new(); profile.functions.len()];
    for arc in flat.arcs.iter().filter(|arc| arc.kind == ArcKind::Call || flat.is_of_source()) {
        callees[arc.caller.index()].push(arc.callee.index());
    }
    components(&callees).into_iter().map(|group| group.into_iter().map(FunctionId::from_index).collect()).collect()
}

/// Estimates the instructions under one call of each pair, as if all calls into a function or cycle cost the same.
/// Calls within a cycle have no estimate.
pub fn instructions_per_call(profile: &Profile, flat: &Flat) -> FxHashMap<(FunctionId, FunctionId), f64> {
    let groups = groups_of(profile, flat);
    let mut group_of = vec![None; profile.functions.len()];
    for (group, members) in groups.iter().enumerate() {
        members.iter().for_each(|member| group_of[member.index()] = Some(group));
    }
    let mut totals = vec![0.0; groups.len()];
    let mut entries = totals.clone();
    for row in &flat.functions {
        group_of[row.function.index()].inspect(|&group| totals[group] += row.instructions.seen() as f64);
    }
    let mut between = Vec::new();
    for arc in &flat.arcs {
        if let (Some(from), Some(to), calls @ 1..) =
            (group_of[arc.caller.index()], group_of[arc.callee.index()], arc.calls.seen())
            && from != to
        {
            entries[to] += calls as f64;
            between.push((from, to, calls as f64, (arc.caller, arc.callee)));
        }
    }
    between.sort_by_key(|arc| arc.0);
    let estimates = between.into_iter().map(|(from, to, calls, pair)| {
        let per_call = totals[to] / entries[to];
        totals[from] += per_call * calls;
        (pair, per_call)
    });
    estimates.collect()
}

//! Groups of functions that call one another in a circle.

use crate::flat::{ArcKind, Flat};
use crate::measure::Amount;
use crate::walk::{Inclusive, frame_of};
use petgraph::graph::DiGraph;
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
        let calls = flat.arcs.iter().filter(|arc| arc.kind == ArcKind::Call);
        let graph = DiGraph::<(), ()>::from_edges(calls.map(|arc| (arc.caller.0, arc.callee.0)));
        let mut total = vec![0.0; profile.functions.len()];
        flat.functions.iter().for_each(|row| total[row.function.index()] = row.total_time.weight);
        let costlier = |a: &FunctionId, b: &FunctionId| total[b.index()].total_cmp(&total[a.index()]).then(a.cmp(b));

        // Unlike petgraph's other algorithm for this, Kosaraju's does not recurse.
        let components = petgraph::algo::kosaraju_scc(&graph).into_iter().filter(|nodes| nodes.len() > 1);
        let mut groups: Vec<Vec<FunctionId>> =
            components.map(|nodes| nodes.iter().map(|node| FunctionId::from_index(node.index())).collect()).collect();
        groups.iter_mut().for_each(|members| members.sort_by(costlier));
        groups.sort_by(|a, b| costlier(&a[0], &b[0]));

        let mut of_function = vec![None; profile.functions.len()];
        for (cycle, members) in groups.iter().enumerate() {
            members.iter().for_each(|member| of_function[member.index()] = Some(cycle));
        }
        let totals = Inclusive::new(profile).sum_by(|stack| of_function[frame_of(profile, stack).function.index()]);
        let total_of = |cycle| profile.samples.as_ref().map(|_| totals.get(&cycle).copied().unwrap_or_default());
        let all = groups.into_iter().enumerate().map(|(at, members)| Cycle { members, total_time: total_of(at) });
        Self { all: all.collect(), of_function }
    }

    /// The number, from 1, of the cycle that a function is in.
    pub fn number_of(&self, function: FunctionId) -> Option<usize> {
        self.of_function[function.index()].map(|index| index + 1)
    }
}

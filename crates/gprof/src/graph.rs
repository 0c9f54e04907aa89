//! The call graph as gprof defines it: each cycle acts as one node, and time passes up to callers.

use crate::Options;
use crate::sums::SymbolSums;
use std::cmp::Ordering;
use std::ops::{Add, Mul};
use tallyprof_analysis::components::components;

/// Samples in a node itself, and in what it calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    pub own: f64,
    pub children: f64,
}

impl Time {
    pub fn total(self) -> f64 {
        self.own + self.children
    }
}

impl Add for Time {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { own: self.own + other.own, children: self.children + other.children }
    }
}

impl Mul<f64> for Time {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { own: self.own * factor, children: self.children * factor }
    }
}

/// A symbol, or a cycle as a whole.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// From others; for a cycle, from outside it.
    pub calls: u64,
    /// From itself; for a cycle, between its members.
    pub inner_calls: u64,
    pub time: Time,
    /// The part of `time` that `-n` and `-N` leave in the graph.
    pub weight: f64,
    pub weighted: Time,
    /// Whether `-q` and `-Q` leave it an entry.
    pub shown: bool,
    /// The node of the cycle that it is a member of.
    pub cycle: Option<usize>,
    pub members: Vec<usize>,
    /// Indexes of arcs, the latest first.
    pub callers: Vec<usize>,
    pub callees: Vec<usize>,
    /// Its number in the listing, from 1.
    pub rank: usize,
}

pub struct Graph<'a> {
    pub sums: &'a SymbolSums,
    /// The symbols, then the cycles.
    pub nodes: Vec<Node>,
    /// What each arc passes up.
    pub arc_times: Vec<Time>,
    /// Nodes in the listing's order.
    pub ranking: Vec<usize>,
    pub total_time: f64,
}

impl<'a> Graph<'a> {
    pub fn new(sums: &'a SymbolSums, options: &Options) -> Self {
        let symbol = |(&calls, &own)| Node { calls, time: Time { own, children: 0.0 }, ..Node::default() };
        let mut nodes: Vec<Node> = sums.calls.iter().zip(&sums.time).map(symbol).collect();
        for (index, arc) in sums.arcs.iter().enumerate().rev() {
            nodes[arc.caller].callees.push(index);
            let callee = &mut nodes[arc.callee];
            callee.callers.push(index);
            if arc.caller == arc.callee {
                callee.inner_calls = arc.count;
                callee.calls = callee.calls.saturating_sub(arc.count);
            }
        }
        let callees = |node: &Node| node.callees.iter().map(|&arc| sums.arcs[arc].callee).collect();
        let mut groups = components(&nodes.iter().map(callees).collect::<Vec<_>>());
        let arc_times = vec![Time::default(); sums.arcs.len()];
        let mut graph = Self { sums, nodes, arc_times, ranking: Vec::new(), total_time: 0.0 };
        graph.add_cycles(&groups);
        graph.select(&groups, options);
        let measured = graph.measured_arc_times();
        // Sums are taken in gprof's order, as their last bit can decide a tie or a printed digit.
        groups.iter_mut().for_each(|members| members.sort_unstable());
        let callees_first = groups.concat();
        callees_first.iter().for_each(|&symbol| graph.pass_time_up_to(symbol, measured.as_deref()));
        graph.total_time = callees_first.iter().rev().fold(0.0, |sum, &symbol| sum + graph.nodes[symbol].weighted.own);
        graph.rank();
        graph
    }

    pub fn symbols(&self) -> usize {
        self.sums.table.symbols.len()
    }

    /// From 1, for a node that is a cycle.
    pub fn cycle_number(&self, node: usize) -> usize {
        node - self.symbols() + 1
    }

    /// The node that stands for a symbol towards its callers: its cycle, or itself.
    pub fn whole(&self, symbol: usize) -> usize {
        self.nodes[symbol].cycle.unwrap_or(symbol)
    }

    /// Whether an arc stays within one function or cycle, and so passes no time.
    pub fn is_inner(&self, arc: usize) -> bool {
        let arc = self.sums.arcs[arc];
        self.whole(arc.caller) == self.whole(arc.callee)
    }

    /// Cycles are numbered by the address of the member through which the search entered them.
    fn add_cycles(&mut self, groups: &[Vec<usize>]) {
        let mut cycles: Vec<_> = groups.iter().filter(|group| group.len() > 1).collect();
        cycles.sort_by_key(|members| members[0]);
        for members in cycles {
            let index = self.nodes.len();
            members.iter().for_each(|&member| self.nodes[member].cycle = Some(index));
            let mut cycle = Node { members: members.clone(), ..Node::default() };
            for member in members.iter().map(|&member| &self.nodes[member]) {
                let inner =
                    member.callers.iter().filter(|&&arc| self.nodes[self.sums.arcs[arc].caller].cycle == Some(index));
                let from_cycle = inner.fold(0u64, |sum, &arc| sum.saturating_add(self.sums.arcs[arc].count));
                let from_other_members = from_cycle - member.inner_calls;
                cycle.inner_calls = cycle.inner_calls.saturating_add(from_other_members);
                cycle.calls = cycle.calls.saturating_add(member.calls.saturating_sub(from_other_members));
            }
            self.nodes.push(cycle);
        }
    }

    /// Callers first, a node inherits its callers' place in the graph, and then its own symspecs have their say.
    fn select(&mut self, groups: &[Vec<usize>], options: &Options) {
        let for_entries = options.graph.without_runtime().apply(&self.sums.table);
        let for_time = options.time.without_runtime().apply(&self.sums.table);
        for group in groups.iter().rev() {
            let whole = self.whole(group[0]);
            let (mut shown, mut weight) = (false, 0.0);
            for &arc in group.iter().flat_map(|&member| &self.nodes[member].callers) {
                let (caller, count) = (&self.nodes[self.sums.arcs[arc].caller], self.sums.arcs[arc].count);
                if !self.is_inner(arc) {
                    shown |= caller.shown;
                    weight += caller.weight * (count as f64 / self.nodes[whole].calls.max(1) as f64);
                }
            }
            // Stacks also cover the calls that have no arc.
            if !self.sums.stacks.is_empty() && options.time.included.is_empty() && options.time.excluded.is_empty() {
                weight = 1.0;
            }
            (self.nodes[whole].shown, self.nodes[whole].weight) = (shown, weight);
            let mut weighted_members = 0.0;
            for &member in group {
                let node = &mut self.nodes[member];
                node.shown = if shown { !for_entries.bars(member) } else { for_entries.admits(member) };
                node.weight = match weight == 0.0 {
                    true => f64::from(u8::from(for_time.admits(member))),
                    false if for_time.bars(member) => 0.0,
                    false => weight,
                };
                node.weighted.own = node.time.own * node.weight;
                weighted_members += if node.weight == 0.0 { 0.0 } else { node.time.own };
            }
            if group.len() > 1 {
                self.nodes[whole].time.own = weighted_members;
                self.nodes[whole].weighted.own = weighted_members * weight;
            }
        }
    }

    /// The time that the sampled stacks show below each arc.
    fn measured_arc_times(&self) -> Option<Vec<Time>> {
        let mut times = vec![Time::default(); self.sums.arcs.len()];
        for (stack, samples) in &self.sums.stacks {
            let leaf = self.whole(*stack.last()?);
            for pair in stack.windows(2) {
                if let Some(time) = self.sums.arc_between(pair[0], pair[1]).map(|arc| &mut times[arc]) {
                    *if self.whole(pair[1]) == leaf { &mut time.own } else { &mut time.children } += samples;
                }
            }
        }
        (!self.sums.stacks.is_empty()).then_some(times)
    }

    fn pass_time_up_to(&mut self, caller: usize, measured: Option<&[Time]>) {
        let weight = self.nodes[caller].weight;
        for index in self.nodes[caller].callees.clone() {
            let arc = self.sums.arcs[index];
            if weight == 0.0 || self.nodes[arc.callee].weight == 0.0 || self.is_inner(index) {
                continue;
            }
            let callee = &self.nodes[self.whole(arc.callee)];
            let estimate = || callee.time * (arc.count as f64 / callee.calls.max(1) as f64);
            let time = measured.map_or_else(estimate, |times| times[index]);
            self.arc_times[index] = time * weight;
            for node in std::iter::once(caller).chain(self.nodes[caller].cycle) {
                self.nodes[node].time.children += time.total();
                self.nodes[node].weighted.children += time.total() * weight;
            }
        }
    }

    fn rank(&mut self) {
        let mut ranking: Vec<usize> = (0..self.nodes.len()).collect();
        ranking.sort_by(|&left, &right| self.compare(left, right));
        ranking.iter().zip(1..).for_each(|(&node, rank)| self.nodes[node].rank = rank);
        self.ranking = ranking;
    }

    fn compare(&self, left: usize, right: usize) -> Ordering {
        let total = |node: usize| self.nodes[node].weighted.total();
        let tie_break = |node: usize| {
            let name = &*self.sums.table.symbols.get(node)?.name;
            Some((name.starts_with('_'), std::cmp::Reverse(self.nodes[node].calls), name))
        };
        total(right).total_cmp(&total(left)).then_with(|| tie_break(left).cmp(&tie_break(right)))
    }
}

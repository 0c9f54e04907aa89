//! Recovers every count from the few counters, since what flows into a node flows out of it.

use crate::counts::{ArcRun, BlockRun, BranchRun, Callee, EdgeRun, FunctionRun, Solution};
use crate::graph::{Block, EDGES, Edge, Graph, OUTSIDE, Way, node_after, node_before};
use crate::instruction::Flow;
use crate::mapped::FlowPoint;
use crate::plan::Detail;
use crate::shadow::Shadow;
use crate::slab::SITE_WAYS;
use crate::x86_64::Target;
use rayon::prelude::*;
use std::collections::BTreeMap;

/// No real count comes near this, and sums of those below it cannot overflow.
const IMPLAUSIBLE: i64 = 1 << 56;

impl Shadow {
    /// `departures` has the number of threads that left the graph at each point, less those that joined it there.
    pub fn solve(&self, counters: &[u64], departures: &BTreeMap<FlowPoint, i64>) -> Solution {
        let mut solution = Solution::default();
        if self.plan.detail == Detail::Nothing || counters.len() != self.counters() as usize {
            return solution;
        }
        let own = |unit: usize| &counters[self.first_counters[unit] as usize..self.first_counters[unit + 1] as usize];
        let counted = (0..self.copies.len()).filter(|&unit| own(unit).iter().any(|&count| count != 0));
        let active: Vec<usize> = counted.chain(departures.keys().map(|point| point.unit as usize)).collect();
        active.par_iter().with_min_len(32).for_each(|&unit| _ = self.graph(unit));

        // By rank, so that a unit's callers have added their calls to it before its turn.
        let key = |unit: usize| (self.module.decisions[unit].rank, unit);
        let mut pending: BTreeMap<_, i64> = active.into_iter().map(|unit| (key(unit), 0)).collect();
        while let Some(((_, unit), uncounted_entries)) = pending.pop_first() {
            let bound = |unit: usize| FlowPoint { unit: unit as u32, node: 0, next: 0 };
            let departures =
                departures.range(bound(unit)..bound(unit + 1)).map(|(&point, &count)| (point, count)).collect();
            let mut flows = Flows::read(self.graph(unit), own(unit), departures, uncounted_entries);
            if self.plan.detail == Detail::Blocks {
                flows.complete();
            }
            let (entry, first_arc) = (self.module.units[unit].entry(), solution.arcs.len());
            let mut add_entries = |callee: usize, calls: u64| {
                let entries = pending.entry(key(callee)).or_default();
                *entries = entries.saturating_add(calls as i64);
            };
            self.arcs(unit, &mut flows, &mut solution.arcs, &mut add_entries);
            let run = flows.run(entry, self.plan.detail);
            if flows.inconsistent {
                solution.inconsistent.push(entry);
                solution.arcs.truncate(first_arc);
            } else if run.calls > 0
                || run.blocks.iter().any(|block| block.count > 0)
                || self.plan.detail == Detail::Calls
            {
                solution.functions.push(run);
            }
        }
        solution.functions.sort_unstable_by_key(|function| function.entry);
        solution
    }

    fn arcs(&self, unit: usize, flows: &mut Flows, arcs: &mut Vec<ArcRun>, add_entries: &mut impl FnMut(usize, u64)) {
        let graph = flows.graph;
        for (index, block) in graph.blocks.iter().enumerate() {
            let last = graph.last(block);
            let mut add = |callee: Option<Callee>, calls| {
                let arc = |callee| ArcRun { site: last.address, callee, calls, tail: !last.flow.is_call() };
                arcs.extend(callee.filter(|callee| calls > 0 || matches!(callee, Callee::Indirect { .. })).map(arc));
            };
            match last.flow {
                Flow::Call | Flow::Jump if last.flow == Flow::Call || block.taken == Way::Away => {
                    let calls = flows.executed(index, last.address);
                    if let (Target::Uncounted(callee), 1..) = (self.module.way_to(last.target, Some(unit)), calls) {
                        add_entries(callee as usize, calls);
                    }
                    add(self.callee_at(last.target), calls);
                }
                Flow::SlotCall | Flow::SlotJump => {
                    add(Some(Callee::Slot(last.target)), flows.executed(index, last.address))
                }
                flow if flow.is_branch() && block.taken == Way::Away => {
                    add(self.callee_at(last.target), flows.on(index, Edge::Taken))
                }
                _ => add(
                    block.site_counter.map(|site| Callee::Indirect { counter: self.first_counters[unit] + site }),
                    0,
                ),
            }
            if block.next == Way::Away && !last.flow.is_call() {
                add(self.function_after(last.end()).map(Callee::Direct), flows.on(index, Edge::Next));
            }
        }
    }

    /// A jump into the middle of a function is not a call of it.
    fn callee_at(&self, target: u64) -> Option<Callee> {
        match self.slot_of_stub(target) {
            Some(slot) => Some(Callee::Slot(slot)),
            None => (!self.module.is_interior(target)).then_some(Callee::Direct(target)),
        }
    }

    /// The function that code falls into from here, through any padding.
    fn function_after(&self, address: u64) -> Option<u64> {
        let ranges = &self.module.ranges;
        let (next, _) = ranges.get(ranges.partition_point(|(range, _)| range.start < address))?;
        (!self.module.is_interior(next.start) && self.source().is_padding(&(address..next.start))).then_some(next.start)
    }
}

/// How often each edge of a unit was crossed. A block's `Body` edge is crossed where its counter would stand.
struct Flows<'a> {
    graph: &'a Graph,
    flows: Vec<[i64; 4]>,
    /// Sorted.
    departures: Vec<(FlowPoint, i64)>,
    inconsistent: bool,
}

impl<'a> Flows<'a> {
    fn read(graph: &'a Graph, counters: &[u64], departures: Vec<(FlowPoint, i64)>, uncounted_entries: i64) -> Self {
        let read = |block: &Block| {
            block.counters.map(|counter| counter.map_or(0, |counter| counters[counter as usize] as i64))
        };
        let mut flows: Vec<[i64; 4]> = graph.blocks.iter().map(read).collect();
        for (block, flows) in graph.blocks.iter().zip(&mut flows) {
            if let (Some(site), Flow::IndirectCall) = (block.site_counter, graph.last(block).flow) {
                let hits = (0..SITE_WAYS).map(|way| counters[(site + 2 * way + 1) as usize] as i64);
                flows[Edge::Taken as usize] = hits.fold(flows[Edge::Taken as usize], i64::wrapping_add);
            }
        }
        let entries = &mut flows[0][Edge::Arrival as usize];
        *entries = entries.saturating_add(uncounted_entries);
        Self { graph, flows, departures, inconsistent: false }
    }

    /// Works inwards from the leaves of the spanning tree.
    fn complete(&mut self) {
        let nodes = node_after(self.graph.blocks.len() - 1) as usize + 1;
        // What has flowed into each node and not yet out, and its unknown edges: their number, and their ids xor-ed.
        let (mut surplus, mut unknown) = (vec![0i64; nodes], vec![(0u32, 0usize); nodes]);
        let cross = |surplus: &mut [i64], (from, to): (u32, u32), flow: i64| {
            surplus[from as usize] = surplus[from as usize].wrapping_sub(flow);
            surplus[to as usize] = surplus[to as usize].wrapping_add(flow);
        };
        self.departures.iter().for_each(|&(point, count)| cross(&mut surplus, (point.node, OUTSIDE), count));
        for (index, block) in self.graph.blocks.iter().enumerate() {
            for edge in EDGES {
                let Some((from, to)) = self.graph.ends(index, edge) else { continue };
                if block.counter(edge).is_some() {
                    cross(&mut surplus, (from, to), self.flows[index][edge as usize]);
                } else {
                    for node in [from, to] {
                        let (count, ids) = &mut unknown[node as usize];
                        (*count, *ids) = (*count + 1, *ids ^ (index * 4 + edge as usize));
                    }
                }
            }
        }
        for mut node in 1..nodes {
            while let ((1, id), 1..) = (unknown[node], node) {
                let Some((from, to)) = self.graph.ends(id / 4, EDGES[id % 4]) else { break };
                let flow = if from as usize == node { surplus[node] } else { surplus[node].wrapping_neg() };
                self.flows[id / 4][id % 4] = flow;
                cross(&mut surplus, (from, to), flow);
                for end in [from, to] {
                    let (count, ids) = &mut unknown[end as usize];
                    (*count, *ids) = (*count - 1, *ids ^ id);
                }
                node ^= (from ^ to) as usize;
            }
        }
    }

    fn checked(&mut self, count: i64) -> u64 {
        let plausible = (0..IMPLAUSIBLE).contains(&count);
        self.inconsistent |= !plausible;
        if plausible { count as u64 } else { 0 }
    }

    fn on(&mut self, block: usize, edge: Edge) -> u64 {
        self.checked(self.flows[block][edge as usize])
    }

    fn departures_in(&self, block: usize) -> &[(FlowPoint, i64)] {
        let from = |node| self.departures.partition_point(|(point, _)| point.node < node);
        &self.departures[from(node_before(block))..from(node_before(block + 1))]
    }

    /// How often the block's instruction at `address` ran.
    fn executed(&mut self, block: usize, address: u64) -> u64 {
        let correction =
            |&(point, count): &(FlowPoint, i64)| match (point.node == node_after(block), address < point.next) {
                (true, false) => -count,
                (false, true) => count,
                _ => 0,
            };
        let correction: i64 = self.departures_in(block).iter().map(correction).sum();
        self.checked(self.flows[block][Edge::Body as usize].wrapping_add(correction))
    }

    fn run(&mut self, entry: u64, detail: Detail) -> FunctionRun {
        let mut run = FunctionRun { entry, calls: self.on(0, Edge::Arrival), ..FunctionRun::default() };
        if detail != Detail::Blocks {
            return run;
        }
        let graph = self.graph;
        let mut order: Vec<usize> = (0..graph.blocks.len()).collect();
        order.sort_by_key(|&index| graph.first(&graph.blocks[index]).address);
        // A block in which a thread stopped for good falls into pieces.
        let mut pieces = vec![(0, 0); order.len()];
        for &index in &order {
            let first = run.blocks.len() as u32;
            self.add_pieces(index, &mut run);
            pieces[index] = (first, run.blocks.len() as u32 - 1);
        }
        for index in order {
            let (block, from) = (&graph.blocks[index], pieces[index].1);
            let (taken, mut next) = (self.on(index, Edge::Taken), self.on(index, Edge::Next));
            let mut ways = [(block.taken, taken), (block.next, next)];
            if let Some(to) = block.returns_to {
                next = (next + self.on(to as usize, Edge::Arrival)).min(run.blocks[from as usize].count);
                ways[1] = (Way::Block(to), next);
            }
            for (way, count) in ways {
                if let (Way::Block(to), 1..) = (way, count) {
                    run.edges.push(EdgeRun { from, to: pieces[to as usize].0, count });
                }
            }
            let last = graph.last(block);
            if last.flow.is_branch() {
                run.branches.push(BranchRun { address: last.address, taken, not_taken: next });
            }
        }
        run
    }

    fn add_pieces(&mut self, index: usize, run: &mut FunctionRun) {
        let instructions = &self.graph.body.instructions[self.graph.blocks[index].instructions.clone()];
        let (first, whole) = (run.blocks.len(), self.departures_in(index).is_empty());
        for instruction in instructions {
            let previous = run.blocks[first..].last().map(|piece| piece.count);
            let count = previous.filter(|_| whole).unwrap_or_else(|| self.executed(index, instruction.address));
            if previous != Some(count) {
                let to = run.blocks.len() as u32;
                run.edges.extend(previous.map(|previous| EdgeRun { from: to - 1, to, count: previous.min(count) }));
                run.blocks.push(BlockRun { address: instruction.address, lengths: Vec::new(), count });
            }
            let piece = run.blocks.len() - 1;
            run.blocks[piece].lengths.push(instruction.length);
        }
    }
}

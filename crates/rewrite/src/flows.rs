//! Recovers every count in a unit from its few counters, since what flows into a node flows out of it.
//!
//! `docs/rewriting.md` says why that holds across signals and deaths.

use crate::counts::{BlockRun, BranchRun, EdgeRun, FunctionRun, JumpRun};
use crate::graph::{Block, EDGES, Edge, Graph, OUTSIDE, Way, node_after, node_before};
use crate::mapped::FlowPoint;
use crate::plan::Detail;
use crate::slab::SITE_WAYS;
use rustc_hash::FxHashMap;

/// No real count comes near this, and sums of those below it cannot overflow.
pub const IMPLAUSIBLE: i64 = 1 << 56;
/// Stands for the entries that passed no counter, until their number is known. An edge's count is its own plus -1, 0 or
/// 1 for each of them, and with more entries than any count, both parts show.
const MANY: i64 = 4 * IMPLAUSIBLE;

/// A count from before [`Flows::settle`], as its own part and its part for each uncounted entry.
pub fn parts_of(count: i64) -> (i64, i64) {
    let per_entry = count.wrapping_add(MANY / 2).div_euclid(MANY);
    (count.wrapping_sub(per_entry.wrapping_mul(MANY)), per_entry)
}

/// How often each edge of a unit was crossed. A block's `Body` edge is crossed where its counter would stand.
pub struct Flows<'a> {
    pub graph: &'a Graph,
    flows: Vec<[i64; 4]>,
    /// Sorted.
    departures: Vec<(FlowPoint, i64)>,
    pub inconsistent: bool,
}

impl<'a> Flows<'a> {
    pub fn read(graph: &'a Graph, counters: &[u64], departures: Vec<(FlowPoint, i64)>) -> Self {
        let sum = |first: u32, count: u32, step: u32| {
            (0..count).fold(0i64, |sum, nth| sum.wrapping_add(counters[(first + nth * step) as usize] as i64))
        };
        let read = |block: &Block| {
            let mut flows = [0; 4];
            for edge in EDGES {
                flows[edge as usize] = block.counter(edge).map_or(0, |first| sum(first, block.counters_on(edge), 1));
            }
            if let Some(site) = block.site_counter().filter(|_| graph.counts_exit_by_target(block)) {
                let by_arms = block.arm_counters().map_or(0, |arms| sum(arms.start, block.arms.into(), 1));
                let by_target = sum(site + 1, SITE_WAYS, 2).wrapping_add(by_arms);
                flows[Edge::Taken as usize] = flows[Edge::Taken as usize].wrapping_add(by_target);
            }
            flows
        };
        let mut flows: Vec<[i64; 4]> = graph.blocks.iter().map(read).collect();
        let inconsistent = flows.as_flattened().iter().any(|count| !(-IMPLAUSIBLE..IMPLAUSIBLE).contains(count));
        let entries = &mut flows[0][Edge::Arrival as usize];
        *entries = entries.saturating_add(MANY);
        Self { graph, flows, departures, inconsistent }
    }

    pub fn settle(&mut self, uncounted_entries: i64) {
        for count in self.flows.as_flattened_mut() {
            let (own, per_entry) = parts_of(*count);
            *count = own.saturating_add(per_entry.saturating_mul(uncounted_entries));
        }
    }

    /// Works inwards from the leaves of the spanning tree.
    pub fn complete(&mut self) {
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

    pub fn on(&mut self, block: usize, edge: Edge) -> u64 {
        self.checked(self.raw_on(block, edge))
    }

    pub fn raw_on(&self, block: usize, edge: Edge) -> i64 {
        self.flows[block][edge as usize]
    }

    fn departures_in(&self, block: usize) -> &[(FlowPoint, i64)] {
        let from = |node| self.departures.partition_point(|(point, _)| point.node < node);
        &self.departures[from(node_before(block))..from(node_before(block + 1))]
    }

    /// How often the block's instruction at `address` ran.
    pub fn executed(&mut self, block: usize, address: u64) -> u64 {
        self.checked(self.raw_executed(block, address))
    }

    pub fn raw_executed(&self, block: usize, address: u64) -> i64 {
        let correction =
            |&(point, count): &(FlowPoint, i64)| match (point.node == node_after(block), address < point.next) {
                (true, false) => -count,
                (false, true) => count,
                _ => 0,
            };
        let correction: i64 = self.departures_in(block).iter().map(correction).sum();
        self.flows[block][Edge::Body as usize].wrapping_add(correction)
    }

    fn added_steps(&mut self) -> u64 {
        let (graph, mut steps) = (self.graph, 0u64);
        for (index, block) in graph.blocks.iter().enumerate() {
            let is_counted = |&edge: &Edge| block.counter(edge).is_some() && (index, edge) != (0, Edge::Arrival);
            let increments: u64 = EDGES.into_iter().filter(is_counted).map(|edge| self.on(index, edge)).sum();
            // A call that is made from the original code takes a jump there, and another back.
            let calls_at_home = block.taken == Way::Away && graph.last(block).flow.is_call();
            let on_leaving = 2 * u64::from(calls_at_home) + u64::from(block.has_site);
            steps = steps.saturating_add(increments + on_leaving * self.on(index, Edge::Taken));
        }
        steps
    }

    pub fn run(&mut self, entry: u64, detail: Detail, jumps: Vec<JumpRun>) -> FunctionRun {
        let mut run = FunctionRun { entry, calls: self.on(0, Edge::Arrival), ..FunctionRun::default() };
        if detail != Detail::Blocks {
            return run;
        }
        run.added_steps = self.added_steps();
        let graph = self.graph;
        let mut order: Vec<usize> = (0..graph.blocks.len()).collect();
        order.sort_by_key(|&index| graph.first(&graph.blocks[index]).address);
        // A block in which a thread stopped for good falls into pieces.
        let mut pieces = vec![(0, 0); order.len()];
        run.blocks.reserve_exact(order.len());
        for &index in &order {
            let first = run.blocks.len() as u32;
            self.add_pieces(index, &mut run);
            pieces[index] = (first, run.blocks.len() as u32 - 1);
        }
        let mut jumped_to = FxHashMap::<u64, u64>::default();
        for jump in jumps {
            let count = self.checked(jump.count as i64);
            let total = jumped_to.entry(jump.target).or_default();
            *total = total.saturating_add(count);
            run.add_jump(jump);
        }
        for index in order {
            let (block, from) = (&graph.blocks[index], pieces[index].1);
            let (taken, mut next) = (self.on(index, Edge::Taken), self.on(index, Edge::Next));
            let mut ways = [(block.taken, taken), (block.next, next)];
            if let Some(to) = block.returns_to() {
                let jumped = jumped_to.get(&graph.first(&graph.blocks[to as usize]).address).copied().unwrap_or(0);
                next = (next + self.on(to as usize, Edge::Arrival).saturating_sub(jumped))
                    .min(run.blocks[from as usize].count);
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
        let instructions = &self.graph.body.instructions[self.graph.blocks[index].instructions()];
        if self.departures_in(index).is_empty() {
            let (address, end) = (instructions[0].address, instructions[instructions.len() - 1].end());
            let (size, instructions) = ((end - address) as u32, instructions.len() as u32);
            return run.blocks.push(BlockRun { address, size, instructions, count: self.on(index, Edge::Body) });
        }
        let first = run.blocks.len();
        for instruction in instructions {
            let previous = run.blocks[first..].last().map(|piece| piece.count);
            let count = self.executed(index, instruction.address);
            if previous != Some(count) {
                let to = run.blocks.len() as u32;
                run.edges.extend(previous.map(|previous| EdgeRun { from: to - 1, to, count: previous.min(count) }));
                run.blocks.push(BlockRun { address: instruction.address, count, ..BlockRun::default() });
            }
            let piece = run.blocks.len() - 1;
            run.blocks[piece].add_instruction(instruction.length);
        }
    }
}

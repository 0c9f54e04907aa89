//! Recovers every count in a unit from its few counters, since what flows into a node flows out of it.
//!
//! `docs/rewriting.md` says why that holds across signals and deaths.

use crate::body::Body;
use crate::counts::{BlockRun, BranchRun, EdgeRun, FunctionRun, JumpRun};
use crate::digest::{Block, Digest, Site};
use crate::graph::{EDGES, Edge, Node, OUTSIDE, Way, node_after, node_before};
use crate::mapped::FlowPoint;
use crate::plan::Detail;
use crate::x86_64::LOOKUP_INSTRUCTIONS;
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
    pub digest: &'a Digest,
    flows: Vec<[i64; 4]>,
    /// Sorted.
    departures: Vec<(FlowPoint, i64)>,
    pub inconsistent: bool,
}

/// A node, while its edges are being worked out.
#[derive(Clone, Copy, Default)]
struct Junction {
    /// What has flowed in and not yet out.
    surplus: i64,
    /// The number of its unknown edges, and their ids xor-ed.
    unknown: u32,
    ids: u32,
}

impl<'a> Flows<'a> {
    pub fn read(digest: &'a Digest, counters: &[u64], departures: Vec<(FlowPoint, i64)>) -> Self {
        let add = |sum: i64, counter: u32| sum.wrapping_add(counters[counter as usize] as i64);
        let read = |block: &Block| block.counters().map(|counters| counters.fold(0, add));
        let mut flows: Vec<[i64; 4]> = digest.blocks.iter().map(read).collect();
        for site in digest.sites.iter().filter(|site| site.counts_exit) {
            let taken = &mut flows[site.block][Edge::Taken as usize];
            *taken = site.pair_counters().chain(site.arm_counters()).fold(*taken, add);
        }
        let inconsistent = flows.as_flattened().iter().any(|count| !(-IMPLAUSIBLE..IMPLAUSIBLE).contains(count));
        let entries = &mut flows[0][Edge::Arrival as usize];
        *entries = entries.saturating_add(MANY);
        Self { digest, flows, departures, inconsistent }
    }

    pub fn settle(&mut self, uncounted_entries: i64) {
        for count in self.flows.as_flattened_mut() {
            let (own, per_entry) = parts_of(*count);
            *count = own.saturating_add(per_entry.saturating_mul(uncounted_entries));
        }
    }

    /// Works inwards from the leaves of the spanning tree.
    pub fn complete(&mut self) {
        let mut junctions = vec![Junction::default(); node_after(self.flows.len() - 1) as usize + 1];
        // `unknown` is added to the number of unknown edges at both ends.
        let cross = |junctions: &mut [Junction], (from, to): (Node, Node), flow: i64, unknown: i32, id: u32| {
            for (node, flow) in [(from, flow.wrapping_neg()), (to, flow)] {
                let junction = &mut junctions[node as usize];
                junction.surplus = junction.surplus.wrapping_add(flow);
                junction.unknown = junction.unknown.wrapping_add_signed(unknown);
                junction.ids ^= id;
            }
        };
        self.departures.iter().for_each(|&(point, count)| cross(&mut junctions, (point.node, OUTSIDE), count, 0, 0));
        for (index, block) in self.digest.blocks.iter().enumerate() {
            for edge in EDGES {
                let Some(ends) = self.digest.ends(index, edge) else { continue };
                let is_unknown = !block.is_counted(edge);
                let id = u32::from(is_unknown) * (4 * index as u32 + edge as u32);
                let flow = i64::from(!is_unknown) * self.flows[index][edge as usize];
                cross(&mut junctions, ends, flow, is_unknown.into(), id);
            }
        }
        for mut node in 1..junctions.len() as Node {
            while let (Junction { surplus, unknown: 1, ids: id }, 1..) = (junctions[node as usize], node) {
                let (block, edge) = (id as usize / 4, id as usize % 4);
                let Some((from, to)) = self.digest.ends(block, EDGES[edge]) else { break };
                let flow = if from == node { surplus } else { surplus.wrapping_neg() };
                self.flows[block][edge] = flow;
                cross(&mut junctions, (from, to), flow, -1, id);
                node ^= from ^ to;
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
        let (digest, mut steps) = (self.digest, 0u64);
        for (index, block) in digest.blocks.iter().enumerate() {
            if self.flows[index] == [0; 4] {
                continue;
            }
            let is_counted = |&edge: &Edge| block.is_counted(edge) && (index, edge) != (0, Edge::Arrival);
            let increments: u64 = EDGES.into_iter().filter(is_counted).map(|edge| self.on(index, edge)).sum();
            // A call that is made from the original code takes a jump there, and another back.
            let calls_at_home = block.taken() == Way::Away && block.flow.is_call();
            steps = steps.saturating_add(increments + 2 * u64::from(calls_at_home) * self.on(index, Edge::Taken));
        }
        steps.saturating_add(self.runs_of_sites(|site| !site.arm_counters().is_empty()))
    }

    fn runs_of_sites(&mut self, is_wanted: impl Fn(&&Site) -> bool) -> u64 {
        let sites = self.digest.sites.iter().filter(is_wanted);
        sites.map(|site| self.on(site.block, Edge::Taken)).fold(0, u64::saturating_add)
    }

    /// `body` gives the unit's instructions, which only a departure calls for.
    pub fn run<'b>(
        &mut self,
        entry: u64,
        detail: Detail,
        jumps: Vec<JumpRun>,
        body: impl Fn() -> &'b Body,
    ) -> FunctionRun {
        let mut run = FunctionRun { entry, calls: self.on(0, Edge::Arrival), ..FunctionRun::default() };
        if detail != Detail::Blocks {
            return run;
        }
        run.added_steps = self.added_steps();
        let lookups = self.runs_of_sites(|site| site.arm_counters().is_empty());
        run.lookup_instructions = lookups.saturating_mul(LOOKUP_INSTRUCTIONS);
        let digest = self.digest;
        let mut order: Vec<usize> = (0..digest.blocks.len()).collect();
        order.sort_by_key(|&index| digest.code(&digest.blocks[index]).start);
        // A block in which a thread stopped for good falls into pieces.
        let mut pieces = vec![(0, 0); order.len()];
        run.blocks.reserve_exact(order.len());
        run.branches.reserve_exact(digest.blocks.iter().filter(|block| block.flow.is_branch()).count());
        for &index in &order {
            let first = run.blocks.len() as u32;
            self.add_pieces(index, &mut run, &body);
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
            let (block, from) = (&digest.blocks[index], pieces[index].1);
            let (taken, mut next) = (self.on(index, Edge::Taken), self.on(index, Edge::Next));
            let mut ways = [(block.taken(), taken), (block.next(), next)];
            if let Some(to) = block.returns_to() {
                let jumped = jumped_to.get(&digest.code(&digest.blocks[to as usize]).start).copied().unwrap_or(0);
                next = (next + self.on(to as usize, Edge::Arrival).saturating_sub(jumped))
                    .min(run.blocks[from as usize].count);
                ways[1] = (Way::Block(to), next);
            }
            for (way, count) in ways {
                if let (Way::Block(to), 1..) = (way, count) {
                    run.edges.push(EdgeRun { from, to: pieces[to as usize].0, count });
                }
            }
            if block.flow.is_branch() {
                run.branches.push(BranchRun { address: digest.last_address(block), taken, not_taken: next });
            }
        }
        run
    }

    fn add_pieces<'b>(&mut self, index: usize, run: &mut FunctionRun, body: &impl Fn() -> &'b Body) {
        let block @ &Block { size, instructions, .. } = &self.digest.blocks[index];
        let address = self.digest.code(block).start;
        let Some(start) = (!self.departures_in(index).is_empty()).then(|| body().index_of(address)).flatten() else {
            return run.blocks.push(BlockRun { address, size, instructions, count: self.on(index, Edge::Body) });
        };
        let instructions = &body().instructions[start..start + instructions as usize];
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

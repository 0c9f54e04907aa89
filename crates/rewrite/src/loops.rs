//! The loops of a function, found as nested strongly connected parts of its graph, so that `goto` needs no special case.

use crate::batch::Batch;
use crate::graph::{Graph, Way};
use crate::instruction::Flow;
use std::ops::Range;
use std::sync::Arc;

/// Deeper loops count as part of the one around them, which bounds the work on tangled code.
const DEEPEST: usize = 16;
const NONE: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    /// Where an iteration starts. No two loops share it.
    pub header: u64,
    /// The jump that best stands for it in the source.
    pub branch: u64,
    pub parent: Option<usize>,
    /// Within its function, from 1.
    pub depth: u8,
    /// Its iterations need not be told apart, as it holds no loop and no call; or cannot be, as in threaded code.
    pub is_seamless: bool,
}

#[derive(Debug, Default)]
pub struct Loops {
    pub entry: u64,
    /// The function's code, with its cold parts.
    pub ranges: Vec<Range<u64>>,
    pub loops: Vec<Loop>,
    /// In address order, each with its innermost loop.
    blocks: Vec<(Range<u64>, u32)>,
}

impl Loops {
    pub(crate) fn of(graph: &Graph, batch: &Batch, unit: usize) -> Arc<Self> {
        let ranges = &batch.unit(unit).ranges;
        let successors = successors(graph);
        let mut finder = Finder::new(&successors);
        let mut innermost = vec![NONE; successors.len()];
        let mut found: Vec<(u32, Option<usize>)> = Vec::new();
        let mut threaded = Vec::new();
        let mut regions = vec![((0..successors.len() as u32).collect::<Vec<_>>(), None, 0)];
        while let Some((region, parent, depth)) = regions.pop() {
            let entry = parent.map(|parent: usize| found[parent].0);
            for mut members in finder.cycles(&region, entry) {
                members.iter().for_each(|&block| innermost[block as usize] = found.len() as u32);
                // Threaded code goes round through its indirect jumps alone, and any of its blocks must do as header.
                if members[0] as usize == graph.blocks.len() {
                    members.remove(0);
                    threaded.push(found.len());
                }
                found.push((members.remove(0), parent));
                if depth < DEEPEST {
                    regions.push((members, Some(found.len() - 1), depth + 1));
                }
            }
        }

        let last = |block: u32| graph.last(&graph.blocks[block as usize]);
        let describe = |&(header, parent): &(u32, _)| {
            let header = graph.first(&graph.blocks[header as usize]).address;
            Loop { header, branch: header, parent, depth: 1, is_seamless: true }
        };
        let mut loops: Vec<Loop> = found.iter().map(describe).collect();
        let mut merit = vec![0; loops.len()];
        for (index, parent) in found.iter().enumerate().filter_map(|(index, &(_, parent))| Some((index, parent?))) {
            (loops[parent].is_seamless, loops[index].depth) = (false, loops[parent].depth + 1);
        }
        let is_inside = |block: u32, outer: usize| {
            let first = Some(innermost[block as usize]).filter(|&inner| inner != NONE).map(|inner| inner as usize);
            std::iter::successors(first, |&inner| found[inner].1).any(|inner| inner == outer)
        };
        for block in (0..graph.blocks.len() as u32).filter(|&block| innermost[block as usize] != NONE) {
            let (index, next) = (innermost[block as usize] as usize, &successors[block as usize]);
            let (header, flow) = (found[index].0, last(block).flow);
            loops[index].is_seamless &= !flow.is_call();
            let leaves = flow.is_branch() && !next.iter().all(|&next| is_inside(next, index));
            let goes_round = next.iter().any(|&next| next == header || successors[next as usize] == [header]);
            let own = 4 * u8::from(leaves && goes_round) + 2 * u8::from(leaves) + u8::from(goes_round);
            if own > merit[index] {
                (merit[index], loops[index].branch) = (own, last(block).address);
            }
        }
        threaded.into_iter().for_each(|index| loops[index].is_seamless = true);
        let extents = graph.blocks.iter().map(|block| graph.first(block).address..graph.last(block).end());
        let mut blocks: Vec<_> = extents.zip(innermost).collect();
        blocks.sort_unstable_by_key(|(extent, _)| extent.start);
        Arc::new(Self { entry: ranges[0].start, ranges: ranges.clone(), loops, blocks })
    }

    /// How many blocks start at this address or before it.
    pub fn block_number(&self, address: u64) -> usize {
        self.blocks.partition_point(|(extent, _)| extent.start <= address)
    }

    fn block(&self, address: u64) -> Option<&(Range<u64>, u32)> {
        self.blocks[..self.block_number(address)].last().filter(|(extent, _)| extent.contains(&address))
    }

    /// The basic block that holds this address.
    pub fn block_at(&self, address: u64) -> Option<Range<u64>> {
        self.block(address).map(|(extent, _)| extent.clone())
    }

    pub fn innermost_at(&self, address: u64) -> Option<&Loop> {
        self.loops.get(self.block(address)?.1 as usize)
    }
}

/// One more node than there are blocks: a hub, from every indirect jump to every block that only such a jump reaches.
fn successors(graph: &Graph) -> Vec<Vec<u32>> {
    let hub = graph.blocks.len() as u32;
    let inside = |way| if let Way::Block(to) = way { Some(to) } else { None };
    let ways = graph.blocks.iter().map(|block| {
        let to_hub = (graph.last(block).flow == Flow::IndirectJump).then_some(hub);
        [inside(block.next), block.returns_to(), inside(block.taken), to_hub].into_iter().flatten().collect()
    });
    let mut successors: Vec<Vec<u32>> = ways.collect();
    let mut is_reached = vec![false; successors.len() + 1];
    successors.iter().flatten().for_each(|&to| is_reached[to as usize] = true);
    let is_case = |&block: &u32| !is_reached[block as usize] && graph.blocks[block as usize].is_indirect_target;
    successors.push((1..hub).filter(is_case).collect());
    successors
}

/// Tarjan's algorithm, without recursion, on parts of one graph.
struct Finder<'a> {
    successors: &'a [Vec<u32>],
    /// 0 for a node that is yet to be visited, and `NONE` for one that is finished or outside the region.
    order: Vec<u32>,
    low: Vec<u32>,
}

impl<'a> Finder<'a> {
    fn new(successors: &'a [Vec<u32>]) -> Self {
        Self { successors, order: vec![NONE; successors.len()], low: vec![0; successors.len()] }
    }

    /// The cycles within `region`, each starting with the node by which a search from `entry` came in.
    fn cycles(&mut self, region: &[u32], entry: Option<u32>) -> Vec<Vec<u32>> {
        let Self { successors, order, low } = self;
        region.iter().for_each(|&node| order[node as usize] = 0);
        let (mut cycles, mut waiting, mut visited) = (Vec::new(), Vec::new(), 0);
        let mut path: Vec<(usize, usize, usize)> = Vec::new();
        for &root in entry.iter().flat_map(|&entry| &successors[entry as usize]).chain(region) {
            let mut next = Some(root as usize).filter(|&root| order[root] == 0);
            loop {
                if let Some(node) = next.take() {
                    visited += 1;
                    (order[node], low[node]) = (visited, visited);
                    path.push((node, 0, waiting.len()));
                    waiting.push(node as u32);
                }
                let Some(&mut (node, ref mut tried, waiting_from)) = path.last_mut() else { break };
                if let Some(&to) = successors[node].get(*tried) {
                    *tried += 1;
                    match order[to as usize] {
                        0 => next = Some(to as usize),
                        seen => low[node] = low[node].min(seen),
                    }
                    continue;
                }
                path.pop();
                if let Some(&(above, ..)) = path.last() {
                    low[above] = low[above].min(low[node]);
                }
                if low[node] == order[node] {
                    let members = &waiting[waiting_from..];
                    members.iter().for_each(|&member| order[member as usize] = NONE);
                    if members.len() > 1 || successors[node].contains(&(node as u32)) {
                        cycles.push(members.to_vec());
                    }
                    waiting.truncate(waiting_from);
                }
            }
        }
        cycles
    }
}

//! Chooses the edges that get a counter: those off a spanning tree that holds the costliest ones.

use crate::graph::{Block, EDGES, Edge, Graph, Node, Way, counter_would_clobber};
use crate::instruction::Flow;
use crate::plan::{Detail, Plan};
use crate::slab::SITE_WAYS;
use crate::tight_loops;

/// What a counter costs, next to a plain one, where it must keep the flags or needs a jump of its own.
const KEEPING_FLAGS: f32 = 3.0;
const DETOUR: f32 = 2.5;
const RARELY: f32 = 0.001;
/// Added to every frequency, so that penalties still tell edges apart where the guess is zero.
const NEVER: f32 = 1e-30;

pub fn place_counters(graph: &mut Graph, plan: &Plan) {
    graph.tight_loops = tight_loops::find(graph);
    let mut counted = match plan.detail {
        Detail::Nothing => return,
        Detail::Calls => call_edges(graph),
        Detail::Blocks => edges_off_tree(graph),
    };
    counted[0][Edge::Arrival as usize] = true;
    // Other probes take longer than a counter does.
    if !graph.has_probes {
        for tight in &graph.tight_loops {
            let laps = tight.laps(graph, &counted);
            graph.blocks[tight.blocks.clone()].iter_mut().for_each(|block| block.laps = laps);
        }
    }
    // Counters in block order share cache lines as their code does.
    let mut next = 0;
    for (index, counted) in counted.into_iter().enumerate() {
        let block = &mut graph.blocks[index];
        for edge in EDGES.into_iter().filter(|&edge| counted[edge as usize]) {
            block.set_counter(edge, next);
            next += edge.counters(block.laps);
        }
        if block.has_site {
            // On an even counter, so that no pair lies across two pages.
            next = next.next_multiple_of(2);
            block.set_site_counter(next);
            next += 2 * SITE_WAYS + u32::from(block.arms);
        }
    }
    graph.counters = next;
}

fn call_edges(graph: &Graph) -> Vec<[bool; 4]> {
    let counted = graph.blocks.iter().map(|block| {
        let flow = graph.last(block).flow;
        let leaves = block.taken == Way::Away;
        let by_last = matches!(flow, Flow::Call | Flow::SlotCall | Flow::SlotJump) || (flow == Flow::Jump && leaves);
        [false, by_last, flow.is_branch() && leaves, block.next == Way::Away && !flow.is_call()]
    });
    counted.collect()
}

fn edges_off_tree(graph: &Graph) -> Vec<[bool; 4]> {
    let mut counted = vec![[false; 4]; graph.blocks.len()];
    let mut tree = Forest::new(graph);
    let ways_in = ways_in(graph);
    let is_only_way_in = |block: u32| ways_in[block as usize] == 1;
    let keeps_flags = |block: u32| counter_would_clobber(graph.blocks[block as usize].live_in);
    // Each is its cost, inverted, over its block and kind, so that plain numbers sort the costliest first.
    let mut edges: Vec<u64> = Vec::with_capacity(graph.blocks.len() * 2);
    let mut offer = |index: usize, edge: Edge, cost: f32| {
        edges.push(u64::from(!cost.to_bits()) << 32 | (index as u64) << 2 | edge as u64);
    };
    for (index, (block, frequency)) in graph.blocks.iter().zip(estimate(graph)).enumerate() {
        let cost = |edge: Edge, penalty: f32| (frequency[edge as usize] + NEVER) * penalty;
        offer(index, Edge::Body, cost(Edge::Body, if graph.counter_place(block).1 { KEEPING_FLAGS } else { 1.0 }));
        // The only way into or out of a block counts the same as its body and no more cheaply, so it joins the tree.
        let mut consider = |edge: Edge, way: Way, penalty: f32| match way {
            Way::Block(to) if is_only_way_in(to) => _ = tree.closes_cycle(graph.ends(index, edge)),
            Way::Block(to) if !keeps_flags(to) => offer(index, edge, cost(edge, penalty)),
            _ => offer(index, edge, cost(edge, penalty * KEEPING_FLAGS)),
        };
        // The entry's count is known without the tree.
        if block.has_arrival && index != 0 {
            consider(Edge::Arrival, Way::Block(index as u32), if graph.is_fallen_into(index) { DETOUR } else { 1.0 });
        }
        match (block.taken, block.next) {
            (Way::None, _) => _ = tree.closes_cycle(graph.ends(index, Edge::Next)),
            (_, Way::None) if graph.counts_exit_by_target(block) => counted[index][Edge::Taken as usize] = true,
            (_, Way::None) => _ = tree.closes_cycle(graph.ends(index, Edge::Taken)),
            (taken, next) => {
                consider(Edge::Taken, taken, DETOUR);
                consider(Edge::Next, next, 1.0);
            }
        }
    }
    edges.sort_unstable();
    for edge in edges {
        let (index, kind) = (edge as u32 as usize >> 2, edge as usize & 3);
        counted[index][kind] = tree.closes_cycle(graph.ends(index, EDGES[kind]));
    }
    counted
}

/// The number of edges into each block.
fn ways_in(graph: &Graph) -> Vec<u32> {
    let mut ways: Vec<u32> = graph.blocks.iter().map(|block| block.has_arrival.into()).collect();
    ways.push(0);
    for block in &graph.blocks {
        ways[index_or_spare(graph, block.taken)] += 1;
        ways[index_or_spare(graph, block.next)] += 1;
    }
    ways
}

/// A spare place after the last block saves a branch that would be mispredicted.
fn index_or_spare(graph: &Graph, way: Way) -> usize {
    if let Way::Block(to) = way { to as usize } else { graph.blocks.len() }
}

/// The parts of the spanning tree so far, as each node's parent.
struct Forest(Vec<Node>);

impl Forest {
    fn new(graph: &Graph) -> Self {
        Self((0..=2 * graph.blocks.len() as Node).collect())
    }

    /// Adds the edge otherwise.
    fn closes_cycle(&mut self, edge: Option<(Node, Node)>) -> bool {
        let Some((from, to)) = edge else { return false };
        let (from, to) = (self.root(from), self.root(to));
        self.0[from.max(to) as usize] = from.min(to);
        from == to
    }

    fn root(&mut self, mut node: Node) -> Node {
        let parents = &mut self.0;
        while parents[node as usize] != node {
            parents[node as usize] = parents[parents[node as usize] as usize];
            node = parents[node as usize];
        }
        node
    }
}

/// Guesses how often each edge runs per call, from the layout that the compiler chose.
fn estimate(graph: &Graph) -> Vec<[f32; 4]> {
    const ROUNDS: usize = 5;
    /// In blocks. A jump back over more is as likely to rejoin the main path as to loop.
    const SHORT_LOOP: usize = 11;
    let count = graph.blocks.len();
    let first_cold = graph.blocks.partition_point(|block| block.instructions().start < graph.body.parts[0].end);
    let indirect_targets = graph.blocks.iter().filter(|block| block.is_indirect_target).count().max(1) as f32;
    // What flows into each block along edges, then by returns, then to indirect jumps, and last into nothing.
    let (returns, dispatched, nowhere) = (count + 1, 2 * count + 1, 2 * count + 2);
    let mut flows = vec![0.0f32; nowhere + 1];
    let mut leads_back = false;
    let fork = |(index, block): (usize, &Block)| {
        let share_taken = match (block.taken, block.next) {
            (Way::None, _) => 0.0,
            (_, Way::None) => 1.0,
            (Way::Block(to), _) if to as usize >= first_cold => RARELY,
            (Way::Block(to), _) if (index.saturating_sub(SHORT_LOOP)..=index).contains(&(to as usize)) => 0.9,
            (Way::Block(to), _) if to as usize <= index => 0.55,
            _ => 0.35,
        };
        let taken = match (block.taken, block.returns_to()) {
            (Way::Block(to), _) => to as usize,
            (_, Some(to)) => returns + to as usize,
            _ if graph.last(block).flow == Flow::IndirectJump => dispatched,
            _ => nowhere,
        };
        leads_back |= taken <= index || taken == dispatched;
        (share_taken, taken as u32, index_or_spare(graph, block.next) as u32, f32::from(block.is_indirect_target))
    };
    let forks: Vec<_> = graph.blocks.iter().enumerate().map(fork).collect();
    let mut frequencies = vec![[0.0; 4]; count];
    // What goes along an edge that leads back is picked up by the next round.
    for _ in 0..if leads_back { ROUNDS } else { 1 } {
        let per_target = std::mem::take(&mut flows[dispatched]) / indirect_targets;
        flows[returns] += 1.0;
        for (index, &(share_taken, taken_to, next_to, is_target)) in forks.iter().enumerate() {
            let arrival = std::mem::take(&mut flows[returns + index]) + is_target * per_target;
            let body = arrival + std::mem::take(&mut flows[index]);
            // Far smaller numbers are slow to compute with.
            let body = if body > NEVER { body } else { 0.0 };
            let (taken, next) = (body * share_taken, body * (1.0 - share_taken));
            frequencies[index] = [arrival, body, taken, next];
            flows[taken_to as usize] += taken;
            flows[next_to as usize] += next;
        }
    }
    frequencies
}

//! Chooses the edges that get a counter: those off a spanning tree that holds the costliest ones.

use crate::graph::{Block, EDGES, Edge, Graph, Node, Way, counter_would_clobber};
use crate::instruction::Flow;
use crate::plan::Detail;
use crate::slab::SITE_WAYS;

/// What a counter costs, next to a plain one, where it must keep the flags or needs a jump of its own.
const KEEPING_FLAGS: f32 = 3.0;
const DETOUR: f32 = 2.5;
const RARELY: f32 = 0.001;
/// Added to every frequency, so that penalties still tell edges apart where the guess is zero.
const NEVER: f32 = 1e-30;

pub fn place_counters(graph: &mut Graph, detail: Detail) {
    let counted = match detail {
        Detail::Nothing => return,
        Detail::Calls => call_edges(graph),
        Detail::Blocks => edges_off_tree(graph),
    };
    // Counters in block order share cache lines as their code does.
    for (index, counted) in counted.into_iter().enumerate() {
        let indirect = matches!(graph.last(&graph.blocks[index]).flow, Flow::IndirectCall | Flow::IndirectJump);
        let mut take = |count| {
            graph.counters += count;
            graph.counters - count
        };
        let block = &mut graph.blocks[index];
        for edge in EDGES.into_iter().filter(|&edge| counted[edge as usize] || (index, edge) == (0, Edge::Arrival)) {
            block.counters[edge as usize] = Some(take(1));
        }
        // On an even counter, so that no pair lies across two pages.
        block.site_counter = indirect.then(|| take(2 * SITE_WAYS + 1).next_multiple_of(2));
    }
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
    let mut parents: Vec<Node> = (0..=2 * graph.blocks.len() as Node).collect();
    let mut closes_cycle = |index: usize, edge: Edge| {
        let Some((from, to)) = graph.ends(index, edge) else { return false };
        let (from, to) = (root(&mut parents, from), root(&mut parents, to));
        parents[from.max(to) as usize] = from.min(to);
        from == to
    };
    // Each is its cost, inverted, over its block and kind, so that plain numbers sort the costliest first.
    let mut edges: Vec<u64> = Vec::with_capacity(graph.blocks.len() * 3);
    for (index, (block, frequency)) in graph.blocks.iter().zip(estimate(graph)).enumerate() {
        let mut add = |edge: Edge, penalty: f32| {
            let cost = (frequency[edge as usize] + NEVER) * penalty;
            edges.push(u64::from(!cost.to_bits()) << 32 | (index as u64) << 2 | edge as u64);
        };
        let flags = |way| match way {
            Way::Block(to) if !counter_would_clobber(graph.blocks[to as usize].live_in) => 1.0,
            _ => KEEPING_FLAGS,
        };
        // The entry's count is known without the tree.
        if block.has_arrival && index != 0 {
            add(
                Edge::Arrival,
                flags(Way::Block(index as u32)) * if graph.is_fallen_into(index) { DETOUR } else { 1.0 },
            );
        }
        add(Edge::Body, if block.counter_place.1 { KEEPING_FLAGS } else { 1.0 });
        match graph.last(block).flow {
            // Counting its arcs counts an indirect call anyway.
            Flow::IndirectCall => counted[index][Edge::Taken as usize] = true,
            flow if flow.is_branch() => {
                add(Edge::Taken, DETOUR * flags(block.taken));
                add(Edge::Next, flags(block.next));
            }
            // A block's only way out counts the same as its body, so it always joins the tree.
            _ => _ = closes_cycle(index, if block.taken == Way::None { Edge::Next } else { Edge::Taken }),
        }
    }
    edges.sort_unstable();
    for edge in edges {
        let (index, kind) = (edge as u32 as usize >> 2, edge as usize & 3);
        counted[index][kind] = closes_cycle(index, EDGES[kind]);
    }
    counted
}

fn root(parents: &mut [Node], mut node: Node) -> Node {
    while parents[node as usize] != node {
        parents[node as usize] = parents[parents[node as usize] as usize];
        node = parents[node as usize];
    }
    node
}

/// Guesses how often each edge runs per call, from the layout that the compiler chose.
fn estimate(graph: &Graph) -> Vec<[f32; 4]> {
    const ROUNDS: usize = 5;
    /// In blocks. A jump back over more is as likely to rejoin the main path as to loop.
    const SHORT_LOOP: usize = 11;
    let count = graph.blocks.len();
    let first_cold = graph.blocks.partition_point(|block| block.instructions.start < graph.body.parts[0].end);
    let indirect_targets = graph.blocks.iter().filter(|block| block.is_indirect_target).count().max(1) as f32;
    let mut frequencies = vec![[0.0; 4]; count];
    // What reaches each block along edges, and by returns; an edge that leads back is picked up by the next round.
    let (mut inflow, mut returns) = (vec![0.0f32; count], vec![0.0f32; count]);
    let share_taken = |(index, block): (usize, &Block)| match (block.taken, block.next) {
        (Way::None, _) => 0.0,
        (_, Way::None) => 1.0,
        (Way::Block(to), _) if to as usize >= first_cold => RARELY,
        (Way::Block(to), _) if (index.saturating_sub(SHORT_LOOP)..=index).contains(&(to as usize)) => 0.9,
        (Way::Block(to), _) if to as usize <= index => 0.55,
        _ => 0.35,
    };
    let shares: Vec<f32> = graph.blocks.iter().enumerate().map(share_taken).collect();
    let mut dispatched = 0.0;
    for _ in 0..ROUNDS {
        let per_target = std::mem::take(&mut dispatched) / indirect_targets;
        for (index, block) in graph.blocks.iter().enumerate() {
            let mut arrival = std::mem::take(&mut returns[index]) + if index == 0 { 1.0 } else { 0.0 };
            arrival += if block.is_indirect_target { per_target } else { 0.0 };
            let body = (arrival + std::mem::take(&mut inflow[index])).min(1e30);
            let (taken, next) = (body * shares[index], body * (1.0 - shares[index]));
            frequencies[index] = [arrival, body, taken, next];
            for (way, flow) in [(block.taken, taken), (block.next, next)] {
                if let Way::Block(to) = way {
                    inflow[to as usize] += flow;
                }
            }
            if let Some(to) = block.returns_to {
                returns[to as usize] += taken;
            } else if block.taken == Way::Away && graph.last(block).flow == Flow::IndirectJump {
                dispatched += taken;
            }
        }
        if dispatched == 0.0 && inflow.iter().all(|&flow| flow == 0.0) {
            break;
        }
    }
    frequencies
}

//! Short innermost loops. Their copies are aligned, and the shortest are written several times over.
//!
//! Adding to a counter takes some eight cycles from one store to the next, which is longer than a trip round such a loop.
//! With a set of counters for each *lap*, the trips do not wait for each other.

use crate::graph::{Edge, Graph, Way};
use crate::instruction::Flow;
use std::ops::RangeInclusive;

/// In bytes. Longer loops gain nothing from alignment.
const LONGEST: u64 = 192;
/// In instructions, with a call worth [`CALL`].
const LONGEST_FOR_TWO_LAPS: usize = 20;
const LONGEST_FOR_FOUR_LAPS: usize = 8;
const CALL: usize = 6;

pub struct TightLoop {
    /// The last one branches back to the first.
    pub blocks: RangeInclusive<usize>,
}

pub fn find(graph: &Graph) -> Vec<TightLoop> {
    let mut loops = Vec::new();
    let mut free_from = 0;
    for (index, block) in graph.blocks.iter().enumerate() {
        match block.taken {
            Way::Away => free_from = index + 1,
            Way::Block(head) if (free_from..=index).contains(&(head as usize)) && block.next != Way::None => {
                let last = graph.last(block);
                if last.end().wrapping_sub(last.target) <= LONGEST {
                    loops.push(TightLoop { blocks: head as usize..=index });
                }
                free_from = index + 1;
            }
            _ => {}
        }
    }
    loops
}

impl TightLoop {
    /// How many times to write it. `counted` says which edges of each block get a counter.
    pub fn laps(&self, graph: &Graph, counted: &[[bool; 4]]) -> u8 {
        let (head, end) = (*self.blocks.start(), *self.blocks.end());
        let (mut weight, mut has_counter) = (0, false);
        for index in self.blocks.clone() {
            let (block, is_counted) = (&graph.blocks[index], |edge: Edge| counted[index][edge as usize]);
            let flow = graph.last(block).flow;
            // Code that is out of line, or that only an arrival reaches, belongs to no lap.
            let leads_within = matches!(block.taken, Way::Block(to) if self.blocks.contains(&(to as usize)));
            let stands_apart = index > head && block.has_arrival && !graph.is_fallen_into(index);
            if flow == Flow::ShortBranch || stands_apart || (leads_within && is_counted(Edge::Taken)) {
                return 1;
            }
            weight += block.instructions().len() + if flow.is_call() { CALL } else { 0 };
            has_counter |= is_counted(Edge::Body) || (index < end && is_counted(Edge::Next));
        }
        match weight {
            _ if !has_counter => 1,
            ..=LONGEST_FOR_FOUR_LAPS if head == end => 4,
            ..=LONGEST_FOR_TWO_LAPS => 2,
            _ => 1,
        }
    }
}

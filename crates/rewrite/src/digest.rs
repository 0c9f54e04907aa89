//! What solving needs of a unit's graph, in a quarter of the memory. It is kept for all code that ran.

use crate::batch::Decision;
use crate::graph::{EDGES, Edge, Graph, Node, Way};
use crate::instruction::Flow;
use crate::slab::SITE_WAYS;
use crate::x86_64::arms;
use crate::x86_64::decode::Source;
use crate::x86_64::tables::Table;
use std::ops::Range;

pub struct Digest {
    entry: u64,
    /// As in the graph.
    pub blocks: Box<[Block]>,
    /// In the order of their blocks.
    pub sites: Box<[Site]>,
}

pub struct Block {
    /// From the unit's entry.
    start: i32,
    pub size: u32,
    pub instructions: u32,
    /// Of its last instruction: the distance from its end to its target, its flow and its length.
    reach: i32,
    pub flow: Flow,
    last_length: u8,
    taken: PackedWay,
    next: PackedWay,
    returns_to: PackedWay,
    has_arrival: bool,
    /// A bit for each edge that has counters. They follow each other from `first_counter` on.
    counted: u8,
    laps: u8,
    first_counter: u32,
}

/// A call or jump whose targets are counted one by one.
pub struct Site {
    pub block: usize,
    /// The first of its pairs. Its arms follow them.
    pub counter: u32,
    arms: u16,
    /// That of its mirror.
    pub table: Option<Table>,
    /// Its counters also count the edge that it leaves by.
    pub counts_exit: bool,
}

#[derive(Clone, Copy)]
struct PackedWay(u32);

impl PackedWay {
    const NONE: u32 = u32::MAX;
    const AWAY: u32 = u32::MAX - 1;

    fn of(way: Way) -> Self {
        Self(match way {
            Way::None => Self::NONE,
            Way::Away => Self::AWAY,
            Way::Block(index) => index,
        })
    }

    fn unpack(self) -> Way {
        match self.0 {
            Self::NONE => Way::None,
            Self::AWAY => Way::Away,
            index => Way::Block(index),
        }
    }
}

impl Digest {
    pub fn of(source: Source, decision: &Decision, graph: &Graph) -> Self {
        let (entry, mut sites) = (graph.first(&graph.blocks[0]).address, Vec::new());
        let digest = |(index, block): (usize, &crate::graph::Block)| {
            sites.extend(block.site_counter().map(|counter| Site {
                block: index,
                counter,
                arms: block.arms,
                table: arms::table_of(source, decision, graph, block),
                counts_exit: graph.counts_exit_by_target(block),
            }));
            let (first, last, counters) = (graph.first(block), graph.last(block), EDGES.map(|it| block.counter(it)));
            Block {
                start: first.address.wrapping_sub(entry) as i32,
                size: (last.end() - first.address) as u32,
                instructions: block.instructions().len() as u32,
                reach: last.target.wrapping_sub(last.end()) as i32,
                flow: last.flow,
                last_length: last.length,
                taken: PackedWay::of(block.taken),
                next: PackedWay::of(block.next),
                returns_to: PackedWay::of(block.returns_to().map_or(Way::None, Way::Block)),
                has_arrival: block.has_arrival,
                counted: counters.iter().rfold(0, |bits, counter| bits << 1 | u8::from(counter.is_some())),
                laps: block.laps,
                first_counter: counters.into_iter().flatten().next().unwrap_or(0),
            }
        };
        let blocks = graph.blocks.iter().enumerate().map(digest).collect();
        Self { entry, blocks, sites: sites.into() }
    }

    pub fn code(&self, block: &Block) -> Range<u64> {
        let start = self.entry.wrapping_add_signed(block.start.into());
        start..start + u64::from(block.size)
    }

    /// Of its last instruction.
    pub fn last_address(&self, block: &Block) -> u64 {
        self.code(block).end - u64::from(block.last_length)
    }

    /// Of its last instruction, if that has one.
    pub fn target(&self, block: &Block) -> u64 {
        self.code(block).end.wrapping_add_signed(block.reach.into())
    }

    /// The nodes that an edge joins, if the block has that edge.
    pub fn ends(&self, index: usize, edge: Edge) -> Option<(Node, Node)> {
        let block = &self.blocks[index];
        edge.ends(index, block.has_arrival, block.taken(), block.next())
    }
}

impl Block {
    pub fn taken(&self) -> Way {
        self.taken.unpack()
    }

    pub fn next(&self) -> Way {
        self.next.unpack()
    }

    /// The block that a call or system call at its end comes back to.
    pub fn returns_to(&self) -> Option<u32> {
        if let Way::Block(index) = self.returns_to.unpack() { Some(index) } else { None }
    }

    /// Whether it ends in a call, or has another way out of its unit.
    pub fn may_leave(&self) -> bool {
        self.taken() == Way::Away || self.next() == Way::Away || self.returns_to().is_some()
    }

    pub fn is_counted(&self, edge: Edge) -> bool {
        self.counted >> edge as u8 & 1 != 0
    }

    /// For each edge, the counters that add up to its count.
    pub fn counters(&self) -> [Range<u32>; 4] {
        let mut end = self.first_counter;
        EDGES.map(|edge| {
            let start = end;
            end += if self.is_counted(edge) { edge.counters(self.laps) } else { 0 };
            start..end
        })
    }
}

impl Site {
    /// The counts of its pairs.
    pub fn pair_counters(&self) -> impl Iterator<Item = u32> {
        (0..SITE_WAYS).map(|way| self.counter + 2 * way + 1)
    }

    pub fn arm_counters(&self) -> Range<u32> {
        arms::counters(self.counter, self.arms)
    }
}

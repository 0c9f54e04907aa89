//! A unit's basic blocks, the ways between them, and the flags that are live on each.
//!
//! For counting, a block is two nodes joined by its `Body` edge, and everything beyond the unit is one more node. Calls
//! and system calls lead there too, since they need not return.

use crate::batch::{Batch, Decision};
use crate::body::Body;
use crate::instruction::{ALL_FLAGS, Flags, Flow, Instruction};
use crate::tight_loops::TightLoop;
use std::ops::Range;

pub type Node = u32;
pub const OUTSIDE: Node = 0;

pub fn node_before(block: usize) -> Node {
    2 * block as Node + 1
}

pub fn node_after(block: usize) -> Node {
    2 * block as Node + 2
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    None,
    Block(u32),
    Away,
}

impl Way {
    /// The one that it leads to.
    fn node(self) -> Option<Node> {
        match self {
            Self::None => None,
            Self::Block(to) => Some(node_before(to as usize)),
            Self::Away => Some(OUTSIDE),
        }
    }
}

/// The edges that a block can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// Into the block by a door, an indirect jump or the end of a system call.
    Arrival,
    Body,
    /// By its jump, call or return.
    Taken,
    /// To the next instruction.
    Next,
}

impl Edge {
    /// The nodes that it joins, if the block with this index and these ways in and out has it.
    pub fn ends(self, index: usize, has_arrival: bool, taken: Way, next: Way) -> Option<(Node, Node)> {
        match self {
            Self::Arrival => has_arrival.then_some((OUTSIDE, node_before(index))),
            Self::Body => Some((node_before(index), node_after(index))),
            Self::Taken => Some((node_after(index), taken.node()?)),
            Self::Next => Some((node_after(index), next.node()?)),
        }
    }

    /// How many counters add up to its count, if it has any, in a block of so many laps.
    pub fn counters(self, laps: u8) -> u32 {
        if matches!(self, Self::Body | Self::Next) { laps.into() } else { 1 }
    }
}

pub const EDGES: [Edge; 4] = [Edge::Arrival, Edge::Body, Edge::Taken, Edge::Next];

/// Stands for no counter and no block, in half the room of an `Option`.
const NONE: u32 = u32::MAX;

pub struct Block {
    first: u32,
    end: u32,
    pub taken: Way,
    pub next: Way,
    pub has_arrival: bool,
    returns_to: u32,
    /// It ends in a call or jump whose targets are counted one by one.
    pub has_site: bool,
    /// How many places its indirect jump has a counter for.
    pub arms: u16,
    pub is_indirect_target: bool,
    is_jump_target: bool,
    /// A return site or a side door.
    pub has_door: bool,
    /// The flags that it reads before it sets them, and those that it sets.
    needs: Flags,
    overwrites: Flags,
    pub live_in: Flags,
    pub live_out: Flags,
    /// How many copies of it there are, each with `Body` and `Next` counters of its own.
    pub laps: u8,
    counters: [u32; 4],
    site_counter: u32,
}

impl Block {
    pub fn instructions(&self) -> Range<usize> {
        self.first as usize..self.end as usize
    }

    /// The block that a call or system call at its end comes back to.
    pub fn returns_to(&self) -> Option<u32> {
        Some(self.returns_to).filter(|&block| block != NONE)
    }

    /// The first of [`Edge::counters`].
    pub fn counter(&self, edge: Edge) -> Option<u32> {
        Some(self.counters[edge as usize]).filter(|&counter| counter != NONE)
    }

    pub fn set_counter(&mut self, edge: Edge, counter: u32) {
        self.counters[edge as usize] = counter;
    }

    /// The first counter of the pairs of an indirect call or jump. A `Taken` counter has what they miss.
    pub fn site_counter(&self) -> Option<u32> {
        Some(self.site_counter).filter(|&counter| counter != NONE)
    }

    pub fn set_site_counter(&mut self, counter: u32) {
        self.site_counter = counter;
    }
}

pub struct Graph {
    pub body: Body,
    /// The first is the entry. Padding that nothing reaches is in none.
    pub blocks: Vec<Block>,
    pub counters: u32,
    pub tight_loops: Vec<TightLoop>,
    pub has_probes: bool,
    passes_flags: bool,
}

impl Graph {
    pub fn build(body: Body, batch: &Batch, unit: usize) -> Self {
        let Decision { has_probes, passes_flags, .. } = batch.decisions[unit];
        let mut graph =
            Self { body, blocks: Vec::new(), counters: 0, tight_loops: Vec::new(), has_probes, passes_flags };
        let block_at = graph.split(&graph.roles(batch, unit));
        for index in 0..graph.blocks.len() {
            let last = graph.blocks[index].end as usize - 1;
            let instruction = graph.body.instructions[last];
            let way = |to: Option<usize>| to.map_or(Way::Away, |to| Way::Block(block_at[to]));
            let after = if instruction.flow.continues() { graph.body.after(last) } else { None };
            let block = &mut graph.blocks[index];
            block.has_site = matches!(instruction.flow, Flow::IndirectCall | Flow::IndirectJump)
                || batch.retpoline_of(&instruction).is_some();
            (block.taken, block.next) = match instruction.flow {
                Flow::Jump => (way(graph.body.index_of(instruction.target)), Way::None),
                flow if flow.is_branch() => (way(graph.body.index_of(instruction.target)), way(after)),
                flow if !flow.ends_block() || batch.is_called_in_copy(unit, flow, instruction.target) => {
                    (Way::None, way(after))
                }
                _ => (Way::Away, Way::None),
            };
            if let Some(after) = after.filter(|_| instruction.flow.is_call() || instruction.flow == Flow::SystemCall) {
                block.returns_to = block_at[after];
                let resumed = &mut graph.blocks[block_at[after] as usize];
                resumed.has_arrival = true;
                resumed.has_door |= instruction.flow.is_call();
            }
        }
        graph.find_live_flags(batch);
        graph
    }

    /// What leads to each instruction. There is one more, for the end.
    fn roles(&self, batch: &Batch, unit: usize) -> Vec<u8> {
        let (body, decision) = (&self.body, &batch.decisions[unit]);
        let mut roles = vec![0; body.instructions.len() + 1];
        for (index, instruction) in body.instructions.iter().enumerate().filter(|(_, it)| it.flow.ends_block()) {
            roles[index + 1] |= if instruction.flow.continues() { FALLEN_INTO } else { AFTER_END };
            if instruction.flow.is_direct_jump()
                && let Some(target) = body.index_of(instruction.target)
            {
                roles[target] |= REACHED;
            }
        }
        body.parts.iter().for_each(|part| roles[part.start] |= REACHED);
        roles[body.instructions.len()] |= REACHED;
        let doors = decision.side_doors.iter().map(|&address| (address, DOOR));
        let doors = doors.chain(decision.labels.iter().map(|&address| (address, LABEL)));
        for (address, role) in doors.chain(decision.targets.iter().map(|&(address, _)| (address, INDIRECT_TARGET))) {
            if let Some(index) = body.index_of(address) {
                roles[index] |= role;
            }
        }
        roles
    }

    /// Returns the block that each instruction starts.
    fn split(&mut self, roles: &[u8]) -> Vec<u32> {
        let instructions = &self.body.instructions;
        let mut block_at = vec![NONE; instructions.len()];
        self.blocks.reserve_exact(roles.iter().filter(|&&role| role != 0).count());
        let (mut index, mut is_unreached) = (0, false);
        while index < instructions.len() {
            let (first, role) = (index, roles[index]);
            is_unreached = (role == AFTER_END || (role == 0 && is_unreached)) && instructions[index].flow.is_padding();
            if is_unreached {
                index += 1;
                continue;
            }
            let (mut needs, mut overwrites) = (0, 0);
            loop {
                needs |= instructions[index].reads & !overwrites;
                overwrites |= instructions[index].overwrites;
                index += 1;
                if roles[index] != 0 {
                    break;
                }
            }
            block_at[first] = self.blocks.len() as u32;
            self.blocks.push(Block {
                first: first as u32,
                end: index as u32,
                taken: Way::None,
                next: Way::None,
                has_arrival: first == 0 || role & (DOOR | LABEL | INDIRECT_TARGET) != 0,
                returns_to: NONE,
                has_site: false,
                arms: 0,
                is_indirect_target: role & INDIRECT_TARGET != 0,
                is_jump_target: role & REACHED != 0,
                has_door: role & DOOR != 0,
                needs,
                overwrites,
                live_in: needs,
                live_out: 0,
                laps: 1,
                counters: [NONE; 4],
                site_counter: NONE,
            });
        }
        block_at
    }

    fn find_live_flags(&mut self, batch: &Batch) {
        let mut changed = true;
        let mut at_indirect_targets = 0;
        while std::mem::take(&mut changed) {
            for index in (0..self.blocks.len()).rev() {
                let block = &self.blocks[index];
                let live_out = match (block.taken, self.last(block).flow) {
                    (Way::Away, Flow::IndirectJump) => at_indirect_targets | self.live_across_calls(),
                    (Way::Away, Flow::SystemCall) => {
                        block.returns_to().map_or(ALL_FLAGS, |next| self.blocks[next as usize].live_in)
                    }
                    (_, flow) if flow.is_call() => self.live_across_calls(),
                    _ => self.live_on(batch, block, Edge::Taken) | self.live_on(batch, block, Edge::Next),
                };
                let block = &mut self.blocks[index];
                let live = live_out & !block.overwrites | block.needs;
                // Only an earlier block has yet to see it, unless a jump leads back here.
                changed |= block.live_in != live && block.is_jump_target;
                (block.live_in, block.live_out) = (live, live_out);
                if block.is_indirect_target {
                    changed |= live & !at_indirect_targets != 0;
                    at_indirect_targets |= live;
                }
            }
        }
    }

    /// The instruction before which a block's `Body` counter would stand, and whether flags are live there.
    pub fn counter_place(&self, block: &Block) -> (usize, bool) {
        let mut place = (block.first as usize, counter_would_clobber(block.live_in));
        if place.1 {
            let mut live = block.live_out;
            for index in block.instructions().rev() {
                live = live_before(&self.body.instructions[index], live);
                if !counter_would_clobber(live) {
                    place = (index, false);
                }
            }
        }
        place
    }

    fn live_across_calls(&self) -> Flags {
        if self.passes_flags { ALL_FLAGS } else { 0 }
    }

    /// The flags that are live on one of the two edges out of a block.
    pub fn live_on(&self, batch: &Batch, block: &Block, edge: Edge) -> Flags {
        let last = self.last(block);
        let (way, address) = if edge == Edge::Taken { (block.taken, last.target) } else { (block.next, last.end()) };
        match way {
            Way::None => 0,
            Way::Block(to) => self.blocks[to as usize].live_in,
            // Only a function's entry is known to expect nothing.
            Way::Away if (edge == Edge::Next || last.flow.is_direct_jump()) && !batch.outline.is_entry(address) => {
                ALL_FLAGS
            }
            Way::Away => self.live_across_calls(),
        }
    }

    pub fn first(&self, block: &Block) -> &Instruction {
        &self.body.instructions[block.first as usize]
    }

    pub fn last(&self, block: &Block) -> &Instruction {
        &self.body.instructions[block.end as usize - 1]
    }

    /// The nodes that an edge joins, if the block has that edge.
    pub fn ends(&self, index: usize, edge: Edge) -> Option<(Node, Node)> {
        let block = &self.blocks[index];
        edge.ends(index, block.has_arrival, block.taken, block.next)
    }

    /// Whether counting the targets of a block's call or jump also counts the edge that it leaves by.
    pub fn counts_exit_by_target(&self, block: &Block) -> bool {
        block.arms > 0 || self.last(block).flow == Flow::IndirectCall
    }

    /// Whether the copy of the block before this one runs straight into it.
    pub fn is_fallen_into(&self, index: usize) -> bool {
        index > 0 && self.blocks[index - 1].next == Way::Block(index as u32)
    }
}

const REACHED: u8 = 1;
const DOOR: u8 = 2;
const INDIRECT_TARGET: u8 = 4;
/// It follows the last instruction of a block, which may go on to it or not.
const FALLEN_INTO: u8 = 8;
const AFTER_END: u8 = 16;
const LABEL: u8 = 32;

pub fn live_before(instruction: &Instruction, live_after: Flags) -> Flags {
    live_after & !instruction.overwrites | instruction.reads
}

/// `inc` keeps the carry flag.
pub fn counter_would_clobber(live: Flags) -> bool {
    live & !(iced_x86::RflagsBits::CF as Flags) != 0
}

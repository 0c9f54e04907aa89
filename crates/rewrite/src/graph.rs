//! A unit's basic blocks, the ways between them, and the flags that are live on each.
//!
//! For counting, a block is two nodes joined by its `Body` edge, and everything beyond the unit is one more node. Calls
//! and system calls lead there too, since they need not return.

use crate::instruction::{ALL_FLAGS, Body, Flags, Flow, Instruction};
use crate::module::Module;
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

pub const EDGES: [Edge; 4] = [Edge::Arrival, Edge::Body, Edge::Taken, Edge::Next];

pub struct Block {
    pub instructions: Range<usize>,
    pub taken: Way,
    pub next: Way,
    pub has_arrival: bool,
    /// The block that a call or system call at its end comes back to.
    pub returns_to: Option<u32>,
    pub is_indirect_target: bool,
    is_jump_target: bool,
    /// A return site or a side door.
    pub has_door: bool,
    pub live_in: Flags,
    pub live_out: Flags,
    /// The instruction before which its `Body` counter would stand, and whether flags are live there.
    pub counter_place: (usize, bool),
    pub counters: [Option<u32>; 4],
    /// The first counter of the pairs of an indirect call or jump. A call's `Taken` counter has what they miss.
    pub site_counter: Option<u32>,
}

impl Block {
    pub fn counter(&self, edge: Edge) -> Option<u32> {
        self.counters[edge as usize]
    }
}

pub struct Graph {
    pub body: Body,
    /// The first is the entry. Padding that nothing reaches is in none.
    pub blocks: Vec<Block>,
    pub counters: u32,
    passes_flags: bool,
}

impl Graph {
    pub fn build(body: Body, module: &Module, unit: usize) -> Self {
        let decision = &module.decisions[unit];
        let mut graph = Self { body, blocks: Vec::new(), counters: 0, passes_flags: decision.passes_flags };
        let (roles, jump_targets) = graph.roles(module, unit);
        let block_at = graph.split(&roles);
        for index in 0..graph.blocks.len() {
            let last = graph.blocks[index].instructions.end - 1;
            let instruction = graph.body.instructions[last];
            let way = |to: Option<usize>| to.map_or(Way::Away, |to| Way::Block(block_at[to]));
            let after = if instruction.flow.continues() { graph.body.after(last) } else { None };
            let in_copy = module.is_called_in_copy(instruction.flow, instruction.target);
            let block = &mut graph.blocks[index];
            (block.taken, block.next) = match instruction.flow {
                Flow::Jump => (way(jump_targets[last].map(|to| to as usize)), Way::None),
                flow if flow.is_branch() => (way(jump_targets[last].map(|to| to as usize)), way(after)),
                flow if in_copy || !flow.ends_block() => (Way::None, way(after)),
                _ => (Way::Away, Way::None),
            };
            if let Some(after) = after.filter(|_| instruction.flow.is_call() || instruction.flow == Flow::SystemCall) {
                block.returns_to = Some(block_at[after]);
                let resumed = &mut graph.blocks[block_at[after] as usize];
                resumed.has_arrival = true;
                resumed.has_door |= instruction.flow.is_call();
            }
        }
        graph.find_live_flags(module);
        graph
    }

    /// What leads to each instruction, and for each direct jump the instruction that it leads to.
    fn roles(&self, module: &Module, unit: usize) -> (Vec<u8>, Vec<Option<u32>>) {
        let (body, decision) = (&self.body, &module.decisions[unit]);
        let mut roles = vec![0; body.instructions.len()];
        let mut jump_targets = vec![None; body.instructions.len()];
        for (index, instruction) in body.instructions.iter().enumerate() {
            if instruction.flow.is_direct_jump()
                && let Some(target) = body.index_of(instruction.target)
            {
                roles[target] |= REACHED;
                jump_targets[index] = Some(target as u32);
            }
        }
        body.parts.iter().for_each(|part| roles[part.start] |= REACHED);
        let doors = decision.side_doors.iter().map(|&address| (address, DOOR));
        for (address, role) in doors.chain(decision.targets.iter().map(|&(address, _)| (address, INDIRECT_TARGET))) {
            if let Some(index) = body.index_of(address) {
                roles[index] |= role;
            }
        }
        (roles, jump_targets)
    }

    /// Returns the block that each instruction starts.
    fn split(&mut self, roles: &[u8]) -> Vec<u32> {
        let mut block_at = vec![u32::MAX; roles.len()];
        let mut previous = Flow::Halt;
        self.blocks.reserve(roles.len() / 3);
        for (index, instruction) in self.body.instructions.iter().enumerate() {
            let role = roles[index];
            if role == 0 && !previous.continues() && instruction.flow.is_padding() {
                continue;
            }
            match self.blocks.last_mut() {
                Some(block) if role == 0 && !previous.ends_block() => block.instructions.end = index + 1,
                _ => {
                    block_at[index] = self.blocks.len() as u32;
                    self.blocks.push(Block {
                        instructions: index..index + 1,
                        taken: Way::None,
                        next: Way::None,
                        has_arrival: index == 0 || role & !REACHED != 0,
                        returns_to: None,
                        is_indirect_target: role & INDIRECT_TARGET != 0,
                        is_jump_target: role & REACHED != 0,
                        has_door: role & DOOR != 0,
                        live_in: 0,
                        live_out: 0,
                        counter_place: (index, true),
                        counters: [None; 4],
                        site_counter: None,
                    });
                }
            }
            previous = instruction.flow;
        }
        block_at
    }

    fn find_live_flags(&mut self, module: &Module) {
        let mut changed = true;
        let mut at_indirect_targets = 0;
        while std::mem::take(&mut changed) {
            for index in (0..self.blocks.len()).rev() {
                let block = &self.blocks[index];
                let live_out = match self.last(block).flow {
                    Flow::IndirectJump => at_indirect_targets | self.live_across_calls(),
                    Flow::SystemCall => block.returns_to.map_or(ALL_FLAGS, |next| self.blocks[next as usize].live_in),
                    flow if flow.is_call() => self.live_across_calls(),
                    _ => self.live_on(module, block, Edge::Taken) | self.live_on(module, block, Edge::Next),
                };
                let (mut live, mut counter_place) = (live_out, (block.instructions.start, true));
                for index in block.instructions.clone().rev() {
                    live = live_before(&self.body.instructions[index], live);
                    if !counter_would_clobber(live) {
                        counter_place = (index, false);
                    }
                }
                let block = &mut self.blocks[index];
                // Only an earlier block has yet to see it, unless a jump leads back here.
                changed |= block.live_in != live && (block.is_indirect_target || block.is_jump_target);
                (block.live_in, block.live_out, block.counter_place) = (live, live_out, counter_place);
                if block.is_indirect_target {
                    at_indirect_targets |= live;
                }
            }
        }
    }

    fn live_across_calls(&self) -> Flags {
        if self.passes_flags { ALL_FLAGS } else { 0 }
    }

    /// The flags that are live on one of the two edges out of a block.
    pub fn live_on(&self, module: &Module, block: &Block, edge: Edge) -> Flags {
        let last = self.last(block);
        let (way, address) = if edge == Edge::Taken { (block.taken, last.target) } else { (block.next, last.end()) };
        match way {
            Way::None => 0,
            Way::Block(to) => self.blocks[to as usize].live_in,
            // Only a function's entry is known to expect nothing.
            Way::Away if (edge == Edge::Next || last.flow.is_direct_jump()) && !module.is_entry(address) => ALL_FLAGS,
            Way::Away => self.live_across_calls(),
        }
    }

    pub fn first(&self, block: &Block) -> &Instruction {
        &self.body.instructions[block.instructions.start]
    }

    pub fn last(&self, block: &Block) -> &Instruction {
        &self.body.instructions[block.instructions.end - 1]
    }

    /// The nodes that an edge joins, if the block has that edge.
    pub fn ends(&self, index: usize, edge: Edge) -> Option<(Node, Node)> {
        let block = &self.blocks[index];
        let leaving = |way| match way {
            Way::None => None,
            Way::Block(to) => Some((node_after(index), node_before(to as usize))),
            Way::Away => Some((node_after(index), OUTSIDE)),
        };
        match edge {
            Edge::Arrival => block.has_arrival.then_some((OUTSIDE, node_before(index))),
            Edge::Body => Some((node_before(index), node_after(index))),
            Edge::Taken => leaving(block.taken),
            Edge::Next => leaving(block.next),
        }
    }

    /// Whether the copy of the block before this one runs straight into it.
    pub fn is_fallen_into(&self, index: usize) -> bool {
        index > 0 && self.blocks[index - 1].next == Way::Block(index as u32)
    }
}

const REACHED: u8 = 1;
const DOOR: u8 = 2;
const INDIRECT_TARGET: u8 = 4;

pub fn live_before(instruction: &Instruction, live_after: Flags) -> Flags {
    live_after & !instruction.overwrites | instruction.reads
}

/// `inc` keeps the carry flag.
pub fn counter_would_clobber(live: Flags) -> bool {
    live & !(iced_x86::RflagsBits::CF as Flags) != 0
}

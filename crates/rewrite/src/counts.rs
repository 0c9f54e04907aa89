//! What the counters say once solved, in the addresses of the ELF file.

/// One function that ran, with its cold parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionRun {
    pub entry: u64,
    pub calls: u64,
    /// The increments and jumps that its copy ran besides. 0 when only calls were counted.
    pub added_steps: u64,
    /// Likewise the instructions that found the counter for an indirect call's target.
    pub lookup_instructions: u64,
    /// In address order, unreached ones included. Empty when only calls were counted.
    pub blocks: Vec<BlockRun>,
    /// The ways between blocks that were taken. What else a block's count holds came from outside: a call of this
    /// function, an exception or `longjmp`.
    pub edges: Vec<EdgeRun>,
    pub branches: Vec<BranchRun>,
    /// A jump may have several rows for one target, which add up.
    pub jumps: Vec<JumpRun>,
}

impl FunctionRun {
    /// Adds an indirect jump and its edge, unless it leads out of the function.
    pub fn add_jump(&mut self, jump: JumpRun) {
        let from = self.blocks.partition_point(|block| block.address <= jump.address).checked_sub(1);
        let to = self.blocks.binary_search_by_key(&jump.target, |block| block.address);
        if let (Some(from), Ok(to)) = (from, to) {
            self.edges.push(EdgeRun { from: from as u32, to: to as u32, count: jump.count });
            self.jumps.push(jump);
        }
    }
}

/// Consecutive instructions that each ran `count` times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BlockRun {
    pub address: u64,
    /// In bytes.
    pub size: u32,
    pub instructions: u32,
    pub count: u64,
}

impl BlockRun {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.size)
    }

    pub fn add_instruction(&mut self, length: u8) {
        (self.size, self.instructions) = (self.size + u32::from(length), self.instructions + 1);
    }
}

/// Control that passed from the end of one block to the start of another, also by returning from a call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EdgeRun {
    /// An index into [`FunctionRun::blocks`].
    pub from: u32,
    pub to: u32,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BranchRun {
    pub address: u64,
    pub taken: u64,
    pub not_taken: u64,
}

/// How often an indirect jump led to one place in its own function.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JumpRun {
    pub address: u64,
    pub target: u64,
    pub count: u64,
}

/// The calls or tail jumps made by one instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArcRun {
    pub site: u64,
    pub callee: Callee,
    pub calls: u64,
    pub tail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callee {
    /// In the same module.
    Direct(u64),
    /// Whatever this slot of the global offset table points to.
    Slot(u64),
    /// The slab knows the targets, by the site that starts at this counter of the module.
    Indirect { counter: u32 },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Solution {
    pub functions: Vec<FunctionRun>,
    pub arcs: Vec<ArcRun>,
    /// The entries of functions whose counters contradict each other. They are left out of the rest.
    pub inconsistent: Vec<u64>,
    /// Likewise for those in which code ran that has no counter, each with the reason.
    pub unknown: Vec<(u64, &'static str)>,
}

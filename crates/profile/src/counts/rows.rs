//! The kinds of places that are counted.

use crate::references::references;
use crate::{CopyId, Doubt, FunctionId, SourceLine};
use serde::{Deserialize, Serialize};

/// What one process did, in the functions that ran. Those hold their unreached blocks and lines too, with count 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub functions: Vec<FunctionCount>,
    pub arcs: Vec<ArcCount>,
    pub blocks: Vec<BlockCount>,
    pub branches: Vec<BranchCount>,
    pub lines: Vec<LineCount>,
    /// Only the targets that were reached.
    pub jumps: Vec<JumpCount>,
    pub copies: Vec<CopyCount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionCount {
    pub function: FunctionId,
    /// Every entry: recursive calls, tail calls and calls from uncounted code too.
    pub calls: u64,
    pub instructions: Option<u64>,
}

/// The calls from one site to one callee. The callee may be uncounted; it may then have other callers too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArcCount {
    pub caller: FunctionId,
    pub callee: FunctionId,
    /// Of the call or jump instruction.
    pub address: Option<u64>,
    pub source: Option<SourceLine>,
    pub calls: u64,
    pub tail: bool,
    /// The innermost inlined copy that holds the instruction.
    #[serde(default)]
    pub copy: Option<CopyId>,
}

/// Consecutive instructions that each ran `count` times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockCount {
    pub function: FunctionId,
    pub address: u64,
    pub size: u32,
    pub instructions: u32,
    pub count: u64,
}

/// Both ways of a conditional jump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BranchCount {
    pub function: FunctionId,
    pub address: u64,
    pub source: Option<SourceLine>,
    pub taken: u64,
    pub not_taken: u64,
}

/// How often an indirect jump, as a `switch` or a computed `goto` makes, led to one place in its own function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JumpCount {
    pub function: FunctionId,
    pub address: u64,
    pub target: u64,
    pub source: Option<SourceLine>,
    /// Where the target is inlined code, the line of its call.
    pub target_source: Option<SourceLine>,
    pub count: u64,
}

/// One source line within one function's machine code. A line's total is the sum of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LineCount {
    /// The function that holds the code, never an inlined one.
    pub function: FunctionId,
    pub source: SourceLine,
    pub count: u64,
    /// Those executed for this line, not for what is inlined into it.
    pub instructions: u64,
    #[serde(default)]
    pub doubt: Option<Doubt>,
    /// These are the runs of a closure that is defined on the line.
    #[serde(default)]
    pub of_closure: bool,
}

/// One inlined copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CopyCount {
    pub copy: CopyId,
    pub entries: u64,
    /// Those executed in it, but not in the copies that it holds.
    pub instructions: u64,
    /// Why `entries` is only an estimate.
    pub doubt: Option<Doubt>,
}

references! {
    FunctionCount { function }
    ArcCount { caller, callee, source, copy }
    CopyCount { copy }
    BlockCount { function }
    BranchCount { function, source }
    JumpCount { function, source, target_source }
    LineCount { function, source }
}

/// A place in the code, with one or two counts.
pub trait Row: Copy + Eq + std::hash::Hash {
    /// How many of [`Self::counts`] it has; the other is 0.
    const COUNTS: usize;

    fn counts(&self) -> [u64; 2];
    fn with_counts(self, counts: [u64; 2]) -> Self;
    /// The function that it is in and the one that it leads to, as far as it names them.
    fn functions(&self) -> impl IntoIterator<Item = FunctionId>;

    /// What all rows of the same place have in common.
    fn place(self) -> Self {
        self.with_counts([0, 0])
    }
}

impl Row for FunctionCount {
    const COUNTS: usize = 2;

    fn counts(&self) -> [u64; 2] {
        [self.calls, self.instructions.unwrap_or(0)]
    }

    /// A function has one place where its instructions were counted, and another where they were not.
    fn with_counts(self, [calls, instructions]: [u64; 2]) -> Self {
        Self { calls, instructions: self.instructions.and(Some(instructions)), ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.function]
    }
}

impl Row for ArcCount {
    const COUNTS: usize = 1;

    fn counts(&self) -> [u64; 2] {
        [self.calls, 0]
    }

    fn with_counts(self, [calls, _]: [u64; 2]) -> Self {
        Self { calls, ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.caller, self.callee]
    }
}

impl Row for BlockCount {
    const COUNTS: usize = 1;

    fn counts(&self) -> [u64; 2] {
        [self.count, 0]
    }

    fn with_counts(self, [count, _]: [u64; 2]) -> Self {
        Self { count, ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.function]
    }
}

impl Row for BranchCount {
    const COUNTS: usize = 2;

    fn counts(&self) -> [u64; 2] {
        [self.taken, self.not_taken]
    }

    fn with_counts(self, [taken, not_taken]: [u64; 2]) -> Self {
        Self { taken, not_taken, ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.function]
    }
}

impl Row for JumpCount {
    const COUNTS: usize = 1;

    fn counts(&self) -> [u64; 2] {
        [self.count, 0]
    }

    fn with_counts(self, [count, _]: [u64; 2]) -> Self {
        Self { count, ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.function]
    }
}

impl Row for LineCount {
    const COUNTS: usize = 2;

    fn counts(&self) -> [u64; 2] {
        [self.count, self.instructions]
    }

    fn with_counts(self, [count, instructions]: [u64; 2]) -> Self {
        Self { count, instructions, ..self }
    }

    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        [self.function]
    }
}

impl Row for CopyCount {
    const COUNTS: usize = 2;

    fn counts(&self) -> [u64; 2] {
        [self.entries, self.instructions]
    }

    fn with_counts(self, [entries, instructions]: [u64; 2]) -> Self {
        Self { entries, instructions, ..self }
    }

    /// The instructions of a hidden copy go to the one around it, so its row stays.
    fn functions(&self) -> impl IntoIterator<Item = FunctionId> {
        []
    }
}

//! Exact counts. What was not counted has no row, and is unknown rather than zero.

use crate::{FunctionId, ProcessId, SourceLine};
use serde::{Deserialize, Serialize};

/// What one process did, in the functions that ran. Those hold their unreached blocks and lines too, with count 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub process: ProcessId,
    pub functions: Vec<FunctionCount>,
    pub arcs: Vec<ArcCount>,
    pub blocks: Vec<BlockCount>,
    pub branches: Vec<BranchCount>,
    pub lines: Vec<LineCount>,
    /// In a sum of very many processes, only `functions` is this process's own; the first entry holds the other rows
    /// of them all.
    #[serde(default)]
    pub pooled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionCount {
    pub function: FunctionId,
    /// Every entry: recursive calls, tail calls and calls from uncounted code too.
    pub calls: u64,
    pub instructions: Option<u64>,
}

/// The calls from one site to one callee. The callee may be uncounted; it may then have other callers too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArcCount {
    pub caller: FunctionId,
    pub callee: FunctionId,
    /// Of the call or jump instruction.
    pub address: Option<u64>,
    pub source: Option<SourceLine>,
    pub calls: u64,
    pub tail: bool,
}

/// Consecutive instructions that each ran `count` times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockCount {
    pub function: FunctionId,
    pub address: u64,
    pub size: u32,
    pub instructions: u32,
    pub count: u64,
}

/// Both ways of a conditional jump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BranchCount {
    pub function: FunctionId,
    pub address: u64,
    pub source: Option<SourceLine>,
    pub taken: u64,
    pub not_taken: u64,
}

/// One source line within one function's machine code. A line's total is the sum of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineCount {
    /// The function that holds the code, never an inlined one.
    pub function: FunctionId,
    pub source: SourceLine,
    pub count: u64,
    /// Those executed for this line, not for what is inlined into it.
    pub instructions: u64,
}

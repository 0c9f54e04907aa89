//! The instructions of one function that ran, each with the inlined call and the place in the source that it is of.

use super::x86_64::{self, Role};
use crate::flow::Flow;
use rustc_hash::FxHashMap;
use std::ops::Range;
use tallyprof_binary::{Binary, DebugInfo, FileAddress, InlinedCall, LineRange, Scopes, SourcePosition};
use tallyprof_rewrite::{BlockRun, FunctionRun};

/// An inlined call, or `None` for the function itself.
pub type Scope = Option<u32>;

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub address: u64,
    /// Of its block.
    pub rank: u32,
    pub scope: Scope,
    pub position: Option<SourcePosition>,
    pub role: Role,
    /// Operations of one scope, line and column share this number.
    pub expression: u32,
    /// What it does.
    pub action: u32,
}

impl Operation {
    /// Whether its place in the code says that its place in the source was reached.
    pub fn is_telling(&self) -> bool {
        self.position.is_some() && self.does_work()
    }

    pub fn does_work(&self) -> bool {
        !matches!(self.role, Role::Filler | Role::Frame)
    }

    /// What the copies that an optimiser makes of an instruction have in common.
    pub fn signature(&self) -> (u32, u32) {
        (self.expression, self.action)
    }
}

pub struct Code<'a> {
    pub binary: &'a Binary,
    pub info: &'a DebugInfo,
    pub run: &'a FunctionRun,
    pub scopes: Option<&'a Scopes>,
    pub calls: &'a [InlinedCall],
    pub flow: Flow,
    /// Of all the blocks, whether they ran or not.
    pub rows: Vec<LineRange>,
    /// By rank, and then by address.
    pub operations: Vec<Operation>,
    /// Where those of each rank start, and where the last end.
    starts: Vec<usize>,
    /// For each call, the first later one that it does not hold.
    ends: Vec<u32>,
}

impl<'a> Code<'a> {
    /// `None` for a function without lines.
    pub fn new(binary: &'a Binary, info: &'a DebugInfo, run: &'a FunctionRun) -> Option<Self> {
        let rows = Some(rows_of(info, run)).filter(|rows| !rows.is_empty())?;
        let scopes = info.scopes_at(FileAddress(run.entry));
        let calls = scopes.map_or(&[][..], |scopes| &scopes.calls);
        let mut ends: Vec<u32> = (1..=calls.len() as u32).collect();
        for (index, call) in calls.iter().enumerate().rev() {
            if let Some(parent) = call.parent {
                ends[parent as usize] = ends[parent as usize].max(ends[index]);
            }
        }
        let flow = Flow::new(run);
        let (operations, starts) = (Vec::new(), Vec::new());
        let mut code = Self { binary, info, run, scopes, calls, flow, rows, operations, starts, ends };
        code.read_operations();
        Some(code)
    }

    fn read_operations(&mut self) {
        let mut expressions = FxHashMap::default();
        for rank in 0..self.flow.len() as u32 {
            self.starts.push(self.operations.len());
            let block = self.block(rank);
            let mut row_index = self.rows.partition_point(|row| row.range.end <= block.address);
            let mut last = None;
            for (address, (role, action)) in x86_64::classify(self.bytes_of(rank), block.address) {
                while self.rows.get(row_index).is_some_and(|row| row.range.end <= address) {
                    row_index += 1;
                }
                let row = self.rows.get(row_index).filter(|row| row.range.start <= address);
                let (position, column) = row.map_or((None, 0), |row| (row.position, row.column));
                let scope = self.scopes.and_then(|scopes| scopes.call_at(FileAddress(address)));
                let (key, next) = ((scope, position, column), expressions.len() as u32);
                let expression = match last {
                    Some((last_key, expression)) if last_key == key => expression,
                    _ => *expressions.entry(key).or_insert(next),
                };
                self.operations.push(Operation { address, rank, scope, position, role, expression, action });
                last = Some((key, expression));
            }
        }
        self.starts.push(self.operations.len());
    }

    pub fn block(&self, rank: u32) -> &'a BlockRun {
        &self.run.blocks[self.flow.block(rank)]
    }

    pub fn bytes_of(&self, rank: u32) -> &'a [u8] {
        let block = self.block(rank);
        self.binary.bytes_at(FileAddress(block.address), block.size.into()).unwrap_or_default()
    }

    pub fn operations_of(&self, rank: u32) -> &[Operation] {
        &self.operations[self.starts[rank as usize]..self.starts[rank as usize + 1]]
    }

    /// The rank of the block that holds `address`, if it ran.
    pub fn rank_at(&self, address: u64) -> Option<u32> {
        let index = self.run.blocks.partition_point(|block| block.address <= address).checked_sub(1)?;
        self.flow.rank(index).filter(|_| address < self.run.blocks[index].end())
    }

    /// Whether `inner` is `outer`, or is inlined into it.
    pub fn is_within(&self, inner: Scope, outer: Scope) -> bool {
        outer.is_none_or(|outer| inner.is_some_and(|inner| (outer..self.ends[outer as usize]).contains(&inner)))
    }

    pub fn common_scope(&self, mut a: Scope, b: Scope) -> Scope {
        while !self.is_within(b, a) {
            a = self.calls[a? as usize].parent;
        }
        a
    }

    /// The line of `scope` that an operation is part of: its own, or that of the call which it is inlined by.
    pub fn line_in(&self, scope: Scope, operation: &Operation) -> Option<SourcePosition> {
        let (mut inner, mut position) = (operation.scope, operation.position?);
        while inner != scope {
            let call = &self.calls[inner? as usize];
            (inner, position) = (call.parent, call.site?);
        }
        Some(position)
    }
}

fn rows_of(info: &DebugInfo, run: &FunctionRun) -> Vec<LineRange> {
    let mut parts: Vec<Range<u64>> = Vec::new();
    for block in &run.blocks {
        match parts.last_mut() {
            Some(part) if part.end == block.address => part.end = block.end(),
            _ => parts.push(block.address..block.end()),
        }
    }
    parts.into_iter().flat_map(|part| info.columns_in(part)).collect()
}

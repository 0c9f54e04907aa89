//! How often each source line ran, from the counts of blocks and edges. `docs/names-and-lines.md` has the definition.

use crate::flow::Flow;
use rustc_hash::FxHashMap;
use std::ops::Range;
use tallyprof_binary::{DebugInfo, FileAddress, InlinedCall, LineRange, Scopes, SourcePosition};
use tallyprof_rewrite::FunctionRun;

pub(crate) struct LineRun {
    pub position: SourcePosition,
    pub count: u64,
    pub instructions: u64,
}

/// An inlined call, or `None` for the function itself.
type Scope = Option<u32>;

/// One line in one inlined copy.
struct LineCopy {
    position: SourcePosition,
    scope: Scope,
    /// Those that ran and hold its code or code inlined into it, as [`Flow::passes_through`] takes them.
    blocks: Vec<(u32, u64)>,
    instructions: u64,
    most_run: u64,
}

struct Copies<'a> {
    calls: &'a [InlinedCall],
    all: Vec<LineCopy>,
    indexes: FxHashMap<(Scope, SourcePosition), usize>,
    /// For each call, the last block found to hold some of it.
    last_block_of_call: Vec<Option<usize>>,
}

impl Copies<'_> {
    fn get(&mut self, scope: Scope, position: SourcePosition) -> &mut LineCopy {
        let index = *self.indexes.entry((scope, position)).or_insert_with(|| {
            self.all.push(LineCopy { position, scope, blocks: Vec::new(), instructions: 0, most_run: 0 });
            self.all.len() - 1
        });
        &mut self.all[index]
    }

    /// Notes that `block` holds code of `scope`, and so of the line of each call around it.
    fn add_to_call_sites(&mut self, mut scope: Scope, block: usize, rank: Option<u32>) {
        while let Some(call) = scope
            && self.last_block_of_call[call as usize].replace(block) != Some(block)
        {
            let InlinedCall { site, parent, .. } = self.calls[call as usize];
            if let Some(site) = site {
                self.get(parent, site).blocks.extend(rank.map(|rank| (rank, 0)));
            }
            scope = parent;
        }
    }

    fn common_scope(&self, mut a: Scope, mut b: Scope) -> Scope {
        while a != b {
            let inner = if a > b { &mut a } else { &mut b };
            *inner = self.calls[(*inner)? as usize].parent;
        }
        a
    }

    /// A loop that lies wholly within an inlined call does not make the line of that call run again.
    fn hide_inlined_loops(&mut self, flow: &Flow, scope_of_block: &[Option<Scope>]) {
        for back in flow.back_edges() {
            let mut scopes = flow.loop_body(back).filter_map(|block| scope_of_block[block as usize]);
            let first = scopes.next().flatten();
            let mut scope = first.and_then(|first| scopes.try_fold(first, |a, b| self.common_scope(Some(a), b)));
            while let Some(call) = scope {
                let InlinedCall { site, parent, .. } = self.calls[call as usize];
                if let Some(site) = site {
                    self.get(parent, site).blocks.push((back.to, back.count));
                }
                scope = parent;
            }
        }
    }
}

/// Every line that has code in the function, in order, with 0 for those that did not run.
pub(crate) fn count_lines(info: &DebugInfo, run: &FunctionRun) -> Vec<LineRun> {
    let rows = rows_of(info, run);
    if rows.is_empty() {
        return Vec::new();
    }
    let scopes = info.scopes_at(FileAddress(run.entry));
    let flow = Flow::new(run);
    let mut copies = find_copies(run, &rows, scopes, &flow);
    copies.sort_unstable_by_key(|copy| copy.position);
    let mut scratch = Vec::new();
    let lines = copies.chunk_by_mut(|a, b| a.position == b.position).map(|copies| {
        let mut counts = Vec::with_capacity(copies.len());
        for copy in copies.iter_mut() {
            copy.blocks.sort_unstable();
            copy.blocks.dedup_by(|block, kept| {
                kept.1 = kept.1.saturating_add(if block.0 == kept.0 { block.1 } else { 0 });
                block.0 == kept.0
            });
            counts.push((copy.scope, flow.passes_through(&copy.blocks, &mut scratch).max(copy.most_run)));
        }
        counts.retain(|&(_, count)| count > 0);
        LineRun {
            position: copies[0].position,
            count: sum_of_copies(info, scopes, &counts),
            instructions: copies.iter().map(|copy| copy.instructions).fold(0, u64::saturating_add),
        }
    });
    lines.collect()
}

fn rows_of(info: &DebugInfo, run: &FunctionRun) -> Vec<LineRange> {
    let mut parts: Vec<Range<u64>> = Vec::new();
    for block in &run.blocks {
        let end = block.address + block.lengths.iter().copied().map(u64::from).sum::<u64>();
        match parts.last_mut() {
            Some(part) if part.end == block.address => part.end = end,
            _ => parts.push(block.address..end),
        }
    }
    parts.into_iter().flat_map(|part| info.lines_in(part)).collect()
}

fn find_copies(run: &FunctionRun, rows: &[LineRange], scopes: Option<&Scopes>, flow: &Flow) -> Vec<LineCopy> {
    let calls = scopes.map_or(&[][..], |scopes| &scopes.calls);
    let mut copies =
        Copies { calls, all: Vec::new(), indexes: FxHashMap::default(), last_block_of_call: vec![None; calls.len()] };
    // The innermost scope that holds all of a block's lines.
    let mut scope_of_block: Vec<Option<Scope>> = vec![None; flow.len()];
    let mut rows = rows.iter().peekable();
    for (index, block) in run.blocks.iter().enumerate() {
        let rank = flow.rank(index);
        let mut next = block.address;
        for &length in &block.lengths {
            let address = next;
            next += u64::from(length);
            while rows.next_if(|row| row.range.end <= address).is_some() {}
            let Some(position) = rows.peek().filter(|row| row.range.start <= address).and_then(|row| row.position)
            else {
                continue;
            };
            let scope = scopes.and_then(|scopes| scopes.call_at(FileAddress(address)));
            copies.add_to_call_sites(scope, index, rank);
            let copy = copies.get(scope, position);
            let Some(rank) = rank else { continue };
            copy.instructions = copy.instructions.saturating_add(block.count);
            copy.most_run = copy.most_run.max(block.count);
            if copy.blocks.last() != Some(&(rank, 0)) {
                copy.blocks.push((rank, 0));
            }
            let common = &mut scope_of_block[rank as usize];
            *common = Some(common.map_or(scope, |common| copies.common_scope(common, scope)));
        }
    }
    if !calls.is_empty() {
        copies.hide_inlined_loops(flow, &scope_of_block);
    }
    copies.all
}

/// Copies of one function add up. But at the edges of inlined code compilers put instructions of a line into a
/// function that it is not part of, where they would count a second time; so the function that ran it most decides.
fn sum_of_copies(info: &DebugInfo, scopes: Option<&Scopes>, counts: &[(Scope, u64)]) -> u64 {
    let Some(scopes) = scopes.filter(|_| counts.len() > 1) else {
        return counts.first().map_or(0, |&(_, count)| count);
    };
    let mut by_entry = FxHashMap::<_, u64>::default();
    for &(scope, count) in counts {
        let sum =
            by_entry.entry(scope.map_or(scopes.function, |call| scopes.calls[call as usize].function)).or_default();
        *sum = sum.saturating_add(count);
    }
    if by_entry.len() == 1 {
        return by_entry.into_values().sum();
    }
    // Each instance of a generic function has an entry of its own.
    let mut by_definition = FxHashMap::<_, u64>::default();
    for (function, count) in by_entry {
        let sum = by_definition.entry(info.declared_at(function)).or_default();
        *sum = sum.saturating_add(count);
    }
    by_definition.into_values().max().unwrap_or(0)
}

//! How often each source line ran, from the counts of blocks and edges. `docs/names-and-lines.md` has the definition.

use crate::flow::Flow;
use crate::optimised::{Code, CopyRun, Loops, Scope, is_hoisted};
use rustc_hash::FxHashMap;
use tallyprof_binary::{DeclarationId, InlinedCall, SourcePosition};
use tallyprof_profile::Doubt;

pub(crate) struct LineRun {
    pub position: SourcePosition,
    pub count: u64,
    pub instructions: u64,
    pub doubt: Option<Doubt>,
    /// These are the runs of a closure that is defined on the line.
    pub of_closure: bool,
}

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

    /// A loop that lies wholly within an inlined call does not make the line of that call run again.
    fn hide_inlined_loops(&mut self, code: &Code, scope_of_block: &[Option<Scope>]) {
        let flow: &Flow = &code.flow;
        for back in flow.back_edges() {
            let mut scopes = flow.loop_body(back).filter_map(|block| scope_of_block[block as usize]);
            let first = scopes.next().flatten();
            let mut scope = first.and_then(|first| scopes.try_fold(first, |a, b| code.common_scope(Some(a), b)));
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
pub(crate) fn count_lines(code: &Code, loops: &Loops, inlined: &[CopyRun]) -> Vec<LineRun> {
    let mut copies = find_copies(code);
    copies.sort_unstable_by_key(|copy| copy.position);
    let doubts = Doubts::new(code, loops, inlined);
    let mut closures = Closures { code, known: FxHashMap::default() };
    let (mut lines, mut scratch) = (Vec::new(), Vec::new());
    for copies in copies.chunk_by_mut(|a, b| a.position == b.position) {
        let position = copies[0].position;
        // The line itself, and a closure that is defined on it.
        let mut parts = [false, true]
            .map(|of_closure| (LineRun { position, count: 0, instructions: 0, doubt: None, of_closure }, Vec::new()));
        for copy in copies.iter_mut().filter(|copy| !copy.blocks.is_empty()) {
            copy.blocks.sort_unstable();
            copy.blocks.dedup_by(|block, kept| {
                kept.1 = kept.1.saturating_add(if block.0 == kept.0 { block.1 } else { 0 });
                block.0 == kept.0
            });
            let (line, counts) = &mut parts[usize::from(closures.is_defined_at(copy.scope, position))];
            counts.push((copy.scope, code.flow.passes_through(&copy.blocks, &mut scratch).max(copy.most_run)));
            line.instructions = line.instructions.saturating_add(copy.instructions);
            line.doubt = line.doubt.max(doubts.of(copy));
        }
        let only_closure_ran = parts[0].1.is_empty() && !parts[1].1.is_empty();
        for (line, counts) in parts {
            if !counts.is_empty() || !(line.of_closure || only_closure_ran) {
                lines.push(LineRun { count: sum_of_copies(code, &counts), ..line });
            }
        }
    }
    lines
}

fn function_of(code: &Code, scope: Scope) -> Option<DeclarationId> {
    Some(scope.map_or(code.scopes?.function, |call| code.calls[call as usize].function))
}

/// Where the functions that are closures are defined.
struct Closures<'a> {
    code: &'a Code<'a>,
    known: FxHashMap<DeclarationId, Option<SourcePosition>>,
}

impl Closures<'_> {
    fn is_defined_at(&mut self, scope: Scope, line: SourcePosition) -> bool {
        let (info, Some(function)) = (self.code.info, function_of(self.code, scope)) else { return false };
        let place = || info.is_closure(function).then(|| info.definition_of(function)).flatten();
        *self.known.entry(function).or_insert_with(place) == Some(line)
    }
}

/// Says why a line's count may not be the source's.
struct Doubts<'a> {
    code: &'a Code<'a>,
    loops: &'a Loops,
    /// By the head of each loop that was optimised.
    of_loops: FxHashMap<u32, Option<Doubt>>,
    /// By scope and line, of the inlined calls that it makes.
    of_calls: FxHashMap<(Scope, SourcePosition), Doubt>,
}

impl<'a> Doubts<'a> {
    fn new(code: &'a Code, loops: &'a Loops, inlined: &[CopyRun]) -> Self {
        let optimised = loops.all.iter().filter(|each| each.is_optimised(code));
        let repeated = inlined.iter().filter(|run| run.doubt >= Some(Doubt::Unrolled)).filter_map(|run| {
            let call = &code.calls[run.call as usize];
            Some(((call.parent, call.site?), run.doubt?))
        });
        Self {
            code,
            loops,
            of_loops: optimised.map(|it| (it.head(), it.doubt)).collect(),
            of_calls: repeated.collect(),
        }
    }

    fn of(&self, copy: &LineCopy) -> Option<Doubt> {
        let call = copy.scope.map(|call| &self.code.calls[call as usize]);
        let keys = [Some((copy.scope, copy.position)), call.and_then(|call| Some((call.parent, call.site?)))];
        let of_calls = keys.into_iter().filter_map(|key| self.of_calls.get(&key?).copied()).max();
        if self.of_loops.is_empty() {
            return of_calls;
        }
        // A loop within a call that the line makes does not change how often the line runs.
        let repeats_it = |owner: Scope| self.code.is_within(copy.scope, owner);
        let loops = copy.blocks.iter().filter_map(|&(rank, _)| self.loops.around(rank).next());
        let of_loops =
            loops.filter(|each| repeats_it(each.owner)).filter_map(|each| *self.of_loops.get(&each.head())?);
        let is_moved = matches!(copy.blocks[..], [(rank, _)] if is_hoisted(self.code, self.loops, copy.scope, copy.position, rank));
        of_loops.max().max(of_calls).max(is_moved.then_some(Doubt::Moved))
    }
}

fn find_copies(code: &Code) -> Vec<LineCopy> {
    let Code { run, calls, ref flow, .. } = *code;
    let mut copies =
        Copies { calls, all: Vec::new(), indexes: FxHashMap::default(), last_block_of_call: vec![None; calls.len()] };
    // The innermost scope that holds all of a block's lines.
    let mut scope_of_block: Vec<Option<Scope>> = vec![None; flow.len()];
    let mut rows = code.rows.iter().peekable();
    for (index, block) in run.blocks.iter().enumerate() {
        if let Some(rank) = flow.rank(index) {
            for alike in code.operations_of(rank).chunk_by(|a, b| (a.scope, a.position) == (b.scope, b.position)) {
                let (scope, Some(position)) = (alike[0].scope, alike[0].position) else { continue };
                copies.add_to_call_sites(scope, index, Some(rank));
                let copy = copies.get(scope, position);
                copy.instructions = copy.instructions.saturating_add(block.count.saturating_mul(alike.len() as u64));
                copy.most_run = copy.most_run.max(block.count);
                if copy.blocks.last() != Some(&(rank, 0)) {
                    copy.blocks.push((rank, 0));
                }
                let common = &mut scope_of_block[rank as usize];
                *common = Some(common.map_or(scope, |common| code.common_scope(common, scope)));
            }
            continue;
        }
        let end = block.end();
        while rows.next_if(|row| row.range.end <= block.address).is_some() {}
        for row in rows.clone().take_while(|row| row.range.start < end) {
            let Some(position) = row.position else { continue };
            let range = row.range.start.max(block.address)..row.range.end.min(end);
            copies.get(None, position);
            for scope in code.scopes.iter().flat_map(|scopes| scopes.calls_in(range.clone())) {
                copies.add_to_call_sites(scope, index, None);
            }
        }
    }
    if !calls.is_empty() {
        copies.hide_inlined_loops(code, &scope_of_block);
    }
    copies.all
}

/// Copies of one function add up. But at the edges of inlined code compilers put instructions of a line into a
/// function that it is not part of, where they would count a second time; so the function that ran it most decides.
fn sum_of_copies(code: &Code, counts: &[(Scope, u64)]) -> u64 {
    if counts.len() <= 1 {
        return counts.first().map_or(0, |&(_, count)| count);
    }
    let mut by_entry = FxHashMap::<_, u64>::default();
    for &(scope, count) in counts {
        let sum = by_entry.entry(function_of(code, scope)).or_default();
        *sum = sum.saturating_add(count);
    }
    if by_entry.len() == 1 {
        return by_entry.into_values().sum();
    }
    // Each instance of a generic function has an entry of its own.
    let mut by_definition = FxHashMap::<_, u64>::default();
    for (function, count) in by_entry {
        let sum = by_definition.entry(function.and_then(|function| code.info.declared_at(function))).or_default();
        *sum = sum.saturating_add(count);
    }
    by_definition.into_values().max().unwrap_or(0)
}

//! Adds what the counters found.

use crate::copies;
use crate::jumps::{PlacedJump, place_jumps};
use crate::lines::{LineRun, count_lines};
use crate::optimised::{Code, CopyRun, Loops, count_copies};
use crate::{Named, Namer, describe, entry_of, map_in_parallel};
use std::sync::Arc;
use tallyprof_binary::{Binary, DebugInfo, FileAddress, Scopes, SourcePosition};
use tallyprof_profile::{
    ArcCount, BlockCount, BranchCount, Counts, Function, FunctionCount, FunctionId, JumpCount, LineCount, ProcessId,
};
use tallyprof_rewrite::{BlockRun, FunctionRun};

/// The calls from one instruction to one function.
#[derive(Clone, Debug)]
pub struct ArcRun {
    pub site: FileAddress,
    /// `None` for code that no file holds.
    pub callee: Option<(Arc<Binary>, FileAddress)>,
    pub calls: u64,
    pub tail: bool,
}

/// What can be worked out for one function without the profile, and so on any thread.
struct Prepared<'a> {
    /// That of its symbol.
    entry: u64,
    calls: u64,
    /// `None` where an earlier process has named it.
    function: Option<Function>,
    /// Its bare name, and where it is defined.
    definition: Option<(Box<str>, Option<SourcePosition>)>,
    lines: Vec<LineRun>,
    copies: Option<(&'a Scopes, Vec<CopyRun>)>,
    branch_positions: Vec<Option<SourcePosition>>,
    jumps: Vec<PlacedJump>,
}

fn prepare<'a>(named: &Named, binary: &'a Binary, info: Option<&'a DebugInfo>, run: &'a FunctionRun) -> Prepared<'a> {
    let (mut lines, mut copies) = (Vec::new(), None);
    if let Some(code) = info.and_then(|info| Code::new(binary, info, run)) {
        let loops = Loops::new(&code);
        let runs = count_copies(&code, &loops);
        lines = count_lines(&code, &loops, &runs);
        copies = code.scopes.map(|scopes| (scopes, runs));
    }
    let entry = entry_of(binary, FileAddress(run.entry));
    Prepared {
        entry,
        calls: if is_cold(binary, FileAddress(run.entry)) { 0 } else { run.calls },
        function: (!named.functions.contains_key(&entry)).then(|| describe(binary, FileAddress(run.entry))),
        definition: info.zip(copies.as_ref()).and_then(|(info, (scopes, _))| {
            Some((info.bare_name(scopes.function)?, info.declared_at(scopes.function)))
        }),
        lines,
        copies,
        branch_positions: run.branches.iter().map(|branch| info?.position_at(FileAddress(branch.address))).collect(),
        jumps: place_jumps(info, run),
    }
}

impl Namer {
    /// Adds the functions of `binary` that ran in `process`, with their blocks, branches, jumps and lines. All the counts and
    /// arcs of one process must come before those of the next.
    pub fn counts(&mut self, process: ProcessId, binary: &Arc<Binary>, runs: &[FunctionRun]) {
        let index = self.index_of(binary);
        self.binaries[index].wants_lines = true;
        let info = runs.first().and_then(|_| binary.debug_info());
        let prepared = map_in_parallel(runs, |run| prepare(&self.binaries[index], binary, info, run));
        let inlined =
            prepared.iter().flat_map(|it| &it.copies).flat_map(|(scopes, runs)| copies::functions_of(scopes, runs));
        self.name_inlined(inlined.filter_map(|id| Some((index, id, info?))));
        let mut rows = std::mem::take(self.counts_of(process));
        rows.blocks.reserve(runs.iter().map(|run| run.blocks.len()).sum());
        rows.branches.reserve(runs.iter().map(|run| run.branches.len()).sum());
        rows.lines.reserve(prepared.iter().map(|prepared| prepared.lines.len()).sum());
        for (run, Prepared { entry, calls, function, definition, lines, copies, branch_positions, jumps }) in
            runs.iter().zip(prepared)
        {
            let function = self.function_in(index, entry, || function.unwrap_or_default());
            let instructions = self.add_blocks(&mut rows, binary, function, run);
            self.binaries[index].weight.0 += instructions.unwrap_or(0);
            let ran = self.binaries[index].instructions.entry(entry).or_default();
            ran.own += instructions.unwrap_or(0) as f64;
            ran.added += run.added_steps as f64;
            ran.in_lookups += run.lookup_instructions as f64;
            ran.calls += calls as f64;
            rows.functions.push(FunctionCount { function, calls, instructions });
            for (branch, position) in run.branches.iter().zip(branch_positions) {
                let (address, taken, not_taken) = (branch.address, branch.taken, branch.not_taken);
                rows.branches.push(BranchCount {
                    function,
                    address,
                    source: self.line_in(index, position),
                    taken,
                    not_taken,
                });
            }
            rows.jumps.extend(jumps.into_iter().map(|PlacedJump { jump, from, to }| JumpCount {
                function,
                address: jump.address,
                target: jump.target,
                source: self.line_in(index, from),
                target_source: self.line_in(index, to),
                count: jump.count,
            }));
            rows.lines.extend(lines.into_iter().filter_map(
                |LineRun { position, count, instructions, doubt, of_closure }| {
                    let source = self.line_in(index, Some(position))?;
                    Some(LineCount { function, source, count, instructions, doubt, of_closure })
                },
            ));
            if let Some((scopes, runs)) = copies {
                self.add_copies(index, function, scopes, &runs, &mut rows.copies);
            }
            if let Some((name, position)) = definition {
                let source = self.line_in(index, position);
                self.traces.definitions.insert(function, (name, source));
            }
        }
        sum_repeated_functions(&mut rows.functions);
        *self.counts_of(process) = rows;
    }

    /// Adds the calls that `process` made from `binary`. A jump into a cold part is no call, and is left out.
    pub fn arcs(&mut self, process: ProcessId, binary: &Arc<Binary>, arcs: &[ArcRun]) {
        let index = self.index_of(binary);
        let info = arcs.first().and_then(|_| self.debug_info(index, binary));
        let located = map_in_parallel(arcs, |arc| {
            let callee = arc.callee.as_ref().map(|(module, address)| (entry_of(module, *address), module, *address));
            let is_call = !callee.is_some_and(|(_, module, address)| arc.tail && is_cold(module, address));
            let position = info.and_then(|info| info.position_at(arc.site));
            is_call.then(|| (entry_of(binary, arc.site), callee.map_or(0, |(entry, ..)| entry), position))
        });
        self.counts_of(process).arcs.reserve(arcs.len());
        for (&ArcRun { site, ref callee, calls, tail }, located) in arcs.iter().zip(located) {
            let Some((caller_entry, callee_entry, position)) = located else { continue };
            let callee = match callee {
                Some((module, address)) => {
                    let index = self.index_of(module);
                    self.function_in(index, callee_entry, || describe(module, *address))
                }
                None => {
                    let frame = self.frames(&[crate::Spot::Jit(None)])[0][0];
                    self.profile[frame].function
                }
            };
            let caller = self.function_in(index, caller_entry, || describe(binary, site));
            let (source, copy) = (self.line_in(index, position), info.and_then(|it| self.copy_at(index, it, site)));
            let arc = ArcCount { caller, callee, address: Some(site.0), source, calls, tail, copy };
            self.counts_of(process).arcs.push(arc);
        }
    }

    /// Gives `process` the counts of an earlier one.
    pub fn repeat_counts(&mut self, process: ProcessId, earlier: ProcessId) {
        self.close_counts();
        self.profile.counts.repeat(process, earlier);
    }

    fn counts_of(&mut self, process: ProcessId) -> &mut Counts {
        if self.open_counts.as_ref().is_some_and(|(open, _)| *open != process) {
            self.close_counts();
        }
        &mut self.open_counts.get_or_insert_with(|| (process, Counts::default())).1
    }

    /// Says that the process which was counted last has all its counts.
    pub fn close_counts(&mut self) {
        if let Some((process, mut counts)) = self.open_counts.take() {
            self.doubt_removed_calls(&mut counts);
            self.profile.counts.add(process, counts);
        }
    }

    /// Gives the instructions executed, where blocks were counted.
    fn add_blocks(
        &mut self,
        rows: &mut Counts,
        binary: &Arc<Binary>,
        function: FunctionId,
        run: &FunctionRun,
    ) -> Option<u64> {
        let mut executed = 0_u64;
        let mut end = run.entry;
        let own = binary.symbols().at(FileAddress(run.entry)).map_or(0..0, |symbol| symbol.range());
        for block in &run.blocks {
            if block.address != end && !own.contains(&block.address) {
                self.attach_cold_part(binary, FileAddress(block.address), FileAddress(run.entry));
            }
            let BlockRun { address, size, instructions, count } = *block;
            rows.blocks.push(BlockCount { function, address, size, instructions, count });
            executed = executed.saturating_add(count.saturating_mul(instructions.into()));
            end = block.end();
        }
        (!run.blocks.is_empty()).then_some(executed)
    }
}

fn is_cold(binary: &Binary, address: FileAddress) -> bool {
    binary.symbols().at(address).is_some_and(|symbol| !symbol.range().contains(&address.0))
}

/// The rewriter may see several functions where there is one symbol.
fn sum_repeated_functions(rows: &mut Vec<FunctionCount>) {
    rows.sort_by_key(|row| row.function);
    rows.dedup_by(|row, kept| {
        if row.function == kept.function {
            kept.calls = kept.calls.saturating_add(row.calls);
            kept.instructions = kept.instructions.zip(row.instructions).map(|(a, b)| a.saturating_add(b));
        }
        row.function == kept.function
    });
}

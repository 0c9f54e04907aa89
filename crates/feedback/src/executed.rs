//! What ran in one module, summed over all processes and runs, beside its instructions.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_binary::{Binary, FileAddress, FunctionSymbol};
use tallyprof_profile::{BlockCount, FunctionId, ModuleId, Profile};

pub struct Executed<'a> {
    pub binary: &'a Binary,
    /// By their entries.
    pub(crate) functions: BTreeMap<u64, ExecutedFunction>,
    /// How often each conditional jump was taken, and not taken.
    pub(crate) branches: FxHashMap<u64, [u64; 2]>,
    /// For each indirect jump, how often it led to each place in its function.
    pub(crate) arms: FxHashMap<u64, BTreeMap<u64, u64>>,
    /// For each call or tail jump, how often it reached each entry; `None` for those of other modules.
    pub(crate) callees: FxHashMap<u64, BTreeMap<Option<u64>, u64>>,
}

#[derive(Default)]
pub(crate) struct ExecutedFunction {
    pub calls: u64,
    blocks: Vec<BlockCount>,
}

impl<'a> Executed<'a> {
    /// `binary` is the build that `module` stands for. A valid profile's counts of one kind add up without overflow.
    pub fn new(profile: &Profile, module: ModuleId, binary: &'a Binary) -> Self {
        let is_own = |function: FunctionId| profile[function].module == Some(module);
        let entry_of = |function: FunctionId| profile[function].address.filter(|_| is_own(function));
        let (functions, branches, arms, callees) = Default::default();
        let mut executed = Self { binary, functions, branches, arms, callees };
        for block in profile.all_rows(|counts| &counts.blocks) {
            if let Some(entry) = entry_of(block.function) {
                executed.functions.entry(entry).or_default().blocks.push(*block);
            }
        }
        // A run that counted only calls would give a function more entries than its first block has.
        let mut has_blocks = vec![false; profile.processes.len()];
        for (process, mut blocks) in profile.rows_by_process(|counts| &counts.blocks) {
            has_blocks[process.index()] = blocks.any(|block| is_own(block.function));
        }
        for row in profile.all_rows(|counts| &counts.functions).filter(|row| row.instructions.is_some()) {
            if let Some(function) = entry_of(row.function).and_then(|entry| executed.functions.get_mut(&entry)) {
                function.calls += row.calls;
            }
        }
        for (_, arcs) in profile.rows_by_process(|counts| &counts.arcs).filter(|(id, _)| has_blocks[id.index()]) {
            for arc in arcs.filter(|arc| is_own(arc.caller) && arc.calls > 0) {
                let Some(site) = arc.address else { continue };
                *executed.callees.entry(site).or_default().entry(entry_of(arc.callee)).or_default() += arc.calls;
            }
        }
        for branch in profile.all_rows(|counts| &counts.branches).filter(|branch| is_own(branch.function)) {
            let [taken, not_taken] = executed.branches.entry(branch.address).or_default();
            (*taken, *not_taken) = (*taken + branch.taken, *not_taken + branch.not_taken);
        }
        for jump in profile.all_rows(|counts| &counts.jumps).filter(|jump| is_own(jump.function)) {
            *executed.arms.entry(jump.address).or_default().entry(jump.target).or_default() += jump.count;
        }
        executed
    }

    /// In address order, each with its count. Those that never ran are among them.
    pub(crate) fn instructions(&self, function: &ExecutedFunction) -> Vec<(Instruction, u64)> {
        let mut instructions = Vec::new();
        let blocks = function.blocks.iter().map(|it| (it.address..it.address + u64::from(it.size), it.count));
        // Padding that nothing reaches is in no block.
        let symbol = function.blocks.first().and_then(|block| self.binary.symbols().at(FileAddress(block.address)));
        let whole = symbol.into_iter().flat_map(FunctionSymbol::ranges).map(|range| (range, 0));
        for (range, count) in blocks.chain(whole) {
            let bytes = self.binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
            let decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
            instructions.extend(decoder.into_iter().map(|instruction| (instruction, count)));
        }
        // A process that died in the middle of a block has it in pieces, where the others have it whole.
        instructions.sort_by_key(|(instruction, _)| instruction.ip());
        instructions.dedup_by(|(instruction, count), (kept, sum)| {
            let is_same = instruction.ip() == kept.ip();
            *sum = sum.saturating_add(if is_same { *count } else { 0 });
            is_same
        });
        instructions
    }
}

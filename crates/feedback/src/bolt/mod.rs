//! BOLT's `.fdata`: how often each jump and call went from one place to another.

mod names;
mod tables;

use crate::executed::ExecutedFunction;
use crate::{Executed, Scale};
use iced_x86::{FlowControl, Instruction};
use names::Names;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};
use tables::Tables;
use tallyprof_binary::FileAddress;

/// BOLT multiplies counts by the sizes of blocks, in 64 bits.
const LARGEST_SUM: u64 = 1 << 48;

pub struct BranchProfile {
    /// By source and target. `None` is outside the module.
    edges: BTreeMap<(Option<u64>, Option<u64>), u128>,
    names: Names,
    pub functions: usize,
    pub scale: Scale,
    /// Whether an indirect jump ran of which the recording has no target, as in a file of version 1.
    pub lacks_arms: bool,
}

impl BranchProfile {
    /// `None` if the binary has no symbols.
    pub fn new(executed: &Executed) -> Option<Self> {
        let names = Some(Names::of(executed.binary)).filter(|names| !names.is_empty())?;
        let functions = executed.functions.keys().filter(|&&entry| names.place(entry).is_some()).count();
        let mut edges = Edges { executed, counts: BTreeMap::new(), entered: FxHashMap::default(), lacks_arms: false };
        let facts = executed.binary.code_facts();
        let tables = Tables::of(executed.binary, &facts);
        for (&entry, function) in &executed.functions {
            edges.add_function(entry, function, &tables, &facts.landing_pads);
        }
        for (entry, function) in &executed.functions {
            let from_within = edges.entered.get(entry).copied().unwrap_or(0);
            edges.add(None, Some(*entry), function.calls.saturating_sub(from_within));
        }
        let Edges { counts, lacks_arms, .. } = edges;
        let scale = Scale::to_fit(counts.values().sum(), LARGEST_SUM);
        Some(Self { edges: counts, names, functions, scale, lacks_arms: lacks_arms && executed.arms.is_empty() })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let place = |address: Option<u64>| self.names.place(address?);
        let text = |place: Option<(&str, u64)>| match place {
            Some((name, offset)) => format!("1 {name} {offset:x}"),
            None => "0 [unknown] 0".into(),
        };
        for (&(from, to), &count) in &self.edges {
            let (from, to) = (place(from), place(to));
            if from.or(to).is_some() {
                // The 0 is for mispredictions, which counting does not see.
                writeln!(out, "{} {} 0 {}", text(from), text(to), self.scale.apply(count))?;
            }
        }
        Ok(())
    }
}

struct Edges<'a> {
    executed: &'a Executed<'a>,
    counts: BTreeMap<(Option<u64>, Option<u64>), u128>,
    /// The calls of each function that an edge already stands for.
    entered: FxHashMap<u64, u64>,
    lacks_arms: bool,
}

impl Edges<'_> {
    fn add(&mut self, from: Option<u64>, to: Option<u64>, count: u64) {
        if count > 0 {
            *self.counts.entry((from, to)).or_default() += u128::from(count);
        }
    }

    fn add_function(&mut self, entry: u64, function: &ExecutedFunction, tables: &Tables, landing_pads: &[u64]) {
        let executed = self.executed;
        let instructions = executed.instructions(function);
        // Where jumps may lead, and how often they did.
        let mut arrived: FxHashMap<u64, u64> = tables.targets(&instructions).into_iter().map(|to| (to, 0)).collect();
        let leaves = |to: u64| to != entry && executed.functions.contains_key(&to);
        let is_followed = tables::are_followed(&instructions, |jump| self.executed.arms.contains_key(&jump));
        for (instruction, count) in &instructions {
            let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            for (to, count) in self.ways_out(instruction, *count) {
                // BOLT leaves a function that it cannot follow as it is, and ignores its direct calls. Like BOLT's own
                // instrumentation, this leaves them to be counted among the calls from outside.
                if !is_followed && instruction.near_branch_target() != 0 && to.is_some_and(leaves) {
                    continue;
                }
                self.add(Some(instruction.ip()), to, count);
                let Some(to) = to else { continue };
                // A plain jump to the function's own entry is a loop, and no call.
                let is_loop = to == entry && !is_call && instruction.flow_control() != FlowControl::IndirectBranch;
                let is_entry = self.executed.functions.contains_key(&to) && !is_loop;
                let sum = if is_entry { self.entered.entry(to) } else { arrived.entry(to) }.or_default();
                *sum = sum.saturating_add(count);
            }
        }
        // BOLT drops a function's profile for one edge into the middle of a block, so only a place that a jump or an
        // exception may lead to gets an edge from the instruction before it.
        for pair in instructions.windows(2) {
            let [(before, count_before), (first, count)] = [pair[0], pair[1]];
            let (jumped, is_pad) = (arrived.get(&first.ip()), landing_pads.binary_search(&first.ip()).is_ok());
            if jumped.is_none() && !is_pad {
                continue;
            }
            let unexplained = count.saturating_sub(jumped.copied().unwrap_or(0));
            let fell_in = match before.flow_control() {
                _ if before.next_ip() != first.ip() => 0,
                FlowControl::Next => count_before.min(unexplained),
                FlowControl::Call | FlowControl::IndirectCall if !is_pad => count_before.min(unexplained),
                _ => 0,
            };
            self.add(Some(self.last_piece(&before)), Some(first.ip()), fell_in);
            if is_pad {
                self.add(None, Some(first.ip()), unexplained - fell_in);
            }
        }
    }

    /// LLVM takes a `lock` prefix for an instruction of its own.
    fn last_piece(&self, instruction: &Instruction) -> u64 {
        const LOCK: &[u8] = &[0xf0];
        instruction.ip() + u64::from(self.executed.binary.bytes_at(FileAddress(instruction.ip()), 1) == Some(LOCK))
    }

    /// Those of a jump or a call.
    fn ways_out(&mut self, instruction: &Instruction, count: u64) -> Vec<(Option<u64>, u64)> {
        let (address, target) =
            (instruction.ip(), Some(instruction.near_branch_target()).filter(|&target| target != 0));
        match instruction.flow_control() {
            FlowControl::Call | FlowControl::UnconditionalBranch if target.is_some() => vec![(target, count)],
            FlowControl::ConditionalBranch => {
                let [taken, not_taken] = self.executed.branches.get(&address).copied().unwrap_or_default();
                vec![(target, taken), (Some(instruction.next_ip()), not_taken)]
            }
            flow @ (FlowControl::IndirectCall | FlowControl::IndirectBranch) => {
                let arms =
                    self.executed.arms.get(&address).into_iter().flatten().map(|(&to, &count)| (Some(to), count));
                let callees =
                    self.executed.callees.get(&address).into_iter().flatten().map(|(&to, &count)| (to, count));
                let ways: Vec<_> = arms.chain(callees).collect();
                self.lacks_arms |= flow == FlowControl::IndirectBranch && count > 0 && ways.is_empty();
                ways
            }
            _ => Vec::new(),
        }
    }
}

//! Machine code under its source lines, with counts, samples and the names of what it calls.

use super::listing::{NEVER, arm_notes};
use super::sources::Sources;
use super::total_cell;
use crate::counts;
use crate::numbers::counted;
use crate::page::{Page, full_name, line_label, warnings};
use crate::table::{BOLD, CYAN, Cell, Column, DIM, PLAIN, RED, Table};
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::measure::Amount;
use tallyprof_analysis::walk::{self, Inclusive, frame_of};
use tallyprof_profile::{CodeBytes, Completeness, Count, FunctionId, Profile, SourceLine, StackId, is_system_source};

/// An indirect call can reach hundreds of functions.
const TARGETS_SHOWN: usize = 4;

/// One instruction or, where the function's bytes are not at hand, one block or sampled address.
#[derive(Default)]
struct Instruction {
    address: u64,
    size: u64,
    text: Option<String>,
    source: Option<SourceLine>,
    count: Count,
    self_time: Amount,
    total_time: Amount,
    /// Taken and not taken.
    branch: Option<[Count; 2]>,
    /// Names of the functions that it reaches, with their calls where it was counted.
    targets: Vec<(String, Count)>,
    /// Where it jumped within the function, the most taken first.
    arms: Vec<(u64, Count)>,
}

/// What was measured in one function, by address.
#[derive(Default)]
struct Measured {
    /// The end and the count of each block.
    blocks: BTreeMap<u64, (u64, u64)>,
    branches: BTreeMap<u64, [u64; 2]>,
    arcs: BTreeMap<(u64, FunctionId), u64>,
    /// By the jump and its target.
    jumps: BTreeMap<(u64, u64), u64>,
    self_times: BTreeMap<u64, Amount>,
    total_times: BTreeMap<u64, Amount>,
}

pub struct Disassembly<'a> {
    profile: &'a Profile,
    flat: &'a Flat,
    functions: Vec<(FunctionId, Vec<Instruction>)>,
}

impl<'a> Disassembly<'a> {
    /// `name_at` names the function at an address of another's module, for the calls that have no counted arc.
    pub fn new(
        profile: &'a Profile,
        flat: &'a Flat,
        functions: &[FunctionId],
        name_at: impl Fn(FunctionId, u64) -> Option<String>,
    ) -> Self {
        let (mut measured, completeness) = (measure(profile, functions), Completeness::of(profile));
        let functions = functions.iter().map(|&function| {
            let measured = measured.remove(&function).unwrap_or_default();
            let code = &profile[function].code;
            let decoded = code.iter().flat_map(|part| decode(part, code, &|target| name_at(function, target)));
            let mut instructions: Vec<_> = if code.is_empty() { measured.stand_ins() } else { decoded.collect() };

            instructions
                .iter_mut()
                .for_each(|instruction| measured.fill(profile, &completeness, function, instruction));
            (function, instructions)
        });
        Self { profile, flat, functions: functions.collect() }
    }

    pub fn text(&self, sources: &Sources, hint: Option<&str>, width: usize) -> String {
        let (profile, measure) = (self.profile, self.flat.measure.as_ref());
        let mut page = Page::with_heading(profile, measure, self.flat.instructions, width);
        let mut notes = BTreeSet::new();
        for (function, instructions) in &self.functions {
            let mut table = Table::new([
                Column::number("self"),
                Column::number("total").optional(1),
                Column::number("count"),
                Column::number("address"),
                Column::text("").at_least(40),
            ]);
            let aside = |text: Cell| [Cell::default(), Cell::default(), Cell::default(), Cell::default(), text];
            let mut last_line = None;
            for instruction in instructions {
                if let Some(line) = instruction.source.filter(|&line| last_line.replace(line) != Some(line)) {
                    let source = sources.read(profile, &profile[line.file].path);
                    let is_own = !is_system_source(&source.path);
                    notes.extend(source.warning().filter(|_| is_own));
                    let text = source.line(line.line).unwrap_or_default();
                    let label = format!("{}{}", line_label(profile, line), if text.is_empty() { "" } else { "  " });
                    table.row(aside(Cell::new(text.trim(), BOLD).before(label)));
                }
                let (text, asides) = instruction.describe();
                table.row([
                    page.share_or_amount(measure, instruction.self_time),
                    total_cell(&mut page, measure, instruction.self_time, instruction.total_time),
                    if instruction.count == Count::Exact(0) {
                        Cell::new(NEVER, RED)
                    } else {
                        counts::in_full(instruction.count).into()
                    },
                    Cell::new(format!("{:x}", instruction.address), DIM),
                    Cell::new(text, if instruction.count == Count::Exact(0) { DIM } else { PLAIN }).before("  "),
                ]);
                asides.iter().for_each(|note| table.row(aside(Cell::new(format!("    ↳ {note}"), CYAN))));
            }
            page.gap();
            page.line(BOLD, &crate::text::cut_name(&full_name(&profile[*function]), width));
            page.table(&table);
        }
        let keys: Vec<&str> = ["A sample often lands just after the instruction that was slow."]
            .into_iter()
            .filter(|_| measure.is_some())
            .chain(hint)
            .collect();
        page.finish(&keys, &warnings(profile).into_iter().chain(notes).collect::<Vec<_>>())
    }

    pub fn json(&self) -> Value {
        let (profile, measure) = (self.profile, self.flat.measure);
        let instruction = |row: &Instruction| {
            let target = |(name, calls): &(String, Count)| {
                let mut target = json!({"name": name});
                counts::set_json(&mut target, "calls", *calls);
                target
            };
            let arm = |&(address, count): &(u64, Count)| {
                let mut arm = json!({"address": address});
                counts::set_json(&mut arm, "count", count);
                arm
            };
            let mut object = json!({"address": row.address, "size": row.size, "text": row.text,
                   "file": row.source.map(|source| profile[source.file].path.text()),
                   "line": row.source.map(|source| source.line),
                   "self": measure.map(|_| row.self_time.weight),
                   "total": profile.metric().map(|_| row.total_time.weight),
                   "arms": row.arms.iter().map(arm).collect::<Value>(),
                   "targets": row.targets.iter().map(target).collect::<Value>()});
            let [taken, not_taken] = row.branch.unwrap_or_default();
            for (field, count) in [("count", row.count), ("taken", taken), ("not_taken", not_taken)] {
                counts::set_json(&mut object, field, count);
            }
            object
        };
        let functions = self.functions.iter().map(|(function, instructions)| {
            json!({"name": profile[*function].name, "instructions": instructions.iter().map(instruction).collect::<Value>()})
        });
        let unit = measure.map(|measure| measure.unit.name());
        json!({"unit": unit, "warnings": warnings(profile), "functions": functions.collect::<Value>()})
    }
}

impl Instruction {
    /// Its own row, and the notes below it.
    fn describe(&self) -> (String, Vec<String>) {
        let mut text = self.text.clone().unwrap_or_else(|| format!("({})", counted(self.size, "byte")));
        let ways =
            self.branch.filter(|ways| ways.iter().any(|way| way.seen() > 0)).map(|ways| ways.map(counts::in_words));
        let mut notes = Vec::from_iter(ways.map(|[taken, not]| format!("taken {taken}, not taken {not}")));
        notes.extend(arm_notes(self.arms.iter().map(|&(target, count)| (format!("{target:x}"), count)).collect()));
        match &self.targets[..] {
            [(name, _)] if self.arms.is_empty() => text += &format!(" <{name}>"),
            targets => {
                let shown = targets.iter().take(TARGETS_SHOWN);
                notes.extend(shown.map(|(name, calls)| format!("{} to {name}", counts::in_words(*calls))));
                let left_out = targets.len().saturating_sub(TARGETS_SHOWN);
                notes.extend((left_out > 0).then(|| counted(left_out as u64, "rarer target")));
            }
        }
        (text, notes)
    }
}

/// Only x86-64 code is ever put in a profile.
fn decode(part: &CodeBytes, whole: &[CodeBytes], name_at: &dyn Fn(u64) -> Option<String>) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(7);
    let is_inside = |target: u64| whole.iter().any(|part| target.wrapping_sub(part.address) < part.bytes.len() as u64);
    let decoder = Decoder::with_ip(64, &part.bytes, part.address, DecoderOptions::NONE);
    let instructions = decoder.into_iter().map(|decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64());
        let name = target.filter(|&target| decoded.is_call_near() || !is_inside(target)).and_then(name_at);
        let lines_before = part.lines.partition_point(|&(address, _)| address <= decoded.ip());
        Instruction {
            address: decoded.ip(),
            size: decoded.len() as u64,
            text: Some(text),
            source: part.lines[..lines_before].last().and_then(|&(_, line)| line),
            targets: name.map(|name| (name, Count::Unknown)).into_iter().collect(),
            ..Instruction::default()
        }
    });
    instructions.collect()
}

fn measure(profile: &Profile, functions: &[FunctionId]) -> BTreeMap<FunctionId, Measured> {
    let mut all: BTreeMap<FunctionId, Measured> = functions.iter().map(|&id| (id, Measured::default())).collect();
    let mut note = |function: FunctionId, add: &dyn Fn(&mut Measured)| all.get_mut(&function).into_iter().for_each(add);
    for row in profile.rows(|counts| &counts.blocks) {
        note(row.function, &|to| {
            to.blocks.entry(row.address).or_insert((row.address + u64::from(row.size), 0)).1 += row.count
        });
    }
    for row in profile.rows(|counts| &counts.branches) {
        note(row.function, &|to| {
            let ways = to.branches.entry(row.address).or_default();
            *ways = [ways[0] + row.taken, ways[1] + row.not_taken];
        });
    }
    for row in profile.rows(|counts| &counts.jumps) {
        note(row.function, &|to| *to.jumps.entry((row.address, row.target)).or_default() += row.count);
    }
    for (row, address) in profile.rows(|counts| &counts.arcs).filter_map(|row| Some((row, row.address?))) {
        note(row.caller, &|to| *to.arcs.entry((address, row.callee)).or_default() += row.calls);
    }
    let holders = walk::holders(profile);
    let place =
        |stack: StackId| Some(frame_of(profile, stack)).and_then(|frame| Some((frame.function, frame.address?)));
    for sample in profile.samples() {
        if let Some((function, address)) = holders[sample.stack.index()].and_then(place) {
            note(function, &|to| *to.self_times.entry(address).or_default() += sample.into());
        }
    }
    for row in profile.times.iter().flat_map(|times| &times.places) {
        note(row.function, &|to| to.self_times.entry(row.address).or_default().weight += row.time);
    }
    for ((function, address), total) in Inclusive::new(profile).sum_by(place) {
        note(function, &|to| *to.total_times.entry(address).or_default() += total);
    }
    all
}

impl Measured {
    fn block_at(&self, address: u64) -> Option<u64> {
        self.blocks.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, &(_, count))| count)
    }

    /// A row for each block, and for each address outside them that has time or calls.
    fn stand_ins(&self) -> Vec<Instruction> {
        let others = self.total_times.keys().chain(self.self_times.keys()).chain(self.arcs.keys().map(|key| &key.0));
        let others = others.filter(|&&address| self.block_at(address).is_none()).map(|&address| (address, 1));
        let sizes: BTreeMap<u64, u64> =
            self.blocks.iter().map(|(&start, &(end, _))| (start, end - start)).chain(others).collect();
        sizes.into_iter().map(|(address, size)| Instruction { address, size, ..Instruction::default() }).collect()
    }

    fn fill(
        &self,
        profile: &Profile,
        completeness: &Completeness,
        function: FunctionId,
        instruction: &mut Instruction,
    ) {
        let count = |seen| completeness.detailed_count(function, seen);
        let (start, end) = (instruction.address, instruction.address.saturating_add(instruction.size));
        instruction.count = self.block_at(start).map(count).unwrap_or_default();
        instruction.branch = self.branches.range(start..end).next().map(|(_, ways)| ways.map(count));
        self.self_times.range(start..end).for_each(|(_, time)| instruction.self_time += *time);
        self.total_times.range(start..end).for_each(|(_, time)| instruction.total_time += *time);
        let jumps = self.jumps.range((start, 0)..(end, 0));
        instruction.arms = jumps.map(|(&(_, target), &seen)| (target, count(seen))).collect();
        instruction.arms.sort_by_key(|(_, count)| std::cmp::Reverse(count.seen()));
        let mut arcs: Vec<_> = self.arcs.range((start, FunctionId(0))..(end, FunctionId(0))).collect();
        arcs.sort_by_key(|(_, calls)| std::cmp::Reverse(**calls));
        if !arcs.is_empty() {
            instruction.targets = arcs
                .iter()
                .map(|((_, callee), calls)| (profile[*callee].name.clone(), completeness.arc_count(function, **calls)))
                .collect();
        }
    }
}

//! Holds a profile to a case's expectations, and to what is true of every profile.

use crate::directives::Directive;
use std::collections::HashMap;
use std::fmt::Debug;
use std::path::Path;
use tallyprof_profile::{Counting, Counts, FunctionId, Profile, SourceLine};

const SET_UP: [&str; 12] = [
    "also",
    "callgrind",
    "env",
    "flags",
    "library",
    "not-built",
    "object",
    "oracle",
    "record",
    "run",
    "self-counting",
    "status",
];
const NEED_BLOCKS: [&str; 5] = ["arms", "branch", "instructions", "line", "line-at"];

pub fn faults<'a>(
    profile: &Profile,
    source: &Path,
    directives: impl Iterator<Item = &'a Directive>,
    counts_lines: bool,
) -> Vec<String> {
    let checker = Checker { profile, file: source.file_name().and_then(|name| name.to_str()).expect("a file name") };
    let expectations: Vec<_> = directives.filter(|directive| !SET_UP.contains(&directive.verb.as_str())).collect();
    assert!(!expectations.is_empty(), "the case expects nothing of its profile");
    let mut faults = vec![];
    for directive in expectations.iter().filter(|each| counts_lines || !NEED_BLOCKS.contains(&each.verb.as_str())) {
        if let Err(found) = checker.check(directive) {
            faults.push(format!(
                "line {}: expected `{} {}`, found {found}",
                directive.line, directive.verb, directive.text
            ));
        }
    }
    profile.counts.each().for_each(|(_, counts)| checker.check_sums(&counts, &mut faults));
    faults
}

struct Checker<'a> {
    profile: &'a Profile,
    file: &'a str,
}

fn number(word: &str) -> u64 {
    word.replace('_', "").parse().unwrap_or_else(|_| panic!("{word:?} is not a count"))
}

fn numbers(words: &[&str]) -> Vec<u64> {
    sorted(words.iter().map(|word| number(word)))
}

fn sorted(values: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    values.sort_unstable();
    values
}

fn equal<T: PartialEq + Debug>(found: T, expected: T) -> Result<(), String> {
    if found == expected { Ok(()) } else { Err(format!("{found:?}")) }
}

impl Checker<'_> {
    fn check(&self, directive: &Directive) -> Result<(), String> {
        match (directive.verb.as_str(), &directive.words()[..]) {
            ("calls", [name, count]) => {
                self.was_counted(name)?;
                equal(self.calls(name).map(|row| row.1).sum(), number(count))
            }
            ("calls-by-function", [name, counts @ ..]) => {
                let mut totals = HashMap::new();
                self.calls(name).for_each(|(function, calls)| *totals.entry(function).or_insert(0) += calls);
                equal(sorted(totals.into_values()), numbers(counts))
            }
            ("calls-by-process", [name, counts @ ..]) => {
                equal(sorted(self.calls(name).map(|row| row.1).filter(|&calls| calls > 0)), numbers(counts))
            }
            ("instructions", [name, count]) => {
                let rows = self.rows(|counts| counts.functions).filter(|row| self.is(row.function, name));
                equal(rows.map(|row| row.instructions).sum(), Some(number(count)))
            }
            (verb @ ("arc" | "tail"), [caller, callee, count]) => {
                let arcs = self.rows(|counts| counts.arcs).filter(|arc| arc.tail || verb == "arc");
                let arcs = arcs.filter(|arc| self.is(arc.caller, caller) && self.is(arc.callee, callee));
                equal(arcs.map(|arc| arc.calls).sum(), number(count))
            }
            ("line", [count]) => equal(self.line_count(self.file, directive.line), Some(number(count))),
            ("line-at", [file, line, count]) => equal(self.line_count(file, number(line) as u32), Some(number(count))),
            ("branch", ways @ [_, _]) => {
                let here =
                    |source: Option<SourceLine>| source.is_some_and(|at| self.is_at(at, self.file, directive.line));
                let branches = self.rows(|counts| counts.branches).filter(|branch| here(branch.source));
                equal(sorted(branches.flat_map(|branch| [branch.taken, branch.not_taken])), numbers(ways))
            }
            ("arms", [name, counts @ ..]) => {
                let mut by_target = HashMap::new();
                let jumps = self.rows(|counts| counts.jumps).filter(|jump| self.is(jump.function, name));
                jumps.for_each(|jump| *by_target.entry(jump.target).or_insert(0) += jump.count);
                equal(sorted(by_target.into_values()), numbers(counts))
            }
            ("uncounted", [name]) => self.is_uncounted(name),
            ("absent", [name]) => equal(self.functions(name).map(|id| &self.profile[id].name).next(), None),
            ("module", [name, state @ ("counted" | "uncounted")]) => {
                let mut modules =
                    self.profile.modules.iter().filter(|module| module.path.base_name().starts_with(name));
                equal(modules.any(|module| module.counting != Counting::None), *state == "counted")
            }
            ("stack", names) => self.has_stack(names),
            _ => panic!("line {}: `{} {}` is not a directive", directive.line, directive.verb, directive.text),
        }
    }

    /// `NAME` or `NAME@MODULE`, where `NAME` is a symbol, an alias, or a demangled name with or without parameters.
    fn is(&self, id: FunctionId, pattern: &str) -> bool {
        let function = &self.profile[id];
        let (name, module) = pattern.split_once('@').unwrap_or((pattern, ""));
        let mut names = [&function.name].into_iter().chain(&function.symbol).chain(&function.aliases);
        names.any(|known| known.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('(')))
            && (module.is_empty() || function.module.is_some_and(|id| self.profile[id].path.base_name() == module))
    }

    fn functions(&self, pattern: &str) -> impl Iterator<Item = FunctionId> {
        (0..self.profile.functions.len()).map(FunctionId::from_index).filter(move |&id| self.is(id, pattern))
    }

    /// Those of each process apart.
    fn rows<T>(&self, table: fn(Counts) -> Vec<T>) -> impl Iterator<Item = T> {
        self.profile.counts.each().flat_map(move |(_, counts)| table(counts))
    }

    /// A row for each process.
    fn calls(&self, pattern: &str) -> impl Iterator<Item = (FunctionId, u64)> {
        let rows = self.rows(|counts| counts.functions).filter(move |row| self.is(row.function, pattern));
        rows.map(|row| (row.function, row.calls))
    }

    fn was_counted(&self, pattern: &str) -> Result<(), String> {
        let reason = self.functions(pattern).find_map(|id| self.profile[id].uncounted.as_ref());
        reason.map_or(Ok(()), |reason| Err(format!("it uncounted: {reason}")))
    }

    /// It is listed with a reason, and has no counts, not even zero.
    fn is_uncounted(&self, pattern: &str) -> Result<(), String> {
        equal(self.calls(pattern).map(|row| row.1).next(), None)?;
        if self.was_counted(pattern).is_ok() { Err("no reason for it".to_owned()) } else { Ok(()) }
    }

    fn is_at(&self, source: SourceLine, file: &str, line: u32) -> bool {
        source.line == line && self.profile[source.file].path.base_name() == file
    }

    fn line_count(&self, file: &str, line: u32) -> Option<u64> {
        let rows = self.rows(|counts| counts.lines).filter(|row| self.is_at(row.source, file, line));
        rows.map(|row| row.count).reduce(|a, b| a + b)
    }

    /// Some samples are in the last of `names`, and all of those have the others right above it.
    fn has_stack(&self, names: &[&str]) -> Result<(), String> {
        let mut seen = false;
        for sample in self.profile.samples().iter() {
            let all = self.profile.frames_of(sample.stack).map(|frame| frame.function);
            let stack: Vec<FunctionId> = all.filter(|&id| !self.profile[id].inlined).collect();
            if stack.first().is_some_and(|&innermost| self.is(innermost, names[names.len() - 1])) {
                seen = true;
                if stack.len() < names.len() || !names.iter().rev().zip(&stack).all(|(name, &id)| self.is(id, name)) {
                    return Err(format!(
                        "{:?}",
                        stack.iter().rev().map(|&id| &self.profile[id].name).collect::<Vec<_>>()
                    ));
                }
            }
        }
        if seen { Ok(()) } else { Err("no sample in it".to_owned()) }
    }

    fn check_sums(&self, counts: &Counts, faults: &mut Vec<String>) {
        let (mut in_blocks, mut over_arcs) = (HashMap::new(), HashMap::new());
        for block in &counts.blocks {
            *in_blocks.entry(block.function).or_insert(0) += u128::from(block.count) * u128::from(block.instructions);
        }
        counts.arcs.iter().for_each(|arc| *over_arcs.entry(arc.callee).or_insert(0) += u128::from(arc.calls));
        for row in &counts.functions {
            let name = &self.profile[row.function].name;
            let [blocks, arcs] = [&in_blocks, &over_arcs].map(|sums| sums.get(&row.function).copied().unwrap_or(0));
            if row.instructions.is_some_and(|instructions| u128::from(instructions) != blocks) {
                faults.push(format!("{name} has {:?} instructions, but {blocks} in its blocks", row.instructions));
            }
            if blocks > 1 << 48 {
                faults.push(format!("{name} has {blocks} instructions: a derived count went below zero"));
            }
            if arcs > u128::from(row.calls) {
                faults.push(format!("{name} has {} calls, but {arcs} over its arcs", row.calls));
            }
        }
    }
}

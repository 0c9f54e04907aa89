//! Which lines, regions, branches and functions ran, file by file.

mod lines;
mod machine;
mod regions;

use std::path::Path;
use tallyprof_profile::{Count, Counting, Position, Profile, RawPath};

/// What the figures were worked out from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// The compiler's regions of source, from .profraw files.
    Regions,
    /// Machine code and its line table, from a recording. A branch is a conditional jump.
    MachineCode,
}

pub struct Summary {
    pub basis: Basis,
    /// In order of path.
    pub files: Vec<FileCoverage>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fraction {
    pub covered: u64,
    pub total: u64,
}

/// With regions these follow llvm-cov: each function adds its own lines, so one that a closure shares counts twice,
/// and a generic function adds those of its best instance.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub lines: Fraction,
    /// Empty for [`Basis::MachineCode`].
    pub regions: Fraction,
    /// Each way of a condition is one.
    pub branches: Fraction,
    /// A generic function is one, and is covered if any instance ran.
    pub functions: Fraction,
}

/// The lists sum over all instances, and are in source order.
#[derive(Clone, Debug, Default)]
pub struct FileCoverage {
    pub path: RawPath,
    /// Some of its code was counted for only a part of what ran. Its figures are lower bounds, and a 0 is unknown.
    pub is_partial: bool,
    pub totals: Totals,
    pub lines: Vec<LineRun>,
    pub regions: Vec<RegionCount>,
    pub branches: Vec<Branch>,
    pub functions: Vec<FunctionCoverage>,
}

/// Consecutive lines of code with one count. Both ends are part of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineRun {
    pub first: u32,
    pub last: u32,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegionCount {
    pub start: Position,
    pub end: Position,
    pub count: u64,
}

/// A condition within a macro stands where the macro is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Branch {
    pub line: u32,
    pub column: Option<u32>,
    /// True and false, or taken and not taken. `None` for a way that the compiler ruled out.
    pub outcomes: [Option<u64>; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionCoverage {
    /// Without generic arguments where there are several instances.
    pub name: String,
    /// Of its first instance.
    pub symbol: Option<String>,
    pub line: u32,
    /// Those of inlined copies are not among them.
    pub calls: u64,
    /// Whether it ran inlined, or only in a part that the compiler split off, with no call of its own.
    pub ran_uncalled: bool,
    pub instances: Fraction,
}

/// An instance's name, symbol and calls. The calls are `None` where it ran without any.
type NamedCalls<'a> = (&'a str, Option<&'a str>, Option<u64>);

impl Summary {
    /// Of the files that `keep` accepts. A profile with both bases goes by its regions; one with neither has none.
    ///
    /// For a recording, [`tallyprof_profile::Coverage::unreached`] must have been filled in.
    pub fn of(profile: &Profile, keep: impl Fn(&Path) -> bool) -> Option<Self> {
        let basis = Basis::of(profile)?;
        let kept: Vec<bool> = profile.files.iter().map(|file| keep(file.path.as_path())).collect();
        let mut files = match basis {
            Basis::Regions => regions::files(profile, &kept),
            Basis::MachineCode => machine::files(profile, &kept),
        };
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Some(Self::of_files(basis, files))
    }

    fn of_files(basis: Basis, files: Vec<FileCoverage>) -> Self {
        let mut totals = Totals::default();
        files.iter().for_each(|file| totals.join(&file.totals, |sum, part| sum + part));
        Self { basis, files, totals }
    }

    /// Whether the totals are lower bounds.
    pub fn is_partial(&self) -> bool {
        self.files.iter().any(|file| file.is_partial)
    }

    /// For the formats that cannot tell a line that did not run from one of which that is unknown.
    pub fn without_partial_files(&self) -> Self {
        Self::of_files(self.basis, self.files.iter().filter(|file| !file.is_partial).cloned().collect())
    }
}

impl Basis {
    pub fn of(profile: &Profile) -> Option<Self> {
        if !profile.coverage.functions.is_empty() {
            return Some(Self::Regions);
        }
        profile.modules.iter().any(|module| module.counting == Counting::Lines).then_some(Self::MachineCode)
    }
}

impl Fraction {
    pub fn of(counts: impl IntoIterator<Item = u64>) -> Self {
        let mut fraction = Self::default();
        counts.into_iter().for_each(|count| fraction.add(count, 1));
        fraction
    }

    pub fn of_lines(runs: &[LineRun]) -> Self {
        let mut fraction = Self::default();
        runs.iter().for_each(|run| fraction.add(run.count, u64::from(run.last - run.first) + 1));
        fraction
    }

    pub fn of_branches(branches: &[Branch]) -> Self {
        Self::of(branches.iter().flat_map(|branch| branch.outcomes).flatten())
    }

    /// `None` where there is nothing to cover.
    pub fn percent(self) -> Option<f64> {
        (self.total > 0).then(|| 100.0 * self.covered as f64 / self.total as f64)
    }

    fn add(&mut self, count: u64, items: u64) {
        self.total += items;
        self.covered += if count > 0 { items } else { 0 };
    }
}

impl Totals {
    fn join(&mut self, other: &Self, by: fn(u64, u64) -> u64) {
        let own = [&mut self.lines, &mut self.regions, &mut self.branches, &mut self.functions];
        for (own, other) in own.into_iter().zip([other.lines, other.regions, other.branches, other.functions]) {
            *own = Fraction { covered: by(own.covered, other.covered), total: by(own.total, other.total) };
        }
    }
}

impl FileCoverage {
    /// What is known of one of its figures.
    pub fn count(&self, seen: u64) -> Count {
        Count::new(seen, !self.is_partial)
    }

    /// Each line of code, with its count.
    pub fn line_counts(&self) -> impl Iterator<Item = (u32, u64)> {
        self.lines.iter().flat_map(|run| (run.first..=run.last).map(|line| (line, run.count)))
    }

    /// The first and last of each stretch of lines that never ran.
    pub fn missed_lines(&self) -> impl Iterator<Item = (u32, u32)> {
        self.lines.iter().filter(|run| run.count == 0 && !self.is_partial).map(|run| (run.first, run.last))
    }

    pub fn missed_functions(&self) -> impl Iterator<Item = &FunctionCoverage> {
        self.functions.iter().filter(|function| function.entries_at_least() == 0 && !self.is_partial)
    }

    pub fn branches_on(&self, line: u32) -> &[Branch] {
        let from = &self.branches[self.branches.partition_point(|branch| branch.line < line)..];
        &from[..from.partition_point(|branch| branch.line == line)]
    }
}

impl FunctionCoverage {
    /// `instances` is not empty.
    fn of(line: u32, instances: &[NamedCalls]) -> Self {
        let (name, symbol, _) = instances[0];
        let each = || instances.iter().map(|&(.., calls)| calls);
        let calls = each().flatten().fold(0, u64::saturating_add);
        let has_one_name = instances.iter().all(|&(other, ..)| other == name);
        Self {
            name: if has_one_name { name.into() } else { crate::generics::generic_name(name).into() },
            symbol: symbol.map(String::from),
            line,
            calls,
            ran_uncalled: calls == 0 && each().any(|calls| calls.is_none()),
            instances: Fraction::of(each().map(|calls| calls.unwrap_or(1))),
        }
    }

    /// How often it was entered, at the least.
    pub fn entries_at_least(&self) -> u64 {
        self.calls.max(self.ran_uncalled.into())
    }
}

fn push_run(runs: &mut Vec<LineRun>, first: u32, last: u32, count: u64) {
    match runs.last_mut() {
        Some(run) if run.count == count && run.last.checked_add(1) == Some(first) => run.last = last,
        _ => runs.push(LineRun { first, last, count }),
    }
}

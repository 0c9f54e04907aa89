//! Coverage as a table of files, and the lines that never ran.

mod json;
pub mod raw;

pub use json::Json;

use crate::numbers::grouped;
use crate::page::Page;
use crate::table::{BOLD, Cell, Column, DIM, GREEN, PLAIN, RED, Table, YELLOW};
use std::path::Path;
use tallyprof_analysis::coverage::{Basis, FileCoverage, Fraction, Summary, Totals};

const MACHINE_CODE_NOTE: &str = "A recording has no regions. Its lines and functions are those that have machine code, \
     and a branch is one way of a conditional jump, the compiler's own checks included.";
const INSTANCES_NOTE: &str = "As in llvm-cov, the table counts each function and closure by its best instance; \
     a line is listed as missed only if nothing on it ran.";
const PARTIAL_NOTE: &str =
    "≥ marks code that was counted for only a part of what ran, so none of it is listed as missed.";
const NO_BRANCHES_NOTE: &str = "No branches were instrumented; rustc needs nightly's -Z coverage-options=branch.";

/// Paths are shown from `root`.
pub fn text(summary: &Summary, root: &Path, with_functions: bool, width: usize) -> String {
    let label = |file: &FileCoverage| {
        let path = file.path.as_path();
        path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
    };
    let mut page = Page::new(width);
    let mut table = Table::new([
        Column::number("lines"),
        Column::number("").optional(4),
        Column::number("regions"),
        Column::number("").optional(3),
        Column::number("branches"),
        Column::number("").optional(2),
        Column::number("functions"),
        Column::number("").optional(1),
        Column::path("file").at_least(24),
    ]);
    // A file that only defines macros has lines, but they count for the functions that use them.
    for file in summary.files.iter().filter(|file| file.totals != Totals::default()) {
        table.row(row(&file.totals, file.is_partial, label(file).into()));
    }
    table.row(row(&summary.totals, summary.is_partial(), Cell::new("total", BOLD)));
    page.table(&table);

    let incomplete: Vec<_> = summary.files.iter().filter(|file| file.missed_lines().next().is_some()).collect();
    if !incomplete.is_empty() {
        page.gap();
        page.line(BOLD, "Missed lines");
    }
    for file in incomplete {
        page.paragraph(PLAIN, &format!("{}: {}", label(file), missed_stretches(file).join(", ")));
    }
    let mut uncalled = Table::new([Column::path(""), Column::name("")]);
    for file in summary.files.iter().filter(|_| with_functions) {
        for function in file.missed_functions() {
            uncalled.row([format!("{}:{}", label(file), function.line).into(), function.name.clone().into()]);
        }
    }
    page.section("Missed functions", &uncalled);
    page.finish(&notes(summary), &[])
}

fn notes(summary: &Summary) -> Vec<&'static str> {
    if summary.basis == Basis::MachineCode {
        return [MACHINE_CODE_NOTE].into_iter().chain(summary.is_partial().then_some(PARTIAL_NOTE)).collect();
    }
    let missed = |fraction: Fraction| fraction.total - fraction.covered;
    let lists_fewer = |file: &FileCoverage| missed(Fraction::of_lines(&file.lines)) < missed(file.totals.lines);
    let is_rust = |file: &FileCoverage| file.path.0.ends_with(b".rs");
    let notes = [
        summary.files.iter().any(lists_fewer).then_some(INSTANCES_NOTE),
        (summary.totals.branches.total == 0 && summary.files.iter().any(is_rust)).then_some(NO_BRANCHES_NOTE),
    ];
    notes.into_iter().flatten().collect()
}

fn row(totals: &Totals, is_partial: bool, name: Cell) -> Vec<Cell> {
    let cells = |fraction: Fraction| {
        let style = match fraction.percent() {
            None => return [Cell::default(), Cell::default()],
            Some(_) if is_partial => return lower_bound_cells(fraction),
            Some(90.0..) => GREEN,
            Some(75.0..) => YELLOW,
            Some(_) => RED,
        };
        let figures = format!("{}/{}", grouped(fraction.covered), grouped(fraction.total));
        [Cell::new(percent(fraction), style), Cell::new(figures, DIM)]
    };
    [totals.lines, totals.regions, totals.branches, totals.functions]
        .into_iter()
        .flat_map(cells)
        .chain([name])
        .collect()
}

fn lower_bound_cells(fraction: Fraction) -> [Cell; 2] {
    if fraction.covered == 0 {
        return [Cell::new("unknown", DIM), Cell::default()];
    }
    let figures = format!("≥{}/{}", grouped(fraction.covered), grouped(fraction.total));
    [Cell::new(format!("≥{}", percent(fraction)), PLAIN), Cell::new(figures, DIM)]
}

/// Only all is 100%, and only nothing is 0%.
pub fn percent(fraction: Fraction) -> String {
    match fraction.percent() {
        None => String::new(),
        Some(percent) if fraction.covered == 0 || fraction.covered == fraction.total => format!("{percent:.1}%"),
        Some(percent) => format!("{:.1}%", percent.clamp(0.1, 99.9)),
    }
}

/// A stretch runs on over lines that hold no code.
fn missed_stretches(file: &FileCoverage) -> Vec<String> {
    let stretches = file.lines.chunk_by(|left, right| left.count == 0 && right.count == 0);
    let missed = stretches.filter(|runs| runs[0].count == 0).map(|runs| (runs[0].first, runs[runs.len() - 1].last));
    missed.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_hides_a_miss_or_a_hit() {
        let shown = [0, 1, 6667, 9999, 10_000].map(|covered| percent(Fraction { covered, total: 10_000 }));
        assert_eq!(shown, ["0.0%", "0.1%", "66.7%", "99.9%", "100.0%"]);
    }
}

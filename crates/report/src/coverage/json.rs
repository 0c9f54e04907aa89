//! The JSON of `coverage`. Its field names are promises.

use serde::{Serialize, Serializer};
use std::borrow::Cow;
use tallyprof_analysis::coverage::{self, Basis, FileCoverage, Summary};

#[derive(Serialize)]
pub struct Json<'a> {
    basis: &'static str,
    warnings: &'a [String],
    totals: Totals,
    files: Vec<File<'a>>,
}

#[derive(Serialize)]
struct Totals {
    lines: Tally,
    regions: Option<Tally>,
    branches: Option<Tally>,
    functions: Tally,
}

#[derive(Serialize)]
struct Tally {
    covered: u64,
    total: u64,
    percent: Option<f64>,
}

#[derive(Serialize)]
struct File<'a> {
    path: Cow<'a, str>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(serialize_with = "missed_lines")]
    missed_lines: &'a FileCoverage,
    #[serde(serialize_with = "line_counts")]
    line_counts: &'a FileCoverage,
    region_counts: Option<Vec<Region>>,
    branch_counts: Option<Vec<Branch>>,
    function_counts: Vec<Function<'a>>,
}

#[derive(Serialize)]
struct Line {
    line: u32,
    count: u64,
}

#[derive(Serialize)]
struct Region {
    line: u32,
    column: u32,
    end_line: u32,
    end_column: u32,
    count: u64,
}

#[derive(Serialize)]
struct Branch {
    line: u32,
    column: Option<u32>,
    counts: [Option<u64>; 2],
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    line: u32,
    calls: Option<u64>,
    instances: u64,
    instances_covered: u64,
}

impl<'a> Json<'a> {
    pub fn new(summary: &'a Summary, warnings: &'a [String]) -> Self {
        let basis = match summary.basis {
            Basis::Regions => "regions",
            Basis::MachineCode => "machine-code",
        };
        let files = summary.files.iter().map(|each| file(summary, each)).collect();
        Self { basis, warnings, totals: totals(summary, &summary.totals), files }
    }
}

/// Stable rustc instruments no branches, which is not the same as code that has none.
fn has_branches(summary: &Summary) -> bool {
    summary.basis == Basis::MachineCode || summary.totals.branches.total > 0
}

fn totals(summary: &Summary, totals: &coverage::Totals) -> Totals {
    let tally = |tally: coverage::Tally| Tally { covered: tally.covered, total: tally.total, percent: tally.percent() };
    Totals {
        lines: tally(totals.lines),
        regions: (summary.basis == Basis::Regions).then(|| tally(totals.regions)),
        branches: has_branches(summary).then(|| tally(totals.branches)),
        functions: tally(totals.functions),
    }
}

fn file<'a>(summary: &Summary, file: &'a FileCoverage) -> File<'a> {
    let regions = file.regions.iter().map(|&coverage::RegionCount { start, end, count }| Region {
        line: start.line,
        column: start.column,
        end_line: end.line,
        end_column: end.column,
        count,
    });
    let branches = file.branches.iter().map(|&coverage::Branch { line, column, outcomes }| Branch {
        line,
        column,
        counts: outcomes,
    });
    let functions = file.functions.iter().map(|function| Function {
        name: &function.name,
        line: function.line,
        calls: Some(function.calls).filter(|_| !function.ran_uncalled),
        instances: function.instances.total,
        instances_covered: function.instances.covered,
    });
    File {
        path: file.path.text(),
        totals: totals(summary, &file.totals),
        missed_lines: file,
        line_counts: file,
        region_counts: (summary.basis == Basis::Regions).then(|| regions.collect()),
        branch_counts: has_branches(summary).then(|| branches.collect()),
        function_counts: functions.collect(),
    }
}

fn missed_lines<S: Serializer>(file: &FileCoverage, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(file.missed_lines().flat_map(|(first, last)| first..=last))
}

fn line_counts<S: Serializer>(file: &FileCoverage, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(file.line_counts().map(|(line, count)| Line { line, count }))
}

//! The JSON of `coverage`. Its field names are promises.

use serde::{Serialize, Serializer};
use std::borrow::Cow;
use tallyprof_analysis::coverage::{self, Basis, FileCoverage, Summary};
use tallyprof_profile::Count;

#[derive(Serialize)]
pub struct Json<'a> {
    basis: &'static str,
    warnings: &'a [String],
    totals: Totals,
    files: Vec<File<'a>>,
}

#[derive(Serialize)]
struct Totals {
    lines: Fraction,
    regions: Option<Fraction>,
    branches: Option<Fraction>,
    functions: Fraction,
}

#[derive(Serialize)]
struct Fraction {
    covered: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    covered_at_least: Option<u64>,
    total: u64,
    percent: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    percent_at_least: Option<f64>,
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
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count_at_least: Option<u64>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    counts_at_least: Option<[Option<u64>; 2]>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    line: u32,
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_at_least: Option<u64>,
    instances: u64,
    instances_covered: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instances_covered_at_least: Option<u64>,
}

impl<'a> Json<'a> {
    pub fn new(summary: &'a Summary, warnings: &'a [String]) -> Self {
        let basis = match summary.basis {
            Basis::Regions => "regions",
            Basis::MachineCode => "machine-code",
        };
        let files = summary.files.iter().map(|each| file(summary, each)).collect();
        Self { basis, warnings, totals: totals(summary, &summary.totals, summary.is_partial()), files }
    }
}

/// Stable rustc instruments no branches, which is not the same as code that has none.
fn has_branches(summary: &Summary) -> bool {
    summary.basis == Basis::MachineCode || summary.totals.branches.total > 0
}

fn totals(summary: &Summary, totals: &coverage::Totals, is_partial: bool) -> Totals {
    let fraction = |fraction: coverage::Fraction| {
        let covered = Count::new(fraction.covered, !is_partial);
        Fraction {
            covered: covered.exact(),
            covered_at_least: covered.lower_bound(),
            total: fraction.total,
            percent: covered.exact().and(fraction.percent()),
            percent_at_least: covered.lower_bound().and(fraction.percent()),
        }
    };
    Totals {
        lines: fraction(totals.lines),
        regions: (summary.basis == Basis::Regions).then(|| fraction(totals.regions)),
        branches: has_branches(summary).then(|| fraction(totals.branches)),
        functions: fraction(totals.functions),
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
        counts: outcomes.map(|way| file.count(way?).exact()),
        counts_at_least: file.is_partial.then(|| outcomes.map(|way| file.count(way?).lower_bound())),
    });
    let functions = file.functions.iter().map(|function| Function {
        name: &function.name,
        line: function.line,
        calls: file.count(function.calls).exact().filter(|_| !function.ran_uncalled),
        calls_at_least: file.count(function.calls).lower_bound(),
        instances: function.instances.total,
        instances_covered: file.count(function.instances.covered).exact(),
        instances_covered_at_least: file.count(function.instances.covered).lower_bound(),
    });
    File {
        path: file.path.text(),
        totals: totals(summary, &file.totals, file.is_partial),
        missed_lines: file,
        line_counts: file,
        region_counts: (summary.basis == Basis::Regions).then(|| regions.collect()),
        branch_counts: has_branches(summary).then(|| branches.collect()),
        function_counts: functions.collect(),
    }
}

fn missed_lines<S: Serializer>(file: &FileCoverage, out: S) -> Result<S::Ok, S::Error> {
    if file.is_partial {
        return out.serialize_none();
    }
    out.collect_seq(file.missed_lines().flat_map(|(first, last)| first..=last))
}

fn line_counts<S: Serializer>(file: &FileCoverage, out: S) -> Result<S::Ok, S::Error> {
    let counts = file.line_counts().map(|(line, seen)| (line, file.count(seen)));
    out.collect_seq(counts.map(|(line, count)| Line {
        line,
        count: count.exact(),
        count_at_least: count.lower_bound(),
    }))
}

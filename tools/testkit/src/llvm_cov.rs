//! llvm-cov as the oracle for coverage.

use crate::{Scratch, Value};
use std::collections::BTreeMap;

/// Asserts that `tallyprof coverage` and llvm-cov 22 agree on every file's figures, and on the count of every line,
/// region and branch. `profdata` is the llvm-profdata that reads the files in the folder `profiles`. Gives our JSON.
#[track_caller]
pub fn assert_coverage_equals_llvm(dir: &Scratch, profdata: &str, profiles: &str, executables: &[&str]) -> Value {
    dir.run(profdata, &["merge", "-o", "oracle.profdata", profiles]).success();
    let each_after = |flag| executables.iter().flat_map(move |&path| [flag, path]);
    let export = |format| {
        let arguments: Vec<_> =
            ["export", "-instr-profile=oracle.profdata", format].into_iter().chain(each_after("-object")).collect();
        dir.run("llvm-cov-22", &arguments).success()
    };
    let arguments: Vec<_> = ["coverage", "--json", profiles].into_iter().chain(each_after("--exe")).collect();
    let (ours, theirs) = (dir.tallyprof(&arguments).json(), export("-format=text").json());
    let their_lines = lcov_lines(&export("-format=lcov").stdout);

    let theirs = &theirs["data"][0];
    assert_same_figures(&ours["totals"], &theirs["totals"], "the totals");
    assert_eq!(rows(&ours["files"]).len(), rows(&theirs["files"]).len(), "the number of files");
    for (own, other) in rows(&ours["files"]).iter().zip(rows(&theirs["files"])) {
        let path = own["path"].as_str().expect("a path");
        assert_eq!(path, other["filename"]);
        assert_same_figures(own, &other["summary"], path);
        let lines = rows(&own["line_counts"]).iter().map(|row| (number(&row["line"]), number(&row["count"])));
        assert_eq!(lines.collect::<Vec<_>>(), their_lines[path], "the lines of {path}");
        assert_same_regions(own, other, path);
    }
    let our_branches = rows(&ours["files"]).iter().flat_map(|file| rows(&file["branch_counts"]));
    let their_branches = || rows(&theirs["functions"]).iter().flat_map(|function| rows(&function["branches"]));
    for way in 0..2 {
        let own: u64 = our_branches.clone().map(|branch| branch["counts"][way].as_u64().unwrap_or(0)).sum();
        assert_eq!(own, their_branches().map(|branch| number(&branch[4 + way])).sum::<u64>(), "the branches' counts");
    }
    ours
}

/// The line and count of each `DA` record, by file.
pub fn lcov_lines(tracefile: &str) -> BTreeMap<String, Vec<(u64, u64)>> {
    let records = tracefile.split("SF:").skip(1).map(|record| {
        let rows = record.lines().filter_map(|row| row.strip_prefix("DA:")?.split_once(','));
        let counts = rows.map(|(line, count)| (line.parse().expect("a line"), count.parse().expect("a count")));
        (record.lines().next().unwrap_or_default().to_owned(), counts.collect())
    });
    records.collect()
}

#[track_caller]
fn assert_same_figures(own: &Value, other: &Value, what: &str) {
    for kind in ["lines", "regions", "branches", "functions"] {
        let figures = ["covered", "total"].map(|field| own[kind][field].as_u64().unwrap_or(0));
        assert_eq!(figures, ["covered", "count"].map(|field| number(&other[kind][field])), "{kind} of {what}");
    }
}

/// llvm-cov lists, for each place where regions start, the count of the innermost.
#[track_caller]
fn assert_same_regions(own: &Value, other: &Value, path: &str) {
    let place = |region: &Value| (number(&region["line"]), number(&region["column"]));
    let innermost: BTreeMap<_, _> = rows(&own["region_counts"]).iter().map(|region| (place(region), region)).collect();
    for segment in rows(&other["segments"]).iter().filter(|segment| segment[3] == true && segment[4] == true) {
        let start = (number(&segment[0]), number(&segment[1]));
        let region = innermost.get(&start).unwrap_or_else(|| panic!("no region starts at {start:?} in {path}"));
        let is_empty = (number(&region["end_line"]), number(&region["end_column"])) == start;
        assert!(is_empty || region["count"] == segment[2], "{region} differs from {segment} in {path}");
    }
}

fn rows(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

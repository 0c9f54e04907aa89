//! The entries of the inlined functions of a C, a C++ and a Rust program, beside the calls of unoptimised builds.

use crate::inlined_calls::{self, Compared};
use crate::{folder_with_inputs, run_long, workloads};
use tallyprof_profile::is_standard_source;

pub const PROGRAMS: [(&str, &[&str]); 3] = [
    ("lua", &["mix.lua"]),
    ("documents", &[]),
    ("ripgrep", &["-j1", "--no-mmap", "--count-matches", r"\b\w+\s*[(]\w*[)]|\w+_\w+", "sqlite3.c"]),
];
/// From this share of all instructions on, a function holds time.
const BUSY: f64 = 0.0005;

/// A call that the optimiser removed leaves no trace, so some functions that are marked exact are bound to differ.
pub fn compare(name: &str, args: &[&str]) {
    let optimised = workloads().join(if name == "lua" { "repeatable" } else { "" }).join(name);
    let [optimised, plain] = [optimised, workloads().join("unoptimised").join(name)].map(|program| {
        let folder = folder_with_inputs();
        run_long(&mut folder.record_command(&["-q", "-F0"], program, args)).success();
        folder.tallyprof(&["report", "--json"]).json()
    });
    let mut compared = inlined_calls::compare(&optimised, &plain);
    compared.retain(|it| !is_standard_source(it.function.0.as_ref()));
    for (which, least) in [("inlined functions", 0.0), ("that hold time", BUSY)] {
        let functions: Vec<&Compared> = compared.iter().filter(|it| it.share >= least).collect();
        let exact = functions.iter().filter(|it| it.is_exact).count();
        let wrong: Vec<_> = functions.iter().filter(|it| it.is_exact && it.calls != it.expected).collect();
        println!(
            "{name}: of {} {which}, {exact} are marked exact, and {} of those differ",
            functions.len(),
            wrong.len()
        );
        // Too few hold time for a share of them to be steady.
        assert!(exact > 0 && (least > 0.0 || 10 * wrong.len() <= exact), "over a tenth differ: {wrong:#?}");
    }
}

/// On ripgrep, where nearly every row is of an inlined function.
pub fn default_report_has_counts() {
    let (folder, (name, args)) = (folder_with_inputs(), PROGRAMS[2]);
    run_long(&mut folder.record_command(&["-q", "-F20000"], workloads().join(name), args)).success();
    let table = folder.tallyprof(&["report", "-n", "30"]).success().stdout;
    let rows = table.lines().skip_while(|line| !line.contains("per call")).skip(1).take(30);
    let counted = Vec::from_iter(rows.filter(|row| row.contains(".rs:")));
    assert!(counted.len() >= 20, "{table}");
    for row in counted {
        // The share, then two times with their units.
        let calls = row.split_whitespace().nth(5).expect("a column of calls").trim_start_matches(['~', '≥']);
        assert!(calls.replace(',', "").parse::<u64>().is_ok_and(|calls| calls > 0), "{row}");
        // A crate's own method may be of a vector type, so only the start of a name tells.
        let name = row.split("  ").map(str::trim).find(|cell| cell.contains("::") || cell.starts_with('_'));
        assert!(name.is_none_or(|name| !name.starts_with("core::core_arch") && !name.starts_with("_mm")), "{row}");
    }
}

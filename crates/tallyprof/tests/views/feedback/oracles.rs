//! Holds the exports of `tally.prof` to what LLVM's own tools make of the same run.

use std::collections::BTreeMap;
use std::path::Path;
use tallyprof_profile::{FunctionId, Profile};
use tallyprof_testkit::{Scratch, run};

/// The blocks and calls of the program, as `llvm-profgen` takes a processor's branch records.
fn unsymbolised(profile: &Profile, program: &Path) -> String {
    const OUTSIDE: u64 = 0x7f00_0000_0000;
    let is_own =
        |function: FunctionId| profile[function].module.is_some_and(|id| profile[id].path.as_path() == program);
    let blocks = profile.rows(|counts| &counts.blocks).filter(|block| is_own(block.function) && block.count > 0);
    let ranges: Vec<_> =
        blocks.map(|it| format!("{:x}-{:x}:{}\n", it.address, it.address + u64::from(it.size) - 1, it.count)).collect();
    let mut calls = BTreeMap::<(u64, FunctionId), u64>::new();
    for row in profile.rows(|counts| &counts.functions).filter(|row| is_own(row.function)) {
        calls.insert((OUTSIDE, row.function), row.calls);
    }
    for arc in profile.rows(|counts| &counts.arcs).filter(|arc| is_own(arc.caller) && is_own(arc.callee)) {
        calls.insert((arc.address.unwrap(), arc.callee), arc.calls);
        calls.entry((OUTSIDE, arc.callee)).and_modify(|unexplained| *unexplained -= arc.calls);
    }
    calls.retain(|_, calls| *calls > 0);
    let branch = |(&(site, callee), calls)| {
        format!("{site:x}->{:x}:{calls}\n", Option::unwrap(profile[callee as FunctionId].address))
    };
    format!("{}\n{}{}\n{}", ranges.len(), ranges.concat(), calls.len(), calls.iter().map(branch).collect::<String>())
}

/// Gives our profile, in LLVM's own order.
#[track_caller]
pub fn assert_samples_equal_profgens(dir: &Scratch, program: &Path) -> String {
    dir.write("ranges.txt", unsymbolised(&Profile::load(&dir.join("tally.prof")).unwrap(), program));
    let flags =
        ["--unsymbolized-profile=ranges.txt", "--use-offset=0", "--format=text", "--output=theirs.txt", "--binary"];
    run(dir.command("llvm-profgen-22").args(flags).arg(program)).success();
    dir.tallyprof(&["export", "--format", "llvm-sample", "-o", "ours.txt"]).success();
    let [ours, theirs] = ["ours.txt", "theirs.txt"]
        .map(|file| dir.run("llvm-profdata-22", &["merge", "--sample", "--text", file, "-o", "-"]).success().stdout);
    let difference = ours.lines().zip(theirs.lines()).enumerate().find(|(_, (ours, theirs))| ours != theirs);
    assert!(ours == theirs, "the line, ours and theirs: {difference:?}");
    ours
}

/// Runs the command that `export` prints, and holds BOLT's report to a flow without a gap. Gives the report.
#[track_caller]
pub fn assert_bolt_finds_no_gap(dir: &Scratch, export_options: &[&str]) -> String {
    let export = [&["export", "--format", "bolt", "-o", "our profile.fdata"], export_options].concat();
    let advice = dir.tallyprof(&export).success().stderr;
    let command = advice.lines().find_map(|line| line.strip_prefix("  llvm-bolt ")).expect("BOLT's command");
    let bolt = dir.run("sh", &["-c", &format!("llvm-bolt-22 {command} 2>&1")]).success().stdout;
    for wanted in ["call graph flow conservation gap 0.00%", "0.00% (weighted) 0.00% (worst)"] {
        assert!(bolt.contains(wanted), "no {wanted:?} in {bolt}");
    }
    // The one object that BOLT does not know stands for all other modules.
    assert!(!bolt.contains("stale") && bolt.contains("profile for 1 objects was ignored"), "{bolt}");
    bolt
}

//! `record --trace-calls`, against the times that the program takes of itself.

use crate::*;
use tallyprof_profile::{Note, Profile};
use tallyprof_testkit::named;

/// Each measured call sleeps at least this long.
const NAP: f64 = 0.02;

fn record(options: &[&str]) -> (Scratch, String, Value) {
    let dir = Scratch::new();
    let executable = dir.compile("g++", program("timed.cpp"), &["-g", "-O2", "-pthread"]);
    let printed = dir.record(&[&["-F", "0"], options].concat(), executable, &[]).success().stdout;
    let report = dir.tallyprof(&["report", "--json"]).json();
    (dir, printed, report)
}

fn seconds(report: &Value, function: &str, field: &str) -> f64 {
    named(&report["functions"], function)[field].as_f64().unwrap_or_else(|| panic!("{function} has no {field}"))
}

#[test]
fn calls_end_where_the_program_sees_them_end() {
    let (dir, printed, report) = record(&["--trace-calls"]);
    assert_eq!(printed.lines().count(), 6);
    for line in printed.lines() {
        let [name, outside, calls] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        // The sleep bounds the call from inside, and the caller's clock from outside, however busy the machine is.
        let (total, outside) = (seconds(&report, name, "total_seconds"), outside.parse::<f64>().unwrap() / 1e9);
        assert!((NAP * 0.99..outside * 1.01).contains(&total), "{name} took {total}, and {outside} from outside");
        assert_eq!(named(&report["functions"], name)["calls"].to_string(), calls);
    }
    assert!(seconds(&report, "never_returns", "total_seconds") >= NAP * 0.99);
    assert!(seconds(&report, "main", "self_seconds") >= 0.12 * 0.99);
    assert!(seconds(&report, "tail_leaf", "self_seconds") >= NAP * 0.99);
    assert!(seconds(&report, "recurse", "min_seconds") < seconds(&report, "recurse", "median_seconds"));

    let profile = Profile::load(&dir.join("tally.prof")).unwrap();
    let (times, counts) = (&profile.times[0], profile.counts.each().next().unwrap().1);
    for row in &times.functions {
        let counted = counts.functions.iter().find(|count| count.function == row.function).unwrap();
        assert_eq!(row.durations.as_ref().unwrap().calls(), counted.calls, "{}", profile[row.function].name);
    }
    let tail = times.arcs.iter().find(|arc| profile[arc.callee].name == "tail_leaf").unwrap();
    assert_eq!(profile[tail.caller].name, "tail_caller");
    assert!(tail.time >= NAP * 0.99);
    let timeline = times.timeline.as_ref().unwrap();
    let all: u64 = counts.functions.iter().map(|count| count.calls).sum();
    assert!(timeline.left_out > 200_000 && timeline.calls.len() as u64 + timeline.left_out == all);
    assert!(timeline.calls.iter().any(|call| profile[call.function].name == "main"));
    assert!(!profile.notes.iter().any(|note| matches!(note, Note::CallsOnOtherStack { .. })), "{:?}", profile.notes);
}

#[test]
fn only_chosen_functions_are_timed() {
    let (_dir, printed, report) = record(&["--trace-only", "jump*", "--trace-only", "misspelt", "--count", "calls"]);
    let outside = printed.lines().find_map(|line| line.strip_prefix("jumper ")?.split(' ').next()?.parse::<f64>().ok());
    assert!((NAP * 0.99..outside.unwrap() / 1e9 * 1.01).contains(&seconds(&report, "jumper", "total_seconds")));
    assert_eq!(named(&report["functions"], "recurse")["total_seconds"], Value::Null);
    assert!(report["warnings"].to_string().contains("--trace-only 'misspelt' matched no function"));
}

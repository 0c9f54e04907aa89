//! Spans, stretches, states and the exports of times, on profiles made by hand.

use crate::made::{self, line_with, milliseconds, saved};
use serde_json::json;
use tallyprof_analysis::states::idle_threads;
use tallyprof_profile::*;
use tallyprof_testkit::{Rng, Scratch, Value, fuzz, named};

/// A run of one thread in slices of a millisecond. Each step is one of the `stacks` by its line, or else a pause, and
/// how many milliseconds that lasts.
fn timed(stacks: &str, steps: impl IntoIterator<Item = (usize, u32)>) -> Profile {
    let mut profile = made::profile(stacks);
    let (kinds, mut now) = (std::mem::take(&mut profile.metrics[0].samples), 0);
    for (kind, length) in steps {
        let at = |slice| Some(Sample { count: 1, weight: 0.001, slice: Some(slice), ..*kinds.get(kind)? });
        profile.metrics[0].samples.extend((now..now + length).filter_map(at));
        now += length;
    }
    let run = &mut profile.runs[0];
    (run.slice_nanoseconds, run.frequency, run.wall_seconds) =
        (Some(1_000_000), Some(1000.0), Some(f64::from(now) / 1e3));
    profile
}

fn phases() -> Profile {
    let mut profile = timed("main;load;work 1\nmain;solve;work 1\nmain;store 1", [(0, 200), (1, 500), (2, 300)]);
    made::count(&mut profile, "solve", 7, 700);
    profile
}

/// `(from, to, stack)`, in the order of time.
fn stretches(profile: &Profile) -> Vec<(i64, i64, String)> {
    let timeline = saved(profile).tallyprof(&["timeline", "--json"]).json();
    let row = |row: &Value| {
        let names = row["stack"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        (milliseconds(&row["from"]), milliseconds(&row["to"]), Vec::from_iter(names).join(";"))
    };
    let mut rows = Vec::from_iter(timeline["stretches"].as_array().unwrap().iter().map(row));
    rows.sort();
    rows
}

#[test]
fn phases_that_share_their_inner_function_are_told_apart() {
    let expected = [(0, 200, "main;load;work"), (200, 700, "main;solve;work"), (700, 1000, "main;store")];
    assert_eq!(stretches(&phases()), expected.map(|(from, to, stack)| (from, to, stack.into())));
    let text = saved(&phases()).tallyprof(&["timeline", "--slices", "10"]).success().stdout;
    assert_eq!(line_with(&text, "app 100"), ["app", "100", "AAAAAAABBB"]);
    assert_eq!(line_with(&text, "1─"), ["1─2────3──"]);
    assert_eq!(line_with(&text, "solve"), ["2", "0.200", "0.700", "500", "ms", "main", "›", "solve", "›", "work"]);
}

#[test]
fn a_stall_and_a_pause_stand_out_of_a_random_order_and_nothing_else_does() {
    fuzz(3, |rng| {
        let mut noise = || Vec::from_iter((0..3000).map(|_| ([0, 0, 0, 0, 0, 0, 1, 2][rng.random_range(0..8)], 1)));
        let steps = [noise(), vec![(3, 50)], noise(), vec![(9, 40)], noise()].concat();
        let mut found =
            stretches(&timed("main;serve;write 1\nmain;serve;read 1\nmain;poll 1\nmain;serve;keys 1", steps));
        found.retain(|(.., stack)| stack != "main");
        assert_eq!(found, [(3000, 3050, "main;serve;keys".into()), (6050, 6090, String::new())]);
    });
}

#[test]
fn a_span_has_its_part_of_each_sample_and_no_counts() {
    let mut profile = phases();
    // The last phase as one long row.
    profile.metrics[0].samples.truncate(701);
    let last = &mut profile.metrics[0].samples[700];
    *last = Sample { count: 300, weight: 0.3, more_slices: 299, ..*last };
    let dir = saved(&profile);
    let report = dir.tallyprof(&["report", "--json", "--from", "0.6", "--to", "0.75"]).json();
    let total = |name| milliseconds(&named(&report["functions"], name)["total_seconds"]);
    assert_eq!((total("solve"), total("store"), &report["samples"]), (100, 50, &json!(150)));
    assert!(named(&report["functions"], "solve")["calls"].is_null() && report["instructions"].is_null());
    assert_eq!(
        milliseconds(&dir.tallyprof(&["report", "--json", "--from", "0.9", "--to", "60"]).json()["seconds"]),
        100
    );
    for command in ["report", "graph", "tree", "timeline", "export --format folded", "diff tally.prof tally.prof"] {
        let outcome = dir.tallyprof(&Vec::from_iter(command.split(' ').chain(["--from", "0.8"]))).success();
        assert!(!outcome.stdout.contains("solve") && outcome.to_string().contains("from 0.8 s to 1 s"), "{outcome}");
    }
}

#[test]
fn a_span_that_cannot_be_had_is_refused_with_the_reason() {
    let refuses = |dir: &Scratch, command: &str, words: &[&str]| {
        dir.tallyprof(&Vec::from_iter(command.split(' '))).fails_with(2, words);
    };
    let dir = saved(&phases());
    for span in ["--from 1", "--from 7 --to 9", "--from -1", "--to 0", "--from 0.5 --to 0.5"] {
        refuses(&dir, &format!("report {span}"), &["lasted 1.000 s"]);
        refuses(&dir, &format!("timeline {span}"), &["lasted 1.000 s"]);
    }
    refuses(&dir, "tree --from nan", &["expected seconds"]);
    refuses(&dir, "report --state blocked", &["--clock wall"]);
    for command in ["heap", "probes", "locality", "order", "report --metric bytes", "diff --fail-above 1 . ."] {
        refuses(&dir, &format!("{command} --to 0.5"), &["whole run"]);
    }
    dir.write("stacks", "main;f 1\n");
    refuses(&dir, "tree --to 1 stacks", &["folded stacks holds only sums"]);
    dir.write("old.prof", made::profile("main 1").to_bytes().unwrap());
    refuses(&dir, "timeline old.prof tally.prof", &["does not say when"]);
    refuses(&saved(&Profile { metrics: Vec::new(), ..phases() }), "timeline", &["no samples", "-F"]);
}

#[test]
fn coarser_times_are_announced_and_keep_the_totals() {
    let mut profile = phases();
    assert!(profile.bound_slices(40));
    let dir = saved(&profile);
    let timeline = dir.tallyprof(&["timeline", "--json"]).json();
    assert!(timeline["warnings"].to_string().contains("slices of 32.0 ms"), "{}", timeline["warnings"]);
    assert_eq!(milliseconds(&timeline["threads"][0]["seconds"]), 1000);
    assert!(timeline["slices"].as_array().unwrap().len() <= 32);
    assert!(!dir.tallyprof(&["report"]).success().stdout.contains("coarser"));
}

#[test]
fn a_thread_idles_only_while_another_of_its_process_is_there_to_work() {
    let with_worker_from = |start: u32| {
        let mut profile = timed("main;wait 1\nworker 1", [(0, 1), (1, 1)]);
        profile.runs[0].clock = Some(Clock::Wall);
        profile.threads.push(Thread { tid: Some(101), ..Thread::default() });
        let lasting = |sample: Sample, thread, from: u32, state| {
            let (weight, more_slices) = (f64::from(1000 - from) / 1e3, 999 - from);
            Sample { thread: ThreadId(thread), weight, slice: Some(from), more_slices, state: Some(state), ..sample }
        };
        let [main, worker] = profile.samples().try_into().unwrap();
        profile.metrics[0].samples =
            vec![lasting(main, 0, 0, ThreadState::Blocked), lasting(worker, 1, start, ThreadState::Running)];
        Vec::from_iter(idle_threads(&profile))
    };
    assert_eq!(with_worker_from(10), [ThreadId(0)]);
    assert_eq!(with_worker_from(500), []);
}

#[test]
fn the_exports_have_the_true_times() {
    let dir = saved(&timed("main;late 1\nmain;early 1", [(1, 2), (9, 5), (0, 3)]));
    let trace = dir.tallyprof(&["export", "--format", "perfetto"]).json();
    let calls = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let calls: Value = calls.map(|call| json!([call["name"], call["ts"], call["dur"]])).collect();
    assert_eq!(calls, json!([["main", 0.0, 2e3], ["early", 0.0, 2e3], ["main", 7e3, 3e3], ["late", 7e3, 3e3]]));

    let file = dir.tallyprof(&["export", "--format", "firefox"]).json();
    let samples = &file["threads"][0]["samples"];
    assert_eq!(samples["timeDeltas"], json!([0.0, 1.0, 6.0, 1.0, 1.0]), "{samples}");
    assert!(samples["stack"][1] == samples["stack"][0] && samples["stack"][2] != samples["stack"][1]);
    saved(&made::profile("main 1")).tallyprof(&["export", "--format", "firefox"]).fails_with(0, &["end to end"]);
}

//! The views of timed calls, on a profile whose every number is known.

use crate::*;
use tallyprof_profile::*;
use tallyprof_testkit::named;

/// `main` calls `step` 100 times, for 1 to 100 microseconds. The timeline keeps the first two.
fn timed_profile() -> Profile {
    let (main, step) = (FunctionId(0), FunctionId(1));
    let mut durations = Durations::default();
    (1..=100).for_each(|microseconds| durations.add(microseconds * 1000, 1));
    let call = |function, start_nanoseconds, nanoseconds| TimedCall {
        function,
        start_nanoseconds,
        nanoseconds,
        ..TimedCall::default()
    };
    let calls = vec![call(step, 0, 1000), call(step, 1500, 2000), call(main, 0, 6_000_000)];
    let count = |function, calls| FunctionCount { function, calls, instructions: None };
    Profile {
        runs: vec![Run::default()],
        processes: vec![Process { name: "p".into(), pid: Some(7), ..Process::default() }],
        threads: vec![Thread { name: "worker".into(), tid: Some(8), ..Thread::default() }],
        functions: ["main", "step\"<b>"].map(|name| Function { name: name.into(), ..Function::default() }).into(),
        counts: CountTable::of(
            ProcessId(0),
            Counts {
                functions: vec![count(main, 1), count(step, 100)],
                arcs: vec![ArcCount { caller: main, callee: step, calls: 100, ..ArcCount::default() }],
                ..Counts::default()
            },
        ),
        times: vec![Times {
            functions: vec![
                FunctionTime { function: main, self_time: 0.00095, total_time: 0.006, durations: None },
                FunctionTime { function: step, self_time: 0.00505, total_time: 0.00505, durations: Some(durations) },
            ],
            arcs: vec![ArcTime { caller: main, callee: step, time: 0.00505 }],
            timeline: Some(Timeline { calls, left_out: 98 }),
            ..Times::default()
        }],
        ..Profile::default()
    }
}

#[test]
fn totals_add_up_and_quantiles_survive_merging() {
    let dir = Scratch::new();
    timed_profile().save(&dir.join("tally.prof")).unwrap();
    let report = dir.tallyprof(&["report", "--json", "tally.prof", "tally.prof"]).json();
    let step = named(&report["functions"], "step\"<b>");
    assert_near(&report["seconds"], 0.012);
    assert_near(&report["arcs"][0]["seconds"], 0.0101);
    assert_near(&step["min_seconds"], 1e-6);
    assert_near(&step["max_seconds"], 100e-6);
    for (field, exact) in [("median_seconds", 50e-6), ("p99_seconds", 99e-6)] {
        assert!((step[field].as_f64().unwrap() / exact - 1.0).abs() < 0.016, "{field}");
    }
    assert!(named(&report["functions"], "main")["median_seconds"].is_null());
    let text = dir.tallyprof(&["report"]).success().stdout;
    assert!(text.contains("in timed calls") && text.contains("median") && text.contains("100 µs"), "{text}");
}

#[test]
fn the_timeline_nests_and_says_that_it_is_capped() {
    let dir = Scratch::new();
    timed_profile().save(&dir.join("tally.prof")).unwrap();
    let trace = dir.tallyprof(&["export", "--format", "perfetto"]).fails_with(0, &["capped", "leaves out 98"]).json();
    let events = trace["traceEvents"].as_array().unwrap();
    let slices = events.iter().filter(|event| event["ph"] == "X");
    let spans: Vec<_> = slices.map(|event| ["ts", "dur"].map(|field| event[field].as_f64().unwrap())).collect();
    assert_eq!(spans, [[0.0, 6000.0], [0.0, 1.0], [1.5, 2.0]]);
    assert_eq!(named(&trace["traceEvents"], "thread_name")["args"]["name"], "worker (8)");
    assert!(events.last().unwrap()["name"].as_str().unwrap().contains("capped"));
}

#[test]
fn impossible_times_are_refused() {
    let faults: [fn(&mut Profile); 5] = [
        |profile| profile.times[0].functions[0].self_time = f64::NAN,
        |profile| profile.times[0].arcs[0].callee = FunctionId(9),
        |profile| profile.times[0].ticks_per_second = Some(0.0),
        |profile| profile.times[0].timeline.as_mut().unwrap().calls[1].nanoseconds = u64::MAX,
        |profile| profile.times.push(Times::default()),
    ];
    assert_eq!(timed_profile().validate(), Ok(()));
    for fault in faults {
        let mut profile = timed_profile();
        fault(&mut profile);
        assert!(profile.validate().is_err());
    }
}

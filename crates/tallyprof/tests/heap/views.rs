//! `--metric` in the other views, and the text of `heap`.

use crate::{heap_of, rows, source};
use tallyprof_testkit::{Scratch, named};

#[test]
fn every_view_takes_a_metric() {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("scenes.c"), &["-g", "-O2"]);
    dir.record(&["-o", "time.prof"], &program, &["peak"]).success();
    dir.tallyprof(&["heap", "time.prof"]).fails_with(2, &["record --heap"]);
    dir.tallyprof(&["tree", "time.prof", "--metric", "bytes"]).fails_with(2, &["record --heap"]);
    heap_of(&dir, &[], &program, &["refused"]);
    heap_of(&dir, &[], &program, &["peak"]);
    let text = |args: &[&str]| dir.tallyprof(args).success().stdout;

    for (metric, unit, early, all) in
        [("bytes", "bytes", 3e5, 9.5e5), ("allocations", "allocations", 3.0, 5.0), ("peak", "bytes", 2e5, 4.5e5)]
    {
        for view in ["report", "graph"] {
            let report = dir.tallyprof(&[view, "--json", "--metric", metric]).json();
            assert_eq!((&report["unit"], report["seconds"].is_null()), (&unit.into(), true));
            assert_eq!(named(&report["functions"], "early")["self"], early);
            assert_eq!(named(&report["functions"], "peak")["total"], all);
        }
        let tree = dir.tallyprof(&["tree", "--json", "--metric", metric]).json();
        assert_eq!(rows(&tree["roots"])[0]["total"].as_f64(), Some(all));
        let folded = text(&["export", "--format", "folded", "--metric", metric]);
        assert!(folded.contains(&format!("main;peak;early {early}\n")), "{folded}");
    }
    let annotated = text(&["annotate", "--function", "later", "--metric", "bytes"]);
    assert!(annotated.lines().any(|line| line.contains("244 KiB") && line.contains("void later")), "{annotated}");
    assert!(text(&["export", "--format", "callgrind", "--metric", "bytes"]).contains("950000"));
    assert!(text(&["export", "--format", "svg", "--metric", "bytes"]).contains("293 KiB"));
    dir.tallyprof(&["export", "--format", "pprof", "--metric", "bytes", "-o", "heap.pb.gz"]).success();
    dir.tallyprof(&["export", "--format", "trace-log", "--metric", "bytes"]).fails_with(2, &["only time"]);

    let diff = ["diff", "tally.prof.old", "tally.prof", "--metric", "allocations", "--fail-above"];
    dir.tallyprof(&[&diff[..], &["149"]].concat()).fails_with(1, &["allocations grew", "from 2 to 5"]);
    dir.tallyprof(&[&diff[..], &["150"]].concat()).success();

    let page = text(&["heap"]);
    assert!(["928 KiB", "439 KiB", "█", "scenes.c:"].iter().all(|part| page.contains(part)), "{page}");
    assert!(page.lines().all(|line| line.chars().count() <= 120), "{page}");
    // Runs add up, but their peaks do not.
    let twice = dir.tallyprof(&["heap", "--json", "tally.prof", "tally.prof.old"]).json();
    assert_eq!((&twice["bytes"], &twice["peak_bytes"]), (&950_025.into(), &450_000.into()));
}

//! Threads, forks, stacks, roots and bad frees.

use crate::{assert_clean, assert_sites, figures, functions, heap_of, rows, site, source};
use std::path::PathBuf;
use tallyprof_testkit::{Running, Scratch, Value, eventually};

fn built(flags: &[&str]) -> (Scratch, PathBuf) {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("scenes.c"), &[&["-g"], flags].concat());
    (dir, program)
}

#[test]
fn threads_and_forks_stay_exact() {
    let (dir, program) = built(&["-O2"]);
    let heap = heap_of(&dir, &[], &program, &["threads"]);
    assert_sites(&heap, &[("swapper", [200_000, 160_000 * 2000 + 40_000 * 3000, 0])]);
    // Eight slots, and one block in each thread's hands. An event out of order would be a bad free or a higher peak.
    let swapper = site(&heap, "swapper");
    assert!((8..=12).contains(&swapper["peak_blocks"].as_u64().unwrap()), "{swapper}");
    assert_eq!(swapper["exit_bytes"], 0);

    let heap = heap_of(&dir, &[], &program, &["forking"]);
    assert_sites(&heap, &[("get", [2, 1070, 0]), ("in_child", [2, 110, 50])]);
    assert_eq!((&heap["peak_bytes"], &site(&heap, "get")["exit_bytes"]), (&1070.into(), &0.into()));

    assert_sites(&heap_of(&dir, &[], &program, &["interrupted"]), &[("get", [100_000, 800_000, 0])]);
    let heap = heap_of(&dir, &[], &program, &["refused"]);
    assert_sites(&heap, &[("get", [2, 25, 0])]);
    assert_eq!((&heap["allocations"], &heap["exit_bytes"]), (&2.into(), &0.into()));
}

#[test]
fn the_peak_is_shared_out_exactly() {
    let (dir, program) = built(&["-O2"]);
    let heap = heap_of(&dir, &["--trace-calls"], &program, &["peak"]);
    let at_peak = ["early", "later", "get"].map(|function| site(&heap, function)["peak_bytes"].clone());
    assert_eq!(at_peak, [200_000, 250_000, 0]);
    assert_eq!((&heap["peak_bytes"], &heap["short_lived"]), (&450_000.into(), &2.into()));
    let timeline = rows(&heap["processes"][0]["timeline"]);
    assert_eq!(timeline.iter().filter_map(|moment| moment["bytes"].as_u64()).max(), Some(450_000));

    // Blocks from before the start are freed quietly.
    let heap = heap_of(&dir, &["--start-at", "later"], &program, &["peak"]);
    assert_clean(&heap);
    assert_eq!((figures(&heap), &heap["peak_bytes"]), ([2, 650_000, 0], &400_000.into()));
}

#[test]
fn stacks_are_whole() {
    for flags in [&["-O2"][..], &["-O0", "-static"]] {
        let (dir, program) = built(flags);
        heap_of(&dir, &["--count", "none"], &program, &["stacks"]);
        let heap = dir.tallyprof(&["heap", "--json", "--by", "stack", "--filter", "get"]).json();
        let of_size = |size: u64, allocations: u64| {
            let is_wanted = |site: &&Value| site["largest"] == size && site["allocations"] == allocations;
            functions(&rows(&heap["sites"]).iter().find(is_wanted).unwrap_or_else(|| panic!("{heap}"))["stack"])
        };
        let own = |size| of_size(size, 3).into_iter().take_while(|&name| name != "main").collect::<Vec<_>>().join(" ");
        assert_eq!(own(1), "get left left left left left left stacks");
        assert_eq!([own(2), own(3)], ["get variable stacks", "get realigned stacks"]);
        assert!(own(4).starts_with("get handler ") && own(4).ends_with("raise stacks"), "{}", own(4));
        assert!((1..=4).all(|size| of_size(size, 3).last() == Some(&"_start")));
        assert_eq!(of_size(5, 1)[..3], ["get", "on_fibre", "fibre_start"]);
        assert_eq!(of_size(1, 1).len(), 256);
    }
}

#[test]
fn a_library_in_the_place_of_another_has_its_own_stacks() {
    let (dir, program) = built(&["-O2"]);
    for (name, frame) in [("first", 24), ("second", 104)] {
        let text = format!(
            "#include <stdlib.h>\nvoid {name}(void) {{ void *volatile kept[{frame} / 8]; *kept = malloc({frame}); free(*kept); }}"
        );
        dir.compile_to("gcc", dir.write("plugin.c", text), &["-O2", "-shared", "-fPIC"], format!("{name}.so"));
    }
    assert_sites(&heap_of(&dir, &[], &program, &["plugins"]), &[("first", [2, 48, 0]), ("second", [2, 208, 0])]);
}

#[test]
fn only_what_nothing_reaches_is_a_leak() {
    let (dir, program) = built(&["-O2"]);
    let heap = heap_of(&dir, &[], &program, &["roots"]);
    let reachable =
        ["in_mapping", "in_waiting_thread", "in_caller_of_exit"].map(|it| site(&heap, it)["reachable_bytes"].clone());
    assert_eq!((reachable, &heap["leaked_bytes"]), ([21, 22, 23].map(Value::from), &0.into()));

    let heap = heap_of(&dir, &[], &program, &["replaced"]);
    assert_eq!((&heap["leaked_bytes"], &site(&heap, "get")["leaked_bytes"]), (&Value::Null, &Value::Null));
    assert!(dir.tallyprof(&["heap"]).success().stdout.contains("leaks of scenes are unknown: it called exec"));
}

#[test]
fn bad_frees_have_stacks_and_leave_the_totals_alone() {
    let (dir, program) = built(&["-O2"]);
    for (scene, kind, live) in [("twice", "double", 0), ("unknown", "unknown", 40)] {
        let recorded = dir.record(&["--heap"], &program, &[scene]).exits_with(128 + libc::SIGABRT);
        assert!(recorded.stderr.contains("1 free of what was not a live block"), "{}", recorded.stderr);
        let heap = dir.tallyprof(&["heap", "--json"]).json();
        let [free] = rows(&heap["bad_frees"]) else { panic!("{heap}") };
        assert_eq!((&free["kind"], functions(&free["stack"])[0]), (&kind.into(), "second_free"));
        assert_eq!((&heap["allocations"], &heap["exit_bytes"]), (&1.into(), &live.into()));
        if kind == "double" {
            assert_eq!([functions(&free["freed_at"])[0], functions(&free["allocated_at"])[0]], ["put", "get"]);
        }
        assert!(dir.tallyprof(&["heap"]).success().stdout.contains("second_free"));
    }
}

#[test]
fn garbage_in_the_slab_cannot_break_the_program() {
    let (dir, program) = built(&["-O2"]);
    let recorded = dir.record(&["--heap", "--count", "none"], &program, &["scribbling"]).success();
    assert_eq!(recorded.stdout, "survived\n");
    assert!(dir.tallyprof(&["heap", "--json"]).success().stdout.contains("not to be trusted"));
}

#[test]
fn a_snapshot_has_no_leaks_and_the_program_outlives_its_recorder() {
    let (dir, program) = built(&["-O2"]);
    let mut recording = Running::start(&mut dir.record_command(&["--heap", "-F", "0"], &program, &["waiting"]));
    recording.wait_for_stdout("ready");
    recording.signal(libc::SIGUSR1);
    recording.wait_for_stderr("wrote the profile so far");
    let heap = dir.tallyprof(&["heap", "--json"]).json();
    assert_eq!((&site(&heap, "get")["exit_bytes"], &heap["leaked_bytes"]), (&14.into(), &Value::Null));
    dir.tallyprof(&["tree", "--metric", "leaked"]).fails_with(2, &["still running"]);

    recording.signal(libc::SIGKILL);
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", recording.pid())).unwrap_or(") Z".into());
    eventually("the recorder's end", || state().contains(") Z"));
    dir.write("go", "");
    eventually("the program's end", || recording.stdout().contains("finished"));
}

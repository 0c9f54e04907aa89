//! perf.data, and the text of `perf script`.

use super::{Figures, analyse, assert_same_in_work, figures, fuzzed_source, has_warning, report, summed, work};
use std::io::Cursor;
use tallyprof_import::{perf_data, perf_script};
use tallyprof_profile::{Profile, decode_text};
use tallyprof_testkit::{Outcome, Scratch, fuzz_bytes, is_root, named, run, run_with_input};

const SCALE: &str = "200000";

/// perf keeps copies of binaries in the home folder.
fn perf(dir: &Scratch, line: &str) -> Outcome {
    run(dir.command("perf").env("HOME", dir.path()).args(line.split(' '))).success()
}

fn record(dir: &Scratch, options: &str) -> Outcome {
    // Only root may ask for the kernel's frames.
    let frames = if is_root() && !options.contains(":u") { "" } else { " --user-callchains" };
    perf(dir, &format!("record -q --no-bpf-event -F 4000 {options}{frames} -- ./work {SCALE}"))
}

/// For each event, the sum of the periods that end in each symbol.
fn periods(dir: &Scratch) -> Vec<Figures> {
    let table = perf(dir, "report --stdio --no-children --no-inline --no-group -g none -F period,sym").stdout;
    fn row(line: &str) -> Option<(&str, f64)> {
        let (period, symbol) = line.trim().split_once(" [")?;
        Some((&symbol[3..], period.trim().parse().ok()?))
    }
    table.split("# Samples: ").skip(1).map(|event| summed(event.lines().filter_map(row))).collect()
}

#[track_caller]
fn assert_as_in_perf_report(dir: &Scratch, file: &str, events: &[(&str, f64)]) {
    let theirs = periods(dir);
    assert_eq!(theirs.len(), events.len());
    for (&(event, scale), theirs) in events.iter().zip(theirs) {
        let ours = report(dir, &[file, "--no-inline", "--metric", event]);
        assert_same_in_work(&figures(&ours, "self", scale), &theirs, event);
        assert_eq!((ours["total"].as_f64().unwrap() * scale).round(), theirs.values().sum::<f64>(), "{event}");
    }
}

#[test]
fn copies_of_stacks_are_unwound_and_each_event_is_a_metric() {
    let dir = Scratch::new();
    work(&dir, &["-fomit-frame-pointer"]);
    record(&dir, "-e cpu-clock -e page-faults/period=10/ --call-graph dwarf,4096");
    let events = [("cpu-clock", 1e9), ("page-faults/period=10/", 1.0)];
    assert_as_in_perf_report(&dir, "perf.data", &events);

    dir.write("script.txt", perf(&dir, "script --hide-call-graph").stdout);
    assert_as_in_perf_report(&dir, "script.txt", &events);
    dir.write("script.txt", perf(&dir, "script --no-inline").stdout);
    let [ours, by_perf] = ["perf.data", "script.txt"].map(|file| report(&dir, &[file, "--no-inline"]));
    let [totals, perfs_totals] = [&ours, &by_perf].map(|report| figures(report, "total", 1e9));
    // perf's own unwinder gives up on a sample now and then.
    for caller in ["main", "light", "heavy", "deep"] {
        let missed = totals[caller] - perfs_totals[caller];
        assert!((0.0..=4.0 * 1e9 / 4000.0).contains(&missed), "{caller}: {totals:?} {perfs_totals:?}");
    }
    assert_eq!(named(&ours["functions"], "spin")["line"], 9);
    dir.write("script.txt", "work 7 1.5: 9 page-faults: 10 a (work)\nwork 7 1.6: 2000000 cpu-clock: 20 b (work)\n");
    assert_eq!(report(&dir, &["script.txt"])["total"], 0.002, "time is shown, whatever is sampled first");

    dir.tallyprof(&["merge", "-o", "tally.prof", "perf.data"]).success();
    let saved = Profile::load(&dir.join("tally.prof")).unwrap();
    let slices_of = |name: &str| {
        let is_within = |stack| saved.frames_of(stack).any(|frame| saved[frame.function].name == name);
        Vec::from_iter(saved.samples().iter().filter(|it| is_within(it.stack)).map(|it| it.slice.unwrap()))
    };
    assert!(slices_of("worker").iter().max() < slices_of("deep").iter().min());
    dir.tallyprof(&["report", "perf.data", "--metric", "cycles"]).fails_with(2, &["cycles", "cpu-clock, page-faults"]);
}

#[test]
fn chains_bare_samples_groups_and_compression_give_perfs_figures() {
    let dir = Scratch::for_ordinary_user();
    work(&dir, &["-fno-omit-frame-pointer"]);
    record(&dir, "-e cpu-clock:u -g -z");
    assert_as_in_perf_report(&dir, "perf.data", &[("cpu-clock", 1e9)]);
    assert!(
        dir.tallyprof(&["export", "--format", "folded", "perf.data"]).success().stdout.contains("main;deep;deep;deep;")
    );

    record(&dir, "-e {cpu-clock:u,task-clock:u}:S");
    assert_as_in_perf_report(&dir, "perf.data", &[("cpu-clock", 1e9), ("task-clock", 1e9)]);
    assert!(has_warning(&report(&dir, &["perf.data"]), "no call stacks"));
}

#[test]
fn a_pipe_and_a_file_are_read_from_standard_input() {
    let dir = Scratch::new();
    work(&dir, &[]);
    let from_input =
        |bytes: &[u8]| run_with_input(dir.command(dir.tallyprof_path()).args(["report", "--json", "-"]), bytes).json();
    let piped = record(&dir, "-e cpu-clock:u --call-graph dwarf,1024 -z -o -").stdout_bytes;
    assert!(named(&from_input(&piped)["functions"], "heavy")["total"].as_f64() > Some(0.0));
    record(&dir, "-e cpu-clock:u");
    assert_eq!(from_input(&dir.read("perf.data"))["functions"], report(&dir, &["perf.data"])["functions"]);
}

#[test]
fn a_file_that_was_cut_short_gives_what_it_holds() {
    let dir = Scratch::new();
    work(&dir, &[]);
    record(&dir, "-e page-faults:u -e cpu-clock:u --call-graph dwarf,1024");
    let whole = dir.read("perf.data");
    let samples = |bytes: &[u8]| {
        dir.write("part", bytes);
        let report = report(&dir, &["part", "--metric", "cpu-clock"]);
        assert_eq!(has_warning(&report, "part was cut short"), bytes != whole);
        assert!(named(&report["functions"], "spin")["self"].as_f64() > Some(0.0));
        report["samples"].as_u64().unwrap()
    };
    let word = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    let mut killed = whole[..word(40) + word(48)].to_vec();
    killed[48..56].fill(0);
    let all = samples(&whole);
    assert_eq!(samples(&killed), all);
    assert!((all / 4..all).contains(&samples(&killed[..killed.len() * 3 / 4 + 3])));
    dir.write("part", &whole[..200]);
    dir.tallyprof(&["report", "part"]).fails_with(2, &["part", "cut short"]);
}

#[test]
fn another_build_lends_no_names() {
    let dir = Scratch::new();
    std::fs::copy(work(&dir, &[]), dir.join("moved")).unwrap();
    record(&dir, "-e cpu-clock:u");
    work(&dir, &["-O0"]);
    let with_home = |home: &str, more: &[&str]| {
        let mut command = dir.command(dir.tallyprof_path());
        run(command.env("HOME", dir.join(home)).args(["report", "--json", "perf.data"]).args(more)).json()
    };
    let unnamed = with_home("elsewhere", &[]);
    assert_eq!(unnamed["functions"][0]["name"], "[work]");
    assert!(has_warning(&unnamed, "work has changed"));
    assert_eq!(with_home("elsewhere", &["--exe", "moved"])["functions"][0]["name"], "spin");
    assert_eq!(with_home(".", &[])["functions"][0]["name"], "spin");
}

#[test]
fn fuzz_perf_data_and_perf_script() {
    const SPIN: &str =
        "void _start(void) { for (volatile int i = 0; i < 5000000; i++); asm(\"syscall\" :: \"a\"(60), \"D\"(0)); }";
    let dir = Scratch::new();
    dir.compile_text("gcc", "work.c", SPIN, &["-g", "-static", "-nostdlib"]);
    let piped = record(&dir, "-e cpu-clock:u -z -g --buildid-mmap -o -").stdout_bytes;
    record(&dir, "-e cpu-clock:uS -e page-faults:u --call-graph dwarf,64");
    fuzz_bytes(400, &[piped, dir.read("perf.data")], |bytes| match perf_data::is_piped(bytes) {
        true => analyse(perf_data::read_piped(bytes, fuzzed_source())),
        false => analyse(perf_data::read(Cursor::new(bytes), fuzzed_source())),
    });
    fuzz_bytes(500, &[super::text::PERF_SCRIPT], |bytes| {
        perf_script::recognises(&decode_text(bytes));
        analyse(perf_script::read(&decode_text(bytes), fuzzed_source()));
    });
}

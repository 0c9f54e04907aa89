//! Our own profiles, in gprof's and D's terms, with no `-pg`.

use crate::*;
use tallyprof_testkit::named;

/// The calls column of a flat profile, with the names.
fn calls(listing: &str) -> Vec<(String, u64)> {
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, calls, _, _, name] => Some((name.into(), calls.parse().ok()?)),
        _ => None,
    };
    let mut rows: Vec<_> = listing.lines().filter_map(row).collect();
    rows.sort();
    rows
}

#[test]
fn old_scripts_get_the_same_calls_without_pg() {
    let expected = calls(&run_cycles("gcc", &["-pg"]).run("gprof", &["-b", "-p"]).success().stdout);
    assert_eq!(expected.len(), 10);
    let dir = run_cycles("gcc", &[]);
    dir.record(&["-F", "4000"], "./a.out", &[]).success();
    for files in [&[][..], &["tally.prof"], &["a.out", "tally.prof"]] {
        let found = calls(&dir.tallyprof(&[&["gprof", "-b", "-p"], files].concat()).success().stdout);
        assert!(expected.iter().chain([&("main".into(), 1)]).all(|row| found.contains(row)), "{found:?}");
    }
    for (flags, expected) in [
        ("-q", "12+94 "),
        ("-q", "53+30 "),
        ("-zp", " unused\n"),
        ("-A", "184 -> static void spin"),
        ("-lA", "15300000 ->     sink += i;"),
        ("-lA", "##### -> void unused"),
        ("-lp", "ping (cycles.c:13 @"),
        ("-kmain/ping", " 43+30 "),
    ] {
        let outcome = dir.tallyprof(&["gprof", "-b", flags]).success();
        assert!(outcome.stdout.contains(expected), "no {expected:?} in {outcome}");
    }

    dir.tallyprof(&["export", "--format", "gmon", "-o", "gmon.out"]).success();
    dir.tallyprof(&["gprof", "-s", "tally.prof"]).success();
    assert!(dir.read("gmon.sum") == dir.read("gmon.out"));
    let found = calls(&same_as_gnu(&dir, "-p"));
    assert!(expected.iter().all(|row| found.contains(row)), "{found:?}");
    let [recorded, exported] = ["tally.prof", "gmon.out"].map(|file| {
        let report = dir.tallyprof(&["report", "--json", "--exe", "a.out", file]).json();
        named(&report["functions"], "ping")["self_seconds"].as_f64().unwrap()
    });
    assert!(recorded > 0.0 && (recorded - exported).abs() <= 0.001, "{recorded} became {exported}");
}

#[test]
fn stacks_say_which_caller_took_the_time() {
    let dir = Scratch::new();
    let source = "void work(long n) { for (volatile long i = 0; i < n; i++); }
        void cheap(void) { for (int i = 0; i < 99; i++) work(1); }
        void costly(void) { work(60000000); }
        int main(void) { cheap(); costly(); }";
    dir.record(&[], dir.compile_text("gcc", "p.c", source, &["-g"]), &[]).success();
    let listing = dir.tallyprof(&["gprof", "-b", "-q"]).success().stdout;
    let entry = listing.lines().find(|line| line.starts_with('[') && line.contains(" costly [")).unwrap();
    let percent: f64 = entry.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(percent > 50.0, "sharing by calls would give it 1%: {listing}");
}

#[test]
fn a_d_program_has_the_calls_that_ldc2_counts_and_its_runtime_adds_to_them() {
    let dir = Scratch::new();
    let traced = dir.compile_to("ldc2", program("calls.d"), &["--fdmd-trace-functions"], "traced");
    dir.run(&traced, &[]).success();
    let report = |file| dir.tallyprof(&["report", "--json", file]).json();
    let theirs = report("trace.log");
    dir.record(&[], dir.compile("ldc2", program("calls.d"), &["-g"]), &[]).success();
    let (ours, once) = (report("tally.prof"), trace_logs::own_arcs(&theirs));
    assert_eq!((trace_logs::own_arcs(&ours), once.len()), (once.clone(), 5));
    for function in theirs["functions"].as_array().unwrap() {
        assert_eq!(named(&ours["functions"], function["name"].as_str().unwrap())["calls"], function["calls"]);
    }

    dir.tallyprof(&["export", "--format", "trace-log", "-o", "trace.log"]).success();
    dir.run(&traced, &[]).success();
    let merged = String::from_utf8_lossy(&dir.read("trace.log")).into_owned();
    assert!(merged.contains("\t43780\t_D1a3fibFiZi\n_D1a3fibFiZi\t43782\t"), "{merged}");
}

#[test]
fn a_recording_gives_a_link_order() {
    let dir = run_cycles("gcc", &[]);
    dir.record(&[], "./a.out", &[]).success();
    let order = dir.tallyprof(&["order", "--by", "startup"]).fails_with(0, &["before, about"]).stdout;
    let place = |name| order.lines().position(|line| line == name);
    assert!(place("main").is_some() && ["main", "ping", "fact", "helper_b"].map(place).is_sorted(), "{order}");
    assert_eq!(["unused", "__libc_start_main"].map(place), [None, None]);
}

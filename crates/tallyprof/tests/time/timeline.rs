//! When things happened, in programs that say so themselves.

use crate::{ALL_RIGHTS, Program, Rights};
use std::net::TcpListener;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Running, Scratch, Value, eventually, named, run};

const PHASES: [&str; 3] = ["load", "solve", "store"];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn numbers_in(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn users_may_use_perf() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse::<i32>().unwrap() <= 2
}

/// From the start of the first stretch of a function to the end of its last.
fn extent(timeline: &Value, function: &str) -> (f64, f64) {
    let own = rows(&timeline["stretches"]).iter().filter(|row| rows(&row["stack"]).contains(&function.into()));
    let bounds = own.map(|row| (number(&row["from"]), number(&row["to"])));
    bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_else(|| panic!("no {function} in {timeline}"))
}

/// The phases among `names`, with repetitions dropped.
fn order<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut phases: Vec<&str> = names.filter(|name| PHASES.contains(name)).collect();
    phases.dedup();
    phases
}

/// No timer fires while a hypervisor has the processor, so on a busy host some time is no function's.
fn unlocated(report: &Value) -> f64 {
    let is_unlocated = |row: &&Value| row["name"] == "[unsampled]" || row["name"] == "[kernel]";
    rows(&report["functions"]).iter().filter(is_unlocated).map(|row| number(&row["self_seconds"])).sum()
}

#[test]
fn three_phases_show_in_order_and_a_span_within_one_is_all_its_own() {
    let program = Program::build("phases.c");
    for rights in ALL_RIGHTS {
        let lengths = numbers_in(&program.record(rights, &[], &[], &["./program", "phases"]).stdout);
        let timeline = program.0.tallyprof(&["timeline", "--json", "--slices", "30"]).json();
        let busiest = rows(&timeline["slices"]).iter().filter_map(|slice| slice["functions"][0]["name"].as_str());
        assert_eq!(order(busiest), PHASES, "{rights:?}: {timeline}");
        let text = program.0.tallyprof(&["timeline"]).success().stdout;
        assert_eq!(order(text.split_once("Phases and stalls").unwrap().1.split_whitespace()), PHASES, "{text}");

        for (phase, length) in PHASES.into_iter().zip(lengths) {
            let (from, to) = extent(&timeline, phase);
            assert!((0.7..1.3).contains(&((to - from) / length)), "{rights:?}: {phase} took {length}: {text}");
            let [from, to] = [0.2, 0.8].map(|part| (from + part * (to - from)).to_string());
            let report = program.0.tallyprof(&["report", "--json", "--from", &from, "--to", &to]).json();
            let row = named(&report["functions"], phase);
            let located = number(&report["seconds"]) - unlocated(&report);
            assert!(located > 0.5 * number(&report["seconds"]), "{rights:?}: {report}");
            assert!(number(&row["total_seconds"]) > 0.95 * located, "{rights:?}: {report}");
            assert!(row["calls"].is_null() && row["calls_at_least"].is_null() && report["instructions"].is_null());
        }
        let in_slices = rows(&timeline["slices"]).iter().flat_map(|slice| rows(&slice["functions"]));
        let whole = number(&program.0.tallyprof(&["report", "--json"]).json()["seconds"]);
        assert!((in_slices.map(|row| number(&row["seconds"])).sum::<f64>() - whole).abs() < 1e-4);
        std::fs::remove_file(program.0.join("tally.prof")).unwrap();
    }
}

#[test]
fn running_runnable_and_blocked_agree_with_the_scheduler_and_idlers_leave_only_the_tables() {
    let program = Program::build("phases.c");
    for rights in [Rights::OrdinaryUser, Rights::NoPerf] {
        let output = program.record(rights, &[], &["--clock", "wall"], &["./program", "states"]).stdout;
        let &[running, queued, napped] = &numbers_in(&output)[..] else { panic!("{output}") };
        let report = program.0.tallyprof(&["report", "--by", "thread", "--json"]).json();
        assert_eq!(report["sampler"] == "perf", rights == Rights::OrdinaryUser && users_may_use_perf());
        let rival = named(&report["threads"], "rival");
        for (state, seconds) in [("running_seconds", running), ("runnable_seconds", queued)] {
            let ratio = number(&rival[state]) / seconds;
            assert!((0.7..1.4).contains(&ratio), "{rights:?}: {output}: {rival}");
        }
        let idler = named(&report["threads"], "idler");
        assert!(number(&idler["blocked_seconds"]) > 0.25, "{idler}");
        let blocked = program.0.tallyprof(&["report", "--state", "blocked", "--json"]).json();
        let naps = number(&named(&blocked["functions"], "naps")["total_seconds"]);
        assert!((0.6..1.4).contains(&(naps / napped)), "{rights:?}: {naps} s, not {napped}");

        let table = |options: &[&str]| program.0.tallyprof(&[&["tree"], options].concat()).success().stdout;
        assert!(table(&[]).contains("1 thread that only idled (idler)") && !table(&[]).contains("pause"));
        assert!(table(&["--show-idle"]).contains("pause") && table(&["--thread", "idler"]).contains("pause"));
        assert!(number(&named(&report["functions"], "idles")["total_seconds"]) > 0.25);
        std::fs::remove_file(program.0.join("tally.prof")).unwrap();
    }
}

#[test]
fn three_times_the_work_in_an_openmp_loop_shows_although_the_other_thread_spins() {
    let dir = Scratch::new();
    let source = dir.write("uneven.c", include_str!("uneven.c"));
    for (compiler, linking) in [("gcc", "-pie"), ("gcc", "-static"), ("clang", "-pie")] {
        let program = dir.compile(compiler, &source, &["-O2", "-g", "-fopenmp", "-fPIE", linking]);
        run(dir.record_command(&["-q", "--count", "none"], program, &[]).env("OMP_WAIT_POLICY", "active")).success();
        let report = dir.tallyprof(&["report", "--by", "thread", "--json"]).json();
        let spread = &named(&report["imbalance"], "relax")["self"];
        assert!((2.4..3.8).contains(&(number(&spread["max"]) / number(&spread["min"]))), "{compiler}: {report}");
        let [busy, waiting] = rows(&report["threads"]) else { panic!("{report}") };
        let [longer, shorter] = [busy, waiting].map(|thread| number(&thread["running_seconds"]));
        let (longer, shorter, slack) =
            (longer.max(shorter), longer.min(shorter), unlocated(&dir.tallyprof(&["report", "--json"]).json()));
        assert!(longer > 2.3 * (shorter - slack) && longer - slack < 3.8 * shorter, "{compiler} {linking}: {report}");
        assert!(
            number(&waiting["spinning_seconds"]) + number(&busy["spinning_seconds"]) > 0.0,
            "{compiler} {linking}: {report}"
        );
    }
}

#[test]
fn kernel_frames_open_a_call_on_request_where_the_kernel_shows_them() {
    let program = Program::build("phases.c");
    program.record(Rights::Ours, &[], &[], &["./program", "reads"]);
    let folded = program.0.tallyprof(&["export", "--format", "folded"]).success().stdout;
    assert!(folded.contains(";reads;read ") && !folded.contains("read;"), "{folded}");
    let opened = program.0.tallyprof(&["report", "--json", "--show-kernel"]).json();
    let in_kernel = rows(&opened["functions"]).iter().filter(|row| row["module"] == "[kernel]");
    let seconds: f64 = in_kernel.map(|row| number(&row["self_seconds"])).sum();
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    if opened["sampler"] == "perf" && symbols.starts_with("ffff") {
        assert!(seconds > 0.7 * number(&opened["seconds"]), "{opened}");
        assert!(number(&named(&opened["functions"], "vfs_read")["total_seconds"]) > 0.6 * seconds, "{opened}");
        let profile = Profile::load(&program.0.join("tally.prof")).unwrap();
        assert!(profile.frames.iter().all(|frame| frame.address < Some(1 << 63)));
    }
    std::fs::remove_file(program.0.join("tally.prof")).unwrap();
    program.record(Rights::NoPerf, &[], &[], &["./program", "reads"]);
    assert!(program.0.tallyprof(&["tree", "--show-kernel"]).success().stdout.contains("no kernel frames"));
}

#[test]
fn a_builds_processes_are_named_by_their_files_and_keep_no_other_argument() {
    let dir = Scratch::new();
    for name in ["src/lvm.c", "src/lgc.c"] {
        dir.write(name, "#include <stdio.h>\n#include <stdlib.h>\nint f(void) { return puts(KEY); }\n");
    }
    dir.write("src/lgc.o", "left from the last build");
    dir.write("build", "cd src; for file in lvm lgc; do gcc -O2 '-DKEY=\"hunter2\"' -c $file.c -o $file.o; done");
    dir.record(&["-q", "--count", "none", "-F", "4000"], "sh", &["build"]).success();
    let profile = Profile::load(&dir.join("tally.prof")).unwrap();
    let compilers = profile.processes.iter().filter(|process| process.name == "cc1");
    assert_eq!(Vec::from_iter(compilers.map(|process| &process.files[..])), [["lvm.c"], ["lgc.c"]]);
    let everything = format!("{profile:?}");
    assert!(!everything.contains("hunter2") && !everything.contains("lgc.o"));
    let table = dir.tallyprof(&["report", "--by", "process"]).success().stdout;
    assert!(table.contains("cc1 lvm.c ") && table.contains("cc1 lgc.c "), "{table}");
    let one = dir.tallyprof(&["report", "--by", "process", "--json", "--process", "cc1 lgc.c"]).json();
    assert_eq!(Vec::from_iter(rows(&one["processes"]).iter().map(|row| &row["files"][0])), ["lgc.c"]);
}

/// Redis's own log of slow commands says how long the stall was.
#[test]
fn a_stall_in_a_loaded_redis_is_listed_with_the_function_that_caused_it() {
    let dir = Scratch::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let settings = ["--bind", "127.0.0.1", "--port", &port, "--save", "", "--enable-debug-command", "local"];
    let mut server = Running::start(&mut dir.record_command(&["-q", "--count", "none"], "redis-server", &settings));
    server.wait_for_stdout("Ready to accept connections");
    let ask = |words: &[&str]| dir.run("redis-cli", &[&["-p", &port], words].concat()).success().stdout;
    ask(&["debug", "populate", "200000"]);
    let mut load = Running::start(dir.command("redis-benchmark").args(["-p", &port, "-q", "-t", "set", "-n", "30000"]));
    eventually("load", || ask(&["info", "commandstats"]).contains("cmdstat_set"));
    ask(&["keys", "user:*"]);
    let stall = ask(&["slowlog", "get", "-1"]);
    let stall = Vec::from_iter(stall.lines());
    let microseconds: f64 = stall[stall.iter().position(|&word| word == "keys").unwrap() - 1].parse().unwrap();
    load.ends_within(std::time::Duration::from_secs(60));
    ask(&["shutdown", "nosave"]);
    server.wait().success();

    let text = dir.tallyprof(&["timeline"]).success().stdout;
    assert!(text.split_once("Phases and stalls").unwrap().1.contains("› keysCommand"), "{text}");
    let (from, to) = extent(&dir.tallyprof(&["timeline", "--json"]).json(), "keysCommand");
    assert!((0.6..1.4).contains(&((to - from) * 1e6 / microseconds)), "{microseconds} µs: {text}");
}

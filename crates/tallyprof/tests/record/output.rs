//! The profile's file, the summary, and the program's own streams.

use crate::{Fixture, calls, samples_in};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use tallyprof_testkit::{Scratch, named, run, run_with_input, tallyprof_path};

#[test]
fn the_profile_that_is_replaced_is_kept_as_old() {
    let fixture = Fixture::new();
    for request in ["f=1", "f=2", "f=3"] {
        fixture.record(&["-q"], &[request]).success();
    }
    assert_eq!((fixture.calls("f"), calls(&fixture.profile("tally.prof.old"), "f")), (3, 2));
    let mut files: Vec<_> = fixture.folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    files.sort();
    assert_eq!(files, ["server", "tally.prof", "tally.prof.old"]);
}

#[test]
fn append_sums_runs() {
    let fixture = Fixture::new();
    for request in ["f=4", "f=5"] {
        fixture.record(&["-q", "--append"], &[request]).success();
    }
    assert_eq!((fixture.calls("f"), fixture.profile("tally.prof").runs.len()), (9, 2));
}

#[test]
fn the_name_can_hold_the_process_and_the_host() {
    let fixture = Fixture::new();
    let mut server = fixture.start(&["-o", "on-%h-%p.prof"]);
    server.ask("f=2");
    let pid = server.pid;
    server.finish().success();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(calls(&fixture.profile(&format!("on-{}-{pid}.prof", host.trim())), "f"), 2);
}

#[test]
fn the_summary_names_the_top_function_and_the_next_command() {
    let fixture = Fixture::new();
    let outcome = fixture.record(&[], &["late", "exit=3"]).fails_with(3, &["late", "tallyprof "]);
    assert_eq!(outcome.stdout, "");
    assert_eq!(fixture.record(&["-q"], &["late"]).success().stderr, "");
}

#[test]
fn a_program_of_a_millisecond_has_full_counts_and_a_note_on_its_samples() {
    let fixture = Fixture::new();
    let summary = fixture.record(&[], &["f=7"]).success().stderr;
    let table = fixture.folder.tallyprof(&["report"]).success();
    for text in [summary, table.stdout + &table.stderr] {
        assert!(text.contains("sample") && !text.contains("NaN") && !text.contains("inf%"), "{text}");
    }
    assert_eq!(named(&fixture.folder.tallyprof(&["report", "--json"]).json()["functions"], "f")["calls"], 7);
}

#[test]
fn what_was_not_measured_is_null() {
    let fixture = Fixture::new();
    let late = |options: &[&str]| {
        fixture.record(options, &["late"]).success();
        let report = fixture.folder.tallyprof(&["report", "--json"]).json();
        ["calls", "instructions", "self_seconds"].map(|field| !named(&report["functions"], "late")[field].is_null())
    };
    assert_eq!(late(&[]), [true, true, true]);
    assert_eq!(late(&["--count", "calls"]), [true, false, true]);
    assert_eq!(late(&["--count", "none"]), [false, false, true]);
    assert_eq!(late(&["--skip", "late"]), [false, false, true]);
    assert_eq!(late(&["-F", "0"]), [true, true, false]);
}

#[test]
fn input_output_and_arguments_pass_through_as_bytes() {
    let folder = Scratch::new();
    let mut command = folder.record_command(&["-q"], "sh", &["-c", "cat; printf %s \"$1\" \"$2\"", "sh", "--help"]);
    let outcome = run_with_input(command.arg(OsStr::from_bytes(b"\xfe")), b"\xff\0").success();
    assert_eq!(outcome.stdout_bytes, b"\xff\0--help\xfe");
}

#[test]
fn a_closed_pipe_ends_the_program_as_usual_and_the_profile_is_written() {
    let fixture = Fixture::new();
    let script = r#"("$0" record -q -- yes; echo $? > status) | head -1; "$0" record -- ./server f=2 late 2>&1 | true"#;
    let outcome = run(fixture.folder.command("sh").args(["-c", script]).arg(tallyprof_path())).success();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("y\n", ""));
    assert_eq!(fixture.folder.read("status"), b"141\n");
    assert_eq!(fixture.calls("f"), 2);
    assert!(samples_in(&fixture.profile("tally.prof"), "late") > 0);
}

#[test]
fn each_job_of_a_parallel_make_can_be_seen_alone() {
    let fixture = Fixture::new();
    fixture.folder.write("Makefile", "all: 1 2 3 4 5\n1 2 3 4 5:\n\t@./server f=$@\n");
    run(fixture.folder.record_command(&["-q"], "make", &["-j4"]).env_remove("MAKEFLAGS")).success();
    let profile = fixture.profile("tally.prof");
    let rows = profile.counts.each().flat_map(|(_, counts)| counts.functions);
    let mut by_process: Vec<_> = rows.filter(|row| profile[row.function].name == "f").map(|row| row.calls).collect();
    by_process.sort();
    assert_eq!(by_process, [1, 2, 3, 4, 5]);
}

#[test]
fn stripped_programs_of_the_system_give_the_same_output_and_get_counts() {
    let folder = Scratch::new();
    folder.write("words", (0..50_000u64).map(|n| format!("word {}\n", n * n)).collect::<String>());
    let jobs: [(&str, &[&str]); 3] = [
        ("/usr/bin/gzip", &["-9cn", "words"]),
        ("/usr/bin/sed", &["-E", r"s/([0-9])([0-9]+)/\2\1/", "words"]),
        ("/usr/bin/python3", &["-S", "-c", "print(sum(len(str(n)) for n in range(300000)))"]),
    ];
    for (program, args) in jobs {
        let recorded = folder.record(&["-q"], program, args).success();
        assert!(recorded.stdout_bytes == folder.run(program, args).success().stdout_bytes, "{recorded}");
        let report = folder.tallyprof(&["report", "--json"]).json();
        assert!(report["instructions"].as_u64() > Some(1_000_000) && report["samples"].as_u64() > Some(0), "{program}");
    }
}

//! `record --twice`.

use crate::{Fixture, calls};
use std::fs::File;
use std::io::Seek;
use std::process::Stdio;
use tallyprof_profile::Note;
use tallyprof_testkit::{Running, Scratch, eventually, named};

const DIFFERS_THE_SECOND_TIME: &str = r#"
#include <stdio.h>
__attribute__((noipa)) void work(void) { for (volatile int left = 200000000; left; left--); }
__attribute__((noipa)) void counted(void) {}
int main(void) {
    if (fopen("ran", "wx")) work();
    else counted();
}
"#;

#[test]
fn the_time_is_the_first_runs_and_the_counts_are_the_seconds() {
    for folder in Scratch::for_each_user() {
        let program = folder.compile_text("gcc", "differs.c", DIFFERS_THE_SECOND_TIME, &["-g", "-O2"]);
        folder.record(&["--twice"], &program, &[]).success();
        let report = folder.tallyprof(&["report", "--json", "--all"]).json();
        let (work, counted) = (named(&report["functions"], "work"), named(&report["functions"], "counted"));
        assert_eq!((&work["calls"], &counted["calls"]), (&0.into(), &1.into()));
        assert!(work["total_seconds"].as_f64().unwrap() > 0.5 * report["seconds"].as_f64().unwrap(), "{report}");
    }
}

#[test]
fn a_file_is_read_twice_from_where_it_stood() {
    let folder = Scratch::new();
    let mut input = File::open(folder.write("input", "skipped read\n")).unwrap();
    input.seek_relative("skipped ".len() as i64).unwrap();
    let outcome = Running::start_with_stdin(&mut folder.record_command(&["--twice"], "cat", &[]), Stdio::from(input));
    assert_eq!(outcome.wait().success().stdout, "read\nread\n");
}

#[test]
fn a_pipe_is_refused_before_anything_runs() {
    let folder = Scratch::new();
    let mut recorder =
        Running::start_with_stdin(&mut folder.record_command(&["--twice"], "tee", &["copy"]), Stdio::piped());
    let _open_end = recorder.stdin.take();
    recorder.wait().fails_with(125, &["cannot replay", "< FILE"]);
    assert!(!folder.join("copy").exists() && !folder.join("tally.prof").exists());
}

#[test]
fn different_endings_are_told() {
    let fixture = Fixture::new();
    let script = format!("{} > /dev/null; mkdir once", fixture.server.display());
    fixture.folder.record(&["--twice", "-q"], "sh", &["-c", &script]).fails_with(1, &["ended differently"]);
    let profile = fixture.profile("tally.prof");
    assert!(profile.notes.contains(&Note::RunsEndedDifferently { untouched: 0, counted: 1 }));
    assert_eq!((profile.runs.len(), calls(&profile, "main")), (1, 1));
}

#[test]
fn an_interrupted_first_run_has_no_second() {
    let folder = Scratch::new();
    let script = "echo ran >> log; exec sleep 60";
    let recorder = Running::start(&mut folder.record_command(&["--twice"], "sh", &["-c", script]));
    eventually("the first run starts", || folder.join("log").exists() && folder.read("log") == b"ran\n");
    recorder.signal_group(libc::SIGINT);
    recorder.wait().exits_with(128 + libc::SIGINT);
    assert_eq!(folder.read("log"), b"ran\n");
    folder.tallyprof(&["report"]).success();
}

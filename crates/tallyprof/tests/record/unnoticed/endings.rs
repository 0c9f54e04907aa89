//! Crashes of the program, the death of the recorder, and limits that are too tight for it.

use crate::Calls::{AtLeast, Exact};
use crate::{Way, ways, ways_with};
use std::process::Stdio;
use tallyprof_testkit::{Running, eventually, run};

impl Way {
    /// The functions of each thread in the core file, and what else gdb has to say.
    fn read_core(&self) -> (Vec<String>, String) {
        let files = self.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut cores = files.filter(|file| file.file_name().unwrap().to_string_lossy().starts_with("core"));
        let core = cores.next().expect("a core file; kernel.core_pattern must be `core`");
        let options = [
            "-nx",
            "-batch",
            "-iex",
            "set debug-file-directory none",
            "-ex",
            "thread apply all bt",
            "crash",
            core.to_str().unwrap(),
        ];
        let outcome = self.folder.run("gdb", &options).success();
        std::fs::remove_file(core).unwrap();
        let frames = outcome.stdout.lines().filter(|line| line.starts_with('#'));
        let names = frames.filter_map(|line| Some(line.split(" (").next()?.rsplit(' ').next()?.to_owned()));
        let warnings = outcome.stderr.replace(|it: char| it.is_ascii_digit(), "");
        (names.filter(|name| name != "spin").collect(), warnings)
    }
}

#[test]
fn a_core_dump_reads_as_that_of_a_plain_run() {
    for (way, job) in ways_with("crash.c", &[]).iter().zip(["./crash", "./crash abort"].into_iter().cycle()) {
        let script = format!("ulimit -c unlimited; exec {job}");
        let status = way.folder.run("sh", &["-c", &script]).status;
        let plain = way.read_core();
        assert!(plain.0.join(" ").contains("middle outer main"), "{plain:?}");
        way.record(&["sh", "-c", &script]).exits_with(status);
        assert_eq!(way.read_core(), plain);
        assert_eq!(way.calls("leaf"), Exact(1));
    }
}

#[test]
fn a_crash_in_the_copy_names_the_command_that_avoids_it() {
    let way = &ways_with("crash.c", &[])[0];
    way.folder.record(&[], "./crash", &[]).fails_with(128 + libc::SIGSEGV, &["SIGSEGV"]);
    assert_eq!(way.notes_with("tallyprof record --skip leaf -- ./crash"), 1);
}

#[test]
fn a_killed_recorder_leaves_a_partial_profile() {
    const SOURCE: &str = "#include <unistd.h>
        __attribute__((noipa)) int step(int n) { return n + 1; }
        int main(void) { char byte; for (int n = 0; n < 100;) n = step(n); return read(0, &byte, 1) + step(-1); }";
    for way in ways() {
        way.folder.compile_text("gcc", "waits.c", SOURCE, &["-g", "-O2"]);
        let mut command = way.folder.record_command(&["-q", "--sampler", way.sampler], "./waits", &[]);
        let recorder = Running::start_with_stdin(command.env("TALLYPROF_LOG", "recorder.log"), Stdio::piped());
        let log = || std::fs::read_to_string(way.folder.join("recorder.log")).unwrap_or_default();
        eventually("a checkpoint is saved", || log().contains("saved a checkpoint"));
        assert!(!way.folder.join("tally.prof").exists(), "only a whole profile or a snapshot shows while it runs");
        recorder.signal(libc::SIGKILL);
        eventually("the checkpoint is put in place", || way.folder.join("tally.prof").exists());
        assert_eq!((way.calls("step"), way.notes_with("partial")), (AtLeast(100), 1));
    }
}

#[test]
fn under_tight_limits_it_records_or_says_why_not() {
    let way = &ways_with("group_signal.c", &[])[0];
    let size = way.folder.tallyprof_path().metadata().unwrap().len();
    let [tight, less_tight] = [size + (12 << 20), size + (60 << 20)].map(|bytes| format!("--as={bytes}"));
    for limit in ["--sigpending=0", "--nofile=8", &tight, &less_tight, "--data=20000000"] {
        let mut command = way.folder.command("prlimit");
        let outcome = run(command.arg(limit).arg(way.folder.tallyprof_path()).args(["record", "--", "./group_signal"]));
        match outcome.status {
            0 => assert!(way.calls("before") == Exact(150) || way.notes_with("ulimit") == 1, "{outcome}"),
            _ if limit == "--sigpending=0" => panic!("{outcome}"),
            _ => drop(outcome.fails_with(125, &["ulimit"])),
        }
    }
}

#[test]
fn threads_that_end_with_their_process_leave_no_doubt() {
    for way in ways_with("racing_ends.c", &[]) {
        way.record(&["sh", "-c", "for run in 1 2 3 4 5 6 7 8 9 10; do ./racing_ends; done"]).success();
        assert_eq!((way.calls("step"), way.calls("work")), (Exact(16_000), Exact(160)));
        assert_eq!(way.notes_with("thread") - way.notes_with("short threads"), 0, "{}", way.report()["warnings"]);
    }
}

#[test]
fn children_that_are_killed_as_they_start_leave_no_doubt() {
    for way in ways_with("early_kills.c", &[]) {
        assert_eq!(way.record(&["./early_kills"]).success().stdout, "100\n");
        assert_eq!(way.calls("reaped"), Exact(100), "{}", way.report()["warnings"]);
    }
}

/// Many are killed while they tell the recorder of their libraries, with old addresses of the copy on their stacks.
#[test]
fn children_that_are_killed_in_a_counted_dynamic_linker_keep_its_counts() {
    let way = &ways_with("early_kills.c", &[])[0];
    way.folder.record(&["-q", "--instrument", "all"], "./early_kills", &["spawn"]).success();
    assert_eq!((way.calls("reaped"), way.notes_with("contradict")), (Exact(100), 0), "{}", way.report()["warnings"]);
}

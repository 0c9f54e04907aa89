//! `-p`, `-d`, `--delay`, `--start-at`, SIGUSR1 and SIGUSR2.

use crate::{Fixture, Server, calls, samples_in, state_of};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tallyprof_profile::Profile;
use tallyprof_testkit::{Running, eventually, tallyprof_path};

#[test]
fn a_running_process_is_sampled_and_runs_on() {
    for sampler in ["auto", "ptrace"] {
        let fixture = Fixture::new();
        let mut server = Server::start(fixture.folder.command(&fixture.server).arg("serve"));
        let options = ["record", "--sampler", sampler, "-d", "0.5", "-p", &server.pid.to_string()];
        let mut recorder = Running::start(fixture.folder.command(tallyprof_path()).args(options));
        while !recorder.ends_within(Duration::ZERO) {
            server.ask("late");
        }
        recorder.wait().success();
        assert!(samples_in(&fixture.profile("tally.prof"), "late") > 0);
        server.ask("late");
        server.finish().success();
    }
}

#[test]
fn a_program_that_outlasts_its_duration_gets_sigterm() {
    let fixture = Fixture::new();
    let outcome = fixture.record(&["-d", "1"], &["f=5", "forever"]).exits_with(128 + libc::SIGTERM);
    assert!(outcome.wall >= Duration::from_secs(1));
    assert_eq!(fixture.calls("f"), 5);
    fixture.record(&["-d", "1000"], &["exit=3"]).exits_with(3);
}

#[test]
fn delay_leaves_out_what_came_before() {
    // On a machine so busy that the first part overruns the delay, the test tries a longer one.
    for seconds in [1, 4, 16] {
        let (fixture, start) = (Fixture::new(), Instant::now());
        let mut server = fixture.start(&["--delay", &seconds.to_string()]);
        server.ask("f=10");
        server.ask("early");
        if start.elapsed() >= Duration::from_secs(seconds) {
            continue;
        }
        std::thread::sleep(Duration::from_millis(seconds * 1500));
        server.ask("f=5");
        server.ask("late");
        server.finish().success();
        return assert_only_the_end(&fixture.profile("tally.prof"), 5);
    }
    panic!("the server never started within the delay");
}

#[test]
fn start_at_leaves_out_what_came_before_the_first_call() {
    let fixture = Fixture::new();
    fixture.record(&["--start-at", "warmed_up"], &["f=10", "early", "warmed_up", "f=3", "warmed_up", "late"]).success();
    assert_only_the_end(&fixture.profile("tally.prof"), 5);
    assert_eq!(fixture.calls("warmed_up"), 2);
}

#[test]
fn start_at_says_when_its_function_never_came() {
    let fixture = Fixture::new();
    for function in ["warmed_up", "no_such_function"] {
        let outcome = fixture.record(&["--start-at", function], &["f=10"]);
        assert!(outcome.stderr.contains(function) && !outcome.stderr.contains("panicked"), "{outcome}");
    }
}

#[track_caller]
fn assert_only_the_end(profile: &Profile, calls_of_f: u64) {
    assert_eq!((calls(profile, "f"), calls(profile, "early"), calls(profile, "late")), (calls_of_f, 0, 1));
    assert!(samples_in(profile, "early") == 0 && samples_in(profile, "late") > 0);
    // Counts that are derived from others go wrong where a thread was inside a function at the start.
    let mut blocks = profile.rows(|counts| &counts.blocks);
    assert_eq!(blocks.find(|block| block.count > 1 << 40), None);
}

fn snapshot_of(fixture: &Fixture, server: &Server) -> Profile {
    let path = fixture.folder.join("tally.prof");
    let _ = std::fs::remove_file(&path);
    server.command.signal(libc::SIGUSR1);
    eventually("the snapshot is written", || path.exists());
    fixture.profile("tally.prof")
}

#[test]
fn sigusr1_writes_a_snapshot_and_sigusr2_starts_afresh() {
    let fixture = Fixture::new();
    let mut server = fixture.start(&[]);
    let snapshot = |server: &Server| calls(&snapshot_of(&fixture, server), "f");
    server.ask("f=10");
    server.ask("early");
    assert_eq!(snapshot(&server), 10);
    server.ask("f=2");
    assert_eq!(snapshot(&server), 12);
    server.command.signal(libc::SIGUSR2);
    // Two pending signals can be taken in either order, so only a second snapshot is sure to follow the reset.
    snapshot(&server);
    assert_eq!(snapshot(&server), 0);
    server.ask("f=5");
    server.ask("late");
    assert!(state_of(server.pid).is_some());
    server.finish().success();
    assert_only_the_end(&fixture.profile("tally.prof"), 5);
}

/// In the order in which the processes began.
fn calls_of_f_by_process(profile: &Profile) -> Vec<u64> {
    let rows = profile.rows_by_process(|counts| &counts.functions).flat_map(|(process, rows)| {
        rows.filter(|row| profile[row.function].name == "f" && row.calls > 0).map(move |row| (process, row.calls))
    });
    BTreeMap::from_iter(rows).into_values().collect()
}

#[test]
fn processes_that_end_before_and_after_a_snapshot_keep_their_own_counts() {
    let fixture = Fixture::new();
    let script = "./server f=1; ./server f=2; ./server f=1; ./server serve; ./server f=2; ./server f=8";
    for (resets, expected) in [(false, vec![1, 2, 1, 15, 2, 8]), (true, vec![5, 2, 8])] {
        let mut server = Server::start(&mut fixture.folder.record_command(&[], "sh", &["-c", script]));
        server.ask("f=10");
        assert_eq!(calls_of_f_by_process(&snapshot_of(&fixture, &server)), [1, 2, 1, 10]);
        if resets {
            server.command.signal(libc::SIGUSR2);
            // Only the snapshot after this one is sure to follow the reset.
            snapshot_of(&fixture, &server);
            assert_eq!(calls_of_f_by_process(&snapshot_of(&fixture, &server)), [0; 0]);
        }
        server.ask("f=5");
        server.finish().success();
        assert_eq!(calls_of_f_by_process(&fixture.profile("tally.prof")), expected);
    }
}

//! Signals from outside, to the program and to the recorder.

use crate::{Fixture, Server, samples_in, state_of};
use std::time::Duration;
use tallyprof_profile::{Note, Profile};
use tallyprof_testkit::{Running, Scratch, eventually};

fn assert_ends_with_a_profile(signal: i32, send: fn(&Server, i32)) {
    let fixture = Fixture::new();
    let mut server = fixture.start(&[]);
    server.ask("f=10");
    server.ask("late");
    send(&server, signal);
    server.wait().exits_with(128 + signal);
    assert_eq!(fixture.calls("f"), 10);
    assert!(samples_in(&fixture.profile("tally.prof"), "late") > 0);
}

#[test]
fn a_program_that_is_killed_leaves_a_whole_profile() {
    assert_ends_with_a_profile(libc::SIGKILL, Server::signal);
    assert_ends_with_a_profile(libc::SIGTERM, Server::signal);
}

#[test]
fn a_signal_to_the_whole_job_leaves_a_whole_profile() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        assert_ends_with_a_profile(signal, |server, signal| server.command.signal_group(signal));
    }
}

#[test]
fn ctrl_c_gives_up_rewriting_a_large_program() {
    let folder = Scratch::new();
    let compiler = folder.run("gcc", &["-print-prog-name=cc1"]).success().stdout;
    let mut recording = Running::start(folder.record_command(&[], compiler.trim(), &[]).env("TALLYPROF_LOG", "1"));
    recording.wait_for_stderr(" runs ");
    recording.signal_group(libc::SIGINT);
    recording.wait().exits_with(128 + libc::SIGINT);
    let notes = Profile::load(&folder.join("tally.prof")).unwrap().notes;
    let is_given_up =
        |note: &Note| matches!(note, Note::ModuleUncounted { reason, .. } if reason.contains("interrupted"));
    assert!(notes.iter().any(is_given_up), "{notes:?}");
}

#[test]
fn sigterm_to_the_recorder_is_passed_on() {
    assert_ends_with_a_profile(libc::SIGTERM, |server, signal| server.command.signal(signal));
}

#[test]
fn a_stopped_program_stays_stopped_until_it_is_continued() {
    let fixture = Fixture::new();
    let mut server = fixture.start(&[]);
    server.signal(libc::SIGSTOP);
    eventually("it stops", || matches!(state_of(server.pid), Some('t' | 'T')));
    server.send("f=10");
    std::thread::sleep(Duration::from_millis(200));
    assert!(!server.command.stdout().contains("done"));
    // The recorder may have stopped with it, for the shell's sake.
    server.command.signal_group(libc::SIGCONT);
    server.ask("f=5");
    server.finish().success();
    assert_eq!(fixture.calls("f"), 15);
}

#[test]
fn a_killed_recorder_leaves_no_process_stopped_and_the_earlier_profile_whole() {
    let fixture = Fixture::new();
    fixture.record(&[], &["f=3"]).success();
    for sampler in ["auto", "ptrace"] {
        let mut server = fixture.start(&["--sampler", sampler]);
        (0..5).for_each(|_| server.send("late"));
        server.command.wait_for_stdout("done 1\n");
        server.command.signal(libc::SIGKILL);
        let pid = server.pid;
        server.finish().exits_with(128 + libc::SIGKILL);
        eventually("the program ends, as its input has", || state_of(pid).is_none());
        assert_eq!(fixture.calls("f"), 3);
    }
}

#[test]
fn a_program_that_waits_for_the_recorder_goes_on_when_that_is_killed() {
    let fixture = Fixture::new();
    let mut server = fixture.start(&[]);
    server.command.signal(libc::SIGSTOP);
    eventually("the recorder stops", || state_of(server.command.pid()) == Some('T'));
    server.send("library");
    eventually("the program asks about its new library", || state_of(server.pid) == Some('t'));
    server.command.signal(libc::SIGKILL);
    eventually("the program answers", || server.command.stdout().contains("done 1\n"));
    let pid = server.pid;
    server.finish().exits_with(128 + libc::SIGKILL);
    eventually("the program ends, as its input has", || state_of(pid).is_none());
}

#[test]
fn the_recorder_says_which_daemon_it_waits_for_and_ctrl_c_writes_the_profile() {
    let fixture = Fixture::new();
    let mut server =
        Server::start(&mut fixture.folder.record_command(&[], &fixture.server, &["f=10", "daemon", "serve"]));
    server.command.wait_for_stderr(&server.pid.to_string());
    server.ask("f=5");
    server.command.signal_group(libc::SIGINT);
    assert!(server.command.ends_within(tallyprof_testkit::TIME_LIMIT));
    assert_eq!(fixture.calls("f"), 15);
    // The daemon did not get the Ctrl-C, so it works on.
    server.send("threads=2");
    eventually("the daemon answers", || server.command.stdout().contains("done 2\n"));
    let pid = server.pid;
    server.finish().success();
    eventually("the daemon ends, as its input has", || state_of(pid).is_none());
}

#[test]
fn a_daemon_that_ends_by_itself_is_counted_to_its_end() {
    let fixture = Fixture::new();
    fixture.record(&[], &["f=10", "daemon", "late", "f=5", "exit=9"]).success();
    assert_eq!(fixture.calls("f"), 15);
}

#[test]
fn only_a_signal_to_the_recorder_alone_resets_it_and_that_is_noted() {
    let fixture = Fixture::new();
    let is_reset = |note: &Note| matches!(note, Note::Reset { .. });
    let mut command = fixture.folder.record_command(&[], "sh", &["-c", "trap '' USR2; exec ./server serve"]);
    let mut server = Server::start(&mut command);
    server.ask("f=10");
    server.command.signal_group(libc::SIGUSR2);
    server.ask("late");
    server.finish().success();
    assert_eq!(fixture.calls("f"), 10);
    assert!(!fixture.profile("tally.prof").notes.iter().any(is_reset));

    let mut server = Server::start(&mut command);
    server.command.signal(libc::SIGUSR2);
    server.ask("late");
    server.finish().success();
    assert!(fixture.profile("tally.prof").notes.iter().any(is_reset));
}

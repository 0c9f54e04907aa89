//! Refused system calls, low limits, and programs that do not like to be traced.

use crate::{Fixture, Server, build, samples_in};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use tallyprof_profile::Sampler;
use tallyprof_testkit::{Outcome, run, tallyprof_path};

impl Fixture {
    /// `WRAPPER tallyprof record -- ./server REQUESTS`
    fn under(&self, wrapper: &[&str], requests: &[&str]) -> Command {
        let mut command = self.folder.command(wrapper[0]);
        command.args(&wrapper[1..]).arg(tallyprof_path()).args(["record", "--", "./server"]).args(requests);
        command
    }

    fn denying(&self, calls: &str) -> Outcome {
        build(&self.folder, "deny.c", &[]);
        run(&mut self.under(&["./deny", calls], &["f=10", "late", "exit=3"]))
    }

    #[track_caller]
    fn assert_counts_and_time(&self, calls: u64) -> Sampler {
        let profile = self.profile("tally.prof");
        assert_eq!(self.calls("f"), calls);
        assert!(samples_in(&profile, "late") > 0);
        profile.runs[0].sampler.expect("the profile names its sampler")
    }

    fn has_perf_events(&self) -> bool {
        self.record(&["-o", "trial.prof"], &[]).success();
        self.profile("trial.prof").runs[0].sampler == Some(Sampler::Perf)
    }
}

#[test]
fn without_perf_events_counts_and_time_still_come_out() {
    let fixture = Fixture::new();
    fixture.denying("perf_event_open").exits_with(3);
    assert_eq!(fixture.assert_counts_and_time(10), Sampler::Ptrace);
    assert!(fixture.folder.tallyprof(&["report"]).success().stdout.contains("ptrace"));
}

#[test]
fn without_ptrace_there_is_time_and_one_message_about_the_counts() {
    let fixture = Fixture::new();
    let outcome = fixture.denying("ptrace");
    if fixture.has_perf_events() {
        let outcome = outcome.fails_with(3, &["ptrace", "count"]);
        assert_eq!(outcome.stderr.lines().filter(|line| line.contains("ptrace")).count(), 1, "{outcome}");
        assert_eq!(fixture.assert_counts_and_time(0), Sampler::Perf);
    } else {
        outcome.fails_with(125, &["ptrace"]);
    }
}

#[test]
fn without_either_nothing_can_be_measured() {
    Fixture::new().denying("ptrace,perf_event_open").fails_with(125, &["ptrace", "perf"]);
}

#[test]
fn low_limits_on_locked_memory_and_descriptors_lose_nothing() {
    let fixture = Fixture::new();
    for limit in ["--memlock=0", "--nofile=24"] {
        run(&mut fixture.under(&["prlimit", limit], &["threads=64"])).success();
        fixture.assert_counts_and_time(64);
    }
}

#[test]
fn low_limits_on_address_space_and_file_size_do_not_stop_the_program() {
    let fixture = Fixture::new();
    for limit in ["--as=2000000000", "--fsize=100000000"] {
        run(&mut fixture.under(&["prlimit", limit], &["threads=8"])).success();
        fixture.assert_counts_and_time(8);
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_profile_whole() {
    let fixture = Fixture::new();
    fixture.record(&[], &["f=3"]).success();
    let mut server = fixture.start(&["-q"]);
    server.ask("late");
    // A limit on the size of the recorder's files stands in for the disk: room for a message, but not for a profile.
    fixture.folder.run("prlimit", &["--fsize=400", "--pid", &server.command.pid().to_string()]).success();
    server.finish().fails_with(125, &["tally.prof"]);
    assert_eq!(fixture.calls("f"), 3);
    assert_eq!(fixture.folder.path().read_dir().unwrap().count(), 2, "only the server and the profile");
}

#[test]
fn under_a_debugger_it_works_or_names_the_cause() {
    let fixture = Fixture::new();
    let debugger = ["strace", "-f", "-o", "strace.log", "-e", "trace=none"];
    let outcome = run(&mut fixture.under(&debugger, &["f=10", "exit=3"]));
    let worked = outcome.status == 3 && fixture.calls("f") == 10;
    assert!(worked || ([3, 125].contains(&outcome.status) && outcome.stderr.contains("debugger")), "{outcome}");

    let server = Server::start(fixture.folder.command("strace").args(&debugger[1..]).args(["./server", "serve"]));
    let outcome =
        fixture.folder.tallyprof(&["record", "--sampler", "ptrace", "-d", "0.1", "-p", &server.pid.to_string()]);
    outcome.fails_with(125, &["debugger"]);
    server.finish().success();
}

#[test]
fn a_sanitizer_build_works_or_the_way_out_is_named() {
    let fixture = Fixture::new();
    build(&fixture.folder, "server.c", &["-fsanitize=undefined"]);
    fixture.record(&[], &["f=10", "threads=2"]).success();
    fixture.assert_counts_and_time(12);

    // The leak check of AddressSanitizer needs ptrace, which leaves us with perf events alone.
    let status = if fixture.has_perf_events() { 3 } else { 125 };
    // Without PIE, since some kernels place a PIE where AddressSanitizer wants its heap.
    build(&fixture.folder, "server.c", &["-fsanitize=address", "-no-pie"]);
    fixture.record(&[], &["threads=2", "exit=3"]).fails_with(status, &["sanitizer", "build it without"]);
    assert!(status == 125 || samples_in(&fixture.profile("tally.prof"), "late") > 0);
}

#[test]
fn a_setuid_program_keeps_its_user_or_the_cause_is_named() {
    const NOBODY: u32 = 65534;
    const OWNER: u32 = 65533;
    let fixture = Fixture::new();
    let is_root = fixture.server.metadata().unwrap().uid() == 0;
    // Only root can give a file away, so other users borrow a setuid program of the system.
    let job = if is_root { ["./server", "user"] } else { ["/usr/bin/mount", "--version"] };
    let tallyprof = fixture.folder.join("tallyprof");
    std::fs::copy(tallyprof_path(), &tallyprof).unwrap();
    if is_root {
        std::os::unix::fs::chown(fixture.folder.path(), Some(NOBODY), None).unwrap();
        std::os::unix::fs::chown(&fixture.server, Some(OWNER), None).unwrap();
        std::fs::set_permissions(&fixture.server, PermissionsExt::from_mode(0o4755)).unwrap();
    }
    let run_as_user = |mut command: Command| run(if is_root { command.uid(NOBODY).gid(NOBODY) } else { &mut command });
    let (mut plain, mut recorded) = (fixture.folder.command(job[0]), fixture.folder.command(tallyprof));
    plain.arg(job[1]);
    recorded.args(["record", "-q", "--"]).args(job);
    let (plain, recorded) = (run_as_user(plain).success(), run_as_user(recorded));
    let worked = recorded.status == 0 && recorded.stdout == plain.stdout;
    assert!(worked || recorded.stderr.contains("setuid"), "{plain}\n{recorded}");
}

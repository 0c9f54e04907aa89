//! `record -p` with counts and probes: what it measures, and that it leaves no trace.

mod features;
mod obstacles;
mod servers;

use crate::{Server, calls};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Running, Scratch, eventually};

const SOURCE: &str = include_str!("busy.cpp");
const ROUNDS_IN_CI: u64 = 6;

fn build(dir: &Scratch, flags: &[&str]) -> PathBuf {
    dir.compile_text("g++", "busy.cpp", SOURCE, &[&["-g", "-O2", "-pthread"], flags].concat())
}

fn start(dir: &Scratch) -> Server {
    Server::start(&mut dir.command(build(dir, &[])))
}

/// Returns once it measures.
fn attach(dir: &Scratch, pid: i32, options: &[&str]) -> Running {
    let mut command = dir.command(dir.tallyprof_path());
    let mut recorder = Running::start(command.args(["record", "-p", &pid.to_string()]).args(options));
    recorder.wait_for_stderr("measuring process");
    recorder
}

fn detach(dir: &Scratch, recorder: Running) -> Profile {
    recorder.signal(libc::SIGINT);
    recorder.wait().success();
    saved(dir)
}

fn saved(dir: &Scratch) -> Profile {
    Profile::load(&dir.join("tally.prof")).unwrap_or_else(|error| panic!("{error}"))
}

fn status_field(pid: i32, name: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().into()
}

/// Nothing of ours is mapped, and all code is that of its file. Gives what else must stay the same.
#[track_caller]
fn assert_untouched(pid: i32) -> Vec<String> {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    for mapping in tallyprof_record::memory::mappings(pid).unwrap() {
        assert!(!mapping.path.to_string_lossy().contains("memfd:tallyprof"), "{mapping:x?}");
        if mapping.executable && !mapping.path.to_string_lossy().starts_with("[v") {
            let file = std::fs::read(&mapping.path).unwrap_or_else(|_| panic!("{mapping:x?} is left"));
            let expected = &file[mapping.offset as usize..];
            let mut found = vec![0; expected.len().min((mapping.range.end - mapping.range.start) as usize)];
            memory.read_exact_at(&mut found, mapping.range.start).unwrap();
            assert!(expected.starts_with(&found), "{mapping:x?} differs from its file");
        }
    }
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count().to_string();
    ["SigCgt", "SigIgn", "SigBlk", "TracerPid"]
        .map(|name| status_field(pid, name))
        .into_iter()
        .chain([descriptors])
        .collect()
}

fn kilobytes(pid: i32, field: &str) -> u64 {
    status_field(pid, field).trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_busy_program_has_exact_counts_in_each_round_and_is_left_as_it_was() {
    let rounds = std::env::var("TALLYPROF_ROUNDS").map_or(ROUNDS_IN_CI, |text| text.parse().unwrap());
    let dir = Scratch::for_ordinary_user();
    let mut servers = [&[][..], &["-static"]].map(|flags| {
        let program = dir.join(format!("busy{}", flags.len()));
        std::fs::rename(build(&dir, flags), &program).unwrap();
        let mut server = Server::start(&mut dir.command(program));
        server.ask("threads");
        server.ask("check");
        server.signal(libc::SIGSTOP);
        (assert_untouched(server.pid), None, server)
    });
    for round in 0..rounds {
        // The static one, whose system calls are made in the copy, takes longer to rewrite.
        let (before, first_size, server) = &mut servers[usize::from(round % 5 == 4)];
        server.signal(libc::SIGCONT);
        let options: &[&str] = match round % 3 {
            0 => &["--count", "lines"],
            1 => &["--count", "calls", "--sampler", "ptrace"],
            _ => &["--count", "lines", "--trace-only", "leaf", "--probe", "catcher"],
        };
        let recorder = attach(&dir, server.pid, options);
        server.ask(&format!("requests={}", round + 1));
        let profile = detach(&dir, recorder);
        server.ask("check");

        assert_eq!(calls(&profile, "request"), round + 1);
        assert!(profile.gaps.is_empty(), "round {round}: {:?}", profile.notes);
        let contradicts = |reason: &String| reason.contains("contradict");
        let spoilt = profile.functions.iter().find(|it| it.uncounted.as_ref().is_some_and(contradicts));
        assert_eq!(spoilt.map(|function| &function.name), None, "round {round}");
        // Each thread may have been between the two calls at either end.
        for (outer, inner, threads) in [
            ("pair", "leaf", 1),
            ("catcher", "thrower", 1),
            ("handler", "in_handler", 5),
            ("newcomer", "in_newcomer", 1),
        ] {
            let (outer_calls, inner_calls) = (calls(&profile, outer), calls(&profile, inner));
            assert!(inner_calls.abs_diff(2 * outer_calls) <= 2 * threads, "round {round}: {outer_calls} {inner_calls}");
        }
        assert_eq!(&assert_untouched(server.pid), before, "round {round}");
        let size = kilobytes(server.pid, "RssAnon") + kilobytes(server.pid, "RssShmem");
        assert!(size <= *first_size.get_or_insert(size) + 256, "round {round}: {size} kB, from {first_size:?}");
        server.signal(libc::SIGSTOP);
    }
    for (.., server) in servers {
        server.signal(libc::SIGCONT);
        assert_eq!(server.finish().success().stderr, "");
    }
}

#[test]
fn a_function_that_was_running_has_its_later_lines_and_no_call() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    server.ask("park");
    let is_asleep =
        |task: std::fs::DirEntry| crate::state_of(task.file_name().to_str().unwrap().parse().unwrap()) == Some('S');
    let tasks = format!("/proc/{}/task", server.pid);
    eventually("all threads wait", || std::fs::read_dir(&tasks).unwrap().flatten().all(is_asleep));
    let recorder = attach(&dir, server.pid, &["--count", "lines"]);
    server.ask("release");
    let profile = detach(&dir, recorder);
    let found = ["descend", "after_descent", "spin", "after_handler"].map(|name| calls(&profile, name));
    assert_eq!(found, [0, 1000, 0, 1]);
    let line = SOURCE.lines().position(|line| line.ends_with("on the way up")).unwrap() as u32 + 1;
    let rows = profile.rows(|counts| &counts.lines).filter(|row| profile[row.function].name == "descend");
    assert_eq!(rows.filter(|row| row.source.line == line).map(|row| row.count).sum::<u64>(), 1000);
    server.finish().success();
}

#[test]
fn threads_that_wait_through_the_whole_span_notice_nothing() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    server.ask("park");
    detach(&dir, attach(&dir, server.pid, &["--count", "lines"]));
    server.ask("release");
    assert_untouched(server.pid);
    server.finish().success();
}

#[test]
fn a_process_that_ends_meanwhile_leaves_a_whole_profile_with_its_children() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    server.ask("requests=100");
    let recorder = attach(&dir, server.pid, &["--count", "lines"]);
    server.ask("requests=7");
    server.ask("child=5");
    server.send("exit=3");
    recorder.wait().success();
    server.wait().exits_with(3);
    let profile = saved(&dir);
    assert_eq!((calls(&profile, "request"), profile.processes.len(), profile.gaps.len()), (12, 2, 0));
}

#[test]
fn a_killed_recorder_leaves_it_running() {
    let dir = Scratch::new();
    let mut server = start(&dir);
    let before = assert_untouched(server.pid);
    let recorder = attach(&dir, server.pid, &["--count", "lines"]);
    server.ask("requests=4");
    recorder.signal_group(libc::SIGKILL);
    recorder.wait().exits_with(128 + libc::SIGKILL);
    eventually("the profile is saved", || dir.join("tally.prof").exists());
    assert_eq!((calls(&saved(&dir), "request"), assert_untouched(server.pid)), (4, before));

    // Nothing is given back if the process behind the command is killed too.
    let recorder = attach(&dir, server.pid, &["--count", "lines"]);
    let tracer: i32 = status_field(server.pid, "TracerPid").parse().unwrap();
    // SAFETY: takes no pointers. The command waits for that child of its own, so the id is still the child's.
    assert_eq!(unsafe { libc::kill(tracer, libc::SIGKILL) }, 0);
    recorder.wait().fails_with(125, &["killed by SIGKILL"]);
    server.ask("requests=1000");
    server.ask("child=5");
    let again = dir.tallyprof(&["record", "--count", "lines", "-p", &server.pid.to_string()]);
    again.fails_with(125, &["an earlier recorder", "-p alone"]);
    server.finish().success();
}

//! All the time is accounted for, and `[jit]` is only for generated code.

use crate::{ALL_RIGHTS, Program, Report, Rights};
use std::os::unix::fs::PermissionsExt;

const SECONDS: f64 = 0.3;

impl Report {
    fn seconds(&self, function: &str) -> f64 {
        let rows = self.functions().iter().filter(|row| row["name"] == function);
        rows.filter_map(|row| row["total_seconds"].as_f64()).sum()
    }

    #[track_caller]
    fn assert_all_in(&self, functions: &[&str]) {
        let seconds: f64 = functions.iter().map(|function| self.seconds(function)).sum();
        self.assert_near(100.0 * seconds / SECONDS, 100.0, 25.0);
        assert_eq!(self.seconds("[jit]") > 0.0, functions.contains(&"[jit]"), "{:?}: {}", self.rights, self.json);
    }
}

impl Program {
    /// Records where the file at `path` seems to hold `text`, as in a container, and starts on one processor.
    fn report_with_file(&self, rights: Rights, path: &str, text: &str, scene: &str) -> Report {
        self.0.write("stand-in", text);
        let first = "$(sed -n 's/^Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' /proc/self/status)";
        let script = format!("mount --bind stand-in {path} && exec taskset -c {first} \"$@\"");
        // In a user namespace of its own, even root has only an ordinary user's perf events.
        let namespaces = if rights == Rights::Ours && self.is_root() { "-m" } else { "-rm" };
        self.report_of(rights, &["unshare", namespaces, "sh", "-c", &script, "sh"], &[], &["./program", scene])
    }
}

#[test]
fn processors_that_a_container_does_not_list_are_sampled() {
    let program = Program::build("unseen.c");
    for (rights, listed) in [(Rights::Ours, "0\n"), (Rights::OrdinaryUser, "0,4000-4001\n")] {
        program.report_with_file(rights, "/sys/devices/system/cpu/online", listed, "roams").assert_all_in(&["hot"]);
    }
}

#[test]
fn the_rate_stays_within_the_limit_of_the_kernel() {
    let program = Program::build("unseen.c");
    let report = program.report_with_file(Rights::Ours, "/proc/sys/kernel/perf_event_max_sample_rate", "800\n", "");
    report.assert_all_in(&["hot"]);
    assert!(report.warns("perf_event_max_sample_rate"), "{}", report.json);
    report.assert_near(report.json["samples"].as_f64().unwrap(), 400.0 * SECONDS, 30.0);
}

#[test]
fn time_is_kept_after_an_exec_that_drops_perf_events() {
    let program = Program::build("unseen.c");
    let set_mode = |mode| std::fs::set_permissions(program.0.join("program"), PermissionsExt::from_mode(mode)).unwrap();
    let shell = ["sh", "-c", "./program forks; true"];
    // Only root can give a file away.
    if program.is_root() {
        std::os::unix::fs::chown(program.0.join("program"), Some(65533), None).unwrap();
        set_mode(0o4755);
        program.report_of(Rights::Ours, &[], &[], &shell).assert_all_in(&["hot"]);
    }
    // The memory of a program that may not be read is closed even to its tracer.
    set_mode(0o111);
    program.report_of(Rights::OrdinaryUser, &[], &[], &shell).assert_all_in(&["[unsampled]"]);
    // Without a tracer, its time is known only up to the recorder's last look, which a busy machine can delay.
    let untraced =
        || program.report_of(Rights::OrdinaryUser, &[], &["--no-ptrace"], &["sh", "-c", "sleep .1; ./program x"]);
    let untraced = tallyprof_testkit::unstalled(untraced, |report| 1.0 - report.seconds("[unsampled]") / SECONDS);
    untraced.assert_all_in(&["[unsampled]"]);
}

#[test]
fn code_that_moves_to_anonymous_memory_keeps_its_name() {
    let program = Program::build("unseen.c");
    for (rights, counting) in [(Rights::Ours, "lines"), (Rights::Ours, "none"), (Rights::NoPerf, "lines")] {
        let report = program.report(rights, &["--count", counting], "remaps");
        report.assert_all_in(&["hot"]);
        report.assert_all_in(&["main"]);
    }
}

#[test]
fn generated_code_is_jit_wherever_it_moves() {
    let program = Program::build("unseen.c");
    for rights in ALL_RIGHTS {
        program.report(rights, &[], "generates").assert_all_in(&["[jit]"]);
    }
}

#[test]
fn waiting_for_the_recorder_is_not_jit() {
    let program = Program::build("unseen.c");
    let naps = ["sh", "-c", "for nap in $(seq 30); do ./program nap; done"];
    let report = program.report_of(Rights::Ours, &[], &["--clock", "wall", "-F", "10000"], &naps);
    assert!(report.seconds("[jit]") == 0.0 && !report.warns("[jit]"), "{}", report.json);
}

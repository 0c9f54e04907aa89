//! What counting cannot live beside.

use crate::Calls::{AtLeast, Exact};
use crate::{Calls, SHARED, Way, named, ways, ways_with};

/// Each job is an argument, what `before` must then have, and words of the one note that says why.
#[track_caller]
fn assert_jobs(ways: &[Way], program: &str, jobs: &[(&str, Calls, &str)]) {
    for (way, &(argument, calls, reason)) in ways.iter().flat_map(|way| jobs.iter().map(move |job| (way, job))) {
        let outcome = way.assert_unnoticed(&[program, argument]);
        assert_eq!(way.calls("before"), calls, "{outcome}");
        assert_eq!(way.notes_with("Counting stopped"), usize::from(!reason.is_empty()), "{outcome}\n{}", way.report());
        assert!(reason.is_empty() || way.notes_with(reason) == 1, "{outcome}\n{}", way.report()["warnings"]);
    }
}

const CHANGES_OF_CODE: [(&str, Calls, &str); 9] = [
    ("hook", AtLeast(100), "protection of its code"),
    ("saved-hook", AtLeast(100), "protection of its code"),
    ("detour", AtLeast(100), "protection of its code"),
    ("table", AtLeast(100), "jump tables"),
    ("proc", AtLeast(100), "through /proc"),
    ("drop", AtLeast(100), "dropped or remapped"),
    ("reload", AtLeast(100), "dropped or remapped"),
    ("move", Exact(150), ""),
    ("constant", Exact(150), ""),
];

#[test]
fn a_program_that_changes_its_code_gets_it_back_first() {
    assert_jobs(&ways_with("changed_code.c", &[]), "./changed_code", &CHANGES_OF_CODE);
}

#[test]
fn so_does_a_static_one() {
    assert_jobs(&ways_with("changed_code.c", &["-static"])[..1], "./changed_code", &CHANGES_OF_CODE);
}

#[test]
fn calls_that_counting_cannot_live_beside_end_it_in_time() {
    let jobs = [
        ("seccomp", AtLeast(100), "seccomp"),
        ("gs", AtLeast(100), "GS register"),
        ("attach", AtLeast(100), "only one tracer"),
        ("untraced", AtLeast(100), "cannot be traced"),
        ("lock", AtLeast(100), "locked all its memory"),
        ("limit", AtLeast(100), "ulimit -v"),
        ("trace-fork", AtLeast(150), "only one tracer"),
        ("trace-vfork", AtLeast(150), "only one tracer"),
    ];
    let ways = ways_with("guarded_calls.c", &[]);
    assert_jobs(&ways, "./guarded_calls", &jobs[1..]);
    for way in &ways {
        way.assert_unnoticed(&["./guarded_calls", "closed"]);
        way.assert_unnoticed(&["./guarded_calls", "seccomp"]);
        assert_eq!(way.calls("before"), jobs[0].1);
        assert!(way.notes_with("in guarded_calls, because it has a seccomp filter") == 1);
        assert!(named(&way.report()["functions"], "main")["total_seconds"].as_f64() > Some(0.01), "sampling goes on");
    }
}

#[test]
fn ordinary_uses_of_those_calls_cost_no_count() {
    let jobs = [("harmless", Exact(150), ""), ("heap", Exact(150), ""), ("threads", Exact(150), "")];
    assert_jobs(&ways_with("guarded_calls.c", &[]), "./guarded_calls", &jobs);
}

#[test]
fn a_program_that_looks_for_a_debugger_finds_none() {
    let ways = ways_with("guarded_calls.c", &["-DLOOKS_FOR_DEBUGGER"]);
    assert_jobs(&ways, "./guarded_calls", &[("", AtLeast(100), "looked for a debugger")]);
}

#[test]
fn debuggers_and_checkers_work_in_a_test_suite() {
    const SUITE: &str = "strace -o /dev/null ./leakless && ./sanitized && valgrind -q --tool=none ./leakless &&
        gdb -nx -batch -ex 'break main' -ex run -ex continue ./leakless | grep -c 'exited normally'";
    const SOURCE: &str = "#include <stdlib.h>\nint main(void) { void *volatile p = malloc(9); free(p); }";
    for (index, way) in ways().iter().enumerate() {
        way.folder.compile_text("gcc", "leakless.c", SOURCE, &["-g"]);
        way.folder.compile_text(
            "gcc",
            "sanitized.c",
            SOURCE,
            &["-fsanitize=address", "-static-libasan", "-no-pie", "-s"],
        );
        // Counting gdb takes long, and memcheck is slow to start.
        let (options, suite) = match index {
            0 => (&["-q"][..], SUITE.replace("--tool=none", "")),
            _ => (&["-q", "--skip", "gdb", "--sampler", way.sampler][..], SUITE.into()),
        };
        let outcome = way.folder.record(options, "sh", &["-c", &suite]).success();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("1\n", ""));
    }
}

#[test]
fn a_program_keeps_its_capabilities_or_is_refused() {
    let way = ways().pop().unwrap();
    // Only root can grant any, so other users borrow a setuid program of the system.
    let job = if tallyprof_testkit::is_root() {
        let copy = way.folder.join("grep");
        std::fs::copy("/usr/bin/grep", &copy).unwrap();
        tallyprof_testkit::run(std::process::Command::new("/sbin/setcap").arg("cap_net_bind_service+ep").arg(copy))
            .success();
        assert!(way.folder.run("./grep", &["CapEff", "/proc/self/status"]).stdout.ends_with("400\n"));
        "./grep CapEff /proc/self/status"
    } else {
        "/usr/bin/mount --version"
    };
    way.record(&job.split(' ').collect::<Vec<_>>()).fails_with(125, &["capabilities", "as root"]);
    way.assert_unnoticed(&["sh", "-c", &format!("{job}; {job}")]);
    assert_eq!(way.notes_with("has capabilities"), 1);
}

#[test]
fn threads_may_be_anywhere_when_it_steps_back() {
    for way in ways_with("busy.c", &[]) {
        for argument in ["protect", "lock", "untraced"] {
            let rounds: u64 = way.record(&["./busy", argument]).success().stdout.trim().parse().unwrap();
            let calls = way.calls("once_a_round");
            assert!(matches!(calls, AtLeast(calls) if calls <= rounds + 5), "{calls:?} of {rounds} after {argument}");
            assert_eq!(way.notes_with("error") + way.notes_with("contradict"), 0, "{}", way.report()["warnings"]);
        }
    }
}

#[test]
fn counters_grow_under_running_threads() {
    let library = ways_with("busy.c", &["-O0", "-shared", "-fPIC", "-DLIBRARY"]);
    for way in ways_with("busy.c", &[]) {
        std::fs::copy(library[0].folder.join("busy"), way.folder.join("large.so")).unwrap();
        let rounds = way.record(&["./busy", "load"]).success().stdout.trim().parse().unwrap();
        assert_eq!((way.calls("once_a_round"), way.calls("branches")), (Exact(rounds), Exact(1)));
    }
}

#[test]
fn the_calls_of_a_huge_uncounted_library_are_guarded_too() {
    // The address in its code is a text relocation, for which it is left uncounted.
    const LIBRARY: &str = r#"
        __asm__(".text; .quad set_gs");
        void set_gs(void *base) {
            long result;
            __asm__ volatile("mov $158, %%eax; syscall" : "=a"(result) : "D"(0x1001), "S"(base) : "rcx", "r11", "memory");
        }"#;
    const PROGRAM: &str = r#"
        void set_gs(void *base);
        char guest[1 << 22];
        __attribute__((noipa)) void before(void) {}
        int main(void) {
            before(), set_gs(guest), before();
            for (int at = 0; at < sizeof guest; at++) if (guest[at]) return 1;
        }"#;
    for way in ways() {
        let filling = format!("{SHARED}/large.S");
        let library = way.folder.compile_text("gcc", "huge.c", LIBRARY, &["-O2", "-shared", "-fPIC", &filling]);
        way.folder.compile_text(
            "gcc",
            "sets.c",
            PROGRAM,
            &["-g", "-O2", "-Wl,--no-as-needed", library.to_str().unwrap()],
        );
        way.assert_unnoticed(&["./sets"]);
        assert_eq!((way.calls("before"), way.notes_with("GS register")), (AtLeast(1), 1));
    }
}

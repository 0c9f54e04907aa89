//! The ways in which `-pg` misleads are explained on stderr.

use crate::*;
use std::time::{Duration, SystemTime};

fn build(dir: &Scratch, source: &str, flags: &[&str]) {
    dir.compile_to("gcc", dir.write("p.c", source), flags, "a.out");
}

fn warnings(dir: &Scratch) -> String {
    dir.tallyprof(&["gprof", "-b"]).success().stderr
}

#[test]
fn a_sound_profile_gets_no_warning_and_an_old_or_foreign_one_does() {
    let dir = run_cycles("gcc", &["-pg"]);
    add_samples(&dir);
    assert_eq!(warnings(&dir), "");

    let file = std::fs::File::options().write(true).open(dir.join("gmon.out")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert!(warnings(&dir).contains("gmon.out is older than a.out"));

    let other = program("other.c");
    std::fs::rename(dir.join("a.out"), dir.join("old")).unwrap();
    dir.compile_to("gcc", program("cycles.c"), &["-pg", "-O1", other.to_str().unwrap()], "a.out");
    assert!(warnings(&dir).contains("gmon.out does not fit a.out"));
    dir.tallyprof(&["report", "--exe", "a.out", "gmon.out"]).fails_with(2, &["does not fit"]);
    let either = dir.tallyprof(&["report", "--json", "--exe", "a.out", "--exe", "old", "gmon.out"]).json();
    assert_eq!(either["runs"][0]["command"][0], "old");
}

#[test]
fn no_time_because_sigprof_was_taken() {
    let dir = Scratch::new();
    let source = "#include <signal.h>
        __attribute__((constructor(101))) void early(void) { sigset_t all; sigfillset(&all); sigprocmask(SIG_BLOCK, &all, 0); }
        void work(void) { for (volatile long i = 0; i < 20000000; i++); }
        int main(void) { work(); }";
    build(&dir, source, &["-pg"]);
    dir.run("./a.out", &[]).success();
    assert!(same_as_gnu(&dir, "").contains("no time accumulated"));
    dir.tallyprof(&["gprof"]).fails_with(0, &["No time was sampled", "SIGPROF", "shared libraries", "less CPU time"]);
}

#[test]
fn no_file() {
    let dir = Scratch::new();
    build(&dir, "int main(void) {}", &[]);
    dir.tallyprof(&["gprof"]).fails_with(2, &["there is no gmon.out", "not built with -pg", "tallyprof record"]);
    build(&dir, "#include <unistd.h>\nint main(void) { _exit(0); }", &["-pg"]);
    dir.run("./a.out", &[]).success();
    dir.tallyprof(&["gprof"]).fails_with(2, &["there is no gmon.out", "_exit"]);
    dir.tallyprof(&["gprof", "missing"]).fails_with(2, &["cannot read missing"]);
}

#[test]
fn half_built_or_stripped() {
    let dir = Scratch::new();
    let source = dir.write("p.c", "void f(void) {}\nint main(void) { f(); }");
    dir.compile_to("gcc", dir.compile_to("gcc", &source, &["-c", "-pg"], "p.o"), &[], "a.out");
    dir.tallyprof(&["gprof"]).fails_with(2, &["compiled with -pg but not linked"]);
    dir.run(dir.compile_to("gcc", dir.compile_to("gcc", &source, &["-c"], "p.o"), &["-pg"], "a.out"), &[]).success();
    assert!(warnings(&dir).contains("not compiled with it"));
    dir.run("strip", &["a.out"]).success();
    dir.tallyprof(&["gprof"]).fails_with(2, &["no symbols", "-S"]);
}

#[test]
fn threads_lose_calls() {
    let dir = Scratch::new();
    let source = "#include <pthread.h>
        void leaf(void) {}
        void *work(void *unused) { leaf(); return unused; }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }";
    build(&dir, source, &["-pg", "-pthread"]);
    dir.run("./a.out", &[]).success();
    assert!(warnings(&dir).contains("loses calls that threads make"));
    assert!(dir.tallyprof(&["report", "--exe", "a.out", "gmon.out"]).success().stdout.contains("start threads"));
}

//! `tallyprof gprof` against GNU gprof, on compiled programs.

use crate::*;
use tallyprof_testkit::{run, samples, tallyprof_path};

const FOR_EVERY_PROGRAM: &[&str] =
    &["", "-z", "-l -z", "-A", "-A -l -x", "-C -z", "-C -l", "-a", "-T", "-L --inline-file-names"];

fn check(dir: &Scratch, flag_sets: &[&str]) {
    add_samples(dir);
    for flags in flag_sets {
        assert!(!same_as_gnu(dir, flags).is_empty(), "nothing was printed for {flags}");
    }
}

#[test]
fn c_with_cycles_and_static_functions() {
    let dir = run_cycles("gcc", &["-pg"]);
    assert!(same_as_gnu(&dir, "").contains("<cycle 2 as a whole>"));
    dir.write("arguments", "-p '-q'\n--width 50");
    dir.write("symbols", dir.run("nm", &["a.out"]).stdout);
    check(&dir, FOR_EVERY_PROGRAM);
    let flag_sets = "-p|-q|-P|-Q|-B|-q -Q|-A -C -p -q|-i -p|-T -p|-T -q -l|-D -z|-c -z|-w 30|-w200 -z|-pspin|-pcycles.c:spin|\
        -Pother.c|-p:ping|-lpcycles.c:13|-p10|-qpong|-Qping|-qhelper_b -Qodd|-Aping -t 2|-Jmain|-A -m 20|-Cother.c:|-Zping|\
        -n ping|-Nping|-e helper_b|-E helper_b|-f pong|-F helper_b|-k main/ping|-k /spin|-kother.c/cycles.c|-pnothing|\
        -S symbols -z|-S symbols -a|-O magic|@arguments|--flat-profile=main --graph|--no-st --display|-zl|\
        a.out gmon.out gmon.out|-- a.out";
    check(&dir, &flag_sets.split('|').collect::<Vec<_>>());
}

#[test]
fn optimised_c_from_two_compilers() {
    check(&run_cycles("gcc", &["-pg", "-O2", "-no-pie"]), FOR_EVERY_PROGRAM);
    check(&run_cycles("clang", &["-pg", "-O1"]), FOR_EVERY_PROGRAM);
}

#[test]
fn statically_linked_c() {
    check(&run_cycles("gcc", &["-pg", "-static"]), &["-z", "-c -q"]);
}

#[test]
fn cpp_with_templates_and_lambdas() {
    let dir = Scratch::new();
    dir.run(dir.compile_to("g++", program("containers.cpp"), &["-g", "-pg"], "a.out"), &[]).success();
    check(&dir, &["-z", "-l -p", "-A", "-C -z", "-a", "-T", "--no-demangle", "-q_Z5twiceIiET_S0_"]);
}

#[test]
fn fortran_with_a_cycle() {
    let dir = Scratch::new();
    dir.run(dir.compile_to("gfortran", program("cycle.f90"), &["-g", "-pg"], "a.out"), &[]).success();
    check(&dir, FOR_EVERY_PROGRAM);
}

#[test]
#[ignore = "needs the sample files of other tools"]
fn the_32_bit_sample() {
    let folder = samples().join("gmon/foox");
    let dir = Scratch::new();
    let exe = dir.compile_text("gcc", "any.s", ".globl _start\n_start: ret\n", &["-m32", "-nostdlib"]);
    let paths = [folder.join("symbols.txt"), exe, folder.join("gmon.out")];
    let ours = run(dir.command(tallyprof_path()).args(["gprof", "-b", "-S"]).args(paths)).success();
    assert_eq!(ours.stdout, std::fs::read_to_string(folder.join("expected.txt")).unwrap());
}

#[test]
fn sums_and_separate_files_are_written_as_gnu_gprof_writes_them() {
    let dir = run_cycles("gcc", &["-pg"]);
    add_samples(&dir);
    let twice = same_as_gnu(&dir, "a.out gmon.out gmon.out");
    assert_eq!(dir.tallyprof(&["gprof", "-s", "a.out", "gmon.out", "gmon.out"]).success().stdout, "");
    // The sum's arcs are in another order, which only decides ties.
    let sorted = |text: String| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(same_as_gnu(&dir, "a.out gmon.sum")), sorted(twice));

    dir.run("gprof", &["-A", "-y"]).success();
    let theirs = dir.read("other.c-ann");
    std::fs::remove_file(dir.join("other.c-ann")).unwrap();
    dir.tallyprof(&["gprof", "-A", "-y"]).success();
    assert_eq!(dir.read("other.c-ann"), theirs);
}

#[test]
fn moved_source_is_found_through_a_search_path() {
    let dir = Scratch::new();
    dir.write("src/m.c", b"void f(void) {} // caf\xe9\r\nint main(void) { f(); }");
    dir.write("build/empty", "");
    run(dir.command("gcc").current_dir(dir.join("build")).args(["-g", "-pg", "../src/m.c", "-o", "../a.out"]))
        .success();
    dir.run("./a.out", &[]).success();
    assert!(same_as_gnu(&dir, "-A").contains("build/../src/m.c"));
    std::fs::rename(dir.join("src"), dir.join("moved")).unwrap();
    dir.tallyprof(&["gprof", "-A"]).fails_with(0, &["cannot find", "m.c", "-I"]);
    assert!(same_as_gnu(&dir, "-A -I nowhere:moved").contains("1 -> void f"));
}

#[test]
fn a_link_named_gprof_acts_as_gprof() {
    let dir = run_cycles("gcc", &["-pg"]);
    std::os::unix::fs::symlink(tallyprof_path(), dir.join("gprof")).unwrap();
    assert_eq!(dir.run(dir.join("gprof"), &["-b"]).success().stdout, dir.run("gprof", &["-b"]).stdout);
    let explained = dir.run(dir.join("gprof"), &[]).success().stdout;
    assert!(explained.contains("How to read the flat profile") && explained.contains("How to read the call graph"));
    std::os::unix::fs::symlink("gprof", dir.join("arm-none-eabi-gprof")).unwrap();
    assert!(dir.run(dir.join("arm-none-eabi-gprof"), &["-v"]).success().stdout.contains("GNU gprof 2.40"));
    assert!(dir.run(dir.join("gprof"), &["--help"]).success().stdout.contains("--flat-profile"));
}

#[test]
fn flags_that_are_left_out_or_wrong_are_refused_by_name() {
    let dir = Scratch::new();
    dir.write("loop", "@loop");
    for (argument, message) in [
        ("-r", "-r is not supported"),
        ("--file-ordering=map", "--file-ordering is not supported"),
        ("-d1", "-d (--debug) is not supported"),
        ("-Oprof", "-O prof is not supported"),
        ("--demangle=gnat", "--demangle=gnat is not supported"),
        ("-bg", "no option -g"),
        ("--no-", "could be"),
        ("--brief=yes", "takes no value"),
        ("-wx", "-w needs a number"),
        ("-kmain", "FROM/TO"),
        ("-S", "-S needs a value"),
        ("@loop", "too many files of arguments"),
    ] {
        dir.tallyprof(&["gprof", argument]).fails_with(2, &[message]);
    }
}

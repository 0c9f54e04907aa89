//! What functions are called.

use crate::{calls, record, warns};
use std::collections::BTreeSet;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Scratch, Value};

fn assert_calls(profile: &Profile, part: &str, expected: &[(&str, u64)]) {
    let found = calls(profile, part);
    assert_eq!(found.iter().map(|(name, calls)| (name.as_str(), *calls)).collect::<Vec<_>>(), expected);
}

#[test]
fn overloads_lambdas_and_a_very_long_name() {
    let long = "long".repeat(800);
    let source = format!(
        "int work(int n) {{ return n; }} int work(double) {{ return 0; }} void {long}() {{}}
         int main() {{ {long}(); auto both = [](int n) {{ return work(n) + work(1.0) + work(2.0); }}; return both(0); }}"
    );
    let scratch = Scratch::new();
    let profile = record(&scratch, &[], &scratch.compile_text("g++", "app.cpp", &source, &["-g"]));
    assert_calls(&profile, "work", &[("work(double)", 2), ("work(int)", 1)]);
    assert_calls(&profile, "lambda", &[("main::{lambda(int)#1}::operator()(int) const", 1)]);
    assert_calls(&profile, "longlong", &[(&format!("{long}()"), 1)]);
    for view in ["report", "graph"] {
        let shown = tallyprof_testkit::run(
            scratch.command(tallyprof_testkit::tallyprof_path()).args([view, "--all"]).env("COLUMNS", "100"),
        );
        let shown = shown.success().stdout;
        assert!(shown.contains("longlong") && shown.lines().all(|line| line.chars().count() <= 100), "{shown}");
    }
}

#[test]
fn inlined_lambdas_and_private_methods_are_named_after_what_holds_them() {
    let source = "volatile int sink;
        namespace app { __attribute__((noinline)) void work(int n) {
            auto first = [n](int i) { sink = sink + n * i; };
            auto second = [](int i) { [i] { sink = sink ^ i; }(); };
            for (int i = 0; i < n; i++) { first(i); second(i); }
        } }
        namespace { struct Hidden { void run(int n) { sink = sink - n; } }; }
        int main(int count, char **) { app::work(count * 10); Hidden().run(count); }";
    let scratch = Scratch::new();
    let program = scratch.compile_text("g++", "app.cpp", source, &["-g", "-O2"]);
    let binary = tallyprof_binary::Binary::open(&program).unwrap();
    let info = binary.debug_info().unwrap();
    let addresses = binary.code_ranges().into_iter().flatten().map(tallyprof_binary::FileAddress);
    let inlined = addresses.flat_map(|address| info.frames_at(address)).filter_map(|frame| frame.inlined);
    let found: BTreeSet<_> =
        inlined.map(|id| info.declaration(id)).map(|it| (it.position.unwrap().line, it.name.unwrap())).collect();
    let outer = "app::work(int)::{lambda}::operator()";
    let expected = [
        (3, outer.into()),
        (4, outer.into()),
        (4, format!("{outer}::{{lambda}}::operator()")),
        (7, "(anonymous namespace)::Hidden::run".into()),
    ];
    assert_eq!(found, expected.into());
}

#[test]
fn rust_d_and_fortran() {
    let scratch = Scratch::new();
    let rust = "#[inline(never)] fn work() { std::hint::black_box(1); } fn main() { work(); work(); }";
    let d = "module app; struct P(T) { T x; } int work(P!int a, P!int b) { return a.x; }
             int main() { return work(P!int(0), P!int(1)) + work(P!int(0), P!int(1)); }";
    let fortran = "module app\ncontains\nsubroutine work()\nend subroutine\nend module\n\
                   program p\nuse app\ncall work()\ncall work()\nend program\n";
    for (compiler, file, source, flag, name) in [
        ("rustc", "app.rs", rust, "-O", "app::work"),
        ("rustc", "app.rs", rust, "-Csymbol-mangling-version=v0", "app::work"),
        ("ldc2", "app.d", d, "-O0", "app.work(app.P!(int).P, app.P!(int).P)"),
        ("gfortran", "app.f90", fortran, "-O0", "app::work"),
    ] {
        let profile = record(&scratch, &[], &scratch.compile_text(compiler, file, source, &["-g", flag]));
        assert_calls(&profile, "work", &[(name, 2)]);
        let work = profile.functions.iter().find(|function| function.name == name).unwrap();
        assert_eq!(profile[work.source.unwrap().file].path.as_path(), scratch.join(file));
    }
}

#[test]
fn static_namesakes_stay_apart_and_folded_functions_share_a_row() {
    let scratch = Scratch::new();
    scratch.write("other.c", "static int init(void) { return 2; } int other(void) { return init() + init(); }");
    let source = "int other(void); static int init(void) { return 1; }
        int twin_a(int n) { return n * 7; } int twin_b(int n) { return n * 7; }
        int main(void) { return init() + other() + twin_a(0) + twin_b(0) - 5; }";
    let flags = ["other.c", "-g", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"];
    let profile = record(&scratch, &[], &scratch.compile_text("gcc", "app.c", source, &flags));
    let inits: Vec<_> =
        calls(&profile, "init").into_iter().filter(|(name, _)| name == "init").map(|row| row.1).collect();
    assert_eq!(inits, [1, 2]);
    assert_calls(&profile, "twin", &[("twin_a", 2)]);
    assert!(scratch.tallyprof(&["report", "--all"]).success().stdout.contains("twin_a = twin_b"));
}

#[test]
fn a_stripped_program_is_counted_by_address_with_a_hint() {
    let scratch = Scratch::new();
    let source = "void work(void) {} int main(void) { for (int i = 0; i < 77; i++) work(); }";
    let program = scratch.compile_text("gcc", "app.c", source, &[]);
    let named = record(&scratch, &[], &program);
    assert!(warns(&named, "app has no debug info") && warns(&named, "-g"));
    let address = named.functions.iter().find(|function| function.name == "work").unwrap().address.unwrap();

    scratch.run("strip", &["app"]).success();
    let stripped = record(&scratch, &[], &program);
    let name = format!("app+{address:#x}");
    assert_calls(&stripped, &name, &[(&name, 77)]);
    assert!(warns(&stripped, "app is stripped"));

    assert!(!warns(&record(&scratch, &[], &scratch.compile("gcc", "app.c", &["-g"])), "debug info"));
}

#[test]
fn generated_code_takes_its_names_from_the_perf_map() {
    let scratch = Scratch::new();
    let program = scratch.compile_text("gcc", "jit.c", include_str!("programs/jit.c"), &["-g"]);
    let share_of = |args: &[&str], name: &str| {
        let pid = scratch.record(&[], &program, args).success().stdout;
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim()));
        let report: Value = scratch.tallyprof(&["report", "--json"]).success().stdout.parse().unwrap();
        let seconds = tallyprof_testkit::named(&report["functions"], name)["self_seconds"].as_f64().unwrap();
        (seconds / report["seconds"].as_f64().unwrap(), report["warnings"].to_string().contains("perf-PID.map"))
    };
    assert!(matches!(share_of(&["named"], "JS:*spin app.js:1"), (0.5.., false)));
    assert!(matches!(share_of(&[], "[jit]"), (0.5.., true)));
}

#[test]
fn a_diff_pairs_rust_functions_whose_hashes_changed() {
    let scratch = Scratch::new();
    let mut symbols = Vec::new();
    for (build, rounds) in [("old", 3), ("new", 5)] {
        let source = format!("fn work() {{}} fn main() {{ for _ in 0..{rounds} {{ work() }} }}");
        let program = scratch.compile_text("rustc", "app.rs", &source, &[&format!("-Cmetadata={build}")]);
        let profile = record(&scratch, &[], &program);
        assert!(warns(&profile, "only for Rust's standard library"));
        symbols.extend(profile.functions.into_iter().find(|function| function.name == "app::work").unwrap().symbol);
        std::fs::rename(scratch.join("tally.prof"), scratch.join(build)).unwrap();
    }
    assert_ne!(symbols[0], symbols[1]);
    let diff: Value = scratch.tallyprof(&["diff", "--json", "old", "new"]).success().stdout.parse().unwrap();
    let work = tallyprof_testkit::named(&diff["functions"], "app::work");
    assert_eq!([&work["old"]["calls"], &work["new"]["calls"]], [3, 5]);
}

#[test]
fn a_symbol_full_of_markup_stays_one_frame_of_text() {
    let source = r#"#include <time.h>
        volatile long sink;
        void odd(void) { while (clock() < CLOCKS_PER_SEC / 10) for (int i = 0; i < 1000000; i++) sink++; }
        int main(void) { odd(); }"#;
    let name = "a;b\"</script>\u{1b}[31m";
    let scratch = Scratch::new();
    let program = scratch.compile_text("gcc", "app.c", source, &["-g"]);
    scratch.run("objcopy", &[&format!("--redefine-sym=odd={name}"), "app"]).success();
    assert_calls(&record(&scratch, &[], &program), "script", &[(name, 1)]);
    let output = |args: &[&str]| scratch.tallyprof(args).success().stdout;
    for view in [&["report"][..], &["graph"], &["tree"]] {
        let mut command = scratch.command(tallyprof_testkit::tallyprof_path());
        let shown = tallyprof_testkit::run(command.args(view).env("CLICOLOR_FORCE", "1")).success().stdout;
        assert!(shown.contains("</script>") && !shown.contains(name), "{shown}");
    }
    tallyprof_testkit::named(&output(&["report", "--json"]).parse::<Value>().unwrap()["functions"], name);
    let folded = output(&["export", "--format", "folded"]);
    assert!(folded.contains(";main;a") && !folded.contains(";a;b"), "{folded}");
    assert!(!output(&["export", "--format", "svg"]).contains(name));
}

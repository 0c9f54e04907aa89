//! Coverage from a plain recording, and the views that suit Rust.

use crate::{LETTERS, count_on, letter_counts, line_of};
use serde_json::json;
use tallyprof_testkit::{Scratch, Value, lcov_lines, named};

const PARTLY_RUN: &str = "
int never(int n) {
    if (n > 3)
        return n - 3;
    return n;
}
int sometimes(int n) {
    if (n > 100)
        return never(n);
    if (n % 2)
        return 3 * n + 1;
    return n / 2;
}
int main(int argc, char **argv) {
    int n = argc > 1 ? 101 : 6;
    n = sometimes(n);
    n = sometimes(n);
    return n < 0;
}
";

const SORTS: &str = "
#[inline(never)]
fn sort<T: Ord + From<u8>>(rounds: u32) {
    for _ in 0..rounds {
        let mut items: Vec<T> = (0..20_000u32).map(|at| T::from((at.wrapping_mul(at) % 251) as u8)).collect();
        std::hint::black_box(&mut items).sort();
    }
}
fn main() {
    sort::<u16>(std::hint::black_box(300));
    sort::<u64>(std::hint::black_box(300));
}
";

#[test]
fn letters_are_10_9_and_9_by_a_plain_recording() {
    let dir = Scratch::new();
    let program = dir.compile_text("rustc", "letters.rs", LETTERS, &["--edition=2024", "-g"]);
    assert_eq!(dir.record(&["-q"], &program, &[]).success().stdout, "10 9 9\n");
    let coverage = dir.tallyprof(&["coverage", "--json"]).json();
    let [file] = &coverage["files"].as_array().unwrap()[..] else { panic!("{coverage}") };
    assert_eq!(letter_counts(file), [Some(10), Some(9), Some(9)]);
    assert_eq!((&coverage["basis"], &coverage["totals"]["regions"]), (&json!("machine-code"), &Value::Null));
    assert!(dir.tallyprof(&["coverage"]).success().stdout.contains("has no regions"));
}

#[test]
fn a_recording_misses_what_gcov_misses() {
    let dir = Scratch::new();
    dir.run(dir.compile_text("gcc", "partly.c", PARTLY_RUN, &["--coverage"]), &[]).success();
    let gcov = dir.run("gcov", &["--json-format", "--stdout", "--branch-probabilities", "partly.c"]).json();
    let their_lines = gcov["files"][0]["lines"].as_array().unwrap();

    let program = dir.compile("gcc", "partly.c", &["-g"]);
    dir.record(&["-q"], &program, &[]).success();
    let coverage = dir.tallyprof(&["coverage", "--json"]).json();
    let file = &coverage["files"][0];
    for line in their_lines {
        assert_eq!(count_on(file, line["line_number"].as_u64().unwrap()), line["count"].as_u64(), "{line}");
    }
    let ways = || their_lines.iter().flat_map(|line| line["branches"].as_array().unwrap());
    let taken = ways().filter(|way| way["count"] != 0).count();
    assert_eq!(json!([file["branches"]["covered"], file["branches"]["total"]]), json!([taken, ways().count()]));
    assert_eq!(json!([file["functions"]["covered"], file["functions"]["total"]]), json!([2, 3]));
    let lcov = lcov_lines(&dir.tallyprof(&["export", "--format", "lcov"]).success().stdout);
    assert!(lcov[file["path"].as_str().unwrap()].contains(&(line_of(PARTLY_RUN, "n - 3"), 0)));

    // What one run never reached, another did.
    dir.record(&["-q", "--embed-sources", "-o", "first.prof"], &program, &[]).success();
    dir.record(&["-q", "--embed-sources", "-o", "second.prof"], &program, &["more"]).success();
    std::fs::rename(&program, dir.join("moved")).unwrap();
    dir.tallyprof(&["coverage"]).fails_with(2, &["partly is gone", "--exe"]);
    assert_eq!(dir.tallyprof(&["coverage", "--json", "--exe", "moved"]).json(), coverage);
    assert_eq!(dir.tallyprof(&["coverage", "--json", "first.prof"]).json()["files"], coverage["files"]);
    let both = dir.tallyprof(&["coverage", "--json", "first.prof", "second.prof"]).json();
    assert_eq!(both["files"][0]["missed_lines"], json!([line_of(PARTLY_RUN, "return n;")]));
    assert_eq!(named(&both["files"][0]["function_counts"], "never")["instances"], 1);

    dir.record(&["-q", "--count", "calls"], dir.join("moved"), &[]).success();
    dir.tallyprof(&["coverage"]).fails_with(2, &["--count lines"]);
    dir.record(&["-q"], dir.compile("gcc", "partly.c", &[]), &[]).success();
    dir.tallyprof(&["coverage"]).fails_with(2, &["-g"]);
}

const INLINED: &str = "
volatile int sink, other;
int twice(int n) {
    sink += n;
    return 2 * n;
}
int wrapper(int n) { return twice(n); }
int in_a_dead_branch(int n) {
    return sink *= n;
}
#define GETTER(name) int name(void) { return ++other; }
GETTER(used) GETTER(unused)
int main(int argc, char **argv) {
    if (sink)
        sink = in_a_dead_branch(argc);
    return wrapper(argc) + used() == 9;
}
";

#[test]
fn a_function_that_ran_inlined_is_covered() {
    for (compiler, option) in [("gcc", "-q"), ("clang", "--embed-sources")] {
        let dir = Scratch::new();
        dir.record(&["-F", "0", option], dir.compile_text(compiler, "inlined.c", INLINED, &["-g", "-O2"]), &[])
            .success();
        let file = &dir.tallyprof(&["coverage", "--json"]).json()["files"][0];
        assert_eq!(json!([file["functions"]["covered"], file["functions"]["total"]]), json!([4, 6]), "{file}");
        assert_eq!(named(&file["function_counts"], "twice")["calls"], Value::Null);
        let text = dir.tallyprof(&["coverage", "--functions"]).success().stdout;
        let missed = text.lines().filter(|line| line.starts_with("inlined.c:") && !line.contains(": "));
        assert_eq!(
            missed.filter_map(|line| line.rsplit(' ').next()).collect::<Vec<_>>(),
            ["in_a_dead_branch", "unused"]
        );
        let first_missed = file["missed_lines"][0].as_u64();
        assert!(first_missed > Some(line_of(INLINED, "int wrapper")), "{file}");
        assert!(dir.tallyprof(&["export", "--format", "lcov"]).success().stdout.contains("FNDA:1,wrapper"));
    }
}

#[test]
fn the_standard_library_is_charged_to_its_caller_and_instances_are_summed() {
    let dir = Scratch::new();
    let program =
        dir.compile_text("rustc", "sorts.rs", SORTS, &["--edition=2024", "-gO", "-Csymbol-mangling-version=v0"]);
    dir.record(&["-q"], &program, &[]).success();
    let all = dir.tallyprof(&["report", "--json"]).json();
    let own = dir.tallyprof(&["report", "--json", "--hide-std", "--sum-generics"]).json();
    let share = |report: &Value, name| {
        named(&report["functions"], name)["self_seconds"].as_f64().unwrap() / report["seconds"].as_f64().unwrap()
    };
    assert!(share(&all, "sorts::sort::<u16>") + share(&all, "sorts::sort::<u64>") < 0.3, "{all}");
    assert!(share(&own, "sorts::sort::<…>") > 0.6, "{own}");
    assert_eq!(named(&own["functions"], "sorts::sort::<…>")["calls"], 2);
    assert_eq!(own["samples"], all["samples"]);
    let files = own["functions"].as_array().unwrap().iter().filter_map(|function| function["file"].as_str());
    assert!(files.clone().all(|file| !file.contains("/library/")), "{:?}", files.collect::<Vec<_>>());
}

#[test]
fn a_static_c_library_is_hidden_but_not_the_users_code_that_has_no_debug_info() {
    let dir = Scratch::new();
    dir.write("bare.c", "#include <stdlib.h>\nvoid inner(void) { free(malloc(9)); }\nvoid outer(void) { inner(); }");
    dir.compile_to("musl-gcc", "bare.c", &["-c", "-fno-builtin"], "bare.o");
    let source = "void outer(void);\nint main(void) { outer(); }";
    dir.record(&["-F", "0"], dir.compile_text("musl-gcc", "app.c", source, &["-g", "-static", "bare.o"]), &[])
        .success();
    let names = |option| {
        let report = dir.tallyprof(&["report", "--json", option]).json();
        report["functions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let (all, own) = (names("--all"), names("--hide-std"));
    for (name, is_own) in [("main", true), ("outer", true), ("inner", true), ("malloc", false), ("alloc_slot", false)] {
        assert_eq!((all.contains(&name.into()), own.contains(&name.into())), (true, is_own), "{name} in {own:?}");
    }
}

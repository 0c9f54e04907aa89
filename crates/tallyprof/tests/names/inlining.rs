//! The counts of inlined functions, and how the views show them.

use crate::line_marked;
use serde_json::{Value, json};
use std::path::PathBuf;
use tallyprof_testkit::{Scratch, named, run};

const COPIES: &str = include_str!("programs/copies.c");
const CALLS: &str = include_str!("programs/inlined_calls.rs");

fn recorded_copies(dir: &Scratch, compiler: &str, flags: &[&str], options: &[&str]) -> PathBuf {
    let program = dir.compile_text(compiler, "copies.c", COPIES, &[&["-g", "-O2"], flags].concat());
    dir.record(&[&["-q"], options].concat(), &program, &[]).success();
    program
}

fn inlined<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut functions = report["functions"].as_array().unwrap().iter();
    functions.find(|it| it["name"] == name && it["inlined"] == true).unwrap_or_else(|| panic!("no inlined {name}"))
}

fn entries(row: &Value) -> (Option<u64>, Option<bool>) {
    (row["entries"].as_u64(), row["entries_exact"].as_bool())
}

fn text(dir: &Scratch, args: &[&str]) -> String {
    dir.tallyprof(args).success().stdout
}

/// The lines of a table that have this word.
fn rows<'a>(table: &'a str, word: &str) -> Vec<Vec<&'a str>> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace())).filter(|words| words.contains(&word)).collect()
}

#[test]
fn each_place_has_its_entries_with_no_samples() {
    for compiler in ["gcc", "clang"] {
        let dir = Scratch::new();
        recorded_copies(&dir, compiler, &["-O3"], &["-F0"]);
        let report = dir.tallyprof(&["report", "--json"]).json();
        let functions = report["functions"].as_array().unwrap();
        let name = |row: &Value, field: &str| functions[row[field].as_u64().unwrap() as usize]["name"].clone();
        assert_eq!(entries(inlined(&report, "digits")), (Some(1250), Some(true)), "{compiler}");
        assert_eq!(entries(inlined(&report, "scale")).1, Some(false), "{compiler}");
        assert_eq!(entries(named(&report["functions"], "main")), (None, None));
        let own: u64 = functions.iter().filter_map(|function| function["own_instructions"].as_u64()).sum();
        assert_eq!(own, report["instructions"], "{compiler}");

        let copies = report["copies"].as_array().unwrap().iter().filter(|copy| name(copy, "function") == "digits");
        let mut places: Vec<_> = copies.map(|it| json!([it["line"], name(it, "holder"), it["entries"]])).collect();
        places.sort_by_key(|place| place[0].as_u64());
        let [first, second] = ["first site", "second site"].map(|mark| line_marked(COPIES, mark));
        assert_eq!(places, [json!([first, "first", 1000]), json!([second, "main", 250])], "{compiler}");

        let graph = text(&dir, &["graph", "-f", "digits"]);
        assert_eq!([&rows(&graph, "first")[0][0], &rows(&graph, "main")[0][0]], [&"1,000", &"250"], "{graph}");
        assert_eq!(rows(&graph, "note")[0][0], "1,250", "{graph}");
        assert!(rows(&text(&dir, &["report", "--all"]), "scale")[0][0].starts_with('~'));
        let source = dir.tallyprof(&["annotate", "--json", "--source", "copies.c"]).json();
        let is_exact = |mark| {
            let mut lines = source["files"][0]["lines"].as_array().unwrap().iter();
            lines.find(|line| line["line"] == line_marked(COPIES, mark)).unwrap()["count_exact"].as_bool()
        };
        assert_eq!([is_exact("vectorised"), is_exact("first site")], [Some(false), Some(true)], "{compiler}");
    }
}

#[test]
fn a_function_has_one_row_and_its_copies_on_request() {
    let dir = Scratch::new();
    recorded_copies(&dir, "gcc", &[], &["-F0"]);
    let (united, apart) = (text(&dir, &["report", "--all"]), text(&dir, &["report", "--all", "--copies"]));
    let calls = |table, name| Vec::from_iter(rows(table, name).iter().map(|row| row[0].to_owned()));
    assert_eq!([calls(&united, "both"), calls(&united, "rarely")], [["1,100"], ["2,000"]], "{united}");
    assert_eq!(calls(&apart, "both"), ["1,000", "100"], "{apart}");
    assert!(apart.contains("rarely.part.0") && !united.contains(".part."), "{apart}{united}");
    let graph = text(&dir, &["graph", "--all"]);
    assert!(!graph.contains("recursive") && !graph.contains("cycle"), "{graph}");
}

#[test]
fn entries_are_a_lower_bound_where_a_holder_is_not_counted() {
    let dir = Scratch::new();
    recorded_copies(&dir, "gcc", &[], &["-F0", "--skip", "first"]);
    let report = dir.tallyprof(&["report", "--json"]).json();
    let digits = inlined(&report, "digits");
    assert_eq!((&digits["entries"], &digits["entries_at_least"]), (&Value::Null, &json!(250)));
}

#[test]
fn diff_compares_a_function_that_became_inlined() {
    let dir = Scratch::new();
    recorded_copies(&dir, "gcc", &["-DAPART"], &["-F0", "-o", "old.prof"]);
    recorded_copies(&dir, "gcc", &[], &["-F0"]);
    let diff = text(&dir, &["diff", "old.prof", "tally.prof", "--all"]);
    assert!(rows(&diff, "digits")[0].ends_with(&["1,250", "digits"]), "{diff}");
    assert!(diff.contains("digits is now inlined into") && !diff.contains("vanished"), "{diff}");
    let json = dir.tallyprof(&["diff", "old.prof", "tally.prof", "--json"]).json();
    let digits = named(&json["functions"], "digits");
    assert_eq!((&digits["old"]["calls"], entries(&digits["new"])), (&json!(1250), (Some(1250), Some(true))));
}

#[test]
fn probes_fire_at_the_entries() {
    for compiler in ["gcc", "clang"] {
        let dir = Scratch::new();
        recorded_copies(
            &dir,
            compiler,
            &["-O3"],
            &["--probe=digits", "--probe=both", "--probe=rarely", "--probe=scale"],
        );
        let probes = dir.tallyprof(&["probes", "--json"]).json();
        let hits = [0, 1, 2].map(|at| probes["probes"][at]["hits"].as_u64());
        assert_eq!(hits, [1250, 1100, 2000].map(Some), "{compiler}");
        assert!(probes["probes"][3]["notes"].to_string().contains("estimate"), "{compiler}: {probes}");
    }
}

#[test]
fn rust_has_counts_probes_and_one_count_for_each_line() {
    let dir = Scratch::new();
    let program = dir.compile_text("rustc", "app.rs", CALLS, &["-g", "-O"]);
    dir.record(&["-q", "-F0", "--probe=is_blocked", "--probe=is_long"], &program, &[]).success();
    let (report, probes) = (dir.tallyprof(&["report", "--json"]).json(), dir.tallyprof(&["probes", "--json"]).json());
    for (at, (name, calls)) in [("app::is_blocked", 1000), ("app::is_long", 960)].into_iter().enumerate() {
        assert_eq!(entries(inlined(&report, name)), (Some(calls), Some(true)), "{name}");
        assert_eq!(probes["probes"][at]["hits"], calls, "{name}");
    }

    let count = |flags: &[&str]| {
        let source = dir.tallyprof(&[&["annotate", "--json", "--source", "app.rs"], flags].concat()).json();
        let mut lines = source["files"][0]["lines"].as_array().unwrap().iter();
        let line = lines.find(|line| line["line"] == line_marked(CALLS, "closure")).unwrap();
        json!([line["count"], line["count_in_closure"]])
    };
    for flags in [&[][..], &["--hide-std"], &["--mine"], &["--no-inline"]] {
        assert_eq!(count(flags), json!([5000, 4000]), "{flags:?}");
    }
    assert!(text(&dir, &["annotate", "--source", "app.rs"]).contains("1,000 of the line, 4,000 of its closure"));

    let inlined_rows = |flags: &[&str]| {
        let table = text(&dir, &[&["report", "--all"], flags].concat());
        let count = |place: &str| table.lines().filter(|it| it.contains("(inlined)") && it.contains(place)).count();
        (count("app.rs:") > 0, count("(core)") > 0, table.contains("(alloc)"))
    };
    assert_eq!(inlined_rows(&[]), (true, false, true));
    assert_eq!(inlined_rows(&["--show-std"]), (true, true, true));
    assert_eq!(inlined_rows(&["--mine"]), (true, false, false));
    assert!(matches!(inlined_rows(&["--mine", "--include", "alloc", "--exclude", "app.rs"]), (false, _, true)));
    dir.tallyprof(&["report", "--include", "alloc"]).fails_with(2, &["--mine"]);

    let narrow = run(dir.command(dir.tallyprof_path()).args(["report", "--all", "--show-std"]).env("COLUMNS", "80"));
    assert!(narrow.success().stdout.lines().all(|line| line.chars().count() <= 80));
}

#[test]
fn an_openmp_routine_has_its_loops() {
    let source = "volatile long sink;
        __attribute__((noinline)) void relax(int n) {
            #pragma omp parallel for num_threads(2)
            for (int i = 0; i < n; i++) sink += i;
        }
        int main(int count, char **words) { for (int i = 0; i < 3; i++) relax(10000 * count); }";
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "loops.c", source, &["-g", "-O2", "-fopenmp"]);
    dir.record(&["-q", "-F0"], &program, &[]).success();
    let table = text(&dir, &["report", "--all"]);
    let relax = &rows(&table, "relax")[0];
    assert!(relax[0] == "3" && relax[1].replace(',', "").parse::<u64>().unwrap() > 90_000, "{table}");
    assert!(!table.contains("_omp_fn"), "{table}");
}

#[test]
fn a_call_that_left_no_code_makes_the_others_an_estimate() {
    let source = "volatile unsigned sink, size = 500;
        static inline unsigned kept(unsigned x) { return (x * 77 >> 3 ^ x) * 5 + (x >> 7) * 31; }
        static inline unsigned lost(unsigned x) { return (x * 99 >> 2 ^ x) * 9 + (x >> 5) * 37; }
        static inline unsigned inner(unsigned x) { return (x * 55 >> 4 ^ x) * 3 + (x >> 9) * 41; }
        static inline unsigned outer(unsigned x) { return inner(x); }
        int main(void) {
            for (unsigned i = 0; i < size; i++) {
                sink = kept(i); // kept(0);
                sink = lost(sink);
                sink = inner(sink);
                (void)lost(i);
                (void)outer(i);
                if (size == 0) {
                    (void)kept(i);
                    sink = 0;
                }
            }
        }";
    let dir = Scratch::new();
    let program = dir.compile_text("clang", "lost.c", source, &["-g", "-O2"]);
    dir.record(&["-q", "-F0"], &program, &[]).success();
    let report = dir.tallyprof(&["report", "--json"]).json();
    let found = ["kept", "lost", "inner"].map(|name| entries(inlined(&report, name)));
    assert_eq!(found, [true, false, false].map(|is_exact| (Some(500), Some(is_exact))));
    assert!(text(&dir, &["graph", "-f", "lost"]).contains("removed"));
}

#[test]
fn a_call_that_passes_through_two_joined_copies_counts_once() {
    let (c, rust) = (include_str!("programs/joined.c"), include_str!("programs/joined.rs"));
    let builds = [
        ("gcc", "joined.c", c, "-O2", "work"),
        ("gcc", "joined.c", c, "-Os", "work"),
        ("rustc", "joined.rs", rust, "-O", "joined::scan"),
    ];
    for (compiler, file, source, level, function) in builds {
        let dir = Scratch::new();
        dir.record(&["-q", "-F0"], dir.compile_text(compiler, file, source, &["-g", level]), &[]).success();
        let report = dir.tallyprof(&["report", "--json"]).json();
        assert_eq!(inlined(&report, function)["entries"], 900, "{compiler} {level}");
    }
}

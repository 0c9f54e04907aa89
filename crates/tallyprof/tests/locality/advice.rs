//! The suggestions, on programs whose cure is known.

use crate::{kernels, line_of, locality, number, record_own_code, source};
use std::path::Path;
use tallyprof_testkit::{Scratch, Value};

fn field(suggestion: &Value, name: &str) -> Vec<Value> {
    suggestion["locations"].as_array().unwrap().iter().map(|location| location[name].clone()).collect()
}

#[test]
fn each_kernel_gets_its_cure_and_loses_it_when_cured() {
    let dir = Scratch::new();
    let (program, _) = kernels(&dir);
    let cases = [
        ("columns", "interchange", ["columns", "columns"], 0.8),
        ("transpose", "tiling", ["transpose", "transpose"], 0.7),
        ("sweeps", "fusion", ["scale", "shift"], 0.4),
    ];
    for (kernel, kind, functions, least_share) in cases {
        record_own_code(&dir, &["--locality"], &program, &[kernel, "640"]);
        let before = locality(&dir);
        let first = &before["suggestions"][0];
        assert_eq!((&first["kind"], field(first, "function")), (&kind.into(), functions.map(Value::from).into()));
        assert!(number(&first["share"]) > least_share, "{first}");

        record_own_code(&dir, &["--locality"], &program, &[&format!("{kernel}_cured"), "640"]);
        let after = locality(&dir);
        assert_eq!(after["suggestions"], serde_json::json!([]), "{kernel}");
        let removed = number(&before["cache_misses"]) - number(&after["cache_misses"]);
        assert!((removed / number(&first["misses"]) - 1.0).abs() < 0.15, "{kernel}: {removed} removed, for {first}");
    }
}

#[track_caller]
fn assert_first(dir: &Scratch, (program, source): (&Path, &Path), kernel: &str, kind: &str, marks: [&str; 2]) -> Value {
    record_own_code(dir, &["--locality", "--embed-sources"], program, &[kernel]);
    let first = locality(dir)["suggestions"][0].clone();
    let lines = marks.map(|mark| Value::from(line_of(source, mark)));
    assert_eq!((&first["kind"], field(&first, "line")), (&kind.into(), lines.into()), "{kernel}: {first}");
    first
}

#[test]
fn a_product_and_a_stencil_in_three_languages() {
    for (compiler, name, optimise) in
        [("g++", "nests.cpp", "-O2"), ("rustc", "nests.rs", "-O"), ("gfortran", "nests.f90", "-O2")]
    {
        let (dir, source) = (Scratch::new(), source(name));
        let program = (&*dir.compile(compiler, &source, &["-g", optimise]), &*source);
        assert_first(&dir, program, "product", "interchange", ["product middle", "product inner"]);
        assert_first(&dir, program, "stencil", "interchange", ["stencil outer", "stencil inner"]);
        if compiler == "g++" {
            assert_first(&dir, program, "rows", "tiling", ["rows outer", "rows inner"]);
            let fusion = assert_first(&dir, program, "passes", "fusion", ["square loop", "total loop"]);
            let calls: Vec<_> = field(&fusion, "called_from").iter().map(|call| call["line"].clone()).collect();
            assert_eq!(calls, ["square call", "total call"].map(|mark| line_of(&source, mark)));
        }
    }
}

#[test]
fn the_profile_alone_shows_the_advice_and_the_misses_of_each_line() {
    let dir = Scratch::new();
    let copy = dir.write("kernels.c", std::fs::read(kernels(&dir).1).unwrap());
    let program = dir.compile("gcc", &copy, &["-g", "-O2"]);
    record_own_code(&dir, &["--locality=exact", "--embed-sources"], &program, &["columns", "320"]);
    let line = line_of(&copy, "a[i * n + j] += b[i * n + j]");
    [&copy, &program].into_iter().for_each(|file| std::fs::remove_file(file).unwrap());

    let text = dir.tallyprof(&["locality", "--cache", "32K", "--references"]).success().stdout;
    let expected =
        ["1. Interchange the loops in columns", "for (long j = 0; j < n; j++)", "1111", "Reference distances"];
    assert!(expected.iter().all(|words| text.contains(words)), "{text}");
    let misses = |cache: &str| {
        let annotated = dir.tallyprof(&["annotate", "--cache", cache, "--json"]).json();
        annotated["files"][0]["lines"].as_array().unwrap().iter().find(|row| row["line"] == line).unwrap()["misses"]
            .clone()
    };
    // A column of each matrix is 40 KiB, so in the smaller cache every access to either misses.
    assert_eq!(misses("32K"), 20 * 2 * 320 * 320);
    assert!((20.0 * 2.0 * 320.0 * 40.0..600_000.0).contains(&number(&misses("64K"))));
    assert!(dir.tallyprof(&["annotate", "--cache", "32K", "-f", "columns"]).success().stdout.contains("misses"));
}

#[test]
fn first_touches_get_no_suggestion() {
    let dir = Scratch::new();
    let text = "volatile char data[1 << 22]; int main(void) { for (int i = 0; i < 1 << 22; i += 64) data[i] = 1; }";
    record_own_code(&dir, &["--locality"], &dir.compile_text("gcc", "once.c", text, &["-g", "-O2"]), &[]);
    let found = locality(&dir);
    assert!((65_536.0..65_600.0).contains(&number(&found["cold"])), "{found}");
    assert_eq!(found["suggestions"], serde_json::json!([]));
}

#[test]
fn openmp_loops_have_their_own_lines() {
    for (compiler, name) in [("gcc", "openmp.c"), ("gfortran", "openmp.f90")] {
        let (dir, source) = (Scratch::new(), source(name));
        let program = (&*dir.compile(compiler, &source, &["-g", "-O2", "-fopenmp"]), &*source);
        assert_first(&dir, program, "static", "interchange", ["static outer", "static inner"]);
        assert_first(&dir, program, "dynamic", "interchange", ["dynamic outer", "dynamic inner"]);

        dir.record(&["-q", "-F", "0"], program.0, &["static"]).success();
        let text = dir.tallyprof(&["annotate", "--function", "add"]).success().stdout;
        assert!(text.lines().any(|line| line.contains("static body") && line.contains("490,000")), "{text}");
    }
}

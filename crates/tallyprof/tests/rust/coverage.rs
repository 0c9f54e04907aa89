//! Coverage from .profraw files, against llvm-cov.

use crate::{INSTRUMENTED, LETTERS, letter_counts, line_of, run_instrumented};
use serde_json::json;
use tallyprof_testkit::{Scratch, assert_coverage_equals_llvm, lcov_lines, named, run};

const FEATURES: &str = include_str!("programs/features.rs");

/// The C++ program, run twice. Its files are in `raw`.
fn shapes(dir: &Scratch) {
    dir.write("lib/shapes.h", include_str!("programs/shapes.h"));
    dir.write("lib/classify.cpp", include_str!("programs/classify.cpp"));
    dir.write("a&b.cpp", include_str!("programs/shapes.cpp"));
    let flags = ["lib/classify.cpp", "-Ilib", "-std=c++17", "-fprofile-instr-generate", "-fcoverage-mapping"];
    dir.compile_to("clang++", "a&b.cpp", &flags, "shapes");
    run_instrumented(dir, "shapes", &[], "raw/1.profraw");
    run_instrumented(dir, "shapes", &["a", "b", "c", "d"], "raw/2.profraw");
}

#[test]
fn generics_macros_closures_async_and_unused_functions_equal_llvm_cov() {
    let dir = Scratch::new();
    dir.write("features.rs", FEATURES);
    for (name, flag) in [("plain", "-Copt-level=0"), ("branches", "-Zcoverage-options=branch")] {
        let mut rustc = dir.command("rustc");
        run(rustc.args(INSTRUMENTED).args([flag, "features.rs", "-o", name]).env("RUSTC_BOOTSTRAP", "1")).success();
        let folder = format!("{name}-raw");
        run_instrumented(&dir, name, &[], &format!("{folder}/1.profraw"));
        run_instrumented(&dir, name, &["a", "b"], &format!("{folder}/2.profraw"));
        let coverage = assert_coverage_equals_llvm(&dir, "llvm-profdata-22", &folder, &[name]);
        assert_eq!(coverage["totals"]["branches"].is_null(), name == "plain");
        assert_eq!(coverage["warnings"], json!([]));
        let functions = &coverage["files"][0]["function_counts"];
        let largest = named(functions, "features::largest::<…>");
        assert_eq!((&largest["calls"], &largest["instances"]), (&json!(6), &json!(3)));
        assert_eq!(named(functions, "features::never_called")["calls"], 0);
    }

    let inputs = ["--exe", "plain", "plain-raw"];
    let report = dir.tallyprof(&[&["report", "--json"], &inputs[..]].concat()).json();
    assert_eq!(named(&report["functions"], "features::largest::<f64>")["calls"], 2);
    let summed = dir.tallyprof(&[&["report", "--json", "--sum-generics"], &inputs[..]].concat()).json();
    assert_eq!(named(&summed["functions"], "features::largest::<…>")["calls"], 6);

    let annotated = dir.tallyprof(&[&["annotate", "--source", "features.rs"], &inputs[..]].concat()).success().stdout;
    let column = FEATURES.lines().find_map(|line| line.find("never_called(rounds)")).unwrap() + 1;
    assert!(annotated.contains(&format!("from column {column}: never")), "{annotated}");

    let text = dir.tallyprof(&[&["coverage", "--functions"], &inputs[..]].concat()).success().stdout;
    let first = line_of(FEATURES, "fn never_called");
    let last = line_of(FEATURES, "T::default()") + 1;
    assert!(text.contains(&format!(" {first}-{last}, ")), "{text}");
    assert!(text.contains(&format!("features.rs:{first}   features::never_called\n")), "{text}");
}

#[test]
fn a_cpp_program_equals_llvm_cov_and_so_does_its_saved_sum() {
    let dir = Scratch::new();
    shapes(&dir);
    let coverage = assert_coverage_equals_llvm(&dir, "llvm-profdata", "raw", &["shapes"]);
    assert!(coverage["totals"]["branches"]["total"].as_u64() > Some(30), "{coverage}");

    for run in ["1", "2"] {
        dir.tallyprof(&["merge", "--exe", "shapes", &format!("raw/{run}.profraw"), "-o", &format!("{run}.prof")])
            .success();
    }
    std::fs::remove_file(dir.join("shapes")).unwrap();
    assert_eq!(dir.tallyprof(&["coverage", "--json", "1.prof", "2.prof"]).json(), coverage);
}

#[test]
fn patterns_thresholds_and_exports() {
    let dir = Scratch::new();
    shapes(&dir);
    let coverage = |more: &[&str]| dir.tallyprof(&[&["coverage", "--exe", "shapes", "raw"], more].concat());
    let files = |more: &[&str]| {
        let json = coverage(&[&["--json"], more].concat()).json();
        let paths = json["files"].as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap());
        paths.map(|path| path.rsplit('/').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(files(&["--exclude", "lib"]), "a&b.cpp");
    assert_eq!(files(&["--include", "lib", "--exclude", "*.h"]), "classify.cpp");
    coverage(&["--include", "absent"]).fails_with(2, &["leave no source file"]);
    coverage(&["--include", "[a"]).fails_with(2, &["`[a` is not a valid pattern"]);

    let all = coverage(&["--json"]).json();
    for (flag, kind) in [("", "lines"), ("-regions", "regions"), ("-branches", "branches"), ("-functions", "functions")]
    {
        let (flag, reached) = (format!("--fail-under{flag}"), all["totals"][kind]["percent"].as_f64().unwrap());
        coverage(&[&flag, &(reached - 0.001).to_string()]).success();
        let failed = coverage(&[&flag, &(reached + 0.001).to_string()]).fails_with(1, &[kind, "which is under"]);
        assert!(failed.stdout.contains("total"));
    }
    coverage(&["--fail-under", "101"]).fails_with(2, &["100%"]);

    coverage(&["--lcov", "out.info", "--cobertura", "out.xml"]).success();
    let export = |format| dir.tallyprof(&["export", "--format", format, "--exe", "shapes", "raw"]).success();
    assert_eq!(export("lcov").stdout_bytes, dir.read("out.info"));
    let after_timestamp = |xml: &[u8]| String::from_utf8_lossy(xml).split_once("<sources>").unwrap().1.to_owned();
    assert_eq!(after_timestamp(&export("cobertura").stdout_bytes), after_timestamp(&dir.read("out.xml")));
    dir.run("llvm-profdata", &["merge", "-o", "all.profdata", "raw"]).success();
    let theirs = dir.run("llvm-cov-22", &["export", "-format=lcov", "-instr-profile=all.profdata", "shapes"]).success();
    let lines = lcov_lines(&theirs.stdout);
    assert_eq!(lcov_lines(&String::from_utf8(dir.read("out.info")).unwrap()), lines);
    let counts = || lines.values().flatten().map(|&(_, count)| count);
    let (hit, found) = (counts().filter(|&count| count > 0).count(), counts().count());
    let summary = dir.run("lcov", &["--rc", "lcov_branch_coverage=1", "--summary", "out.info"]).success();
    let functions = &all["totals"]["functions"];
    let summary = summary.stdout + &summary.stderr;
    assert!(summary.contains(&format!("({hit} of {found} lines)")) && summary.contains(" branches)"), "{summary}");
    assert!(summary.contains(&format!("({} of {} functions)", functions["covered"], functions["total"])), "{summary}");

    let xpath = |query: &str| dir.run("xmllint", &["--xpath", query, "out.xml"]).success().stdout.trim().to_owned();
    assert_eq!(xpath("concat(/coverage/@lines-covered, ' ', /coverage/@lines-valid)"), format!("{hit} {found}"));
    assert_eq!(xpath("sum(//class/lines/line/@hits)"), counts().sum::<u64>().to_string());
    let line = line_of(include_str!("programs/shapes.cpp"), "argc > 7");
    let query = format!("string(//class[@filename='a&b.cpp']/lines/line[@number={line}]/@condition-coverage)");
    assert_eq!(xpath(&query), "50% (1/2)");
}

#[test]
fn letters_are_10_9_and_9_from_profraw() {
    let dir = Scratch::new();
    dir.compile_text("rustc", "letters.rs", LETTERS, &INSTRUMENTED);
    run_instrumented(&dir, "letters", &[], "letters.profraw");
    let coverage = dir.tallyprof(&["coverage", "--json", "--exe", "letters", "letters.profraw"]).json();
    assert_eq!(letter_counts(&coverage["files"][0]), [Some(10), Some(9), Some(9)]);
    dir.tallyprof(&["coverage", "letters.profraw"]).fails_with(2, &["--exe"]);
    dir.tallyprof(&["coverage", "--exe", "letters", "letters.profraw", "--fail-under-branches", "1"])
        .fails_with(2, &["no branches were measured"]);
}

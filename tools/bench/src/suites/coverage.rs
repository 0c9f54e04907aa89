//! Coverage of a real crate's tests: first that it equals llvm-cov's, then the time beside llvm-profdata and llvm-cov.

use crate::Bench;
use crate::measure::{Series, Variant};
use crate::table::{print_table, verdict};
use std::path::PathBuf;
use tallyprof_testkit::{
    Scratch, Value, assert_coverage_equals_llvm, project_root, run as run_command, tallyprof_path,
};

/// One of our own dependencies, so Cargo.lock pins it.
const CRATE: &str = "regex-syntax";

pub fn run(bench: &Bench) {
    let folder = Scratch::new();
    let tests = build_tests(bench, &folder);
    let run_tests = |arguments: &[&str], profiles: &str| {
        run_command(folder.command(&tests).args(arguments).env("LLVM_PROFILE_FILE", profiles)).success().stdout
    };
    // One thread, because instrumented threads race, and llvm-cov then shows counts below zero as huge.
    run_tests(&["--test-threads=1"], "one/tests.profraw");
    // As cargo-nextest runs them.
    let listing = run_tests(&["--list"], "listing.profraw");
    let names: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    for (index, name) in names.iter().enumerate() {
        run_tests(&["--exact", name], &format!("many/{index}.profraw"));
    }

    let coverage = assert_coverage_equals_llvm(&folder, "llvm-profdata-22", "one", &[&tests]);
    assert_coverage_equals_llvm(&folder, "llvm-profdata-22", "many", &[&tests]);
    let figures = ["lines", "regions", "functions"].map(|kind| {
        let tally = &coverage["totals"][kind];
        format!("{} of {} {kind}", tally["covered"], tally["total"])
    });
    println!("\nThe tests of {CRATE} cover {}; every count equals llvm-cov's.", figures.join(", "));
    if !bench.wants_peer("llvm-cov") {
        return;
    }

    let mut rows = vec![];
    for (files, profiles) in [(1, "one"), (names.len(), "many")] {
        let (ours, profiles) = (tallyprof_path().display().to_string(), folder.join(profiles).display().to_string());
        for (output, own, theirs) in
            [("table", "coverage", "report"), ("lcov", "export --format lcov", "export -format=lcov")]
        {
            let own = format!(r#""$0" {own} --exe "$1" "$2" >out"#);
            let theirs = format!(
                r#"llvm-profdata-22 merge -sparse -o sum "$2" && llvm-cov-22 {theirs} -instr-profile=sum "$1" >out"#
            );
            let variant = |name, script: &str| Variant::new(name, &["sh", "-c", script, &ours, &tests, &profiles]);
            let job = format!("{output}, {files} .profraw");
            let series = bench.compare(&job, &[variant("tallyprof", &own), variant("llvm", &theirs)]);
            let mut row = vec![job];
            for of in [Series::wall, Series::cpu] {
                row.extend(series.iter().map(|each| format!("{:.0}", of(each).scaled(1e3))));
            }
            let ratio = series[0].wall().median / series[1].wall().median;
            rows.push([row, vec![format!("{ratio:.2}"), verdict(ratio, 1.0)]].concat());
        }
    }
    let header = ["job", "tallyprof, ms", "LLVM, ms", "tallyprof, CPU ms", "LLVM, CPU ms", "ratio", "ceiling"];
    print_table(&format!("Coverage of {CRATE}, beside llvm-profdata and llvm-cov 22"), &header, &rows);
}

/// The path of the instrumented unit tests, which are kept among the workloads.
fn build_tests(bench: &Bench, folder: &Scratch) -> String {
    let copy = bench.workloads.join(CRATE);
    if !copy.exists() {
        let mut cargo = folder.command("cargo");
        cargo.current_dir(project_root()).args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]);
        let metadata = run_command(&mut cargo).json();
        let manifest =
            tallyprof_testkit::named(&metadata["packages"], CRATE)["manifest_path"].as_str().map(PathBuf::from);
        std::fs::create_dir_all(&bench.workloads).expect("create the workloads' folder");
        run_command(folder.command("cp").arg("-r").arg(manifest.expect("a manifest").with_file_name("")).arg(&copy))
            .success();
        // Otherwise cargo would take it for a stray member of our workspace.
        let manifest = std::fs::read_to_string(copy.join("Cargo.toml")).expect("read the manifest");
        std::fs::write(copy.join("Cargo.toml"), manifest + "\n[workspace]\n").expect("write the manifest");
    }
    let mut cargo = folder.command("cargo");
    cargo.current_dir(&copy).env("RUSTFLAGS", "-Cinstrument-coverage").env("CARGO_INCREMENTAL", "0");
    cargo.args(["test", "--lib", "--no-run", "--message-format=json", "--target-dir=target"]);
    let messages = run_command(&mut cargo).success().stdout;
    let executable = |line: &str| line.parse::<Value>().ok()?["executable"].as_str().map(String::from);
    messages.lines().find_map(executable).expect("cargo names the tests")
}

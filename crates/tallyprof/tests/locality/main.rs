//! `record --locality`, `record --trace-accesses` and `tallyprof locality`.

mod advice;
mod distances;
mod situations;
mod trace;

use std::path::{Path, PathBuf};
use tallyprof_testkit::{Scratch, Value};

/// Rewriting the C library is most of the time of a short run, and most tests do not need it.
const OWN_CODE: [&str; 4] = ["--skip", "lib*", "--skip", "ld-*"];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/locality/programs").join(name)
}

/// The line of the file that holds `mark`.
fn line_of(source: &Path, mark: &str) -> usize {
    std::fs::read_to_string(source).unwrap().lines().position(|line| line.contains(mark)).unwrap() + 1
}

#[track_caller]
fn record(dir: &Scratch, options: &[&str], program: &Path, args: &[&str]) -> String {
    dir.record(&[&["-q", "-F", "0", "--count", "none"], options].concat(), program, args).success().stdout
}

#[track_caller]
fn record_own_code(dir: &Scratch, options: &[&str], program: &Path, args: &[&str]) -> String {
    record(dir, &[&OWN_CODE, options].concat(), program, args)
}

#[track_caller]
fn locality(dir: &Scratch) -> Value {
    dir.tallyprof(&["locality", "--cache", "32768", "--json"]).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

fn kernels(dir: &Scratch) -> (PathBuf, PathBuf) {
    let source = tallyprof_testkit::project_root().join("tools/bench/workloads/locality.c");
    (dir.compile("gcc", &source, &["-g", "-O2"]), source)
}

//! `record --heap`, `tallyprof heap` and `--metric`.

mod allocators;
mod leaks;
mod scenes;
mod valgrind;
mod views;

use std::path::{Path, PathBuf};
use tallyprof_testkit::{Scratch, Value};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/heap/programs").join(name)
}

/// Records with `--heap` and `options`, and gives the JSON of `heap`.
fn heap_of(dir: &Scratch, options: &[&str], program: &Path, args: &[&str]) -> Value {
    dir.record(&[&["--heap"], options].concat(), program, args).success();
    dir.tallyprof(&["heap", "--json"]).json()
}

fn rows(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}

#[track_caller]
fn site<'a>(heap: &'a Value, function: &str) -> &'a Value {
    let found = rows(&heap["sites"]).iter().find(|site| site["function"] == function);
    found.unwrap_or_else(|| panic!("{function} is not among {:?}", functions(&heap["sites"])))
}

fn functions(frames: &Value) -> Vec<&str> {
    rows(frames).iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

/// Allocations, bytes and leaked bytes.
#[track_caller]
fn figures(row: &Value) -> [u64; 3] {
    ["allocations", "bytes", "leaked_bytes"].map(|field| row[field].as_u64().unwrap_or_else(|| panic!("{row}")))
}

/// Nothing was missed, and no free was bad.
#[track_caller]
fn assert_clean(heap: &Value) {
    assert_eq!(rows(&heap["bad_frees"]), [] as [Value; 0]);
    let is_ours = |warning: &&Value| ["heap", "alloc", "leaks"].iter().any(|word| warning.to_string().contains(word));
    assert_eq!(rows(&heap["warnings"]).iter().find(is_ours), None);
}

const RUST_SITES: [(&str, [u64; 3]); 4] = [
    ("owners::boxes", [1001, 8256, 0]),
    ("owners::growing", [3, 101_100, 0]),
    ("owners::kept::{{closure}}", [1, 333, 0]),
    ("owners::leaking", [3, 5064, 5064]),
];

#[track_caller]
fn assert_sites(heap: &Value, expected: &[(&str, [u64; 3])]) {
    assert_clean(heap);
    let found: Vec<_> = expected.iter().map(|&(function, _)| (function, figures(site(heap, function)))).collect();
    assert_eq!(found, expected);
}

//! GNU gprof's and D's files and output, and link orders. The oracles are GNU gprof, ldc2, lld and gold.

mod gmon_files;
mod link_order;
mod listings;
mod random_graphs;
mod recorded;
mod timed_calls;
mod trace_logs;
mod traced_calls;
mod traps;

use std::collections::BTreeMap;
use std::path::PathBuf;
use tallyprof_formats::gmon::{self, Dialect, Gmon, Layout};
use tallyprof_testkit::{Rng, Scratch, SeedableRng, SmallRng, Value};

const NATIVE: Layout = Layout::NATIVE;

fn program(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/gprof/programs", name].iter().collect()
}

/// Builds the C program with two cycles and static namesakes as `a.out`, and runs it.
fn run_cycles(compiler: &str, flags: &[&str]) -> Scratch {
    let dir = Scratch::new();
    let other = program("other.c");
    let flags = [&["-g", other.to_str().unwrap()], flags].concat();
    dir.run(dir.compile_to(compiler, program("cycles.c"), &flags, "a.out"), &[]).success();
    dir
}

fn read_gmon(dir: &Scratch, name: &str) -> Gmon {
    gmon::parse(&dir.read(name), NATIVE, Dialect::Any).unwrap().0
}

fn write_gmon(dir: &Scratch, name: &str, gmon: &Gmon) {
    dir.write(name, gmon.to_bytes(NATIVE).unwrap());
}

/// Stands in for a long run: adds samples all over the histogram of `gmon.out`, leaving its arcs as they are.
fn add_samples(dir: &Scratch) {
    const FIRST_BIN: usize = 61;
    let (mut bytes, mut rng) = (dir.read("gmon.out"), SmallRng::seed_from_u64(1));
    for bin in 0..read_gmon(dir, "gmon.out").histograms[0].bins.len() {
        if rng.random_ratio(1, 6) {
            bytes[FIRST_BIN + 2 * bin] = rng.random_range(0..40);
        }
    }
    dir.write("gmon.out", bytes);
}

/// Asserts that both print the same with `-b` and these space-separated arguments, and gives that.
#[track_caller]
fn same_as_gnu(dir: &Scratch, arguments: &str) -> String {
    let arguments: Vec<&str> = ["gprof", "-b"].into_iter().chain(arguments.split_whitespace()).collect();
    let (theirs, ours) = (dir.run("gprof", &arguments[1..]).success(), dir.tallyprof(&arguments).success());
    for (line, (theirs, ours)) in theirs.stdout.lines().zip(ours.stdout.lines()).enumerate() {
        assert_eq!(ours, theirs, "line {} of {arguments:?}", line + 1);
    }
    assert!(theirs.stdout_bytes == ours.stdout_bytes, "{arguments:?} ends differently:\n{theirs}\n{ours}");
    ours.stdout
}

/// The addresses of code symbols, by `nm`.
fn addresses(dir: &Scratch, executable: &str) -> BTreeMap<String, u64> {
    let listing = dir.run("nm", &[executable]).success().stdout;
    let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [address, "t" | "T" | "W", name] => Some((name.into(), u64::from_str_radix(address, 16).ok()?)),
        _ => None,
    };
    listing.lines().filter_map(symbol).collect()
}

/// The calls of each arc of `report --json`, by the symbols at its ends. Those of namesakes are summed.
fn arcs(report: &Value) -> BTreeMap<(String, String), u64> {
    let symbol =
        |index: &Value| report["functions"][index.as_u64().unwrap() as usize]["symbol"].as_str().unwrap_or("").into();
    let mut arcs = BTreeMap::new();
    for arc in report["arcs"].as_array().unwrap().iter().filter(|arc| arc["calls"].is_u64()) {
        *arcs.entry((symbol(&arc["caller"]), symbol(&arc["callee"]))).or_default() += arc["calls"].as_u64().unwrap();
    }
    arcs
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(value.as_f64().is_some_and(|value| (value - expected).abs() < 1e-9), "{value} is not {expected}");
}

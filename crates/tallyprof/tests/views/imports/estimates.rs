//! Stacks that are estimated from a call graph respect what was measured.

use super::{Figures, figures, report};
use std::collections::BTreeSet;
use tallyprof_testkit::{Rng, Scratch, fuzz};

/// The time of the estimated stacks that hold each function, and the measured totals, as shares of the whole.
fn shares(dir: &Scratch, file: &str) -> (Figures, Figures) {
    let mut estimated = Figures::new();
    let folded = dir.tallyprof(&["export", "--format", "folded", file]).success().stdout;
    let stacks =
        || folded.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|it| (it.0, it.1.parse::<f64>().unwrap()));
    let whole: f64 = stacks().map(|(_, weight)| weight).sum();
    for (names, weight) in stacks() {
        let names: BTreeSet<&str> = names.split(';').collect();
        names.into_iter().for_each(|name| *estimated.entry(name.into()).or_default() += weight / whole);
    }
    let measured = figures(&report(dir, &[file]), "total", 1.0);
    (estimated, measured.into_iter().map(|(name, total)| (name.replace(';', ":"), total / whole)).collect())
}

#[track_caller]
pub fn assert_within_totals(dir: &Scratch, file: &str, margin: f64) -> (Figures, Figures) {
    let (estimated, measured) = shares(dir, file);
    for (name, share) in &estimated {
        assert!(
            *share <= measured.get(name).unwrap_or(&0.0).max(0.0) + margin,
            "{name}: {share} of {:?}",
            measured.get(name)
        );
    }
    (estimated, measured)
}

#[test]
fn a_function_between_two_calls_of_another_keeps_its_total() {
    let dir = Scratch::new();
    let blocks = [
        "main\t0\t100\t0\n\t1\teval",
        "eval\t2\t100\t15\n\t1\tpcall\n\t9\twork",
        "pcall\t1\t90\t5\n\t1\teval",
        "work\t9\t80\t80",
    ];
    let log: String = blocks.map(|block| format!("------------------\n{block}\n")).concat();
    dir.write("trace.log", log + "======== Timer frequency unknown, Times are in Megaticks ========\n");
    let (estimated, measured) = assert_within_totals(&dir, "trace.log", 1e-6);
    assert!(measured.iter().all(|(name, total)| total - estimated[name] < 1e-6), "{estimated:?}");
}

/// Makes up stacks, writes their trace.log, and holds the estimate to the totals of those stacks.
#[test]
fn the_totals_of_random_stacks_are_kept() {
    const FUNCTIONS: usize = 12;
    let dir = Scratch::new();
    fuzz(16, |random| {
        let is_recursive: bool = random.random();
        let (mut own, mut totals, mut calls) = ([0; FUNCTIONS], [0; FUNCTIONS], [[0; FUNCTIONS]; FUNCTIONS]);
        for _ in 0..20 {
            let mut stack: Vec<usize> =
                (0..random.random_range(1..6)).map(|_| random.random_range(1..FUNCTIONS)).collect();
            if !is_recursive {
                stack = BTreeSet::from_iter(stack).into_iter().collect();
            }
            stack.insert(0, 0);
            let ticks: u64 = 1000 << random.random_range(0..10);
            own[stack[stack.len() - 1]] += ticks;
            BTreeSet::from_iter(&stack).into_iter().for_each(|&function| totals[function] += ticks);
            stack.windows(2).for_each(|pair| calls[pair[0]][pair[1]] += 1 << random.random_range(0..10));
        }
        let mut log = String::new();
        for function in (0..FUNCTIONS).filter(|&function| totals[function] > 0) {
            log += &format!("------------------\nf{function:02}\t0\t{}\t{}\n", totals[function], own[function]);
            let callees = calls[function].iter().enumerate().filter(|&(_, &calls)| calls > 0);
            callees.for_each(|(callee, calls)| log += &format!("\t{calls}\tf{callee:02}\n"));
        }
        dir.write("trace.log", log + "======== Timer frequency unknown, Times are in Megaticks ========\n");
        let (estimated, measured) = assert_within_totals(&dir, "trace.log", 1e-6);
        for (name, total) in measured.iter().filter(|(name, _)| !is_recursive || *name == "f00") {
            assert!(total - estimated.get(name).unwrap_or(&0.0) < 0.005, "{name}: {estimated:?} of {measured:?}");
        }
    });
}

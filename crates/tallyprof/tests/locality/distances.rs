//! The misses, against a naive stack, against cachegrind, and sampled against exact.

use crate::{kernels, locality, number, record, record_own_code, source, trace};
use std::collections::BTreeMap;
use std::path::Path;
use tallyprof_testkit::{Scratch, Value};

fn by_octave(histogram: &Value) -> BTreeMap<u64, u64> {
    histogram
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (number(&row["from"]) as u64, number(&row["count"]) as u64))
        .collect()
}

#[test]
fn both_distances_equal_a_naive_stack_over_the_trace() {
    let dir = Scratch::new();
    let (program, _) = kernels(&dir);
    for line_size in [4, 64, 256] {
        let options = ["--locality=exact", "--line-size", &line_size.to_string(), "--trace-accesses", "trace"];
        record_own_code(&dir, &options, &program, &["transpose", if line_size < 64 { "32" } else { "64" }]);
        let (mut stack, mut cold) = (Vec::<(u64, usize)>::new(), 0);
        let (mut distances, mut references) = (BTreeMap::new(), BTreeMap::new());
        let accesses = trace::read(&dir, "trace");
        for (time, access) in accesses.iter().enumerate() {
            let lines = access.address / line_size..=(access.address + access.size - 1) / line_size;
            let touch = |line| {
                let depth = stack.iter().rev().position(|&(known, _)| known == line);
                let reuse = depth.map(|depth| (depth, stack.remove(stack.len() - 1 - depth).1));
                stack.push((line, time));
                reuse
            };
            let reuses: Option<Vec<_>> = lines.map(touch).collect::<Vec<_>>().into_iter().collect();
            let octave = |distance: usize| distance.checked_ilog2().map_or(0, |power| 1u64 << power);
            match reuses.and_then(|reuses| reuses.into_iter().rev().max_by_key(|&(depth, _)| depth)) {
                Some((depth, used)) => {
                    *distances.entry(octave(depth)).or_insert(0) += 1;
                    *references.entry(octave(time - used - 1)).or_insert(0) += 1;
                }
                None => cold += 1,
            }
        }
        let found = locality(&dir);
        assert_eq!((&found["accesses"], &found["cold"]), (&accesses.len().into(), &cold.into()));
        assert_eq!(by_octave(&found["reuse_distances"]), distances);
        assert_eq!(by_octave(&found["reference_distances"]), references);
        assert_eq!((&found["basis"], &found["errors"]), (&"counted".into(), &Value::Null));
    }
}

fn cachegrind_misses(dir: &Scratch, program: &Path, args: &[&str], cache: u64) -> f64 {
    let level = format!("--D1={cache},{},64", cache / 64);
    let options = ["--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=/dev/null", &level];
    let log = dir.run("valgrind", &[&options[..], &[program.to_str().unwrap()], args].concat()).success().stderr;
    let figure = log.split_once("D1  misses:").and_then(|(_, rest)| rest.split_whitespace().next());
    figure.unwrap_or_else(|| panic!("no misses in {log}")).replace(',', "").parse().unwrap()
}

#[test]
fn misses_are_within_one_percent_of_cachegrind() {
    let dir = Scratch::new();
    let mixed = dir.compile("gcc", source("mixed.c"), &["-g", "-O2"]);
    for (program, args) in [(mixed, &["1"][..]), (kernels(&dir).0, &["transpose", "192"])] {
        record(&dir, &["--locality=exact"], &program, args);
        for cache in [4096, 24_576, 65_536] {
            let ours = &dir.tallyprof(&["locality", "--cache", &cache.to_string(), "--json"]).json()["cache_misses"];
            let theirs = cachegrind_misses(&dir, &program, args, cache);
            assert!((number(ours) / theirs - 1.0).abs() < 0.01, "{program:?} in {cache}: {ours} against {theirs}");
        }
    }
}

#[test]
fn sampled_miss_ratios_are_within_two_points_of_exact() {
    let dir = Scratch::new();
    let (mixed, kernels) = (dir.compile("gcc", source("mixed.c"), &["-g", "-O2", "-static"]), kernels(&dir).0);
    let edges = dir.compile("gcc", source("edges.c"), &["-O1"]);
    let runs = [
        (&mixed, &["6"][..]),
        (&kernels, &["columns", "640"]),
        (&kernels, &["sweeps", "1024"]),
        (&edges, &["near"]),
        (&edges, &["fill"]),
    ];
    for (program, args) in runs {
        let [exact, sampled] = ["--locality=exact", "--locality"].map(|mode| {
            record_own_code(&dir, &[mode], program, args);
            locality(&dir)
        });
        let accesses = number(&exact["accesses"]);
        assert_eq!(sampled["basis"], "sampled");
        assert!((number(&sampled["accesses"]) / accesses - 1.0).abs() < 1e-3);
        assert_eq!(exact["misses"].as_object().unwrap().len(), 19);
        for (cache, misses) in exact["misses"].as_object().unwrap() {
            let off = (number(&sampled["misses"][cache]) - number(misses)).abs() / accesses;
            assert!(off < 0.02, "{args:?} in {cache}: off by {off}");
            assert!(off < 2.0 * number(&sampled["errors"][cache]) / accesses + 0.003, "{args:?} in {cache}: {off}");
        }
    }
}

//! `tallyprof gprof` against GNU gprof, on made-up profiles full of cycles, ties and huge counts.

use crate::*;
use rand::seq::IndexedRandom;
use std::fmt::Write;
use tallyprof_formats::gmon::{CallArc, Histogram};
use tallyprof_testkit::fuzz;

const NAMES: [&str; 14] =
    ["_start", "f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7", "f8", "_u", "mcount", "label", "last"];
/// Each `@` becomes a symspec.
const FLAGS: &str = "-z -l -a -T -D -p@ -P@ -q@ -Q@ -n@ -N@ -e@ -E@ -f@ -F@ -k@/@ -C -C@ -Z@ -A -A@ -J@ -x -m2 -m0 -t2 \
                     -t0 -w50 -L --inline-file-names -p -q";

/// Functions of three lines each, some static, some at odd addresses, and some that share a line.
fn build() -> Scratch {
    let mut source = String::from(".file 1 \"z.s\"\n.text\n");
    for (index, name) in NAMES.into_iter().enumerate() {
        if index % 3 != 2 {
            writeln!(source, ".globl {name}").unwrap();
        }
        if name != "label" {
            writeln!(source, ".type {name}, @function").unwrap();
        }
        writeln!(source, "{name}:").unwrap();
        for line in [0, 1, 2 * (index % 2)] {
            writeln!(source, ".loc 1 {}\nnop\n.fill {}, 1, 0x90", 3 + 2 * index + line, 4 + index % 2).unwrap();
        }
        writeln!(source, ".size {name}, . - {name}").unwrap();
    }
    let dir = Scratch::new();
    dir.write("z.s", source);
    dir.compile_to("gcc", "z.s", &["-g", "-nostdlib", "-static"], "a.out");
    dir
}

fn random_gmon(rng: &mut SmallRng, places: &[u64], start: u64) -> Gmon {
    let density = *[0.0, 0.1, 0.5].choose(rng).unwrap();
    let bins = (0..*[30, 61, 128, 200].choose(rng).unwrap())
        .map(|_| if rng.random_bool(density) { *[1, 2, 300].choose(rng).unwrap() } else { 0 })
        .collect();
    let histogram = Histogram::of_seconds(start - 16..start + 256, *[1, 60, 100, 1000].choose(rng).unwrap(), bins);
    let place = |rng: &mut SmallRng| places.choose(rng).unwrap() + rng.random_range(0..15);
    let counts = [0, 1, 1, 2, 3, 1000, 4_000_000_000];
    let arcs = (0..rng.random_range(1..20))
        .map(|_| CallArc { from: place(rng), to: place(rng), count: *counts.choose(rng).unwrap() })
        .collect();
    let mut blocks = Vec::new();
    if rng.random_ratio(1, 4) {
        blocks.extend((0..10).map(|_| (place(rng), *[0, 1, 5, 123_456].choose(rng).unwrap())));
    }
    Gmon { histograms: vec![histogram], arcs, blocks }
}

fn compare_random_listing(dir: &Scratch, addresses: &BTreeMap<String, u64>, rng: &mut SmallRng) -> String {
    let count = rng.random_range(3..=NAMES.len());
    let mut specs: Vec<&str> = NAMES.choose_multiple(rng, count).copied().collect();
    let places: Vec<u64> = specs.iter().map(|&name| addresses[name]).collect();
    write_gmon(dir, "gmon.out", &random_gmon(rng, &places, addresses["_start"]));
    specs.extend(["z.s", "z.s:5", "7"]);
    let (all_flags, count) = (FLAGS.split_whitespace().collect::<Vec<_>>(), rng.random_range(0..4));
    let mut flags = all_flags.choose_multiple(rng, count).copied().collect::<Vec<_>>().join(" ");
    while flags.contains('@') {
        flags = flags.replacen('@', specs.choose(rng).unwrap(), 1);
    }
    same_as_gnu(dir, &flags)
}

#[test]
fn fuzz_listings_against_gnu_gprof() {
    let dir = build();
    let addresses = addresses(&dir, "a.out");
    fuzz(120, |rng| drop(compare_random_listing(&dir, &addresses, rng)));
}

#[test]
fn sums_over_a_cycle_whose_last_bit_shows() {
    let dir = build();
    let addresses = addresses(&dir, "a.out");
    for (seed, expected) in [(4270, "8000000004         f6 [2]"), (11453, "of 21.13 seconds")] {
        let listing = compare_random_listing(&dir, &addresses, &mut SmallRng::seed_from_u64(seed));
        assert!(listing.contains(expected), "{listing}");
    }
}

#[test]
fn symspecs_that_start_at_the_same_symbol() {
    let dir = build();
    let addresses = addresses(&dir, "a.out");
    let arc = |from: &str, to: &str| CallArc { from: addresses[from] + 1, to: addresses[to], count: 3 };
    write_gmon(&dir, "gmon.out", &Gmon { arcs: vec![arc("f0", "f1"), arc("f1", "f5")], ..Gmon::default() });
    assert_ne!(same_as_gnu(&dir, "-ez.s -e_start"), same_as_gnu(&dir, "-e_start -ez.s"));
}

#[test]
fn files_with_only_some_kinds_of_record() {
    let dir = build();
    let start = addresses(&dir, "a.out")["_start"];
    let arcs = vec![CallArc { from: start, to: start + 20, count: 3 }];
    write_gmon(&dir, "gmon.out", &Gmon { arcs, ..Gmon::default() });
    assert!(same_as_gnu(&dir, "").contains("no time propagated"));
    dir.tallyprof(&["gprof", "-p"]).fails_with(2, &["no histogram"]);

    let cycles =
        |range| Histogram { range, rate: 3_000_000, unit: "cycles".into(), unit_letter: b'c', bins: vec![9; 8] };
    let histograms = vec![cycles(start..start + 32), cycles(start + 64..start + 96)];
    write_gmon(&dir, "gmon.out", &Gmon { histograms, ..Gmon::default() });
    assert!(same_as_gnu(&dir, "").contains("3.33333e-07 cycles"));
    dir.tallyprof(&["gprof", "-q"]).fails_with(2, &["no calls"]);
    dir.tallyprof(&["report", "--exe", "a.out", "gmon.out"]).fails_with(2, &["`cycles`", "tallyprof gprof"]);
}

#[test]
fn both_bsd_formats() {
    let dir = build();
    let start = addresses(&dir, "a.out")["_start"];
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let rest = [[7, 0].repeat(32), words(&[start, start + 20, 5])].concat();
    dir.write("new", [words(&[start, start + 128, (40 + 64) | 0x51879 << 32, 250, 0]), rest.clone()].concat());
    assert!(same_as_gnu(&dir, "a.out new").contains("0.004 seconds"));
    dir.write("old", [words(&[start, start + 128, 24 + 64]), rest].concat());
    assert!(same_as_gnu(&dir, "-O bsd a.out old").contains("5/5"));
}

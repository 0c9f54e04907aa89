//! Altered ELF files, and rubbish in the memory that a program shares with the recorder.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use tallyprof_binary::{Bias, Binary, ProcessAddress};
use tallyprof_profile::Profile;
use tallyprof_rewrite::{Detail, Mapped, OutOfReach, Plan, Shadow};
use tallyprof_testkit::{Rng, Scratch, SmallRng, fuzz, fuzz_bytes, mutate};

const SHAPES: &str = include_str!("programs/shapes.cpp");

/// Without padding, most faults fall on something that is read.
fn valid_programs(dir: &Scratch) -> [Vec<u8>; 3] {
    let small = ["-fuse-ld=lld", "-Wl,-z,norelro"];
    let variants = [("g++", &["-O2"][..]), ("clang++", &["-O0", "-fno-pic", "-no-pie"]), ("clang++", &["-Os", "-s"])];
    let build = |(compiler, flags): (&str, &[&str])| {
        dir.read(dir.compile_text(compiler, "shapes.cpp", SHAPES, &[flags, &small].concat()))
    };
    variants.map(build)
}

/// Faults that leave everything in its place, so that the file still parses and they reach the rewriter.
fn alter_in_place(rng: &mut SmallRng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..1 << rng.random_range(0..7) {
        let at = rng.random_range(0..bytes.len());
        bytes[at] = if rng.random() { rng.random() } else { bytes[at] ^ 1 << rng.random_range(0..8) };
    }
    bytes
}

/// Does with a shadow all that the recorder does. Gives whether it could be linked.
fn link_and_solve(rng: &mut SmallRng, shadow: Shadow) -> bool {
    let size = shadow.size();
    let bias = Bias(if shadow.facts().fixed_address { 0 } else { 0x5555_0000_0000 });
    let Some(base) = shadow.bases(bias).map(|base| base.address).last() else { return false };
    let (porch, counters_offset) =
        (shadow.porch_bases(bias).last().map(|it| it.address), tallyprof_rewrite::slab::COUNTERS);
    let most_counters = shadow.most_counters();
    let mapped = Mapped { shadow: Arc::new(shadow), bias, base, porch, counters_offset, most_counters };
    let mut code = vec![0; size as usize];
    let patches = Mutex::new(BTreeMap::new());
    let note = |start, bytes: &[u8]| {
        patches.lock().unwrap().insert(start, bytes.len() as u64);
        Ok(())
    };
    let written = mapped.write_start(&mut code, 0).and_then(|()| mapped.write_batches(&mut code, 0..1));
    let (Ok(()), Ok::<_, OutOfReach>(())) = (written, mapped.patch_home(1, note)) else {
        return false;
    };
    let copies_end = code.iter().rposition(|&byte| byte != 0).unwrap() as u64 + 1;
    let mut departures = BTreeMap::new();
    for (start, size) in patches.into_inner().unwrap() {
        mapped.follows_probe(ProcessAddress(base + rng.random_range(0..copies_end)));
        for _ in 0..20 {
            let home = ProcessAddress(start + rng.random_range(0..size));
            let copy = ProcessAddress(base + rng.random_range(0..copies_end.min(2 * size)));
            let places = [mapped.place(home), mapped.copy_of(home), mapped.place(copy), mapped.after_call(copy)];
            let points = places.into_iter().flatten().filter_map(|place| place.flow);
            departures.extend(points.filter_map(|point| Some((point, *[-1, 1].get(rng.random_range(0..20))?))));
        }
    }
    let largest = [1, 1000, u64::MAX][rng.random_range(0..3)];
    let counters: Vec<_> = (0..mapped.shadow.counters()).map(|it| (it, rng.random_range(0..=largest))).collect();
    let solution = mapped.shadow.solve(&counters, &departures);
    for function in &solution.functions {
        assert!(!solution.inconsistent.contains(&function.entry));
        assert!(function.edges.iter().all(|edge| (edge.from.max(edge.to) as usize) < function.blocks.len()));
        assert!(function.blocks.iter().all(|block| block.count < 1 << 56));
    }
    true
}

#[test]
fn fuzz_rewriter() {
    let dir = Scratch::new();
    let valid = valid_programs(&dir);
    let (mut tried, mut linked) = (0, 0);
    fuzz(2000, |rng| {
        let original = &valid[rng.random_range(0..valid.len())];
        let bytes = if rng.random_ratio(1, 3) { mutate(rng, original) } else { alter_in_place(rng, original) };
        tried += 1;
        let Ok(binary) = Binary::from_bytes(&dir.join("damaged"), bytes) else { return };
        let plan =
            Plan { detail: if rng.random_ratio(1, 4) { Detail::Calls } else { Detail::Blocks }, ..Plan::default() };
        linked += Shadow::build(Arc::new(binary), plan).map_or(0, |shadow| u32::from(link_and_solve(rng, shadow)));
    });
    assert!(linked >= tried / 4, "only {linked} of {tried} files reached the end of the rewriter");
}

#[test]
fn fuzz_inspect() {
    let dir = Scratch::new();
    let with_debug_info = dir.read(crate::app(&dir));
    fuzz_bytes(100, &[&valid_programs(&dir)[..], &[with_debug_info]].concat(), |bytes| {
        dir.write("damaged", bytes);
        let outcome = dir.tallyprof(&["inspect", "--all", "./damaged"]);
        match outcome.status {
            0 => assert!(outcome.stdout.contains("damaged"), "{outcome}"),
            _ => drop(outcome.fails_with(2, &["damaged"])),
        }
    });
}

#[test]
fn fuzz_shared_memory() {
    const OPTIONS: [&str; 7] = [
        "--count=lines",
        "--count=calls",
        "--trace-calls",
        "--probe=leaf print n",
        "--heap",
        "--locality",
        "--locality=exact",
    ];
    let dir = Scratch::new();
    let program = dir.compile_text("gcc", "scribble.c", include_str!("programs/scribble.c"), &["-g", "-O1"]);
    fuzz(14, |rng| {
        let (option, seed) = (OPTIONS[rng.random_range(0..OPTIONS.len())], rng.random::<u64>().to_string());
        _ = std::fs::remove_file(dir.join("tally.prof"));
        let outcome = dir.record(&[option], &program, &[&seed]);
        assert!(outcome.stdout.contains("scribbling") && !outcome.stderr.contains("panicked"), "{outcome}");
        assert_eq!(outcome.status, 0, "nothing in the shared memory may steer the program: {outcome}");
        let profile = Profile::load(&dir.join("tally.prof")).unwrap_or_else(|error| panic!("{error}: {outcome}"));
        assert_eq!(profile.runs[0].exit_status, Some(outcome.status), "{outcome}");
    });
}

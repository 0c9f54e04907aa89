//! The .profraw reader: versions, layouts and bad input.

use crate::{INSTRUMENTED, LETTERS, count_on, line_of, run_instrumented};
use serde_json::json;
use std::path::Path;
use tallyprof_analysis::coverage::Summary;
use tallyprof_formats::profraw::Sum;
use tallyprof_testkit::{Rng, Scratch, Value, assert_coverage_equals_llvm, fuzz, fuzz_bytes, named, samples};

const MAPPED: [&str; 2] = ["-fprofile-instr-generate", "-fcoverage-mapping"];
const THIRDS: &str = "
#define IS_THIRD(n) ((n) % 3 == 0 && (n) >= 0)
static int weigh(int n) {
    if (IS_THIRD(n))
        return 2;
    else
        return 1;
}
int main(void) {
    int total = 0;
    for (int n = 0; n < 77; n++) total += weigh(n);
    return !total;
}
";

/// Builds `thirds`, and gives what it wrote to `raw/good.profraw`.
fn thirds(dir: &Scratch, flags: &[&str]) -> Vec<u8> {
    dir.compile_text("clang", "thirds.c", THIRDS, &[&MAPPED, flags].concat());
    run_instrumented(dir, "thirds", &[], "raw/good.profraw");
    dir.read("raw/good.profraw")
}

fn counters(dir: &Scratch, path: impl AsRef<Path>) -> Value {
    dir.tallyprof(&["coverage", "--counters", "--json", path.as_ref().to_str().unwrap()]).json()
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

#[test]
#[ignore = "needs the sample files of other tools"]
fn the_samples_give_their_listed_totals() {
    let samples = samples();
    let dir = Scratch::new();
    let listing = std::fs::read_to_string(samples.join("profraw/c-general.expected.txt")).unwrap();
    for (llvm, count, sum) in [(11, 109, 2020), (13, 121, 2373), (14, 121, 2373), (18, 121, 2373), (19, 121, 2373)] {
        for name in ["c-general", "compressed"] {
            let found = counters(&dir, samples.join(format!("profraw/llvm-{llvm}/{name}.profraw")));
            let functions = found["functions"].as_array().unwrap();
            assert_eq!(
                json!([functions.len(), found["counters"], found["sum"]]),
                json!([12, count, sum]),
                "{llvm} {name}"
            );
            for function in functions.iter().filter(|_| llvm == 14 && name == "c-general") {
                let values: Vec<u64> = serde_json::from_value(function["counters"].clone()).unwrap();
                let (symbol, hash) = (function["symbol"].as_str().unwrap(), function["hash"].as_str().unwrap());
                let (length, first, rest) = (values.len(), values[0], &values[1..]);
                let entry = format!(
                    "  {symbol}:\n    Hash: {hash}\n    Counters: {length}\n    Function count: {first}\n    Block counts: {rest:?}\n"
                );
                assert!(listing.contains(&entry), "{entry}");
            }
        }
    }
}

#[test]
fn bad_files_are_named_and_skipped_unless_none_is_good() {
    let dir = Scratch::new();
    let good = thirds(&dir, &[]);
    let coverage = |path: &str| dir.tallyprof(&["coverage", "--json", "--exe", "thirds", path]);
    let expected = coverage("raw").json();
    let with_byte = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    let bad = [
        ("empty", vec![], "is empty"),
        ("cut", good[..good.len() / 2].to_vec(), "cut short"),
        ("zeros", vec![0; 4096], "not a .profraw file"),
        ("future", with_byte(8, 12), "raw version 12, and this tallyprof reads versions 5, 7, 8, 9, 10 and 11"),
        ("flags", with_byte(15, 0x10), "single-byte"),
        ("half", [&good[..], &good[..100]].concat(), "cut short"),
    ];
    for (name, bytes, cause) in &bad {
        let path = format!("raw/{name}.profraw");
        dir.write(&path, bytes);
        coverage(&path).fails_with(2, &[&path, cause]);
    }
    let mixed = coverage("raw").success();
    bad.iter().for_each(|(name, ..)| assert!(mixed.stderr.contains(&format!("raw/{name}.profraw")), "{mixed}"));
    let mixed = mixed.json();
    assert_eq!(mixed["files"], expected["files"]);
    assert_eq!(mixed["warnings"].as_array().unwrap().len(), bad.len());

    dir.run("llvm-profdata", &["merge", "-o", "all.profdata", "raw/good.profraw"]).success();
    coverage("all.profdata").fails_with(2, &["all.profdata", "indexed"]);
    dir.compile_to("gcc", "thirds.c", &[], "plain");
    dir.tallyprof(&["coverage", "--exe", "plain", "raw/good.profraw"]).fails_with(2, &["plain is not instrumented"]);
    dir.tallyprof(&["coverage", "--exe", "thirds.c", "raw/good.profraw"]).fails_with(2, &["thirds.c"]);
    std::fs::remove_file(dir.join("raw/good.profraw")).unwrap();
    coverage("raw").fails_with(2, &["none of these", "raw/empty.profraw", "raw/cut.profraw"]);
}

#[test]
fn another_build_is_called_out_with_or_without_a_build_id() {
    // With an ID, even a build whose counters have the same layout is told apart.
    for (linker, before, after) in [("-Wl,--build-id", "77", "78"), ("-Wl,--build-id=none", "!total", "total ? 0 : 1")]
    {
        let dir = Scratch::new();
        dir.compile_text("clang", "thirds.c", &THIRDS.replace(before, after), &[MAPPED[0], MAPPED[1], linker]);
        run_instrumented(&dir, "thirds", &[], "raw/stale.profraw");
        thirds(&dir, &[linker]);
        let report = dir.tallyprof(&["report", "--json", "--exe", "thirds", "raw"]).json();
        assert_eq!(named(&report["functions"], "weigh")["calls"], 77);
        assert!(report["warnings"].to_string().contains("raw/stale.profraw has counts from another build"), "{report}");
        dir.tallyprof(&["coverage", "--exe", "thirds", "raw/stale.profraw"]).fails_with(2, &["another build"]);
        let unmapped = dir.tallyprof(&["report", "--json", "raw"]).json();
        assert!(unmapped["warnings"].to_string().contains("different builds"), "{unmapped}");
    }
}

#[test]
fn a_race_never_shows_as_a_huge_count() {
    let dir = Scratch::new();
    let mut bytes = thirds(&dir, &[]);
    // As if most increments of the entry counter had been lost: `else` is then 5 - 26.
    let entry = bytes.as_chunks_mut().0.iter_mut().rfind(|word| u64::from_le_bytes(**word) == 77).unwrap();
    *entry = 5u64.to_le_bytes();
    dir.write("raced.profraw", bytes);
    let coverage = dir.tallyprof(&["coverage", "--json", "--exe", "thirds", "raced.profraw"]).json();
    let count = |text| count_on(&coverage["files"][0], line_of(THIRDS, text));
    assert_eq!((count("return 2"), count("return 1")), (Some(26), Some(0)));
    assert!(coverage["warnings"].to_string().contains("below zero"), "{coverage}");
}

#[test]
fn a_program_and_its_library_share_a_file() {
    let dir = Scratch::new();
    dir.write("library.c", THIRDS.replace("main", "run"));
    dir.compile_to("clang", "library.c", &[MAPPED[0], MAPPED[1], "-shared", "-fPIC"], "library.so");
    let source = "int run(void);\nint main(void) { return run() || run(); }\n";
    dir.compile_text("clang", "app.c", source, &[MAPPED[0], MAPPED[1], "./library.so"]);
    run_instrumented(&dir, "app", &[], "raw/both.profraw");
    let coverage = assert_coverage_equals_llvm(&dir, "llvm-profdata", "raw", &["app", "library.so"]);
    assert_eq!(named(&coverage["files"][1]["function_counts"], "weigh")["calls"], 154);
}

#[test]
fn lists_of_values_are_stepped_over() {
    let dir = Scratch::new();
    let source =
        "int one(void) { return 1; }\nint (*volatile call)(void) = one;\nint main(void) { return call() - call(); }";
    dir.compile_text("clang", "values.c", source, &["-fprofile-generate"]);
    run_instrumented(&dir, "values", &[], "once.profraw");
    dir.write("twice.profraw", dir.read("once.profraw").repeat(2));
    assert_eq!(named(&counters(&dir, "twice.profraw")["functions"], "one")["counters"], json!([4]));
}

/// No compiler that writes version 11 is at hand, so this moves a real version 10 file to LLVM 23's layout.
#[test]
fn version_11_has_three_more_header_words_and_one_more_pointer() {
    let dir = Scratch::new();
    dir.compile_text("rustc", "features.rs", include_str!("programs/features.rs"), &INSTRUMENTED);
    run_instrumented(&dir, "features", &[], "10.profraw");
    let old = dir.read("10.profraw");
    if word(&old, 1) == 11 {
        assert_eq!(named(&counters(&dir, "10.profraw")["functions"], "features::main")["counters"][0], 1);
        return;
    }
    assert_eq!(word(&old, 1), 10);
    let records = 128 + word(&old, 2) as usize;
    let end = records + 64 * word(&old, 3) as usize;
    let mut new = [&old[..8], &11u64.to_le_bytes(), &old[16..72], &[0; 24], &old[72..records]].concat();
    for (index, record) in old[records..end].chunks(64).enumerate() {
        let pointer = word(record, 2).wrapping_sub(8 * index as u64);
        new.extend([&record[..16], &pointer.to_le_bytes(), &[0; 8], &record[24..]].concat());
    }
    dir.write("11.profraw", [&new, &old[end..]].concat());
    assert_eq!(counters(&dir, "11.profraw"), counters(&dir, "10.profraw"));
}

/// Whatever is accepted must be a valid profile, and must go through the analysis.
fn read_all(profraw: &[u8], executables: &[std::path::PathBuf]) {
    let mut sum = Sum::default();
    sum.add(Path::new("fuzzed.profraw"), profraw);
    if let Ok(profile) = sum.finish(executables) {
        profile.validate().unwrap();
        let totals = Summary::of(&profile, |_| true).map(|summary| summary.totals).unwrap_or_default();
        assert!([totals.lines, totals.regions, totals.branches].iter().all(|tally| tally.covered <= tally.total));
    }
}

#[test]
fn fuzz_profraw() {
    let dir = Scratch::new();
    dir.compile_text("rustc", "letters.rs", LETTERS, &INSTRUMENTED);
    run_instrumented(&dir, "letters", &[], "letters.profraw");
    fuzz_bytes(1500, &[thirds(&dir, &[]), dir.read("letters.profraw")], |bytes| {
        read_all(bytes, &[]);
        read_all(bytes, &[dir.join("thirds")]);
    });
}

#[test]
fn fuzz_coverage_mapping() {
    let dir = Scratch::new();
    let (profraw, program) = (thirds(&dir, &[]), dir.read("thirds"));
    let sections = ["__llvm_covfun", "__llvm_covfun", "__llvm_covmap"].map(|name| {
        dir.run("objcopy", &["--dump-section", &format!("{name}=section"), "thirds", "copy"]).success();
        let section = dir.read("section");
        let start = program.windows(section.len()).position(|window| window == section).unwrap();
        start..start + section.len()
    });
    fuzz(1500, |rng| {
        let mut damaged = program.clone();
        for _ in 0..rng.random_range(1..4) {
            let section = sections[rng.random_range(0..sections.len())].clone();
            damaged[rng.random_range(section)] = if rng.random() { rng.random() } else { rng.random_range(0..24) };
        }
        read_all(&profraw, &[dir.write("damaged", damaged)]);
    });
}

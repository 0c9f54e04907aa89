//! Totals against Memcheck's, and the programs' own sites however they are linked.

use crate::{RUST_SITES, assert_sites, figures, heap_of, source};
use tallyprof_testkit::Scratch;

/// The numbers on the line of Memcheck's summary that has `label`.
fn numbers(summary: &str, label: &str) -> Vec<u64> {
    let (_, rest) = summary.split_once(label).unwrap_or_else(|| panic!("no {label} in {summary}"));
    rest.lines().next().unwrap().replace(',', "").split(' ').filter_map(|word| word.parse().ok()).collect()
}

/// The first build is the one that Memcheck can follow.
fn check(file: &str, builds: &[(&str, &[&str], &[&str])], sites: &[(&str, [u64; 3])]) {
    let dir = Scratch::new();
    for (index, (compiler, flags, options)) in builds.iter().enumerate() {
        let program = dir.compile(compiler, source(file), flags);
        let heap = heap_of(&dir, options, &program, &[]);
        eprintln!("{compiler} {flags:?} {options:?}");
        assert_sites(&heap, sites);
        if index == 0 {
            let summary =
                dir.run("valgrind", &["--undef-value-errors=yes", program.to_str().unwrap()]).success().stderr;
            let usage = numbers(&summary, "total heap usage:");
            let lost = numbers(&summary, "definitely lost:")[0] + numbers(&summary, "indirectly lost:")[0];
            assert_eq!(figures(&heap), [usage[0], usage[2], lost]);
        }
    }
}

#[test]
fn c_equals_memcheck() {
    let sites = [
        ("plain", [100, 5050, 0]),
        ("zeroed", [10, 30_000, 0]),
        ("copied", [1, 15, 0]),
        ("failing", [1, 1, 0]),
        ("growing", [17, (2 << 20) - 16, 0]),
        ("aligned", [3, 1138, 0]),
        ("by_tail_call", [1, 77, 0]),
        ("kept", [4, 182, 0]),
        ("leaked_ring", [10, 240, 240]),
        ("leaked_large", [1, 300_000, 300_000]),
        ("leaked_last", [1, 4008, 4008]),
        ("leaked_by_thread", [1, 555, 555]),
    ];
    let builds: [(&str, &[&str], &[&str]); 5] = [
        ("gcc", &["-g", "-O2"], &[]),
        ("gcc", &["-O0"], &["--count", "none", "-F", "0"]),
        ("gcc", &["-g", "-O2", "-static"], &[]),
        ("musl-gcc", &["-g", "-O2", "-static"], &["--count", "calls"]),
        ("musl-gcc", &["-g", "-O1"], &["--count", "none"]),
    ];
    check("family.c", &builds, &sites);
}

#[test]
fn cpp_equals_memcheck() {
    let sites = [
        ("forms", [4, 236, 0]),
        ("containers", [308, 13_740, 0]),
        ("throwing", [2, 215, 0]),
        ("kept", [2, 64, 0]),
        ("leaking", [6, 520, 420]),
    ];
    let builds: [(&str, &[&str], &[&str]); 2] =
        [("g++", &["-g", "-O2"], &[]), ("g++", &["-O1", "-static"], &["--count", "none"])];
    check("containers.cpp", &builds, &sites);
}

#[test]
fn rust_equals_memcheck() {
    let builds: [(&str, &[&str], &[&str]); 2] =
        [("rustc", &["-g", "-O"], &[]), ("rustc", &["-g", "-Ctarget-feature=+crt-static"], &["--count", "none"])];
    check("owners.rs", &builds, &RUST_SITES);
}

//! A probe on a function sees the arguments that it was passed, whatever the compiler did at its start.

use crate::{built, marked, probe, shown};

/// Each probe is hit once, and prints these values.
fn check(name: &str, command: &str, expected: &[(&str, &str, &str)]) {
    let specs: Vec<_> = expected.iter().map(|(location, prints, _)| format!("{location} print {prints}")).collect();
    for (probe, (location, prints, values)) in probe(&built(name, command), &[], &specs).iter().zip(expected) {
        let found: Vec<_> = prints.split(", ").flat_map(|expression| shown(probe, expression)).collect();
        assert_eq!(found.join(", "), *values, "{location}, from {command}");
    }
}

const IN_C: [(&str, &str, &str); 6] = [
    ("counts_down", "n, $arg1 as i32", "600, 600"),
    ("counts_down if n == 600", "n", "600"),
    ("skips", "text, n", "\"abcdef\", 600"),
    ("local", "n", "600"),
    ("swaps", "a, b", "600, 601"),
    ("escapes", "n, x, p.low, p.high, f, on_stack", "600, 600.5, 601, 2.5, 600, 602"),
];

#[test]
fn arguments_in_c() {
    for command in ["gcc -g -O0", "gcc -g -O2 -gno-variable-location-views", "clang -g -O0", "clang -g -O2"] {
        check("arguments.c", command, &IN_C);
    }
}

#[test]
fn gcc_tells_apart_the_statements_that_share_an_instruction() {
    let line = marked("arguments.c", "before the loop");
    let expected = [&IN_C[..], &[("inlined", "n", "600"), (&line, "n", "600")]].concat();
    for flags in ["-g -O2", "-gdwarf-4 -O1", "-g -gsplit-dwarf -Os"] {
        check("arguments.c", &format!("gcc {flags}"), &expected);
    }
}

#[test]
fn arguments_in_rust() {
    for command in ["rustc -g", "rustc -g -O"] {
        check("arguments.rs", command, &[("counts_down", "n", "600"), ("skips", "text, n", "\"abcdef\", 600")]);
    }
}

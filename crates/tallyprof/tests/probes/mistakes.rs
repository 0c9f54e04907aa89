//! A mistake is reported before the program starts, with a caret under it.

use crate::{built, record};
use tallyprof_testkit::Scratch;

/// `wrong` is the last part of the probe that reads so.
#[track_caller]
fn refuses(command: &str, spec: &str, wrong: &str, words: &[&str]) {
    let dir = Scratch::new();
    let carets =
        format!("\n  {spec}\n  {}{}\n", " ".repeat(spec.rfind(wrong).unwrap()), "^".repeat(wrong.len().max(1)));
    let outcome =
        record(&dir, &built("values.c", command), &[], &[spec], &[]).fails_with(125, words).fails_with(125, &[&carets]);
    assert!(outcome.stdout.is_empty() && !dir.join("tally.prof").exists());
}

#[test]
fn bad_syntax() {
    for (spec, wrong, message) in [
        ("walk if row = 1", "=", "`==` compares"),
        ("walk print (row + 1", "", "expected `)`"),
        ("walk prnt row", "prnt", "expected `if`, `print` or `return`"),
        ("walk if 1 < row < 3", "<", "cannot be chained"),
        ("values.c:x", "x", "expected a line number"),
        ("values.c:3 return", "return", "only a function returns"),
        ("walk print 99999999999999999999", "99999999999999999999", "64 bits"),
    ] {
        refuses("gcc -g -O0", spec, wrong, &[message]);
    }
}

#[test]
fn unknown_names_and_wrong_types() {
    for (spec, wrong, message) in [
        ("walk print rwo", "rwo", "in scope: node, row, visited"),
        ("wlak print row", "wlak", "the nearest names are walk"),
        ("valeus.c:30", "valeus.c:30", "the nearest names are values.c"),
        ("values.c:26", "values.c:26", "the next line that has some is values.c:29"),
        ("values.c:9000", "values.c:9000", "the last line that has some"),
        ("walk print node->kye", "->kye", "its fields: key, name, next"),
        ("walk if *node > 1", "*node", "can only be printed"),
        ("walk print $return", "$return", "FUNCTION return"),
        ("scalars if colour == PINK", "PINK", "RED, GREEN, BLUE"),
        ("twice return", "twice", "inlined everywhere"),
        ("strlen", "strlen", "only chooses among several versions"),
    ] {
        refuses("gcc -g -O0", spec, wrong, &[message]);
    }
}

#[test]
fn no_debug_info() {
    refuses("gcc -O2", "values.c:30", "values.c:30", &["has no debug info", "-g"]);
    refuses("gcc -O2", "walk print row", "row", &["has no debug info", "-g", "$arg1"]);
}

#[test]
fn a_profile_without_probes_says_how_to_record_them() {
    let dir = Scratch::new();
    dir.write("stacks.folded", "main;work 1\n");
    dir.tallyprof(&["probes", "stacks.folded"]).fails_with(2, &["no probes", "record --probe"]);
}

//! Structs, strings and collections print as a person expects.

use crate::{built, column, marked, probe, shown};
use serde_json::json;

#[test]
fn c_structs_arrays_and_text() {
    let specs = [
        "walk print *node->next, node->tag, node->grid, table, node->grid[row + 1][0], (node + 1) - node",
        r#"walk if node->name == "head" && node->next->tag == "z" && node->name != "hea" && node->tag == "12345678""#,
        "scalars if colour == BLUE && letter == 'q' && single == 0.1 print small",
    ];
    let probes = probe(&built("values.c", "gcc -g -O0"), &[], &specs);
    let tail = r#"node {key: -3, name: "tail", next: null, grid: [[1, 2, 3], [4, 5, -6]], low: 5, wide: -70000, ratio: 0.1, bits: 1036831949, tag: "z"}"#;
    let expected = json!({
        "*node->next": tail,
        "node->tag": "\"12345678\"",
        "node->grid": "[[7, 8, 9], [10, 11, 12]]",
        "table": "[1, 2, 3, 65535, 5]",
        "node->grid[row + 1][0]": "<out of range>",
        "(node + 1) - node": "1",
    });
    assert_eq!(probes[0]["details"][0]["text"], expected);
    assert_eq!((&probes[1]["matches"], column(&probes[2], "small")), (&json!(1), json!([-5])));
}

#[test]
fn what_was_optimised_away_says_so() {
    let probes = probe(&built("values.c", "gcc -g -O2"), &[], &["main print first.key + 1, sum", "main if sum > 0"]);
    assert_eq!((shown(&probes[0], "sum"), column(&probes[0], "sum")), (vec!["<optimised away>"], json!([null])));
    assert_eq!((&probes[1]["matches"], &probes[1]["undecided"]), (&json!(0), &json!(1)));
}

#[test]
fn cpp_library_types() {
    let specs =
        ["count if items.size() == 3 print name, items, items[2], item", "Basket::total print *this", "greet return"];
    let probes = probe(&built("values.cpp", "g++ -g -O0"), &[], &specs);
    let expected = json!({
        "name": "a name that is too long to be kept inline",
        "items": {"length": 3, "items": [3, 1, 1]},
        "items[2]": 1,
        "item": {"price": 7},
    });
    assert_eq!(probes[0]["values"], json!([expected]));
    assert_eq!(shown(&probes[1], "*this")[0], "Basket {price: 7, size: Large, users: 2}");
    assert_eq!(column(&probes[2], "$return"), json!(["o", "oo", "oooo", "ooooo"]));
}

#[test]
fn rust_library_types() {
    let line = marked("values.rs", "collected");
    let specs = [
        format!(
            "{line} print name, items, slice, words, shape, shape.radius, items[39], items[40], CALLS, LEVEL, LIMIT"
        ),
        format!(
            r#"{line} if shape == Named && shape.Named.0 == "star" && name == "grüße" && words[1] == "" print items.len()"#
        ),
        "collections return".into(),
        "fields print point".into(),
    ];
    for command in ["rustc -g", "rustc -g -Copt-level=2"] {
        let probes = probe(&built("values.rs", command), &[], &specs);
        let expected = json!({
            "name": "\"grüße\"",
            "items": "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, …] (40 items)",
            "slice": "[-1, 2]",
            "words": r#"["a", ""]"#,
            "shape": "Dot",
            "shape.radius": "<undefined>",
            "items[39]": "39",
            "items[40]": "<out of range>",
            "CALLS": "1",
            "LEVEL": "8",
            "LIMIT": "-18",
        });
        assert_eq!(probes[0]["details"][0]["text"], expected, "{command}");
        assert_eq!(shown(&probes[0], "shape"), ["Dot", "Circle {radius: 2.5}", r#"Named("star", 5)"#]);
        assert_eq!(column(&probes[0], "shape.radius"), json!([null, 2.5, null]));
        assert_eq!(column(&probes[1], "items.len()"), json!([40]));
        assert_eq!(shown(&probes[2], "$return"), ["None", "Some(2)", "Some(9)"], "{command}");
        assert_eq!(shown(&probes[3], "point"), ["Point {x: -4, y: 0.1, pair: (3, 1099511627776)}"]);
    }
}

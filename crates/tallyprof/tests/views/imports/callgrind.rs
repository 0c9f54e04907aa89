//! The files of callgrind and cachegrind.

use super::{Figures, analyse, assert_same_in_work, figures, fuzzed_source, has_warning, report, summed, work};
use crate::made::arc_in;
use tallyprof_profile::decode_text;
use tallyprof_testkit::{Scratch, fuzz_bytes, named};

/// The total and each function, from a table of one event. `levels` says whether `f'2` counts for `f`.
fn annotated(dir: &Scratch, tool: &str, options: &[&str], levels: bool) -> (f64, Figures) {
    let table = dir.run(tool, &[options, &["--auto=no", "--show-percs=no", "out"]].concat()).success().stdout;
    let rows = table.lines().filter_map(|line| {
        let (figure, place) = line.trim().split_once(' ')?;
        Some((place.trim(), figure.replace(',', "").parse::<f64>().ok()?))
    });
    let (totals, rows): (Vec<_>, Vec<_>) = rows.partition(|(place, _)| place.starts_with("PROGRAM TOTALS"));
    let rows = rows.into_iter().filter_map(|(place, figure)| {
        let name = place.split_once(':')?.1.split(" [").next()?;
        Some((if levels { name.split('\'').next()? } else { name }, figure))
    });
    (totals[0].1, summed(rows))
}

#[test]
fn every_event_is_as_in_callgrind_annotate() {
    let dir = Scratch::new();
    work(&dir, &[]);
    let options = "--tool=callgrind --callgrind-out-file=out --cache-sim=yes --dump-instr=yes --collect-jumps=yes";
    dir.run("valgrind", &[&Vec::from_iter(options.split(' '))[..], &["./work", "10"]].concat()).success();
    for event in ["Ir", "D1mw"] {
        let (show, sort) = (format!("--show={event}"), format!("--sort={event}"));
        let (total, own) = annotated(&dir, "callgrind_annotate", &[&show, &sort, "--threshold=100"], true);
        let ours = report(&dir, &["out", "--metric", event]);
        assert_eq!((ours["total"].as_f64().unwrap(), figures(&ours, "self", 1.0)["touch"]), (total, own["touch"]));
        assert_same_in_work(&figures(&ours, "self", 1.0), &own, event);
    }
    let ours = report(&dir, &["out"]);
    assert_eq!(ours["instructions"].as_f64(), ours["total"].as_f64());
    // From another folder, it lists a function once.
    let elsewhere = Scratch::new();
    elsewhere.write("out", dir.read("out"));
    let (_, totals) =
        annotated(&elsewhere, "callgrind_annotate", &["--show=Ir", "--inclusive=yes", "--threshold=100"], false);
    assert_same_in_work(&figures(&ours, "total", 1.0), &totals, "totals");
    assert_eq!(["deep", "light", "odd"].map(|name| &named(&ours["functions"], name)["calls"]), [6, 7, 4]);
    assert_eq!(arc_in(&ours, "main", "light").unwrap()["calls"], 5);
    let listing = dir.tallyprof(&["annotate", "out", "--json", "--function", "touch"]).json();
    let lines = listing["files"][0]["lines"].as_array().unwrap();
    let looping = lines.iter().find(|line| line["line"] == 18).unwrap();
    assert!(looping["branches"].to_string().contains("298"), "{looping}");
    super::estimates::assert_within_totals(&dir, "out", 0.001);

    let whole = dir.read("out");
    dir.write("part", &whole[..whole.len() * 9 / 10]);
    let part = report(&dir, &["part"]);
    assert!(has_warning(&part, "part was cut short") && part["instructions"].is_null());
    dir.tallyprof(&["diff", "--fail-above", "0", "out", "out"]).success();
    dir.tallyprof(&["diff", "--fail-above", "0", "out", "part"]).exits_with(2);
}

#[test]
fn a_cachegrind_file_is_as_in_cg_annotate() {
    let dir = Scratch::new();
    work(&dir, &[]);
    dir.run("valgrind", &["--tool=cachegrind", "--cachegrind-out-file=out", "--cache-sim=yes", "./work"]).success();
    let (total, own) = annotated(&dir, "cg_annotate", &["--show=Dr", "--sort=Dr", "--threshold=0"], false);
    let ours = report(&dir, &["out", "--metric", "Dr"]);
    assert_eq!(ours["total"], total);
    assert_same_in_work(&figures(&ours, "self", 1.0), &own, "Dr");
    assert!(named(&ours["functions"], "spin")["calls"].is_null() && has_warning(&ours, "no calls"));
    assert!(!has_warning(&ours, "cut short"));
}

#[test]
fn cachegrinds_inlined_lines_stay_with_their_function() {
    let dir = Scratch::new();
    dir.write("out", "cmd: ./app\nevents: Ir\nfl=a.c\nfn=main\n3 20\nfl=b.h\nfn=main\n9 5\nsummary: 25\n");
    assert_eq!(named(&report(&dir, &["out"])["functions"], "main")["self"], 25.0);
}

#[test]
fn defined_events_can_be_shown_summed_and_gated() {
    let dir = Scratch::new();
    dir.write("out", super::text::CALLGRIND);
    assert_eq!(report(&dir, &["out", "--metric", "Cost"])["total"], 70.0 + 10.0 * 3.0);
    assert_eq!(report(&dir, &["out", "out", "--metric", "Dr"])["total"], 6.0);
    dir.write("worse", super::text::CALLGRIND.replace("+1 50", "+1 60"));
    dir.tallyprof(&["diff", "--fail-above", "1", "out", "worse"]).fails_with(1, &["Ir grew", "70 to 80"]);
    dir.write("bad", super::text::CALLGRIND.replace("cfn=(2) leaf", "cfn=(2)"));
    dir.tallyprof(&["report", "bad"]).fails_with(2, &["bad", "line 8", "cfn=(2)"]);
    dir.write("stacks", super::text::PERF_SCRIPT);
    dir.tallyprof(&["report", "out", "stacks"]).fails_with(2, &["`Ir` and `cycles:u` cannot be summed"]);
}

#[test]
fn fuzz_callgrind_reader() {
    fuzz_bytes(2000, &[super::text::CALLGRIND], |bytes| {
        tallyprof_import::callgrind::recognises(&decode_text(bytes));
        analyse(tallyprof_import::callgrind::read(&decode_text(bytes), fuzzed_source()));
    });
}

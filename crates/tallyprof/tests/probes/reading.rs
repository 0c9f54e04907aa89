//! What `tallyprof probes` shows, and the options that add to it.

use crate::{built, column, marked, read, record};
use serde_json::json;
use tallyprof_testkit::Scratch;

#[test]
fn statistics_cover_the_matches_that_were_not_kept() {
    let (dir, spec) = (Scratch::new(), format!("{} print i, i as i64 % 7 - 3", marked("work.rs", "body")));
    let program = built("work.rs", "rustc -g --crate-name app");
    record(&dir, &program, &[], &[&spec], &["--probe-keep", "3"]).success();
    let probe = &read(&dir)[0];
    assert_eq!((column(probe, "i"), &probe["left_out"]), (json!([0, 1, 2, 997, 998, 999]), &json!(999)));
    let [i, rest] = [0, 1].map(|index| &probe["expressions"][index]);
    assert_eq!([&i["min"], &i["max"], &i["mean"]], [&json!(0), &json!(999), &json!(499_510.0 / 1005.0)]);
    assert_eq!(i["histogram"][10], json!({"low": 512, "high": 1023, "count": 488}));
    assert_eq!(rest["histogram"][0], json!({"low": -3, "high": -2, "count": 288}));
    assert_eq!(rest["common"][6], json!({"value": 3, "count": 142}));
    let page = dir.tallyprof(&["probes"]).success().stdout;
    for words in ["1,005 hits, 1,005 matches, in app::work", "i = 999", "999 matches", "min 0, max 999", "512 to 999"] {
        assert!(page.contains(words), "no {words:?} in {page}");
    }

    let twice = &dir.tallyprof(&["probes", "--json", "tally.prof", "tally.prof"]).json()["probes"][0];
    assert_eq!(
        [&twice["hits"], &twice["details"][5]["match"], &twice["expressions"][1]["common"][6]["count"]],
        [2010, 2010, 284]
    );
}

#[test]
fn matches_can_keep_their_stacks_and_be_printed_at_once() {
    let dir = Scratch::new();
    let specs = ["sink if value == -21 || value == 123 print value"];
    let recorded =
        record(&dir, &built("values.c", "gcc -g -O2"), &[], &specs, &["--probe-stacks", "--probe-live", "-q"]);
    let lines: Vec<_> = recorded.stderr.lines().map(|line| line.split_once("] ").unwrap().1).collect();
    assert_eq!(lines, ["sink: value = -21", "sink: value = 123"]);
    let probe = &read(&dir)[0];
    let names = |kept: usize| {
        let frames = probe["details"][kept]["stack"].as_array().unwrap().iter();
        frames.map(|frame| frame["function"].as_str().unwrap()).take_while(|&name| name != "main").collect::<Vec<_>>()
    };
    assert_eq!([names(0), names(1)], [&["sink", "twice", "globals"][..], &["sink", "forgets"]]);
    assert_eq!(probe["stacks"].as_array().unwrap().len(), 2);
}

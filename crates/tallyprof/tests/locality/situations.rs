//! Threads, processes, signals, other options, and things that go wrong.

use crate::{OWN_CODE, line_of, locality, number, record_own_code, source};
use std::path::PathBuf;
use std::process::Stdio;
use tallyprof_testkit::{Running, Scratch, eventually, fuzz_bytes, named};

fn tasks(dir: &Scratch) -> PathBuf {
    dir.compile("gcc", source("tasks.c"), &["-g", "-O2", "-pthread"])
}

fn output(rounds: u64) -> String {
    format!("{} 0\n", rounds * 4096 * 4095 / 2)
}

fn misses_of_sweep(dir: &Scratch, cache: &str) -> f64 {
    let annotated = dir.tallyprof(&["annotate", "--source", "tasks.c", "--cache", cache, "--json"]).json();
    let line = line_of(&source("tasks.c"), "// sweep");
    number(
        &annotated["files"][0]["lines"].as_array().unwrap().iter().find(|row| row["line"] == line).unwrap()["misses"],
    )
}

#[test]
fn each_thread_and_process_has_its_own_cache_and_loses_nothing() {
    let dir = Scratch::new();
    let program = tasks(&dir);
    // Enough to fill each ring several times, with counts and samples too.
    assert_eq!(dir.record(&["--locality=exact"], &program, &["200"]).success().stdout, output(200));
    assert_eq!(misses_of_sweep(&dir, "128K"), 4.0 * 200.0 * 4096.0);
    assert_eq!(misses_of_sweep(&dir, "512K"), 4.0 * 4096.0);
    assert_eq!(named(&dir.tallyprof(&["report", "--json"]).json()["functions"], "sweep")["calls"], 4);

    record_own_code(&dir, &["--locality", "--start-at", "again"], &program, &["5"]);
    assert_eq!(misses_of_sweep(&dir, "128K"), 5.0 * 4096.0);
    record_own_code(&dir, &["--locality", "--append"], &program, &["1"]);
    assert_eq!(misses_of_sweep(&dir, "128K"), 9.0 * 4096.0);
    record_own_code(&dir, &["--locality", "--append", "--line-size", "32"], &program, &["1"]);
    dir.tallyprof(&["locality"]).fails_with(2, &["64", "32", "--line-size"]);
}

#[test]
fn garbage_in_the_log_harms_nothing_else() {
    let dir = Scratch::new();
    let program = tasks(&dir);
    for mode in ["--locality=exact", "--locality=sampled"] {
        assert_eq!(record_own_code(&dir, &[mode], &program, &["20", "scribble"]), output(20));
        assert!(locality(&dir)["warnings"].to_string().contains("overwrote"));
    }
}

#[test]
fn the_program_outlives_the_recorder() {
    let dir = Scratch::new();
    let options = [&OWN_CODE[..], &["--locality=exact"]].concat();
    let mut running =
        Running::start_with_stdin(&mut dir.record_command(&options, tasks(&dir), &["200", "wait"]), Stdio::piped());
    running.wait_for_stdout("ready");
    running.signal(9);
    running.stdin = None;
    eventually("the program ends", || running.stdout().ends_with(&output(200)));
}

#[test]
fn senseless_sizes_and_missing_data_name_the_right_command() {
    let dir = Scratch::new();
    let program = tasks(&dir);
    for size in ["0", "48", "-64", "1M", "big"] {
        dir.record(&["--locality", "--line-size", size], &program, &["1"]).fails_with(125, &["--line-size 64"]);
    }
    dir.record(&["--locality", "--no-ptrace"], &program, &["1"]).fails_with(125, &["--locality"]);
    dir.record(&["--accesses-in", "main"], &program, &["1"]).fails_with(125, &["--locality"]);
    record_own_code(&dir, &[], &program, &["1"]);
    dir.tallyprof(&["locality"]).fails_with(2, &["tallyprof record --locality"]);
    dir.tallyprof(&["annotate", "--cache", "32K"]).fails_with(2, &["tallyprof record --locality"]);
    record_own_code(&dir, &["--locality"], &program, &["1"]);
    for size in ["0", "32", "-1", "40001", "1e99", "32Q", "99999999999999999999"] {
        dir.tallyprof(&["locality", "--cache", size]).fails_with(2, &["tallyprof locality --cache"]);
    }
}

#[test]
fn fuzz_damaged_sections_are_shown_or_refused() {
    use tallyprof_analysis::locality::{Advice, Summary};
    use tallyprof_report::locality::{LocalityView, json};
    let dir = Scratch::new();
    record_own_code(&dir, &["--locality"], &crate::kernels(&dir).0, &["transpose", "320"]);
    let mut profile =
        tallyprof::input::Inputs { profiles: vec![dir.join("tally.prof")], ..Default::default() }.load().unwrap();
    fuzz_bytes(1500, &[serde_json::to_vec(&profile.locality).unwrap()], |bytes| {
        profile.locality = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(summary) = profile.validate().ok().and_then(|()| Summary::new(&profile).ok()) {
            let (advice, sources) = (&Advice::new(&summary, summary.caches()[0]), &Default::default());
            let view =
                LocalityView { summary: &summary, advice, sources, limit: 9, references: true, other_caches: true };
            assert!(view.text(80).contains("Misses by cache size"));
            assert!(json(&summary, advice)["misses"].is_object());
        }
    });
}

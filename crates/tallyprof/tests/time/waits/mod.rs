//! `record --waits` and `tallyprof waits`, held to the times that the programs measure themselves.

use std::path::{Path, PathBuf};
use tallyprof_testkit::{Scratch, Value, named, run};

const ROUNDS: u64 = 4;
const C_FLAGS: [&str; 3] = ["-g", "-O2", "-pthread"];
const MANIFEST: &str = "package = { name = 'locks', edition = '2024' }
workspace = {}
dependencies.parking_lot = { version = '=0.12.5', optional = true }
";

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/time/waits").join(name)
}

fn rows(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}

fn seconds(row: &Value) -> f64 {
    row["seconds"].as_f64().unwrap_or_else(|| panic!("no seconds: {row}"))
}

/// Gives what the program printed, and the JSON of `waits`.
fn waits_of(dir: &Scratch, options: &[&str], program: &Path, args: &[&str]) -> (String, Value) {
    let outcome = dir.record(&[&["--waits", "-F0"], options].concat(), program, args).success();
    let waits = dir.tallyprof(&["waits", "--json"]).json();
    assert_eq!(waits["lower_bounds"], false, "{}", waits["warnings"]);
    (outcome.stdout, waits)
}

#[track_caller]
fn assert_within_a_tenth(row: &Value, measured: f64) {
    assert!((seconds(row) / measured - 1.0).abs() < 0.1, "the program measured {measured} s for {row}");
}

/// `expected` has the program's name for each lock, and ours with its kind. They must come first, and `calm` not at all.
#[track_caller]
fn assert_turns((printed, waits): &(String, Value), expected: &[(&str, &str, &str)]) {
    let locks = rows(&waits["locks"]);
    assert!(locks.is_sorted_by(|a, b| seconds(a) >= seconds(b)));
    assert!(!locks.iter().any(|lock| lock["name"].to_string().to_lowercase().contains("calm")), "{waits}");
    assert_eq!(printed.lines().count(), expected.len());
    for &(own_name, name, kind) in expected {
        let measured = printed.lines().find_map(|line| line.strip_prefix(own_name)?.trim().parse().ok()).unwrap();
        let lock = locks.iter().take(expected.len()).find(|lock| lock["name"] == name);
        let lock = lock.unwrap_or_else(|| panic!("{name} is not among the first: {waits}"));
        assert_eq!(
            (&lock["kind"], &lock["waiters"][0]["waits"], &lock["unfinished"]),
            (&kind.into(), &ROUNDS.into(), &0.into()),
            "{lock}"
        );
        for (sites, verb) in [("waiters", "ask"), ("holders", "hold")] {
            let site = &lock[sites][0];
            assert!(site["function"].as_str().unwrap().ends_with(&format!("{verb}_{own_name}")), "{lock}");
            assert_within_a_tenth(site, measured);
        }
        assert_within_a_tenth(lock, measured);
    }
}

const C_LOCKS: [(&str, &str, &str); 5] = [
    ("busy", "busy", "mutex"),
    ("timed", "timed", "mutex"),
    ("heap", "at ask_heap (locks.c:12)", "mutex"),
    ("table", "table", "rwlock"),
    ("shard", "shards[2].lock", "rwlock"),
];

#[test]
fn c_locks_have_their_time_their_name_and_their_lines() {
    for dir in Scratch::for_each_user() {
        let program = dir.compile("gcc", source("locks.c"), &C_FLAGS);
        let recorded = waits_of(&dir, &[], &program, &[]);
        assert_turns(&recorded, &C_LOCKS);
        let busy = named(&recorded.1["locks"], "busy");
        for site in [&busy["waiters"][0], &busy["holders"][0]] {
            assert!(site["file"].as_str().unwrap().ends_with("/locks.c") && site["line"] == 10, "{site}");
        }
        let text = dir.tallyprof(&["waits", "--filter", "busy"]).success().stdout;
        let has_row = |words: &[&str]| text.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(
            has_row(&["waited in", "4 waits", "ask_busy", "locks.c:10"]) && has_row(&["held by", "hold_busy"]),
            "{text}"
        );
        assert!(!text.contains("shards"), "{text}");
    }
}

#[test]
fn so_have_those_of_static_programs_and_of_musl() {
    let dir = Scratch::new();
    for (compiler, linking) in [("gcc", "-static"), ("musl-gcc", "-static"), ("musl-gcc", "-pie")] {
        let program = dir.compile(compiler, source("locks.c"), &[&C_FLAGS[..], &[linking]].concat());
        assert_turns(&waits_of(&dir, &[], &program, &[]), &C_LOCKS);
    }
}

#[test]
fn cpp_locks_are_charged_to_the_code_that_uses_the_guard() {
    let dir = Scratch::new();
    let program = dir.compile("g++", source("locks.cpp"), &C_FLAGS);
    let locks =
        [("busy", "bank::busy", "mutex"), ("ledger", "bank::ledger.lock", "rwlock"), ("again", "bank::again", "mutex")];
    assert_turns(&waits_of(&dir, &[], &program, &[]), &locks);
}

const RUST_LOCKS: [(&str, &str, &str); 4] = [
    ("busy", "locks::BUSY", "mutex"),
    ("table", "locks::TABLE", "rwlock"),
    ("parked", "locks::LOT.0", "mutex"),
    ("shared", "locks::LOT.1", "rwlock"),
];

#[test]
fn rusts_own_locks() {
    let dir = Scratch::new();
    let program = dir.compile("rustc", source("locks.rs"), &["--edition=2024", "-g", "-O"]);
    let recorded = waits_of(&dir, &[], &program, &[]);
    assert_turns(&recorded, &RUST_LOCKS[..2]);
    assert_eq!(named(&recorded.1["others"], "locks::DONE")["kind"], "condition");
}

#[test]
fn parking_lot() {
    let dir = Scratch::new();
    dir.write("Cargo.toml", MANIFEST);
    dir.write("src/main.rs", std::fs::read(source("locks.rs")).unwrap());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("locks");
    run(dir.command("cargo").args(["build", "--features", "parking_lot", "--target-dir"]).arg(&target)).success();
    assert_turns(&waits_of(&dir, &["--count=none"], &target.join("debug/locks"), &[]), &RUST_LOCKS);
}

#[test]
fn spinning_is_waiting_in_openmp_and_spin_locks() {
    let dir = Scratch::new();
    let locks =
        [("cell", "cell", "openmp"), ("tally", "critical(tally)", "openmp"), ("spinner", "spinner", "spinlock")];
    for (compiler, args, locks) in [("gcc", &["all"][..], &locks[..]), ("clang", &[], &locks[..2])] {
        let program = dir.compile(compiler, source("spinning.c"), &[&C_FLAGS[..], &["-fopenmp"]].concat());
        assert_turns(&waits_of(&dir, &[], &program, args), locks);
    }
}

fn scene(name: &str, options: &[&str]) -> (String, Value) {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("scenes.c"), &["-g", "-pthread"]);
    waits_of(&dir, options, &program, &[name])
}

#[test]
fn conditions_and_joins_are_apart_but_getting_the_mutex_back_is_contention() {
    let (_, waits) = scene("produce", &[]);
    let (guard, ready) = (&waits["locks"][0], named(&waits["others"], "ready"));
    let [waiter, holder] = ["waiters", "holders"].map(|sites| &guard[sites][0]["function"]);
    assert_eq!([&guard["name"], waiter, holder], ["guard", "consume", "produce"], "{waits}");
    assert_eq!([&ready["kind"], &ready["holders"][0]["function"]], ["condition", "produce"]);
    assert!(seconds(guard) > 0.2 && seconds(ready) > 0.1, "{waits}");
    assert!(
        rows(&waits["others"]).iter().any(|row| row["kind"] == "join" && row["waiters"][0]["function"] == "produce")
    );
}

#[test]
fn a_deadlock_counts_to_the_end_in_each_process() {
    let (_, waits) = scene("deadlock", &[]);
    let guard = named(&waits["locks"], "guard");
    assert_eq!(["waits", "unfinished", "instances"].map(|field| &guard[field]), [2, 2, 1], "{guard}");
    assert!(seconds(guard) > 0.4 && guard["seconds_without_holder"] == guard["seconds"], "{guard}");
}

#[test]
fn a_wait_ends_where_a_handler_jumps_out_of_it() {
    let (printed, waits) = scene("jump", &[]);
    let never = named(&waits["others"], "never");
    assert!(seconds(never) <= printed.trim().parse().unwrap() && never["unfinished"] == 0, "{never}");
    assert_eq!(never["kind"], "semaphore");
}

#[test]
fn a_crowded_lock_keeps_the_programs_result_beside_the_other_features() {
    let (printed, waits) = scene("crowd", &["--heap", "--trace-calls"]);
    let guard = &waits["locks"][0];
    assert_eq!((printed.as_str(), &guard["name"]), ("120000\n", &"guard".into()));
    assert!(
        seconds(&guard["holders"][0]) > 0.9 * seconds(guard) && guard["holders"][0]["function"] == "add_up",
        "{guard}"
    );
}

#[test]
fn what_was_not_followed_is_said() {
    let dir = Scratch::new();
    let program = dir.compile("gcc", source("scenes.c"), &["-pthread"]);
    dir.record(&[], &program, &["nothing"]).success();
    dir.tallyprof(&["waits"]).fails_with(2, &["record --waits"]);
    dir.record(&["--waits"], &program, &["nothing"]).success();
    assert!(dir.tallyprof(&["waits"]).success().stdout.contains("No thread had to wait for a lock."));
    dir.record(&["--waits", "--skip", "libc.so*"], &program, &["nothing"]).success();
    let waits = dir.tallyprof(&["waits", "--json"]).json();
    assert!(
        waits["lower_bounds"] == true && waits["warnings"].to_string().contains("waits of scenes are unknown"),
        "{waits}"
    );
}

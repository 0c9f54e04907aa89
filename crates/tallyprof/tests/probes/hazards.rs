//! A probe never changes the program, and counts exactly whatever the program does.

use crate::{built, column, probe, probe_options, read, record, shown};
use serde_json::json;
use std::path::PathBuf;
use tallyprof_testkit::{Running, Scratch, Value, eventually};

const POINTERS: [&str; 3] = [
    "look print node->key, node->name, *node, text",
    "look if node->key == 7",
    r#"look if text == "ending" || text == "end""#,
];

pub fn program() -> PathBuf {
    built("hazards.c", "gcc -g -O2 -pthread -lm")
}

#[test]
fn wild_pointers_are_unreadable_even_with_faults_blocked() {
    let probes = probe(&program(), &["pointers"], &POINTERS);
    for (expression, good) in [("node->key", "7"), ("node->name", "\"seven\""), ("text", "\"end\"")] {
        assert_eq!(shown(&probes[0], expression), [good, "<unreadable>", "<unreadable>", "<unreadable>"].repeat(2));
    }
    assert_eq!(shown(&probes[0], "*node")[..2], [r#"node {key: 7, name: "seven"}"#, "<unreadable>"]);
    for probe in &probes[1..] {
        assert_eq!([&probe["hits"], &probe["matches"], &probe["undecided"]], [8, 2, 6]);
    }
}

#[test]
fn wild_pointers_are_harmless_once_the_recorder_is_dead() {
    let dir = Scratch::new();
    let mut command = dir.record_command(&probe_options(&POINTERS, &[]), program(), &["orphan"]);
    let mut recorder = Running::start(&mut command);
    recorder.wait_for_stdout("ready");
    recorder.signal(libc::SIGKILL);
    eventually("the program ends by itself", || recorder.stdout().contains("blocked"));
    assert_eq!(recorder.stdout(), "ready\nfaults 0 handled 1 blocked 1\n");
}

#[test]
fn arithmetic_never_traps_or_raises_flags() {
    let spec = "divide if real * real >= 0 print top / bottom, top % bottom, 1 / real, real * real";
    let probes = probe(&program(), &["arithmetic"], &[spec]);
    assert_eq!(shown(&probes[0], "top / bottom"), ["<undefined>", "-9223372036854775808", "-3"]);
    assert_eq!(column(&probes[0], "top % bottom"), json!([null, 0, -1]));
    assert_eq!(column(&probes[0], "1 / real"), json!([null, 1.0 / 1e308, 1.0 / 3.0]));
    assert_eq!(column(&probes[0], "real * real"), json!([0.0, "inf", 9.0]));
}

#[test]
fn hits_are_exact_under_threads() {
    let probes = probe(&program(), &["threads"], &["step", "step if i == 500 print own", "step if i % 2 print i % 4"]);
    assert!(probes.iter().all(|probe| probe["hits"] == 400_000));
    assert_eq!(column(&probes[1], "own"), json!([1494; 8].as_slice()));
    let common = json!([{"value": 1, "count": 100_000}, {"value": 3, "count": 100_000}]);
    assert_eq!((&probes[2]["left_out"], &probes[2]["expressions"][0]["common"]), (&json!(199_800), &common));
}

#[test]
fn hits_are_exact_when_a_signal_handler_meets_the_same_probe() {
    let dir = Scratch::new();
    let specs = ["step if i < 0 print i, own", "step if *(&own + i / 1000000000000) < -1000"];
    let counts = record(&dir, &program(), &["signals"], &specs, &[]).json();
    let (steps, ticks, probes) = (counts[0].as_u64().unwrap(), counts[1].as_u64().unwrap(), read(&dir));
    assert_eq!([&probes[0]["hits"], &probes[1]["hits"], &probes[0]["matches"]], [steps + ticks, steps + ticks, ticks]);
    assert_eq!([&probes[1]["matches"], &probes[1]["undecided"]], [0, 0]);
}

#[test]
fn forks_and_execs_are_followed_and_can_be_told_apart() {
    let (dir, program) = (Scratch::new(), program());
    let script = format!("{} forks", program.display());
    record(&dir, "sh".as_ref(), &["-c", &script], &["step print i", "look"], &[]).success();
    let probes = read(&dir);
    assert_eq!((column(&probes[0], "i"), &probes[1]["hits"]), (json!([0, 1, 2, 0, 1, 0, 1, 2, 3, 4]), &json!(8)));
    let child = probes[0]["details"][9]["thread"].to_string();
    assert_eq!(dir.tallyprof(&["probes", "--json", "--process", &child]).json()["probes"][0]["hits"], 5);
}

#[test]
fn probes_go_with_the_other_options() {
    let (dir, program) = (Scratch::new(), program());
    let hits = |options: &[&str]| -> Vec<Value> {
        record(&dir, &program, &["forks"], &["step print i", "later"], options).success();
        read(&dir).iter().map(|probe| probe["hits"].clone()).collect()
    };
    assert_eq!(hits(&["--start-at", "later"]), [7, 1]);
    assert_eq!(hits(&["--skip", "step"]), [Value::Null, 1.into()]);
    assert!(read(&dir)[0]["notes"][0].as_str().unwrap().contains("--skip names it"));
    assert_eq!(hits(&["--count", "calls"]), [10, 1]);
    assert_eq!(hits(&["--trace-calls"]), [10, 1]);
    assert_eq!(hits(&["--count", "none", "--append"]), [20, 2]);
    record(&dir, &program, &["forks"], &["step"], &["--no-ptrace"]).fails_with(125, &["--no-ptrace"]);

    let counted = |specs: &[&str]| {
        record(&dir, &built("values.c", "gcc -g -O2"), &[], specs, &[]).success();
        dir.tallyprof(&["report", "--json"]).json()["instructions"].as_u64().unwrap()
    };
    assert_eq!(counted(&["sink if value > 1 print value", "walk return", "drain"]), counted(&[]));
}

#[test]
fn the_system_calls_of_a_probe_are_not_the_programs_time() {
    let dir = Scratch::new();
    let source = "void look(int *at) {}\nint main(void) { for (int i = 0; i < 300000; i++) look(&i); }";
    let program = dir.compile_text("gcc", "reads.c", source, &["-g"]);
    let run = dir.record(&["-q", "--probe", "look if *at < 0"], program, &[]).success();
    let report = dir.tallyprof(&["report", "--json"]).json();
    let kernel = report["functions"].as_array().unwrap().iter().find(|function| function["name"] == "[kernel]");
    let seconds = kernel.and_then(|kernel| kernel["self_seconds"].as_f64()).unwrap_or(0.0);
    assert!(seconds < run.cpu.as_secs_f64() / 4.0, "{seconds} s of {:?}", run.cpu);
}

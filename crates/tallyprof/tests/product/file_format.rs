//! Each version of the profile file is a promise, and no fixture is ever written again.
//!
//! `version-1.json` says by name what is in `version-1.prof`, and so notices fields that change places and variants that
//! change names. `recorded/` holds what the release of version 1 recorded, with the JSON that it made of each.

use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::PathBuf;
use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, named, project_root};

pub const FIXTURE: &[u8] = include_bytes!("version-1.prof");

fn folder() -> PathBuf {
    project_root().join("crates/tallyprof/tests/product")
}

/// The description gives paths as text, and the model has them as bytes.
fn paths_to_bytes(value: &mut Value) {
    if let Some(path) = value.get("path").and_then(Value::as_str) {
        value["path"] = path.as_bytes().into();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(paths_to_bytes),
        Value::Object(fields) => fields.values_mut().for_each(paths_to_bytes),
        _ => {}
    }
}

fn field<T: DeserializeOwned>(object: &Value, name: &str) -> T {
    serde_json::from_str(&object[name].to_string()).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn described() -> Profile {
    let mut all: Value = serde_json::from_str(include_str!("version-1.json")).unwrap();
    paths_to_bytes(&mut all);
    let mut counts = CountTable::default();
    for own in all["counts"].as_array().unwrap() {
        let (functions, arcs, blocks) = (field(own, "functions"), field(own, "arcs"), field(own, "blocks"));
        let (branches, lines) = (field(own, "branches"), field(own, "lines"));
        counts.add(field(own, "process"), Counts { functions, arcs, blocks, branches, lines, ..Counts::default() });
    }
    let warnings: Vec<String> = field(&all, "warnings");
    Profile {
        runs: field(&all, "runs"),
        processes: field(&all, "processes"),
        threads: field(&all, "threads"),
        modules: field(&all, "modules"),
        files: field(&all, "files"),
        functions: field(&all, "functions"),
        frames: field(&all, "frames"),
        stacks: field(&all, "stacks"),
        notes: warnings.into_iter().map(|sentence| Note::Worded { sentence, topic: Topic::All }).collect(),
        metrics: vec![Metric::sampled(field(&all, "unit"), field(&all, "samples"))],
        counts,
        times: field(&all, "times"),
        coverage: field(&all, "coverage"),
        named_counters: field(&all, "named_counters"),
        probes: field(&all, "probes"),
        locality: field(&all, "locality"),
        heaps: field(&all, "heaps"),
        ..Profile::default()
    }
}

#[test]
fn version_1_is_read_whole() {
    assert_eq!(FIXTURE[..12], *b"\x89TALLY\r\n\x01\0\0\0");
    assert_eq!(Profile::from_bytes(FIXTURE).unwrap(), described());
}

#[test]
fn version_2_is_read_whole() {
    let mut expected = described();
    (expected.runs[0].slice_nanoseconds, expected.runs[1].partial) = (Some(1_000_000), true);
    expected.runs[2].began_late = true;
    expected.metrics[0].samples[0].slice = Some(3);
    let samples = vec![Sample { stack: StackId(1), weight: 64.0, ..Sample::default() }];
    expected.metrics.push(Metric { name: "misses".into(), unit: Unit::Weight, basis: WeightBasis::Counted, samples });
    let cause = Note::ModulePartlyCounted { module: "app".into(), reason: "it is an example".into() };
    expected.gaps.push(Gap { process: ProcessId(1), module: Some(ModuleId(0)), cause });
    expected.notes.extend([
        Note::UnnamedJitCode,
        Note::ShareOfTime { doubt: TimeDoubt::CutStacks, share: Percent { least: 4, most: 12 } },
        Note::Thinned(Thinning::Section("embedded".into())),
    ]);
    let bytes = std::fs::read(folder().join("version-2.prof")).unwrap();
    assert_eq!(bytes[..12], *b"\x89TALLY\r\n\x02\0\0\0");
    assert_eq!(Profile::from_bytes(&bytes).unwrap(), expected);
}

/// Fields may have been added since.
fn note_changes(path: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if old.keys().all(|name| new.contains_key(name)) => {
            old.iter().for_each(|(name, old)| note_changes(&format!("{path}.{name}"), old, &new[name], changes));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs.for_each(|(index, (old, new))| note_changes(&format!("{path}[{index}]"), old, new, changes));
        }
        _ if old == new => {}
        _ => changes.push(format!("{path} was {:.200}, and is {:.200}", old.to_string(), new.to_string())),
    }
}

/// Each recording's name, with the commands that were run on it and what they printed.
fn recordings() -> serde_json::Map<String, Value> {
    let compressed = std::fs::read(folder().join("recorded/answers.json.zst")).unwrap();
    serde_json::from_slice(&zstd::decode_all(compressed.as_slice()).unwrap()).unwrap()
}

fn with_recording(name: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write("tally.prof", std::fs::read(folder().join(format!("recorded/{name}.prof"))).unwrap());
    dir
}

#[test]
fn recordings_of_version_1_give_the_same_json_before_and_after_being_saved_again() {
    let recordings = recordings();
    assert!(recordings.len() >= 10);
    crate::assert_no_faults(recordings.into_iter(), |(name, answers)| {
        let (dir, mut changes) = (with_recording(&name), Vec::new());
        for (command, old) in answers.as_object().unwrap() {
            let new = dir.tallyprof(&Vec::from_iter(command.split(' '))).json();
            note_changes(&format!("{name}: {command}: "), old, &new, &mut changes);
        }
        dir.tallyprof(&["merge", "-o", "again.prof"]).success();
        assert_eq!(dir.read("again.prof")[8], 2);
        assert_eq!(Profile::load(&dir.join("again.prof")).unwrap(), Profile::load(&dir.join("tally.prof")).unwrap());
        changes
    });
}

#[test]
fn a_recording_of_version_1_can_be_compared_and_appended_to() {
    let dir = with_recording("default");
    let app = crate::app(&dir);
    dir.record(&["-q", "-o", "new.prof"], &app, &[]).success();
    let diff = dir.tallyprof(&["diff", "tally.prof", "new.prof", "--json"]).json();
    assert!(diff["old"]["calls"].as_u64() > Some(100) && diff["new"]["calls"].as_u64() > Some(100), "{diff}");

    let old = dir.tallyprof(&["report", "--json"]).json();
    assert_eq!(named(&old["functions"], "leaf")["calls"], 100);
    dir.record(&["-q", "--append"], &app, &[]).success();
    let sum = dir.tallyprof(&["report", "--json"]).json();
    let leaves = sum["functions"].as_array().unwrap().iter().filter(|function| function["name"] == "leaf");
    assert_eq!(leaves.map(|leaf| leaf["calls"].as_u64().unwrap()).sum::<u64>(), 200);
    assert_eq!((&sum["runs"][0], sum["runs"].as_array().unwrap().len()), (&old["runs"][0], 2));
}

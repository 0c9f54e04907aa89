//! Profiles whose right answers are plain to see.

use tallyprof_profile::*;
use tallyprof_testkit::{Scratch, Value};

/// One process of `/opt/app`, with a sample for each millisecond of the folded `stacks`.
/// Functions whose names start with `libc_` are in an uncounted system library, and those with `inline_` are inlined.
pub fn profile(stacks: &str) -> Profile {
    let mut profile = tallyprof_formats::folded::read(stacks).unwrap();
    profile.metrics = vec![Metric::sampled(Unit::Seconds, profile.samples().into())];
    profile.runs[0] = Run {
        command: vec!["./app".into()],
        host: Some("alpha".into()),
        clock: Some(Clock::Cpu),
        sampler: Some(Sampler::Perf),
        counting: Counting::Lines,
        ..Run::default()
    };
    profile.processes[0] = Process { pid: Some(100), name: "app".into(), ..Process::default() };
    profile.threads[0] = Thread { tid: Some(100), name: "app".into(), ..Thread::default() };
    profile.modules = vec![
        Module { path: "/opt/app".into(), build_id: Some("aa".into()), counting: Counting::Lines, ..Module::default() },
        Module { path: "/lib/libc.so.6".into(), build_id: Some("cc".into()), system: true, ..Module::default() },
    ];
    profile.counts = CountTable::of(ProcessId(0), Counts::default());
    let names: Vec<String> = profile.functions.drain(..).map(|function| function.name).collect();
    names.iter().for_each(|name| _ = function(&mut profile, name));
    for sample in &mut profile.metrics[0].samples {
        (sample.count, sample.weight) = (sample.weight as u64, sample.weight / 1000.0);
    }
    profile
}

/// Finds a function, or adds it.
pub fn function(profile: &mut Profile, name: &str) -> FunctionId {
    let index = profile.functions.iter().position(|function| function.name == name).unwrap_or_else(|| {
        let inlined = name.starts_with("inline_");
        profile.functions.push(Function {
            name: name.into(),
            module: Some(ModuleId(name.starts_with("libc_").into())),
            address: (!inlined).then_some(0x1000 + 0x100 * profile.functions.len() as u64),
            inlined,
            ..Function::default()
        });
        profile.functions.len() - 1
    });
    FunctionId::from_index(index)
}

/// Changes the counts of a profile that has one process.
pub fn edit_counts(profile: &mut Profile, edit: impl FnOnce(&mut Counts)) {
    let (process, mut counts) = profile.counts.each().next().unwrap();
    edit(&mut counts);
    profile.counts = CountTable::of(process, counts);
}

pub fn count(profile: &mut Profile, name: &str, calls: u64, instructions: u64) {
    let row = FunctionCount { function: function(profile, name), calls, instructions: Some(instructions) };
    edit_counts(profile, |counts| counts.functions.push(row));
}

pub fn arc(profile: &mut Profile, caller: &str, callee: &str, calls: u64) {
    let (caller, callee) = (function(profile, caller), function(profile, callee));
    edit_counts(profile, |counts| counts.arcs.push(ArcCount { caller, callee, calls, ..ArcCount::default() }));
}

pub fn tail_arc(profile: &mut Profile, caller: &str, callee: &str, calls: u64) {
    arc(profile, caller, callee, calls);
    edit_counts(profile, |counts| counts.arcs.last_mut().unwrap().tail = true);
}

/// A folder that holds `profile` as `tally.prof`.
pub fn saved(profile: &Profile) -> Scratch {
    let dir = Scratch::new();
    profile.save(&dir.join("tally.prof")).unwrap();
    dir
}

/// The arc between two functions in a report's JSON.
pub fn arc_in<'a>(report: &'a Value, caller: &str, callee: &str) -> Option<&'a Value> {
    let name = |index: &Value| &report["functions"][index.as_u64().unwrap() as usize]["name"];
    report["arcs"]
        .as_array()
        .unwrap()
        .iter()
        .find(|arc| name(&arc["caller"]) == caller && name(&arc["callee"]) == callee)
}

pub fn milliseconds(seconds: &Value) -> i64 {
    (seconds.as_f64().unwrap_or_else(|| panic!("not a time: {seconds}")) * 1000.0).round() as i64
}

/// The words of the first line of `text` that holds `part`.
#[track_caller]
pub fn line_with<'a>(text: &'a str, part: &str) -> Vec<&'a str> {
    let line = text.lines().find(|line| line.contains(part));
    line.unwrap_or_else(|| panic!("no line holds {part:?} in:\n{text}")).split_whitespace().collect()
}

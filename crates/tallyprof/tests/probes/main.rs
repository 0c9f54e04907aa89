//! `tallyprof record --probe` and `tallyprof probes`, on programs compiled from source.

mod against_gdb;
mod arguments;
mod hazards;
mod locations;
mod mistakes;
mod operators;
mod reading;
mod types;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use tallyprof_testkit::{Outcome, Scratch, Value};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/probes/programs").join(name)
}

/// `FILE:LINE` of the line that ends in this comment.
fn marked(name: &str, mark: &str) -> String {
    let text = std::fs::read_to_string(source(name)).unwrap();
    format!("{name}:{}", 1 + text.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap())
}

/// Compiles one of the programs, once for all tests. `command` is the compiler and its flags.
fn built(name: &str, command: &str) -> PathBuf {
    static BUILDS: Mutex<Vec<(String, &OnceLock<PathBuf>)>> = Mutex::new(Vec::new());
    let key = format!("{name} {command}").replace([' ', '.', '='], "_");
    let mut builds = BUILDS.lock().unwrap();
    if builds.iter().all(|(known, _)| *known != key) {
        builds.push((key.clone(), Box::leak(Box::default())));
    }
    let build = builds.iter().find(|(known, _)| *known == key).unwrap().1;
    drop(builds);
    let compile = || {
        let (words, folder) =
            (command.split(' ').collect::<Vec<_>>(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("probes"));
        std::fs::create_dir_all(&folder).unwrap();
        Scratch::new().compile_to(words[0], source(name), &words[1..], folder.join(key))
    };
    build.get_or_init(compile).clone()
}

fn probe_options<'a>(specs: &'a [impl AsRef<str>], options: &[&'a str]) -> Vec<&'a str> {
    let probes = specs.iter().flat_map(|spec| ["--probe", spec.as_ref()]);
    ["-F", "0"].into_iter().chain(options.iter().copied()).chain(probes).collect()
}

#[track_caller]
fn record(dir: &Scratch, program: &Path, args: &[&str], specs: &[impl AsRef<str>], options: &[&str]) -> Outcome {
    dir.record(&probe_options(specs, options), program, args)
}

#[track_caller]
fn read(dir: &Scratch) -> Vec<Value> {
    dir.tallyprof(&["probes", "--json"]).json()["probes"].as_array().unwrap().clone()
}

/// What each probe saw. The program must print what it prints without them.
#[track_caller]
fn probe(program: &Path, args: &[&str], specs: &[impl AsRef<str>]) -> Vec<Value> {
    let dir = Scratch::new();
    assert_eq!(record(&dir, program, args, specs, &[]).success().stdout, dir.run(program, args).success().stdout);
    read(&dir)
}

/// One expression's values as JSON has them, in order.
fn column(probe: &Value, expression: &str) -> Value {
    probe["values"].as_array().unwrap().iter().map(|values| values[expression].clone()).collect()
}

/// The same as people are shown them.
fn shown<'a>(probe: &'a Value, expression: &str) -> Vec<&'a str> {
    probe["details"].as_array().unwrap().iter().map(|kept| kept["text"][expression].as_str().unwrap()).collect()
}

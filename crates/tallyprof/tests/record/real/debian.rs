//! Debian's programs do under `record` what they do without it.

use crate::{folder_with_inputs, run_long};
use tallyprof_profile::Profile;
use tallyprof_testkit::{Outcome, Scratch};

const LINES_OF_TEXT: usize = 15_000;

/// Each job's name and script.
pub fn jobs() -> Vec<(&'static str, &'static str)> {
    let job = |section: &'static str| {
        let (heading, script) = section.split_once("]\n").expect("a heading");
        (heading.split(' ').next().expect("a name"), script)
    };
    include_str!("debian.txt").split("\n[").skip(1).map(job).collect()
}

fn folder_with_text() -> Scratch {
    let folder = folder_with_inputs();
    let source = String::from_utf8_lossy(&folder.read("sqlite3.c")).into_owned();
    folder.write("text", source.split_inclusive('\n').take(LINES_OF_TEXT).collect::<String>());
    folder
}

pub fn compare(options: &[&str], script: &str) {
    let args = ["-euo", "pipefail", "-c", script];
    let plain = run_long(folder_with_text().command("bash").args(args)).success();
    assert!(!(plain.stdout.is_empty() && plain.stderr.is_empty()), "the job shows nothing");

    let (folder, elsewhere) = (folder_with_text(), Scratch::new());
    let output = elsewhere.join("tally.prof");
    let options = [&["-q", "-o", output.to_str().expect("a plain path")], options].concat();
    let recorded = run_long(&mut folder.record_command(&options, "bash", &args));
    let seen = |outcome: &Outcome| (outcome.status, outcome.stdout_bytes.clone(), outcome.stderr.clone());
    assert!(seen(&plain) == seen(&recorded), "{plain}\n{recorded}");

    let profile = Profile::load(&output).unwrap_or_else(|error| panic!("{error}"));
    assert!(!profile.counts.is_empty(), "no counts");
    let contradicts =
        |note: &&tallyprof_profile::Note| matches!(note, tallyprof_profile::Note::CountersContradict { .. });
    assert_eq!(profile.notes.iter().find(contradicts), None);
}

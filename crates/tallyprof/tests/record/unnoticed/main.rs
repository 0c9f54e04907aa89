//! Programs that must not notice the recorder, each run as every user and with both samplers.

mod calls;
mod endings;
mod files;
mod growing;
mod signals;
mod stepping_back;

use std::path::Path;
use tallyprof_testkit::{Outcome, Scratch, named};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/unnoticed/programs");
const SHARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record/programs");

/// One user with one sampler.
struct Way {
    folder: Scratch,
    sampler: &'static str,
}

fn ways() -> Vec<Way> {
    let with = |sampler| Scratch::for_each_user().into_iter().map(move |folder| Way { folder, sampler });
    ["auto", "ptrace"].into_iter().flat_map(with).collect()
}

/// Each way, with the program of this name in its folder.
fn ways_with(source: &str, flags: &[&str]) -> Vec<Way> {
    let (ways, workshop) = (ways(), Scratch::new());
    let flags = [&["-g", "-O2", "-D_GNU_SOURCE", "-pthread", "-I", SHARED], flags].concat();
    let program = workshop.compile("gcc", Path::new(PROGRAMS).join(source), &flags);
    for way in &ways {
        std::fs::copy(&program, way.folder.join(program.file_name().unwrap())).unwrap();
    }
    ways
}

/// What `report` says of a function's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Calls {
    Exact(u64),
    AtLeast(u64),
    Unknown,
}

impl Way {
    fn record(&self, job: &[&str]) -> Outcome {
        self.folder.record(&["-q", "--sampler", self.sampler], job[0], &job[1..])
    }

    /// Asserts that the job succeeds, and that its output is that of a plain run.
    #[track_caller]
    fn assert_unnoticed(&self, job: &[&str]) -> Outcome {
        let (plain, recorded) = (self.folder.run(job[0], &job[1..]).success(), self.record(job).success());
        assert_eq!((&plain.stdout, &plain.stderr), (&recorded.stdout, &recorded.stderr), "{recorded}");
        recorded
    }

    fn report(&self) -> serde_json::Value {
        self.folder.tallyprof(&["report", "--json", "-a"]).json()
    }

    #[track_caller]
    fn calls(&self, function: &str) -> Calls {
        let report = self.report();
        let row = named(&report["functions"], function);
        let (exact, least) =
            (row["calls"].as_u64().map(Calls::Exact), row["calls_at_least"].as_u64().map(Calls::AtLeast));
        exact.or(least).unwrap_or(Calls::Unknown)
    }

    /// How many notes hold these words.
    fn notes_with(&self, words: &str) -> usize {
        let report = self.report();
        report["warnings"].as_array().unwrap().iter().filter(|note| note.as_str().unwrap().contains(words)).count()
    }
}

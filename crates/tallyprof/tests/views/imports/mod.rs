//! Other profilers' files, each held to what its own tool makes of it.

mod callgrind;
mod estimates;
mod perf;
mod pprof;
mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tallyprof_import::Source;
use tallyprof_profile::Profile;
use tallyprof_testkit::{Scratch, Value};

/// By the names of functions.
type Figures = BTreeMap<String, f64>;

fn work(dir: &Scratch, flags: &[&str]) -> PathBuf {
    // We charge a PLT stub to its caller, where the other tools give it a row.
    dir.compile_text("gcc", "work.c", include_str!("work.c"), &[&["-g", "-O1", "-pthread", "-fno-plt"], flags].concat())
}

fn report(dir: &Scratch, arguments: &[&str]) -> Value {
    dir.tallyprof(&[&["report", "--json"], arguments].concat()).json()
}

/// One field of each function for which it is not 0, times `scale` and rounded. Namesakes add up.
fn figures(report: &Value, field: &str, scale: f64) -> Figures {
    let rows = report["functions"].as_array().unwrap().iter();
    summed(rows.map(|row| (row["name"].as_str().unwrap(), (row[field].as_f64().unwrap_or(0.0) * scale).round())))
}

fn summed<'a>(rows: impl Iterator<Item = (&'a str, f64)>) -> Figures {
    let mut sums = Figures::new();
    rows.filter(|row| row.1 != 0.0).for_each(|(name, figure)| *sums.entry(name.into()).or_default() += figure);
    sums
}

/// Tools prefer different aliases for the C library's functions, so those of `work.c` and the sum are compared.
#[track_caller]
fn assert_same_in_work(ours: &Figures, theirs: &Figures, what: &str) {
    let names = ["main", "spin", "light", "heavy", "deep", "odd", "even", "touch", "worker"];
    let of_work = |figures: &Figures| names.map(|name| (name, figures.get(name).copied()));
    assert_eq!(of_work(ours), of_work(theirs), "{what}");
    assert!(of_work(ours).iter().any(|(_, figure)| figure.is_some()), "{what}: {ours:?}");
}

fn has_warning(report: &Value, words: &str) -> bool {
    report["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}

fn fuzzed_source() -> Source<'static> {
    Source { path: Path::new("-"), executables: &[] }
}

/// Whatever a reader gives is refused by the loader, or else good for every analysis.
fn analyse<E>(outcome: Result<Profile, E>) {
    if let Some(profile) = outcome.ok().filter(|profile| profile.validate().is_ok()) {
        let mut view = tallyprof_analysis::select::everything(&profile);
        let own =
            tallyprof_analysis::flat::Flat::new(&view).functions.into_iter().map(|row| row.self_time.weight.max(0.0));
        let own: f64 = own.sum();
        tallyprof_analysis::estimated_stacks::add_estimated_stacks(&mut view);
        let in_stacks: f64 = view.samples().iter().map(|sample| sample.weight).sum();
        assert!((in_stacks - own).abs() <= 1e-6 * own, "{in_stacks} of {own}");
    }
}

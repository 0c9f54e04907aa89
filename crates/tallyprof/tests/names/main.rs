//! Names, lines and sources, from recording to report.

mod elsewhere;
mod inlining;
mod inspect;
mod lines;
mod names;
mod random_inlining;
mod sources;

use std::collections::BTreeMap;
use std::path::Path;
use tallyprof_profile::Profile;
use tallyprof_testkit::Scratch;

/// Records a program that succeeds.
fn record(scratch: &Scratch, options: &[&str], program: &Path) -> Profile {
    scratch.record(options, program, &[]).success();
    Profile::load(&scratch.join("tally.prof")).unwrap()
}

/// The count of each line of the files whose paths end in `file`.
fn line_counts(profile: &Profile, file: &str) -> BTreeMap<u32, u64> {
    let mut counts = BTreeMap::new();
    for row in profile.rows(|counts| &counts.lines) {
        if profile[row.source.file].path.as_path().ends_with(file) {
            *counts.entry(row.source.line).or_default() += row.count;
        }
    }
    counts
}

/// The number of the one line of `source` that ends in the comment `mark`.
fn line_marked(source: &str, mark: &str) -> u32 {
    let marked = (1..).zip(source.lines()).find(|(_, line)| line.ends_with(&format!("// {mark}")));
    marked.unwrap_or_else(|| panic!("no line is marked {mark}")).0
}

/// The calls of each function whose name has `part` in it, in order.
fn calls(profile: &Profile, part: &str) -> Vec<(String, u64)> {
    let rows = profile
        .counts
        .each()
        .flat_map(|(_, counts)| counts.functions)
        .map(|row| (profile[row.function].name.clone(), row.calls));
    let mut rows: Vec<_> = rows.filter(|(name, _)| name.contains(part)).collect();
    rows.sort();
    rows
}

fn warns(profile: &Profile, words: &str) -> bool {
    tallyprof_report::notes::of(profile).iter().any(|warning| warning.contains(words))
}

fn shell(scratch: &Scratch, script: &str) {
    scratch.run("sh", &["-ec", script]).success();
}

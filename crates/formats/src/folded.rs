//! Folded stacks: a line such as `main;parse;read 12` for each stack, or with two weights for before and after.

use crate::text::one_line;
use crate::whole_weights::Ticker;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_profile::{
    Frame, Function, FunctionId, MAX_STACK_DEPTH, MAX_WEIGHT, Metric, Note, Origin, Process, Profile, Run, Sample,
    StackInterner, Thread, Unit,
};

/// The metrics of stacks with two weights, as `difffolded.pl` writes them.
pub const COLUMNS: [&str; 2] = ["before", "after"];
const UNNAMED_FRAME: &str = "[unknown]";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("line {line} ends in `{found}`, not in a weight; folded stacks look like `main;parse;read 12.5`")]
    Weight { line: usize, found: String },
    #[error("line {line} has more than the limit of {MAX_STACK_DEPTH} frames")]
    TooDeep { line: usize },
    #[error("it has no stacks")]
    Empty,
}

/// Whether the start of a file looks like folded stacks. Up to half of its lines may be bad, so that they get named.
pub fn recognises(head: &str) -> bool {
    let lines: Vec<&str> = stack_lines(head).take(20).map(|(_, line)| line).collect();
    let good: Vec<&str> = lines.iter().copied().filter(|line| split_weight(line).is_ok()).collect();
    let has_stack = lines.iter().any(|line| line.contains(';'));
    !head.contains('\0') && !good.is_empty() && good.len() * if has_stack { 2 } else { 1 } >= lines.len()
}

/// A name may end in a number too, so there are two weights only if every line has them.
fn has_two_weights(text: &str) -> bool {
    stack_lines(text).all(|(_, line)| split_weight(line).and_then(|(rest, _)| split_weight(rest)).is_ok())
}

/// The two sides of stacks that had two weights.
pub fn before_and_after(profile: &Profile) -> Option<[Profile; 2]> {
    let side = |name: &str| {
        let samples = profile.metrics.iter().find(|metric| metric.name == name)?.samples.clone();
        let notes = profile.notes.iter().filter(|note| **note != Note::BeforeAndAfter).cloned().collect();
        Some(Profile { metrics: vec![Metric::sampled(Unit::Weight, samples)], notes, ..profile.clone() })
    };
    Some([side(COLUMNS[0])?, side(COLUMNS[1])?])
}

pub fn read(text: &str) -> Result<Profile, Error> {
    let mut profile = Profile {
        runs: vec![Run { origin: Origin::Folded, ..Run::default() }],
        processes: vec![Process::default()],
        threads: vec![Thread::default()],

        ..Profile::default()
    };
    let mut functions = FxHashMap::default();
    let mut interner = StackInterner::default();
    let (mut samples, mut earlier_samples) = (Vec::new(), Vec::new());
    let has_two_weights = has_two_weights(text);
    for (number, line) in stack_lines(text) {
        let (names, weight) = split_weight(line)
            .map_err(|found| Error::Weight { line: number, found: found.chars().take(40).collect() })?;
        let (names, earlier) = match split_weight(names) {
            Ok((names, earlier)) if has_two_weights => (names, Some(earlier)),
            _ => (names, None),
        };
        let mut stack = None;
        for (depth, name) in names.trim_end_matches(';').split(';').map(str::trim).enumerate() {
            if depth == MAX_STACK_DEPTH as usize {
                return Err(Error::TooDeep { line: number });
            }
            let name = if name.is_empty() { UNNAMED_FRAME } else { name };
            let function = *functions.entry(name).or_insert_with(|| {
                profile.functions.push(Function { name: name.into(), ..Function::default() });
                FunctionId::from_index(profile.functions.len() - 1)
            });
            stack = Some(interner.push(&mut profile, stack, Frame { function, ..Frame::default() }));
        }
        let sample = |weight| stack.map(|stack| Sample { stack, weight, ..Sample::default() });
        samples.extend(sample(weight));
        earlier_samples.extend(earlier.and_then(sample));
    }
    if samples.is_empty() {
        return Err(Error::Empty);
    }
    if has_two_weights {
        for (name, mut samples) in [(COLUMNS[1], samples), (COLUMNS[0], earlier_samples)] {
            // A weight of 0 stands for a stack that only the other side has.
            samples.retain(|sample| sample.weight > 0.0);
            profile.metrics.push(Metric { name: name.into(), ..Metric::sampled(Unit::Weight, samples) });
        }
        profile.notes.push(Note::BeforeAndAfter);
    } else {
        profile.metrics.push(Metric::sampled(Unit::Weight, samples));
    }
    Ok(profile)
}

/// Time is written as whole samples, which is what flame graph tools expect; other weights stay as they are.
pub fn write(profile: &Profile, measure: &Measure, out: &mut dyn Write) -> io::Result<()> {
    let tree = Tree::new(profile, &TreeOptions { no_fold: true, ..TreeOptions::default() });
    let mut ticker = Ticker::in_samples(measure);
    let mut line = String::new();
    let mut pending: Vec<(usize, usize)> = tree.roots.iter().rev().map(|&root| (root, 0)).collect();
    while let Some((index, prefix)) = pending.pop() {
        let node = &tree.nodes[index];
        line.truncate(prefix);
        line += &one_line(&profile[node.function].name).replace(';', ":");
        let weight = match measure.unit {
            Unit::Seconds => ticker.ticks(node.self_time.weight) as f64,
            _ => node.self_time.weight,
        };
        if weight > 0.0 {
            writeln!(out, "{line} {weight}")?;
        }
        line.push(';');
        pending.extend(node.children.iter().rev().map(|&child| (child, line.len())));
    }
    Ok(())
}

/// The lines that are neither blank nor comments, with their numbers.
fn stack_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files joined with `cat` have byte-order marks in the middle.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_end());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && *line != "#" && !line.starts_with("# "))
}

/// Splits a line into its frames and its weight, or gives the word that should have been a weight.
fn split_weight(line: &str) -> Result<(&str, f64), &str> {
    let (names, word) = line.rsplit_once([' ', '\t']).ok_or(line)?;
    let weight = word.parse().ok().filter(|weight| (0.0..=MAX_WEIGHT).contains(weight)).ok_or(word)?;
    Ok((names.trim_end(), weight))
}

//! Time and counts summed by line, file, module, thread or process.

use crate::flat::Flat;
use crate::measure::Amount;
use crate::system::Charges;
use crate::times;
use crate::walk::frame_of;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;
use tallyprof_profile::{
    Completeness, Count, Doubt, FileId, FunctionId, LineCount, ModuleId, ProcessId, Profile, SourceLine, ThreadId,
    is_system_source,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub time: Amount,
    /// How often a line ran; for the other groups, the calls of their functions.
    pub count: Count,
    /// Why the count of a line is only an estimate.
    pub doubt: Option<Doubt>,
    pub instructions: Count,
}

impl Cost {
    pub fn add(&mut self, other: &Self) {
        self.time += other.time;
        self.count.add_known(other.count);
        self.doubt = self.doubt.max(other.doubt);
        self.instructions.add_known(other.instructions);
    }

    /// Costliest first.
    pub fn compare(&self, other: &Self) -> std::cmp::Ordering {
        let counts = (other.instructions, other.count).cmp(&(self.instructions, self.count));
        other.time.weight.total_cmp(&self.time.weight).then(counts)
    }
}

/// A source line, or all the code of a function that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Line(SourceLine),
    Unplaced(FunctionId),
}

pub struct LineRow {
    pub place: Place,
    /// The function that was sampled there, or else one that holds the line's code.
    pub function: FunctionId,
    pub cost: Cost,
}

/// The lines that ran, costliest first. Time in the kernel goes to the user's line that asked for it.
pub fn by_line(profile: &Profile, flat: &Flat) -> Vec<LineRow> {
    let mut rows: FxHashMap<Place, LineRow> = FxHashMap::default();
    let mut add = |source: Option<SourceLine>, function, cost: Cost| {
        let place = source.map_or(Place::Unplaced(function), Place::Line);
        rows.entry(place).or_insert(LineRow { place, function, cost: Cost::default() }).cost.add(&cost);
    };
    let charges = Charges::new(profile);
    for sample in profile.samples() {
        let frame = frame_of(profile, charges.stack_of(sample));
        add(frame.source, frame.function, Cost { time: sample.into(), ..Cost::default() });
    }
    for times in times::without_samples(profile) {
        let cost = |time| Cost { time, ..Cost::default() };
        times.places.iter().for_each(|at| add(at.source, at.function, cost(times::amount(times, at.time))));
        let unplaced = times::self_times(times).filter(|(_, time)| times.places.is_empty() && time.weight != 0.0);
        unplaced.for_each(|(function, time)| add(None, function, cost(time)));
    }
    let completeness = Completeness::of(profile);
    let mut placed = vec![0; profile.functions.len()];
    for line in shown_lines(profile).filter(|line| line.count > 0 || line.instructions > 0) {
        placed[line.function.index()] += line.instructions;
        let [count, instructions] =
            [line.count, line.instructions].map(|seen| completeness.detailed_count(line.function, seen));
        add(Some(line.source), line.function, Cost { count, doubt: line.doubt, instructions, ..Cost::default() });
    }
    for row in &flat.functions {
        let rest = row.instructions.seen().saturating_sub(placed[row.function.index()]);
        if rest > 0 {
            let instructions = completeness.detailed_count(row.function, rest);
            add(None, row.function, Cost { instructions, ..Cost::default() });
        }
    }
    let mut rows: Vec<LineRow> = rows.into_values().collect();
    rows.sort_unstable_by(|a, b| a.cost.compare(&b.cost).then(a.place.cmp(&b.place)));
    rows
}

/// Hiding a function hides its own lines, but not those of the user's that were inlined into it.
fn shown_lines(profile: &Profile) -> impl Iterator<Item = &LineCount> {
    let is_users = |line: &LineCount| !is_system_source(profile[line.source.file].path.as_path());
    let is_systems = |line: &LineCount| profile[line.function].module.is_some_and(|module| profile[module].system);
    let lines = || profile.all_rows(|counts| &counts.lines);
    let shown = lines().filter(|line| profile.counts.shows(*line) || (is_users(line) && !is_systems(line)));
    let shown: FxHashSet<SourceLine> = shown.map(|line| line.source).collect();
    // A line that is shown has the counts of all its copies.
    lines().filter(move |line| shown.contains(&line.source))
}

/// `None` stands for the code that has no source file.
pub fn by_file(profile: &Profile, flat: &Flat) -> Vec<(Option<FileId>, Cost)> {
    let lines = by_line(profile, flat).into_iter().map(|row| {
        let source = match row.place {
            Place::Line(source) => Some(source),
            Place::Unplaced(function) => profile[function].source,
        };
        (source.map(|source| source.file), Cost { count: Count::Unknown, doubt: None, ..row.cost })
    });
    let calls = flat.functions.iter().filter(|row| row.has_own_calls(profile)).map(|row| {
        (profile[row.function].source.map(|source| source.file), Cost { count: row.calls, ..Cost::default() })
    });
    summed(lines.chain(calls))
}

/// `None` stands for the functions of inputs that name no module.
pub fn by_module(profile: &Profile, flat: &Flat) -> Vec<(Option<ModuleId>, Cost)> {
    summed(flat.functions.iter().map(|row| {
        let count = if row.has_own_calls(profile) { row.calls } else { Count::Unknown };
        (profile[row.function].module, Cost { time: row.self_time, count, doubt: None, instructions: row.instructions })
    }))
}

pub fn by_thread(profile: &Profile) -> Vec<(ThreadId, Cost)> {
    let samples = profile.samples().iter();
    summed(samples.map(|sample| (sample.thread, Cost { time: sample.into(), ..Cost::default() })))
}

pub fn by_process(profile: &Profile) -> Vec<(ProcessId, Cost)> {
    summed(process_costs(profile).map(|(process, _, cost)| (process, cost)))
}

/// What each process spent in each function, in pieces.
pub(crate) fn process_costs(profile: &Profile) -> impl Iterator<Item = (ProcessId, FunctionId, Cost)> {
    let charges = Charges::new(profile);
    let times = profile.samples().iter().map(move |sample| {
        let function = frame_of(profile, charges.stack_of(sample)).function;
        (profile[sample.thread].process, function, Cost { time: sample.into(), ..Cost::default() })
    });
    let completeness = Completeness::of(profile);
    let counts = profile.rows_by_process(|counts| &counts.functions).flat_map(move |(process, rows)| {
        let is_whole = completeness.covers_process(process);
        rows.map(move |row| {
            let instructions = row.instructions.map(|seen| Count::new(seen, is_whole)).unwrap_or_default();
            let cost = Cost { count: Count::new(row.calls, is_whole), instructions, ..Cost::default() };
            (process, row.function, cost)
        })
    });
    let without_stacks = times::without_samples(profile).flat_map(|of| {
        times::self_times(of).map(|(function, time)| (of.process, function, Cost { time, ..Cost::default() }))
    });
    times.chain(without_stacks).chain(counts)
}

fn summed<K: Copy + Ord + Hash>(costs: impl Iterator<Item = (K, Cost)>) -> Vec<(K, Cost)> {
    let mut sums: FxHashMap<K, Cost> = FxHashMap::default();
    costs.for_each(|(key, cost)| sums.entry(key).or_default().add(&cost));
    let mut rows: Vec<_> = sums.into_iter().collect();
    rows.sort_unstable_by(|a, b| a.1.compare(&b.1).then(a.0.cmp(&b.0)));
    rows
}

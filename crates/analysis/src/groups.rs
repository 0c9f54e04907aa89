//! Time and counts summed by line, file, module, thread or process.

use crate::flat::Flat;
use crate::measure::{Amount, add_known};
use crate::system::Charges;
use crate::times;
use crate::walk::frame_of;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use tallyprof_profile::{FileId, FunctionId, ModuleId, ProcessId, Profile, SourceLine, ThreadId};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub time: Amount,
    /// How often a line ran; for the other groups, the calls of their functions.
    pub count: Option<u64>,
    pub instructions: Option<u64>,
}

impl Cost {
    pub fn add(&mut self, other: &Self) {
        self.time += other.time;
        add_known(&mut self.count, other.count);
        add_known(&mut self.instructions, other.instructions);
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
    for sample in profile.samples.iter().flatten() {
        let frame = frame_of(profile, charges.stack_of(sample));
        add(frame.source, frame.function, Cost { time: sample.into(), ..Cost::default() });
    }
    for times in times::without_samples(profile) {
        let cost = |time| Cost { time, ..Cost::default() };
        times.places.iter().for_each(|at| add(at.source, at.function, cost(times::amount(times, at.time))));
        let unplaced = times::self_times(times).filter(|(_, time)| times.places.is_empty() && time.weight != 0.0);
        unplaced.for_each(|(function, time)| add(None, function, cost(time)));
    }
    let mut placed = vec![0; profile.functions.len()];
    for line in profile.rows(|counts| &counts.lines).filter(|line| line.count > 0 || line.instructions > 0) {
        placed[line.function.index()] += line.instructions;
        let cost = Cost { count: Some(line.count), instructions: Some(line.instructions), ..Cost::default() };
        add(Some(line.source), line.function, cost);
    }
    for row in &flat.functions {
        let rest = row.instructions.unwrap_or(0).saturating_sub(placed[row.function.index()]);
        if rest > 0 {
            add(None, row.function, Cost { instructions: Some(rest), ..Cost::default() });
        }
    }
    let mut rows: Vec<LineRow> = rows.into_values().collect();
    rows.sort_unstable_by(|a, b| a.cost.compare(&b.cost).then(a.place.cmp(&b.place)));
    rows
}

/// `None` stands for the code that has no source file.
pub fn by_file(profile: &Profile, flat: &Flat) -> Vec<(Option<FileId>, Cost)> {
    let lines = by_line(profile, flat).into_iter().map(|row| {
        let source = match row.place {
            Place::Line(source) => Some(source),
            Place::Unplaced(function) => profile[function].source,
        };
        (source.map(|source| source.file), Cost { count: None, ..row.cost })
    });
    let calls = flat.functions.iter().filter(|row| row.calls.is_some()).map(|row| {
        (profile[row.function].source.map(|source| source.file), Cost { count: row.calls, ..Cost::default() })
    });
    summed(lines.chain(calls))
}

/// `None` stands for the functions of inputs that name no module.
pub fn by_module(profile: &Profile, flat: &Flat) -> Vec<(Option<ModuleId>, Cost)> {
    summed(flat.functions.iter().map(|row| {
        (profile[row.function].module, Cost { time: row.self_time, count: row.calls, instructions: row.instructions })
    }))
}

pub fn by_thread(profile: &Profile) -> Vec<(ThreadId, Cost)> {
    let samples = profile.samples.iter().flatten();
    summed(samples.map(|sample| (sample.thread, Cost { time: sample.into(), ..Cost::default() })))
}

pub fn by_process(profile: &Profile) -> Vec<(ProcessId, Cost)> {
    summed(process_costs(profile).map(|(process, _, cost)| (process, cost)))
}

/// What each process spent in each function, in pieces.
pub(crate) fn process_costs(profile: &Profile) -> impl Iterator<Item = (ProcessId, FunctionId, Cost)> {
    let charges = Charges::new(profile);
    let times = profile.samples.iter().flatten().map(move |sample| {
        let function = frame_of(profile, charges.stack_of(sample)).function;
        (profile[sample.thread].process, function, Cost { time: sample.into(), ..Cost::default() })
    });
    let counts = profile.counts.iter().flat_map(|counts| {
        counts.functions.iter().map(|row| {
            let cost = Cost { count: Some(row.calls), instructions: row.instructions, ..Cost::default() };
            (counts.process, row.function, cost)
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

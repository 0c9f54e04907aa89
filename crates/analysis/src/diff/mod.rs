//! What changed between two profiles, with functions paired by name so that they may come from different builds.

mod fate;
mod gate;
mod pairing;
mod uncounted;

pub use fate::{Build, Fate};
pub use gate::{Excess, Gate, Obstacle, Verdict};
pub use pairing::{is_part, source_name};
pub use uncounted::{Growth, Unchecked};

use crate::flat::{Flat, FunctionRow};
use crate::measure::{Amount, Measure};
use crate::select::fold_inlined;
use pairing::Pair;
use std::collections::BTreeSet;
use tallyprof_profile::{Completeness, Count, Counting, Doubt, FunctionId, Profile, Unit};

/// A change of time counts as real from this many standard errors on. Many functions are compared at once.
const NOISE_SIGMAS: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub calls: Count,
    pub instructions: Count,
    /// Self time, with inlined code and system time.
    pub time: Amount,
    /// Of inlined copies. In a comparison of the source's functions, `calls` includes them.
    pub entries: Count,
    pub doubt: Option<Doubt>,
}

/// The fate is that in the profile where the function did not run.
#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Both,
    Appeared(Fate),
    Vanished(Fate),
}

/// Each pair is old, then new.
#[derive(Clone, Debug)]
pub struct Change {
    pub name: String,
    /// The rows of the profiles that it stands for: a function and the compiler's clones of it.
    pub functions: [Vec<FunctionId>; 2],
    pub presence: Presence,
    /// Where it ran on both sides and is only inlined on one: that side, and a function that holds it there.
    pub inlined_into: Option<(usize, String)>,
    /// Over all the runs of a profile.
    pub sums: [Figures; 2],
    /// What is compared: the sums or, where the profiles have different numbers of runs, the means.
    pub figures: [Figures; 2],
    /// `None` where the time did not change, or the number of samples is not known.
    pub time_is_noise: Option<bool>,
}

pub struct Diff {
    /// `None` where the times cannot be compared.
    pub unit: Option<Unit>,
    pub runs: [usize; 2],
    pub whole: Change,
    /// The largest first.
    pub changes: Vec<Change>,
    pub caveats: Vec<Caveat>,
}

/// What makes the two profiles unlike. A `side` is 0 for the old one and 1 for the new.
#[derive(Clone, Debug, PartialEq)]
pub enum Caveat {
    UnlikeUnits,
    UnlikeClocks,
    OneWithoutTimes,
    /// Timed calls give no time to the functions that were not timed.
    TimedAndSampled,
    /// A module or a function that only the other side counted.
    CountedLess {
        side: usize,
        name: String,
    },
    LowerBounds {
        side: usize,
    },
    UnlikeEndings([Option<i32>; 2]),
}

impl Figures {
    fn mean(self, runs: usize) -> Self {
        let runs = runs.max(1) as u64;
        let mean = |count: Count| match count {
            Count::Exact(sum) => Count::Exact(sum / runs + u64::from(sum % runs * 2 >= runs)),
            _ => Count::at_least(count.seen() / runs),
        };
        let time = Amount { weight: self.time.weight / runs as f64, doubt: self.time.doubt / runs as f64, ..self.time };
        Self {
            calls: mean(self.calls),
            instructions: mean(self.instructions),
            entries: mean(self.entries),
            time,
            ..self
        }
    }
}

impl Change {
    pub fn time_delta(&self) -> f64 {
        self.figures[1].time.weight - self.figures[0].time.weight
    }

    /// Whether anything changed.
    pub fn is_any(&self) -> bool {
        let counts = self.calls_delta().max(self.instructions_delta());
        counts > 0 || self.time_delta() != 0.0 || self.presence != Presence::Both || self.inlined_into.is_some()
    }

    /// In the calls or, where neither is exact, in their lower bounds.
    fn calls_delta(&self) -> u64 {
        let [old, new] = self.figures.map(|figures| figures.calls);
        if old.exact().is_some() == new.exact().is_some() { old.seen().abs_diff(new.seen()) } else { 0 }
    }

    /// `None` unless both are exact.
    pub fn exact_instructions(&self) -> Option<(u64, u64)> {
        self.figures[0].instructions.exact().zip(self.figures[1].instructions.exact())
    }

    fn instructions_delta(&self) -> u64 {
        self.exact_instructions().map_or(0, |(old, new)| old.abs_diff(new))
    }
}

/// One of the two profiles.
pub struct Side {
    pub profile: Profile,
    pub build: Build,
    /// Of the machine code, with inlined functions charged to their holders.
    flat: Flat,
    /// Of the functions of the source, where that was asked for.
    source: Option<Flat>,
    /// How far the user's own code was counted.
    counting: Counting,
    /// Whether counting covered all of the run.
    is_whole: bool,
    /// By [`source_name`]: the functions of counted modules that were left uncounted, whether they ran or not.
    untouched: BTreeSet<String>,
}

impl Side {
    /// `build` holds what the binaries say; what the stacks say is added here.
    pub fn new(mut profile: Profile, mut build: Build) -> Self {
        build.note_recorded_inlining(&profile);
        fold_inlined(&mut profile);
        let flat = Flat::new(&profile);
        let counting = if flat.instructions.is_known() {
            Counting::Lines
        } else if flat.functions.iter().any(|row| row.calls.is_known()) {
            Counting::Calls
        } else {
            Counting::None
        };
        let untouched = profile.functions.iter().filter(|function| function.uncounted.is_some());
        let untouched = untouched.map(|function| source_name(&function.name).into()).collect();
        Self {
            flat,
            source: None,
            counting,
            untouched,
            is_whole: Completeness::of(&profile).is_whole_in_detail(),
            profile,
            build,
        }
    }

    /// For [`Diff::of_source`].
    pub fn with_source(profile: Profile, build: Build, separate_copies: bool) -> Self {
        let source = Flat::of_source(&profile, separate_copies);
        Self { source: Some(source), ..Self::new(profile, build) }
    }

    /// Whether a function that was inlined has counts of its own.
    fn counts_copies(&self) -> bool {
        let has_lines = || self.profile.all_rows(|counts| &counts.lines).next().is_some();
        !self.profile.copies.is_empty() || (has_lines() && self.build.inlined_into.is_empty())
    }

    fn runs(&self) -> f64 {
        self.profile.runs.len().max(1) as f64
    }
}

impl Diff {
    /// Of the machine code, in which inlined code counts for its holder.
    pub fn new(sides: [&Side; 2]) -> Self {
        Self::of(sides, sides.map(|side| &side.flat))
    }

    /// Of the functions of the source, whether inlined or called, where both sides know them.
    pub fn of_source(sides: [&Side; 2]) -> Self {
        Self::of(sides, source_flats(sides).unwrap_or(sides.map(|side| &side.flat)))
    }

    /// Every function of the source, whether it changed or not; none unless both sides know them.
    pub fn source_functions(sides: [&Side; 2]) -> Vec<Change> {
        let measures = comparable_measures(sides).ok().flatten();
        source_flats(sides).map(|flats| all_changes(sides, flats, measures)).unwrap_or_default()
    }

    fn of(sides: [&Side; 2], flats: [&Flat; 2]) -> Self {
        let mut caveats = Vec::new();
        let measures = comparable_measures(sides).unwrap_or_else(|caveat| {
            caveats.push(caveat);
            None
        });
        caveats.extend(unlike_counts(sides));
        let mut whole = change(sides, measures, &Pair::default(), Presence::Both, sides.map(whole_figures));
        for caveat in &caveats {
            // Beside the other side's total, this one is only a lower bound.
            if let Caveat::CountedLess { side, .. } = *caveat {
                let Figures { calls, instructions, .. } = &mut whole.figures[side];
                (*calls, *instructions) = (Count::at_least(calls.seen()), Count::at_least(instructions.seen()));
            }
        }
        let mut changes = all_changes(sides, flats, measures);
        changes.retain(Change::is_any);
        sort(&mut changes, &whole);
        if measures.is_some_and(|measures| measures[0].unit.is_of_heap()) {
            changes.sort_by(|a, b| b.time_delta().abs().total_cmp(&a.time_delta().abs()));
        }
        let (unit, runs) = (measures.map(|measures| measures[0].unit), sides.map(|side| side.profile.runs.len()));
        Self { unit, runs, whole, changes, caveats }
    }

    /// Whether the figures are means rather than sums.
    pub fn is_per_run(&self) -> bool {
        self.runs[0] != self.runs[1]
    }
}

fn source_flats(sides: [&Side; 2]) -> Option<[&Flat; 2]> {
    let [old, new] = sides.map(|side| side.source.as_ref().filter(|_| side.counts_copies()));
    Some([old?, new?])
}

/// Every function of either side, whether it changed or not.
fn all_changes(sides: [&Side; 2], flats: [&Flat; 2], measures: Option<[Measure; 2]>) -> Vec<Change> {
    let pairs = pairing::pair(sides, flats);
    let judges = [fate::Judge::new(sides, &pairs, 0), fate::Judge::new(sides, &pairs, 1)];
    let changes = pairs.iter().enumerate().map(|(index, pair)| {
        let (presence, sums) = compare(sides, pair, |absent_from| judges[absent_from].fate(index));
        change(sides, measures, pair, presence, sums)
    });
    changes.collect()
}

fn change(
    sides: [&Side; 2],
    measures: Option<[Measure; 2]>,
    pair: &Pair,
    presence: Presence,
    sums: [Figures; 2],
) -> Change {
    let runs = sides.map(|side| side.profile.runs.len());
    let divisors = if runs[0] == runs[1] { [1, 1] } else { runs };
    let mut figures = [0, 1].map(|at| sums[at].mean(divisors[at]));
    for figures in &mut figures {
        if measures.is_none() {
            figures.time = Amount::default();
        }
        // A lower bound cannot be set against calls that nobody counted.
        if sides.iter().any(|side| side.counting == Counting::None) && figures.calls.exact().is_none() {
            figures.calls = Count::Unknown;
        }
    }
    let time_is_noise = measures.and_then(|measures| {
        let wholes =
            [0, 1].map(|at| Figures { time: measures[at].whole, ..Figures::default() }.mean(divisors[at]).time);
        is_noise(figures.map(|figures| figures.time), wholes)
    });
    let functions = [0, 1].map(|at| pair.rows[at].iter().map(|row| row.function).collect());
    let is_inlined = |at: usize| pair.rows[at].iter().all(|row| row.inlined);
    let inlined_into = (0..2).find(|&at| is_inlined(at) && !is_inlined(1 - at)).and_then(|at| {
        let name = source_name(&sides[at].profile[pair.rows[at].first()?.function].name);
        Some((at, sides[at].build.inlined_into.get(name)?.clone()))
    });
    Change { name: pair.name.clone(), functions, presence, inlined_into, sums, figures, time_is_noise }
}

fn comparable_measures(sides: [&Side; 2]) -> Result<Option<[Measure; 2]>, Caveat> {
    let is_timed = |side: &Side| crate::times::timed_functions(&side.profile).is_some();
    match sides.map(|side| side.flat.measure.map(|measure| (measure, side.profile.clock()))) {
        [None, None] => Ok(None),
        [Some((old, _)), Some((new, _))] if old.unit != new.unit => Err(Caveat::UnlikeUnits),
        [Some(_), Some(_)] if !sides[0].profile.measures_as(&sides[1].profile) => Err(Caveat::UnlikeUnits),
        [Some((_, Some(old))), Some((_, Some(new)))] if old != new => Err(Caveat::UnlikeClocks),
        [Some(_), Some(_)] if is_timed(sides[0]) != is_timed(sides[1]) => Err(Caveat::TimedAndSampled),
        [Some((old, _)), Some((new, _))] => Ok(Some([old, new])),
        _ => Err(Caveat::OneWithoutTimes),
    }
}

fn unlike_counts(sides: [&Side; 2]) -> Vec<Caveat> {
    let mut caveats = Vec::from_iter(gate::unlike_endings(sides.map(|side| &side.profile)).map(Caveat::UnlikeEndings));
    caveats.extend((0..2).filter(|&side| !sides[side].is_whole).map(|side| Caveat::LowerBounds { side }));
    if sides.iter().all(|side| side.counting == Counting::Lines) {
        let lesser = (0..2).filter_map(|side| Some((side, gate::counted_less(sides[side], sides[1 - side])?.0)));
        caveats.extend(lesser.map(|(side, name)| Caveat::CountedLess { side, name }));
    }
    caveats
}

/// The calls of all the counted functions. `is_whole` says that counting covered all of the run.
pub fn all_calls(flat: &Flat, is_whole: bool) -> Count {
    let mut calls = Count::Unknown;
    // In a whole profile, a lower bound is that of a function which is not counted.
    for row in flat.functions.iter().filter(|row| !is_whole || row.calls.exact().is_some()) {
        calls.add_known(Count::new(row.calls.seen(), is_whole));
    }
    calls
}

/// Of all the counted code.
fn whole_figures(side: &Side) -> Figures {
    let time = side.flat.measure.map(|measure| measure.whole).unwrap_or_default();
    Figures {
        calls: all_calls(&side.flat, side.is_whole),
        instructions: side.flat.instructions,
        time,
        ..Figures::default()
    }
}

fn compare(sides: [&Side; 2], pair: &Pair, fate: impl Fn(usize) -> Fate) -> (Presence, [Figures; 2]) {
    let mut figures = [0, 1].map(|at| summed(sides[at], &pair.rows[at]));
    let Some(absent) = pair.rows.iter().position(Vec::is_empty) else { return (Presence::Both, figures) };
    let (present, side) = (figures[1 - absent], sides[absent]);
    let has_counts = present.calls.exact().is_some() && side.counting >= Counting::Calls;
    // Neither a lack of samples nor a lack of counts in a part of the run shows that a function did not run.
    if !side.is_whole || (!has_counts && (present.time.samples > 0 || present.time.weight == 0.0)) {
        return (Presence::Both, figures);
    }
    let function = &sides[1 - absent].profile[pair.rows[1 - absent][0].function];
    let module_name = function.module.map(|module| sides[1 - absent].profile[module].path.base_name());
    let namesake = side.profile.modules.iter().find(|module| Some(module.path.base_name()) == module_name);
    let counting = namesake.map_or(side.counting, |module| module.counting.min(side.counting));
    if has_counts && (counting == Counting::None || side.untouched.contains(source_name(&function.name))) {
        return (Presence::Both, figures);
    }
    let zero = |count: Count, level| {
        if count.exact().is_some() && counting >= level { Count::Exact(0) } else { Count::Unknown }
    };
    figures[absent].calls = zero(present.calls, Counting::Calls);
    figures[absent].instructions = zero(present.instructions, Counting::Lines);
    (if absent == 0 { Presence::Appeared(fate(absent)) } else { Presence::Vanished(fate(absent)) }, figures)
}

fn summed(side: &Side, rows: &[&FunctionRow]) -> Figures {
    let is_whole = |row: &&&FunctionRow| !is_part(&side.profile[row.function].name);
    let called = rows.iter().filter(|row| is_whole(row) || !rows.iter().any(|row| is_whole(&row)));
    let mut time = Amount::default();
    rows.iter().for_each(|row| time += row.own_time());
    let mut entries = Count::Unknown;
    rows.iter().for_each(|row| entries.add_known(row.entries));
    Figures {
        entries,
        doubt: rows.iter().filter_map(|row| row.doubt).max(),
        calls: called.map(|row| row.calls).reduce(|a, b| a + b).unwrap_or_default(),
        instructions: rows.iter().map(|row| row.instructions).reduce(|a, b| a + b).unwrap_or_default(),
        time,
    }
}

/// Samples arrive as a Poisson process, so the variance of a count is the count. One more allows for having none.
fn is_noise(times: [Amount; 2], wholes: [Amount; 2]) -> Option<bool> {
    let periods = wholes.map(|whole| Some(whole.weight / whole.samples as f64).filter(|period| period.is_normal()));
    let delta = times[1].weight - times[0].weight;
    if delta == 0.0 || wholes.iter().any(|whole| whole.samples == 0 && whole.weight != 0.0) {
        return None;
    }
    let usual = periods[0].or(periods[1])?;
    let variance = |at: usize| (times[at].samples as f64 + 1.0) * periods[at].unwrap_or(usual).powi(2);
    Some(delta.abs() <= NOISE_SIGMAS * (variance(0) + variance(1)).sqrt())
}

/// By the share of the whole that changed, in instructions or in time that is not noise.
fn sort(changes: &mut [Change], whole: &Change) {
    let [old, new] = whole.figures;
    let all_instructions = old.instructions.seen().max(new.instructions.seen()).max(1) as f64;
    let all_time = old.time.weight.max(new.time.weight).max(f64::MIN_POSITIVE);
    let size = |change: &Change| {
        let time = change.time_delta().abs() / all_time;
        let instructions = change.instructions_delta() as f64 / all_instructions;
        let real_time = if change.time_is_noise == Some(true) { 0.0 } else { time };
        [instructions.max(real_time), change.calls_delta() as f64, time]
    };
    changes.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
}

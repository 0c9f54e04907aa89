//! What changed between two profiles, with functions paired by name so that they may come from different builds.

mod fate;
mod pairing;

pub use fate::{Build, Fate};
pub use pairing::source_name;

use crate::flat::{Flat, FunctionRow};
use crate::measure::{Amount, Measure, add_known};
use crate::select::fold_inlined;
use pairing::Pair;
use std::collections::BTreeSet;
use tallyprof_profile::{Counting, Profile, Unit};

/// A change of time counts as real from this many standard errors on. Many functions are compared at once.
const NOISE_SIGMAS: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub calls: Option<u64>,
    /// The calls that counted code made: a lower bound where `calls` is unknown.
    pub calls_seen: u64,
    pub instructions: Option<u64>,
    /// Self time, with inlined code and system time.
    pub time: Amount,
}

/// The fate is that in the profile where the function did not run.
#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Both,
    Appeared(Fate),
    Vanished(Fate),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub name: String,
    pub presence: Presence,
    /// Old, then new.
    pub figures: [Figures; 2],
    /// `None` where the time did not change, or the number of samples is not known.
    pub time_is_noise: Option<bool>,
}

pub struct Diff {
    /// `None` where the times cannot be compared.
    pub unit: Option<Unit>,
    pub whole: Change,
    /// The largest first.
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

impl Change {
    pub fn time_delta(&self) -> f64 {
        self.figures[1].time.weight - self.figures[0].time.weight
    }

    /// In the calls or, where those are unknown, in their lower bounds.
    fn calls_delta(&self) -> u64 {
        let [old, new] = self.figures;
        if old.calls.or(new.calls).is_some() {
            self.delta(|figures| figures.calls)
        } else {
            old.calls_seen.abs_diff(new.calls_seen)
        }
    }

    fn delta(&self, count: fn(&Figures) -> Option<u64>) -> u64 {
        count(&self.figures[0]).zip(count(&self.figures[1])).map_or(0, |(old, new)| old.abs_diff(new))
    }
}

/// One of the two profiles.
pub struct Side {
    pub profile: Profile,
    pub build: Build,
    flat: Flat,
}

impl Side {
    /// `build` holds what the binaries say; what the stacks say is added here.
    pub fn new(mut profile: Profile, mut build: Build) -> Self {
        build.note_sampled_inlining(&profile);
        fold_inlined(&mut profile);
        Self { flat: Flat::new(&profile), profile, build }
    }

    /// How far the user's own code was counted.
    fn counting(&self) -> Counting {
        match self.flat.instructions.exact() {
            Some(_) => Counting::Lines,
            None if self.flat.functions.iter().any(|row| row.calls.exact().is_some()) => Counting::Calls,
            None => Counting::None,
        }
    }
}

impl Diff {
    pub fn new(sides: [&Side; 2]) -> Self {
        let mut warnings = Vec::new();
        let measures = comparable_measures(sides, &mut warnings);
        warn_of_unlike_counts(sides, &mut warnings);
        let change = |name, presence, mut figures: [Figures; 2]| {
            if measures.is_none() {
                figures.iter_mut().for_each(|figures| figures.time = Amount::default());
            }
            if sides.iter().any(|side| side.counting() == Counting::None) {
                figures.iter_mut().for_each(|figures| figures.calls_seen = 0);
            }
            let time_is_noise = measures.and_then(|measures| is_noise(figures.map(|figures| figures.time), measures));
            Change { name, presence, figures, time_is_noise }
        };
        let whole = change(String::new(), Presence::Both, sides.map(whole_figures));
        let pairs = pairing::pair(sides);
        let judges = [fate::Judge::new(sides, &pairs, 0), fate::Judge::new(sides, &pairs, 1)];
        let mut changes = Vec::new();
        for (index, pair) in pairs.iter().enumerate() {
            let (presence, figures) = compare(sides, pair, |absent_from| judges[absent_from].fate(index));
            changes.push(change(pair.name.clone(), presence, figures));
        }
        changes.retain(|change| {
            let counts = change.calls_delta().max(change.delta(|figures| figures.instructions));
            counts > 0 || change.time_delta() != 0.0 || change.presence != Presence::Both
        });
        sort(&mut changes, &whole);
        if measures.is_some_and(|measures| measures[0].unit.is_of_heap()) {
            changes.sort_by(|a, b| b.time_delta().abs().total_cmp(&a.time_delta().abs()));
        }
        Self { unit: measures.map(|measures| measures[0].unit), whole, changes, warnings }
    }
}

fn comparable_measures(sides: [&Side; 2], warnings: &mut Vec<String>) -> Option<[Measure; 2]> {
    let [old, new] = sides.map(|side| side.flat.measure.map(|measure| (measure, side.profile.clock())));
    let reason = match (old, new) {
        (None, None) => return None,
        (Some((old, _)), Some((new, _))) if old.unit != new.unit => "their units differ",
        (Some((_, Some(old))), Some((_, Some(new)))) if old != new => "their clocks differ",
        (Some((old, _)), Some((new, _))) => return Some([old, new]),
        _ => "only one profile has any",
    };
    warnings.push(format!("Times are not compared, because {reason}."));
    None
}

fn warn_of_unlike_counts(sides: [&Side; 2], warnings: &mut Vec<String>) {
    let [old, new] = sides.map(|side| side.profile.runs.len());
    if old != new {
        warnings.push(format!("The profiles sum different numbers of runs: {old} and {new}."));
    }
    let [old, new] = sides.map(|side| {
        let modules = side.profile.modules.iter();
        modules.map(|module| (module.path.base_name(), module.counting)).collect::<BTreeSet<_>>()
    });
    for (name, _) in old.difference(&new).filter(|(name, _)| new.iter().any(|other| other.0 == *name)) {
        warnings.push(format!("{name} was counted in different detail in the two, so the totals are not alike."));
    }
}

fn whole_figures(side: &Side) -> Figures {
    let mut calls = None;
    side.flat.functions.iter().for_each(|row| add_known(&mut calls, row.calls.exact()));
    let time = side.flat.measure.map(|measure| measure.whole).unwrap_or_default();
    Figures { calls, calls_seen: 0, instructions: side.flat.instructions.exact(), time }
}

fn compare(sides: [&Side; 2], pair: &Pair, fate: impl Fn(usize) -> Fate) -> (Presence, [Figures; 2]) {
    let mut figures = [0, 1].map(|at| summed(sides[at], &pair.rows[at]));
    let Some(absent) = pair.rows.iter().position(Vec::is_empty) else { return (Presence::Both, figures) };
    let (present, side) = (figures[1 - absent], sides[absent]);
    let has_counts = present.calls.is_some() && side.counting() >= Counting::Calls;
    // That no sample fell on a function does not show that it did not run.
    if !has_counts && (present.time.samples > 0 || present.time.weight == 0.0) {
        return (Presence::Both, figures);
    }
    let module = sides[1 - absent].profile[pair.rows[1 - absent][0].function].module;
    let module_name = module.map(|module| sides[1 - absent].profile[module].path.base_name());
    let namesake = side.profile.modules.iter().find(|module| Some(module.path.base_name()) == module_name);
    let counting = namesake.map_or(side.counting(), |module| module.counting.min(side.counting()));
    if has_counts && counting == Counting::None {
        return (Presence::Both, figures);
    }
    figures[absent].calls = present.calls.filter(|_| counting >= Counting::Calls).map(|_| 0);
    figures[absent].instructions = present.instructions.filter(|_| counting == Counting::Lines).map(|_| 0);
    (if absent == 0 { Presence::Appeared(fate(absent)) } else { Presence::Vanished(fate(absent)) }, figures)
}

fn summed(side: &Side, rows: &[&FunctionRow]) -> Figures {
    let mut figures = Figures::default();
    // A part that gcc split off is called by the rest of its function.
    let is_part = |row: &FunctionRow| side.profile[row.function].name.contains(".part.");
    let has_whole = rows.iter().any(|row| !is_part(row));
    for row in rows {
        add_known(&mut figures.calls, row.calls.exact().filter(|_| !(has_whole && is_part(row))));
        add_known(&mut figures.instructions, row.instructions.exact());
        figures.calls_seen += row.calls_seen;
        figures.time += row.own_time();
    }
    figures
}

/// Samples arrive as a Poisson process, so the variance of a count is the count. One more allows for having none.
fn is_noise(times: [Amount; 2], measures: [Measure; 2]) -> Option<bool> {
    let period =
        |measure: &Measure| Some(measure.whole.weight / measure.whole.samples as f64).filter(|p| p.is_normal());
    let periods = [period(&measures[0]), period(&measures[1])];
    let unsampled = |measure: &Measure| measure.whole.samples == 0 && measure.whole.weight != 0.0;
    let delta = times[1].weight - times[0].weight;
    if delta == 0.0 || measures.iter().any(unsampled) {
        return None;
    }
    let usual = periods[0].or(periods[1])?;
    let variance = |at: usize| (times[at].samples as f64 + 1.0) * periods[at].unwrap_or(usual).powi(2);
    Some(delta.abs() <= NOISE_SIGMAS * (variance(0) + variance(1)).sqrt())
}

/// By the share of the whole that changed, in instructions or in time that is not noise.
fn sort(changes: &mut [Change], whole: &Change) {
    let [old, new] = whole.figures;
    let all_instructions = old.instructions.max(new.instructions).unwrap_or(0).max(1) as f64;
    let all_time = old.time.weight.max(new.time.weight).max(f64::MIN_POSITIVE);
    let size = |change: &Change| {
        let time = change.time_delta().abs() / all_time;
        let instructions = change.delta(|figures| figures.instructions) as f64 / all_instructions;
        let real_time = if change.time_is_noise == Some(true) { 0.0 } else { time };
        [instructions.max(real_time), change.calls_delta() as f64, time]
    };
    changes.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
}

//! The verdict of `diff --fail-above`: whether the new profile did more work for each run than the old.
//!
//! Counted code is held to the limit exactly. For code that was not counted there are only samples, which
//! [`super::uncounted`] judges. Where the two profiles did not measure the same thing, there is no verdict.

use super::uncounted::{self, Growth, Unchecked};
use super::{Change, Fate, Figures, Presence, Side, source_name};
use crate::lookup::{LookupError, find_function};
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_profile::{Counting, FunctionId, Module, Note, Profile, Run, Unit};

/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV and SIGSYS. A server may well end by SIGTERM or SIGINT.
const CRASH_SIGNALS: [i32; 8] = [4, 5, 6, 7, 8, 9, 11, 31];

pub struct Gate<'a> {
    /// In percent.
    pub limit: f64,
    /// Those that are held to the limit on their own too.
    pub functions: &'a [String],
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// Empty where the new profile is no worse.
    pub excesses: Vec<Excess>,
    pub unchecked: Option<Unchecked>,
}

#[derive(Debug)]
pub enum Excess {
    /// Of instructions, or of the heap's `unit`, for each run. `function` is `None` for the total.
    Count { function: Option<String>, unit: Option<Unit>, values: [f64; 2] },
    /// `caller` is a function that is held to the limit on its own.
    Time { caller: Option<String>, growth: Growth },
}

/// Why there is no verdict. A `side` is 0 for the old profile and 1 for the new.
#[derive(Debug)]
pub enum Obstacle {
    Crashed {
        side: usize,
        signal: i32,
    },
    /// A process that the program started, and that did not crash on the other side.
    ChildCrashed {
        side: usize,
        process: String,
        status: i32,
    },
    /// A status is `None` for a run that had not ended.
    UnlikeEndings([Option<i32>; 2]),
    UnlikeCommands,
    BeganLate {
        side: usize,
    },
    NoInstructions {
        side: usize,
    },
    LowerBounds {
        side: usize,
    },
    CountedLess {
        side: usize,
        name: String,
        reason: Option<String>,
    },
    NoSamples {
        side: usize,
    },
    UnlikeClocks,
    UnlikeMetrics,
    Lookup(LookupError),
    /// A function that is held to the limit has no machine code of its own.
    NotSeparate {
        side: usize,
        function: String,
    },
}

impl Gate<'_> {
    pub fn judge(&self, sides: [&Side; 2]) -> Result<Verdict, Obstacle> {
        let profiles = sides.map(|side| &side.profile);
        let is_counted =
            crate::times::bases(profiles[1]).is_some_and(|(basis, _)| basis == tallyprof_profile::WeightBasis::Counted);
        let unit = sides[1].flat.measure.map(|measure| measure.unit).filter(|unit| unit.is_of_heap() || is_counted);
        check_runs(profiles)?;
        if unit.is_some() && (sides[0].flat.measure.is_none() || !profiles[0].measures_as(profiles[1])) {
            return Err(Obstacle::UnlikeMetrics);
        }
        if unit.is_none() {
            check_counting(sides)?
        } else {
            check_heaps(profiles)?
        }
        let mut verdict = Verdict::default();
        let whole = sides.map(super::whole_figures);
        verdict.excesses.extend(self.excess(sides, None, unit, whole));
        let mut held = Vec::new();
        for query in self.functions {
            for change in changes_of(sides, query)? {
                verdict.excesses.extend(self.excess(sides, Some(&change.name), unit, change.sums));
                held.push(change);
            }
        }
        if unit.is_none() {
            self.judge_uncounted(sides, whole, &held, &mut verdict)?;
        }
        Ok(verdict)
    }

    fn excess(
        &self,
        sides: [&Side; 2],
        function: Option<&str>,
        unit: Option<Unit>,
        sums: [Figures; 2],
    ) -> Option<Excess> {
        let [old, new] = match unit {
            Some(_) => sums.map(|sum| sum.time.weight),
            None => [sums[0].instructions.exact()? as f64, sums[1].instructions.exact()? as f64],
        };
        let values = [old / sides[0].runs(), new / sides[1].runs()];
        let grew_too_much = (values[1] - values[0]) * 100.0 > self.limit * values[0];
        grew_too_much.then(|| Excess::Count { function: function.map(String::from), unit, values })
    }

    fn judge_uncounted(
        &self,
        sides: [&Side; 2],
        whole: [Figures; 2],
        held: &[Change],
        verdict: &mut Verdict,
    ) -> Result<(), Obstacle> {
        let profiles = sides.map(|side| &side.profile);
        match profiles.map(|profile| profile.metric().is_some()) {
            [false, false] => verdict.unchecked = Some(Unchecked::NoSamples),
            [true, false] => return Err(Obstacle::NoSamples { side: 1 }),
            [false, true] => return Err(Obstacle::NoSamples { side: 0 }),
            _ if profiles[0].clock() != profiles[1].clock() => return Err(Obstacle::UnlikeClocks),
            _ => {
                let scopes = held.iter().map(|change| (Some(change), change.sums));
                for (function, sums) in [(None, whole)].into_iter().chain(scopes) {
                    let instructions = [0, 1].map(|at| sums[at].instructions.seen() as f64 / sides[at].runs());
                    let within = function.map(|change| &change.functions);
                    let growth = uncounted::growth(sides, within, instructions, self.limit / 100.0);
                    let caller = function.map(|change| change.name.clone());
                    verdict.excesses.extend(growth.map(|growth| Excess::Time { caller, growth }));
                }
            }
        }
        Ok(())
    }
}

fn check_runs(profiles: [&Profile; 2]) -> Result<(), Obstacle> {
    for side in [1, 0] {
        let mut signals = profiles[side].runs.iter().filter_map(|run| run.exit_status?.checked_sub(128));
        if let Some(signal) = signals.find(|signal| CRASH_SIGNALS.contains(signal)) {
            return Err(Obstacle::Crashed { side, signal });
        }
        let mut crashed = crashed_children(profiles[side]);
        let crashes_there = |status| crashed_children(profiles[1 - side]).any(|(_, other)| other == status);
        if let Some((process, status)) = crashed.find(|&(_, status)| !crashes_there(status)) {
            return Err(Obstacle::ChildCrashed { side, process: process.into(), status });
        }
        if profiles[side].runs.iter().any(|run| run.partial) {
            return Err(Obstacle::LowerBounds { side });
        }
    }
    if let Some(statuses) = unlike_endings(profiles) {
        return Err(Obstacle::UnlikeEndings(statuses));
    }
    // The mean of unlike runs says something only beside the mean of the same mix of them.
    let [old, new] = profiles.map(|profile| mix(profile, |run| run.command.get(1..).map(<[String]>::to_vec)));
    if profiles[0].runs.len() != profiles[1].runs.len() && old.len().max(new.len()) > 1 && !is_same_mix(&old, &new) {
        return Err(Obstacle::UnlikeCommands);
    }
    match profiles.map(|profile| profile.runs.iter().any(|run| run.began_late)) {
        [false, true] => Err(Obstacle::BeganLate { side: 1 }),
        [true, false] => Err(Obstacle::BeganLate { side: 0 }),
        _ => Ok(()),
    }
}

/// A test suite may well crash a child on purpose.
fn crashed_children(profile: &Profile) -> impl Iterator<Item = (&str, i32)> {
    profile.notes.iter().filter_map(|note| match note {
        Note::ChildCrashed { process, status } => Some((process.as_str(), *status)),
        _ => None,
    })
}

/// An exit status of each side, if the runs did not end alike.
pub(super) fn unlike_endings(profiles: [&Profile; 2]) -> Option<[Option<i32>; 2]> {
    let are_recordings = profiles.iter().all(|profile| profile.runs.iter().any(|run| run.wall_seconds.is_some()));
    let [old, new] = profiles.map(|profile| mix(profile, |run| run.exit_status));
    let telling = |own: &BTreeMap<Option<i32>, usize>, other: &BTreeMap<Option<i32>, usize>| {
        own.keys().copied().max_by_key(|status| !other.contains_key(status)).flatten()
    };
    (are_recordings && !is_same_mix(&old, &new)).then(|| [telling(&old, &new), telling(&new, &old)])
}

/// How many runs there are of each kind.
fn mix<K: Ord>(profile: &Profile, kind: impl Fn(&Run) -> K) -> BTreeMap<K, usize> {
    let mut runs = BTreeMap::new();
    for run in &profile.runs {
        *runs.entry(kind(run)).or_default() += 1;
    }
    runs
}

fn is_same_mix<K: Ord>(old: &BTreeMap<K, usize>, new: &BTreeMap<K, usize>) -> bool {
    let [all_old, all_new] = [old, new].map(|mix| mix.values().sum::<usize>());
    old.len() == new.len()
        && old.iter().all(|(kind, runs)| new.get(kind).map(|it| it * all_old) == Some(runs * all_new))
}

fn check_heaps(profiles: [&Profile; 2]) -> Result<(), Obstacle> {
    let is_partial = |profile: &Profile| {
        profile.heaps.iter().any(|heap| heap.is_partial)
            || profile.all_notes().iter().any(|note| {
                matches!(note, Note::LeaksUnknown { .. } | Note::InputCutShort { .. } | Note::InputDamaged { .. })
            })
    };
    [1, 0]
        .into_iter()
        .find(|&side| is_partial(profiles[side]))
        .map_or(Ok(()), |side| Err(Obstacle::LowerBounds { side }))
}

fn check_counting(sides: [&Side; 2]) -> Result<(), Obstacle> {
    for side in [1, 0] {
        if !sides[side].is_whole {
            return Err(Obstacle::LowerBounds { side });
        }
        if sides[side].counting != Counting::Lines {
            return Err(Obstacle::NoInstructions { side });
        }
    }
    for side in [1, 0] {
        if let Some((name, reason)) = counted_less(sides[side], sides[1 - side]) {
            return Err(Obstacle::CountedLess { side, name, reason });
        }
    }
    Ok(())
}

/// A module or a function whose instructions are in the total of `other`, and are missing from that of `side`.
pub(super) fn counted_less(side: &Side, other: &Side) -> Option<(String, Option<String>)> {
    let has_instructions = |module: &Module| module.counting == Counting::Lines;
    // A library keeps this much of its name from one version to the next.
    let stem = |module: &Module| module.path.base_name().split(".so").next().unwrap_or_default().to_owned();
    let stems = |side: &Side, counted: bool| -> BTreeSet<String> {
        side.profile.modules.iter().filter(|module| has_instructions(module) == counted).map(stem).collect()
    };
    let (counted_here, counted_there, uncounted_there) = (stems(side, true), stems(other, true), stems(other, false));
    // The two builds may have different names.
    let lacks_a_module = !counted_there.is_subset(&counted_here);
    let files = side.profile.modules.iter().filter(|module| module.path.as_path().is_absolute());
    for module in files.filter(|module| !has_instructions(module) && !uncounted_there.contains(&stem(module))) {
        if counted_there.contains(&stem(module)) || (lacks_a_module && !module.system) {
            return Some((module.path.base_name().into(), module.uncounted.clone()));
        }
    }
    let ran_counted = other.flat.functions.iter().filter(|row| row.instructions.seen() > 0);
    let ran_counted: BTreeSet<&str> = ran_counted.map(|row| source_name(&other.profile[row.function].name)).collect();
    let mut functions = side.profile.functions.iter().filter(|function| function.uncounted.is_some());
    let function = functions
        .find(|it| ran_counted.contains(source_name(&it.name)) && !other.untouched.contains(source_name(&it.name)))?;
    Some((function.name.clone(), function.uncounted.clone()))
}

/// The comparison of the function that `query` names, in whichever profile it ran.
fn changes_of(sides: [&Side; 2], query: &str) -> Result<Vec<Change>, Obstacle> {
    let mut found: [Vec<FunctionId>; 2] = Default::default();
    let mut unknown = None;
    for at in [0, 1] {
        match find_function(&sides[at].profile, query) {
            Ok(functions) => found[at] = functions,
            Err(error @ LookupError::Unknown { .. }) => unknown = Some(error),
            Err(error) => return Err(Obstacle::Lookup(error)),
        }
    }
    if let Some(error) = unknown.filter(|_| found.iter().all(Vec::is_empty)) {
        return Err(Obstacle::Lookup(error));
    }
    let is_meant = |change: &Change| (0..2).any(|at| change.functions[at].iter().any(|id| found[at].contains(id)));
    let changes: Vec<Change> =
        super::all_changes(sides, sides.map(|side| &side.flat), None).into_iter().filter(is_meant).collect();
    if changes.is_empty() {
        return Err(Obstacle::NotSeparate { side: usize::from(!found[1].is_empty()), function: query.into() });
    }
    for change in &changes {
        let side = match &change.presence {
            Presence::Appeared(Fate::Inlined(_) | Fate::Unknown) => 0,
            Presence::Vanished(Fate::Inlined(_) | Fate::Unknown | Fate::NotInBinary) => 1,
            _ => continue,
        };
        return Err(Obstacle::NotSeparate { side, function: change.name.clone() });
    }
    Ok(changes)
}

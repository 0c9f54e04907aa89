//! When things happened: the run cut into slices, and what each thread did in each.

mod paths;
mod steps;
mod stretches;

pub use paths::{PathId, Paths};
pub use steps::{Step, steps_by_thread};
pub use stretches::{Stretch, stretches};

use crate::states::States;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_profile::{FunctionId, Interval, Note, Origin, Profile, Run, ThreadId, ThreadState};

/// Slices up to this many seconds are not worth a note.
const FINE_SLICE: f64 = 0.001;
/// In seconds, so that every run has an axis.
const SHORTEST_RUN: f64 = 1e-6;

/// Why a profile cannot say when things happened.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Untimed {
    #[error("this profile has no samples of time; `tallyprof record` takes them unless -F is 0")]
    Unsampled,
    #[error("{0} holds only sums over the whole run, not when they arose; `tallyprof record` keeps the times")]
    Foreign(&'static str),
    #[error("this profile does not say when its samples were taken; record it again")]
    Recorded,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpanError {
    #[error(transparent)]
    Untimed(#[from] Untimed),
    #[error("{flag} {seconds} is outside the run, which lasted {length:.3} s")]
    Outside { flag: &'static str, seconds: f64, length: f64 },
    #[error("--to {to} is not after --from {from}; the run lasted {length:.3} s")]
    Reversed { from: f64, to: f64, length: f64 },
}

/// Seconds from the start of the recording to its end. Several runs are laid over each other.
pub fn run_length(profile: &Profile) -> Result<f64, Untimed> {
    let lack = |run: &Run| match run.origin {
        Origin::Gmon => Untimed::Foreign("a gmon.out"),
        Origin::TraceLog => Untimed::Foreign("a trace.log"),
        Origin::Profraw => Untimed::Foreign("a .profraw"),
        Origin::Folded => Untimed::Foreign("a file of folded stacks"),
        Origin::Callgrind => Untimed::Foreign("a callgrind file"),
        Origin::Pprof => Untimed::Foreign("a pprof file"),
        _ if profile.metric().is_none() => Untimed::Unsampled,
        _ => Untimed::Recorded,
    };
    let mut last_slice: f64 = 0.0;
    for sample in profile.samples() {
        let run = &profile[profile[profile[sample.thread].process].run];
        let end = profile.span_of(sample).ok_or_else(|| lack(run))?.to;
        // The last slice of a coarse axis reaches past the end of the run.
        let excess = run.slice_nanoseconds.filter(|_| run.wall_seconds.is_some()).unwrap_or(0) as f64 / 1e9;
        last_slice = last_slice.max(end - excess);
    }
    let timed = profile.runs.iter().filter(|run| run.slice_nanoseconds.is_some() && profile.metric().is_some());
    let lengths = timed.map(|run| last_slice.max(run.wall_seconds.unwrap_or(0.0)).max(SHORTEST_RUN));
    lengths.reduce(f64::max).ok_or_else(|| profile.runs.first().map_or(Untimed::Unsampled, lack))
}

/// The span that `--from` and `--to` name. An end past the run's leaves nothing out.
pub fn span(profile: &Profile, from: Option<f64>, to: Option<f64>) -> Result<Interval, SpanError> {
    let length = run_length(profile)?;
    match (from, to) {
        (Some(seconds), _) if !(0.0..length).contains(&seconds) => {
            Err(SpanError::Outside { flag: "--from", seconds, length })
        }
        (_, Some(seconds)) if seconds <= 0.0 || seconds.is_nan() => {
            Err(SpanError::Outside { flag: "--to", seconds, length })
        }
        (Some(from), Some(to)) if to <= from => Err(SpanError::Reversed { from, to, length }),
        _ => Ok(Interval { from: from.unwrap_or(0.0), to: to.map_or(length, |to| to.min(length)) }),
    }
}

fn longest_slice(profile: &Profile) -> f64 {
    profile.runs.iter().filter_map(|run| run.slice_nanoseconds).max().unwrap_or(0) as f64 / 1e9
}

/// Seconds between two samples of a busy thread.
fn period(profile: &Profile) -> f64 {
    let periods = profile.runs.iter().filter_map(|run| run.frequency).map(f64::recip);
    periods.filter(|period| period.is_finite()).fold(0.0, f64::max)
}

/// The shortest time, in seconds, within which the profile can tell what happened.
pub fn resolution(profile: &Profile) -> f64 {
    longest_slice(profile).max(period(profile))
}

/// Says so if the times were made coarser to bound the profile's size.
pub fn coarseness(profile: &Profile) -> Option<Note> {
    let slice = longest_slice(profile);
    (slice > FINE_SLICE.max(period(profile))).then_some(Note::CoarseTimes { microseconds: (slice * 1e6) as u64 })
}

/// A span in slices of one length, of which the last may be cut short.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub span: Interval,
    pub step: f64,
    pub slices: usize,
}

impl Axis {
    pub fn even(span: Interval, slices: usize) -> Self {
        Self { span, step: span.seconds() / slices as f64, slices }
    }

    /// At most `most` slices of a round length, and none shorter than `resolution`.
    pub fn round(span: Interval, most: usize, resolution: f64) -> Self {
        // A period of 1/999 s still fits slices of a millisecond.
        let least = (span.seconds() / most as f64).max(0.99 * resolution).max(1e-6);
        let power = 10f64.powf(least.log10().floor());
        let mut steps = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0].into_iter().map(|digits| digits * power);
        let step = steps.find(|&step| step >= least * (1.0 - 1e-9)).unwrap_or(10.0 * power);
        Self { span, step, slices: ((span.seconds() / step - 1e-6).ceil() as usize).clamp(1, most) }
    }

    pub fn slice(&self, at: usize) -> Interval {
        let edge = |at: usize| if at < self.slices { self.span.from + at as f64 * self.step } else { self.span.to };
        Interval { from: edge(at), to: edge(at + 1) }
    }

    /// The slice that holds a moment, or else the nearest.
    pub fn slice_at(&self, seconds: f64) -> usize {
        (((seconds - self.span.from) / self.step) as usize).min(self.slices - 1)
    }

    /// The slices that an interval lies in, each with its share of it. The shares add up to 1.
    fn shares(&self, interval: Interval) -> impl Iterator<Item = (usize, f64)> {
        let clamp = |seconds: f64| seconds.max(self.span.from).min(self.span.to);
        let inside = Interval { from: clamp(interval.from), to: clamp(interval.to) };
        let (first, last) = (self.slice_at(inside.from), self.slice_at(inside.to));
        (first..=last).filter_map(move |at| match first == last {
            true => Some((at, 1.0)),
            false => Some((at, self.slice(at).overlap(inside)?.seconds() / inside.seconds())),
        })
    }
}

/// What one thread, or several, did in one slice.
#[derive(Clone, Default)]
pub struct Slice {
    pub states: States,
    /// The weight of each call path, and the part of that in which it was running.
    paths: FxHashMap<PathId, (f64, f64)>,
}

/// A function's time in one slice.
pub struct FunctionTime {
    pub function: FunctionId,
    pub own: f64,
    pub total: f64,
}

impl Slice {
    fn add(&mut self, other: &Self) {
        self.states += other.states;
        for (&path, &(weight, running)) in &other.paths {
            let sum = self.paths.entry(path).or_default();
            *sum = (sum.0 + weight, sum.1 + running);
        }
    }

    /// The function with the most self time while running.
    pub fn busiest(&self, paths: &Paths) -> Option<FunctionId> {
        let mut sums: BTreeMap<FunctionId, f64> = BTreeMap::new();
        self.paths.iter().for_each(|(&path, &(_, running))| *sums.entry(paths.function(path)).or_default() += running);
        sums.into_iter().filter(|&(_, running)| running > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|most| most.0)
    }

    /// Every function on any stack, by self time and then by total time.
    pub fn functions(&self, paths: &Paths) -> Vec<FunctionTime> {
        // With the last path that added to its total, so that recursion counts once.
        let mut sums: FxHashMap<FunctionId, (FunctionTime, Option<PathId>)> = FxHashMap::default();
        for (&path, &(weight, _)) in &self.paths {
            for (depth, function) in paths.upwards(path).map(|outer| paths.function(outer)).enumerate() {
                let (sum, last) =
                    sums.entry(function).or_insert((FunctionTime { function, own: 0.0, total: 0.0 }, None));
                sum.own += if depth == 0 { weight } else { 0.0 };
                sum.total += if last.replace(path) == Some(path) { 0.0 } else { weight };
            }
        }
        let mut rows: Vec<FunctionTime> = sums.into_values().map(|(sum, _)| sum).collect();
        rows.sort_by(|a, b| {
            b.own.total_cmp(&a.own).then(b.total.total_cmp(&a.total)).then(a.function.cmp(&b.function))
        });
        rows
    }
}

/// One thread, or several, over time. Slices in which nothing happened are left out.
#[derive(Clone, Default)]
pub struct Lane(pub BTreeMap<usize, Slice>);

impl Lane {
    pub fn sum<'a>(lanes: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        lanes.into_iter().flat_map(|lane| &lane.0).for_each(|(&at, slice)| sum.0.entry(at).or_default().add(slice));
        sum
    }

    pub fn states(&self) -> States {
        let mut states = States::default();
        self.0.values().for_each(|slice| states += slice.states);
        states
    }
}

pub struct Timeline {
    pub axis: Axis,
    pub paths: Paths,
    pub threads: BTreeMap<ThreadId, Lane>,
    /// The longest first.
    pub stretches: Vec<Stretch>,
}

impl Timeline {
    /// `profile` has been cut to the span of `axis`.
    pub fn new(profile: &Profile, axis: Axis) -> Self {
        let paths = Paths::new(profile);
        let mut threads: BTreeMap<ThreadId, Lane> = BTreeMap::new();
        for sample in profile.samples() {
            let Some(interval) = profile.span_of(sample) else { continue };
            let (lane, state) =
                (threads.entry(sample.thread).or_default(), sample.state.unwrap_or(ThreadState::Running));
            for (at, share) in axis.shares(interval) {
                let (slice, weight) = (lane.0.entry(at).or_default(), share * sample.weight);
                slice.states[state] += weight;
                let sum = slice.paths.entry(paths.of(sample.stack)).or_default();
                *sum = (sum.0 + weight, sum.1 + if state == ThreadState::Running { weight } else { 0.0 });
            }
        }
        let stretches = stretches(profile, &paths, axis.span);
        Self { axis, paths, threads, stretches }
    }
}

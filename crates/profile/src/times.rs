//! Times that do not come from stacks: a gmon.out's histogram, a trace.log's ticks, timed calls, and
//! callgrind's events.

use crate::references::references;
use crate::validate::{is_weight, require, summable};
use crate::{
    Durations, FunctionId, Invalid, Note, PerProcess, ProcessId, Profile, Section, SourceLine, Tasks, Thinning,
    ThreadId, Unit, WeightBasis,
};
use serde::{Deserialize, Serialize};

/// The times of one process, all in `unit`. Its calls are in the [`Counts`](crate::Counts) of the same process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    pub process: ProcessId,
    /// Seconds or ticks, unless there is an `event`.
    pub unit: Unit,
    /// Of self times.
    pub self_basis: WeightBasis,
    /// Of total times and of arcs.
    pub total_basis: WeightBasis,
    /// Of the clock that was read, or of the sampler, where `unit` is seconds and the input states it.
    pub ticks_per_second: Option<f64>,
    /// At most one row for each function.
    pub functions: Vec<FunctionTime>,
    /// At most one row for each pair. An arc without a row has an unknown time.
    pub arcs: Vec<ArcTime>,
    /// Where within the functions the self time fell; empty where that is not known.
    pub places: Vec<PlaceTime>,
    pub timeline: Option<Timeline>,
    /// What was measured in place of time.
    #[serde(default)]
    pub event: Option<String>,
}

/// The events of a callgrind file that views do not show, until one takes the place of [`Profile::times`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OtherEvents {
    /// At most one entry for each process and event.
    pub times: Vec<Times>,
}

/// Times can be slightly negative where a tool took its own cost out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionTime {
    pub function: FunctionId,
    pub self_time: f64,
    /// With its callees; under recursion, only the outermost call counts.
    pub total_time: f64,
    /// Of each call, with its callees.
    pub durations: Option<Durations>,
}

/// The time spent in the callee and below, when called by this caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArcTime {
    pub caller: FunctionId,
    pub callee: FunctionId,
    pub time: f64,
}

/// The self time at one address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlaceTime {
    pub function: FunctionId,
    /// 0 where only the line is known.
    pub address: u64,
    pub source: Option<SourceLine>,
    pub time: f64,
}

/// Single calls, up to a limit. The totals in [`Times`] include those that were left out here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub calls: Vec<TimedCall>,
    pub left_out: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimedCall {
    pub thread: ThreadId,
    pub function: FunctionId,
    /// From the start of the run.
    pub start_nanoseconds: u64,
    pub nanoseconds: u64,
}

references! {
    Times { process, functions, arcs, places, timeline }
    OtherEvents { times }
    FunctionTime { function }
    ArcTime { caller, callee }
    PlaceTime { function, source }
    Timeline { calls }
    TimedCall { thread, function }
}

impl Times {
    /// As `--metric` spells it.
    pub fn name(&self) -> &str {
        self.event.as_deref().unwrap_or(crate::TIME)
    }

    fn check_range(&self) -> Result<(), Invalid> {
        let of_functions = self.functions.iter().flat_map(|row| [row.self_time, row.total_time]);
        let of_arcs = self.arcs.iter().map(|row| row.time);
        let mut all = of_functions.chain(of_arcs).chain(self.places.iter().map(|row| row.time));
        require(all.all(|time| is_weight(time.abs())), "a time is out of range")
    }
}

impl Profile {
    /// What the times and samples are in; `None` where there are neither.
    pub fn time_unit(&self) -> Option<Unit> {
        self.times.first().map(|times| times.unit).or(self.metric().map(|_| Unit::Seconds))
    }
}

impl Section for Vec<Times> {
    const NAME: &'static str = "times";

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        let mut seen = vec![false; profile.processes.len()];
        for times in self {
            require(!std::mem::replace(&mut seen[times.process.index()], true), "a process is timed twice")?;
            let comparable = match times.unit {
                Unit::Seconds => true,
                unit => (unit == Unit::Ticks || times.event.is_some()) && profile.metric().is_none(),
            };
            require(comparable && Some(times.unit) == profile.time_unit(), "ticks are mixed with seconds")?;
            require(times.event == self[0].event, "the times are of different events")?;
            times.check_range()?;
            let rate_fits = times.ticks_per_second.is_none_or(|rate| rate > 0.0 && is_weight(rate));
            require(rate_fits, "a clock's rate is out of range")?;
            let mut durations = times.functions.iter().filter_map(|row| row.durations.as_ref());
            require(durations.all(Durations::is_valid), "a histogram of durations is impossible")?;
            let mut calls = times.timeline.iter().flat_map(|timeline| &timeline.calls);
            let end = |call: &TimedCall| call.start_nanoseconds.checked_add(call.nanoseconds);
            require(calls.all(|call| end(call).is_some()), "a call in the timeline has no end")?;
        }
        let left_out = self.iter().filter_map(|times| Some(times.timeline.as_ref()?.left_out));
        require(summable(left_out), "too many calls are missing from the timeline to add up")
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        let covers_other_threads = tasks.retain(self, |times| times.process);
        for times in self.iter_mut().filter(|times| tasks.has_part_of(times.process)) {
            // Only the timeline tells threads apart.
            (times.functions, times.arcs, times.places) = Default::default();
            if let Some(timeline) = &mut times.timeline {
                timeline.calls.retain(|call| tasks.has_thread(call.thread));
            }
        }
        covers_other_threads.then_some(Note::OfWholeProcess(PerProcess::TimedCalls))
    }

    /// The totals include the calls that a timeline leaves out.
    fn thin(profile: &mut Profile) -> Option<Note> {
        let mut note = None;
        let timelines = profile.times.iter_mut().filter_map(|times| times.timeline.as_mut());
        for timeline in timelines.filter(|timeline| !timeline.calls.is_empty()) {
            timeline.left_out += timeline.calls.drain(timeline.calls.len() / 2..).len() as u64;
            note = Some(Note::Thinned(Thinning::Timeline));
        }
        note
    }
}

impl Section for OtherEvents {
    const NAME: &'static str = "other_events";

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        let (mut seen, mut units) = (rustc_hash::FxHashSet::default(), rustc_hash::FxHashMap::default());
        for times in &self.times {
            require(seen.insert((times.process, times.name())), "a process has an event twice")?;
            require(*units.entry(times.name()).or_insert(times.unit) == times.unit, "an event has two units")?;
            let has_durations = times.functions.iter().any(|row| row.durations.is_some());
            let is_plain = times.timeline.is_none() && times.ticks_per_second.is_none() && !has_durations;
            require(is_plain && profile.metric().is_none(), "events are mixed with samples or timed calls")?;
            times.check_range()?;
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.times.extend(other.times);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(&mut self.times, |times| times.process);
        None
    }
}

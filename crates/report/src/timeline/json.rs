//! The JSON of `timeline`. Its field names are promises.

use super::Way;
use crate::page::warnings;
use crate::states::StateSeconds;
use serde::Serialize;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::states::{idle_threads, known_states};
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::timeline::{self, Lane, Timeline};
use tallyprof_profile::{Clock, FunctionId, Profile};

#[derive(Serialize)]
struct Whole<'a> {
    seconds: f64,
    from: f64,
    to: f64,
    resolution: f64,
    clock: Option<&'static str>,
    unit: &'static str,
    warnings: Vec<String>,
    slices: Vec<Slice<'a>>,
    threads: Vec<Thread<'a>>,
    stretches: Vec<Stretch<'a>>,
}

#[derive(Serialize)]
struct Slice<'a> {
    from: f64,
    to: f64,
    #[serde(flatten)]
    states: StateSeconds,
    functions: Vec<Function<'a>>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    seconds: Option<f64>,
    total_seconds: Option<f64>,
    #[serde(rename = "self")]
    self_weight: f64,
}

#[derive(Serialize)]
struct Thread<'a> {
    name: &'a str,
    tid: Option<u32>,
    pid: Option<u32>,
    process: &'a str,
    files: &'a [String],
    idle: bool,
    seconds: Option<f64>,
    #[serde(flatten)]
    states: StateSeconds,
    slices: Vec<Slice<'a>>,
}

#[derive(Serialize)]
struct Stretch<'a> {
    from: f64,
    to: f64,
    thread: Option<usize>,
    function: Option<&'a str>,
    stack: Vec<&'a str>,
}

/// `length` is that of the run, in seconds.
pub fn json<'a>(profile: &'a Profile, measure: &Measure, timeline: &Timeline, length: f64) -> impl Serialize + 'a {
    let (axis, known, idle) = (timeline.axis, known_states(profile), idle_threads(profile));
    let name = |function: FunctionId| &*profile[function].name;
    let slice = |lane: &Lane, at: usize, lists_callers: bool| {
        let empty = timeline::Slice::default();
        let (slice, interval) = (lane.0.get(&at).unwrap_or(&empty), axis.slice(at));
        let listed = slice.functions(&timeline.paths).into_iter().filter(|time| lists_callers || time.own > 0.0);
        let functions = listed.map(|time| Function {
            name: name(time.function),
            seconds: measure.seconds(time.own),
            total_seconds: measure.seconds(time.total),
            self_weight: time.own,
        });
        let states = StateSeconds::new(slice.states, known);
        Slice { from: interval.from, to: interval.to, states, functions: functions.collect() }
    };
    let threads = timeline.threads.iter().map(|(&id, lane)| {
        let (thread, process) = (&profile[id], &profile[profile[id].process]);
        Thread {
            name: &thread.name,
            tid: thread.tid,
            pid: process.pid,
            process: &process.name,
            files: &process.files,
            idle: idle.contains(&id),
            seconds: measure.seconds(lane.states().whole()),
            states: StateSeconds::new(lane.states(), known),
            slices: lane.0.keys().map(|&at| slice(lane, at, false)).collect(),
        }
    });
    let (is_system, thread_ids) = (system_functions(profile), Vec::from_iter(timeline.threads.keys()));
    let stretches = timeline.stretches.iter().map(|stretch| Stretch {
        from: stretch.interval.from,
        to: stretch.interval.to,
        thread: thread_ids.binary_search(&&stretch.thread).ok(),
        function: Way::of(stretch, &timeline.paths, &is_system).function.map(name),
        stack: timeline.paths.between(None, stretch.path).iter().map(|&at| name(timeline.paths.function(at))).collect(),
    });
    let all = Lane::sum(timeline.threads.values());
    Whole {
        seconds: length,
        from: axis.span.from,
        to: axis.span.to,
        resolution: timeline::resolution(profile),
        clock: profile.clock().map(|clock| if clock == Clock::Wall { "wall" } else { "cpu" }),
        unit: measure.unit.name(),
        warnings: warnings(profile),
        slices: (0..axis.slices).map(|at| slice(&all, at, true)).collect(),
        threads: threads.collect(),
        stretches: stretches.collect(),
    }
}

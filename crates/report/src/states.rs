//! Running, spinning, runnable and blocked time, and how evenly threads share the running.

use crate::groups::task_label;
use crate::numbers;
use crate::page::{Page, Rows, function_cell, weight_cell};
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use serde::Serialize;
use serde_json::{Value, json};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::states::{self, States, known_states};
use tallyprof_analysis::thread_imbalance::thread_imbalance;
use tallyprof_profile::{Profile, ThreadId, ThreadState};

/// A state gets words in the heading, or a function a row for it, from this share of the whole on.
const VISIBLE_SHARE: f64 = 0.005;

/// Fields for JSON; null for the states that were not measured.
#[derive(Clone, Copy, Default, Serialize)]
pub struct StateSeconds {
    running_seconds: Option<f64>,
    spinning_seconds: Option<f64>,
    runnable_seconds: Option<f64>,
    blocked_seconds: Option<f64>,
}

impl StateSeconds {
    pub fn new(states: States, known: &[ThreadState]) -> Self {
        let [running_seconds, spinning_seconds, runnable_seconds, blocked_seconds] =
            ThreadState::ALL.map(|state| known.contains(&state).then_some(states[state]));
        Self { running_seconds, spinning_seconds, runnable_seconds, blocked_seconds }
    }

    pub fn add_to(self, row: &mut Value) {
        if let (Value::Object(row), Value::Object(fields)) = (row, json!(self)) {
            row.extend(fields);
        }
    }
}

/// Whether some of the time is known to be other than running.
pub fn are_told_apart(profile: &Profile) -> bool {
    let is_waiting = |state| state != ThreadState::Running;
    !known_states(profile).is_empty() && profile.samples().iter().any(|sample| sample.state.is_some_and(is_waiting))
}

/// `45% running, 55% blocked`.
pub fn describe(profile: &Profile) -> Option<String> {
    let states = are_told_apart(profile).then(|| States::of(profile))?;
    let shares = ThreadState::ALL.map(|state| (state.name(), states[state] / states.whole()));
    let visible = shares.iter().filter(|(_, share)| *share >= VISIBLE_SHARE);
    let words = Vec::from_iter(visible.map(|(name, share)| format!("{:.0}% {name}", 100.0 * share)));
    (!words.is_empty()).then(|| words.join(", "))
}

pub fn columns() -> [Column; 4] {
    ThreadState::ALL.map(|state| Column::number(state.name()))
}

pub fn cells(measure: Option<&Measure>, states: States) -> [Cell; 4] {
    ThreadState::ALL.map(|state| weight_cell(measure, states[state]))
}

/// The functions that were queued or blocked the longest.
pub fn add_waiting_section(page: &mut Page, profile: &Profile, rows: &Rows) {
    let Some(measure) = Measure::of_samples(profile).filter(|_| known_states(profile).contains(&ThreadState::Blocked))
    else {
        return;
    };
    let waiting = |states: &States| states.whole() - states.on_processor();
    let mut functions = Vec::from_iter(states::by_charged_function(profile));
    functions.retain(|(function, states)| {
        measure.share(waiting(states)) >= VISIBLE_SHARE && rows.admits_function(&profile[*function])
    });
    functions.sort_by(|a, b| waiting(&b.1).total_cmp(&waiting(&a.1)).then(a.0.cmp(&b.0)));
    let mut table = Table::new([&columns()[..], &[Column::name("function")]].concat());
    for (function, states) in functions.into_iter().take(rows.limit.div_ceil(2)) {
        table.row([&cells(Some(&measure), states)[..], &[function_cell(&profile[function], PLAIN)]].concat());
    }
    page.section("Where threads waited, for a processor (runnable) or for anything else (blocked)", &table);
}

pub fn add_imbalance_section(page: &mut Page, profile: &Profile, measure: &Measure, rows: &Rows) {
    let mut table = Table::new([
        Column::number("threads").optional(1),
        Column::number("min"),
        Column::number("mean").optional(2),
        Column::number("max"),
        Column::number("max/min"),
        Column::number("max/mean"),
        Column::name("function").at_least(16),
        Column::text("most in").at_least(16).optional(3),
    ]);
    // A few stray samples always look uneven.
    let is_visible = |mean: f64, threads: usize| measure.share(mean * threads as f64) >= VISIBLE_SHARE;
    let all = thread_imbalance(profile).into_iter();
    let (shown, left_out) =
        rows.cut(all.filter(|row| rows.limit == usize::MAX || is_visible(row.time.mean, row.threads)));
    for row in shown {
        let (time, busiest) = (row.time, &profile[row.time.busiest]);
        table.row([
            row.threads.to_string().into(),
            numbers::weight(measure, time.minimum).into(),
            numbers::weight(measure, time.mean).into(),
            numbers::weight(measure, time.maximum).into(),
            (time.minimum > 0.0).then(|| format!("{:.2}", time.maximum / time.minimum)).into(),
            format!("{:.2}", time.ratio()).into(),
            function_cell(&profile[row.function], PLAIN),
            Cell::new(task_label(&busiest.name, busiest.tid), DIM),
        ]);
    }
    page.section("Imbalance of running time between the threads of a process", &table);
    page.more(left_out, "function");
}

/// `index_of` gives a thread's place in the report's list of them.
pub fn imbalance_json(profile: &Profile, index_of: impl Fn(ThreadId) -> Option<usize>) -> Value {
    let rows = thread_imbalance(profile).into_iter().map(|row| {
        let (time, process) = (row.time, &profile[row.process]);
        json!({"name": profile[row.function].name, "program": process.name, "pid": process.pid, "threads": row.threads,
               "self": {"min": time.minimum, "mean": time.mean, "max": time.maximum, "busiest": index_of(time.busiest)}})
    });
    rows.collect()
}

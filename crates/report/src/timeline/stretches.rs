//! Which stretches to list, and what to call them.

use super::moment;
use crate::groups::task_label;
use crate::numbers::duration;
use crate::page::is_main;
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use std::collections::HashMap;
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::timeline::{Paths, Stretch, Timeline, resolution};
use tallyprof_profile::{FunctionId, Profile};

/// So that what happens again and again leaves room for what happens once.
const MOST_OF_ONE_FUNCTION: usize = 3;
const INNER_CALLS_SHOWN: usize = 3;
const PAUSE: &str = "(not running; --clock wall shows why)";

/// The longest few of `stretches`, which come longest first, in the order of time; and how many more there are.
pub fn listed<'a>(
    stretches: impl Iterator<Item = &'a Stretch>,
    paths: &Paths,
    limit: usize,
) -> (Vec<&'a Stretch>, usize) {
    let mut seen = HashMap::new();
    let mut ranked: Vec<(usize, &Stretch)> = Vec::new();
    for stretch in stretches {
        let before: &mut usize = seen.entry(stretch.path.map(|path| paths.function(path))).or_default();
        ranked.push((*before, stretch));
        *before += 1;
    }
    let all = ranked.len();
    if all > limit {
        ranked.retain(|&(before, _)| before < MOST_OF_ONE_FUNCTION);
        // The longest of each function goes before the second of any.
        ranked.sort_by_key(|&(before, _)| before > 0);
        ranked.truncate(limit);
    }
    let mut shown: Vec<&Stretch> = ranked.into_iter().map(|(_, stretch)| stretch).collect();
    shown.sort_by(|a, b| a.interval.from.total_cmp(&b.interval.from));
    let left_out = all - shown.len();
    (shown, left_out)
}

/// The calls that a stretch stayed under.
pub struct Way {
    /// Outermost first, down to the call that leaves the user's code.
    calls: Vec<FunctionId>,
    /// Which of them is the first that began with the stretch.
    first_new: usize,
    /// Which is the first of the user's.
    first_own: usize,
    /// The innermost of the user's, if there is one.
    pub function: Option<FunctionId>,
}

impl Way {
    /// `is_system` is by function.
    pub fn of(stretch: &Stretch, paths: &Paths, is_system: &[bool]) -> Self {
        let steps = paths.between(None, stretch.path);
        let mut calls: Vec<FunctionId> = steps.iter().map(|&path| paths.function(path)).collect();
        let first_new = steps.iter().position(|&path| Some(path) == stretch.outermost).unwrap_or(0);
        let last_own = calls.iter().rposition(|function| !is_system[function.index()]);
        let function = last_own.map(|at| calls[at]).or(calls.last().copied());
        calls.truncate(last_own.map_or(usize::MAX, |at| (at + 2).max(first_new + 1)));
        let first_own = calls.iter().position(|function| !is_system[function.index()]).unwrap_or(0);
        Self { calls, first_new, first_own, function }
    }

    /// The innermost calls, after the one that began with the stretch. What starts the program is left out.
    pub fn label(&self, profile: &Profile) -> String {
        if self.calls.is_empty() {
            return PAUSE.into();
        }
        let main = self.calls.iter().position(|&function| is_main(&profile[function])).unwrap_or(self.first_own);
        let (first, inner) = (self.first_new.max(main), self.calls.len().saturating_sub(INNER_CALLS_SHOWN).max(main));
        let name = |at: usize| &*profile[self.calls[at]].name;
        let mut names: Vec<&str> = Vec::from_iter((first < inner).then(|| name(first)));
        names.extend((first + 1 < inner).then_some("…"));
        names.extend((inner..self.calls.len()).map(name));
        names.join(" › ")
    }
}

pub(super) fn table(profile: &Profile, timeline: &Timeline, stretches: &[&Stretch], names_threads: bool) -> Table {
    let (is_system, resolution) = (system_functions(profile), resolution(profile).max(0.001));
    let mut table = Table::new([
        Column::number(""),
        Column::number("from"),
        Column::number("to"),
        Column::number("length"),
        Column::text("thread").at_least(12).optional(0),
        Column::path("all the while under").at_least(36),
    ]);
    for (number, stretch) in (1..).zip(stretches) {
        let thread = &profile[stretch.thread];
        table.row([
            format!("{number}").into(),
            moment(stretch.interval.from, resolution).into(),
            moment(stretch.interval.to, resolution).into(),
            duration(stretch.interval.seconds()).into(),
            Cell::new(if names_threads { task_label(&thread.name, thread.tid) } else { String::new() }, DIM),
            Cell::new(Way::of(stretch, &timeline.paths, &is_system).label(profile), PLAIN),
        ]);
    }
    table
}

//! `timeline`: each thread over time, and the stretches in which it stayed under one call.

mod json;
mod stretches;

pub use json::json;
pub use stretches::{Way, listed};

use crate::groups::{process_label, task_label};
use crate::numbers::{self, duration};
use crate::page::{Page, Rows, function_cell, warnings};
use crate::table::{Cell, Column, DIM, PLAIN, Table, paint};
use crate::text::{cut_end, printable, width};
use anstyle::{AnsiColor, Style};
use std::collections::BTreeMap;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::states::idle_threads;
use tallyprof_analysis::timeline::{Axis, Lane, Slice, Stretch, Timeline};
use tallyprof_profile::{Count, FunctionId, ProcessId, Profile, ThreadId, ThreadState, Unit};

const LABEL_WIDTH: usize = 24;
/// For output that no terminal limits.
const USUAL_SLICES: usize = 100;
const MOST_SLICES: usize = 240;
const SLICES_PER_TICK: usize = 10;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LETTERS: &str = "ABCDEFGHIJKL";
const COLOURS: [AnsiColor; 6] =
    [AnsiColor::Red, AnsiColor::Green, AnsiColor::Blue, AnsiColor::Yellow, AnsiColor::Magenta, AnsiColor::Cyan];
const OTHER_FUNCTION: char = '*';
const MARKS: [(ThreadState, char, &str); 3] = [
    (ThreadState::Spinning, '=', "= spinning"),
    (ThreadState::Runnable, '~', "~ queued for a processor"),
    (ThreadState::Blocked, '·', "· blocked"),
];

/// How many slices fit a line of this width.
pub fn slices_in(width: usize) -> usize {
    let room = width.saturating_sub(label_room(width) + 1).max(1);
    if room > 4 * MOST_SLICES { USUAL_SLICES } else { room.min(MOST_SLICES) }
}

fn label_room(width: usize) -> usize {
    LABEL_WIDTH.min(width / 4)
}

/// One line of the chart.
struct Row {
    label: String,
    lane: Lane,
    /// `None` for the sum of a process.
    thread: Option<ThreadId>,
}

/// `rows` limits the threads, and the stretches to half as many.
pub fn text(profile: &Profile, measure: &Measure, timeline: &Timeline, rows: &Rows, width: usize) -> String {
    let mut page = Page::with_heading(profile, Some(measure), Count::Unknown, width);
    let idle = idle_threads(profile);
    let (lines, threads_left_out) = chart_rows(profile, timeline, rows);
    let is_drawn = |stretch: &&Stretch| {
        !idle.contains(&stretch.thread) && lines.iter().any(|row| row.thread == Some(stretch.thread))
    };
    let (stretches, stretches_left_out) =
        listed(timeline.stretches.iter().filter(is_drawn), &timeline.paths, rows.limit.div_ceil(2));
    let has_several_threads = stretches.iter().any(|stretch| Some(stretch.thread) != lines[0].thread);
    let mut chart = Chart::new(measure, timeline, &lines, width);
    let all = Lane::sum(timeline.threads.values());
    chart.draw_ticks(&mut page);
    let load_key = chart.draw_load(&mut page, &all);
    for row in &lines {
        chart.draw_lane(&mut page, row);
        chart.draw_stretches(&mut page, row, &stretches);
    }
    page.more(threads_left_out, "thread");
    page.section("Most of the running time in a column", &chart.legend(profile, &all));
    page.section("Phases and stalls", &stretches::table(profile, timeline, &stretches, has_several_threads));
    page.more(stretches_left_out, "stretch");

    let mut keys = vec![format!("A column is {}.", duration(timeline.axis.step)), load_key];
    keys.extend(chart.key_to_marks());
    keys.push("--from and --to narrow this and every other view.".into());
    page.finish(&Vec::from_iter(keys.iter().map(String::as_str)), &warnings(profile))
}

/// The busiest threads, by process and in the order of their starts, and how many more there are.
fn chart_rows(profile: &Profile, timeline: &Timeline, rows: &Rows) -> (Vec<Row>, usize) {
    let is_admitted = |thread: &ThreadId| {
        rows.admits(&profile[*thread].name) || rows.admits(&process_label(profile, profile[*thread].process))
    };
    let busy = |thread: ThreadId| timeline.threads[&thread].states().on_processor();
    let mut threads: Vec<_> = timeline.threads.keys().copied().filter(is_admitted).map(|id| (id, busy(id))).collect();
    threads.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (shown, left_out) = rows.cut(threads.into_iter().map(|(thread, _)| thread));

    let mut all_of: BTreeMap<ProcessId, Vec<&Lane>> = BTreeMap::new();
    timeline.threads.iter().for_each(|(&id, lane)| all_of.entry(profile[id].process).or_default().push(lane));
    let mut shown_of: BTreeMap<ProcessId, Vec<ThreadId>> = BTreeMap::new();
    shown.into_iter().for_each(|thread| shown_of.entry(profile[thread].process).or_default().push(thread));
    let mut lines = Vec::new();
    for (process, mut threads) in shown_of {
        threads.sort_by_key(|thread| (timeline.threads[thread].0.keys().next(), profile[*thread].tid));
        let (is_alone, has_sum) = (all_of[&process].len() == 1, all_of[&process].len() > 1 && all_of.len() > 1);
        if has_sum {
            let lane = Lane::sum(all_of[&process].iter().copied());
            lines.push(Row { label: process_label(profile, process), lane, thread: None });
        }
        for thread in threads {
            let label = match is_alone && profile[thread].tid == profile[process].pid {
                true => process_label(profile, process),
                false => task_label(&profile[thread].name, profile[thread].tid),
            };
            let label = if has_sum { format!("  {label}") } else { label };
            lines.push(Row { label, lane: timeline.threads[&thread].clone(), thread: Some(thread) });
        }
    }
    (lines, left_out)
}

struct Chart<'a> {
    measure: &'a Measure,
    timeline: &'a Timeline,
    axis: Axis,
    label_width: usize,
    /// Those that have a letter, in its order.
    functions: Vec<FunctionId>,
    /// The characters that have been drawn for anything but a function with a letter, and `a` for any small letter.
    marks: Vec<char>,
}

impl<'a> Chart<'a> {
    fn new(measure: &'a Measure, timeline: &'a Timeline, rows: &[Row], page_width: usize) -> Self {
        let mut columns: BTreeMap<FunctionId, usize> = BTreeMap::new();
        let slices = rows.iter().flat_map(|row| row.lane.0.values());
        let running = slices.filter(|slice| slice.states.largest() == Some(ThreadState::Running));
        running.filter_map(|slice| slice.busiest(&timeline.paths)).for_each(|id| *columns.entry(id).or_default() += 1);
        let mut functions = Vec::from_iter(columns.keys().copied());
        functions.sort_by_key(|function| std::cmp::Reverse(columns[function]));
        functions.truncate(LETTERS.len());
        let widest = rows.iter().map(|row| width(&printable(&row.label))).max().unwrap_or(0);
        let label_width = widest.max("running".len()).min(label_room(page_width));
        Self { measure, timeline, axis: timeline.axis, label_width, functions, marks: Vec::new() }
    }

    /// `cells` are printable, and one column wide.
    fn draw(&self, page: &mut Page, label: &str, style: Style, cells: &[(char, Style)]) {
        let label = fitted_label(&printable(label), self.label_width);
        let cells = &cells[..cells.iter().rposition(|&(cell, _)| cell != ' ').map_or(0, |last| last + 1)];
        paint(&mut page.text, style, &label);
        let padding = if cells.is_empty() { 0 } else { self.label_width.saturating_sub(width(&label)) + 1 };
        page.text.extend(std::iter::repeat_n(' ', padding));
        for alike in cells.chunk_by(|a, b| a.1 == b.1) {
            paint(&mut page.text, alike[0].1, &String::from_iter(alike.iter().map(|cell| cell.0)));
        }
        page.text.push('\n');
    }

    fn draw_ticks(&self, page: &mut Page) {
        let mut line = String::new();
        for at in (0..self.axis.slices).step_by(SLICES_PER_TICK) {
            let tick = format!("|{}", moment(self.axis.slice(at).from, self.axis.step));
            if line.len() <= at && at + tick.len() <= self.axis.slices.max(SLICES_PER_TICK) {
                line = format!("{line:at$}{tick}");
            }
        }
        self.draw(page, "seconds", DIM, &Vec::from_iter(line.chars().map(|cell| (cell, DIM))));
    }

    /// Gives the key to it.
    fn draw_load(&self, page: &mut Page, all: &Lane) -> String {
        let load =
            |at: usize| all.0.get(&at).map_or(0.0, |it| it.states.on_processor()) / self.axis.slice(at).seconds();
        let loads: Vec<f64> = (0..self.axis.slices).map(load).collect();
        let most = loads.iter().copied().fold(0.0, f64::max);
        let is_time = self.measure.unit == Unit::Seconds;
        // Samples that straddle two columns can make one thread look like a little more than one.
        let full = if is_time { (most - 0.25).ceil().max(1.0) } else { most };
        let bar = |&load: &f64| match (load / full * BARS.len() as f64).round() as usize {
            0 if load > 0.0 => BARS[0],
            0 => ' ',
            height => BARS[height.min(BARS.len()) - 1],
        };
        self.draw(page, "running", DIM, &Vec::from_iter(loads.iter().map(|load| (bar(load), PLAIN))));
        match is_time {
            true => format!("A full bar is {} running.", numbers::counted(full as u64, "thread")),
            false => "A full bar is the busiest column.".into(),
        }
    }

    fn draw_lane(&mut self, page: &mut Page, row: &Row) {
        let mut cells = vec![(' ', PLAIN); self.axis.slices];
        for (&at, slice) in &row.lane.0 {
            cells[at] = self.cell(slice, self.axis.slice(at).seconds(), row.thread.is_none());
            let mark = if cells[at].0.is_ascii_lowercase() { 'a' } else { cells[at].0 };
            self.marks.extend((!self.marks.contains(&mark)).then_some(mark));
        }
        self.draw(page, &row.label, PLAIN, &cells);
    }

    /// A process counts as running while any of its threads is.
    fn cell(&self, slice: &Slice, seconds: f64, is_sum: bool) -> (char, Style) {
        let running = slice.states[ThreadState::Running];
        let state = slice.states.largest().filter(|_| !(is_sum && running > 0.0));
        if let Some(&(_, mark, _)) = MARKS.iter().find(|mark| Some(mark.0) == state) {
            return (mark, DIM);
        }
        let Some(function) = slice.busiest(&self.timeline.paths) else { return (' ', PLAIN) };
        match self.functions.iter().position(|&other| other == function).map(letter) {
            Some((letter, style)) if self.measure.unit == Unit::Seconds && running < seconds / 2.0 => {
                (letter.to_ascii_lowercase(), style)
            }
            letter => letter.unwrap_or((OTHER_FUNCTION, PLAIN)),
        }
    }

    /// Each by its number in the table. Shorter ones are drawn over longer ones.
    fn draw_stretches(&self, page: &mut Page, row: &Row, stretches: &[&Stretch]) {
        let mut own: Vec<_> = (1..).zip(stretches).filter(|(_, it)| Some(it.thread) == row.thread).collect();
        own.sort_by(|a, b| b.1.interval.seconds().total_cmp(&a.1.interval.seconds()));
        let mut cells = vec![(' ', DIM); self.axis.slices];
        for &(number, stretch) in &own {
            // A stretch that barely reaches into a column is not drawn in it.
            let margin = stretch.interval.seconds().min(self.axis.step) / 2.0;
            let first = self.axis.slice_at(stretch.interval.from + margin);
            let last = self.axis.slice_at(stretch.interval.to - margin).max(first);
            cells[first..=last].fill(('─', DIM));
            let digits: Vec<char> = format!("{number}").chars().collect();
            cells[first..].iter_mut().zip(digits).for_each(|(cell, digit)| *cell = (digit, PLAIN));
        }
        if !own.is_empty() {
            self.draw(page, "", PLAIN, &cells);
        }
    }

    fn legend(&self, profile: &Profile, all: &Lane) -> Table {
        let mut own: BTreeMap<FunctionId, f64> = BTreeMap::new();
        for time in all.0.values().flat_map(|slice| slice.functions(&self.timeline.paths)) {
            *own.entry(time.function).or_default() += time.own;
        }
        let mut table = Table::new([Column::number(""), Column::number("self"), Column::name("function")]);
        for (at, function) in self.functions.iter().enumerate() {
            let (letter, style) = letter(at);
            let share = numbers::percent(self.measure.share(own[function]));
            table.row([Cell::new(letter, style), share.into(), function_cell(&profile[*function], PLAIN)]);
        }
        table
    }

    fn key_to_marks(&self) -> Option<String> {
        let others =
            [('a', "a small letter: running for under half of the column"), (OTHER_FUNCTION, "* another function")];
        let all = others.into_iter().chain(MARKS.map(|(_, mark, key)| (mark, key)));
        let used: Vec<&str> = all.filter(|(mark, _)| self.marks.contains(mark)).map(|(_, key)| key).collect();
        (!used.is_empty()).then(|| format!("Marks: {}.", used.join("; ")))
    }
}

fn letter(at: usize) -> (char, Style) {
    (char::from(LETTERS.as_bytes()[at]), COLOURS[at % COLOURS.len()].on_default())
}

/// Keeps the number at the end of a label, which is what tells namesakes apart.
fn fitted_label(label: &str, room: usize) -> String {
    match label.rsplit_once(' ').filter(|(_, id)| width(label) > room && 2 * width(id) < room) {
        Some((name, id)) => format!("{} {id}", cut_end(name, room - width(id) - 1)),
        None => cut_end(label, room).into(),
    }
}

/// Seconds as `--from` takes them, with the decimals that tell apart moments `step` apart.
fn moment(seconds: f64, step: f64) -> String {
    let decimals = (-step.log10() - 0.01).ceil().clamp(0.0, 6.0) as usize;
    format!("{seconds:.decimals$}")
}

//! `report --by`: one table of costs, as text and as JSON.

use crate::counts;
use crate::numbers::{self, grouped};
use crate::page::{Page, Rows, function_cell, line_cell, line_label, warnings, weight_cell};
use crate::states::{self, StateSeconds};
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::Path;
use tallyprof_analysis::flat::{Flat, Order};
use tallyprof_analysis::groups::{self, Cost, Place};
use tallyprof_analysis::imbalance::{Imbalance, Spread, imbalance};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::states::{States, by_thread, known_states};
use tallyprof_profile::{FileId, FunctionId, ModuleId, ProcessId, Profile, ThreadId, ThreadState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Line,
    File,
    Module,
    Thread,
    Process,
}

/// Of a process's files, this many are in its label.
const FILES_SHOWN: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Line(Place, FunctionId),
    File(Option<FileId>),
    Module(Option<ModuleId>),
    Thread(ThreadId),
    Process(ProcessId),
}

pub struct Groups<'a> {
    profile: &'a Profile,
    flat: &'a Flat,
    grouping: Grouping,
    rows: Vec<(Key, Cost)>,
    /// Of threads and processes.
    states: HashMap<Key, States>,
    wanted: &'a Rows,
}

impl<'a> Groups<'a> {
    pub fn new(profile: &'a Profile, flat: &'a Flat, grouping: Grouping, order: Order, wanted: &'a Rows) -> Self {
        fn keyed<K>(rows: Vec<(K, Cost)>, key: fn(K) -> Key) -> Vec<(Key, Cost)> {
            rows.into_iter().map(|(id, cost)| (key(id), cost)).collect()
        }
        let mut rows = match grouping {
            Grouping::Line => groups::by_line(profile, flat)
                .iter()
                .map(|row| (Key::Line(row.place, row.function), row.cost))
                .collect(),
            Grouping::File => keyed(groups::by_file(profile, flat), Key::File),
            Grouping::Module => keyed(groups::by_module(profile, flat), Key::Module),
            Grouping::Thread => keyed(groups::by_thread(profile), Key::Thread),
            Grouping::Process => keyed(groups::by_process(profile), Key::Process),
        };
        if !wanted.filters.is_empty() {
            rows.retain(|&(key, _)| {
                wanted.admits(&label(profile, key))
                    || matches!(key, Key::Line(_, function) if wanted.admits_function(&profile[function]))
            });
        }
        let mut states: HashMap<Key, States> = HashMap::new();
        for (thread, own) in by_thread(profile) {
            states.insert(Key::Thread(thread), own);
            *states.entry(Key::Process(profile[thread].process)).or_default() += own;
        }
        let running = |key: &Key| states.get(key).map_or(0.0, |states| states[ThreadState::Running]);
        match order {
            // On the wall clock, all threads that live equally long have the same time.
            Order::Time if grouping == Grouping::Thread && states::are_told_apart(profile) => {
                rows.sort_by(|a, b| running(&b.0).total_cmp(&running(&a.0)))
            }
            Order::Calls => rows.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.count)),
            Order::Instructions => rows.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.instructions)),
            Order::Name => rows.sort_by_cached_key(|&(key, _)| match key {
                Key::Line(Place::Line(source), _) => (profile[source.file].path.text().into_owned(), source.line),
                _ => (label(profile, key), 0),
            }),
            Order::Time | Order::SelfTime | Order::Total | Order::PerCall => {}
        }
        Self { profile, flat, grouping, rows, states, wanted }
    }

    pub fn text(&self, width: usize) -> String {
        let (profile, measure) = (self.profile, self.flat.measure.as_ref());
        let mut page = Page::with_heading(profile, measure, self.flat.instructions, width);
        let (noun, label_column) = match self.grouping {
            Grouping::Line => ("line", Column::path("line")),
            Grouping::File => ("file", Column::path("file")),
            Grouping::Module => ("module", Column::path("module")),
            Grouping::Thread => ("thread", Column::text("thread")),
            Grouping::Process => ("process", Column::text("process")),
        };
        let (shows_states, [running, spinning, runnable, blocked]) =
            (states::are_told_apart(profile), states::columns());
        let mut table = Table::new([
            Column::number("share"),
            Column::number("self"),
            running,
            spinning,
            runnable,
            blocked,
            Column::number(if self.grouping == Grouping::Line { "count" } else { "calls" }),
            page.instructions_column().optional(1),
            label_column,
            Column::name("function").at_least(16),
        ]);
        let (shown, left_out) = self.wanted.cut(self.rows.iter());
        let estimate_key = shown.iter().any(|(_, cost)| cost.doubt.is_some()).then_some(counts::ESTIMATE_KEY);
        for &(key, cost) in shown {
            let [running, spinning, runnable, blocked] =
                states::cells(measure.filter(|_| shows_states), self.states_of(key));
            table.row([
                page.share(measure, cost.time),
                weight_cell(measure, cost.time.weight),
                running,
                spinning,
                runnable,
                blocked,
                counts::with_doubt(cost.count, cost.doubt).into(),
                page.large_count(cost.instructions),
                match key {
                    Key::Line(Place::Line(source), _) => line_cell(profile, source, PLAIN),
                    _ => label(profile, key).into(),
                },
                if let Key::Line(_, function) = key { function_cell(&profile[function], DIM) } else { Cell::default() },
            ]);
        }
        page.table(&table);
        page.more(left_out, noun);
        let has_lines = || self.rows.iter().any(|(key, _)| matches!(key, Key::Line(Place::Line(_), _)));
        if table.is_empty() && !self.wanted.filters.is_empty() {
            page.paragraph(PLAIN, &format!("No {noun} matches."));
        } else if table.is_empty() {
            page.paragraph(PLAIN, &format!("This profile has no time or counts for any {noun}."));
        } else if self.grouping == Grouping::Line && self.wanted.filters.is_empty() && !has_lines() {
            page.gap();
            page.paragraph(PLAIN, "This profile has no source lines; record a program that was built with -g.");
        }
        if self.grouping == Grouping::Process {
            self.imbalance_table(&mut page);
        } else if let Some(measure) = measure.filter(|_| self.grouping == Grouping::Thread) {
            states::add_imbalance_section(&mut page, profile, measure, self.wanted);
        }
        page.finish(estimate_key.as_slice(), &warnings(profile))
    }

    fn states_of(&self, key: Key) -> States {
        self.states.get(&key).copied().unwrap_or_default()
    }

    fn imbalance_table(&self, page: &mut Page) {
        let rows = imbalance(self.profile);
        let measure = self.flat.measure.as_ref().filter(|_| rows.iter().any(|row| row.time.is_some()));
        let has_instructions = rows.iter().any(|row| row.instructions.is_some());
        let (what, spread_of): (_, fn(&Imbalance) -> Option<Spread>) = match measure {
            Some(measure) if measure.unit.is_of_heap() || measure.unit == tallyprof_profile::Unit::Events => {
                (measure.unit.name(), |row| row.time)
            }
            Some(_) => ("self time", |row| row.time),
            None if has_instructions => ("instructions", |row| row.instructions),
            None => ("calls", |row| row.calls),
        };
        let value =
            |value: f64| Cell::from(measure.map_or(grouped(value.round() as u64), |m| numbers::weight(m, value)));
        let ratio = |spread: Option<Spread>| Cell::from(spread.map(|spread| format!("{:.2}", spread.ratio())));
        let mut table = Table::new([
            Column::number("min").optional(2),
            Column::number("mean"),
            Column::number("max"),
            Column::number("max/mean"),
            Column::number("in instructions").optional(1),
            Column::name("function").at_least(16),
            Column::text("most in").at_least(16).optional(3),
        ]);
        let (shown, left_out) = self.wanted.cut(rows.iter().filter_map(|row| Some((row, spread_of(row)?))));
        for (row, spread) in shown {
            table.row([
                value(spread.minimum),
                value(spread.mean),
                value(spread.maximum),
                ratio(Some(spread)),
                ratio(row.instructions.filter(|_| measure.is_some())),
                function_cell(&self.profile[row.function], PLAIN),
                Cell::new(process_label(self.profile, spread.busiest), DIM),
            ]);
        }
        page.section(&format!("Imbalance of {what} between processes of the same name"), &table);
        page.more(left_out, "function");
    }

    /// The fields that this grouping adds to the report's JSON.
    pub fn json(&self) -> serde_json::Map<String, Value> {
        let (profile, measure) = (self.profile, self.flat.measure.as_ref());
        let field = match self.grouping {
            Grouping::Line => "lines",
            Grouping::File => "files",
            Grouping::Thread => "threads",
            Grouping::Process => "processes",
            // Every report has them.
            Grouping::Module => return Default::default(),
        };
        let known_states = known_states(profile);
        let rows = self.rows.iter().map(|&(key, cost)| {
            let mut row = row_json(profile, measure, key, cost);
            if matches!(key, Key::Thread(_) | Key::Process(_)) {
                StateSeconds::new(self.states_of(key), known_states).add_to(&mut row);
            }
            row
        });
        let mut fields = serde_json::Map::from_iter([(field.into(), rows.collect())]);
        if self.grouping == Grouping::Process {
            let spread = |spread: Option<Spread>| {
                spread.map(|spread| {
                    let busiest =
                        self.rows.iter().position(|row| matches!(row.0, Key::Process(id) if id == spread.busiest));
                    json!({"min": spread.minimum, "mean": spread.mean, "max": spread.maximum, "busiest": busiest})
                })
            };
            let rows = imbalance(profile).into_iter().map(|row| {
                json!({"name": profile[row.function].name, "program": row.program, "processes": row.processes,
                       "self": spread(row.time),
                       "instructions": spread(row.instructions), "calls": spread(row.calls)})
            });
            fields.insert("imbalance".into(), rows.collect());
        } else if self.grouping == Grouping::Thread {
            let places: HashMap<Key, usize> = self.rows.iter().enumerate().map(|(at, row)| (row.0, at)).collect();
            let place_of = |thread| places.get(&Key::Thread(thread)).copied();
            fields.insert("imbalance".into(), states::imbalance_json(profile, place_of));
        }
        fields
    }
}

fn row_json(profile: &Profile, measure: Option<&Measure>, key: Key, cost: Cost) -> Value {
    let mut row = match key {
        Key::Line(place, function) => {
            let source = if let Place::Line(source) = place { Some(source) } else { None };
            json!({"file": source.map(|source| profile[source.file].path.text()), "line": source.map(|source| source.line),
                   "function": profile[function].name})
        }
        Key::File(file) => json!({"path": file.map(|file| profile[file].path.text())}),
        Key::Module(module) => json!({"path": module.map(|module| profile[module].path.text())}),
        Key::Thread(id) => {
            json!({"name": profile[id].name, "tid": profile[id].tid, "pid": profile[profile[id].process].pid})
        }
        Key::Process(id) => {
            json!({"name": profile[id].name, "pid": profile[id].pid, "files": profile[id].files,
                   "host": profile[profile[id].run].host})
        }
    };
    match key {
        Key::Line(..) => {
            counts::set_json(&mut row, "count", cost.count);
            row["count_exact"] = cost.count.exact().map(|_| cost.doubt.is_none()).into();
        }
        Key::Thread(_) => {}
        _ => counts::set_json(&mut row, "calls", cost.count),
    }
    counts::set_json(&mut row, "instructions", cost.instructions);
    row["self"] = measure.map(|_| cost.time.weight).into();
    row["self_seconds"] = measure.and_then(|measure| measure.seconds(cost.time.weight)).into();
    row
}

fn label(profile: &Profile, key: Key) -> String {
    match key {
        Key::Line(Place::Line(source), _) => line_label(profile, source),
        Key::Line(Place::Unplaced(_), _) => "(no line)".into(),
        Key::File(file) => file.map_or("(no source file)".into(), |file| profile[file].path.text().into()),
        Key::Module(module) => module.map_or("(no module)".into(), |module| profile[module].path.text().into()),
        Key::Thread(thread) => task_label(&profile[thread].name, profile[thread].tid),
        Key::Process(process) => process_label(profile, process),
    }
}

pub(crate) fn task_label(name: &str, id: Option<u32>) -> String {
    let name = if name.is_empty() { "(unnamed)" } else { name };
    id.map_or(name.into(), |id| format!("{name} {id}"))
}

/// `cc1 lvm.c 4711`. The host is named only where there are several.
pub(crate) fn process_label(profile: &Profile, process: ProcessId) -> String {
    let process = &profile[process];
    // Those that every link gets from the system tell nothing apart.
    let is_systems = |path: &&Path| path.starts_with("/usr") || path.starts_with("/lib");
    let own = process.files.iter().map(Path::new).filter(|path| !is_systems(path));
    let mut files = own.filter_map(|path| path.file_name()?.to_str());
    let mut words = vec![&*process.name];
    words.extend(files.by_ref().take(FILES_SHOWN));
    words.extend(files.next().map(|_| "…"));
    let label = task_label(&words.join(" "), process.pid);
    match &profile[process.run].host {
        Some(host) if profile.runs.iter().any(|run| run.host.as_ref() != Some(host)) => format!("{label} on {host}"),
        _ => label,
    }
}

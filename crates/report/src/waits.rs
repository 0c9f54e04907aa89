//! What threads waited for, as text and as JSON, whose field names are promises.

use crate::json::{place_json, stack_json};
use crate::numbers::{counted, duration, grouped};
use crate::page::{Page, Rows, function_cell, line_label, location_cell};
use crate::table::{BOLD, Cell, Column, DIM, PLAIN, RED, Table, heat};
use crate::text::cut_name;
use serde_json::{Value, json};
use tallyprof_analysis::waits::{Figures, Name, Place, Row, Site, Summary};
use tallyprof_profile::{Count, Profile, WaitKind};

/// The worst locks, and the heaviest lines of each, that are spelled out unless all are asked for.
const DETAILED: usize = 4;
/// Less waiting than this without a holder is not worth a line.
const LEAST_SHARE: f64 = 0.001;
const NAME_ROOM: usize = 48;
const TIME_KEY: &str =
    "Times are by the wall clock and add up over threads. A holder is the line that let go of the lock.";
const FUTEX_KEY: &str = "A futex is any other sleep: a channel, a pool of threads, or a lock in code without symbols.";

/// As JSON and tables have it.
fn kind_word(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Mutex => "mutex",
        WaitKind::ReadWrite => "rwlock",
        WaitKind::Spin => "spinlock",
        WaitKind::OpenMp => "openmp",
        WaitKind::Library => "libc",
        WaitKind::Condition => "condition",
        WaitKind::Join => "join",
        WaitKind::Barrier => "barrier",
        WaitKind::Semaphore => "semaphore",
        WaitKind::Futex => "futex",
    }
}

fn name_of(profile: &Profile, row: &Row) -> String {
    match &row.name {
        Name::Variable(variable) => variable.name.clone(),
        Name::Within(function) => format!("in {}", cut_name(&profile[*function].name, NAME_ROOM)),
        Name::FirstWait(Place { function, source }) => {
            let line = source.map(|source| format!(" ({})", line_label(profile, source))).unwrap_or_default();
            format!("at {}{line}", cut_name(&profile[*function].name, NAME_ROOM))
        }
    }
}

/// Those with a filter's text in their name, or in that of a waiter or a holder.
fn chosen<'a>(profile: &Profile, all: &'a [Row], rows: &Rows) -> Vec<&'a Row> {
    let is_chosen = |row: &&Row| {
        let mut sites = row.waiters.iter().chain(&row.holders);
        rows.admits(&name_of(profile, row)) || sites.any(|site| rows.admits_function(&profile[site.place.function]))
    };
    all.iter().filter(is_chosen).collect()
}

pub fn text(profile: &Profile, summary: &Summary, rows: &Rows, width: usize) -> String {
    let mut page = Page::with_heading(profile, None, Count::Unknown, width);
    page.paragraph(PLAIN, &totals(summary));
    let (locks, left_out) = rows.cut(chosen(profile, &summary.locks, rows).into_iter());
    if locks.is_empty() && !summary.locks.is_empty() {
        page.paragraph(PLAIN, "No lock matches.");
    }
    page.gap();
    page.table(&row_table(profile, &locks, "lock", summary.of_all_locks().seconds));
    page.more(left_out, "lock");
    let detailed = if rows.limit == usize::MAX { usize::MAX } else { DETAILED };
    locks.iter().take(detailed).for_each(|lock| details(&mut page, profile, lock, detailed));

    let (others, left_out) = rows.cut(chosen(profile, &summary.others, rows).into_iter());
    page.section("Other waits, which are not contention", &row_table(profile, &others, "for", f64::INFINITY));
    page.more(left_out, "row");
    let has_futex = others.iter().any(|row| row.kind == WaitKind::Futex);
    let keys = [(!locks.is_empty()).then_some(TIME_KEY), has_futex.then_some(FUTEX_KEY)];
    page.finish(&Vec::from_iter(keys.into_iter().flatten()), &crate::notes::apart_from_time(profile))
}

/// The totals in a sentence, for the end of a recording.
pub(crate) fn add_summary(page: &mut Page, profile: &Profile) {
    let Ok(summary) = Summary::new(profile) else { return };
    let worst = summary.locks.first().map(|lock| format!(" The worst is {}.", name_of(profile, lock)));
    page.gap();
    page.paragraph(PLAIN, &(totals(&summary) + &worst.unwrap_or_default()));
}

fn totals(summary: &Summary) -> String {
    let Figures { waits, seconds, .. } = summary.of_all_locks();
    let least = if summary.is_partial { "at least " } else { "" };
    match waits {
        0 if summary.is_partial => "No wait for a lock was seen, but some may have been missed.".into(),
        0 => "No thread had to wait for a lock.".into(),
        _ => format!("Threads waited {least}{} for locks, in {least}{}.", duration(seconds), counted(waits, "wait")),
    }
}

fn row_table(profile: &Profile, rows: &[&Row], title: &'static str, all_seconds: f64) -> Table {
    let mut table = Table::new([
        Column::number("waited"),
        Column::number("waits"),
        Column::number("longest").optional(2),
        Column::text("kind").optional(3),
        Column::name(title),
        Column::path("most from").at_least(13).optional(1),
    ]);
    for row in rows {
        let several = if row.instances > 1 { format!(" ×{}", grouped(row.instances)) } else { String::new() };
        table.row([
            Cell::new(duration(row.figures.seconds), heat(row.figures.seconds / all_seconds)),
            grouped(row.figures.waits).into(),
            duration(row.figures.longest_seconds).into(),
            Cell::new(kind_word(row.kind), DIM),
            Cell::new(name_of(profile, row), PLAIN).after(several),
            row.waiters.first().map(|waiter| place_cell(profile, waiter.place)).unwrap_or_default(),
        ]);
    }
    table
}

fn details(page: &mut Page, profile: &Profile, lock: &Row, limit: usize) {
    let mut table = Table::new([
        Column::text(""),
        Column::number(""),
        Column::number("").optional(0),
        Column::name(""),
        Column::path(""),
    ]);
    let label = |index: usize, text: &str| Cell::new(if index == 0 { format!("  {text}") } else { String::new() }, DIM);
    for (role, sites) in [("waited in", &lock.waiters), ("held by", &lock.holders)] {
        for (index, &Site { place, figures, .. }) in sites.iter().take(limit).enumerate() {
            let waits = (figures.waits > 0).then(|| counted(figures.waits, "wait"));
            let (function, line) = (function_cell(&profile[place.function], PLAIN), place_cell(profile, place));
            table.row([label(index, role), duration(figures.seconds).into(), waits.into(), function, line]);
        }
    }
    let seconds = lock.seconds_without_holder();
    if seconds > lock.figures.seconds * LEAST_SHARE {
        let (role, unknown) = (label(lock.holders.len(), "held by"), Cell::new("(no release was seen)", DIM));
        table.row([role, duration(seconds).into(), Cell::default(), unknown, Cell::default()]);
    }
    page.gap();
    page.line(BOLD, &name_of(profile, lock));
    page.table(&table);
    page.more(lock.waiters.len().saturating_sub(limit) + lock.holders.len().saturating_sub(limit), "line");
    if lock.figures.unfinished > 0 {
        page.line(RED, &format!("  {} had not got it by the end.", counted(lock.figures.unfinished, "thread")));
    }
}

fn place_cell(profile: &Profile, place: Place) -> Cell {
    let line = |source| Cell::new(line_label(profile, source), DIM);
    place.source.map_or_else(|| location_cell(profile, &profile[place.function]), line)
}

pub fn json(profile: &Profile, summary: &Summary, rows: &Rows) -> Value {
    let with_figures = |mut object: Value, figures: Figures| {
        (object["waits"], object["unfinished"]) = (figures.waits.into(), figures.unfinished.into());
        (object["seconds"], object["longest_seconds"]) = (figures.seconds.into(), figures.longest_seconds.into());
        object
    };
    let site = |site: &Site| {
        let mut object = place_json(profile, site.place.function, site.place.source);
        (object["seconds"], object["stack"]) = (site.figures.seconds.into(), stack_json(profile, site.stack));
        object
    };
    let row = |row: &Row| {
        let variable = if let Name::Variable(variable) = &row.name { Some(&variable.name) } else { None };
        let object = json!({
            "name": name_of(profile, row), "kind": kind_word(row.kind), "variable": variable, "instances": row.instances,
            "waiters": Value::from_iter(row.waiters.iter().map(|waiter| with_figures(site(waiter), waiter.figures))),
            "holders": Value::from_iter(row.holders.iter().map(site)),
            "seconds_without_holder": row.seconds_without_holder(),
        });
        with_figures(object, row.figures)
    };
    let [locks, others] =
        [&summary.locks, &summary.others].map(|all| Value::from_iter(chosen(profile, all, rows).into_iter().map(row)));
    let warnings = crate::notes::apart_from_time(profile);
    let object = json!({"locks": locks, "others": others, "lower_bounds": summary.is_partial, "warnings": warnings});
    with_figures(object, summary.of_all_locks())
}

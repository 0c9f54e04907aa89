//! What changed between two profiles, as text and as JSON.

use crate::counts;
use crate::gate::{Named, ending};
use crate::numbers::{self, compact, grouped};
use crate::page::{Page, Rows, title};
use crate::table::{BOLD, Cell, Column, DIM, GREEN, PLAIN, RED, Table};
use anstyle::Style;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tallyprof_analysis::diff::{Caveat, Change, Diff, Fate, Figures, Presence};
use tallyprof_profile::{Count, Unit};

const SIDES: [&str; 2] = ["old", "new"];
const SAME_SOURCE: &str = "no source file that ran has changed";
const NOISE_KEY: &str = "~ marks a change of time that is within the sampling noise.";

pub fn text(diff: &Diff, profiles: Named, rows: &Rows, width: usize) -> String {
    let mut page = Page::new(width);
    for (side, (path, profile)) in SIDES.into_iter().zip(profiles) {
        page.line(BOLD, format!("{side}: {path}  {}", title(profile)).trim_end());
    }
    page.gap();
    let event = profiles[1].1.shown_measure().filter(|_| diff.unit == Some(Unit::Events)).map(|(name, _)| name);
    totals(&mut page, diff, event);

    let mut table = Table::new([
        Column::number("instructions"),
        Column::number("change").optional(1),
        Column::number(
            diff.unit.filter(|unit| unit.is_of_heap() || event.is_some()).map_or("self time", |unit| unit.name()),
        ),
        Column::number("calls"),
        Column::name("function").at_least(20),
    ]);
    let (shown, left_out) = rows.cut(diff.changes.iter().filter(|change| rows.admits(&change.name)));
    for change in &shown {
        let pair = change.exact_instructions().filter(|(old, new)| old != new);
        let count = |count| if width >= 110 { grouped(count) } else { compact(count) };
        let style = pair.map_or(PLAIN, |(old, new)| direction(new > old));
        table.row([
            Cell::new(pair.map(|(old, new)| signed(new > old, count(old.abs_diff(new)))).unwrap_or_default(), style),
            Cell::new(pair.map(|(old, new)| relative(old as f64, new as f64)).unwrap_or_default(), style),
            time_cell(diff, change),
            calls_cell(change.figures, count),
            Cell::new(&change.name, PLAIN).after(match change.presence {
                Presence::Both => "",
                Presence::Appeared(_) => " (appeared)",
                Presence::Vanished(_) => " (vanished)",
            }),
        ]);
    }
    page.gap();
    page.table(&table);
    if shown.is_empty() {
        page.paragraph(PLAIN, "No function changed.");
    }
    page.more(left_out, "function");
    page.gap();
    for change in &shown {
        explanation(change).inspect(|sentence| page.paragraph(PLAIN, sentence));
    }
    let has_estimate = shown.iter().flat_map(|change| &change.figures).any(|figures| figures.doubt.is_some());
    let has_noise = std::iter::once(&diff.whole).chain(shown).any(|change| change.time_is_noise == Some(true));
    let keys = [has_noise.then_some(NOISE_KEY), has_estimate.then_some(counts::ESTIMATE_KEY)];
    page.finish(&Vec::from_iter(keys.into_iter().flatten()), &warnings(diff))
}

pub(crate) fn warnings(diff: &Diff) -> Vec<String> {
    let sentence = |caveat: &Caveat| match caveat {
        Caveat::UnlikeUnits => "Times are not compared, because their units differ.".into(),
        Caveat::UnlikeClocks => "Times are not compared, because their clocks differ.".into(),
        Caveat::OneWithoutTimes => "Times are not compared, because only one profile has any.".into(),
        Caveat::TimedAndSampled => "Times are not compared, because only one profile timed its calls.".into(),
        Caveat::CountedLess { side, name } => {
            format!("The {} profile did not count {name}, so the totals are not compared.", SIDES[*side])
        }
        Caveat::LowerBounds { side } => {
            format!("The {} profile counted only a part of its run, so those counts are not compared.", SIDES[*side])
        }
        Caveat::UnlikeEndings([old, new]) if old == new => "A different share of the runs failed.".into(),
        Caveat::UnlikeEndings([old, new]) => format!("The old run {}, and the new one {}.", ending(*old), ending(*new)),
    };
    let [old, new] = diff.runs;
    let per_run = format!("The profiles sum different numbers of runs, {old} and {new}, so their means are compared.");
    diff.is_per_run().then_some(per_run).into_iter().chain(diff.caveats.iter().map(sentence)).collect()
}

fn totals(page: &mut Page, diff: &Diff, event: Option<&str>) {
    let [old, new] = diff.whole.figures;
    let columns = ["old", "new", "change"].map(Column::number);
    let mut table =
        Table::new([[Column::text(if diff.is_per_run() { "per run" } else { "" })].as_slice(), &columns].concat());
    for (name, old, new) in [("instructions", old.instructions, new.instructions), ("calls", old.calls, new.calls)] {
        let exact = old.exact().zip(new.exact());
        let change = exact.map(|(old, new)| Cell::new(relative(old as f64, new as f64), change_style(old, new)));
        if old.is_known() || new.is_known() {
            let figure = |count: Count| Cell::from(counts::in_full(count).unwrap_or("unknown".into()));
            table.row([Cell::new(name, PLAIN), figure(old), figure(new), change.unwrap_or_default()]);
        }
    }
    if let Some(unit) = diff.unit {
        let (old, new) = (old.time.weight, new.time.weight);
        let change = match diff.whole.time_is_noise {
            Some(true) => Cell::new(format!("~{}", relative(old, new)), DIM),
            _ => Cell::new(relative(old, new), change_style(old, new)),
        };
        let [old, new] = [old, new].map(|weight| numbers::lone_weight(unit, weight).into());
        table.row([
            Cell::new(event.map_or_else(|| unit.name().replace("seconds", "time"), String::from), PLAIN),
            old,
            new,
            change,
        ]);
    }
    page.table(&table);
}

fn direction(grew: bool) -> Style {
    if grew { RED } else { GREEN }
}

fn change_style<T: PartialOrd>(old: T, new: T) -> Style {
    if old == new { PLAIN } else { direction(new > old) }
}

fn signed(grew: bool, size: String) -> String {
    format!("{}{size}", if grew { '+' } else { '-' })
}

/// Blank for growth from nothing. Nearly all is never shown as all, nor nearly nothing as nothing.
pub fn relative(old: f64, new: f64) -> String {
    let percent = (new - old) / old * 100.0;
    match percent {
        _ if old == new => "same".into(),
        _ if old <= 0.0 => String::new(),
        900.0.. => format!("×{}", compact((new / old).round() as u64)),
        ..=-99.9 if new > 0.0 => "-99.9%".into(),
        -0.05..0.05 => signed(percent > 0.0, "<0.1%".into()),
        _ => format!("{percent:+.1}%"),
    }
}

fn time_cell(diff: &Diff, change: &Change) -> Cell {
    let delta = change.time_delta();
    let Some(unit) = diff.unit.filter(|_| delta != 0.0) else { return Cell::default() };
    let text = signed(delta > 0.0, numbers::lone_weight(unit, delta.abs()));
    match change.time_is_noise {
        Some(true) => Cell::new(format!("~{text}"), DIM),
        _ => Cell::new(text, direction(delta > 0.0)),
    }
}

fn calls_cell(figures: [Figures; 2], count: impl Fn(u64) -> String) -> Cell {
    let [old, new] = figures.map(|figures| figures.calls);
    let [old_mark, new_mark] = figures.map(|figures| if figures.doubt.is_some() { "~" } else { "" });
    let arrow = |number: &dyn Fn(u64) -> String| {
        let [old, new] = [old, new].map(|calls| counts::marked(calls, number).unwrap_or("≥0".into()));
        format!("{old_mark}{old} → {new_mark}{new}").into()
    };
    match old {
        Count::Exact(calls) if old == new => Cell::new(format!("{}{}", old_mark.max(new_mark), count(calls)), DIM),
        _ if old == new => Cell::default(),
        _ if old.exact().is_some() != new.exact().is_some() && !(old.is_known() && new.is_known()) => Cell::default(),
        // Rounding must not make a change look like none.
        _ if count(old.seen()) == count(new.seen()) => arrow(&grouped),
        _ => arrow(&count),
    }
}

pub(crate) fn explanation(change: &Change) -> Option<String> {
    let name = crate::text::cut_name(&change.name, 60);
    let into = |holder: &str| crate::text::cut_name(holder, 60).into_owned();
    Some(match &change.presence {
        Presence::Vanished(Fate::Inlined(holder)) => format!("{name} is now inlined into {}.", into(holder)),
        Presence::Appeared(Fate::Inlined(holder)) => format!("{name} is no longer inlined into {}.", into(holder)),
        Presence::Vanished(Fate::OptimisedOut) => {
            format!("{name} was removed by the optimiser or by conditional compilation: {SAME_SOURCE}.")
        }
        Presence::Appeared(Fate::OptimisedOut) => {
            format!("{name} had been removed by the optimiser or by conditional compilation: {SAME_SOURCE}.")
        }
        Presence::Vanished(Fate::NotCalled) => format!("{name} is not called any more."),
        Presence::Vanished(Fate::NotInBinary) => {
            format!("{name} is gone from the binary: inlined, removed or renamed.")
        }
        _ => match change.inlined_into.as_ref()? {
            (0, holder) => format!("{name} is no longer inlined into {}.", into(holder)),
            (_, holder) => format!("{name} is now inlined into {}.", into(holder)),
        },
    })
}

/// `source` are the functions of the source, which add their entries and own instructions to those of `diff`.
pub fn json(diff: &Diff, source: &[Change], rows: &Rows) -> Value {
    let side = |figures: Figures, seconds_field: &str| {
        let weight = diff.unit.map(|_| figures.time.weight);
        let seconds = weight.filter(|_| diff.unit == Some(Unit::Seconds));
        let mut object = json!({seconds_field: seconds, "weight": weight});
        counts::set_json(&mut object, "calls", figures.calls);
        counts::set_json(&mut object, "instructions", figures.instructions);
        object
    };
    let figures = |change: &Change, seconds_field: &str| {
        let [old, new] = change.sums.map(|sums| side(sums, seconds_field));
        let [old_mean, new_mean] = change.figures.map(|means| side(means, seconds_field));
        let per_run = diff.is_per_run().then(|| json!({"old": old_mean, "new": new_mean}));
        json!({"old": old, "new": new, "per_run": per_run, "time_within_noise": change.time_is_noise})
    };
    let function = |change: &Change| {
        let (status, fate) = match &change.presence {
            Presence::Both => ("changed", &Fate::Unknown),
            Presence::Appeared(fate) => ("appeared", fate),
            Presence::Vanished(fate) => ("vanished", fate),
        };
        let (reason, holder) = match fate {
            Fate::Inlined(holder) => (Some("inlined"), Some(holder)),
            Fate::OptimisedOut => (Some("optimised-out"), None),
            Fate::NotInBinary => (Some("not-in-binary"), None),
            Fate::NotCalled => (Some("not-called"), None),
            Fate::Unknown => (None, None),
        };
        let mut row = figures(change, "self_seconds");
        (row["name"], row["status"]) = (json!(change.name), json!(status));
        (row["reason"], row["inlined_into"]) = (json!(reason), json!(holder));
        row
    };
    let mut all = figures(&diff.whole, "seconds");
    (all["old"]["runs"], all["new"]["runs"]) = (diff.runs[0].into(), diff.runs[1].into());
    (all["unit"], all["warnings"]) = (json!(diff.unit.map(Unit::name)), json!(warnings(diff)));
    let mut unlisted: BTreeMap<&str, &Change> = source.iter().map(|change| (&*change.name, change)).collect();
    let mut functions = Vec::new();
    for change in diff.changes.iter().filter(|change| rows.admits(&change.name)) {
        functions.push(with_source(function(change), unlisted.remove(&*change.name)));
    }
    for change in unlisted.into_values().filter(|change| rows.admits(&change.name) && change.is_any()) {
        let is_only_inlined = |sums: &Figures| sums.calls.seen() == sums.entries.seen();
        if change.sums.iter().all(is_only_inlined) {
            // It has no machine code of its own on either side.
            let sums = change.sums.map(|sums| Figures { time: sums.time, ..Figures::default() });
            let figures = change.figures.map(|means| Figures { time: means.time, ..Figures::default() });
            functions.push(with_source(function(&Change { sums, figures, ..change.clone() }), Some(change)));
        }
    }
    all["functions"] = functions.into();
    all
}

fn with_source(mut row: Value, source: Option<&Change>) -> Value {
    for (at, side) in SIDES.into_iter().enumerate() {
        let sums = source.map(|change| change.sums[at]).unwrap_or_default();
        counts::set_json(&mut row[side], "entries", sums.entries);
        row[side]["entries_exact"] = sums.entries.exact().map(|_| sums.doubt.is_none()).into();
        counts::set_json(&mut row[side], "own_instructions", sums.instructions);
    }
    row
}

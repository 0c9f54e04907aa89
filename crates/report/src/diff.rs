//! What changed between two profiles, as text and as JSON.

use crate::numbers::{self, compact, grouped};
use crate::page::{Page, Rows, title};
use crate::table::{BOLD, Cell, Column, DIM, GREEN, PLAIN, RED, Table};
use anstyle::Style;
use serde_json::{Value, json};
use tallyprof_analysis::diff::{Change, Diff, Fate, Figures, Presence};
use tallyprof_profile::Profile;

const NOISE_KEY: &str = "~ marks a change of time that is within the sampling noise.";

pub fn text(diff: &Diff, profiles: [(&str, &Profile); 2], rows: &Rows, width: usize) -> String {
    let mut page = Page::new(width);
    for (side, (path, profile)) in ["old", "new"].into_iter().zip(profiles) {
        page.line(BOLD, format!("{side}: {path}  {}", title(profile)).trim_end());
    }
    page.gap();
    totals(&mut page, diff);

    let mut table = Table::new([
        Column::number("instructions"),
        Column::number("change").optional(1),
        Column::number(diff.unit.filter(|unit| unit.is_of_heap()).map_or("self time", |unit| unit.name())),
        Column::number("calls"),
        Column::name("function").at_least(20),
    ]);
    let (shown, left_out) = rows.cut(diff.changes.iter().filter(|change| rows.admits(&change.name)));
    for change in &shown {
        let [old, new] = change.figures;
        let pair = old.instructions.zip(new.instructions).filter(|(old, new)| old != new);
        let count = |count| if width >= 110 { grouped(count) } else { compact(count) };
        let style = pair.map_or(PLAIN, |(old, new)| direction(new > old));
        table.row([
            Cell::new(pair.map(|(old, new)| signed(new > old, count(old.abs_diff(new)))).unwrap_or_default(), style),
            Cell::new(pair.map(|(old, new)| relative(old as f64, new as f64)).unwrap_or_default(), style),
            time_cell(diff, change),
            calls_cell(old, new, count),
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
    let has_noise = std::iter::once(&diff.whole).chain(shown).any(|change| change.time_is_noise == Some(true));
    page.finish(if has_noise { &[NOISE_KEY] } else { &[] }, &diff.warnings)
}

fn totals(page: &mut Page, diff: &Diff) {
    let [old, new] = diff.whole.figures;
    let columns = ["old", "new", "change"].map(Column::number);
    let mut table = Table::new([[Column::text("")].as_slice(), &columns].concat());
    for (name, old, new) in [("instructions", old.instructions, new.instructions), ("calls", old.calls, new.calls)] {
        let change = old.zip(new).map(|(old, new)| Cell::new(relative(old as f64, new as f64), change_style(old, new)));
        if old.or(new).is_some() {
            let figure = |count: Option<u64>| Cell::from(count.map_or("unknown".into(), grouped));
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
        table.row([Cell::new(unit.name().replace("seconds", "time"), PLAIN), old, new, change]);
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

fn calls_cell(old: Figures, new: Figures, count: impl Fn(u64) -> String) -> Cell {
    match old.calls.zip(new.calls) {
        Some((old, new)) if old == new => Cell::new(count(old), DIM),
        // Rounding must not make a change look like none.
        Some((old, new)) if count(old) == count(new) => format!("{} → {}", grouped(old), grouped(new)).into(),
        Some((old, new)) => format!("{} → {}", count(old), count(new)).into(),
        None if old.calls_seen != new.calls_seen => {
            format!("≥{} → ≥{}", count(old.calls_seen), count(new.calls_seen)).into()
        }
        None => Cell::default(),
    }
}

fn explanation(change: &Change) -> Option<String> {
    let name = crate::text::cut_name(&change.name, 60);
    let into = |holder: &str| crate::text::cut_name(holder, 60).into_owned();
    Some(match &change.presence {
        Presence::Vanished(Fate::Inlined(holder)) => format!("{name} is now inlined into {}.", into(holder)),
        Presence::Appeared(Fate::Inlined(holder)) => format!("{name} is no longer inlined into {}.", into(holder)),
        Presence::Vanished(Fate::OptimisedOut) => {
            format!("{name} was removed by the optimiser: the same source now runs without calling it.")
        }
        Presence::Appeared(Fate::OptimisedOut) => {
            format!("{name} had been removed by the optimiser: the same source ran without calling it.")
        }
        Presence::Vanished(Fate::NotInBinary) => {
            format!("{name} is gone from the binary: inlined, removed or renamed.")
        }
        _ => return None,
    })
}

pub fn json(diff: &Diff, rows: &Rows) -> Value {
    let side = |figures: Figures, seconds_field: &str| {
        let weight = diff.unit.map(|_| figures.time.weight);
        let seconds = weight.filter(|_| diff.unit == Some(tallyprof_profile::Unit::Seconds));
        json!({"calls": figures.calls, "instructions": figures.instructions, seconds_field: seconds, "weight": weight})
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
        json!({"name": change.name, "status": status, "reason": reason, "inlined_into": holder,
               "old": side(change.figures[0], "self_seconds"), "new": side(change.figures[1], "self_seconds"),
               "time_within_noise": change.time_is_noise})
    };
    let functions: Vec<Value> = diff.changes.iter().filter(|change| rows.admits(&change.name)).map(function).collect();
    json!({"unit": diff.unit.map(|unit| unit.name()), "warnings": diff.warnings,
           "old": side(diff.whole.figures[0], "seconds"), "new": side(diff.whole.figures[1], "seconds"),
           "time_within_noise": diff.whole.time_is_noise, "functions": functions})
}

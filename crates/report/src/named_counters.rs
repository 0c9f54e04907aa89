//! What the program counted for itself, with the library `tallyprof-counters`.

use crate::numbers::{duration, grouped, percent, signed};
use crate::page::Page;
use crate::table::{Cell, Column, DIM, Table};
use serde_json::{Value, json};
use tallyprof_profile::{CounterBucket, CounterKind, CounterValues, NamedCounter, Profile};

/// Adds nothing where there are no counters.
pub fn add_section(page: &mut Page, profile: &Profile) {
    let mut table = Table::new([
        Column::number("count"),
        Column::number("total"),
        Column::number("mean").optional(4),
        Column::number("min").optional(2),
        Column::number("max").optional(3),
        Column::text("counter"),
        Column::path("where").optional(1),
    ]);
    for counter in &profile.named_counters {
        let figures = counter.values.map(|values| figures(counter, values)).unwrap_or_default();
        let place = counter.places.first().map(|(file, line)| format!("{file}:{line}")).unwrap_or_default();
        let others = if counter.places.len() > 1 { format!(" +{}", counter.places.len() - 1) } else { String::new() };
        let numbers = [grouped(counter.count)].into_iter().chain(figures).map(Cell::from);
        table
            .row(numbers.chain([counter.name.clone().into(), Cell::new(place, DIM).after(others)]).collect::<Vec<_>>());
        for &CounterBucket { low, high, count } in &counter.buckets {
            let range = if low == high { signed(low) } else { format!("{} to {}", signed(low), signed(high)) };
            let share = percent(count as f64 / counter.count as f64);
            let mut cells = vec![Cell::new(grouped(count), DIM)];
            cells.resize(5, Cell::default());
            cells.push(Cell::from(range).before("  ").after(format!(" ({share})")));
            table.row(cells);
        }
    }
    page.section("Named counters", &table);
}

fn figures(counter: &NamedCounter, CounterValues { total, min, max }: CounterValues) -> [String; 4] {
    let mean = total as f64 / counter.count as f64;
    match counter.kind {
        CounterKind::Time => {
            [total as f64, mean, min as f64, max as f64].map(|nanoseconds| duration(nanoseconds / 1e9))
        }
        _ => [signed(total), format!("{mean:.2}"), signed(min), signed(max)],
    }
}

/// The `counters` of a report's JSON. Its field names are promises.
pub fn json(profile: &Profile) -> Value {
    // Past 64 bits, JSON's readers round anyway.
    let number = |value: i128| serde_json::Number::from_i128(value).map_or_else(|| json!(value as f64), Value::from);
    let counters = profile.named_counters.iter().map(|counter| {
        let bucket = |each: &CounterBucket| json!({"low": number(each.low), "high": number(each.high), "count": each.count});
        let places = counter.places.iter().map(|(file, line)| json!({"file": file, "line": line}));
        json!({
            "name": counter.name,
            "kind": match counter.kind {
                CounterKind::Count => "count",
                CounterKind::Sum => "sum",
                CounterKind::Histogram => "histogram",
                CounterKind::Time => "time",
            },
            "count": counter.count,
            "total": counter.values.map(|values| number(values.total)),
            "min": counter.values.map(|values| number(values.min)),
            "max": counter.values.map(|values| number(values.max)),
            "buckets": (counter.kind == CounterKind::Histogram).then(|| counter.buckets.iter().map(bucket).collect::<Value>()),
            "places": places.collect::<Value>(),
        })
    });
    counters.collect()
}

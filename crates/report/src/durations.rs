//! How long single calls took, where they were timed.

use crate::numbers::{duration, grouped};
use crate::page::{Page, function_cell};
use crate::table::{Cell, Column, PLAIN, Table};
use serde::Serialize;
use tallyprof_analysis::flat::FunctionRow;
use tallyprof_analysis::times;
use tallyprof_profile::{Durations, Profile};

/// Of one call with its callees. These are fields of a function in JSON.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Spread {
    min_seconds: Option<f64>,
    median_seconds: Option<f64>,
    p99_seconds: Option<f64>,
    max_seconds: Option<f64>,
}

impl From<&Durations> for Spread {
    fn from(durations: &Durations) -> Self {
        let [min_seconds, median_seconds, p99_seconds, max_seconds] =
            [0.0, 0.5, 0.99, 1.0].map(|share| durations.quantile(share).map(|nanoseconds| nanoseconds as f64 / 1e9));
        Self { min_seconds, median_seconds, p99_seconds, max_seconds }
    }
}

/// Adds a table for those of `rows` whose calls were timed one by one, if any.
pub(crate) fn table(page: &mut Page, profile: &Profile, rows: &[&FunctionRow]) {
    let durations = times::durations(profile);
    let numbers = ["timed calls", "minimum", "median", "99%", "maximum"].map(Column::number);
    let mut table = Table::new(numbers.into_iter().chain([Column::name("function")]).collect::<Vec<_>>());
    for (function, durations) in rows.iter().filter_map(|row| durations.get_key_value(&row.function)) {
        let spread = Spread::from(durations);
        let times = [spread.min_seconds, spread.median_seconds, spread.p99_seconds, spread.max_seconds];
        let mut cells: Vec<Cell> = vec![grouped(durations.calls()).into()];
        cells.extend(times.map(|seconds| seconds.map(duration).into()));
        cells.push(function_cell(&profile[*function], PLAIN));
        table.row(cells);
    }
    if !table.is_empty() {
        page.gap();
        page.table(&table);
    }
}

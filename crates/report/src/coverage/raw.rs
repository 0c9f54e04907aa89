//! The bare counters of .profraw files: `coverage --counters`.

use crate::numbers::{counted, grouped};
use crate::page::Page;
use crate::table::{BOLD, Column, Table};
use serde::Serialize;
use tallyprof_profile::Profile;

#[derive(Serialize)]
pub struct Json<'a> {
    counters: usize,
    sum: u64,
    warnings: Vec<String>,
    functions: Vec<Function<'a>>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    hash: String,
    counters: &'a [u64],
}

impl<'a> Json<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let functions = profile.coverage.raw.iter().map(|row| Function {
            name: &profile[row.function].name,
            symbol: profile[row.function].symbol.as_deref(),
            hash: format!("{:#018x}", row.hash),
            counters: &row.values,
        });
        let values = || profile.coverage.raw.iter().flat_map(|row| &row.values).copied();
        let (counters, sum) = (values().count(), values().fold(0, u64::saturating_add));
        Self { counters, sum, warnings: crate::notes::of(profile), functions: functions.collect() }
    }
}

pub fn text(profile: &Profile, width: usize) -> String {
    let Json { counters, sum, warnings, functions } = Json::new(profile);
    let mut page = Page::new(width);
    let (rows, counters) = (counted(functions.len() as u64, "function"), counted(counters as u64, "counter"));
    page.line(BOLD, &format!("{rows}, with {counters} that sum to {}", grouped(sum)));
    page.gap();
    let mut table = Table::new([Column::name("function"), Column::text("counters")]);
    for function in functions {
        let values: Vec<_> = function.counters.iter().map(u64::to_string).collect();
        table.row([function.name.to_owned().into(), values.join(" ").into()]);
    }
    page.table(&table);
    page.finish(&[], &warnings)
}

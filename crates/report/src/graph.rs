//! The call graph as text: each function between its callers and its callees.

use crate::counts::{self, ESTIMATE_KEY};
use crate::flat::{LOWER_BOUND_KEY, has_lower_bound};
use crate::numbers::{self, counted};
use crate::page::{Page, Rows, full_name, line_cell, location_cell, place_of, total_title, warnings, weight_cell};
use crate::table::{BOLD, Cell, Column, DIM, PLAIN, Table};
use tallyprof_analysis::copies::Copies;
use tallyprof_analysis::cycles::Cycles;
use tallyprof_analysis::flat::{ArcKind, ArcRow, Flat, FunctionRow};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::system::system_functions;
use tallyprof_profile::{FunctionId, Profile};

/// Unless everything is asked for, an entry lists this many callers and as many callees.
const ARCS_SHOWN: usize = 8;
const NOTABLE_SHARE: f64 = 0.01;
const KEY: &str = "Callers stand above each function and callees below it, with the calls and time of that arc alone.";

/// Shows the `chosen` functions with all their arcs and the places where they were inlined, or else the first `rows`
/// of `flat`.
pub fn graph(profile: &Profile, flat: &Flat, chosen: &[FunctionId], rows: &Rows, width: usize) -> String {
    let chosen: &[FunctionId] = &chosen.iter().map(|&function| flat.row_of(function)).collect::<Vec<_>>();
    // The frames that start a program hold all of its time, and would come first.
    let system = system_functions(profile);
    let only_notable = chosen.is_empty() && rows.filters.is_empty() && rows.limit < usize::MAX;
    let is_dull = |row: &FunctionRow| {
        let own_share = flat.measure.map_or(0.0, |measure| measure.share(row.self_time.weight));
        let is_uncalled = row.calls_seen == 0 || profile[row.function].name == "__libc_start_main";
        system[row.function.index()] && is_uncalled && own_share < NOTABLE_SHARE
    };
    let admitted = |row: &&FunctionRow| {
        (chosen.is_empty() || chosen.contains(&row.function)) && rows.admits_function(&profile[row.function])
    };
    let (dull, notable): (Vec<_>, Vec<_>) =
        flat.functions.iter().filter(admitted).partition(|row| only_notable && is_dull(row));
    let (entries, left_out) = rows.cut(notable.into_iter().chain(dull));
    let mut writer = Writer {
        profile,
        measure: flat.measure.as_ref(),
        cycles: Cycles::new(profile, flat),
        arc_limit: if chosen.is_empty() && rows.limit < usize::MAX { ARCS_SHOWN } else { usize::MAX },
        has_estimate: entries.iter().any(|row| row.doubt.is_some()),
        page: Page::with_heading(profile, flat.measure.as_ref(), flat.instructions, width),
        table: Table::new([
            Column::number("share"),
            Column::number(total_title(profile)),
            Column::number("self").optional(2),
            Column::number("calls"),
            Column::name("function").at_least(32),
            Column::path("where").optional(1),
        ]),
    };
    let mut callers = vec![Vec::new(); profile.functions.len()];
    let mut callees = callers.clone();
    for arc in &flat.arcs {
        callees[arc.caller.index()].push(arc);
        if arc.kind != ArcKind::FromInlined && arc.caller != arc.callee {
            callers[arc.callee.index()].push(arc);
        }
    }
    for row in &entries {
        writer.entry(row, &mut callers[row.function.index()], &mut callees[row.function.index()]);
    }
    if entries.is_empty() {
        writer.page.paragraph(PLAIN, "No function matches.");
    }
    writer.page.table(&writer.table);
    writer.page.gap();
    writer.page.more(left_out, "function");
    writer.name_cycles(&entries);
    if !chosen.is_empty() {
        writer.list_copies(|function| chosen.contains(&flat.row_of(function)), rows);
    }
    let mut keys = vec![if flat.arcs.is_empty() { "This profile does not say who called whom." } else { KEY }];
    keys.extend(entries.iter().any(|row| has_lower_bound(row)).then_some(LOWER_BOUND_KEY));
    keys.extend(writer.has_estimate.then_some(ESTIMATE_KEY));
    writer.page.finish(&keys, &warnings(profile))
}

struct Writer<'a> {
    profile: &'a Profile,
    measure: Option<&'a Measure>,
    cycles: Cycles,
    arc_limit: usize,
    has_estimate: bool,
    page: Page,
    table: Table,
}

impl Writer<'_> {
    fn entry<'f>(&mut self, row: &FunctionRow, callers: &mut [&'f ArcRow], callees: &mut [&'f ArcRow]) {
        if !self.table.is_empty() {
            self.table.row([]);
        }
        let weight = |arc: &ArcRow| arc.time.map_or(0.0, |time| time.weight);
        for arcs in [&mut *callers, &mut *callees] {
            arcs.sort_by(|a, b| weight(b).total_cmp(&weight(a)).then(b.calls.cmp(&a.calls)));
        }
        // On both sides, the costliest arc is the nearest to the function.
        let mut guide = "┌ ";
        if callers.len() > self.arc_limit {
            self.rest(callers.len() - self.arc_limit, "more caller", std::mem::replace(&mut guide, "├ "));
        }
        for arc in callers.iter().take(self.arc_limit).rev() {
            self.arc(arc, arc.caller, std::mem::replace(&mut guide, "├ "));
        }
        let function = &self.profile[row.function];
        let cells = [
            self.page.share(self.measure, row.total_time),
            weight_cell(self.measure, row.total_time.weight),
            weight_cell(self.measure, row.self_time.weight),
            counts::with_doubt(row.calls, row.doubt).into(),
            Cell::new(full_name(function), BOLD).defined_at(place_of(self.profile, function)).after(self.marks(
                row.function,
                row.inlined,
                None,
            )),
            location_cell(self.profile, function),
        ];
        self.table.row(cells);
        for (at, arc) in callees.iter().enumerate().take(self.arc_limit) {
            self.arc(arc, arc.callee, if at + 1 == callees.len() { "  └ " } else { "  ├ " });
        }
        if callees.len() > self.arc_limit {
            self.rest(callees.len() - self.arc_limit, "more callee", "  └ ");
        }
    }

    fn arc(&mut self, arc: &ArcRow, other: FunctionId, guide: &str) {
        // The time of a call to itself is already in the function's own row.
        let time = arc.time.filter(|_| arc.caller != arc.callee).unwrap_or_default();
        self.has_estimate |= arc.doubt.is_some();
        let is_inlined = arc.kind == ArcKind::Inlined || (arc.kind == ArcKind::FromInlined && other == arc.caller);
        let cells = [
            self.page.share(self.measure, time),
            weight_cell(self.measure, time.weight),
            Cell::default(),
            counts::with_doubt(arc.calls, arc.doubt).into(),
            Cell::new(&*self.profile[other].name, PLAIN)
                .defined_at(place_of(self.profile, &self.profile[other]))
                .before(guide)
                .after(self.marks(other, is_inlined, Some(arc))),
        ];
        self.table.row(cells);
    }

    fn rest(&mut self, count: usize, noun: &str, guide: &str) {
        let mut cells = vec![Cell::default(); 4];
        cells.push(Cell::new(counted(count as u64, noun), DIM).before(guide));
        self.table.row(cells);
    }

    fn marks(&self, function: FunctionId, is_inlined: bool, arc: Option<&ArcRow>) -> String {
        let marks = [
            is_inlined.then(|| "inlined".into()),
            arc.filter(|arc| arc.caller == arc.callee).map(|_| "recursive".into()),
            arc.filter(|arc| arc.calls.is_known() && arc.calls.seen() == arc.tail_calls).map(|_| "tail call".into()),
            self.cycles.number_of(function).map(|number| format!("cycle {number}")),
        ];
        let marks: Vec<String> = marks.into_iter().flatten().collect();
        if marks.is_empty() { String::new() } else { format!(" ({})", marks.join(", ")) }
    }

    fn list_copies(&mut self, is_chosen: impl Fn(FunctionId) -> bool, rows: &Rows) {
        let profile = self.profile;
        let mut copies = Copies::new(profile).rows;
        copies.retain(|row| is_chosen(row.copy.function));
        copies.sort_by_key(|row| std::cmp::Reverse((row.entries, row.instructions)));
        let mut table = Table::new([
            Column::number("entries"),
            self.page.instructions_column().optional(1),
            Column::path("called at"),
            Column::name("in the code of"),
            Column::text("estimate, as it was").optional(2),
        ]);
        let (shown, left_out) = rows.cut(copies.into_iter());
        for row in shown {
            table.row([
                counts::with_doubt(row.entries, row.doubt).into(),
                self.page.large_count(row.instructions),
                row.copy.site.map(|site| line_cell(profile, site, PLAIN)).unwrap_or_default(),
                Cell::new(&*profile[row.copy.holder].name, PLAIN),
                Cell::new(row.doubt.map_or("", counts::doubt_name), DIM),
            ]);
        }
        self.page.section("Inlined copies", &table);
        self.page.more(left_out, "place");
    }

    fn name_cycles(&mut self, entries: &[&FunctionRow]) {
        let numbers: std::collections::BTreeSet<_> =
            entries.iter().filter_map(|row| self.cycles.number_of(row.function)).collect();
        self.page.gap();
        for number in numbers {
            let cycle = &self.cycles.all[number - 1];
            let members = cycle.members.iter().take(self.arc_limit);
            let names: Vec<_> = members.map(|&member| crate::text::cut_name(&self.profile[member].name, 60)).collect();
            let rest = match cycle.members.len() - names.len() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            let time = self.measure.zip(cycle.total_time).filter(|(_, total)| total.weight > 0.0);
            let time = time.map(|(measure, total)| format!(" ({} in all)", numbers::share(measure, total)));
            self.page
                .paragraph(PLAIN, &format!("Cycle {number}{}: {}{rest}", time.unwrap_or_default(), names.join(", ")));
        }
    }
}

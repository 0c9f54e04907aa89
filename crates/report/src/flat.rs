//! The flat profile as text, and the summary that ends a recording.

use crate::counts::{self, ESTIMATE_KEY};
use crate::numbers;
use crate::page::{Page, Rows, full_name, location_cell, place_of, total_title, warnings, weight_cell};
use crate::table::{BOLD, CYAN, Cell, Column, DIM, PLAIN, Table};
use std::path::Path;
use tallyprof_analysis::flat::{Flat, FunctionRow};
use tallyprof_analysis::select;
use tallyprof_profile::Profile;

const SUMMARY_ROWS: usize = 8;
/// The column of system time is shown from this share on.
const NOTABLE_SYSTEM_SHARE: f64 = 0.02;
/// From here on, system time is a visible part of a row's own.
const VISIBLE_SHARE: f64 = 0.005;

pub(crate) const LOWER_BOUND_KEY: &str = "≥ leaves out the calls from code that was not counted.";
const SYSTEM_KEY: &str = "The share includes system time, spent in the kernel under a library call.";
const SELF_KEY: &str = "Self includes system time, spent in the kernel under a library call.";
const WRAPPER_KEY: &str = "A share in brackets is also in its callers' rows.";

pub fn report(profile: &Profile, flat: &Flat, rows: &Rows, width: usize) -> String {
    let mut page = Page::with_heading(profile, flat.measure.as_ref(), flat.instructions, width);
    let (shown, left_out) = rows.cut(flat.functions.iter().filter(|row| rows.admits_function(&profile[row.function])));
    let keys = function_table(&mut page, profile, flat, &shown);
    page.more(left_out, "function");
    crate::states::add_waiting_section(&mut page, profile, rows);
    crate::named_counters::add_section(&mut page, profile);
    crate::durations::table(&mut page, profile, &shown);
    page.finish(&keys, &warnings(profile))
}

/// The top functions, the warnings, and the commands to try next on the profile saved at `path`.
pub fn summary(profile: &Profile, path: &Path, width: usize) -> String {
    let has_lines = profile.rows(|counts| &counts.lines).next().is_some();
    let profile = &select::for_summary(profile);
    let flat = Flat::of_source(profile, false);
    let is_own = select::knows_workspace(profile);
    let mut page = Page::with_heading(profile, flat.measure.as_ref(), flat.instructions, width);
    let has_own_cost = |row: &&FunctionRow| row.own_time().weight != 0.0 || row.calls.seen() > 0;
    let top: Vec<&FunctionRow> = flat.functions.iter().filter(has_own_cost).take(SUMMARY_ROWS).collect();
    let keys = function_table(&mut page, profile, &flat, &top);
    crate::named_counters::add_section(&mut page, profile);
    crate::probes::add_section(&mut page, profile);
    crate::heap::add_summary(&mut page, profile);
    crate::waits::add_summary(&mut page, profile);

    let mut next = Page::new(width);
    let is_default =
        path == Path::new("tally.prof") || std::path::absolute("tally.prof").is_ok_and(|usual| usual == path);
    let argument = if is_default { String::new() } else { format!(" {}", shell_word(&path.to_string_lossy())) };
    next.paragraph(
        BOLD,
        &format!("Wrote {}. Next:", if is_default { Path::new("tally.prof") } else { path }.display()),
    );
    let has_stacks = !profile.samples().is_empty();
    let commands = [
        (!profile.probes.is_empty(), "probes", "the values that were seen"),
        (is_own, "report --mine", "all your functions, with the libraries that they call"),
        (true, "report", "every function"),
        (profile.heaps.iter().any(|heap| heap.is_measured()), "heap", "who allocates, the peak and the leaks"),
        (!profile.waits.is_empty(), "waits", "the locks that threads waited for, and who held them"),
        (has_stacks, if is_own { "tree --mine" } else { "tree" }, "the paths that lead to them"),
        (has_stacks, "timeline", "when they ran"),
        (!has_stacks, "graph", "who calls whom"),
        (!profile.locality.is_empty(), "locality", "the loops to change for fewer cache misses"),
        (has_lines, "annotate", "the source, with counts and time"),
    ];
    let mut table = Table::new([Column::text("").at_least(usize::MAX / 1024), Column::text("").optional(0)]);
    for (_, command, purpose) in commands.into_iter().filter(|command| command.0) {
        table.row([Cell::new(format!("  tallyprof {command}{argument}"), CYAN), Cell::new(purpose, DIM)]);
    }
    // A command that is cut short is of no use, so these may overflow.
    table.render(&mut next.text, width.max(argument.len() + 26));
    format!("{}\n{}", page.finish(&keys, &warnings(profile)), next.text)
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+,:@%".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Writes the table, and gives the keys to the marks in it.
fn function_table(page: &mut Page, profile: &Profile, flat: &Flat, rows: &[&FunctionRow]) -> Vec<&'static str> {
    if rows.is_empty() {
        page.paragraph(
            PLAIN,
            if flat.functions.is_empty() { "No function was seen to run." } else { "No function matches." },
        );
    }
    let measure = flat.measure.as_ref();
    let share_of = |weight| measure.map_or(0.0, |measure| measure.share(weight));
    let has_system = rows.iter().any(|row| share_of(row.system_time.weight) >= NOTABLE_SYSTEM_SHARE);
    let mut table = Table::new([
        Column::number("share"),
        Column::number("self"),
        Column::number("system"),
        Column::number(total_title(profile)).optional(4),
        Column::number("calls"),
        Column::number("per call").optional(1),
        page.instructions_column().optional(2),
        Column::name("function").at_least(32),
        Column::path("where").at_least(13).optional(3),
    ]);
    for row in rows {
        let function = &profile[row.function];
        let share = match measure.filter(|_| has_system && row.is_wrapper()) {
            Some(measure) => Cell::new(format!("({})", numbers::percent(measure.share(row.self_time.weight))), DIM),
            None => page.share(measure, row.own_time()),
        };
        // The share is the sum of these two.
        let system = if has_system { row.system_time.weight } else { 0.0 };
        let own = if has_system && row.is_wrapper() { row.self_time.weight } else { row.own_time().weight - system };
        let name = Cell::new(full_name(function), PLAIN).defined_at(place_of(profile, function));
        let per_call = measure.zip(row.per_call()).filter(|(_, per_call)| *per_call > 0.0);
        table.row([
            share,
            weight_cell(measure, own),
            weight_cell(measure, system),
            weight_cell(measure, row.total_time.weight),
            counts::with_doubt(row.calls, row.doubt).into(),
            per_call.map(|(measure, per_call)| numbers::lone_weight(measure.unit, per_call)).into(),
            if crate::page::shows_instructions(profile) { Cell::default() } else { page.large_count(row.instructions) },
            name.after(if row.inlined { " (inlined)" } else { "" }),
            location_cell(profile, function),
        ]);
    }
    page.table(&table);
    let keys = [
        (rows.iter().any(|row| has_lower_bound(row)), LOWER_BOUND_KEY),
        (rows.iter().any(|row| row.doubt.is_some()), ESTIMATE_KEY),
        (has_system, SYSTEM_KEY),
        (!has_system && rows.iter().any(|row| share_of(row.system_time.weight) >= VISIBLE_SHARE), SELF_KEY),
        (has_system && rows.iter().any(|row| row.is_wrapper()), WRAPPER_KEY),
    ];
    keys.into_iter().filter_map(|(used, key)| used.then_some(key)).collect()
}

pub(crate) fn has_lower_bound(row: &FunctionRow) -> bool {
    row.calls.lower_bound().is_some()
}

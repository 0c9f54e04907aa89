//! What value probes saw.

mod json;

pub use json::json;

use crate::numbers::{counted, grouped, percent, signed};
use crate::page::{Page, is_main, line_label};
use crate::table::{BOLD, CYAN, Cell, Column, DIM, PLAIN, Table, YELLOW};
use crate::text::cut_name;
use tallyprof_profile::{FrameId, Number, Probe, ProbeMatch, ProbeValue, Profile, Statistics, ValueSummary};

const BAR: f64 = 24.0;
const MOST_BARS: usize = 16;
const MOST_PLACES: usize = 3;
const NAME_WIDTH: usize = 80;

/// `rows` limits the matches, the common values and the stacks of each probe.
pub fn page(profile: &Profile, probes: &[Probe], rows: usize, width: usize) -> String {
    let mut page = Page::new(width);
    page.line(BOLD, &crate::page::title(profile));
    if probes.is_empty() {
        page.paragraph(PLAIN, "No probe matches.");
    }
    for probe in probes {
        page.gap();
        page.paragraph(BOLD, &probe.spec);
        page.paragraph(PLAIN, &heading(profile, probe));
        probe.notes.iter().for_each(|note| page.paragraph(YELLOW, note));
        add_matches(&mut page, probe, rows);
        // Where every match is on the page, there is nothing to sum up.
        if probe.matches > 2 || probe.left_out() > 0 {
            probe.expressions.iter().for_each(|summary| add_summary(&mut page, summary, probe.matches, rows));
        }
        add_stacks(&mut page, profile, probe, rows);
    }
    page.finish(&[], &crate::notes::of(profile))
}

/// A line for each probe, after a recording. Adds nothing where there are none.
pub fn add_section(page: &mut Page, profile: &Profile) {
    let mut table = Table::new([
        Column::number("hits"),
        Column::number("matches"),
        Column::text("probe"),
        Column::text("last match").optional(1),
    ]);
    for probe in Probe::sum(&profile.probes) {
        let least = if probe.is_partial() { "≥" } else { "" };
        let count =
            |count| Cell::from(if probe.is_bound() { format!("{least}{}", grouped(count)) } else { "?".into() });
        let last = probe.last.last().or(probe.first.last()).map(|last| assignments(&probe, last));
        table.row([
            count(probe.hits),
            count(probe.matches),
            probe.spec.clone().into(),
            Cell::new(last.unwrap_or_default(), DIM),
        ]);
    }
    if !table.is_empty() {
        page.gap();
        page.table(&table);
    }
    if profile.probes.iter().any(|probe| probe.is_bound() && probe.is_partial()) {
        page.paragraph(YELLOW, "Some probes may have missed hits; `tallyprof probes` says which.");
    }
}

fn assignments(probe: &Probe, kept: &ProbeMatch) -> String {
    let pairs =
        probe.expressions.iter().zip(&kept.values).map(|(summary, value)| format!("{} = {value}", summary.expression));
    pairs.collect::<Vec<_>>().join(", ")
}

fn heading(profile: &Profile, probe: &Probe) -> String {
    if !probe.is_bound() {
        return "It never bound, so its hits are unknown.".into();
    }
    let mut names: Vec<_> =
        probe.places.iter().map(|place| cut_name(&profile[place.function].name, NAME_WIDTH)).collect();
    names.sort_unstable();
    names.dedup();
    let mut places = names[..names.len().min(MOST_PLACES)].join(", ");
    if names.len() > MOST_PLACES {
        places += &format!(" and {} more", names.len() - MOST_PLACES);
    }
    let undecided = match probe.undecided {
        0 => String::new(),
        count => format!(
            " At {} the condition needed a value that was missing; print its parts to see which.",
            counted(count, "hit")
        ),
    };
    let least = if probe.is_partial() { "At least " } else { "" };
    format!("{least}{}, {}, in {places}.{undecided}", counted(probe.hits, "hit"), counted(probe.matches, "match"))
}

fn add_matches(page: &mut Page, probe: &Probe, rows: usize) {
    let mut kept: Vec<_> = probe.kept().collect();
    if probe.expressions.is_empty() || kept.is_empty() {
        return;
    }
    let hidden = kept.len().saturating_sub(rows);
    let earliest = rows.div_ceil(2).min(kept.len());
    kept.drain(earliest..earliest + hidden);
    let has_threads = kept.iter().any(|(_, one)| one.tid != kept[0].1.tid);
    let mut table = Table::new([Column::number("match"), Column::number("thread").optional(1), Column::text("values")]);
    let mut next = 1;
    for (number, one) in kept {
        if number != next {
            table.row([Cell::new("…", DIM)]);
        }
        let thread = if has_threads { one.tid.to_string() } else { String::new() };
        table.row([Cell::from(grouped(number)), Cell::new(thread, DIM), assignments(probe, one).into()]);
        next = number + 1;
    }
    page.gap();
    page.table(&table);
    if hidden > 0 {
        page.paragraph(DIM, &format!("--all shows {} more.", grouped(hidden as u64)));
    }
    if probe.left_out() > 0 {
        let left_out = counted(probe.left_out(), "match");
        page.paragraph(DIM, &format!("Not kept, but in the statistics: {left_out}. `record --probe-keep` keeps more."));
    }
}

fn number(number: Number) -> String {
    match number {
        Number::Integer(value) => signed(value),
        Number::Float(_) => ProbeValue::from(number).to_string(),
    }
}

fn bar(count: u64, longest: u64, all: u64, label: String) -> [Cell; 4] {
    let bar = "█".repeat((BAR * count as f64 / longest.max(count).max(1) as f64).ceil() as usize);
    [grouped(count).into(), percent(count as f64 / all.max(1) as f64).into(), Cell::new(bar, CYAN), label.into()]
}

fn bars(title: &'static str) -> Table {
    Table::new([
        Column::number("count"),
        Column::number("share").optional(2),
        Column::text("").optional(1),
        Column::text(title),
    ])
}

fn add_summary(page: &mut Page, summary: &ValueSummary, all: u64, rows: usize) {
    let mut facts = Vec::new();
    if let Some(it) = &summary.statistics {
        let mean: f64 = format!("{:.5e}", it.mean()).parse().unwrap_or(it.mean());
        // From here on, six digits leave none for a fraction.
        let is_whole = (1e5..1e15).contains(&mean.abs());
        let mean = number(if is_whole { Number::Integer(it.mean().round() as i128) } else { Number::Float(mean) });
        let of = if it.of_lengths { "length " } else { "" };
        facts.push(format!("{of}min {}, max {}, mean {mean}", number(it.min), number(it.max)));
    }
    facts.extend(summary.missing.iter().map(|&(why, count)| format!("{} in {}", why.text(), counted(count, "match"))));
    let (is_whole, common) = (summary.others_at_most == 0, &summary.common[..summary.common.len().min(rows)]);
    let is_flat = common.first().is_none_or(|&(_, most)| most == 1 || (!is_whole && most <= all / 100));
    match summary.common.first().map_or(0, |&(_, most)| most + summary.common_error).max(summary.others_at_most) {
        0 => {}
        1 => facts.push("no value came twice".into()),
        most if is_flat => facts.push(format!("no value came more than {} times", grouped(most))),
        _ if is_whole => facts.push(counted(summary.common.len() as u64, "different value")),
        _ => {}
    }
    page.gap();
    page.paragraph(PLAIN, &format!("{}: {}", summary.expression, facts.join("; ")));
    if !is_flat {
        let mut table = bars("most common");
        common.iter().for_each(|(value, count)| table.row(bar(*count, common[0].1, all, value.to_string())));
        page.table(&table);
        if summary.common_error > 0 {
            page.paragraph(DIM, &format!("These counts may be too low by up to {}.", grouped(summary.common_error)));
        }
    }
    let is_told = !is_flat && is_whole && common.len() == summary.common.len();
    if let Some(statistics) = summary.statistics.as_ref().filter(|it| it.histogram.len() > 1 && !is_told) {
        page.gap();
        page.table(&histogram(statistics));
    }
}

fn histogram(statistics: &Statistics) -> Table {
    let groups = statistics.histogram.chunks(statistics.histogram.len().div_ceil(MOST_BARS));
    let groups: Vec<_> = groups.map(|group| (group, group.iter().map(|&(_, count)| count).sum())).collect();
    let longest = groups.iter().map(|&(_, count)| count).max().unwrap_or(0);
    let mut table = bars(if statistics.of_lengths { "length" } else { "range" });
    for (group, count) in groups {
        let (low, high) = (statistics.bounds(group[0].0).0, statistics.bounds(group[group.len() - 1].0).1);
        let low = if low.is_below(statistics.min) { statistics.min } else { low };
        let high = if statistics.max.is_below(high) { statistics.max } else { high };
        let range = if low == high { number(low) } else { format!("{} to {}", number(low), number(high)) };
        table.row(bar(count, longest, statistics.count, range));
    }
    table
}

fn frame_cells(profile: &Profile, frame: FrameId) -> [Cell; 2] {
    let frame = profile[frame];
    let place = frame.source.map(|source| line_label(profile, source)).unwrap_or_default();
    [profile[frame.function].name.clone().into(), Cell::new(place, DIM)]
}

fn add_stacks(page: &mut Page, profile: &Profile, probe: &Probe, rows: usize) {
    let mut table = Table::new([Column::number("matches"), Column::name("stack"), Column::path("line").optional(1)]);
    for stack in probe.stacks.iter().take(rows) {
        let main = stack.frames.iter().rposition(|&frame| is_main(&profile[profile[frame].function]));
        let frames = &stack.frames[main.unwrap_or(0)..];
        for (depth, &frame) in frames.iter().rev().enumerate() {
            let [name, line] = frame_cells(profile, frame);
            let count = if depth == 0 { grouped(stack.matches) } else { String::new() };
            table.row([count.into(), name.before(if depth == 0 { "" } else { "  " }), line]);
        }
    }
    if table.is_empty() {
        return;
    }
    page.gap();
    page.table(&table);
    page.more(probe.stacks.len().saturating_sub(rows), "stack");
    let without = probe.matches - probe.stacks.iter().map(|stack| stack.matches).sum::<u64>();
    if without > 0 {
        page.paragraph(DIM, &format!("Other stacks were not kept: {}.", counted(without, "match")));
    }
}

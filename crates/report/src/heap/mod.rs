//! The heap as text: totals, live bytes over time, sites, leaks and bad frees.

mod chart;
mod json;

pub use json::json;

use crate::numbers::{bytes, compact, counted, duration, grouped, percent};
use crate::page::{Page, Rows, function_cell, is_main, line_label, location_cell};
use crate::table::{BOLD, Cell, Column, DIM, PLAIN, RED, Table, heat};
use tallyprof_analysis::heap::{Figures, Grouping, HeapMetric, Heaps, Site};
use tallyprof_analysis::walk::frame_of;
use tallyprof_profile::{BadFree, Blocks, Count, Frame, Profile, StackId};

const STACKS_SHOWN: usize = 5;
const FRAMES_SHOWN: usize = 6;
const SHORT_LIVED_KEY: &str = "A short-lived block was freed before its thread allocated another.";

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub grouping: Grouping,
    pub order: HeapMetric,
    pub rows: &'a Rows,
}

impl Options<'_> {
    fn sites(&self, profile: &Profile, heaps: &Heaps, grouping: Grouping, order: HeapMetric) -> Vec<Site> {
        let mut sites = heaps.sites(grouping, order);
        sites.retain(|site| self.rows.admits_function(&profile[frame_of(profile, site.stack).function]));
        sites
    }
}

pub fn text(profile: &Profile, heaps: &Heaps, options: Options, width: usize) -> String {
    let mut page = Page::with_heading(profile, None, Count::Unknown, width);
    totals(&mut page, heaps);
    page.gap();
    chart::draw(&mut page, heaps.highest);
    page.gap();
    let (shown, left_out) =
        options.rows.cut(options.sites(profile, heaps, options.grouping, options.order).into_iter());
    site_table(&mut page, profile, heaps, &shown, options);
    page.more(left_out, "site");

    let limit = if options.rows.limit == usize::MAX { usize::MAX } else { STACKS_SHOWN };
    let mut leaks = options.sites(profile, heaps, Grouping::Stack, HeapMetric::Leaked);
    leaks.retain(|site| site.figures.leaked.count > 0);
    for site in leaks.iter().take(limit) {
        page.gap();
        page.line(RED, &format!("Leaked {}", blocks(site.figures.leaked)));
        stack(&mut page, profile, site.stack);
    }
    page.more(leaks.len().saturating_sub(limit), "leaking stack");
    let frees = bad_frees(heaps);
    frees.iter().take(limit).for_each(|free| bad_free(&mut page, profile, free));
    page.more(frees.len().saturating_sub(limit), "bad free");
    let has_short_lived = shown.iter().any(|site| site.figures.short_lived > 0);
    page.finish(if has_short_lived { &[SHORT_LIVED_KEY] } else { &[] }, &warnings(profile, heaps))
}

/// The totals in a sentence, for the end of a recording.
pub(crate) fn add_summary(page: &mut Page, profile: &Profile) {
    let Ok(heaps) = Heaps::new(profile) else { return };
    let Figures { allocated, at_peak, .. } = heaps.total;
    let leaks =
        heaps.total.known_leaks().map_or("leaks unknown".into(), |leaks| format!("{} leaked", bytes(leaks.bytes)));
    let (count, all, peak) = (counted(allocated.count, "allocation"), bytes(allocated.bytes), bytes(at_peak.bytes));
    let least = if heaps.total.is_partial { "at least " } else { "" };
    page.gap();
    page.paragraph(PLAIN, &format!("Heap: {least}{count} of {all} in all, {peak} at the peak, {leaks}."));
    if let bad @ 1.. = bad_frees(&heaps).iter().map(|free| free.count).sum() {
        page.paragraph(RED, &format!("{} of what was not a live block.", counted(bad, "free")));
    }
}

fn warnings(profile: &Profile, heaps: &Heaps) -> Vec<String> {
    [crate::notes::apart_from_time(profile), crate::notes::sentences(&heaps.notes(None))].concat()
}

fn bad_frees<'a>(heaps: &Heaps<'a>) -> Vec<&'a BadFree> {
    let mut frees: Vec<_> = heaps.measured.iter().flat_map(|heap| &heap.bad_frees).collect();
    frees.sort_by_key(|free| (std::cmp::Reverse(free.count), free.stack));
    frees
}

fn blocks(blocks: Blocks) -> String {
    format!("{} in {}", bytes(blocks.bytes), counted(blocks.count, "block"))
}

fn totals(page: &mut Page, heaps: &Heaps) {
    let total = &heaps.total;
    let short_lived = percent(total.short_lived as f64 / total.allocated.count.max(1) as f64);
    let peak_time = format!("after {}", duration(heaps.highest.peak_seconds));
    let mut rows = vec![
        (
            if total.is_partial { "allocated, at least" } else { "allocated" },
            total.allocated,
            format!("{short_lived} short-lived"),
        ),
        ("at the peak", total.at_peak, peak_time),
    ];
    match total.reachable() {
        Some(reachable) => rows.extend([
            ("leaked", total.leaked, "nothing pointed to them at exit".into()),
            ("still reachable", reachable, String::new()),
        ]),
        None => {
            rows.extend((total.leaked.count > 0).then(|| ("leaked", total.leaked, "at least".into())));
            rows.push(("live at the end", total.at_exit, "leaks are unknown".into()));
        }
    }
    let mut table =
        Table::new([Column::text(""), Column::number("bytes"), Column::number("blocks"), Column::text("").optional(0)]);
    for (name, blocks, remark) in rows {
        let style = if name == "leaked" && blocks.count > 0 { RED } else { PLAIN };
        let [size, count] = [bytes(blocks.bytes), grouped(blocks.count)].map(|text| Cell::new(text, style));
        table.row([Cell::new(name, BOLD), size, count, Cell::new(remark, DIM)]);
    }
    page.table(&table);
}

fn site_table(page: &mut Page, profile: &Profile, heaps: &Heaps, sites: &[Site], options: Options) {
    let priority = |metric, usual| if options.order == metric { u8::MAX } else { usual };
    let mut table = Table::new([
        Column::number("bytes"),
        Column::number("blocks"),
        Column::number("at peak").optional(priority(HeapMetric::Peak, 6)),
        Column::number("leaked").optional(priority(HeapMetric::Leaked, 5)),
        Column::number("at exit").optional(priority(HeapMetric::AtExit, 1)),
        Column::number("short-lived").optional(priority(HeapMetric::ShortLived, 3)),
        Column::number("sizes").optional(2),
        Column::name("function").at_least(22),
        Column::path("where").at_least(13).optional(4),
    ]);
    for Site { stack, figures } in sites {
        let cell = |metric, text: fn(u64) -> String| match figures.get(metric) {
            0 if metric != HeapMetric::Bytes => Cell::default(),
            amount => Cell::new(text(amount), heat(amount as f64 / heaps.total.get(metric).max(1) as f64)),
        };
        let sizes = figures.smallest.zip(figures.largest).map(|(smallest, largest)| match smallest == largest {
            true => bytes(smallest),
            false => format!("{} – {}", bytes(smallest), bytes(largest)),
        });
        let frame = frame_of(profile, *stack);
        table.row([
            cell(HeapMetric::Bytes, bytes),
            cell(HeapMetric::Allocations, compact),
            cell(HeapMetric::Peak, bytes),
            if figures.known_leaks().is_some() { cell(HeapMetric::Leaked, bytes) } else { Cell::new("?", DIM) },
            cell(HeapMetric::AtExit, bytes),
            cell(HeapMetric::ShortLived, compact),
            sizes.into(),
            function_cell(&profile[frame.function], PLAIN),
            place_cell(profile, frame),
        ]);
        let callers = if options.grouping == Grouping::Stack { FRAMES_SHOWN - 1 } else { 0 };
        for caller in profile.frames_of(*stack).skip(1).take(callers) {
            let mut cells: [Cell; 9] = Default::default();
            (cells[7], cells[8]) =
                (function_cell(&profile[caller.function], DIM).before("← "), place_cell(profile, caller));
            table.row(cells);
        }
    }
    if sites.is_empty() {
        page.paragraph(
            PLAIN,
            if heaps.total.allocated.count == 0 { "Nothing was allocated." } else { "No site matches." },
        );
    }
    page.table(&table);
}

fn place_cell(profile: &Profile, frame: &Frame) -> Cell {
    let line = |source| Cell::new(line_label(profile, source), DIM);
    frame.source.map_or_else(|| location_cell(profile, &profile[frame.function]), line)
}

/// Innermost first, and no further than `main`.
fn stack(page: &mut Page, profile: &Profile, stack: StackId) {
    let mut table = Table::new([Column::name(""), Column::path("")]);
    for frame in profile.frames_of(stack).take(FRAMES_SHOWN) {
        let function = &profile[frame.function];
        table.row([function_cell(function, PLAIN).before("  "), place_cell(profile, frame)]);
        if is_main(function) {
            break;
        }
    }
    page.table(&table);
}

fn bad_free(page: &mut Page, profile: &Profile, free: &BadFree) {
    let what = if free.allocated_at.is_some() { "Double free" } else { "Free of an unknown block" };
    page.gap();
    page.line(RED, &format!("{what}, {}", counted(free.count, "time")));
    stack(page, profile, free.stack);
    for (title, earlier) in [("The block was freed before by", free.freed_at), ("and allocated by", free.allocated_at)]
    {
        if let Some(earlier) = earlier {
            page.line(PLAIN, title);
            stack(page, profile, earlier);
        }
    }
}

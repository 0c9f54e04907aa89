//! `tallyprof locality`: suggestions, the histogram of distances, and the miss curve.

mod json;
pub mod words;

pub use json::json;

use crate::annotate::sources::Sources;
use crate::numbers::{compact, counted, grouped, percent};
use crate::page::{Page, line_label, title};
use crate::table::{BOLD, CYAN, Cell, Column, DIM, PLAIN, Table, heat};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use tallyprof_analysis::locality::{Advice, Cause, Distances, Finding, Location, Role, Summary};
use tallyprof_profile::SourceLine;
use words::size;

/// The powers of two from 4 KiB to 1 GiB.
pub const CURVE: RangeInclusive<u32> = 12..=30;
/// The marks of the first suggestions in the histogram.
const MARKS: &str = "123456789";
const OTHER_MARK: &str = "·";
const BAR: f64 = 40.0;

pub struct LocalityView<'a> {
    pub summary: &'a Summary<'a>,
    pub advice: &'a Advice,
    pub sources: &'a Sources,
    /// How many suggestions to show.
    pub limit: usize,
    /// Also show the histogram of reference distances.
    pub references: bool,
    /// The user named no cache, so the machine's others get a line each.
    pub other_caches: bool,
}

impl LocalityView<'_> {
    pub fn text(&self, width: usize) -> String {
        let (summary, advice) = (self.summary, self.advice);
        let mut page = Page::new(width);
        page.line(BOLD, &title(summary.profile));
        let basis = if summary.is_sampled { "sampled" } else { "all measured" };
        let (accesses, line_size) = (counted(summary.accesses, "access"), summary.line_size);
        page.paragraph(PLAIN, &format!("{accesses} to lines of {line_size} bytes, {basis}"));
        let (cache, misses, ratio) = (size(advice.cache), self.count(advice.misses), self.ratio(advice.cache));
        let cold = percent(summary.cold.min(advice.misses) / advice.misses.max(1.0));
        page.paragraph(
            PLAIN,
            &format!("In a cache of {cache}, {misses} miss: {ratio}. {cold} of those are first touches."),
        );

        let mut warnings = BTreeSet::new();
        for (index, finding) in advice.suggestions.iter().enumerate().take(self.limit) {
            self.suggestion(&mut page, index, finding, &mut warnings);
        }
        page.gap();
        page.more(advice.suggestions.len().saturating_sub(self.limit), "suggestion");
        if advice.suggestions.is_empty() {
            page.paragraph(BOLD, "No interchange, tiling or fusion would remove 1% of these misses.");
        }
        self.others(&mut page);
        if self.other_caches {
            self.other_caches(&mut page);
        }
        self.reuse_histogram(&mut page);
        if self.references {
            self.reference_histogram(&mut page);
        }
        self.curve(&mut page);
        let keys = [
            Some("Each thread has a fully associative cache of its own here."),
            summary.is_sampled.then_some("± is the error of sampling, 19 times in 20; --locality=exact has none."),
            (!advice.suggestions.is_empty()).then_some("Whether a change keeps the results is for you to check."),
        ];
        // Those that speak of -F are about samples of time, which this view does not show.
        let warnings: Vec<String> =
            crate::notes::apart_from_time(summary.profile).into_iter().chain(warnings).collect();
        page.finish(&keys.into_iter().flatten().collect::<Vec<_>>(), &warnings)
    }

    fn count(&self, count: f64) -> String {
        let count = count.round() as u64;
        if self.summary.is_sampled { format!("~{}", compact(count)) } else { grouped(count) }
    }

    fn error(&self, cache: u64) -> Option<String> {
        let points = self.summary.share_of_accesses(self.summary.error(cache)?) * 100.0;
        Some(format!("±{:.1}", points.clamp(0.1, 100.0)))
    }

    fn ratio(&self, cache: u64) -> String {
        let ratio = percent(self.summary.share_of_accesses(self.summary.misses(cache)));
        self.error(cache).map_or(ratio.clone(), |error| format!("{ratio} {error}"))
    }

    fn suggestion(&self, page: &mut Page, index: usize, finding: &Finding, warnings: &mut BTreeSet<String>) {
        let profile = self.summary.profile;
        page.gap();
        let (title, share) = (words::title(profile, finding), percent(finding.share));
        page.paragraph(heat(finding.share).bold(), &format!("{}. {title}: {share} of the misses", index + 1));
        page.paragraph(PLAIN, &words::advice(profile, finding, self.advice.cache));
        let mut table = Table::new([Column::number(""), Column::path(""), Column::text("").at_least(30)]);
        let mut row = |role: &str, place: String, source: Option<SourceLine>| {
            let text = source.and_then(|source| {
                let file = self.sources.read(profile, &profile[source.file].path);
                warnings.extend(file.warning());
                file.line(source.line)
            });
            let text = text.as_deref().unwrap_or_default().trim();
            table.row([Cell::new(format!("  {role}"), DIM), Cell::new(place, CYAN), Cell::new(text, PLAIN)]);
        };
        let roles = if finding.cause == Cause::Fusion { ["first", "second"] } else { ["outer", "inner"] };
        let ends = [("use", &finding.used), ("reuse", &finding.reuse)];
        for (role, location) in roles.into_iter().zip(&finding.locations).chain(ends) {
            let call = location.called_from.and_then(|(_, source)| source);
            call.inspect(|&call| row(role, line_label(profile, call), Some(call)));
            if call.is_none() || location.role != Role::Call {
                row(if call.is_some() { "its loop" } else { role }, self.label(location), location.source);
            }
        }
        page.table(&table);
        let lines = finding.distances.median();
        let (data, accesses) =
            (size(lines.saturating_mul(self.summary.line_size.into())), compact(finding.references as u64));
        page.paragraph(
            DIM,
            &format!("Between use and reuse now: about {data} of other data, and {accesses} accesses."),
        );
    }

    fn label(&self, location: &Location) -> String {
        let profile = self.summary.profile;
        let place = words::place(profile, location);
        if location.source.is_some() { place } else { format!("{} at {place}", profile[location.function].name) }
    }

    fn others(&self, page: &mut Page) {
        let mut table =
            Table::new([Column::number("share"), Column::text("carried"), Column::path("missing at").optional(0)]);
        for finding in self.advice.others.iter().take(self.limit) {
            let title = words::title(self.summary.profile, finding);
            table.row([percent(finding.share).into(), title.into(), Cell::new(self.label(&finding.reuse), CYAN)]);
        }
        section(page, "Misses with no suggestion", &table);
        page.more(self.advice.others.len().saturating_sub(self.limit), "group");
    }

    fn other_caches(&self, page: &mut Page) {
        let columns = [
            Column::number("cache"),
            Column::number("misses"),
            Column::number("share"),
            Column::text("first suggestion"),
        ];
        let mut table = Table::new(columns);
        for cache in self.summary.caches().into_iter().filter(|&cache| cache != self.advice.cache) {
            let advice = Advice::new(self.summary, cache);
            let best = advice.suggestions.first();
            let title = best.map(|best| words::title(self.summary.profile, best));
            table.row([
                size(cache).into(),
                self.ratio(cache).into(),
                best.map(|it| percent(it.share)).into(),
                title.into(),
            ]);
        }
        section(page, "The machine's other caches (--cache SIZE ranks for one)", &table);
    }

    fn reuse_histogram(&self, page: &mut Page) {
        let summary = self.summary;
        let marked = self.advice.suggestions.iter().take(self.limit).zip(MARKS.chars());
        let parts: Vec<_> = marked.map(|(finding, mark)| (mark, finding.distances.by_octave())).collect();
        // The many short reuses share a row, and do not set the scale.
        let shortest = (1u64 << CURVE.start()).div_ceil(summary.line_size.into()).ilog2();
        let mut octaves = summary.reuse_distances.by_octave();
        let long = octaves.split_off(&(shortest + 1));
        let most = long.values().fold(summary.cold.max(1.0), |most, &count| most.max(count));
        let mut table = histogram_table("data between");
        let short = octaves.values().fold(0.0, |sum, count| sum + count);
        self.bar_row(
            &mut table,
            format!("under {}", size(u64::from(summary.line_size) << shortest)),
            short,
            String::new(),
        );
        for (&octave, &count) in long.iter().filter(|&(_, &count)| count >= most / 2000.0) {
            let cells = |count: f64| (count.min(most) / most * BAR).round() as usize;
            let mut bar = String::new();
            for (mark, own) in &parts {
                bar.extend(std::iter::repeat_n(*mark, cells(own.get(&octave).copied().unwrap_or(0.0))));
            }
            bar += &OTHER_MARK.repeat(cells(count).saturating_sub(bar.len()));
            let from = (1u64 << (octave - 1)).saturating_mul(summary.line_size.into());
            self.bar_row(&mut table, format!("from {}", size(from)), count, bar);
        }
        self.bar_row(
            &mut table,
            "first touch".into(),
            summary.cold,
            OTHER_MARK.repeat((summary.cold / most * BAR) as usize),
        );
        section(page, "Reuse distances (a digit marks the misses of that suggestion)", &table);
    }

    fn reference_histogram(&self, page: &mut Page) {
        let octaves = Distances::by_octave(&self.summary.reference_distances);
        let most = octaves.values().fold(1.0, |most: f64, &count| most.max(count));
        let mut table = histogram_table("accesses between");
        for (octave, count) in octaves {
            let from = compact((1u128 << octave >> 1) as u64);
            self.bar_row(&mut table, format!("from {from}"), count, OTHER_MARK.repeat((count / most * BAR) as usize));
        }
        section(page, "Reference distances", &table);
    }

    fn bar_row(&self, table: &mut Table, label: String, count: f64, bar: String) {
        let share = percent(self.summary.share_of_accesses(count).min(1.0));
        table.row([label.into(), self.count(count).into(), share.into(), Cell::new(bar, CYAN)]);
    }

    fn curve(&self, page: &mut Page) {
        let summary = self.summary;
        let mut table = Table::new([
            Column::number("cache"),
            Column::number("misses").optional(1),
            Column::number("ratio"),
            Column::number(""),
            Column::text("").optional(0),
        ]);
        let most = summary.misses(1 << CURVE.start()).max(1.0);
        for cache in CURVE.map(|power| 1u64 << power).filter(|&cache| cache >= summary.line_size.into()) {
            let misses = summary.misses(cache);
            let is_last = misses <= summary.misses(u64::MAX);
            table.row([
                format!("{}{}", if is_last { "from " } else { "" }, size(cache)).into(),
                self.count(misses).into(),
                percent(summary.share_of_accesses(misses)).into(),
                Cell::new(self.error(cache).unwrap_or_default(), DIM),
                Cell::new("█".repeat((misses / most * BAR).round() as usize), CYAN),
            ]);
            if is_last {
                break;
            }
        }
        section(page, "Misses by cache size", &table);
    }
}

fn histogram_table(distance: &'static str) -> Table {
    Table::new([Column::number(distance), Column::number("accesses"), Column::number("share"), Column::text("")])
}

fn section(page: &mut Page, title: &str, table: &Table) {
    if !table.is_empty() {
        page.gap();
        page.paragraph(BOLD, title);
        page.table(table);
    }
}

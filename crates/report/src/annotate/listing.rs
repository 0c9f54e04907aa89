//! The lines of one source file, beside their numbers.

use super::sources::Sources;
use super::{misses_cell, total_cell};
use crate::counts;
use crate::numbers::{counted, grouped};
use crate::page::{Page, line_label};
use crate::table::{BOLD, CYAN, Cell, Column, DIM, PLAIN, RED, Table};
use crate::text::cut_start;
use std::ops::RangeInclusive;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::source::{FileFacts, LineBranch, LineFacts};
use tallyprof_profile::{Count, Profile, RawPath, SourceLine};

/// Inlining can give one line hundreds of branches.
const BRANCHES_SHOWN: usize = 4;
const ARMS_SHOWN: usize = 8;
pub(super) const NEVER: &str = "never";
const NEVER_KEY: &str = "A line with no count has no machine code of its own that was counted.";
const TOTAL_KEY: &str = "The total includes what a line calls.";

pub(super) struct Listing<'a> {
    profile: &'a Profile,
    measure: Option<&'a Measure>,
    sources: &'a Sources,
    has_counts: bool,
    has_totals: bool,
    has_estimates: bool,
    pub warnings: Vec<String>,
}

impl<'a> Listing<'a> {
    pub fn new(profile: &'a Profile, measure: Option<&'a Measure>, sources: &'a Sources) -> Self {
        Self {
            profile,
            measure,
            sources,
            has_counts: false,
            has_totals: false,
            has_estimates: false,
            warnings: Vec::new(),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let keys =
            [(self.has_totals, TOTAL_KEY), (self.has_counts, NEVER_KEY), (self.has_estimates, counts::ESTIMATE_KEY)];
        keys.into_iter().filter_map(|(is_used, key)| is_used.then_some(key))
    }

    pub fn file(&mut self, page: &mut Page, path: &RawPath, facts: &FileFacts, ranges: &[RangeInclusive<u32>]) {
        let source = self.sources.read(self.profile, path);
        self.warnings.extend(source.warning());
        let mut table = Table::new([
            Column::number("self"),
            Column::number("total").optional(2),
            Column::number("count"),
            Column::number("misses"),
            Column::number("line"),
            Column::text("").at_least(40),
        ]);
        let nothing = LineFacts::default();
        for range in ranges {
            if !table.is_empty() {
                table.row([Cell::default(), Cell::default(), Cell::default(), Cell::default(), Cell::new("⋮", DIM)]);
            }
            // Past the end of the text, or without it, only the lines with numbers are worth a row.
            let with_text = *range.start()..=source.line_count().min(*range.end());
            let beyond =
                facts.lines.range(range.clone()).map(|(&line, _)| line).filter(|&line| line > source.line_count());
            for line in with_text.chain(beyond) {
                let text = source.line(line).unwrap_or_default();
                self.line(page, &mut table, (path, line), &text, facts.lines.get(&line).unwrap_or(&nothing));
            }
        }
        page.gap();
        let flag = source.flag();
        page.line(BOLD, &format!("{}{flag}", cut_start(&path.text(), page.width.saturating_sub(flag.len()))));
        page.table(&table);
    }

    fn line(
        &mut self,
        page: &mut Page,
        table: &mut Table,
        (path, line): (&RawPath, u32),
        text: &str,
        facts: &LineFacts,
    ) {
        self.has_counts |= facts.count.exact().is_some();
        self.has_estimates |= facts.doubt.is_some();
        self.has_totals |= facts.total_time.weight > facts.self_time.weight;
        let count = match facts.count {
            Count::Exact(0) => Cell::new(NEVER, RED),
            Count::Unknown => Cell::new(counts::with_noun(facts.calls, "call").unwrap_or_default(), DIM),
            count => counts::with_doubt(count, facts.doubt).into(),
        };
        table.row([
            page.share_or_amount(self.measure, facts.self_time),
            total_cell(page, self.measure, facts.self_time, facts.total_time),
            count,
            misses_cell(page, facts),
            Cell::new(line.to_string(), DIM),
            Cell::new(text.trim_end(), if facts.count == Count::Exact(0) { DIM } else { PLAIN }),
        ]);
        let indent = &text[..text.len() - text.trim_start().len()];
        for note in notes(facts).into_iter().chain(self.arm_notes(path, facts)) {
            let mut cells = vec![Cell::default(); 5];
            // The numbers matter more than lining up with deeply nested code.
            cells.push(Cell::new(format!("↳ {note}"), CYAN).before(" ".repeat(indent.len().min(page.width / 8))));
            table.row(cells);
        }
    }

    fn arm_notes(&self, path: &RawPath, facts: &LineFacts) -> Vec<String> {
        let place = |target: Option<SourceLine>| match target {
            Some(target) if self.profile[target.file].path == *path => format!("line {}", target.line),
            Some(target) => line_label(self.profile, target),
            None => "code with no line".into(),
        };
        arm_notes(facts.arms_by_count().into_iter().map(|(target, count)| (place(target), count)).collect())
    }
}

/// `arms` has the most taken first, each with the place that it leads to.
pub(super) fn arm_notes(arms: Vec<(String, Count)>) -> Vec<String> {
    // A note on one rarer arm would take as much room as that arm.
    let (shown, rarer) = arms.split_at(if arms.len() > ARMS_SHOWN + 1 { ARMS_SHOWN } else { arms.len() });
    let mut notes: Vec<_> =
        shown.iter().map(|(place, count)| format!("{} to {place}", counts::in_words(*count))).collect();
    if !rarer.is_empty() {
        let mut sum = Count::Unknown;
        rarer.iter().for_each(|&(_, count)| sum.add_known(count));
        notes.push(format!("{} to {}", counts::in_words(sum), counted(rarer.len() as u64, "rarer arm")));
    }
    notes
}

fn notes(facts: &LineFacts) -> Vec<String> {
    let runs = |branch: &LineBranch| {
        branch.outcomes.iter().flatten().fold(0, |sum: u64, &count| sum.saturating_add(count.seen()))
    };
    let mut branches: Vec<&LineBranch> = facts.branches.iter().filter(|branch| runs(branch) > 0).collect();
    let left_out = branches.len().saturating_sub(BRANCHES_SHOWN);
    if left_out > 0 {
        branches.sort_by_key(|branch| std::cmp::Reverse(runs(branch)));
    }
    let mut notes = Vec::from_iter(closure_note(facts));
    notes.extend(branches.into_iter().take(BRANCHES_SHOWN).map(branch_note));
    notes.extend((left_out > 0).then(|| counted(left_out as u64, "rarer branch")));
    let regions = facts.regions.iter().filter(|region| Count::Exact(region.count) != facts.count);
    notes.extend(regions.map(|region| match region.count {
        0 => format!("from column {}: {NEVER}", region.start.column),
        count => format!("from column {}: {}", region.start.column, grouped(count)),
    }));
    notes
}

fn closure_note(facts: &LineFacts) -> Option<String> {
    let own = facts.count.seen().checked_sub(facts.of_closure).filter(|&own| own > 0 && facts.of_closure > 0)?;
    Some(format!("{} of the line, {} of its closure", grouped(own), grouped(facts.of_closure)))
}

/// Only a compiler's own counters know true from false; machine code knows whether it jumped.
fn branch_note(branch: &LineBranch) -> String {
    let [first, second] = branch.outcomes.map(|way| way.map_or("impossible".into(), counts::in_words));
    match branch.column {
        Some(column) => format!("column {column}: true {first}, false {second}"),
        None => format!("taken {first}, not taken {second}"),
    }
}

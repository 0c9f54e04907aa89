//! Source and machine code, with counts, branches and time beside each line.

pub mod asm;
mod json;
mod listing;
pub mod sources;

use crate::numbers::{self, grouped};
use crate::page::{Page, Rows, warnings};
use crate::table::{Cell, Column, DIM, PLAIN, Table};
use listing::Listing;
use sources::Sources;
use std::ops::RangeInclusive;
use tallyprof_analysis::coverage::Fraction;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::locality::Summary as Locality;
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::source::{Files, LineFacts, add_misses, line_facts, lines_of};
use tallyprof_profile::{Count, FunctionId, Profile, RawPath, is_system_source};

/// Lines around each of the top ones.
const CONTEXT: u32 = 3;
/// Excerpts that are no further apart are shown as one.
const JOINED_GAP: u32 = 4;
/// A program whose files that ran have no more lines than this is shown whole.
const SMALL_PROGRAM: usize = 200;
/// A line of the standard library is shown with a function that it is inlined into from this share on.
const NOTABLE_SHARE: f64 = 0.01;
const WHOLE: RangeInclusive<u32> = 1..=u32::MAX;

/// Which source to show.
#[derive(Default)]
pub struct Focus {
    pub functions: Vec<FunctionId>,
    /// Whether the counts were cut down to the machine code of `functions`.
    pub only_their_code: bool,
    pub files: Vec<RawPath>,
    /// Whether the functions that never ran are known, without which a file's share of lines that ran would flatter.
    pub knows_unreached: bool,
    /// The size of the cache whose misses to show; `None` for the smallest of the recording machine.
    pub cache: Option<u64>,
}

pub struct Annotation<'a> {
    profile: &'a Profile,
    flat: &'a Flat,
    focus: &'a Focus,
    sources: &'a Sources,
    files: Files<'a>,
    /// Of the misses, where the profile has any; and whether they are estimates.
    cache: Option<(u64, bool)>,
}

type Excerpts<'a> = Vec<(&'a RawPath, Vec<RangeInclusive<u32>>)>;
type TopLine<'a> = (&'a RawPath, u32, &'a LineFacts);

impl<'a> Annotation<'a> {
    pub fn new(profile: &'a Profile, flat: &'a Flat, focus: &'a Focus, sources: &'a Sources) -> Self {
        let mut files = line_facts(profile, flat, focus.only_their_code.then_some(&focus.functions));
        let cache = Locality::new(profile).ok().map(|locality| {
            let cache = focus.cache.unwrap_or(locality.caches()[0]);
            add_misses(&mut files, &locality, cache, focus.only_their_code.then_some(&focus.functions));
            (cache, locality.is_sampled)
        });
        files.retain(|path, _| focus.files.is_empty() || focus.files.contains(path));
        if !focus.functions.is_empty() && !focus.only_their_code {
            let ranges: Vec<_> = focus.functions.iter().filter_map(|&function| lines_of(profile, function)).collect();
            for (path, file) in &mut files {
                file.lines.retain(|line, _| ranges.iter().any(|(own, range)| own == path && range.contains(line)));
            }
            files.retain(|_, file| !file.lines.is_empty());
        }
        Self { profile, flat, focus, sources, files, cache }
    }

    /// Whether no line has a count or any time.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn measure(&self) -> Option<&Measure> {
        self.flat.measure.as_ref()
    }

    pub fn text(&self, rows: &Rows, width: usize) -> String {
        let mut page = Page::with_heading(self.profile, self.measure(), self.flat.instructions, width);
        let everything = rows.limit == usize::MAX;
        let top = self.top_lines(if everything { 10 } else { rows.limit });
        let (excerpts, hint) = match self.focus {
            Focus { functions, .. } if !functions.is_empty() => (self.function_excerpts(), None),
            Focus { files, .. } if !files.is_empty() || everything || self.is_small() => (self.whole_files(), None),
            _ => (around(&top), Some("--function and --source show more of the code, and --all shows every file.")),
        };
        let mut listing = Listing::new(self.profile, self.measure(), self.sources);
        for (path, ranges) in excerpts {
            listing.file(&mut page, path, &self.files[path], &ranges);
        }
        if self.focus.functions.is_empty() {
            self.top_table(&mut page, &top);
            self.file_table(&mut page, rows);
        }
        let misses_key = self.cache.map(|(cache, is_sampled)| {
            let basis = if is_sampled { "estimated for" } else { "those in" };
            format!("Misses are {basis} a cache of {}; --cache chooses another.", crate::locality::words::size(cache))
        });
        let keys: Vec<&str> = listing.keys().map(|key| key as &str).chain(misses_key.as_deref()).chain(hint).collect();
        page.finish(&keys, &[warnings(self.profile), listing.warnings].concat())
    }

    fn top_lines(&self, limit: usize) -> Vec<TopLine<'_>> {
        let all = self
            .files
            .iter()
            .flat_map(|(&path, file)| file.lines.iter().map(move |(&line, facts)| (path, line, facts)));
        let counts = |facts: &LineFacts| {
            ((facts.instructions, facts.misses.map(|misses| misses as u64)), facts.count_or_calls())
        };
        let ran = |&(path, _, facts): &TopLine| {
            (counts(facts).1.seen() > 0 || facts.misses > Some(0.0)) && !is_system_source(path.as_path())
        };
        let mut lines: Vec<TopLine> = all.filter(|line| line.2.own_time.weight > 0.0 || ran(line)).collect();
        lines.sort_by(|a, b| b.2.own_time.weight.total_cmp(&a.2.own_time.weight).then(counts(b.2).cmp(&counts(a.2))));
        lines.truncate(limit);
        lines
    }

    fn is_small(&self) -> bool {
        let own = self.files.iter().filter(|(path, _)| !is_system_source(path.as_path()));
        let lines: usize = own.filter_map(|(_, file)| file.lines.keys().last()).map(|&last| last as usize).sum();
        (1..=SMALL_PROGRAM).contains(&lines)
    }

    fn whole_files(&self) -> Excerpts<'_> {
        let wanted = |path: &&&RawPath| !self.focus.files.is_empty() || !is_system_source(path.as_path());
        self.files.keys().filter(wanted).map(|&path| (path, vec![WHOLE])).collect()
    }

    /// The function's own text first, then the lines that were inlined into it.
    fn function_excerpts(&self) -> Excerpts<'_> {
        let mut excerpts = Excerpts::new();
        for (path, range) in self.focus.functions.iter().filter_map(|&function| lines_of(self.profile, function)) {
            let last = self.files.get(path).and_then(|file| file.lines.range(range.clone()).next_back());
            last.inspect(|(last, _)| add_excerpt(&mut excerpts, path, *range.start()..=**last));
        }
        let instructions = self.files.values().map(|file| file.instructions.seen()).sum::<u64>() as f64;
        let time: f64 =
            self.files.values().flat_map(|file| file.lines.values()).map(|line| line.self_time.weight).sum();
        for (&path, file) in &self.files {
            let is_own = !is_system_source(path.as_path());
            for (&line, facts) in &file.lines {
                let notable = facts.self_time.weight > time * NOTABLE_SHARE
                    || facts.instructions.seen() as f64 > instructions * NOTABLE_SHARE;
                if is_own || notable {
                    add_excerpt(&mut excerpts, path, line..=line);
                }
            }
        }
        joined(excerpts)
    }

    fn top_table(&self, page: &mut Page, top: &[TopLine]) {
        let mut table = Table::new([
            Column::number("share"),
            Column::number("count"),
            page.instructions_column().optional(1),
            Column::number("misses"),
            Column::path("line"),
            Column::text("").at_least(30),
        ]);
        for &(path, line, facts) in top {
            let source = self.sources.read(self.profile, path);
            table.row([
                page.share_or_amount(self.measure(), facts.own_time),
                crate::counts::with_doubt(facts.count_or_calls(), facts.doubt).into(),
                page.large_count(facts.instructions),
                misses_cell(page, facts),
                format!("{}:{line}", path.base_name()).into(),
                Cell::new(source.line(line).unwrap_or_default().trim(), DIM),
            ]);
        }
        page.section("Top lines, with the library code that they call", &table);
    }

    fn file_table(&self, page: &mut Page, rows: &Rows) {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by(|(_, a), (_, b)| {
            b.own_time.weight.total_cmp(&a.own_time.weight).then(b.instructions.cmp(&a.instructions))
        });
        let mut table = Table::new([
            Column::number("share"),
            Column::number("lines that ran"),
            Column::number("branch ways taken").optional(1),
            Column::path("file"),
        ]);
        let (shown, left_out) = rows.cut(files.into_iter());
        for (path, file) in shown {
            let fraction = |fraction: Fraction| {
                let text = self.known_fraction(path, fraction).and_then(Fraction::percent).map(|percent| {
                    // Rounded down, so that 100% means all.
                    format!("{} of {} {:>3}%", grouped(fraction.covered), grouped(fraction.total), percent.floor())
                });
                Cell::from(text)
            };
            let name = Cell::new(path.text(), PLAIN);
            table.row([
                page.share_or_amount(self.measure(), file.own_time),
                fraction(file.lines_run),
                fraction(file.ways_taken),
                name,
            ]);
        }
        page.section("Files", &table);
        page.more(left_out, "file");
    }

    fn known_fraction(&self, path: &RawPath, fraction: Fraction) -> Option<Fraction> {
        Some(fraction)
            .filter(|fraction| self.focus.knows_unreached && fraction.total > 0 && !is_system_source(path.as_path()))
    }
}

fn around<'a>(top: &[TopLine<'a>]) -> Excerpts<'a> {
    let mut excerpts = Excerpts::new();
    for &(path, line, _) in top {
        add_excerpt(&mut excerpts, path, line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT));
    }
    joined(excerpts)
}

fn add_excerpt<'a>(excerpts: &mut Excerpts<'a>, path: &'a RawPath, range: RangeInclusive<u32>) {
    match excerpts.iter_mut().find(|(known, _)| *known == path) {
        Some((_, ranges)) => ranges.push(range),
        None => excerpts.push((path, vec![range])),
    }
}

fn joined(mut excerpts: Excerpts) -> Excerpts {
    for (_, ranges) in &mut excerpts {
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end().saturating_add(JOINED_GAP);
            *kept = *kept.start()..=if touches { *kept.end().max(next.end()) } else { *kept.end() };
            touches
        });
    }
    excerpts
}

/// The cell for a total, which is blank unless it adds to the self time beside it.
fn total_cell(page: &mut Page, measure: Option<&Measure>, own: Amount, total: Amount) -> Cell {
    let differs = |measure: &&Measure| {
        numbers::share(measure, total) != numbers::share(measure, own) && total.weight > own.weight
    };
    page.share_or_amount(measure.filter(differs), total)
}

/// Blank for none.
fn misses_cell(page: &Page, facts: &LineFacts) -> Cell {
    page.large_count(
        facts
            .misses
            .map(|misses| misses.round() as u64)
            .filter(|&misses| misses > 0)
            .map_or(Count::Unknown, Count::Exact),
    )
}

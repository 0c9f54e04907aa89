//! What the text views share: the heading, the notes, and the cells for shares and functions.

use crate::counts;
use crate::numbers::{self, counted, grouped};
use crate::table::{BOLD, Cell, Column, DIM, PLAIN, Table, YELLOW, heat, paint};
use crate::text::{cut_end, printable, wrap};
use anstyle::Style;
use tallyprof_analysis::measure::{Amount, FEW_SAMPLES, Measure};
use tallyprof_analysis::{metrics, times};
use tallyprof_profile::{
    Clock, Count, Function, Profile, Sampler, SourceLine, Topic, Unit, WeightBasis, crate_of, is_system_source,
};

/// From this width on, large counts are shown to the last digit.
const WIDE: usize = 110;
/// A sum of many runs can have a warning from each.
const WARNINGS_SHOWN: usize = 10;
/// Prose is wrapped here even where there is more room.
const PROSE_WIDTH: usize = 120;

const ESTIMATE_NOTE: &str =
    "Total times and the times of arcs are estimates, which take every call of a function to cost the same.";

/// Styled text that is being written, for a terminal `width` columns wide.
pub struct Page {
    pub text: String,
    pub width: usize,
    has_uncertain_share: bool,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { text: String::new(), width, has_uncertain_share: false }
    }

    /// Starts with what ran and what was measured.
    pub fn with_heading(profile: &Profile, measure: Option<&Measure>, instructions: Count, width: usize) -> Self {
        let mut page = Self::new(width);
        let title = title(profile);
        if !title.is_empty() {
            page.line(BOLD, &title);
        }
        let mut facts: Vec<String> = measure.iter().map(|measure| describe(profile, measure)).collect();
        facts.extend(measure.filter(|_| !is_timed(profile)).and_then(|_| crate::states::describe(profile)));
        facts.extend(counts::with_noun(instructions, "instruction").filter(|_| !shows_instructions(profile)));
        if !facts.is_empty() {
            page.paragraph(PLAIN, &facts.join(", "));
        }
        if let [shown, others @ ..] = &metrics::names(profile)[..]
            && !others.is_empty()
            && profile.is_imported()
        {
            page.paragraph(DIM, &format!("The metric is {shown}; --metric also takes {}", others.join(", ")));
        }
        page.gap();
        page
    }

    /// One line, cut to fit.
    pub fn line(&mut self, style: Style, text: &str) {
        paint(&mut self.text, style, &cut_end(&printable(text), self.width));
        self.text.push('\n');
    }

    pub fn paragraph(&mut self, style: Style, text: &str) {
        for line in wrap(&printable(text), self.width.min(PROSE_WIDTH.max(self.width / 2))) {
            paint(&mut self.text, style, &line);
            self.text.push('\n');
        }
    }

    /// An empty line, unless the page is empty or has just had one.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn table(&mut self, table: &Table) {
        table.render(&mut self.text, self.width);
    }

    /// A table under a title; nothing if it is empty.
    pub fn section(&mut self, title: &str, table: &Table) {
        if !table.is_empty() {
            self.gap();
            self.line(BOLD, title);
            self.table(table);
        }
    }

    /// Says how many rows were left out, if any.
    pub fn more(&mut self, left_out: usize, noun: &str) {
        if left_out > 0 {
            self.line(DIM, &format!("… and {}; --all shows them", counted(left_out as u64, &format!("more {noun}"))));
        }
    }

    /// Blank for nothing.
    pub fn share(&mut self, measure: Option<&Measure>, amount: Amount) -> Cell {
        let Some(measure) = measure.filter(|_| amount.weight != 0.0) else { return Cell::default() };
        let text = numbers::share(measure, amount);
        self.has_uncertain_share |= text.starts_with('~');
        Cell::new(text, heat(measure.share(amount.weight)))
    }

    /// For a column that stands without one of weights: the heap's amounts say more than their shares.
    pub fn share_or_amount(&mut self, measure: Option<&Measure>, amount: Amount) -> Cell {
        match measure.filter(|measure| measure.unit.is_of_heap() && amount.weight != 0.0) {
            Some(measure) => Cell::new(numbers::weight(measure, amount.weight), heat(measure.share(amount.weight))),
            None => self.share(measure, amount),
        }
    }

    /// A count that matters for its size, and is rounded where room is short.
    pub fn large_count(&self, count: Count) -> Cell {
        counts::marked(count, if self.width >= WIDE { grouped } else { numbers::compact }).into()
    }

    /// The column for [`Self::large_count`]s of instructions.
    pub fn instructions_column(&self) -> Column {
        Column::number(if self.width >= WIDE { "instructions" } else { "instrs" })
    }

    /// Ends with a key to the marks that were used, and with the warnings.
    pub fn finish(mut self, keys: &[&str], warnings: &[String]) -> String {
        self.gap();
        let uncertain =
            self.has_uncertain_share.then_some("~ marks a share that rests on few samples, or may be off by 5 points.");
        let keys: Vec<&str> = uncertain.into_iter().chain(keys.iter().copied()).collect();
        if !keys.is_empty() {
            self.paragraph(DIM, &keys.join(" "));
        }
        for warning in warnings.iter().take(WARNINGS_SHOWN) {
            self.paragraph(YELLOW, warning);
        }
        if let Some(left_out @ 1..) = warnings.len().checked_sub(WARNINGS_SHOWN) {
            self.paragraph(YELLOW, &format!("… and {}; --json lists them.", counted(left_out as u64, "more warning")));
        }
        self.text.truncate(self.text.trim_end_matches('\n').len());
        self.text + "\n"
    }
}

pub fn title(profile: &Profile) -> String {
    let command = profile.runs.first().map_or(&[][..], |run| &run.command);
    let same = profile.runs.iter().all(|run| run.command == command);
    match (profile.runs.len(), command.join(" ")) {
        (0 | 1, command) => command,
        (runs, command) if same && !command.is_empty() => format!("{runs} runs of {command}"),
        (runs, _) => format!("{runs} runs"),
    }
}

pub fn describe(profile: &Profile, measure: &Measure) -> String {
    let whole = numbers::lone_weight(measure.unit, measure.whole.weight);
    let sampler = match profile.runs.iter().find_map(|run| run.sampler) {
        Some(Sampler::Perf) => " (perf)",
        Some(Sampler::Ptrace) => " (ptrace)",
        None => "",
    };
    let amount = match (measure.unit, profile.clock()) {
        (Unit::Seconds, _) if is_timed(profile) && measure.whole.samples == 0 => format!("{whole} in timed calls"),
        (Unit::Seconds, _) if measure.whole == Amount::default() => return format!("No samples{sampler}"),
        (Unit::Seconds, Some(Clock::Cpu)) => format!("{whole} of CPU time"),
        (Unit::Seconds, Some(Clock::Wall)) => format!("{whole} of wall-clock time"),
        (Unit::Seconds, None) => whole,
        (Unit::Bytes, _) => format!("{whole} of heap"),
        (Unit::Allocations, _) => counted(measure.whole.weight as u64, "allocation"),
        (Unit::Events, _) => format!("{whole} {}", profile.shown_measure().map_or("events", |(name, _)| name)),
        (unit, _) => format!("Total {}: {whole}", unit.name()),
    };
    match measure.whole.samples {
        0 => amount,
        samples => format!("{amount} in {}{sampler}", counted(samples, "sample")),
    }
}

/// Whether the metric is callgrind's count of instructions, which needs no second column.
pub(crate) fn shows_instructions(profile: &Profile) -> bool {
    profile.shown_measure() == Some(("Ir", Unit::Events))
}

pub(crate) fn is_timed(profile: &Profile) -> bool {
    times::bases(profile).is_some_and(|(of_self, _)| of_self == WeightBasis::Timed)
}

fn is_estimated(profile: &Profile) -> bool {
    times::bases(profile).is_some_and(|(_, of_totals)| of_totals == WeightBasis::Estimated)
}

pub fn total_title(profile: &Profile) -> &'static str {
    if is_estimated(profile) { "est. total" } else { "total" }
}

/// What the reader must know to trust the numbers: the profile's own warnings, and what follows from its samples.
pub fn warnings(profile: &Profile) -> Vec<String> {
    let mut warnings = crate::notes::of(profile);
    warnings.extend(is_estimated(profile).then(|| ESTIMATE_NOTE.into()));
    if times::replace_samples(profile) {
        return warnings;
    }
    let Some(measure) = Measure::of_samples(profile).filter(|measure| measure.unit == Unit::Seconds) else {
        return warnings;
    };
    let are_unnumbered = measure.whole.samples == 0 && measure.whole.weight > 0.0 && profile.is_imported();
    if measure.whole.samples < FEW_SAMPLES
        && !are_unnumbered
        && !profile.notes.iter().any(|note| note.topic() == Topic::FewSamples)
    {
        warnings.push("There are too few samples to say where the time went; use a longer run or a higher -F.".into());
    }
    warnings
}

/// Blank for nothing.
pub fn weight_cell(measure: Option<&Measure>, weight: f64) -> Cell {
    measure.filter(|_| weight != 0.0).map(|measure| numbers::weight(measure, weight)).into()
}

/// The name, with those of the other functions that share its code. The C library's inner names for it are left out.
pub fn full_name(function: &Function) -> String {
    let name = function.name.as_str();
    let is_inner = |alias: &str| {
        alias.starts_with("__") || alias.starts_with("_IO_") || [name, "cfree"].contains(&alias.trim_end_matches("64"))
    };
    let others = function.aliases.iter().map(String::as_str).filter(|alias| !is_inner(alias));
    std::iter::once(name).chain(others).collect::<Vec<_>>().join(" = ")
}

/// Stacks are shown no further out than this, as what starts it is the same every time.
pub(crate) fn is_main(function: &Function) -> bool {
    function.name.rsplit("::").next() == Some("main")
}

pub fn function_cell(function: &Function, style: Style) -> Cell {
    Cell::new(full_name(function), style).after(if function.inlined { " (inlined)" } else { "" })
}

/// What tells a function from its namesakes: its line, or else its address.
pub fn place_of(profile: &Profile, function: &Function) -> String {
    let address = || function.address.map(|address| format!("{address:#x}"));
    function.source.map(|source| line_label(profile, source)).or_else(address).unwrap_or_default()
}

/// `file.c:12`.
pub fn line_label(profile: &Profile, source: SourceLine) -> String {
    format!("{}:{}", profile[source.file].path.base_name(), source.line)
}

/// `file.c:12`, with the crate of a Rust file whose name many crates use, or of the standard library.
pub fn line_cell(profile: &Profile, source: SourceLine, style: Style) -> Cell {
    let path = profile[source.file].path.as_path();
    let is_unclear = path.ends_with("mod.rs") || path.ends_with("lib.rs") || is_system_source(path);
    let owner = crate_of(path).filter(|_| is_unclear).map(|name| format!(" ({name})"));
    Cell::new(line_label(profile, source), style).after(owner.unwrap_or_default())
}

/// Where a function is defined, or else its module.
pub fn location_cell(profile: &Profile, function: &Function) -> Cell {
    match (function.source, function.module) {
        (Some(source), _) => line_cell(profile, source, DIM),
        (None, Some(module)) => Cell::new(profile[module].path.base_name(), DIM),
        (None, None) => Cell::default(),
    }
}

/// Which rows of a table to show.
#[derive(Clone, Debug)]
pub struct Rows {
    pub limit: usize,
    /// Only rows with one of these in their name, whatever the case; empty for all.
    pub filters: Vec<String>,
}

impl Rows {
    pub fn top(limit: usize) -> Self {
        Self { limit, filters: Vec::new() }
    }

    pub fn admits(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|part| name.to_lowercase().contains(&part.to_lowercase()))
    }

    pub fn admits_function(&self, function: &Function) -> bool {
        self.admits(&function.name) || function.aliases.iter().any(|alias| self.admits(alias))
    }

    /// The rows to show, and how many more there are.
    pub fn cut<T>(&self, rows: impl Iterator<Item = T>) -> (Vec<T>, usize) {
        let mut rows = rows.fuse();
        (rows.by_ref().take(self.limit).collect(), rows.count())
    }
}

//! Symspecs, which choose symbols by file, function or line.

use crate::symbols::{Symbol, SymbolTable};
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Symspec {
    file: Option<String>,
    function: Option<String>,
    line: Option<u32>,
}

impl Symspec {
    /// `FILE:FUNCTION` or `FILE:LINE`, where either side may be empty. Without a colon, a dot marks a file.
    pub fn parse(text: &str) -> Self {
        let alone = if text.contains('.') { (text, "") } else { ("", text) };
        let (file, place) = text.rsplit_once(':').unwrap_or(alone);
        let digits = &place[..place.bytes().take_while(u8::is_ascii_digit).count()];
        Self {
            file: (!file.is_empty()).then(|| file.into()),
            function: (digits.is_empty() && !place.is_empty()).then(|| place.into()),
            line: digits.parse().ok().filter(|&line| line > 0),
        }
    }

    pub fn matches(&self, symbol: &Symbol, table: &SymbolTable) -> bool {
        let in_file = |name: &String| symbol.source.is_some_and(|source| table.base_name(source.file) == name);
        self.file.as_ref().is_none_or(in_file)
            && self.line.is_none_or(|line| symbol.source.is_some_and(|source| source.line == line))
            && self.function.as_ref().is_none_or(|name| *symbol.name == **name)
    }
}

impl std::fmt::Display for Symspec {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [self.file.clone(), self.function.clone(), self.line.map(|line| line.to_string())];
        out.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}

/// The symspecs of a pair of flags such as `-p` and `-P`.
#[derive(Clone, Debug, Default)]
pub struct SymbolFilter {
    pub included: Vec<Symspec>,
    pub excluded: Vec<Symspec>,
}

/// A selection, applied to a table.
pub struct Chosen {
    included: Vec<bool>,
    excluded: Vec<bool>,
    /// Symspecs that match nothing do not narrow the output.
    narrowed: bool,
}

impl SymbolFilter {
    pub fn apply(&self, table: &SymbolTable) -> Chosen {
        let included = marks(&self.included, table);
        Chosen { narrowed: included.contains(&true), included, excluded: marks(&self.excluded, table) }
    }

    /// The profiling runtime is left out unless it is asked for.
    pub fn without_runtime(&self) -> Self {
        const RUNTIME: [&str; 6] =
            ["_gprof_mcount", "mcount", "_mcount", "__mcount", "__mcount_internal", "__mcleanup"];
        let excluded = self.excluded.iter().cloned().chain(RUNTIME.map(Symspec::parse)).collect();
        Self { included: self.included.clone(), excluded }
    }
}

/// Which symbols some symspec stands for. In GNU gprof, the first line of a function stands for all of it, and a run
/// of matches is cut short where that of another symspec starts. Of two that start together, the later symspec's stays.
pub fn marks(specs: &[Symspec], table: &SymbolTable) -> Vec<bool> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for spec in specs.iter().rev() {
        let mut previous = None;
        for (index, _) in table.symbols.iter().enumerate().filter(|(_, symbol)| spec.matches(symbol, table)) {
            let whole_function = table.quirks && !table.symbols[index].is_line;
            let lines = table.symbols[index + 1..].iter().take_while(|next| whole_function && next.is_line).count();
            match runs.last_mut().filter(|_| previous.is_some_and(|previous: usize| previous + 1 == index)) {
                Some(run) => run.end = index + 1 + lines,
                None => runs.push(index..index + 1 + lines),
            }
            previous = Some(index);
        }
    }
    if table.quirks {
        runs.sort_by_key(|run| run.start);
        runs.dedup_by_key(|run| run.start);
        (1..runs.len()).for_each(|next| runs[next - 1].end = runs[next - 1].end.min(runs[next].start));
    }
    let mut marks = vec![false; table.symbols.len()];
    runs.into_iter().for_each(|run| marks[run].fill(true));
    marks
}

impl Chosen {
    pub fn admits(&self, symbol: usize) -> bool {
        self.included[symbol] || !(self.narrowed || self.excluded[symbol])
    }

    /// Whether it is left out even below a caller that is in.
    pub fn bars(&self, symbol: usize) -> bool {
        self.excluded[symbol] && !self.included[symbol]
    }
}

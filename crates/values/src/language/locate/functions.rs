//! A function by its name: the start of every copy, or every return.

use super::copies::ESTIMATE_NOTE;
use super::names::{self, Likeness, likeness, segments, spellings};
use super::{Found, Phase, Target, passes};
use crate::language::{Mistake, Module};
use crate::x86_64::When;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use tallyprof_binary::variables::{FramePoint, FunctionCopy, FunctionScopes, Variables, View};
use tallyprof_binary::{FileAddress, Place, demangle};
use tallyprof_rewrite::x86_64::flowchart::{Flowchart, StepKind};

/// Whether a name also has the parameters or generic arguments that were asked for, if any were.
fn has_details(name: &str, wanted: &str) -> bool {
    let tight = |text: &str| text.replace(' ', "").replace("::<", "<");
    segments(wanted).join("::") == wanted || tight(name).contains(&tight(wanted))
}

fn likeness_of(name: &str, wanted: &str) -> Option<Likeness> {
    let path = spellings(wanted).swap_remove(0);
    spellings(name).iter().filter_map(|spelling| likeness(spelling, &path)).max().filter(|_| has_details(name, wanted))
}

impl Module<'_> {
    pub(crate) fn find_function(&self, name: &str, at_return: bool, span: &Range<usize>) -> Result<Found, Mistake> {
        let Some(last) = segments(name).pop() else { return Ok(Found::default()) };
        let mut copies = self.variables.as_ref().map(|it| described_copies(it, name, &last)).unwrap_or_default();
        let mut bare = Vec::new();
        if copies.is_empty() {
            for entry in self.entries_by_symbol(name, &last) {
                match self.variables.as_ref().and_then(|it| it.info().function_at(FileAddress(entry))) {
                    _ if self.binary.is_resolver(entry) => {
                        let message = format!("`{name}` only chooses among several versions when the program starts");
                        return Err(Mistake::new(span, message).help("probe the version that `tallyprof report` shows"));
                    }
                    Some(id) => copies.push(FunctionCopy { copy: id, within: id, named_by: id }),
                    None => bare.push(entry),
                }
            }
        }
        let mut found = Found::default();
        for chart in bare.into_iter().filter_map(|entry| self.chart(entry)) {
            found.targets.extend(if at_return { returns(&chart, None) } else { starts(&chart, 0, View::FIRST, None) });
        }
        let (mut inlined, mut is_estimate) = (0, false);
        for in_one_function in copies.chunk_by(|a, b| a.within == b.within) {
            let (Some(variables), Some(scopes)) = (&self.variables, self.scopes(in_one_function[0].within)) else {
                continue;
            };
            let frames = in_one_function.iter().filter_map(|it| scopes.iter().position(|scope| scope.id == it.copy));
            let (called, mut frames): (Vec<usize>, Vec<usize>) = frames.partition(|&frame| frame == 0);
            if !called.is_empty() {
                found.targets.extend(self.own_targets(&scopes, at_return).unwrap_or_default());
            }
            frames.retain(|&frame| scopes[frame].entry.is_some() && !variables.is_split_half(scopes[frame].id));
            if at_return {
                inlined += frames.len();
            } else if !frames.is_empty() {
                let starts = self.copy_starts(&scopes, &frames);
                found.targets.extend(starts.targets);
                is_estimate |= starts.is_estimate;
            }
        }
        found.notes.extend(is_estimate.then(|| ESTIMATE_NOTE.into()));
        if inlined > 0 && found.targets.is_empty() {
            let help = "probe the line that uses its result, or keep it from being inlined";
            return Err(Mistake::new(span, format!("`{name}` is inlined everywhere, so it never returns")).help(help));
        }
        let note = format!("Inlined copies do not return, so this misses the calls at {inlined} of its call sites.");
        found.notes.extend((inlined > 0).then_some(note));
        Ok(found)
    }

    /// In a function's own machine code. A part that GCC split off is entered from the rest of its function.
    fn own_targets(&self, scopes: &Rc<FunctionScopes>, at_return: bool) -> Option<Vec<Target>> {
        let entry = scopes[0].entry?;
        let symbol = self.binary.symbols().at(FileAddress(entry)).and_then(|function| function.symbol());
        let chart = self.chart(entry).filter(|_| !symbol.is_some_and(|symbol| symbol.contains(".part.")))?;
        Some(if at_return { returns(&chart, Some((scopes.clone(), 0))) } else { self.function_start(&chart, scopes) })
    }

    fn entries_by_symbol(&self, name: &str, last: &str) -> Vec<u64> {
        let symbols = self.binary.symbols();
        let mut functions: Vec<_> = symbols.named(name).collect();
        if functions.is_empty() {
            let likeness = |symbol: &str| symbol.contains(last).then(|| likeness_of(&demangle(symbol), name))?;
            let all = symbols.functions().iter();
            functions =
                names::best(all.filter_map(|it| Some((it.names.iter().filter_map(|it| likeness(it)).max()?, it))));
        }
        functions.into_iter().filter(|function| !function.is_plt).map(|function| function.address).collect()
    }

    /// The first step after the prologue, where the arguments are in the places that the debug info gives.
    pub(super) fn after_prologue(&self, chart: &Flowchart, scopes: &FunctionScopes) -> usize {
        let Some(variables) = self.variables.as_ref().filter(|it| !it.marks_statements_exactly(scopes[0].id)) else {
            return 0;
        };
        let rows = variables.rows_of(&scopes[0]);
        let later = || rows.iter().filter(|row| row.address >= chart.entry());
        let second = || later().find(|row| row.is_statement && row.address > chart.entry());
        let step = later().find(|row| row.ends_prologue).or_else(second).and_then(|row| chart.index_of(row.address));
        step.filter(|&step| passes::is_always_reached(chart, step)).unwrap_or(0)
    }

    pub(super) fn function_start(&self, chart: &Flowchart, scopes: &Rc<FunctionScopes>) -> Vec<Target> {
        let body = self.after_prologue(chart, scopes);
        let first = if self.has_arguments_at_entry(chart, scopes, body) { 0 } else { body };
        starts(chart, first, if first == 0 { View::FIRST } else { View::LAST }, Some((scopes.clone(), 0)))
    }

    /// Optimised code needs no prologue to put them in their places, and may have changed them by its end.
    fn has_arguments_at_entry(&self, chart: &Flowchart, scopes: &FunctionScopes, body: usize) -> bool {
        let (Some(variables), function) = (&self.variables, scopes[0].id) else { return false };
        let points = [0, body].map(|step| FramePoint::new(self.binary, chart.steps[step].address, View::FIRST));
        let is_ready = |&argument: &_| match points.map(|point| variables.place(argument, 0, function, point)) {
            [Place::Missing(_), later] => matches!(later, Place::Missing(_)),
            [at_entry, _] => !variables.needs_prologue(function, &at_entry),
        };
        let arguments = variables.arguments(function);
        !arguments.is_empty() && arguments.iter().all(is_ready)
    }

    /// The plain names of all its functions.
    pub(crate) fn function_names(&self) -> Vec<Vec<String>> {
        let symbols = self.binary.symbols().functions().iter().filter(|function| !function.is_plt);
        let mut names: Vec<_> =
            symbols.filter_map(|it| Some(spellings(&demangle(it.symbol()?)).swap_remove(0))).collect();
        if let Some(variables) = self.variables.as_ref().filter(|_| !self.binary.is_system()) {
            let mut inlined: Vec<_> =
                variables.copies(|_| true).iter().filter(|it| it.copy != it.within).map(|it| it.named_by).collect();
            inlined.sort_unstable();
            inlined.dedup();
            names.extend(inlined.into_iter().map(|function| segments(&variables.path(function))));
        }
        names
    }
}

fn described_copies(variables: &Variables, name: &str, last: &str) -> Vec<FunctionCopy> {
    let copies = variables.copies(|own| own.starts_with(last) && segments(own).first().is_some_and(|own| own == last));
    let mut known = FxHashMap::default();
    let judged = copies.into_iter().filter_map(|copy| {
        let judge = || {
            // A C++ constructor has only its own name where the linkage name is missing.
            let path = variables.path(copy.named_by);
            let demangled = variables.info().declaration(copy.copy).name.filter(|it| it.contains(['(', ':']));
            [Some(path), demangled].into_iter().flatten().filter_map(|it| likeness_of(&it, name)).max()
        };
        Some(((*known.entry(copy.named_by).or_insert_with(judge))?, copy))
    });
    names::best(judged)
}

type InScope = Option<(Rc<FunctionScopes>, usize)>;

fn starts(chart: &Flowchart, first: usize, view: View, scopes: InScope) -> Vec<Target> {
    let inside = |address| scopes.as_ref().is_none_or(|(scopes, frame)| scopes[*frame].contains(address));
    let (function, described_at) = (chart.entry(), chart.steps[first].address);
    let target = |(address, when)| Target {
        function,
        address,
        when,
        described_at,
        view,
        phase: Phase::Starting,
        scopes: scopes.clone(),
    };
    passes::ways_in(chart, first, inside).into_iter().map(target).collect()
}

fn returns(chart: &Flowchart, scopes: InScope) -> Vec<Target> {
    let exits = chart.steps.iter().enumerate().filter_map(|(index, step)| match step.kind {
        StepKind::Return => {
            Some((chart.steps[passes::start_of_epilogue(chart, index)].address, When::Before, Phase::Returning))
        }
        _ => step.may_leave.then_some((step.address, When::Leaving, Phase::TailCalling)),
    });
    let function = chart.entry();
    let target = |(address, when, phase)| Target {
        function,
        address,
        when,
        described_at: address,
        view: View::LAST,
        phase,
        scopes: scopes.clone(),
    };
    exits.map(target).collect()
}

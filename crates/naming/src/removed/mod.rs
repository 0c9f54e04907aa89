//! Finds the inlined functions that may have had calls of which the optimiser left nothing.
//!
//! The machine code cannot show such a call, but the source can: a function that ran names the callee in a statement
//! that was reached, and has neither a copy of it there nor a call.

mod outline;
mod shelf;
mod tokens;

pub(crate) use shelf::outline_of;

use crate::optimised::Weight;
use crate::{Namer, map_in_parallel};
use outline::{Body, Outline, WrittenCall};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use tallyprof_binary::DeclarationId;
use tallyprof_profile::{CopyId, Counts, Doubt, FileId, FunctionId, SourceLine};

/// A function with more statements than this does not vanish whole.
const SHORT_BODY: usize = 3;

/// What is kept for the search while a process is named.
#[derive(Clone, Default)]
pub(crate) struct Traces {
    /// The bare name of each function with debug info, and where it is defined.
    pub definitions: FxHashMap<FunctionId, (Box<str>, Option<SourceLine>)>,
    /// Of the lightest copy of each inlined function.
    pub weights: FxHashMap<FunctionId, Weight>,
    /// Those whose entries GCC marks. A mark outlasts the code of most calls.
    pub marked: FxHashSet<FunctionId>,
    /// The inlined calls that did not run, by their holder: the line, the index of the binary and the callee.
    pub idle: FxHashMap<FunctionId, Vec<(u32, usize, DeclarationId)>>,
    outlines: FxHashMap<FileId, Option<Arc<Outline>>>,
}

impl Namer {
    pub(crate) fn doubt_removed_calls(&mut self, counts: &mut Counts) {
        if !counts.copies.is_empty() {
            self.read_outlines();
            let doubted = Search::new(self, counts).doubted();
            for row in counts.copies.iter_mut().filter(|row| doubted.contains(&self.profile[row.copy].function)) {
                row.doubt = row.doubt.or(Some(Doubt::Removed));
            }
        }
        self.traces.weights.clear();
        self.traces.idle.clear();
    }

    fn read_outlines(&mut self) {
        let files: FxHashSet<FileId> = self.traces.definitions.values().filter_map(|it| Some(it.1?.file)).collect();
        let unread = Vec::from_iter(files.into_iter().filter(|file| !self.traces.outlines.contains_key(file)));
        let outlines = map_in_parallel(&unread, |&file| outline_of(self.root(), self.profile[file].path.as_path()));
        self.traces.outlines.extend(unread.into_iter().zip(outlines));
    }
}

/// A call that ran, inlined or not.
#[derive(Clone, Copy)]
struct SeenCall {
    holder: FunctionId,
    /// The holder, or a function that is inlined into it.
    caller: FunctionId,
    site: SourceLine,
    callee: FunctionId,
}

struct Search<'a> {
    namer: &'a Namer,
    counts: &'a Counts,
    /// By holder, file and line.
    seen: Vec<SeenCall>,
    /// By holder, file and line, with whether each ran.
    lines: Vec<(FunctionId, SourceLine, bool)>,
    /// By name.
    bodies: FxHashMap<&'a str, Vec<&'a Body>>,
    /// The calls that closures make, which are written in the function around them.
    in_closures: FxHashSet<(FileId, u32, &'a str)>,
}

impl<'a> Search<'a> {
    fn new(namer: &'a Namer, counts: &'a Counts) -> Self {
        let copies = counts.copies.iter().map(|row| namer.profile[row.copy]);
        let inlined = copies.map(|it| ((it.holder, it.caller), it.site, it.function));
        let called = counts.arcs.iter().map(|arc| ((arc.caller, arc.copy), arc.source, arc.callee));
        let placed = |((holder, copy), site, callee): ((_, Option<CopyId>), Option<_>, _)| {
            let caller = copy.map_or(holder, |copy| namer.profile[copy].function);
            Some(SeenCall { holder, caller, site: site?, callee })
        };
        let mut seen: Vec<SeenCall> = inlined.chain(called).filter_map(placed).collect();
        seen.sort_unstable_by_key(|call| (call.holder, call.site));
        let mut lines = Vec::from_iter(counts.lines.iter().map(|row| (row.function, row.source, row.count > 0)));
        lines.sort_unstable();
        let mut bodies: FxHashMap<&str, Vec<&Body>> = FxHashMap::default();
        for body in namer.traces.outlines.values().flatten().flat_map(|outline| &outline.0) {
            bodies.entry(&body.name).or_default().push(body);
        }
        let mut search = Self { namer, counts, seen, lines, bodies, in_closures: FxHashSet::default() };
        let in_closures = search.seen.iter().filter(|call| search.is_closure(call.caller));
        search.in_closures = in_closures.map(|it| (it.site.file, it.site.line, search.name(it.callee))).collect();
        search
    }

    fn doubted(&self) -> FxHashSet<FunctionId> {
        let (lost, unwritten) = (self.with_callees(self.lost_names()), self.called_unnamed());
        let mut places: FxHashMap<Option<SourceLine>, u32> = FxHashMap::default();
        for row in &self.counts.copies {
            *places.entry(self.place(self.namer.profile[row.copy].function)).or_default() += 1;
        }
        let is_doubted = |function: FunctionId, weight: Weight| {
            let (name, place) = (self.name(function), self.place(function));
            let is_unchecked = unwritten.contains(&place) && !self.namer.traces.marked.contains(&function);
            let has_other_places = places[&place] > 1;
            match weight {
                Weight::Slight if has_other_places || (is_unchecked && !self.is_closure(function)) => true,
                Weight::Slight | Weight::Light => lost.contains(name) || (is_unchecked && has_other_places),
                // Of several with one name, a lighter one is likelier to have vanished.
                Weight::Heavy => lost.contains(name) && self.bodies.get(name).is_some_and(|it| it.len() == 1),
            }
        };
        let weights = self.namer.traces.weights.iter();
        weights.filter_map(|(&function, &weight)| is_doubted(function, weight).then_some(function)).collect()
    }

    /// The names of the calls that are written and left nothing.
    fn lost_names(&self) -> FxHashSet<&'a str> {
        let holders = self.counts.functions.iter().map(|row| (row.function, row.function));
        let copies = self.counts.copies.iter().map(|row| self.namer.profile[row.copy]);
        let inlined: FxHashSet<&str> = self.namer.traces.weights.keys().map(|&it| self.name(it)).collect();
        let called: FxHashSet<&str> = self.counts.functions.iter().map(|row| self.name(row.function)).collect();
        // A function that is called everywhere else is not inlined here.
        let may_vanish =
            |name: &str| inlined.contains(name) || (self.bodies.contains_key(name) && !called.contains(name));
        let mut lost = FxHashSet::default();
        for (holder, function) in FxHashSet::from_iter(holders.chain(copies.map(|it| (it.holder, it.function)))) {
            let Some((file, body)) = self.body_of(function).filter(|_| !self.is_closure(function)) else { continue };
            for call in &body.calls {
                let is_new = may_vanish(&call.name) && !lost.contains(&*call.name);
                if is_new && !self.has_trace(holder, file, call) && self.is_reached(holder, file, body, call) {
                    lost.insert(&*call.name);
                }
            }
        }
        lost
    }

    /// Adds the names of the calls that the `lost` ones would have made.
    fn with_callees(&self, mut lost: FxHashSet<&'a str>) -> FxHashSet<&'a str> {
        let mut pending = Vec::from_iter(lost.iter().copied());
        while let Some(name) = pending.pop() {
            let short = self.bodies.get(name).into_iter().flatten().filter(|body| body.statements <= SHORT_BODY);
            let calls = short.flat_map(|body| &body.calls).filter(|call| !call.is_asserted);
            pending.extend(calls.map(|call| &*call.name).filter(|name| lost.insert(name)));
        }
        lost
    }

    /// Where those functions are defined that have a call which no source shows by name: one by an operator, a macro
    /// or the standard library, or from a file that is not there.
    fn called_unnamed(&self) -> FxHashSet<Option<SourceLine>> {
        let is_written = |site: SourceLine, callee| {
            let calls = self.body_at(site).into_iter().flat_map(|body| &body.calls);
            calls.filter(|call| call.statement.contains(&site.line)).any(|call| *call.name == *self.name(callee))
        };
        let copies = self.counts.copies.iter().map(|row| self.namer.profile[row.copy]);
        let unwritten = copies.filter(|copy| !copy.site.is_some_and(|site| is_written(site, copy.function)));
        unwritten.map(|copy| self.place(copy.function)).collect()
    }

    fn has_trace(&self, holder: FunctionId, file: FileId, call: &WrittenCall) -> bool {
        let [first, last] = bounds(file, &call.statement);
        let from = self.seen.partition_point(|it| (it.holder, it.site) < (holder, first));
        let mut seen = self.seen[from..].iter().take_while(|it| (it.holder, it.site) <= (holder, last));
        let is_idle_copy = |&(line, index, callee): &(u32, usize, DeclarationId)| {
            let name = || self.namer.binaries[index].binary.debug_info()?.bare_name(callee);
            call.statement.contains(&line) && name().as_ref() == Some(&call.name)
        };
        seen.any(|it| *self.name(it.callee) == *call.name)
            || call.statement.clone().any(|line| self.in_closures.contains(&(file, line, &call.name)))
            || self.namer.traces.idle.get(&holder).is_some_and(|idle| idle.iter().any(is_idle_copy))
    }

    /// A statement without code was reached if the block around it was.
    fn is_reached(&self, holder: FunctionId, file: FileId, body: &Body, call: &WrittenCall) -> bool {
        let ran = |lines: &RangeInclusive<u32>| {
            let [first, last] = bounds(file, lines);
            let from = self.lines.partition_point(|it| (it.0, it.1) < (holder, first));
            self.lines[from..].iter().take_while(|it| (it.0, it.1) <= (holder, last)).map(|it| it.2).max()
        };
        let mut blocks = std::iter::successors(Some(&body.blocks[call.block]), |it| Some(&body.blocks[it.parent?]));
        ran(&call.statement)
            .unwrap_or_else(|| !call.is_asserted && blocks.find_map(|it| ran(&it.lines)).unwrap_or(true))
    }

    fn name(&self, function: FunctionId) -> &'a str {
        self.namer.traces.definitions.get(&function).map_or("", |(name, _)| name)
    }

    fn place(&self, function: FunctionId) -> Option<SourceLine> {
        self.namer.traces.definitions.get(&function)?.1
    }

    fn is_closure(&self, function: FunctionId) -> bool {
        self.name(function).starts_with('{') || self.name(function) == "operator()"
    }

    fn body_of(&self, function: FunctionId) -> Option<(FileId, &'a Body)> {
        let place = self.place(function)?;
        Some((place.file, self.body_at(place)?))
    }

    fn body_at(&self, place: SourceLine) -> Option<&'a Body> {
        self.namer.traces.outlines.get(&place.file)?.as_ref()?.body_at(place.line)
    }
}

fn bounds(file: FileId, lines: &RangeInclusive<u32>) -> [SourceLine; 2] {
    [*lines.start(), *lines.end()].map(|line| SourceLine { file, line })
}

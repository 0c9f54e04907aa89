//! Adds the counts of inlined copies to the rows and arcs of a [`Flat`](super::Flat), and unites a function's copies.

use super::builder::{Builder, Pair};
use super::{ArcKind, FunctionRow, Level};
use crate::copies::Copies;
use crate::identity::is_piece;
use crate::walk::{Inclusive, frame_of};
use rustc_hash::FxHashSet;
use tallyprof_profile::{Count, FunctionId, StackId};

impl Builder<'_> {
    /// Whether a call is from the function that the source has it in. Without copies, only its holder is known.
    pub fn has_source_arcs(&self) -> bool {
        self.level == Level::Source && !self.profile.copies.is_empty()
    }

    pub fn row_of(&self, function: FunctionId) -> FunctionId {
        self.identity.get(function.index()).copied().unwrap_or(function)
    }

    /// The rows that a call is between; `None` for the way into a piece that shares its function's row.
    pub fn pair_of(&self, (caller, callee): Pair) -> Option<Pair> {
        let is_united_piece = self.row_of(callee) != callee && is_piece(&self.profile[callee]);
        (!is_united_piece).then(|| (self.row_of(caller), self.row_of(callee)))
    }

    /// At the level of the source a pair has one arc, which is a call unless the callee was always inlined there.
    fn source_arc(&mut self, pair: Pair, is_inlined: bool) -> &mut super::ArcRow {
        let is_new = !self.arcs.contains_key(&(pair, ArcKind::Call));
        let arc = self.arc(pair, ArcKind::Call);
        if is_new || !is_inlined {
            arc.kind = if is_inlined { ArcKind::Inlined } else { ArcKind::Call };
        }
        arc
    }

    pub fn add_copies(&mut self) {
        let copies = Copies::new(self.profile);
        let mut partly_counted = FxHashSet::default();
        for copy in &copies.rows {
            let function = copy.copy.function;
            if copy.is_uncounted {
                partly_counted.insert(function);
                continue;
            }
            let row = self.row(function);
            row.entries.add_known(copy.entries);
            row.own_instructions.add_known(copy.instructions);
            row.doubt = row.doubt.max(copy.doubt);
            let lent = self.lent_instructions.entry(copy.copy.holder).or_default();
            *lent = lent.saturating_add(copy.instructions.seen());
            if let Some(pair) = copy.caller.and_then(|caller| self.pair_of((caller, function))) {
                let arc =
                    if self.has_source_arcs() { self.source_arc(pair, true) } else { self.arc(pair, ArcKind::Inlined) };
                arc.calls.add_known(copy.entries);
                arc.doubt = arc.doubt.max(copy.doubt);
            }
        }
        for function in partly_counted {
            if let Some(row) = &mut self.rows[function.index()] {
                row.entries = Count::at_least(row.entries.seen());
                row.own_instructions = Count::at_least(row.own_instructions.seen());
            }
        }
        if !self.profile.copies.is_empty() {
            self.add_calls_by_copies(&copies);
        }
    }

    fn add_calls_by_copies(&mut self, copies: &Copies) {
        let profile = self.profile;
        let arcs = profile.all_rows(|counts| &counts.arcs);
        for counted in arcs.filter(|arc| arc.calls > 0 && !profile.counts.hides(arc.callee)) {
            let Some(caller) = copies.function_at(profile, counted.caller, counted.copy) else { continue };
            let Some(pair) = self.pair_of((caller, counted.callee)) else { continue };
            let calls = self.completeness.arc_count(counted.caller, counted.calls);
            let arc = if self.has_source_arcs() {
                self.row(counted.callee).calls_seen += counted.calls;
                self.source_arc(pair, false)
            } else if profile[caller].inlined {
                self.arc(pair, ArcKind::FromInlined)
            } else {
                continue;
            };
            arc.calls.add_known(calls);
            if counted.tail {
                arc.tail_calls += counted.calls;
            }
        }
    }

    pub fn add_source_arc_times(&mut self, inclusive: &Inclusive) {
        let profile = self.profile;
        let function = |stack: StackId| frame_of(profile, stack).function;
        let pair = |stack: StackId| self.pair_of((function(profile[stack].caller?), function(stack)));
        let mut times = Vec::new();
        inclusive.visit_outermost(pair, |pair, stack, time| times.push((pair, profile[function(stack)].inlined, time)));
        for (pair, is_inlined, time) in times {
            *self.source_arc(pair, is_inlined).time.get_or_insert_default() += time;
        }
    }

    /// `rows` are in the order of their functions, and have the counts of the machine code.
    pub fn with_inlined_counts(&self, mut rows: Vec<FunctionRow>) -> Vec<FunctionRow> {
        for row in rows.iter_mut().filter(|row| !row.inlined) {
            let lent = self.lent_instructions.get(&row.function).copied().unwrap_or(0);
            let own = row.instructions.seen().saturating_sub(lent);
            row.own_instructions = Count::new(own, row.instructions.exact().is_some());
        }
        if self.level != Level::Source {
            return rows;
        }
        for row in &mut rows {
            if row.inlined {
                (row.calls, row.calls_seen) = (row.entries, row.entries.seen());
            }
            row.instructions = row.own_instructions;
        }
        // The row that stands for the others comes first, and is there even if that copy did not run.
        let mut missing: Vec<FunctionId> = rows.iter().map(|row| self.row_of(row.function)).collect();
        missing.retain(|function| rows.binary_search_by_key(function, |row| row.function).is_err());
        let (calls, instructions) = (Count::Exact(0), Count::Exact(0));
        rows.extend(missing.into_iter().map(|function| FunctionRow {
            function,
            inlined: true,
            calls,
            instructions,
            ..FunctionRow::default()
        }));
        rows.sort_by_key(|row| (self.row_of(row.function), self.row_of(row.function) != row.function));
        rows.dedup_by(|copy, row| {
            let is_same = self.row_of(copy.function) == row.function;
            if is_same {
                row.add_copy(copy, is_piece(&self.profile[copy.function]));
            }
            is_same
        });
        rows
    }
}

impl FunctionRow {
    fn add_copy(&mut self, copy: &Self, is_piece: bool) {
        self.self_time += copy.self_time;
        self.system_time += copy.system_time;
        self.passed_up += copy.passed_up;
        self.largest_passed_up = self.largest_passed_up.max(copy.largest_passed_up);
        self.entries.add_known(copy.entries);
        self.doubt = self.doubt.max(copy.doubt);
        // Where inlined code was not counted apart, its instructions are in its holder's row.
        if copy.inlined {
            self.instructions.add_known(copy.instructions);
        } else {
            self.instructions = self.instructions + copy.instructions;
        }
        self.own_instructions = self.instructions;
        if !is_piece {
            self.calls = self.calls + copy.calls;
            self.calls_seen = self.calls_seen.saturating_add(copy.calls_seen);
            self.inlined &= copy.inlined;
        }
    }
}

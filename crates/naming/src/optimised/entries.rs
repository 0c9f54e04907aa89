//! Where an inlined copy is entered, how often, and whether that is how often the source calls it.
//!
//! An entry is control coming to the copy in a pass that has not met it yet. GCC marks the entries itself, and then the
//! passes serve as a check. The count is taken to be the source's unless the code shows one of the [`Doubt`]s.

use super::code::{Code, Operation, Scope};
use super::loops::{Loop, Loops, is_intrinsic};
use super::merges::{Unplaced, continues_another};
use super::moves;
use super::x86_64::Role;
use tallyprof_binary::EntryMark;
use tallyprof_profile::Doubt;
use tallyprof_rewrite::EdgeRun;

/// A copy with no more instructions than this, and no call, is slight.
const SLIGHT: usize = 2;
/// Where this many different instructions all ran equally often, none of an unrolled copy's was merged away.
const AGREEING: usize = 3;

/// One place where a copy is entered.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub address: u64,
    pub rank: u32,
    /// The ranks of the blocks from which control comes that is in the copy already.
    pub going_on_from: Vec<u32>,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Entries {
    pub starts: Vec<Start>,
    pub count: u64,
    pub doubt: Option<Doubt>,
    pub weight: Weight,
}

/// How hard it would be for the optimiser to leave nothing of another call of a copy's function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    #[default]
    Slight,
    Light,
    /// It makes a call, or has a loop.
    Heavy,
}

impl Entries {
    pub fn of(starts: Vec<Start>) -> Self {
        Self { count: starts.iter().map(|start| start.count).fold(0, u64::saturating_add), starts, ..Self::default() }
    }

    pub fn doubted(self, doubt: Option<Doubt>) -> Self {
        Self { doubt: self.doubt.max(doubt), ..self }
    }
}

pub struct Copy<'a> {
    pub code: &'a Code<'a>,
    pub loops: &'a Loops,
    pub unplaced: &'a Unplaced,
    pub call: u32,
    /// Its own and those of the copies within it, in the order of the code's.
    pub operations: &'a [&'a Operation],
    pub marks: &'a [EntryMark],
}

fn ranks<'a>(operations: &'a [&Operation]) -> impl DoubleEndedIterator<Item = u32> + Clone + 'a {
    operations.iter().map(|operation| operation.rank)
}

fn in_block<'a>(operations: &'a [&'a Operation], rank: u32) -> &'a [&'a Operation] {
    let from = |rank| operations.partition_point(|operation| operation.rank < rank);
    &operations[from(rank)..from(rank + 1)]
}

impl Copy<'_> {
    pub fn entries(&self) -> Entries {
        let telling: Vec<&Operation> = self.operations.iter().copied().filter(|it| it.is_telling()).collect();
        let entries = if self.marks.is_empty() { self.by_passes(&telling) } else { self.by_marks(&telling) };
        let shares_code = entries.starts.iter().any(|start| {
            let first = in_block(&telling, start.rank);
            self.unplaced.resemble(self.code, self.call, first) || continues_another(self.code, self.call, first)
        });
        // LLVM gives no line to a call that it has merged from several.
        let lacks_a_site = self.code.scopes.is_some_and(|it| it.chain(Some(self.call)).any(|call| call.site.is_none()));
        let lacks_its_marks = self.marks.is_empty() && self.was_marked();
        let rival = ranks(&telling).any(|rank| self.callers_loops(rank).any(|each| self.holds(each.rival)));
        let is_rotated = entries.starts.len() > 1;
        let weight = if telling.iter().any(|it| it.role == Role::Call || !self.is_outside_own_loops(it)) {
            Weight::Heavy
        } else if telling.len() > SLIGHT * entries.starts.len().max(1) {
            Weight::Light
        } else {
            Weight::Slight
        };
        // The calls within it need not run each time that it does.
        let has_own_code = !self.marks.is_empty() || telling.iter().any(|it| it.scope == Some(self.call));
        let is_hollow = !has_own_code && weight != Weight::Heavy;
        Entries { weight, ..entries }
            .doubted((shares_code || lacks_a_site || lacks_its_marks || is_hollow).then_some(Doubt::Merged))
            .doubted((rival && !is_rotated).then_some(Doubt::Moved))
    }

    fn was_marked(&self) -> bool {
        self.code.scopes.is_some_and(|scopes| scopes.entry_marks.iter().any(|mark| mark.call == self.call))
    }

    pub fn holds(&self, scope: Scope) -> bool {
        self.code.is_within(scope, Some(self.call))
    }

    /// The loops around a block that are not the copy's own, innermost first.
    fn callers_loops(&self, rank: u32) -> impl Iterator<Item = &Loop> {
        self.loops.around(rank).filter(|each| !self.holds(each.owner))
    }

    fn is_outside_own_loops(&self, operation: &Operation) -> bool {
        self.loops.around(operation.rank).all(|each| !self.holds(each.owner))
    }

    fn by_marks(&self, telling: &[&Operation]) -> Entries {
        let marked: Vec<u32> = self.marks.iter().filter_map(|mark| self.code.rank_at(mark.address)).collect();
        // A branch or a call does not run ahead of its time, so one that no mark leads to has lost its mark.
        let fixed = telling.iter().filter(|it| matches!(it.role, Role::Branch | Role::Call)).map(|it| it.rank);
        let mut blocks: Vec<u32> = fixed.chain(marked.iter().copied()).collect();
        blocks.sort_unstable();
        let passes = self.passes(blocks.iter().copied());
        let starts = self.marks.iter().zip(&marked).map(|(mark, &rank)| self.start_at(mark.address, rank, &passes));
        let entries = Entries::of(starts.collect());
        let has_all = entries.count >= passes.count && self.marks.iter().all(|mark| mark.is_certain);
        let mut loops = marked.into_iter().chain(ranks(telling)).filter_map(|rank| self.callers_loops(rank).next());
        let is_vectorised = loops.any(|each| each.doubt == Some(Doubt::Vectorised));
        entries.doubted((!has_all).then_some(Doubt::Merged)).doubted(is_vectorised.then_some(Doubt::Vectorised))
    }

    /// A mark at the start of a block may stand before its label, where only the instruction before leads to it.
    fn start_at(&self, address: u64, rank: u32, passes: &Entries) -> Start {
        let code = self.code;
        let mut start = Start { address, rank, going_on_from: Vec::new(), count: code.flow.count(rank) };
        let falls = |edge: &EdgeRun| code.block(edge.from).end() == address;
        let arriving = code.flow.arriving(rank);
        if address != code.block(rank).address || !(address == code.run.entry || arriving.iter().any(falls)) {
            return start;
        }
        let going_on = passes.starts.iter().find(|it| it.rank == rank).map(|it| &it.going_on_from);
        for edge in arriving.iter().filter(|edge| !falls(edge)) {
            if going_on.map_or(edge.from < rank || self.is_own_way_back(edge), |from| from.contains(&edge.from)) {
                start.going_on_from.push(edge.from);
                start.count = start.count.saturating_sub(edge.count);
            }
        }
        start
    }

    fn by_passes(&self, telling: &[&Operation]) -> Entries {
        let mut all = self.operations.to_vec();
        all.retain(|operation| operation.position.is_some() || operation.does_work());
        if telling.is_empty() {
            return self
                .passes(ranks(if all.is_empty() { self.operations } else { &all }))
                .doubted(Some(Doubt::Merged));
        }
        let widened = self.widening(telling);
        if let Some(entries) = self.by_rotated_test(telling) {
            return entries.doubted(widened);
        }
        let entries = self.passes(ranks(telling));
        let has_strays = all.len() > telling.len() && self.passes(ranks(&all)).count != entries.count;
        let moved = self.is_moved(telling, &entries).then_some(Doubt::Moved);
        let entries = entries.doubted(has_strays.then_some(Doubt::Merged)).doubted(moved);
        match self.by_repeats(telling, &entries) {
            Some(repeats) if entries.doubt.is_none() => repeats.doubted(widened.filter(|&it| it != Doubt::Unrolled)),
            Some(repeats) => repeats.doubted(widened).doubted(Some(Doubt::Unrolled)),
            None => entries.doubted(widened),
        }
    }

    /// A loop's test is moved to its end, and a copy of it guards the loop. Each run of either is an entry.
    fn by_rotated_test(&self, telling: &[&Operation]) -> Option<Entries> {
        let code = self.code;
        let tests = || telling.iter().copied().filter(|it| matches!(it.role, Role::Comparison | Role::Branch));
        let (test, each) = tests().rev().find_map(|test| {
            let (each, edges) = (self.callers_loops(test.rank).next()?, code.flow.leaving(test.rank));
            let mut later = code.operations_of(test.rank).iter().rev().take_while(|it| it.address > test.address);
            let turns_back = edges.iter().any(|edge| edge.to == each.head());
            let leaves = edges.iter().any(|edge| !each.contains(edge.to));
            (turns_back && leaves && later.all(|it| it.role != Role::Comparison)).then_some((test, each))
        })?;
        let is_twin = |operation: &Operation| (operation.scope, operation.position) == (test.scope, test.position);
        let mut twins: Vec<u32> = tests().filter(|it| is_twin(it)).map(|twin| twin.rank).collect();
        twins.dedup();
        let is_guarded = twins.len() == 2 && twins[0] < each.head() && twins[0] == telling[0].rank;
        if !is_guarded || !tests().all(is_twin) {
            return Some(self.passes(ranks(telling)).doubted(Some(Doubt::Moved)));
        }
        let start = |rank| Start {
            address: self.first_address_in(rank),
            rank,
            going_on_from: Vec::new(),
            count: code.flow.count(rank),
        };
        Some(Entries::of(twins.into_iter().map(start).collect()))
    }

    fn widening(&self, telling: &[&Operation]) -> Option<Doubt> {
        let of_loops = ranks(telling).filter_map(|rank| self.callers_loops(rank).next()?.doubt).max();
        // Where a copy is nothing but vector code, it may have been joined with its neighbours.
        let is_joined = |it: &&Operation| {
            it.role == Role::Vector
                && self.is_outside_own_loops(it)
                && !it.position.is_some_and(|position| is_intrinsic(self.code, position.file))
        };
        of_loops.max(telling.iter().all(is_joined).then_some(Doubt::Vectorised))
    }

    fn is_moved(&self, telling: &[&Operation], entries: &Entries) -> bool {
        let call = &self.code.calls[self.call as usize];
        let Some(first) = entries.starts.first() else { return false };
        let is_in_other_loop = |rank| self.callers_loops(rank).next().is_some_and(|each| !each.contains(first.rank));
        let shares_loop = |rank| {
            let each = self.loops.headed_by(rank).filter(|each| !self.holds(each.owner));
            each.is_some_and(|each| each.ways_back.iter().any(|&(_, owner)| self.holds(owner)))
        };
        let is_out_of_order = |start: &Start| {
            call.site.is_some_and(|site| moves::is_out_of_order(self.code, self.loops, call.parent, site, start.rank))
        };
        ranks(telling).any(|rank| is_in_other_loop(rank) || shares_loop(rank))
            || entries.starts.iter().any(is_out_of_order)
    }

    /// Where a pass runs most of the copy's first instructions several times, each time is a call of the source's.
    fn by_repeats(&self, telling: &[&Operation], passes: &Entries) -> Option<Entries> {
        let first = passes.starts.iter().max_by_key(|start| start.count)?;
        let mut all: Vec<&Operation> = telling.iter().copied().filter(|it| self.is_outside_own_loops(it)).collect();
        all.sort_by_key(|operation| operation.signature());
        let twins = all.chunk_by(|a, b| a.signature() == b.signature());
        let mut at_start: Vec<_> =
            twins.filter(|twins| ranks(twins).any(|rank| rank == first.rank)).map(|it| (self.runs(it), it)).collect();
        at_start.sort_by_key(|&(runs, twins)| (runs, twins[0].address));
        let typical =
            at_start.get(at_start.len().checked_sub(1)? / 2).map(|it| it.0).filter(|&it| it > passes.count)?;
        let start = |operation: &&Operation| Start {
            address: operation.address,
            rank: operation.rank,
            going_on_from: Vec::new(),
            count: self.code.flow.count(operation.rank),
        };
        let (_, earliest) = at_start.iter().find(|&&(runs, _)| runs == typical)?;
        let agree = at_start.len() >= AGREEING && at_start.iter().all(|&(runs, _)| runs == typical);
        let is_exact = agree && self.call_line_runs(typical);
        Some(Entries::of(earliest.iter().map(start).collect()).doubted((!is_exact).then_some(Doubt::Unrolled)))
    }

    /// Whether some instruction of the call's own line runs this often, with its twins. If none does, what was unrolled
    /// may be a loop that the copy starts with.
    fn call_line_runs(&self, times: u64) -> bool {
        let call = &self.code.calls[self.call as usize];
        let is_on_line = |it: &&Operation| it.is_telling() && (it.scope, it.position) == (call.parent, call.site);
        let mut on_line: Vec<&Operation> = self.code.operations.iter().filter(is_on_line).collect();
        on_line.sort_by_key(|operation| operation.signature());
        on_line.chunk_by(|a, b| a.signature() == b.signature()).any(|twins| self.runs(twins) == times)
    }

    fn runs(&self, operations: &[&Operation]) -> u64 {
        ranks(operations).map(|rank| self.code.flow.count(rank)).fold(0, u64::saturating_add)
    }
}

//! Exact counts. What was not counted has no row, and is unknown rather than zero.

mod column;
mod index;
mod rows;
mod skeleton;

pub use rows::*;
pub use skeleton::Skeleton;

use crate::references::references;
use crate::section::{Section, Tasks};
use crate::validate::{require, summable};
use crate::{Counting, FunctionId, Invalid, Note, PerProcess, Process, ProcessId, Profile, Shared};
use serde::{Deserialize, Serialize};

/// The counts of all processes. Each place in the code has one row, however many processes ran it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CountTable {
    /// Whose columns each skeleton has, in order.
    processes: Vec<ProcessId>,
    pub functions: Shared<Skeleton<FunctionCount>>,
    pub arcs: Shared<Skeleton<ArcCount>>,
    pub blocks: Shared<Skeleton<BlockCount>>,
    pub branches: Shared<Skeleton<BranchCount>>,
    pub lines: Shared<Skeleton<LineCount>>,
    pub jumps: Shared<Skeleton<JumpCount>>,
    pub copies: Shared<Skeleton<CopyCount>>,
    /// By function, where a view hides some. Their rows stay, since they also count the lines inlined into them.
    #[serde(skip)]
    hidden: Vec<bool>,
}

references! {
    CountTable { processes, functions, arcs, blocks, branches, lines, jumps, copies }
}

impl CountTable {
    /// The table of one process.
    pub fn of(process: ProcessId, counts: Counts) -> Self {
        let mut table = Self::default();
        table.add(process, counts);
        table
    }

    /// Adds a process that has no counts here yet.
    pub fn add(&mut self, process: ProcessId, counts: Counts) {
        self.processes.push(process);
        self.functions.add(counts.functions);
        self.arcs.add(counts.arcs);
        self.blocks.add(counts.blocks);
        self.branches.add(counts.branches);
        self.lines.add(counts.lines);
        self.jumps.add(counts.jumps);
        self.copies.add(counts.copies);
    }

    /// Adds a process with the counts of an earlier one, if that has any.
    pub fn repeat(&mut self, process: ProcessId, earlier: ProcessId) {
        let Some(column) = self.processes.iter().position(|&known| known == earlier) else { return };
        let Self { processes, functions, arcs, blocks, branches, lines, jumps, copies, hidden: _ } = self;
        processes.push(process);
        functions.repeat(column);
        arcs.repeat(column);
        blocks.repeat(column);
        branches.repeat(column);
        lines.repeat(column);
        jumps.repeat(column);
        copies.repeat(column);
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn processes(&self) -> &[ProcessId] {
        &self.processes
    }

    /// The rows of each process, one process at a time.
    pub fn each(&self) -> impl Iterator<Item = (ProcessId, Counts)> {
        self.processes.iter().enumerate().map(|(column, &process)| (process, self.column(column)))
    }

    /// `hidden` is by function. Those that were hidden already stay so.
    pub fn hide(&mut self, hidden: &[bool]) {
        self.hidden.resize(hidden.len(), false);
        self.hidden.iter_mut().zip(hidden).for_each(|(own, new)| *own |= new);
    }

    /// Frees what was kept for adding more processes.
    pub fn shrink(&mut self) {
        self.functions.shrink();
        self.arcs.shrink();
        self.blocks.shrink();
        self.branches.shrink();
        self.lines.shrink();
        self.jumps.shrink();
        self.copies.shrink();
    }

    /// Whether a row is of no hidden function.
    pub fn shows(&self, row: &impl Row) -> bool {
        !row.functions().into_iter().any(|function| self.hides(function))
    }

    pub fn hides(&self, function: FunctionId) -> bool {
        self.hidden.get(function.index()) == Some(&true)
    }

    fn column(&self, column: usize) -> Counts {
        Counts {
            functions: self.functions.rows_in(column).collect(),
            arcs: self.arcs.rows_in(column).collect(),
            blocks: self.blocks.rows_in(column).collect(),
            branches: self.branches.rows_in(column).collect(),
            lines: self.lines.rows_in(column).collect(),
            jumps: self.jumps.rows_in(column).collect(),
            copies: self.copies.rows_in(column).collect(),
        }
    }

    /// Adds the processes of `other` that have these columns.
    fn absorb(&mut self, other: &Self, columns: &[usize]) {
        self.processes.extend(columns.iter().map(|&column| other.processes[column]));
        self.functions.absorb(&other.functions, columns, |_| true);
        self.arcs.absorb(&other.arcs, columns, |_| true);
        self.blocks.absorb(&other.blocks, columns, |_| true);
        self.branches.absorb(&other.branches, columns, |_| true);
        self.lines.absorb(&other.lines, columns, |_| true);
        self.jumps.absorb(&other.jumps, columns, |_| true);
        self.copies.absorb(&other.copies, columns, |_| true);
    }

    fn has_detail(&self, column: usize) -> bool {
        self.arcs.rows_in(column).next().is_some() || self.blocks.rows_in(column).next().is_some()
    }

    /// See [`Profile::add_counts_of_all`].
    fn is_of_all(&self, column: usize) -> bool {
        self.has_detail(column) && self.functions.rows_in(column).next().is_none()
    }
}

impl Profile {
    /// One kind of count, summed over the processes, without the functions that a view hides.
    pub fn rows<'a, T: Row + 'a>(
        &'a self,
        kind: impl FnOnce(&'a CountTable) -> &'a Shared<Skeleton<T>>,
    ) -> impl Iterator<Item = &'a T> {
        self.all_rows(kind).filter(|row| self.counts.shows(*row))
    }

    /// With the hidden functions too, for the counts of source lines: hiding what holds a line must not change them.
    pub fn all_rows<'a, T: Row + 'a>(
        &'a self,
        kind: impl FnOnce(&'a CountTable) -> &'a Shared<Skeleton<T>>,
    ) -> impl Iterator<Item = &'a T> {
        kind(&self.counts).sums().iter()
    }

    /// As [`Self::rows`], for each process apart.
    pub fn rows_by_process<'a, T: Row + 'a>(
        &'a self,
        kind: impl FnOnce(&'a CountTable) -> &'a Shared<Skeleton<T>>,
    ) -> impl Iterator<Item = (ProcessId, impl Iterator<Item = T>)> {
        let skeleton = kind(&self.counts);
        let rows_in = move |column| skeleton.rows_in(column).filter(|row| self.counts.shows(row));
        self.counts.processes.iter().enumerate().map(move |(column, &process)| (process, rows_in(column)))
    }

    /// Keeps arcs, blocks, branches, jumps and lines that are known only as the sum of all processes. They get a
    /// process of their own, with no functions, so that no real one has another's counts.
    pub(crate) fn add_counts_of_all(&mut self, sums: Counts) {
        let counted = || self.counts.processes.iter().filter_map(|process| self.processes.get(process.index()));
        let first = counted().next().cloned().unwrap_or_default();
        let name = if counted().all(|process| process.name == first.name) { first.name } else { "(all)".into() };
        self.processes.push(Process { run: first.run, name, ..Process::default() });
        self.counts.add(ProcessId::from_index(self.processes.len() - 1), Counts { functions: Vec::new(), ..sums });
    }

    /// With its counts gone, a function that has no row is no longer one that did not run.
    pub(crate) fn forget_counting(&mut self) {
        self.modules.iter_mut().for_each(|module| module.counting = Counting::None);
        self.gaps.clear();
    }
}

impl Section for CountTable {
    const NAME: &'static str = "counts";

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        let mut seen = vec![false; profile.processes.len()];
        for process in &self.processes {
            require(!std::mem::replace(&mut seen[process.index()], true), "a process is counted twice")?;
        }
        let columns = self.processes.len();
        self.functions.check(columns)?;
        self.arcs.check(columns)?;
        self.blocks.check(columns)?;
        self.branches.check(columns)?;
        self.lines.check(columns)?;
        self.jumps.check(columns)?;
        self.copies.check(columns)?;
        let blocks = || self.blocks.sums().iter();
        let fits = summable(blocks().map(|row| row.count.saturating_mul(row.instructions.into())))
            && summable(self.branches.sums().iter().flat_map(|row| [row.taken, row.not_taken]));
        require(fits, skeleton::TOO_LARGE)?;
        require(blocks().all(|row| row.address.checked_add(row.size.into()).is_some()), "a block has no end")
    }

    fn merge(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            self.absorb(&other, &Vec::from_iter(0..other.processes.len()));
        }
    }

    fn finish_merging(profile: &mut Profile) {
        profile.counts.shrink();
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        if self.processes.iter().any(|&process| tasks.has_part_of(process)) {
            *self = Self::default();
            return Some(Note::OfWholeProcess(PerProcess::Counts));
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            (0..self.processes.len()).partition(|&column| tasks.has_process(self.processes[column]));
        if dropped.is_empty() {
            return None;
        }
        let mut all = std::mem::take(self);
        self.hidden = std::mem::take(&mut all.hidden);
        self.absorb(&all, &kept);
        self.shrink();
        dropped.into_iter().any(|column| all.is_of_all(column)).then_some(Note::ArcsOfAllProcesses)
    }

    /// Every sum stays exact, and so do each process's calls and instructions.
    fn thin(profile: &mut Profile) -> Option<Note> {
        let columns = 0..profile.counts.processes.len();
        if columns.clone().filter(|&column| profile.counts.has_detail(column)).count() < 2 {
            return None;
        }
        let all = std::mem::take(&mut profile.counts);
        for column in columns {
            let functions = all.functions.rows_in(column).collect();
            profile.counts.add(all.processes[column], Counts { functions, ..Counts::default() });
        }
        profile.add_counts_of_all(Counts {
            functions: Vec::new(),
            arcs: all.arcs.sums().into(),
            blocks: all.blocks.sums().into(),
            branches: all.branches.sums().into(),
            lines: all.lines.sums().into(),
            jumps: all.jumps.sums().into(),
            copies: all.copies.sums().into(),
        });
        Some(Note::Thinned(crate::Thinning::CountsByProcess))
    }

    fn make_up_for_loss(profile: &mut Profile) {
        profile.forget_counting();
        profile.runs.iter_mut().for_each(|run| run.counting = Counting::None);
    }
}

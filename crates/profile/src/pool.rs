//! Keeps a sum of many processes small, by pooling their arcs, blocks, branches and lines.

use crate::{ArcCount, BlockCount, BranchCount, Counts, FunctionId, LineCount, SourceLine};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

/// Processes keep their own rows until there are this many, and [`ROOM_IN_PROCESSES`] times those of the largest.
const ROOM_IN_ROWS: usize = 200_000;
const ROOM_IN_PROCESSES: usize = 4;

/// A count that adds up with others of the same place.
pub trait Summed: Copy {
    type Place: Hash + Eq;

    fn place(&self) -> Self::Place;
    fn add(&mut self, other: &Self);
}

macro_rules! summed {
    ($($row:ty { $($key:ident: $type:ty),+; $($count:ident),+ })*) => {$(
        impl Summed for $row {
            type Place = ($($type,)+);

            fn place(&self) -> Self::Place {
                ($(self.$key,)+)
            }

            fn add(&mut self, other: &Self) {
                $(self.$count = self.$count.saturating_add(other.$count);)+
            }
        }
    )*};
}

summed! {
    ArcCount { caller: FunctionId, callee: FunctionId, address: Option<u64>, source: Option<SourceLine>, tail: bool; calls }
    BlockCount { function: FunctionId, address: u64, size: u32; count }
    BranchCount { function: FunctionId, address: u64; taken, not_taken }
    LineCount { function: FunctionId, source: SourceLine; count, instructions }
}

/// One row for each place, in the order first seen.
pub struct Sums<T: Summed> {
    pub rows: Vec<T>,
    index: FxHashMap<T::Place, usize>,
}

impl<T: Summed> Default for Sums<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), index: FxHashMap::default() }
    }
}

impl<T: Summed> Extend<T> for Sums<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, rows: I) {
        for row in rows {
            match self.index.entry(row.place()) {
                Entry::Occupied(entry) => self.rows[*entry.get()].add(&row),
                Entry::Vacant(entry) => {
                    entry.insert(self.rows.len());
                    self.rows.push(row);
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    active: bool,
    rows_seen: usize,
    largest: usize,
    /// How many entries of the sum have given up their rows.
    drained: usize,
    arcs: Sums<ArcCount>,
    blocks: Sums<BlockCount>,
    branches: Sums<BranchCount>,
    lines: Sums<LineCount>,
}

impl Pool {
    pub fn add(&mut self, sum: &mut Vec<Counts>, new: Vec<Counts>) {
        for counts in new {
            let rows = counts.arcs.len() + counts.blocks.len() + counts.branches.len() + counts.lines.len();
            self.rows_seen += rows;
            self.largest = self.largest.max(rows);
            self.active |= counts.pooled || self.rows_seen > ROOM_IN_ROWS.max(ROOM_IN_PROCESSES * self.largest);
            sum.push(counts);
        }
        if self.active {
            for counts in &mut sum[self.drained..] {
                counts.pooled = true;
                self.arcs.extend(std::mem::take(&mut counts.arcs));
                self.blocks.extend(std::mem::take(&mut counts.blocks));
                self.branches.extend(std::mem::take(&mut counts.branches));
                self.lines.extend(std::mem::take(&mut counts.lines));
            }
            self.drained = sum.len();
        }
    }

    pub fn finish(self, sum: &mut [Counts]) {
        if let Some(holder) = sum.first_mut().filter(|_| self.active) {
            holder.arcs = self.arcs.rows;
            holder.blocks = self.blocks.rows;
            holder.branches = self.branches.rows;
            holder.lines = self.lines.rows;
        }
    }
}

//! Finds the places of a skeleton's rows.
//!
//! A function's rows lie together, and mostly each process has the same ones. So they are compared as a whole, and
//! looked up one by one only in a function where processes differ.

use super::Row;
use crate::FunctionId;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Clone, Debug)]
pub(super) struct Index<T> {
    /// The first rows of each function, and whether they are in `places` too.
    groups: FxHashMap<Option<FunctionId>, (Range<usize>, bool)>,
    /// By [`Row::place`]. It has every row that is in no group.
    places: FxHashMap<T, usize>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { groups: FxHashMap::default(), places: FxHashMap::default() }
    }
}

fn function_of(row: &impl Row) -> Option<FunctionId> {
    row.functions().into_iter().next()
}

fn by_function<T: Row>(rows: &[T]) -> impl Iterator<Item = &[T]> {
    rows.chunk_by(|a, b| function_of(a) == function_of(b))
}

impl<T: Row> Index<T> {
    pub fn of(sums: &[T]) -> Self {
        let (mut index, mut start) = (Self::default(), 0);
        for rows in by_function(sums) {
            let range = start..start + rows.len();
            start = range.end;
            if index.groups.entry(function_of(&rows[0])).or_insert((range.clone(), false)).0 != range {
                index.places.extend(rows.iter().map(|row| row.place()).zip(range));
            }
        }
        index
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.places.is_empty()
    }

    /// The place in `sums` of each row, in stretches. Those that it lacks are added, without counts.
    pub fn places_of(&mut self, sums: &mut Vec<T>, rows: &[T]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for rows in by_function(rows) {
            let places = || rows.iter().map(|row| row.place());
            let (group, _) = self.groups.entry(function_of(&rows[0])).or_insert_with(|| {
                sums.extend(places());
                (sums.len() - rows.len()..sums.len(), false)
            });
            if group.len() == rows.len() && sums[group.clone()].iter().map(|row| row.place()).eq(places()) {
                found.push(group.clone());
            } else {
                found.extend(rows.iter().map(|&row| self.place_of(sums, row)).map(|place| place..place + 1));
            }
        }
        found
    }

    /// As [`Self::places_of`], for one row.
    pub fn place_of(&mut self, sums: &mut Vec<T>, row: T) -> usize {
        let (group, is_listed) = self.groups.entry(function_of(&row)).or_default();
        if !std::mem::replace(is_listed, true) {
            self.places.extend(group.clone().map(|place| (sums[place].place(), place)));
        }
        *self.places.entry(row.place()).or_insert_with(|| {
            sums.push(row.place());
            sums.len() - 1
        })
    }
}

//! One kind of count: a row for each place, which all processes share, and a sparse column for each process.

use super::Row;
use super::column::{Column, Stretch};
use super::index::Index;
use crate::validate::{require, summable};
use crate::{IdMap, Invalid, Profile, References};
use serde::{Deserialize, Serialize};

pub(super) const TOO_LARGE: &str = "the counts are too large to add up";
/// The most rows of all processes together. A few bytes of a column can stand for any number of them.
const MAX_UNPACKED_ROWS: u64 = 1 << 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skeleton<T> {
    /// Each place, with the sum of its counts.
    sums: Vec<T>,
    /// The column of a lone process is empty, as its counts are the sums.
    columns: Vec<Column>,
    /// It is filled when a second process needs it.
    #[serde(skip, default = "Index::default")]
    index: Index<T>,
}

impl<T> Default for Skeleton<T> {
    fn default() -> Self {
        Self { sums: Vec::new(), columns: Vec::new(), index: Index::default() }
    }
}

impl<T: PartialEq> PartialEq for Skeleton<T> {
    fn eq(&self, other: &Self) -> bool {
        (&self.sums, &self.columns) == (&other.sums, &other.columns)
    }
}

impl<T: Row + References> References for Skeleton<T> {
    fn resolves_in(&self, profile: &Profile) -> bool {
        self.sums.resolves_in(profile)
    }

    fn remap(&mut self, map: &IdMap) {
        self.sums.remap(map);
        self.shrink();
    }
}

impl<T: Row> Skeleton<T> {
    /// Keeps only some places, in every process.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let all = std::mem::take(self);
        self.absorb(&all, &Vec::from_iter(0..all.columns.len()), keep);
        self.shrink();
    }

    /// A place may have several rows, which add up.
    pub(super) fn sums(&self) -> &[T] {
        &self.sums
    }

    pub(super) fn rows_in(&self, column: usize) -> impl Iterator<Item = T> {
        self.counts_in(column).map(|(place, counts)| self.sums[place].with_counts(counts))
    }

    /// Adds a column.
    pub(super) fn add(&mut self, rows: Vec<T>) {
        if self.columns.is_empty() {
            self.sums = rows;
            self.columns.push(Column::default());
            return;
        }
        self.prepare_to_share();
        let places = self.index.places_of(&mut self.sums, &rows);
        self.push_column(places.into_iter().flatten().zip(rows.iter().map(Row::counts)));
    }

    pub(super) fn repeat(&mut self, column: usize) {
        self.prepare_to_share();
        let column = self.columns[column].clone();
        for Stretch { places, counts } in column.stretches(T::COUNTS).flatten().filter(|it| it.counts != [0, 0]) {
            self.sums[places].iter_mut().for_each(|sum| *sum = sum.with_counts(added(sum.counts(), counts)));
        }
        self.columns.push(column);
    }

    /// Adds some columns of another skeleton, looking each of its places up only once.
    pub(super) fn absorb(&mut self, other: &Self, columns: &[usize], keep: impl Fn(&T) -> bool) {
        let mut own_places: Vec<Option<usize>> = vec![None; other.sums.len()];
        for &column in columns {
            if self.columns.is_empty() {
                self.add(other.rows_in(column).filter(&keep).collect());
                continue;
            }
            self.prepare_to_share();
            let mut counted = Vec::new();
            for (place, counts) in other.counts_in(column).filter(|&(place, _)| keep(&other.sums[place])) {
                let own_place =
                    *own_places[place].get_or_insert_with(|| self.index.place_of(&mut self.sums, other.sums[place]));
                counted.push((own_place, counts));
            }
            self.push_column(counted.into_iter());
        }
    }

    pub(super) fn shrink(&mut self) {
        self.index = Index::default();
    }

    pub(super) fn check(&self, columns: usize) -> Result<(), Invalid> {
        const UNLIKE: &str = "the counts of the processes do not add up to their sums";
        require(self.columns.len() == columns && (columns > 0 || self.sums.is_empty()), UNLIKE)?;
        let is_summable = |which: usize| summable(self.sums.iter().map(|row| row.counts()[which]));
        require((0..T::COUNTS).all(is_summable), TOO_LARGE)?;
        if columns < 2 {
            return Ok(());
        }
        let (mut sums, mut unpacked) = (vec![[0; 2]; self.sums.len()], 0);
        for stretch in self.columns.iter().flat_map(|column| column.stretches(T::COUNTS)) {
            let Stretch { places, counts } = stretch.ok_or(Invalid(UNLIKE))?;
            let sums = sums.get_mut(places).ok_or(Invalid(UNLIKE))?;
            unpacked += sums.len() as u64;
            require(unpacked <= MAX_UNPACKED_ROWS, "the processes are past the limit of 4 billion counts in all")?;
            if counts != [0, 0] {
                sums.iter_mut().for_each(|sum| *sum = added(*sum, counts));
            }
        }
        require(self.sums.iter().map(Row::counts).eq(sums), UNLIKE)
    }

    fn counts_in(&self, column: usize) -> impl Iterator<Item = (usize, [u64; 2])> {
        let is_lone = self.columns.len() == 1;
        let lone_rows = if is_lone { self.sums.as_slice() } else { &[] };
        let stretches = self.columns[column].stretches(T::COUNTS).take_while(move |_| !is_lone).flatten();
        let unpacked = stretches.flat_map(|Stretch { places, counts }| places.map(move |place| (place, counts)));
        lone_rows.iter().map(Row::counts).enumerate().chain(unpacked)
    }

    /// Gives a lone process its column before the sums stop being its own, and builds the index.
    fn prepare_to_share(&mut self) {
        if let [lone] = self.columns.as_mut_slice() {
            *lone = Column::pack(T::COUNTS, self.sums.iter().map(Row::counts).enumerate());
        }
        if self.index.is_empty() {
            self.index = Index::of(&self.sums);
        }
    }

    fn push_column(&mut self, counted: impl Iterator<Item = (usize, [u64; 2])>) {
        let add = |&(place, counts): &(usize, [u64; 2])| {
            let sum = &mut self.sums[place];
            *sum = sum.with_counts(added(sum.counts(), counts));
        };
        self.columns.push(Column::pack(T::COUNTS, counted.inspect(add)));
    }
}

fn added(left: [u64; 2], right: [u64; 2]) -> [u64; 2] {
    [left[0].saturating_add(right[0]), left[1].saturating_add(right[1])]
}

//! The counters at one moment.

use std::time::Duration;

/// Which macro feeds a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// [`count!`](crate::count)
    Count,
    /// [`sum!`](crate::sum)
    Sum,
    /// [`histogram!`](crate::histogram)
    Histogram,
    /// [`time!`](crate::time); its values are nanoseconds.
    Time,
}

/// The values of a histogram that fell in one range. Where the ranges begin and end may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// The least value of the range.
    pub low: i128,
    /// The greatest value of the range, which is part of it.
    pub high: i128,
    /// How many values fell in it.
    pub count: u64,
}

/// Everything recorded under one name by one kind of macro, in all threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) count: u64,
    pub(crate) total: i128,
    pub(crate) min: i128,
    pub(crate) max: i128,
    pub(crate) buckets: Vec<Bucket>,
}

impl Counter {
    /// The name that was given to the macro.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Which macro feeds it.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How often the macro ran; for a timed scope, how often it ended.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The sum of the values. `None` for a plain count, which has none.
    pub fn total(&self) -> Option<i128> {
        self.of_values(self.total)
    }

    /// The least value. `None` for a plain count.
    pub fn min(&self) -> Option<i128> {
        self.of_values(self.min)
    }

    /// The greatest value. `None` for a plain count.
    pub fn max(&self) -> Option<i128> {
        self.of_values(self.max)
    }

    /// The mean value. `None` for a plain count.
    pub fn mean(&self) -> Option<f64> {
        self.total().map(|total| total as f64 / self.count as f64)
    }

    /// The total of a timed scope. `None` for the other kinds.
    pub fn duration(&self) -> Option<Duration> {
        (self.kind == Kind::Time).then(|| Duration::from_nanos_u128(self.total.unsigned_abs()))
    }

    /// The buckets of a histogram that hold a value, lowest first. Empty for the other kinds.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    fn of_values(&self, figure: i128) -> Option<i128> {
        (self.kind != Kind::Count).then_some(figure)
    }

    fn absorb(&mut self, other: &mut Self) {
        self.count += other.count;
        self.total += other.total;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.buckets.append(&mut other.buckets);
    }

    fn combine_buckets(&mut self) {
        self.buckets.sort_by_key(|bucket| bucket.low);
        self.buckets.dedup_by(|later, kept| {
            let same = later.low == kept.low;
            if same {
                kept.count += later.count;
            }
            same
        });
    }
}

/// The counters at one moment, in order of name. It displays as a table, for people rather than for parsing.
///
/// ```
/// use tallyprof_counters::{count, snapshot};
///
/// count!("b");
/// count!("a");
/// let counters = snapshot();
/// let names: Vec<_> = counters.iter().map(|counter| counter.name()).collect();
/// assert_eq!(names, ["a", "b"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    counters: Vec<Counter>,
}

impl Snapshot {
    pub(crate) fn from_parts(mut counters: Vec<Counter>) -> Self {
        counters.sort_by_key(|counter| (counter.name, counter.kind));
        counters.dedup_by(|later, kept| {
            let same = (later.name, later.kind) == (kept.name, kept.kind);
            if same {
                kept.absorb(later);
            }
            same
        });
        counters.iter_mut().for_each(Counter::combine_buckets);
        Self { counters }
    }

    /// The counter of this name, unless it was never hit. Where several kinds share the name, the first in [`Kind`].
    pub fn get(&self, name: &str) -> Option<&Counter> {
        self.iter().find(|counter| counter.name == name)
    }

    /// Every counter that was hit.
    pub fn iter(&self) -> std::slice::Iter<'_, Counter> {
        self.counters.iter()
    }

    /// Whether no counter was hit.
    pub fn is_empty(&self) -> bool {
        self.counters.is_empty()
    }
}

impl<'a> IntoIterator for &'a Snapshot {
    type Item = &'a Counter;
    type IntoIter = std::slice::Iter<'a, Counter>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

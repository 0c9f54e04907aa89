//! What a program counted for itself, with the library `tallyprof-counters`.

use crate::validate::require;
use crate::{Invalid, Note, Profile, Section, Tasks};
use serde::{Deserialize, Serialize};

/// Everything recorded under one name by one kind of macro, in all threads and processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedCounter {
    pub name: String,
    pub kind: CounterKind,
    /// How often the macro ran; at least once.
    pub count: u64,
    /// `None` for a plain count.
    pub values: Option<CounterValues>,
    /// Those of a histogram that hold a value, lowest first.
    pub buckets: Vec<CounterBucket>,
    /// The macros that fed it: each one's file, as the compiler named it, and line.
    pub places: Vec<(String, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CounterKind {
    Count,
    Sum,
    Histogram,
    /// Its values are nanoseconds by the wall clock.
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterValues {
    pub total: i128,
    pub min: i128,
    pub max: i128,
}

/// Both ends are part of the range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterBucket {
    pub low: i128,
    pub high: i128,
    pub count: u64,
}

impl NamedCounter {
    /// Leaves one row for each name and kind, in that order.
    pub fn combine(counters: &mut Vec<Self>) {
        counters.sort_by(|left, right| (&left.name, left.kind).cmp(&(&right.name, right.kind)));
        counters.dedup_by(|later, kept| {
            let same = (&later.name, later.kind) == (&kept.name, kept.kind);
            if same {
                kept.add(later);
            }
            same
        });
        counters.iter_mut().for_each(Self::tidy);
    }

    /// `other` is of the same kind, and gives up its buckets and places.
    pub fn add(&mut self, other: &mut Self) {
        self.count = self.count.saturating_add(other.count);
        if let (Some(own), Some(other)) = (&mut self.values, other.values) {
            own.total = own.total.saturating_add(other.total);
            own.min = own.min.min(other.min);
            own.max = own.max.max(other.max);
        }
        self.buckets.append(&mut other.buckets);
        self.places.append(&mut other.places);
        self.tidy();
    }

    fn tidy(&mut self) {
        self.places.sort();
        self.places.dedup();
        self.buckets.sort_by_key(|bucket| (bucket.low, bucket.high));
        self.buckets.dedup_by(|later, kept| {
            let same = (later.low, later.high) == (kept.low, kept.high);
            if same {
                kept.count = kept.count.saturating_add(later.count);
            }
            same
        });
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        require((1..u64::MAX).contains(&self.count), "a named counter's count is out of range")?;
        let is_sound = match self.values {
            Some(values) => self.kind != CounterKind::Count && values.min <= values.max,
            None => self.kind == CounterKind::Count,
        };
        require(is_sound, "a named counter's values do not fit its kind")
    }
}

impl Section for Vec<NamedCounter> {
    const NAME: &'static str = "named_counters";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        self.iter().try_for_each(NamedCounter::validate)
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn finish_merging(profile: &mut Profile) {
        NamedCounter::combine(&mut profile.named_counters);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        if tasks.has_all_processes() || self.is_empty() {
            return None;
        }
        self.clear();
        Some(Note::NamedCountersOfAllProcesses)
    }
}

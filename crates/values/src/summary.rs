//! Sums up any number of values in bounded memory.

use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use tallyprof_profile::{Magnitude, Missing, ProbeValue, Statistics, ValueSummary};

/// Counts are exact for up to this many different values.
const MOST_WATCHED: usize = 2048;
const MOST_LISTED: usize = 64;

#[derive(Clone, Copy)]
struct Watched {
    count: u64,
    /// How often it may have come before it was watched.
    doubt: u64,
}

/// Whenever the table is full, its rarer half is forgotten. A value that is common stays, with its exact count.
#[derive(Clone)]
pub struct Summary {
    expression: String,
    statistics: Option<Statistics>,
    histogram: FxHashMap<Magnitude, u64>,
    watched: FxHashMap<ProbeValue, Watched>,
    /// No value that was forgotten had come more often.
    forgotten: u64,
    missing: [u64; Missing::ALL.len()],
}

impl Summary {
    pub fn new(expression: &str) -> Self {
        let (statistics, histogram, watched, forgotten, missing) = Default::default();
        Self { expression: expression.into(), statistics, histogram, watched, forgotten, missing }
    }

    pub fn add(&mut self, value: &ProbeValue) {
        if let &ProbeValue::Missing(why) = value {
            return self.missing[why as usize] += 1;
        }
        if let Some((number, of_lengths)) = value.measure() {
            *self.histogram.entry(Magnitude::of(number)).or_default() += 1;
            match &mut self.statistics {
                Some(all) => {
                    (all.count, all.total) = (all.count + 1, all.total.plus(number));
                    all.min = if number.is_below(all.min) { number } else { all.min };
                    all.max = if all.max.is_below(number) { number } else { all.max };
                    all.of_lengths &= of_lengths;
                }
                none => {
                    *none = Some(Statistics {
                        of_lengths,
                        count: 1,
                        min: number,
                        max: number,
                        total: number,
                        histogram: Vec::new(),
                    })
                }
            }
        }
        if let Some(watched) = self.watched.get_mut(value) {
            return watched.count += 1;
        }
        if self.watched.len() == MOST_WATCHED {
            let mut bounds: Vec<u64> = self.watched.values().map(|it| it.count + it.doubt).collect();
            self.forgotten = *bounds.select_nth_unstable(MOST_WATCHED / 2).1;
            self.watched.retain(|_, it| it.count + it.doubt > self.forgotten);
        }
        self.watched.insert(value.clone(), Watched { count: 1, doubt: self.forgotten });
    }

    /// Keeps only what will be listed: the values that are sure to be more common than any that was forgotten.
    pub fn shrink(&mut self) {
        let mut all: Vec<_> = self.watched.drain().collect();
        all.sort_by(|left, right| (Reverse(left.1.count), &left.0).cmp(&(Reverse(right.1.count), &right.0)));
        let listed = all.iter().take(MOST_LISTED).take_while(|(_, it)| it.count > self.forgotten).count();
        self.forgotten = all.drain(listed..).map(|(_, it)| it.count + it.doubt).fold(self.forgotten, u64::max);
        self.watched = all.into_iter().collect();
    }

    pub fn finish(&self) -> ValueSummary {
        let mut summary = self.clone();
        if summary.watched.len() > MOST_LISTED {
            summary.shrink();
        }
        let mut histogram: Vec<_> = summary.histogram.into_iter().collect();
        histogram.sort_unstable();
        let common_error = summary.watched.values().map(|it| it.doubt).max().unwrap_or(0);
        let mut common: Vec<_> = summary.watched.into_iter().map(|(value, it)| (value, it.count)).collect();
        common.sort_by(|left, right| (Reverse(left.1), &left.0).cmp(&(Reverse(right.1), &right.0)));
        ValueSummary {
            expression: summary.expression,
            statistics: summary.statistics.map(|statistics| Statistics { histogram, ..statistics }),
            common,
            common_error,
            others_at_most: summary.forgotten,
            missing: Missing::ALL.into_iter().zip(summary.missing).filter(|&(_, count)| count > 0).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyprof_testkit::{Rng, fuzz};

    #[test]
    fn the_stated_bounds_hold_for_every_value() {
        fuzz(6, |rng| {
            let (mut summary, mut truth) = (Summary::new("x"), FxHashMap::default());
            let rare_kinds = rng.random_range(10..20_000);
            for round in 0..30_000 {
                let common = rng.random_ratio(1, 4).then(|| -rng.random_range(1..=1 + round / 5000));
                let value = ProbeValue::Integer(common.unwrap_or_else(|| rng.random_range(0..rare_kinds)));
                summary.add(&value);
                *truth.entry(value).or_insert(0) += 1;
                assert!(summary.watched.len() <= MOST_WATCHED);
            }
            let summary = summary.finish();
            assert_eq!(summary.common[0], (ProbeValue::Integer(-1), truth[&ProbeValue::Integer(-1)]));
            for (value, count) in truth {
                match summary.common.iter().find(|(listed, _)| *listed == value) {
                    Some(&(_, listed)) => assert!((listed..=listed + summary.common_error).contains(&count)),
                    None => assert!(count <= summary.others_at_most),
                }
            }
        });
    }
}

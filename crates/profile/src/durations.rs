//! A histogram of how long calls took, which can be added to another without loss.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each power of two is cut into 2^5 buckets, so the middle of a bucket is within 1/64 of any duration in it.
const FRACTION_BITS: u32 = 5;

/// Durations in nanoseconds. The extremes are exact; quantiles are within 1.6%.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    extremes: Option<(u64, u64)>,
    buckets: BTreeMap<u16, u64>,
}

fn bucket_of(nanoseconds: u64) -> u16 {
    let shift = (nanoseconds | 1).ilog2().saturating_sub(FRACTION_BITS);
    ((u64::from(shift) << FRACTION_BITS) + (nanoseconds >> shift)) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let shift = (u32::from(bucket) >> FRACTION_BITS).saturating_sub(1);
    let leading = u64::from(bucket) - (u64::from(shift) << FRACTION_BITS);
    (leading << shift) + ((1 << shift) >> 1)
}

impl Durations {
    /// Notes `calls` calls that took `nanoseconds` each.
    pub fn add(&mut self, nanoseconds: u64, calls: u64) {
        if calls > 0 {
            self.widen(nanoseconds, nanoseconds);
            self.add_to_bucket(bucket_of(nanoseconds), calls);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some((minimum, maximum)) = other.extremes {
            self.widen(minimum, maximum);
        }
        for (&bucket, &calls) in &other.buckets {
            self.add_to_bucket(bucket, calls);
        }
    }

    fn widen(&mut self, minimum: u64, maximum: u64) {
        let (low, high) = self.extremes.unwrap_or((minimum, maximum));
        self.extremes = Some((low.min(minimum), high.max(maximum)));
    }

    fn add_to_bucket(&mut self, bucket: u16, calls: u64) {
        let count = self.buckets.entry(bucket).or_default();
        *count = count.saturating_add(calls);
    }

    pub fn calls(&self) -> u64 {
        self.buckets.values().fold(0, |sum, &calls| sum.saturating_add(calls))
    }

    /// The middle of each bucket that holds a call, with its calls; shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().map(|(&bucket, &calls)| (middle_of(bucket), calls))
    }

    pub fn minimum(&self) -> Option<u64> {
        self.extremes.map(|(minimum, _)| minimum)
    }

    pub fn maximum(&self) -> Option<u64> {
        self.extremes.map(|(_, maximum)| maximum)
    }

    /// The shortest duration that at least this share of the calls did not exceed: 0.5 gives the median.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let (minimum, maximum) = self.extremes.filter(|_| self.is_valid())?;
        let calls = self.calls();
        let rank = (share * calls as f64).ceil() as u64;
        if rank <= 1 {
            return Some(minimum);
        }
        if rank >= calls {
            return Some(maximum);
        }
        let mut seen = 0u64;
        let (&bucket, _) = self.buckets.iter().find(|&(_, &count)| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        Some(middle_of(bucket).clamp(minimum, maximum))
    }

    /// False for what only a damaged file can hold.
    pub fn is_valid(&self) -> bool {
        match (self.extremes, self.buckets.last_key_value()) {
            (Some((minimum, maximum)), Some((&last, _))) => minimum <= maximum && last <= bucket_of(u64::MAX),
            (None, None) => true,
            _ => false,
        }
    }
}

/// Fills [`Durations`] fast enough to see every call of a program.
#[derive(Clone, Debug, Default)]
pub struct DurationTally {
    extremes: Option<(u64, u64)>,
    buckets: Vec<u64>,
}

impl DurationTally {
    #[inline]
    pub fn add(&mut self, nanoseconds: u64) {
        let (low, high) = self.extremes.unwrap_or((nanoseconds, nanoseconds));
        self.extremes = Some((low.min(nanoseconds), high.max(nanoseconds)));
        let bucket = usize::from(bucket_of(nanoseconds));
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
    }
}

impl From<DurationTally> for Durations {
    fn from(tally: DurationTally) -> Self {
        Self { extremes: tally.extremes, buckets: (0..).zip(tally.buckets).filter(|&(_, calls)| calls > 0).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(durations: impl IntoIterator<Item = u64>) -> Durations {
        let mut histogram = Durations::default();
        durations.into_iter().for_each(|nanoseconds| histogram.add(nanoseconds, 1));
        histogram
    }

    #[test]
    fn the_middle_of_a_bucket_is_close_to_all_its_durations() {
        let around_powers = (6..64).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
        for nanoseconds in (0..5000).chain(around_powers).chain([u64::MAX]) {
            assert!(middle_of(bucket_of(nanoseconds)).abs_diff(nanoseconds) <= nanoseconds / 64, "{nanoseconds}");
        }
    }

    #[test]
    fn quantiles_match_the_sorted_durations() {
        let histogram = of((1..=1000).map(|n| n * n));
        assert_eq!((histogram.minimum(), histogram.maximum()), (Some(1), Some(1_000_000)));
        for (share, exact) in [(0.5, 500 * 500), (0.99, 990 * 990)] {
            assert!(histogram.quantile(share).unwrap().abs_diff(exact) <= exact / 64);
        }
        assert_eq!(Durations::default().quantile(0.5), None);
    }

    #[test]
    fn merging_equals_recording_together() {
        let mut merged = of(100..3000);
        merged.merge(&of(7..500));
        assert_eq!(merged, of((100..3000).chain(7..500)));
    }
}

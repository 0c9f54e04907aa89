//! Sums perf's samples by event, thread, stack and slice of time, in bounded memory.

use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_analysis::metrics::clock_of;
use tallyprof_profile::{Metric, Origin, Profile, Run, Sample, Sampler, StackId, ThreadId, Unit, WeightBasis};

const SHORTEST_SLICE_NANOSECONDS: u64 = 1_000_000;
const MOST_SLICES: u64 = 4096;
/// Past this many rows the slices get longer,
const MOST_ROWS: usize = 100_000;
/// as long as there are more of them than this.
const FEWEST_SLICES: u64 = 128;

/// What a sample is summed by, besides its time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub event: u32,
    pub thread: ThreadId,
    /// The reader's own number for it.
    pub stack: u32,
    pub in_kernel: bool,
    pub cut: bool,
}

pub struct Event {
    pub name: String,
    /// Its periods are nanoseconds.
    pub is_clock: bool,
}

pub struct Tally {
    /// Samples, and the sum of their periods.
    rows: FxHashMap<(Key, Option<u32>), (u64, f64)>,
    slice_nanoseconds: u64,
    /// The times of the first sample and of the latest.
    span: Option<(u64, u64)>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { rows: FxHashMap::default(), slice_nanoseconds: SHORTEST_SLICE_NANOSECONDS, span: None }
    }
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Samples must come in the order of their times, in nanoseconds.
    pub fn add(&mut self, key: Key, time: Option<u64>, period: u64) {
        let slice = time.map(|time| self.slice_of(time));
        let (samples, periods) = self.rows.entry((key, slice)).or_default();
        *samples += 1;
        *periods += period as f64;
    }

    fn slice_of(&mut self, time: u64) -> u32 {
        let (first, latest) = self.span.get_or_insert((time, time));
        *latest = time.max(*latest);
        let (elapsed, length) = (time.saturating_sub(*first), *latest - *first);
        loop {
            let slices = length / self.slice_nanoseconds;
            if slices < FEWEST_SLICES || (slices < MOST_SLICES && self.rows.len() < MOST_ROWS) {
                return (elapsed / self.slice_nanoseconds) as u32;
            }
            self.double_slices();
        }
    }

    fn double_slices(&mut self) {
        self.slice_nanoseconds *= 2;
        for ((key, slice), (samples, periods)) in std::mem::take(&mut self.rows) {
            let row = self.rows.entry((key, slice.map(|slice| slice / 2))).or_default();
            *row = (row.0 + samples, row.1 + periods);
        }
    }

    /// The weight of each of `stacks` stacks as a share of its event, summed over the events.
    pub fn shares(&self, stacks: usize) -> Vec<f64> {
        let mut totals: FxHashMap<u32, f64> = FxHashMap::default();
        self.rows.iter().for_each(|((key, _), row)| *totals.entry(key.event).or_default() += row.1);
        let mut shares = vec![0.0; stacks];
        for ((key, _), row) in &self.rows {
            shares[key.stack as usize] += row.1 / totals[&key.event].max(1.0);
        }
        shares
    }

    pub fn samples(&self) -> u64 {
        self.rows.values().map(|row| row.0).sum()
    }

    /// The share of the samples whose stack is cut.
    pub fn cut_share(&self) -> f64 {
        let cut: u64 = self.rows.iter().filter(|((key, _), _)| key.cut).map(|(_, row)| row.0).sum();
        cut as f64 / self.samples().max(1) as f64
    }

    /// Adds the run, and a metric for each event. The first that has samples is shown.
    pub fn finish(self, profile: &mut Profile, run: Run, events: &[Option<Event>], stack_of: impl Fn(u32) -> StackId) {
        let mut samples = vec![Vec::new(); events.len()];
        let mut rows = Vec::from_iter(self.rows);
        rows.sort_unstable_by_key(|&(key, _)| key);
        for ((Key { event, thread, stack, in_kernel, cut }, slice), (count, weight)) in rows {
            let sample =
                Sample { stack: stack_of(stack), thread, count, weight, in_kernel, cut, slice, ..Sample::default() };
            samples[event as usize].push(sample);
        }
        let mut taken = FxHashSet::default();
        for (index, (event, mut samples)) in events.iter().zip(samples).enumerate() {
            let Some(Event { name, is_clock }) = event else { continue };
            let name = if taken.insert(name) { name.clone() } else { format!("{name} #{}", index + 1) };
            let (unit, periods_in_unit) = if *is_clock { (Unit::Seconds, 1e9) } else { (Unit::Events, 1.0) };
            samples.iter_mut().for_each(|sample| sample.weight /= periods_in_unit);
            profile.metrics.push(Metric { name, unit, basis: WeightBasis::Sampled, samples });
        }
        profile.metrics.sort_by_key(|metric| metric.samples.is_empty());
        profile.runs = vec![Run {
            origin: Origin::Perf,
            sampler: Some(Sampler::Perf),
            clock: profile.metric().and_then(|metric| clock_of(&metric.name)),
            wall_seconds: self.span.map(|(first, latest)| (latest - first) as f64 / 1e9),
            slice_nanoseconds: self.span.map(|_| self.slice_nanoseconds),
            ..run
        }];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_takes_no_more_rows_and_loses_no_sample() {
        let mut tally = Tally::default();
        for sample in 0..400_000u32 {
            let key = Key { event: 0, thread: ThreadId(0), stack: sample % 500, in_kernel: false, cut: false };
            tally.add(key, Some(u64::from(sample) * 250_000), 3);
            assert!(tally.rows.len() <= MOST_ROWS);
        }
        assert_eq!(tally.rows.values().map(|row| row.1).sum::<f64>(), 1_200_000.0);
        assert!(tally.rows.keys().any(|(_, slice)| *slice >= Some(FEWEST_SLICES as u32 / 2)));
    }
}

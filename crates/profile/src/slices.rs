//! When samples were taken. Each run has an axis of its own, which starts with its recording.

use crate::{Metric, Profile, RunId, Sample};

/// A stretch of a run, in seconds from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub from: f64,
    pub to: f64,
}

impl Interval {
    pub fn seconds(self) -> f64 {
        self.to - self.from
    }

    /// `None` where the two share no more than rounding can explain.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let both = Self { from: self.from.max(other.from), to: self.to.min(other.to) };
        (both.seconds() > 1e-6 * self.seconds().min(other.seconds())).then_some(both)
    }
}

impl Profile {
    /// The time over which the weight of a sample is spread, if that is known.
    pub fn span_of(&self, sample: &Sample) -> Option<Interval> {
        let (first, nanoseconds) = (f64::from(sample.slice?), self[self.run_of(sample)].slice_nanoseconds? as f64);
        let end = first + f64::from(sample.more_slices) + 1.0;
        Some(Interval { from: first * nanoseconds / 1e9, to: end * nanoseconds / 1e9 })
    }

    /// Adds up the samples that differ only in when they were taken, for views that do not show it.
    pub fn forget_slices(&mut self) {
        for metric in self.metrics.iter_mut().filter(|metric| metric.samples.iter().any(|it| it.slice.is_some())) {
            metric.samples.iter_mut().for_each(|sample| (sample.slice, sample.more_slices) = (None, 0));
            metric.combine_samples();
        }
    }

    /// Doubles the shortest slices of time until each metric has at most `most_samples` rows, or each run is one slice.
    /// No total changes. Gives whether the slices did.
    pub fn bound_slices(&mut self, most_samples: usize) -> bool {
        let mut has_changed = false;
        while let Some(shortest) = self.shortest_divisible_slice(most_samples) {
            let mut metrics = std::mem::take(&mut self.metrics);
            let is_doubled = |length: u64| length / 2 < shortest;
            for metric in &mut metrics {
                for sample in &mut metric.samples {
                    if self[self.run_of(sample)].slice_nanoseconds.is_some_and(is_doubled) {
                        sample.slice = sample.slice.map(|slice| slice / 2);
                        sample.more_slices /= 2;
                    }
                }
                metric.combine_samples();
            }
            self.metrics = metrics;
            let lengths = self.runs.iter_mut().filter_map(|run| run.slice_nanoseconds.as_mut());
            lengths.filter(|length| is_doubled(**length)).for_each(|length| *length = length.saturating_mul(2));
            has_changed = true;
        }
        has_changed
    }

    /// Of the runs that still have several slices, in the metrics that have too many rows.
    fn shortest_divisible_slice(&self, most_samples: usize) -> Option<u64> {
        let large = self.metrics.iter().filter(|metric| metric.samples.len() > most_samples);
        let later = large.flat_map(|metric| &metric.samples).filter(|sample| sample.slice > Some(0));
        later.filter_map(|sample| self[self.run_of(sample)].slice_nanoseconds).min()
    }

    fn run_of(&self, sample: &Sample) -> RunId {
        self[self[sample.thread].process].run
    }

    /// A sample that lies partly in the span keeps that part of its weight, and those of its slices that touch it.
    pub(crate) fn cut_samples_to(&mut self, span: Interval) {
        let mut metrics: Vec<Metric> = std::mem::take(&mut self.metrics);
        for metric in &mut metrics {
            metric.samples = metric.samples.iter().filter_map(|sample| self.part_within(sample, span)).collect();
        }
        self.metrics = metrics;
    }

    fn part_within(&self, sample: &Sample, span: Interval) -> Option<Sample> {
        let whole = self.span_of(sample)?;
        let part = whole.overlap(span)?;
        if part == whole {
            return Some(*sample);
        }
        let share = part.seconds() / whole.seconds();
        let slice_seconds = whole.seconds() / (f64::from(sample.more_slices) + 1.0);
        // The margin keeps a bound that lies on a slice's edge from being rounded to its other side.
        let whole_slices = |seconds: f64| (seconds / slice_seconds + 1e-6) as u32;
        let (before, after) = (whole_slices(part.from - whole.from), whole_slices(whole.to - part.to));
        Some(Sample {
            count: (sample.count as f64 * share).round() as u64,
            weight: sample.weight * share,
            slice: sample.slice.map(|slice| slice.saturating_add(before)),
            more_slices: sample.more_slices.saturating_sub(before.saturating_add(after)),
            ..*sample
        })
    }
}

//! The weights and the error of a sampled thread.
//!
//! A reuse is *quick* if it comes within [`WINDOW`] accesses of its use. Bursts measure the quick ones exactly, since
//! after its first window a burst has seen their uses too. The sampled lines measure all others: those are followed all
//! the time, in a stack of their own, whose distances are scaled up. No access is of both kinds, so the two add up.

use crate::reuse::tally::{Histogram, OCTAVES};
use crate::x86_64::schedule::{BURST, LINES_PER_SAMPLE, THRESHOLD, WINDOW};
use tallyprof_profile::DistanceBucket;

/// The sampled lines fall into this many groups, whose spread gives the error of their sum.
const GROUPS: usize = 8;
/// In sampled lines. The hash picks its share of an array of any length to within three, and few arrays fill a cache.
const LARGEST_ROUNDING: u64 = 12;

/// `k` such that a cache of 2^(k-1) lines is the largest of those that the distance misses in.
fn octave(distance: u64) -> usize {
    (u64::BITS - distance.leading_zeros()) as usize
}

/// For each `k`, how many miss in a cache of 2^k lines.
fn misses(by_octave: &[f64; OCTAVES]) -> [f64; OCTAVES] {
    let mut misses = [0.0; OCTAVES];
    (0..OCTAVES - 1).rev().for_each(|k| misses[k] = misses[k + 1] + by_octave[k + 1]);
    misses
}

pub struct Sampling {
    /// The clock at the end of the first burst, in which everything was measured.
    first_ended: Option<u64>,
    last_ended: u64,
    /// Of each access in the current burst, or the last one.
    pub weight: f64,
    /// The accesses that the measured parts of finished bursts stand for.
    represented: f64,
    /// The clock at which the current burst's measured part starts.
    measured_from: Option<u64>,
    misses_before: [f64; OCTAVES],
    last_ratios: Option<[f64; OCTAVES]>,
    burst_variances: [f64; OCTAVES],
    groups: [[f64; OCTAVES]; GROUPS],
    /// By `k`: reuses so close to 2^k that they may be on either side.
    doubtful: [f64; OCTAVES],
}

impl Sampling {
    pub fn new() -> Self {
        Self {
            first_ended: None,
            last_ended: 0,
            weight: 1.0,
            represented: 0.0,
            measured_from: None,
            misses_before: [0.0; OCTAVES],
            last_ratios: None,
            burst_variances: [0.0; OCTAVES],
            groups: [[0.0; OCTAVES]; GROUPS],
            doubtful: [0.0; OCTAVES],
        }
    }

    /// A burst stands for itself and the gap before it.
    pub fn start_burst(&mut self, clock: u64) {
        self.weight = (clock.saturating_sub(self.last_ended) + BURST) as f64 / (BURST - WINDOW) as f64;
        self.measured_from = Some(clock + WINDOW);
    }

    /// `quick` holds the distances of all bursts so far.
    pub fn end_burst(&mut self, clock: u64, quick: &Histogram) {
        self.first_ended.get_or_insert(clock);
        self.last_ended = clock;
        let represented = self.represented_by_current(clock);
        self.measured_from = None;
        if represented == 0.0 {
            return;
        }
        self.represented += represented;
        let mut by_octave = [0.0; OCTAVES];
        (0..).zip(quick).for_each(|(bucket, count)| by_octave[octave(DistanceBucket(bucket).start())] += count);
        let so_far = misses(&by_octave);
        let ratios: [f64; OCTAVES] = std::array::from_fn(|k| (so_far[k] - self.misses_before[k]) / represented);
        self.misses_before = so_far;
        // The usual estimate for a systematic sample: from the differences of neighbours.
        if let Some(last) = self.last_ratios.replace(ratios) {
            (0..OCTAVES).for_each(|k| self.burst_variances[k] += (represented * (ratios[k] - last[k])).powi(2) / 2.0);
        }
    }

    fn represented_by_current(&self, clock: u64) -> f64 {
        self.measured_from.map_or(0.0, |from| clock.saturating_sub(from) as f64 * self.weight)
    }

    /// What makes the bursts stand for the gap at the end too.
    pub fn burst_scale(&self, clock: u64) -> f64 {
        let represented = self.represented + self.represented_by_current(clock);
        let after_first = clock.saturating_sub(self.first_ended.unwrap_or(clock));
        if represented > 0.0 { after_first as f64 / represented } else { 0.0 }
    }

    /// Takes a slow reuse's distance among the sampled lines, or `None` for a first touch, and gives the true one.
    ///
    /// That is rounded up by its likely error, since data that only just fills a cache does not stay in it.
    pub fn estimate(&mut self, hash: u32, sampled_distance: Option<u64>) -> Option<u64> {
        let scale = u64::from(LINES_PER_SAMPLE);
        let distance = sampled_distance.map(|distance| {
            let margin = (distance / 8).min(6 + distance / 512) * scale;
            let middle = distance * scale + scale / 2;
            let [low, high] = [middle - margin, middle + margin].map(octave);
            if low < high {
                self.doubtful[high - 1] += scale as f64;
            }
            middle + margin.min(LARGEST_ROUNDING * scale)
        });
        let group = (hash / (THRESHOLD / GROUPS as u32)) as usize % GROUPS;
        self.groups[group][distance.map_or(OCTAVES - 1, octave)] += scale as f64;
        distance
    }

    /// `None` if the thread never left its first burst.
    pub fn variances(&self, clock: u64) -> Option<[f64; OCTAVES]> {
        let unseen = if self.burst_scale(clock) > 0.0 { 0 } else { clock.saturating_sub(self.first_ended?) };
        let groups = self.groups.each_ref().map(misses);
        Some(std::array::from_fn(|k| {
            let mean = groups.iter().map(|group| group[k]).sum::<f64>() / GROUPS as f64;
            let spread = groups.iter().map(|group| (group[k] - mean).powi(2)).sum::<f64>();
            let of_lines = spread * GROUPS as f64 / (GROUPS - 1) as f64;
            // A quick reuse has fewer lines than accesses before it.
            let unknown = self.doubtful[k] + if k < octave(WINDOW) { unseen as f64 } else { 0.0 };
            self.burst_variances[k] + of_lines + (unknown / 2.0).powi(2)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_within_the_error_of_the_hash_is_taken_to_overflow_a_large_cache() {
        let lines = 1 << 20;
        let misses =
            |fewer| Sampling::new().estimate(0, Some(lines / u64::from(LINES_PER_SAMPLE) - fewer)) >= Some(lines);
        assert_eq!([0, 6, 20].map(misses), [true, true, false]);
    }
}

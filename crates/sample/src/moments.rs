//! When a thread's time was spent.
//!
//! Moments are kept beside a thread's totals, and only say how each total is spread over the run. So whatever corrects
//! a total needs to know nothing of them, and making them coarser cannot change one.

use crate::perf;
use crate::tally::{Key, Spell, State, Weight, Weights};
use rustc_hash::FxHashMap;

/// How many moments a recording keeps, besides one for each stack of each thread.
const MOST_MOMENTS: usize = 1 << 18;
/// More than a thread adds between two looks.
const RECENT_MOMENTS: usize = 256;
/// Three doublings make it a millisecond.
const SHORTEST_SLICE: u64 = 125_000;

/// Nanoseconds on the clock that perf's records use.
pub fn now() -> u64 {
    perf::clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

/// Two readings of [`now`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct During {
    pub from: u64,
    pub to: u64,
}

impl During {
    pub fn ending(to: u64, seconds: f64) -> Self {
        Self { from: to.saturating_sub((seconds * 1e9) as u64), to }
    }

    pub fn seconds(self) -> f64 {
        self.nanoseconds() as f64 / 1e9
    }

    fn nanoseconds(self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    fn middle(self) -> u64 {
        self.from + self.nanoseconds() / 2
    }
}

/// The run, cut into slices that get longer as moments pile up.
#[derive(Clone, Copy)]
pub struct Axis {
    start: u64,
    pub slice_nanoseconds: u64,
    /// How many moments there may be before they are combined again.
    room: usize,
}

/// The first slice, and how many follow it.
pub type Slices = (u32, u32);

impl Axis {
    pub fn starting_at(start: u64) -> Self {
        Self { start, slice_nanoseconds: SHORTEST_SLICE, room: MOST_MOMENTS }
    }

    /// The whole number of slices that is nearest in length, about the same middle.
    fn slices(&self, during: During) -> Slices {
        let length = self.slice_nanoseconds;
        let during = During { from: during.from.saturating_sub(self.start), to: during.to.saturating_sub(self.start) };
        let more = ((during.nanoseconds() + length / 2) / length).saturating_sub(1);
        let first = during.middle().saturating_sub(more * length / 2) / length;
        (first as u32, more as u32)
    }

    /// Keeps the moments of all threads within the limit, and the number of the present slice within 31 bits.
    pub fn bound(&mut self, threads: &mut [&mut Moments], present: u64) {
        while present.saturating_sub(self.start) / self.slice_nanoseconds > i32::MAX as u64 {
            self.slice_nanoseconds *= 2;
        }
        let count = |threads: &[&mut Moments]| threads.iter().map(|moments| moments.0.len()).sum::<usize>();
        if count(threads) <= self.room {
            return;
        }
        let keys: usize = threads.iter_mut().map(|moments| moments.sort_by_key()).sum();
        self.room = keys + MOST_MOMENTS;
        loop {
            threads.iter_mut().for_each(|moments| moments.combine(self));
            // Leaving a quarter free keeps this rare.
            if count(threads) <= self.room - MOST_MOMENTS / 4 {
                return;
            }
            self.slice_nanoseconds *= 2;
        }
    }
}

#[derive(Clone, Copy)]
struct Moment {
    key: Key,
    during: During,
    weight: Weight,
}

/// Those of one thread.
#[derive(Clone, Default)]
pub struct Moments(Vec<Moment>);

impl Moments {
    pub fn add(&mut self, key: Key, weight: Weight, during: During) {
        let key = if key.state == State::AfterProbe { Key { state: State::User, ..key } } else { key };
        let is_long_wait = key.state == State::Waiting && key.spell == Spell::Plain;
        match self.0.last_mut() {
            Some(last) if is_long_wait && last.key == key && last.during.to == during.from => {
                last.during.to = during.to;
                last.weight += weight;
            }
            _ => self.0.push(Moment { key, during, weight }),
        }
    }

    /// Moves the end of the latest stay on `key` back by at most `seconds`, and gives by how much.
    pub fn shorten(&mut self, key: Key, seconds: f64) -> f64 {
        let Some(last) = self.0.iter_mut().rev().take(RECENT_MOMENTS).find(|it| it.key == key) else { return 0.0 };
        let seconds = seconds.min(last.weight.seconds).min(last.during.seconds());
        last.weight.seconds -= seconds;
        last.during.to = During::ending(last.during.to, seconds).from;
        seconds
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Gives the number of distinct keys.
    fn sort_by_key(&mut self) -> usize {
        self.0.sort_by_key(|moment| (moment.key, moment.during.middle()));
        self.0.chunk_by(|a, b| a.key == b.key).count()
    }

    /// Adds up the neighbours that the axis cannot tell apart.
    fn combine(&mut self, axis: &Axis) {
        self.0.dedup_by(|next, kept| {
            let is_same = next.key == kept.key && axis.slices(next.during) == axis.slices(kept.during);
            if is_same {
                kept.weight += next.weight;
            }
            is_same
        });
    }

    /// Cuts each total into pieces, in the proportions of its moments. A total with none is spread over `life`.
    pub fn spread(&self, totals: &Weights, axis: &Axis, life: During) -> Vec<(Key, Weight, Slices)> {
        /// A key's moments, all together and as far as they have been handed their pieces.
        #[derive(Default)]
        struct Progress {
            whole: Weight,
            counted: u64,
        }
        let mut progress: FxHashMap<Key, Progress> = FxHashMap::default();
        self.0.iter().for_each(|moment| progress.entry(moment.key).or_default().whole += moment.weight);
        progress.retain(|_, progress| progress.whole.seconds > 0.0);

        let mut pieces = Vec::with_capacity(self.0.len());
        for moment in &self.0 {
            let (Some(total), Some(progress)) = (totals.0.get(&moment.key), progress.get_mut(&moment.key)) else {
                continue;
            };
            // Rounding the running sum keeps the sum of the counts whole.
            let due = |counted: u64| counted * total.count / progress.whole.count.max(1);
            let count = due(progress.counted + moment.weight.count) - due(progress.counted);
            progress.counted += moment.weight.count;
            let scale = total.seconds / progress.whole.seconds;
            // Equal weights compress well, and the two sums may differ by their rounding alone.
            let seconds = moment.weight.seconds * if (scale - 1.0).abs() < 1e-9 { 1.0 } else { scale };
            pieces.push((moment.key, Weight { count, seconds }, axis.slices(moment.during)));
        }
        let unplaced = totals.0.iter().filter(|(key, total)| total.seconds > 0.0 && !progress.contains_key(key));
        pieces.extend(unplaced.map(|(&key, &total)| (key, total, axis.slices(life))));
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    fn key(node: u64) -> Key {
        Key { node: Some(node as u32), ..Key::unknown(State::User) }
    }

    #[test]
    fn a_long_run_keeps_its_totals_and_its_order_in_bounded_room() {
        let samples = 3 * MOST_MOMENTS as u64;
        let (mut axis, mut moments, mut totals) = (Axis::starting_at(0), Moments::default(), Weights::default());
        for at in 0..samples {
            // Five stacks take turns in the first half, and five others in the second.
            let key = key(at % 5 + 5 * (2 * at / samples));
            let during = During { from: at * MILLISECOND, to: (at + 1) * MILLISECOND };
            totals.add(key, 1, 0.001);
            moments.add(key, Weight { count: 1, seconds: 0.001 }, during);
            axis.bound(&mut [&mut moments], during.to);
        }
        let pieces = moments.spread(&totals, &axis, During { from: 0, to: samples * MILLISECOND });
        assert!(pieces.len() <= MOST_MOMENTS + 10, "{}", pieces.len());
        assert!((8..=32).contains(&(axis.slice_nanoseconds / MILLISECOND)), "{}", axis.slice_nanoseconds);
        assert_eq!(pieces.iter().map(|piece| piece.1.count).sum::<u64>(), samples);
        let seconds: f64 = pieces.iter().map(|piece| piece.1.seconds).sum();
        assert!((seconds - samples as f64 / 1e3).abs() < 1e-3, "{seconds}");
        let middle = (samples / 2 * MILLISECOND / axis.slice_nanoseconds) as u32;
        assert!(pieces.iter().all(|(key, _, (slice, _))| (key.node < Some(5)) == (*slice < middle)));
    }

    #[test]
    fn a_wait_is_one_piece_and_a_corrected_total_keeps_its_proportions() {
        let (mut moments, mut totals) = (Moments::default(), Weights::default());
        let waiting = Key { state: State::Waiting, ..key(1) };
        let millisecond = |at: u64| During { from: at * MILLISECOND, to: (at + 1) * MILLISECOND };
        (0..100).for_each(|at| moments.add(waiting, Weight { count: 1, seconds: 0.001 }, millisecond(at)));
        moments.add(key(2), Weight { count: 1, seconds: 0.001 }, millisecond(100));
        moments.add(Key { state: State::AfterProbe, ..key(2) }, Weight { count: 1, seconds: 0.003 }, millisecond(104));
        totals.add(waiting, 100, 0.1);
        totals.add(key(2), 2, 0.002);
        let pieces = moments.spread(&totals, &Axis::starting_at(0), millisecond(0));
        let microseconds = |weight: Weight| (weight.seconds * 1e6).round() as u64;
        let pieces = Vec::from_iter(pieces.iter().map(|&(_, weight, slices)| (microseconds(weight), slices)));
        assert_eq!(pieces, [(100_000, (0, 799)), (500, (800, 7)), (1500, (832, 7))]);
    }
}

//! Sums of reuses.

use crate::reuse::{SiteId, SiteWalk};
use rustc_hash::FxHashMap;
use tallyprof_profile::DistanceBucket;

/// What carries a reuse; see [`tallyprof_profile::Carrier`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Between {
    Iterations { outer: SiteId, step: SiteId, inner: SiteId },
    Sequence { first: SiteId, second: SiteId },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair {
    pub reuse: SiteId,
    pub used: SiteId,
    pub between: Between,
    pub distance: DistanceBucket,
}

/// A distance has from 0 to 64 binary digits.
pub const OCTAVES: usize = 65;

pub type Histogram = [f64; DistanceBucket::COUNT];

/// Reuses of one weight, by both distances. Whole numbers are much faster to add to.
pub struct Counts([[u64; 2]; DistanceBucket::COUNT]);

impl Counts {
    pub fn new() -> Self {
        Self([[0; 2]; DistanceBucket::COUNT])
    }

    #[inline(always)]
    pub fn add(&mut self, distance: u64, references: u64) {
        self.0[usize::from(DistanceBucket::of(distance).0)][0] += 1;
        self.0[usize::from(DistanceBucket::of(references).0)][1] += 1;
    }
}

/// The numbers of one thread, from one way of measuring.
pub struct Tally {
    pub reuse_distances: Histogram,
    reference_distances: Histogram,
    first_touches: Vec<f64>,
    /// Each with its reuses, and the sum of their reference distances.
    pairs: Vec<(Pair, [f64; 2])>,
    indexes: FxHashMap<Pair, u32>,
    /// By reusing site: where its last pair is, which is most often its next too.
    recent: Vec<u32>,
}

impl Tally {
    pub fn new() -> Self {
        let (first_touches, pairs, indexes, recent) = Default::default();
        let empty = [0.0; DistanceBucket::COUNT];
        Self { reuse_distances: empty, reference_distances: empty, first_touches, pairs, indexes, recent }
    }

    /// Leaves the counts empty.
    pub fn take(&mut self, counts: &mut Counts, weight: f64) {
        for (bucket, counts) in counts.0.iter_mut().enumerate().filter(|(_, counts)| **counts != [0; 2]) {
            let [distances, references] = std::mem::take(counts);
            self.reuse_distances[bucket] += distances as f64 * weight;
            self.reference_distances[bucket] += references as f64 * weight;
        }
    }

    /// A reuse with its reference distance, or `None` for a first touch.
    #[inline(always)]
    pub fn add_placed(&mut self, site: SiteId, reuse: Option<(Pair, u64)>, weight: f64) {
        let Some((pair, references)) = reuse else { return *grown(&mut self.first_touches, site) += weight };
        let recent = grown(&mut self.recent, site);
        if self.pairs.get(*recent as usize).is_none_or(|(known, _)| *known != pair) {
            *recent = *self.indexes.entry(pair).or_insert_with(|| {
                self.pairs.push((pair, [0.0; 2]));
                self.pairs.len() as u32 - 1
            });
        }
        let sums = &mut self.pairs[*recent as usize].1;
        *sums = [sums[0] + weight, sums[1] + weight * references as i64 as f64];
    }
}

#[inline(always)]
pub fn grown<T: Default>(by_site: &mut Vec<T>, site: SiteId) -> &mut T {
    #[cold]
    fn grow<T: Default>(by_site: &mut Vec<T>, site: SiteId) {
        by_site.resize_with(site.index() + 1, T::default);
    }
    if site.index() >= by_site.len() {
        grow(by_site, site);
    }
    &mut by_site[site.index()]
}

/// The numbers of any threads together.
#[derive(Clone)]
pub struct Totals {
    pub accesses: u64,
    pub reuse_distances: Histogram,
    pub reference_distances: Histogram,
    pub first_touches: FxHashMap<SiteId, f64>,
    /// The reuses, and the sum of their reference distances.
    pub pairs: FxHashMap<Pair, [f64; 2]>,
    pub walks: FxHashMap<SiteId, SiteWalk>,
    /// As [`tallyprof_profile::Locality::variances`].
    pub variances: Option<[f64; OCTAVES]>,
    /// Some thread had more data than there was room to follow.
    pub overflowed: bool,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            accesses: 0,
            reuse_distances: [0.0; DistanceBucket::COUNT],
            reference_distances: [0.0; DistanceBucket::COUNT],
            first_touches: FxHashMap::default(),
            pairs: FxHashMap::default(),
            walks: FxHashMap::default(),
            variances: None,
            overflowed: false,
        }
    }
}

impl Totals {
    pub(crate) fn add(&mut self, tally: &Tally, scale: f64) {
        add_scaled(&mut self.reuse_distances, &tally.reuse_distances, scale);
        add_scaled(&mut self.reference_distances, &tally.reference_distances, scale);
        for (site, &count) in tally.first_touches.iter().enumerate().filter(|&(_, &count)| count > 0.0) {
            *self.first_touches.entry(SiteId(site as u32)).or_default() += count * scale;
        }
        for (pair, sums) in &tally.pairs {
            add_scaled(self.pairs.entry(*pair).or_default(), sums, scale);
        }
    }

    /// The thread that ran a site most speaks for it.
    pub(crate) fn add_walk(&mut self, site: SiteId, walk: SiteWalk) {
        let known = self.walks.entry(site).or_default();
        if walk.executions > known.executions {
            *known = walk;
        }
    }
}

pub fn add_scaled<const N: usize>(sums: &mut [f64; N], more: &[f64; N], scale: f64) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more * scale);
}

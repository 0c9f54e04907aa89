//! Misses in a cache of any size, from reuse distances. The cache is fully associative, and drops what was least
//! recently used.

mod advice;
mod nests;

pub use advice::{Advice, Cause, Finding, Location, Role};

use std::collections::BTreeMap;
use tallyprof_profile::{DistanceBucket, Locality, Profile, StackId};

/// Where the profile does not know its machine's caches.
const USUAL_CACHE: u64 = 32 << 10;
const LARGEST_CACHE: u64 = 1 << 50;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LocalityError {
    #[error("this profile has no data accesses; `tallyprof record --locality -- PROGRAM` measures them")]
    NotRecorded,
    #[error(
        "these runs used lines of {0} and of {1} bytes, which cannot be summed; read them separately, or record them \
         with one --line-size"
    )]
    LineSizes(u32, u32),
    #[error(
        "a cache of {bytes} bytes makes no sense here: it must be a whole number of {line_size}-byte lines, from 4K to \
         1024T; try `tallyprof locality --cache 32K`"
    )]
    CacheSize { bytes: u64, line_size: u32 },
}

/// Accesses by distance.
#[derive(Clone, Debug, Default)]
pub struct Distances(BTreeMap<DistanceBucket, f64>);

impl Distances {
    pub fn add(&mut self, counts: impl IntoIterator<Item = (DistanceBucket, f64)>) {
        counts.into_iter().for_each(|(bucket, count)| *self.0.entry(bucket).or_default() += count);
    }

    pub fn iter(&self) -> impl Iterator<Item = (DistanceBucket, f64)> {
        self.0.iter().map(|(&bucket, &count)| (bucket, count))
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, count| sum + count)
    }

    /// By the number of binary digits in the distance: 0; 1; 2 to 3; 4 to 7...
    pub fn by_octave(&self) -> BTreeMap<u32, f64> {
        let mut octaves = BTreeMap::new();
        for (bucket, count) in self.iter() {
            *octaves.entry(u64::BITS - bucket.start().leading_zeros()).or_default() += count;
        }
        octaves
    }

    /// The start of the bucket that holds the median.
    pub fn median(&self) -> u64 {
        let mut left = self.total() / 2.0;
        let reaches_half = |&(_, count): &(DistanceBucket, f64)| {
            left -= count;
            left <= 0.0
        };
        self.iter().find(reaches_half).map_or(0, |(bucket, _)| bucket.start())
    }
}

/// The part of each count that misses in a cache of this many lines. Within a bucket, distances are taken to be even.
fn missing(
    counts: impl IntoIterator<Item = (DistanceBucket, f64)>,
    lines: u64,
) -> impl Iterator<Item = (DistanceBucket, f64)> {
    counts.into_iter().filter_map(move |(bucket, count)| {
        let beyond = bucket.width().saturating_sub(lines.saturating_sub(bucket.start()));
        (beyond > 0 && count > 0.0).then(|| (bucket, count * beyond as f64 / bucket.width() as f64))
    })
}

fn misses_among(counts: impl IntoIterator<Item = (DistanceBucket, f64)>, lines: u64) -> f64 {
    missing(counts, lines).fold(0.0, |sum, (_, count)| sum + count)
}

/// All the processes of a profile together.
pub struct Summary<'a> {
    pub profile: &'a Profile,
    pub line_size: u32,
    pub accesses: u64,
    pub cold: f64,
    pub reuse_distances: Distances,
    pub reference_distances: Distances,
    pub is_sampled: bool,
}

impl<'a> Summary<'a> {
    pub fn new(profile: &'a Profile) -> Result<Self, LocalityError> {
        let rows = &profile.locality;
        let line_size = rows.first().ok_or(LocalityError::NotRecorded)?.line_size;
        if let Some(other) = rows.iter().find(|row| row.line_size != line_size) {
            return Err(LocalityError::LineSizes(line_size, other.line_size));
        }
        let (mut reuse_distances, mut reference_distances) = <(Distances, Distances)>::default();
        for row in rows {
            reuse_distances.add(row.reuse_distances.iter().copied());
            reference_distances.add(row.reference_distances.iter().copied());
        }
        Ok(Self {
            profile,
            line_size,
            accesses: rows.iter().map(|row| row.accesses).sum(),
            cold: rows.iter().flat_map(|row| &row.first_touches).fold(0.0, |sum, touches| sum + touches.count),
            reuse_distances,
            reference_distances,
            is_sampled: rows.iter().any(|row| row.variances.is_some()),
        })
    }

    pub fn check_cache(&self, bytes: u64) -> Result<u64, LocalityError> {
        let fits = (Locality::SHORTEST_PLACED..=LARGEST_CACHE).contains(&bytes);
        let is_sound = fits && bytes.is_multiple_of(self.line_size.into());
        is_sound.then_some(bytes).ok_or(LocalityError::CacheSize { bytes, line_size: self.line_size })
    }

    /// Those of the machine that ran the program, smallest first. Never empty.
    pub fn caches(&self) -> Vec<u64> {
        let known = self.profile.locality[0].caches.iter().filter_map(|&bytes| self.check_cache(bytes).ok());
        let caches: Vec<u64> = known.take(8).collect();
        if caches.is_empty() { vec![USUAL_CACHE.max(self.line_size.into())] } else { caches }
    }

    fn lines_in(&self, cache: u64) -> u64 {
        cache / u64::from(self.line_size)
    }

    /// First touches included.
    pub fn misses(&self, cache: u64) -> f64 {
        (self.cold + misses_among(self.reuse_distances.iter(), self.lines_in(cache))).min(self.accesses as f64)
    }

    /// The misses are within this many of the truth, 19 times in 20. `None` where every access was measured.
    pub fn error(&self, cache: u64) -> Option<f64> {
        let lines = self.lines_in(cache).max(1);
        let variance = |octave: u32| -> f64 {
            self.profile.locality.iter().filter_map(|row| row.variances.as_ref()?.get(octave as usize)).sum()
        };
        let variance = variance(lines.ilog2()).max(variance(lines.next_power_of_two().ilog2()));
        self.is_sampled.then(|| 2.0 * variance.abs().sqrt())
    }

    pub fn share_of_accesses(&self, count: f64) -> f64 {
        count / self.accesses.max(1) as f64
    }

    /// By the place of the access. A place may come more than once.
    pub fn misses_by_place(&self, cache: u64) -> impl Iterator<Item = (StackId, f64)> + use<'a> {
        let lines = self.lines_in(cache);
        self.profile.locality.iter().flat_map(move |row| {
            let reuses = row.reuses.iter().map(move |it| (it.reuse, misses_among(it.distances.iter().copied(), lines)));
            row.first_touches.iter().map(|it| (it.place, it.count)).chain(reuses).filter(|&(_, count)| count > 0.0)
        })
    }
}

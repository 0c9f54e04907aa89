//! The contents of a gmon.out: addresses and counts, with no names.

use std::ops::Range;
use tallyprof_binary::Binary;

pub(super) const MAGIC: &[u8; 4] = b"gmon";
pub(super) const HISTOGRAM_TAG: u8 = 0;
pub(super) const ARC_TAG: u8 = 1;
pub(super) const BLOCKS_TAG: u8 = 2;
pub(super) const UNIT_NAME_BYTES: usize = 15;

/// What the file leaves to its executable to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub pointer_bytes: usize,
    pub big_endian: bool,
}

impl Layout {
    pub const NATIVE: Self = Self { pointer_bytes: size_of::<usize>(), big_endian: cfg!(target_endian = "big") };
    pub const ALL: [Self; 4] = [
        Self { pointer_bytes: 8, big_endian: false },
        Self { pointer_bytes: 4, big_endian: false },
        Self { pointer_bytes: 8, big_endian: true },
        Self { pointer_bytes: 4, big_endian: true },
    ];

    pub fn of(binary: &Binary) -> Self {
        let identification = |index| binary.data().get(index).copied();
        Self {
            pointer_bytes: if identification(4) == Some(1) { 4 } else { 8 },
            big_endian: identification(5) == Some(2),
        }
    }
}

impl std::fmt::Display for Layout {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}-bit {}-endian", self.pointer_bytes * 8, if self.big_endian { "big" } else { "little" })
    }
}

/// Samples of the program counter, in bins of equal width.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    pub range: Range<u64>,
    /// Samples for each `unit`.
    pub rate: u32,
    /// Nearly always `seconds`.
    pub unit: String,
    pub unit_letter: u8,
    pub bins: Vec<u64>,
}

impl Histogram {
    pub fn of_seconds(range: Range<u64>, rate: u32, bins: Vec<u64>) -> Self {
        Self { range, rate, unit: "seconds".into(), unit_letter: b's', bins }
    }

    /// The width of a bin in units of two bytes, which is how the format's readers measure addresses.
    pub fn scale(&self) -> f64 {
        ((self.range.end - self.range.start) / 2) as f64 / self.bins.len() as f64
    }

    /// The bins that were hit: their bounds in units of two bytes, and their samples.
    pub fn hits(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let scale = self.scale();
        let bound = move |bin: usize| (self.range.start / 2).saturating_add((scale * bin as f64) as u64);
        let hit = self.bins.iter().enumerate().filter(|&(_, &samples)| samples > 0);
        hit.map(move |(bin, &samples)| (bound(bin)..bound(bin + 1), samples))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallArc {
    /// The return address, which glibc rounds down to two pointers.
    pub from: u64,
    /// Just after the callee's call to `mcount`.
    pub to: u64,
    pub count: u64,
}

/// Why two histograms cannot be summed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("their histograms have different sampling rates or units")]
    Rate,
    #[error("their histograms have bins of different widths")]
    Scale,
    #[error("their histograms cover different addresses that overlap")]
    Overlap,
}

/// One file, or the sum of several.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gmon {
    /// In order of address. They do not overlap, and have the same rate and scale.
    pub histograms: Vec<Histogram>,
    /// In the file's order. A pair of addresses may repeat.
    pub arcs: Vec<CallArc>,
    /// The address and count of each basic block, which only old compilers record.
    pub blocks: Vec<(u64, u64)>,
}

impl Gmon {
    pub fn add(&mut self, other: Self) -> Result<(), Mismatch> {
        self.arcs.extend(other.arcs);
        self.blocks.extend(other.blocks);
        other.histograms.into_iter().try_for_each(|histogram| self.add_histogram(histogram))
    }

    pub(super) fn add_histogram(&mut self, new: Histogram) -> Result<(), Mismatch> {
        if let Some(first) = self.histograms.first() {
            if (first.rate, &first.unit) != (new.rate, &new.unit) {
                return Err(Mismatch::Rate);
            }
            if (first.scale() - new.scale()).abs() > 1e-6 {
                return Err(Mismatch::Scale);
            }
        }
        let place = self.histograms.partition_point(|old| old.range.end <= new.range.start);
        match self.histograms.get_mut(place) {
            Some(old) if old.range == new.range && old.bins.len() == new.bins.len() => {
                old.bins.iter_mut().zip(new.bins).for_each(|(sum, samples)| *sum += samples);
            }
            Some(old) if old.range.start < new.range.end => return Err(Mismatch::Overlap),
            _ => self.histograms.insert(place, new),
        }
        Ok(())
    }

    pub fn samples(&self) -> u64 {
        self.histograms.iter().flat_map(|histogram| &histogram.bins).sum()
    }
}

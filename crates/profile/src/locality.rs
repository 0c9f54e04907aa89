//! How far apart the uses of the same data were, and which loops or calls lay between them.
//!
//! Numbers of accesses are fractions where they were estimated from samples.

use crate::references::references;
use crate::validate::{is_weight, require, summable};
use crate::{IdMap, Invalid, Note, PerProcess, ProcessId, Profile, References, Section, StackId, Tasks};
use serde::{Deserialize, Serialize};

/// The data accesses of one process. Each of its threads was measured as if it had a cache of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Locality {
    pub process: ProcessId,
    /// Bytes in the unit of data, a power of two.
    pub line_size: u32,
    pub accesses: u64,
    /// Reuses by the distinct other lines touched since the use.
    pub reuse_distances: Vec<(DistanceBucket, f64)>,
    /// Reuses by the accesses since the use.
    pub reference_distances: Vec<(DistanceBucket, f64)>,
    /// Accesses to lines that their thread had not touched before, by instruction.
    pub first_touches: Vec<FirstTouches>,
    /// The reuses at a distance of at least [`Locality::SHORTEST_PLACED`] bytes.
    pub reuses: Vec<Reuses>,
    pub walks: Vec<Walk>,
    /// `None` if every access was measured. Entry `k` is the variance of the estimated misses in a cache of 2^k lines.
    pub variances: Option<Vec<f64>>,
    /// Sizes in bytes of the data caches of the machine that ran it, smallest first.
    pub caches: Vec<u64>,
}

/// A range of distances: each power of two is cut into eight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DistanceBucket(pub u16);

impl DistanceBucket {
    /// How many there are.
    pub const COUNT: usize = Self::of(u64::MAX).0 as usize + 1;

    #[inline]
    pub const fn of(distance: u64) -> Self {
        let shift = (distance | 8).ilog2() - 3;
        Self(((shift as u64) * 8 + (distance >> shift)) as u16)
    }

    /// Its shortest distance.
    pub fn start(self) -> u64 {
        let shift = (self.0 / 8).saturating_sub(1);
        u64::from(self.0 - 8 * shift) << shift
    }

    /// How many distances it holds.
    pub fn width(self) -> u64 {
        1 << (self.0 / 8).saturating_sub(1)
    }
}

/// Every place in this section is an instruction, given as the chain of functions that were inlined there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FirstTouches {
    pub place: StackId,
    pub count: f64,
}

/// A loop of the machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeLoop {
    /// The branch that decides whether it goes round again.
    pub place: StackId,
    /// Of its header in the ELF file; it tells apart loops without lines, and copies of one loop.
    pub address: u64,
}

/// One part of a function's body, or of a loop's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Step {
    /// An access that is in no further loop or call.
    Access(StackId),
    Loop(CodeLoop),
    /// `callee` is the entry of the function, where the instruction names one.
    Call {
        place: StackId,
        callee: Option<StackId>,
        through_pointer: bool,
    },
}

/// What carries a reuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Carrier {
    /// The use was in an earlier iteration of `outer`. The reuse is in `step` of its body, and `inner` is the
    /// innermost loop around it, if that is another.
    Iterations { outer: CodeLoop, step: Step, inner: Option<CodeLoop> },
    /// The use was in `first` and the reuse in `second`, within one call of a function or one iteration of a loop.
    Sequence { first: Step, second: Step },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reuses {
    pub reuse: StackId,
    /// The place of the use, and what lay between. `None` in the sum of an instruction's rare reuses.
    pub origin: Option<ReuseOrigin>,
    pub distances: Vec<(DistanceBucket, f64)>,
    /// The sum of their reference distances.
    pub references: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReuseOrigin {
    pub used: StackId,
    pub carrier: Carrier,
}

/// How one instruction moves through memory in a nest of loops.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Walk {
    pub place: StackId,
    /// Only its ratio to those of other instructions in the same loop means anything.
    pub weight: f64,
    /// From the innermost loop outwards.
    pub strides: Vec<Stride>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stride {
    pub of: CodeLoop,
    /// From one iteration to the next; `None` where that is irregular, or was not seen.
    pub bytes: Option<i64>,
}

impl Locality {
    /// Shorter reuses are counted, but not traced to their instructions.
    pub const SHORTEST_PLACED: u64 = 4096;
    pub const LARGEST_LINE: u32 = 1 << 16;

    fn validate(&self) -> Result<(), Invalid> {
        require(self.line_size.is_power_of_two() && self.line_size <= Self::LARGEST_LINE, "a line size is impossible")?;
        let placed = self.reuses.iter().flat_map(|reuses| &reuses.distances);
        let mut buckets = self.reuse_distances.iter().chain(&self.reference_distances).chain(placed);
        let mut others = (self.first_touches.iter().map(|touches| touches.count))
            .chain(self.reuses.iter().map(|reuses| reuses.references))
            .chain(self.walks.iter().map(|walk| walk.weight))
            .chain(self.variances.iter().flatten().copied());
        let fits = buckets.all(|&(bucket, count)| usize::from(bucket.0) < DistanceBucket::COUNT && is_weight(count));
        require(fits && others.all(is_weight), "a number of accesses is out of range")
    }
}

impl Section for Vec<Locality> {
    const NAME: &'static str = "locality";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        self.iter().try_for_each(Locality::validate)?;
        require(summable(self.iter().map(|row| row.accesses)), "there are too many accesses to add up")
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(self, |locality| locality.process).then_some(Note::OfWholeProcess(PerProcess::Locality))
    }
}

references! {
    Locality { process, first_touches, reuses, walks }
    FirstTouches { place }
    CodeLoop { place }
    Reuses { reuse, origin }
    ReuseOrigin { used, carrier }
    Walk { place, strides }
    Stride { of }
}

impl References for Step {
    fn resolves_in(&self, profile: &Profile) -> bool {
        match self {
            Self::Access(place) | Self::Loop(CodeLoop { place, .. }) => place.resolves_in(profile),
            Self::Call { place, callee, .. } => place.resolves_in(profile) && callee.resolves_in(profile),
        }
    }

    fn remap(&mut self, map: &IdMap) {
        match self {
            Self::Access(place) | Self::Loop(CodeLoop { place, .. }) => place.remap(map),
            Self::Call { place, callee, .. } => {
                place.remap(map);
                callee.remap(map);
            }
        }
    }
}

impl References for Carrier {
    fn resolves_in(&self, profile: &Profile) -> bool {
        match self {
            Self::Iterations { outer, step, inner } => {
                outer.resolves_in(profile) && step.resolves_in(profile) && inner.resolves_in(profile)
            }
            Self::Sequence { first, second } => first.resolves_in(profile) && second.resolves_in(profile),
        }
    }

    fn remap(&mut self, map: &IdMap) {
        match self {
            Self::Iterations { outer, step, inner } => {
                outer.remap(map);
                step.remap(map);
                inner.remap(map);
            }
            Self::Sequence { first, second } => {
                first.remap(map);
                second.remap(map);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_its_distances() {
        let around_powers = (4..64).flat_map(|power| [(1 << power) - 1, 1 << power, 3 << (power - 1)]);
        for distance in (0..5000).chain(around_powers).chain([u64::MAX]) {
            let bucket = DistanceBucket::of(distance);
            assert!(distance - bucket.start() < bucket.width(), "{distance}");
            assert!(bucket.width() <= (distance / 8).max(1), "{distance}");
        }
    }
}

//! What every view may assume of a profile.

use crate::{Counts, Profile, References};

/// The most frames in one stack.
pub const MAX_STACK_DEPTH: u32 = 1 << 20;
/// The most frames in the stacks of all samples together, which some exports write out one by one.
const MAX_SAMPLED_FRAMES: u64 = 1 << 32;
/// No weight or duration is larger, so that sums and squares stay finite.
pub const MAX_WEIGHT: f64 = 1e30;

/// A rule of the model that a profile breaks.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

impl Profile {
    /// Checks that ids resolve, that stacks end, and that each column of numbers can be summed without overflow.
    pub fn validate(&self) -> Result<(), Invalid> {
        require(self.resolves_in(self), "a row refers to one that does not exist")?;
        self.validate_stacks()?;
        self.validate_counts()?;
        self.coverage.validate()?;
        self.named_counters.iter().try_for_each(crate::NamedCounter::validate)?;
        self.validate_times()?;
        self.locality.iter().try_for_each(crate::Locality::validate)?;
        require(summable(self.locality.iter().map(|row| row.accesses)), "there are too many accesses to add up")?;
        crate::Heap::validate_all(&self.heaps)?;
        crate::Probe::validate_all(&self.probes)?;
        let mut run_numbers = self.runs.iter().flat_map(|run| [run.wall_seconds, run.frequency]).flatten();
        require(run_numbers.all(is_weight), "a run's length or frequency is out of range")
    }

    fn validate_stacks(&self) -> Result<(), Invalid> {
        let mut depths: Vec<u32> = Vec::with_capacity(self.stacks.len());
        for stack in &self.stacks {
            let above = stack.caller.map_or(Some(0), |caller| depths.get(caller.index()).copied());
            let depth = above.ok_or(Invalid("a stack comes before its caller"))? + 1;
            require(depth <= MAX_STACK_DEPTH, "a stack is deeper than the limit of 1,048,576 frames")?;
            depths.push(depth);
        }
        let samples = || self.samples.iter().flatten();
        let frames: u64 = samples().map(|sample| u64::from(depths[sample.stack.index()])).sum();
        require(frames <= MAX_SAMPLED_FRAMES, "the samples are past the limit of 4 billion frames in all")?;
        require(samples().all(|sample| is_weight(sample.weight)), "a sample's weight is out of range")?;
        require(summable(samples().map(|sample| sample.count)), "there are too many samples to add up")
    }

    fn validate_counts(&self) -> Result<(), Invalid> {
        let mut seen = vec![false; self.processes.len()];
        for counts in &self.counts {
            require(!std::mem::replace(&mut seen[counts.process.index()], true), "a process is counted twice")?;
        }
        let blocks = || self.rows(|counts| &counts.blocks);
        let fits = summable(self.rows(|counts| &counts.functions).map(|row| row.calls))
            && summable(self.rows(|counts| &counts.functions).filter_map(|row| row.instructions))
            && summable(self.rows(|counts| &counts.arcs).map(|row| row.calls))
            && summable(blocks().map(|row| row.count.saturating_mul(row.instructions.max(1).into())))
            && summable(self.rows(|counts| &counts.branches).flat_map(|row| [row.taken, row.not_taken]))
            && summable(self.rows(|counts| &counts.lines).map(|row| row.count))
            && summable(self.rows(|counts| &counts.lines).map(|row| row.instructions));
        require(fits, "the counts are too large to add up")?;
        require(blocks().all(|row| row.address.checked_add(row.size.into()).is_some()), "a block has no end")
    }

    /// One kind of count, over all processes.
    pub fn rows<'a, T: 'a>(&'a self, kind: impl Fn(&'a Counts) -> &'a Vec<T>) -> impl Iterator<Item = &'a T> {
        self.counts.iter().flat_map(kind)
    }
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(otherwise)) }
}

pub(crate) fn is_weight(value: f64) -> bool {
    (0.0..=MAX_WEIGHT).contains(&value)
}

/// Whether the sum fits a signed 64-bit number, as differences and several exports need.
pub(crate) fn summable(values: impl Iterator<Item = u64>) -> bool {
    i64::try_from(values.fold(0, u64::saturating_add)).is_ok()
}

//! Counts that are too large for a format.

/// One divisor for all the counts of a profile, which keeps their proportions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    pub divisor: u128,
}

impl Scale {
    /// The least that brings `largest` down to `limit`.
    pub(crate) fn to_fit(largest: u128, limit: u64) -> Self {
        Self { divisor: largest.div_ceil(limit.into()).max(1) }
    }

    /// It rounds up, as an optimiser takes 0 for code that never runs.
    pub(crate) fn apply(self, count: u128) -> u64 {
        count.div_ceil(self.divisor).try_into().unwrap_or(u64::MAX)
    }
}

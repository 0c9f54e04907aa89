//! What of a module is counted, and why not the rest.

use super::Batch;
use crate::outline::Outline;
use std::ops::Range;

const NO_BOUNDS: &str = "neither a symbol's size nor an unwind entry says where it ends";

/// Code that runs untouched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uncounted {
    pub range: Range<u64>,
    pub reason: &'static str,
    /// False for bytes between the known functions.
    pub is_function: bool,
}

/// How much of a module can be counted.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub counted_functions: usize,
    pub counted_bytes: u64,
    /// In address order. Padding between functions is in neither.
    pub uncounted: Vec<Uncounted>,
}

impl Coverage {
    pub fn why_uncounted(&self, address: u64) -> Option<&'static str> {
        let found = self.uncounted.get(self.uncounted.partition_point(|part| part.range.end <= address))?;
        found.range.contains(&address).then_some(found.reason)
    }

    pub(crate) fn of<'a>(outline: &Outline, batches: impl IntoIterator<Item = &'a Batch>) -> Self {
        let unbounded = |range: &Range<u64>| Uncounted { range: range.clone(), reason: NO_BOUNDS, is_function: false };
        let mut coverage = Self { uncounted: outline.gaps.unknown.iter().map(unbounded).collect(), ..Self::default() };
        for (&id, decision) in batches.into_iter().flat_map(|batch| batch.ids.iter().zip(&batch.decisions)) {
            let unit = outline.unit(id);
            if let Some(reason) = decision.hazard {
                let parts =
                    unit.ranges.iter().map(|range| Uncounted { range: range.clone(), reason, is_function: true });
                coverage.uncounted.extend(parts);
            } else {
                coverage.counted_functions += 1;
                coverage.counted_bytes += unit.size();
            }
        }
        coverage.uncounted.sort_by_key(|part| part.range.start);
        coverage
    }
}

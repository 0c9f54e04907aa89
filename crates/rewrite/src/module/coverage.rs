//! What of a module is counted, and why not the rest.

use super::Module;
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
}

impl Module {
    pub(super) fn coverage(&self, unknown: Vec<Range<u64>>) -> Coverage {
        let mut coverage = Coverage {
            counted_functions: (0..self.units.len()).filter(|&unit| self.is_moved(unit)).count(),
            uncounted: unknown
                .into_iter()
                .map(|range| Uncounted { range, reason: NO_BOUNDS, is_function: false })
                .collect(),
            ..Coverage::default()
        };
        for (range, unit) in &self.ranges {
            match self.decisions[*unit as usize].hazard {
                Some(reason) => coverage.uncounted.push(Uncounted { range: range.clone(), reason, is_function: true }),
                None => coverage.counted_bytes += range.end - range.start,
            }
        }
        coverage.uncounted.sort_by_key(|part| part.range.start);
        coverage
    }
}

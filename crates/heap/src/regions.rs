//! Who mapped which memory. The kernel joins mappings that touch, so its own list cannot tell an allocator's arena
//! from the program's table beside it.

use std::collections::BTreeMap;
use std::ops::Range;
use tallyprof_record::memory::PAGE;

/// Stands for the caller of `mmap` while a call to the allocator is under way.
pub const ALLOCATOR: u64 = 0;

/// By their start: the end, and the address that `mmap` returned to.
#[derive(Clone, Default)]
pub struct Regions(BTreeMap<u64, (u64, u64)>);

/// `None` for the result of a call that failed.
fn pages(start: u64, length: u64) -> Option<Range<u64>> {
    let end = start.checked_add(length)?.checked_next_multiple_of(PAGE)?;
    (start.is_multiple_of(PAGE) && start < end).then_some(start..end)
}

impl Regions {
    pub fn map(&mut self, start: u64, length: u64, caller: u64) {
        self.unmap(start, length);
        self.0.extend(pages(start, length).map(|range| (range.start, (range.end, caller))));
    }

    pub fn unmap(&mut self, start: u64, length: u64) {
        let Some(gone) = pages(start, length) else { return };
        for (range, caller) in self.overlapping(&gone) {
            self.0.remove(&range.start);
            let left = [range.start..gone.start, gone.end..range.end].into_iter().filter(|part| !part.is_empty());
            self.0.extend(left.map(|part| (part.start, (part.end, caller))));
        }
    }

    /// From the highest down.
    fn overlapping(&self, range: &Range<u64>) -> Vec<(Range<u64>, u64)> {
        let before_end = self.0.range(..range.end).rev().map(|(&start, &(end, caller))| (start..end, caller));
        before_end.take_while(|(region, _)| region.end > range.start).collect()
    }

    /// Cuts one of the kernel's mappings into parts, each with its caller if that is known.
    pub fn split(&self, mapping: &Range<u64>) -> Vec<(Range<u64>, Option<u64>)> {
        let (mut parts, mut from) = (Vec::new(), mapping.start);
        for (region, caller) in self.overlapping(mapping).into_iter().rev() {
            let part = region.start.max(from)..region.end.min(mapping.end);
            parts.push((from..part.start, None));
            from = part.end;
            parts.push((part, Some(caller)));
        }
        parts.push((from..mapping.end, None));
        parts.retain(|(part, _)| !part.is_empty());
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_loses_only_what_is_unmapped_or_mapped_again() {
        let mut regions = Regions::default();
        regions.map(2 * PAGE, 8 * PAGE - 1, 1);
        regions.unmap(3 * PAGE, 1);
        regions.map(6 * PAGE, PAGE, 2);
        regions.map(u64::MAX, PAGE, 3);
        let parts = regions.split(&(PAGE..9 * PAGE)).into_iter().map(|(it, by)| (it.start / PAGE..it.end / PAGE, by));
        let expected = [(1..2, None), (2..3, Some(1)), (3..4, None), (4..6, Some(1)), (6..7, Some(2)), (7..9, Some(1))];
        assert_eq!(parts.collect::<Vec<_>>(), expected);
    }
}

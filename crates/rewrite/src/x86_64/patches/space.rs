//! Which dead bytes of a region are still unused.

use super::SHORT_JUMP;
use std::ops::Range;

/// A bit for each byte.
pub struct Space {
    start: u64,
    free: Vec<u64>,
}

impl Space {
    pub fn new(dead: &[Range<u64>]) -> Self {
        let (start, end) = (dead.first().map_or(0, |run| run.start), dead.last().map_or(0, |run| run.end));
        let mut space = Self { start, free: vec![0; (end - start).div_ceil(64) as usize] };
        dead.iter().for_each(|run| space.set(run.clone(), true));
        space
    }

    pub fn set(&mut self, bytes: Range<u64>, free: bool) {
        let (mut at, end) = (bytes.start - self.start, bytes.end - self.start);
        while at < end {
            let count = (64 - at % 64).min(end - at);
            let (word, mask) = (&mut self.free[(at / 64) as usize], u64::MAX >> (64 - count) << (at % 64));
            *word = if free { *word | mask } else { *word & !mask };
            at += count;
        }
    }

    pub fn is_free(&self, address: u64) -> bool {
        let at = address.wrapping_sub(self.start);
        self.free.get((at / 64) as usize).is_some_and(|word| word >> (at % 64) & 1 == 1)
    }

    fn fits(&self, address: u64, size: u64) -> bool {
        (0..size).all(|offset| self.is_free(address.wrapping_add(offset)))
    }

    pub fn claim(&mut self, address: u64, size: u64) -> bool {
        let fits = self.fits(address, size);
        if fits {
            self.set(address..address + size, false);
        }
        fits
    }

    /// The nearest bytes that a short jump ending at `after` can reach, which tend to share its cache line.
    pub fn claim_near(&mut self, after: u64, size: u64) -> Option<u64> {
        let candidates = (0..128).flat_map(|distance| [after + distance, after.wrapping_sub(distance + 1)]);
        candidates.into_iter().find(|&address| self.claim(address, size))
    }

    /// Room for a short jump, as near to `edge` as there is on the way to `origin`.
    pub fn free_towards(&self, edge: u64, origin: u64) -> Option<u64> {
        let step = |distance| if edge < origin { edge + distance } else { edge - distance };
        (0..edge.abs_diff(origin)).map(step).find(|&address| self.fits(address, SHORT_JUMP))
    }
}

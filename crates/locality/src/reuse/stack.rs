//! An LRU stack that gives exact distances in a few steps, whatever they are.
//!
//! Each access takes the next *slot*, and leaves a *hole* at the slot of the line's previous access. The distance is
//! the number of slots since that one, less the holes among them. When the slots run out, the holes are squeezed
//! out, so memory follows the distinct lines and not the length of the run.

use crate::reuse::holes::{BLOCK, Holes};
use std::ops::RangeInclusive;

/// Suits a stack that sees every line.
pub const PAGE_BITS: u32 = 6;
const FEWEST_SLOTS: usize = 1 << 15;
/// It keeps slots within 32 bits, and takes 8 GiB.
const MOST_ENTRIES: usize = 1 << 29;
const NO_PAGE: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// 0 for a line that was never touched.
    slot: u32,
    site: u32,
    time: u64,
}

/// The previous access to a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reuse {
    /// The distinct other lines since.
    pub distance: u64,
    pub site: u32,
    pub time: u64,
}

pub struct Stack {
    page_bits: u32,
    /// An open hash table, from pages of lines to their first entries.
    pages: Vec<(u64, u32)>,
    page_count: usize,
    hash_shift: u32,
    entries: Vec<Entry>,
    holes: Holes,
    lines: u32,
    next_slot: u32,
    is_full: bool,
}

impl Stack {
    /// Neighbouring lines are kept together in pages of `2^page_bits`.
    pub fn new(page_bits: u32) -> Self {
        Self {
            page_bits,
            pages: vec![(NO_PAGE, 0); 64],
            page_count: 0,
            hash_shift: 64 - 6,
            entries: Vec::new(),
            holes: Holes::new(FEWEST_SLOTS),
            lines: 0,
            next_slot: 1,
            is_full: false,
        }
    }

    pub fn lines(&self) -> u64 {
        self.lines.into()
    }

    /// Whether some lines found no room, so that every access to them seemed the first.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Moves a line, which is below 2^63, to the top. `None` at its first touch.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, site: u32, time: u64) -> Option<Reuse> {
        if self.next_slot.is_multiple_of(BLOCK) {
            self.start_block();
        }
        let index = self.first_entry(line >> self.page_bits)? + (line as usize & ((1 << self.page_bits) - 1));
        let slot = self.next_slot;
        self.next_slot += 1;
        let previous = std::mem::replace(&mut self.entries[index], Entry { slot, site, time });
        if previous.slot == 0 {
            self.lines += 1;
            return None;
        }
        let distance = slot - previous.slot - 1 - self.holes.add(previous.slot, slot);
        Some(Reuse { distance: distance.into(), site: previous.site, time: previous.time })
    }

    /// Touches the lines, of `2^line_bits` bytes, that an access reaches.
    #[inline(always)]
    pub fn touch_bytes(&mut self, address: u64, size: u32, line_bits: u32, site: u32, time: u64) -> Option<Reuse> {
        let (first, last) = (address >> line_bits, (address + u64::from(size) - 1) >> line_bits);
        if first == last { self.touch(first, site, time) } else { self.touch_all(first..=last, site, time) }
    }

    /// For an access that spans these lines, and misses if any of them does: gives the furthest reuse.
    #[inline(never)]
    pub fn touch_all(&mut self, lines: RangeInclusive<u64>, site: u32, time: u64) -> Option<Reuse> {
        let further = |known: Reuse, next: Reuse| if next.distance > known.distance { next } else { known };
        lines.map(|line| self.touch(line, site, time)).reduce(|known, next| Some(further(known?, next?)))?
    }

    #[inline(always)]
    fn place_of(&self, page: u64) -> usize {
        let mut place = (page.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.hash_shift) as usize;
        while self.pages[place].0 != page && self.pages[place].0 != NO_PAGE {
            place = (place + 1) & (self.pages.len() - 1);
        }
        place
    }

    #[inline(always)]
    fn first_entry(&mut self, page: u64) -> Option<usize> {
        match self.pages[self.place_of(page)] {
            (found, first) if found == page => Some(first as usize),
            _ => self.add_page(page),
        }
    }

    #[cold]
    fn add_page(&mut self, page: u64) -> Option<usize> {
        // The odd size keeps a stride of a power of two from falling on one set of our own cache.
        let (first, size) = (self.entries.len(), 1 << self.page_bits | 1);
        self.is_full = self.is_full || first + size > MOST_ENTRIES || self.entries.try_reserve(size).is_err();
        if self.is_full {
            return None;
        }
        self.entries.resize(first + size, Entry::default());
        self.page_count += 1;
        if self.page_count * 3 > self.pages.len() {
            let larger = vec![(NO_PAGE, 0); self.pages.len() * 2];
            self.hash_shift -= 1;
            for known in std::mem::replace(&mut self.pages, larger).into_iter().filter(|known| known.0 != NO_PAGE) {
                let place = self.place_of(known.0);
                self.pages[place] = known;
            }
        }
        let place = self.place_of(page);
        self.pages[place] = (page, first as u32);
        Some(first)
    }

    #[inline(always)]
    fn start_block(&mut self) {
        if (self.next_slot as usize) < self.holes.slots() {
            return self.holes.start_block(self.next_slot);
        }
        let holes_before = self.holes.ranks();
        self.entries.iter_mut().for_each(|entry| entry.slot -= holes_before(entry.slot));
        self.next_slot = self.lines + 1;
        self.holes = Holes::new((4 * self.entries.len()).max(FEWEST_SLOTS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyprof_testkit::{Rng, fuzz};

    #[test]
    fn fuzz_distances_equal_a_naive_stack() {
        fuzz(24, |rng| {
            let mut stack = Stack::new([0, 6][rng.random_range(0..2)]);
            let mut naive: Vec<(u64, u32, u64)> = Vec::new();
            let (lines, stride) = (1u64 << rng.random_range(0..14), 1u64 << (rng.random_range(0..3) * 7));
            let mut line = 0;
            for time in 0..70_000 {
                line = match rng.random_range(0..8) {
                    0 => rng.random_range(0..lines),
                    1 => rng.random_range(0..lines.min(16)),
                    2 => line,
                    _ => (line + 1) % lines,
                };
                let (key, site) = (line * stride, rng.random());
                let depth = naive.iter().rev().position(|known| known.0 == key);
                let expected = depth.map(|depth| {
                    let (_, site, time) = naive.remove(naive.len() - 1 - depth);
                    Reuse { distance: depth as u64, site, time }
                });
                naive.push((key, site, time));
                assert_eq!(stack.touch(key, site, time), expected);
            }
            assert_eq!(stack.lines(), naive.len() as u64);
        });
    }

    #[test]
    fn memory_does_not_follow_the_length_of_the_run() {
        let mut stack = Stack::new(6);
        (0..3_000_000).for_each(|time| _ = stack.touch(time % 1000, 0, time));
        assert!(stack.entries.len() < 1100 && stack.holes.slots() == FEWEST_SLOTS);
    }
}

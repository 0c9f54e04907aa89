//! An LRU stack that gives exact distances in a few steps, whatever they are.
//!
//! Each access takes the next *slot*, and leaves a *hole* at the slot of the line's previous access. The distance is
//! the number of slots since that one, less the holes among them, which a shallow tree of prefix sums counts. When the
//! slots run out, the holes are squeezed out, so memory follows the distinct lines and not the length of the run.

const FAN_OUT: usize = 16;
const FEWEST_SLOTS: usize = 1 << 14;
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

/// For each child, the holes in those before it.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Node([u32; FAN_OUT]);

/// What a hole in each child adds to a node.
static AFTER: [Node; FAN_OUT] = {
    let mut table = [Node([0; FAN_OUT]); FAN_OUT];
    let mut cell = 0;
    while cell < FAN_OUT * FAN_OUT {
        table[cell / FAN_OUT].0[cell % FAN_OUT] = (cell % FAN_OUT > cell / FAN_OUT) as u32;
        cell += 1;
    }
    table
};

pub struct Stack {
    page_bits: u32,
    /// An open hash table, from pages of lines to their first entries.
    pages: Vec<(u64, u32)>,
    page_count: usize,
    hash_shift: u32,
    entries: Vec<Entry>,
    /// A bit for each slot.
    holes: Vec<u64>,
    hole_count: u32,
    /// From the nodes over the words of `holes` up to the root.
    levels: Vec<Vec<Node>>,
    next_slot: u32,
    is_full: bool,
}

impl Stack {
    /// Neighbouring lines are kept together in pages of `2^page_bits`.
    pub fn new(page_bits: u32) -> Self {
        let mut stack = Self {
            page_bits,
            pages: vec![(NO_PAGE, 0); 64],
            page_count: 0,
            hash_shift: 64 - 6,
            entries: Vec::new(),
            holes: Vec::new(),
            hole_count: 0,
            levels: Vec::new(),
            next_slot: 1,
            is_full: false,
        };
        stack.squeeze();
        stack
    }

    pub fn lines(&self) -> u64 {
        u64::from(self.next_slot - 1 - self.hole_count)
    }

    /// Whether some lines found no room, so that every access to them seemed the first.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Moves a line, which is below 2^63, to the top. `None` at its first touch.
    #[inline(always)]
    pub fn touch(&mut self, line: u64, site: u32, time: u64) -> Option<Reuse> {
        if self.next_slot as usize == self.holes.len() * 64 {
            self.squeeze();
        }
        let index = self.first_entry(line >> self.page_bits)? + (line as usize & ((1 << self.page_bits) - 1));
        let slot = self.next_slot;
        self.next_slot += 1;
        let previous = std::mem::replace(&mut self.entries[index], Entry { slot, site, time });
        if previous.slot == 0 {
            return None;
        }
        let (mut child, bit) = (previous.slot as usize / 64, 1 << (previous.slot % 64));
        let mut holes_before = (self.holes[child] & (bit - 1)).count_ones();
        self.holes[child] |= bit;
        for level in &mut self.levels {
            let (node, after) = (&mut level[child / FAN_OUT], &AFTER[child % FAN_OUT]);
            holes_before += node.0[child % FAN_OUT];
            *node = Node(std::array::from_fn(|index| node.0[index].wrapping_add(after.0[index])));
            child /= FAN_OUT;
        }
        let distance = slot - previous.slot - 1 - (self.hole_count - holes_before);
        self.hole_count += 1;
        Some(Reuse { distance: distance.into(), site: previous.site, time: previous.time })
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
    fn squeeze(&mut self) {
        let mut holes = 0;
        let count = |word: &u64| {
            holes += word.count_ones();
            holes - word.count_ones()
        };
        let before_word: Vec<u32> = self.holes.iter().map(count).collect();
        for entry in &mut self.entries {
            let (word, below) = (entry.slot as usize / 64, (1 << (entry.slot % 64)) - 1);
            entry.slot -= before_word[word] + (self.holes[word] & below).count_ones();
        }
        self.next_slot -= std::mem::take(&mut self.hole_count);
        let mut children = (4 * self.entries.len()).max(FEWEST_SLOTS).div_ceil(64);
        self.holes = vec![0; children];
        self.levels.clear();
        while children > 1 {
            children = children.div_ceil(FAN_OUT);
            self.levels.push(vec![Node::default(); children]);
        }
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
            for time in 0..60_000 {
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
        assert!(stack.entries.len() < 1100 && stack.holes.len() * 64 == FEWEST_SLOTS);
    }
}

//! Which dead bytes of a region are still unused, and what may stand in them.

use super::{LONG_JUMP, LONG_OPCODE, SHORT_JUMP};
use crate::x86_64::traps::{FILLER, is_trap};
use std::ops::Range;

/// A bit for each byte.
struct Bits {
    start: u64,
    words: Vec<u64>,
}

impl Bits {
    fn new(span: Range<u64>) -> Self {
        Self { start: span.start, words: vec![0; (span.end - span.start).div_ceil(64) as usize + 1] }
    }

    fn set(&mut self, bytes: Range<u64>, value: bool) {
        let (mut at, end) = (bytes.start - self.start, bytes.end - self.start);
        while at < end {
            let count = (64 - at % 64).min(end - at);
            let (word, mask) = (&mut self.words[(at / 64) as usize], u64::MAX >> (64 - count) << (at % 64));
            *word = if value { *word | mask } else { *word & !mask };
            at += count;
        }
    }

    fn add(&mut self, address: u64, bits: u32) {
        let at = address - self.start;
        let (index, spread) = ((at / 64) as usize, u128::from(bits) << (at % 64));
        self.words[index] |= spread as u64;
        self.words[index + 1] |= (spread >> 64) as u64;
    }

    /// The bits of the `count` bytes from `address` on.
    fn get(&self, address: u64, count: u64) -> u8 {
        let at = address.wrapping_sub(self.start);
        let Some(&[low, high]) = self.words.get((at / 64) as usize..).and_then(|words| words.first_chunk()) else {
            return 0;
        };
        ((u128::from(high) << 64 | u128::from(low)) >> (at % 64)) as u8 & ((1 << count) - 1)
    }
}

pub struct Space {
    free: Bits,
    /// Where the original's instructions start.
    starts: Bits,
    /// Bytes that are sure to make a trap of an `INDIRECT_OPCODE` in front of them.
    completes_trap: Bits,
}

impl Space {
    pub fn new(dead: &[Range<u64>]) -> Self {
        let span = dead.first().map_or(0, |run| run.start)..dead.last().map_or(0, |run| run.end);
        let [mut free, starts, mut completes_trap] = [(); 3].map(|()| Bits::new(span.clone()));
        for run in dead {
            free.set(run.clone(), true);
            completes_trap.set(run.clone(), true);
        }
        Self { free, starts, completes_trap }
    }

    /// Notes the instructions that start in the 32 bytes from `address` on.
    pub fn add_starts(&mut self, address: u64, bits: u32) {
        self.starts.add(address, bits);
    }

    /// Notes a byte that may stay as it is in the original, and would then complete no trap.
    pub fn add_other_byte(&mut self, address: u64) {
        self.completes_trap.set(address..address + 1, false);
    }

    pub fn set(&mut self, bytes: Range<u64>, free: bool) {
        self.free.set(bytes, free);
    }

    pub fn is_free(&self, address: u64) -> bool {
        self.free.get(address, 1) != 0
    }

    pub fn is_start(&self, address: u64) -> bool {
        self.starts.get(address, 1) != 0
    }

    /// A bit for each byte of a long jump's displacement that must be a trap.
    pub fn starts_in_displacement(&self, long_jump: u64) -> u8 {
        self.starts.get(long_jump + 1, 4)
    }

    /// A byte that completes no more traps than the one after this long jump will.
    pub fn follower(&self, long_jump: u64) -> u8 {
        match long_jump + LONG_JUMP {
            after if self.is_free(after) => FILLER,
            after if self.completes_trap.get(after, 1) != 0 => LONG_OPCODE,
            _ => 0,
        }
    }

    /// Whether a long jump here could lead to a ramp, wherever the copy comes to lie.
    pub fn allows_long_jump(&self, address: u64) -> bool {
        !self.is_start(address + LONG_JUMP - 1) || self.completes_trap.get(address + LONG_JUMP, 1) != 0
    }

    /// Takes the bytes for a jump that is no door's first, so that no instruction may start where it does.
    pub fn claim_jump(&mut self, address: u64, size: u64) -> bool {
        let fits = self.free.get(address, size) == (1 << size) - 1
            && !self.is_start(address)
            && (size == SHORT_JUMP || self.allows_long_jump(address));
        if fits {
            self.set(address..address + size, false);
        }
        fits
    }

    /// Where a short jump that stands here may lead, nearest first, as those bytes tend to share its cache line.
    pub fn reach(&self, short_jump: u64) -> impl DoubleEndedIterator<Item = u64> + use<> {
        let (after, must_trap) = (short_jump + SHORT_JUMP, self.is_start(short_jump + 1));
        let displacements = (0..=i8::MAX).flat_map(|distance| [distance, !distance]);
        let allowed = displacements.filter(move |&displacement| !must_trap || is_trap(&[displacement as u8]));
        allowed.map(move |displacement| after.wrapping_add_signed(displacement.into()))
    }

    /// Takes the bytes for a long jump that this short one can lead to.
    pub fn claim_long_jump(&mut self, short_jump: u64) -> Option<u64> {
        self.reach(short_jump).find(|&address| self.claim_jump(address, LONG_JUMP))
    }
}

//! A map that keeps the blocks of one page together.
//!
//! Programs allocate and free in the order of addresses much of the time. With an even hash each of those events would
//! miss the cache, and the program would wait for the recorder.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher};

pub type ByAddress<T> = HashMap<u64, T, BuildHasherDefault<AddressHasher>>;

const PAGE: u64 = 4096;
/// Few blocks are closer together than this.
const SPACING: u64 = 32;

#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.0 = self.0 << 8 | u64::from(byte));
    }

    fn write_u64(&mut self, address: u64) {
        self.0 = address;
    }

    /// The table finds a place by the low bits, and tells neighbours apart by the high ones.
    fn finish(&self) -> u64 {
        let even = |value: u64| rustc_hash::FxBuildHasher.hash_one(value);
        let place = even(self.0 / PAGE).wrapping_add(self.0 % PAGE / SPACING);
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32 << 32 | place & u64::from(u32::MAX)
    }
}

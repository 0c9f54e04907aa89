use std::hint::black_box;

#[inline(never)]
pub fn level<T: Into<u64>>(seed: T) -> u64 {
    let mut level = seed.into();
    for step in 0..black_box(900) {
        level = mix(level, step);
    }
    level
}

#[inline(always)]
fn mix(level: u64, step: u64) -> u64 {
    black_box(level).wrapping_mul(31) % (step + 3)
}

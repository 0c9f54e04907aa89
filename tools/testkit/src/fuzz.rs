//! Seeded fuzzing: quick and repeatable by default, and as long as `TALLYPROF_FUZZ_SECONDS` asks.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

/// Calls `case` with a generator for each seed below `rounds`, then with further seeds until the time is up.
/// A failure names its seed, which `TALLYPROF_FUZZ_SEED` runs alone.
pub fn fuzz(rounds: u64, mut case: impl FnMut(&mut SmallRng)) {
    let mut try_seed = |seed| {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(&mut SmallRng::seed_from_u64(seed)))) {
            eprintln!("to repeat this failure, set TALLYPROF_FUZZ_SEED={seed}");
            resume_unwind(panic);
        }
    };
    if let Some(seed) = setting("TALLYPROF_FUZZ_SEED") {
        return try_seed(seed);
    }
    let deadline = Instant::now() + Duration::from_secs(setting("TALLYPROF_FUZZ_SECONDS").unwrap_or(0));
    (0..).take_while(|&seed| seed < rounds || Instant::now() < deadline).for_each(try_seed);
}

/// Gives `reader` damaged copies of valid inputs.
pub fn fuzz_bytes(rounds: u64, valid: &[impl AsRef<[u8]>], mut reader: impl FnMut(&[u8])) {
    fuzz(rounds, |rng| {
        let original = valid.choose(rng).expect("at least one valid input");
        reader(&mutate(rng, original.as_ref()));
    });
}

/// A copy with one to four faults: flipped bits, extreme numbers in binary and in text, and cut, lost or repeated runs.
pub fn mutate(rng: &mut SmallRng, original: &[u8]) -> Vec<u8> {
    const NUMBERS: [u64; 9] = [0, 1, 0x7f, 0x80, 0xffff, 0x7fff_ffff, 0xffff_ffff, i64::MAX as u64, u64::MAX];
    const WORDS: [&str; 10] =
        ["\n", "\r\n", "\t", " ", ";", "-1", "NaN", "1e999", "18446744073709551615", "99999999999999999999999"];
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..=4) {
        if bytes.is_empty() {
            bytes.push(rng.random());
        }
        // Headers decide how the rest is read, so they get more than their share.
        let reach = if rng.random_ratio(1, 4) { bytes.len().min(128) } else { bytes.len() };
        let start = rng.random_range(0..reach);
        let end = bytes.len().min(start + rng.random_range(1..=64));
        match rng.random_range(0..10) {
            0 | 1 => bytes[start] ^= 1 << rng.random_range(0..8),
            2 => bytes[start] = rng.random(),
            3..=5 => {
                let width = 1 << rng.random_range(0..4);
                let number = NUMBERS[rng.random_range(0..NUMBERS.len())].to_le_bytes();
                let aligned = if rng.random() { start - start % width } else { start };
                bytes[aligned..].iter_mut().zip(&number[..width]).for_each(|(byte, new)| *byte = *new);
            }
            6 => bytes.truncate(start),
            7 => drop(bytes.drain(start..end)),
            8 => {
                let copies = bytes[start..end].repeat(1 << rng.random_range(0..8));
                bytes.splice(start..start, copies);
            }
            _ => drop(bytes.splice(start..start, WORDS[rng.random_range(0..WORDS.len())].bytes())),
        }
    }
    bytes
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mutations_vary_and_follow_the_seed() {
        let mutants = || (0..200).map(|seed| mutate(&mut SmallRng::seed_from_u64(seed), &[7; 300]));
        assert!(mutants().eq(mutants()));
        assert!(mutants().collect::<std::collections::HashSet<_>>().len() > 180);
    }
}

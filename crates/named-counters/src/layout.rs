//! Follows the library's lists through a process's memory.
//!
//! The layout is that of `store.rs` in `tallyprof-counters`. The program may have overwritten any of it.

use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use tallyprof_profile::{CounterBucket, CounterKind, CounterValues, NamedCounter};

/// Holds a root for each version of the library that a module links.
pub const SECTION: &str = "tallyprof_counters";

const MAGIC: u64 = u64::from_ne_bytes(*b"tallycnt");
const LAYOUT: u64 = 1;
const ROOT_BYTES: usize = 32;
const EXACT_BUCKETS: u64 = 16;
const BUCKETS: usize = 76;

const MAX_ROOTS: usize = 64;
const MAX_TALLIES: usize = 1 << 20;
const MAX_SITES: usize = 1 << 16;
const MAX_TEXT_BYTES: u64 = 1024;

/// Each reads on from "Some named counters of MODULE".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("come from a newer tallyprof-counters than this tallyprof can read")]
    Newer,
    #[error("were overwritten or out of reach")]
    Damaged,
}

/// `section` is where [`SECTION`] lies in the process. `memory` fills a buffer from an address, or says it cannot.
pub fn read(section: Range<u64>, memory: impl Fn(u64, &mut [u8]) -> bool) -> Result<Vec<NamedCounter>, Unreadable> {
    let reader = Reader(memory);
    let mut sites: FxHashMap<u64, NamedCounter> = FxHashMap::default();
    let mut seen = FxHashSet::default();
    for root in section.step_by(ROOT_BYTES).take(MAX_ROOTS) {
        let [magic, layout, epoch, mut next] = reader.words(root)?;
        require(magic == MAGIC)?;
        if layout != LAYOUT {
            return Err(Unreadable::Newer);
        }
        while next != 0 {
            require(seen.insert(next) && seen.len() <= MAX_TALLIES && sites.len() <= MAX_SITES)?;
            let tally = Tally::from(reader.words(next)?);
            next = tally.next;
            // Those of an older epoch have been reset.
            if tally.epoch == epoch && tally.count > 0 {
                match sites.get_mut(&tally.site) {
                    Some(sum) => sum.add(&mut reader.counter(&tally, sum.kind)?),
                    None => drop(sites.insert(tally.site, reader.first_of_site(&tally)?)),
                }
            }
        }
    }
    let mut counters = sites.into_values().collect();
    NamedCounter::combine(&mut counters);
    require(counters.iter().all(|counter| counter.validate().is_ok()))?;
    Ok(counters)
}

fn require(holds: bool) -> Result<(), Unreadable> {
    if holds { Ok(()) } else { Err(Unreadable::Damaged) }
}

/// What one thread at a time saw at one site, of values of one sign. Its numbers are magnitudes.
struct Tally {
    next: u64,
    site: u64,
    negative: bool,
    buckets: u64,
    epoch: u64,
    count: u64,
    total: u128,
    least: u64,
    greatest: u64,
}

impl From<[u64; 10]> for Tally {
    fn from([next, site, negative, buckets, epoch, count, low, high, least, greatest]: [u64; 10]) -> Self {
        let total = (u128::from(high) << 64) + u128::from(low);
        Self { next, site, negative: negative != 0, buckets, epoch, count, total, least, greatest }
    }
}

struct Reader<F>(F);

impl<F: Fn(u64, &mut [u8]) -> bool> Reader<F> {
    fn words<const N: usize>(&self, address: u64) -> Result<[u64; N], Unreadable> {
        let mut words = [[0; 8]; N];
        require((self.0)(address, words.as_flattened_mut()))?;
        Ok(words.map(u64::from_ne_bytes))
    }

    fn text(&self, address: u64, length: u64) -> Result<String, Unreadable> {
        let mut bytes = vec![0; length.min(MAX_TEXT_BYTES) as usize];
        require(bytes.is_empty() || (self.0)(address, &mut bytes))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn first_of_site(&self, tally: &Tally) -> Result<NamedCounter, Unreadable> {
        let [name, name_length, file, file_length, line_and_kind] = self.words(tally.site)?;
        let kinds = [CounterKind::Count, CounterKind::Sum, CounterKind::Histogram, CounterKind::Time];
        let kind = *kinds.get((line_and_kind >> 32) as usize).ok_or(Unreadable::Damaged)?;
        Ok(NamedCounter {
            name: self.text(name, name_length)?,
            places: vec![(self.text(file, file_length)?, line_and_kind as u32)],
            ..self.counter(tally, kind)?
        })
    }

    /// Without its name and place.
    fn counter(&self, tally: &Tally, kind: CounterKind) -> Result<NamedCounter, Unreadable> {
        let sign = if tally.negative { -1 } else { 1 };
        let signed = |low: u64, high: u64| {
            let (low, high) = (sign * i128::from(low), sign * i128::from(high));
            (low.min(high), low.max(high))
        };
        let total = sign * i128::try_from(tally.total).map_err(|_| Unreadable::Damaged)?;
        let (min, max) = signed(tally.least, tally.greatest);
        let values = (kind != CounterKind::Count).then_some(CounterValues { total, min, max });
        let mut buckets = Vec::new();
        if kind == CounterKind::Histogram {
            for (index, count) in (0..).zip(self.words::<BUCKETS>(tally.buckets)?).filter(|&(_, count)| count > 0) {
                let (low, high) = bounds_of(index);
                let (low, high) = signed(low, high);
                buckets.push(CounterBucket { low, high, count });
            }
        }
        Ok(NamedCounter { name: String::new(), kind, count: tally.count, values, buckets, places: Vec::new() })
    }
}

fn bounds_of(bucket: u64) -> (u64, u64) {
    match bucket.checked_sub(EXACT_BUCKETS) {
        None => (bucket, bucket),
        Some(doublings) => {
            let low = EXACT_BUCKETS << doublings;
            (low, low + (low - 1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A root at 0, tallies at 32 and 112, their site at 192, its text at 232 and their buckets at 240.
    fn image() -> Vec<u8> {
        let mut words = vec![MAGIC, LAYOUT, 1, 32];
        words.extend([112, 192, 0, 240, 1, 2, 6, 0, 3, 3]);
        words.extend([0, 192, 1, 240, 1, 2, 6, 0, 3, 3]);
        words.extend([232, 4, 236, 4, 2 << 32 | 7, u64::from_ne_bytes(*b"sizea.rs")]);
        words.extend((0..BUCKETS).map(|bucket| if bucket == 3 { 2 } else { 0 }));
        words.into_iter().flat_map(u64::to_ne_bytes).collect()
    }

    fn read_image(image: &[u8]) -> Result<Vec<NamedCounter>, Unreadable> {
        read(0..32, |address, buffer| {
            let found = image.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
            found.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
        })
    }

    #[test]
    fn a_loop_and_a_newer_layout_are_refused() {
        let with_byte = |at: usize, byte| read_image(&[&image()[..at], &[byte], &image()[at + 1..]].concat());
        assert_eq!(read_image(&image()).unwrap()[0].values, Some(CounterValues { total: 0, min: -3, max: 3 }));
        assert_eq!(with_byte(112, 32), Err(Unreadable::Damaged));
        assert_eq!(with_byte(8, 2), Err(Unreadable::Newer));
    }

    #[test]
    fn fuzz_named_counters() {
        tallyprof_testkit::fuzz_bytes(3000, &[image()], |image| {
            let named_counters = read_image(image).unwrap_or_default();
            tallyprof_profile::Profile { named_counters, ..Default::default() }.validate().unwrap();
        });
    }
}

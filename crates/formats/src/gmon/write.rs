//! Records to bytes. A count that its field cannot hold is spread over several records, which readers add up.

use super::records::*;
use std::collections::BTreeMap;

const MAX_FILE_BYTES: u64 = 1 << 30;
/// GNU gprof adds a bin's records up in a signed 32-bit number.
const MAX_BIN: u64 = i32::MAX as u64;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "the counts are too large for a gmon.out, even spread over 1 GiB of records; use the callgrind or pprof format"
)]
pub struct TooLarge;

struct Writer {
    bytes: Vec<u8>,
    layout: Layout,
}

impl Gmon {
    pub fn to_bytes(&self, layout: Layout) -> Result<Vec<u8>, TooLarge> {
        let mut out = Writer { bytes: MAGIC.to_vec(), layout };
        out.number(1, 4);
        out.bytes.extend([0; 12]);
        self.histograms.iter().try_for_each(|histogram| out.histogram(histogram))?;
        for ((from, to), count) in summed(self.arcs.iter().map(|arc| ((arc.from, arc.to), arc.count)))? {
            for part in out.parts(count, u32::MAX.into())? {
                out.bytes.push(ARC_TAG);
                out.pointers([from, to]);
                out.number(part, 4);
            }
        }
        let mut blocks = Vec::new();
        for (address, count) in summed(self.blocks.iter().copied())? {
            let largest = u64::MAX >> (64 - 8 * layout.pointer_bytes);
            blocks.extend(out.parts(count, largest)?.map(|part| [address, part]));
            out.make_room(blocks.len() as u64, 16)?;
        }
        if !blocks.is_empty() {
            out.bytes.push(BLOCKS_TAG);
            out.number(blocks.len() as u64, 4);
            blocks.into_iter().for_each(|block| out.pointers(block));
        }
        Ok(out.bytes)
    }
}

fn summed<K: Ord>(counts: impl Iterator<Item = (K, u64)>) -> Result<BTreeMap<K, u64>, TooLarge> {
    let mut sums = BTreeMap::new();
    for (key, count) in counts {
        let sum: &mut u64 = sums.entry(key).or_default();
        *sum = sum.checked_add(count).ok_or(TooLarge)?;
    }
    Ok(sums)
}

impl Writer {
    fn histogram(&mut self, histogram: &Histogram) -> Result<(), TooLarge> {
        const FULL: u64 = u16::MAX as u64;
        let fullest = histogram.bins.iter().copied().max().unwrap_or(0);
        if fullest > MAX_BIN {
            return Err(TooLarge);
        }
        let layers = fullest.div_ceil(FULL).max(1);
        self.make_room(layers, 2 * histogram.bins.len() as u64)?;
        for layer in 0..layers {
            self.bytes.push(HISTOGRAM_TAG);
            self.pointers([histogram.range.start, histogram.range.end]);
            self.number(histogram.bins.len() as u64, 4);
            self.number(histogram.rate.into(), 4);
            self.bytes.extend(histogram.unit.bytes().chain(std::iter::repeat(0)).take(UNIT_NAME_BYTES));
            self.bytes.push(histogram.unit_letter);
            histogram.bins.iter().for_each(|bin| self.number(bin.saturating_sub(layer * FULL).min(FULL), 2));
        }
        Ok(())
    }

    /// Numbers up to `largest` that add up to `count`.
    fn parts(&self, count: u64, largest: u64) -> Result<impl Iterator<Item = u64> + use<>, TooLarge> {
        let parts = count.div_ceil(largest).max(1);
        self.make_room(parts, 21)?;
        Ok((0..parts).map(move |part| (count - part * largest).min(largest)))
    }

    fn make_room(&self, records: u64, bytes_each: u64) -> Result<(), TooLarge> {
        let size = records.saturating_mul(bytes_each).saturating_add(self.bytes.len() as u64);
        if size <= MAX_FILE_BYTES { Ok(()) } else { Err(TooLarge) }
    }

    fn pointers(&mut self, values: [u64; 2]) {
        values.into_iter().for_each(|value| self.number(value, self.layout.pointer_bytes));
    }

    fn number(&mut self, value: u64, width: usize) {
        match self.layout.big_endian {
            true => self.bytes.extend(&value.to_be_bytes()[8 - width..]),
            false => self.bytes.extend(&value.to_le_bytes()[..width]),
        }
    }
}

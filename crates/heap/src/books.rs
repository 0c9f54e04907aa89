//! Reads the probes' records into the ledger of their address space.

use crate::ledger::{CUSTOM, Event, Ledger};
use crate::x86_64::HeapRecord;
use rustc_hash::FxHashMap;
use tallyprof_record::stream::{Sink, Writer};
use tallyprof_sample::ImageId;
use tallyprof_walk::{Paths, Rows};

pub struct Book {
    pub ledger: Ledger,
    /// For each slab.
    pub rows: Vec<Rows>,
}

#[derive(Default)]
pub struct Books {
    pub paths: Paths,
    /// By the image that owns the address space.
    pub open: FxHashMap<ImageId, Book>,
    /// Each thread's book, and the number of its slab there.
    pub writers: FxHashMap<Writer, (ImageId, usize)>,
}

impl Sink for Books {
    fn records(&mut self, writer: Writer, mut words: &[u64]) {
        let Some(&(owner, slab)) = self.writers.get(&writer) else { return };
        let Some(Book { ledger, rows }) = self.open.get_mut(&owner) else { return };
        let rows = &mut rows[slab];
        while let Some(record) = HeapRecord::take(&mut words) {
            match record {
                HeapRecord::Stack(stack) => rows.define(stack, &mut self.paths),
                HeapRecord::Event { event: kind, number, row, is_custom, jumped_on, block, size, ticks } => {
                    let block = if is_custom { block | CUSTOM } else { block };
                    ledger.add(
                        number,
                        Event { kind, thread: slab as u32, path: rows.path(row), block, size, ticks, jumped_on },
                    );
                }
            }
        }
        ledger.sums.is_damaged |= !words.is_empty();
    }

    fn lost(&mut self, writer: Writer) {
        if let Some(book) = self.writers.get(&writer).and_then(|(owner, _)| self.open.get_mut(owner)) {
            book.ledger.sums.is_damaged = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyprof_testkit::{Rng, fuzz};

    #[test]
    fn fuzz_records_keep_the_sums_consistent() {
        fuzz(200, |rng| {
            let (writer, mut books) = (Writer { image: ImageId(0), tid: 1 }, Books::default());
            books.open.insert(writer.image, Book { ledger: Ledger::new(0), rows: vec![Rows::default()] });
            books.writers.insert(writer, (writer.image, 0));
            for number in 1..100u64 {
                let first = (number + rng.random_range(0..3)) << 20 | rng.random_range(0..1 << 10);
                let mut words = [first, 16 * rng.random_range(0..8), rng.random_range(0..50), number << 12];
                if rng.random_ratio(1, 10) {
                    words[rng.random_range(0..4)] = rng.random();
                }
                books.records(writer, &words);
            }
            let ledger = &mut books.open.get_mut(&writer.image).unwrap().ledger;
            ledger.stop_waiting();
            let sums = &ledger.sums;
            let at_peak: u64 = sums.sites.iter().map(|site| sums.at_peak(site).bytes).sum();
            let moments = sums.timeline.moments(|ticks| ticks as f64);
            assert_eq!(moments.iter().map(|moment| moment.bytes).max(), Some(at_peak));
            assert!(sums.sites.iter().all(|site| site.live.bytes <= site.allocated.bytes));
        });
    }
}

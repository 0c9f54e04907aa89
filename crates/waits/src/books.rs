//! Reads the probes' records into the ledger of their address space.

use crate::ledger::{CUT_OFF, Event, Ledger};
use crate::x86_64::{Action, Record};
use rustc_hash::FxHashMap;
use tallyprof_record::stream::{Sink, Writer, ticks};
use tallyprof_sample::ImageId;
use tallyprof_walk::{Path, Paths, Rows};

#[derive(Default)]
pub struct Book {
    pub ledger: Ledger,
    /// For each slab.
    pub rows: Vec<Rows>,
    pub is_damaged: bool,
    /// Some of its probes are gone, so nothing that the others say can be trusted.
    pub is_given_up: bool,
}

pub struct Thread {
    /// The image that owns its address space.
    pub owner: ImageId,
    pub slab: usize,
    /// The time of its last event.
    pub ticks: u64,
}

#[derive(Default)]
pub struct Books {
    pub paths: Paths,
    pub open: FxHashMap<ImageId, Book>,
    pub threads: FxHashMap<Writer, Thread>,
}

impl Books {
    /// All its records have been read, and no more will count.
    pub fn end_thread(&mut self, writer: Writer) {
        if let Some(book) = self.threads.remove(&writer).and_then(|thread| self.open.get_mut(&thread.owner)) {
            let (action, tid, path) = (Action::End, writer.tid, Path::default());
            book.ledger.add(Event { action, tid, path, address: 0, height: CUT_OFF, ticks: ticks(), walk_ticks: 0 });
        }
    }

    pub fn give_up(&mut self, owner: ImageId) {
        let writers = self.threads.iter().filter(|(_, thread)| thread.owner == owner).map(|(&writer, _)| writer);
        writers.collect::<Vec<_>>().into_iter().for_each(|writer| self.end_thread(writer));
        self.open.entry(owner).and_modify(|book| book.is_given_up = true);
    }
}

impl Sink for Books {
    fn records(&mut self, writer: Writer, mut words: &[u64]) {
        let Some(thread) = self.threads.get_mut(&writer) else { return };
        let Some(book) = self.open.get_mut(&thread.owner).filter(|book| !book.is_given_up) else { return };
        let (rows, now) = (&mut book.rows[thread.slab], ticks());
        while let Some(record) = Record::take(&mut words) {
            match record {
                Record::Stack(stack) => rows.define(stack, &mut self.paths),
                Record::Event { action, row, address, height, ticks, walk_ticks } => {
                    // The waiter may have got the lock by the time that its holder's walk ends.
                    let is_release = matches!(action, Action::Release | Action::Wake);
                    let ticks = if is_release { ticks.saturating_sub(walk_ticks) } else { ticks };
                    let ticks = thread.ticks.max(ticks.min(now));
                    let walk_ticks = walk_ticks.min(ticks - std::mem::replace(&mut thread.ticks, ticks));
                    let (tid, path) = (writer.tid, rows.path(row));
                    book.ledger.add(Event { action, tid, path, address, height, ticks, walk_ticks });
                }
            }
        }
        book.is_damaged |= !words.is_empty();
    }

    fn lost(&mut self, writer: Writer) {
        if let Some(book) = self.threads.get(&writer).and_then(|thread| self.open.get_mut(&thread.owner)) {
            book.is_damaged = true;
        }
    }
}

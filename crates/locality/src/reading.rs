//! Takes the records of every thread. When they hold every access, two cores share the work.

use crate::Trace;
use crate::reuse::{Distances, Measured, Sites, Totals, Tracker};
use crate::worker::Worker;
use crate::x86_64::{AccessProbes, Channel};
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use tallyprof_record::stream::{Sink, Writer, shared_word};
use tallyprof_sample::ImageId;

/// Finds the distances of exact mode, and leaves all else to the [`Reader`].
pub struct Intake {
    channel: Channel,
    /// False when there is only a trace to write.
    measures: bool,
    sites: Sites,
    distances: FxHashMap<Writer, Distances>,
    pub reader: Worker<Reader>,
}

pub struct Reader {
    pub sites: Sites,
    threads: FxHashMap<Writer, Thread>,
    /// Of the threads that have ended.
    totals: BTreeMap<ImageId, Totals>,
    pub trace: Option<Trace>,
    pub is_damaged: bool,
}

struct Thread {
    tracker: Box<Tracker>,
    slab: Arc<MmapRaw>,
}

impl Sink for Intake {
    fn records(&mut self, writer: Writer, words: &[u64]) {
        match self.distances.get_mut(&writer) {
            Some(distances) => {
                let measured = distances.measure(words, &mut self.sites);
                self.reader.later(move |reader| reader.read_measured(writer, measured));
            }
            None => self.reader.finished().read_sampled(writer, words),
        }
    }

    fn lost(&mut self, _: Writer) {
        self.reader.finished().is_damaged = true;
    }
}

impl Intake {
    pub fn new(channel: Channel, measures: bool, trace: Option<Trace>) -> Self {
        let (sites, threads, totals) = Default::default();
        let reader = Worker::new("reuses", Reader { sites, threads, totals, trace, is_damaged: false });
        Self { channel, measures, sites: Sites::default(), distances: FxHashMap::default(), reader }
    }

    /// The number that the next module's code starts at.
    pub fn next_number(&self) -> u32 {
        self.sites.next_number()
    }

    pub fn add_module(&mut self, probes: &Arc<AccessProbes>) {
        self.sites.add_module(probes.clone());
        self.reader.finished().sites.add_module(probes.clone());
    }

    pub fn start(&mut self, writer: Writer, slab: Arc<MmapRaw>) {
        if !self.measures {
            return;
        }
        let channel = self.channel;
        channel.first_words().for_each(|(offset, value)| shared_word(&slab, offset).store(value, Ordering::Relaxed));
        self.distances.extend((!channel.is_sampled).then(|| (writer, Distances::new(channel))));
        self.reader.finished().threads.insert(writer, Thread { tracker: Box::new(Tracker::new(channel)), slab });
    }

    pub fn end(&mut self, writer: Writer) {
        self.distances.remove(&writer);
        let mut reader = self.reader.finished();
        if let Some(thread) = reader.threads.remove(&writer) {
            thread.add_to(reader.totals.entry(writer.image).or_default(), self.channel);
        }
    }

    pub fn reset(&mut self) {
        let mut reader = self.reader.finished();
        reader.totals.clear();
        reader.trace.iter_mut().for_each(Trace::start_afresh);
        let threads = std::mem::take(&mut reader.threads);
        drop(reader);
        threads.into_iter().for_each(|(writer, old)| self.start(writer, old.slab));
    }

    /// Of all threads so far.
    pub fn totals(&mut self) -> BTreeMap<ImageId, Totals> {
        let reader = self.reader.finished();
        let mut totals = reader.totals.clone();
        for (writer, thread) in &reader.threads {
            thread.add_to(totals.entry(writer.image).or_default(), self.channel);
        }
        totals
    }
}

impl Reader {
    fn read_sampled(&mut self, writer: Writer, words: &[u64]) {
        if let Some(thread) = self.threads.get_mut(&writer) {
            self.is_damaged |= thread.tracker.read_sampled(words, &mut self.sites).is_err();
        }
        self.add_to_trace(words);
    }

    fn read_measured(&mut self, writer: Writer, mut measured: Measured) {
        if let Some(thread) = self.threads.get_mut(&writer) {
            self.is_damaged |= thread.tracker.read_measured(&mut measured, &mut self.sites).is_err();
        }
        self.add_to_trace(&measured.words);
    }

    fn add_to_trace(&mut self, words: &[u64]) {
        if let Some(trace) = &mut self.trace {
            self.is_damaged |= trace.add(words, &mut self.sites).is_err();
        }
    }
}

impl Thread {
    fn add_to(&self, totals: &mut Totals, channel: Channel) {
        self.tracker.add_to(totals, channel.clock(|offset| shared_word(&self.slab, offset).load(Ordering::Relaxed)));
    }
}

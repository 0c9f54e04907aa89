//! Keeps the times of live threads, the sums of ended ones, and the timeline.

use crate::clock::Clock;
use crate::replay::{Call, Replay};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_profile::Durations;
use tallyprof_record::stream::{Sink, Writer};
use tallyprof_sample::ImageId;

/// The timeline keeps between this many calls and twice as many.
const TIMELINE_CALLS: usize = 50_000;

#[derive(Clone, Default)]
pub struct Sums {
    /// Self ticks, total ticks and durations, by the function's number.
    pub functions: BTreeMap<u32, (i64, i64, Durations)>,
    pub arcs: BTreeMap<(u32, u32), i64>,
    pub unmatched: u64,
}

/// The longest calls. A call outlasts those that it makes, so what is kept still nests.
#[derive(Clone, Default)]
pub struct LongestCalls {
    pub calls: Vec<(Writer, Call)>,
    shortest_kept: u64,
}

impl LongestCalls {
    fn offer(&mut self, writer: Writer, call: Call) {
        if call.ticks < self.shortest_kept {
            return;
        }
        self.calls.push((writer, call));
        if self.calls.len() == 2 * TIMELINE_CALLS {
            self.shortest_kept = self
                .calls
                .select_nth_unstable_by_key(TIMELINE_CALLS, |(_, call)| call.ticks)
                .1
                .1
                .ticks
                .saturating_add(1);
            self.calls.retain(|(_, call)| call.ticks >= self.shortest_kept);
        }
    }
}

#[derive(Clone)]
pub struct Book {
    pub clock: Clock,
    pub sums: BTreeMap<ImageId, Sums>,
    pub timeline: LongestCalls,
    pub is_damaged: bool,
    /// Calls there may no longer be seen to end.
    pub given_up: BTreeSet<ImageId>,
    threads: FxHashMap<Writer, Replay>,
    /// When threads that waited for room in their rings went on.
    wakings: FxHashMap<Writer, Vec<u64>>,
}

impl Sink for Book {
    fn records(&mut self, writer: Writer, words: &[u64]) {
        if self.given_up.contains(&writer.image) {
            return;
        }
        let (replay, wakings) = (self.threads.entry(writer).or_default(), self.wakings.entry(writer).or_default());
        let mut ended = |call| self.timeline.offer(writer, call);
        for &[time, word] in words.as_chunks().0 {
            while wakings.first().is_some_and(|&waking| waking <= time) {
                replay.skip_to(wakings.remove(0));
            }
            replay.event(time, word, self.clock, &mut ended);
        }
    }

    fn lost(&mut self, _: Writer) {
        self.is_damaged = true;
    }
}

impl Book {
    pub fn new(clock: Clock) -> Self {
        let (sums, timeline, threads, wakings) = Default::default();
        Self { clock, sums, timeline, is_damaged: false, given_up: BTreeSet::new(), threads, wakings }
    }

    pub fn note_waking(&mut self, writer: Writer, time: u64) {
        self.wakings.entry(writer).or_default().push(time);
    }

    pub fn end_thread(&mut self, writer: Writer, time: u64) {
        self.wakings.remove(&writer);
        let Some(mut replay) = self.threads.remove(&writer) else { return };
        replay.finish(time, self.clock, &mut |call| self.timeline.offer(writer, call));
        let sums = self.sums.entry(writer.image).or_default();
        sums.unmatched += replay.unmatched;
        for (arc, ticks) in replay.numbered_arcs() {
            let sum = sums.arcs.entry(arc).or_default();
            *sum = sum.saturating_add(ticks);
        }
        for row in replay.functions {
            let (own, total, durations) = sums.functions.entry(row.number).or_default();
            (*own, *total) = (own.saturating_add(row.self_ticks), total.saturating_add(row.total_ticks));
            durations.merge(&row.durations.into());
        }
    }

    pub fn give_up(&mut self, image: ImageId, time: u64) {
        self.given_up.insert(image);
        let writers: Vec<Writer> = self.threads.keys().copied().filter(|writer| writer.image == image).collect();
        writers.into_iter().for_each(|writer| self.end_thread(writer, time));
    }

    /// A copy in which every thread has ended.
    pub fn closed(&self, time: u64) -> Self {
        let mut copy = self.clone();
        self.threads.keys().for_each(|&writer| copy.end_thread(writer, time));
        copy
    }

    pub fn restart(&mut self, time: u64) {
        (self.sums, self.timeline) = Default::default();
        self.threads.values_mut().for_each(|replay| replay.restart(time));
    }
}

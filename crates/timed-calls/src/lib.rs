//! `--trace-calls`: the time of every call, from a clock read at its entry and its exit.
//!
//! Internal to tallyprof: this API may change in any release.

mod book;
mod clock;
mod replay;
mod x86_64;

use crate::x86_64::{CallClock, CallEvent};
use book::{Book, Sums};
use clock::Clock;
use memmap2::MmapRaw;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::Namer;
use tallyprof_profile::{ArcTime, FunctionId, FunctionTime, Note, ProcessId, TimedCall, Timeline, Times};
use tallyprof_record::Patterns;
use tallyprof_record::extension::{Extension, Stopped};
use tallyprof_record::memory::PAGE;
use tallyprof_record::stream::{Drain, Writer};
use tallyprof_record::{Registers, Tracee};
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::Request;
use tallyprof_rewrite::x86_64::{RequestFrame, Stream};
use tallyprof_sample::ImageId;

const RING_CHUNKS: u32 = 32;

pub struct TimedCalls {
    only: Patterns,
    matched: FxHashSet<usize>,
    /// The stream, and the offset of the probes' own word.
    layout: (Stream, u32),
    drain: Option<Drain<Book>>,
    /// Each module's function numbers, with the address that the first stands for.
    modules: Vec<(Range<u32>, u64, Arc<Binary>)>,
    /// They return from calls that their parents made, or that came before the probes.
    began_in_calls: FxHashSet<ImageId>,
    thread_names: FxHashMap<Writer, String>,
    started: u64,
}

impl TimedCalls {
    /// Times the functions that `only` matches, or all where it is empty.
    pub fn new(only: Patterns) -> Self {
        let (matched, modules, began_in_calls, thread_names) = Default::default();
        Self {
            only,
            matched,
            layout: (Stream::new(0, RING_CHUNKS), 0),
            drain: None,
            modules,
            began_in_calls,
            thread_names,
            started: 0,
        }
    }

    fn function(&self, namer: &mut Namer, number: u32) -> Option<FunctionId> {
        let (numbers, first, binary) = self.modules.iter().find(|(numbers, ..)| numbers.contains(&number))?;
        Some(namer.function(binary, FileAddress(first + u64::from(number - numbers.start))))
    }

    fn times_of(&self, namer: &mut Namer, process: ProcessId, sums: Sums, clock: Clock) -> Times {
        // Cold parts that have numbers of their own belong to one function.
        let (mut functions, mut arcs) = (BTreeMap::new(), BTreeMap::new());
        for (number, (own, total, durations)) in sums.functions {
            let Some(function) = self.function(namer, number) else { continue };
            let row = functions.entry(function).or_insert(FunctionTime { function, ..FunctionTime::default() });
            row.self_time += clock.seconds(own);
            row.total_time = row.total_time.max(clock.seconds(total)).max(row.self_time);
            row.durations.get_or_insert_default().merge(&durations);
        }
        for ((caller, callee), ticks) in sums.arcs {
            if let Some(arc) = self.function(namer, caller).zip(self.function(namer, callee)) {
                *arcs.entry(arc).or_default() += clock.seconds(ticks);
            }
        }
        Times {
            process,
            ticks_per_second: Some(1e9 / clock.nanoseconds_per_tick),
            functions: functions.into_values().collect(),
            arcs: arcs.into_iter().map(|((caller, callee), time)| ArcTime { caller, callee, time }).collect(),
            ..Times::default()
        }
    }

    fn timeline_of(
        &self,
        namer: &mut Namer,
        times: &Times,
        calls: Vec<(Writer, replay::Call)>,
        clock: Clock,
    ) -> Timeline {
        let name = |(writer, call): (Writer, replay::Call)| {
            let since_start = |time: u64| clock.nanoseconds(time.saturating_sub(self.started).min(1 << 60) as i64);
            let (start, end) = (since_start(call.start), since_start(call.start.saturating_add(call.ticks)));
            let name = self.thread_names.get(&writer).map_or("", String::as_str);
            let thread = namer.thread(times.process, Some(writer.tid.cast_unsigned()), name);
            Some(TimedCall {
                thread,
                function: self.function(namer, call.number)?,
                start_nanoseconds: start,
                nanoseconds: end - start,
            })
        };
        let mut calls: Vec<_> = calls.into_iter().filter_map(name).collect();
        calls.sort_unstable_by_key(|call| (call.thread, call.start_nanoseconds, std::cmp::Reverse(call.nanoseconds)));
        let all: u64 = times.functions.iter().filter_map(|row| Some(row.durations.as_ref()?.calls())).sum();
        Timeline { left_out: all.saturating_sub(calls.len() as u64), calls }
    }

    fn note_name(&mut self, stopped: Stopped) {
        let name = Tracee(stopped.tid).status().field("Name").map(String::from);
        self.thread_names.extend(name.map(|name| (Writer { image: stopped.image, tid: stopped.tid }, name)));
    }
}

impl Extension for TimedCalls {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some("--trace-calls")
    }

    fn reserve(&mut self, offset: u32, _: Request) -> u32 {
        let stream = Stream::new(offset + PAGE as u32, RING_CHUNKS);
        (self.layout, self.drain) = ((stream, offset), Some(Drain::new(stream, Book::new(Clock::calibrate()))));
        self.started = clock::now();
        PAGE as u32 + stream.size()
    }

    fn probes(&mut self, binary: &Arc<Binary>, selected: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        let code = binary.code_ranges();
        let (first, end) = (code.iter().map(|range| range.start).min(), code.iter().map(|range| range.end).max());
        let Some((first, end)) = first.zip(end).filter(|_| selected) else { return Ok(None) };
        let start = self.modules.last().map_or(0, |(numbers, ..)| numbers.end);
        let Some(size) = u32::try_from(end - first).ok().filter(|&size| size <= CallEvent::NUMBERS - start) else {
            return Err("--trace-calls can time 500 MB of code at most; leave some modules out with --skip".into());
        };
        self.modules.push((start..start + size, first, binary.clone()));
        let only = (!self.only.is_empty()).then(|| {
            let (patterns, mut entries): (Vec<_>, Vec<_>) = self.only.matching_functions(binary).into_iter().unzip();
            self.matched.extend(patterns);
            entries.sort_unstable();
            entries
        });
        let (stream, floor) = self.layout;
        Ok(Some(Arc::new(CallClock { stream, floor, numbering: u64::from(start).wrapping_sub(first), only })))
    }

    fn image_started(&mut self, image: ImageId, _: i32, forked_from: Option<ImageId>, _: bool) {
        let (Some(parent), Some(drain)) = (forked_from, &mut self.drain) else { return };
        self.began_in_calls.insert(image);
        drain.sink(|book| book.given_up.extend(book.given_up.contains(&parent).then_some(image)));
    }

    fn joined(&mut self, image: ImageId) {
        self.began_in_calls.insert(image);
    }

    fn stepped_back(&mut self, image: ImageId) {
        if let Some(drain) = &mut self.drain {
            drain.flushed(|book| book.give_up(image, clock::now()));
        }
    }

    fn thread_started(&mut self, stopped: Stopped, slab: &Arc<MmapRaw>) {
        self.note_name(stopped);
        self.drain.iter_mut().for_each(|drain| drain.thread_started(stopped, slab));
    }

    fn thread_ended(&mut self, stopped: Stopped, registers: Option<&Registers>) {
        let now = clock::now();
        registers.inspect(|_| self.note_name(stopped));
        self.drain
            .iter_mut()
            .for_each(|drain| drain.thread_ended(stopped, |book, writer| book.end_thread(writer, now)));
    }

    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, _: &Registers) {
        if let Some(drain) = self.drain.as_mut()
            && drain.serve(stopped, frame)
        {
            drain.sink(|book| book.note_waking(Writer { image: stopped.image, tid: stopped.tid }, clock::now()));
        }
    }

    fn reset(&mut self) {
        self.drain.iter_mut().for_each(|drain| drain.flushed(|book| book.restart(clock::now())));
        self.started = clock::now();
    }

    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let Some(book) = self.drain.as_mut().map(|drain| drain.flushed(|book| book.closed(clock::now()))) else {
            return;
        };
        let mut calls_of: FxHashMap<ImageId, Vec<_>> = FxHashMap::default();
        book.timeline.calls.into_iter().for_each(|call| calls_of.entry(call.0.image).or_default().push(call));
        let mut unmatched = 0;
        for (image, sums) in book.sums {
            let Some(process) = process_of(image) else { continue };
            unmatched += if self.began_in_calls.contains(&image) { 0 } else { sums.unmatched };
            let mut times = self.times_of(namer, process, sums, book.clock);
            times.timeline =
                Some(self.timeline_of(namer, &times, calls_of.remove(&image).unwrap_or_default(), book.clock));
            namer.profile_mut().times.push(times);
        }
        for process in book.given_up.into_iter().filter_map(process_of) {
            let profile = namer.profile_mut();
            profile.notes.push(Note::CallsEndEarly { process: profile[process].name.clone() });
        }
        let notes = &mut namer.profile_mut().notes;
        if unmatched > 0 {
            notes.push(Note::CallsOnOtherStack { calls: unmatched });
        }
        if book.is_damaged {
            notes.push(Note::CallsOverwritten);
        }
        let unused = self.only.texts().iter().enumerate().filter(|(index, _)| !self.matched.contains(index));
        notes.extend(unused.map(|(_, text)| Note::NoFunctionToTime { pattern: text.clone() }));
    }
}

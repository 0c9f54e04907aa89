//! The Firefox Profiler's processed format. Samples that have no times of their own are laid end to end.

use crate::whole_weights::Ticker;
use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::timeline::{resolution, run_length};
use tallyprof_profile::{Interval, Profile, Sample, StackId, ThreadState, Unit};

const MAX_WEIGHT: f64 = i32::MAX as f64;
/// A long wait is written as many samples, so that any part of it can be selected: at most so many for the length of
/// the run, and so many for all threads.
const PIECES_OF_A_THREAD: f64 = 1e4;
const PIECES_OF_ALL: f64 = 2e6;

pub fn write(profile: &Profile, measure: &Measure, out: &mut dyn Write) -> io::Result<()> {
    let mut ticker = Ticker::in_samples(measure);
    if measure.unit != Unit::Seconds || measure.whole.weight * ticker.rate > MAX_WEIGHT {
        ticker = Ticker::finest(profile, measure, MAX_WEIGHT).0;
    }
    let tick_milliseconds = if measure.unit == Unit::Seconds { 1e3 / ticker.rate } else { 1.0 };
    let started = profile.runs.iter().filter_map(|run| run.started).min().unwrap_or(0);
    let mut output = fx::Profile::new(
        &profile.runs.first().and_then(|run| run.command.first().cloned()).unwrap_or("tallyprof".into()),
        fx::ReferenceTimestamp::from_millis_since_unix_epoch(started as f64 * 1e3),
        fx::SamplingInterval::from_nanos((tick_milliseconds * 1e6).round().max(1.0) as u64),
    );
    output.set_symbolicated(true);
    let own = output.add_category("Program", fx::CategoryColor::Yellow);
    let system = output.add_category("System", fx::CategoryColor::Blue);
    let kernel = output.add_category("Kernel", fx::CategoryColor::Orange);
    let categories = profile.functions.iter().zip(system_functions(profile)).map(|(function, is_system)| {
        let in_kernel = function.module.is_some_and(|module| profile[module].is_kernel());
        if in_kernel {
            kernel
        } else if is_system {
            system
        } else {
            own
        }
    });
    let mut writer = Writer { profile, categories: categories.collect(), output, stacks: FxHashMap::default() };

    let at = |seconds: f64| fx::Timestamp::from_nanos_since_reference((seconds * 1e9).round() as u64);
    let length = run_length(profile).ok();
    let (is_timed, pieces) = (length.is_some(), PIECES_OF_A_THREAD.min(PIECES_OF_ALL / profile.threads.len() as f64));
    let piece_seconds = length.map_or(f64::INFINITY, |length| (length / pieces).max(resolution(profile)));
    let mut samples: Vec<&Sample> = profile.samples().iter().collect();
    samples.sort_by_key(|sample| (sample.thread, sample.slice.filter(|_| is_timed), sample.stack));
    let mut processes = FxHashMap::default();
    for samples in samples.chunk_by(|a, b| a.thread == b.thread) {
        let (thread, output) = (&profile[samples[0].thread], &mut writer.output);
        let process = &profile[thread.process];
        let process_handle = *processes
            .entry(thread.process)
            .or_insert_with(|| output.add_process(&process.name, process.pid.unwrap_or(0), at(0.0)));
        let handle = output.add_thread(process_handle, thread.tid.unwrap_or(0), at(0.0), thread.tid == process.pid);
        output.set_thread_name(handle, &thread.name);
        writer.stacks.clear();
        let (mut pieces, mut now) = (Vec::new(), 0.0);
        for &sample in samples {
            let ticks = ticker.ticks(sample.weight).min(i32::MAX.into()) as i32;
            let in_turn = Interval { from: now, to: now + f64::from(ticks) * tick_milliseconds / 1e3 };
            let interval = profile.span_of(sample).filter(|_| is_timed).unwrap_or(in_turn);
            pieces.extend(in_pieces(sample, interval, ticks, piece_seconds));
            now = f64::max(now, interval.to);
        }
        pieces.sort_by(|a, b| a.from.total_cmp(&b.from));
        for &Piece { sample, from, ticks } in &pieces {
            let is_on_processor = !matches!(sample.state, Some(ThreadState::Runnable | ThreadState::Blocked));
            let milliseconds = if is_on_processor { f64::from(ticks) * tick_milliseconds } else { 0.0 };
            let stack = writer.stack(handle, sample.stack);
            writer.output.add_sample(handle, at(from), stack, fx::CpuDelta::from_millis(milliseconds), ticks);
        }
        writer.output.set_thread_start_time(handle, at(pieces.first().map_or(now, |piece| piece.from)));
        writer.output.set_thread_end_time(handle, at(now));
    }
    Ok(serde_json::to_writer(out, &writer.output)?)
}

/// What the file has as one sample.
struct Piece<'a> {
    sample: &'a Sample,
    /// In seconds.
    from: f64,
    ticks: i32,
}

/// Spreads `ticks` evenly over `interval`, in pieces of about `seconds`.
fn in_pieces(sample: &Sample, interval: Interval, ticks: i32, seconds: f64) -> impl Iterator<Item = Piece<'_>> {
    let most = (f64::from(ticks) / (interval.seconds() / seconds).round().max(1.0)).ceil().max(1.0) as i32;
    (0..ticks).step_by(most as usize).map(move |before| {
        let from = interval.from + interval.seconds() * f64::from(before) / f64::from(ticks);
        Piece { sample, from, ticks: most.min(ticks - before) }
    })
}

struct Writer<'a> {
    profile: &'a Profile,
    categories: Vec<fx::CategoryHandle>,
    output: fx::Profile,
    /// Those of the current thread.
    stacks: FxHashMap<StackId, fx::StackHandle>,
}

impl Writer<'_> {
    fn stack(&mut self, thread: fx::ThreadHandle, stack: StackId) -> Option<fx::StackHandle> {
        let profile = self.profile;
        let upwards = std::iter::successors(Some(stack), |&stack| profile[stack].caller);
        let unseen: Vec<StackId> = upwards.take_while(|stack| !self.stacks.contains_key(stack)).collect();
        for &stack in unseen.iter().rev() {
            let function = profile[profile[stack].frame].function;
            let frame = fx::FrameInfo {
                frame: fx::Frame::Label(self.output.intern_string(&profile[function].name)),
                category_pair: self.categories[function.index()].into(),
                flags: fx::FrameFlags::empty(),
            };
            let frame = self.output.intern_frame(thread, frame);
            let parent = profile[stack].caller.map(|caller| self.stacks[&caller]);
            self.stacks.insert(stack, self.output.intern_stack(thread, parent, frame));
        }
        self.stacks.get(&stack).copied()
    }
}

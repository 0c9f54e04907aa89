//! The Firefox Profiler's processed format. Samples have no times of their own, so they are laid end to end.

use crate::whole_weights::Ticker;
use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::system::system_functions;
use tallyprof_profile::{Profile, Sample, StackId, Unit};

const MAX_WEIGHT: f64 = i32::MAX as f64;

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
    let categories = system_functions(profile).into_iter().map(|is_system| if is_system { system } else { own });
    let mut writer = Writer { profile, categories: categories.collect(), output, stacks: FxHashMap::default() };

    let at = fx::Timestamp::from_millis_since_reference;
    let mut samples: Vec<&Sample> = profile.samples().iter().collect();
    samples.sort_by_key(|sample| (sample.thread, sample.stack));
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
        let mut now = 0.0;
        for sample in samples {
            let ticks = ticker.ticks(sample.weight).min(i32::MAX.into()) as i32;
            if ticks > 0 {
                let stack = writer.stack(handle, sample.stack);
                let milliseconds = f64::from(ticks) * tick_milliseconds;
                writer.output.add_sample(handle, at(now), stack, fx::CpuDelta::from_millis(milliseconds), ticks);
                now += milliseconds;
            }
        }
        writer.output.set_thread_end_time(handle, at(now));
    }
    Ok(serde_json::to_writer(out, &writer.output)?)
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

//! The samples with their times, from which the page draws its timeline and works out the figures of any span.

use super::Html;
use crate::groups::{process_label, task_label};
use crate::notes::sentence;
use crate::timeline::{Way, listed};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use tallyprof_analysis::measure::Amount;
use tallyprof_analysis::states::idle_threads;
use tallyprof_analysis::system::system_functions;
use tallyprof_analysis::timeline::{Paths, coarseness, resolution, stretches};
use tallyprof_analysis::walk::{self, stack_ids};
use tallyprof_profile::{FrameId, Interval, Profile, Sample, ThreadState, Unit};

const MOST_STRETCHES: usize = 200;

/// `PackedSamples` in `types.ts`: columns, which compress far better than rows.
#[derive(Default, Serialize)]
struct Samples {
    stack: Vec<usize>,
    thread: Vec<usize>,
    /// In microseconds, from the start of the one before.
    start: Vec<i64>,
    length: Vec<i64>,
    weight: Vec<f64>,
    count: Vec<u64>,
    /// In thousandths of the weight.
    doubt: Vec<u32>,
    /// Twice the state, and 1 more in the kernel.
    kind: Vec<u8>,
}

impl Html<'_> {
    /// `timed` is the page's profile with the times of its samples, which lie in `span`, and with its idle threads.
    pub fn add_timeline(&mut self, mut timed: Profile, span: Interval) {
        let totals = walk::total_amounts(&timed);
        let stacks = totals.iter().filter(|total| **total != Amount::default()).count();
        if stacks == 0 {
            return;
        }
        if stacks > self.limits.timed_rows {
            return self.leave_out("The timeline is left out, as it has too many stacks; --all keeps it.".into());
        }
        let (paths, is_system, idle) = (Paths::new(&timed), system_functions(&timed), idle_threads(&timed));
        let found = stretches(&timed, &paths, span);
        let (found, _) = listed(found.iter().filter(|stretch| !idle.contains(&stretch.thread)), &paths, MOST_STRETCHES);
        let stretches = found.iter().map(|stretch| {
            let (way, Interval { from, to }) = (Way::of(stretch, &paths, &is_system), stretch.interval);
            json!({"from": from, "to": to, "thread": stretch.thread, "fn": way.function, "label": way.label(&timed)})
        });
        let stretches: Value = stretches.collect();

        let recorded_resolution = resolution(&timed);
        let mut without_times = timed.clone();
        without_times.forget_slices();
        timed.bound_slices(without_times.samples().len().saturating_add(self.limits.timed_rows));
        if resolution(&timed) > recorded_resolution {
            self.leave_out("The timeline's times are coarser than the profile's; --all keeps them.".into());
        }
        let in_sums: BTreeSet<_> = self.profile.samples().iter().map(|sample| sample.thread).collect();
        let threads = timed.threads.iter().enumerate().map(|(at, thread)| {
            json!({"label": task_label(&thread.name, thread.tid), "process": thread.process,
                   "processLabel": process_label(&timed, thread.process),
                   "isLeftOut": !in_sums.contains(&tallyprof_profile::ThreadId::from_index(at))})
        });
        let (frames, stacks, numbers) = self.sampled_stacks(&timed, &totals);
        let chunk = json!({
            "from": span.from, "to": span.to, "resolution": resolution(&timed),
            "note": coarseness(&timed).as_ref().map(sentence), "unit": timed.unit().name(),
            "threads": threads.collect::<Value>(), "stretches": stretches, "frames": frames, "stacks": stacks,
        });
        self.document.add("timeline", &chunk);
        self.document.add("samples", &columns(&timed, span, &numbers));
    }

    /// The frames and stacks that have samples, and the new number of each stack.
    fn sampled_stacks(&self, profile: &Profile, totals: &[Amount]) -> (Vec<Value>, Vec<[usize; 2]>, Vec<usize>) {
        let (mut frames, mut stacks, mut numbers) = (Vec::new(), Vec::new(), vec![0; profile.stacks.len()]);
        let mut frame_numbers: HashMap<FrameId, usize> = HashMap::new();
        for id in stack_ids(profile).filter(|id| totals[id.index()] != Amount::default()) {
            let stack = profile[id];
            let frame = *frame_numbers.entry(stack.frame).or_insert_with(|| {
                let frame = profile[stack.frame];
                let address = frame.address.map(|address| format!("{address:x}"));
                frames.push(json!([frame.function, frame.source.map(|source| self.files.place(source)), address]));
                frames.len() - 1
            });
            numbers[id.index()] = stacks.len();
            stacks.push([stack.caller.map_or(0, |caller| stacks.len() - numbers[caller.index()]), frame]);
        }
        (frames, stacks, numbers)
    }
}

fn columns(profile: &Profile, span: Interval, stack_numbers: &[usize]) -> Samples {
    let microseconds = |seconds: f64| (seconds.max(span.from).min(span.to) * 1e6).round() as i64;
    let has_weight = |sample: &&Sample| Amount::from(*sample) != Amount::default();
    let timed = profile.samples().iter().filter(has_weight).filter_map(|it| Some((it, profile.span_of(it)?)));
    let mut rows = Vec::from_iter(timed.map(|(sample, when)| (microseconds(when.from), microseconds(when.to), sample)));
    rows.sort_by_key(|&(from, _, sample)| (sample.thread, from));
    let (mut columns, mut before) = (Samples::default(), 0);
    for (from, to, sample) in rows {
        columns.stack.push(stack_numbers[sample.stack.index()]);
        columns.thread.push(sample.thread.index());
        columns.start.push(from - std::mem::replace(&mut before, from));
        columns.length.push(to - from);
        // Digits beyond nanoseconds are noise, and would not compress.
        let is_time = profile.unit() == Unit::Seconds;
        columns.weight.push(if is_time { (sample.weight * 1e9).round() / 1e9 } else { sample.weight });
        columns.count.push(sample.count);
        columns.doubt.push((sample.doubt * 1e3).round() as u32);
        columns.kind.push(2 * sample.state.unwrap_or(ThreadState::Running) as u8 + u8::from(sample.in_kernel));
    }
    columns
}

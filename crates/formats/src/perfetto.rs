//! The timeline of timed calls, or else of the samples, as the Trace Event JSON that Perfetto and Chrome open.

use serde_json::json;
use std::collections::BTreeSet;
use std::io::{self, Write};
use tallyprof_analysis::timeline::{PathId, Paths, resolution, steps_by_thread};
use tallyprof_profile::{Note, Profile, TimedCall, Timeline};

fn timelines(profile: &Profile) -> impl Iterator<Item = &Timeline> {
    profile.times.iter().filter_map(|times| times.timeline.as_ref())
}

pub fn has_timed_calls(profile: &Profile) -> bool {
    timelines(profile).next().is_some()
}

/// Says so if the timeline does not hold every call.
pub fn cap_note(profile: &Profile) -> Option<Note> {
    let kept: usize = timelines(profile).map(|timeline| timeline.calls.len()).sum();
    let left_out: u64 = timelines(profile).map(|timeline| timeline.left_out).sum();
    (left_out > 0).then_some(Note::TimelineCapped { kept: kept as u64, left_out })
}

/// A call for each time that a function stayed on a thread's stack from one sample to the next. Callers come first.
fn sampled_calls(profile: &Profile) -> Vec<TimedCall> {
    let (paths, mut calls) = (Paths::new(profile), Vec::<TimedCall>::new());
    let nanoseconds = |seconds: f64| (seconds * 1e9).round() as u64;
    // Samples are not evenly spaced to the last slice.
    let longest_gap = resolution(profile) / 2.0;
    for (thread, steps) in steps_by_thread(profile, &paths, |_| true) {
        let (mut open, mut now) = (Vec::<(PathId, usize)>::new(), 0.0);
        for step in steps {
            let innermost = open.last().map(|&(path, _)| path).filter(|_| step.interval.from - now <= longest_gap);
            let kept = paths.common(innermost, step.path);
            open.truncate(open.iter().rposition(|&(path, _)| Some(path) == kept).map_or(0, |at| at + 1));
            for path in paths.between(kept, step.path) {
                open.push((path, calls.len()));
                let start_nanoseconds = nanoseconds(step.interval.from);
                calls.push(TimedCall { thread, function: paths.function(path), start_nanoseconds, nanoseconds: 0 });
            }
            now = step.interval.to;
            for &(_, call) in &open {
                calls[call].nanoseconds = nanoseconds(now).saturating_sub(calls[call].start_nanoseconds);
            }
        }
    }
    calls
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let sampled = if has_timed_calls(profile) { Vec::new() } else { sampled_calls(profile) };
    let mut calls: Vec<&TimedCall> = timelines(profile).flat_map(|timeline| &timeline.calls).chain(&sampled).collect();
    // Viewers nest calls that start together in the order that they come.
    calls.sort_by_key(|call| (call.start_nanoseconds, std::cmp::Reverse(call.nanoseconds)));
    // Real ids repeat between runs and after `exec`, so they go into the names instead.
    let ids = |call: &TimedCall| (profile[call.thread].process.0 + 1, call.thread.0 + 1);
    let label = |name: &str, id: Option<u32>| id.map_or(name.to_owned(), |id| format!("{name} ({id})"));
    let threads: BTreeSet<_> = calls.iter().map(|call| (call.thread, ids(call))).collect();
    let names = threads.into_iter().flat_map(|(thread, (pid, tid))| {
        let (thread, process) = (&profile[thread], &profile[profile[thread].process]);
        [("process_name", label(&process.name, process.pid)), ("thread_name", label(&thread.name, thread.tid))]
            .map(|(kind, name)| json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}))
    });
    let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
    let slices = calls.iter().map(|call| {
        let ((pid, tid), name) = (ids(call), &profile[call.function].name);
        let (start, length) = (microseconds(call.start_nanoseconds), microseconds(call.nanoseconds));
        json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length})
    });
    let note = cap_note(profile).and(calls.last()).map(|last| {
        let ((pid, tid), name) = (ids(last), "the timeline is capped here");
        json!({"ph": "i", "s": "g", "name": name, "pid": pid, "tid": tid, "ts": microseconds(last.start_nanoseconds)})
    });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    for (index, event) in names.chain(slices).chain(note).enumerate() {
        write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n]}}")
}

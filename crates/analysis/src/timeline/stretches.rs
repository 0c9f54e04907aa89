//! Finds phases and stalls: the times in which a thread stayed under one call for longer than chance explains.

use super::{PathId, Paths, Step, resolution, steps_by_thread};
use crate::measure::Amount;
use crate::walk::frame_of;
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;
use tallyprof_profile::{Clock, Interval, Profile, Sample, ThreadId};

const FEWEST_SAMPLES: u64 = 8;
/// How often a thread whose samples came in random order may show a stretch of some path.
const CHANCE: f64 = 0.001;
/// A stretch gives way to those within it, if these cover this much of it
const COVERED_SHARE: f64 = 0.85;
/// and each is at least this much of it. A loop is then not shown as its thousand passes.
const LEAST_PART: f64 = 0.05;
/// On the CPU clock, a pause lasts at least these seconds, which is more than a turn of the scheduler's,
const SHORTEST_PAUSE: f64 = 0.02;
/// and this many times as long as any gap between
const PAUSE_FACTOR: f64 = 4.0;
/// this many samples on either side of it.
const NEIGHBOURS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub thread: ThreadId,
    pub interval: Interval,
    /// `None` for a pause on the CPU clock, in which the thread had no samples.
    pub path: Option<PathId>,
    /// The outermost part of `path` that began and ended at about the same times.
    pub outermost: Option<PathId>,
}

/// The longest first.
pub fn stretches(profile: &Profile, paths: &Paths, span: Interval) -> Vec<Stretch> {
    // A stack whose callers are not known would end every stretch that it falls into.
    let is_located = |sample: &Sample| {
        let function = &profile[frame_of(profile, sample.stack).function];
        !sample.cut && (profile[sample.stack].caller.is_some() || function.module.is_some())
    };
    let mut found = Vec::new();
    for (thread, steps) in steps_by_thread(profile, paths, is_located) {
        let mut search = Search::new(thread, &steps, paths);
        steps.iter().for_each(|step| search.take(step));
        search.close_down_to(None);
        found.extend(search.found);
    }
    if profile.clock() == Some(Clock::Cpu) {
        for (thread, steps) in steps_by_thread(profile, paths, |_| true) {
            found.extend(pauses(thread, &steps, SHORTEST_PAUSE.max(PAUSE_FACTOR * resolution(profile))));
        }
    }
    for stretch in &mut found {
        stretch.interval = stretch.interval.overlap(span).unwrap_or(stretch.interval);
    }
    found.sort_by(|a, b| b.interval.seconds().total_cmp(&a.interval.seconds()));
    found
}

/// Whether a run of this many samples is too long for chance, among `all` samples of which `share` are like them.
fn is_beyond_chance(samples: u64, share: f64, all: u64) -> bool {
    samples >= FEWEST_SAMPLES && all as f64 * share.powf(samples as f64) < CHANCE
}

fn pauses(thread: ThreadId, steps: &[Step], shortest: f64) -> Vec<Stretch> {
    let gap = |pair: &[Step]| Interval { from: pair[0].interval.to, to: pair[1].interval.from };
    let gaps: Vec<Interval> = steps.windows(2).map(gap).collect();
    let is_pause = |&at: &usize| {
        let mut around = (at.saturating_sub(NEIGHBOURS)..gaps.len().min(at + NEIGHBOURS)).filter(|&other| other != at);
        gaps[at].seconds() >= shortest
            && gaps.len() > NEIGHBOURS
            && around.all(|other| PAUSE_FACTOR * gaps[other].seconds() <= gaps[at].seconds())
    };
    let pause = |at: usize| Stretch { thread, interval: gaps[at], path: None, outermost: None };
    (0..gaps.len()).filter(is_pause).map(pause).collect()
}

/// A stretch that has not ended.
struct Open {
    path: PathId,
    from: f64,
    /// All of the thread's time before it.
    before: Amount,
    /// The outermost stretches within it.
    parts: Vec<Part>,
}

#[derive(Clone, Copy)]
struct Part {
    weight: f64,
    /// Its place among those found, unless it gave way to several.
    found: Option<usize>,
}

struct Search<'a> {
    thread: ThreadId,
    paths: &'a Paths,
    /// The thread's weight on each path and below it.
    totals: FxHashMap<PathId, f64>,
    whole: Amount,
    /// Outermost first.
    open: Vec<Open>,
    so_far: Amount,
    now: f64,
    found: Vec<Stretch>,
}

impl<'a> Search<'a> {
    fn new(thread: ThreadId, steps: &[Step], paths: &'a Paths) -> Self {
        let (mut totals, mut whole) = (FxHashMap::<PathId, f64>::default(), Amount::default());
        for step in steps {
            whole += step.amount;
            step.path.into_iter().for_each(|path| *totals.entry(path).or_default() += step.amount.weight);
        }
        // Callees have the higher numbers, so each is complete before it is added to its caller.
        let mut pending: BinaryHeap<PathId> = totals.keys().copied().collect();
        while let Some(path) = pending.pop() {
            let Some(caller) = paths.caller(path) else { continue };
            pending.extend((!totals.contains_key(&caller)).then_some(caller));
            *totals.entry(caller).or_default() += totals[&path];
        }
        Self { thread, paths, totals, whole, open: Vec::new(), so_far: Amount::default(), now: 0.0, found: Vec::new() }
    }

    fn take(&mut self, step: &Step) {
        let kept = self.paths.common(self.open.last().map(|open| open.path), step.path);
        self.close_down_to(kept);
        let open = |path| Open { path, from: step.interval.from, before: self.so_far, parts: Vec::new() };
        self.open.extend(self.paths.between(kept, step.path).into_iter().map(open));
        self.so_far += step.amount;
        self.now = step.interval.to;
    }

    /// Gives the place of the stretch that stands for this one, if a single one does.
    fn add(&mut self, path: PathId, interval: Interval, weight: f64, parts: &[Part]) -> Option<usize> {
        if parts.iter().map(|part| part.weight).sum::<f64>() < COVERED_SHARE * weight {
            self.found.push(Stretch { thread: self.thread, interval, path: Some(path), outermost: Some(path) });
            return Some(self.found.len() - 1);
        }
        let &[Part { found: Some(only), .. }] = parts else { return None };
        self.found[only].outermost = Some(path);
        Some(only)
    }

    fn close_down_to(&mut self, kept: Option<PathId>) {
        while let Some(Open { path, from, before, mut parts }) = self.open.pop_if(|open| Some(open.path) != kept) {
            let amount = Amount {
                weight: self.so_far.weight - before.weight,
                samples: self.so_far.samples - before.samples,
                doubt: self.so_far.doubt - before.doubt,
            };
            // The stretch itself must not make its path look common. One sample stands in for the rarest.
            let (elsewhere, rest) = (self.totals[&path] - amount.weight, self.whole.weight - amount.weight);
            let one_sample = self.whole.weight / self.whole.samples.max(1) as f64;
            let share = (elsewhere + one_sample) / (rest + 2.0 * one_sample);
            if is_beyond_chance(amount.samples, share, self.whole.samples) {
                parts.retain(|part| part.weight >= LEAST_PART * amount.weight);
                let found = self.add(path, Interval { from, to: self.now }, amount.weight, &parts);
                parts = vec![Part { weight: amount.weight, found }];
            }
            if let Some(outer) = self.open.last_mut() {
                outer.parts.append(&mut parts);
            }
        }
    }
}

//! Each thread's samples, one after another.

use super::{PathId, Paths};
use crate::measure::Amount;
use std::collections::BTreeMap;
use tallyprof_profile::{Interval, Profile, Sample, ThreadId};

/// A time in which all of a thread's samples begin with one path.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub interval: Interval,
    /// `None` where they have nothing in common.
    pub path: Option<PathId>,
    pub amount: Amount,
}

/// In order, and without overlap. Samples in the same slices have no order among them, so they make one step.
pub fn steps_by_thread(
    profile: &Profile,
    paths: &Paths,
    is_wanted: impl Fn(&Sample) -> bool,
) -> BTreeMap<ThreadId, Vec<Step>> {
    let mut threads: BTreeMap<ThreadId, Vec<Step>> = BTreeMap::new();
    for sample in profile.samples().iter().filter(|sample| is_wanted(sample)) {
        let Some(interval) = profile.span_of(sample) else { continue };
        let step = Step { interval, path: Some(paths.of(sample.stack)), amount: sample.into() };
        threads.entry(sample.thread).or_default().push(step);
    }
    let middle = |step: &Step| step.interval.from.midpoint(step.interval.to);
    for steps in threads.values_mut() {
        steps.sort_by(|a, b| middle(a).total_cmp(&middle(b)).then(a.interval.from.total_cmp(&b.interval.from)));
        steps.dedup_by(|next, kept| {
            let is_same = next.interval == kept.interval;
            if is_same {
                kept.path = paths.common(kept.path, next.path);
                kept.amount += next.amount;
            }
            is_same
        });
        let middles: Vec<f64> = steps.iter().map(middle).collect();
        for next in 1..steps.len() {
            let (end, start) = (steps[next - 1].interval.to, steps[next].interval.from);
            if end > start {
                let border = end.midpoint(start).max(middles[next - 1]).min(middles[next]);
                steps[next - 1].interval.to = border.min(end);
                steps[next].interval.from = border.max(start);
            }
        }
    }
    threads
}

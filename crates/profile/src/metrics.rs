//! What stacks weigh. Time, bytes and any other metric stand side by side, each with its own samples.

use crate::references::references;
use crate::section::{Cut, Section, Tasks};
use crate::validate::{is_weight, require, summable};
use crate::{Interval, Invalid, Note, Profile, StackId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// What time is called where an input has no other name for it.
pub const TIME: &str = "time";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// No two of a profile have the same.
    pub name: String,
    pub unit: Unit,
    pub basis: WeightBasis,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    #[default]
    Seconds,
    /// Whatever the input counted, as with folded stacks.
    Weight,
    /// Of a clock whose rate is not known, so that they cannot be turned into seconds.
    Ticks,
    Bytes,
    Allocations,
    /// Of the kind that the metric's name says, such as cycles or cache misses.
    Events,
}

/// How a time or another weight was found, from the most exact way to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WeightBasis {
    Counted,
    /// A clock was read at every entry and exit.
    #[default]
    Timed,
    Sampled,
    /// Shared out by call counts, as if every call of a function cost the same.
    Estimated,
}

/// All the samples of one thread on one stack, in some slices of time or in the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub stack: StackId,
    pub thread: ThreadId,
    /// How many samples stand behind the weight, which says how certain it is; 0 where that is not known.
    pub count: u64,
    pub weight: f64,
    /// The thread was in the kernel: in a system call or a page fault, or waiting.
    pub in_kernel: bool,
    /// The outermost frames are missing.
    pub cut: bool,
    /// When they were taken, in steps of [`Run::slice_nanoseconds`](crate::Run::slice_nanoseconds) from its start.
    #[serde(default)]
    pub slice: Option<u32>,
    /// The weight is spread evenly over `slice` and this many after it, so that a long wait is one row.
    #[serde(default)]
    pub more_slices: u32,
    /// `None` where the input does not say. On the CPU clock that is a running thread.
    #[serde(default)]
    pub state: Option<ThreadState>,
    /// By how much counting may have bent the weight either way, as a part of it.
    #[serde(default)]
    pub doubt: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    /// On a processor, but only to wait for other threads, as at an OpenMP barrier.
    Spinning,
    /// Queued for a processor.
    Runnable,
    Blocked,
}

impl ThreadState {
    pub const ALL: [Self; 4] = [Self::Running, Self::Spinning, Self::Runnable, Self::Blocked];

    /// As tables, JSON and the exports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Spinning => "spinning",
            Self::Runnable => "runnable",
            Self::Blocked => "blocked",
        }
    }
}

references! {
    Metric { samples }
    Sample { stack, thread }
}

impl Unit {
    /// As JSON and the exports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Weight => "weight",
            Self::Ticks => "ticks",
            Self::Bytes => "bytes",
            Self::Allocations => "allocations",
            Self::Events => "events",
        }
    }

    /// Whether the weights are the heap's, which are counted rather than sampled.
    pub fn is_of_heap(self) -> bool {
        matches!(self, Self::Bytes | Self::Allocations)
    }
}

impl Sample {
    /// The weight that is in doubt.
    pub fn doubted(&self) -> f64 {
        self.weight * f64::from(self.doubt)
    }

    fn absorb(&mut self, other: &Self) {
        let weight = self.weight + other.weight;
        if self.doubt != other.doubt && weight > 0.0 {
            self.doubt = ((self.doubted() + other.doubted()) / weight) as f32;
        }
        (self.count, self.weight) = (self.count + other.count, weight);
    }
}

impl Metric {
    /// Sampled time, or whatever else an input sampled.
    pub fn sampled(unit: Unit, samples: Vec<Sample>) -> Self {
        let name = if matches!(unit, Unit::Seconds | Unit::Ticks) { TIME } else { unit.name() };
        Self { name: name.into(), unit, basis: WeightBasis::Sampled, samples }
    }

    /// Adds up the samples that differ in nothing but their amounts.
    pub fn combine_samples(&mut self) {
        let mut row_of = FxHashMap::default();
        for sample in std::mem::take(&mut self.samples) {
            let Sample { stack, thread, count: _, weight: _, in_kernel, cut, slice, more_slices, state, doubt: _ } =
                sample;
            let key = (stack, thread, in_kernel, cut, slice, more_slices, state);
            let row = *row_of.entry(key).or_insert(self.samples.len());
            match self.samples.get_mut(row) {
                Some(sum) => sum.absorb(&sample),
                None => self.samples.push(sample),
            }
        }
    }
}

impl Profile {
    /// The metric that views show; `None` where the input has no stacks, or nothing was sampled on purpose.
    pub fn metric(&self) -> Option<&Metric> {
        self.metrics.first()
    }

    /// Those of [`Self::metric`].
    pub fn samples(&self) -> &[Sample] {
        self.metric().map_or(&[], |metric| &metric.samples)
    }

    /// That of [`Self::metric`], or else seconds.
    pub fn unit(&self) -> Unit {
        self.metric().map(|metric| metric.unit).unwrap_or_default()
    }

    /// The name and unit of what views show, whether stacks or times hold it.
    pub fn shown_measure(&self) -> Option<(&str, Unit)> {
        let of_times = || self.times.first().map(|times| (times.name(), times.unit));
        self.metric().map(|metric| (metric.name.as_str(), metric.unit)).or_else(of_times)
    }

    /// Whether both show the same thing. Tools have different names for the time of one clock.
    pub fn measures_as(&self, other: &Self) -> bool {
        let Some(((name, unit), (other_name, other_unit))) = self.shown_measure().zip(other.shown_measure()) else {
            return true;
        };
        let is_time = |profile: &Self, name| name == TIME || profile.clock().is_some();
        let are_times = unit == Unit::Seconds && is_time(self, name) && is_time(other, other_name);
        unit == other_unit && (name == other_name || are_times || unit == Unit::Weight)
    }

    /// Whether any run comes from another tool's file.
    pub fn is_imported(&self) -> bool {
        self.runs.iter().any(|run| run.origin != crate::Origin::Recorded)
    }

    /// Makes `metric` the one that views show. The others stay, but for one of the same name.
    pub fn show(&mut self, metric: Metric) {
        self.metrics.retain(|other| other.name != metric.name);
        self.metrics.insert(0, metric);
    }
}

impl Section for Vec<Metric> {
    const NAME: &'static str = "metrics";

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        let has_slices = |thread: ThreadId| profile[profile[profile[thread].process].run].slice_nanoseconds > Some(0);
        let mut names = rustc_hash::FxHashSet::default();
        for Metric { name, samples, .. } in self {
            require(names.insert(name), "two metrics have the same name")?;
            require(samples.iter().all(|sample| is_weight(sample.weight)), "a sample's weight is out of range")?;
            require(summable(samples.iter().map(|sample| sample.count)), "there are too many samples to add up")?;
            let are_placed = samples.iter().all(|sample| sample.slice.is_none() || has_slices(sample.thread));
            require(are_placed, "a sample is in a slice of time of unknown length")?;
        }
        profile.check_sampled_frames()
    }

    /// [`Merger`](crate::Merger) has made sure that namesakes have the same unit.
    fn merge(&mut self, other: Self) {
        for metric in other {
            match self.iter_mut().find(|own| own.name == metric.name) {
                Some(own) => {
                    own.basis = own.basis.max(metric.basis);
                    own.samples.extend(metric.samples);
                }
                None => self.push(metric),
            }
        }
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        self.iter_mut().for_each(|metric| metric.samples.retain(|sample| tasks.has_thread(sample.thread)));
        None
    }

    fn cut_to(profile: &mut Profile, span: Interval) -> Cut {
        profile.cut_samples_to(span);
        Cut::Done
    }

    fn thin(profile: &mut Profile) -> Option<Note> {
        let most_samples = profile.metrics.iter().map(|metric| metric.samples.len()).max()? / 2;
        if profile.bound_slices(most_samples) {
            return Some(Note::Thinned(crate::Thinning::Slices));
        }
        profile.halve_stacks()
    }
}

//! Allocation sites, and the heap's figures as the weights of stacks.

use crate::walk;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use tallyprof_profile::{
    Blocks, Heap, HeapStack, Metric, Note, Profile, Sample, SourceLine, StackId, Thread, ThreadId, Unit, WeightBasis,
};

/// A figure that each allocating stack has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapMetric {
    Allocations,
    Bytes,
    Peak,
    AtExit,
    Leaked,
    ShortLived,
}

impl HeapMetric {
    /// As `--metric` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocations => "allocations",
            Self::Bytes => "bytes",
            Self::Peak => "peak",
            Self::AtExit => "at-exit",
            Self::Leaked => "leaked",
            Self::ShortLived => "short-lived",
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unmeasured {
    #[error("this profile has no allocations; record them with `tallyprof record --heap -- PROGRAM`")]
    NotRecorded,
    #[error(
        "no allocator was followed, so the heap is unknown; record a build with symbols, or name the allocator's \
         functions with `record --heap --allocator`"
    )]
    NoAllocator,
    #[error("leaks are unknown, because {0}; `--metric at-exit` shows all that was still live")]
    NotScanned(String),
}

/// The sum of some stacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub allocated: Blocks,
    /// At the highest peak of any process.
    pub at_peak: Blocks,
    pub at_exit: Blocks,
    /// As far as they are known.
    pub leaked: Blocks,
    /// The part of `at_exit` that may or may not be leaked.
    pub unscanned: Blocks,
    /// Allocations may have been missed, so these are lower bounds.
    pub is_partial: bool,
    pub short_lived: u64,
    pub smallest: Option<u64>,
    pub largest: Option<u64>,
    /// As [`HeapStack::sizes`].
    pub sizes: std::collections::BTreeMap<u8, u64>,
}

impl Figures {
    fn add(&mut self, row: &HeapStack, heap: &Heap, is_highest: bool) {
        self.is_partial |= heap.is_partial;
        self.allocated += row.allocated;
        self.at_peak += if is_highest { row.at_peak } else { Blocks::default() };
        self.at_exit += row.at_exit;
        if heap.unscanned.is_some() {
            self.unscanned += row.at_exit
        } else {
            self.leaked += row.leaked
        }
        self.short_lived += row.short_lived;
        self.smallest = Some(self.smallest.map_or(row.smallest, |known| known.min(row.smallest)));
        self.largest = self.largest.max(Some(row.largest));
        row.sizes.iter().for_each(|&(class, count)| *self.sizes.entry(class).or_default() += count);
    }

    pub fn known_leaks(&self) -> Option<Blocks> {
        (self.unscanned.count == 0 && !self.is_partial).then_some(self.leaked)
    }

    pub fn reachable(&self) -> Option<Blocks> {
        let Blocks { count, bytes } = self.known_leaks()?;
        Some(Blocks { count: self.at_exit.count - count, bytes: self.at_exit.bytes - bytes })
    }

    pub fn get(&self, metric: HeapMetric) -> u64 {
        match metric {
            HeapMetric::Allocations => self.allocated.count,
            HeapMetric::Bytes => self.allocated.bytes,
            HeapMetric::Peak => self.at_peak.bytes,
            HeapMetric::AtExit => self.at_exit.bytes,
            HeapMetric::Leaked => self.leaked.bytes,
            HeapMetric::ShortLived => self.short_lived,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Function,
    Line,
    Stack,
}

#[derive(Clone, Debug)]
pub struct Site {
    /// Of those that it sums, the one with the most of the metric.
    pub stack: StackId,
    pub figures: Figures,
}

/// The processes whose heaps are known.
pub struct Heaps<'a> {
    profile: &'a Profile,
    pub measured: Vec<&'a Heap>,
    /// Processes peak at different times, so their peaks are not summed.
    pub highest: &'a Heap,
    pub total: Figures,
}

impl<'a> Heaps<'a> {
    pub fn new(profile: &'a Profile) -> Result<Self, Unmeasured> {
        let measured: Vec<&Heap> = profile.heaps.iter().filter(|heap| heap.is_measured()).collect();
        let lack = if profile.heaps.is_empty() { Unmeasured::NotRecorded } else { Unmeasured::NoAllocator };
        let highest = measured.iter().copied().min_by_key(|heap| Reverse(heap.peak_bytes())).ok_or(lack)?;
        let mut heaps = Self { profile, measured, highest, total: Figures::default() };
        let mut total = Figures::default();
        heaps.rows().for_each(|(row, heap, is_highest)| total.add(row, heap, is_highest));
        total.is_partial =
            profile.heaps.iter().any(|heap| heap.is_partial) || profile.runs.iter().any(|run| run.partial);
        heaps.total = total;
        Ok(heaps)
    }

    fn rows(&self) -> impl Iterator<Item = (&'a HeapStack, &'a Heap, bool)> {
        let highest = self.highest;
        self.measured
            .iter()
            .flat_map(move |&heap| heap.stacks.iter().map(move |row| (row, heap, std::ptr::eq(heap, highest))))
    }

    /// The largest first.
    pub fn sites(&self, grouping: Grouping, metric: HeapMetric) -> Vec<Site> {
        let mut sites: FxHashMap<(usize, Option<SourceLine>), (Site, u64)> = FxHashMap::default();
        for (row, heap, is_highest) in self.rows() {
            let frame = walk::frame_of(self.profile, row.stack);
            let key = match grouping {
                Grouping::Function => (frame.function.index(), None),
                Grouping::Line => (frame.function.index(), frame.source),
                Grouping::Stack => (row.stack.index(), None),
            };
            let (site, most) = sites.entry(key).or_insert((Site { stack: row.stack, figures: Figures::default() }, 0));
            let before = site.figures.get(metric);
            site.figures.add(row, heap, is_highest);
            if site.figures.get(metric) - before > *most {
                (site.stack, *most) = (row.stack, site.figures.get(metric) - before);
            }
        }
        let mut sites: Vec<Site> = sites.into_values().map(|(site, _)| site).collect();
        sites.sort_by_key(|site| (Reverse((site.figures.get(metric), site.figures.allocated.bytes)), site.stack));
        sites
    }

    /// The processes that were not scanned and still had blocks, each with the reason.
    pub fn unscanned(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let with_blocks =
            self.measured.iter().filter(|heap| heap.is_partial || heap.stacks.iter().any(|row| row.at_exit.count > 0));
        with_blocks.filter_map(|heap| Some((&*self.profile[heap.process].name, heap.unscanned.as_deref()?)))
    }

    /// What the reader must know about one metric, or about all.
    pub fn notes(&self, metric: Option<HeapMetric>) -> Vec<Note> {
        let concerns = |wanted| metric.is_none_or(|metric| metric == wanted);
        let unscanned: BTreeSet<_> = self.unscanned().filter(|_| concerns(HeapMetric::Leaked)).collect();
        let mut notes: Vec<_> = unscanned
            .into_iter()
            .map(|(name, why)| Note::LeaksUnknown { process: name.into(), reason: why.into() })
            .collect();
        if concerns(HeapMetric::Peak) && self.measured.iter().filter(|heap| !heap.stacks.is_empty()).count() > 1 {
            let process = &self.profile[self.highest.process];
            notes.push(Note::HighestPeak { process: process.name.clone(), pid: process.pid });
        }
        notes
    }
}

/// Adds a metric of the heap to those of the profile, as the one to show. Each process gets a thread for it.
pub fn weigh_by(profile: &mut Profile, metric: HeapMetric) -> Result<(), Unmeasured> {
    let heaps = Heaps::new(profile)?;
    if metric == HeapMetric::Leaked
        && heaps.measured.iter().all(|heap| heap.unscanned.is_some())
        && let Some((name, why)) = heaps.unscanned().next()
    {
        return Err(Unmeasured::NotScanned(format!("{name} was not scanned: {why}")));
    }
    let first_thread = profile.threads.len();
    let samples = heaps.rows().filter_map(|(row, heap, is_highest)| {
        let mut figures = Figures::default();
        figures.add(row, heap, is_highest);
        let (weight, thread) = (figures.get(metric) as f64, ThreadId::from_index(first_thread + heap.process.index()));
        (weight > 0.0).then_some(Sample { stack: row.stack, thread, weight, cut: row.cut, ..Sample::default() })
    });
    let (samples, notes) = (samples.collect(), heaps.notes(Some(metric)));
    let whole_process = |index| Thread {
        process: tallyprof_profile::ProcessId::from_index(index),
        name: "all threads".into(),
        ..Thread::default()
    };
    profile.threads.extend((0..profile.processes.len()).map(whole_process));
    let unit = if matches!(metric, HeapMetric::Allocations | HeapMetric::ShortLived) {
        Unit::Allocations
    } else {
        Unit::Bytes
    };
    profile.show(Metric { name: metric.name().into(), unit, basis: WeightBasis::Counted, samples });
    profile.times.clear();
    profile.runs.iter_mut().for_each(|run| (run.clock, run.sampler, run.frequency) = (None, None, None));
    profile.notes.retain(|note| !note.is_of_time());
    profile.notes.extend(notes);
    Ok(())
}

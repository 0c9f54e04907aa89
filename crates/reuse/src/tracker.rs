//! Measures the reuses of one thread.

use crate::sampling::{Sampling, WINDOW};
use crate::scopes::Scopes;
use crate::strides::Watch;
use crate::tally::{OCTAVES, Tally, add_scaled, grown};
use crate::{Damaged, Listener, Pair, Reuse, SiteId, Sites, Stack, Totals, read};
use tallyprof_profile::{DistanceBucket, Locality};
use tallyprof_rewrite::x86_64::locality::schedule::{LINES_PER_SAMPLE, THRESHOLD, line_hash};

const PAGE_BITS: u32 = 6;
/// A clock beyond this was overwritten.
const LATEST: u64 = 1 << 56;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// All of an exact run, and the first burst of a sampled one.
    Exact,
    Gap,
    Burst,
}

pub struct Tracker {
    line_bits: u32,
    /// `None` unless the thread samples.
    granule: Option<u32>,
    shortest_placed: u64,
    phase: Phase,
    /// The time of the last access: how many there have been.
    now: u64,
    /// How far that is ahead of the thread's clock, which counts string and gather instructions as one access.
    ahead: i64,
    /// The time of the first access after the last gap.
    unbroken_since: u64,
    scopes: Scopes,
    watches: Vec<Watch>,
    all_lines: Stack,
    sampled_lines: Stack,
    /// What was measured exactly, or on the sampled lines.
    tally: Tally,
    burst_tally: Tally,
    sampling: Sampling,
}

impl Tracker {
    pub fn new(line_size: u32, granule: Option<u32>) -> Self {
        Self {
            line_bits: line_size.ilog2(),
            granule,
            shortest_placed: Locality::SHORTEST_PLACED / u64::from(line_size),
            phase: Phase::Exact,
            now: 0,
            ahead: 0,
            unbroken_since: 0,
            scopes: Scopes::new(),
            watches: Vec::new(),
            all_lines: Stack::new(PAGE_BITS),
            sampled_lines: Stack::new(0),
            tally: Tally::new(),
            burst_tally: Tally::new(),
            sampling: Sampling::new(),
        }
    }

    pub fn read(&mut self, words: &[u64], sites: &mut Sites) -> Result<(), Damaged> {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,bmi2,lzcnt,popcnt")]
            fn read_faster(tracker: &mut Tracker, words: &[u64], sites: &mut Sites) -> Result<(), Damaged> {
                read(words, sites, tracker.granule.is_some(), &mut Reading(tracker))
            }
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
                // SAFETY: the processor has the features that the function was compiled for.
                return unsafe { read_faster(self, words, sites) };
            }
        }
        read(words, sites, self.granule.is_some(), &mut Reading(self))
    }

    /// `clock` is the thread's own count of its accesses, if it samples.
    pub fn add_to(&self, totals: &mut Totals, clock: u64) {
        let clock = clock.min(LATEST);
        let accesses = if self.phase == Phase::Exact { self.now } else { self.time_at(clock) };
        totals.accesses = totals.accesses.saturating_add(accesses).min(LATEST);
        totals.overflowed |= self.all_lines.is_full() || self.sampled_lines.is_full();
        totals.add(&self.tally, 1.0);
        totals.add(&self.burst_tally, self.sampling.burst_scale(clock));
        if let Some(variances) = self.sampling.variances(clock) {
            add_scaled(totals.variances.get_or_insert([0.0; OCTAVES]), &variances, 1.0);
        }
        for (site, watch) in self.watches.iter().enumerate() {
            watch.walk().into_iter().for_each(|walk| totals.add_walk(SiteId(site as u32), walk));
        }
    }

    fn time_at(&self, clock: u64) -> u64 {
        clock.min(LATEST).saturating_add_signed(self.ahead)
    }

    #[inline(always)]
    fn access_all_lines(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool) {
        grown(&mut self.watches, site).see(address, self.now, &self.scopes, self.unbroken_since);
        let lines = address >> self.line_bits..(address + u64::from(size) - 1) >> self.line_bits;
        let mut reuse = self.all_lines.touch(lines.start, site.0, self.now);
        if !lines.is_empty() {
            reuse = touch_more(&mut self.all_lines, lines, reuse, site, self.now);
        }
        if self.phase == Phase::Exact {
            return self.count(site, reuse, 1.0, false);
        }
        if self.now - self.unbroken_since < WINDOW {
            return;
        }
        if reuse.is_some_and(|reuse| self.now - reuse.time < WINDOW) {
            self.count(site, reuse, self.sampling.weight, true);
        } else if is_fixed {
            // The sampled lines leave these out. Their slow reuses are rare, and get the distance that the bursts saw.
            let unseen = Reuse { distance: self.all_lines.lines(), site: site.0, time: self.now - WINDOW };
            self.count(site, reuse.or(Some(unseen)), self.sampling.weight, true);
        }
    }

    #[inline(never)]
    fn access_sampled_line(&mut self, site: SiteId, address: u64, size: u32, granule: u32) {
        let last = (address + u64::from(size) - 1).min(address | u64::from(granule - 1));
        let lines = address >> self.line_bits..last >> self.line_bits;
        let reuse = self.sampled_lines.touch(lines.start, site.0, self.now);
        let reuse = touch_more(&mut self.sampled_lines, lines, reuse, site, self.now);
        if self.phase != Phase::Exact && reuse.is_none_or(|reuse| self.now - reuse.time >= WINDOW) {
            let distance = self.sampling.estimate(line_hash(address, granule), reuse.map(|reuse| reuse.distance));
            let reuse = reuse.zip(distance).map(|(reuse, distance)| Reuse { distance, ..reuse });
            self.count(site, reuse, LINES_PER_SAMPLE.into(), false);
        }
    }

    #[inline(always)]
    fn count(&mut self, site: SiteId, reuse: Option<Reuse>, weight: f64, in_burst: bool) {
        let tally = if in_burst { &mut self.burst_tally } else { &mut self.tally };
        let Some(reuse) = reuse else { return *grown(&mut tally.first_touches, site) += weight };
        let (distance, references) = (DistanceBucket::of(reuse.distance), self.now - reuse.time - 1);
        tally.reuse_distances[usize::from(distance.0)] += weight;
        tally.reference_distances[usize::from(DistanceBucket::of(references).0)] += weight;
        if reuse.distance >= self.shortest_placed {
            let used = SiteId(reuse.site);
            let between = self.scopes.between(used, reuse.time, site);
            tally.add_pair(Pair { reuse: site, used, between, distance }, weight, references);
        }
    }
}

/// An access that spans several lines misses if any of them does. `lines` is from its first to its last.
#[inline(never)]
fn touch_more(
    stack: &mut Stack,
    lines: std::ops::Range<u64>,
    mut furthest: Option<Reuse>,
    site: SiteId,
    time: u64,
) -> Option<Reuse> {
    for line in lines {
        let next = stack.touch(line + 1, site.0, time);
        furthest = furthest.zip(next).map(|(known, next)| if next.distance > known.distance { next } else { known });
    }
    furthest
}

/// Keeps the listener's methods out of the tracker's own.
struct Reading<'a>(&'a mut Tracker);

impl Listener for Reading<'_> {
    #[inline(always)]
    fn arrive(&mut self, sites: &Sites, site: SiteId, stack: u32) {
        self.0.scopes.arrive(sites, site, stack, self.0.now + 1);
    }

    #[inline(always)]
    fn iteration(&mut self) {
        self.0.scopes.iterate(self.0.now + 1);
    }

    #[inline(always)]
    fn call(&mut self, sites: &Sites, site: SiteId, stack: u32) {
        self.0.scopes.call(sites, site, stack, self.0.now + 1);
    }

    #[inline(always)]
    fn clock(&mut self, clock: u64) {
        if self.0.phase == Phase::Gap {
            self.0.now = self.0.now.max(self.0.time_at(clock).saturating_sub(1));
        }
    }

    fn several(&mut self, count: u64) {
        self.0.ahead += count as i64 - 1;
    }

    #[inline(always)]
    fn access(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool) {
        let tracker = &mut *self.0;
        tracker.now += 1;
        if tracker.phase != Phase::Gap {
            tracker.access_all_lines(site, address, size, is_fixed);
        }
        if let Some(granule) = tracker.granule.filter(|&granule| !is_fixed & (line_hash(address, granule) < THRESHOLD))
        {
            tracker.access_sampled_line(site, address, size, granule);
        }
    }

    #[cold]
    fn switch(&mut self, starts_burst: bool, clock: u64) {
        let (tracker, clock) = (&mut *self.0, clock.min(LATEST));
        if starts_burst {
            tracker.now = tracker.now.max(tracker.time_at(clock));
            (tracker.phase, tracker.unbroken_since) = (Phase::Burst, tracker.now + 1);
            tracker.sampling.start_burst(clock);
        } else {
            tracker.phase = Phase::Gap;
            tracker.sampling.end_burst(clock, &tracker.burst_tally.reuse_distances);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use tallyprof_binary::Binary;
    use tallyprof_rewrite::x86_64::locality::{AccessProbes, Channel, Role, Tag};
    use tallyprof_rewrite::{Plan, Shadow};
    use tallyprof_testkit::{Rng, Scratch, fuzz, project_root};

    #[test]
    fn fuzz_records_in_any_order_and_with_any_contents() {
        let dir = Scratch::new();
        let program = dir.compile("gcc", project_root().join("crates/bench/workloads/locality.c"), &["-O2"]);
        let binary = Arc::new(Binary::open(&program).unwrap());
        let channel = Channel { offset: 0, is_sampled: true, granule: 64, reads_thread_pointer: false };
        let probes = Arc::new(AccessProbes::new(binary.clone(), channel, 1, None).unwrap());
        Shadow::build(binary, Plan { probes: vec![probes.clone()], ..Plan::default() }).unwrap();
        let mut sites = Sites::default();
        sites.add_module(probes.clone());
        let mut tags: Vec<Tag> = probes.numbers().flat_map(|it| Role::ALL.map(|role| Tag::new(it, role))).collect();
        tags.retain(|&tag| sites.find(tag).is_some_and(|site| sites[site].kind != crate::Kind::Nothing));
        assert!(tags.len() > 50);
        fuzz(40, |rng| {
            let mut tracker = Tracker::new(1 << rng.random_range(3..8), rng.random_bool(0.7).then_some(128));
            for _ in 0..3000 {
                let tag = if rng.random_bool(0.01) { Tag::SWITCH } else { tags[rng.random_range(0..tags.len())] };
                let stack = [u32::MAX, rng.random_range(0..1024), rng.random()][rng.random_range(0..3)];
                let mut word = || if rng.random_bool(0.02) { rng.random() } else { rng.random_range(0..1 << 16) };
                _ = tracker.read(&[u64::from(stack) << 32 | u64::from(tag.0), word(), word()], &mut sites);
            }
            let mut totals = Totals::default();
            tracker.add_to(&mut totals, rng.random());
            let mut numbers = totals.reuse_distances.iter().chain(totals.variances.iter().flatten());
            assert!(numbers.all(|number| number.is_finite() && *number >= 0.0));
        });
    }
}

//! Measures the reuses of one thread.

use crate::reuse::distances::Long;
use crate::reuse::records::read_quickly;
use crate::reuse::sampling::Sampling;
use crate::reuse::scopes::Scopes;
use crate::reuse::stack::PAGE_BITS;
use crate::reuse::strides::Watch;
use crate::reuse::tally::{Counts, OCTAVES, Tally, add_scaled, grown};
use crate::reuse::{Damaged, Listener, Measured, Pair, Reuse, SiteId, Sites, Stack, Totals};
use crate::x86_64::schedule::{LINES_PER_SAMPLE, THRESHOLD, WINDOW, line_hash};
use crate::x86_64::{Channel, Tag};
use tallyprof_profile::{DistanceBucket, Locality};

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
    granule: u32,
    shortest_placed: u64,
    phase: Phase,
    /// The time of the last access: how many there have been.
    now: u64,
    /// How far that is ahead of the thread's clock, which counts string and gather instructions as one access.
    ahead: i64,
    /// The time of the first access after the last gap.
    unbroken_since: u64,
    /// When the current burst will have seen a whole window, by the clock that its weight comes from.
    measured_from: u64,
    /// The current access is a quick reuse, however long ago its line was last reported.
    is_quick: bool,
    scopes: Scopes,
    watches: Vec<Watch>,
    /// Of the measured records that are being read, last first.
    long: Vec<Long>,
    overflowed: bool,
    all_lines: Stack,
    sampled_lines: Stack,
    /// From each of the two stacks, and not yet in a tally.
    counts: Counts,
    sampled_counts: Counts,
    /// What was measured exactly, or on the sampled lines.
    tally: Tally,
    burst_tally: Tally,
    sampling: Sampling,
}

impl Tracker {
    pub fn new(channel: Channel) -> Self {
        Self {
            line_bits: channel.line_size.ilog2(),
            granule: channel.granule(),
            shortest_placed: Locality::SHORTEST_PLACED / u64::from(channel.line_size),
            phase: Phase::Exact,
            now: 0,
            ahead: 0,
            unbroken_since: 0,
            measured_from: 0,
            is_quick: false,
            scopes: Scopes::new(),
            watches: Vec::new(),
            long: Vec::new(),
            overflowed: false,
            all_lines: Stack::new(PAGE_BITS),
            sampled_lines: Stack::new(0),
            counts: Counts::new(),
            sampled_counts: Counts::new(),
            tally: Tally::new(),
            burst_tally: Tally::new(),
            sampling: Sampling::new(),
        }
    }

    /// For a thread that samples.
    pub fn read_sampled(&mut self, words: &[u64], sites: &mut Sites) -> Result<(), Damaged> {
        let outcome = read_quickly::<true>(words, sites, self);
        self.weigh_counts();
        self.overflowed = self.all_lines.is_full() || self.sampled_lines.is_full();
        outcome
    }

    /// For a thread that reports every access.
    pub fn read_measured(&mut self, measured: &mut Measured, sites: &mut Sites) -> Result<(), Damaged> {
        self.tally.take(&mut measured.counts, 1.0);
        (self.long, self.overflowed) = (std::mem::take(&mut measured.long), measured.overflowed);
        self.long.reverse();
        for reuse in self.long.iter_mut().filter_map(|long| long.reuse.as_mut()) {
            reuse.site = sites.find(Tag(reuse.site)).ok_or(Damaged)?.0;
        }
        read_quickly::<false>(&measured.words, sites, self)
    }

    /// `clock` is the thread's own count of its accesses, if it samples.
    pub fn add_to(&self, totals: &mut Totals, clock: u64) {
        let clock = clock.min(LATEST);
        let accesses = if self.phase == Phase::Exact { self.now } else { self.time_at(clock) };
        totals.accesses = totals.accesses.saturating_add(accesses).min(LATEST);
        totals.overflowed |= self.overflowed;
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

    /// The tally and the weight of what the stack of all lines measures now.
    #[inline(always)]
    fn current_tally(&mut self) -> (&mut Tally, f64) {
        if self.phase == Phase::Exact { (&mut self.tally, 1.0) } else { (&mut self.burst_tally, self.sampling.weight) }
    }

    fn weigh_counts(&mut self) {
        self.tally.take(&mut self.sampled_counts, LINES_PER_SAMPLE.into());
        match self.phase {
            Phase::Exact => self.tally.take(&mut self.counts, 1.0),
            _ => self.burst_tally.take(&mut self.counts, self.sampling.weight),
        }
    }

    #[inline(always)]
    fn access_all_lines(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool) {
        let mut reuse = self.all_lines.touch_bytes(address, size, self.line_bits, site.0, self.now);
        if self.phase != Phase::Exact {
            let is_quick = reuse.is_some_and(|reuse| self.now - reuse.time < WINDOW);
            if self.now < self.measured_from || !(is_quick | is_fixed) {
                return;
            }
            // The sampled lines leave out fixed places. Their slow reuses are rare, and get the distance seen in bursts.
            reuse = reuse
                .or_else(|| Some(Reuse { distance: self.all_lines.lines(), site: site.0, time: self.now - WINDOW }));
        }
        if let Some(reuse) = reuse {
            self.counts.add(reuse.distance, self.now - reuse.time - 1);
        }
        if reuse.is_none_or(|reuse| reuse.distance >= self.shortest_placed) {
            let placed = reuse.map(|reuse| self.place(site, reuse));
            let (tally, weight) = self.current_tally();
            tally.add_placed(site, placed, weight);
        }
    }

    #[inline(never)]
    fn access_sampled_line(&mut self, site: SiteId, address: u64, size: u32) {
        let granule = self.granule;
        let last = (address + u64::from(size) - 1).min(address | u64::from(granule - 1));
        let reuse = self.sampled_lines.touch_all(address >> self.line_bits..=last >> self.line_bits, site.0, self.now);
        if self.phase == Phase::Exact || self.is_quick || reuse.is_some_and(|reuse| self.now - reuse.time < WINDOW) {
            return;
        }
        let distance = self.sampling.estimate(line_hash(address, granule), reuse.map(|reuse| reuse.distance));
        let reuse = reuse.zip(distance).map(|(reuse, distance)| Reuse { distance, ..reuse });
        if let Some(reuse) = reuse {
            self.sampled_counts.add(reuse.distance, self.now - reuse.time - 1);
        }
        if reuse.is_none_or(|reuse| reuse.distance >= self.shortest_placed) {
            self.tally.add_placed(site, reuse.map(|reuse| self.place(site, reuse)), LINES_PER_SAMPLE.into());
        }
    }

    /// With its reference distance.
    #[inline(always)]
    fn place(&self, site: SiteId, reuse: Reuse) -> (Pair, u64) {
        let (used, distance) = (SiteId(reuse.site), DistanceBucket::of(reuse.distance));
        let between = self.scopes.between(used, reuse.time, site);
        (Pair { reuse: site, used, between, distance }, self.now - reuse.time - 1)
    }
}

impl<const IS_SAMPLED: bool> Listener<IS_SAMPLED> for Tracker {
    #[inline(always)]
    fn arrive(&mut self, sites: &Sites, site: SiteId, stack: u32) {
        self.scopes.arrive(sites, site, stack, self.now + 1);
    }

    #[inline(always)]
    fn skips_empty_scopes(&self) -> bool {
        self.phase == Phase::Gap
    }

    #[inline(always)]
    fn iterations(&mut self, count: u32) {
        self.scopes.iterate(count, self.now + 1);
    }

    #[inline(always)]
    fn call(&mut self, sites: &Sites, site: SiteId, stack: u32) {
        self.scopes.call(sites, site, stack, self.now + 1);
    }

    #[inline(always)]
    fn clock(&mut self, clock: u64, is_quick: bool) {
        self.is_quick = is_quick;
        if self.phase == Phase::Gap {
            self.now = self.now.max(self.time_at(clock).saturating_sub(1));
        }
    }

    fn several(&mut self, count: u64) {
        self.ahead += count as i64 - 1;
        if self.now < self.measured_from {
            self.measured_from += count.saturating_sub(1);
        }
    }

    #[inline(always)]
    fn access(&mut self, site: SiteId, address: u64, size: u32, is_fixed: bool) {
        self.now += 1;
        if !IS_SAMPLED || self.phase != Phase::Gap {
            grown(&mut self.watches, site).see(address, self.now, &self.scopes, self.unbroken_since);
        }
        if !IS_SAMPLED {
            if let Some(Long { reuse, .. }) = self.long.pop_if(|long| long.time == self.now) {
                self.tally.add_placed(site, reuse.map(|reuse| self.place(site, reuse)), 1.0);
            }
            return;
        }
        if self.phase != Phase::Gap {
            self.access_all_lines(site, address, size, is_fixed);
        }
        if !is_fixed & (line_hash(address, self.granule) < THRESHOLD) {
            self.access_sampled_line(site, address, size);
        }
    }

    #[cold]
    fn switch(&mut self, starts_burst: bool, clock: u64) {
        let clock = clock.min(LATEST);
        self.weigh_counts();
        if starts_burst {
            self.now = self.now.max(self.time_at(clock));
            (self.phase, self.unbroken_since) = (Phase::Burst, self.now + 1);
            self.measured_from = self.unbroken_since + WINDOW;
            self.sampling.start_burst(clock);
        } else {
            self.phase = Phase::Gap;
            self.sampling.end_burst(clock, &self.burst_tally.reuse_distances);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86_64::{AccessProbes, Role};
    use std::sync::Arc;
    use tallyprof_binary::Binary;
    use tallyprof_rewrite::{Plan, Shadow};
    use tallyprof_testkit::{Rng, Scratch, fuzz, project_root};

    #[test]
    fn fuzz_records_in_any_order_and_with_any_contents() {
        let dir = Scratch::new();
        let program = dir.compile("gcc", project_root().join("tools/bench/workloads/locality.c"), &["-O2"]);
        let binary = Arc::new(Binary::open(&program).unwrap());
        let channel = Channel { offset: 0, is_sampled: true, line_size: 64, reads_thread_pointer: false };
        let probes = Arc::new(AccessProbes::new(binary.clone(), channel, 1, None).unwrap());
        Shadow::build(binary, Plan { probes: vec![probes.clone()], ..Plan::default() }).unwrap();
        let (mut sites, mut other_sites) = (Sites::default(), Sites::default());
        [&mut sites, &mut other_sites].into_iter().for_each(|sites| sites.add_module(probes.clone()));
        let mut tags: Vec<Tag> = probes.numbers().flat_map(|it| Role::ALL.map(|role| Tag::new(it, role))).collect();
        tags.retain(|&tag| sites.find(tag).is_some_and(|site| sites[site].kind != crate::reuse::Kind::Nothing));
        assert!(tags.len() > 50);
        fuzz(40, |rng| {
            let (line_size, is_sampled) = (1 << rng.random_range(3..8), rng.random_bool(0.7));
            let channel = Channel { line_size, is_sampled, ..channel };
            let (mut tracker, mut distances) = (Tracker::new(channel), crate::reuse::Distances::new(channel));
            for _ in 0..3000 {
                let tag = if rng.random_bool(0.01) { Tag::SWITCH } else { tags[rng.random_range(0..tags.len())] };
                let stack = [u32::MAX, rng.random_range(0..1024), rng.random()][rng.random_range(0..3)];
                let mut word = || if rng.random_bool(0.02) { rng.random() } else { rng.random_range(0..1 << 16) };
                let words = [u64::from(stack) << 32 | u64::from(tag.0), word(), word()];
                _ = match is_sampled {
                    true => tracker.read_sampled(&words, &mut sites),
                    false => tracker.read_measured(&mut distances.measure(&words, &mut other_sites), &mut sites),
                };
            }
            let mut totals = Totals::default();
            tracker.add_to(&mut totals, rng.random());
            let mut numbers = totals.reuse_distances.iter().chain(totals.variances.iter().flatten());
            assert!(numbers.all(|number| number.is_finite() && *number >= 0.0));
        });
    }
}

//! Reads slabs, and adds them up. Most counters stay zero, so only the others are ever held.

use crate::arena::Slab;
use crate::space::Space;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::sync::Arc;
use tallyprof_rewrite::{Mapped, Shadow, slab};

/// The words of a slab that are not zero, by rising offset.
type Words = Vec<(u32, u64)>;

fn word_at(words: &[(u32, u64)], offset: u32) -> u64 {
    words.binary_search_by_key(&offset, |&(offset, _)| offset).map_or(0, |found| words[found].1)
}

/// What one slab held at one moment.
#[derive(Default)]
pub struct SlabCopy {
    lost_arcs: Words,
    arcs: Words,
    /// By the offset of each module's first.
    counters: Vec<(u32, Words)>,
}

impl SlabCopy {
    pub fn of(space: &Space, slab: Slab) -> io::Result<Self> {
        let Some(link) = space.link.as_ref().filter(|_| space.is_counting()) else { return Ok(Self::default()) };
        let arena = link.arena.borrow();
        let counters = |mapped: &Mapped| Ok((mapped.counters_offset, arena.used(slab, mapped.counters())?));
        Ok(Self {
            lost_arcs: arena.used(slab, slab::LOST_ARCS..slab::LOST_ARCS + 8)?,
            arcs: arena.used(slab, slab::ARC_TABLE..slab::COUNTERS)?,
            counters: distinct(space).map(counters).collect::<io::Result<_>>()?,
        })
    }
}

/// The counters of one module, over several slabs.
#[derive(Default)]
pub struct Sums {
    counts: Vec<(u32, u64)>,
    /// How many of them, from the first, are in order and distinct.
    merged: usize,
}

impl Sums {
    /// `counts` are in order.
    fn add(&mut self, counts: impl Iterator<Item = (u32, u64)>) {
        let is_first = self.counts.is_empty();
        self.counts.extend(counts);
        if is_first {
            self.merged = self.counts.len();
        } else if self.counts.len() >= 2 * self.merged {
            self.merge();
        }
    }

    fn merge(&mut self) {
        // This sort makes use of the runs.
        self.counts.sort_by_key(|&(counter, _)| counter);
        self.counts.dedup_by(|next, kept| {
            kept.1 = kept.1.wrapping_add(if next.0 == kept.0 { next.1 } else { 0 });
            next.0 == kept.0
        });
        self.merged = self.counts.len();
    }

    /// Those that are not zero, in order.
    pub fn finish(mut self) -> Vec<(u32, u64)> {
        if self.merged < self.counts.len() {
            self.merge();
        }
        self.counts.retain(|&(_, sum)| sum != 0);
        self.counts
    }
}

/// The sum of some slabs.
#[derive(Default)]
pub struct Reading {
    /// By the offset of each module's first.
    pub counters: FxHashMap<u32, Sums>,
    /// By the offset of a site's counters, and the target.
    pub arcs: FxHashMap<(u32, u64), u64>,
    pub lost_arcs: u64,
}

impl Reading {
    pub fn of(space: &Space, slabs: &[Slab]) -> io::Result<Self> {
        let mut reading = Self::default();
        for &slab in slabs {
            reading.add(space, &SlabCopy::of(space, slab)?);
        }
        Ok(reading)
    }

    pub fn add(&mut self, space: &Space, copy: &SlabCopy) {
        self.lost_arcs = self.lost_arcs.saturating_add(word_at(&copy.lost_arcs, slab::LOST_ARCS));
        let entry_of = |&(offset, _): &(u32, u64)| offset - (offset - slab::ARC_TABLE) % slab::ARC_ENTRY_SIZE;
        for entry in copy.arcs.chunk_by(|a, b| entry_of(a) == entry_of(b)) {
            let [site, target, count] = [0, 8, 16].map(|field| word_at(entry, entry_of(&entry[0]) + field));
            self.add_arc(site as u32, target, count);
        }
        for (first, words) in &copy.counters {
            if let Some(mapped) = space.shadows.iter().find(|mapped| mapped.counters().contains(first)) {
                self.add_counters(mapped, words);
            }
        }
    }

    fn add_counters(&mut self, mapped: &Mapped, words: &[(u32, u64)]) {
        let (first, all) = (mapped.counters_offset, mapped.shadow.counters());
        // What lies past the last counter is no count.
        let counts = || words.iter().map(|&(at, word)| ((at - first) / 8, word)).take_while(|&(it, _)| it < all);
        self.counters.entry(first).or_default().add(counts());
        let mut rest = words;
        for site in mapped.shadow.indirect_sites(counts().map(|(counter, _)| counter)).map(|site| first + 8 * site) {
            let end = site + 16 * slab::SITE_WAYS;
            rest = &rest[rest.iter().take_while(|&&(at, _)| at < site).count()..];
            let pairs = &rest[..rest.iter().take_while(|&&(at, _)| at < end).count()];
            (site..end).step_by(16).for_each(|at| self.add_arc(site, word_at(pairs, at), word_at(pairs, at + 8)));
        }
    }

    fn add_arc(&mut self, site: u32, target: u64, count: u64) {
        if count != 0 {
            let total = self.arcs.entry((site, target)).or_default();
            *total = total.saturating_add(count);
        }
    }
}

/// Gives `found` each module's counters that are not zero in the slab.
pub fn used_counters(space: &Space, slab: Slab, mut found: impl FnMut(Arc<Shadow>, Vec<u32>)) -> io::Result<()> {
    let Some(link) = &space.link else { return Ok(()) };
    for mapped in distinct(space) {
        let used = link.arena.borrow().used(slab, mapped.counters())?;
        found(mapped.shadow.clone(), used.into_iter().map(|(at, _)| (at - mapped.counters_offset) / 8).collect());
    }
    Ok(())
}

/// A module that was loaded at several addresses has one set of counters.
pub fn distinct(space: &Space) -> impl Iterator<Item = &Mapped> {
    let mut seen = FxHashSet::default();
    space.shadows.iter().filter(move |mapped| seen.insert(Arc::as_ptr(&mapped.shadow)))
}

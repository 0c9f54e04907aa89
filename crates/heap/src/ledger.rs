//! The live blocks of one address space, and the sums for each call stack.

use crate::by_address::ByAddress;
use crate::pools::Pools;
use crate::regions::Regions;
use crate::timeline::Timeline;
use crate::x86_64::{HeapEvent, Remark};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use tallyprof_profile::{Blocks, Heap};
use tallyprof_walk::Path;

/// Marks the address of a custom allocator's block, which may also be that of the standard block around it.
pub const CUSTOM: u64 = 1 << 63;
/// No address or size is larger.
const LARGEST: u64 = 1 << 57;
/// The site of a block from before a fork or a reset.
const INHERITED: u32 = u32::MAX;
/// A thread is never this many events ahead of another's; the number must be garbage.
const LONGEST_WAIT: u64 = 1 << 24;
/// A double free is told from another bad one while the first free is among these.
const RECENT_FREES: usize = 1 << 12;
/// A block this large may have a mapping to itself.
const LARGE_BLOCK: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub kind: HeapEvent,
    /// The number of the thread's slab.
    pub thread: u32,
    pub path: Path,
    /// Its address, perhaps with [`CUSTOM`].
    pub block: u64,
    pub size: u64,
    pub ticks: u64,
    /// The call ended with a jump to another function of an allocator.
    pub jumped_on: bool,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub size: u64,
    site: u32,
    pub path: Path,
}

#[derive(Clone, Default)]
pub struct Site {
    pub path: Path,
    pub allocated: Blocks,
    pub live: Blocks,
    /// What was live at the peak numbered `peak`. The site has not changed since any later one.
    at_peak: Blocks,
    peak: u64,
    pub leaked: Blocks,
    pub short_lived: u64,
    pub smallest: u64,
    pub largest: u64,
    pub sizes: Vec<(u8, u64)>,
}

impl Site {
    fn catch_up(&mut self, peak: u64) {
        if self.peak != peak {
            (self.at_peak, self.peak) = (self.live, peak);
        }
    }
}

/// Where a free was made; for a double free, also where the block was allocated and first freed.
pub type BadFree = (Path, Option<(Path, Path)>);

/// What outlasts the process.
#[derive(Clone)]
pub struct Sums {
    pub sites: Vec<Site>,
    live_bytes: u64,
    peak_bytes: u64,
    /// How many times the peak has risen.
    peaks: u64,
    pub peak_ticks: u64,
    pub timeline: Timeline,
    pub bad_frees: FxHashMap<BadFree, u64>,
    /// Allocating calls whose result was not seen.
    pub abandoned: u64,
    pub is_damaged: bool,
    /// A custom allocator gave a block that is not simply one of a standard allocator's.
    pub has_carved: bool,
}

impl Sums {
    fn new(now: u64) -> Self {
        let (sites, bad_frees, live_bytes, peak_bytes, peaks, abandoned, is_damaged) = Default::default();
        let (peak_ticks, timeline) = (now, Timeline::new(now));
        Self {
            sites,
            live_bytes,
            peak_bytes,
            peaks,
            peak_ticks,
            timeline,
            bad_frees,
            abandoned,
            is_damaged,
            has_carved: false,
        }
    }

    pub fn at_peak(&self, site: &Site) -> Blocks {
        if site.peak == self.peaks { site.at_peak } else { site.live }
    }

    pub fn add_leak(&mut self, block: &Block) {
        if let Some(site) = self.sites.get_mut(block.site as usize) {
            site.leaked += Blocks { count: 1, bytes: block.size };
        }
    }

    fn remove(&mut self, block: Block, is_short_lived: bool, ticks: u64) {
        let Some(site) = self.sites.get_mut(block.site as usize) else { return };
        site.catch_up(self.peaks);
        site.live.count -= 1;
        site.live.bytes -= block.size;
        site.short_lived += u64::from(is_short_lived);
        self.live_bytes -= block.size;
        self.timeline.set(ticks, self.live_bytes);
    }

    fn add(&mut self, site: u32, size: u64, ticks: u64) {
        let (site, one, class) =
            (&mut self.sites[site as usize], Blocks { count: 1, bytes: size }, Heap::size_class(size));
        site.catch_up(self.peaks);
        site.allocated += one;
        site.live += one;
        (site.smallest, site.largest) = (site.smallest.min(size), site.largest.max(size));
        match site.sizes.iter_mut().find(|(known, _)| *known == class) {
            Some((_, count)) => *count += 1,
            None => site.sizes.push((class, 1)),
        }
        if self.peaks == 0 {
            // The time that the recorder took to start would fill the timeline of a short run.
            self.timeline = Timeline::new(ticks);
        }
        self.live_bytes += size;
        if self.live_bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_ticks) = (self.live_bytes, ticks);
            self.peaks += 1;
        }
        self.timeline.set(ticks, self.live_bytes);
    }
}

#[derive(Clone, Copy, Default)]
struct Thread {
    last_allocated: u64,
    last_arena: u64,
    /// It stays in the sums until the resize ends, but another thread may be given its address meanwhile.
    resizing: Option<(u64, Block)>,
    /// The pool that this block was in.
    resizing_pool: u64,
    /// About the call that is under way, with its argument.
    remark: Option<(Remark, u64)>,
    default_pool: u64,
    /// The caller and the length of the `mmap` that is under way.
    mapping: Option<(u64, u64)>,
}

#[derive(Clone)]
pub struct Ledger {
    pub sums: Sums,
    pub blocks: ByAddress<Block>,
    /// What an allocator took for itself.
    inner_blocks: FxHashSet<u64>,
    /// For each 64 KiB that ever held a small block, the address of one.
    pub arenas: FxHashMap<u64, u64>,
    pub regions: Regions,
    pools: Pools,
    /// By path.
    sites: Vec<u32>,
    threads: Vec<Thread>,
    /// By a hash of the address: that, and where it was allocated and freed.
    recent_frees: Vec<(u64, Path, Path)>,
    /// Not in a process that was attached to, nor in the child of a fork during which other threads ran on.
    pub knows_all_blocks: bool,
    next_number: u64,
    /// Events from `next_number` on, while an earlier one is still in another thread's ring.
    waiting: VecDeque<Option<Event>>,
}

impl Ledger {
    pub fn new(now: u64) -> Self {
        let (blocks, inner_blocks, arenas, sites, threads, waiting) = Default::default();
        let (sums, recent_frees) = (Sums::new(now), vec![Default::default(); RECENT_FREES]);
        let (knows_all_blocks, next_number) = (true, 1);
        Self {
            sums,
            blocks,
            inner_blocks,
            arenas,
            regions: Regions::default(),
            pools: Pools::default(),
            sites,
            threads,
            recent_frees,
            knows_all_blocks,
            next_number,
            waiting,
        }
    }

    pub fn forked(&self, has_other_threads: bool, now: u64) -> Self {
        let mut child = self.clone();
        child.stop_waiting();
        let default_pool = self.threads.first().filter(|_| !has_other_threads).map_or(0, |it| it.default_pool);
        (child.threads, child.next_number) = (vec![Thread { default_pool, ..Thread::default() }], 1);
        child.knows_all_blocks &= !has_other_threads;
        child.reset(now);
        child
    }

    /// The live blocks stay known, but are in no sum.
    pub fn reset(&mut self, now: u64) {
        let resizing = self.threads.iter_mut().filter_map(|thread| Some(&mut thread.resizing.as_mut()?.1));
        self.blocks.values_mut().chain(resizing).for_each(|block| block.site = INHERITED);
        (self.sums, self.sites) = (Sums::new(now), Vec::new());
    }

    #[inline]
    pub fn add(&mut self, number: u64, event: Event) {
        match number.wrapping_sub(self.next_number) {
            0 => {
                self.apply(event);
                self.next_number += 1;
                self.waiting.pop_front();
                while let Some(&Some(event)) = self.waiting.front() {
                    self.apply(event);
                    self.next_number += 1;
                    self.waiting.pop_front();
                }
            }
            ahead @ ..LONGEST_WAIT => {
                if self.waiting.len() <= ahead as usize {
                    self.waiting.resize(ahead as usize + 1, None);
                }
                self.sums.is_damaged |= self.waiting[ahead as usize].replace(event).is_some();
            }
            _ => {
                self.sums.is_damaged = true;
                self.stop_waiting();
                self.apply(event);
                self.next_number = number + 1;
            }
        }
    }

    /// For when the missing events will never come: their threads were killed between taking a number and using it.
    pub fn stop_waiting(&mut self) {
        self.next_number += self.waiting.len() as u64;
        std::mem::take(&mut self.waiting).into_iter().flatten().for_each(|event| self.apply(event));
    }

    fn apply(&mut self, event: Event) {
        let (index, address) = (event.thread as usize, event.block & !CUSTOM);
        if index >= self.threads.len() {
            self.threads.resize(index + 1, Thread::default());
        }
        match event.kind {
            HeapEvent::Freeing | HeapEvent::Resizing => self.free(event),
            HeapEvent::Allocated => self.end_call(event),
            HeapEvent::InnerAllocated => _ = self.inner_blocks.insert(address),
            HeapEvent::InnerFreeing if self.inner_blocks.remove(&address) => {}
            HeapEvent::InnerFreeing => {
                self.blocks.remove(&address).into_iter().for_each(|block| self.sums.remove(block, false, event.ticks))
            }
            HeapEvent::Remark(remark) => self.note(remark, event),
            HeapEvent::Thrown => {
                self.threads[index].remark = None;
                self.end_resize(event, false);
            }
            HeapEvent::Abandoned => {
                self.threads[index].remark = None;
                self.sums.abandoned += 1;
                self.end_resize(event, true);
            }
        }
    }

    fn note(&mut self, remark: Remark, event: Event) {
        let (thread, argument) = (&mut self.threads[event.thread as usize], event.block);
        match remark {
            Remark::DefaultPool => thread.default_pool = self.pools.resolve(argument),
            Remark::ReleasePool => _ = self.end_pool(argument),
            Remark::DestroyPool => {
                for key in self.end_pool(argument) {
                    if let Some(block) = self.blocks.remove(&key) {
                        self.sums.remove(block, false, event.ticks);
                    }
                }
            }
            Remark::Mapping => thread.mapping = Some((argument, event.size)),
            Remark::Mapped => {
                if let Some((caller, length)) = thread.mapping.take() {
                    self.regions.map(argument, length, caller);
                }
            }
            Remark::Unmapping => self.regions.unmap(argument, event.size),
            _ => thread.remark = Some((remark, argument)),
        }
    }

    fn end_pool(&mut self, pool: u64) -> FxHashSet<u64> {
        for thread in self.threads.iter_mut().filter(|thread| thread.default_pool == pool) {
            thread.default_pool = 0;
        }
        self.pools.dissolve(pool)
    }

    /// The event's block is whatever the call returned.
    fn end_call(&mut self, mut event: Event) {
        let thread = &mut self.threads[event.thread as usize];
        let (result, old_key) = (event.block & !CUSTOM, thread.resizing.map(|(key, _)| key));
        let (mut pool, old_pool) = (thread.default_pool, thread.resizing_pool);
        // `realloc` to no bytes frees its block, and gives none.
        let mut frees_on_failure = event.size == 0;
        match thread.remark.take() {
            Some((Remark::NewPool, _)) => {
                // The last pool at this address may have ended with its thread.
                self.end_pool(result);
                self.pools.create(result);
                self.inner_blocks.insert(result);
                return;
            }
            Some((Remark::PoolAlias, pool)) => return self.pools.add_alias(result, pool),
            Some((Remark::InPlace, extra)) => {
                event.block = old_key.filter(|_| result >= event.size).unwrap_or(0);
                (event.size, frees_on_failure) = (result.min(event.size.saturating_add(extra)), false);
            }
            Some((Remark::OrFree, _)) => frees_on_failure = true,
            Some((Remark::FromPool, handle)) => pool = self.pools.resolve(handle),
            Some((Remark::FromPoolOrFree, handle)) => (pool, frees_on_failure) = (self.pools.resolve(handle), true),
            _ => {}
        }
        if event.block & !CUSTOM == 0 {
            return self.end_resize(event, frees_on_failure);
        }
        self.end_resize(event, true);
        self.allocate(event);
        match if old_key == Some(event.block) { old_pool } else { pool } {
            0 => {}
            pool => self.pools.add(event.block, pool),
        }
    }

    fn allocate(&mut self, event: Event) {
        let Event { block: key, size, path, ticks, .. } = event;
        if size.saturating_add(key & !CUSTOM).max(self.sums.live_bytes) > LARGEST {
            return self.sums.is_damaged = true;
        }
        if key & CUSTOM != 0 && !self.sums.has_carved {
            self.sums.has_carved = !event.jumped_on && !self.inner_blocks.contains(&(key & !CUSTOM));
        }
        let block = Block { size, site: self.site(path), path };
        // A pool that was emptied all at once hands its addresses out again.
        if let Some(replaced) = self.blocks.insert(key, block) {
            self.sums.remove(replaced, false, ticks);
        }
        self.sums.add(block.site, size, ticks);
        let thread = &mut self.threads[event.thread as usize];
        thread.last_allocated = key;
        if size < LARGE_BLOCK && std::mem::replace(&mut thread.last_arena, key / LARGE_BLOCK) != key / LARGE_BLOCK {
            self.arenas.insert(key / LARGE_BLOCK, key & !CUSTOM);
        }
    }

    fn site(&mut self, path: Path) -> u32 {
        let index = path.0 as usize;
        if index >= self.sites.len() {
            self.sites.resize(index + 1, INHERITED);
        }
        if self.sites[index] == INHERITED {
            self.sites[index] = self.sums.sites.len() as u32;
            self.sums.sites.push(Site { path, smallest: u64::MAX, ..Site::default() });
        }
        self.sites[index]
    }

    fn free(&mut self, event: Event) {
        let (address, other) = (event.block & !CUSTOM, event.block ^ CUSTOM);
        let found = self.blocks.remove_entry(&event.block).or_else(|| self.blocks.remove_entry(&other));
        let recent = &mut self.recent_frees[(address >> 4) as usize % RECENT_FREES];
        let Some((key, block)) = found else {
            let earlier = (recent.0 == address).then_some((recent.1, recent.2));
            if !self.inner_blocks.remove(&address) && self.knows_all_blocks {
                *self.sums.bad_frees.entry((event.path, earlier)).or_default() += 1;
            }
            return;
        };
        *recent = (address, block.path, event.path);
        let thread = &mut self.threads[event.thread as usize];
        thread.resizing_pool = self.pools.remove(key);
        if event.kind == HeapEvent::Freeing {
            self.sums.remove(block, thread.last_allocated == key, event.ticks);
        } else if let Some((_, unfinished)) = thread.resizing.replace((key, block)) {
            self.sums.remove(unfinished, false, event.ticks);
        }
    }

    fn end_resize(&mut self, event: Event, was_freed: bool) {
        let thread = &mut self.threads[event.thread as usize];
        let Some((key, block)) = thread.resizing.take() else { return };
        if !was_freed {
            self.pools.add(key, thread.resizing_pool);
        }
        let freed = if was_freed { Some(block) } else { self.blocks.insert(key, block) };
        freed.into_iter().for_each(|block| self.sums.remove(block, thread.last_allocated == key, event.ticks));
    }
}

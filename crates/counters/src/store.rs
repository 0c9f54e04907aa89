//! Where the numbers live: in tallies that one thread at a time writes, and that are never freed.
//!
//! `tallyprof record` reads [`Root`], [`Tally`] and [`Site`] from outside the process. Any change to their fields, up
//! to those marked private, or to the buckets, needs a new [`LAYOUT`].

use crate::{Bucket, Counter, Kind, Value};
use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::thread::LocalKey;
use std::time::Instant;

const LAYOUT: u64 = 1;
/// Magnitudes below this have a bucket each; from here on, each power of two has one.
const EXACT_BUCKETS: u64 = 16;
const BUCKETS: usize = (EXACT_BUCKETS as u32 + u64::BITS - EXACT_BUCKETS.ilog2()) as usize;

#[repr(C)]
struct Root {
    magic: [u8; 8],
    layout: u64,
    /// A reset cannot clear what another thread is writing. It starts an epoch, and older tallies count as empty.
    epoch: AtomicU64,
    tallies: Link,
}

// SAFETY: the section is ordinary writable data with a name of our own, which survives stripping.
#[cfg_attr(target_os = "linux", unsafe(link_section = "tallyprof_counters"))]
static ROOT: Root = Root { magic: *b"tallycnt", layout: LAYOUT, epoch: AtomicU64::new(1), tallies: Link::none() };

/// One use of a macro.
#[repr(C)]
pub struct Site {
    name: Text,
    file: Text,
    line: u32,
    kind: u32,
    // Private from here on.
    public_kind: Kind,
    /// Those for values from zero up, and those for negative values.
    tallies: [Link; 2],
}

/// What one thread at a time has seen at one site, of values of one sign. Aligned so that threads share no cache line.
#[repr(C, align(128))]
struct Tally {
    next: Link,
    site: &'static Site,
    negative: u64,
    buckets: Option<&'static Buckets>,
    epoch: AtomicU64,
    count: AtomicU64,
    total_low: AtomicU64,
    total_high: AtomicU64,
    least: AtomicU64,
    greatest: AtomicU64,
    // Private from here on.
    next_of_site: Link,
    next_of_thread: Link,
    held: &'static LocalKey<Held>,
    taken: AtomicBool,
}

#[repr(C, align(128))]
struct Buckets([AtomicU64; BUCKETS]);

/// A `&'static str` with a known layout.
#[repr(C)]
struct Text(*const u8, usize);

// SAFETY: it stands for a `&'static str`.
unsafe impl Sync for Text {}

impl Text {
    fn as_str(&self) -> &'static str {
        // SAFETY: `Site::new` took both fields from a `&'static str`.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.0, self.1)) }
    }
}

#[repr(transparent)]
struct Link(AtomicPtr<Tally>);

impl Link {
    const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    fn get(&self) -> Option<&'static Tally> {
        // SAFETY: only null and `&'static Tally` are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Makes `tally` the head of this list; `next` is its link in it.
    fn push(&self, tally: &'static Tally, next: &Link) {
        let _always_pushed = self.0.fetch_update(Release, Acquire, |head| {
            next.0.store(head, Relaxed);
            Some(std::ptr::from_ref(tally).cast_mut())
        });
    }

    fn walk(&self, next: fn(&Tally) -> &Link) -> impl Iterator<Item = &'static Tally> {
        std::iter::successors(self.get(), move |tally| next(tally).get())
    }
}

/// The tallies that this thread holds for one site, by sign. It has no destructor, so reaching it costs one load.
pub struct Held([Cell<Option<&'static Tally>>; 2]);

impl Held {
    pub const fn none() -> Self {
        Self([Cell::new(None), Cell::new(None)])
    }
}

/// Hands a thread's tallies back when it ends, so that memory follows the threads alive at once.
struct HeldByThread(Link);

thread_local! {
    static HELD_BY_THREAD: HeldByThread = const { HeldByThread(Link::none()) };
}

impl Drop for HeldByThread {
    fn drop(&mut self) {
        let mut next = self.0.get();
        while let Some(tally) = next {
            next = tally.next_of_thread.get();
            let _already_gone = tally.held.try_with(|held| held.0[tally.negative as usize].set(None));
            tally.taken.store(false, Release);
        }
    }
}

impl Site {
    pub const fn new(kind: Kind, name: &'static str, file: &'static str, line: u32) -> Self {
        Self {
            name: Text(name.as_ptr(), name.len()),
            file: Text(file.as_ptr(), file.len()),
            line,
            kind: match kind {
                Kind::Count => 0,
                Kind::Sum => 1,
                Kind::Histogram => 2,
                Kind::Time => 3,
            },
            public_kind: kind,
            tallies: [Link::none(), Link::none()],
        }
    }

    /// `kind` is the site's own, given again so that the compiler knows it.
    #[inline(always)]
    pub fn record(&'static self, held: &'static LocalKey<Held>, kind: Kind, value: impl Value) {
        let value = value.widen();
        let (negative, magnitude) = (value < 0, value.unsigned_abs() as u64);
        match held.try_with(|held| held.0[usize::from(negative)].get()) {
            Ok(Some(tally)) if tally.epoch.load(Relaxed) == ROOT.epoch.load(Relaxed) => tally.add(kind, magnitude),
            _ => self.record_first(held, negative, magnitude),
        }
    }

    /// The first value from this thread, or the first since a reset.
    #[cold]
    #[inline(never)]
    fn record_first(&'static self, key: &'static LocalKey<Held>, negative: bool, magnitude: u64) {
        let sign = usize::from(negative);
        let already_held = key.try_with(|held| held.0[sign].get()).ok().flatten();
        let tally = already_held.unwrap_or_else(|| self.take_tally(key, negative));
        tally.enter_epoch();
        tally.add(self.public_kind, magnitude);
        if already_held.is_some() {
            return;
        }
        let kept = HELD_BY_THREAD.try_with(|thread| {
            thread.0.push(tally, &tally.next_of_thread);
            let _already_gone = key.try_with(|held| held.0[sign].set(Some(tally)));
        });
        if kept.is_err() {
            // The thread is running its last destructors, and nothing would hand the tally back later.
            tally.taken.store(false, Release);
        }
    }

    fn take_tally(&'static self, held: &'static LocalKey<Held>, negative: bool) -> &'static Tally {
        let own = &self.tallies[usize::from(negative)];
        let take = |tally: &&Tally| tally.taken.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        if let Some(free) = own.walk(|tally| &tally.next_of_site).find(take) {
            return free;
        }
        reset_in_forked_children();
        let zero = || AtomicU64::new(0);
        let tally = leak(Tally {
            next: Link::none(),
            site: self,
            negative: negative.into(),
            buckets: (self.public_kind == Kind::Histogram).then(|| leak(Buckets(std::array::from_fn(|_| zero())))),
            epoch: zero(),
            count: zero(),
            total_low: zero(),
            total_high: zero(),
            least: zero(),
            greatest: zero(),
            next_of_site: Link::none(),
            next_of_thread: Link::none(),
            held,
            taken: AtomicBool::new(true),
        });
        ROOT.tallies.push(tally, &tally.next);
        own.push(tally, &tally.next_of_site);
        tally
    }
}

/// Only the holder writes, so a plain load and store are exact. Returns whether the word wrapped.
#[inline(always)]
fn increase(word: &AtomicU64, amount: u64) -> bool {
    let (sum, wrapped) = word.load(Relaxed).overflowing_add(amount);
    word.store(sum, Relaxed);
    wrapped
}

impl Tally {
    #[inline(always)]
    fn add(&self, kind: Kind, magnitude: u64) {
        if !matches!(kind, Kind::Count) {
            if increase(&self.total_low, magnitude) {
                increase(&self.total_high, 1);
            }
            self.least.store(self.least.load(Relaxed).min(magnitude), Relaxed);
            self.greatest.store(self.greatest.load(Relaxed).max(magnitude), Relaxed);
        }
        if let (Kind::Histogram, Some(buckets)) = (kind, self.buckets) {
            increase(&buckets.0[bucket_of(magnitude)], 1);
        }
        // Last, so that whoever sees a count also sees a least and a greatest value.
        self.count.store(self.count.load(Relaxed).wrapping_add(1), Release);
    }

    fn enter_epoch(&self) {
        let epoch = ROOT.epoch.load(Relaxed);
        if self.epoch.load(Relaxed) != epoch {
            let buckets = self.buckets.iter().flat_map(|buckets| &buckets.0);
            for word in [&self.count, &self.total_low, &self.total_high, &self.greatest].into_iter().chain(buckets) {
                word.store(0, Relaxed);
            }
            self.least.store(u64::MAX, Relaxed);
            self.epoch.store(epoch, Release);
        }
    }

    fn read(&self, epoch: u64) -> Option<Counter> {
        if self.epoch.load(Acquire) != epoch {
            return None;
        }
        let count = self.count.load(Acquire);
        let sign = if self.negative == 0 { 1 } else { -1 };
        let signed = |low: u64, high: u64| {
            let (low, high) = (sign * i128::from(low), sign * i128::from(high));
            (low.min(high), low.max(high))
        };
        let total = (i128::from(self.total_high.load(Relaxed)) << 64) + i128::from(self.total_low.load(Relaxed));
        let (min, max) = signed(self.least.load(Relaxed), self.greatest.load(Relaxed));
        let buckets = self.buckets.iter().flat_map(|buckets| &buckets.0).enumerate().filter_map(|(index, count)| {
            let (count, (low, high)) = (count.load(Relaxed), bounds_of(index));
            let (low, high) = signed(low, high);
            (count > 0).then_some(Bucket { low, high, count })
        });
        let (name, kind, buckets) = (self.site.name.as_str(), self.site.public_kind, buckets.collect());
        // A reset in the meantime may have let the holder clear half of what was read.
        let whole = count > 0 && ROOT.epoch.load(Relaxed) == epoch;
        whole.then_some(Counter { name, kind, count, total: sign * total, min, max, buckets })
    }
}

#[inline(always)]
fn bucket_of(magnitude: u64) -> usize {
    if magnitude < EXACT_BUCKETS {
        magnitude as usize
    } else {
        EXACT_BUCKETS as usize + (magnitude.ilog2() - EXACT_BUCKETS.ilog2()) as usize
    }
}

fn bounds_of(bucket: usize) -> (u64, u64) {
    match (bucket as u64).checked_sub(EXACT_BUCKETS) {
        None => (bucket as u64, bucket as u64),
        Some(doublings) => {
            let low = EXACT_BUCKETS << doublings;
            (low, low + (low - 1))
        }
    }
}

/// Bypasses the global allocator, which may itself be counting.
fn leak<T: Sync>(value: T) -> &'static T {
    const { assert!(size_of::<T>() > 0) };
    let layout = Layout::new::<T>();
    // SAFETY: the size is not zero. The block fits a `T`, is written before it is read, and is never freed.
    unsafe {
        let block = System.alloc(layout).cast::<T>();
        if block.is_null() {
            handle_alloc_error(layout);
        }
        block.write(value);
        &*block
    }
}

/// Otherwise what the parent counted before the fork would show in both processes.
fn reset_in_forked_children() {
    #[cfg(all(unix, not(miri)))]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
        }
        extern "C" fn in_child() {
            reset();
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.swap(true, Relaxed) {
            // SAFETY: the handler does one atomic addition, which is allowed after a fork.
            unsafe { pthread_atfork(None, None, Some(in_child)) };
        }
    }
}

pub fn reset() {
    ROOT.epoch.fetch_add(1, Relaxed);
}

/// A counter for each tally in use; names repeat.
pub fn read() -> Vec<Counter> {
    let epoch = ROOT.epoch.load(Relaxed);
    ROOT.tallies.walk(|tally| &tally.next).filter_map(|tally| tally.read(epoch)).collect()
}

/// Records its own lifetime, in whichever thread drops it.
pub struct Timer {
    site: &'static Site,
    held: &'static LocalKey<Held>,
    start: Instant,
}

impl Timer {
    #[inline]
    pub fn start((site, held): (&'static Site, &'static LocalKey<Held>)) -> Self {
        Self { site, held, start: Instant::now() }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        let nanoseconds = u64::try_from(self.start.elapsed().as_nanos()).unwrap_or(u64::MAX);
        self.site.record(self.held, Kind::Time, nanoseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_cover_every_magnitude_once() {
        let mut next = 0;
        for bucket in 0..BUCKETS {
            let (low, high) = bounds_of(bucket);
            assert_eq!((u128::from(low), bucket_of(low), bucket_of(high)), (next, bucket, bucket));
            next = u128::from(high) + 1;
        }
        assert_eq!(next, 1 << 64);
    }

    #[test]
    fn threads_that_follow_each_other_share_one_tally() {
        for _ in 0..50 {
            std::thread::spawn(|| crate::count!("short thread")).join().unwrap();
        }
        let counts = read().into_iter().filter(|part| part.name == "short thread").map(|part| part.count);
        assert_eq!(counts.collect::<Vec<_>>(), [50]);
    }
}

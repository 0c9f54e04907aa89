//! The library as a program sees it. Resets are global, so the tests take turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::thread;
use tallyprof_counters::{Counter, Kind, count, histogram, reset, snapshot, sum, time};

const ODD_SIZE: usize = 77_777;

struct CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if COUNT_ALLOCATIONS.load(Ordering::Relaxed) {
            histogram!("allocated", layout.size());
        }
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
static COUNT_ALLOCATIONS: AtomicBool = AtomicBool::new(false);

fn from_zero() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    reset();
    turn
}

fn counter(name: &str) -> Counter {
    snapshot().get(name).unwrap_or_else(|| panic!("no counter {name}")).clone()
}

#[test]
fn threads_lose_nothing_whether_running_or_ended() {
    let _turn = from_zero();
    let work = || {
        for value in 0..100_000u32 {
            count!("hits");
            sum!("values", value);
        }
    };
    let (worked, read) = (Barrier::new(3), Barrier::new(3));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (work(), worked.wait(), read.wait()));
        }
        for ended in [scope.spawn(work), scope.spawn(work)] {
            ended.join().unwrap();
        }
        worked.wait();
        let counters = snapshot();
        read.wait();
        assert_eq!(counters.get("hits").unwrap().count(), 400_000);
        assert_eq!(counters.get("values").unwrap().total(), Some(4 * 4_999_950_000));
    });
}

#[test]
fn destructors_of_thread_locals_count_in_either_order() {
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            hit();
        }
    }
    fn hit() {
        count!("late");
    }
    thread_local!(static LAST: Last = const { Last });
    let _turn = from_zero();
    thread::spawn(|| (LAST.with(|_| ()), hit())).join().unwrap();
    thread::spawn(|| (hit(), LAST.with(|_| ()))).join().unwrap();
    assert_eq!(counter("late").count(), 4);
}

#[test]
fn a_reset_reaches_a_thread_that_is_still_running() {
    let _turn = from_zero();
    let step = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            for value in [1000, 3] {
                histogram!("sizes", value);
                step.wait();
                step.wait();
            }
        });
        step.wait();
        reset();
        let after_reset = snapshot();
        step.wait();
        step.wait();
        step.wait();
        assert!(after_reset.is_empty());
    });
    let sizes = counter("sizes");
    assert_eq!((sizes.count(), sizes.min(), sizes.max(), sizes.buckets().len()), (1, Some(3), Some(3), 1));
}

#[test]
fn extreme_values_stay_exact() {
    let _turn = from_zero();
    for _ in 0..3 {
        histogram!("extremes", u64::MAX);
    }
    for value in [i64::MIN, -20, -1, 0] {
        histogram!("extremes", value);
    }
    let (extremes, most, least) = (counter("extremes"), i128::from(u64::MAX), i128::from(i64::MIN));
    assert_eq!(extremes.total(), Some(3 * most + least - 21));
    assert_eq!((extremes.min(), extremes.max()), (Some(least), Some(most)));
    let buckets: Vec<_> = extremes.buckets().iter().map(|bucket| (bucket.low, bucket.high, bucket.count)).collect();
    assert_eq!(buckets, [(-most, least, 1), (-31, -16, 1), (-1, -1, 1), (0, 0, 1), (1 << 63, most, 3)]);
}

#[test]
fn one_name_adds_up_across_places_and_instances_but_not_kinds() {
    fn generic<T>(_: T) {
        count!("shared");
    }
    let _turn = from_zero();
    generic(1);
    generic("one");
    count!("shared");
    sum!("shared", true);
    let found: Vec<_> = snapshot().iter().map(|counter| (counter.kind(), counter.count(), counter.total())).collect();
    assert_eq!(found, [(Kind::Count, 3, None), (Kind::Sum, 1, Some(1))]);
}

#[test]
fn a_timed_scope_ends_with_its_block_or_a_panic_and_can_cross_threads() {
    fn sendable(_: impl Send) {}
    let _turn = from_zero();
    let panicked = std::panic::catch_unwind(|| {
        time!("scope");
        assert!(snapshot().is_empty());
        std::panic::resume_unwind(Box::new(7));
    });
    assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&7));
    assert_eq!(counter("scope").count(), 1);
    sendable(async {
        time!("waiting");
        std::future::ready(()).await;
    });
}

#[test]
fn a_global_allocator_can_count() {
    let _turn = from_zero();
    COUNT_ALLOCATIONS.store(true, Ordering::Relaxed);
    thread::spawn(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(ODD_SIZE)))).join().unwrap();
    COUNT_ALLOCATIONS.store(false, Ordering::Relaxed);
    assert_eq!(counter("allocated").max(), Some(ODD_SIZE as i128));
}

#[test]
fn the_table_lines_up_and_shows_control_characters_as_text() {
    let _turn = from_zero();
    count!("red\x1b[31m");
    for length in [2, 2, 20] {
        histogram!("length", length);
    }
    let table = "\
count  total  mean  min  max  counter
    3     24  8.00    2   20  length
    2                           2
    1                           16 to 31
    1                         red\\u{1b}[31m
";
    assert_eq!(snapshot().to_string(), table);
}

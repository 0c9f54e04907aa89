//! Two threads take turns at each lock: one holds it while the other asks for it, and times that by itself.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, RwLock};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

const ROUNDS: u32 = 4;
const HOLD: Duration = Duration::from_millis(150);

static BUSY: Mutex<u64> = Mutex::new(0);
static CALM: Mutex<u64> = Mutex::new(0);
static TABLE: RwLock<u64> = RwLock::new(0);
static DONE: Condvar = Condvar::new();
#[cfg(feature = "parking_lot")]
static LOT: (parking_lot::Mutex<u64>, parking_lot::RwLock<u64>) = (parking_lot::Mutex::new(0), parking_lot::RwLock::new(0));

macro_rules! turns {
    ($hold:ident, $holding:expr, $ask:ident, $asking:expr) => {{
        #[inline(never)]
        fn $hold(keep: &dyn Fn()) {
            let _guard = $holding;
            keep();
        }
        #[inline(never)]
        fn $ask() -> Instant {
            let _guard = $asking;
            Instant::now()
        }
        spawn(|| play(&stringify!($ask)[4..], $hold, $ask))
    }};
}

fn until(counter: &AtomicU32, least: u32) {
    while counter.load(SeqCst) < least {
        sleep(Duration::from_millis(1));
    }
}

fn play(name: &str, hold: impl Fn(&dyn Fn()) + Sync, ask: impl Fn() -> Instant) {
    let [held, asked, got] = &[0; 3].map(AtomicU32::new);
    let asker = Path::new("/proc").join(std::fs::read_link("/proc/thread-self").unwrap()).join("stat");
    // On a loaded machine a thread can yield, or be kept by the recorder, for longer than the lock is held.
    let sleeps = || std::fs::read_to_string(&asker).unwrap().contains(") S ");
    scope(|scope| {
        scope.spawn(|| {
            for round in 1..=ROUNDS {
                hold(&|| {
                    held.store(round, SeqCst);
                    until(asked, round);
                    sleep(HOLD);
                    while !sleeps() {
                        sleep(HOLD);
                    }
                });
                until(got, round);
            }
        });
        let mut waited = Duration::ZERO;
        for round in 1..=ROUNDS {
            until(held, round);
            asked.store(round, SeqCst);
            let start = Instant::now();
            waited += ask() - start;
            got.store(round, SeqCst);
        }
        println!("{name} {}", waited.as_secs_f64());
    });
}

fn main() {
    for _ in 0..100_000 {
        *CALM.lock().unwrap() += 1;
    }
    let games = [
        turns!(hold_busy, BUSY.lock(), ask_busy, BUSY.lock()),
        turns!(hold_table, TABLE.read(), ask_table, TABLE.write()),
        #[cfg(feature = "parking_lot")]
        turns!(hold_parked, LOT.0.lock(), ask_parked, LOT.0.lock()),
        #[cfg(feature = "parking_lot")]
        turns!(hold_shared, LOT.1.write(), ask_shared, LOT.1.read()),
    ];
    drop(DONE.wait_timeout(CALM.lock().unwrap(), Duration::from_millis(100)));
    games.into_iter().for_each(|game| game.join().unwrap());
}

//! The time-stamp counter: its rate, and what reading it costs a probe.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub fn now() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub nanoseconds_per_tick: f64,
    /// The ticks that one event adds to the program's time.
    pub event_cost: i64,
}

impl Clock {
    pub fn calibrate() -> Self {
        const SPAN: Duration = Duration::from_millis(4);
        const BATCH: u64 = 256;
        // Of several tries, the one in which the two clocks were read closest together.
        let both = || {
            (0..8).map(|_| (now(), Instant::now(), now())).min_by_key(|(before, _, after)| after.wrapping_sub(*before))
        };
        let start = both().unwrap_or((now(), Instant::now(), 0));
        let mut costs = Vec::new();
        while costs.is_empty() || start.1.elapsed() < SPAN {
            let (first, mut left) = (now(), BATCH);
            while left > 0 {
                black_box(now());
                left -= 1;
            }
            costs.push(now().wrapping_sub(first) / (BATCH + 1));
        }
        costs.sort_unstable();
        let end = both().unwrap_or(start);
        let ticks = end.0.wrapping_sub(start.0).max(1);
        Self {
            nanoseconds_per_tick: (end.1 - start.1).as_nanos() as f64 / ticks as f64,
            event_cost: costs[costs.len() / 2] as i64,
        }
    }

    /// Taking the probes' cost out can leave a very short time below zero.
    pub fn nanoseconds(self, ticks: i64) -> u64 {
        (ticks as f64 * self.nanoseconds_per_tick) as u64
    }

    pub fn seconds(self, ticks: i64) -> f64 {
        ticks.max(0) as f64 * self.nanoseconds_per_tick / 1e9
    }
}

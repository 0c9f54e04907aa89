//! Live bytes over time, in a fixed number of slices that double in length as the run goes on.

use tallyprof_profile::{Heap, HeapMoment};

#[derive(Clone)]
pub struct Timeline {
    /// In ticks of the time-stamp counter, as are all times here.
    start: u64,
    /// A slice is 2 to this power long.
    shift: u32,
    /// The most live bytes in each slice so far. Never empty.
    highest: Vec<u64>,
    open_until: u64,
    live: u64,
}

impl Timeline {
    pub fn new(start: u64) -> Self {
        Self { start, shift: 10, highest: vec![0], open_until: start, live: 0 }
    }

    /// A time that seems to run backwards, as between processors, falls in the last slice.
    #[inline]
    pub fn set(&mut self, ticks: u64, live: u64) {
        if ticks >= self.open_until {
            self.advance(ticks);
        }
        self.live = live;
        if let Some(highest) = self.highest.last_mut() {
            *highest = live.max(*highest);
        }
    }

    #[cold]
    pub fn advance(&mut self, ticks: u64) {
        let elapsed = ticks.saturating_sub(self.start);
        while elapsed >> self.shift >= Heap::MOST_MOMENTS as u64 {
            self.highest = self.highest.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
            self.shift += 1;
        }
        let slices = self.highest.len().max((elapsed >> self.shift) as usize + 1);
        self.highest.resize(slices, self.live);
        self.open_until = self.start.saturating_add((slices as u64).saturating_mul(1 << self.shift));
    }

    /// Without the slices that equal the one before, but for the last.
    pub fn moments(&self, seconds_at: impl Fn(u64) -> f64) -> Vec<HeapMoment> {
        let is_needed =
            |&at: &usize| at == 0 || at + 1 == self.highest.len() || self.highest[at] != self.highest[at - 1];
        let moment = |at: usize| HeapMoment {
            seconds: seconds_at(self.start.saturating_add((at as u64) << self.shift)),
            bytes: self.highest[at],
        };
        (0..self.highest.len()).filter(is_needed).map(moment).collect()
    }
}

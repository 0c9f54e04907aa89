//! Rebuilds one thread's calls from its events.
//!
//! A call is known by where its return address lies. That survives exceptions and `longjmp`, which end calls without an
//! exit, and shows a tail call as a second entry at the same place.

use crate::clock::Clock;
use crate::x86_64::CallEvent;
use rustc_hash::FxHashMap;
use tallyprof_profile::DurationTally;

/// Stack pointers further apart than this are on different stacks, such as a signal handler's.
const LARGEST_STACK: u32 = 1 << 28;
/// Only a damaged ring nests calls deeper.
const DEEPEST: usize = 1 << 24;
/// No sum of times that a real clock gave comes near overflowing.
const LONGEST_GAP: u64 = 1 << 52;
const NO_CALLER: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct FunctionRow {
    pub number: u32,
    pub self_ticks: i64,
    pub total_ticks: i64,
    pub durations: DurationTally,
    open: u32,
}

#[derive(Clone, Default)]
pub struct ArcRow {
    /// Indexes of function rows.
    pub caller: u32,
    pub callee: u32,
    pub ticks: i64,
    open: u32,
}

#[derive(Clone, Copy)]
struct Frame {
    slot: u32,
    function: u32,
    arc: u32,
    /// On the thread's own clock, and on the real one.
    start: i64,
    real_start: u64,
}

/// A call that has ended, on the real clock.
#[derive(Clone, Copy)]
pub struct Call {
    pub number: u32,
    pub start: u64,
    pub ticks: u64,
}

#[derive(Clone, Default)]
pub struct Replay {
    pub functions: Vec<FunctionRow>,
    pub arcs: Vec<ArcRow>,
    /// Returns that no entry explains.
    pub unmatched: u64,
    function_rows: FxHashMap<u32, u32>,
    /// By the caller's row and the callee's number.
    arc_rows: FxHashMap<(u32, u32), u32>,
    stack: Vec<Frame>,
    /// The thread's time without the probes'.
    time: i64,
    real_time: u64,
}

fn is_below(slot: u32, stack_pointer: u32) -> bool {
    (1..LARGEST_STACK).contains(&stack_pointer.wrapping_sub(slot))
}

impl Replay {
    pub fn event(&mut self, real_time: u64, word: u64, clock: Clock, ended: &mut impl FnMut(Call)) {
        self.advance(real_time, clock.event_cost);
        let (event, slot) = CallEvent::parse(word);
        while self.stack.last().is_some_and(|top| is_below(top.slot, slot)) {
            self.close(clock, ended);
        }
        match event {
            CallEvent::Entry(number) => {
                // Tail calls that come round to the same function would otherwise pile up without end.
                let mut chain = self.stack.iter().rev().take_while(|frame| frame.slot == slot);
                let repeated = chain.position(|frame| self.functions[frame.function as usize].number == number);
                (0..repeated.map_or(0, |depth| depth + 1)).for_each(|_| self.close(clock, ended));
                self.open(number, slot);
            }
            CallEvent::Exit(_) => {
                // Calls on another stack may lie above it, left by `siglongjmp` or a switch of fibres.
                let mut candidates = self.stack.iter().rev().take_while(|frame| !is_below(slot, frame.slot)).take(4096);
                let above = candidates.position(|frame| frame.slot == slot);
                self.unmatched += u64::from(above.is_none());
                (0..above.unwrap_or(0)).for_each(|_| self.close(clock, ended));
                while self.stack.last().is_some_and(|top| top.slot == slot) {
                    self.close(clock, ended);
                }
            }
            CallEvent::Resume => {}
        }
    }

    fn advance(&mut self, real_time: u64, cost: i64) {
        let gap = real_time.saturating_sub(std::mem::replace(&mut self.real_time, real_time));
        if let Some(top) = self.stack.last().filter(|_| gap < LONGEST_GAP) {
            let own = &mut self.functions[top.function as usize].self_ticks;
            (*own, self.time) = (own.wrapping_add(gap as i64 - cost), self.time.wrapping_add(gap as i64 - cost));
        }
    }

    /// The thread has been waiting for the recorder since its last event.
    pub fn skip_to(&mut self, real_time: u64) {
        self.real_time = real_time;
    }

    fn open(&mut self, number: u32, slot: u32) {
        if self.stack.len() == DEEPEST {
            return;
        }
        let caller = self.stack.last().map_or(NO_CALLER, |top| top.function);
        let arc = *self.arc_rows.entry((caller, number)).or_insert_with(|| {
            let callee = *self.function_rows.entry(number).or_insert_with(|| {
                self.functions.push(FunctionRow { number, ..FunctionRow::default() });
                self.functions.len() as u32 - 1
            });
            self.arcs.push(ArcRow { caller, callee, ..ArcRow::default() });
            self.arcs.len() as u32 - 1
        });
        let row = &mut self.arcs[arc as usize];
        row.open += 1;
        self.functions[row.callee as usize].open += 1;
        self.stack.push(Frame { slot, function: row.callee, arc, start: self.time, real_start: self.real_time });
    }

    /// Under recursion, only the outermost call adds to a total.
    fn close(&mut self, clock: Clock, ended: &mut impl FnMut(Call)) {
        let Some(frame) = self.stack.pop() else { return };
        let ticks = self.time.wrapping_sub(frame.start);
        let (function, arc) = (&mut self.functions[frame.function as usize], &mut self.arcs[frame.arc as usize]);
        (function.open, arc.open) = (function.open - 1, arc.open - 1);
        function.total_ticks = function.total_ticks.wrapping_add(if function.open == 0 { ticks } else { 0 });
        arc.ticks = arc.ticks.wrapping_add(if arc.open == 0 { ticks } else { 0 });
        function.durations.add(clock.nanoseconds(ticks));
        ended(Call {
            number: function.number,
            start: frame.real_start,
            ticks: self.real_time.saturating_sub(frame.real_start),
        });
    }

    /// Ends the calls that are still open.
    pub fn finish(&mut self, real_time: u64, clock: Clock, ended: &mut impl FnMut(Call)) {
        self.advance(real_time, 0);
        while !self.stack.is_empty() {
            self.close(clock, ended);
        }
    }

    /// Forgets all times; the open calls start now.
    pub fn restart(&mut self, real_time: u64) {
        let open: Vec<_> =
            self.stack.iter().map(|frame| (self.functions[frame.function as usize].number, frame.slot)).collect();
        *self = Self { real_time, ..Self::default() };
        open.into_iter().for_each(|(number, slot)| self.open(number, slot));
    }

    /// The arcs between timed functions, by their numbers.
    pub fn numbered_arcs(&self) -> impl Iterator<Item = ((u32, u32), i64)> {
        let number = |row: u32| self.functions.get(row as usize).map(|function| function.number);
        self.arcs.iter().filter_map(move |arc| Some(((number(arc.caller)?, number(arc.callee)?), arc.ticks)))
    }
}

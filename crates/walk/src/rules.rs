//! Teaches the probes how to leave each frame, and remembers which code each of their labels stands for.

use crate::layout::{ReturnRule, WalkLayout};
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tallyprof_binary::Catalog;
use tallyprof_record::stream::shared_word;
use tallyprof_sample::{AddressSpace, Ending, Frame, LiveMemory, Memory, RegisterSet, Stack, Unwinder, WayOut};

/// No return address, and not an empty place either, whose rule must be 0.
const FORGOTTEN: u64 = 1;

/// One thread's part of the shared memory. A later thread of the same image may inherit it.
pub struct Slab {
    pub memory: Arc<MmapRaw>,
    /// How many of [`Rules::learnt`] it has been given.
    taught: usize,
}

impl Slab {
    pub fn new(memory: Arc<MmapRaw>) -> Self {
        Self { memory, taught: 0 }
    }

    pub fn word(&self, offset: u32) -> &AtomicU64 {
        shared_word(&self.memory, offset)
    }

    fn put(&self, place: u32, return_address: u64, rule: u64) {
        self.word(place + 8).store(rule, Ordering::Relaxed);
        self.word(place).store(return_address, Ordering::Release);
    }

    fn teach(&self, layout: WalkLayout, return_address: u64, rule: u64) {
        let mut places = layout.places_of(return_address);
        let is_free = |&place: &u32| [0, FORGOTTEN, return_address].contains(&self.word(place).load(Ordering::Relaxed));
        let place = places.clone().find(is_free).or_else(|| places.nth(self.taught % 8));
        place.into_iter().for_each(|place| self.put(place, return_address, rule));
    }

    /// The thread may be running, but not in the code that is forgotten.
    pub fn forget(&self, places: impl Iterator<Item = u32>, is_stale: impl Fn(u64) -> bool) {
        for word in places.map(|place| self.word(place)) {
            _ = word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |known| is_stale(known).then_some(FORGOTTEN));
        }
    }
}

/// What a label stands for: as a rule one frame.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Label {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// A stack that ends here is whole.
    pub is_outermost: bool,
}

/// For all processes.
pub struct Teacher {
    pub(crate) unwinder: Unwinder,
    pub(crate) labels: Vec<Label>,
    numbers: FxHashMap<Label, u32>,
}

/// For one address space.
#[derive(Clone, Default)]
pub struct Rules {
    space: AddressSpace,
    is_current: bool,
    known: FxHashMap<u64, u64>,
    /// Return addresses, in the order that they became known.
    learnt: Vec<u64>,
    /// Of the modules.
    code: Vec<Range<u64>>,
}

/// A thread that waits in the walk.
pub struct Walker<'a> {
    pub tid: i32,
    /// Of the return address that it has reached.
    pub slot: u64,
    pub frame_pointer: u64,
    pub slab: &'a mut Slab,
    pub layout: WalkLayout,
}

impl Walker<'_> {
    fn registers(&self, return_address: u64) -> RegisterSet {
        RegisterSet::new(return_address, self.slot.wrapping_add(8), Some(self.frame_pointer))
    }
}

impl Teacher {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        // The probes find the label 0 for the return address 0.
        let labels = vec![Label { frames: Vec::new(), is_outermost: true }, Label::default()];
        let numbers = labels.iter().cloned().zip(0..).collect();
        Self { unwinder: Unwinder::new(catalog), labels, numbers }
    }

    fn number(&mut self, label: Label) -> u32 {
        const LOST: u32 = 1;
        let next = self.labels.len() as u32;
        if next == ReturnRule::MOST_LABELS {
            return self.numbers.get(&label).copied().unwrap_or(LOST);
        }
        *self.numbers.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            next
        })
    }

    /// Learns the rest of the stack too, and passes on what other threads have learnt, to spare the thread more stops.
    pub(crate) fn learn(&mut self, rules: &mut Rules, walker: Walker, return_address: u64) {
        if !std::mem::replace(&mut rules.is_current, true) {
            self.unwinder.read_mappings(&mut rules.space, walker.tid);
        }
        let (mut memory, mut registers) = (LiveMemory::new(walker.tid), walker.registers(return_address));
        let starts_in_function = memory.word(walker.slot) != Some(return_address);
        for depth in 0..WalkLayout::MOST_FRAMES {
            let is_return = depth > 0 || !starts_in_function;
            let (address, step) =
                (registers.ip(), self.unwinder.step(&rules.space, &registers, is_return, &mut memory));
            if address > FORGOTTEN && !rules.known.contains_key(&address) {
                let is_outermost = step.way_out == WayOut::Outermost;
                let label = self.number(Label { frames: step.frame.into_iter().collect(), is_outermost });
                rules.known.insert(address, rule_for(step.way_out).encode(label));
                rules.learnt.push(address);
            }
            let Some(caller) = step.caller else { break };
            registers = caller;
        }
        let Walker { slab, layout, .. } = walker;
        for &address in &rules.learnt[slab.taught..] {
            slab.taught += 1;
            rules.known.get(&address).into_iter().for_each(|&rule| slab.teach(layout, address, rule));
        }
        if let Some(&rule) = rules.known.get(&return_address) {
            slab.teach(layout, return_address, rule);
            slab.put(layout.answer(), return_address, rule);
        }
    }

    /// Answers with one label for all the frames outside the one that the thread has reached.
    pub(crate) fn unwind(&mut self, rules: &Rules, walker: Walker) {
        let (mut memory, mut stack) = (LiveMemory::new(walker.tid), Stack::default());
        let registers = walker.registers(memory.word(walker.slot).unwrap_or(0));
        self.unwinder.unwind(&rules.space, registers, true, &mut memory, &mut stack);
        let frames = stack.frames.into_iter().skip(1).collect();
        let label = self.number(Label { frames, is_outermost: stack.ending == Ending::Whole });
        walker.slab.put(walker.layout.answer(), FORGOTTEN, ReturnRule::End.encode(label));
    }
}

fn rule_for(way_out: WayOut) -> ReturnRule {
    // The unwinder measures to the caller's stack pointer, and the probes to the return address below it.
    let below_slot = |saved: Option<i64>| saved.map_or(0, |saved| (-8i64).saturating_sub(saved));
    match way_out {
        WayOut::Outermost | WayOut::Lost => ReturnRule::End,
        WayOut::Offset { from_frame_pointer: false, offset, saved } => {
            ReturnRule::Above { distance: offset, saved: below_slot(saved) }
        }
        WayOut::Offset { from_frame_pointer: true, offset, saved } => {
            ReturnRule::AboveFramePointer { distance: offset.saturating_sub(8), saved: below_slot(saved) }
        }
        WayOut::Stored { offset } => ReturnRule::Realigned { below: -offset },
        WayOut::Intricate => ReturnRule::AskRecorder,
    }
}

impl Rules {
    /// Forgets the return addresses where a module has come or gone, and gives them, sorted.
    pub fn set_code(&mut self, code: Vec<Range<u64>>) -> Vec<u64> {
        let old = std::mem::replace(&mut self.code, code);
        let gone = old.iter().filter(|range| !self.code.contains(range));
        let changed: Vec<_> = gone.chain(self.code.iter().filter(|range| !old.contains(range))).collect();
        if changed.is_empty() {
            return Vec::new();
        }
        self.is_current = false;
        let is_stale = |address: &u64| changed.iter().any(|range| (range.start..=range.end).contains(address));
        let mut stale: Vec<u64> = self.known.extract_if(|address, _| is_stale(address)).map(|(it, _)| it).collect();
        stale.sort_unstable();
        stale
    }
}

//! From a sample to its stack: by a copy of the stack, by the kernel's chain, or by its address alone.

use super::facts::Facts;
use super::tasks::Tasks;
use linux_perf_data::linux_perf_event_reader::{CpuMode, SampleRecord};
use rustc_hash::FxHashMap;
use tallyprof_profile::Note;
use tallyprof_sample::{Ending, Frame, RegisterSet, Stack, StackCopy};

/// The entries of a chain from here up say whose addresses follow.
const FIRST_CONTEXT: u64 = -4095_i64 as u64;
const KERNEL_CONTEXT: u64 = -128_i64 as u64;
const USER_CONTEXT: u64 = -512_i64 as u64;

/// Where a frame is: the sampled instruction or, in a caller, the last byte of the call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    File(Frame),
    /// Anywhere in a file that is not to be had.
    Missing {
        build: u32,
    },
    Generated {
        pid: i32,
        address: u64,
    },
    Kernel {
        address: u64,
    },
    Unknown,
}

/// A frame under its caller, which is an earlier node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub caller: Option<u32>,
    pub place: Place,
}

#[derive(Default)]
pub struct Stacks {
    pub nodes: Vec<Node>,
    numbers: FxHashMap<Node, u32>,
    /// Of the sample at hand, innermost first.
    places: Vec<Place>,
    unwound: Stack,
    has_callers: bool,
    has_foreign_copies: bool,
}

impl Stacks {
    /// Gives the innermost node, and whether the outermost frames are missing.
    pub fn add(&mut self, sample: &SampleRecord, pid: i32, tasks: &mut Tasks, facts: &Facts) -> (u32, bool) {
        self.places.clear();
        self.follow_chain(sample, pid, tasks);
        let has_user_frames = self.places.iter().any(|place| !matches!(place, Place::Kernel { .. }));
        let cut = !has_user_frames && self.unwind(sample, pid, tasks, facts);
        self.has_callers |= self.places.len() > 1;
        // With precise events, the registers are an instruction ahead of the one that was sampled.
        let sampled = sample.ip.map(|address| match sample.cpu_mode {
            CpuMode::Kernel => Place::Kernel { address },
            CpuMode::User | CpuMode::Unknown => tasks.place_at(pid, address).unwrap_or(Place::Unknown),
            _ => Place::Unknown,
        });
        let is_kernels = |place: &Place| matches!(place, Place::Kernel { .. });
        match (self.places.first_mut(), sampled) {
            (Some(innermost), Some(sampled)) if is_kernels(innermost) == is_kernels(&sampled) => *innermost = sampled,
            (Some(_), None) => {}
            (_, sampled) => self.places.insert(0, sampled.unwrap_or(Place::Unknown)),
        }
        if self.places.first().is_some_and(is_kernels) {
            tasks.kernel.start_naming(facts);
        }
        let mut caller = None;
        for &place in self.places.iter().rev() {
            caller = Some(*self.numbers.entry(Node { caller, place }).or_insert_with_key(|&node| {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }));
        }
        (caller.unwrap_or_default(), cut)
    }

    pub fn lack(&self) -> Option<Note> {
        if self.has_foreign_copies {
            Some(Note::ForeignStacks)
        } else {
            (!self.has_callers).then_some(Note::WithoutStacks)
        }
    }

    fn follow_chain(&mut self, sample: &SampleRecord, pid: i32, tasks: &Tasks) {
        let Some(chain) = &sample.callchain else { return };
        let mut context = if sample.cpu_mode == CpuMode::Kernel { KERNEL_CONTEXT } else { USER_CONTEXT };
        let mut is_return_address = false;
        for entry in (0..chain.len()).filter_map(|index| chain.get(index)) {
            if entry >= FIRST_CONTEXT {
                (context, is_return_address) = (entry, false);
                continue;
            }
            let address = entry.wrapping_sub(is_return_address.into());
            match context {
                KERNEL_CONTEXT => self.places.push(Place::Kernel { address }),
                USER_CONTEXT => match tasks.place_at(pid, address) {
                    Some(place) => self.places.push(place),
                    // Code without frame pointers sends the kernel into data.
                    None if is_return_address => return,
                    None => self.places.push(Place::Unknown),
                },
                _ => {}
            }
            is_return_address = true;
        }
    }

    /// Gives whether the stack is cut.
    fn unwind(&mut self, sample: &SampleRecord, pid: i32, tasks: &mut Tasks, facts: &Facts) -> bool {
        let Some((registers, (bytes, copied))) = sample.user_regs.as_ref().zip(sample.user_stack) else { return false };
        if facts.architecture.as_ref().is_some_and(|architecture| architecture != "x86_64") {
            self.has_foreign_copies = true;
            return false;
        }
        let Some((registers, start)) = RegisterSet::of_perf(|bit| registers.get(bit)) else { return false };
        let bytes = bytes.as_slice();
        let copy = StackCopy { start, bytes: bytes.get(..copied as usize).unwrap_or(&bytes) };
        let in_call = sample.cpu_mode == CpuMode::Kernel && registers.is_in_system_call();
        tasks.unwind(pid, registers, in_call, copy, &mut self.unwound);
        self.places.extend(self.unwound.frames.iter().map(|&frame| tasks.place_of(pid, frame)));
        self.unwound.ending != Ending::Whole
    }
}

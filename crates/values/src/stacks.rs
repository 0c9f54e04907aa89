//! The call stack of a thread that has stopped after a match.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Catalog, FileAddress, ProcessAddress};
use tallyprof_naming::{Namer, Spot};
use tallyprof_profile::FrameId;
use tallyprof_record::Registers;
use tallyprof_record::extension::Stopped;
use tallyprof_rewrite::x86_64::RequestFrame;
use tallyprof_sample::{AddressSpace, Ending, Frame, ImageId, LiveMemory, Place, RegisterSet, Stack, Unwinder};

const MOST_FRAMES: usize = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallStack {
    /// Innermost first.
    frames: Arc<[Frame]>,
    is_whole: bool,
}

pub struct Stacks {
    unwinder: Unwinder,
    spaces: FxHashMap<ImageId, AddressSpace>,
}

impl Stacks {
    pub fn new(catalog: &Arc<Catalog>) -> Self {
        Self { unwinder: Unwinder::new(catalog.clone()), spaces: FxHashMap::default() }
    }

    pub fn forget_mappings(&mut self, image: ImageId) {
        self.spaces.remove(&image);
    }

    /// `address` is the spot's, in its file. Return addresses are the original ones, so shadows do not matter.
    pub fn unwind(
        &mut self,
        stopped: Stopped,
        address: u64,
        frame: &RequestFrame,
        rest: &Registers,
    ) -> Option<CallStack> {
        let ip = stopped.space.mapped_at(ProcessAddress(frame.return_address))?.bias.in_process(FileAddress(address)).0;
        let sp = frame.rsp.wrapping_add(crate::x86_64::Spot::DEPTH_AT_REQUEST);
        let (
            &RequestFrame { rax, rdx, rcx, rsi, rdi, r11, .. },
            &Registers { rbx, rbp, r8, r9, r10, r12, r13, r14, r15, .. },
        ) = (frame, rest);
        let mut registers = RegisterSet::new(ip, sp, Some(rbp));
        for (number, value) in
            [rax, rdx, rcx, rbx, rsi, rdi, rbp, sp, r8, r9, r10, r11, r12, r13, r14, r15].into_iter().enumerate()
        {
            registers.set(number, Some(value));
        }
        let space = self.spaces.entry(stopped.image).or_insert_with(|| {
            let mut space = AddressSpace::default();
            self.unwinder.read_mappings(&mut space, stopped.tid);
            space
        });
        let mut stack = Stack::default();
        self.unwinder.unwind(space, registers, false, &mut LiveMemory::new(stopped.tid), &mut stack);
        let is_whole = stack.ending == Ending::Whole && stack.frames.len() <= MOST_FRAMES;
        Some(CallStack { frames: stack.frames.into_iter().take(MOST_FRAMES).collect(), is_whole })
    }

    /// Outermost first.
    pub fn name(&self, stack: &CallStack, namer: &mut Namer) -> Vec<FrameId> {
        let places: Vec<_> =
            stack.frames.iter().rev().map(|&frame| self.unwinder.place(ImageId::default(), frame)).collect();
        let spots = places.iter().map(|place| match place {
            Place::File { binary, address } => Spot::File(binary, *address),
            _ => Spot::Jit(None),
        });
        let innermost = namer.stack((!stack.is_whole).then_some(Spot::Label("[truncated]")).into_iter().chain(spots));
        let profile = &*namer.profile_mut();
        let outwards = std::iter::successors(Some(innermost), |&stack| profile[stack].caller);
        let mut frames: Vec<_> = outwards.map(|stack| profile[stack].frame).collect();
        frames.reverse();
        frames
    }
}

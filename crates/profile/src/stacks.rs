//! Call stacks, as a tree of frames, and the samples that fell on them.

use crate::{FrameId, FunctionId, Profile, SourceLine, StackId, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A place in a function. An inlined call is a frame of its own, with the address of the frame that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: FunctionId,
    /// In the function's module: the sampled instruction, or the last byte of the call.
    pub address: Option<u64>,
    pub source: Option<SourceLine>,
}

/// A frame under its caller, which always comes earlier in the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub caller: Option<StackId>,
    pub frame: FrameId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unit {
    #[default]
    Seconds,
    /// Whatever the input counted, as with folded stacks.
    Weight,
    /// Of a clock whose rate is not known.
    Ticks,
    Bytes,
    Allocations,
}

impl Unit {
    /// As JSON and the exports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Weight => "weight",
            Self::Ticks => "ticks",
            Self::Bytes => "bytes",
            Self::Allocations => "allocations",
        }
    }

    /// Whether the weights are the heap's, which are counted rather than sampled.
    pub fn is_of_heap(self) -> bool {
        matches!(self, Self::Bytes | Self::Allocations)
    }
}

/// All the samples of one thread on one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub stack: StackId,
    pub thread: ThreadId,
    /// How many samples stand behind the weight, which says how certain it is; 0 where that is not known.
    pub count: u64,
    pub weight: f64,
    /// The thread was in the kernel: in a system call or a page fault, or waiting.
    pub in_kernel: bool,
    /// The outermost frames are missing.
    pub cut: bool,
}

impl Profile {
    /// The frames of a stack, innermost first.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(stack), |&id| self[id].caller).map(|id| &self[self[id].frame])
    }
}

/// Adds frames and stacks to one profile, each only once.
#[derive(Default)]
pub struct StackInterner {
    frames: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<Stack, StackId>,
}

impl StackInterner {
    pub fn frame(&mut self, profile: &mut Profile, frame: Frame) -> FrameId {
        *self.frames.entry(frame).or_insert_with(|| {
            profile.frames.push(frame);
            FrameId::from_index(profile.frames.len() - 1)
        })
    }

    pub fn stack(&mut self, profile: &mut Profile, stack: Stack) -> StackId {
        *self.stacks.entry(stack).or_insert_with(|| {
            profile.stacks.push(stack);
            StackId::from_index(profile.stacks.len() - 1)
        })
    }

    /// The stack of `frame` called from `caller`.
    pub fn push(&mut self, profile: &mut Profile, caller: Option<StackId>, frame: Frame) -> StackId {
        let frame = self.frame(profile, frame);
        self.stack(profile, Stack { caller, frame })
    }
}

//! Call stacks, as a tree of frames.

use crate::references::references;
use crate::validate::require;
use crate::{FrameId, Function, FunctionId, IdMap, Invalid, Note, Profile, References, SourceLine, StackId, Thinning};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The most frames in one stack.
pub const MAX_STACK_DEPTH: u32 = 1 << 20;
/// The most frames in the stacks of one metric's samples together, which some exports write out one by one.
const MAX_SAMPLED_FRAMES: u64 = 1 << 32;
/// The function that stands for the middle of a stack in a profile that was thinned.
const LEFT_OUT: &str = "[left out]";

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

references! {
    Frame { function, source }
    Stack { caller, frame }
}

impl Profile {
    /// The frames of a stack, innermost first.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(stack), |&id| self[id].caller).map(|id| &self[self[id].frame])
    }

    /// For whoever has rebuilt the table of stacks: `moved` has the new id of each old one.
    pub fn follow_stacks(&mut self, moved: Vec<StackId>) {
        let map = IdMap::of_stacks(moved);
        self.metrics.remap(&map);
        self.heaps.remap(&map);
        self.waits.remap(&map);
        self.locality.remap(&map);
    }

    pub(crate) fn check_stacks(&self) -> Result<(), Invalid> {
        let follows_its_caller = |(index, stack): (usize, &Stack)| stack.caller.is_none_or(|id| id.index() < index);
        require(self.stacks.iter().enumerate().all(follows_its_caller), "a stack comes before its caller")?;
        require(self.deepest_stack() <= MAX_STACK_DEPTH, "a stack is deeper than the limit of 1,048,576 frames")
    }

    pub(crate) fn check_sampled_frames(&self) -> Result<(), Invalid> {
        let depths = self.stack_depths();
        for metric in &self.metrics {
            let frames: u64 = metric.samples.iter().map(|sample| u64::from(depths[sample.stack.index()])).sum();
            require(frames <= MAX_SAMPLED_FRAMES, "the samples are past the limit of 4 billion frames in all")?;
        }
        Ok(())
    }

    /// Whether the stacks of a profile whose ids all resolve are past a limit.
    pub(crate) fn has_too_many_frames(&self) -> bool {
        self.deepest_stack() > MAX_STACK_DEPTH || self.check_sampled_frames().is_err()
    }

    /// Leaves out the middle of the stacks that are over half as deep as the deepest. Each keeps its outer frames and
    /// the function that it was in, so self times stay as they are. `None` once that gains nothing.
    pub(crate) fn halve_stacks(&mut self) -> Option<Note> {
        let (depths, deepest) = (self.stack_depths(), self.deepest_stack());
        let kept_depth = deepest / 2;
        let left_out = self.left_out_frame();
        let old_stacks = std::mem::take(&mut self.stacks);
        let mut interner = StackInterner::default();
        let mut moved: Vec<StackId> = Vec::with_capacity(old_stacks.len());
        // For each old stack, the new one that is all that stays of it as a caller.
        let mut as_caller: Vec<StackId> = Vec::with_capacity(old_stacks.len());
        for (stack, depth) in old_stacks.iter().zip(depths) {
            let is_inlined = self[self[stack.frame].function].inlined;
            let callers = if is_inlined { &moved } else { &as_caller };
            let caller = stack.caller.map(|caller| callers[caller.index()]);
            let new = interner.stack(self, Stack { caller, frame: stack.frame });
            moved.push(new);
            as_caller.push(match stack.caller {
                Some(caller) if depth > kept_depth + 1 => as_caller[caller.index()],
                Some(caller) if depth > kept_depth => {
                    interner.stack(self, Stack { caller: Some(moved[caller.index()]), frame: left_out })
                }
                _ => new,
            });
        }
        self.follow_stacks(moved);
        self.metrics.iter_mut().for_each(crate::Metric::combine_samples);
        (self.deepest_stack() < deepest).then_some(Note::Thinned(Thinning::DeepStacks))
    }

    fn left_out_frame(&mut self) -> FrameId {
        let is_it = |frame: &Frame| self[frame.function].name == LEFT_OUT;
        if let Some(index) = self.frames.iter().position(is_it) {
            return FrameId::from_index(index);
        }
        let function = FunctionId::from_index(self.functions.len());
        self.functions.push(Function { name: LEFT_OUT.into(), ..Function::default() });
        self.frames.push(Frame { function, ..Frame::default() });
        FrameId::from_index(self.frames.len() - 1)
    }

    fn deepest_stack(&self) -> u32 {
        self.stack_depths().into_iter().max().unwrap_or(0)
    }

    fn stack_depths(&self) -> Vec<u32> {
        let mut depths: Vec<u32> = Vec::with_capacity(self.stacks.len());
        for stack in &self.stacks {
            let above = stack.caller.and_then(|caller| depths.get(caller.index()).copied());
            depths.push(above.unwrap_or(0) + 1);
        }
        depths
    }
}

/// Adds frames and stacks to one profile, each only once.
#[derive(Clone, Default)]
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

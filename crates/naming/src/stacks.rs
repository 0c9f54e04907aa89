//! Frames and stacks, with inlined functions as frames of their own.

use crate::{Namer, describe, map_in_parallel};
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress, InlineFrame};
use tallyprof_profile::{Frame, FrameId, Function, FunctionId, Module, ModuleId, Stack, StackId};

const JIT_MODULE: &str = "[jit]";
const NO_DEBUG_INFO: InlineFrame = InlineFrame { inlined: None, position: None };

/// Where one frame of a stack is: at the instruction that ran or, in a caller, at the last byte of the call.
#[derive(Clone, Copy, Debug)]
pub enum Spot<'a> {
    File(&'a Arc<Binary>, FileAddress),
    /// Code that no file holds, by the name that its JIT gave it.
    Jit(Option<&'a str>),
    /// A function of the kernel's.
    Kernel(&'a str),
    /// No code at all, such as `[kernel]`.
    Label(&'a str),
}

impl Namer {
    /// The stack of `spots`, outermost first. PLT stubs are left out.
    pub fn stack<'a>(&mut self, spots: impl IntoIterator<Item = Spot<'a>>) -> StackId {
        let stack = spots.into_iter().fold(None, |caller, spot| self.push(caller, spot));
        self.or_unknown(stack)
    }

    /// The stack of `spot` under `caller`, which is `caller` itself for a PLT stub.
    pub fn push(&mut self, caller: Option<StackId>, spot: Spot<'_>) -> Option<StackId> {
        let frames = self.frames(&[spot]);
        self.push_frames(caller, &frames[0])
    }

    pub(crate) fn push_frames(&mut self, caller: Option<StackId>, frames: &[FrameId]) -> Option<StackId> {
        frames.iter().fold(caller, |caller, &frame| Some(self.stacks.stack(&mut self.profile, Stack { caller, frame })))
    }

    pub(crate) fn or_unknown(&mut self, stack: Option<StackId>) -> StackId {
        stack.unwrap_or_else(|| self.stack([Spot::Label("[unknown]")]))
    }

    /// For each spot, its function and those inlined there, outermost first.
    pub(crate) fn frames(&mut self, spots: &[Spot<'_>]) -> Vec<Vec<FrameId>> {
        let lookups = spots.iter().map(|&spot| {
            let Spot::File(binary, address) = spot else { return None };
            let index = self.index_of(binary);
            Some((index, self.debug_info(index, binary)?, address))
        });
        let lookups: Vec<_> = lookups.collect();
        let inlining = map_in_parallel(&lookups, |lookup| {
            lookup.map_or_else(|| vec![NO_DEBUG_INFO], |(_, info, address)| info.frames_at(address))
        });

        let inlined = lookups.iter().zip(&inlining).filter_map(|(lookup, levels)| Some(((*lookup)?, levels)));
        self.name_inlined(inlined.flat_map(|((index, info, _), levels)| {
            levels.iter().filter_map(move |level| Some((index, level.inlined?, info)))
        }));

        spots.iter().zip(inlining).map(|(&spot, levels)| self.frames_of(spot, &levels)).collect()
    }

    fn frames_of(&mut self, spot: Spot<'_>, levels: &[InlineFrame]) -> Vec<FrameId> {
        let (binary, address) = match spot {
            Spot::File(binary, address) => (binary, address),
            Spot::Label(name) => return vec![self.frame_without_address(None, name)],
            Spot::Kernel(name) => {
                let module = self.pseudo_module(Module::KERNEL, None);
                self.profile[module].system = true;
                return vec![self.frame_without_address(Some(module), name)];
            }
            Spot::Jit(name) => {
                let module = self.pseudo_module(JIT_MODULE, Some("its code was made while the program ran"));
                return vec![self.frame_without_address(Some(module), name.unwrap_or(JIT_MODULE))];
            }
        };
        if binary.symbols().at(address).is_some_and(|symbol| symbol.is_plt) {
            return Vec::new();
        }
        let index = self.index_of(binary);
        let holder = self.function_in(index, crate::entry_of(binary, address), || describe(binary, address));
        let frames = levels.iter().map(|level| {
            let function: FunctionId = level.inlined.map_or(holder, |id| self.binaries[index].inlined[&id]);
            let frame = Frame { function, address: Some(address.0), source: self.line_in(index, level.position) };
            self.stacks.frame(&mut self.profile, frame)
        });
        frames.collect()
    }

    fn frame_without_address(&mut self, module: Option<ModuleId>, name: &str) -> FrameId {
        let function = self.function_without_address(Function { name: name.into(), module, ..Function::default() });
        self.stacks.frame(&mut self.profile, Frame { function, ..Frame::default() })
    }

    fn pseudo_module(&mut self, name: &'static str, uncounted: Option<&str>) -> ModuleId {
        *self.pseudo_modules.entry(name).or_insert_with(|| {
            let asked = self.profile.runs.iter().any(|run| run.counting > tallyprof_profile::Counting::None);
            let uncounted = uncounted.filter(|_| asked).map(Into::into);
            self.profile.modules.push(Module { path: name.into(), uncounted, ..Module::default() });
            ModuleId::from_index(self.profile.modules.len() - 1)
        })
    }
}

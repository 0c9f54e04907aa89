//! Which fields hold ids, stated once for both validation and merging.

use crate::*;

/// Where each row of one profile's tables went in another's.
#[derive(Debug, Default)]
pub struct IdMap {
    pub(crate) runs: Vec<RunId>,
    pub(crate) processes: Vec<ProcessId>,
    pub(crate) threads: Vec<ThreadId>,
    pub(crate) modules: Vec<ModuleId>,
    pub(crate) files: Vec<FileId>,
    pub(crate) functions: Vec<FunctionId>,
    pub(crate) frames: Vec<FrameId>,
    pub(crate) stacks: Vec<StackId>,
}

impl IdMap {
    pub fn apply<T: References>(&self, mut value: T) -> T {
        value.remap(self);
        value
    }
}

/// A value that holds ids.
pub trait References {
    /// Whether every id has a row in `profile`.
    fn resolves_in(&self, profile: &Profile) -> bool;
    fn remap(&mut self, map: &IdMap);
}

impl<T: References> References for Option<T> {
    fn resolves_in(&self, profile: &Profile) -> bool {
        self.iter().all(|item| item.resolves_in(profile))
    }

    fn remap(&mut self, map: &IdMap) {
        self.iter_mut().for_each(|item| item.remap(map));
    }
}

impl<T: References> References for Vec<T> {
    fn resolves_in(&self, profile: &Profile) -> bool {
        self.iter().all(|item| item.resolves_in(profile))
    }

    fn remap(&mut self, map: &IdMap) {
        self.iter_mut().for_each(|item| item.remap(map));
    }
}

impl<T: References> References for (u64, T) {
    fn resolves_in(&self, profile: &Profile) -> bool {
        self.1.resolves_in(profile)
    }

    fn remap(&mut self, map: &IdMap) {
        self.1.remap(map);
    }
}

/// Implements [`References`] for structs, given their fields that hold ids.
macro_rules! references {
    ($($type:ty { $($field:ident),+ })*) => {$(
        impl $crate::References for $type {
            fn resolves_in(&self, profile: &$crate::Profile) -> bool {
                $($crate::References::resolves_in(&self.$field, profile))&&+
            }

            fn remap(&mut self, map: &$crate::IdMap) {
                $($crate::References::remap(&mut self.$field, map);)+
            }
        }
    )*};
}
pub(crate) use references;

references! {
    Profile { heaps, probes, processes, threads, functions, frames, stacks, samples, counts, coverage, times, locality, gaps }
    Gap { process, module }
    Process { run }
    Thread { process }
    SourceLine { file }
    Function { module, source, code }
    CodeBytes { lines }
    Frame { function, source }
    Stack { caller, frame }
    Sample { stack, thread }
    Counts { process, functions, arcs, blocks, branches, lines }
    FunctionCount { function }
    ArcCount { caller, callee, source }
    BlockCount { function }
    BranchCount { function, source }
    LineCount { function, source }
    Times { process, functions, arcs, places, timeline }
    FunctionTime { function }
    ArcTime { caller, callee }
    PlaceTime { function, source }
    Timeline { calls }
    TimedCall { thread, function }
}

//! Which fields hold ids, stated once for both validation and merging.

use crate::*;

/// Where each row of one profile's tables went in another's. The ids of a table with `None` stay as they are.
#[derive(Debug, Default)]
pub struct IdMap {
    pub(crate) runs: Option<Vec<RunId>>,
    pub(crate) processes: Option<Vec<ProcessId>>,
    pub(crate) threads: Option<Vec<ThreadId>>,
    pub(crate) modules: Option<Vec<ModuleId>>,
    pub(crate) files: Option<Vec<FileId>>,
    pub(crate) functions: Option<Vec<FunctionId>>,
    pub(crate) copies: Option<Vec<CopyId>>,
    pub(crate) frames: Option<Vec<FrameId>>,
    pub(crate) stacks: Option<Vec<StackId>>,
}

impl IdMap {
    pub fn of_stacks(moved: Vec<StackId>) -> Self {
        Self { stacks: Some(moved), ..Self::default() }
    }

    pub fn of_functions(moved: Vec<FunctionId>) -> Self {
        Self { functions: Some(moved), ..Self::default() }
    }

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

/// Implements [`References`] for types that hold no ids.
macro_rules! no_references {
    ($($type:ty),+) => {$(
        impl References for $type {
            fn resolves_in(&self, _: &Profile) -> bool {
                true
            }

            fn remap(&mut self, _: &IdMap) {}
        }
    )+};
}

no_references!(Run, Module, SourceFile, Note, NamedCounter);

references! {
    Process { run }
    Thread { process }
    SourceLine { file }
    Function { module, source, code }
    CodeBytes { lines }
}

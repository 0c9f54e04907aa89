//! Typed indexes into the tables of a [`Profile`].

use crate::{
    Frame, Function, IdMap, InlinedCopy, Module, Process, Profile, References, Run, SourceFile, Stack, Thread,
};
use serde::{Deserialize, Serialize};

macro_rules! table_ids {
    ($($id:ident => $table:ident: $item:ty),* $(,)?) => {$(
        #[doc = concat!("An index into [`Profile::", stringify!($table), "`].")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $id(pub u32);

        impl $id {
            pub fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl References for $id {
            fn resolves_in(&self, profile: &Profile) -> bool {
                self.index() < profile.$table.len()
            }

            fn remap(&mut self, map: &IdMap) {
                if let Some(moved) = &map.$table {
                    *self = moved[self.index()];
                }
            }
        }

        impl std::ops::Index<$id> for Profile {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl std::ops::IndexMut<$id> for Profile {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$table[id.index()]
            }
        }
    )*};
}

table_ids! {
    RunId => runs: Run,
    ProcessId => processes: Process,
    ThreadId => threads: Thread,
    ModuleId => modules: Module,
    FileId => files: SourceFile,
    FunctionId => functions: Function,
    CopyId => copies: InlinedCopy,
    FrameId => frames: Frame,
    StackId => stacks: Stack,
}

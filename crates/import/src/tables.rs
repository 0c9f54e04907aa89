//! Fills a profile's tables for inputs that come with their own names.

use rustc_hash::FxHashMap;
use std::path::Path;
use tallyprof_profile::{FileId, Function, FunctionId, Module, ModuleId, Profile, RawPath, SourceFile, SourceLine};

/// Adds each module, file and function only once.
#[derive(Default)]
pub struct Tables {
    pub profile: Profile,
    modules: FxHashMap<RawPath, ModuleId>,
    files: FxHashMap<RawPath, FileId>,
    functions: FxHashMap<(Option<ModuleId>, String, Option<String>, bool), FunctionId>,
}

impl Tables {
    /// Goes on from what naming has found.
    pub fn after(profile: Profile) -> Self {
        let modules = profile.modules.iter().zip(0..).map(|(module, id)| (module.path.clone(), ModuleId(id))).collect();
        let files = profile.files.iter().zip(0..).map(|(file, id)| (file.path.clone(), FileId(id))).collect();
        Self { profile, modules, files, functions: FxHashMap::default() }
    }

    pub fn module(&mut self, path: impl AsRef<Path>) -> ModuleId {
        *self.modules.entry(RawPath::from(&path)).or_insert_with_key(|path| {
            self.profile.modules.push(Module { path: path.clone(), system: is_system(path), ..Module::default() });
            ModuleId::from_index(self.profile.modules.len() - 1)
        })
    }

    pub fn file(&mut self, path: &str) -> FileId {
        *self.files.entry(path.into()).or_insert_with_key(|path| {
            self.profile.files.push(SourceFile { path: path.clone(), ..SourceFile::default() });
            FileId::from_index(self.profile.files.len() - 1)
        })
    }

    /// Namesakes in one module are one function, unless their symbols differ.
    pub fn function(&mut self, function: Function) -> FunctionId {
        let key = (function.module, function.name.clone(), function.symbol.clone(), function.inlined);
        *self.functions.entry(key).or_insert_with(|| {
            self.profile.functions.push(function);
            FunctionId::from_index(self.profile.functions.len() - 1)
        })
    }

    /// The one function that stands for all the code of a module that has no name.
    pub fn unnamed_code(&mut self, module: Option<ModuleId>) -> FunctionId {
        let name = module.map_or("unknown".into(), |module| self.profile[module].path.base_name());
        let name = format!("[{}]", name.trim_matches(['[', ']']));
        self.function(Function { name, module, ..Function::default() })
    }
}

/// Line 0 stands for none.
pub fn source_line(file: Option<FileId>, line: impl TryInto<u32>) -> Option<SourceLine> {
    Some(SourceLine { file: file?, line: line.try_into().ok().filter(|&line| line > 0)? })
}

/// Without the file, only its name says whether it is a library.
fn is_system(path: &RawPath) -> bool {
    let name = path.base_name();
    let is_library = name.contains(".so") || name.contains(".ko");
    name.starts_with('[') || (is_library && tallyprof_binary::is_in_system_folder(path.as_path()))
}

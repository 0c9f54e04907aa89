//! Which functions are the user's own, for `--mine`.

use crate::standard_library::standard_functions;
use std::path::Path;
use tallyprof_profile::{Function, Module, Profile, crate_of, is_dependency_source};

/// For each function, whether it is the user's. `choice` says what the user said of a source file, a crate or a module.
pub fn own_functions(profile: &Profile, choice: impl Fn(&Path) -> Option<bool>) -> Vec<bool> {
    let workspace: Vec<&Path> = profile.runs.iter().flat_map(|run| &run.own_folders).map(|it| it.as_path()).collect();
    let is_in_workspace = |path: &Path| workspace.is_empty() || workspace.iter().any(|folder| path.starts_with(folder));
    let paths = || profile.files.iter().map(|file| file.path.as_path());
    let own_files: Vec<bool> = paths().map(|path| !is_dependency_source(path) && is_in_workspace(path)).collect();
    let chosen_files: Vec<_> = paths().map(|path| choice(path).or_else(|| choice(crate_of(path)?.as_ref()))).collect();
    let chosen_modules: Vec<_> = profile.modules.iter().map(|module| choice(module.path.as_path())).collect();

    let has_own_source = |function: &Function| function.source.is_some_and(|source| own_files[source.file.index()]);
    let mut modules_with_source = vec![false; profile.modules.len()];
    for module in profile.functions.iter().filter(|it| has_own_source(it)).filter_map(|function| function.module) {
        modules_with_source[module.index()] = !profile[module].system;
    }
    let own_modules = own_modules(profile, &modules_with_source, !workspace.is_empty());
    let is_own = |(function, is_standard): (&Function, bool)| {
        let by_file = function.source.and_then(|source| chosen_files[source.file.index()]);
        let Some(module) = function.module.map(|module| module.index()) else { return !is_standard };
        let is_written_here = !is_standard && (has_own_source(function) || !modules_with_source[module]);
        by_file.unwrap_or(match chosen_modules[module] {
            Some(is_included) => is_included && (is_written_here || !function.inlined),
            None => own_modules[module] && is_written_here,
        })
    };
    profile.functions.iter().zip(standard_functions(profile)).map(is_own).collect()
}

/// The programs that have sources of the user's. Where there is none, as under an interpreter, the libraries that do.
fn own_modules(profile: &Profile, with_source: &[bool], knows_workspace: bool) -> Vec<bool> {
    let is_program = |module: &Module| {
        let name = module.path.base_name();
        !module.system && module.path.as_path().is_absolute() && !name.ends_with(".so") && !name.contains(".so.")
    };
    let programs = || profile.modules.iter().map(is_program);
    let own_programs: Vec<bool> = programs().zip(with_source).map(|(is_program, &own)| is_program && own).collect();
    if own_programs.contains(&true) && !knows_workspace {
        own_programs
    } else if with_source.contains(&true) {
        with_source.into()
    } else {
        programs().collect()
    }
}

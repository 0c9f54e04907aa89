//! Which rows of a profile are one function of the source: its inlined copies, its clones and its pieces.

use crate::diff::{is_part, source_name};
use crate::lookup::last_name;
use crate::source::is_parallel_region;
use rustc_hash::FxHashMap;
use tallyprof_profile::{Function, FunctionId, Profile};

/// For each function, the one that stands for it: where there is one, the copy that is called by its plain name.
/// Hidden functions, and those without a source line, stand for themselves.
pub fn source_functions(profile: &Profile) -> Vec<FunctionId> {
    let mut identity = separate_functions(profile);
    let mut placed = identity.clone();
    placed.retain(|&id| profile[id].source.is_some() && !profile.counts.hides(id));
    let place = |id: FunctionId| (profile[id].module, profile[id].source);
    placed.sort_unstable_by_key(|&id| (place(id), id));
    for on_one_line in placed.chunk_by(|&a, &b| place(a) == place(b)).filter(|functions| functions.len() > 1) {
        unite(profile, on_one_line, &mut identity);
    }
    for (at, &region) in placed.iter().enumerate().filter(|&(_, &id)| is_parallel_region(&profile[id].name)) {
        let same_line = placed[at..].iter().take_while(|&&id| place(id) == place(region)).count();
        if let Some(routine) = routine_of(profile, region, &placed[..at + same_line]) {
            identity[region.index()] = identity[routine.index()];
        }
    }
    identity
}

/// For each function, itself.
pub fn separate_functions(profile: &Profile) -> Vec<FunctionId> {
    (0..profile.functions.len()).map(FunctionId::from_index).collect()
}

/// Whether it is code that the compiler moved out of a function, so that going there is no call of the source's.
pub fn is_piece(function: &Function) -> bool {
    is_part(&function.name) || is_parallel_region(&function.name)
}

fn unite(profile: &Profile, on_one_line: &[FunctionId], identity: &mut [FunctionId]) {
    let mut named: Vec<_> = on_one_line.iter().map(|&id| (source_name(&profile[id].name), id)).collect();
    named.retain(|&(_, id)| !is_parallel_region(&profile[id].name));
    named.sort_by_key(|&(name, id)| (name != profile[id].name, profile[id].inlined, is_part(&profile[id].name)));
    let mut firsts = FxHashMap::default();
    for &(name, id) in &named {
        // The destructor that also frees its object calls the other, and has the same name.
        let deletes = profile[id].symbol.as_ref().is_some_and(|symbol| symbol.contains("D0Ev"));
        identity[id.index()] = *firsts.entry((name, deletes)).or_insert(id);
    }
    // GCC gives the inlined copies of a file's private C++ functions no symbol, and so a name without parameters.
    for &(name, id) in named.iter().filter(|&&(_, id)| profile[id].inlined && profile[id].symbol.is_none()) {
        let arguments = name.find('<').filter(|_| name.ends_with('>')).map_or("", |start| &name[start..]);
        let is_it = |other: &str| other != name && last_name(other) == last_name(name) && other.contains(arguments);
        let mut called = named.iter().filter(|&&(other, id)| !profile[id].inlined && is_it(other));
        if let Some(&(first_name, first)) = called.next()
            && called.all(|&(other, _)| other == first_name)
        {
            identity[id.index()] = identity[first.index()];
        }
    }
}

/// The function that an OpenMP region is written in, among those that are defined no later than it is.
fn routine_of(profile: &Profile, region: FunctionId, before: &[FunctionId]) -> Option<FunctionId> {
    let file = |id: FunctionId| (profile[id].module, profile[id].source.map(|source| source.file));
    let same_file = before.iter().rev().copied().take_while(|&id| file(id) == file(region));
    let mut routines = same_file.filter(|&id| !is_parallel_region(&profile[id].name));
    // Only older versions of Clang leave the routine out of the region's name.
    match source_name(&profile[region].name).split("._omp_fn.").next()?.split(".omp_outlined").next()? {
        "" => routines.find(|&id| !profile[id].name.contains("operator()")),
        name => routines.find(|&id| source_name(&profile[id].name).trim_end_matches('_') == name.trim_end_matches('_')),
    }
}

//! Which functions `--hide-std` hides, and which tables fold unless `--show-std` is given.

use crate::system::system_functions;
use crate::walk::frame_of;
use rustc_hash::FxHashSet;
use tallyprof_profile::{Function, Profile, is_standard_source};

/// For each function, whether it is part of the standard library or of the system's libraries.
pub fn standard_functions(profile: &Profile) -> Vec<bool> {
    let mut hidden = system_functions(profile);
    add_internals(profile, &mut hidden);
    hidden
}

/// For each function, whether it is code of the standard library, or an intrinsic, that was inlined.
pub fn inlined_standard_functions(profile: &Profile) -> Vec<bool> {
    let standard_files: Vec<bool> = profile.files.iter().map(|file| is_standard_source(file.path.as_path())).collect();
    let is_standard = |function: &Function| match function.source {
        Some(source) => standard_files[source.file.index()],
        None => profile.is_standard(function),
    };
    profile.functions.iter().map(|function| function.inlined && is_standard(function)).collect()
}

/// A static C library's own helpers have no source, in a program that has, and only hidden code calls them.
fn add_internals(profile: &Profile, hidden: &mut [bool]) {
    let counted = profile.rows(|counts| &counts.arcs).map(|arc| (arc.caller, arc.callee));
    let sampled = profile
        .stacks
        .iter()
        .filter_map(|stack| Some((frame_of(profile, stack.caller?).function, profile[stack.frame].function)));
    let mut callees = vec![Vec::new(); hidden.len()];
    let mut is_suspect = vec![false; hidden.len()];
    let own =
        profile.functions.iter().zip(&*hidden).filter(|(function, hidden)| function.source.is_some() && !**hidden);
    let with_source: FxHashSet<_> = own.filter_map(|(function, _)| function.module).collect();
    for (caller, callee) in counted.chain(sampled) {
        let function = &profile[callee];
        if function.source.is_none()
            && function.name != "main"
            && function.module.is_some_and(|module| with_source.contains(&module))
        {
            is_suspect[callee.index()] = !hidden[callee.index()];
            callees[caller.index()].push(callee.index());
        }
    }
    let mut shown: Vec<usize> = (0..hidden.len()).filter(|&index| !hidden[index] && !is_suspect[index]).collect();
    while let Some(caller) = shown.pop() {
        shown.extend(callees[caller].iter().filter(|&&callee| std::mem::take(&mut is_suspect[callee])));
    }
    hidden.iter_mut().zip(is_suspect).for_each(|(hidden, is_suspect)| *hidden |= is_suspect);
}

//! Moves each allocation out of the allocator's wrappers, to the code that wanted the memory.

use crate::walk;
use tallyprof_profile::{Function, IdMap, Note, Profile, References, StackId};

/// All that these do to get memory is on their caller's behalf.
const WRAPPERS: &str = "strdup strndup wcsdup asprintf vasprintf asprintf_chk vasprintf_chk getline getdelim reallocarray \
    xmalloc xcalloc xrealloc xstrdup xstrndup xzalloc xmemdup xreallocarray xnmalloc g_malloc g_malloc0 g_malloc_n \
    g_malloc0_n g_realloc g_realloc_n g_try_malloc g_strdup g_strndup g_memdup2 cxa_allocate_exception rust_alloc \
    rust_alloc_zeroed rust_realloc rust_dealloc rustc::__rust_alloc rustc::__rust_alloc_zeroed rustc::__rust_realloc \
    rustc::__rust_dealloc alloc::alloc::alloc alloc::alloc::alloc_zeroed alloc::alloc::realloc alloc::alloc::dealloc";

/// `own` are the user's wrappers: names, which may end in `*`.
pub fn skip_wrappers(profile: &mut Profile, own: &[String]) {
    if profile.heaps.is_empty() {
        return;
    }
    for pattern in own.iter().filter(|pattern| !profile.functions.iter().any(|function| matches(pattern, function))) {
        profile.notes.push(Note::UnmatchedWrapper { pattern: pattern.clone() });
    }
    let is_wrapper = |function: &Function| {
        let name = function.name.trim_start_matches('_');
        WRAPPERS.split(' ').any(|wrapper| wrapper == name)
            || name.starts_with("operator new")
            || name.contains(" as core::alloc::global::GlobalAlloc>::")
            || own.iter().any(|pattern| matches(pattern, function))
    };
    let wrappers: Vec<bool> = profile.functions.iter().map(is_wrapper).collect();
    let standard: Vec<bool> = profile.functions.iter().map(|function| profile.is_standard(function)).collect();
    let outside_library = walk::nearest(profile, |frame| !standard[frame.function.index()]);
    let mut wrapper_callers: Vec<Option<StackId>> = Vec::with_capacity(profile.stacks.len());
    for stack in &profile.stacks {
        let outer = stack.caller.and_then(|caller| wrapper_callers[caller.index()]);
        wrapper_callers.push(outer.or(stack.caller.filter(|_| wrappers[profile[stack.frame].function.index()])));
    }
    let site = |stack: StackId| {
        let stack = wrapper_callers[stack.index()].unwrap_or(stack);
        // What a library allocates as it is loaded is its own, not the dynamic linker's.
        let is_caller = |&outside: &StackId| {
            profile[walk::frame_of(profile, outside).function]
                .module
                .is_none_or(|module| !profile[module].path.base_name().starts_with("ld-"))
        };
        outside_library[stack.index()].filter(is_caller).unwrap_or(stack)
    };
    let moved: Vec<StackId> = walk::stack_ids(profile).map(site).collect();
    profile.heaps.remap(&IdMap::of_stacks(moved));
}

fn matches(pattern: &str, function: &Function) -> bool {
    std::iter::once(&function.name).chain(&function.aliases).any(|name| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => {
            name.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '<', '.', ' ']))
        }
    })
}

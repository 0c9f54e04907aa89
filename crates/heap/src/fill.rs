//! Names the stacks of a ledger, and makes a profile's rows of them.

use crate::allocators::is_allocator_library;
use crate::ledger::Sums;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::{BadFree, Blocks, FunctionId, HeapStack, ModuleId, Profile, StackId};
use tallyprof_walk::{Path, PathNamer};

pub struct Filler<'a> {
    pub paths: PathNamer<'a>,
    /// The allocators' functions, by their number.
    pub functions: &'a [(Arc<Binary>, u64)],
}

impl Filler<'_> {
    pub fn stacks(&mut self, sums: &Sums) -> Vec<HeapStack> {
        let rows = sums.sites.iter().map(|site| {
            let ((stack, cut), mut sizes) = (self.paths.stack(site.path), site.sizes.clone());
            sizes.sort_unstable();
            HeapStack {
                stack,
                cut,
                allocated: site.allocated,
                at_peak: sums.at_peak(site),
                at_exit: site.live,
                leaked: if is_allocators_own(self.paths.namer.profile_mut(), stack) {
                    Blocks::default()
                } else {
                    site.leaked
                },
                short_lived: site.short_lived,
                smallest: site.smallest,
                largest: site.largest,
                sizes,
                allocator: self.allocator(site.path),
            }
        });
        rows.collect()
    }

    pub fn bad_frees(&mut self, sums: &Sums) -> Vec<BadFree> {
        let rows = sums.bad_frees.iter().map(|(&(path, earlier), &count)| BadFree {
            stack: self.paths.stack(path).0,
            count,
            allocated_at: earlier.map(|(allocated, _)| self.paths.stack(allocated).0),
            freed_at: earlier.map(|(_, freed)| self.paths.stack(freed).0),
        });
        let mut rows: Vec<BadFree> = rows.collect();
        rows.retain(|free| !empties_thread_cache(self.paths.namer.profile_mut(), free.stack));
        rows
    }

    fn allocator(&mut self, path: Path) -> Option<FunctionId> {
        let (binary, entry) = self.functions.get(self.paths.function(path)? as usize)?;
        Some(self.paths.namer.function(binary, FileAddress(*entry)))
    }
}

/// tcmalloc drops a block of its own as it starts, which is overhead and no leak of the program's.
fn is_allocators_own(profile: &Profile, stack: StackId) -> bool {
    let mut modules = profile.frames_of(stack).filter_map(|frame| profile[frame.function].module);
    let is_loader = |module: ModuleId| profile[module].path.base_name().starts_with("ld-");
    let is_allocator = |module: ModuleId| is_allocator_library(profile[module].path.as_path());
    let caller = profile.frames_of(stack).next().map(|frame| &profile[frame.function].name);
    caller.is_some_and(|name| name.starts_with("MallocExtension::Register"))
        || modules.next().is_some_and(is_allocator) && modules.all(|module| is_allocator(module) || is_loader(module))
}

/// When a thread ends, glibc passes the blocks in its cache to `free` a second time. Where it is stripped, that shows
/// only as a nameless caller on a stack that never leaves the library.
fn empties_thread_cache(profile: &Profile, stack: StackId) -> bool {
    let functions = || profile.frames_of(stack).map(|frame| &profile[frame.function]);
    let is_libc = |module: ModuleId| profile[module].path.base_name().starts_with("libc.");
    let stays_in_libc = functions().all(|function| function.module.is_some_and(is_libc));
    functions().next().is_some_and(|caller| {
        caller.name == "tcache_thread_shutdown"
            || caller.name.ends_with("arena_thread_freeres")
            || (caller.symbol.is_none() && stays_in_libc)
    })
}

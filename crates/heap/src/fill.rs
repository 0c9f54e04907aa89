//! Names the stacks of a ledger, and makes a profile's rows of them.

use crate::allocators::is_allocator_library;
use crate::ledger::Sums;
use crate::paths::{Path, Paths, Step};
use crate::rules::Teacher;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::{Namer, Spot};
use tallyprof_profile::{BadFree, Blocks, FunctionId, HeapStack, ModuleId, Profile, StackId};
use tallyprof_sample::{ImageId, Place};

pub struct Filler<'a> {
    pub namer: &'a mut Namer,
    pub paths: &'a Paths,
    pub teacher: &'a Teacher,
    /// The allocators' functions, by their number.
    pub functions: &'a [(Arc<Binary>, u64)],
    /// The stack of each path that has been named, and whether it is cut.
    pub named: FxHashMap<Path, (Option<StackId>, bool)>,
}

impl Filler<'_> {
    pub fn stacks(&mut self, sums: &Sums) -> Vec<HeapStack> {
        let rows = sums.sites.iter().map(|site| {
            let ((stack, cut), mut sizes) = (self.stack(site.path), site.sizes.clone());
            sizes.sort_unstable();
            HeapStack {
                stack,
                cut,
                allocated: site.allocated,
                at_peak: sums.at_peak(site),
                at_exit: site.live,
                leaked: if is_allocators_own(self.namer.profile_mut(), stack) {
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
            stack: self.stack(path).0,
            count,
            allocated_at: earlier.map(|(allocated, _)| self.stack(allocated).0),
            freed_at: earlier.map(|(_, freed)| self.stack(freed).0),
        });
        let mut rows: Vec<BadFree> = rows.collect();
        rows.retain(|free| !empties_thread_cache(self.namer.profile_mut(), free.stack));
        rows
    }

    fn allocator(&mut self, path: Path) -> Option<FunctionId> {
        let (_, Step::Function(number)) = self.paths.split(path)? else { return None };
        let (binary, entry) = self.functions.get(number as usize)?;
        Some(self.namer.function(binary, FileAddress(*entry)))
    }

    fn stack(&mut self, mut path: Path) -> (StackId, bool) {
        let mut unnamed = Vec::new();
        while let Some((caller, step)) = self.paths.split(path).filter(|_| !self.named.contains_key(&path)) {
            unnamed.push((path, caller, step));
            path = caller;
        }
        let (mut stack, mut cut) = self.named.get(&path).copied().unwrap_or((None, true));
        for (path, caller, step) in unnamed.into_iter().rev() {
            if let Step::Label(number) = step
                && let Some(label) = self.teacher.labels.get(number as usize)
            {
                cut &= !(caller == Path::default() && label.is_outermost);
                for &frame in label.frames.iter().rev() {
                    stack = match self.teacher.unwinder.place(ImageId(0), frame) {
                        Place::File { binary, address } => self.namer.push(stack, Spot::File(&binary, address)),
                        _ => self.namer.push(stack, Spot::Jit(None)),
                    };
                }
            }
            self.named.insert(path, (stack, cut));
        }
        (stack.unwrap_or_else(|| self.namer.stack([])), cut)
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

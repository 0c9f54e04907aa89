//! A module that has its own code back, and the patches of ours that the program may still put into it.
//!
//! A hooking library saves a function's first bytes before it makes them writable, and later writes them back: by then
//! they are a stale jump into the copy. So the copy is closed, and whoever faults there has the bytes mended.

use super::Space;
use crate::inject::Injector;
use crate::log::log;
use crate::memory::{Mapping, Memory, mappings};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use tallyprof_binary::ProcessAddress;
use tallyprof_profile::Note;
use tallyprof_rewrite::Mapped;
use tallyprof_rewrite::x86_64::resident::layout;

/// Fewer changed bytes may be the same as ours by chance.
const SHORTEST_STALE: usize = 3;
/// Changed bytes that are closer than this are taken to have been written together.
const LONGEST_GAP: usize = 5;

#[derive(Clone)]
pub struct Retired {
    pub mapped: Mapped,
    /// Running its copy faults.
    pub is_closed: bool,
    /// What we had written, by address in the process.
    patches: Arc<Vec<(u64, Vec<u8>)>>,
}

impl Retired {
    pub fn new(mapped: Mapped) -> io::Result<Self> {
        let patches = Mutex::new(Vec::new());
        mapped.patch_home(mapped.shadow.batches(), |address, bytes| {
            patches.lock().unwrap_or_else(PoisonError::into_inner).push((address, bytes.to_vec()));
            io::Result::Ok(())
        })?;
        let patches = Arc::new(patches.into_inner().unwrap_or_else(PoisonError::into_inner));
        Ok(Self { mapped, is_closed: false, patches })
    }

    fn original(&self, address: u64, length: usize) -> &[u8] {
        let binary = self.mapped.shadow.binary();
        binary.bytes_at(self.mapped.bias.in_file(ProcessAddress(address)), length as u64).unwrap_or_default()
    }

    /// Takes every patch out.
    pub fn restore(&self, memory: &Memory) -> io::Result<()> {
        self.patches
            .iter()
            .try_for_each(|(address, bytes)| memory.write(*address, self.original(*address, bytes.len())))
    }

    /// Takes out the patches that have come back in or near `range`, and says where they were.
    pub fn mend(&self, memory: &Memory, range: &Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let mut mended = Vec::new();
        for (start, patched) in self.patches.iter() {
            if range.end <= *start || start + patched.len() as u64 <= range.start {
                continue;
            }
            let (original, mut current) = (self.original(*start, patched.len()), vec![0; patched.len()]);
            memory.read(*start, &mut current)?;
            for run in changed_runs(original, &current) {
                if run.len() >= SHORTEST_STALE && current[run.clone()] == patched[run.clone()] {
                    memory.write(start + run.start as u64, &original[run.clone()])?;
                    mended.push(start + run.start as u64..start + run.end as u64);
                }
            }
        }
        Ok(mended)
    }
}

impl Space {
    /// Gives a module its own code back. No thread may be left in its copy.
    pub(crate) fn retire(&mut self, mapped: &Mapped, cause: Option<&Note>) -> io::Result<()> {
        let is_it = |other: &Mapped| Arc::ptr_eq(&other.shadow, &mapped.shadow);
        self.shadows.retain(|other| !is_it(other));
        for module in &mut self.modules {
            module.mapped.take_if(|other| is_it(other));
        }
        self.gaps.extend(cause.map(|cause| (mapped.shadow.binary().clone(), cause.clone())));
        let retired = Retired::new(mapped.clone())?;
        retired.restore(&self.memory)?;
        self.retired.push(retired);
        Ok(())
    }

    pub(crate) fn mend_stale_patches(&self, range: &Range<u64>) {
        for retired in self.retired.iter().filter(|_| self.may_hold_patches) {
            // The program may have unmapped that code, which then needs no mending.
            match retired.mend(&self.memory, range) {
                Ok(mended) if mended.is_empty() => {}
                outcome => log!("mending stale patches gave {outcome:x?}"),
            }
        }
    }

    pub(crate) fn set_copies_closed(&mut self, injector: &mut Injector, closed: bool) -> io::Result<()> {
        let access = if closed { libc::PROT_READ } else { libc::PROT_READ | libc::PROT_EXEC };
        for retired in self.retired.iter_mut().filter(|retired| retired.is_closed != closed) {
            let Range { start, end } = retired.mapped.range();
            injector.call(libc::SYS_mprotect, &[start, end - start, access as u64])?;
            retired.is_closed = closed;
        }
        Ok(())
    }

    /// Whether it runs no copy, and cannot come to run one again.
    pub(crate) fn has_own_code_for_good(&self) -> bool {
        self.link.is_none() && self.memory.is_open() && !self.may_hold_patches
    }

    /// Whether this is in one of our mappings.
    pub(crate) fn is_ours(&self, address: ProcessAddress) -> bool {
        self.in_routine(address) || self.copies().any(|copy| copy.contains(&address.0))
    }

    /// For a process that has all its code back. Writing to that code gave it private copies of the pages, which go too.
    pub(crate) fn leave_no_trace(&mut self, injector: &mut Injector) -> io::Result<()> {
        let was_patched = |code: u64| self.retired.iter().any(|retired| retired.mapped.home().contains(&code));
        let mappings = mappings(injector.tracee().0)?;
        for module in self.modules.iter().filter(|module| was_patched(module.code.start)) {
            let is_as_in_file = |mapping: &&Mapping| {
                let file = module.binary.data().get(mapping.offset as usize..).unwrap_or_default();
                let length = (mapping.range.end - mapping.range.start) as usize;
                self.memory.holds(mapping.range.start, &file[..length.min(file.len())])
            };
            for Mapping { range, .. } in mappings.iter().filter(|it| module.is_mapped_by(it)).filter(is_as_in_file) {
                let arguments = [range.start, range.end - range.start, libc::MADV_DONTNEED as u64];
                // Locked pages stay, which costs only memory.
                _ = injector.call(libc::SYS_madvise, &arguments);
            }
        }
        self.unmap_ours(injector, true)
    }

    /// Unmaps the slabs and the copies; `with_guards`, all that is ours.
    pub(crate) fn unmap_ours(&mut self, injector: &mut Injector, with_guards: bool) -> io::Result<()> {
        self.mend_stale_patches(&(0..u64::MAX));
        self.may_hold_patches = false;
        self.growths.clear();
        self.retired.iter_mut().for_each(|retired| retired.is_closed = false);
        let Some(link) = &mut self.link else { return Ok(()) };
        link.unmap(injector, &self.memory)?;
        if with_guards {
            // The last is where the instruction for these calls is.
            let stubs = self.stubs.drain(..).map(|guarded| guarded.stubs);
            for range in stubs.chain(std::iter::once(link.base..link.base + layout::END)) {
                injector.call(libc::SYS_munmap, &[range.start, range.end - range.start])?;
            }
        }
        Ok(())
    }
}

fn changed_runs(original: &[u8], current: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (index, _) in original.iter().zip(current).enumerate().filter(|(_, (before, now))| before != now) {
        match runs.last_mut() {
            Some(run) if index - run.end < LONGEST_GAP => run.end = index + 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

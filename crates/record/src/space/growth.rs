//! Brings a process the code of a large module as its units are reached.
//!
//! Batches are made once for the recording, linked once for a program and its forks, and patched into each process when
//! it next asks for anything.

use super::Space;
use crate::memory::Memory;
use memmap2::{MmapMut, UncheckedAdvice};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use tallyprof_binary::ProcessAddress;
use tallyprof_rewrite::{Conflict, HomePatches, Mapped};

const BATCHES_PER_SHEDDING: usize = 256;

/// Our view of a shadow, and how many batches are in it.
struct Filling {
    bytes: MmapMut,
    batches: usize,
}

#[derive(Clone)]
pub struct Growth {
    pub mapped: Mapped,
    filling: Rc<RefCell<Filling>>,
    /// The batches that this process has in its own code.
    pub patched: usize,
}

/// Why a process cannot have more of a module's code.
pub enum Stunted {
    By(Conflict),
    Failed(io::Error),
}

impl From<io::Error> for Stunted {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl Growth {
    /// `bytes` hold no batch yet.
    pub fn new(mapped: Mapped, bytes: MmapMut) -> Self {
        Self { mapped, filling: Rc::new(RefCell::new(Filling { bytes, batches: 0 })), patched: 0 }
    }

    pub fn has_room_for_counters(&self) -> bool {
        self.mapped.shadow.counters() <= self.mapped.most_counters
    }

    /// Links the batches that the shadow lacks. Returns how many it has.
    pub fn fill(&self) -> io::Result<usize> {
        let (Filling { bytes, batches }, all) = (&mut *self.filling.borrow_mut(), self.mapped.shadow.batches());
        if *batches == all {
            return Ok(all);
        }
        self.mapped.write_batches(bytes, *batches..all)?;
        // What has been written is the program's memory, and we seldom come back to it.
        if *batches == 0 || all % BATCHES_PER_SHEDDING == 0 {
            // SAFETY: the map is shared, so its contents stay. A failure only leaves the pages with us.
            _ = unsafe { bytes.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
        *batches = all;
        Ok(all)
    }

    /// For the child of a fork, which lacks what was patched for other threads before we heard of that fork.
    pub fn keep_only_what_is_in(&mut self, memory: &Memory) {
        let is_whole = |patches: HomePatches| patches.runs.iter().all(|(address, bytes)| memory.holds(*address, bytes));
        while self.patched > 1 && !self.mapped.home_patches(self.patched - 1).is_ok_and(is_whole) {
            self.patched -= 1;
        }
    }
}

impl Space {
    /// Makes sure that the unit at this address, if there is one, does not wait in this process.
    pub(crate) fn reach(&mut self, address: ProcessAddress, has_other_threads: bool) -> Result<(), Stunted> {
        let Some(base) = self.mapped_at(address).map(|mapped| mapped.base) else { return Ok(()) };
        let has_gone_on_alone = self.has_gone_on_alone();
        let Some(growth) = self.growths.iter_mut().find(|growth| growth.mapped.base == base) else { return Ok(()) };
        // Its threads may be anywhere in the units that waited.
        if has_gone_on_alone {
            return Err(Stunted::By(Conflict::Other("asked for code at a time when the recorder could not answer")));
        }
        growth.mapped.shadow.reach(growth.mapped.bias.in_file(address)).map_err(Stunted::By)?;
        if !growth.has_room_for_counters() {
            return Err(Stunted::By(Conflict::Other("ran more code than there was room to count")));
        }
        for batch in growth.patched..growth.fill()? {
            let patches = growth.mapped.home_patches(batch).map_err(io::Error::from)?;
            if has_other_threads {
                write_beside_threads(&self.memory, patches)?;
            } else {
                patches.runs.iter().try_for_each(|(address, bytes)| self.memory.write(*address, bytes))?;
            }
            growth.patched = batch + 1;
        }
        Ok(())
    }

    /// Whether a process of this program has given the units that waited their own bytes back, as it had no answer.
    pub(crate) fn has_gone_on_alone(&self) -> bool {
        !self.growths.is_empty() && self.link.as_ref().is_some_and(|link| link.arena.borrow().was_unanswered())
    }
}

/// No thread is in these units, but one may enter at any moment, and only a write of one byte is sure to be seen whole.
fn write_beside_threads(memory: &Memory, mut patches: HomePatches) -> io::Result<()> {
    patches.entries.iter().try_for_each(|&entry| memory.write(entry, &[HomePatches::TRAP]))?;
    let mut first_bytes = Vec::new();
    for (start, mut bytes) in std::mem::take(&mut patches.runs) {
        for &entry in patches.entries_in(start, &bytes) {
            first_bytes.push((entry, std::mem::replace(&mut bytes[(entry - start) as usize], HomePatches::TRAP)));
        }
        memory.write(start, &bytes)?;
    }
    first_bytes.into_iter().try_for_each(|(entry, byte)| memory.write(entry, &[byte]))
}

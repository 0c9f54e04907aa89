//! Gathers the counts for a checkpoint while the program runs on.
//!
//! A slab and its thread's place must be of one moment, but no two threads need be. So a thread that sleeps is read
//! from outside, and one that runs at its next stop, for as long as it takes to copy its counters.

use super::Tracer;
use super::signals::depart;
use crate::reading::{Reading, SlabCopy};
use crate::tally::Tally;
use crate::tracee::{Tracee, next_instruction};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::sync::Arc;
use tallyprof_binary::ProcessAddress;
use tallyprof_sample::{ImageId, Task};

#[derive(Default)]
pub struct Gathering {
    /// Each image's tally as it was at the start, and the slabs copied since.
    images: FxHashMap<ImageId, (Tally, Vec<SlabCopy>)>,
    awaited: FxHashSet<Tracee>,
    /// Later images are left to the next checkpoint, so that every process keeps its number from one to the next.
    next_image: u32,
}

impl Tracer<'_, '_> {
    pub(super) fn begin_gathering(&mut self) -> io::Result<()> {
        let mut gathering = Gathering { next_image: self.next_image, ..Gathering::default() };
        for (&id, image) in &self.images {
            let (mut tally, space) = (image.tally.clone(), image.space.borrow());
            tally.read_bindings(&space);
            let idle = image.free_slabs.iter().map(|&slab| SlabCopy::of(&space, slab));
            gathering.images.insert(id, (tally, idle.collect::<io::Result<_>>()?));
        }
        for (&tracee, thread) in &self.threads {
            let (Some(slab), Some(image)) = (thread.slab, self.images.get(&thread.image)) else { continue };
            let (space, mut task) = (image.space.borrow(), Task::new(image.pid, tracee.0, false));
            if !space.is_counting() || image.dies_by.is_some() {
                continue;
            }
            let (before, asleep) = (task.usage(), task.blocked());
            let copy = asleep.as_ref().map(|_| SlabCopy::of(&space, slab)).transpose()?;
            match (asleep.zip(copy), gathering.images.get_mut(&thread.image)) {
                (Some((at, copy)), Some((tally, copies))) if task.usage() == before && !task.is_runnable() => {
                    depart(&space, ProcessAddress(at.ip), at.sp, tally, false);
                    copies.push(copy);
                }
                // One that has ended meanwhile reports that, which is a stop too.
                _ => {
                    _ = tracee.interrupt();
                    gathering.awaited.insert(tracee);
                }
            }
        }
        self.gathering = Some(gathering);
        Ok(())
    }

    /// Call it first thing at each stop.
    pub(super) fn gather_from(&mut self, tracee: Tracee) -> io::Result<()> {
        let Some(gathering) = self.gathering.as_mut().filter(|it| it.awaited.contains(&tracee)) else { return Ok(()) };
        gathering.awaited.remove(&tracee);
        let Some(thread) = self.threads.get(&tracee) else { return Ok(()) };
        let (Some(slab), Some(image), Some((tally, copies))) =
            (thread.slab, self.images.get(&thread.image), gathering.images.get_mut(&thread.image))
        else {
            return Ok(());
        };
        let space = image.space.borrow();
        copies.push(SlabCopy::of(&space, slab)?);
        let registers = tracee.registers()?;
        depart(&space, next_instruction(&registers), registers.rsp, tally, false);
        Ok(())
    }

    /// Hands the counts on, once all threads have been read.
    pub(super) fn end_gathering(&mut self) {
        let is_whole = |it: &mut Gathering| !it.awaited.iter().any(|tracee| self.threads.contains_key(tracee));
        let Some(gathering) = self.gathering.take_if(is_whole) else { return };
        let mut processes = Vec::from_iter(self.ended.iter().filter(|it| it.image.0 < gathering.next_image).cloned());
        for (id, (tally, copies)) in gathering.images {
            self.let_extensions_read(id);
            let Some(image) = self.images.get(&id) else { continue };
            let mut reading = Reading::default();
            copies.into_iter().for_each(|copy| reading.add(&image.space.borrow(), &copy));
            processes.push(Arc::new(image.measure(id, tally, reading)));
        }
        self.session.begin_checkpoint(processes);
    }
}

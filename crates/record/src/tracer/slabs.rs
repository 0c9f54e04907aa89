//! Gives each thread counters of its own, and maps only as much of them as its process's modules need.

use super::guard::SPARE_ADDRESS_SPACE;
use super::occasions::Occasion;
use super::{Order, Tracer};
use crate::memory::{PAGE, mapped_size};
use crate::process;
use crate::tracee::{Registers, Tracee, gone};
use std::io;
use std::sync::Arc;
use tallyprof_rewrite::slab;
use tallyprof_sample::ImageId;

/// Enough for the counters of a small program.
const LEAST_COUNTER_ROOM: u64 = 64 << 10;

impl Tracer<'_, '_> {
    /// Points the thread's GS base at counters of its own.
    pub(super) fn give_slab(&mut self, tracee: Tracee) -> io::Result<()> {
        self.give_slab_by(tracee, tracee)
    }

    /// `caller` makes the system calls for it.
    pub(super) fn give_slab_by(&mut self, tracee: Tracee, caller: Tracee) -> io::Result<()> {
        let space = self.space_of(tracee)?;
        if !space.borrow().is_counting() || !self.has_room_for_slab(tracee)? {
            return Ok(());
        }
        let has_extension_memory = self.first_counter > slab::COUNTERS.next_multiple_of(PAGE as u32);
        let (thread, image) = self.parts(tracee)?;
        let arena = space.borrow().link.as_ref().ok_or_else(gone)?.arena.clone();
        let slab = match image.free_slabs.pop() {
            Some(slab) => slab,
            None => arena.borrow_mut().take_slab().inspect(|&slab| image.slabs.push(slab))?,
        };
        thread.slab = Some(slab);
        let address =
            self.inject(caller, |it| space.borrow_mut().link.as_mut().ok_or_else(gone)?.slab_address(it, slab))?;
        self.point_gs_at(tracee, address)?;
        if has_extension_memory {
            let views = &mut self.parts(tracee)?.1.slab_views;
            let view = match views.get(&slab) {
                Some(view) => view.clone(),
                None => Arc::new(arena.borrow().map_slab(slab)?),
            };
            views.insert(slab, view.clone());
            self.tell_extensions(tracee, |extension, stopped| extension.thread_started(stopped, &view));
        }
        Ok(())
    }

    pub(super) fn point_gs_at(&mut self, tracee: Tracee, slab_address: u64) -> io::Result<()> {
        tracee.set_gs_base(slab_address)?;
        self.parts(tracee)?.0.given_gs = Some(slab_address);
        Ok(())
    }

    /// Generated code can set GS with no system call. The thread's counts since then are lost.
    pub(super) fn notice_foreign_gs(&mut self, tracee: Tracee, registers: &Registers) -> io::Result<()> {
        let (thread, image) = self.parts(tracee)?;
        let is_counting = thread.slab.is_some() && image.space.borrow().is_counting();
        if is_counting && thread.given_gs.is_some_and(|ours| ours != registers.gs_base) {
            // So that its GS is left alone.
            thread.has_own_gs = true;
            self.step_back(tracee, Occasion::SetsGs);
        }
        Ok(())
    }

    /// Steps back if one more would take a process too near its limit on address space.
    fn has_room_for_slab(&mut self, tracee: Tracee) -> io::Result<bool> {
        let space = self.space_of(tracee)?;
        let length = space.borrow().link.as_ref().map_or(0, |link| link.slab_length);
        let limit = if space.borrow().has_address_limit {
            process::limit(tracee.0, process::Resource::AddressSpace)?
        } else {
            None
        };
        let Some(limit) = limit else { return Ok(true) };
        let has_room = mapped_size(tracee.0)? + length + SPARE_ADDRESS_SPACE <= limit;
        if !has_room {
            self.step_back(tracee, Occasion::NearsAddressLimit);
        }
        Ok(has_room)
    }

    /// Call it when modules have been added, before any of their code runs.
    pub(super) fn fit_slabs(&mut self, tracee: Tracee) -> io::Result<()> {
        let first_counter = u64::from(self.first_counter);
        let (thread, image) = self.parts(tracee)?;
        let (id, has_slabs, mut space) = (thread.image, !image.slabs.is_empty(), image.space.borrow_mut());
        let needed = u64::from(space.counters_end);
        let Some(link) = space.link.as_mut().filter(|link| link.slab_length < needed) else { return Ok(()) };
        // Growing stops every thread, so it leaves room for half as much again.
        let room = ((needed - first_counter) * 3 / 2).max(LEAST_COUNTER_ROOM);
        link.slab_length = (first_counter + room).next_multiple_of(PAGE).min(link.arena.borrow().slab_size);
        drop(space);
        if has_slabs {
            self.orders.push_back(Order::GrowSlabs(id, tracee));
        }
        Ok(())
    }

    /// `asker` makes the system calls for all the threads that share its memory.
    pub(super) fn grow_slabs(&mut self, id: ImageId, asker: Tracee) -> io::Result<()> {
        let space = self.images.get(&id).ok_or_else(gone)?.space.clone();
        if !space.borrow().is_counting() {
            return Ok(());
        }
        self.pause_space(&space);
        let threads: Vec<Tracee> = self.images_in(&space).into_iter().flat_map(|id| self.live_threads(id)).collect();
        for tracee in threads {
            let Some((thread, slab)) = self.threads.get(&tracee).and_then(|it| Some((it, it.slab?))) else { continue };
            let is_stopped = !thread.in_vfork;
            let address =
                self.inject(asker, |it| space.borrow_mut().link.as_mut().ok_or_else(gone)?.slab_address(it, slab))?;
            if is_stopped {
                let moved = self.point_gs_at(tracee, address);
                self.check(tracee, "moving a thread's counters", moved);
            }
        }
        Ok(())
    }
}

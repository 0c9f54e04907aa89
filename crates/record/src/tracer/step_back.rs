//! Gives a program its own code back before counting can hurt it. The counts so far are kept, as lower bounds.

use super::occasions::{Extent, Occasion};
use super::signals::depart;
use super::{Order, Tracer};
use crate::log::log;
use crate::space::{SharedSpace, Space};
use crate::tracee::{Registers, Setback, Status, Tracee, next_instruction};
use std::io;
use std::sync::Arc;
use tallyprof_profile::{Note, Sampler};
use tallyprof_rewrite::Mapped;
use tallyprof_rewrite::x86_64::Guards;
use tallyprof_sample::ImageId;

impl Tracer<'_, '_> {
    /// Steps back from the thread's process, before any thread that is stopped now goes on.
    pub(super) fn step_back(&mut self, tracee: Tracee, occasion: Occasion) {
        if let Some(thread) = self.threads.get(&tracee) {
            self.orders.push_back(Order::StepBack(thread.image, occasion));
        }
    }

    pub(super) fn carry_out_step_back(&mut self, id: ImageId, occasion: &Occasion) {
        let Some(image) = self.images.get(&id).filter(|_| self.releases.iter().all(|&(other, _)| other != id)) else {
            return;
        };
        log!("stepping back from {} ({}), for {occasion:?}", image.name, image.pid);
        if image.is_vfork_child && occasion.extent() == Extent::Tracing && !matches!(occasion, Occasion::Leaving) {
            return self.let_vfork_child_go(id, occasion);
        }
        let space = image.space.clone();
        let is_concerned =
            |it: &&Mapped| occasion.module().is_none_or(|binary| Arc::ptr_eq(binary, it.shadow.binary()));
        let has_work = match (occasion.extent(), &*space.borrow()) {
            (Extent::Module, space) => space.mapped().any(|mapped| is_concerned(&mapped)),
            (Extent::Counting, space) => space.is_counting() || (occasion.needs_our_memory() && space.our_size() > 0),
            (Extent::Guards, space) => space.link.is_some() || space.stopped_by.is_none(),
            (Extent::Tracing, _) => true,
        };
        if !has_work {
            return;
        }
        if space.borrow().link.is_some() && !space.borrow().memory.is_open() {
            return self.leave_code_in(id, occasion);
        }
        self.pause_space(&space);
        let (sharers, was_counting) = (self.images_in(&space), space.borrow().is_counting());
        let retiring: Vec<Mapped> = space.borrow().mapped().filter(is_concerned).cloned().collect();
        sharers.iter().for_each(|&sharer| self.send_image_home(sharer, &retiring));

        let extent = self.extent_of(&space, occasion);
        let note = self.note_on(id, occasion, extent);
        let threads: Vec<Tracee> = sharers.iter().flat_map(|&id| self.live_threads(id)).collect();
        space.borrow_mut().may_hold_patches |= occasion.may_leave_patches();
        let restored = restore(&mut space.borrow_mut(), &retiring, extent, note.as_ref());
        if was_counting && extent >= Extent::Counting && restored.is_ok() {
            self.take_gs_away(&threads, occasion, space.borrow().may_hold_patches);
        }
        let tidied = restored.and_then(|()| self.tidy_up(&space, &threads, &retiring, occasion, extent));
        if let Some(&first) = threads.first() {
            let failure = tidied.err().map(|error| first.setback(error));
            if let Some(Setback::Failed(error)) = failure {
                self.note_failure("giving a program its code back", Err(error));
            }
        }
        for sharer in sharers {
            self.announce_step_back(sharer, &retiring, extent, note.as_ref());
        }
        self.session.notes.extend(note);
    }

    /// Without guards nothing would warn of ptrace. So we then detach, unless we are needed and no ptrace is in sight.
    fn extent_of(&self, space: &SharedSpace, occasion: &Occasion) -> Extent {
        if occasion.extent() != Extent::Guards || matches!(occasion, Occasion::DumpsCore) {
            return occasion.extent();
        }
        let mut threads = self.images_in(space).into_iter().flat_map(|id| self.live_threads(id));
        let are_needed = self.session.sampling.as_ref().is_some_and(|it| it.sampler() == Sampler::Ptrace)
            || threads.any(|tracee| self.is_being_repaired(tracee));
        let may_use_ptrace = || space.borrow().modules.iter().any(|module| module.binary.imports_ptrace());
        if are_needed && !may_use_ptrace() { Extent::Guards } else { Extent::Tracing }
    }

    fn announce_step_back(&mut self, id: ImageId, retiring: &[Mapped], extent: Extent, note: Option<&Note>) {
        retiring.iter().for_each(|mapped| self.session.sample(|sampling| sampling.shadow_unmapped(id, mapped.range())));
        if note.is_some() {
            self.session.extensions.iter_mut().for_each(|extension| extension.stepped_back(id));
        }
        if extent == Extent::Tracing {
            self.releases.push((id, note.cloned()));
        }
        // The other threads stay where they are for the dump, until the kernel ends them.
        if let Some(dying) = self.images.get(&id).and_then(|image| image.dies_by) {
            let others: Vec<Tracee> = self.live_threads(id).into_iter().filter(|&it| it != dying).collect();
            self.backlog.retain(|&(tracee, status)| !others.contains(&tracee) || !matches!(status, Status::Held(_)));
        }
    }

    pub(super) fn note_on(&self, id: ImageId, occasion: &Occasion, extent: Extent) -> Option<Note> {
        let has_perf = self.session.sampling.as_ref().is_some_and(|it| it.sampler() == Sampler::Perf);
        Some(Note::SteppedBack {
            process: self.images.get(&id)?.name.clone(),
            module: occasion.module().map(|binary| binary.path().file_name().unwrap_or_default().display().to_string()),
            reason: occasion.reason()?,
            is_unsampled: extent == Extent::Tracing && !has_perf && self.session.options.frequency > 0.0,
        })
    }

    /// Takes the image's threads out of these copies, and its last counts from them.
    pub(super) fn send_image_home(&mut self, id: ImageId, retiring: &[Mapped]) {
        for tracee in self.live_threads(id) {
            let sent = self.send_thread_home(tracee, retiring);
            self.check(tracee, "moving a thread to its own code", sent);
        }
        let reading = self.read_slabs(id);
        let Some(image) = self.images.get_mut(&id) else { return };
        let space = image.space.borrow();
        image.tally.read_bindings(&space);
        image.tally.take(&space, reading);
    }

    fn send_thread_home(&mut self, tracee: Tracee, retiring: &[Mapped]) -> io::Result<()> {
        let (thread, _) = self.parts(tracee)?;
        thread.handlers.forget_frames_in(retiring);
        // It is moved at the stop that ends its wait.
        if thread.in_vfork {
            return Ok(());
        }
        let is_fault = self.signal_held_for(tracee) != 0 && tracee.signal_info()?.is_fault();
        if !is_fault {
            self.step_out(tracee)?;
        }
        let (registers, (_, image)) = (tracee.registers()?, self.parts(tracee)?);
        let space = image.space.borrow();
        let Some((mapped, place)) = space.place(next_instruction(&registers)) else { return Ok(()) };
        if !retiring.iter().any(|it| it.base == mapped.base) {
            return Ok(());
        }
        depart(&space, next_instruction(&registers), registers.rsp, &mut image.tally, true);
        if is_fault {
            tracee.move_fault(next_instruction(&registers), place.original)?;
        }
        tracee.jump(&registers, place.original)
    }

    /// A stale jump into a copy still needs counters to write to.
    fn take_gs_away(&mut self, threads: &[Tracee], occasion: &Occasion, may_hold_patches: bool) {
        let is_wanted = matches!(occasion, Occasion::SetsGs | Occasion::LoadsGsUser(_)) || occasion.needs_our_memory();
        for &tracee in threads.iter().filter(|_| is_wanted || !may_hold_patches) {
            if let Some(thread) = self.threads.get_mut(&tracee).filter(|thread| !thread.in_vfork && !thread.has_own_gs)
            {
                thread.slab = None;
                self.check(tracee, "clearing GS", tracee.set_gs_base(0));
            }
        }
    }

    /// Closes or unmaps what is ours, and guards the system calls that the copies guarded.
    fn tidy_up(
        &mut self,
        space: &SharedSpace,
        threads: &[Tracee],
        retiring: &[Mapped],
        occasion: &Occasion,
        extent: Extent,
    ) -> io::Result<()> {
        let keeps_guards = extent < Extent::Guards;
        let mut callers = self.images_in(space).into_iter().filter_map(|id| self.caller_in(id));
        let caller = callers.next().filter(|_| space.borrow().link.is_some());
        let leaves_no_trace = !keeps_guards && self.session.is_attached() && !self.may_run_ours(space, threads);
        let tidied = caller.into_iter().try_for_each(|caller| {
            self.inject(caller, |injector| {
                let mut space = space.borrow_mut();
                if leaves_no_trace {
                    return space.leave_no_trace(injector);
                }
                if occasion.needs_our_memory() {
                    return space.unmap_ours(injector, !keeps_guards);
                }
                // Without us nobody would catch the fault.
                let is_closed = keeps_guards && space.may_hold_patches;
                space.set_copies_closed(injector, is_closed)
            })?;
            retiring.iter().filter(|_| keeps_guards).try_for_each(|mapped| self.guard_original(caller, threads, mapped))
        });
        if !keeps_guards {
            space.borrow_mut().link = None;
        }
        tidied
    }

    /// In a process that was joined no return address is ours, so only its threads and what it has saved can lead there.
    fn may_run_ours(&self, space: &SharedSpace, threads: &[Tracee]) -> bool {
        let is_in_ours = |tracee: &Tracee| {
            self.threads.get(tracee).is_some_and(|thread| thread.in_vfork)
                || tracee.registers().is_ok_and(|registers| space.borrow().is_ours(next_instruction(&registers)))
        };
        space.borrow().may_hold_patches || threads.iter().any(is_in_ours)
    }

    fn guard_original(&mut self, caller: Tracee, threads: &[Tracee], mapped: &Mapped) -> io::Result<()> {
        /// No stub takes over more bytes than this.
        const LONGEST_RUN_UP: u64 = 256;
        let places: Vec<u64> = threads
            .iter()
            .filter_map(|it| Some(mapped.bias.in_file(next_instruction(&it.registers().ok()?)).0))
            .collect();
        let is_in_use = |call: u64| places.iter().any(|&place| place < call && call - place < LONGEST_RUN_UP);
        let guards = Arc::new(Guards::plan(mapped.shadow.binary(), self.session.is_attached(), is_in_use));
        let space = self.space_of(caller)?;
        let index = space.borrow().modules.iter().position(|module| mapped.home().contains(&module.code.start));
        let Some(index) = index else { return Ok(()) };
        space.borrow_mut().unguard(index)?;
        let module = space.borrow().modules[index].clone();
        let guarded = self.guard_module(caller, &guards, &module, true)?;
        space.borrow_mut().modules[index].guarded = guarded;
        Ok(())
    }

    /// For a fault in a process that has stepped back. Returns whether a stale patch caused it, and it was dealt with.
    pub(super) fn recover_from_stale_patch(&mut self, tracee: Tracee, registers: &Registers) -> io::Result<bool> {
        let space = self.space_of(tracee)?;
        let rip = next_instruction(registers);
        let retired = space.borrow().retired.iter().find(|it| it.mapped.holds(rip)).cloned();
        let Some(retired) = retired.filter(|_| space.borrow().may_hold_patches) else {
            return Ok(false);
        };
        let is_in_copy = retired.mapped.range().contains(&rip.0);
        let original = retired.mapped.place_in_copy(rip).map_or(rip, |place| place.original);
        let mended = retired.mend(&space.borrow().memory, &(original.0..original.0 + 1))?;
        if mended.iter().any(|range| range.start <= original.0 + 1 && original.0 < range.end) {
            tracee.jump(registers, original)?;
        } else if is_in_copy && retired.is_closed {
            // The jump was moved to a trampoline, which stands for the function as it was. So does the copy.
            self.inject(tracee, |injector| space.borrow_mut().set_copies_closed(injector, false))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

/// Takes out of the code all that `extent` covers.
pub(super) fn restore(space: &mut Space, retiring: &[Mapped], extent: Extent, cause: Option<&Note>) -> io::Result<()> {
    let retired: Vec<_> = retiring.iter().map(|mapped| space.retire(mapped, cause)).collect();
    if extent >= Extent::Counting {
        space.shadows.clear();
        space.stopped_by = space.stopped_by.take().or(cause.cloned());
    }
    retired.into_iter().collect::<io::Result<()>>()?;
    if extent >= Extent::Guards { space.unguard_all() } else { Ok(()) }
}

//! Detaches from a process that runs on.

use super::Tracer;
use super::disturbed::RESTART_WITH_BLOCK;
use super::occasions::{Extent, Occasion};
use crate::space::Space;
use crate::tracee::{Resume, Status, Tracee, next_instruction};
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tallyprof_profile::Note;
use tallyprof_sample::ImageId;

impl Tracer<'_, '_> {
    /// The process's memory is closed to us, so our code stays in it. That works without us.
    pub(super) fn leave_code_in(&mut self, id: ImageId, occasion: &Occasion) {
        let note = self.note_on(id, occasion, occasion.extent());
        if occasion.extent() == Extent::Tracing {
            self.pause(|_, image| image == id, None);
            self.releases.push((id, note.clone()));
        }
        let Some((image, cause)) = self.images.get_mut(&id).zip(note) else { return };
        image.keeps_slabs = true;
        let modules = image.space.borrow().mapped().map(|it| (it.shadow.binary().clone(), cause.clone())).collect();
        image.own_gaps = modules;
        image.unseen_libraries = Some(cause);
    }

    /// It runs in its parent's memory until `exec`, and the parent need not lose its counts for that moment.
    pub(super) fn let_vfork_child_go(&mut self, id: ImageId, occasion: &Occasion) {
        self.pause(|_, image| image == id, None);
        self.send_image_home(id, &[]);
        self.session.extensions.iter_mut().for_each(|extension| extension.stepped_back(id));
        let note = self.note_on(id, occasion, Extent::Tracing);
        let Some(image) = self.images.get_mut(&id) else { return };
        // It still writes to its slab, which nobody else may get.
        image.keeps_slabs = true;
        let own_id = Tracee(image.pid).status().ids().pop().unwrap_or(image.pid);
        let silenced = image.space.borrow().silence(own_id);
        self.note_failure("letting go of a child of vfork", silenced);
        self.releases.push((id, note.clone()));
        self.session.notes.extend(note);
    }

    /// The thread could not be stopped while it waited for its child, and may have missed a change.
    pub(super) fn after_vfork(tracee: Tracee, space: &Space) -> io::Result<()> {
        space.silence(0)?;
        let registers = tracee.registers()?;
        match space.retired.iter().find_map(|retired| retired.mapped.place_in_copy(next_instruction(&registers))) {
            Some(place) => tracee.jump(&registers, place.original),
            None => Ok(()),
        }
    }

    /// Measures the image as it stands, and detaches from its threads, which are paused.
    pub(super) fn release(&mut self, id: ImageId, cause: Option<Note>) {
        let threads = self.live_threads(id);
        self.let_extensions_read(id);
        self.secure_binaries();
        let Some(image) = self.images.get_mut(&id) else { return };
        let space = image.space.clone();
        self.root_is_released |= image.pid == self.session.root;
        let is_parting = cause.is_none() && self.session.joins();
        if let Some(cause) = cause {
            if image.is_vfork_child {
                image.own_gaps.extend(space.borrow().mapped().map(|it| (it.shadow.binary().clone(), cause.clone())));
            }
            image.released_for = Some(cause);
        }
        // These go on by `restart_syscall`, which a seccomp filter that another thread is about to install may forbid.
        let is_restarting = |tracee: &Tracee| tracee.registers().is_ok_and(|it| it.rax as i64 == RESTART_WITH_BLOCK);
        let (restarting, others): (Vec<Tracee>, Vec<Tracee>) = threads.into_iter().partition(is_restarting);
        for &tracee in restarting.iter().chain(&others) {
            if self.threads.get(&tracee).is_some_and(|thread| thread.in_vfork) {
                self.stragglers.insert(tracee, Rc::clone(&space));
            } else if let Some(index) = self.backlog.iter().position(|&(stopped, _)| stopped == tracee)
                && let Some((_, status)) = self.backlog.remove(index)
            {
                let detached = self.detach(tracee, status, is_parting);
                if self.check(tracee, "detaching", detached).is_some() && restarting.contains(&tracee) {
                    await_sleep(tracee);
                }
            }
        }
        self.session.sample(|sampling| sampling.image_released(id));
        self.close_image(id, false);
    }

    fn detach(&mut self, tracee: Tracee, status: Status, is_parting: bool) -> io::Result<()> {
        let signal = match status {
            Status::Signal(signal) | Status::Held(signal) => signal,
            _ => 0,
        };
        let (thread, image) = self.parts(tracee)?;
        if is_parting
            && status == Status::Held(0)
            && let Some(completion) = thread.calls.take_completion()
        {
            let memory = image.space.borrow().memory.clone();
            return self.session.unfinished.add(tracee, completion, memory);
        }
        self.settle_system_call(tracee)?;
        tracee.resume(Resume::Detach, signal)
    }
}

/// Gives a thread that has been let go the time to fall asleep again.
fn await_sleep(tracee: Tracee) {
    const LOOKS: u32 = 500;
    for _ in (0..LOOKS).take_while(|_| tracee.status().state() == Some('R')) {
        std::thread::sleep(Duration::from_micros(100));
    }
}

//! Threads and processes as they start and end.

use super::{Image, Thread, Tracer};
use crate::Error;
use crate::inject::Injector;
use crate::reviver::Reviver;
use crate::space::Space;
use crate::tracee::{Registers, Resume, Status, Tracee};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_profile::Note;
use tallyprof_sample::ImageId;

impl Tracer<'_, '_> {
    /// `forked_from` also says whether the two share their memory.
    pub(super) fn add_image(
        &mut self,
        pid: i32,
        space: Rc<RefCell<Space>>,
        forked_from: Option<(ImageId, bool)>,
    ) -> ImageId {
        let id = ImageId(self.next_image);
        self.next_image += 1;
        let parent = forked_from.and_then(|(parent, _)| self.images.get(&parent));
        let mut image = Image {
            pid,
            name: parent.map_or_else(|| program_name(pid), |parent| parent.name.clone()),
            space,
            slabs: Vec::new(),
            free_slabs: Vec::new(),
            slab_views: Default::default(),
            live_threads: 0,
            tally: Default::default(),
            baseline: None,
            reviver: None,
            withdrawn: parent.is_some_and(|parent| parent.withdrawn),
        };
        if parent.is_some() {
            // The child may call `exec`, and its memory be gone, before we hear from it again.
            image.tally.read_bindings(&image.space.borrow());
        }
        self.images.insert(id, image);
        let (parent, shares_memory) = forked_from.unzip();
        self.session
            .extensions
            .iter_mut()
            .for_each(|extension| extension.image_started(id, pid, parent, shares_memory == Some(true)));
        id
    }

    pub(super) fn add_thread(&mut self, tracee: Tracee, thread: Thread) {
        self.images.entry(thread.image).and_modify(|image| image.live_threads += 1);
        self.threads.insert(tracee, thread);
    }

    /// Seizes the other threads of a running process. Those that they start meanwhile are reported as usual.
    pub(super) fn adopt_running(&mut self) -> Result<(), Error> {
        let pid = self.session.root;
        let image = self.add_image(pid, Rc::new(RefCell::new(Space::new(pid, self.first_counter))), None);
        let mut found = vec![Tracee(pid)];
        while !found.is_empty() {
            found.drain(..).for_each(|tracee| self.add_thread(tracee, Thread { image, ..Thread::default() }));
            let listed = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
            let listed = listed.filter_map(|entry| Some(Tracee(entry.ok()?.file_name().to_str()?.parse().ok()?)));
            found.extend(listed.filter(|tracee| !self.threads.contains_key(tracee) && tracee.seize().is_ok()));
        }
        self.session.start_sampling(true)?;
        self.session.sample(|sampling| {
            sampling.image_started(image, pid, None);
            self.threads.keys().for_each(|tracee| sampling.thread_started(image, tracee.0));
        });
        Ok(())
    }

    /// A new thread can stop before its parent reports it.
    pub(super) fn on_stranger(&mut self, tracee: Tracee, status: Status) -> io::Result<()> {
        self.early.retain(|&early| early != tracee);
        match status {
            Status::Interrupted | Status::GroupStop(_) => self.early.push(tracee),
            Status::Ended(status) if tracee.0 == self.session.root => self.session.exit_status = Some(status),
            Status::Ended(_) => {}
            _ => tracee.resume(Resume::Continue, 0)?,
        }
        self.release_orphans();
        Ok(())
    }

    /// A process whose parent was killed in the middle of `fork` is never reported.
    fn release_orphans(&mut self) {
        let is_traced = |tracee: Tracee, field| {
            tracee
                .status_field(field)
                .and_then(|id| id.parse::<i32>().ok())
                .is_some_and(|pid| self.images.values().any(|image| image.pid == pid))
        };
        if self.images.is_empty() || self.session.exit_status.is_some() || !self.ended.is_empty() {
            self.early.retain(|&early| {
                is_traced(early, "Tgid") || is_traced(early, "PPid") || early.resume(Resume::Detach, 0).is_err()
            });
        }
    }

    pub(super) fn on_clone(&mut self, parent: Tracee, event: i32) -> io::Result<()> {
        let (child, registers) = (parent.event_tracee()?, parent.registers()?);
        let (thread, image) = self.parts(parent)?;
        thread.in_vfork = event == libc::PTRACE_EVENT_VFORK;
        let (parent_image, handlers, space) = (thread.image, thread.handlers.clone(), image.space.clone());
        let flags = clone_flags(&registers, &space.borrow());
        let first_stop = match self.early.iter().position(|&early| early == child) {
            Some(index) => {
                self.early.swap_remove(index);
                Status::Interrupted
            }
            None => child.wait()?,
        };
        let thread = if flags & libc::CLONE_THREAD as u64 != 0 {
            Thread { image: parent_image, ..Thread::default() }
        } else {
            let shares_memory = flags & libc::CLONE_VM as u64 != 0;
            let space = if shares_memory { space } else { Rc::new(RefCell::new(space.borrow().forked(child.0))) };
            let image = self.add_image(child.0, space, Some((parent_image, shares_memory)));
            self.session.sample(|sampling| sampling.image_started(image, child.0, Some(parent_image)));
            Thread { image, handlers, ..Thread::default() }
        };
        self.session.sample(|sampling| sampling.thread_started(thread.image, child.0));
        self.add_thread(child, thread);
        if !matches!(first_stop, Status::Interrupted | Status::GroupStop(_)) {
            self.backlog.push_back((child, first_stop));
            return Ok(());
        }
        if let Err(error) = self.give_slab(child) {
            if error.raw_os_error() != Some(libc::ESRCH) {
                self.session.notes.push(Note::SharedCounters { cause: error.to_string() });
            }
        }
        if let Status::GroupStop(_) = first_stop {
            _ = child.interrupt();
        }
        _ = self.resume(child, 0);
        Ok(())
    }

    /// Points the thread's GS base at counters of its own.
    pub(super) fn give_slab(&mut self, tracee: Tracee) -> io::Result<()> {
        let has_extension_memory =
            self.first_counter > tallyprof_rewrite::slab::COUNTERS.next_multiple_of(crate::memory::PAGE as u32);
        let thread = self.threads.get_mut(&tracee).ok_or(io::ErrorKind::NotFound)?;
        let image = self.images.get_mut(&thread.image).ok_or(io::ErrorKind::NotFound)?;
        let mut space = image.space.borrow_mut();
        let Some(link) = space.link.as_mut().filter(|_| !image.withdrawn) else { return Ok(()) };
        let slab = match image.free_slabs.pop() {
            Some(slab) => slab,
            None => link.arena.borrow_mut().take_slab().inspect(|&slab| image.slabs.push(slab))?,
        };
        thread.slab = Some(slab);
        image.reviver = image.reviver.take().or_else(|| Reviver::new(image.pid).ok());
        let gs_base =
            link.slab_address(&mut Injector::new(tracee, link.system_call_instruction(), &mut self.backlog), slab)?;
        tracee.set_registers(&Registers { gs_base, ..tracee.registers()? })?;
        if has_extension_memory {
            let view = match image.slab_views.get(&slab) {
                Some(view) => view.clone(),
                None => Arc::new(link.arena.borrow().map_slab(slab)?),
            };
            image.slab_views.insert(slab, view.clone());
            drop(space);
            self.tell_extensions(tracee, |extension, stopped| extension.thread_started(stopped, &view));
        }
        Ok(())
    }

    /// The thread that called `exec` now has the process's id, and the others are gone.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> io::Result<()> {
        let old_image = self.parts(tracee)?.0.image;
        self.end_image(old_image);
        self.begin_program(tracee)
    }

    pub(super) fn on_exit(&mut self, tracee: Tracee) {
        let registers = tracee.registers().ok();
        if let (Some(registers), Ok((_, image))) = (&registers, self.parts(tracee)) {
            super::signals::depart(&image.space.borrow(), registers.rip, registers.rsp, &mut image.tally, false);
        }
        self.retire(tracee, registers.as_ref());
    }

    fn retire(&mut self, tracee: Tracee, registers: Option<&Registers>) {
        let Ok((thread, image)) = self.parts(tracee) else { return };
        if std::mem::replace(&mut thread.exiting, true) {
            return;
        }
        image.free_slabs.extend(thread.slab.take());
        image.live_threads -= 1;
        let is_last = image.live_threads == 0 && registers.is_some();
        if is_last {
            image.tally.read_bindings(&image.space.borrow());
        }
        self.session.sample(|sampling| sampling.thread_ending(tracee.0));
        self.tell_extensions(tracee, |extension, stopped| extension.thread_ended(stopped, registers));
        if is_last {
            self.tell_extensions(tracee, |extension, stopped| extension.read_memory(stopped, true));
        }
    }

    pub(super) fn on_ended(&mut self, tracee: Tracee, status: i32) -> io::Result<()> {
        if tracee.0 == self.session.root {
            self.session.exit_status.get_or_insert(status);
        }
        let Ok((thread, image)) = self.parts(tracee) else {
            self.threads.remove(&tracee);
            return Ok(());
        };
        let (id, is_leader) = (thread.image, image.pid == tracee.0);
        if !thread.exiting && image.space.borrow().link.is_some() {
            self.session.notes.push(Note::ThreadVanished);
        }
        self.retire(tracee, None);
        self.threads.remove(&tracee);
        // The kernel reports a process's first thread after all its others.
        if is_leader {
            self.end_image(id);
            self.release_orphans();
        }
        Ok(())
    }

    pub(super) fn end_image(&mut self, id: ImageId) {
        let remaining: Vec<Tracee> =
            self.threads.iter().filter(|(_, thread)| thread.image == id).map(|(&tracee, _)| tracee).collect();
        for tracee in remaining {
            self.retire(tracee, None);
            self.threads.remove(&tracee);
        }
        let Some(mut image) = self.images.remove(&id) else { return };
        self.session.sample(|sampling| sampling.image_ended(id));
        self.session.extensions.iter_mut().for_each(|extension| extension.image_ended(id));
        let tally = std::mem::take(&mut image.tally);
        self.ended.push(image.measure(id, tally));
        if let Some(link) = &image.space.borrow().link {
            image.slabs.iter().for_each(|&slab| link.arena.borrow_mut().release_slab(slab));
        }
    }
}

fn program_name(pid: i32) -> String {
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.file_name().map_or_else(|| pid.to_string(), |name| name.to_string_lossy().into())
}

fn clone_flags(registers: &Registers, space: &Space) -> u64 {
    match registers.orig_rax as i64 {
        libc::SYS_clone => registers.rdi,
        libc::SYS_clone3 => space.memory.word(registers.rdi).unwrap_or(0),
        libc::SYS_vfork => libc::CLONE_VM as u64,
        _ => 0,
    }
}

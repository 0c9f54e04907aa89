//! Threads and processes as they start and end.

use super::loading::CODE_SEGMENT_64;
use super::{Image, TracedThread, Tracer};
use crate::log::log;
use crate::memory::mappings;
use crate::results::Measured;
use crate::space::{SharedSpace, Space};
use crate::tracee::{Registers, Resume, Status, Tracee, next_instruction};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_profile::Note;
use tallyprof_sample::{FileArguments, ImageId};

/// The signals by which a process crashes. The others are ways of telling it to end.
const FAULTS: [i32; 7] =
    [libc::SIGILL, libc::SIGTRAP, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];

impl Tracer<'_, '_> {
    /// `forked_from` also says whether the two share their memory.
    pub(super) fn add_image(&mut self, pid: i32, space: SharedSpace, forked_from: Option<(ImageId, bool)>) -> ImageId {
        let id = ImageId(self.next_image);
        self.next_image += 1;
        let parent = forked_from.and_then(|(parent, _)| self.images.get(&parent));
        let mut image = Image {
            pid,
            name: parent.map_or_else(|| program_name(pid), |parent| parent.name.clone()),
            files: if parent.is_none() { FileArguments::of(pid) } else { FileArguments::default() },
            space,
            is_vfork_child: false,
            slabs: Vec::new(),
            free_slabs: Vec::new(),
            slab_views: Default::default(),
            live_threads: 0,
            tally: Default::default(),
            traps: Default::default(),
            baseline: None,
            keeps_slabs: false,
            own_gaps: Vec::new(),
            released_for: None,
            unseen_libraries: parent.and_then(|parent| parent.unseen_libraries.clone()),
            actions: parent.map(|parent| parent.actions).unwrap_or_default(),
            dies_by: None,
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

    pub(super) fn add_thread(&mut self, tracee: Tracee, thread: TracedThread) {
        self.images.entry(thread.image).and_modify(|image| image.live_threads += 1);
        self.threads.insert(tracee, thread);
    }

    /// A new thread can stop before its parent reports it.
    pub(super) fn on_stranger(&mut self, tracee: Tracee, status: Status) -> io::Result<()> {
        if self.session.unfinished.handle(tracee, status) {
            return Ok(());
        }
        self.early.retain(|&early| early != tracee);
        let straggled_in = self.stragglers.remove(&tracee);
        match status {
            Status::Event(libc::PTRACE_EVENT_VFORK_DONE) if let Some(space) = &straggled_in => {
                Self::after_vfork(tracee, &space.borrow())?;
                if space.borrow().has_own_code_for_good() {
                    tracee.set_gs_base(0)?;
                }
                tracee.resume(Resume::Detach, 0)?
            }
            Status::Signal(signal) => tracee.resume(Resume::Detach, signal)?,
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
            tracee.status().number(field).is_some_and(|pid| self.images.values().any(|image| image.pid == pid))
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
        thread.begins_vfork = event == libc::PTRACE_EVENT_VFORK;
        let (parent_image, handlers, space) = (thread.image, thread.handlers.clone(), image.space.clone());
        let had_company = image.live_threads > 1 || image.is_vfork_child;
        let flags = clone_flags(&registers, &space.borrow(), child);
        let first_stop = match self.early.iter().position(|&early| early == child) {
            Some(index) => {
                self.early.swap_remove(index);
                Status::Interrupted
            }
            None => match self.backlog.iter().position(|&(stopped, _)| stopped == child) {
                Some(index) => self.backlog.remove(index).map_or(Status::Interrupted, |(_, status)| status),
                None => match child.wait() {
                    // It was killed, and we have heard of that already.
                    Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(()),
                    status => status?,
                },
            },
        };
        let thread = if flags & libc::CLONE_THREAD as u64 != 0 {
            TracedThread { image: parent_image, ..TracedThread::default() }
        } else {
            let shares_memory = flags & libc::CLONE_VM as u64 != 0;
            let space = if shares_memory { space } else { Rc::new(RefCell::new(space.borrow().forked(child.0))) };
            // The map of a child that has been killed is empty, and that of a closed one cannot be read.
            if let Some(Ok(mappings)) = (had_company && !shares_memory).then(|| mappings(child.0)) {
                space.borrow_mut().keep_only(&mappings);
            }
            let image = self.add_image(child.0, space, Some((parent_image, shares_memory)));
            self.images
                .entry(image)
                .and_modify(|it| it.is_vfork_child = shares_memory && event == libc::PTRACE_EVENT_VFORK);
            self.session.sample(|sampling| sampling.image_started(image, child.0, Some(parent_image)));
            TracedThread { image, handlers, ..TracedThread::default() }
        };
        self.session.sample(|sampling| sampling.thread_started(thread.image, child.0));
        self.add_thread(child, thread);
        if !matches!(first_stop, Status::Interrupted | Status::GroupStop(_)) {
            self.backlog.push_back((child, first_stop));
            return Ok(());
        }
        let given = self.give_slab(child);
        self.check(child, "giving a thread its counters", given);
        let stopped_again = if let Status::GroupStop(_) = first_stop { child.interrupt() } else { Ok(()) };
        let resumed = stopped_again.and_then(|()| self.resume(child, 0));
        self.check(child, "starting a thread", resumed);
        Ok(())
    }

    pub(super) fn on_vfork_done(&mut self, tracee: Tracee) -> io::Result<()> {
        let space = self.space_of(tracee)?;
        Self::after_vfork(tracee, &space.borrow())?;
        if space.borrow().is_counting() {
            let address = self.parts(tracee)?.0.slab.and_then(|slab| space.borrow().link.as_ref()?.mapped_slab(slab));
            return address.map_or(Ok(()), |address| self.point_gs_at(tracee, address));
        }
        let has_our_gs = self.parts(tracee)?.0.slab.take().is_some();
        if has_our_gs && !space.borrow().may_hold_patches { tracee.set_gs_base(0) } else { Ok(()) }
    }

    /// The thread that called `exec` now has the process's id, and the others are gone.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> io::Result<()> {
        let old_image = self.parts(tracee)?.0.image;
        self.secure_binaries();
        self.close_image(old_image, true);
        self.begin_program(tracee)
    }

    pub(super) fn on_exit(&mut self, tracee: Tracee) {
        let registers = tracee.registers().ok().filter(|registers| !is_killed_in_exec(registers));
        if let Some(registers) = &registers {
            let noticed = self.notice_foreign_gs(tracee, registers);
            self.check(tracee, "looking at GS", noticed);
        }
        if let (Some(registers), Ok((_, image))) = (&registers, self.parts(tracee)) {
            super::signals::depart(
                &image.space.borrow(),
                next_instruction(registers),
                registers.rsp,
                &mut image.tally,
                false,
            );
        }
        // No hook has told of the libraries of a process that is not counted, and they may be counted in others.
        let has_unseen_libraries = |(_, image): (_, &mut Image)| {
            image.live_threads == 1 && image.space.borrow().link.is_none() && image.space.borrow().stopped_by.is_some()
        };
        if self.parts(tracee).is_ok_and(has_unseen_libraries) {
            self.update_modules(tracee, false).unwrap_or_else(|error| log!("{}: {error}", tracee.0));
        }
        self.retire(tracee, registers.as_ref(), true);
    }

    /// Without `has_ended` the thread runs on untraced.
    fn retire(&mut self, tracee: Tracee, registers: Option<&Registers>, has_ended: bool) {
        self.alarms.remove(&tracee);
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
        if has_ended {
            self.session.sample(|sampling| sampling.thread_ending(tracee.0));
        }
        self.tell_extensions(tracee, |extension, stopped| extension.thread_ended(stopped, registers));
        if is_last {
            self.tell_extensions(tracee, |extension, stopped| extension.read_memory(stopped, true));
            self.secure_binaries();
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
        let crash =
            FAULTS.contains(&(status - 128)).then(|| Note::ChildCrashed { process: image.name.clone(), status });
        self.session.notes.extend(crash.filter(|_| is_leader && tracee.0 != self.session.root));
        // The last stop is skipped only by a thread that was in its own `exit` when it was killed, and so in no block.
        self.retire(tracee, None, true);
        self.threads.remove(&tracee);
        // The kernel reports a process's first thread after all its others.
        if is_leader {
            self.session.senders.process_ended(tracee.0);
            self.close_image(id, true);
            self.release_orphans();
        }
        Ok(())
    }

    /// Once a program no longer runs, its files can be written to. When the last process ends, nobody is left to.
    pub(super) fn secure_binaries(&mut self) {
        if self.images.len() > 1 || self.threads.values().any(|thread| !thread.exiting) {
            // The binary is then read from its file.
            self.session.catalog.finish_copies().unwrap_or_else(|error| log!("cannot copy a binary: {error}"));
        }
    }

    /// Without `has_ended` its process runs on untraced.
    pub(super) fn close_image(&mut self, id: ImageId, has_ended: bool) {
        let remaining: Vec<Tracee> =
            self.threads.iter().filter(|(_, thread)| thread.image == id).map(|(&tracee, _)| tracee).collect();
        for tracee in remaining {
            self.retire(tracee, None, has_ended);
            self.threads.remove(&tracee);
        }
        let reading = self.read_slabs(id);
        let Some(mut image) = self.images.remove(&id) else { return };
        if has_ended {
            self.session.sample(|sampling| sampling.image_ended(id));
        }
        self.session.extensions.iter_mut().for_each(|extension| extension.image_ended(id));
        let tally = std::mem::take(&mut image.tally);
        self.ended.push(Arc::new(Measured { has_ended: true, ..image.measure(id, tally, reading) }));
        let space = image.space.borrow();
        if let Some(link) = space.link.as_ref().filter(|_| !image.keeps_slabs && space.is_counting()) {
            let released = image.slabs.iter().try_for_each(|&slab| link.arena.borrow_mut().release_slab(slab));
            // That costs only memory.
            released.unwrap_or_else(|error| log!("cannot free a slab: {error}"));
        }
    }
}

/// No stop then tells whether its memory and registers are still those of the old program.
fn is_killed_in_exec(registers: &Registers) -> bool {
    let became_32_bit = registers.cs != CODE_SEGMENT_64;
    became_32_bit || matches!(registers.orig_rax as i64, libc::SYS_execve | libc::SYS_execveat)
}

fn program_name(pid: i32) -> String {
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.file_name().map_or_else(|| pid.to_string(), |name| name.to_string_lossy().into())
}

fn clone_flags(registers: &Registers, space: &Space, child: Tracee) -> u64 {
    match registers.orig_rax as i64 {
        libc::SYS_clone => registers.rdi,
        libc::SYS_clone3 if let Ok(flags) = space.memory.word(registers.rdi) => flags,
        // The process's memory is closed to us.
        libc::SYS_clone3 if child.status().number("Tgid") != Some(child.0) => libc::CLONE_THREAD as u64,
        libc::SYS_vfork => libc::CLONE_VM as u64,
        _ => 0,
    }
}

//! Sets a program up at `exec`, and instruments modules as they are loaded.

use super::forced::Actions;
use super::occasions::Occasion;
use super::{TracedThread, Tracer};
use crate::link::Link;
use crate::log::log;
use crate::memory::{PAGE, mappings};
use crate::shadows::{OwnCode, SamplerView, guards_for};
use crate::space::{Guarded, Loaded, Space};
use crate::tracee::{Setback, Tracee, gone};
use crate::{Error, launch, process};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_binary::Binary;
use tallyprof_profile::Note;
use tallyprof_rewrite::Mapped;
use tallyprof_rewrite::x86_64::Guards;
use tallyprof_sample::{ImageId, Sampling};

/// How far a thread's counters can grow: enough for a gigabyte of code. It is only a hole in a file until they do.
const COUNTER_ROOM: u64 = 1 << 30;
/// The same under `ulimit -f`, which bounds the arena, and under `ulimit -v`, where the way to a far slab takes many steps.
const SCARCE_COUNTER_ROOM: u64 = 2 << 20;
pub(super) const CODE_SEGMENT_64: u64 = 0x33;

impl Tracer<'_, '_> {
    /// The thread is stopped in a successful `exec`.
    pub(super) fn begin_program(&mut self, tracee: Tracee) -> io::Result<()> {
        let (pid, is_first, status) = (tracee.0, self.next_image == 0, tracee.status());
        let exe = process::path_of(pid, "exe");
        let path = std::fs::read_link(&exe).unwrap_or_default();
        log!("{pid} runs {}", path.display());
        let executable = self.session.catalog.open(&exe, &path).inspect_err(|error| log!("{pid}: {error}")).ok();
        if launch::loses_privileges(&exe) && status.number("NoNewPrivs") != Some(1) {
            self.session.notes.push(Note::LostPrivileges { program: path.display().to_string() });
        }
        let image = self.add_image(pid, Rc::new(RefCell::new(Space::new(pid, self.first_counter))), None);
        self.add_thread(tracee, TracedThread { image, ..TracedThread::default() });
        self.parts(tracee)?.1.actions = Actions::after_exec(&status);

        let is_sealed = status.seccomp_filters() > self.session.seccomp_filters;
        // Rewriting first gives the kernel time to prepare for perf events.
        let loaded = match self.obstacle_at_exec(tracee, executable.as_deref(), is_sealed) {
            Some(occasion) => {
                self.step_back(tracee, occasion);
                Ok(())
            }
            None => self.load_first_modules(tracee, executable.map_or(0, |binary| binary.data().len() as u64)),
        };
        if is_first && let Err(error) = self.session.start_sampling(true) {
            self.failure = Some(error);
        }
        let space = self.space_of(tracee)?;
        self.session.sample(|sampling| {
            sampling.image_started(image, pid, None);
            sampling.thread_started(image, pid);
            let space = space.borrow();
            for code in space.link.iter().map(Link::code_page).chain(space.stubs.iter().map(|it| it.stubs.clone())) {
                sampling.shadow_mapped(image, Arc::new(OwnCode(code)));
            }
            space.mapped().for_each(|mapped| announce_shadow(sampling, image, mapped));
        });
        loaded
    }

    fn obstacle_at_exec(&self, tracee: Tracee, executable: Option<&Binary>, is_sealed: bool) -> Option<Occasion> {
        let changes_code = self.session.options.changes_code(&self.session.extensions);
        if tracee.registers().is_ok_and(|registers| registers.cs != CODE_SEGMENT_64) {
            Some(Occasion::Is32Bit)
        } else if let Some(reason) = executable.and_then(Binary::shuns_tracing) {
            Some(Occasion::ShunsTracing(reason))
        } else if (is_sealed || !changes_code) && executable.is_some_and(Binary::imports_ptrace) {
            Some(Occasion::MayUsePtrace)
        } else {
            (is_sealed && changes_code).then_some(Occasion::FiltersSystemCalls)
        }
    }

    fn load_first_modules(&mut self, tracee: Tracee, executable_size: u64) -> io::Result<()> {
        let space = self.space_of(tracee)?;
        if self.session.options.changes_code(&self.session.extensions) {
            match self.link(tracee, executable_size).map_err(|error| tracee.setback(error)) {
                Ok(()) => {}
                Err(Setback::Died) => return Err(gone()),
                Err(Setback::Failed(error)) => {
                    let process = self.parts(tracee)?.1.name.clone();
                    let note = Note::NoSharedMemory { process, cause: error.to_string() };
                    let mut space = space.borrow_mut();
                    (space.link, space.stopped_by) = (None, Some(note.clone()));
                    self.session.notes.push(note);
                }
            }
        }
        self.update_modules(tracee, false)?;
        let hooked = space.borrow_mut().hook_loader();
        hooked.or_else(|error| self.lose_libraries(tracee, error))?;
        let space = space.borrow();
        if space.hook.is_empty() { Ok(()) } else { space.watch_for_first_thread(true) }
    }

    fn link(&mut self, tracee: Tracee, executable_size: u64) -> io::Result<()> {
        self.inject(tracee, |injector| injector.run_to_system_call())?;
        self.share_memory(tracee, tracee.registers()?.rip, executable_size)?;
        self.give_slab(tracee)
    }

    /// All its threads are paused, and `code` is an address in its own.
    pub(super) fn link_running(&mut self, caller: Tracee, code: u64, executable_size: u64) -> io::Result<()> {
        self.share_memory(caller, code, executable_size)?;
        let (id, page) = self
            .parts(caller)
            .map(|(thread, image)| (thread.image, image.space.borrow().link.as_ref().map(Link::code_page)))?;
        page.into_iter().for_each(|page| self.session.sample(|it| it.shadow_mapped(id, Arc::new(OwnCode(page)))));
        Ok(())
    }

    fn share_memory(&mut self, tracee: Tracee, code: u64, executable_size: u64) -> io::Result<()> {
        let (space, is_limited) =
            (self.space_of(tracee)?, process::limit(tracee.0, process::Resource::AddressSpace)?.is_some());
        let is_scarce = is_limited || process::limit(process::own_pid(), process::Resource::FileSize)?.is_some();
        let room = if is_scarce { SCARCE_COUNTER_ROOM + executable_size / 4 } else { COUNTER_ROOM };
        let slab_size = u64::from(self.first_counter) + room.next_multiple_of(PAGE);
        let link =
            self.inject(tracee, |injector| Link::establish(injector, &space.borrow().memory, code, slab_size))?;
        space.borrow_mut().link = Some(link);
        if is_limited {
            space.borrow_mut().watch_address_limit()?;
        }
        self.fit_slabs(tracee)
    }

    /// The process may load any library unseen.
    pub(super) fn lose_libraries(&mut self, tracee: Tracee, error: io::Error) -> io::Result<()> {
        let Setback::Failed(error) = tracee.setback(error) else { return Err(gone()) };
        let image = self.parts(tracee)?.1;
        image.unseen_libraries =
            Some(Note::LibrariesUncounted { process: image.name.clone(), cause: error.to_string() });
        Ok(())
    }

    /// For a stop at the dynamic linker's hook.
    pub(super) fn on_library_hook(&mut self, tracee: Tracee) -> io::Result<()> {
        let added = self.space_of(tracee)?.borrow_mut().added_libraries(tracee.0, &self.session.catalog);
        match added {
            Some(added) if added.is_empty() => Ok(()),
            Some(added) => self.add_modules(tracee, added, true),
            None => self.update_modules(tracee, true),
        }
    }

    /// `announce` tells the sampler too, which knows the image by then.
    pub(super) fn update_modules(&mut self, tracee: Tracee, announce: bool) -> io::Result<()> {
        let mappings = match mappings(tracee.0) {
            Ok(mappings) => mappings,
            Err(error) => return self.lose_libraries(tracee, error),
        };
        self.forget_modules(tracee, |module| !module.is_among(&mappings))?;
        let (_, image) = self.parts(tracee)?;
        let space = image.space.clone();
        image.tally.read_bindings(&space.borrow());
        let found = space.borrow().find_new(tracee.0, &mappings, &self.session.catalog);
        self.add_modules(tracee, found, announce)?;
        space.borrow_mut().follow_library_list();
        Ok(())
    }

    pub(super) fn add_modules(&mut self, tracee: Tracee, found: Vec<Loaded>, announce: bool) -> io::Result<()> {
        let (id, space) = self.parts(tracee).map(|(thread, image)| (thread.image, image.space.clone()))?;
        for mut module in found {
            let instrumented = self.instrument(tracee, &mut module, announce);
            if let (true, Some(mapped)) = (announce, &module.mapped) {
                self.session.sample(|sampling| announce_shadow(sampling, id, mapped));
            }
            space.borrow_mut().modules.push(module);
            instrumented?;
        }
        self.fit_slabs(tracee)?;
        self.session.sample(|sampling| sampling.libraries_changed(id));
        self.tell_extensions(tracee, |extension, stopped| extension.modules_changed(stopped));
        Ok(())
    }

    /// For modules that have been unmapped, or are about to be.
    pub(super) fn forget_modules(&mut self, tracee: Tracee, is_gone: impl Fn(&Loaded) -> bool) -> io::Result<()> {
        let (id, shared) = self.parts(tracee).map(|(thread, image)| (thread.image, image.space.clone()))?;
        if !shared.borrow().modules.iter().any(&is_gone) {
            return Ok(());
        }
        self.secure_binaries();
        let (reading, space) = (self.read_slabs(id), &mut *shared.borrow_mut());
        let tally = &mut self.parts(tracee)?.1.tally;
        tally.settle_arcs(space, &reading);
        for module in space.modules.extract_if(.., |module| is_gone(module)) {
            log!("{} unloads {}", tracee.0, module.binary.path().display());
            space.retired.retain(|retired| !retired.mapped.home().contains(&module.code.start));
            space.link.iter_mut().try_for_each(|link| link.unwatch(&space.memory, &module.extent))?;
            module.mapped.iter().for_each(|mapped| self.session.sample(|it| it.shadow_unmapped(id, mapped.range())));
        }
        Ok(())
    }

    fn instrument(&mut self, tracee: Tracee, module: &mut Loaded, announce: bool) -> io::Result<()> {
        let (space, binary) = (self.space_of(tracee)?, module.binary.clone());
        let stopped_by = space.borrow().stopped_by.clone();
        let has_retired = space.borrow().gaps.iter().any(|(other, _)| Arc::ptr_eq(other, &binary));
        if let Some(cause) = stopped_by {
            space.borrow_mut().gaps.push((binary.clone(), cause));
            return self.guard_uncounted(tracee, module, announce);
        }
        let session = &mut *self.session;
        let is_new = session.shadows.find(&binary).is_none();
        let choice = match session.shadows.choose(&binary, &session.options, &mut session.extensions) {
            Ok(choice) => choice.clone(),
            Err(message) => {
                self.failure = Some(Error::Refused(message));
                return Ok(());
            }
        };
        log!("{} loads {}; obstacle: {:?}", tracee.0, binary.path().display(), choice.obstacle);
        if let Some(ahead) = self.read_ahead.as_ref().filter(|_| is_new) {
            ahead.loaded(binary.clone(), choice.shadow.is_some());
        }
        if space.borrow().link.is_none() {
            return Ok(());
        }
        if choice.uses_gs || choice.guards.sets_gs {
            self.step_back(tracee, Occasion::LoadsGsUser(binary.clone()));
        }
        if choice.looks_for_tracer {
            space.borrow_mut().watch_for_look_at_tracer()?;
        }
        if let Some(shadow) = choice.shadow.clone().filter(|_| !has_retired) {
            let (linked, bias) = (self.linked.clone(), module.bias);
            let mapped =
                self.inject(tracee, |it| space.borrow_mut().instrument(it, shadow, bias, &mut linked.borrow_mut()));
            let known = self.session.shadows.find_mut(&binary).ok_or_else(gone)?;
            match mapped.map_err(|error| tracee.setback(error)) {
                Ok(mapped) => (module.mapped, known.used) = (Some(mapped), true),
                Err(Setback::Died) => return Err(gone()),
                Err(Setback::Failed(error)) => {
                    let (name, reason) = (binary.path().file_name().unwrap_or_default().display(), error.to_string());
                    known.obstacle = Some(reason.clone());
                    let cause = Note::ModulePartlyCounted { module: name.to_string(), reason };
                    space.borrow_mut().gaps.push((binary, cause));
                }
            }
        }
        if choice.shadow.is_some() && module.mapped.is_none() {
            return self.guard_uncounted(tracee, module, announce);
        }
        module.guarded = self.guard_module(tracee, &choice.guards, module, announce)?;
        Ok(())
    }

    /// For a module that has no copy in this process, though it may have one in others.
    fn guard_uncounted(&mut self, tracee: Tracee, module: &mut Loaded, announce: bool) -> io::Result<()> {
        if self.space_of(tracee)?.borrow().link.is_some() && module.binary.path().is_absolute() {
            let guards = Arc::new(guards_for(&module.binary, None, &self.session.options));
            module.guarded = self.guard_module(tracee, &guards, module, announce)?;
        }
        Ok(())
    }

    pub(super) fn guard_module(
        &mut self,
        tracee: Tracee,
        guards: &Arc<Guards>,
        module: &Loaded,
        announce: bool,
    ) -> io::Result<Option<Guarded>> {
        if guards.is_empty() {
            return Ok(None);
        }
        let (id, space) = self.parts(tracee).map(|(thread, image)| (thread.image, image.space.clone()))?;
        let guarded = self.inject(tracee, |injector| space.borrow_mut().guard(injector, guards, module))?;
        if announce {
            self.session.sample(|sampling| sampling.shadow_mapped(id, Arc::new(OwnCode(guarded.stubs.clone()))));
        }
        Ok(Some(guarded))
    }
}

fn announce_shadow(sampling: &mut Sampling, image: ImageId, mapped: &Mapped) {
    sampling.shadow_mapped(image, Arc::new(SamplerView(mapped.clone())));
    if mapped.porch.is_some() {
        sampling.shadow_mapped(image, Arc::new(OwnCode(mapped.porch_range())));
    }
}

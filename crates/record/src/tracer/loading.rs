//! Instruments modules as they are loaded, and serves the shadows' requests.

use super::{Thread, Tracer};
use crate::inject::Injector;
use crate::link::Link;
use crate::memory::mappings;
use crate::shadows::{OwnCode, SamplerView};
use crate::space::{Loaded, Space};
use crate::tracee::{Registers, Resume, Tracee};
use crate::{Error, launch};
use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_profile::{Counting, Note};
use tallyprof_rewrite::Shadow;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};

/// Address space for each thread's counters: enough for some 200 MB of code.
const COUNTER_ROOM: u64 = 64 << 20;
/// The same under `ulimit -v`, where address space is what the program is short of.
const SCARCE_COUNTER_ROOM: u64 = 2 << 20;

impl Tracer<'_, '_> {
    /// The thread is stopped in a successful `exec`.
    pub(super) fn begin_program(&mut self, tracee: Tracee) -> io::Result<()> {
        let (pid, is_first) = (tracee.0, self.next_image == 0);
        let exe = PathBuf::from(format!("/proc/{pid}/exe"));
        let path = std::fs::read_link(&exe).unwrap_or_default();
        let executable = self.session.catalog.open(&exe, &path).ok();
        if launch::loses_privileges(&exe) {
            self.session.notes.push(Note::LostPrivileges { program: path.display().to_string() });
        }
        if !is_first && executable.as_ref().is_some_and(|binary| binary.uses_sanitizer()) {
            self.session.notes.push(Note::SanitizerNeedsPtrace { program: path.display().to_string() });
            self.follow_untraced(tracee);
            return tracee.resume(Resume::Detach, 0);
        }
        let image = self.add_image(pid, Rc::new(RefCell::new(Space::new(pid, self.first_counter))), None);
        self.add_thread(tracee, Thread { image, ..Thread::default() });
        // Rewriting first gives the kernel time to prepare for perf events.
        let loaded = self.load_first_modules(tracee, executable.map_or(0, |binary| binary.data().len() as u64));
        if is_first && let Err(error) = self.session.start_sampling(true) {
            self.failure = Some(error);
        }
        let space = self.space_of(tracee)?;
        self.session.sample(|sampling| {
            sampling.image_started(image, pid, None);
            sampling.thread_started(image, pid);
            if let Some(link) = &space.borrow().link {
                sampling.shadow_mapped(image, Arc::new(OwnCode(link.code_page())));
            }
            space
                .borrow()
                .mapped()
                .for_each(|mapped| sampling.shadow_mapped(image, Arc::new(SamplerView::new(mapped.clone()))));
        });
        loaded
    }

    /// Our own child must still be waited for.
    fn follow_untraced(&mut self, tracee: Tracee) {
        if tracee.0 == self.session.root && !self.session.is_attached() {
            self.threads.insert(
                tracee,
                Thread { image: tallyprof_sample::ImageId(u32::MAX), exiting: true, ..Thread::default() },
            );
        }
    }

    fn load_first_modules(&mut self, tracee: Tracee, executable_size: u64) -> io::Result<()> {
        const CODE_SEGMENT_64: u64 = 0x33;
        let session = &self.session;
        let rewrites = session.options.counting > Counting::None
            || session.extensions.iter().any(|it| it.needs_tracing().is_some());
        let space = self.space_of(tracee)?;
        if rewrites && tracee.registers()?.cs == CODE_SEGMENT_64 {
            let limited = std::fs::read_to_string(format!("/proc/{}/limits", tracee.0)).is_ok_and(|limits| {
                limits.lines().any(|line| line.starts_with("Max address space") && line.contains(char::is_numeric))
            });
            let room = if limited { SCARCE_COUNTER_ROOM + executable_size / 4 } else { COUNTER_ROOM };
            let slab_size = u64::from(self.first_counter) + room.next_multiple_of(crate::memory::PAGE);
            let mut injector = Injector::new(tracee, 0, &mut self.backlog);
            injector.run_to_system_call()?;
            let link = Link::establish(&mut injector, &space.borrow().memory, slab_size);
            drop(injector);
            let linked = link.and_then(|link| {
                space.borrow_mut().link = Some(link);
                self.give_slab(tracee)
            });
            if let Err(error) = linked {
                space.borrow_mut().link = None;
                let process = self.parts(tracee)?.1.name.clone();
                self.session.notes.push(Note::NoSharedMemory { process, cause: error.to_string() });
            }
        }
        self.update_modules(tracee, false)?;
        if !self.parts(tracee)?.1.withdrawn
            && let Err(error) = space.borrow_mut().hook_loader()
        {
            let process = self.images[&self.threads[&tracee].image].name.clone();
            self.session.notes.push(Note::LibrariesUncounted { process, cause: error.to_string() });
        }
        Ok(())
    }

    /// `announce` tells the sampler too, which knows the image by then.
    pub(super) fn update_modules(&mut self, tracee: Tracee, announce: bool) -> io::Result<()> {
        let mappings = mappings(tracee.0)?;
        let (thread, image) = self.parts(tracee)?;
        let (id, space) = (thread.image, image.space.clone());
        if space.borrow().has_unloaded(&mappings) {
            image.tally.settle_arcs(&space.borrow(), &image.slabs);
        }
        let unloaded = space.borrow_mut().remove_unloaded(&mappings);
        image.tally.read_bindings(&space.borrow());
        for mapped in unloaded.into_iter().filter_map(|module| module.mapped) {
            self.session.sample(|sampling| sampling.shadow_unmapped(id, mapped.range()));
        }
        let found = space.borrow().find_new(tracee.0, &mappings, &self.session.catalog);
        for mut module in found {
            self.instrument(tracee, &mut module)?;
            if let (true, Some(mapped)) = (announce, &module.mapped) {
                self.session.sample(|sampling| sampling.shadow_mapped(id, Arc::new(SamplerView::new(mapped.clone()))));
            }
            space.borrow_mut().modules.push(module);
        }
        self.session.sample(|sampling| sampling.libraries_changed(id));
        self.tell_extensions(tracee, |extension, stopped| extension.modules_changed(stopped));
        Ok(())
    }

    fn instrument(&mut self, tracee: Tracee, module: &mut Loaded) -> io::Result<()> {
        let (thread, image) = self.parts(tracee)?;
        let (id, space, withdrawn) = (thread.image, image.space.clone(), image.withdrawn);
        let instruction = space.borrow().link.as_ref().map(Link::system_call_instruction).filter(|_| !withdrawn);
        let session = &mut *self.session;
        let is_new = session.shadows.find(&module.binary).is_none();
        let choice = match session.shadows.choose(&module.binary, &session.options, &mut session.extensions) {
            Ok(choice) => choice,
            Err(message) => {
                self.failure = Some(Error::Refused(message));
                return Ok(());
            }
        };
        if let Some(ahead) = self.read_ahead.as_ref().filter(|_| is_new) {
            ahead.loaded(module.binary.clone(), choice.shadow.is_some());
        }
        if choice.obstacle.as_deref() == Some(Shadow::USES_GS) && instruction.is_some() {
            let library = module.binary.path().display().to_string();
            session.notes.push(Note::ProcessUncounted { library, reason: Shadow::USES_GS.into() });
            self.withdraw(id, tracee);
        } else if let (Some(shadow), Some(instruction)) = (choice.shadow.clone(), instruction) {
            let mut injector = Injector::new(tracee, instruction, &mut self.backlog);
            match space.borrow_mut().instrument(&mut injector, shadow, module.bias) {
                Ok(mapped) => (module.mapped, choice.used) = (Some(mapped), true),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(error),
                Err(error) => choice.obstacle = Some(error.to_string()),
            }
        }
        Ok(())
    }

    /// Whether the thread, stopped by SIGSTOP, sent that to itself to ask for something.
    pub(super) fn is_request(tracee: Tracee, registers: &Registers) -> bool {
        registers.rdx == RequestFrame::WAITING && tracee.signal_info().is_ok_and(|info| info.code == libc::SI_TKILL)
    }

    /// Always answers, so that the thread goes on.
    pub(super) fn serve(&mut self, tracee: Tracee, registers: &Registers) -> io::Result<()> {
        tracee.set_registers(&Registers { rdx: 0, ..*registers })?;
        // Where the process's memory is closed to us there is nothing to do for it.
        _ = self.fulfil(tracee, registers);
        Ok(())
    }

    fn fulfil(&mut self, tracee: Tracee, registers: &Registers) -> io::Result<()> {
        let (_, image) = self.parts(tracee)?;
        let space = image.space.clone();
        let frame = RequestFrame::parse(registers.rsp, space.borrow().memory.words(registers.rsp)?);
        match frame.request {
            _ if image.withdrawn => {}
            Request::LIBRARIES => self.update_modules(tracee, true)?,
            Request::EXEC => {
                image.tally.read_bindings(&space.borrow());
                self.tell_extensions(tracee, |extension, stopped| extension.read_memory(stopped, false));
            }
            Request::TRANSLATE => {
                let (space, slot) = (space.borrow(), frame.rsp.wrapping_add_signed(frame.argument.into()));
                let target = space.memory.word(slot)?;
                if let Some((mapped, place)) =
                    space.mapped_at(target).and_then(|mapped| Some((mapped, mapped.copy_of(target)?)))
                {
                    space.memory.set_word(slot, place.resume)?;
                    image.tally.depart(mapped, place.flow, -1);
                }
            }
            Request::START if self.session.waiting_to_start => self.reset(Some((tracee, frame.return_address))),
            Request::START => {}
            _ => self.tell_extensions(tracee, |extension, stopped| extension.serve(stopped, &frame, registers)),
        }
        Ok(())
    }
}

//! Puts our code into a process that is running, in one pause, and moves its threads to the copies.

use super::forced::Actions;
use super::occasions::Extent;
use super::{Order, TracedThread, Tracer};
use crate::Error;
use crate::attach::no_such_process;
use crate::log::log;
use crate::memory::{Mapping, mappings};
use crate::space::{Loaded, SharedSpace, Space, modules_of};
use crate::tracee::{SYSCALL_INSTRUCTION, Status, Tracee, gone, next_instruction};
use crate::{process, seccomp};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tallyprof_binary::ProcessAddress;
use tallyprof_profile::Note;
use tallyprof_rewrite::Mapped;
use tallyprof_sample::{ImageId, Sampling};

/// The threads that have stopped wait this long for the others at first, and twice as long at each further try.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);
const SAMPLE_INSTEAD: &str = "-p alone still samples it";

/// Why a process cannot be joined. It reads on from "it".
struct Obstacle(String);

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self(format!("could not be prepared ({error}), and is as it was; {SAMPLE_INSTEAD}"))
    }
}

impl Tracer<'_, '_> {
    /// Its first thread is seized already.
    pub(super) fn adopt_running(&mut self) -> Result<(), Error> {
        let pid = self.session.root;
        let image = self.add_image(pid, Rc::new(RefCell::new(Space::new(pid, self.first_counter))), None);
        self.add_thread(Tracee(pid), TracedThread { image, ..TracedThread::default() });
        while self.seize_other_threads(image) == Some(true) {}
        self.session.start_sampling(true)?;
        self.session.sample(|sampling| {
            sampling.image_started(image, pid, None);
            self.threads.keys().for_each(|tracee| sampling.thread_started(image, tracee.0));
        });
        if self.session.options.changes_code(&self.session.extensions) { self.join_all() } else { Ok(()) }
    }

    /// Those that a seized thread starts are reported as usual. Returns whether there were any; `None` if one refuses.
    fn seize_other_threads(&mut self, image: ImageId) -> Option<bool> {
        let listed = std::fs::read_dir(process::path_of(self.images.get(&image)?.pid, "task")).into_iter().flatten();
        let listed = listed.filter_map(|entry| Some(Tracee(entry.ok()?.file_name().to_str()?.parse().ok()?)));
        let unknown: Vec<Tracee> = listed.filter(|tracee| !self.threads.contains_key(tracee)).collect();
        let (seized, others): (Vec<Tracee>, Vec<Tracee>) = unknown.iter().partition(|it| it.seize(false).is_ok());
        for &tracee in &seized {
            self.add_thread(tracee, TracedThread { image, ..TracedThread::default() });
            self.session.sample(|sampling| sampling.thread_started(image, tracee.0));
        }
        let has_ended = |tracee: &Tracee| matches!(tracee.status().state(), None | Some('Z' | 'X'));
        (!seized.is_empty() || others.iter().all(has_ended)).then_some(!seized.is_empty())
    }

    /// The process may fork while it is being joined.
    fn join_all(&mut self) -> Result<(), Error> {
        while let Some(id) = self.image_ids().into_iter().filter(|&id| self.awaits_joining(id)).min() {
            let pid = self.images[&id].pid;
            let joined = self.join(id).map_err(|Obstacle(cause)| Error::Refused(format!("process {pid} {cause}")));
            self.failure.take().map_or(joined, Err)?;
        }
        if self.images.is_empty() {
            return Err(no_such_process(self.session.root));
        }
        for choice in &self.session.shadows.choices {
            self.read_ahead.iter().for_each(|ahead| ahead.loaded(choice.binary.clone(), choice.shadow.is_some()));
        }
        self.ended.clear();
        self.session.sample(Sampling::reset);
        self.session.extensions.iter_mut().for_each(|extension| extension.reset());
        Ok(())
    }

    /// One that has called `exec` meanwhile was set up as any program is.
    fn awaits_joining(&self, id: ImageId) -> bool {
        let space = self.images.get(&id).map(|image| image.space.borrow());
        space.is_some_and(|space| space.link.is_none() && space.stopped_by.is_none())
    }

    fn join(&mut self, id: ImageId) -> Result<(), Obstacle> {
        let Some(caller) = self.pause_for_joining(id)? else { return Ok(()) };
        let (space, threads, paused_at) = (self.images[&id].space.clone(), self.live_threads(id), Instant::now());
        self.check_threads(caller, &threads)?;
        if let Err(obstacle) = self.put_code_in(id, caller, &threads) {
            self.orders.clear();
            let undone = self.take_code_out(&space, caller, &threads);
            self.check(caller, "undoing a failed attempt to attach", undone);
            return Err(obstacle);
        }
        for tracee in threads {
            let moved = self.move_to_copy(tracee);
            self.check(tracee, "moving a thread to the copy", moved);
        }
        log!("joined {} in {:?}", caller.0, paused_at.elapsed());
        Ok(())
    }

    /// Pauses the image's threads at a moment when they are all that runs in its memory. Returns one that can make
    /// system calls for us, unless the image has ended.
    fn pause_for_joining(&mut self, id: ImageId) -> Result<Option<Tracee>, Obstacle> {
        let (began, mut wait) = (Instant::now(), FIRST_WAIT);
        while self.awaits_joining(id) {
            let has_paused = self.pause_within(|_, image| image == id, wait);
            if !self.awaits_joining(id) {
                break;
            }
            let hindrance = match self.seize_other_threads(id) {
                _ if !has_paused => "has a thread that the kernel does not let stop, as in a long wait for a disk",
                Some(true) => continue,
                None => "has a thread that cannot be traced",
                Some(false) if self.shares_memory(id) => "shares its memory with another process",
                Some(false) if self.is_stopped_by_signal(id) => {
                    return Err(Obstacle("is stopped; let it go on with `kill -CONT`, and try again".into()));
                }
                Some(false) if let Some(caller) = self.caller_in(id) => return Ok(Some(caller)),
                Some(false) => "has no thread at rest",
            };
            if began.elapsed() > PATIENCE || crate::inbox::is_interrupted() {
                return Err(Obstacle(format!("{hindrance}; {SAMPLE_INSTEAD}")));
            }
            wait *= if has_paused { 1 } else { 2 };
            self.run_for(if has_paused { FIRST_WAIT / 20 } else { wait });
        }
        Ok(None)
    }

    pub(super) fn is_stopped_by_signal(&self, id: ImageId) -> bool {
        let is_in_image = |tracee| self.threads.get(tracee).is_some_and(|thread| thread.image == id);
        self.backlog.iter().any(|(tracee, status)| matches!(status, Status::GroupStop(_)) && is_in_image(tracee))
    }

    fn shares_memory(&self, id: ImageId) -> bool {
        let is_in_vfork = |thread: &TracedThread| thread.image == id && (thread.in_vfork || thread.begins_vfork);
        self.threads.values().any(is_in_vfork) || process::shares_memory(self.images[&id].pid)
    }

    /// A paused thread that can make system calls for us. One that was in a call of its own is the safest, since a
    /// detour in the middle of a restartable sequence would go unnoticed.
    pub(super) fn caller_in(&self, id: ImageId) -> Option<Tracee> {
        let mut fit = None;
        for tracee in self.live_threads(id).into_iter().filter(|&tracee| self.can_inject(tracee)) {
            // The workers of io_uring never leave the kernel.
            match tracee.registers().ok().filter(|registers| registers.rip != 0) {
                Some(registers) if registers.orig_rax as i64 >= 0 => return Some(tracee),
                Some(_) => fit = Some(tracee),
                None => {}
            }
        }
        fit
    }

    /// Looks for what counting cannot live beside, and that no guard saw coming.
    fn check_threads(&mut self, caller: Tracee, threads: &[Tracee]) -> Result<(), Obstacle> {
        let refuse = |cause: &str| Err(Obstacle(format!("{cause}; {SAMPLE_INSTEAD}")));
        let mut most_filters = self.session.seccomp_filters;
        for &tracee in threads {
            let (Ok(registers), status) = (tracee.registers(), tracee.status()) else { continue };
            if registers.rip != 0 && registers.cs != super::loading::CODE_SEGMENT_64 {
                return refuse("is a 32-bit program");
            }
            if registers.gs_base != 0 {
                return refuse(match mappings(caller.0)?.iter().any(crate::link::is_arena) {
                    true => "still runs in the copy that an earlier recorder left when it was killed",
                    false => "uses the GS register, which the counters need",
                });
            }
            if status.field("x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
                return refuse("has a shadow stack");
            }
            if status.seccomp_filters() > self.session.seccomp_filters {
                most_filters = most_filters.max(status.seccomp_filters());
                match seccomp::forbidden_call(tracee) {
                    Ok(None) => {}
                    Ok(Some(call)) => return refuse(&format!("has a seccomp filter that forbids our {call}")),
                    Err(_) => {
                        let way_out = "run tallyprof as root outside its container, or inside it";
                        return Err(Obstacle(format!("has a seccomp filter that could not be read; {way_out}")));
                    }
                }
            }
        }
        self.session.seccomp_filters = most_filters;
        Ok(())
    }

    /// No thread is moved yet, so all of this can be undone.
    fn put_code_in(&mut self, id: ImageId, caller: Tracee, threads: &[Tracee]) -> Result<(), Obstacle> {
        let (space, mappings) = (self.space_of(caller)?, mappings(caller.0)?);
        let memory = space.borrow().memory.clone();
        let modules = modules_of(caller.0, &mappings, &self.session.catalog, Some(&memory));
        let Some(first) = modules.iter().find(|module| module.binary.path().is_absolute()) else {
            return Err(Obstacle(format!("runs no file that can be read; {SAMPLE_INSTEAD}")));
        };
        self.link_running(caller, first.code.start, first.binary.data().len() as u64)?;
        self.session.extensions.iter_mut().for_each(|extension| extension.joined(id));
        self.parts(caller)?.1.actions = Actions::read(|signal| self.read_action(caller, signal))?;
        modules.iter().for_each(|module| self.leave_if_changed(&space, module, &mappings));
        self.add_modules(caller, modules, true)?;
        space.borrow_mut().follow_library_list();
        let hooked = space.borrow_mut().hook_loader();
        hooked.or_else(|error| self.lose_libraries(caller, error))?;
        for &tracee in threads {
            self.leave_unless_at_instruction(&space, tracee)?;
        }
        for &tracee in threads {
            self.give_slab_by(tracee, caller)?;
        }
        let reason = |order: &Order| if let Order::StepBack(_, occasion) = order { occasion.reason() } else { None };
        match self.orders.iter().find_map(reason) {
            Some(reason) => Err(Obstacle(format!("{reason}; {SAMPLE_INSTEAD}"))),
            None if self.failure.is_some() => Err(gone().into()),
            None => Ok(()),
        }
    }

    /// A copy is of the file, and stands only for code that is and stays the same.
    fn leave_if_changed(&mut self, space: &SharedSpace, module: &Loaded, mappings: &[Mapping]) {
        let choice = self.session.shadows.find_mut(&module.binary);
        let Some(choice) = choice.filter(|choice| choice.shadow.is_some()) else { return };
        let is_writable = |mapping: &Mapping| mapping.writable && module.code.contains(&mapping.range.start);
        if mappings.iter().any(|it| it.executable && is_writable(it)) || !module.has_own_code(&space.borrow().memory) {
            let reason = "the process has changed its code, or made it writable";
            choice.obstacle = Some(reason.into());
            space.borrow_mut().gaps.push((module.binary.clone(), partly_counted(module, reason)));
        }
    }

    /// Gives a module its own code back if the thread stands in it where the copy has no place for it.
    fn leave_unless_at_instruction(&mut self, space: &SharedSpace, tracee: Tracee) -> io::Result<()> {
        let (rip, mut space) = (next_instruction(&tracee.registers()?), space.borrow_mut());
        let has_no_place = |mapped: &Mapped| mapped.is_patched(rip) && mapped.copy_of(rip).is_none();
        let stuck = space.modules.iter().find(|module| module.mapped.as_ref().is_some_and(has_no_place)).cloned();
        let Some(module) = stuck else { return Ok(()) };
        let cause = partly_counted(&module, "a thread stood in the middle of an instruction, or between two functions");
        module.mapped.iter().try_for_each(|mapped| space.retire(mapped, Some(&cause)))?;
        self.session.notes.push(cause);
        Ok(())
    }

    fn take_code_out(&mut self, space: &SharedSpace, caller: Tracee, threads: &[Tracee]) -> io::Result<()> {
        let mapped: Vec<Mapped> = space.borrow().mapped().cloned().collect();
        super::step_back::restore(&mut space.borrow_mut(), &mapped, Extent::Tracing, None)?;
        for &tracee in threads {
            self.threads.entry(tracee).and_modify(|thread| thread.slab = None);
            self.check(tracee, "clearing GS", tracee.set_gs_base(0));
        }
        let unmapped = self.inject(caller, |injector| space.borrow_mut().leave_no_trace(injector));
        space.borrow_mut().link = None;
        unmapped
    }

    /// It joins its function's graph where it stands, so the function has its later instructions counted, and no call.
    fn move_to_copy(&mut self, tracee: Tracee) -> io::Result<()> {
        let (registers, (thread, image)) = (tracee.registers()?, self.parts(tracee)?);
        let (rip, space) = (next_instruction(&registers), image.space.borrow());
        // Only a `ret` can start inside the hook, which returns too.
        if let Some(&(hook, _)) =
            space.hook.iter().find(|(at, bytes)| (at + 1..at + bytes.len() as u64).contains(&rip.0))
        {
            return tracee.jump(&registers, ProcessAddress(hook));
        }
        let Some(mapped) = space.mapped_at(rip) else { return Ok(()) };
        // The kernel, or the making of a call's rest, steps back to the `syscall` instruction.
        let past_call = match thread.calls.is_before_rest() {
            true => Some(0),
            false => (registers.orig_rax as i64 >= 0).then_some(SYSCALL_INSTRUCTION.len() as u64),
        };
        if let Some(past) = past_call
            && let Some(call) = mapped.system_call_in_copy(ProcessAddress(rip.0.wrapping_sub(past)))
        {
            // It joins at that instruction, where it may stand again when it leaves.
            image.tally.depart(mapped, mapped.place_in_copy(call).and_then(|place| place.flow), -1);
            return tracee.jump(&registers, ProcessAddress(call.0 + past));
        }
        let Some(place) = mapped.copy_of(rip).filter(|_| mapped.is_patched(rip)) else { return Ok(()) };
        image.tally.depart(mapped, place.flow, -1);
        tracee.jump(&registers, place.resume)
    }
}

fn partly_counted(module: &Loaded, reason: &str) -> Note {
    let name = module.binary.path().file_name().unwrap_or_default().display();
    Note::ModulePartlyCounted { module: name.to_string(), reason: reason.into() }
}

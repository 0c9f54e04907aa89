//! What needs every thread at rest: snapshots, resets, and giving a program its own code back.

use super::Tracer;
use super::signals::depart;
use crate::tally::Tally;
use crate::tracee::{self, Registers, Resume, Status, Tracee};
use rustc_hash::FxHashSet;
use std::io;
use std::time::Duration;
use tallyprof_sample::ImageId;

impl Tracer<'_, '_> {
    /// Stops the threads of the images that `chosen` picks. They stay in the backlog until the loop goes on.
    fn pause(&mut self, chosen: impl Fn(ImageId) -> bool, already_stopped: Option<Tracee>) {
        let is_stopped =
            |tracee| Some(tracee) == already_stopped || self.backlog.iter().any(|&(stopped, _)| stopped == tracee);
        let running = self
            .threads
            .iter()
            .filter(|&(&tracee, thread)| chosen(thread.image) && !thread.exiting && !is_stopped(tracee));
        let mut awaited: FxHashSet<Tracee> = running
            .filter(|(tracee, thread)| !thread.in_vfork && tracee.interrupt().is_ok())
            .map(|(&tracee, _)| tracee)
            .collect();
        // A thread in `exec` waits for its siblings to be reaped, and they for us.
        while !awaited.is_empty() {
            match tracee::poll() {
                Ok(Some((tracee, status))) => {
                    awaited.remove(&tracee);
                    self.threads.entry(tracee).and_modify(|thread| thread.storm.end_respite(tracee));
                    if status == Status::Event(libc::PTRACE_EVENT_EXEC) {
                        tracee.event_tracee().into_iter().for_each(|former| _ = awaited.remove(&former));
                    }
                    match status {
                        Status::Event(libc::PTRACE_EVENT_EXIT) if self.threads.contains_key(&tracee) => {
                            _ = self.handle(tracee, status)
                        }
                        _ => self.backlog.push_back((tracee, status)),
                    }
                }
                Ok(None) => std::thread::sleep(Duration::from_micros(50)),
                Err(_) => break,
            }
        }
    }

    fn live_threads(&self, id: ImageId) -> Vec<Tracee> {
        self.threads
            .iter()
            .filter(|(_, thread)| thread.image == id && !thread.exiting)
            .map(|(&tracee, _)| tracee)
            .collect()
    }

    /// The image's tally as if its threads, which are paused, ended now.
    fn tally_now(&mut self, id: ImageId, except: Option<Tracee>) -> Tally {
        let threads = self.live_threads(id);
        if let Some(&first) = threads.first() {
            self.tell_extensions(first, |extension, stopped| extension.read_memory(stopped, false));
        }
        let Some(image) = self.images.get(&id) else { return Tally::default() };
        let (mut tally, space) = (image.tally.clone(), image.space.borrow());
        tally.read_bindings(&space);
        for registers in
            threads.into_iter().filter(|&tracee| Some(tracee) != except).filter_map(|tracee| tracee.registers().ok())
        {
            depart(&space, registers.rip, registers.rsp, &mut tally, false);
        }
        tally
    }

    fn image_ids(&self) -> Vec<ImageId> {
        self.images.keys().copied().collect()
    }

    /// Only counts need the threads to stand still.
    fn pause_counted(&mut self, already_stopped: Option<Tracee>) {
        let counted = self.images.iter().filter(|(_, image)| image.space.borrow().link.is_some());
        let counted: FxHashSet<ImageId> = counted.map(|(&id, _)| id).collect();
        self.pause(|id| counted.contains(&id), already_stopped);
    }

    pub(super) fn snapshot(&mut self) {
        self.pause_counted(None);
        let mut processes = self.ended.clone();
        for id in self.image_ids() {
            let tally = self.tally_now(id, None);
            processes.push(self.images[&id].measure(id, tally));
        }
        // The program runs on while the profile is named.
        while !self.backlog.is_empty() {
            self.handle_events();
        }
        let profile = self.session.profile(processes, false);
        self.session.observer.snapshot(profile);
    }

    /// `entered` is a thread in the probe at the entry of `--start-at`'s function, with that probe's address.
    pub(super) fn reset(&mut self, entered: Option<(Tracee, u64)>) {
        let starter = entered.map(|(tracee, _)| tracee);
        self.pause_counted(starter);
        self.ended.clear();
        for id in self.image_ids() {
            let mut baseline = self.tally_now(id, starter);
            let is_here =
                starter.and_then(|starter| self.threads.get(&starter)).is_some_and(|thread| thread.image == id);
            let Some(image) = self.images.get_mut(&id) else { continue };
            let space = image.space.borrow();
            baseline.read_counters(&space, &image.slabs);
            image.tally.forget_arcs(&space, &image.slabs);
            // That call is the first that counts.
            if let Some((mapped, place)) = entered.filter(|_| is_here).and_then(|(_, address)| space.place(address))
                && let Some(counter) = mapped.shadow.entry_counter(mapped.in_file(place.original))
            {
                baseline.module(&mapped.shadow).take_off(counter, 1);
            }
            image.baseline = Some(baseline);
        }
        self.session.reset();
    }

    /// Gives the image its own code back, so that it runs as if it had never been counted.
    pub(super) fn withdraw(&mut self, id: ImageId, already_stopped: Tracee) {
        self.pause(|image| image == id, Some(already_stopped));
        self.send_home(id, Some(already_stopped));
    }

    fn send_home(&mut self, id: ImageId, in_request: Option<Tracee>) {
        let Some(image) = self.images.get_mut(&id).filter(|image| image.space.borrow().link.is_some()) else { return };
        image.withdrawn = true;
        let space = image.space.clone();
        for tracee in self.live_threads(id) {
            // The thread that asked is on its way out of the dynamic linker's hook, which needs nothing of ours.
            let sent = if Some(tracee) == in_request { Ok(()) } else { self.send_thread_home(tracee) };
            _ = sent.and_then(|()| tracee.set_registers(&Registers { gs_base: 0, ..tracee.registers()? }));
            self.threads.entry(tracee).and_modify(|thread| thread.handlers.forget_frames());
        }
        for mapped in space.borrow().mapped() {
            self.session.sample(|sampling| sampling.shadow_unmapped(id, mapped.range()));
        }
        space.borrow_mut().restore_all();
    }

    fn send_thread_home(&mut self, tracee: Tracee) -> io::Result<()> {
        let waiting = self.backlog.iter().position(|&(stopped, _)| stopped == tracee).ok_or(io::ErrorKind::NotFound)?;
        let registers = tracee.registers()?;
        if self.backlog[waiting].1 == Status::Signal(libc::SIGSTOP) && Self::is_request(tracee, &registers) {
            self.serve(tracee, &registers)?;
            self.backlog[waiting].1 = Status::Interrupted;
        }
        let (info, space) = (tracee.signal_info()?, self.space_of(tracee)?);
        if self.step_out(tracee)? && matches!(self.backlog[waiting].1, Status::Signal(_)) {
            tracee.set_signal_info(&info)?;
        }
        let (registers, space) = (tracee.registers()?, space.borrow());
        depart(&space, registers.rip, registers.rsp, &mut Tally::default(), true);
        let rip = space.place(registers.rip).map_or(registers.rip, |(_, place)| place.original);
        tracee.set_registers(&Registers { rip, ..registers })
    }

    /// Measures what still runs, and lets it run on untraced.
    pub(super) fn leave(&mut self) {
        self.pause(|_| true, None);
        for id in self.image_ids() {
            let tally = self.tally_now(id, None);
            self.ended.push(self.images[&id].measure(id, tally));
        }
        // A parent in `vfork` cannot be moved, so it and its child keep their shadows, which work without us.
        for id in self.image_ids() {
            let is_shared = std::rc::Rc::strong_count(&self.images[&id].space) > 1;
            let is_forking = |&(tracee, status): &(Tracee, Status)| {
                let forks = [
                    libc::PTRACE_EVENT_FORK,
                    libc::PTRACE_EVENT_VFORK,
                    libc::PTRACE_EVENT_CLONE,
                    libc::PTRACE_EVENT_EXEC,
                ];
                matches!(status, Status::Event(event) if forks.contains(&event))
                    && self.threads.get(&tracee).is_some_and(|it| it.image == id)
            };
            if !is_shared && !self.backlog.iter().any(is_forking) {
                self.send_home(id, None);
            }
        }
        while let Some((tracee, status)) = self.backlog.pop_front() {
            _ = self.detach(tracee, status);
        }
    }

    fn detach(&mut self, tracee: Tracee, status: Status) -> io::Result<()> {
        let mut registers = tracee.registers()?;
        let thread = self.threads.get_mut(&tracee);
        let is_entering = thread.as_ref().is_some_and(|thread| thread.handlers.is_entering());
        if let Some(completion) = thread.and_then(|thread| thread.completing.take()) {
            tracee.set_registers(&completion.abandoned(&registers, status))?;
        } else if registers.rax as i64 == -i64::from(libc::EINTR) {
            self.repair_system_call(tracee, &mut registers, None)?;
        }
        let signal = match status {
            Status::Signal(libc::SIGTRAP) if is_entering => 0,
            Status::Signal(libc::SIGSTOP) if Self::is_request(tracee, &registers) => {
                tracee.set_registers(&Registers { rdx: 0, ..registers })?;
                0
            }
            Status::Signal(signal) => signal,
            _ => 0,
        };
        tracee.resume(Resume::Detach, signal)
    }
}

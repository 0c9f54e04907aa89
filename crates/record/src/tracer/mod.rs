//! Follows every thread and process of the program, on one thread.

mod arrivals;
mod interrupted;
mod lifecycle;
mod loading;
mod pause;
mod signals;
mod storm;

use crate::Error;
use crate::ahead::ReadAhead;
use crate::arena::Slab;
use crate::extension::{Extension, Stopped};
use crate::inject::Backlog;
use crate::launch::Child;
use crate::results::Measured;
use crate::reviver::Reviver;
use crate::session::{Duty, Session};
use crate::space::Space;
use crate::tally::{self, Tally};
use crate::tracee::{self, Resume, Status, Tracee};
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_profile::Profile;
use tallyprof_rewrite::slab;
use tallyprof_sample::{ImageId, Sampling};

/// How long processes may outlive the first before the recorder says that it is waiting for them.
const PATIENCE: Duration = Duration::from_millis(300);
/// A busy program must not keep the recorder from its own signals and timers.
const EVENTS_PER_TURN: usize = 64;

/// One program in one process.
struct Image {
    pid: i32,
    name: String,
    /// Shared between the two sides of a `vfork`.
    space: Rc<RefCell<Space>>,
    /// Every slab that its threads have used. One that is free keeps its counts, and the next thread adds to them.
    slabs: Vec<Slab>,
    free_slabs: Vec<Slab>,
    slab_views: FxHashMap<Slab, Arc<MmapRaw>>,
    /// Those that have not begun to exit.
    live_threads: usize,
    tally: Tally,
    /// What was counted before the last reset.
    baseline: Option<Tally>,
    /// Its code was given back, so its counts are not whole.
    withdrawn: bool,
    /// For an image whose threads can make requests, unless the recorder is out of descriptors.
    reviver: Option<Reviver>,
}

#[derive(Default)]
struct Thread {
    image: ImageId,
    slab: Option<Slab>,
    exiting: bool,
    /// It waits for its child to call `exec`, and cannot be stopped.
    in_vfork: bool,
    /// The sampler asked for its next stop.
    wants_sample: bool,
    handlers: signals::Handlers,
    storm: storm::Storm,
    /// A system call that we cut short, and are running the rest of.
    completing: Option<interrupted::Completion>,
    /// A pending signal that only the running of that rest raised.
    own_signal: Option<libc::c_int>,
}

struct Tracer<'a, 'b> {
    session: &'a mut Session<'b>,
    threads: FxHashMap<Tracee, Thread>,
    images: FxHashMap<ImageId, Image>,
    next_image: u32,
    ended: Vec<Measured>,
    /// New threads that stopped before their parent reported them.
    early: Vec<Tracee>,
    backlog: Backlog,
    /// Where the modules' counters start in a slab, after the extensions' memory.
    first_counter: u32,
    root_is_stopped: bool,
    /// Threads from which a signal is held back, and until when.
    respites: Vec<(Tracee, Instant)>,
    /// An error that ends the recording.
    failure: Option<Error>,
    /// Until the program ends.
    read_ahead: Option<ReadAhead>,
}

pub fn run_child(session: &mut Session, mut child: Child) -> Result<Profile, Error> {
    let mut tracer = Tracer::new(session);
    child.release();
    // Until `exec` the child is our own code, and only a signal from outside can stop it.
    loop {
        match child.tracee.wait()? {
            Status::Event(libc::PTRACE_EVENT_EXEC) => break,
            Status::Ended(_) => {
                child.outcome()?;
                return Err(Error::Refused("the program was killed before it could start".into()));
            }
            Status::Signal(signal) => _ = child.tracee.resume(Resume::Continue, signal),
            _ => _ = child.tracee.resume(Resume::Continue, 0),
        }
    }
    // A thread that is killed meanwhile reports that to the loop.
    _ = tracer.begin_program(child.tracee);
    if let Some(error) = tracer.failure.take() {
        child.abandon();
        return Err(error);
    }
    tracer.session.start_clock();
    _ = tracer.resume(child.tracee, 0);
    tracer.run()
}

/// The process's first thread is seized already.
pub fn run_attached(session: &mut Session) -> Result<Profile, Error> {
    let mut tracer = Tracer::new(session);
    tracer.adopt_running()?;
    tracer.session.start_clock();
    tracer.run()
}

impl<'a, 'b> Tracer<'a, 'b> {
    fn new(session: &'a mut Session<'b>) -> Self {
        let page = |offset: u32| offset.next_multiple_of(crate::memory::PAGE as u32);
        let reserve = |offset, extension: &mut Box<dyn Extension>| page(offset + extension.reserve(offset));
        let first_counter = session.extensions.iter_mut().fold(page(slab::COUNTERS), reserve);
        Self {
            session,
            threads: FxHashMap::default(),
            images: FxHashMap::default(),
            next_image: 0,
            ended: Vec::new(),
            early: Vec::new(),
            backlog: Backlog::new(),
            first_counter,
            root_is_stopped: false,
            respites: Vec::new(),
            failure: None,
            read_ahead: Some(ReadAhead::start()),
        }
    }

    fn run(mut self) -> Result<Profile, Error> {
        let (mut patience_ends, mut has_explained) = (None, false);
        while self.failure.is_none() {
            let idle = self.handle_events();
            if self.threads.is_empty() && self.early.is_empty() {
                break;
            }
            let now = Instant::now();
            if self.session.exit_status.is_some()
                && !has_explained
                && *patience_ends.get_or_insert(now + PATIENCE) <= now
            {
                (patience_ends, has_explained) = (None, true);
                self.explain_waiting();
            }
            if let Some(signal) = self.session.stop_request.take_if(|_| idle && self.root_is_stopped) {
                self.session.inbox.stop_with(signal);
            }
            let tick = self.session.sampling.as_ref().and_then(Sampling::next_tick);
            if tick.is_some_and(|tick| tick <= now) {
                self.tick();
            }
            let deadlines = [tick, self.look_ahead(now), patience_ends, self.end_respites(now), (!idle).then_some(now)];
            match self.session.wait(deadlines.into_iter().flatten().min()) {
                Some(Duty::Snapshot) => self.snapshot(),
                Some(Duty::Reset) => self.reset(None),
                Some(Duty::Leave) => break,
                None => {}
            }
        }
        self.read_ahead = None;
        self.leave();
        match self.failure {
            Some(error) => Err(error),
            None => Ok(self.session.profile(self.ended, true)),
        }
    }

    /// Returns whether it ran out of them.
    fn handle_events(&mut self) -> bool {
        for _ in 0..EVENTS_PER_TURN {
            let Some((tracee, status)) = self.backlog.pop_front().or_else(|| tracee::poll().ok()?) else { return true };
            // A step fails when the thread is killed, or its memory is closed to us. It must not stay stopped.
            if self.handle(tracee, status).is_err() {
                _ = self.resume(tracee, if let Status::Signal(signal) = status { signal } else { 0 });
            }
        }
        false
    }

    fn handle(&mut self, tracee: Tracee, status: Status) -> io::Result<()> {
        let Some(thread) = self.threads.get_mut(&tracee) else { return self.on_stranger(tracee, status) };
        let is_root = tracee.0 == self.session.root;
        thread.in_vfork = false;
        thread.storm.end_respite(tracee);
        let was_interrupted = std::mem::take(&mut thread.wants_sample);
        match status {
            Status::Ended(status) => return self.on_ended(tracee, status),
            Status::Signal(signal) => return self.on_signal(tracee, signal),
            Status::GroupStop(_) => {
                self.root_is_stopped |= is_root;
                return tracee.resume(Resume::Listen, 0);
            }
            Status::Interrupted => {
                self.root_is_stopped &= !is_root;
                self.on_interrupted(tracee, was_interrupted)?;
            }
            Status::SystemCall => self.on_system_call(tracee)?,
            Status::Event(libc::PTRACE_EVENT_EXEC) => self.on_exec(tracee)?,
            Status::Event(libc::PTRACE_EVENT_EXIT) => self.on_exit(tracee),
            Status::Event(libc::PTRACE_EVENT_VFORK_DONE) => {}
            Status::Event(event) => self.on_clone(tracee, event)?,
        }
        self.resume(tracee, 0)
    }

    fn resume(&mut self, tracee: Tracee, signal: i32) -> io::Result<()> {
        if self.backlog.iter().any(|&(waiting, _)| waiting == tracee) {
            return Ok(());
        }
        let watch = self
            .threads
            .get(&tracee)
            .is_some_and(|thread| thread.handlers.are_running() || thread.completing.is_some());
        tracee.resume(if watch { Resume::UntilSystemCall } else { Resume::Continue }, signal)
    }

    fn tick(&mut self) {
        for tracee in self.session.sampling.as_mut().map(Sampling::tick).unwrap_or_default().into_iter().map(Tracee) {
            if let Some(thread) = self.threads.get_mut(&tracee).filter(|thread| !thread.exiting) {
                thread.wants_sample = tracee.interrupt().is_ok();
            }
        }
    }

    /// Returns when to do so again.
    fn look_ahead(&mut self, now: Instant) -> Option<Instant> {
        /// Any more would mostly show the same code.
        const MOST_SLABS: usize = 8;
        let ahead = self.read_ahead.as_mut()?;
        if ahead.wants_look(now) {
            let slabs = self.images.values().flat_map(|image| image.slabs.iter().map(move |&slab| (image, slab)));
            for (image, slab) in slabs.take(MOST_SLABS) {
                tally::used_counters(&image.space.borrow(), slab, |shadow, counters| ahead.running(shadow, counters));
            }
        }
        Some(ahead.next_look)
    }

    fn explain_waiting(&mut self) {
        let mut waiting: Vec<_> = self.images.values().map(|image| format!("{} ({})", image.name, image.pid)).collect();
        waiting.sort();
        let list = waiting.join(", ");
        self.session.observer.notice(&format!(
            "the program has ended; waiting for what it started: {list}. Ctrl-C writes the profile now."
        ));
    }

    /// The thread and its image. A thread that is not known has been killed.
    fn parts(&mut self, tracee: Tracee) -> io::Result<(&mut Thread, &mut Image)> {
        let thread = self.threads.get_mut(&tracee).ok_or(io::ErrorKind::NotFound)?;
        let image = self.images.get_mut(&thread.image).ok_or(io::ErrorKind::NotFound)?;
        Ok((thread, image))
    }

    fn space_of(&mut self, tracee: Tracee) -> io::Result<Rc<RefCell<Space>>> {
        Ok(self.parts(tracee)?.1.space.clone())
    }

    fn tell_extensions(&mut self, tracee: Tracee, mut tell: impl FnMut(&mut dyn Extension, Stopped)) {
        let Some(thread) = self.threads.get(&tracee) else { return };
        let Some(image) = self.images.get(&thread.image) else { return };
        let stopped = Stopped { image: thread.image, pid: image.pid, tid: tracee.0, space: &image.space.borrow() };
        self.session.extensions.iter_mut().for_each(|extension| tell(&mut **extension, stopped));
    }
}

impl Image {
    /// `tally` is this image's, with whatever the caller has added to it.
    fn measure(&self, id: ImageId, mut tally: Tally) -> Measured {
        tally.read_counters(&self.space.borrow(), &self.slabs);
        self.baseline.iter().for_each(|baseline| tally.subtract(baseline));
        let tally = if self.withdrawn { Tally::default() } else { tally };
        Measured { image: id, pid: self.pid, name: self.name.clone(), tally }
    }
}

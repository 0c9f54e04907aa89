//! Follows every thread and process of the program, on one thread.

mod arrivals;
mod deaths;
mod disturbed;
mod forced;
mod gathering;
mod guard;
mod joining;
mod lifecycle;
mod loading;
mod occasions;
mod parting;
mod pause;
mod release;
mod requests;
mod signals;
mod slabs;
mod step_back;
mod stops;
mod storm;

use crate::Error;
use crate::ahead::ReadAhead;
use crate::arena::Slab;
use crate::extension::{Extension, Stopped};
use crate::inject::Backlog;
use crate::launch::Child;
use crate::linked::Linked;
use crate::log::log;
use crate::packed::PackedTally;
use crate::reading::{self, Reading};
use crate::results::Measured;
use crate::session::{Duty, Session};
use crate::space::SharedSpace;
use crate::tally::Tally;
use crate::tracee::{self, Resume, Status, Tracee, gone};
use memmap2::MmapRaw;
use occasions::Occasion;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_binary::{Binary, ProcessAddress};
use tallyprof_profile::{Note, Profile};
use tallyprof_sample::{ImageId, Sampling};

/// How long processes may outlive the first before the recorder says that it is waiting for them.
const PATIENCE: Duration = Duration::from_millis(300);
/// A busy program must not keep the recorder from its own signals and timers.
const EVENTS_PER_TURN: usize = 64;

/// One program in one process.
struct Image {
    pid: i32,
    name: String,
    files: tallyprof_sample::FileArguments,
    space: SharedSpace,
    is_vfork_child: bool,
    /// Every slab that its threads have used. One that is free keeps its counts, and the next thread adds to them.
    slabs: Vec<Slab>,
    free_slabs: Vec<Slab>,
    slab_views: FxHashMap<Slab, Arc<MmapRaw>>,
    /// Those that have not begun to exit.
    live_threads: usize,
    tally: Tally,
    traps: arrivals::Traps,
    /// What was counted before the last reset.
    baseline: Option<Tally>,
    /// A process that we no longer follow may still write to them.
    keeps_slabs: bool,
    /// Besides those of its space.
    own_gaps: Vec<(Arc<Binary>, Note)>,
    /// Why the recorder detached from it before it ended.
    released_for: Option<Note>,
    /// Why it may have loaded libraries that we know nothing of.
    unseen_libraries: Option<Note>,
    actions: forced::Actions,
    /// The thread whose signal is about to dump its core.
    dies_by: Option<Tracee>,
}

#[derive(Default)]
struct TracedThread {
    image: ImageId,
    slab: Option<Slab>,
    /// The GS base that we last set. A thread can be killed before it has that of its slab.
    given_gs: Option<u64>,
    /// The program has set its GS base unseen.
    has_own_gs: bool,
    exiting: bool,
    /// It waits for its child to call `exec`, and cannot be stopped.
    in_vfork: bool,
    /// It will, once it is resumed.
    begins_vfork: bool,
    /// The sampler asked for its next stop.
    wants_sample: bool,
    /// Where it last raised SIGILL among bytes that had just changed.
    tried_again: Option<ProcessAddress>,
    handlers: signals::Handlers,
    storm: storm::Storm,
    calls: disturbed::Calls,
}

/// Work that needs other threads at rest. Until it is done, no thread that has stopped goes on.
enum Order {
    StepBack(ImageId, Occasion),
    /// With a thread that can make system calls for it.
    GrowSlabs(ImageId, Tracee),
    /// The program is about to kill the recorder.
    Snapshot,
}

struct Tracer<'a, 'b> {
    session: &'a mut Session<'b>,
    threads: FxHashMap<Tracee, TracedThread>,
    images: FxHashMap<ImageId, Image>,
    next_image: u32,
    ended: Vec<Arc<Measured>>,
    /// New threads that stopped before their parent reported them.
    early: Vec<Tracee>,
    backlog: Backlog,
    orders: VecDeque<Order>,
    /// Threads go to the backlog instead of running on.
    is_holding: bool,
    /// The images to detach from once the orders are carried out, each with the note that says why.
    releases: Vec<(ImageId, Option<Note>)>,
    /// Threads of released images that were waiting in `vfork`, and could not be detached.
    stragglers: FxHashMap<Tracee, SharedSpace>,
    alarms: FxHashMap<Tracee, disturbed::Alarm>,
    gathering: Option<gathering::Gathering>,
    /// It is still our child, and must be waited for.
    root_is_released: bool,
    /// Where the modules' counters start in a slab, after the extensions' memory.
    first_counter: u32,
    root_is_stopped: bool,
    /// Threads from which a signal is held back, and until when.
    respites: Vec<(Tracee, Instant)>,
    /// An error that ends the recording.
    failure: Option<Error>,
    /// Until the program ends.
    read_ahead: Option<ReadAhead>,
    linked: Rc<RefCell<Linked>>,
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
    let begun = tracer.begin_program(child.tracee).and_then(|()| child.tracee.outlive_us());
    tracer.check(child.tracee, "setting the program up", begun);
    if let Some(error) = tracer.failure.take() {
        child.abandon();
        return Err(error);
    }
    tracer.session.start_clock();
    tracer.dispatch(child.tracee, Status::Held(0));
    tracer.run()
}

/// The process's first thread is seized already.
pub fn run_attached(session: &mut Session) -> Result<Profile, Error> {
    let mut tracer = Tracer::new(session);
    tracer.failure = tracer.adopt_running().err();
    tracer.session.start_clock();
    if tracer.failure.is_none() {
        // The threads go on first, as writing to a terminal can take any time.
        tracer.run_for(Duration::ZERO);
        tracer.session.observer.attached(tracer.session.root);
    }
    tracer.run()
}

impl<'a, 'b> Tracer<'a, 'b> {
    fn new(session: &'a mut Session<'b>) -> Self {
        let first_counter = session.first_counter();
        Self {
            session,
            threads: FxHashMap::default(),
            images: FxHashMap::default(),
            next_image: 0,
            ended: Vec::new(),
            early: Vec::new(),
            backlog: Backlog::new(),
            orders: VecDeque::new(),
            is_holding: false,
            releases: Vec::new(),
            stragglers: FxHashMap::default(),
            alarms: FxHashMap::default(),
            gathering: None,
            root_is_released: false,
            first_counter,
            root_is_stopped: false,
            respites: Vec::new(),
            failure: None,
            read_ahead: Some(ReadAhead::start()),
            linked: Rc::default(),
        }
    }

    fn run(mut self) -> Result<Profile, Error> {
        let (mut patience_ends, mut has_explained) = (None, false);
        while self.failure.is_none() {
            let idle = self.handle_events();
            let awaits_root = self.root_is_released && self.session.exit_status.is_none();
            if self.threads.is_empty() && self.early.is_empty() && self.stragglers.is_empty() && !awaits_root {
                break;
            }
            self.end_gathering();
            let now = Instant::now();
            if self.session.exit_status.is_some()
                && !has_explained
                && *patience_ends.get_or_insert(now + PATIENCE) <= now
            {
                (patience_ends, has_explained) = (None, true);
                self.explain_waiting();
            }
            let next_look_at_root = self.follow_job_control(idle, now);
            let tick = self.session.sampling.as_ref().and_then(Sampling::next_tick);
            if tick.is_some_and(|tick| tick <= now) {
                self.tick();
            }
            let timers = [tick, self.look_ahead(now), self.end_respites(now), self.ring_alarms(now)];
            let deadlines = timers.into_iter().chain([patience_ends, next_look_at_root, (!idle).then_some(now)]);
            match self.session.wait(deadlines.flatten().min()) {
                Some(Duty::Snapshot) => self.snapshot(),
                Some(Duty::Checkpoint) if self.gathering.is_some() => {}
                Some(Duty::Checkpoint) => {
                    let begun = self.begin_gathering();
                    self.note_failure("reading the counters for a checkpoint", begun);
                }
                Some(Duty::Reset) => self.reset(None),
                Some(Duty::Leave) => break,
                None => {}
            }
        }
        self.read_ahead = None;
        self.leave();
        // Naming would hold up a transfer that is nearly over.
        self.session.unfinished.see_through(Some(Instant::now() + PATIENCE));
        drop(self.linked);
        match self.failure {
            Some(error) => Err(error),
            None => Ok(self.session.profile(self.ended, true)),
        }
    }

    /// Stops with the program, for the shell's sake. Returns when to look again at one that does not report its stops.
    fn follow_job_control(&mut self, is_idle: bool, now: Instant) -> Option<Instant> {
        const POLL_INTERVAL: Duration = Duration::from_millis(20);
        let signal = self.session.stop_request?;
        let root = Tracee(self.session.root);
        if is_idle && (self.root_is_stopped || (self.root_is_released && root.status().state() == Some('T'))) {
            self.session.stop_request = None;
            self.session.inbox.stop_with(signal);
        }
        self.root_is_released.then(|| now + POLL_INTERVAL)
    }

    /// Returns whether it ran out of them.
    fn handle_events(&mut self) -> bool {
        for _ in 0..EVENTS_PER_TURN {
            self.carry_out_orders();
            let Some((tracee, status)) = self.backlog.pop_front().or_else(|| tracee::poll().ok()?) else { return true };
            self.dispatch(tracee, status);
        }
        false
    }

    fn carry_out_orders(&mut self) {
        if self.orders.is_empty() {
            return;
        }
        (self.is_holding, self.gathering) = (true, None);
        while let Some(order) = self.orders.pop_front() {
            match order {
                Order::StepBack(id, occasion) => self.carry_out_step_back(id, &occasion),
                Order::GrowSlabs(id, asker) => {
                    let grown = self.grow_slabs(id, asker);
                    self.check(asker, "making room for more counters", grown);
                }
                Order::Snapshot => self.snapshot(),
            }
        }
        for (id, cause) in std::mem::take(&mut self.releases) {
            self.release(id, cause);
        }
        self.is_holding = false;
    }

    fn tick(&mut self) {
        for tracee in self.session.sampling.as_mut().map(Sampling::tick).unwrap_or_default().into_iter().map(Tracee) {
            let Some(thread) = self.threads.get_mut(&tracee).filter(|thread| !thread.exiting) else { continue };
            // An interrupt would cut a core dump short.
            if self.images.get(&thread.image).is_some_and(|image| image.dies_by.is_some()) {
                continue;
            }
            // A call that we know of is left in peace, and sampled as it returns.
            if thread.calls.is_in_call {
                thread.calls.keep_watching();
            }
            thread.wants_sample = thread.calls.is_in_call || tracee.interrupt().is_ok();
        }
    }

    /// The sum of the image's slabs. If they cannot be read, its modules get gaps.
    fn read_slabs(&mut self, id: ImageId) -> Reading {
        let Some(image) = self.images.get_mut(&id) else { return Reading::default() };
        let space = image.space.borrow();
        Reading::of(&space, &image.slabs).unwrap_or_else(|error| {
            let cause = Note::RecorderFailed { step: "reading the counters".into(), cause: error.to_string() };
            image.own_gaps.extend(space.shadows.iter().map(|mapped| (mapped.shadow.binary().clone(), cause.clone())));
            Reading::default()
        })
    }

    /// Returns when to do so again.
    fn look_ahead(&mut self, now: Instant) -> Option<Instant> {
        /// Any more would mostly show the same code.
        const MOST_SLABS: usize = 8;
        let ahead = self.read_ahead.as_mut()?;
        if ahead.wants_look(now) {
            let slabs = self.images.values().flat_map(|image| image.slabs.iter().map(move |&slab| (image, slab)));
            for (image, slab) in slabs.take(MOST_SLABS) {
                let read =
                    reading::used_counters(&image.space.borrow(), slab, |shadow, used| ahead.running(shadow, used));
                // Naming does the same later.
                read.unwrap_or_else(|error| log!("cannot look at the counters: {error}"));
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
    fn parts(&mut self, tracee: Tracee) -> io::Result<(&mut TracedThread, &mut Image)> {
        let thread = self.threads.get_mut(&tracee).ok_or_else(gone)?;
        let image = self.images.get_mut(&thread.image).ok_or_else(gone)?;
        Ok((thread, image))
    }

    fn space_of(&mut self, tracee: Tracee) -> io::Result<SharedSpace> {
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
    fn measure(&self, id: ImageId, mut tally: Tally, reading: Reading) -> Measured {
        let space = self.space.borrow();
        tally.take(&space, reading);
        self.baseline.iter().for_each(|baseline| tally.subtract(baseline));
        let (mut gaps, released_for) = ([&space.gaps[..], &self.own_gaps].concat(), self.released_for.clone());
        if space.has_gone_on_alone() {
            let (step, cause) = ("rewriting a function".into(), "the request for it was not heard".into());
            let cause = Note::RecorderFailed { step, cause };
            gaps.extend(
                space.mapped().filter(|it| it.shadow.grows()).map(|it| (it.shadow.binary().clone(), cause.clone())),
            );
        }
        let (tally, unseen_libraries) = (PackedTally::of(tally), self.unseen_libraries.clone());
        let (name, files) = (self.name.clone(), self.files.clone());
        Measured {
            image: id,
            pid: self.pid,
            has_ended: false,
            name,
            files,
            tally,
            gaps,
            released_for,
            unseen_libraries,
        }
    }
}

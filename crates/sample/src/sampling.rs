//! What the tracer calls, and the thread that drains perf's rings meanwhile.

use crate::moments::now;
use crate::perf::{self, Events, Wakeup};
use crate::session::Session;
use crate::{ImageId, Options, Registers, Samples, ShadowMap};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tallyprof_binary::Catalog;
use tallyprof_profile::Sampler;

/// The kernel's timer does not go below this.
const SHORTEST_PERIOD: f64 = 10e-6;
const LONGEST_PERIOD: f64 = 3600.0;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot sample {0} times a second; give -F a number above 0")]
    Frequency(f64),
    #[error(
        "cannot open perf events: {0}; they need kernel.perf_event_paranoid at 2 or less, \
         and a container that allows them; --sampler ptrace does without"
    )]
    Perf(io::Error),
    #[error("cannot sample: the program cannot be traced, and perf events cannot be opened: {0}")]
    NoSampler(io::Error),
    #[error("cannot use --sampler ptrace, because the program cannot be traced; try --sampler perf")]
    NotTraced,
    #[error("cannot start the thread that reads samples: {0}")]
    Thread(io::Error),
}

/// Starts, in the background, the kernel's one-off preparation for perf events, which can take over 10 ms.
///
/// Call it as early as possible: [`Sampling::start`] waits for whatever of it is left.
pub fn warm_up() {
    drop(spawn("perf warm-up", perf::touch));
}

/// Starts a thread that takes none of the process's signals, which the tracer waits for.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: an all-zero `sigset_t` is valid, and every pointer is to one of these two.
    let before = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        // A mapped file that has shrunk raises it, and its handler must run.
        libc::sigdelset(&mut all, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    thread
}

/// When to look at the threads next.
struct Pace {
    next: Instant,
    /// CPU time spent on the current look and its samples, and the running mean of that.
    spent: Duration,
    usual_cost: f64,
    random: u32,
}

impl Pace {
    /// With many threads or deep stacks, looks become rarer so as to take at most this share of a processor.
    const BUDGET: f64 = 0.1;

    fn new(first: Duration) -> Self {
        Self { next: Instant::now() + first, spent: Duration::ZERO, usual_cost: 0.0, random: 1 }
    }

    fn timed<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = perf::clock(libc::CLOCK_THREAD_CPUTIME_ID);
        let result = work();
        self.spent += perf::clock(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(start);
        result
    }

    fn look(&mut self, session: &mut Session) -> Vec<i32> {
        let look = self.timed(|| session.look());
        self.usual_cost += (std::mem::take(&mut self.spent).as_secs_f64() - self.usual_cost) / 16.0;
        // Uneven steps keep the looks from falling into step with a program that has a rhythm of its own.
        self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let jitter = 0.5 + f64::from(self.random) / f64::from(u32::MAX);
        self.next =
            Instant::now() + Duration::from_secs_f64(look.interval.max(self.usual_cost / Self::BUDGET) * jitter);
        look.interrupt
    }
}

/// Samples one process and all that it starts. Call it from the tracer's thread.
pub struct Sampling {
    session: Arc<Mutex<Session>>,
    reader: Option<(Arc<Wakeup>, JoinHandle<()>)>,
    sampler: Sampler,
    /// `None` without a tracer, where the reader does the looking.
    pace: Option<Pace>,
}

/// The session, brought up to the present.
fn drained(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    let mut session = session.lock().unwrap_or_else(PoisonError::into_inner);
    session.drain();
    session
}

fn read_rings(session: &Mutex<Session>, wakeup: &Wakeup, mut pace: Option<Pace>) {
    let timeout = |pace: &Pace| pace.next.saturating_duration_since(Instant::now());
    while wakeup.wait(pace.as_ref().map_or(Duration::MAX, timeout)) {
        let mut session = drained(session);
        if let Some(pace) = pace.as_mut().filter(|pace| pace.next <= Instant::now()) {
            pace.look(&mut session);
        }
    }
}

impl Sampling {
    /// `pid` is stopped just after its first exec, or is a running process.
    pub fn start(options: Options, catalog: Arc<Catalog>, pid: i32) -> Result<Self, Error> {
        if options.frequency.is_nan() || options.frequency <= 0.0 {
            return Err(Error::Frequency(options.frequency));
        }
        let period = Duration::from_secs_f64(options.frequency.recip().clamp(SHORTEST_PERIOD, LONGEST_PERIOD));
        let allowed = period.max(perf::shortest_period());
        let events = match (options.sampler, options.traced) {
            (Some(Sampler::Ptrace), true) => None,
            (Some(Sampler::Ptrace), false) => return Err(Error::NotTraced),
            (Some(Sampler::Perf), true) => Some(Events::open(pid, allowed).map_err(Error::Perf)?),
            (None, true) => Events::open(pid, allowed).ok(),
            (_, false) => Some(Events::open(pid, allowed).map_err(Error::NoSampler)?),
        };
        let period = if events.is_some() { allowed } else { period };
        let wakeup = events.as_ref().map(|events| events.wakeup.clone());
        let mut session = Session::new(options, period, catalog, events);
        if !options.traced {
            session.adopt(pid);
        }
        let sampler = session.sampler;
        let session = Arc::new(Mutex::new(session));
        let reader = wakeup.map(|wakeup| {
            let (session, woken_by) = (session.clone(), wakeup.clone());
            let pace = (!options.traced).then(|| Pace::new(period));
            spawn("perf reader", move || read_rings(&session, &woken_by, pace)).map(|thread| (wakeup, thread))
        });
        let reader = reader.transpose().map_err(Error::Thread)?;
        Ok(Self { session, reader, sampler, pace: options.traced.then(|| Pace::new(period)) })
    }

    pub fn sampler(&self) -> Sampler {
        self.sampler
    }

    /// Applies a tracer's report, after the samples that came before it.
    fn report(&mut self, apply: impl FnOnce(&mut Session)) {
        if self.pace.is_some() {
            apply(&mut drained(&self.session));
        }
    }

    /// `forked_from` is `None` after an exec. A fork inherits mappings and shadows, so report it before the parent
    /// goes on.
    pub fn image_started(&mut self, image: ImageId, pid: i32, forked_from: Option<ImageId>) {
        self.report(|session| session.start_image(image, pid, forked_from));
    }

    /// For every thread, the first of an image too.
    pub fn thread_started(&mut self, image: ImageId, tid: i32) {
        self.report(|session| session.start_thread(image, tid));
    }

    /// At the thread's exit stop, or when it is found gone. A second call does nothing.
    pub fn thread_ending(&mut self, tid: i32) {
        self.report(|session| session.end_thread(tid));
    }

    /// Also ends the threads that the image still has.
    pub fn image_ended(&mut self, image: ImageId) {
        self.report(|session| session.end_image(image));
    }

    /// The tracer has left the process, and will report no more of it. Perf events go on sampling it and what it
    /// starts; without them, its time is unsampled.
    pub fn image_released(&mut self, image: ImageId) {
        self.report(|session| session.release_image(image));
    }

    pub fn shadow_mapped(&mut self, image: ImageId, shadow: Arc<dyn ShadowMap>) {
        self.report(|session| {
            let Some(process) = session.processes.get_mut(&image) else { return };
            process.space.add_shadow(shadow);
            // The program did not wait for anything of its own while it was being rewritten.
            let threads = session.threads.values_mut().filter(|thread| thread.image == image);
            threads.filter(|thread| thread.wall.waiting_at.is_none()).for_each(|it| it.wall.looked_at = now());
        });
    }

    /// `range` is the shadow's [`ShadowMap::range`].
    pub fn shadow_unmapped(&mut self, image: ImageId, range: Range<u64>) {
        self.report(|session| {
            session.processes.get_mut(&image).into_iter().for_each(|it| it.space.forget_home(&range))
        });
    }

    /// At each `dlopen` and `dlclose`. Without these calls a change is still noticed, only later.
    pub fn libraries_changed(&mut self, image: ImageId) {
        self.report(|session| {
            if let Some(process) = session.processes.get_mut(&image) {
                process.is_stale = !process.access.has_events;
            }
        });
    }

    /// When to call [`Self::tick`].
    pub fn next_tick(&self) -> Option<Instant> {
        self.pace.as_ref().map(|pace| pace.next)
    }

    /// The threads to interrupt, all of which were running just now. Pass each one's stop to [`Self::sample_stopped`].
    ///
    /// An interrupt can still meet a system call, which the tracer must then restart or complete.
    pub fn tick(&mut self) -> Vec<i32> {
        self.pace.as_mut().map(|pace| pace.look(&mut drained(&self.session))).unwrap_or_default()
    }

    pub fn sample_stopped(&mut self, tid: i32, registers: &Registers) {
        if let Some(pace) = &mut self.pace {
            let mut session = drained(&self.session);
            pace.timed(|| session.add_stop(tid, registers));
        }
    }

    /// Forgets all samples so far.
    pub fn reset(&mut self) {
        drained(&self.session).reset();
    }

    /// The samples so far; sampling goes on.
    pub fn snapshot(&mut self) -> Samples {
        drained(&self.session).snapshot()
    }

    pub fn finish(self) -> Samples {
        let mut session = drained(&self.session);
        let mut samples = session.snapshot();
        session.kernel.wait_for_names();
        samples.kernel = session.kernel.named().unwrap_or_default();
        samples
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        if let Some((wakeup, thread)) = self.reader.take() {
            wakeup.stop();
            // A panic of the reader has been printed already.
            drop(thread.join());
        }
    }
}

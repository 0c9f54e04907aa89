//! State that is worked on by a thread of its own, in the order that the work was given.

use std::sync::mpsc::{self, SendError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Whoever is this many jobs ahead waits.
const BACKLOG: usize = 16;

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

pub struct Worker<S> {
    name: &'static str,
    state: Arc<Mutex<S>>,
    jobs: Option<SyncSender<Job<S>>>,
    may_be_busy: bool,
}

impl<S: Send + 'static> Worker<S> {
    pub fn new(name: &'static str, state: S) -> Self {
        Self { name, state: Arc::new(Mutex::new(state)), jobs: None, may_be_busy: false }
    }

    /// The thread starts with the first job, so that it inherits the recorder's signal mask.
    pub fn later(&mut self, job: impl FnOnce(&mut S) + Send + 'static) {
        let jobs = self.jobs.get_or_insert_with(|| {
            let ((jobs, queue), state) = (mpsc::sync_channel::<Job<S>>(BACKLOG), self.state.clone());
            let work = move || queue.iter().for_each(|job| job(&mut lock(&state)));
            // Without it, nobody holds the queue, and each job comes back.
            _ = std::thread::Builder::new().name(self.name.into()).spawn(work);
            jobs
        });
        match jobs.send(Box::new(job)) {
            Ok(()) => self.may_be_busy = true,
            Err(SendError(job)) => job(&mut lock(&self.state)),
        }
    }

    /// Waits for every job so far.
    pub fn finished(&mut self) -> MutexGuard<'_, S> {
        if self.may_be_busy {
            let (last, done) = mpsc::channel::<()>();
            self.later(move |_| drop(last));
            _ = done.recv();
            self.may_be_busy = false;
        }
        lock(&self.state)
    }
}

fn lock<S>(state: &Mutex<S>) -> MutexGuard<'_, S> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

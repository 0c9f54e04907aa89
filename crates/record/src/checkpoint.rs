//! Names and saves the profile so far, now and then, on a thread of its own: it is all that a killed recorder leaves.

use crate::extension::Extension;
use crate::log::log;
use crate::named_counts::HeadStart;
use crate::results::{Findings, Named};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};
use tallyprof_profile::Profile;

pub type SaveCheckpoint = Arc<dyn Fn(&Profile) -> Result<(), String> + Send + Sync>;

/// A run that is killed early should leave something too.
const FIRST: Duration = Duration::from_millis(400);
/// With more, naming the profile so far would be much of what a short run costs.
const MOST_COUNTERS_WHEN_EARLY: u64 = 100_000;
const GROWTH: u32 = 4;
/// With the time that it takes to name and save one, at most ten seconds are lost.
const RAREST: Duration = Duration::from_secs(7);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

enum Stage {
    Idle,
    Naming(JoinHandle<Option<Named>>),
    Saving(JoinHandle<Result<(), String>>),
}

/// Nobody waits for its threads: a run that ends needs no checkpoint, and one that is under way then yields to it.
pub struct Checkpoints {
    save: SaveCheckpoint,
    stage: Stage,
    interval: Duration,
    /// When the last one was gathered, or the program began.
    last: Instant,
    due: Instant,
    /// The thread that is naming one, or 0.
    namer: Arc<AtomicI32>,
}

impl Checkpoints {
    pub fn start(save: SaveCheckpoint) -> Self {
        let (now, namer) = (Instant::now(), Arc::default());
        Self { save, stage: Stage::Idle, interval: FIRST, last: now, due: now + FIRST, namer }
    }

    pub fn next_deadline(&self) -> Instant {
        if matches!(self.stage, Stage::Idle) { self.due } else { Instant::now() + POLL_INTERVAL }
    }

    /// Whether it is time to gather the next one. `counters` says how many all the modules have.
    pub fn take_turn(&mut self, now: Instant, counters: impl FnOnce() -> u64) -> bool {
        if now < self.due || !matches!(self.stage, Stage::Idle) {
            return false;
        }
        if now < self.last + RAREST && counters() > MOST_COUNTERS_WHEN_EARLY {
            (self.interval, self.due) = (RAREST, self.last + RAREST);
            return false;
        }
        self.interval = RAREST.min(self.interval * GROWTH);
        (self.last, self.due) = (now, now + self.interval);
        true
    }

    pub fn begin(&mut self, findings: Findings, head_start: Arc<HeadStart>) -> Result<(), String> {
        let namer = self.namer.clone();
        let name = move || {
            // The last profile waits for this part, so it keeps its priority.
            let counts = head_start.extend(&findings)?;
            namer.store(nix::unistd::gettid().as_raw(), Ordering::Relaxed);
            let named = findings.name(counts);
            namer.store(0, Ordering::Relaxed);
            Some(named)
        };
        self.stage = Stage::Naming(spawn(move || on_one_thread(name))?);
        Ok(())
    }

    /// For when the program has ended, and its whole profile is about to be named.
    pub fn give_way(&self) {
        const LOWEST_PRIORITY: i32 = 19;
        if let namer @ 1.. = self.namer.load(Ordering::Relaxed) {
            // SAFETY: it takes no pointer. A failure leaves the thread as it was.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, namer.cast_unsigned(), LOWEST_PRIORITY) };
        }
    }

    /// The extensions belong to the tracer's thread, so they add their part between the two stages.
    pub fn advance(&mut self, extensions: &mut [Box<dyn Extension>]) -> Result<(), String> {
        const PANICKED: &str = "its thread panicked";
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Naming(naming) if naming.is_finished() => {
                let Some(mut named) = naming.join().map_err(|_| PANICKED)? else { return Ok(()) };
                let save = self.save.clone();
                named.add_extensions(extensions);
                self.stage = Stage::Saving(spawn(move || on_one_thread(|| save(&named.finish())))?);
            }
            Stage::Saving(saving) if saving.is_finished() => {
                saving.join().map_err(|_| PANICKED)??;
                log!("saved a checkpoint");
            }
            unfinished => self.stage = unfinished,
        }
        Ok(())
    }
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>, String> {
    Builder::new().name("checkpoint".into()).spawn(work).map_err(|error| error.to_string())
}

/// Leaves the other processors to the program, and the shared pool to the tracer.
fn on_one_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match rayon::ThreadPoolBuilder::new().num_threads(1).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

//! Does, while the program runs, some of the work that naming would do after it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming as naming;
use tallyprof_rewrite::Shadow;

/// Programs reach most of their code early, so the looks at what has run become rarer.
const FIRST_LOOK: Duration = Duration::from_millis(25);
const GROWTH: f64 = 1.5;
const RAREST_LOOKS: Duration = Duration::from_secs(60);
/// Beyond this, reading all of a module's debug info costs more memory than it is likely to save time.
const LARGEST_READ_WHOLE: usize = 64 << 20;

enum Job {
    /// With whether it is counted, which will tell what of it runs.
    Loaded(Arc<Binary>, bool),
    /// With the counters that are not zero.
    Running(Arc<Shadow>, Vec<u32>),
}

/// Nobody waits for its thread, and it gives up when dropped, so as not to compete with the naming itself.
pub struct ReadAhead {
    jobs: mpsc::Sender<Job>,
    is_wanted: Arc<AtomicBool>,
    interval: Duration,
    pub next_look: Instant,
}

impl ReadAhead {
    pub fn start() -> Self {
        let ((jobs, queue), is_wanted) = (mpsc::channel(), Arc::new(AtomicBool::new(true)));
        let wanted = is_wanted.clone();
        let go_on = move || wanted.load(Ordering::Relaxed);
        let work = move || queue.iter().take_while(|_| go_on()).for_each(|job: Job| job.run(&go_on));
        // Without the thread, naming does the same later.
        _ = std::thread::Builder::new().name("read ahead".into()).spawn(work);
        Self { jobs, is_wanted, interval: FIRST_LOOK, next_look: Instant::now() }
    }

    pub fn loaded(&self, binary: Arc<Binary>, is_counted: bool) {
        _ = self.jobs.send(Job::Loaded(binary, is_counted));
    }

    pub fn running(&self, shadow: Arc<Shadow>, counters: Vec<u32>) {
        _ = self.jobs.send(Job::Running(shadow, counters));
    }

    /// Whether it is time to call [`ReadAhead::running`] again.
    pub fn wants_look(&mut self, now: Instant) -> bool {
        let is_due = self.next_look <= now;
        if is_due {
            self.next_look = now + self.interval;
            self.interval = self.interval.mul_f64(GROWTH).min(RAREST_LOOKS);
        }
        is_due
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.is_wanted.store(false, Ordering::Relaxed);
    }
}

impl Job {
    fn run(self, go_on: &impl Fn() -> bool) {
        match self {
            Self::Loaded(binary, is_counted) => {
                binary.symbols();
                let info = (!is_counted && !binary.is_system()).then(|| binary.debug_info()).flatten();
                if let Some(info) = info.filter(|info| info.size() <= LARGEST_READ_WHOLE) {
                    info.index_units(go_on);
                }
            }
            Self::Running(shadow, counters) => {
                let entries = shadow.prepare(counters.into_iter().take_while(|_| go_on()));
                entries.for_each(|entry| naming::prefetch(shadow.binary(), FileAddress(entry)));
            }
        }
    }
}

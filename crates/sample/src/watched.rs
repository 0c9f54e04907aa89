//! The account of one live thread: how much time it has used, and how much of that has been given a stack.

use crate::ImageId;
use crate::moments::{During, Moments, now};
use crate::procfs::{Task, Usage};
use crate::tally::{Key, Spell, State, Weight, Weights};
use std::collections::VecDeque;
use std::time::Instant;

/// How many cut samples may wait for a whole stack.
const MAX_UNFINISHED: usize = 64;
/// How far the scheduler's account of a running thread can lag.
pub const USAGE_LAG: f64 = 0.010;
/// Less than this many seconds of CPU time without a sample are taken to be recent.
const SMALL_DEBT: f64 = 0.002;

/// What can take samples of a process. With neither, only the amount of its time is known.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The kernel takes them away at an `exec` that changes rights, or of a file that may not be read.
    pub has_events: bool,
    /// A tracer reports its threads, forks and execs, and can interrupt it.
    pub is_traced: bool,
}

pub struct Watched {
    pub image: ImageId,
    pub pid: i32,
    pub access: Access,
    pub name: String,
    pub task: Task,
    /// As last read.
    pub usage: Usage,
    /// The part of `usage.seconds` that is accounted for, or that came before the recording.
    pub accounted: f64,
    /// When the time that is not accounted for was spent, as far as the readings tell.
    owing: During,
    /// When it was first seen, or last reset.
    pub started: u64,
    pub weights: Weights,
    pub moments: Moments,
    pub probe_seconds: f64,
    /// Why the tracer was asked to stop the thread.
    pub interrupt: Option<Interrupt>,
    pub hidden: Hidden,
    pub deep: Deep,
    pub wall: Wall,
}

#[derive(Clone, Copy)]
pub struct Interrupt {
    /// The thread's turns on a processor when it was asked for.
    pub turns: Option<u64>,
}

/// The search for kernel time that perf events may not sample.
#[derive(Default)]
pub struct Hidden {
    /// The thread's CPU time when all of it was last accounted for.
    pub settled_at: f64,
    /// Interrupts since then that found the thread outside the kernel.
    pub misses: u32,
    /// Where it was last found in the kernel, unless the search has failed since.
    pub last_found: Option<Key>,
}

/// The search for stacks larger than a perf sample holds.
#[derive(Default)]
pub struct Deep {
    /// A bit for each of the last samples, the newest lowest.
    pub cut_history: u32,
    pub system_call_history: u32,
    /// Cut samples whose time an interrupt may yet move to a whole stack, oldest first.
    pub unfinished: VecDeque<(Key, During)>,
    /// Where the last copy of the stack ended early.
    pub hole: u64,
    /// Set after an interrupt did no better.
    pub paused_until: Option<Instant>,
}

pub struct Wall {
    pub looked_at: u64,
    /// Time on a processor or queued for one.
    pub unblocked_seconds: f64,
    /// Where the thread waited at the last look, which holds for as long as it has not run.
    pub waiting_at: Option<Key>,
    /// The last stack that it was seen on.
    last_seen: Option<Key>,
    /// The part of `usage.queued_seconds` that is accounted for, or that came before the recording.
    queued_seconds: f64,
}

impl Wall {
    fn starting_at(looked_at: u64, usage: Usage) -> Self {
        let queued_seconds = usage.queued_seconds;
        Self { looked_at, unblocked_seconds: 0.0, waiting_at: None, last_seen: None, queued_seconds }
    }
}

impl Watched {
    pub fn new(image: ImageId, pid: i32, access: Access, task: Task, usage: Usage) -> Self {
        let started = now();
        Self {
            image,
            pid,
            access,
            name: String::new(),
            task,
            usage,
            accounted: usage.seconds,
            owing: During { from: started, to: started },
            started,
            weights: Weights::default(),
            moments: Moments::default(),
            probe_seconds: 0.0,
            interrupt: None,
            hidden: Hidden { settled_at: usage.seconds, ..Hidden::default() },
            deep: Deep::default(),
            wall: Wall::starting_at(started, usage),
        }
    }

    /// Reads the thread's usage, and says whether it may have run since the last reading.
    pub fn refresh(&mut self) -> bool {
        let before = self.usage;
        self.usage = self.task.usage().unwrap_or(before);
        let (has_run, now) = (self.usage != before, now());
        if has_run {
            self.owing.to = now;
        }
        if !has_run || self.owed() < SMALL_DEBT {
            self.owing.from = now;
        }
        has_run || before.turns.is_none()
    }

    /// CPU time that no sample stands for yet.
    pub fn owed(&self) -> f64 {
        self.usage.seconds - self.accounted
    }

    /// When this much of the owed time was spent.
    pub fn when_owed(&self, seconds: f64) -> During {
        let unbroken = During::ending(self.owing.to, seconds);
        During { from: unbroken.from.min(self.owing.from), ..unbroken }
    }

    /// Gives time of any kind to a stack.
    pub fn add(&mut self, key: Key, count: u64, seconds: f64, during: During) {
        self.weights.add(key, count, seconds);
        self.moments.add(key, Weight { count, seconds }, during);
        if key.node.is_some() {
            self.wall.last_seen = Some(key);
        }
    }

    /// Gives CPU time to a stack, or with `None` to the probes.
    fn charge(&mut self, key: Option<Key>, count: u64, seconds: f64, during: During) {
        self.accounted += seconds;
        match key {
            Some(key) => self.add(key, count, seconds, during),
            None => self.probe_seconds += seconds,
        }
    }

    /// The same for time that was owed.
    pub fn settle(&mut self, key: Option<Key>, count: u64, seconds: f64) {
        self.charge(key, count, seconds, self.when_owed(seconds));
        self.owing.from = self.owing.to;
    }

    /// The thread waited on `key` at the last look, and has run since its usage was `before`. Gives the part of the
    /// `elapsed` time that is still to be accounted for.
    ///
    /// A thread that has woken looks blocked until it gets a processor, and a look may come long after it woke.
    /// Its time on and before a processor tells when the wait really ended.
    pub fn end_wait(&mut self, key: Key, before: Usage, elapsed: During, is_runnable: bool) -> During {
        let awake = self.usage.seconds + self.usage.queued_seconds - before.seconds - before.queued_seconds;
        let asleep = elapsed.seconds() - awake;
        if asleep < 0.0 {
            let seconds = self.moments.shorten(key, -asleep);
            self.weights.0.entry(key).and_modify(|weight| weight.seconds = (weight.seconds - seconds).max(0.0));
            self.wall.unblocked_seconds += seconds;
        }
        if self.usage.turns.is_none() {
            elapsed
        } else if !is_runnable {
            // It is off the processor at both ends, so its account is exact.
            self.wall.unblocked_seconds += elapsed.seconds() - asleep.max(0.0);
            During::ending(elapsed.to, asleep.max(0.0))
        } else if asleep > USAGE_LAG {
            let rest = During::ending(elapsed.to, awake);
            self.add(key, 0, asleep, During { from: elapsed.from, to: rest.from });
            rest
        } else {
            elapsed
        }
    }

    /// Gives the time that it has lately been queued for a processor to the stack that it was last seen on.
    pub fn charge_queueing(&mut self) {
        let seconds = self.usage.queued_seconds - self.wall.queued_seconds;
        if let Some(key) = self.wall.last_seen.filter(|_| seconds > 0.0) {
            self.wall.queued_seconds = self.usage.queued_seconds;
            let queued = Key { spell: Spell::Queued, kernel: None, ..key };
            self.add(queued, 0, seconds, During::ending(self.owing.to, seconds));
        }
    }

    /// Charges a perf sample. `outgrew_copy` holds it back for a while, in the hope of a whole stack.
    pub fn charge_sample(
        &mut self,
        key: Option<Key>,
        in_system_call: bool,
        outgrew_copy: bool,
        period: f64,
        during: During,
    ) {
        let unfinished = key.filter(|_| outgrew_copy && !in_system_call);
        self.deep.cut_history = self.deep.cut_history << 1 | u32::from(unfinished.is_some());
        self.deep.system_call_history = self.deep.system_call_history << 1 | u32::from(in_system_call);
        match unfinished {
            Some(key) => {
                self.accounted += period;
                self.deep.unfinished.push_back((key, during));
            }
            None => self.charge(key, 1, period, during),
        }
        let kept = if self.deep.cut_history == 0 { 0 } else { MAX_UNFINISHED };
        while self.deep.unfinished.len() > kept
            && let Some((key, during)) = self.deep.unfinished.pop_front()
        {
            self.add(key, 1, period, during);
        }
    }

    /// Gives up on finding where the owed kernel time was spent.
    pub fn write_off_hidden(&mut self, period: f64) {
        // Up to a period may yet be sampled.
        let seconds = self.owed() - period;
        if seconds > 0.0 {
            self.settle(Some(Key::unknown(State::Kernel)), 0, seconds);
        }
        self.hidden = Hidden { settled_at: self.usage.seconds, ..Hidden::default() };
    }

    /// Samples have gone missing, so the owed time must not pass for the kernel's.
    pub fn write_off_unsampled(&mut self) {
        self.refresh();
        if self.owed() > 0.0 {
            self.settle(Some(Key::unknown(State::User)), 0, self.owed());
        }
        self.hidden = Hidden { settled_at: self.usage.seconds, ..Hidden::default() };
    }

    /// Forgets all that was measured.
    pub fn reset(&mut self) {
        self.refresh();
        self.accounted = self.usage.seconds;
        self.weights = Weights::default();
        self.probe_seconds = 0.0;
        self.hidden = Hidden { settled_at: self.usage.seconds, ..Hidden::default() };
        self.deep = Deep::default();
        self.started = now();
        self.owing = During { from: self.started, to: self.started };
        self.moments = Moments::default();
        self.wall = Wall::starting_at(self.started, self.usage);
    }
}

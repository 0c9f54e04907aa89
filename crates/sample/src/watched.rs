//! The account of one live thread: how much time it has used, and how much of that has been given a stack.

use crate::ImageId;
use crate::procfs::{Task, Usage};
use crate::tally::{Key, State, Weights};
use std::collections::VecDeque;
use std::time::Instant;

/// How many cut samples may wait for a whole stack.
const MAX_UNFINISHED: usize = 64;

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
    pub weights: Weights,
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
    pub unfinished: VecDeque<Key>,
    /// Where the last copy of the stack ended early.
    pub hole: u64,
    /// Set after an interrupt did no better.
    pub paused_until: Option<Instant>,
}

pub struct Wall {
    pub looked_at: Instant,
    /// Time on a processor or queued for one.
    pub running_seconds: f64,
    /// Where the thread waited at the last look, which holds for as long as it has not run.
    pub waiting_at: Option<Key>,
}

impl Watched {
    pub fn new(image: ImageId, pid: i32, access: Access, task: Task, usage: Usage) -> Self {
        Self {
            image,
            pid,
            access,
            name: String::new(),
            task,
            usage,
            accounted: usage.seconds,
            weights: Weights::default(),
            probe_seconds: 0.0,
            interrupt: None,
            hidden: Hidden { settled_at: usage.seconds, ..Hidden::default() },
            deep: Deep::default(),
            wall: Wall { looked_at: Instant::now(), running_seconds: 0.0, waiting_at: None },
        }
    }

    /// Reads the thread's usage, and says whether it may have run since the last reading.
    pub fn refresh(&mut self) -> bool {
        let before = self.usage;
        self.usage = self.task.usage().unwrap_or(before);
        self.usage != before || before.turns.is_none()
    }

    /// CPU time that no sample stands for yet.
    pub fn owed(&self) -> f64 {
        self.usage.seconds - self.accounted
    }

    /// Gives CPU time to a stack, or with `None` to the probes.
    pub fn charge(&mut self, key: Option<Key>, count: u64, seconds: f64) {
        self.accounted += seconds;
        match key {
            Some(key) => self.weights.add(key, count, seconds),
            None => self.probe_seconds += seconds,
        }
    }

    /// Charges a perf sample. `outgrew_copy` holds it back for a while, in the hope of a whole stack.
    pub fn charge_sample(&mut self, key: Option<Key>, in_system_call: bool, outgrew_copy: bool, period: f64) {
        let unfinished = key.filter(|_| outgrew_copy && !in_system_call);
        self.deep.cut_history = self.deep.cut_history << 1 | u32::from(unfinished.is_some());
        self.deep.system_call_history = self.deep.system_call_history << 1 | u32::from(in_system_call);
        match unfinished {
            Some(key) => {
                self.accounted += period;
                self.deep.unfinished.push_back(key);
            }
            None => self.charge(key, 1, period),
        }
        let kept = if self.deep.cut_history == 0 { 0 } else { MAX_UNFINISHED };
        let excess = self.deep.unfinished.len().saturating_sub(kept);
        self.deep.unfinished.drain(..excess).for_each(|key| self.weights.add(key, 1, period));
    }

    /// Gives up on finding where the owed kernel time was spent.
    pub fn write_off_hidden(&mut self, period: f64) {
        // Up to a period may yet be sampled.
        let seconds = self.owed() - period;
        if seconds > 0.0 {
            self.charge(Some(Key::unknown(State::Kernel)), 0, seconds);
        }
        self.hidden = Hidden { settled_at: self.usage.seconds, ..Hidden::default() };
    }

    /// Samples have gone missing, so the owed time must not pass for the kernel's.
    pub fn write_off_unsampled(&mut self) {
        self.refresh();
        if self.owed() > 0.0 {
            self.charge(Some(Key::unknown(State::User)), 0, self.owed());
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
        self.wall = Wall { looked_at: Instant::now(), running_seconds: 0.0, waiting_at: None };
    }
}

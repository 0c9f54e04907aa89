//! The state of one recording, and the profile that it gives.

mod senders;
mod waiting;

pub use waiting::Duty;

use crate::calls::Ticks;
use crate::checkpoint::{Checkpoints, SaveCheckpoint};
use crate::extension::Extension;
use crate::inbox::{Inbox, Received};
use crate::log::log;
use crate::named_counts::HeadStart;
use crate::process::ProcStatus;
use crate::results::{Findings, Measured};
use crate::shadows::Shadows;
use crate::{Error, Options, Unfinished};
use libc::c_int;
use senders::Senders;
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use tallyprof_binary::Catalog;
use tallyprof_profile::{Note, Origin, Profile, Run};
use tallyprof_rewrite::slab;
use tallyprof_rewrite::x86_64::Request;
use tallyprof_sample::Sampling;

/// Hears from a recording while it runs.
pub trait Observer {
    /// The program has this process id, and has not started. An error ends the recording.
    fn starting(&mut self, pid: i32) -> Result<(), String>;
    /// Measuring has begun in a process that was running.
    fn attached(&mut self, pid: i32);
    fn notice(&mut self, message: &str);
    /// The user must hear of this at once, however quiet the recording.
    fn alarm(&mut self, note: &Note);
    fn snapshot(&mut self, profile: Profile);
    /// What keeps a profile of the run so far, in case the recorder is killed. It is called on other threads.
    fn checkpoint_saver(&mut self) -> SaveCheckpoint;
    /// The program has ended, and what remains is naming.
    fn finishing(&mut self);
    /// The recording is over. Before the recorder ends, these must be seen through.
    fn leaves_unfinished(&mut self, unfinished: Unfinished);
}

pub struct Session<'a> {
    pub options: Options,
    pub extensions: Vec<Box<dyn Extension>>,
    pub observer: &'a mut dyn Observer,
    pub inbox: Inbox,
    pub catalog: Arc<Catalog>,
    pub shadows: Shadows,
    pub sampling: Option<Sampling>,
    pub notes: Vec<Note>,
    pub root: i32,
    /// Once the first process has ended.
    pub exit_status: Option<i32>,
    /// `--delay` or `--start-at` has not come to pass.
    pub waiting_to_start: bool,
    /// A signal of job control that the recorder will obey when the program has.
    pub stop_request: Option<c_int>,
    pub senders: Senders,
    pub ticks: Ticks,
    /// How many are known to allow our calls: the recorder's own, which a program inherits, or those that were read.
    pub seccomp_filters: i32,
    pub unfinished: Unfinished,
    first_counter: Option<u32>,
    checkpoints: Option<Checkpoints>,
    head_start: Arc<HeadStart>,
    pub run: Run,
    started: Instant,
    measuring_since: Instant,
    delay_ends: Option<Instant>,
    duration_ends: Option<Instant>,
    /// Signals that may have been sent to the whole group, each with when we took it.
    undecided: Vec<(Received, Instant)>,
}

impl<'a> Session<'a> {
    pub fn new(
        options: Options,
        extensions: Vec<Box<dyn Extension>>,
        observer: &'a mut dyn Observer,
        inbox: Inbox,
    ) -> Self {
        let sampled = options.frequency > 0.0;
        let run = Run {
            origin: Origin::Recorded,
            host: host_name(),
            started: SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs()),
            clock: sampled.then_some(options.clock),
            frequency: sampled.then_some(options.frequency),
            ..Run::default()
        };
        Self {
            waiting_to_start: options.delay.is_some() || options.start_at.is_some(),
            options,
            extensions,
            observer,
            inbox,
            catalog: Arc::default(),
            shadows: Shadows::default(),
            sampling: None,
            notes: Vec::new(),
            root: 0,
            exit_status: None,
            stop_request: None,
            senders: Senders::default(),
            ticks: Ticks::start(),
            seccomp_filters: ProcStatus::own().seccomp_filters(),
            unfinished: Unfinished::default(),
            first_counter: None,
            checkpoints: None,
            head_start: Arc::default(),
            run,
            started: Instant::now(),
            measuring_since: Instant::now(),
            delay_ends: None,
            duration_ends: None,
            undecided: Vec::new(),
        }
    }

    /// Where the modules' counters start in a slab. The first call gives each extension its memory before them, which
    /// it needs for its probes.
    pub fn first_counter(&mut self) -> u32 {
        let page = |offset: u32| offset.next_multiple_of(crate::memory::PAGE as u32);
        let reserve = |offset, (index, extension): (usize, &mut Box<dyn Extension>)| {
            page(offset + extension.reserve(offset, Request::of_feature(index)))
        };
        *self
            .first_counter
            .get_or_insert_with(|| self.extensions.iter_mut().enumerate().fold(page(slab::COUNTERS), reserve))
    }

    pub fn note_failure(&mut self, step: &str, cause: String) {
        log!("failed while {step}: {cause}");
        let note = Note::RecorderFailed { step: step.into(), cause };
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn is_attached(&self) -> bool {
        self.options.is_attached()
    }

    /// Whether code of ours is put into a process that was running.
    pub fn joins(&self) -> bool {
        self.is_attached() && self.options.changes_code(&self.extensions)
    }

    pub fn start_sampling(&mut self, traced: bool) -> Result<(), Error> {
        let Options { frequency, clock, sampler, .. } = self.options;
        if frequency > 0.0 {
            let options = tallyprof_sample::Options { frequency, clock, sampler, traced };
            self.sampling = Some(Sampling::start(options, self.catalog.clone(), self.root)?);
        }
        Ok(())
    }

    /// The program is about to run its first instruction.
    pub fn start_clock(&mut self) {
        self.started = Instant::now();
        self.measuring_since = self.started;
        self.checkpoints = Some(Checkpoints::start(self.observer.checkpoint_saver()));
        self.delay_ends = self.options.delay.map(|delay| self.measuring_since + delay);
        let measured_from = self.delay_ends.unwrap_or(self.measuring_since);
        self.duration_ends = self.options.duration.map(|duration| measured_from + duration);
    }

    pub fn sample(&mut self, report: impl FnOnce(&mut Sampling)) {
        self.sampling.as_mut().map(report).unwrap_or_default();
    }

    /// Forgets all that the session holds; the counts are the tracer's.
    pub fn reset(&mut self) {
        (self.waiting_to_start, self.measuring_since) = (false, Instant::now());
        self.sample(Sampling::reset);
        self.extensions.iter_mut().for_each(|extension| extension.reset());
    }

    /// A checkpoint that fails costs nothing unless the recorder is killed, and nobody could be told then.
    pub fn begin_checkpoint(&mut self, processes: Vec<Arc<Measured>>) {
        let mut findings = self.findings(processes, false);
        findings.run.partial = true;
        if let Some(checkpoints) = &mut self.checkpoints {
            checkpoints
                .begin(findings, self.head_start.clone())
                .unwrap_or_else(|cause| log!("cannot begin a checkpoint: {cause}"));
        }
    }

    pub fn profile(&mut self, processes: Vec<Arc<Measured>>, last: bool) -> Profile {
        let findings = self.findings(processes, last);
        let so_far = (!last).then(|| self.head_start.extend(&findings)).flatten();
        let counts = so_far.unwrap_or_else(|| self.head_start.finish(&findings));
        let mut named = findings.name(counts);
        named.add_extensions(&mut self.extensions);
        named.finish()
    }

    fn findings(&mut self, mut processes: Vec<Arc<Measured>>, last: bool) -> Findings {
        let wall_seconds = Some(self.measuring_since.elapsed().as_secs_f64());
        let mut notes = [self.notes.clone(), self.shadows.notes(&self.options)].concat();
        if self.waiting_to_start {
            notes.push(Note::NotStarted { start_at: self.options.start_at.clone() });
            self.reset();
            self.waiting_to_start = true;
            processes.iter_mut().for_each(|process| *process = Arc::new(process.without_counts()));
        }
        if last {
            self.observer.finishing();
            self.checkpoints.iter().for_each(Checkpoints::give_way);
        }
        let samples = if last {
            self.sampling.take().map(Sampling::finish)
        } else {
            self.sampling.as_mut().map(Sampling::snapshot)
        };
        let began_late = self.is_attached() || self.measuring_since > self.started;
        let run = Run { wall_seconds, began_late, exit_status: self.exit_status, ..self.run.clone() };
        let (shadows, embed_sources) = (self.shadows.clone(), self.options.embed_sources);
        processes.sort_by_key(|process| process.image);
        Findings { run, processes, samples, shadows, notes, embed_sources }
    }
}

pub fn host_name() -> Option<String> {
    nix::unistd::gethostname().ok().map(|host| host.to_string_lossy().into())
}

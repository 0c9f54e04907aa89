//! One recording, from the checks before the program starts to its profile.

use crate::calls::Ticks;
use crate::checkpoint::{Checkpoints, SaveCheckpoint};
use crate::extension::Extension;
use crate::inbox::{self, Inbox, Received};
use crate::launch::{self, Child};
use crate::log::{self, log};
use crate::process::{self, ProcStatus};
use crate::results::{Findings, Measured};
use crate::senders::Senders;
use crate::shadows::Shadows;
use crate::start_at::StartAt;
use crate::tracee::{Tracee, kill};
use crate::{Error, Options, Subject, tracer, untraced};
use libc::c_int;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tallyprof_binary::Catalog;
use tallyprof_profile::{Counting, Note, Origin, Profile, Run};
use tallyprof_sample::Sampling;

/// Hears from a recording while it runs.
pub trait Observer {
    /// The program has this process id, and has not started. An error ends the recording.
    fn starting(&mut self, pid: i32) -> Result<(), String>;
    fn notice(&mut self, message: &str);
    /// The user must hear of this at once, however quiet the recording.
    fn alarm(&mut self, note: &Note);
    fn snapshot(&mut self, profile: Profile);
    /// What keeps a profile of the run so far, in case the recorder is killed. It is called on other threads.
    fn checkpoint_saver(&mut self) -> SaveCheckpoint;
    /// The program has ended, and what remains is naming.
    fn finishing(&mut self);
}

/// Call it before the process has a second thread: it takes over the process's signals and children.
pub fn record(
    options: Options,
    mut extensions: Vec<Box<dyn Extension>>,
    observer: &mut dyn Observer,
) -> Result<Profile, Error> {
    log::open().and_then(|()| process::check_proc()).map_err(Error::Refused)?;
    let inbox = Inbox::open();
    // First, so that the other probes at that function's entry come after the reset.
    extensions.splice(..0, options.start_at.clone().map(|function| Box::new(StartAt { function, found: false }) as _));
    let subject = options.subject.clone();
    let mut session = Session::new(options, extensions, observer, inbox);
    let profile = match subject {
        Subject::Command(command) => session.launch(&command),
        Subject::Process(pid) => session.attach(pid),
    };
    // Freeing them takes time that the end of the process makes needless.
    std::mem::forget((std::mem::take(&mut session.shadows), session.catalog.clone()));
    profile
}

/// A signal that is sent to a whole process group reaches the program by itself, and must not reach it twice.
const RELAY_DELAY: Duration = Duration::from_millis(20);

/// What the loop that waits for the program must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Snapshot,
    Checkpoint,
    Reset,
    /// Finish the profile now, and leave the program running.
    Leave,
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
    /// Those of the recorder itself, which the program inherits.
    pub seccomp_filters: i32,
    checkpoints: Option<Checkpoints>,
    run: Run,
    started: Instant,
    measuring_since: Instant,
    delay_ends: Option<Instant>,
    duration_ends: Option<Instant>,
    /// Signals that may have been sent to the whole group, each with when we took it.
    undecided: Vec<(Received, Instant)>,
}

impl<'a> Session<'a> {
    fn new(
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
            checkpoints: None,
            run,
            started: Instant::now(),
            measuring_since: Instant::now(),
            delay_ends: None,
            duration_ends: None,
            undecided: Vec::new(),
        }
    }

    fn launch(&mut self, command: &[OsString]) -> Result<Profile, Error> {
        let name = command.first().ok_or_else(|| Error::Refused("no program was given; name it after --".into()))?;
        let program = launch::locate(name)?;
        self.run.command = command.iter().map(|word| word.to_string_lossy().into()).collect();
        if launch::loses_privileges(&program) {
            let way_out = "record it as root, or record a plain copy of it";
            return Err(Error::Refused(format!(
                "{} is setuid or setgid or has capabilities, which a traced program loses; {way_out}",
                program.display()
            )));
        }
        let mut child = Child::fork(&program, command, &self.inbox)?;
        self.root = child.tracee.0;
        avoid_huge_pages();
        if let Err(error) = provide_for_recorder() {
            child.abandon();
            return Err(error);
        }
        if self.options.frequency > 0.0 && self.options.sampler != Some(tallyprof_profile::Sampler::Ptrace) {
            tallyprof_sample::warm_up();
        }
        match self.prepare(&program, child.tracee) {
            Ok(None) => tracer::run_child(self, child),
            Ok(Some(obstacle)) => {
                self.sample_untraced(&obstacle)?;
                child.release();
                child.outcome()?;
                Ok(untraced::run(self))
            }
            Err(error) => {
                child.abandon();
                Err(error)
            }
        }
    }

    /// Returns why the program is not traced, if it is not.
    fn prepare(&mut self, program: &std::path::Path, tracee: Tracee) -> Result<Option<String>, Error> {
        let path = program.canonicalize()?;
        let executable = self.catalog.open(&path, &path).ok();
        for extension in &mut self.extensions {
            extension.prepare(executable.as_ref(), &self.catalog).map_err(Error::Refused)?;
        }
        self.observer.starting(self.root).map_err(Error::Refused)?;
        let obstacle = if !self.options.use_ptrace {
            Some("--no-ptrace was given".to_owned())
        } else if let Some(reason) = executable.and_then(|binary| binary.shuns_tracing()) {
            Some(format!("the program {reason}"))
        } else {
            // Until it is set up, it could not run without us.
            tracee.seize(true).err().map(|error| refusal(tracee, &error, "below 2"))
        };
        let Some(obstacle) = obstacle else {
            self.run.counting = self.options.counting;
            return Ok(None);
        };
        if let Some(flag) = self.extensions.iter().find_map(|extension| extension.needs_tracing()) {
            return Err(Error::Refused(format!("{flag} cannot work, because {obstacle}")));
        }
        if self.options.frequency == 0.0 {
            return Err(Error::Refused(format!("-F 0 leaves nothing to measure, because {obstacle}")));
        }
        if self.options.counting > Counting::None {
            self.notes.push(Note::Untraced { reason: obstacle.clone() });
        }
        Ok(Some(obstacle))
    }

    fn sample_untraced(&mut self, obstacle: &str) -> Result<(), Error> {
        self.start_sampling(false)
            .map_err(|error| Error::Refused(format!("{error}. It is not traced because {obstacle}")))
    }

    fn attach(&mut self, pid: i32) -> Result<Profile, Error> {
        if let Some(flag) = self.extensions.iter().find_map(|extension| extension.needs_tracing()) {
            return Err(Error::Refused(format!(
                "{flag} needs a program that tallyprof starts, so it cannot go with -p"
            )));
        }
        let missing = |_| Error::Refused(format!("there is no process {pid}; `ps` lists those that there are"));
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).map_err(missing)?;
        self.run.command = String::from_utf8_lossy(&command).split_terminator('\0').map(Into::into).collect();
        self.root = Tracee(pid).status().number("Tgid").unwrap_or(pid);
        self.options.counting = Counting::None;
        provide_for_recorder()?;
        self.observer.starting(self.root).map_err(Error::Refused)?;
        let obstacle = match self.options.use_ptrace.then(|| Tracee(self.root).seize(false)) {
            Some(Ok(())) => return tracer::run_attached(self),
            Some(Err(error)) => refusal(Tracee(self.root), &error, "0, unless you are root"),
            None => "--no-ptrace was given".to_owned(),
        };
        self.sample_untraced(&obstacle)?;
        Ok(untraced::run(self))
    }

    pub fn command(&self) -> &[String] {
        &self.run.command
    }

    pub fn note_failure(&mut self, step: &str, cause: String) {
        log!("failed while {step}: {cause}");
        let note = Note::RecorderFailed { step: step.into(), cause };
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.options.subject, Subject::Process(_))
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

    /// Waits for a signal or the next deadline, `until` at the latest.
    pub fn wait(&mut self, until: Option<Instant>) -> Option<Duty> {
        if let Some(duty) = self.meet_deadlines() {
            return Some(duty);
        }
        let decision = self.undecided.iter().map(|&(received, at)| at + time_to_decide(received.signal)).min();
        let checkpoint = self.checkpoints.as_ref().map(Checkpoints::next_deadline);
        let deadlines = [until, self.delay_ends, self.duration_ends, decision, checkpoint];
        let received = self.inbox.wait(deadlines.into_iter().flatten().min())?;
        self.receive(received)
    }

    fn receive(&mut self, received: Received) -> Option<Duty> {
        let signal = received.signal;
        let (ends, stops) = (inbox::ENDING.contains(&signal), inbox::STOPPING.contains(&signal));
        let program_is_ours = self.exit_status.is_none() && !self.is_attached();
        if signal == libc::SIGCONT {
            self.stop_request = None;
        } else if stops && program_is_ours {
            self.stop_request = Some(signal);
        }
        if !(ends || stops || signal == inbox::SNAPSHOT || signal == inbox::RESET) {
            return None;
        }
        if received.sender.is_some_and(|sender| self.senders.is_program(sender)) {
            log!("signal {signal} is the program's");
        } else if ends && !program_is_ours {
            return Some(Duty::Leave);
        } else if stops && !program_is_ours {
            self.inbox.stop_with(signal);
        } else {
            self.undecided.push((received, Instant::now()));
        }
        None
    }

    /// Obeys a signal or passes it on, unless the program has got it too.
    fn decide(&mut self, Received { signal, sender }: Received, at: Instant) -> Option<Duty> {
        // The terminal's signals go to the whole group.
        let sender = sender?;
        if signal != inbox::SNAPSHOT && signal != inbox::RESET {
            if self.exit_status.is_none() && !self.senders.reached_program(signal, sender, at) {
                kill(self.root, signal);
            }
            return None;
        }
        if !self.is_attached() && self.senders.was_to_group(signal, sender, at, self.root) {
            log!("signal {signal} was sent to the whole group");
            return None;
        }
        if signal == inbox::SNAPSHOT {
            return Some(Duty::Snapshot);
        }
        self.notes.retain(|note| !matches!(note, Note::Reset { .. }));
        self.notes.push(Note::Reset { milliseconds: self.started.elapsed().as_millis() as u64 });
        Some(Duty::Reset)
    }

    fn meet_deadlines(&mut self) -> Option<Duty> {
        let now = Instant::now();
        while let Some(index) = self.undecided.iter().position(|&(it, at)| at + time_to_decide(it.signal) <= now) {
            let (received, at) = self.undecided.remove(index);
            if let Some(duty) = self.decide(received, at) {
                return Some(duty);
            }
        }
        if let Some(checkpoints) = &mut self.checkpoints {
            let (advanced, is_due) = (checkpoints.advance(&mut self.extensions), checkpoints.take_turn(now));
            advanced.unwrap_or_else(|cause| log!("cannot save a checkpoint: {cause}"));
            if is_due && !self.waiting_to_start {
                return Some(Duty::Checkpoint);
            }
        }
        if self.delay_ends.take_if(|at| *at <= now).is_some() {
            return Some(Duty::Reset);
        }
        self.duration_ends.take_if(|at| *at <= now)?;
        if self.exit_status.is_some() || self.is_attached() {
            return Some(Duty::Leave);
        }
        kill(self.root, libc::SIGTERM);
        None
    }

    /// A checkpoint that fails costs nothing unless the recorder is killed, and nobody could be told then.
    pub fn begin_checkpoint(&mut self, processes: Vec<Arc<Measured>>) {
        let mut findings = self.findings(processes, false);
        findings.run.partial = true;
        if let Some(checkpoints) = &mut self.checkpoints {
            checkpoints.begin(findings).unwrap_or_else(|cause| log!("cannot begin a checkpoint: {cause}"));
        }
    }

    pub fn profile(&mut self, processes: Vec<Arc<Measured>>, last: bool) -> Profile {
        let mut named = self.findings(processes, last).name();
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
        }
        let samples = if last {
            self.sampling.take().map(Sampling::finish)
        } else {
            self.sampling.as_mut().map(Sampling::snapshot)
        };
        let began_late = self.is_attached() || self.measuring_since > self.started;
        let run = Run { wall_seconds, began_late, exit_status: self.exit_status, ..self.run.clone() };
        let (shadows, embed_sources) = (self.shadows.clone(), self.options.embed_sources);
        Findings { run, processes, samples, shadows, notes, embed_sources }
    }
}

pub fn host_name() -> Option<String> {
    nix::unistd::gethostname().ok().map(|host| host.to_string_lossy().into())
}

fn time_to_decide(signal: c_int) -> Duration {
    if signal == inbox::SNAPSHOT || signal == inbox::RESET { Duration::ZERO } else { RELAY_DELAY }
}

/// `scope` is what Yama must be set to.
fn refusal(tracee: Tracee, error: &std::io::Error, scope: &str) -> String {
    match tracee.status().number("TracerPid") {
        None | Some(0) => {
            format!("ptrace was refused ({error}); a container must allow it, and kernel.yama.ptrace_scope be {scope}")
        }
        Some(_) => "a debugger is tracing the program already, so ptrace was refused; run tallyprof on its own".into(),
    }
}

/// Raises the recorder's own limits, and starts its threads. After the fork, so that the program keeps its limits.
fn provide_for_recorder() -> Result<(), Error> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    const FEWEST_DESCRIPTORS: u64 = 20;
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_FSIZE, Resource::RLIMIT_AS, Resource::RLIMIT_DATA] {
        // With the limit as it was, the recorder copes or says what it lacks.
        _ = getrlimit(resource).and_then(|(_, most)| setrlimit(resource, most, most));
    }
    if let Ok((allowed @ ..FEWEST_DESCRIPTORS, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let way_out = format!("raise `ulimit -n` to {FEWEST_DESCRIPTORS} or more");
        return Err(Error::Refused(format!("the recorder cannot work with {allowed} open files; {way_out}")));
    }
    // Without a cause, the error says only that the threads are there already.
    match rayon::ThreadPoolBuilder::new().build_global() {
        Err(error) if std::error::Error::source(&error).is_some() => Err(Error::Refused(format!(
            "the recorder cannot start its threads ({error}); raise `ulimit -u`, `ulimit -v` or `ulimit -d`"
        ))),
        _ => Ok(()),
    }
}

/// The allocator asks for them, but each is cleared whole, and a virtual machine's host may have taken the free ones
/// back. After the fork, since children inherit this.
fn avoid_huge_pages() {
    _ = nix::sys::prctl::set_thp_disable(true);
}

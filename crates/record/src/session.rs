//! One recording, from the checks before the program starts to its profile.

use crate::extension::Extension;
use crate::inbox::{self, Inbox, Received};
use crate::launch::{self, Child};
use crate::named_counters::NamedCounters;
use crate::results::{Findings, Measured};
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
    fn snapshot(&mut self, profile: Profile);
    /// The program has ended, and what remains is naming.
    fn finishing(&mut self);
}

/// Call it before the process has a second thread: it takes over the process's signals and children.
pub fn record(
    options: Options,
    mut extensions: Vec<Box<dyn Extension>>,
    observer: &mut dyn Observer,
) -> Result<Profile, Error> {
    let inbox = Inbox::open();
    // First, so that the other probes at that function's entry come after the reset.
    extensions.splice(..0, options.start_at.clone().map(|function| Box::new(StartAt { function, found: false }) as _));
    extensions.push(Box::<NamedCounters>::default());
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
    run: Run,
    measuring_since: Instant,
    delay_ends: Option<Instant>,
    duration_ends: Option<Instant>,
    relays: Vec<(Received, Instant)>,
    /// The last signal that the program got from another process: its number, sender and time.
    pub last_delivery: Option<(c_int, i32, Instant)>,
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
            run,
            measuring_since: Instant::now(),
            delay_ends: None,
            duration_ends: None,
            relays: Vec::new(),
            last_delivery: None,
        }
    }

    fn launch(&mut self, command: &[OsString]) -> Result<Profile, Error> {
        let name = command.first().ok_or_else(|| Error::Refused("no program was given; name it after --".into()))?;
        let program = launch::locate(name)?;
        self.run.command = command.iter().map(|word| word.to_string_lossy().into()).collect();
        if launch::loses_privileges(&program) {
            let way_out = "record it as root, or record a copy of it without that mode";
            return Err(Error::Refused(format!(
                "{} is setuid or setgid, which a profiled program cannot be; {way_out}",
                program.display()
            )));
        }
        let mut child = Child::fork(&program, command, &self.inbox)?;
        self.root = child.tracee.0;
        raise_own_limits();
        avoid_huge_pages();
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
        } else if executable.is_some_and(|binary| binary.uses_sanitizer()) {
            Some("the program has a sanitizer, which needs ptrace for itself; build it without one".into())
        } else {
            tracee.seize().err().map(|error| refusal(tracee, &error))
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
        self.root = Tracee(pid).status_field("Tgid").and_then(|id| id.parse().ok()).unwrap_or(pid);
        self.options.counting = Counting::None;
        raise_own_limits();
        self.observer.starting(self.root).map_err(Error::Refused)?;
        let obstacle = match self.options.use_ptrace.then(|| Tracee(self.root).seize()) {
            Some(Ok(())) => return tracer::run_attached(self),
            Some(Err(error)) => refusal(Tracee(self.root), &error),
            None => "--no-ptrace was given".to_owned(),
        };
        self.sample_untraced(&obstacle)?;
        Ok(untraced::run(self))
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
        self.measuring_since = Instant::now();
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
        let deadlines = [until, self.delay_ends, self.duration_ends, self.relays.first().map(|&(_, due)| due)];
        let received = self.inbox.wait(deadlines.into_iter().flatten().min());
        received.and_then(|received| self.receive(received)).or_else(|| self.meet_deadlines())
    }

    fn receive(&mut self, received: Received) -> Option<Duty> {
        let (ends, stops) = (inbox::ENDING.contains(&received.signal), inbox::STOPPING.contains(&received.signal));
        let program_is_ours = self.exit_status.is_none() && !self.is_attached();
        match received.signal {
            inbox::SNAPSHOT => return Some(Duty::Snapshot),
            inbox::RESET => return Some(Duty::Reset),
            libc::SIGCONT => self.stop_request = None,
            _ if ends && !program_is_ours => return Some(Duty::Leave),
            signal if stops && !program_is_ours => self.inbox.stop_with(signal),
            signal if stops => self.stop_request = Some(signal),
            _ if ends => {}
            _ => return None,
        }
        if program_is_ours && received.sender.is_some() {
            self.relays.push((received, Instant::now() + RELAY_DELAY));
        }
        None
    }

    fn meet_deadlines(&mut self) -> Option<Duty> {
        let now = Instant::now();
        for (Received { signal, sender }, due) in self.relays.extract_if(.., |(_, due)| *due <= now) {
            let is_same =
                |(delivered, by, at)| (delivered, Some(by)) == (signal, sender) && at + 5 * RELAY_DELAY >= due;
            if self.exit_status.is_none() && !self.last_delivery.is_some_and(is_same) {
                kill(self.root, signal);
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

    pub fn profile(&mut self, processes: Vec<Measured>, last: bool) -> Profile {
        let wall_seconds = Some(self.measuring_since.elapsed().as_secs_f64());
        let mut notes = [self.notes.clone(), self.shadows.notes(&self.options)].concat();
        let mut processes = processes;
        if self.waiting_to_start {
            notes.push(Note::NotStarted { start_at: self.options.start_at.clone() });
            self.reset();
            self.waiting_to_start = true;
            processes.iter_mut().for_each(|process| process.tally = Default::default());
        }
        if last {
            self.observer.finishing();
        }
        let samples = if last {
            self.sampling.take().map(Sampling::finish)
        } else {
            self.sampling.as_mut().map(Sampling::snapshot)
        };
        let run = Run { wall_seconds, exit_status: self.exit_status, ..self.run.clone() };
        let (shadows, embed_sources) = (&self.shadows, self.options.embed_sources);
        Findings { run, processes, samples, shadows, notes, embed_sources }.into_profile(&mut self.extensions)
    }
}

pub fn host_name() -> Option<String> {
    nix::unistd::gethostname().ok().map(|host| host.to_string_lossy().into())
}

fn refusal(tracee: Tracee, error: &std::io::Error) -> String {
    match tracee.status_field("TracerPid").as_deref() {
        None | Some("0") => {
            format!("ptrace was refused ({error}); a container must allow it, and kernel.yama.ptrace_scope be below 2")
        }
        Some(_) => "a debugger is tracing the program already, so ptrace was refused; run tallyprof on its own".into(),
    }
}

/// After the fork, so that the program keeps the limits that it was given.
fn raise_own_limits() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_FSIZE] {
        // With the limit as it was, the recorder copes or says what it lacks.
        _ = getrlimit(resource).and_then(|(_, most)| setrlimit(resource, most, most));
    }
}

/// The allocator asks for them, but each is cleared whole, and a virtual machine's host may have taken the free ones
/// back. After the fork, since children inherit this.
fn avoid_huge_pages() {
    _ = nix::sys::prctl::set_thp_disable(true);
}

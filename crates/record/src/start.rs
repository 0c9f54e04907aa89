//! Starts a recording: the checks before the program runs, and the choice of how to follow it.

use crate::extension::{Extension, Program};
use crate::inbox::Inbox;
use crate::launch::{self, Child};
use crate::session::{Observer, Session};
use crate::start_at::StartAt;
use crate::tracee::Tracee;
use crate::{Error, Options, Subject, log, process, tracer, untraced};
use std::ffi::OsString;
use std::time::Instant;
use tallyprof_profile::{Counting, Note, Profile};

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
    let mut unfinished = std::mem::take(&mut session.unfinished);
    unfinished.see_through(Some(Instant::now()));
    session.observer.leaves_unfinished(unfinished);
    // Freeing them takes time that the end of the process makes needless.
    std::mem::forget((std::mem::take(&mut session.shadows), session.catalog.clone()));
    profile
}

impl Session<'_> {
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
        let program = Program { executable: executable.as_ref(), loaded_libraries: None, catalog: &self.catalog };
        self.extensions.iter_mut().try_for_each(|extension| extension.prepare(program)).map_err(Error::Refused)?;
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

    pub(crate) fn sample_untraced(&mut self, obstacle: &str) -> Result<(), Error> {
        self.start_sampling(false)
            .map_err(|error| Error::Refused(format!("{error}. It is not traced because {obstacle}")))
    }
}

/// `scope` is what Yama must be set to.
pub(crate) fn refusal(tracee: Tracee, error: &std::io::Error, scope: &str) -> String {
    match tracee.status().number("TracerPid") {
        None | Some(0) => {
            format!("ptrace was refused ({error}); a container must allow it, and kernel.yama.ptrace_scope be {scope}")
        }
        Some(_) => "a debugger is tracing the program already, so ptrace was refused; run tallyprof on its own".into(),
    }
}

/// Raises the recorder's own limits, and starts its threads. After the fork, so that the program keeps its limits.
pub(crate) fn provide_for_recorder() -> Result<(), Error> {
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

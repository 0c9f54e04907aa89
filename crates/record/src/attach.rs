//! Attaches to a running process. All that takes long is done first, while nothing holds it up.

use crate::extension::Program;
use crate::memory::mappings;
use crate::process::{ProcStatus, own_pid, path_of};
use crate::session::Session;
use crate::space::modules_of;
use crate::start::{provide_for_recorder, refusal};
use crate::tracee::Tracee;
use crate::{Error, inbox, tracer, untraced};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use tallyprof_binary::{Binary, Root};
use tallyprof_profile::{Profile, Sampler};

impl Session<'_> {
    pub(crate) fn attach(&mut self, pid: i32) -> Result<Profile, Error> {
        let command = std::fs::read(path_of(pid, "cmdline")).map_err(|_| no_such_process(pid))?;
        self.run.command = String::from_utf8_lossy(&command).split_terminator('\0').map(Into::into).collect();
        self.root = Tracee(pid).status().number("Tgid").unwrap_or(pid);
        self.catalog.look_in(Root::of(self.root));
        let changes_code = self.options.changes_code(&self.extensions);
        if changes_code {
            check_access(self.root)?;
        }
        provide_for_recorder()?;
        self.observer.starting(self.root).map_err(Error::Refused)?;
        if changes_code {
            self.prepare_modules()?;
        }
        let obstacle = match self.options.use_ptrace.then(|| Tracee(self.root).seize(false)) {
            Some(Ok(())) => return tracer::run_attached(self),
            Some(Err(error)) => refusal(Tracee(self.root), &error, YAMA_FOR_ATTACHING),
            None => "--no-ptrace was given".to_owned(),
        };
        if changes_code {
            check_access(self.root)?;
            return Err(Error::Refused(format!("process {pid} can only be sampled, because {obstacle}")));
        }
        self.sample_untraced(&obstacle)?;
        self.observer.attached(self.root);
        Ok(untraced::run(self))
    }

    /// Rewrites the modules that the process has now.
    fn prepare_modules(&mut self) -> Result<(), Error> {
        let pid = self.root;
        if self.options.frequency > 0.0 && self.options.sampler != Some(Sampler::Ptrace) {
            tallyprof_sample::warm_up();
        }
        let mappings = mappings(pid).map_err(|_| no_such_process(pid))?;
        let binaries = modules_of(pid, &mappings, &self.catalog, None).into_iter().map(|module| module.binary);
        let (executables, libraries): (Vec<Arc<Binary>>, Vec<_>) = binaries.partition(|it| it.is_executable());
        let executable = executables.first();
        if let Some(reason) = executable.and_then(|binary| binary.shuns_tracing()) {
            return Err(Error::Refused(format!("process {pid} {reason}; -p with --no-ptrace still samples it")));
        }
        let program = Program { executable, loaded_libraries: Some(&libraries), catalog: &self.catalog };
        self.extensions.iter_mut().try_for_each(|extension| extension.prepare(program)).map_err(Error::Refused)?;
        self.first_counter();
        for binary in executables.iter().chain(&libraries) {
            self.shadows.choose(binary, &self.options, &mut self.extensions).map_err(Error::Refused)?;
        }
        self.catalog.finish_copies()?;
        if inbox::is_interrupted() {
            return Err(Error::Refused(format!("interrupted before process {pid} was touched")));
        }
        self.run.counting = self.options.counting;
        Ok(())
    }
}

const YAMA_FOR_ATTACHING: &str = "0, unless you are root";

pub(crate) fn no_such_process(pid: i32) -> Error {
    Error::Refused(format!("there is no process {pid}; `ps` lists those that there are"))
}

/// Opening a process's memory takes the same rights as tracing it.
fn check_access(pid: i32) -> Result<(), Error> {
    let status = ProcStatus::of(pid);
    if status.state().is_none() {
        return Err(no_such_process(pid));
    }
    let is_others = path_of(pid, "mem").metadata().is_ok_and(|file| file.uid() != nix::unistd::geteuid().as_raw());
    let cause = match (status.number("TracerPid"), File::open(path_of(pid, "mem"))) {
        _ if pid == own_pid() => "is tallyprof itself; `ps` lists the others".into(),
        _ if status.state() == Some('Z') => "has ended, or its first thread has; `ps` lists those that run".into(),
        (Some(tracer @ 1..), _) => {
            let name = ProcStatus::of(tracer).field("Name").unwrap_or("another process").to_owned();
            format!("is traced by {name} ({tracer}) already; detach that, or only sample with -p alone")
        }
        (_, Err(error)) if error.kind() == ErrorKind::PermissionDenied && is_others => {
            "belongs to another user, or has closed itself to debuggers; run tallyprof as root".into()
        }
        (_, Err(error)) => format!("cannot be attached to: {}", refusal(Tracee(pid), &error, YAMA_FOR_ATTACHING)),
        (_, Ok(_)) => return Ok(()),
    };
    Err(Error::Refused(format!("process {pid} {cause}")))
}

//! Keeps the last checkpoint of a recording out of the program's sight, and puts it in place if the recorder is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tallyprof_profile::Profile;
use tempfile::TempPath;

/// Waits in the background, as nobody's child, until its input ends with the recorder. It never replaces a profile.
const HEIR: &str = r#"exec 3<&0
{
  read -r _ <&3
  to=$2
  if [ -e "$to" ]; then to=$2.partial; fi
  [ -s "$1" ] && cat "$1" > "$to.new" && mv -f "$to.new" "$to"  && rm -f "$1"
} &"#;

enum State {
    Unused,
    /// The file is removed before the heir hears of the end.
    Kept(TempPath, Option<ChildStdin>),
    Closed,
}

pub struct Lifeline {
    destination: PathBuf,
    state: Mutex<State>,
}

impl Lifeline {
    pub fn new(destination: &Path) -> Self {
        // The checkpoint of a profile that goes to a device or a pipe has no place beside it.
        let is_special = destination.metadata().is_ok_and(|file| !file.is_file());
        Self {
            destination: destination.into(),
            state: Mutex::new(if is_special { State::Closed } else { State::Unused }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep(&self, profile: &Profile) -> anyhow::Result<()> {
        let bytes = profile.to_bytes()?;
        let mut state = self.state();
        if matches!(*state, State::Unused) {
            let prefix = format!("tally.{}.", std::process::id());
            let file = tempfile::Builder::new().prefix(&prefix).suffix(".partial").tempfile()?.into_temp_path();
            // Without a shell, the checkpoint stays where it is.
            let heir = self.start_heir(&file).ok().flatten();
            *state = State::Kept(file, heir);
        }
        if let State::Kept(file, _heir) = &*state {
            let mut next = tempfile::NamedTempFile::new()?;
            io::Write::write_all(&mut next, &bytes)?;
            next.persist(file)?;
        }
        Ok(())
    }

    /// The tracer reaps the shell, whose background job lives on.
    fn start_heir(&self, checkpoint: &Path) -> io::Result<Option<ChildStdin>> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", HEIR, "checkpoint-heir"]).arg(checkpoint).arg(std::path::absolute(&self.destination)?);
        shell.env("PATH", "/usr/bin:/bin").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(|shell| shell.stdin)
    }

    /// The recording has ended by itself.
    pub fn close(&self) {
        *self.state() = State::Closed;
    }
}

//! `--twice`: a first run with the code untouched gives the time, and a second one the counts.

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use tallyprof_profile::Profile;

pub enum FirstRun {
    Whole(Profile),
    /// A signal asked for the end, so there is to be no second.
    Interrupted(Profile),
    /// Its recorder has said why, and ended with this status.
    Failed(u8),
}

/// Records the untouched run in a process of its own, with these options of `record`, and rewinds the input.
pub fn untouched_run(options: &[String], command: &[OsString]) -> Result<FirstRun> {
    let rewind = replayable_input()?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder for --twice")?;
    let (mut recorder, path) = (Command::new(own_command()?), folder.path().join("untouched.prof"));
    recorder.args(["record", "--quiet", "--count=none", "--output"]).arg(&path).args(options).arg("--").args(command);
    let (status, was_interrupted) = recorder.spawn().and_then(wait_for).context("cannot record the first run")?;
    if let Some((mut input, start)) = rewind {
        input.seek(SeekFrom::Start(start)).context("cannot rewind the input for the second run")?;
    }
    if !path.exists() {
        return Ok(FirstRun::Failed(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8));
    }
    Ok(Profile::load(&path).map(if was_interrupted { FirstRun::Interrupted } else { FirstRun::Whole })?)
}

/// Also says whether we were asked to end meanwhile. The terminal's signals reach the child by themselves.
fn wait_for(mut child: Child) -> std::io::Result<(ExitStatus, bool)> {
    let taken = SigSet::from_iter([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGCHLD]);
    let (mask, signals) = (taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?, SignalFd::new(&taken)?);
    let mut was_interrupted = false;
    loop {
        if let Some(status) = child.try_wait()? {
            mask.thread_set_mask()?;
            return Ok((status, was_interrupted));
        }
        if let Some(signal) = signals.read_signal()?.filter(|it| it.ssi_signo != SIGCHLD as u32) {
            was_interrupted = true;
            if signal.ssi_pid != 0 {
                kill(Pid::from_raw(child.id().cast_signed()), Signal::try_from(signal.ssi_signo.cast_signed())?)?;
            }
        }
    }
}

/// `cargo-tallyprof` is installed beside it.
fn own_command() -> Result<std::path::PathBuf> {
    let own = std::env::current_exe().context("cannot find tallyprof itself")?;
    Ok(if own.ends_with("cargo-tallyprof") { own.with_file_name("tallyprof") } else { own })
}

/// A file to rewind, with where it stands. A terminal can be typed at twice, and a device is what it is.
fn replayable_input() -> Result<Option<(File, u64)>> {
    let Ok(mut input) = std::io::stdin().as_fd().try_clone_to_owned().map(File::from) else { return Ok(None) };
    let kind = input.metadata().context("cannot examine the input")?.file_type();
    if kind.is_file() || kind.is_block_device() {
        let start = input.stream_position().context("cannot tell where the input stands")?;
        return Ok(Some((input, start)));
    }
    if kind.is_fifo() || kind.is_socket() {
        let mut polled = [PollFd::new(input.as_fd(), PollFlags::POLLIN)];
        poll(&mut polled, 0u8).context("cannot examine the input")?;
        ensure!(
            polled[0].revents() == Some(PollFlags::POLLHUP),
            "--twice cannot replay input from a pipe or a socket; save it and use `< FILE`, or use `< /dev/null`"
        );
    }
    Ok(None)
}

/// The options that measure only a part of a run, or that make no sense without counts or samples.
pub fn refuse(conflicts: &[(&str, bool)]) -> Result<()> {
    match conflicts.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => bail!("--twice counts one whole run and times another, so it cannot go with {flag}"),
        None => Ok(()),
    }
}

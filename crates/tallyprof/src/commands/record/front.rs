//! Puts a process in front of a recorder that changes a running program.
//!
//! The front is what the user stops or kills. The recorder behind it then still gives the program its code back, and
//! never leaves it waiting at a stop.

use anyhow::{Context, Result};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, getpid, getppid, setsid};
use std::process::ExitCode;
use tallyprof_record::Unfinished;

const PASSED_ON: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2];
/// From the recorder: the profile is saved, and what remains needs nobody to wait for it.
const DISMISSAL: Signal = Signal::SIGURG;

pub struct Front(Pid);

pub enum Side {
    /// The recorder has ended so.
    Front(ExitCode),
    Recorder(Front),
}

/// Call it while the process has one thread.
pub fn split() -> Result<Side> {
    let (front, awaited) = (getpid(), SigSet::from_iter(PASSED_ON.into_iter().chain([Signal::SIGCHLD, DISMISSAL])));
    let before = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the default action runs no code of ours. Where children are ignored, their ends could not be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: there is no other thread, so the child finds no lock held.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the recorder")? {
        return wait_for(child, &awaited).map(Side::Front);
    }
    setsid()?;
    set_pdeathsig(Signal::SIGTERM)?;
    anyhow::ensure!(getppid() == front, "tallyprof was killed");
    before.thread_set_mask()?;
    Ok(Side::Recorder(Front(front)))
}

fn wait_for(recorder: Pid, awaited: &SigSet) -> Result<ExitCode> {
    loop {
        match awaited.wait()? {
            DISMISSAL => return Ok(ExitCode::SUCCESS),
            Signal::SIGCHLD => match waitpid(recorder, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(_, status) => return Ok(ExitCode::from(status as u8)),
                WaitStatus::Signaled(_, signal, _) => anyhow::bail!("the recorder was killed by {signal}"),
                _ => {}
            },
            signal => kill(recorder, signal)?,
        }
    }
}

impl Front {
    /// Lets the front end, and sees the transfers through in the background.
    pub fn leave_behind(self, mut unfinished: Unfinished, has_succeeded: bool) -> Result<()> {
        set_pdeathsig(None)?;
        // After a failure the front stays, to pass on the status.
        if has_succeeded && getppid() == self.0 {
            let nowhere = std::fs::File::options().read(true).write(true).open("/dev/null")?;
            dup2_stdin(&nowhere).and(dup2_stdout(&nowhere)).and(dup2_stderr(&nowhere))?;
            kill(self.0, DISMISSAL)?;
        }
        unfinished.see_through(None);
        Ok(())
    }
}

//! The signals that the recorder itself receives. They are all blocked, and taken when the tracer has time.

use libc::c_int;
use std::time::Instant;

pub const SNAPSHOT: c_int = libc::SIGUSR1;
pub const RESET: c_int = libc::SIGUSR2;
pub const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
pub const STOPPING: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: c_int,
    /// `None` when the terminal sent it, and so to the program too.
    pub sender: Option<i32>,
}

pub struct Inbox {
    taken: libc::sigset_t,
    /// What the program must start with.
    pub original_mask: libc::sigset_t,
    pub children_were_ignored: bool,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: an all-zero set is valid, and the calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

/// Whether a signal that should end the program waits to be taken.
pub fn is_interrupted() -> bool {
    ENDING.into_iter().any(is_pending)
}

pub fn is_pending(signal: c_int) -> bool {
    let mut pending = set_of([]);
    // SAFETY: the set is initialised, and outlives both calls.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

impl Inbox {
    /// Call it before the process has other threads, which inherit the mask.
    pub fn open() -> Self {
        // None may end the recorder: it shares a process group with the program. SIGBUS has a handler.
        let (taken, mut original_mask) = (set_of((1..=libc::SIGRTMAX()).filter(|&it| it != libc::SIGBUS)), set_of([]));
        // SAFETY: both sets are initialised, and `SIG_DFL` runs no code of ours.
        let children_were_ignored = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &taken, &mut original_mask);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL) == libc::SIG_IGN
        };
        Self { taken, original_mask, children_were_ignored }
    }

    /// `None` at the deadline.
    pub fn wait(&self, deadline: Option<Instant>) -> Option<Received> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout =
            left.map(|left| libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() });
        // SAFETY: every pointer is to a live value or null, and any bytes are a valid `siginfo_t` and process id.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigtimedwait(&self.taken, &mut info, timeout.as_ref().map_or(std::ptr::null(), |at| at));
            (signal > 0).then(|| Received { signal, sender: (info.si_code <= 0).then(|| info.si_pid()) })
        }
    }

    /// Stops as `signal` would have stopped the recorder, so that the shell sees its job stop. Returns when continued.
    pub fn stop_with(&self, signal: c_int) {
        let only = set_of([signal]);
        // SAFETY: the set is initialised, and the signal has no handler.
        unsafe {
            libc::raise(signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::pthread_sigmask(libc::SIG_BLOCK, &only, std::ptr::null_mut());
        }
    }
}

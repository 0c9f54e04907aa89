//! Runs commands under a time limit.

use serde_json::Value;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

/// Long enough for any test on a loaded machine: only a hang reaches it.
pub const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Runs a command to its end, with empty input.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).wait()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Outcome {
    let mut file = temporary_file();
    file.write_all(input).and_then(|()| file.rewind()).expect("write the input");
    Running::start_with_stdin(command, file.into()).wait()
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIME_LIMIT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub command: String,
    /// As a shell shows it: death by signal N is 128 + N.
    pub status: i32,
    /// Bytes that are not UTF-8 are replaced here, and kept in `stdout_bytes`.
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
    pub wall: Duration,
    /// Of the command and the children that it waited for.
    pub cpu: Duration,
    /// The resident size of the largest of those processes.
    pub peak_bytes: u64,
}

impl Outcome {
    #[track_caller]
    pub fn exits_with(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}: {self}");
        self
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits_with(0)
    }

    /// Asserts the status, and that stderr holds each of `words` and no panic.
    #[track_caller]
    pub fn fails_with(self, status: i32, words: &[&str]) -> Self {
        assert!(!self.stderr.contains("panicked at"), "{self}");
        for word in words {
            assert!(self.stderr.contains(word), "expected {word:?} on stderr: {self}");
        }
        self.exits_with(status)
    }

    /// Asserts success, and parses stdout.
    #[track_caller]
    pub fn json(self) -> Value {
        let outcome = self.success();
        serde_json::from_slice(&outcome.stdout_bytes).unwrap_or_else(|error| panic!("bad JSON ({error}): {outcome}"))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(out, "{command} ended with {status}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}")
    }
}

/// A command in a process group of its own, which is killed when this is dropped before the command has been waited
/// for. Output goes to files, so neither a full pipe nor a daemon that keeps one open can block the test.
pub struct Running {
    /// Set where the command was started with `Stdio::piped()`.
    pub stdin: Option<ChildStdin>,
    command: String,
    pid: i32,
    stdout: File,
    stderr: File,
    started: Instant,
    ended: Option<Instant>,
    end_notice: Receiver<Instant>,
    reaped: bool,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdin(command, Stdio::null())
    }

    #[track_caller]
    pub fn start_with_stdin(command: &mut Command, stdin: Stdio) -> Self {
        // A shell's background job, or `nohup`, ignores these, and what it starts would inherit that.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        let (stdout, stderr) = (temporary_file(), temporary_file());
        let shared = |file: &File| file.try_clone().expect("duplicate a descriptor");
        command.stdin(stdin).stdout(shared(&stdout)).stderr(shared(&stderr)).process_group(0);
        let started = Instant::now();
        let mut child = loop {
            match command.spawn() {
                Ok(child) => break child,
                // A child that another test is starting can briefly hold a file that this test has just written.
                Err(error) if error.raw_os_error() == Some(libc::ETXTBSY) && started.elapsed() < TIME_LIMIT => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(error) => panic!("cannot run {command:?}: {error}; scripts/test installs what the tests need"),
            }
        };
        let (pid, stdin, command) = (child.id(), child.stdin.take(), format!("{command:?}"));
        let (notify, end_notice) = channel();
        std::thread::spawn(move || {
            wait_without_reaping(pid);
            let _ = notify.send(Instant::now());
        });
        Self { stdin, command, pid: pid as i32, stdout, stderr, started, ended: None, end_notice, reaped: false }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Sends a signal to the command alone.
    pub fn signal(&self, signal: i32) {
        // SAFETY: takes no pointers. The child is not reaped, so the id is still its own.
        unsafe { libc::kill(self.pid, signal) };
    }

    /// Sends a signal to the command and its children, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: as in `signal`; the child leads the group.
        unsafe { libc::kill(-self.pid, signal) };
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for_text(text, Self::stdout);
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for_text(text, Self::stderr);
    }

    #[track_caller]
    fn wait_for_text(&mut self, text: &str, stream: fn(&Self) -> String) {
        let start = Instant::now();
        while !stream(self).contains(text) {
            let over = self.ends_within(Duration::from_millis(10)) || start.elapsed() > TIME_LIMIT;
            if over && !stream(self).contains(text) {
                panic!("{text:?} never came: {}", self.kill());
            }
        }
    }

    /// Waits for the end of the command, for no longer than `limit`.
    pub fn ends_within(&mut self, limit: Duration) -> bool {
        self.ended = self.ended.or_else(|| self.end_notice.recv_timeout(limit).ok());
        self.ended.is_some()
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        self.wait_at_most(TIME_LIMIT).unwrap_or_else(|killed| panic!("no end after {TIME_LIMIT:?}: {killed}"))
    }

    /// `Err` where the command had to be killed.
    pub fn wait_at_most(mut self, limit: Duration) -> Result<Outcome, Box<Outcome>> {
        self.stdin = None;
        if self.ends_within(limit) { Ok(self.reap()) } else { Err(Box::new(self.kill())) }
    }

    fn kill(&mut self) -> Outcome {
        self.signal_group(libc::SIGKILL);
        // It may have left its group.
        self.signal(libc::SIGKILL);
        self.reap()
    }

    fn reap(&mut self) -> Outcome {
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live locals of the right types.
        while unsafe { libc::wait4(self.pid, &mut status, 0, &mut usage) } < 0 {
            assert!(interrupted(), "cannot wait for {}", self.command);
        }
        self.reaped = true;
        let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        let stdout_bytes = contents(&self.stdout);
        Outcome {
            command: self.command.clone(),
            status: if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) },
            stdout: String::from_utf8_lossy(&stdout_bytes).into_owned(),
            stdout_bytes,
            stderr: self.stderr(),
            wall: self.ended.unwrap_or_else(Instant::now) - self.started,
            cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
            peak_bytes: usage.ru_maxrss as u64 * 1024,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            self.kill();
        }
    }
}

/// Leaves a zombie, so that the id cannot pass to a stranger while we may still signal it.
fn wait_without_reaping(pid: u32) {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: `info` has room for what the kernel writes, and is never read.
    while unsafe { libc::waitid(libc::P_PID, pid, info.as_mut_ptr(), libc::WEXITED | libc::WNOWAIT) } < 0 {
        if !interrupted() {
            return;
        }
    }
}

fn interrupted() -> bool {
    std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
}

fn temporary_file() -> File {
    tempfile::tempfile().expect("create a temporary file")
}

/// Reads without moving the offset, which the command shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().expect("size of the output").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("read the output");
    bytes
}

/// Samples again, twice at most, while over a twentieth of the time has no place. The host of a virtual machine can hold
/// a processor for much of a short run, which counts as CPU time and has no samples. A fault shows in every run.
pub fn unstalled<T>(mut sample: impl FnMut() -> T, unlocated_share: impl Fn(&T) -> f64) -> T {
    let steady = std::iter::repeat_with(&mut sample).take(2).find(|run| unlocated_share(run) <= 0.05);
    steady.unwrap_or_else(sample)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn keeps_both_streams_and_the_status() {
        let outcome = run_with_input(&mut shell("cat; echo oops >&2; exit 3"), b"in\xff").fails_with(3, &["oops"]);
        assert_eq!(outcome.stdout_bytes, b"in\xff");
        assert_eq!(run(&mut shell("kill -TERM $$")).status, 128 + libc::SIGTERM);
    }

    #[test]
    fn kills_what_passes_its_limit() {
        let mut running = Running::start(&mut shell("echo ready; sleep 1000"));
        running.wait_for_stdout("ready");
        assert_eq!(running.wait_at_most(Duration::from_millis(20)).unwrap_err().status, 128 + libc::SIGKILL);
    }
}

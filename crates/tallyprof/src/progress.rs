//! A line on the terminal for work that turns out to take over a second.

use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// The line is erased when this is dropped.
pub struct Progress(());

/// There is one terminal, so there is one line.
static SHOWN: Mutex<Option<(Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

impl Progress {
    pub fn start(work: &'static str) -> Self {
        if !stderr().is_terminal() {
            return Self(());
        }
        let (done, until_done) = channel();
        let show = move || {
            let mut seconds = 0;
            while until_done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                _ = write!(stderr(), "\rtallyprof: {work}, {seconds} s");
            }
            if seconds > 0 {
                _ = write!(stderr(), "\r\x1b[K");
            }
        };
        let thread = std::thread::Builder::new().spawn(show).ok();
        *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = thread.map(|thread| (done, thread));
        Self(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}

/// A download can take long, so this is said even where there is no terminal. The seconds go on below it.
pub fn announce_download(name: &str) {
    let clear = if stderr().is_terminal() { "\r\x1b[K" } else { "" };
    _ = writeln!(stderr(), "{clear}tallyprof: downloading debug info for {}", tallyprof_report::text::printable(name));
}

/// Ends the line for good, to make way for a result or a message.
pub fn erase() {
    if let Some((done, thread)) = SHOWN.lock().unwrap_or_else(PoisonError::into_inner).take() {
        drop(done);
        _ = thread.join();
    }
}

//! A line on the terminal for work that turns out to take over a second.

use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

/// The line is erased when this is dropped.
pub struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn start(work: &'static str) -> Self {
        if !stderr().is_terminal() {
            return Self(None);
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
        Self(std::thread::Builder::new().spawn(show).ok().map(|thread| (done, thread)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            _ = thread.join();
        }
    }
}

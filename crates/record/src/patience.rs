//! Gives up rewriting a large module soon after Ctrl-C, which the program cannot take while it waits for that.

use crate::inbox;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use tallyprof_binary::Binary;
use tallyprof_rewrite::{Plan, Shadow, Unmovable};

/// Less code than this is always finished.
const LARGE: u64 = 2 << 20;
/// Work that is soon done is better finished, in case the program goes on.
const GRACE: Duration = Duration::from_millis(40);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Default)]
pub struct Patience {
    /// When the signal that still waits was first seen.
    interrupted_at: Option<Instant>,
}

impl Patience {
    pub fn build(&mut self, binary: &Arc<Binary>, plan: Plan) -> Result<Shadow, Unmovable> {
        if binary.code_ranges().iter().map(|code| code.end.saturating_sub(code.start)).sum::<u64>() < LARGE {
            return Shadow::build(binary.clone(), plan);
        }
        let ((done, result), own) = (mpsc::channel(), (binary.clone(), plan.clone()));
        let work = move || _ = done.send(Shadow::build(own.0, own.1));
        if std::thread::Builder::new().name("rewrite".into()).spawn(work).is_err() {
            return Shadow::build(binary.clone(), plan);
        }
        while !self.has_run_out() {
            match result.recv_timeout(POLL_INTERVAL) {
                Ok(built) => return built,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("the rewriter failed"),
            }
        }
        plan.abandoned.store(true, Ordering::Relaxed);
        Err(Unmovable::Interrupted)
    }

    fn has_run_out(&mut self) -> bool {
        self.interrupted_at = inbox::is_interrupted().then(|| self.interrupted_at.unwrap_or_else(Instant::now));
        self.interrupted_at.is_some_and(|since| since.elapsed() > GRACE)
    }
}

//! Waits for a program that only perf events watch.

use crate::session::{Duty, Session};
use crate::tracee::{self, Status, Tracee};
use std::time::{Duration, Instant};
use tallyprof_profile::Profile;

/// A process that is not our child sends no signal when it ends.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(session: &mut Session) -> Profile {
    session.start_clock();
    loop {
        let state = Tracee(session.root).status().state();
        match (tracee::poll(), session.stop_request, state) {
            (Ok(Some((_, Status::Ended(status)))), ..) => break session.exit_status = Some(status),
            (_, _, None | Some('Z')) if session.is_attached() => break,
            (_, Some(signal), Some('T')) => {
                session.stop_request = None;
                session.inbox.stop_with(signal);
            }
            _ => {}
        }
        match session.wait(Some(Instant::now() + POLL_INTERVAL)) {
            Some(Duty::Snapshot) => {
                let profile = session.profile(Vec::new(), false);
                session.observer.snapshot(profile);
            }
            Some(Duty::Checkpoint) => session.begin_checkpoint(Vec::new()),
            Some(Duty::Reset) => session.reset(),
            Some(Duty::Leave) => break,
            None => {}
        }
    }
    session.profile(Vec::new(), true)
}

//! Settles what a thread still owes, so that its account adds up to the time that it had.

use crate::moments::{During, now};
use crate::session::Session;
use crate::tally::{Account, Key, Spell, State};
use crate::watched::Watched;
use tallyprof_profile::Clock;

/// The waits that a few looks found may not stand for time that went elsewhere, such as to a hypervisor. So they can
/// grow by their own length for each so many looks.
const LOOKS_TO_DOUBLE: f64 = 100.0;

impl Session {
    /// The thread's time so far.
    pub fn account(&self, tid: i32, thread: &Watched) -> Account {
        let mut account = Account {
            image: thread.image,
            pid: thread.pid,
            tid: Some(tid),
            name: thread.name.clone(),
            weights: thread.weights.clone(),
            moments: thread.moments.clone(),
            life: During { from: thread.started, to: now() },
            knows_queueing: thread.usage.turns.is_some(),
            probe_seconds: thread.probe_seconds,
        };
        for &(key, during) in &thread.deep.unfinished {
            account.add(key, 1, self.period, during);
        }

        let owed = thread.owed().max(0.0);
        let (unsampled, hidden) = if self.hides_kernel && thread.access.has_events {
            (owed.min(self.period), (owed - self.period).max(0.0))
        } else {
            (owed, 0.0)
        };
        let in_kernel = thread.hidden.last_found.unwrap_or(Key::unknown(State::Kernel));
        for (key, seconds) in [(Key::unknown(State::User), unsampled), (in_kernel, hidden)] {
            if seconds > 0.0 {
                account.add(key, 0, seconds, thread.when_owed(seconds));
            }
        }

        if self.options.clock == Clock::Wall {
            let rest = During { from: thread.wall.looked_at, to: account.life.to };
            let mut unblocked = thread.wall.unblocked_seconds;
            match thread.wall.waiting_at {
                Some(key) => account.add(key, 0, rest.seconds(), rest),
                None => unblocked += rest.seconds(),
            }
            fit_to_wall_clock(&mut account, unblocked);
        }
        account
    }
}

/// `unblocked` is the time of the looks that found the thread running or queued.
///
/// Looks only estimate that for a thread that often blocks, and the scheduler has measured it. So the difference goes
/// to the brief waits. What they cannot take, such as time that a hypervisor took, is spread over the rest.
fn fit_to_wall_clock(account: &mut Account, mut unblocked: f64) {
    let is_brief = |key: &Key| key.spell == Spell::Brief;
    let is_unblocked = |key: &Key| !key.is_blocked();
    let measured = account.weights.seconds(is_unblocked) + account.probe_seconds;
    let brief = account.weights.seconds(is_brief);
    if account.knows_queueing && brief > 0.0 {
        let looks: u64 =
            account.weights.0.iter().filter(|(key, _)| is_brief(key)).map(|(_, weight)| weight.count).sum();
        let corrected = (brief + unblocked - measured).clamp(0.0, brief * (1.0 + looks as f64 / LOOKS_TO_DOUBLE));
        account.weights.scale(is_brief, corrected / brief);
        unblocked += brief - corrected;
    }
    if measured > 0.0 {
        account.weights.scale(is_unblocked, unblocked / measured);
        account.probe_seconds *= unblocked / measured;
    } else if unblocked > 0.0 {
        account.weights.add(Key::unknown(State::User), 0, unblocked);
    }
}

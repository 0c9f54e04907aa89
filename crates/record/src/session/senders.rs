//! Tells the signals that are meant for the recorder from those that reach it only because it is in the program's group.

use crate::inbox;
use crate::process::{self, ProcStatus};
use crate::tracee::signal_bit;
use libc::c_int;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A process can be gone, and its id free, before we take a signal that it sent.
const REMEMBERED: Duration = Duration::from_secs(1);
/// A signal that reaches both the program and us within this time, from one sender, was sent to both.
const TOGETHER: Duration = Duration::from_millis(100);

struct Delivery {
    signal: c_int,
    sender: i32,
    at: Instant,
    /// We had the same signal waiting just then.
    reached_us_too: bool,
}

#[derive(Default)]
pub struct Senders {
    ended: VecDeque<(i32, Instant)>,
    /// The last of each signal that the program got from another process.
    deliveries: Vec<Delivery>,
}

impl Senders {
    pub fn process_ended(&mut self, pid: i32) {
        while self.ended.pop_front_if(|(_, at)| at.elapsed() > REMEMBERED).is_some() {}
        self.ended.push_back((pid, Instant::now()));
    }

    pub fn is_program(&self, pid: i32) -> bool {
        self.ended.iter().any(|&(ended, at)| ended == pid && at.elapsed() <= REMEMBERED) || process::is_descendant(pid)
    }

    pub fn delivered(&mut self, signal: c_int, sender: i32) {
        self.deliveries.retain(|earlier| earlier.signal != signal);
        self.deliveries.push(Delivery {
            signal,
            sender,
            at: Instant::now(),
            reached_us_too: inbox::is_pending(signal),
        });
    }

    /// Whether a signal that we took at `received` was sent to the whole group. The kernel gives such a one to the
    /// program first, so call this once the stops that were waiting then have been handled.
    pub fn was_to_group(&mut self, signal: c_int, sender: i32, received: Instant, root: i32) -> bool {
        let is_same =
            |it: &mut Delivery| (it.signal, it.sender) == (signal, sender) && (it.reached_us_too || it.at >= received);
        self.deliveries.extract_if(.., is_same).count() > 0
            || ProcStatus::of(root).signals("ShdPnd") & signal_bit(signal) != 0
    }

    /// Whether the program got it too, be that as one of its group or by itself.
    pub fn reached_program(&self, signal: c_int, sender: i32, received: Instant) -> bool {
        let is_together =
            |it: &Delivery| it.reached_us_too && it.at.elapsed() < REMEMBERED || it.at + TOGETHER >= received;
        self.deliveries.iter().any(|it| (it.signal, it.sender) == (signal, sender) && is_together(it))
    }
}

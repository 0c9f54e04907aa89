//! Puts the events of one address space in order, and sums its waits.
//!
//! How long a wait took follows from its own thread's events. Who held the lock takes those of all threads: the time that
//! they have waited for a lock is charged to the next release of it.

use crate::x86_64::Action;
use rustc_hash::FxHashMap;
use std::ops::Range;
use tallyprof_profile::WaitKind;
use tallyprof_walk::Path;

/// Threads are read in turns, so events are kept until this many wait, and then the earlier half is summed.
const MOST_QUEUED: usize = 1 << 18;
/// Further locks in variables, such as those of a huge array, are told apart only as those on the heap are.
const MOST_VARIABLES: usize = 4096;
/// The height of an [`Action::End`] at which the thread or the recording ended, and the wait did not.
pub const CUT_OFF: u64 = u64::MAX - 1;

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub action: Action,
    pub tid: i32,
    pub path: Path,
    pub address: u64,
    pub height: u64,
    /// They do not fall within a thread.
    pub ticks: u64,
    /// Before a wait's beginning, the time that it took to walk its stack.
    pub walk_ticks: u64,
}

/// Where a module's variables are in the process.
#[derive(Clone, Debug)]
pub struct Variables {
    pub range: Range<u64>,
    pub module: usize,
    pub bias: u64,
}

/// What makes locks one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Variable { module: usize, address: u64 },
    FirstWait(Path),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub waits: u64,
    pub unfinished: u64,
    pub ticks: u64,
    pub longest: u64,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub kind: WaitKind,
    pub identity: Identity,
    pub first_wait: Path,
    pub addresses: u64,
    pub waiters: FxHashMap<Path, Tally>,
    /// The ticks of waiting that each release ended.
    pub holders: FxHashMap<Path, u64>,
}

#[derive(Clone, Default)]
struct Lock {
    group: usize,
    waiting: u64,
    /// Their waiting up to `since` that no release has been charged with.
    uncharged: u64,
    since: u64,
    /// The last release that these waiters saw.
    released_by: Option<Path>,
    releases: u64,
    /// The thread that was last seen to release it, whose wake would be the same release again.
    releasing: Option<i32>,
}

impl Lock {
    fn advance(&mut self, now: u64) {
        self.uncharged = self.uncharged.saturating_add(self.waiting.saturating_mul(now.saturating_sub(self.since)));
        self.since = self.since.max(now);
    }

    fn charge(&mut self, groups: &mut [Group]) {
        let ticks = std::mem::take(&mut self.uncharged);
        if let Some(holder) = self.released_by {
            let charged = groups[self.group].holders.entry(holder).or_default();
            *charged = charged.saturating_add(ticks);
        }
    }
}

#[derive(Clone, Copy)]
struct Wait {
    address: u64,
    lock: usize,
    path: Path,
    height: u64,
    /// Up to `since`, without the waits within it.
    ticks: u64,
    since: u64,
    walk_ticks: u64,
    /// Those of its lock when it began.
    releases: u64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub variables: Vec<Variables>,
    queue: Vec<Event>,
    /// The waits of each thread that has some, outermost first. Only the last is running.
    open: FxHashMap<i32, Vec<Wait>>,
    locks: Vec<Lock>,
    lock_numbers: FxHashMap<(u64, WaitKind), usize>,
    /// The lock that a release at an address is for: its own address, or that of a futex on which a waiter sleeps.
    released_at: FxHashMap<u64, usize>,
    groups: Vec<Group>,
    group_numbers: FxHashMap<(Identity, WaitKind), usize>,
    variable_groups: usize,
}

impl Ledger {
    pub fn add(&mut self, event: Event) {
        self.queue.push(event);
        if self.queue.len() >= MOST_QUEUED {
            self.sum_first(MOST_QUEUED / 2);
        }
    }

    /// For when every thread has been read.
    pub fn sum_all(&mut self) {
        self.sum_first(self.queue.len());
    }

    fn sum_first(&mut self, count: usize) {
        let mut queue = std::mem::take(&mut self.queue);
        queue.sort_by_key(|event| event.ticks);
        queue.drain(..count).for_each(|event| self.apply(event));
        self.queue = queue;
    }

    /// Ends the waits that are still under way.
    pub fn finish(mut self, now: u64) -> Vec<Group> {
        self.sum_all();
        for (_, mut waits) in std::mem::take(&mut self.open) {
            self.end(&mut waits, CUT_OFF, now);
        }
        self.groups.retain(|group| !group.waiters.is_empty());
        self.groups
    }

    /// Forgets all that was waited up to now.
    pub fn restart(&mut self, now: u64) {
        self.sum_all();
        for group in &mut self.groups {
            (group.waiters, group.holders) = Default::default();
        }
        self.locks.iter_mut().for_each(|lock| (lock.uncharged, lock.since) = (0, now));
        self.open.values_mut().flatten().for_each(|wait| (wait.ticks, wait.walk_ticks, wait.since) = (0, 0, now));
    }

    fn apply(&mut self, event: Event) {
        let mut waits = self.open.remove(&event.tid).unwrap_or_default();
        match event.action {
            Action::Begin(kind) => self.begin(&mut waits, kind, event),
            Action::Sleep => self.released_at.extend(waits.last().map(|wait| (event.address, wait.lock))),
            Action::End => self.end(&mut waits, event.height, event.ticks),
            Action::Release | Action::Wake => self.release(event),
        }
        if !waits.is_empty() {
            self.open.insert(event.tid, waits);
        }
    }

    /// A wait within another takes its time from that one, as when a condition's waiter has to get its mutex back.
    fn begin(&mut self, waits: &mut Vec<Wait>, kind: WaitKind, event: Event) {
        let Event { path, address, height, ticks, walk_ticks, .. } = event;
        // One function has passed the wait on to another, or a system call has started again.
        if waits.last().is_some_and(|outer| outer.address == address && outer.height >= height) {
            return;
        }
        self.end(waits, height, ticks);
        if let Some(outer) = waits.last_mut() {
            self.suspend(outer, ticks - walk_ticks);
        }
        let lock = self.lock_at(address, kind, path);
        self.released_at.insert(address, lock);
        let releases = self.locks[lock].releases;
        let mut wait = Wait { address, lock, path, height, ticks: 0, since: ticks, walk_ticks, releases };
        self.resume(&mut wait, ticks);
        waits.push(wait);
    }

    fn end(&mut self, waits: &mut Vec<Wait>, height: u64, now: u64) {
        while let Some(mut wait) = waits.pop_if(|wait| wait.height <= height || height >= CUT_OFF) {
            self.suspend(&mut wait, now);
            // A walk can stop for the recorder. That was waiting only if the lock was still held after it.
            let lock = &mut self.locks[wait.lock];
            if lock.releases > wait.releases || height == CUT_OFF {
                wait.ticks = wait.ticks.saturating_add(wait.walk_ticks);
                lock.uncharged = lock.uncharged.saturating_add(wait.walk_ticks);
            }
            let tally = self.groups[self.locks[wait.lock].group].waiters.entry(wait.path).or_default();
            tally.waits += 1;
            tally.unfinished += u64::from(height == CUT_OFF);
            tally.ticks = tally.ticks.saturating_add(wait.ticks);
            tally.longest = tally.longest.max(wait.ticks);
            if let Some(outer) = waits.last_mut() {
                self.resume(outer, now);
            }
            if height == CUT_OFF {
                // Whoever holds it now never let go.
                self.locks[wait.lock].released_by = None;
            }
            let lock = &mut self.locks[wait.lock];
            if lock.waiting == 0 {
                lock.charge(&mut self.groups);
                lock.released_by = None;
            }
        }
    }

    fn resume(&mut self, wait: &mut Wait, now: u64) {
        wait.since = now;
        self.locks[wait.lock].advance(now);
        self.locks[wait.lock].waiting += 1;
    }

    fn suspend(&mut self, wait: &mut Wait, now: u64) {
        wait.ticks = wait.ticks.saturating_add(now.saturating_sub(wait.since));
        self.locks[wait.lock].advance(now);
        self.locks[wait.lock].waiting -= 1;
    }

    fn release(&mut self, event: Event) {
        let lock = self.released_at.get(&event.address).map(|&lock| &mut self.locks[lock]);
        if let Some(lock) = lock.filter(|lock| lock.waiting > 0) {
            lock.advance(event.ticks);
            let releasing =
                std::mem::replace(&mut lock.releasing, (event.action == Action::Release).then_some(event.tid));
            if event.action == Action::Release || releasing != Some(event.tid) {
                lock.released_by = Some(event.path);
            }
            lock.releases += 1;
            lock.charge(&mut self.groups);
        }
    }

    fn lock_at(&mut self, address: u64, kind: WaitKind, path: Path) -> usize {
        if let Some(&number) = self.lock_numbers.get(&(address, kind)) {
            return number;
        }
        let identity = match self.variables.iter().find(|variables| variables.range.contains(&address)) {
            Some(&Variables { module, bias, .. }) if self.variable_groups < MOST_VARIABLES => {
                self.variable_groups += 1;
                Identity::Variable { module, address: address.wrapping_sub(bias) }
            }
            _ => Identity::FirstWait(path),
        };
        let group = *self.group_numbers.entry((identity, kind)).or_insert_with(|| {
            let (waiters, holders) = Default::default();
            self.groups.push(Group { kind, identity, first_wait: path, addresses: 0, waiters, holders });
            self.groups.len() - 1
        });
        self.groups[group].addresses += 1;
        self.locks.push(Lock { group, ..Lock::default() });
        self.lock_numbers.insert((address, kind), self.locks.len() - 1);
        self.locks.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use WaitKind::{Condition, Mutex, ReadWrite};
    use tallyprof_testkit::{Rng, fuzz};

    const LOCK: u64 = 0x1000;

    /// Each event is its thread, which is also its path, the action, the address, the height and the time.
    fn sums(events: &[(u32, Action, u64, u64, u64)], end: u64) -> Vec<Group> {
        let mut ledger = Ledger::default();
        for &(thread, action, address, height, ticks) in events {
            ledger.add(Event { action, tid: thread as i32, path: Path(thread), address, height, ticks, walk_ticks: 0 });
        }
        ledger.finish(end)
    }

    fn holders(group: &Group) -> Vec<(u32, u64)> {
        let mut holders: Vec<_> = group.holders.iter().map(|(path, &ticks)| (path.0, ticks)).collect();
        holders.sort_unstable();
        holders
    }

    #[test]
    fn waiting_is_charged_to_the_release_that_follows_it_in_whatever_order_threads_are_read() {
        let groups = sums(
            &[
                (3, Action::Begin(Mutex), LOCK, 8, 40),
                (3, Action::End, 0, 8, 305),
                (2, Action::Begin(Mutex), LOCK, 8, 10),
                (2, Action::End, 0, 8, 100),
                (2, Action::Release, LOCK, 8, 300),
                (1, Action::Release, LOCK, 8, 100),
            ],
            999,
        );
        assert_eq!(groups[0].waiters[&Path(3)], Tally { waits: 1, unfinished: 0, ticks: 265, longest: 265 });
        assert_eq!(holders(&groups[0]), [(1, 90 + 60), (2, 205)]);
    }

    #[test]
    fn the_walk_counts_only_where_the_lock_was_held_all_the_while() {
        for (middle, expected) in [(Action::Release, 1010), (Action::Sleep, 10)] {
            let mut ledger = Ledger::default();
            for (action, tid, ticks) in [(Action::Begin(Mutex), 1, 1000), (middle, 2, 1005), (Action::End, 1, 1010)] {
                ledger.add(Event { action, tid, path: Path(1), address: LOCK, height: 8, ticks, walk_ticks: 1000 });
            }
            assert_eq!(ledger.finish(2000)[0].waiters[&Path(1)].ticks, expected);
        }
    }

    #[test]
    fn getting_the_mutex_back_is_no_part_of_waiting_for_a_condition() {
        let groups = sums(
            &[
                (1, Action::Begin(Condition), 0x2000, 80, 0),
                (1, Action::Begin(Mutex), LOCK, 40, 100),
                (1, Action::End, 0, 40, 130),
                (1, Action::End, 0, 80, 131),
            ],
            999,
        );
        let ticks: Vec<_> = groups.iter().map(|group| (group.kind, group.waiters[&Path(1)].ticks)).collect();
        assert_eq!(ticks, [(Condition, 101), (Mutex, 30)]);
    }

    #[test]
    fn a_wake_finds_the_lock_by_the_futex_and_a_wait_that_never_ends_has_no_holder() {
        let groups = sums(
            &[
                (1, Action::Begin(ReadWrite), LOCK, 8, 0),
                (1, Action::Sleep, LOCK + 12, 0, 1),
                (2, Action::Wake, LOCK + 12, 8, 50),
            ],
            500,
        );
        assert_eq!(groups[0].waiters[&Path(1)], Tally { waits: 1, unfinished: 1, ticks: 500, longest: 500 });
        assert_eq!(holders(&groups[0]), [(2, 50)]);
    }

    #[test]
    fn fuzz_no_thread_waits_longer_than_it_ran_and_no_holder_gets_more_than_was_waited() {
        fuzz(200, |rng| {
            let actions = [Action::Begin(Mutex), Action::Begin(Condition), Action::Sleep, Action::End, Action::Release];
            let event = |ticks| {
                let height = [8, 16, 24, u64::MAX][rng.random_range(0..4)];
                (rng.random_range(1..4), actions[rng.random_range(0..5)], rng.random_range(0..3), height, ticks)
            };
            let groups = sums(&Vec::from_iter((0..100).map(event)), 100);
            for thread in 1..4 {
                let tallies = groups.iter().filter_map(|group| group.waiters.get(&Path(thread)));
                assert!(tallies.map(|tally| tally.ticks).sum::<u64>() <= 100);
            }
            for group in groups {
                assert!(group.holders.values().sum::<u64>() <= group.waiters.values().map(|it| it.ticks).sum());
            }
        });
    }
}

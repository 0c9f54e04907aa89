//! Learns how far an instruction's address moves with each of the loops around it.
//!
//! It looks only at the first two executions in a run of the innermost loop, and at ever fewer of those runs.

use crate::reuse::SiteId;
use crate::reuse::scopes::{Open, Scopes};

const LEVELS: usize = 4;
const LOOKS_BETWEEN_RESTS: u32 = 3;

/// Finds the value that most votes were for.
#[derive(Clone, Copy, Default)]
struct Ballot {
    leader: i64,
    lead: u32,
    votes: u32,
}

impl Ballot {
    fn vote(&mut self, value: Option<i64>) {
        self.votes += 1;
        match value {
            Some(value) if self.lead == 0 || value == self.leader => (self.leader, self.lead) = (value, self.lead + 1),
            _ => self.lead = self.lead.saturating_sub(1),
        }
    }

    fn winner(self) -> Option<i64> {
        (self.lead > 0 && self.lead * 4 > self.votes).then_some(self.leader)
    }
}

#[derive(Clone, Debug, Default)]
pub struct SiteWalk {
    pub executions: u64,
    /// Loops from the innermost outwards, each with its stride.
    pub strides: Vec<(SiteId, Option<i64>)>,
}

#[derive(Default)]
pub struct Learner {
    born: u64,
    looks: u32,
    loops: [SiteId; LEVELS],
    ballots: [Ballot; LEVELS],
    /// The address at the previous look.
    address: u64,
    /// That at the start of an earlier run of the innermost loop, and where the loops were.
    anchor: Option<(u64, [Open; LEVELS])>,
}

/// What is kept for each site that a thread's accesses come from.
#[derive(Default)]
pub struct Watch {
    executions: u64,
    last_time: u64,
    /// It rests until this time.
    wakes: u64,
    wants_next: bool,
    learner: Option<Box<Learner>>,
}

impl Watch {
    /// Every access since `unbroken_since` has been seen.
    #[inline(always)]
    pub fn see(&mut self, address: u64, time: u64, scopes: &Scopes, unbroken_since: u64) {
        if self.wants_next | ((self.last_time < scopes.loop_start.max(unbroken_since)) & (time >= self.wakes)) {
            self.look(address, time, scopes, unbroken_since);
        }
        self.executions += 1;
        self.last_time = time;
    }

    #[cold]
    fn look(&mut self, address: u64, time: u64, scopes: &Scopes, unbroken_since: u64) {
        let mut now = [Open::default(); LEVELS];
        now.iter_mut().zip(scopes.loops()).for_each(|(place, open)| *place = *open);
        let wanted_this = std::mem::take(&mut self.wants_next);
        if now[0].site == SiteId::NONE {
            return;
        }
        let fresh = || Box::new(Learner { born: time, loops: now.map(|open| open.site), ..Learner::default() });
        let learner = self.learner.get_or_insert_with(fresh);
        let is_own_loop = learner.loops[0] == now[0].site;
        if self.last_time >= now[0].start.max(unbroken_since) {
            if wanted_this && is_own_loop {
                learner.ballots[0].vote(Some(address.wrapping_sub(learner.address) as i64));
            }
            return;
        }
        if time < self.wakes {
            return;
        }
        if is_own_loop {
            // A loop without reported iterations seems to start wherever a burst finds it.
            if now[0].start > unbroken_since {
                learner.compare_starts(address, now);
            }
            (learner.address, self.wants_next) = (address, true);
        }
        learner.looks += 1;
        if learner.looks.is_multiple_of(LOOKS_BETWEEN_RESTS) {
            self.wakes = time.saturating_add((time - learner.born) / 2);
        }
    }

    pub fn walk(&self) -> Option<SiteWalk> {
        let learner = self.learner.as_ref().filter(|learner| learner.ballots[0].votes > 0)?;
        let strides = learner.loops.into_iter().zip(learner.ballots.map(Ballot::winner));
        let strides = strides.take_while(|&(site, _)| site != SiteId::NONE).collect();
        Some(SiteWalk { executions: self.executions, strides })
    }
}

impl Learner {
    /// The outermost loop that has moved on gets what the known strides of those within it do not explain.
    fn compare_starts(&mut self, address: u64, now: [Open; LEVELS]) {
        let Some((earlier, then)) = self.anchor.replace((address, now)) else { return };
        let mut unexplained = address.wrapping_sub(earlier) as i64;
        for level in 1..LEVELS {
            let (now, then) = (&now[level], &then[level]);
            if now.site == SiteId::NONE || (now.site, then.site) != (self.loops[level], self.loops[level]) {
                return;
            }
            let iterations = i64::from(now.iterations) - i64::from(then.iterations);
            if now.start == then.start {
                if iterations > 0 {
                    self.ballots[level].vote((unexplained % iterations == 0).then(|| unexplained / iterations));
                }
                return;
            }
            let Some(stride) = self.ballots[level].winner().or((iterations == 0).then_some(0)) else { return };
            unexplained = unexplained.wrapping_sub(stride.wrapping_mul(iterations));
        }
    }
}

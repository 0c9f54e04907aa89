//! The calls and loops that a thread is in, and when each began.
//!
//! Each also remembers the calls and loops that it has finished, in this iteration if it is a loop. None of those can
//! run twice without a loop around it, so they are few, and the time of a use is enough to say which of them held it.

use crate::reuse::{Between, Kind, SiteId, Sites};

/// Reached only by endless recursion, or by a program that switches between stacks.
const DEEPEST: usize = 1 << 20;
/// Reached where the loop around them is in code without probes.
const MOST_FINISHED: usize = 1024;
/// As many bytes of arguments may be pushed between one call and the next.
const PUSHED_ARGUMENTS: u32 = 256;

#[derive(Clone, Copy, Default)]
pub struct Open {
    pub site: SiteId,
    /// The earliest time of an access in it.
    pub start: u64,
    pub iterations: u32,
    /// `u64::MAX` for a loop whose iterations are not reported.
    iteration_start: u64,
    first_finished: u32,
    /// The site itself if it is a loop, and otherwise none.
    within: SiteId,
    /// Indexes into the open scopes, where 0 is the thread itself.
    innermost_loop: u32,
    frame: Frame,
}

/// The innermost call.
#[derive(Clone, Copy, Default)]
struct Frame {
    exists: bool,
    /// The stack pointer before it.
    stack: u32,
    /// The function that made it, unless that may be what it calls.
    caller: u32,
}

impl Frame {
    #[inline(always)]
    fn has_returned(self, stack: u32, function: u32) -> bool {
        let depth = self.stack.wrapping_sub(stack);
        self.exists & ((depth as i32 <= 0) | ((function == self.caller) & (depth < PUSHED_ARGUMENTS)))
    }
}

#[derive(Clone, Copy)]
struct Finished {
    site: SiteId,
    start: u64,
    end: u64,
}

pub struct Scopes {
    /// Never empty.
    open: Vec<Open>,
    finished: Vec<Finished>,
    /// Copied from the innermost scope.
    within: SiteId,
    frame: Frame,
    /// When the innermost loop began; 0 outside any.
    pub loop_start: u64,
}

impl Scopes {
    pub fn new() -> Self {
        let (within, frame) = Default::default();
        Self { open: vec![Open::default()], finished: Vec::new(), within, frame, loop_start: 0 }
    }

    #[inline(always)]
    fn top(&self) -> &Open {
        &self.open[self.open.len() - 1]
    }

    #[inline(always)]
    fn note_top(&mut self) {
        let top = self.top();
        (self.within, self.frame, self.loop_start) =
            (top.within, top.frame, self.open[top.innermost_loop as usize].start);
    }

    /// `next` is the earliest time that the next access can have.
    #[inline(always)]
    pub fn arrive(&mut self, sites: &Sites, site: SiteId, stack: u32, next: u64) {
        let site = &sites[site];
        if (site.within != self.within) | self.frame.has_returned(stack, site.function) {
            self.move_to(sites, site.within, site.function, stack, next);
        }
    }

    #[inline(never)]
    fn move_to(&mut self, sites: &Sites, within: SiteId, function: u32, stack: u32, next: u64) {
        while self.top().frame.has_returned(stack, function) {
            self.close(next);
        }
        if self.top().within != within {
            self.enter_loop(sites, within, next);
        }
        self.note_top();
    }

    fn enter_loop(&mut self, sites: &Sites, wanted: SiteId, next: u64) {
        let depth = sites.depth(wanted);
        while self.top().within != wanted && sites.depth(self.top().within) >= depth {
            self.close(next);
        }
        if self.top().within == wanted {
            return;
        }
        self.enter_loop(sites, sites.parent(wanted), next);
        let is_seamless = matches!(sites[wanted].kind, Kind::Loop { is_seamless: true, .. });
        self.open.push(Open {
            site: wanted,
            start: next,
            iterations: 0,
            iteration_start: if is_seamless { u64::MAX } else { next },
            first_finished: self.finished.len() as u32,
            within: wanted,
            innermost_loop: self.open.len() as u32,
            frame: self.top().frame,
        });
    }

    #[inline(always)]
    fn close(&mut self, next: u64) {
        let Some(Open { site, start, first_finished, .. }) = self.open.pop() else { return };
        self.finished.truncate(first_finished as usize);
        if start < next {
            let siblings = self.top().first_finished as usize;
            if self.finished.len() - siblings >= MOST_FINISHED {
                self.finished.drain(siblings..siblings + MOST_FINISHED / 2);
            }
            self.finished.push(Finished { site, start, end: next });
        }
    }

    /// The thread has arrived at the header of its innermost loop, so many times.
    #[inline(always)]
    pub fn iterate(&mut self, times: u32, next: u64) {
        if let Some(top) = self.open.last_mut() {
            (top.iteration_start, top.iterations) = (next, top.iterations.wrapping_add(times));
            self.finished.truncate(top.first_finished as usize);
        }
    }

    #[inline(always)]
    pub fn call(&mut self, sites: &Sites, site: SiteId, stack: u32, next: u64) {
        if self.open.len() >= DEEPEST {
            *self = Self::new();
        }
        let call = &sites[site];
        let may_recur = matches!(call.kind, Kind::Call { callee, .. } if callee == 0 || callee == call.function);
        self.frame = Frame { exists: true, stack, caller: if may_recur { 0 } else { call.function } };
        self.within = SiteId::NONE;
        self.open.push(Open {
            site,
            start: next,
            first_finished: self.finished.len() as u32,
            innermost_loop: self.top().innermost_loop,
            frame: self.frame,
            ..Open::default()
        });
    }

    /// What lies between the access that `used` made at `time`, and the one that `reuse` makes now.
    #[inline(always)]
    pub fn between(&self, used: SiteId, time: u64, reuse: SiteId) -> Between {
        let index = self.open.partition_point(|scope| scope.start <= time) - 1;
        let (common, below) = (&self.open[index], self.open.get(index + 1));
        let second = below.map_or(reuse, |below| below.site);
        if time < common.iteration_start {
            let innermost = self.top().innermost_loop as usize;
            let inner = if innermost > index { self.open[innermost].site } else { SiteId::NONE };
            return Between::Iterations { outer: common.site, step: second, inner };
        }
        let end = below.map_or(self.finished.len(), |below| below.first_finished as usize);
        let finished = &self.finished[common.first_finished as usize..end];
        let first = finished[..finished.partition_point(|step| step.start <= time)].last();
        Between::Sequence { first: first.filter(|step| time < step.end).map_or(used, |step| step.site), second }
    }

    /// From the innermost outwards, through calls.
    pub fn loops(&self) -> impl Iterator<Item = &Open> {
        let outwards = |&index: &usize| Some(self.open[index.checked_sub(1)?].innermost_loop as usize);
        let indexes = std::iter::successors(Some(self.top().innermost_loop as usize), outwards);
        indexes.take_while(|&index| index > 0).map(|index| &self.open[index])
    }
}

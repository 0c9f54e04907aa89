//! Whether threads ran, were queued or were blocked, and which of them only idled.

use crate::system::Charges;
use crate::walk::frame_of;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::{AddAssign, Index, IndexMut};
use tallyprof_profile::{
    Clock, FunctionId, Interval, Note, Percent, ProcessId, Profile, Sample, StackId, ThreadId, ThreadState,
};

/// An idle thread runs for less than this share of its life,
const IDLE_SHARE: f64 = 0.01;
/// and less than this share of what the busiest thread of its process runs.
const SHARE_OF_BUSIEST: f64 = 0.05;
/// Other threads of its process, which do not idle, are there for this share of its life.
const ACCOMPANIED_SHARE: f64 = 0.9;
const NAMES_LISTED: usize = 5;
const NOTABLE_SPINNING: f64 = 0.02;

/// A weight for each state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct States([f64; ThreadState::ALL.len()]);

impl Index<ThreadState> for States {
    type Output = f64;

    fn index(&self, state: ThreadState) -> &f64 {
        &self.0[state as usize]
    }
}

impl IndexMut<ThreadState> for States {
    fn index_mut(&mut self, state: ThreadState) -> &mut f64 {
        &mut self.0[state as usize]
    }
}

impl AddAssign for States {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl From<&Sample> for States {
    fn from(sample: &Sample) -> Self {
        let mut states = Self::default();
        states[sample.state.unwrap_or(ThreadState::Running)] = sample.weight;
        states
    }
}

impl States {
    pub fn of(profile: &Profile) -> Self {
        let mut states = Self::default();
        profile.samples().iter().for_each(|sample| states += sample.into());
        states
    }

    pub fn whole(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn on_processor(&self) -> f64 {
        self[ThreadState::Running] + self[ThreadState::Spinning]
    }

    /// `None` where there is no weight.
    pub fn largest(&self) -> Option<ThreadState> {
        ThreadState::ALL
            .into_iter()
            .rev()
            .filter(|&state| self[state] > 0.0)
            .max_by(|&a, &b| self[a].total_cmp(&self[b]))
    }
}

/// The states whose time the profile has measured.
pub fn known_states(profile: &Profile) -> &'static [ThreadState] {
    let has_own_samples = profile.metric().is_some_and(|metric| !metric.unit.is_of_heap())
        && profile.runs.iter().all(|run| run.slice_nanoseconds.is_some() && run.sampler.is_some());
    match profile.clock() {
        Some(Clock::Wall) if has_own_samples && profile.samples().iter().all(|sample| sample.state.is_some()) => {
            &ThreadState::ALL
        }
        Some(Clock::Cpu) if has_own_samples => &[ThreadState::Running, ThreadState::Spinning],
        _ => &[],
    }
}

pub fn by_thread(profile: &Profile) -> FxHashMap<ThreadId, States> {
    let mut threads: FxHashMap<ThreadId, States> = FxHashMap::default();
    profile.samples().iter().for_each(|sample| *threads.entry(sample.thread).or_default() += sample.into());
    threads
}

/// By the innermost function, whose self time it is.
pub fn by_function(profile: &Profile) -> FxHashMap<FunctionId, States> {
    by_stack(profile, |sample| sample.stack)
}

/// The same, but time in the kernel goes to the user's function that asked for it.
pub fn by_charged_function(profile: &Profile) -> FxHashMap<FunctionId, States> {
    let charges = Charges::new(profile);
    by_stack(profile, |sample| charges.stack_of(sample))
}

fn by_stack(profile: &Profile, stack_of: impl Fn(&Sample) -> StackId) -> FxHashMap<FunctionId, States> {
    let mut functions: FxHashMap<FunctionId, States> = FxHashMap::default();
    for sample in profile.samples() {
        *functions.entry(frame_of(profile, stack_of(sample)).function).or_default() += sample.into();
    }
    functions
}

/// The threads that hardly ran while others of their process did, such as a server's spare workers.
///
/// A thread that waits while it is alone is not among them: then the whole process waits for what it waits for.
pub fn idle_threads(profile: &Profile) -> FxHashSet<ThreadId> {
    if !known_states(profile).contains(&ThreadState::Blocked) {
        return FxHashSet::default();
    }
    let states = by_thread(profile);
    let mut busiest: FxHashMap<ProcessId, f64> = FxHashMap::default();
    for (&thread, states) in &states {
        let most = busiest.entry(profile[thread].process).or_default();
        *most = most.max(states.on_processor());
    }
    let hardly_runs = |thread: ThreadId| {
        let (states, busiest) = (states[&thread], busiest[&profile[thread].process]);
        states.on_processor() < (IDLE_SHARE * states.whole()).min(SHARE_OF_BUSIEST * busiest)
    };
    let lives = lives(profile);
    let mut company: FxHashMap<ProcessId, Vec<Interval>> = FxHashMap::default();
    for (&thread, &life) in lives.iter().filter(|(thread, _)| !hardly_runs(**thread)) {
        company.entry(profile[thread].process).or_default().push(life);
    }
    company.values_mut().for_each(unite);
    let is_accompanied = |thread: ThreadId, life: Interval| {
        let others = company.get(&profile[thread].process).into_iter().flatten();
        others.filter_map(|other| other.overlap(life)).map(Interval::seconds).sum::<f64>()
            >= ACCOMPANIED_SHARE * life.seconds()
    };
    let idle = lives.iter().filter(|&(&thread, &life)| hardly_runs(thread) && is_accompanied(thread, life));
    idle.map(|(&thread, _)| thread).collect()
}

/// From each thread's first sample to its last.
pub fn lives(profile: &Profile) -> FxHashMap<ThreadId, Interval> {
    let mut lives: FxHashMap<ThreadId, Interval> = FxHashMap::default();
    for sample in profile.samples() {
        let Some(span) = profile.span_of(sample) else { continue };
        let life = lives.entry(sample.thread).or_insert(span);
        *life = Interval { from: life.from.min(span.from), to: life.to.max(span.to) };
    }
    lives
}

/// Leaves intervals that do not overlap.
fn unite(intervals: &mut Vec<Interval>) {
    intervals.sort_by(|a, b| a.from.total_cmp(&b.from));
    intervals.dedup_by(|next, kept| {
        let touches = next.from <= kept.to;
        if touches {
            kept.to = kept.to.max(next.to);
        }
        touches
    });
}

/// Drops the samples of [`idle_threads`], and says so. Counts stay, as they are of whole processes.
pub fn leave_out_idle_threads(profile: &mut Profile) {
    let idle = idle_threads(profile);
    if idle.is_empty() {
        return;
    }
    let before = States::of(profile).whole();
    profile.metrics.iter_mut().for_each(|metric| metric.samples.retain(|sample| !idle.contains(&sample.thread)));
    let share = Percent::of(1.0 - States::of(profile).whole() / before);
    let mut names: Vec<String> = idle.iter().map(|&thread| profile[thread].name.clone()).collect();
    names.sort();
    names.dedup();
    let has_more_names = names.len() > NAMES_LISTED;
    names.truncate(NAMES_LISTED);
    profile.notes.push(Note::IdleThreads { threads: idle.len() as u64, names, has_more_names, share });
}

/// Time that looks like work, and is none.
pub fn note_on_spinning(profile: &Profile) -> Option<Note> {
    let states = States::of(profile);
    let share = states[ThreadState::Spinning] / states.whole();
    (share >= NOTABLE_SPINNING).then(|| Note::Spinning { share: Percent::of(share) })
}

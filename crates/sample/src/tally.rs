//! Adding up samples. Memory follows the distinct stacks and a bounded number of moments, not the length of the run.

use crate::moments::{Axis, During, Moments, Slices};
use crate::unwind::{Ending, Frame, Stack, Unwinder};
use crate::{Image, ImageId, KernelStacks, Node, Place, Sample, Samples, Thread};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_profile::{Clock, Note, Percent, Sampler, ThreadState, TimeDoubt};

/// Beyond this many ended threads, only the busy ones keep a row of their own.
const MAX_THREADS: usize = 256;
const MAX_BUSY_THREADS: usize = 2048;
const BUSY_SECONDS: f64 = 0.1;
const FEW_SAMPLES: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    User,
    /// In the program, just after a probe. A timer interrupts the instruction after the one that was slow.
    AfterProbe,
    Kernel,
    Waiting,
}

/// What kind of stay on a stack it was, on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Spell {
    Plain,
    /// For a processor, after it was last seen there.
    Queued,
    /// A wait that began since the look before, so that its length is an estimate.
    Brief,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// `None` for time that no sample located.
    pub node: Option<u32>,
    /// A node of the kernel's own tree.
    pub kernel: Option<u32>,
    pub state: State,
    pub spell: Spell,
    pub cut: bool,
}

impl Key {
    pub fn unknown(state: State) -> Self {
        Self { node: None, kernel: None, state, spell: Spell::Plain, cut: false }
    }

    pub fn is_blocked(&self) -> bool {
        self.state == State::Waiting && self.spell != Spell::Queued
    }
}

#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub count: u64,
    pub seconds: f64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.seconds += other.seconds;
    }
}

#[derive(Clone, Default)]
pub struct Weights(pub FxHashMap<Key, Weight>);

impl Weights {
    pub fn add(&mut self, key: Key, count: u64, seconds: f64) {
        let weight = self.0.entry(key).or_default();
        weight.count += if key.node.is_some() { count } else { 0 };
        weight.seconds += seconds;
    }

    pub fn seconds(&self, is_wanted: impl Fn(&Key) -> bool) -> f64 {
        self.0.iter().filter(|(key, _)| is_wanted(key)).map(|(_, weight)| weight.seconds).sum()
    }

    pub fn scale(&mut self, is_wanted: impl Fn(&Key) -> bool, factor: f64) {
        self.0.iter_mut().filter(|(key, _)| is_wanted(key)).for_each(|(_, weight)| weight.seconds *= factor);
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(|weight| weight.count).sum()
    }
}

/// Every distinct stack once.
#[derive(Default)]
pub struct Tree {
    places: Vec<(ImageId, Frame)>,
    place_numbers: FxHashMap<(ImageId, Frame), u32>,
    nodes: Vec<Node>,
    node_numbers: FxHashMap<Node, u32>,
}

impl Tree {
    /// `None` for time that the profiler certainly took. A fault or a system call stops at the instruction that
    /// caused it, but a timer stops after the instruction that was slow.
    pub fn running_key(&mut self, image: ImageId, stack: &Stack, in_kernel: bool) -> Option<Key> {
        let is_adrift = stack.ending != Ending::Whole && stack.frames.len() == 1;
        let state = match (in_kernel, stack.follows_probe) {
            _ if stack.is_in_runtime() => return None,
            _ if stack.in_probe && (in_kernel || stack.follows_probe || is_adrift) => return None,
            (true, _) => State::Kernel,
            (false, true) => State::AfterProbe,
            (false, false) => State::User,
        };
        Some(self.key(image, stack, state))
    }

    pub fn key(&mut self, image: ImageId, stack: &Stack, state: State) -> Key {
        if stack.is_unlocated() {
            return Key::unknown(if state == State::AfterProbe { State::User } else { state });
        }
        let node = stack.frames.iter().rev().fold(None, |caller, &frame| {
            // A place in a file is the same in every process.
            let place = (if frame.module.is_some() { ImageId(0) } else { image }, frame);
            let place = number(&mut self.places, &mut self.place_numbers, place);
            Some(number(&mut self.nodes, &mut self.node_numbers, Node { caller, place }))
        });
        Key { node, cut: stack.ending != Ending::Whole, ..Key::unknown(state) }
    }
}

pub fn number<T: Copy + Eq + std::hash::Hash>(items: &mut Vec<T>, numbers: &mut FxHashMap<T, u32>, item: T) -> u32 {
    *numbers.entry(item).or_insert_with(|| {
        items.push(item);
        items.len() as u32 - 1
    })
}

/// All the time of one thread.
#[derive(Clone)]
pub struct Account {
    pub image: ImageId,
    pub pid: i32,
    pub tid: Option<i32>,
    pub name: String,
    pub weights: Weights,
    pub moments: Moments,
    pub life: During,
    /// Whether the kernel tells how long the thread was queued for a processor.
    pub knows_queueing: bool,
    pub probe_seconds: f64,
}

impl Account {
    pub fn add(&mut self, key: Key, count: u64, seconds: f64, during: During) {
        self.weights.add(key, count, seconds);
        self.moments.add(key, Weight { count, seconds }, during);
    }

    /// `unknown` is the node for time that no sample located, if that is shown.
    fn into_thread(self, how: &Method, unknown: Option<u32>) -> Option<Thread> {
        let sample = |(key, Weight { count, seconds }, (slice, more_slices)): (Key, Weight, Slices)| {
            let node = key.node.or(unknown).filter(|_| seconds > 0.0 || count > 0)?;
            let state = match key.spell {
                _ if key.is_blocked() => Some(ThreadState::Blocked),
                Spell::Queued => Some(ThreadState::Runnable),
                _ => (how.clock == Clock::Wall && self.knows_queueing).then_some(ThreadState::Running),
            };
            let (in_kernel, cut, kernel_node) = (key.state != State::User, key.cut, key.kernel);
            Some(Sample { node, count, seconds, in_kernel, cut, kernel_node, state, slice, more_slices })
        };
        let pieces = self.moments.spread(&self.weights, &how.axis, self.life);
        let samples: Vec<Sample> = pieces.into_iter().filter_map(sample).collect();
        let Self { image, pid, tid, name, .. } = self;
        (!samples.is_empty()).then_some(Thread { image, pid, tid, name, samples })
    }
}

/// The accounts of threads that have ended.
#[derive(Clone, Default)]
pub struct Ledger {
    own: Vec<Account>,
    shared: BTreeMap<ImageId, Account>,
}

impl Ledger {
    pub fn add(&mut self, account: Account) {
        if account.weights.0.is_empty() {
            return;
        }
        let is_busy = account.weights.seconds(|_| true) >= BUSY_SECONDS;
        let has_room = self.own.len() < if is_busy { MAX_BUSY_THREADS } else { MAX_THREADS };
        if account.tid == Some(account.pid) || has_room && account.weights.count() > 0 {
            return self.own.push(account);
        }
        let Some(shared) = self.shared.get_mut(&account.image) else {
            self.shared.insert(account.image, Account { tid: None, name: "short threads".into(), ..account });
            return;
        };
        account.weights.0.iter().for_each(|(&key, weight)| shared.weights.add(key, weight.count, weight.seconds));
        shared.moments.append(account.moments);
        shared.life = During { from: shared.life.from.min(account.life.from), to: account.life.to };
    }

    pub fn moments(&mut self) -> impl Iterator<Item = &mut Moments> {
        self.own.iter_mut().chain(self.shared.values_mut()).map(|account| &mut account.moments)
    }

    pub fn into_samples(self, tree: &Tree, unwinder: &Unwinder, images: Vec<Image>, how: &Method) -> Samples {
        let mut accounts: Vec<Account> = self.own.into_iter().chain(self.shared.into_values()).collect();
        let mut places: Vec<Place> = tree.places.iter().map(|&(image, frame)| unwinder.place(image, frame)).collect();
        let seconds_after_probes = fold_after_probes(&mut accounts, tree);
        let seconds = |is_wanted: &dyn Fn(&Key) -> bool| -> f64 {
            accounts.iter().map(|account| account.weights.seconds(is_wanted)).sum()
        };
        let total = seconds(&|_| true);
        let unlocated = seconds(&|key| key.node.is_none());
        // Every thread ends part of the way through a period, which is not worth a row.
        let shows_unlocated = unlocated > (3.0 * how.period).max(0.01 * total);
        let shares = Shares {
            count: accounts.iter().map(|account| account.weights.count()).sum(),
            cut: seconds(&|key| key.cut) / total,
            located_kernel: seconds(&|key| key.node.is_some() && key.state == State::Kernel) / total,
            unlocated: if shows_unlocated { unlocated / total } else { 0.0 },
        };

        let mut nodes = tree.nodes.clone();
        let unknown = shows_unlocated.then(|| {
            places.push(Place::Unknown);
            nodes.push(Node { caller: None, place: places.len() as u32 - 1 });
            nodes.len() as u32 - 1
        });
        let threads = accounts.into_iter().filter_map(|account| account.into_thread(how, unknown));
        let (threads, notes) = (threads.collect(), notes(&shares, how));
        Samples {
            sampler: how.sampler,
            frequency: how.frequency,
            images,
            threads,
            places,
            nodes,
            kernel: KernelStacks::default(),
            slice_nanoseconds: how.axis.slice_nanoseconds,
            seconds_after_probes,
            notes,
        }
    }
}

/// Leaves no sample in [`State::AfterProbe`], and returns the time that was, by place.
fn fold_after_probes(accounts: &mut [Account], tree: &Tree) -> Vec<f64> {
    let mut seconds = vec![0.0; tree.places.len()];
    for Account { weights, .. } in accounts {
        let after_probes: Vec<_> = weights.0.extract_if(|key, _| key.state == State::AfterProbe).collect();
        for (key, weight) in after_probes {
            key.node.iter().for_each(|&node| seconds[tree.nodes[node as usize].place as usize] += weight.seconds);
            weights.add(Key { state: State::User, ..key }, weight.count, weight.seconds);
        }
    }
    seconds
}

/// How the samples were taken.
pub struct Method {
    pub sampler: Sampler,
    /// In seconds.
    pub period: f64,
    pub frequency: f64,
    /// The kernel allows fewer samples than were asked for, or has withheld some.
    pub is_throttled: bool,
    pub hides_kernel: bool,
    pub lost: u64,
    pub clock: Clock,
    pub axis: Axis,
}

/// Parts of the total time; NaN where there is none, which passes no threshold.
struct Shares {
    count: u64,
    cut: f64,
    located_kernel: f64,
    unlocated: f64,
}

fn notes(shares: &Shares, how: &Method) -> Vec<Note> {
    let mut notes = Vec::new();
    let of_time = |doubt, share| Note::ShareOfTime { doubt, share: Percent::of(share) };
    if shares.count < FEW_SAMPLES {
        notes.push(Note::FewSamples { samples: shares.count });
    }
    if how.is_throttled {
        notes.push(Note::Throttled);
    }
    if how.lost > 0 {
        notes.push(Note::LostSamples { samples: how.lost });
    }
    if shares.cut >= 0.01 {
        notes.push(of_time(TimeDoubt::CutStacks, shares.cut));
    }
    if how.hides_kernel && shares.located_kernel >= 0.05 {
        notes.push(of_time(TimeDoubt::KernelEstimated, shares.located_kernel));
    }
    if shares.unlocated >= 0.05 {
        notes.push(of_time(TimeDoubt::Unlocated, shares.unlocated));
    }
    notes
}

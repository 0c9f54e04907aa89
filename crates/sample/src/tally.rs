//! Adding up samples. Memory follows the distinct stacks, not the length of the run.

use crate::discount::discount_probes;
use crate::unwind::{Ending, Frame, Stack, Unwinder};
use crate::{Image, ImageId, Node, Place, Sample, Samples, Thread};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_profile::{Note, Percent, Sampler, TimeDoubt};

/// Beyond this many ended threads, only the busy ones keep a row of their own.
const MAX_THREADS: usize = 256;
const MAX_BUSY_THREADS: usize = 2048;
const BUSY_SECONDS: f64 = 0.1;
const FEW_SAMPLES: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    User,
    /// In the program, just after a probe: see [`discount_probes`].
    AfterProbe,
    Kernel,
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// `None` for time that no sample located.
    pub node: Option<u32>,
    pub state: State,
    pub cut: bool,
}

impl Key {
    pub fn unknown(state: State) -> Self {
        Self { node: None, state, cut: false }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub count: u64,
    pub seconds: f64,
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
        Key { node, state, cut: stack.ending != Ending::Whole }
    }
}

fn number<T: Copy + Eq + std::hash::Hash>(items: &mut Vec<T>, numbers: &mut FxHashMap<T, u32>, item: T) -> u32 {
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
    pub probe_seconds: f64,
}

/// The accounts of threads that have ended.
#[derive(Clone, Default)]
pub struct Ledger {
    own: Vec<Account>,
    shared: BTreeMap<ImageId, Account>,
    probe_seconds: f64,
}

impl Ledger {
    pub fn add(&mut self, account: Account) {
        self.probe_seconds += account.probe_seconds;
        if account.weights.0.is_empty() {
            return;
        }
        let is_busy = account.weights.seconds(|_| true) >= BUSY_SECONDS;
        let has_room = self.own.len() < if is_busy { MAX_BUSY_THREADS } else { MAX_THREADS };
        if account.tid == Some(account.pid) || has_room && account.weights.count() > 0 {
            return self.own.push(account);
        }
        let empty = || Account { tid: None, name: "short threads".into(), weights: Weights::default(), ..account };
        let shared = self.shared.entry(account.image).or_insert_with(empty);
        account.weights.0.iter().for_each(|(&key, weight)| shared.weights.add(key, weight.count, weight.seconds));
    }

    pub fn into_samples(self, tree: &Tree, unwinder: &Unwinder, images: Vec<Image>, how: &Method) -> Samples {
        let mut accounts: Vec<Account> = self.own.into_iter().chain(self.shared.into_values()).collect();
        let mut places: Vec<Place> = tree.places.iter().map(|&(image, frame)| unwinder.place(image, frame)).collect();
        let discount = discount_probes(&mut accounts, &tree.nodes, &places);
        let seconds = |is_wanted: &dyn Fn(&Key) -> bool| -> f64 {
            accounts.iter().map(|account| account.weights.seconds(is_wanted)).sum()
        };
        let total = seconds(&|_| true);
        let unlocated = seconds(&|key| key.node.is_none());
        // Every thread ends part of the way through a period, which is not worth a row.
        let shows_unlocated = unlocated > (3.0 * how.period).max(0.01 * total);
        let shares = Shares {
            count: accounts.iter().map(|account| account.weights.count()).sum(),
            probes: discount.kept / total,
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
        let threads = accounts.into_iter().filter_map(|Account { image, pid, tid, name, weights, .. }| {
            let mut weights: Vec<_> = weights.0.into_iter().collect();
            weights.sort_unstable_by_key(|&(key, _)| key);
            let sample = |(key, Weight { count, seconds }): (Key, Weight)| {
                let node = key.node.or(unknown)?;
                Some(Sample { node, count, seconds, in_kernel: key.state != State::User, cut: key.cut })
            };
            let samples: Vec<Sample> = weights.into_iter().filter_map(sample).collect();
            (!samples.is_empty()).then_some(Thread { image, pid, tid, name, samples })
        });
        let (threads, notes) = (threads.collect(), notes(&shares, how));
        Samples {
            sampler: how.sampler,
            frequency: how.frequency,
            images,
            threads,
            places,
            nodes,
            probe_seconds: self.probe_seconds + discount.removed,
            notes,
        }
    }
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
}

/// Parts of the total time; NaN where there is none, which passes no threshold.
struct Shares {
    count: u64,
    /// Next to probes, and not discounted.
    probes: f64,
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
    if shares.probes >= 0.25 && shares.count >= FEW_SAMPLES {
        notes.push(of_time(TimeDoubt::TightLoops, shares.probes));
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

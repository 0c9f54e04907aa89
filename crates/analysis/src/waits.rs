//! Sums waits by lock over the processes, and charges them to the user's own code.

use crate::standard_library::standard_functions;
use crate::walk::{self, frame_of};
use std::collections::BTreeMap;
use tallyprof_profile::{
    Awaited, Function, FunctionId, LockVariable, Profile, SourceLine, StackId, WaitKind, is_system_source,
};

/// The functions of these are a lock's own, though they are linked into the program.
const RUST_CRATES: [&str; 2] = ["parking_lot", "lock_api"];
const C_PREFIXES: [&str; 9] = ["pthread_", "sem_", "mtx_", "cnd_", "thrd_", "omp_", "GOMP_", "gomp_", "futex_"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this profile has no waits; `tallyprof record --waits -- PROGRAM` records them")]
pub struct NotRecorded;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub waits: u64,
    pub unfinished: u64,
    pub seconds: f64,
    pub longest_seconds: f64,
}

impl Figures {
    fn add(&mut self, other: Self) {
        self.waits += other.waits;
        self.unfinished += other.unfinished;
        self.seconds += other.seconds;
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
    }
}

/// A line of the user's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub function: FunctionId,
    pub source: Option<SourceLine>,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub place: Place,
    /// The heaviest of those that lead to the place.
    pub stack: StackId,
    /// A holder has only the seconds.
    pub figures: Figures,
}

/// What a row goes by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Variable(LockVariable),
    /// A library's own, by the function of it that was called.
    Within(FunctionId),
    FirstWait(Place),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub kind: WaitKind,
    pub name: Name,
    /// The most locks that it stands for in any one process.
    pub instances: u64,
    pub figures: Figures,
    /// The heaviest first, as are the holders.
    pub waiters: Vec<Site>,
    pub holders: Vec<Site>,
}

impl Row {
    /// The waiting at whose end no release was seen.
    pub fn seconds_without_holder(&self) -> f64 {
        /// Below this share it is only the rounding of the sums.
        const ROUNDING: f64 = 1e-9;
        let rest = self.figures.seconds - self.holders.iter().map(|holder| holder.figures.seconds).sum::<f64>();
        if rest > self.figures.seconds * ROUNDING { rest } else { 0.0 }
    }
}

pub struct Summary {
    /// The worst first.
    pub locks: Vec<Row>,
    /// Conditions, joins and whatever else is not known to be contention, the longest first.
    pub others: Vec<Row>,
    pub is_partial: bool,
}

impl Summary {
    pub fn new(profile: &Profile) -> Result<Self, NotRecorded> {
        if profile.waits.is_empty() {
            return Err(NotRecorded);
        }
        let owners = Owners::new(profile);
        let mut parts: BTreeMap<_, Vec<(usize, &Awaited)>> = BTreeMap::new();
        for (process, waits) in profile.waits.iter().enumerate() {
            for awaited in &waits.awaited {
                parts.entry((awaited.kind, owners.name_of(awaited))).or_default().push((process, awaited));
            }
        }
        let mut rows = Vec::from_iter(parts.into_iter().map(|((kind, name), parts)| owners.row(kind, name, &parts)));
        rows.sort_by(|a, b| b.figures.seconds.total_cmp(&a.figures.seconds));
        let (locks, others) = rows.into_iter().partition(|row| row.kind.is_lock());
        Ok(Self { locks, others, is_partial: profile.waits.iter().any(|waits| waits.is_partial) })
    }

    pub fn of_all_locks(&self) -> Figures {
        let mut sum = Figures::default();
        self.locks.iter().for_each(|lock| sum.add(lock.figures));
        sum
    }
}

/// Says which frame of a stack is the user's.
struct Owners<'a> {
    profile: &'a Profile,
    own_frames: Vec<Option<StackId>>,
}

impl<'a> Owners<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut is_library = standard_functions(profile);
        for (is_library, function) in is_library.iter_mut().zip(&profile.functions) {
            *is_library |= is_of_a_lock(profile, function);
        }
        Self { profile, own_frames: walk::nearest(profile, |frame| !is_library[frame.function.index()]) }
    }

    /// In a thread that runs only a library's code, it is the frame that called into the lock's module.
    fn own_stack(&self, stack: StackId) -> StackId {
        let profile = self.profile;
        let module_of = |stack| profile[frame_of(profile, stack).function].module;
        let mut outwards = std::iter::successors(Some(stack), |&stack| profile[stack].caller);
        let in_other_module = || outwards.find(|&outer| module_of(outer) != module_of(stack));
        self.own_frames[stack.index()].or_else(in_other_module).unwrap_or(stack)
    }

    fn place(&self, stack: StackId) -> Place {
        let frame = frame_of(self.profile, self.own_stack(stack));
        let function = &self.profile[frame.function];
        // A frame that a tail call took is put back with the line of its jump, which may be that of an inlined header.
        let is_own = |source: &SourceLine| !is_system_source(self.profile[source.file].path.as_path());
        Place { function: frame.function, source: frame.source.filter(is_own).or(function.source) }
    }

    fn name_of(&self, awaited: &Awaited) -> Name {
        let (profile, first) = (self.profile, awaited.first_wait);
        let own = self.own_frames[first.index()];
        let outwards = std::iter::successors(Some(first), |&stack| profile[stack].caller);
        let within = outwards.take_while(|&stack| Some(stack) != own).map(|stack| frame_of(profile, stack).function);
        let module = profile[frame_of(profile, first).function].module;
        let called = match awaited.kind {
            WaitKind::Library => within.filter(|&function| profile[function].module == module).last(),
            WaitKind::Futex => within.last(),
            _ => None,
        };
        match (&awaited.variable, called.filter(|_| own.is_some())) {
            (Some(variable), _) => Name::Variable(variable.clone()),
            (None, Some(function)) => Name::Within(function),
            (None, None) => Name::FirstWait(self.place(first)),
        }
    }

    fn row(&self, kind: WaitKind, name: Name, parts: &[(usize, &Awaited)]) -> Row {
        let waiters = self.sites(parts.iter().flat_map(|(_, part)| &part.waiters).map(|waiter| {
            let &tallyprof_profile::Waiter { stack, waits, unfinished, seconds, longest_seconds } = waiter;
            (stack, Figures { waits, unfinished, seconds, longest_seconds })
        }));
        let holders = parts.iter().flat_map(|(_, part)| &part.holders);
        let holders = self.sites(holders.map(|it| (it.stack, Figures { seconds: it.seconds, ..Figures::default() })));
        let mut figures = Figures::default();
        waiters.iter().for_each(|waiter| figures.add(waiter.figures));
        let in_process =
            |parts: &[(usize, &Awaited)]| parts.iter().map(|it| it.1.addresses).fold(0, u64::saturating_add);
        let instances = parts.chunk_by(|a, b| a.0 == b.0).map(in_process).max().unwrap_or(0);
        Row { kind, name, instances, figures, waiters, holders }
    }

    fn sites(&self, stacks: impl Iterator<Item = (StackId, Figures)>) -> Vec<Site> {
        let mut sites: BTreeMap<Place, (Site, f64)> = BTreeMap::new();
        for (stack, figures) in stacks {
            let (place, stack) = (self.place(stack), self.own_stack(stack));
            let (site, heaviest) =
                sites.entry(place).or_insert((Site { place, stack, figures: Figures::default() }, 0.0));
            site.figures.add(figures);
            if figures.seconds > *heaviest {
                (site.stack, *heaviest) = (stack, figures.seconds);
            }
        }
        let mut sites = Vec::from_iter(sites.into_values().map(|(site, _)| site));
        sites.sort_by(|a, b| b.figures.seconds.total_cmp(&a.figures.seconds));
        sites
    }
}

fn is_of_a_lock(profile: &Profile, function: &Function) -> bool {
    let Some(source) = function.source else {
        let name = function.name.trim_start_matches('<').trim_start_matches("core::ptr::drop_in_place<");
        return RUST_CRATES.iter().chain(&C_PREFIXES).any(|start| name.starts_with(start));
    };
    // A registry's folder for a crate is its name and its version.
    let is_crate =
        |folder: &str| RUST_CRATES.contains(&folder.split('-').next().unwrap_or(folder).trim_end_matches("_core"));
    profile[source.file].path.text().split('/').any(is_crate)
}

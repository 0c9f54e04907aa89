//! Names the stacks and the variables of a ledger, and makes a profile's rows of them.

use crate::functions::role_of_name;
use crate::ledger::{Group, Identity};
use crate::{Module, variables};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::{Namer, Spot};
use tallyprof_profile::{Awaited, Holder, LockVariable, StackId, WaitKind, Waiter};
use tallyprof_sample::Place;
use tallyprof_walk::{Path, Paths, Step, Teacher};

pub struct Filler<'a> {
    pub namer: &'a mut Namer,
    pub paths: &'a Paths,
    pub teacher: &'a Teacher,
    pub modules: &'a [Module],
    /// The functions with a probe at their entry, by their number less one.
    pub functions: &'a [(Arc<Binary>, u64)],
    pub seconds_per_tick: f64,
    /// By module and address.
    pub variables: FxHashMap<(usize, u64), String>,
    pub stacks: FxHashMap<Path, StackId>,
}

/// Reads each module's symbols once, for all the processes.
pub fn variable_names<'a>(
    modules: &[Module],
    groups: impl Iterator<Item = &'a Group>,
) -> FxHashMap<(usize, u64), String> {
    let mut wanted: BTreeMap<usize, BTreeSet<u64>> = BTreeMap::new();
    for group in groups {
        if let Identity::Variable { module, address } = group.identity {
            wanted.entry(module).or_default().insert(address);
        }
    }
    let names_in = |(module, addresses): (usize, BTreeSet<u64>)| {
        let names = variables::names_of(&modules[module].binary, &Vec::from_iter(addresses));
        names.into_iter().map(move |(address, name)| ((module, address), name))
    };
    wanted.into_iter().flat_map(names_in).collect()
}

impl Filler<'_> {
    pub fn awaited(&mut self, group: &Group) -> Awaited {
        let tick = self.seconds_per_tick;
        let waiters = by_path(&group.waiters).map(|(path, tally)| Waiter {
            stack: self.stack(path),
            waits: tally.waits,
            unfinished: tally.unfinished,
            seconds: tally.ticks as f64 * tick,
            longest_seconds: tally.longest as f64 * tick,
        });
        let waiters: Vec<Waiter> = waiters.collect();
        // An event that was read very late can have charged a holder too much.
        let waited: f64 = waiters.iter().map(|waiter| waiter.seconds).sum();
        let charged: f64 = group.holders.values().map(|&ticks| ticks as f64).sum();
        let holder_tick = if charged * tick > waited { waited / charged } else { tick };
        let holders = by_path(&group.holders)
            .map(|(path, ticks)| Holder { stack: self.stack(path), seconds: ticks as f64 * holder_tick })
            .collect();
        let first_wait = self.stack(group.first_wait);
        let (kind, variable) = (self.kind(group.kind, first_wait), self.variable(group.identity));
        Awaited { kind, variable, first_wait, addresses: group.addresses, waiters, holders }
    }

    /// A function that was inlined has no probe, but still has its frame in the stack.
    fn kind(&mut self, seen: WaitKind, stack: StackId) -> WaitKind {
        if seen != WaitKind::Futex {
            return seen;
        }
        let profile = &*self.namer.profile_mut();
        profile.frames_of(stack).find_map(|frame| role_of_name(&profile[frame.function].name)?.kind()).unwrap_or(seen)
    }

    fn variable(&mut self, identity: Identity) -> Option<LockVariable> {
        let Identity::Variable { module, address } = identity else { return None };
        let name = self.variables.get(&(module, address))?.clone();
        Some(LockVariable { name, module: self.namer.module(&self.modules[module].binary), address })
    }

    fn stack(&mut self, path: Path) -> StackId {
        if let Some(&stack) = self.stacks.get(&path) {
            return stack;
        }
        let mut places = self.teacher.places(self.paths, path);
        if let Some((_, Step::Function(number @ 1..))) = self.paths.split(path)
            && let Some((binary, entry)) = self.functions.get(number as usize - 1)
        {
            places.push(Place::File { binary: binary.clone(), address: FileAddress(*entry) });
        }
        let (mut spots, mut caller) = (Vec::new(), None);
        for place in &places {
            let Place::File { binary, address } = place else {
                spots.push(Spot::Jit(None));
                continue;
            };
            if caller.replace(binary).is_some_and(|caller| !Arc::ptr_eq(caller, binary)) {
                spots.extend(self.public_function(binary, *address).map(|entry| Spot::File(binary, entry)));
            }
            spots.push(Spot::File(binary, *address));
        }
        let stack = self.namer.stack(spots);
        self.stacks.insert(path, stack);
        stack
    }

    /// The function that jumped to the one at `address`. A function that holds a lock often ends with a jump to the unlock,
    /// and views can only put its frame back where the stack shows what it jumped to.
    fn public_function(&self, binary: &Arc<Binary>, address: FileAddress) -> Option<FileAddress> {
        let module = self.modules.iter().find(|module| Arc::ptr_eq(&module.binary, binary))?;
        let jumped_from = Some(&module.plan.jumped_from).filter(|jumps| !jumps.is_empty())?;
        jumped_from.get(&binary.symbols().at(address)?.address).copied().map(FileAddress)
    }
}

/// In an order that is the same each time.
fn by_path<T: Copy>(rows: &FxHashMap<Path, T>) -> impl Iterator<Item = (Path, T)> {
    let mut rows: Vec<_> = rows.iter().map(|(&path, &row)| (path, row)).collect();
    rows.sort_unstable_by_key(|(path, _)| path.0);
    rows.into_iter()
}

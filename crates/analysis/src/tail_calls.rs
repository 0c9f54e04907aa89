//! Puts back the frames of functions that left the stack by a tail call, where the counted arcs prove the way.

use crate::walk;
use rustc_hash::{FxHashMap, FxHashSet};
use tallyprof_profile::{ArcCount, Frame, FunctionId, Profile, Stack, StackId, StackInterner};

/// The search for a way gives up past this many functions.
const MAX_SEARCH: usize = 256;
const MAX_INSTRUCTION_BYTES: u64 = 15;

pub fn restore(profile: &mut Profile) {
    let mut arcs = Arcs::new(profile);
    if arcs.tails_into.is_empty() {
        return;
    }
    let holders = walk::holders(profile);
    let old_stacks = std::mem::take(&mut profile.stacks);
    let mut interner = StackInterner::default();
    let mut moved: Vec<StackId> = Vec::with_capacity(old_stacks.len());
    for stack in &old_stacks {
        let mut caller = stack.caller.map(|caller| moved[caller.index()]);
        let callee = profile[stack.frame].function;
        if let Some(holder) = stack.caller.and_then(|caller| holders[caller.index()]) {
            let site = profile[old_stacks[holder.index()].frame];
            for &missing in arcs.missing_between(site, callee) {
                caller = Some(interner.push(profile, caller, missing));
            }
        }
        moved.push(interner.stack(profile, Stack { caller, frame: stack.frame }));
    }

    let mut heaps = std::mem::take(&mut profile.heaps);
    for row in heaps.iter_mut().flat_map(|heap| &mut heap.stacks) {
        let (Some(holder), Some(allocator)) = (holders[row.stack.index()], row.allocator) else { continue };
        let site = profile[old_stacks[holder.index()].frame];
        let missing = arcs.missing_between(site, allocator).iter();
        moved
            .push(missing.fold(moved[row.stack.index()], |caller, &frame| interner.push(profile, Some(caller), frame)));
        // Rows that share a stack may part here, so each gets an entry of its own in `moved`.
        row.stack = StackId::from_index(moved.len() - 1);
    }
    profile.heaps = heaps;
    profile.follow_stacks(moved);
}

#[derive(Default)]
struct Arcs {
    calls_from: FxHashMap<FunctionId, Vec<(Option<u64>, FunctionId)>>,
    tails_into: FxHashMap<FunctionId, Vec<ArcCount>>,
    known: FxHashMap<(Frame, FunctionId), Vec<Frame>>,
}

impl Arcs {
    fn new(profile: &Profile) -> Self {
        let mut arcs = Self::default();
        if profile.stacks.is_empty() {
            return arcs;
        }
        for &arc in profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
            if !arc.tail {
                arcs.calls_from.entry(arc.caller).or_default().push((arc.address, arc.callee));
            } else if arc.caller != arc.callee {
                arcs.tails_into.entry(arc.callee).or_default().push(arc);
            }
        }
        arcs
    }

    fn missing_between(&mut self, site: Frame, callee: FunctionId) -> &[Frame] {
        if !self.tails_into.contains_key(&callee) {
            return &[];
        }
        if !self.known.contains_key(&(site, callee)) {
            self.known.insert((site, callee), self.find_way(site, callee).unwrap_or_default());
        }
        &self.known[&(site, callee)]
    }

    /// The frames that every way from `site` to `callee` starts with.
    fn find_way(&self, site: Frame, callee: FunctionId) -> Option<Vec<Frame>> {
        let targets = self.targets_of(site)?;
        if targets.contains(&callee) {
            return None;
        }
        let mut jumps_towards = self.jumps_towards(callee)?;
        let mut next = only(targets.into_iter().filter(|target| jumps_towards.contains_key(target)));
        let mut way = Vec::new();
        // Taking each function's jumps out of the map ends the walk on a loop of tail calls.
        while let Some((function, jumps)) = next.and_then(|function| jumps_towards.remove_entry(&function)) {
            let place = only(jumps.iter().map(|jump| (jump.address, jump.source))).unwrap_or_default();
            way.push(Frame { function, address: place.0, source: place.1 });
            next = only(jumps.iter().map(|jump| jump.callee));
        }
        Some(way)
    }

    /// What the call at `site` reached; without addresses, what its function called.
    fn targets_of(&self, site: Frame) -> Option<FxHashSet<FunctionId>> {
        let calls = self.calls_from.get(&site.function)?;
        let start = site.address.map(|last_byte| {
            let covers = |start: &u64| last_byte.checked_sub(*start).is_some_and(|gap| gap < MAX_INSTRUCTION_BYTES);
            calls.iter().filter_map(|call| call.0).filter(covers).max()
        });
        let is_here = |address: Option<u64>| address.is_none() || start.is_none_or(|start| start == address);
        Some(calls.iter().filter(|call| is_here(call.0)).map(|call| call.1).collect())
    }

    /// For each function that can reach `callee` by tail calls, those of its jumps that lead there.
    fn jumps_towards(&self, callee: FunctionId) -> Option<FxHashMap<FunctionId, Vec<&ArcCount>>> {
        let mut jumps: FxHashMap<FunctionId, Vec<&ArcCount>> = FxHashMap::default();
        let mut pending = vec![callee];
        while let Some(function) = pending.pop() {
            for jump in self.tails_into.get(&function).into_iter().flatten().filter(|jump| jump.caller != callee) {
                if !jumps.contains_key(&jump.caller) {
                    pending.push(jump.caller);
                }
                jumps.entry(jump.caller).or_default().push(jump);
                if jumps.len() > MAX_SEARCH {
                    return None;
                }
            }
        }
        Some(jumps)
    }
}

/// The value of all the items, if they are equal.
fn only<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|first| items.all(|item| item == *first))
}

//! Passes over the tree of stacks. Each takes linear time and no recursion, however deep the stacks are.

use crate::measure::Amount;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use tallyprof_profile::{Frame, Profile, StackId};

pub fn stack_ids(profile: &Profile) -> impl DoubleEndedIterator<Item = StackId> + use<> {
    (0..profile.stacks.len()).map(StackId::from_index)
}

/// The innermost frame of a stack.
pub fn frame_of(profile: &Profile, stack: StackId) -> &Frame {
    &profile[profile[stack].frame]
}

/// For each stack, the samples that end on it.
pub fn self_amounts(profile: &Profile) -> Vec<Amount> {
    let mut amounts = vec![Amount::default(); profile.stacks.len()];
    profile.samples().iter().for_each(|sample| amounts[sample.stack.index()] += sample.into());
    amounts
}

/// For each stack, the samples on it and below it.
pub fn total_amounts(profile: &Profile) -> Vec<Amount> {
    let mut amounts = self_amounts(profile);
    for stack in stack_ids(profile).rev() {
        if let Some(caller) = profile[stack].caller {
            let below = amounts[stack.index()];
            amounts[caller.index()] += below;
        }
    }
    amounts
}

/// For each stack, the nearest one at or above it whose frame is `wanted`.
pub fn nearest(profile: &Profile, wanted: impl Fn(&Frame) -> bool) -> Vec<Option<StackId>> {
    let mut found: Vec<Option<StackId>> = Vec::with_capacity(profile.stacks.len());
    for stack in stack_ids(profile) {
        let above = || profile[stack].caller.and_then(|caller| found[caller.index()]);
        found.push(if wanted(frame_of(profile, stack)) { Some(stack) } else { above() });
    }
    found
}

/// For each stack, the nearest one at or above it that is not an inlined call.
pub fn holders(profile: &Profile) -> Vec<Option<StackId>> {
    nearest(profile, |frame| !profile[frame.function].inlined)
}

/// The sampled stacks in depth-first order, for sums that must count recursion once.
pub struct Inclusive {
    totals: Vec<Amount>,
    /// Each stack with its depth.
    order: Vec<(StackId, usize)>,
}

impl Inclusive {
    pub fn new(profile: &Profile) -> Self {
        let totals = total_amounts(profile);
        let mut first_child = vec![None; profile.stacks.len()];
        let mut next_sibling = vec![None; profile.stacks.len()];
        let mut pending = Vec::new();
        for stack in stack_ids(profile).filter(|stack| totals[stack.index()] != Amount::default()) {
            match profile[stack].caller {
                Some(caller) => next_sibling[stack.index()] = first_child[caller.index()].replace(stack),
                None => pending.push((stack, 0)),
            }
        }
        let mut order = Vec::new();
        while let Some((stack, depth)) = pending.pop() {
            order.push((stack, depth));
            pending.extend(next_sibling[stack.index()].map(|sibling| (sibling, depth)));
            pending.extend(first_child[stack.index()].map(|child| (child, depth + 1)));
        }
        Self { totals, order }
    }

    /// Those that have samples on them or below them.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.order.iter().map(|&(stack, _)| stack)
    }

    /// For each key, the samples whose stack has it at least once.
    pub fn sum_by<K: Copy + Eq + Hash>(&self, key_of: impl Fn(StackId) -> Option<K>) -> FxHashMap<K, Amount> {
        let mut sums: FxHashMap<K, Amount> = FxHashMap::default();
        self.visit_outermost(key_of, |key, _, total| *sums.entry(key).or_default() += total);
        sums
    }

    /// Visits each stack whose key no stack above it has, with the samples on it and below it.
    pub fn visit_outermost<K: Copy + Eq + Hash>(
        &self,
        key_of: impl Fn(StackId) -> Option<K>,
        mut visit: impl FnMut(K, StackId, Amount),
    ) {
        let mut outermost: FxHashMap<K, usize> = FxHashMap::default();
        let mut path: Vec<Option<K>> = Vec::new();
        for &(stack, depth) in &self.order {
            path.truncate(depth);
            let key = key_of(stack);
            if let Some(key) = key {
                let outermost = outermost.entry(key).or_insert(depth);
                if path.get(*outermost) != Some(&Some(key)) {
                    visit(key, stack, self.totals[stack.index()]);
                    *outermost = depth;
                }
            }
            path.push(key);
        }
    }
}

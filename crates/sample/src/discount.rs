//! Takes the cost of counting out of each function's time, where samples can tell what it is.

use crate::tally::{Account, Key, State};
use crate::{Node, Place};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::Binary;

/// Up to this share of a function's time, the samples just after probes are the probes' cost.
///
/// Far beyond it they mark where a tight loop waits for its own results: the processor runs the probe meanwhile, and the
/// loop is hardly faster without it.
const CREDIBLE_SHARE: f64 = 0.2;
/// In bytes. All of such a function can still be under way when its caller goes on.
const SHORT_FUNCTION: u64 = 64;
const LONGEST_CALL: u64 = 7;

#[derive(Default)]
pub struct Discount {
    pub removed: f64,
    pub kept: f64,
}

/// The part of a function's samples after probes that stays, given their share of its time.
fn part_kept(share: f64) -> f64 {
    let removed = share.min(2.0 * CREDIBLE_SHARE - share).max(0.0);
    if share > 0.0 { 1.0 - removed / share } else { 0.0 }
}

/// Leaves no sample in [`State::AfterProbe`].
pub fn discount_probes(accounts: &mut [Account], nodes: &[Node], places: &[Place]) -> Discount {
    let weights = || accounts.iter().flat_map(|account| &account.weights.0);
    let file_of = |key: &Key| match &places[nodes[key.node? as usize].place as usize] {
        Place::File { binary, address } => Some((binary, *address)),
        _ => None,
    };
    // Only the symbols of counted binaries are read.
    let after_probes = weights().filter(|(key, _)| key.state == State::AfterProbe);
    let mut counted: Vec<_> = after_probes.filter_map(|(key, _)| Some(Arc::as_ptr(file_of(key)?.0))).collect();
    counted.sort_unstable();
    counted.dedup();
    let function_of = |key: &Key| {
        let (binary, address) = file_of(key).filter(|(binary, _)| counted.contains(&Arc::as_ptr(binary)))?;
        Some((Arc::as_ptr(binary), binary.symbols().at(address)?.address))
    };

    let mut seconds: FxHashMap<_, (f64, f64)> = FxHashMap::default();
    for (key, weight) in weights().filter(|(key, _)| matches!(key.state, State::User | State::AfterProbe)) {
        let (after_probes, all) = seconds.entry(function_of(key)).or_default();
        *after_probes += if key.state == State::AfterProbe { weight.seconds } else { 0.0 };
        *all += weight.seconds;
    }
    let mut discount = Discount::default();
    for account in accounts {
        let after_probes: Vec<_> = account.weights.0.extract_if(|key, _| key.state == State::AfterProbe).collect();
        // Samples in short callees, by the stack that their caller stands on.
        let mut short_calls: FxHashMap<Option<u32>, Vec<(Key, Key)>> = FxHashMap::default();
        for key in account.weights.0.keys().filter(|key| key.state == State::User && function_of(key).is_some()) {
            let is_short = |(binary, address): (&Arc<Binary>, _)| {
                binary.symbols().at(address).is_some_and(|it| it.size <= SHORT_FUNCTION)
            };
            let caller =
                key.node.and_then(|node| nodes[node as usize].caller).filter(|_| file_of(key).is_some_and(is_short));
            if let Some(caller) = caller {
                short_calls
                    .entry(nodes[caller as usize].caller)
                    .or_default()
                    .push((*key, Key { node: Some(caller), ..*key }));
            }
        }
        for (key, weight) in after_probes {
            let (after_probes, all) = seconds[&function_of(&key)];
            let part = part_kept(after_probes / all);
            // A probe on a return hides the work of the callee, which the processor was still finishing.
            let returns_here = |call: &Key| {
                let gap = file_of(&key).zip(file_of(call)).map(|(here, call)| here.1.0.wrapping_sub(call.1.0));
                function_of(call) == function_of(&key) && gap.is_some_and(|gap| (1..=LONGEST_CALL).contains(&gap))
            };
            let siblings = key.node.and_then(|node| short_calls.get(&nodes[node as usize].caller));
            let callees = siblings.into_iter().flatten().filter(|(_, call)| returns_here(call));
            let mut takers: Vec<_> = callees.map(|(callee, _)| (*callee, account.weights.0[callee].seconds)).collect();
            if takers.is_empty() {
                takers.push((Key { state: State::User, ..key }, 1.0));
            }
            let whole: f64 = takers.iter().map(|(_, seconds)| seconds).sum();
            for (taker, share) in
                takers.into_iter().map(|(key, seconds)| (key, seconds / whole)).filter(|(_, share)| part * share > 0.0)
            {
                account.weights.add(taker, (weight.count as f64 * share).round() as u64, part * share * weight.seconds);
            }
            discount.kept += part * weight.seconds;
            discount.removed += (1.0 - part) * weight.seconds;
        }
    }
    discount
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_small_share_goes_and_a_large_one_stays() {
        for (share, kept) in [(0.05, 0.0), (0.2, 0.0), (0.25, 0.4), (0.4, 1.0), (1.0, 1.0)] {
            assert!((super::part_kept(share) - kept).abs() < 1e-9, "{share}");
        }
    }
}

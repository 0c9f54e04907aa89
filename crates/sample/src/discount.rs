//! Takes the cost of counting out of each function's time, where samples can tell what it is.

use crate::Place;
use crate::tally::{Account, Key, State};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Up to this share of a function's time, the samples just after probes are the probes' cost.
///
/// Far beyond it they mark where a tight loop waits for its own results: the processor runs the probe meanwhile, and the
/// loop is hardly faster without it.
const CREDIBLE_SHARE: f64 = 0.2;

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

/// Leaves no sample in [`State::AfterProbe`]. `innermost` gives the place of a node.
pub fn discount_probes<'a>(accounts: &mut [Account], innermost: impl Fn(u32) -> &'a Place) -> Discount {
    let weights = || accounts.iter().flat_map(|account| &account.weights.0);
    let file_of = |key: &Key| match innermost(key.node?) {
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
        for (key, weight) in after_probes {
            let (after_probes, all) = seconds[&function_of(&key)];
            let part = part_kept(after_probes / all);
            if part > 0.0 {
                account.weights.add(Key { state: State::User, ..key }, weight.count, part * weight.seconds);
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

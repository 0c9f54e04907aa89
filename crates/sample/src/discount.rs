//! Takes the cost of counting out of each function's time, where samples can tell what it is.

use crate::tally::{Account, Key, State, Weights};
use crate::{Node, Place};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress, FunctionSymbol};

/// Up to this share of a function's time, the samples just after probes are the probes' cost.
///
/// Far beyond it they mark where a tight loop waits for its own results: the processor runs the probe meanwhile, and the
/// loop is hardly faster without it.
const CREDIBLE_SHARE: f64 = 0.2;
/// Both in bytes.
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

/// A function, by its binary and its entry.
type FunctionKey = (*const Binary, u64);

/// Tells which code a sample is in.
struct Code<'a> {
    nodes: &'a [Node],
    places: &'a [Place],
    /// The binaries that have samples after probes. The symbols of others are not worth reading.
    counted: FxHashSet<*const Binary>,
}

/// Samples in a function that is so short that it can still be under way when its caller goes on.
struct ShortCall {
    callee: Key,
    /// The node of the call.
    call: u32,
    seconds: f64,
}

/// By the stack that their caller stands on.
type ShortCalls = FxHashMap<Option<u32>, Vec<ShortCall>>;

impl<'a> Code<'a> {
    fn new(accounts: &[Account], nodes: &'a [Node], places: &'a [Place]) -> Self {
        let mut code = Self { nodes, places, counted: FxHashSet::default() };
        for key in accounts.iter().flat_map(|account| account.weights.0.keys()) {
            if key.state == State::AfterProbe
                && let Some((binary, _)) = key.node.and_then(|node| code.place(node))
            {
                code.counted.insert(Arc::as_ptr(binary));
            }
        }
        code
    }

    fn place(&self, node: u32) -> Option<(&'a Arc<Binary>, FileAddress)> {
        match &self.places[self.nodes[node as usize].place as usize] {
            Place::File { binary, address } => Some((binary, *address)),
            _ => None,
        }
    }

    fn caller(&self, node: u32) -> Option<u32> {
        self.nodes[node as usize].caller
    }

    fn symbol(&self, node: u32) -> Option<(*const Binary, &'a FunctionSymbol)> {
        let (binary, address) = self.place(node).filter(|(binary, _)| self.counted.contains(&Arc::as_ptr(binary)))?;
        Some((Arc::as_ptr(binary), binary.symbols().at(address)?))
    }

    fn function(&self, node: Option<u32>) -> Option<FunctionKey> {
        self.symbol(node?).map(|(binary, symbol)| (binary, symbol.address))
    }

    /// Whether `node` is the instruction that `call` returns to.
    fn follows_call(&self, node: u32, call: u32) -> bool {
        let (Some((_, here)), Some((_, called_at))) = (self.place(node), self.place(call)) else { return false };
        self.function(Some(node)) == self.function(Some(call))
            && (1..=LONGEST_CALL).contains(&here.0.wrapping_sub(called_at.0))
    }
}

/// Leaves no sample in [`State::AfterProbe`]: a part of each is removed, and the rest given to the code that earned it.
pub fn discount_probes(accounts: &mut [Account], nodes: &[Node], places: &[Place]) -> Discount {
    let code = Code::new(accounts, nodes, places);
    let parts_kept = parts_kept(accounts, &code);
    let mut discount = Discount::default();
    for Account { weights, .. } in accounts {
        let short_calls = short_calls(weights, &code);
        let after_probes: Vec<_> = weights.0.extract_if(|key, _| key.state == State::AfterProbe).collect();
        for (key, weight) in after_probes {
            let kept = parts_kept[&code.function(key.node)] * weight.seconds;
            discount.kept += kept;
            discount.removed += weight.seconds - kept;
            for (earner, share) in earners(key, &short_calls, &code) {
                if share * kept > 0.0 {
                    weights.add(earner, (weight.count as f64 * share).round() as u64, share * kept);
                }
            }
        }
    }
    discount
}

/// For each function, over all threads.
fn parts_kept(accounts: &[Account], code: &Code) -> FxHashMap<Option<FunctionKey>, f64> {
    let mut seconds: FxHashMap<_, (f64, f64)> = FxHashMap::default();
    for (key, weight) in accounts.iter().flat_map(|account| &account.weights.0) {
        let (after_probes, elsewhere) = seconds.entry(code.function(key.node)).or_default();
        match key.state {
            State::AfterProbe => *after_probes += weight.seconds,
            State::User => *elsewhere += weight.seconds,
            State::Kernel | State::Waiting => {}
        }
    }
    let part = |(after_probes, elsewhere): (f64, f64)| part_kept(after_probes / (after_probes + elsewhere));
    seconds.into_iter().map(|(function, seconds)| (function, part(seconds))).collect()
}

fn short_calls(weights: &Weights, code: &Code) -> ShortCalls {
    let mut calls = ShortCalls::default();
    for (&callee, weight) in &weights.0 {
        if callee.state == State::User
            && let Some(node) = callee.node
            && let Some(call) = code.caller(node)
            && code.symbol(node).is_some_and(|(_, symbol)| symbol.size <= SHORT_FUNCTION)
        {
            calls.entry(code.caller(call)).or_default().push(ShortCall { callee, call, seconds: weight.seconds });
        }
    }
    calls
}

/// Who gets what share of the samples at `key`. A probe on a return hides the work of a short callee, which the
/// processor was still finishing; any other keeps its own.
fn earners(key: Key, short_calls: &ShortCalls, code: &Code) -> Vec<(Key, f64)> {
    let mut callees: Vec<&ShortCall> = Vec::new();
    if let Some(node) = key.node
        && let Some(calls) = short_calls.get(&code.caller(node))
    {
        callees.extend(calls.iter().filter(|short| code.follows_call(node, short.call)));
    }
    if callees.is_empty() {
        return vec![(Key { state: State::User, ..key }, 1.0)];
    }
    let all: f64 = callees.iter().map(|short| short.seconds).sum();
    callees.iter().map(|short| (short.callee, short.seconds / all)).collect()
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

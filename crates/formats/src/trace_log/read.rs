//! A trace.log as a profile.

use super::blocks::{Block, Blocks, Error, Neighbour, Totals};
use super::{BANNER_START, BLOCK_START, garbled};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::path::Path;
use tallyprof_profile::*;

pub fn recognises(head: &str) -> bool {
    let first = head.trim_start().lines().next().unwrap_or_default().trim_end();
    first == BLOCK_START || first.starts_with(BANNER_START)
}

/// `path` is where `text` came from.
pub fn read(text: &str, path: &Path) -> Result<Profile, Error> {
    let mut blocks = Blocks::parse(text)?;
    let garbled = garbled::names(&blocks);
    if let Some(fault) = blocks.fault.take().filter(|_| garbled.is_empty()) {
        return Err(fault);
    }
    let (mut log, mut left_out) = (Log::default(), 0);
    for block in &blocks.all {
        match block.function.filter(|function| !garbled.contains(function.name)) {
            Some(totals) => log.add_block(block, totals, &garbled),
            None => left_out += 1,
        }
    }
    let mut profile = log.into_profile(blocks.rate);
    if !garbled.is_empty() {
        let (path, blocks) = (path.display().to_string(), blocks.all.len() as u64);
        profile.notes.insert(0, Note::GarbledBlocks { path, left_out, blocks });
    }
    Ok(profile)
}

/// 32-bit Windows puts one more underscore before every symbol.
pub(super) fn demangled(symbol: &str) -> Cow<'_, str> {
    tallyprof_binary::demangle(symbol.strip_prefix('_').filter(|rest| rest.starts_with("_D")).unwrap_or(symbol))
}

#[derive(Default)]
struct Log<'a> {
    ids: FxHashMap<&'a str, FunctionId>,
    functions: Vec<Function>,
    /// Calls, tree ticks and self ticks of the functions that have a block.
    totals: FxHashMap<FunctionId, (u64, f64, f64)>,
    /// Each arc is listed twice: with its callee and with its caller.
    arcs: FxHashMap<(FunctionId, FunctionId), [u64; 2]>,
    /// In the order of the callers' lists, which is that of the first calls.
    arc_order: Vec<(FunctionId, FunctionId)>,
    /// Those with a caller whose name is garbled.
    with_lost_callers: FxHashSet<FunctionId>,
}

impl<'a> Log<'a> {
    fn add_block(&mut self, block: &Block<'a>, stated: Totals<'a>, garbled: &FxHashSet<&str>) {
        let is_sound = |(name, _): &&Neighbour| !garbled.contains(name);
        let callers = Vec::from_iter(block.callers.iter().filter(is_sound).map(|it| (self.function(it.0), it.1)));
        let function = self.function(stated.name);
        let totals = self.totals.entry(function).or_default();
        *totals = (totals.0.saturating_add(stated.calls), totals.1 + stated.tree_ticks, totals.2 + stated.self_ticks);
        self.with_lost_callers.extend((callers.len() < block.callers.len()).then_some(function));
        callers.into_iter().for_each(|(caller, count)| self.add_arc((caller, function), 0, count));
        for &(callee, count) in block.callees.iter().filter(is_sound) {
            let callee = self.function(callee);
            self.add_arc((function, callee), 1, count);
        }
    }

    fn add_arc(&mut self, pair: (FunctionId, FunctionId), side: usize, count: u64) {
        let counts = self.arcs.entry(pair).or_default();
        counts[side] = counts[side].saturating_add(count);
        self.arc_order.extend((side == 1).then_some(pair));
    }

    fn function(&mut self, symbol: &'a str) -> FunctionId {
        *self.ids.entry(symbol).or_insert_with(|| {
            let name = demangled(symbol);
            self.functions.push(Function { name: name.into(), symbol: Some(symbol.into()), ..Function::default() });
            FunctionId::from_index(self.functions.len() - 1)
        })
    }

    fn into_profile(mut self, rate: Option<f64>) -> Profile {
        let mut unlisted: Vec<_> = self.arcs.keys().copied().collect();
        unlisted.sort_unstable();
        let pairs = self.arc_order.into_iter().chain(unlisted);
        let arc = |(caller, callee)| {
            let [as_caller, as_callee] = self.arcs.remove(&(caller, callee))?;
            Some(ArcCount { caller, callee, calls: as_caller.max(as_callee), ..ArcCount::default() })
        };
        let mut counts = Counts { arcs: pairs.filter_map(arc).collect(), ..Counts::default() };
        let mut arcs_into = vec![Vec::new(); self.functions.len()];
        counts.arcs.iter().for_each(|arc| arcs_into[arc.callee.index()].push(*arc));

        let unit = if rate.is_some() { Unit::Seconds } else { Unit::Ticks };
        let mut times = Times { unit, ticks_per_second: rate, ..Times::default() };
        for (index, arcs) in arcs_into.iter().enumerate() {
            let function = FunctionId::from_index(index);
            let Some(&(stated, tree, own)) = self.totals.get(&function) else { continue };
            let callers: Vec<FunctionId> =
                arcs.iter().map(|arc| arc.caller).filter(|&caller| caller != function).collect();
            let has_all_callers = !self.with_lost_callers.contains(&function);
            // The call that enters a root is not recorded. D's own table counts it once.
            let seen = arcs
                .iter()
                .fold(u64::from(callers.is_empty() && has_all_callers), |sum, arc| sum.saturating_add(arc.calls));
            // It ran, so 0 calls, as in an export of sampled stacks, means that they were not counted.
            let calls = Some(stated.max(seen)).filter(|&calls| calls > 0);
            counts.functions.extend(calls.map(|calls| FunctionCount { function, calls, instructions: None }));
            let [self_time, total_time] = [own, tree].map(|ticks| ticks / rate.unwrap_or(1.0));
            times.functions.push(FunctionTime { function, self_time, total_time, durations: None });
            // The file has no times for arcs, but an only caller accounts for all of its callee's.
            if let (&[caller], true) = (&callers[..], has_all_callers) {
                times.arcs.push(ArcTime { caller, callee: function, time: total_time });
            }
        }
        Profile {
            runs: vec![Run { origin: Origin::TraceLog, clock: Some(Clock::Wall), ..Run::default() }],
            processes: vec![Process { name: "trace.log".into(), ..Process::default() }],
            functions: self.functions,
            counts: CountTable::of(ProcessId(0), counts),
            times: vec![times],
            notes: rate.is_none().then_some(Note::UnknownTickRate).into_iter().collect(),
            ..Profile::default()
        }
    }
}

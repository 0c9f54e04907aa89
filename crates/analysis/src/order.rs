//! An order for a module's functions that puts the code that ran on few pages.

use crate::flat::{ArcKind, Flat, FunctionRow};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use tallyprof_profile::{FunctionId, Profile};

pub const PAGE_BYTES: u64 = 4096;
/// Compilers start functions on such a boundary.
const ALIGNMENT: u64 = 16;
/// Stands in for sizes that the input does not give.
const USUAL_SIZE: u64 = 256;
/// Beyond this, a callee is no nearer to its caller for being in its cluster.
const LARGEST_CLUSTER: u64 = 1 << 20;
/// A cluster is not joined by one that would thin it out more than this many times.
const MOST_DILUTION: f64 = 8.0;
/// The hot functions are the fewest that do this share of the work.
pub const HOT_SHARE: f64 = 0.99;

/// The functions to order, each with the work that it did.
pub struct Candidates<'a> {
    profile: &'a Profile,
    flat: &'a Flat,
    /// The hottest first.
    work: Vec<(FunctionId, f64)>,
}

struct Cluster {
    functions: Vec<FunctionId>,
    work: f64,
    size: u64,
}

impl Cluster {
    fn density(&self) -> f64 {
        self.work / self.size as f64
    }
}

impl<'a> Candidates<'a> {
    /// Work is measured in instructions where they were counted, and else by shares of the time and of the calls.
    pub fn new(profile: &'a Profile, flat: &'a Flat, chosen: impl Fn(FunctionId) -> bool) -> Self {
        let calls = |row: &FunctionRow| row.calls.seen() as f64;
        let time = |row: &FunctionRow| row.self_time.weight.max(0.0);
        let instructions = |row: &FunctionRow| row.instructions.seen() as f64;
        let rows: Vec<&FunctionRow> = flat.functions.iter().filter(|row| chosen(row.function)).collect();
        let sum = |of: &dyn Fn(&FunctionRow) -> f64| rows.iter().map(|row| of(row)).sum::<f64>().max(f64::MIN_POSITIVE);
        let (all_calls, all_time, all_instructions) = (sum(&calls), sum(&time), sum(&instructions));
        let work_of = |row: &FunctionRow| match row.instructions.is_known() {
            true => instructions(row) / all_instructions,
            false => (calls(row) / all_calls + time(row) / all_time) / 2.0,
        };
        let mut work: Vec<_> = rows.iter().map(|row| (row.function, work_of(row))).collect();
        work.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        Self { profile, flat, work }
    }

    pub fn hot(&self) -> FxHashSet<FunctionId> {
        let mut left = HOT_SHARE * self.work.iter().map(|(_, work)| work).sum::<f64>();
        let is_needed = |(_, work): &&(FunctionId, f64)| {
            left -= work;
            left + work > 0.0
        };
        self.work.iter().take_while(is_needed).map(|&(function, _)| function).collect()
    }

    /// Call-chain clustering (Ottoni and Maher, CGO 2017): from the hottest function down, each one's cluster goes
    /// behind that of its most frequent caller. The densest clusters come first.
    pub fn by_calls(&self) -> Vec<FunctionId> {
        let mut cluster_of: FxHashMap<FunctionId, usize> = self.work.iter().map(|row| row.0).zip(0..).collect();
        let alone = |&(function, work): &(FunctionId, f64)| {
            let size = self.profile[function].size.unwrap_or(USUAL_SIZE).clamp(ALIGNMENT, u32::MAX.into());
            Cluster { functions: vec![function], work, size }
        };
        let mut clusters: Vec<Cluster> = self.work.iter().map(alone).collect();
        let callers = self.likeliest_callers(&cluster_of);
        let hot = self.hot();
        for (function, _) in &self.work {
            // A cold function among hot ones would take their room.
            let Some(caller) = callers.get(function).filter(|caller| hot.contains(caller) == hot.contains(function))
            else {
                continue;
            };
            let (into, from) = (cluster_of[caller], cluster_of[function]);
            let Ok([front, back]) = clusters.get_disjoint_mut([into, from]) else { continue };
            let (work, size) = (front.work + back.work, front.size + back.size);
            if size <= LARGEST_CLUSTER && work / size as f64 * MOST_DILUTION >= front.density().max(back.density()) {
                cluster_of.extend(back.functions.iter().map(|&moved| (moved, into)));
                front.functions.append(&mut back.functions);
                (front.work, front.size) = (work, size);
            }
        }
        clusters.retain(|cluster| !cluster.functions.is_empty());
        let is_cold = |cluster: &Cluster| !hot.contains(&cluster.functions[0]);
        clusters.sort_by(|a, b| is_cold(a).cmp(&is_cold(b)).then(b.density().total_cmp(&a.density())));
        clusters.into_iter().flat_map(|cluster| cluster.functions).collect()
    }

    fn likeliest_callers(&self, chosen: &FxHashMap<FunctionId, usize>) -> FxHashMap<FunctionId, FunctionId> {
        let mut arcs: Vec<_> =
            self.flat.arcs.iter().filter(|arc| arc.kind == ArcKind::Call && arc.caller != arc.callee).collect();
        arcs.retain(|arc| chosen.contains_key(&arc.caller));
        arcs.sort_by_key(|arc| (arc.calls, arc.time.map(|time| time.samples)));
        // The last arc into each callee wins.
        arcs.into_iter().map(|arc| (arc.callee, arc.caller)).collect()
    }

    /// In order of first call where a timeline tells it. Otherwise depth first from the roots, taking each function's
    /// calls in the order of its code, which is close to that.
    pub fn by_startup(&self) -> Vec<FunctionId> {
        let profile = self.profile;
        let mut timed: Vec<_> =
            profile.times.iter().flat_map(|times| &times.timeline).flat_map(|timeline| &timeline.calls).collect();
        timed.sort_by_key(|call| (call.start_nanoseconds, std::cmp::Reverse(call.nanoseconds)));

        let mut sites: Vec<_> = profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0).collect();
        sites.sort_by_key(|arc| arc.address);
        let counted = sites.into_iter().map(|arc| (arc.caller, arc.callee));
        let (mut callees, mut is_called) =
            (vec![Vec::new(); profile.functions.len()], vec![false; profile.functions.len()]);
        for (caller, callee) in counted.chain(self.flat.arcs.iter().map(|arc| (arc.caller, arc.callee))) {
            callees[caller.index()].push(callee);
            is_called[callee.index()] |= caller != callee;
        }
        let mut roots: Vec<FunctionId> = self.flat.functions.iter().map(|row| row.function).collect();
        let is_main = |function: FunctionId| matches!(&*profile[function].name, "main" | "D main");
        roots.sort_by_key(|&root| (is_called[root.index()], is_main(root), profile[root].address, root));

        let mut order: Vec<FunctionId> = timed.into_iter().map(|call| call.function).collect();
        let (mut pending, mut seen) = (roots.into_iter().rev().collect::<Vec<_>>(), FxHashSet::default());
        while let Some(function) = pending.pop() {
            if seen.insert(function) {
                order.push(function);
                pending.extend(callees[function.index()].iter().rev());
            }
        }
        let mut unplaced: FxHashSet<FunctionId> = self.work.iter().map(|&(function, _)| function).collect();
        order.retain(|function| unplaced.remove(function));
        order
    }
}

/// The pages that some functions touch as they lie now, and once `order` is packed from the start of a page.
/// `None` where an address or a size is not known.
pub fn pages(profile: &Profile, order: &[FunctionId], counts: impl Fn(FunctionId) -> bool) -> Option<(u64, u64)> {
    let (mut before, mut after, mut next) = (Vec::new(), Vec::new(), 0u64);
    for &function in order {
        let (address, size) = profile[function].address.zip(profile[function].size)?;
        let end = next.checked_add(size)?;
        if counts(function) {
            before.push(address..address.checked_add(size)?);
            after.push(next..end);
        }
        next = end.checked_next_multiple_of(ALIGNMENT)?;
    }
    Some((pages_touched(before), pages_touched(after)))
}

fn pages_touched(mut ranges: Vec<Range<u64>>) -> u64 {
    ranges.sort_by_key(|range| range.start);
    let (mut pages, mut first_new) = (0, 0);
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        let end = range.end.div_ceil(PAGE_BYTES);
        pages += end.saturating_sub(first_new.max(range.start / PAGE_BYTES));
        first_new = first_new.max(end);
    }
    pages
}

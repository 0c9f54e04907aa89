//! Turns a module's counters into the runs of its functions and the arcs between them.

use crate::counts::{ArcRun, Callee, JumpRun, Solution};
use crate::flows::{Flows, IMPLAUSIBLE, parts_of};
use crate::graph::{Edge, Way};
use crate::instruction::Flow;
use crate::mapped::FlowPoint;
use crate::moved::Moved;
use crate::outline::UnitId;
use crate::plan::Detail;
use crate::shadow::Shadow;
use crate::x86_64::{Target, arms};
use rayon::prelude::*;
use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const DENSE_PADS: &str = "an exception or panic passed through handlers that lie too close together to be told apart";

/// A way into another unit that passes no counter of that unit's.
#[derive(Clone, Copy)]
enum Inflow {
    Entry(UnitId),
    Join(FlowPoint),
}

/// How often one edge led to an [`Inflow`]: so many times, and so many more for each uncounted entry of its own unit.
struct Transfer {
    inflow: Inflow,
    count: i64,
    per_entry: i64,
}

struct Solver<'a> {
    shadow: &'a Shadow,
    /// Those that are not zero, in order.
    counters: &'a [(u32, u64)],
    departures: BTreeMap<FlowPoint, i64>,
}

impl Shadow {
    /// `counters` are those that are not zero, in order. `departures` has the number of threads that left the graph at
    /// each point, less those that joined it there.
    pub fn solve(&self, counters: &[(u32, u64)], departures: &BTreeMap<FlowPoint, i64>) -> Solution {
        let mut solution = Solution::default();
        if self.plan.detail == Detail::Nothing {
            return solution;
        }
        let mut solver = Solver { shadow: self, counters, departures: departures.clone() };
        let entries = solver.uncounted_entries();
        let solve = |(moved, mut flows, uncounted_entries): (Moved, Flows, i64)| {
            let (entry, jumps) = (moved.original().entry(), solver.jumps(moved));
            flows.settle(uncounted_entries);
            let (arcs, run) = (moved.arcs(&mut flows), flows.run(entry, self.plan.detail, jumps, || moved.body()));
            match flows.inconsistent {
                true => Err(entry),
                false => Ok((run, arcs, moved.passed_kept_jump(&mut flows))),
            }
        };
        for solved in entries.into_par_iter().with_min_len(16).map(solve).collect::<Vec<_>>() {
            match solved {
                Err(entry) => solution.inconsistent.push(entry),
                Ok((run, arcs, passed_kept_jump)) => {
                    let ran = run.calls > 0 || run.blocks.iter().any(|block| block.count > 0);
                    if passed_kept_jump {
                        solution.unknown.push((run.entry, DENSE_PADS));
                    } else if ran || self.plan.detail == Detail::Calls {
                        solution.functions.push(run);
                    }
                    solution.arcs.extend(arcs);
                }
            }
        }
        solution
    }

    /// Builds what solving will need for the functions that own these counters, which are in order. Gives the entry of
    /// each for which that was yet to be done.
    pub fn prepare(&self, counters: impl Iterator<Item = u32>) -> impl Iterator<Item = u64> {
        self.owners_of(counters).filter(|moved| moved.prepare()).map(|moved| moved.original().entry())
    }

    /// A jump into the middle of a function is not a call of it.
    fn callee_at(&self, target: u64) -> Option<Callee> {
        match self.slot_of_stub(target) {
            Some(slot) => Some(Callee::Slot(slot)),
            None => (!self.outline.is_interior(target)).then_some(Callee::Direct(target)),
        }
    }

    /// The function that code falls into from here, through any padding.
    fn function_after(&self, address: u64) -> Option<u64> {
        let ranges = &self.outline.ranges;
        let (next, _) = ranges.get(ranges.partition_point(|(range, _)| range.start < address))?;
        (!self.outline.is_interior(next.start) && self.source().is_padding(&(address..next.start)))
            .then_some(next.start)
    }
}

impl<'a> Solver<'a> {
    /// Those of these counters of a unit that are not zero, each counted from the first.
    fn used(&self, moved: Moved, counters: Range<u32>) -> impl Iterator<Item = (usize, u64)> {
        let (start, end) = (moved.counters().start + counters.start, moved.counters().start + counters.end);
        let onwards = self.counters[self.counters.partition_point(|&(it, _)| it < start)..].iter();
        onwards.take_while(move |&&(it, _)| it < end).map(move |&(it, count)| ((it - start) as usize, count))
    }

    fn counters_of(&self, moved: Moved) -> Vec<u64> {
        let mut own = vec![0; moved.counters().len()];
        self.used(moved, 0..own.len() as u32).for_each(|(counter, count)| own[counter] = count);
        own
    }

    /// Those that arms counted. The slab has the others among its arcs.
    fn jumps(&self, moved: Moved) -> Vec<JumpRun> {
        let (digest, mut jumps) = (moved.digest(), Vec::new());
        for site in digest.sites.iter().filter(|site| !site.arm_counters().is_empty()) {
            let targets = LazyCell::new(|| arms::targets(self.shadow.source(), moved.decision(), site.table));
            let address = digest.last_address(&digest.blocks[site.block]);
            let jump = |(arm, count): (usize, u64)| Some(JumpRun { address, target: *targets.get(arm)?, count });
            jumps.extend(self.used(moved, site.arm_counters()).filter_map(jump));
        }
        jumps
    }

    /// They are yet to be settled.
    fn flows(&self, moved: Moved<'a>) -> Flows<'a> {
        let bound = |unit: UnitId| FlowPoint { unit, node: 0, next: 0 };
        let departures = self.departures.range(bound(moved.id())..bound(moved.id() + 1));
        let departures = departures.map(|(&point, &count)| (point, count)).collect();
        let mut flows = Flows::read(moved.digest(), &self.counters_of(moved), departures);
        if self.shadow.plan.detail == Detail::Blocks {
            flows.complete();
        }
        flows
    }

    /// The units with a counter that moved, or a departure.
    fn active(&self) -> Vec<Moved<'a>> {
        let counted = self.shadow.owners_of(self.counters.iter().map(|&(counter, _)| counter));
        counted.chain(self.departures.keys().filter_map(|point| self.shadow.moved(point.unit))).collect()
    }

    /// The active units and all that they lead to, in order, each with its flows and the calls that skipped its entry
    /// counter. Those who joined one in its middle become departures.
    fn uncounted_entries(&mut self) -> Vec<(Moved<'a>, Flows<'a>, i64)> {
        // Callers come first, so that they have added their calls to a unit before its turn.
        let key = |moved: Moved| (Reverse(moved.copies.number), moved.decision().rank, moved.id());
        let solve = |moved: Moved<'a>| (key(moved), (0, Some(self.transfers(moved))));
        let solved: Vec<_> = self.active().into_par_iter().with_min_len(16).map(solve).collect();
        let mut pending: BTreeMap<_, (i64, _)> = solved.into_iter().collect();
        let mut entries = Vec::with_capacity(pending.len());
        while let Some(((.., id), (entered, transfers))) = pending.pop_first() {
            let Some(moved) = self.shadow.moved(id) else { continue };
            let (flows, transfers) = transfers.unwrap_or_else(|| self.transfers(moved));
            for Transfer { inflow, count, per_entry } in transfers {
                let count @ 1..IMPLAUSIBLE = count.wrapping_add(per_entry.wrapping_mul(entered)) else { continue };
                let (Inflow::Entry(id) | Inflow::Join(FlowPoint { unit: id, .. })) = inflow;
                let Some(other) = self.shadow.moved(id) else { continue };
                let (entered, transfers) = pending.entry(key(other)).or_default();
                match inflow {
                    Inflow::Entry(_) => *entered = entered.saturating_add(count),
                    Inflow::Join(point) => {
                        let departed = self.departures.entry(point).or_default();
                        (*departed, *transfers) = (departed.saturating_sub(count), None);
                    }
                }
            }
            entries.push((moved, flows, entered));
        }
        entries.sort_unstable_by_key(|(moved, ..)| moved.id());
        entries
    }

    fn transfers(&self, moved: Moved<'a>) -> (Flows<'a>, Vec<Transfer>) {
        let (flows, batch) = (self.flows(moved), moved.batch());
        let mut transfers = Vec::new();
        let mut add = |address: u64, stands_for_entry: bool, both: i64| {
            let inflow = match (both != 0).then(|| batch.way_to(address, stands_for_entry.then_some(moved.unit))) {
                Some(Target::Uncounted(callee)) => Inflow::Entry(callee),
                Some(Target::Joined(_)) if let Some(point) = batch.surroundings.joins[&address].point => {
                    Inflow::Join(point)
                }
                _ => return,
            };
            let (count, per_entry) = parts_of(both);
            transfers.push(Transfer { inflow, count, per_entry });
        };
        let digest = flows.digest;
        for (index, block) in digest.blocks.iter().enumerate().filter(|(_, block)| block.may_leave()) {
            let target = digest.target(block);
            match (block.flow, block.taken()) {
                (Flow::Call, _) | (Flow::Jump, Way::Away) => {
                    add(target, true, flows.raw_executed(index, digest.last_address(block)))
                }
                (flow, Way::Away) if flow.is_branch() => add(target, false, flows.raw_on(index, Edge::Taken)),
                _ => {}
            }
            if block.next() == Way::Away {
                add(digest.code(block).end, false, flows.raw_on(index, Edge::Next));
            }
        }
        (flows, transfers)
    }
}

impl Moved<'_> {
    /// Whether control came in where the landing pads that stay at home lead, which does not tell which of them ran.
    fn passed_kept_jump(self, flows: &mut Flows) -> bool {
        let (digest, kept_jumps) = (flows.digest, &self.decision().kept_jumps);
        let targets: BTreeSet<u64> =
            kept_jumps.values().copied().filter(|_| self.shadow.plan.detail == Detail::Blocks).collect();
        let is_target = |&index: &usize| targets.contains(&digest.code(&digest.blocks[index]).start);
        !targets.is_empty()
            && (0..digest.blocks.len()).filter(is_target).any(|index| flows.on(index, Edge::Arrival) > 0)
    }

    fn arcs(self, flows: &mut Flows) -> Vec<ArcRun> {
        let (digest, mut arcs) = (flows.digest, Vec::new());
        let mut sites = digest.sites.iter().peekable();
        for (index, block) in digest.blocks.iter().enumerate() {
            let (site, target, tail) = (digest.last_address(block), digest.target(block), !block.flow.is_call());
            let mut add = |calls, callee: &dyn Fn() -> Option<Callee>| {
                arcs.extend((calls > 0).then(callee).flatten().map(|callee| ArcRun { site, callee, calls, tail }));
            };
            let named = &|| self.shadow.callee_at(target);
            match (block.flow, block.taken()) {
                (Flow::Call, _) | (Flow::Jump, Way::Away) => add(flows.executed(index, site), named),
                (Flow::SlotCall | Flow::SlotJump, ..) => {
                    add(flows.executed(index, site), &|| Some(Callee::Slot(target)))
                }
                (flow, Way::Away) if flow.is_branch() => add(flows.on(index, Edge::Taken), named),
                _ => {}
            }
            if block.next() == Way::Away && tail {
                let after = digest.code(block).end;
                add(flows.on(index, Edge::Next), &|| self.shadow.function_after(after).map(Callee::Direct));
            }
            if let Some(own) = sites.next_if(|it| it.block == index) {
                let callee = Callee::Indirect { counter: self.counters().start + own.counter };
                arcs.push(ArcRun { site, callee, calls: 0, tail });
            }
        }
        arcs
    }
}

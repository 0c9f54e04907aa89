//! Turns a module's counters into the runs of its functions and the arcs between them.

use crate::counts::{ArcRun, Callee, JumpRun, Solution};
use crate::flows::{Flows, IMPLAUSIBLE};
use crate::graph::{Edge, Way};
use crate::instruction::Flow;
use crate::mapped::FlowPoint;
use crate::plan::Detail;
use crate::shadow::Shadow;
use crate::x86_64::{Target, arms};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

const DENSE_PADS: &str = "an exception or panic passed through handlers that lie too close together to be told apart";

impl Shadow {
    /// `departures` has the number of threads that left the graph at each point, less those that joined it there.
    pub fn solve(&self, counters: &[u64], departures: &BTreeMap<FlowPoint, i64>) -> Solution {
        let mut solution = Solution::default();
        if self.plan.detail == Detail::Nothing || counters.len() != self.counters() as usize {
            return solution;
        }
        let own = |unit: usize| &counters[self.first_counters[unit] as usize..self.first_counters[unit + 1] as usize];
        let is_counted = |&unit: &usize| own(unit).iter().any(|&count| count != 0);
        let counted = (0..self.copies.len()).into_par_iter().with_min_len(256).filter(is_counted);
        let mut active: Vec<usize> = counted.collect();
        active.extend(departures.keys().map(|point| point.unit as usize));
        active.par_iter().with_min_len(32).for_each(|&unit| _ = self.graph(unit));
        let flows = |unit: usize, uncounted_entries: i64| {
            let bound = |unit: usize| FlowPoint { unit: unit as u32, node: 0, next: 0 };
            let departures =
                departures.range(bound(unit)..bound(unit + 1)).map(|(&point, &count)| (point, count)).collect();
            let mut flows = Flows::read(self.graph(unit), own(unit), departures, uncounted_entries);
            if self.plan.detail == Detail::Blocks {
                flows.complete();
            }
            flows
        };

        let entries = self.uncounted_entries(active, flows);
        let solve = |(unit, uncounted_entries): (usize, i64)| {
            let (entry, mut flows) = (self.module.units[unit].entry(), flows(unit, uncounted_entries));
            let jumps = self.jumps(unit, own(unit));
            let (arcs, run) = (self.arcs(unit, &mut flows), flows.run(entry, self.plan.detail, jumps));
            match flows.inconsistent {
                true => Err(entry),
                false => Ok((run, arcs, self.passed_kept_jump(unit, &mut flows))),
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

    /// Whether control came in where the landing pads that stay at home lead, which does not tell which of them ran.
    fn passed_kept_jump(&self, unit: usize, flows: &mut Flows) -> bool {
        let (graph, kept_jumps) = (flows.graph, &self.module.decisions[unit].kept_jumps);
        let targets: BTreeSet<u64> =
            kept_jumps.values().copied().filter(|_| self.plan.detail == Detail::Blocks).collect();
        let is_target = |&index: &usize| targets.contains(&graph.first(&graph.blocks[index]).address);
        !targets.is_empty() && (0..graph.blocks.len()).filter(is_target).any(|index| flows.on(index, Edge::Arrival) > 0)
    }

    /// Builds what solving will need for the function that owns this counter. Returns its entry, unless that was done.
    pub fn prepare(&self, counter: u32) -> Option<u64> {
        let unit = self.first_counters.partition_point(|&first| first <= counter).checked_sub(1)?;
        let is_new = unit < self.copies.len() && self.module.is_moved(unit) && !self.has_graph(unit);
        is_new.then(|| self.graph(unit).first(&self.graph(unit).blocks[0]).address)
    }

    /// The `active` units and all that they call, in order, each with the calls that skipped its entry counter.
    fn uncounted_entries<'a>(
        &'a self,
        active: Vec<usize>,
        flows: impl Fn(usize, i64) -> Flows<'a> + Sync,
    ) -> Vec<(usize, i64)> {
        // A call's count is its own plus -1, 0 or 1 for each entry. With more entries than any count, both parts show.
        const MANY: i64 = 4 * IMPLAUSIBLE;
        let calls_of = |unit: usize| {
            let flows = flows(unit, MANY);
            let sites = flows.graph.blocks.iter().enumerate().filter_map(|(index, block)| {
                let last = flows.graph.last(block);
                if last.flow != Flow::Call && (last.flow, block.taken) != (Flow::Jump, Way::Away) {
                    return None;
                }
                let both = flows.raw_executed(index, last.address);
                let per_entry = both.wrapping_add(MANY / 2).div_euclid(MANY);
                let calls = both.wrapping_sub(per_entry.wrapping_mul(MANY));
                match ((calls, per_entry) != (0, 0)).then(|| self.module.way_to(last.target, Some(unit)))? {
                    Target::Uncounted(callee) => Some((callee as usize, calls, per_entry)),
                    _ => None,
                }
            });
            sites.collect::<Vec<_>>()
        };
        // By rank, so that a unit's callers have added their calls to it before its turn.
        let key = |unit: usize| (self.module.decisions[unit].rank, unit);
        let solved: Vec<_> =
            active.into_par_iter().with_min_len(16).map(|unit| (key(unit), (0, Some(calls_of(unit))))).collect();
        let mut pending: BTreeMap<_, (i64, _)> = solved.into_iter().collect();
        let mut entries = Vec::with_capacity(pending.len());
        while let Some(((_, unit), (entered, sites))) = pending.pop_first() {
            for (callee, calls, per_entry) in sites.unwrap_or_else(|| calls_of(unit)) {
                if let calls @ 1..IMPLAUSIBLE = calls.wrapping_add(per_entry.wrapping_mul(entered)) {
                    let (entered, _) = pending.entry(key(callee)).or_default();
                    *entered = entered.saturating_add(calls);
                }
            }
            entries.push((unit, entered));
        }
        entries.sort_unstable();
        entries
    }

    /// Those that arms counted. The slab has the others among its arcs.
    fn jumps(&self, unit: usize, counters: &[u64]) -> Vec<JumpRun> {
        let (graph, mut jumps) = (self.graph(unit), Vec::new());
        for block in &graph.blocks {
            let Some(arms) = block.arm_counters() else { continue };
            let counts = &counters[arms.start as usize..arms.end as usize];
            if counts.iter().any(|&count| count != 0) {
                let targets = arms::targets(self.source(), &self.module.decisions[unit], graph, block);
                let taken = targets.into_iter().zip(counts).filter(|&(_, &count)| count != 0);
                jumps.extend(taken.map(|(target, &count)| JumpRun {
                    address: graph.last(block).address,
                    target,
                    count,
                }));
            }
        }
        jumps
    }

    fn arcs(&self, unit: usize, flows: &mut Flows) -> Vec<ArcRun> {
        let (graph, mut arcs) = (flows.graph, Vec::new());
        for (index, block) in graph.blocks.iter().enumerate() {
            let last = graph.last(block);
            let mut add = |calls, callee: &dyn Fn() -> Option<Callee>| {
                let arc = |callee| ArcRun { site: last.address, callee, calls, tail: !last.flow.is_call() };
                arcs.extend((calls > 0).then(callee).flatten().map(arc));
            };
            let named = &|| self.callee_at(last.target);
            match (last.flow, block.taken) {
                (Flow::Call, _) | (Flow::Jump, Way::Away) => add(flows.executed(index, last.address), named),
                (Flow::SlotCall | Flow::SlotJump, ..) => {
                    add(flows.executed(index, last.address), &|| Some(Callee::Slot(last.target)))
                }
                (flow, Way::Away) if flow.is_branch() => add(flows.on(index, Edge::Taken), named),
                _ => {}
            }
            if block.next == Way::Away && !last.flow.is_call() {
                add(flows.on(index, Edge::Next), &|| self.function_after(last.end()).map(Callee::Direct));
            }
            if let Some(site) = block.site_counter() {
                let callee = Callee::Indirect { counter: self.first_counters[unit] + site };
                arcs.push(ArcRun { site: last.address, callee, calls: 0, tail: !last.flow.is_call() });
            }
        }
        arcs
    }

    /// A jump into the middle of a function is not a call of it.
    fn callee_at(&self, target: u64) -> Option<Callee> {
        match self.slot_of_stub(target) {
            Some(slot) => Some(Callee::Slot(slot)),
            None => (!self.module.is_interior(target)).then_some(Callee::Direct(target)),
        }
    }

    /// The function that code falls into from here, through any padding.
    fn function_after(&self, address: u64) -> Option<u64> {
        let ranges = &self.module.ranges;
        let (next, _) = ranges.get(ranges.partition_point(|(range, _)| range.start < address))?;
        (!self.module.is_interior(next.start) && self.source().is_padding(&(address..next.start))).then_some(next.start)
    }
}

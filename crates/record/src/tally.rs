//! One process's raw counts, gathered from its slabs.

use crate::reading::{Reading, distinct};
use crate::space::Space;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress, ProcessAddress};
use tallyprof_rewrite::{FlowPoint, Mapped, Shadow};

/// An address in a module.
pub type Code = (Arc<Binary>, FileAddress);

#[derive(Clone)]
pub struct ModuleTally {
    pub shadow: Arc<Shadow>,
    /// Those that are not zero, in order.
    pub counters: Vec<(u32, u64)>,
    pub departures: BTreeMap<FlowPoint, i64>,
    /// By the site's counter. `None` is a target in no module.
    pub indirect: FxHashMap<u32, Vec<(Option<Code>, u64)>>,
    /// Where the slots of the global offset table lead.
    pub bindings: FxHashMap<u64, Code>,
}

impl ModuleTally {
    /// The counter may wrap below zero, to be subtracted in turn.
    pub fn take_off(&mut self, counter: u32, count: u64) {
        match self.counters.binary_search_by_key(&counter, |&(counter, _)| counter) {
            Ok(found) => self.counters[found].1 = self.counters[found].1.wrapping_sub(count),
            Err(place) => self.counters.insert(place, (counter, count.wrapping_neg())),
        }
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub modules: Vec<ModuleTally>,
    /// The process's modules, in which to look for a slot's symbol when the slot itself was never read.
    pub binaries: Vec<Arc<Binary>>,
    pub lost_arcs: u64,
    /// The count of each (site, target) that `indirect` already holds, or that came before a reset.
    settled_arcs: FxHashMap<(u32, u64), u64>,
}

impl Tally {
    pub fn of(modules: Vec<ModuleTally>, binaries: Vec<Arc<Binary>>) -> Self {
        Self { modules, binaries, ..Self::default() }
    }

    pub fn module(&mut self, shadow: &Arc<Shadow>) -> &mut ModuleTally {
        let known = self.modules.iter().position(|module| Arc::ptr_eq(&module.shadow, shadow));
        if known.is_none() {
            let (counters, departures, indirect, bindings) = Default::default();
            self.modules.push(ModuleTally { shadow: shadow.clone(), counters, departures, indirect, bindings });
        }
        let index = known.unwrap_or(self.modules.len() - 1);
        &mut self.modules[index]
    }

    /// Notes that threads left the graph at `point`, or, with a negative count, joined it.
    pub fn depart(&mut self, mapped: &Mapped, point: Option<FlowPoint>, count: i64) {
        let Some(point) = point else { return };
        let departures = &mut self.module(&mapped.shadow).departures;
        let total = departures.entry(point).or_default();
        *total += count;
        if *total == 0 {
            departures.remove(&point);
        }
    }

    /// Call it while the process's memory is still there.
    pub fn read_bindings(&mut self, space: &Space) {
        for mapped in space.mapped() {
            for table in &mapped.shadow.facts().offset_tables {
                let mut bytes = vec![0; (table.end - table.start) as usize];
                if space.memory.read(mapped.bias.mapped(table).start, &mut bytes).is_ok() {
                    let slots = table.clone().step_by(8).zip(bytes.as_chunks().0);
                    let bound = slots.filter_map(|(slot, &value)| {
                        Some((slot, space.code_at(ProcessAddress(u64::from_le_bytes(value)))?))
                    });
                    self.module(&mapped.shadow).bindings.extend(bound);
                }
            }
        }
    }

    /// Names the targets of the indirect calls made so far. Call it before a library's addresses can change hands.
    pub fn settle_arcs(&mut self, space: &Space, reading: &Reading) {
        let modules: Vec<&Mapped> = distinct(space).collect();
        for (&(site, target), &total) in &reading.arcs {
            let new = total.saturating_sub(self.settled_arcs.insert((site, target), total).unwrap_or(0));
            let Some(mapped) = modules.iter().find(|mapped| mapped.counters().contains(&site)).filter(|_| new > 0)
            else {
                continue;
            };
            let callee = space.code_at(ProcessAddress(target));
            let targets = self.module(&mapped.shadow).indirect.entry((site - mapped.counters_offset) / 8).or_default();
            targets.push((callee, new));
        }
    }

    /// Puts a reading of all the process's slabs in the place of the last. A module that has stepped back keeps its own.
    pub fn take(&mut self, space: &Space, mut reading: Reading) {
        self.settle_arcs(space, &reading);
        self.binaries = space.modules.iter().map(|module| module.binary.clone()).collect();
        self.lost_arcs = self.lost_arcs.max(reading.lost_arcs);
        for mapped in distinct(space) {
            // A module with only probes has no counters, and so the same offset as the next.
            let own = (!mapped.counters().is_empty()).then(|| reading.counters.remove(&mapped.counters_offset));
            self.module(&mapped.shadow).counters = own.flatten().unwrap_or_default().finish();
        }
    }

    /// Takes away what an earlier reading of the same process had counted.
    pub fn subtract(&mut self, earlier: &Self) {
        self.lost_arcs = self.lost_arcs.saturating_sub(earlier.lost_arcs);
        for before in &earlier.modules {
            let now = self.module(&before.shadow);
            for &(counter, count) in &before.counters {
                now.take_off(counter, count);
            }
            before.departures.iter().for_each(|(&point, count)| *now.departures.entry(point).or_default() -= count);
        }
    }

    /// Leaves out the indirect calls made so far.
    pub fn forget_arcs(&mut self, space: &Space, reading: &Reading) {
        self.settle_arcs(space, reading);
        self.modules.iter_mut().for_each(|module| module.indirect.clear());
    }
}

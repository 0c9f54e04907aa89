//! Works out what ran in a process, and where its calls led, from its tally.

use crate::tally::{Code, ModuleTally, Tally};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming as naming;
use tallyprof_rewrite::{ArcRun, Callee, JumpRun, Solution};

/// One module of one process.
pub struct Solved {
    pub binary: Arc<Binary>,
    /// Without its arcs.
    pub solution: Solution,
    pub arcs: Vec<naming::ArcRun>,
}

impl Solved {
    pub fn of(tally: &Tally, module: &ModuleTally) -> Self {
        let mut solution = module.shadow.solve(&module.counters, &module.departures);
        add_jumps_counted_as_arcs(module, &mut solution);
        let arcs = with_callees(tally, module, std::mem::take(&mut solution.arcs));
        Self { binary: module.shadow.binary().clone(), solution, arcs }
    }
}

fn with_callees(tally: &Tally, module: &ModuleTally, sites: Vec<ArcRun>) -> Vec<naming::ArcRun> {
    let binary = module.shadow.binary();
    let is_dynamic_linker = binary.export("_rtld_global").is_some();
    let mut arcs = Vec::with_capacity(sites.len());
    for arc in sites {
        let callees = match arc.callee {
            Callee::Direct(address) => vec![(Some((binary.clone(), FileAddress(address))), arc.calls)],
            // It binds its own slots twice, so where its earlier calls went is not known.
            Callee::Slot(_) if is_dynamic_linker => continue,
            Callee::Slot(slot) => vec![(through_slot(tally, module, slot), arc.calls)],
            Callee::Indirect { .. } if is_dynamic_linker && arc.tail && ends_lazy_binding(binary, arc.site) => {
                continue;
            }
            Callee::Indirect { counter } => {
                distinct_callees(tally, module.indirect.get(&counter).map_or(&[], Vec::as_slice))
            }
        };
        // A jump to the middle of a function, as `longjmp` and the unwinder make, is no call. Nor is `__morestack`'s.
        let is_call = |(callee, _): &(Option<Code>, u64)| {
            callee.as_ref().is_none_or(|code| if arc.tail { is_entry(code) } else { !is_past_entry(tally, code) })
        };
        let run = |(callee, calls)| naming::ArcRun { site: FileAddress(arc.site), callee, calls, tail: arc.tail };
        arcs.extend(callees.into_iter().filter(is_call).map(run));
    }
    arcs
}

/// A jump within a function is counted as a tail call is, where it has no counter for that target.
fn add_jumps_counted_as_arcs(module: &ModuleTally, solution: &mut Solution) {
    let shadow = &module.shadow;
    let runs: FxHashMap<u64, usize> = solution.functions.iter().map(|run| run.entry).zip(0..).collect();
    for arc in solution.arcs.iter().filter(|arc| arc.tail) {
        let Callee::Indirect { counter } = arc.callee else { continue };
        let Some(targets) = module.indirect.get(&counter) else { continue };
        let Some(&run) = shadow.function_at(arc.site).and_then(|entry| runs.get(&entry)) else { continue };
        let run = &mut solution.functions[run];
        for (code, count) in targets {
            if let Some((binary, target)) = code
                && Arc::ptr_eq(binary, shadow.binary())
                && target.0 != run.entry
            {
                run.add_jump(JumpRun { address: arc.site, target: target.0, count: *count });
            }
        }
    }
}

/// glibc's dynamic linker finishes the first call through a stub by this jump. The caller has that arc already.
fn ends_lazy_binding(binary: &Binary, site: u64) -> bool {
    const JUMP_THROUGH_R11: &[u8] = &[0x41, 0xff, 0xe3];
    let is_jump = |site| binary.bytes_at(FileAddress(site), 3) == Some(JUMP_THROUGH_R11);
    // Older versions put a `bnd` prefix before it.
    is_jump(site) || is_jump(site + 1)
}

fn is_entry((binary, address): &Code) -> bool {
    binary.symbols().at(*address).is_none_or(|function| function.address == address.0)
}

/// Whether it lies in the middle of a counted function.
fn is_past_entry(tally: &Tally, (binary, address): &Code) -> bool {
    let module = tally.modules.iter().find(|module| Arc::ptr_eq(module.shadow.binary(), binary));
    module.and_then(|module| module.shadow.function_at(address.0)).is_some_and(|entry| entry != address.0)
}

fn distinct_callees(tally: &Tally, targets: &[(Option<Code>, u64)]) -> Vec<(Option<Code>, u64)> {
    let key =
        |(callee, _): &(Option<Code>, u64)| callee.as_ref().map(|(binary, address)| (*address, Arc::as_ptr(binary)));
    let named =
        |(callee, calls): &(Option<Code>, u64)| (callee.clone().and_then(|callee| past_stub(tally, callee)), *calls);
    let mut callees: Vec<_> = targets.iter().map(named).collect();
    callees.sort_by_key(key);
    callees.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        kept.1 = kept.1.saturating_add(if same { next.1 } else { 0 });
        same
    });
    callees
}

/// In a program at a fixed address, a pointer to a library's function is the address of a stub.
fn past_stub(tally: &Tally, code: Code) -> Option<Code> {
    let module = tally.modules.iter().find(|module| Arc::ptr_eq(module.shadow.binary(), &code.0));
    match module.and_then(|module| Some((module, module.shadow.slot_of_stub(code.1.0)?))) {
        Some((module, slot)) => bound(module, slot).or_else(|| by_name(tally, module, slot)),
        None => Some(code),
    }
}

fn through_slot(tally: &Tally, module: &ModuleTally, slot: u64) -> Option<Code> {
    bound(module, slot).and_then(|code| past_stub(tally, code)).or_else(|| by_name(tally, module, slot))
}

/// A slot that is not bound yet leads back to the module's own stubs.
fn bound(module: &ModuleTally, slot: u64) -> Option<Code> {
    let shadow = &module.shadow;
    let is_lazy = |(binary, address): &&Code| {
        Arc::ptr_eq(binary, shadow.binary()) && shadow.facts().stubs.iter().any(|stubs| stubs.contains(&address.0))
    };
    module.bindings.get(&slot).filter(|code| !is_lazy(code)).cloned()
}

/// For a process whose memory was gone before its slots could be read.
fn by_name(tally: &Tally, module: &ModuleTally, slot: u64) -> Option<Code> {
    let name = module.shadow.import_at(slot)?;
    let exported = |binary: &Arc<Binary>| Some((binary.clone(), FileAddress(binary.export(name)?)));
    // The vdso offers names that the C library has too.
    tally.binaries.iter().filter(|binary| binary.path().is_absolute()).find_map(exported)
}

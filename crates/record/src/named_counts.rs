//! Names the counts of processes. Those of one that has ended are named once, for every later profile too.

use crate::packed::PackedTally;
use crate::results::{Findings, Measured};
use crate::shadows::Shadows;
use crate::solved::Solved;
use crate::tally::ModuleTally;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use tallyprof_binary::FileAddress;
use tallyprof_naming::{self as naming, Namer};
use tallyprof_profile::{Counting, Note, ProcessId};

#[derive(Clone)]
pub struct NamedCounts {
    /// It has neither runs nor processes yet.
    pub namer: Namer,
    pub notes: Vec<Note>,
    processes: BTreeMap<ProcessId, Arc<Measured>>,
}

/// A process's counts on their way to the namer.
enum Pending {
    Solved(Vec<Solved>),
    /// The forks of a script or a server often do just the same.
    SameAs(ProcessId),
}

impl NamedCounts {
    fn new(findings: &Findings) -> Self {
        let namer = Namer::new(naming::Options { embed_sources: findings.embed_sources });
        Self { namer, notes: Vec::new(), processes: BTreeMap::new() }
    }

    /// Not after a reset.
    fn are_among(&self, findings: &Findings) -> bool {
        self.processes.iter().all(|(id, own)| findings.processes.get(id.index()).is_some_and(|it| Arc::ptr_eq(it, own)))
    }

    /// Adds the wanted processes that it lacks. Each is solved while the one before it is named.
    pub fn add(&mut self, findings: &Findings, is_wanted: impl Fn(&Measured) -> bool) {
        let all = (0..).map(ProcessId::from_index).zip(&findings.processes);
        let (known, new): (Vec<_>, Vec<_>) = all.partition(|(id, _)| self.processes.contains_key(id));
        let mut first_alike = FxHashMap::from_iter(known.into_iter().map(|(id, it)| (it.tally.likeness(), id)));
        let mut pending = None;
        for (process, measured) in new.into_iter().filter(|(_, measured)| is_wanted(measured)) {
            let first = *first_alike.entry(measured.tally.likeness()).or_insert(process);
            let next = if first == process {
                Pending::Solved(rayon::join(|| self.name(pending), || solve(&findings.shadows, &measured.tally)).1)
            } else {
                self.name(pending);
                Pending::SameAs(first)
            };
            pending = Some((process, next));
            self.processes.insert(process, measured.clone());
        }
        self.name(pending);
    }

    fn name(&mut self, pending: Option<(ProcessId, Pending)>) {
        match pending {
            Some((process, Pending::SameAs(first))) => self.namer.repeat_counts(process, first),
            Some((process, Pending::Solved(modules))) => {
                modules.into_iter().for_each(|it| self.name_module(process, it))
            }
            None => {}
        }
    }

    fn name_module(&mut self, process: ProcessId, Solved { binary, solution, arcs }: Solved) {
        let (namer, binary) = (&mut self.namer, &binary);
        namer.counts(process, binary, &solution.functions);
        namer.arcs(process, binary, &arcs);
        for (entry, reason) in solution.unknown {
            let id = namer.function(binary, FileAddress(entry));
            namer.profile_mut()[id].uncounted = Some(reason.into());
        }
        for entry in solution.inconsistent {
            let id = namer.function(binary, FileAddress(entry));
            let function = &mut namer.profile_mut()[id];
            function.uncounted = Some("its counters contradict each other".into());
            self.notes.push(Note::CountersContradict { function: function.name.clone() });
        }
    }
}

fn solve(shadows: &Shadows, packed: &PackedTally) -> Vec<Solved> {
    let tally = packed.unpack();
    let is_counted =
        |it: &&ModuleTally| shadows.find(it.shadow.binary()).is_some_and(|it| it.counting > Counting::None);
    tally.modules.iter().filter(is_counted).map(|module| Solved::of(&tally, module)).collect()
}

/// The counts of the processes that had ended by the last checkpoint or snapshot.
#[derive(Default)]
pub struct HeadStart {
    counts: Mutex<Option<NamedCounts>>,
    is_over: AtomicBool,
}

impl HeadStart {
    /// Adds the processes that have ended since, and gives a copy. `None` once the recording is over.
    pub fn extend(&self, findings: &Findings) -> Option<NamedCounts> {
        let mut kept = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut counts = kept.take().filter(|it| it.are_among(findings)).unwrap_or_else(|| NamedCounts::new(findings));
        findings.describe_modules(&mut counts.namer);
        let is_over = || self.is_over.load(Ordering::Relaxed);
        counts.add(findings, |process| process.has_ended && !is_over());
        counts.namer.close_counts();
        Some(kept.insert(counts)).filter(|_| !is_over()).cloned()
    }

    /// For the last profile, which may use debug info that a server has.
    pub fn finish(&self, findings: &Findings) -> NamedCounts {
        self.is_over.store(true, Ordering::Relaxed);
        let kept = self.counts.lock().unwrap_or_else(PoisonError::into_inner).take();
        let failure = naming::fetch_debug_info(findings.binaries());
        let kept = kept.filter(|it| it.are_among(findings) && !findings.binaries().any(|it| it.has_looked_again()));
        let mut counts = kept.unwrap_or_else(|| NamedCounts::new(findings));
        counts.notes.extend(failure);
        counts
    }
}

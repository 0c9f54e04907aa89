//! Turns what was measured into a profile.

use crate::extension::Extension;
use crate::packed::PackedTally;
use crate::shadows::Shadows;
use crate::tally::{Code, ModuleTally, Tally};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::{self as naming, Namer};
use tallyprof_profile::{Counting, Gap, ModuleId, Note, Process, ProcessId, Profile, Run, RunId, Sampler};
use tallyprof_rewrite::{Callee, Coverage, JumpRun, Shadow, Solution};
use tallyprof_sample::{FileArguments, ImageId, Samples};

/// One program in one process, as it ended or as it stands.
pub struct Measured {
    pub image: ImageId,
    pub pid: i32,
    pub name: String,
    pub files: FileArguments,
    pub tally: PackedTally,
    /// The modules that ran in it uncounted, and why.
    pub gaps: Vec<(Arc<Binary>, Note)>,
    /// Why the recorder detached from it before it ended.
    pub released_for: Option<Note>,
    /// Why it may have loaded libraries that the recorder knows nothing of.
    pub unseen_libraries: Option<Note>,
}

impl Measured {
    pub fn without_counts(&self) -> Self {
        let (tally, gaps, released_for, unseen_libraries) = Default::default();
        Self {
            name: self.name.clone(),
            files: self.files.clone(),
            tally,
            gaps,
            released_for,
            unseen_libraries,
            ..*self
        }
    }
}

pub struct Findings {
    pub run: Run,
    pub processes: Vec<Arc<Measured>>,
    pub samples: Option<Samples>,
    pub shadows: Shadows,
    pub notes: Vec<Note>,
    pub embed_sources: bool,
    /// The recording is over, so no program waits for the recorder.
    pub has_ended: bool,
}

/// Findings whose counts and samples have their names.
pub struct Named {
    findings: Findings,
    namer: Namer,
    processes: FxHashMap<ImageId, ProcessId>,
}

impl Named {
    pub fn add_extensions(&mut self, extensions: &mut [Box<dyn Extension>]) {
        for extension in extensions {
            extension.fill(&mut self.namer, &|image| self.processes.get(&image).copied());
        }
    }

    pub fn finish(mut self) -> Profile {
        self.findings.explain_uncounted(&mut self.namer);
        let mut profile = self.namer.finish();
        profile.notes = Note::combine(self.findings.notes.into_iter().chain(profile.notes));
        profile.keep_readable();
        profile
    }
}

impl Findings {
    pub fn name(mut self) -> Named {
        let mut namer = Namer::new(naming::Options { embed_sources: self.embed_sources });
        if self.has_ended {
            namer.fetch_debug_info(self.binaries());
        }
        self.run.sampler = self.samples.as_ref().map(|samples| samples.sampler);
        namer.profile_mut().runs.push(std::mem::take(&mut self.run));
        self.describe_modules(&mut namer);
        self.processes.sort_by_key(|process| process.image);
        let mut ids = FxHashMap::default();
        let mut release = None;
        let (processes, mut first_alike) = (std::mem::take(&mut self.processes), FxHashMap::default());
        for measured in &processes {
            let Measured { image, pid, name, files, tally, gaps, released_for, unseen_libraries } = &**measured;
            let process = add_process(&mut namer, *pid, name, files);
            ids.insert(*image, process);
            // The forks of a script or a server often do just the same.
            match *first_alike.entry(tally.likeness()).or_insert(process) {
                first if first != process => namer.repeat_counts(process, first),
                _ => {
                    let tally = tally.unpack();
                    tally.modules.iter().for_each(|module| self.add_counts(&mut namer, process, &tally, module));
                }
            }
            gaps.iter().for_each(|(binary, cause)| self.add_gap(&mut namer, process, binary, cause));
            if let Some(cause) = unseen_libraries {
                self.notes.push(cause.clone());
                let is_known = |binary| tally.binaries.iter().any(|known| Arc::ptr_eq(known, binary));
                let libraries =
                    self.shadows.choices.iter().map(|choice| &choice.binary).filter(|it| !it.is_executable());
                libraries.filter(|it| !is_known(it)).for_each(|it| self.add_gap(&mut namer, process, it, cause));
            }
            if let Some(cause) = released_for {
                self.add_gaps_after_release(&mut namer, process, *image, cause);
                release.get_or_insert((process, cause.clone()));
            }
            if tally.lost_arcs > 0 {
                self.notes.push(Note::LostArcs { calls: tally.lost_arcs });
            }
        }
        // Only perf events tell of the processes that a released one started.
        for image in self.samples.iter().flat_map(|samples| &samples.images).filter(|it| !ids.contains_key(&it.id)) {
            if let Some((process, cause)) = &release {
                image.binaries.iter().for_each(|binary| self.add_gap(&mut namer, *process, binary, cause));
            }
        }
        if let Some(samples) = self.samples.take() {
            for image in &samples.images {
                let sampled = || samples.threads.iter().any(|thread| thread.image == image.id);
                if !ids.contains_key(&image.id) && sampled() {
                    ids.insert(image.id, add_process(&mut namer, image.pid, &image.name, &image.files));
                }
            }
            namer.add_samples(samples, |thread| ids.get(&thread.image).copied().unwrap_or_default());
        }
        Named { findings: self, namer, processes: ids }
    }

    /// Those that were counted or sampled.
    fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        let counted = self.shadows.choices.iter().filter(|choice| choice.used && choice.counting > Counting::None);
        let sampled = self.samples.iter().flat_map(|samples| &samples.places).filter_map(|place| match place {
            tallyprof_sample::Place::File { binary, .. } => Some(binary),
            _ => None,
        });
        counted.map(|choice| &choice.binary).chain(sampled)
    }

    /// A module that is counted nowhere has no counts to be in doubt.
    fn add_gap(&self, namer: &mut Namer, process: ProcessId, binary: &Arc<Binary>, cause: &Note) {
        if self.shadows.find(binary).is_some_and(|choice| choice.used && choice.counting > Counting::None) {
            let module = Some(namer.module(binary));
            namer.profile_mut().gaps.push(Gap { process, module, cause: cause.clone() });
        }
    }

    /// A process that runs on untraced may load or start any module.
    fn add_gaps_after_release(&self, namer: &mut Namer, process: ProcessId, id: ImageId, cause: &Note) {
        let seen = self.samples.as_ref().filter(|samples| samples.sampler == Sampler::Perf);
        match seen.and_then(|samples| samples.images.iter().find(|image| image.id == id)) {
            Some(image) => image.binaries.iter().for_each(|binary| self.add_gap(namer, process, binary, cause)),
            None => namer.profile_mut().gaps.push(Gap { process, module: None, cause: cause.clone() }),
        }
    }

    fn describe_modules(&mut self, namer: &mut Namer) {
        // A sum with a run that counted a skipped module must know that it ran here too, whether or not it was sampled.
        if namer.profile_mut().runs[0].counting > Counting::None {
            let skipped = self.shadows.choices.iter().filter(|choice| choice.counting == Counting::None);
            for choice in skipped.filter(|choice| !choice.binary.is_system()) {
                namer.module(&choice.binary);
            }
        }
        for choice in self.shadows.choices.iter().filter(|choice| choice.counting > Counting::None) {
            let id = namer.module(&choice.binary);
            let module = &mut namer.profile_mut()[id];
            if choice.used {
                module.counting = choice.counting;
            } else {
                module.uncounted.clone_from(&choice.obstacle);
            }
            if let Some(reason) = choice.obstacle.clone() {
                let module = module.path.base_name().into();
                self.notes.push(match choice.used {
                    true => Note::ModulePartlyCounted { module, reason },
                    false => Note::ModuleUncounted { module, reason },
                });
            }
        }
    }

    fn add_counts(&mut self, namer: &mut Namer, process: ProcessId, tally: &Tally, module: &ModuleTally) {
        let (shadow, binary) = (&module.shadow, module.shadow.binary());
        if self.shadows.find(binary).is_none_or(|choice| choice.counting == Counting::None) {
            return;
        }
        let mut solution = shadow.solve(&module.counters, &module.departures);
        add_jumps_counted_as_arcs(module, &mut solution);
        namer.counts(process, binary, &solution.functions);

        let is_dynamic_linker = binary.export("_rtld_global").is_some();
        let mut arcs = Vec::with_capacity(solution.arcs.len());
        for arc in solution.arcs {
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

    /// A function that ran untouched has unknown counts, not zero ones.
    fn explain_uncounted(&mut self, namer: &mut Namer) {
        let counted = self.shadows.choices.iter().filter(|choice| choice.used && choice.counting > Counting::None);
        let mut shadows: FxHashMap<ModuleId, (&Shadow, Coverage)> = FxHashMap::default();
        for shadow in counted.filter_map(|choice| choice.shadow.as_deref()) {
            let (binary, coverage, module) = (shadow.binary(), shadow.coverage(), namer.module(shadow.binary()));
            for part in coverage.uncounted.iter().filter(|part| part.is_function && !binary.is_system()) {
                namer.function(binary, FileAddress(part.range.start));
            }
            shadows.insert(module, (shadow, coverage));
        }
        for function in &mut namer.profile_mut().functions {
            if let (Some((shadow, coverage)), Some(address)) =
                (function.module.and_then(|id| shadows.get(&id)), function.address)
                && shadow.function_at(address).is_none()
            {
                let reason = coverage.why_uncounted(address).unwrap_or("it lies outside the module's functions");
                function.uncounted = Some(reason.into());
            }
        }
    }
}

fn add_process(namer: &mut Namer, pid: i32, name: &str, files: &FileArguments) -> ProcessId {
    let processes = &mut namer.profile_mut().processes;
    processes.push(Process { run: RunId(0), pid: Some(pid.cast_unsigned()), name: name.into(), files: files.wait() });
    ProcessId::from_index(processes.len() - 1)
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

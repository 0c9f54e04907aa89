//! Turns what was measured into a profile.

use crate::extension::Extension;
use crate::named_counts::NamedCounts;
use crate::packed::PackedTally;
use crate::shadows::Shadows;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::Namer;
use tallyprof_profile::{Counting, Gap, ModuleId, Note, Process, ProcessId, Profile, Run, RunId, Sampler};
use tallyprof_rewrite::{Coverage, Shadow};
use tallyprof_sample::{FileArguments, ImageId, Samples};

/// One program in one process, as it ended or as it stands.
pub struct Measured {
    pub image: ImageId,
    pub pid: i32,
    pub has_ended: bool,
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
    /// In the order of their images, which is that of the profile's processes.
    pub processes: Vec<Arc<Measured>>,
    pub samples: Option<Samples>,
    pub shadows: Shadows,
    pub notes: Vec<Note>,
    pub embed_sources: bool,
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
    /// `counts` are of any of its processes.
    pub fn name(mut self, mut counts: NamedCounts) -> Named {
        self.notes.extend(self.describe_modules(&mut counts.namer));
        counts.add(&self, |_| true);
        let NamedCounts { mut namer, notes, .. } = counts;
        self.notes.extend(notes);
        self.run.sampler = self.samples.as_ref().map(|samples| samples.sampler);
        namer.profile_mut().runs.push(std::mem::take(&mut self.run));
        let mut ids = FxHashMap::default();
        let mut release = None;
        for measured in std::mem::take(&mut self.processes) {
            let Measured { image, pid, name, files, tally, gaps, released_for, unseen_libraries, .. } = &*measured;
            let process = add_process(&mut namer, *pid, name, files);
            ids.insert(*image, process);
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
    pub fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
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

    /// Gives the notes on them. It may be repeated as more become known.
    pub fn describe_modules(&self, namer: &mut Namer) -> Vec<Note> {
        // A sum with a run that counted a skipped module must know that it ran here too, whether or not it was sampled.
        if self.run.counting > Counting::None {
            let skipped = self.shadows.choices.iter().filter(|choice| choice.counting == Counting::None);
            for choice in skipped.filter(|choice| !choice.binary.is_system()) {
                namer.module(&choice.binary);
            }
        }
        let mut notes = Vec::new();
        for choice in self.shadows.choices.iter().filter(|choice| choice.counting > Counting::None) {
            let id = namer.module(&choice.binary);
            let module = &mut namer.profile_mut()[id];
            (module.counting, module.uncounted) =
                if choice.used { (choice.counting, None) } else { (Counting::None, choice.obstacle.clone()) };
            if let Some(reason) = choice.obstacle.clone() {
                let module = module.path.base_name().into();
                notes.push(match choice.used {
                    true => Note::ModulePartlyCounted { module, reason },
                    false => Note::ModuleUncounted { module, reason },
                });
            }
        }
        notes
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

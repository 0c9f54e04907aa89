//! Adding profiles up, one at a time.

use crate::parts::SECTIONS;
use crate::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

/// A sum with twice as many rows of samples gets coarser times.
const MAX_TIMED_ROWS: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    #[error("seconds and the weights of folded stacks cannot be summed; read them separately")]
    Units,
    #[error("CPU time and wall-clock time cannot be summed; read them separately, or record with one `--clock`")]
    Clocks,
    #[error("ticks of an unknown rate cannot be summed with other kinds of time; read them separately")]
    Ticks,
    #[error("`{0}` and `{1}` cannot be summed; read them separately")]
    Metrics(String, String),
    #[error("in the sum, {0}; read fewer profiles at once")]
    Invalid(#[from] Invalid),
}

/// Sums valid profiles. Code and stacks are shared; every run, process and thread keeps its own row.
#[derive(Default)]
pub struct Merger {
    /// Held back, so that a lone profile costs nothing.
    first: Option<Profile>,
    added: usize,
    sum: Profile,
    modules: FxHashMap<(RawPath, Option<String>), ModuleId>,
    files: FxHashMap<(RawPath, Option<u64>), FileId>,
    functions: FxHashMap<FunctionKey, FunctionId>,
    copies: FxHashMap<InlinedCopy, CopyId>,
    stacks: StackInterner,

    clock: Option<Clock>,
    some_unsampled: bool,
    /// How many rows of samples were left when their times were last made coarser.
    bounded_rows: usize,
    /// Modules that a recording ran without counting them, or `None` for all, with that recording's processes.
    uncounted: Vec<(Option<ModuleId>, Range<usize>)>,
}

/// Each build is a module of its own, so equal addresses of different builds never meet.
#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    module: Option<ModuleId>,
    address: Option<u64>,
    name: String,
    symbol: Option<String>,
    inlined: bool,
    /// Tells apart namesakes that have no address.
    source: Option<SourceLine>,
}

impl Merger {
    pub fn sum(profiles: impl IntoIterator<Item = Profile>) -> Result<Profile, MergeError> {
        let mut merger = Self::default();
        profiles.into_iter().try_for_each(|profile| merger.add(profile))?;
        merger.finish()
    }

    /// One run, of two of the same command: `counted` has no samples, and `untouched` nothing else.
    pub fn counts_with_time_of(mut counted: Profile, mut untouched: Profile) -> Result<Profile, MergeError> {
        let processes = pair_processes(&mut counted.processes, std::mem::take(&mut untouched.processes));
        let timed = untouched.runs.pop().unwrap_or_default();
        if let Some(run) = counted.runs.last_mut() {
            let statuses = timed.exit_status.zip(run.exit_status).filter(|(untouched, counted)| untouched != counted);
            counted
                .notes
                .extend(statuses.map(|(untouched, counted)| Note::RunsEndedDifferently { untouched, counted }));
            *run = Run { counting: run.counting, exit_status: run.exit_status, ..timed };
        }
        for module in &mut untouched.modules {
            let same = counted.modules.iter().find(|it| (&it.path, &it.build_id) == (&module.path, &module.build_id));
            same.into_iter().for_each(|same| module.clone_from(same));
        }

        let mut merger = Self::default();
        for (mut profile, processes) in [(counted, None), (untouched, Some(processes))] {
            let map = merger.absorb_tables(&mut profile, processes);
            SECTIONS.iter().for_each(|section| section.merge(&mut merger.sum, &mut profile, &map));
        }
        merger.finish()
    }

    pub fn add(&mut self, profile: Profile) -> Result<(), MergeError> {
        self.added += 1;
        if self.added == 1 {
            self.first = Some(profile);
            return Ok(());
        }
        if let Some(first) = self.first.take() {
            self.absorb(first)?;
        }
        self.absorb(profile)
    }

    pub fn finish(mut self) -> Result<Profile, MergeError> {
        if let Some(only) = self.first {
            return Ok(only);
        }
        if self.some_unsampled && self.sum.metric().is_some() {
            self.sum.notes.push(Note::SomeRunsUnsampled);
        }
        self.note_rebuilds();
        self.add_gaps();
        SECTIONS.iter().for_each(|section| section.finish_merging(&mut self.sum));
        self.sum.validate()?;
        Ok(self.sum)
    }

    fn absorb(&mut self, mut profile: Profile) -> Result<(), MergeError> {
        self.align_metrics(&mut profile)?;
        self.check_measure(&profile)?;
        let uncounted = uncounted_modules(&mut profile);
        let first_process = self.sum.processes.len();
        let map = self.absorb_tables(&mut profile, None);
        let processes = first_process..self.sum.processes.len();
        self.uncounted.extend(uncounted.into_iter().map(|module| (map.apply(module), processes.clone())));
        self.some_unsampled |= profile.metric().is_none();
        // The views judge for themselves whether the sum has too few samples.
        profile.notes.retain(|note| note.topic() != Topic::FewSamples);
        SECTIONS.iter().for_each(|section| section.merge(&mut self.sum, &mut profile, &map));
        if self.sum.samples().len() > 2 * self.bounded_rows.max(MAX_TIMED_ROWS) {
            self.sum.bound_slices(MAX_TIMED_ROWS);
            self.bounded_rows = self.sum.samples().len();
        }
        Ok(())
    }

    /// Other tools name their metrics freely. Those that are shown must be alike, and then get one name.
    fn align_metrics(&mut self, profile: &mut Profile) -> Result<(), MergeError> {
        let Some(((old, old_unit), (new, new_unit))) = self.sum.shown_measure().zip(profile.shown_measure()) else {
            return Ok(());
        };
        let has_own_message = |unit| matches!(unit, Unit::Ticks | Unit::Weight);
        if old_unit != new_unit && (has_own_message(old_unit) || has_own_message(new_unit)) {
            return Ok(());
        }
        if !self.sum.measures_as(profile) {
            return Err(MergeError::Metrics(old.into(), new.into()));
        }
        if old != new {
            let common = Metric::sampled(old_unit, Vec::new()).name;
            for shown in [&mut self.sum, &mut *profile].into_iter().filter_map(|it| it.metrics.first_mut()) {
                shown.name.clone_from(&common);
            }
        }
        if self.sum.is_imported() || profile.is_imported() {
            let [old, new] = [&self.sum, &*profile].map(|profile| {
                let of_events = profile.other_events.times.iter().map(Times::name);
                BTreeSet::from_iter(profile.metrics.iter().skip(1).map(|metric| &*metric.name).chain(of_events))
            });
            let notes = old.symmetric_difference(&new).map(|&name| Note::MetricOfSomeRuns { name: name.into() });
            let notes: Vec<Note> = notes.collect();
            profile.notes.extend(notes);
        }
        Ok(())
    }

    fn check_measure(&mut self, profile: &Profile) -> Result<(), MergeError> {
        if self.sum.time_unit().zip(profile.time_unit()).is_some_and(|(old, new)| old != new) {
            return Err(MergeError::Ticks);
        }
        let clock = profile.clock();
        let has_measure = |profile: &Profile, clock: Option<Clock>| profile.metric().is_some() || clock.is_some();
        if !has_measure(profile, clock) {
            return Ok(());
        }
        let are_alike = |new: &Metric| self.sum.metrics.iter().all(|old| old.name != new.name || old.unit == new.unit);
        if has_measure(&self.sum, self.clock)
            && (self.sum.unit() != profile.unit() || !profile.metrics.iter().all(are_alike))
        {
            return Err(MergeError::Units);
        }
        if clock.zip(self.clock).is_some_and(|(new, old)| new != old) {
            return Err(MergeError::Clocks);
        }

        self.clock = self.clock.or(clock);
        Ok(())
    }

    /// Moves the rows that ids point at. Each table refers only to those before it. A profile that has given up
    /// its processes for some of the sum's comes with `paired`.
    fn absorb_tables(&mut self, profile: &mut Profile, paired: Option<Vec<ProcessId>>) -> IdMap {
        let mut map = IdMap::default();
        map.runs = Some(profile.runs.drain(..).map(|run| RunId::from_index(push(&mut self.sum.runs, run))).collect());
        let processes = map.apply(std::mem::take(&mut profile.processes)).into_iter();
        let moved = processes.map(|row| ProcessId::from_index(push(&mut self.sum.processes, row))).collect();
        map.processes = paired.or(Some(moved));
        let threads = map.apply(std::mem::take(&mut profile.threads)).into_iter();
        map.threads = Some(threads.map(|row| ThreadId::from_index(push(&mut self.sum.threads, row))).collect());
        map.modules = Some(profile.modules.drain(..).map(|module| self.module(module)).collect());
        map.files = Some(profile.files.drain(..).map(|file| self.file(file)).collect());
        map.functions = Some(profile.functions.drain(..).map(|function| self.function(map.apply(function))).collect());
        let frames = profile.frames.iter().map(|&frame| self.stacks.frame(&mut self.sum, map.apply(frame)));
        map.frames = Some(frames.collect());
        // The caller of a copy or a stack comes before it, so the map is used while it grows.
        map.copies = Some(Vec::with_capacity(profile.copies.len()));
        for &copy in &profile.copies {
            let moved = self.copies.entry(map.apply(copy));
            let moved = *moved.or_insert_with_key(|&copy| CopyId::from_index(push(&mut self.sum.copies, copy)));
            map.copies.get_or_insert_default().push(moved);
        }
        map.stacks = Some(Vec::with_capacity(profile.stacks.len()));
        for &stack in &profile.stacks {
            let moved = self.stacks.stack(&mut self.sum, map.apply(stack));
            map.stacks.get_or_insert_default().push(moved);
        }
        map
    }

    fn module(&mut self, module: Module) -> ModuleId {
        // One build may sit in different folders on different machines.
        let place =
            if module.build_id.is_some() { RawPath::from(&*module.path.base_name()) } else { module.path.clone() };
        let next = ModuleId::from_index(self.sum.modules.len());
        let id = *self.modules.entry((place, module.build_id.clone())).or_insert(next);
        if id == next {
            self.sum.modules.push(module);
        } else if self.sum[id].counting != module.counting {
            self.sum.notes.push(Note::UnlikeDetail { module: module.path.base_name().into() });
            if module.counting > self.sum[id].counting {
                self.sum[id] = module;
            }
        }
        id
    }

    fn file(&mut self, file: SourceFile) -> FileId {
        let next = FileId::from_index(self.sum.files.len());
        let id = *self.files.entry((file.path.clone(), file.checksum)).or_insert(next);
        if id == next {
            self.sum.files.push(file);
        } else if self.sum[id].text.is_none() {
            self.sum[id].text = file.text;
        }
        id
    }

    fn function(&mut self, function: Function) -> FunctionId {
        let key = FunctionKey {
            module: function.module,
            address: function.address,
            name: function.name.clone(),
            symbol: function.symbol.clone(),
            inlined: function.inlined,
            source: function.source.filter(|_| function.address.is_none()),
        };
        let next = FunctionId::from_index(self.sum.functions.len());
        let id = *self.functions.entry(key).or_insert(next);
        if id == next {
            self.sum.functions.push(function);
            return id;
        }
        let known = &mut self.sum[id];
        known.source = known.source.or(function.source);
        known.size = known.size.or(function.size);
        known.uncounted = known.uncounted.take().or(function.uncounted);
        if known.code.is_empty() {
            known.code = function.code;
        }
        id
    }

    /// What one run counted and another did not has counts for only a part of the sum.
    fn add_gaps(&mut self) {
        let has_counts =
            self.sum.runs.iter().any(|run| run.origin == Origin::Recorded && run.counting > Counting::None);
        for (module, processes) in std::mem::take(&mut self.uncounted) {
            let cause = match module.map(|module| &self.sum[module]) {
                Some(module) if module.counting > Counting::None => {
                    Note::UnlikeDetail { module: module.path.base_name().into() }
                }
                None if has_counts => Note::SomeRunsUncounted,
                _ => continue,
            };
            let gap = |process| Gap { process: ProcessId::from_index(process), module, cause: cause.clone() };
            self.sum.gaps.extend(processes.map(gap));
        }
    }

    fn note_rebuilds(&mut self) {
        let mut paths: Vec<_> = self.sum.modules.iter().map(|module| module.path.clone()).collect();
        paths.sort();
        for builds in paths.chunk_by(PartialEq::eq).filter(|builds| builds.len() > 1) {
            self.sum.notes.push(Note::UnlikeBuilds { path: builds[0].text().into() });
        }
    }
}

/// What a recording ran uncounted. One that counted nothing does not even know all its modules, which `None` stands for.
fn uncounted_modules(profile: &mut Profile) -> Vec<Option<ModuleId>> {
    let recordings = || profile.runs.iter().filter(|run| run.origin == Origin::Recorded);
    let Some(counting) = recordings().map(|run| run.counting).max() else { return Vec::new() };
    if counting > Counting::None {
        let uncounted = profile.modules.iter().enumerate().filter(|(_, module)| module.counting == Counting::None);
        return uncounted.map(|(index, _)| Some(ModuleId::from_index(index))).collect();
    }
    // A run that was too short for a sample has no process yet, and a gap needs one.
    if profile.processes.is_empty() {
        profile.processes.push(Process::default());
    }
    vec![None]
}

/// Takes each of `others` for the next of `known` that has its name, or else adds it.
fn pair_processes(known: &mut Vec<Process>, others: Vec<Process>) -> Vec<ProcessId> {
    let mut unpaired: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for (index, process) in known.iter().enumerate().rev() {
        unpaired.entry(process.name.clone()).or_default().push(index);
    }
    let pair = |other: Process| {
        let found = unpaired.get_mut(&other.name).and_then(Vec::pop);
        ProcessId::from_index(found.unwrap_or_else(|| push(known, other)))
    };
    others.into_iter().map(pair).collect()
}

fn push<T>(table: &mut Vec<T>, row: T) -> usize {
    table.push(row);
    table.len() - 1
}

//! From summed counters and coverage mappings to the model.

use super::bytes::{Flaw, Names, read_names};
use super::executable::Executable;
use super::{Build, mapping};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use tallyprof_profile::*;

#[derive(Default)]
pub struct Assembler {
    profile: Profile,
    files: FxHashMap<PathBuf, FileId>,
    /// By name and place: a library's function that several programs hold is one row.
    mapped: FxHashMap<(u64, SourceLine), FunctionId>,
    /// `None` where the first counter is not known to count calls.
    calls: Vec<Option<u64>>,
    below_zero: usize,
}

impl Assembler {
    /// `builds` are those that this executable wrote; with none, all its code counts as never run.
    pub fn add_executable(&mut self, path: &Path, executable: &Executable, builds: &[Build]) -> Result<(), Flaw> {
        let resolved = path.canonicalize().unwrap_or_else(|_| path.into());
        let module = self.add_module(RawPath::from(&resolved), executable.build_id);
        if !executable.has_mapping() {
            self.note(Note::NoCoverageMapping { path: path.display().to_string() });
            self.add_unmapped(builds, Some(module));
            return Ok(());
        }
        let counters = counters_by_function(builds);
        let names = executable.names()?;
        let tables = executable.file_tables()?;
        // A unit lists headers that hold no code, so a file gets its row only when a function needs it.
        let mut ids: FxHashMap<(u64, usize), FileId> = FxHashMap::default();
        for record in executable.functions()? {
            let table = tables.get(&record.file_table).ok_or("a function belongs to no compilation unit")?;
            let values = counters.get(&(record.name, record.hash)).map(|values| &**values);
            let file = |index| {
                let path = table.get(index)?;
                Some(*ids.entry((record.file_table, index)).or_insert_with(|| self.file(path)))
            };
            let decoded = mapping::decode(record.mapping, values, file)?;
            let mut function = decoded.function;
            function.unused &= record.hash == 0;
            self.below_zero += decoded.below_zero;
            let own_part = function.own_part();
            let Some(first) = function.regions.iter().find(|region| Some(region.span.part) == own_part) else {
                continue;
            };
            let source = SourceLine { file: function.parts[first.span.part as usize], line: first.span.start.line };
            function.function = match self.mapped.get(&(record.name, source)) {
                Some(&known) => known,
                None => {
                    let symbol = names.get(&record.name).ok_or("a function has no name")?;
                    let new = self.add_function(symbol, module, Some(source));
                    self.mapped.insert((record.name, source), new);
                    new
                }
            };
            self.add_calls(function.function, function.calls());
            self.profile.coverage.functions.push(function);
        }
        Ok(())
    }

    /// Without a mapping, a function is known by its build ID, its name and its structure.
    pub fn add_unmapped(&mut self, builds: &[Build], module: Option<ModuleId>) {
        let mut modules = FxHashMap::default();
        let mut functions = FxHashMap::default();
        let mut names = Names::default();
        for build in builds {
            // `Sum::add` has checked the names.
            let _ = read_names(&build.names, &mut names);
            let module = module.unwrap_or_else(|| {
                *modules.entry(&build.id).or_insert_with(|| {
                    let id = build.id.as_ref().map(|id| format!(" {:.8}", hexadecimal(id))).unwrap_or_default();
                    self.add_module(RawPath::from(&format!("[profraw{id}]")), build.id.as_deref())
                })
            });
            for record in &build.records {
                let key = (module, record.name, record.hash, record.counters.len());
                let symbol = names.get(&record.name).map_or("", String::as_str);
                let function = *functions.entry(key).or_insert_with(|| self.add_function(symbol, module, None));
                let values = build.counters[record.counters.clone()].to_vec();
                if build.entry_first {
                    self.add_calls(function, values[0]);
                }
                self.profile.coverage.raw.push(RawCounters { function, hash: record.hash, values });
            }
        }
        let mut namesakes: Vec<_> = functions.keys().map(|&(module, name, ..)| (module, name)).collect();
        namesakes.sort_unstable();
        if modules.len() > 1 || namesakes.windows(2).any(|pair| pair[0] == pair[1]) {
            self.note(Note::ProfrawsOfSeveralBuilds);
        }
        if builds.iter().any(|build| !build.entry_first) {
            self.note(Note::ProfrawsWithoutCalls);
        }
    }

    pub fn finish(mut self) -> Profile {
        if self.below_zero > 0 {
            self.note(Note::CountsBelowZero { counts: self.below_zero as u64 });
        }
        let Self { mut profile, calls, .. } = self;
        profile.coverage.combine(&profile.functions);
        let name = profile.modules.first().map(|module| module.path.base_name().into_owned()).unwrap_or_default();
        profile.runs.push(Run { origin: Origin::Profraw, counting: Counting::Calls, ..Run::default() });
        profile.processes.push(Process { name, ..Process::default() });
        let functions = calls.into_iter().enumerate().filter_map(|(index, calls)| {
            let calls = calls.filter(|&calls| calls > 0)?;
            Some(FunctionCount { function: FunctionId::from_index(index), calls, instructions: None })
        });
        profile.counts.add(ProcessId(0), Counts { functions: functions.collect(), ..Counts::default() });
        profile
    }

    fn add_module(&mut self, path: RawPath, build_id: Option<&[u8]>) -> ModuleId {
        let build_id = build_id.map(hexadecimal);
        self.profile.modules.push(Module { path, build_id, counting: Counting::Calls, ..Module::default() });
        ModuleId::from_index(self.profile.modules.len() - 1)
    }

    fn file(&mut self, path: &Path) -> FileId {
        let files = &mut self.profile.files;
        *self.files.entry(path.into()).or_insert_with(|| {
            files.push(SourceFile { path: path.into(), ..SourceFile::default() });
            FileId::from_index(files.len() - 1)
        })
    }

    fn add_function(&mut self, symbol: &str, module: ModuleId, source: Option<SourceLine>) -> FunctionId {
        let name = tallyprof_binary::demangle(without_file(symbol)).to_string();
        let symbol = Some(symbol.into());
        self.profile.functions.push(Function { name, symbol, module: Some(module), source, ..Function::default() });
        self.calls.push(None);
        FunctionId::from_index(self.calls.len() - 1)
    }

    fn add_calls(&mut self, function: FunctionId, calls: u64) {
        let sum = self.calls[function.index()].get_or_insert(0);
        *sum = sum.saturating_add(calls);
    }

    fn note(&mut self, note: Note) {
        if !self.profile.notes.contains(&note) {
            self.profile.notes.push(note);
        }
    }
}

/// By name and hash, for the functions that ran.
fn counters_by_function(builds: &[Build]) -> FxHashMap<(u64, u64), Cow<'_, [u64]>> {
    let mut found: FxHashMap<_, Cow<[u64]>> = FxHashMap::default();
    for build in builds {
        for record in &build.records {
            let values = &build.counters[record.counters.clone()];
            if values.iter().any(|&value| value > 0) {
                let add = |sums: &mut Cow<[u64]>| {
                    sums.to_mut().iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.saturating_add(value));
                };
                found.entry((record.name, record.hash)).and_modify(add).or_insert(values.into());
            }
        }
    }
    found
}

/// Clang puts the file before the name of a static function. Objective-C has colons in names of its own.
fn without_file(symbol: &str) -> &str {
    if symbol.ends_with(']') { symbol } else { symbol.rsplit([':', ';']).next().unwrap_or(symbol) }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! The .profraw files of rustc and clang, and the coverage mapping in the programs that wrote them.

mod assemble;
mod bytes;
mod executable;
mod mapping;
mod raw;

pub use raw::{Unusable, is_raw, recognises};

use assemble::Assembler;
use executable::Executable;
use raw::{RawProfile, Record};
use std::path::{Path, PathBuf};
use tallyprof_binary::Binary;
use tallyprof_profile::{Note, Profile};

/// A message names this many files, and counts the rest.
const MAX_NAMED_FILES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe_failures(.0))]
    NothingUsable(Vec<String>),
    #[error(transparent)]
    Binary(#[from] tallyprof_binary::Error),
    #[error("cannot read the coverage mapping of {}: {cause}; build it again", path.display())]
    Mapping { path: PathBuf, cause: String },
}

fn describe_failures(failures: &[String]) -> String {
    match failures {
        [only] => only.clone(),
        _ => format!("none of these .profraw files can be used:\n  {}", failures.join("\n  ")),
    }
}

/// The counters of one build of one module, over all its runs.
struct Build {
    id: Option<Vec<u8>>,
    record_size: usize,
    entry_first: bool,
    records: Vec<Record>,
    names: Vec<u8>,
    counters: Vec<u64>,
    files: Vec<PathBuf>,
}

impl Build {
    fn holds(&self, raw: &RawProfile) -> bool {
        (self.id.as_deref(), self.counters.len(), self.entry_first)
            == (raw.build_id, raw.counters.len(), raw.entry_first)
            && self.records == raw.records
            && self.names == raw.names
    }

    fn came_from(&self, executable: &Executable) -> bool {
        match (&self.id, executable.build_id) {
            (Some(own), Some(other)) => own == other,
            _ => executable.has_functions(&self.names, &self.records, self.record_size),
        }
    }
}

/// Sums .profraw files, holding one at a time. Counters are summed first, and regions worked out once.
#[derive(Default)]
pub struct Sum {
    builds: Vec<Build>,
    /// Why files were left out, each as a clause that starts with a file's name.
    failures: Vec<String>,
}

impl Sum {
    pub fn is_empty(&self) -> bool {
        self.builds.is_empty() && self.failures.is_empty()
    }

    /// Adds all of a file, or none of it and a note.
    pub fn add(&mut self, path: &Path, bytes: &[u8]) {
        match self.parse(bytes) {
            Ok(profiles) => profiles.into_iter().for_each(|raw| self.add_profile(path, raw)),
            Err(cause) => self.failures.push(format!("{} {cause}", path.display())),
        }
    }

    fn parse<'a>(&self, bytes: &'a [u8]) -> Result<Vec<RawProfile<'a>>, Unusable> {
        let profiles = raw::parse(bytes)?;
        for raw in profiles.iter().filter(|raw| !self.builds.iter().any(|build| build.holds(raw))) {
            let mut names = bytes::Names::default();
            bytes::read_names(raw.names, &mut names)?;
            if !raw.records.iter().all(|record| names.contains_key(&record.name)) {
                return Err("a function has no name".into());
            }
        }
        Ok(profiles)
    }

    fn add_profile(&mut self, path: &Path, raw: RawProfile) {
        if let Some(build) = self.builds.iter_mut().find(|build| build.holds(&raw)) {
            build.counters.iter_mut().zip(raw.counters).for_each(|(sum, count)| *sum = sum.saturating_add(count));
            build.files.push(path.into());
            return;
        }
        self.builds.push(Build {
            id: raw.build_id.map(Vec::from),
            record_size: raw.record_size,
            entry_first: raw.entry_first,
            records: raw.records,
            names: raw.names.into(),
            counters: raw.counters,
            files: vec![path.into()],
        });
    }

    /// With executables, the profile has regions; without, it has the bare counters of each function.
    pub fn finish(self, executables: &[PathBuf]) -> Result<Profile, Error> {
        let Self { mut builds, mut failures } = self;
        let mut assembler = Assembler::default();
        let mut usable = executables.is_empty() && !builds.is_empty();
        if executables.is_empty() {
            assembler.add_unmapped(&std::mem::take(&mut builds), None);
        }
        let mut uninstrumented = Vec::new();
        for path in executables {
            let binary = Binary::open(path)?;
            let bad_mapping = |cause: String| Error::Mapping { path: path.clone(), cause };
            let executable = Executable::parse(binary.data()).map_err(|cause| bad_mapping(cause.to_string()))?;
            if !executable.is_instrumented() {
                uninstrumented.push(path);
                continue;
            }
            let own: Vec<_> = builds.extract_if(.., |build| build.came_from(&executable)).collect();
            usable |= !own.is_empty();
            assembler.add_executable(path, &executable, &own).map_err(|flaw| bad_mapping(flaw.into()))?;
        }
        let expected = match executables {
            [only] => only.display().to_string(),
            _ => "any `--exe`".into(),
        };
        for file in builds.iter().flat_map(|build| &build.files) {
            failures.push(format!(
                "{} has counts from another build or program than {expected}; delete it, or name that one with `--exe`",
                file.display()
            ));
        }
        if failures.len() > MAX_NAMED_FILES + 1 {
            let rest = failures.split_off(MAX_NAMED_FILES).len();
            failures.push(format!("{rest} more files cannot be used either"));
        }
        let advice = "build it with `-C instrument-coverage`, or `-fprofile-instr-generate -fcoverage-mapping`";
        let uninstrumented =
            uninstrumented.iter().map(|path| format!("{} is not instrumented; {advice}", path.display()));
        failures.splice(..0, uninstrumented);
        if !usable {
            return Err(Error::NothingUsable(failures));
        }
        let mut profile = assembler.finish();
        profile.notes.splice(..0, failures.into_iter().map(|cause| Note::SkippedInput { cause }));
        Ok(profile)
    }
}

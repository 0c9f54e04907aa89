//! What to run, and what to measure.

use globset::{Glob, GlobSet, GlobSetBuilder};
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use tallyprof_binary::{Binary, demangle};
use tallyprof_profile::{Clock, Counting, Sampler};

#[derive(Clone, Debug)]
pub enum Subject {
    Command(Vec<OsString>),
    /// One that is running.
    Process(i32),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub subject: Subject,
    pub counting: Counting,
    /// System libraries to count too.
    pub instrument: Patterns,
    /// Modules and functions to leave alone.
    pub skip: Patterns,
    /// Samples a second, per thread; 0 for none.
    pub frequency: f64,
    pub clock: Clock,
    pub sampler: Option<Sampler>,
    pub use_ptrace: bool,
    pub duration: Option<Duration>,
    pub delay: Option<Duration>,
    pub start_at: Option<String>,
    pub embed_sources: bool,
}

/// Shell patterns for the names of modules or functions.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    globs: GlobSet,
}

impl Patterns {
    pub fn new(texts: Vec<String>) -> Result<Self, globset::Error> {
        let mut globs = GlobSetBuilder::new();
        for text in &texts {
            globs.add(Glob::new(text)?);
        }
        Ok(Self { globs: globs.build()?, texts })
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// The patterns that match this name.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        self.globs.matches(name)
    }

    /// Each pattern with the entry of each function whose symbol it matches, or whose name, with or without parameters.
    pub fn matching_functions(&self, binary: &Binary) -> Vec<(usize, u64)> {
        let mut found = Vec::new();
        for function in if self.is_empty() { &[] } else { binary.symbols().functions() } {
            let names = function.names.iter().flat_map(|symbol| [symbol.to_string(), demangle(symbol).to_string()]);
            for name in names.chain([function.name(binary)]) {
                let without_parameters = name.split_once('(').map_or(&*name, |(before, _)| before);
                let patterns = [&*name, without_parameters].into_iter().flat_map(|name| self.matching(name));
                found.extend(patterns.map(|pattern| (pattern, function.address)));
            }
        }
        found
    }

    /// Those that match the path, the file's name, or that name without some of its suffixes: `libz.so.1.2.13` answers
    /// to `libz.so.1` and to `libz`.
    pub fn matching_module(&self, path: &Path) -> Vec<usize> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stems = name.match_indices('.').map(|(end, _)| &name[..end]).chain([&*name]);
        stems.flat_map(|stem| self.matching(stem)).chain(self.globs.matches(path)).collect()
    }
}

impl Options {
    pub(crate) fn is_attached(&self) -> bool {
        matches!(self.subject, Subject::Process(_))
    }

    /// Whether any code of ours is put into the program.
    pub fn changes_code(&self, extensions: &[Box<dyn crate::extension::Extension>]) -> bool {
        self.counting > Counting::None || extensions.iter().any(|extension| extension.needs_tracing().is_some())
    }
}

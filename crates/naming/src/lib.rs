//! Turns addresses into the modules, files, functions and stacks of a profile.
//!
//! Internal to tallyprof: this API may change in any release.

mod bias;
mod copies;
mod counts;
mod flow;
mod jit;
mod jumps;
mod lines;
mod optimised;
mod removed;
mod samples;
mod sources;
mod stacks;
mod uncounted;
mod visits;

pub use counts::ArcRun;
pub use optimised::{WayIn, ways_into_copies};
pub use sources::code_at;
pub use stacks::Spot;
pub use visits::Visit;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tallyprof_binary::{Binary, DebugInfo, DeclarationId, FileAddress, SourceFileId, SourcePosition, unnamed};
use tallyprof_profile::{
    CopyId, Counting, Counts, FileId, Function, FunctionId, InlinedCopy, Module, ModuleId, Note, ProcessId, Profile,
    RawPath, SourceFile, SourceLine, StackInterner, Thread, ThreadId,
};

/// Fewer items than this are not worth waking other threads for.
const LEAST_PARALLEL: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Keep the text of source files and the machine code of functions in the profile.
    pub embed_sources: bool,
}

/// Call it before anything is named, and never while the program runs. Gives a note if it fails.
pub fn fetch_debug_info<'a>(binaries: impl Iterator<Item = &'a Arc<Binary>>) -> Option<Note> {
    let cause = tallyprof_binary::fetch_debug_info(binaries.map(|binary| &**binary)).err()?;
    Some(Note::DebugInfoNotFetched { cause: cause.to_string() })
}

/// Reads what naming will need for the counts of the function at `entry`.
pub fn prefetch(binary: &Binary, entry: FileAddress) {
    let Some(info) = binary.debug_info() else { return };
    info.position_at(entry);
    let Some(scopes) = info.scopes_at(entry) else { return };
    let functions = scopes.calls.iter().map(|call| call.function).chain([scopes.function]);
    let files: FxHashSet<SourceFileId> = functions.filter_map(|id| Some(info.definition_of(id)?.file)).collect();
    // Only inlined functions are looked for in the source.
    for file in files.into_iter().filter(|_| !scopes.calls.is_empty()) {
        removed::outline_of(binary.root().map(|root| &**root), &info.path(file));
    }
}

/// What has been named in one binary.
#[derive(Clone)]
struct Named {
    binary: Arc<Binary>,
    id: ModuleId,
    /// Its debug info is worth reading, although it may be a system library.
    wants_lines: bool,
    /// By entry, and by the start of a cold part that has no symbol.
    functions: FxHashMap<u64, FunctionId>,
    inlined: FxHashMap<DeclarationId, FunctionId>,
    /// By the entry of an inlined call.
    copies: FxHashMap<DeclarationId, Option<CopyId>>,
    files: FxHashMap<SourceFileId, FileId>,
    /// Instructions and seconds: they decide whose lack of symbols is worth a note.
    weight: (u64, f64),
    /// By entry.
    instructions: FxHashMap<u64, bias::Instructions>,
}

/// Fills a [`Profile`], adding each thing only once. Give it counts before samples: they tell which system libraries
/// need lines, and which cold parts of a stripped binary belong to which function.
#[derive(Clone, Default)]
pub struct Namer {
    options: Options,
    profile: Profile,
    binaries: Vec<Named>,
    /// Indexes into `binaries`, by the address of the `Binary`, which is kept alive there.
    binary_indexes: FxHashMap<usize, usize>,
    pseudo_modules: FxHashMap<&'static str, ModuleId>,
    files: FxHashMap<RawPath, FileId>,
    /// Inlined functions, and those of pseudo-modules.
    without_address: FxHashMap<(Option<ModuleId>, String, Option<SourceLine>), FunctionId>,
    copies: FxHashMap<InlinedCopy, CopyId>,
    threads: FxHashMap<(ProcessId, Option<u32>), ThreadId>,
    /// The rows of the process that is being counted. Those of the others are packed in the profile.
    open_counts: Option<(ProcessId, Counts)>,
    traces: removed::Traces,
    stacks: StackInterner,
}

impl Namer {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// For runs, processes and notes, and to say how a module or function was counted. Remove nothing.
    pub fn profile_mut(&mut self) -> &mut Profile {
        &mut self.profile
    }

    pub fn module(&mut self, binary: &Arc<Binary>) -> ModuleId {
        let index = self.index_of(binary);
        self.binaries[index].id
    }

    /// The row of a thread, which takes the last name given.
    pub fn thread(&mut self, process: ProcessId, tid: Option<u32>, name: &str) -> ThreadId {
        let threads = &mut self.profile.threads;
        let id = *self.threads.entry((process, tid)).or_insert_with(|| {
            threads.push(Thread { process, tid, ..Thread::default() });
            ThreadId::from_index(threads.len() - 1)
        });
        name.clone_into(&mut threads[id.index()].name);
        id
    }

    /// The function whose machine code holds `address`, never an inlined one.
    pub fn function(&mut self, binary: &Arc<Binary>, address: FileAddress) -> FunctionId {
        let index = self.index_of(binary);
        self.function_in(index, entry_of(binary, address), || describe(binary, address))
    }

    /// The line of the instruction at `address`; within inlined code, that of the innermost function.
    pub fn source_line(&mut self, binary: &Arc<Binary>, address: FileAddress) -> Option<SourceLine> {
        let index = self.index_of(binary);
        let position = self.debug_info(index, binary)?.position_at(address);
        self.line_in(index, position)
    }

    /// Says that the unnamed code at `part` is a cold part of the function at `entry`. Counted blocks say so too.
    pub fn attach_cold_part(&mut self, binary: &Arc<Binary>, part: FileAddress, entry: FileAddress) {
        if let Some(part) = binary.symbols().at(part).filter(|part| part.names.is_empty()) {
            let (index, function) = (self.index_of(binary), self.function(binary, entry));
            self.binaries[index].functions.entry(part.address).or_insert(function);
        }
    }

    /// Adds where functions are defined, the checksums of sources, and notes on uncounted code and missing symbols.
    pub fn finish(mut self) -> Profile {
        self.close_counts();
        self.profile.counts.shrink();
        for index in 0..self.binaries.len() {
            self.define_functions(index);
            self.add_uncounted_copies(index);
        }
        if self.options.embed_sources {
            self.embed_code();
        }
        self.read_sources();
        self.profile.notes.splice(..0, uncounted::notes_on_uncounted(&self.profile));
        self.advise();
        self.profile
    }

    fn index_of(&mut self, binary: &Arc<Binary>) -> usize {
        *self.binary_indexes.entry(Arc::as_ptr(binary) as usize).or_insert_with(|| {
            let (path, system) = (binary.path().into(), binary.is_system());
            self.profile.modules.push(Module { path, build_id: Some(binary.build_id()), system, ..Module::default() });
            self.binaries.push(Named {
                binary: binary.clone(),
                id: ModuleId::from_index(self.profile.modules.len() - 1),
                wants_lines: !system,
                functions: FxHashMap::default(),
                inlined: FxHashMap::default(),
                copies: FxHashMap::default(),
                files: FxHashMap::default(),
                weight: (0, 0.0),
                instructions: FxHashMap::default(),
            });
            self.binaries.len() - 1
        })
    }

    fn debug_info<'a>(&self, index: usize, binary: &'a Binary) -> Option<&'a DebugInfo> {
        let named = &self.binaries[index];
        (named.wants_lines || self.profile[named.id].counting > Counting::None).then(|| binary.debug_info())?
    }

    fn function_in(&mut self, index: usize, entry: u64, describe: impl FnOnce() -> Function) -> FunctionId {
        let named = &mut self.binaries[index];
        *named.functions.entry(entry).or_insert_with(|| {
            self.profile.functions.push(Function { module: Some(named.id), ..describe() });
            FunctionId::from_index(self.profile.functions.len() - 1)
        })
    }

    fn function_without_address(&mut self, function: Function) -> FunctionId {
        *self.without_address.entry((function.module, function.name.clone(), function.source)).or_insert_with(|| {
            self.profile.functions.push(function);
            FunctionId::from_index(self.profile.functions.len() - 1)
        })
    }

    fn line_in(&mut self, index: usize, position: Option<SourcePosition>) -> Option<SourceLine> {
        let SourcePosition { file, line } = position?;
        let Named { binary, files, .. } = &mut self.binaries[index];
        let info = binary.debug_info()?;
        let file = *files.entry(file).or_insert_with(|| {
            *self.files.entry(RawPath::from(&info.path(file))).or_insert_with_key(|path| {
                self.profile.files.push(SourceFile { path: path.clone(), ..SourceFile::default() });
                FileId::from_index(self.profile.files.len() - 1)
            })
        });
        Some(SourceLine { file, line })
    }

    /// Left to the end, when it is known whose debug info is read.
    fn define_functions(&mut self, index: usize) {
        let binary = self.binaries[index].binary.clone();
        let mut functions: Vec<_> = self.binaries[index].functions.iter().map(|(&entry, &id)| (id, entry)).collect();
        functions.retain(|&(id, entry)| self.profile[id].address == Some(entry));
        functions.sort_unstable();
        let Some(info) = functions.first().and_then(|_| self.debug_info(index, &binary)) else { return };
        let definitions = map_in_parallel(&functions, |&(_, entry)| info.definition_at(FileAddress(entry)));
        for ((id, entry), definition) in functions.into_iter().zip(definitions) {
            self.profile[id].source = self.line_in(index, definition);
            let function = &mut self.profile[id];
            if function.symbol.is_none()
                && function.size.is_some()
                && let Some(name) = info.function_at(FileAddress(entry)).and_then(|id| info.declaration(id).name)
            {
                function.name = name;
            }
        }
    }
}

/// Of the function that holds `address`; code in none stands for itself.
fn entry_of(binary: &Binary, address: FileAddress) -> u64 {
    binary.symbols().at(address).map_or(address.0, |symbol| symbol.address)
}

fn describe(binary: &Binary, address: FileAddress) -> Function {
    let Some(symbol) = binary.symbols().at(address) else {
        return Function { name: unnamed(binary, address), address: Some(address.0), ..Function::default() };
    };
    Function {
        name: symbol.name(binary),
        symbol: symbol.symbol().map(Into::into),
        aliases: symbol.aliases(),
        address: Some(symbol.address),
        size: Some(symbol.size),
        ..Function::default()
    }
}

fn map_in_parallel<'a, T: Sync, U: Send>(items: &'a [T], map: impl Fn(&'a T) -> U + Send + Sync) -> Vec<U> {
    if items.len() < LEAST_PARALLEL { items.iter().map(map).collect() } else { items.par_iter().map(map).collect() }
}

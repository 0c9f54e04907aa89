//! What views learn by reopening the binaries that were recorded.

use anyhow::{Context, Result, anyhow};
use iced_x86::{Decoder, DecoderOptions, Instruction};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::path::PathBuf;
use tallyprof_analysis::diff::{Build, Side, source_name};
use tallyprof_analysis::source;
use tallyprof_binary::{Binary, DebugInfo, Declaration, FileAddress, SourcePosition};
use tallyprof_profile::*;

/// Opens the very build that was recorded, at its old path or among `executables`.
pub fn reopen(module: &Module, executables: &[PathBuf]) -> Result<Binary> {
    let recorded = module.path.as_path();
    let candidates = executables.iter().map(PathBuf::as_path).chain([recorded]).filter(|path| path.is_file());
    let same_build = |binary: &Binary| Some(binary.build_id()) == module.build_id;
    let found = candidates.filter_map(|path| Binary::open(path).ok()).find(same_build);
    found.or_else(|| Binary::from_cache(module.build_id.as_ref()?, recorded)).ok_or_else(|| {
        let fate = if recorded.exists() { "has changed since it was recorded" } else { "is gone" };
        anyhow!(
            "{} {fate}; name that build with `--exe`, or record again, with `--embed-sources` if the profile must \
             stand alone",
            recorded.display()
        )
    })
}

/// From the servers in `DEBUGINFOD_URLS`, if there are any.
pub fn fetch_debug_info(binary: &Binary) {
    if let Err(cause) = tallyprof_binary::fetch_debug_info([binary]) {
        crate::output::warn_of(&Note::DebugInfoNotFetched { cause: cause.to_string() });
    }
}

/// For outputs that cover one module: the one that `--exe` names, or else the first executable. Also gives its file,
/// if that is still the same build.
pub fn program_module(profile: &Profile, executables: &[PathBuf]) -> Result<(ModuleId, Option<Binary>)> {
    let ids = || (0..profile.modules.len()).map(ModuleId::from_index);
    let is_build = |id: ModuleId, binary: &Binary| profile[id].build_id == Some(binary.build_id());
    if let Some(path) = executables.first() {
        let binary = Binary::open(path)?;
        let id = ids().find(|&id| is_build(id, &binary));
        let id =
            id.with_context(|| format!("this build of {} is not in the profile; record it again", path.display()))?;
        return Ok((id, Some(binary)));
    }
    let opened =
        |id: ModuleId| (id, Binary::open(profile[id].path.as_path()).ok().filter(|binary| is_build(id, binary)));
    let files = ids().filter(|&id| profile[id].path.as_path().is_absolute()).map(opened);
    files
        .min_by_key(|(id, binary)| (profile[*id].system, binary.as_ref().is_some_and(|binary| !binary.is_executable())))
        .context("this profile has names but no addresses, which this needs; use one from `tallyprof record`")
}

/// The binaries of one profile, each opened when it is first needed.
pub struct Binaries<'a> {
    executables: &'a [PathBuf],
    modules: Vec<(Module, OnceCell<Result<Binary>>)>,
}

impl<'a> Binaries<'a> {
    pub fn new(profile: &Profile, executables: &'a [PathBuf]) -> Self {
        Self { executables, modules: profile.modules.iter().map(|module| (module.clone(), OnceCell::new())).collect() }
    }

    pub fn get(&self, module: ModuleId) -> Result<&Binary, &anyhow::Error> {
        let (module, binary) = &self.modules[module.index()];
        binary.get_or_init(|| reopen(module, self.executables)).as_ref()
    }

    /// Each function that is inlined into one of the user's that ran, with the first such holder.
    fn inlined(&self, profile: &Profile) -> Vec<(FunctionId, &DebugInfo, Declaration)> {
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        for (index, function) in profile.functions.iter().enumerate() {
            let Some((module, address)) = function.module.zip(function.address) else { continue };
            // A function with no line means that there is no debug info, or that reading it was too costly.
            let binary = function.source.filter(|_| !profile[module].system).and_then(|_| self.get(module).ok());
            let Some(info) = binary.and_then(Binary::debug_info) else { continue };
            for call in info.scopes_at(FileAddress(address)).into_iter().flat_map(|scopes| &scopes.calls) {
                if seen.insert((module, call.function)) {
                    found.push((FunctionId::from_index(index), info, info.declaration(call.function)));
                }
            }
        }
        found
    }

    /// Adds rows for the inlined functions on which no sample fell, so that they can be asked for by name.
    pub fn add_inlined_functions(&self, profile: &mut Profile) {
        let mut files = FileIds::new(profile);
        let inlined = profile.functions.iter().filter(|function| function.inlined);
        let mut known: FxHashSet<_> =
            inlined.map(|function| (function.module, function.name.clone(), function.source)).collect();
        for (holder, info, Declaration { name, symbol, position }) in self.inlined(profile) {
            let (module, source) =
                (profile[holder].module, position.map(|position| files.line(profile, info, position)));
            if let Some(name) = name.filter(|name| known.insert((module, name.clone(), source))) {
                profile.functions.push(Function { name, symbol, module, source, inlined: true, ..Function::default() });
            }
        }
    }

    /// Gives a function the machine code and lines that `--embed-sources` would have kept.
    pub fn add_code(&self, profile: &mut Profile, function: FunctionId) -> Result<()> {
        let place = profile[function].module.zip(profile[function].address);
        let (module, address) =
            place.ok_or_else(|| anyhow!("the profile has no address for {}", profile[function].name))?;
        let binary = self.get(module).map_err(|error| anyhow!("{error}"))?;
        anyhow::ensure!(
            binary.is_x86_64(),
            "{} is not x86-64 code, the only kind that can be shown",
            binary.path().display()
        );
        let mut files = FileIds::new(profile);
        let info = binary.debug_info();
        let line = |position| Some(files.line(profile, info?, position));
        profile[function].code = tallyprof_naming::code_at(binary, info, FileAddress(address), line);
        Ok(())
    }

    /// The name of the function that starts at `address` in the module of `caller`.
    pub fn name_at(&self, profile: &Profile, caller: FunctionId, address: u64) -> Option<String> {
        let module = profile[caller].module?;
        self.symbol_at(module, address).or_else(|| source::name_at(profile, module, address).map(String::from))
    }

    fn symbol_at(&self, module: ModuleId, address: u64) -> Option<String> {
        let binary = self.get(module).ok()?;
        let symbol = binary.symbols().at(FileAddress(address))?;
        if symbol.is_plt {
            stub_name(binary, address)
        } else {
            (symbol.address == address).then(|| symbol.name(binary))
        }
    }

    /// What `diff` needs to say where a function went.
    fn build(&self, profile: &Profile) -> Build {
        let mut build = Build::default();
        // A profile that counted its inlined copies lists those that ran.
        let inlined = if profile.copies.is_empty() { self.inlined(profile) } else { Vec::new() };
        for (holder, _, declaration) in inlined {
            declaration.name.inspect(|name| build.note_inlined(name, &profile[holder].name));
        }
        let counted =
            (0..profile.modules.len()).map(ModuleId::from_index).filter(|&id| profile[id].counting != Counting::None);
        let binaries: Option<Vec<&Binary>> =
            counted.map(|id| self.get(id).ok().filter(|binary| binary.symbols().is_complete())).collect();
        build.symbols = binaries.filter(|binaries| !binaries.is_empty()).map(|binaries| {
            let functions = binaries.iter().flat_map(|binary| binary.symbols().functions());
            let symbols = functions.flat_map(|function| &function.names);
            symbols.map(|symbol| source_name(&tallyprof_binary::demangle(symbol)).into()).collect()
        });
        build
    }
}

/// One side of a comparison, with what its binaries say.
pub fn side(profile: Profile, executables: &[PathBuf], separate_copies: bool) -> Side {
    let build = Binaries::new(&profile, executables).build(&profile);
    Side::with_source(profile, build, separate_copies)
}

/// Names a PLT stub after the symbol whose slot it jumps through.
fn stub_name(binary: &Binary, address: u64) -> Option<String> {
    let code = [16, 8].into_iter().find_map(|size| binary.bytes_at(FileAddress(address), size))?;
    let mut instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let slot = instructions.find(Instruction::is_ip_rel_memory_operand)?.ip_rel_memory_address();
    let import = binary.imports().into_iter().find(|import| import.slot == slot)?;
    Some(format!("{}@plt", tallyprof_binary::demangle(&import.name)))
}

/// Turns a binary's positions into a profile's, adding the files that it lacks.
pub(crate) struct FileIds(FxHashMap<RawPath, FileId>);

impl FileIds {
    pub fn new(profile: &Profile) -> Self {
        Self(profile.files.iter().enumerate().map(|(at, file)| (file.path.clone(), FileId::from_index(at))).collect())
    }

    pub fn line(&mut self, profile: &mut Profile, info: &DebugInfo, position: SourcePosition) -> SourceLine {
        let file = *self.0.entry(RawPath::from(&*info.path(position.file))).or_insert_with_key(|path| {
            profile.files.push(SourceFile { path: path.clone(), ..SourceFile::default() });
            FileId::from_index(profile.files.len() - 1)
        });
        SourceLine { file, line: position.line }
    }
}

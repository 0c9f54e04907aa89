//! Names the addresses of one executable, for formats that hold nothing else.

use rustc_hash::FxHashMap;
use tallyprof_binary::{Binary, FileAddress, SourceFileId, SourcePosition, unnamed};
use tallyprof_profile::{FileId, Function, FunctionId, Module, ModuleId, Profile, SourceFile, SourceLine};

pub struct Program<'a> {
    pub binary: &'a Binary,
    /// With the binary as its one module.
    pub profile: Profile,
    functions: FxHashMap<u64, FunctionId>,
    files: FxHashMap<SourceFileId, FileId>,
}

impl<'a> Program<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let path = binary.path().canonicalize().unwrap_or_else(|_| binary.path().into());
        let module = Module { path: (&path).into(), build_id: Some(binary.build_id()), ..Module::default() };
        let profile = Profile { modules: vec![module], ..Profile::default() };
        Self { binary, profile, functions: FxHashMap::default(), files: FxHashMap::default() }
    }

    pub fn function_at(&mut self, address: u64) -> FunctionId {
        let binary = self.binary;
        let symbol = binary.symbols().at(FileAddress(address));
        let entry = symbol.map_or(address, |symbol| symbol.address);
        if let Some(&known) = self.functions.get(&entry) {
            return known;
        }
        let function = Function {
            name: symbol.map_or_else(|| unnamed(binary, FileAddress(entry)), |symbol| symbol.name(binary)),
            symbol: symbol.and_then(|symbol| symbol.symbol()).map(Into::into),
            aliases: symbol.map(|symbol| symbol.aliases()).unwrap_or_default(),
            module: Some(ModuleId(0)),
            address: Some(entry),
            size: symbol.map(|symbol| symbol.size),
            source: binary.debug_info().and_then(|info| self.line(info.definition_at(FileAddress(entry))?)),
            ..Function::default()
        };
        let id = FunctionId::from_index(self.profile.functions.len());
        self.profile.functions.push(function);
        self.functions.insert(entry, id);
        id
    }

    pub fn line_at(&mut self, address: u64) -> Option<SourceLine> {
        self.line(self.binary.debug_info()?.position_at(FileAddress(address))?)
    }

    fn line(&mut self, position: SourcePosition) -> Option<SourceLine> {
        let (info, files) = (self.binary.debug_info()?, &mut self.profile.files);
        let file = *self.files.entry(position.file).or_insert_with(|| {
            files.push(SourceFile { path: (&*info.path(position.file)).into(), ..SourceFile::default() });
            FileId::from_index(files.len() - 1)
        });
        Some(SourceLine { file, line: position.line })
    }
}

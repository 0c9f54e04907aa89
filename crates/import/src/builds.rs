//! Finds the very binaries that were profiled. Names from another build would be wrong.

use crate::Source;
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use tallyprof_binary::Binary;
use tallyprof_profile::Note;

pub const VDSO: &str = "[vdso]";

/// What an input says of a file that was mapped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub path: PathBuf,
    /// In hexadecimal.
    pub build_id: Option<String>,
    pub inode: Option<u64>,
}

pub struct Build {
    pub path: PathBuf,
    pub binary: Option<Arc<Binary>>,
    /// What the reader must know if any sample fell in it.
    pub doubt: Option<Note>,
}

pub struct Builds {
    named: Vec<Arc<Binary>>,
    /// When the input was last written.
    profiled: Option<SystemTime>,
    numbers: FxHashMap<Identity, u32>,
    pub all: Vec<Build>,
}

impl Builds {
    pub fn new(source: Source) -> Result<Self, tallyprof_binary::Error> {
        let open = |path: &PathBuf| Binary::open(&path.canonicalize().unwrap_or_else(|_| path.clone())).map(Arc::new);
        let named = source.executables.iter().map(open).collect::<Result<_, _>>()?;
        let profiled = source.path.metadata().and_then(|file| file.modified()).ok();
        Ok(Self { named, profiled, numbers: FxHashMap::default(), all: Vec::new() })
    }

    pub fn first_named(&self) -> Option<&Arc<Binary>> {
        self.named.first()
    }

    /// An index into [`Self::all`].
    pub fn number(&mut self, identity: Identity) -> u32 {
        if let Some(&number) = self.numbers.get(&identity) {
            return number;
        }
        let (binary, doubt) = match &identity.build_id {
            Some(id) => self.by_build_id(&identity.path, id),
            None => self.by_path(&identity),
        };
        self.all.push(Build { path: identity.path.clone(), binary, doubt });
        self.numbers.insert(identity, self.all.len() as u32 - 1);
        self.all.len() as u32 - 1
    }

    fn by_build_id(&self, path: &Path, id: &str) -> (Option<Arc<Binary>>, Option<Note>) {
        if let Some(named) = self.named.iter().find(|binary| binary.has_build_id(id)) {
            return (Some(named.clone()), None);
        }
        let in_place = open(path);
        let has_changed = in_place.is_some();
        match in_place.filter(|binary| binary.has_build_id(id)).or_else(|| Binary::from_cache(id, path)) {
            Some(binary) => (Some(Arc::new(binary)), None),
            None => (None, unavailable(path, has_changed)),
        }
    }

    /// Without a build ID, a file that is older than the input and has the same inode is the one.
    fn by_path(&self, identity: &Identity) -> (Option<Arc<Binary>>, Option<Note>) {
        let path = &identity.path;
        if let Some(named) = self.named.iter().find(|binary| binary.path().file_name() == path.file_name()) {
            return (Some(named.clone()), None);
        }
        let Some(binary) = open(path) else { return (None, unavailable(path, false)) };
        let Ok(file) = path.metadata() else { return (Some(Arc::new(binary)), None) };
        if file.modified().ok().zip(self.profiled).is_some_and(|(built, profiled)| built > profiled) {
            return (None, unavailable(path, true));
        }
        let is_same = identity.inode == Some(file.ino());
        (Some(Arc::new(binary)), (!is_same).then(|| Note::BinaryUnchecked { path: path.display().to_string() }))
    }
}

fn open(path: &Path) -> Option<Binary> {
    if path == Path::new(VDSO) { tallyprof_sample::own_vdso() } else { Binary::open(path).ok() }
}

/// The user can do nothing about the kernel's own code.
fn unavailable(path: &Path, has_changed: bool) -> Option<Note> {
    let path = path.display().to_string();
    (!path.starts_with('[')).then_some(Note::BinaryUnavailable { path, has_changed })
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! The code that ran: modules, source files and functions. Addresses are those in the ELF file.

use crate::{Counting, FileId, ModuleId};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A path, which need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawPath(pub Vec<u8>);

impl RawPath {
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }

    /// The last component, for display.
    pub fn base_name(&self) -> Cow<'_, str> {
        self.as_path().file_name().map_or_else(|| self.text(), OsStr::to_string_lossy)
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for RawPath {
    fn from(path: &P) -> Self {
        Self(path.as_ref().as_os_str().as_bytes().to_vec())
    }
}

/// An executable, a shared library, or a pseudo-module such as `[vdso]` or `[jit]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Absolute, with links resolved.
    pub path: RawPath,
    /// In hexadecimal; a checksum of the code where the file has no build ID.
    pub build_id: Option<String>,
    /// Whether it is a library in the system's folders.
    pub system: bool,
    pub counting: Counting,
    /// Why `counting` is `None` although counts were asked for.
    pub uncounted: Option<String>,
}

impl Module {
    /// The path of the pseudo-module that holds the kernel's own functions, and those of its modules.
    pub const KERNEL: &str = "[kernel]";

    pub fn is_kernel(&self) -> bool {
        self.path.0 == Self::KERNEL.as_bytes()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: RawPath,
    /// Of the bytes on disk at the time of recording.
    pub checksum: Option<u64>,
    /// Kept by `--embed-sources`, and saved in a part of its own.
    #[serde(default, skip_serializing)]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: FileId,
    /// From 1.
    pub line: u32,
}

/// A function with its cold parts, or all the inlined copies of one within a module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Demangled, without Rust's hash. Code with no symbol is `file+0xoffset`.
    pub name: String,
    pub symbol: Option<String>,
    /// Demangled names of other functions at the same address.
    pub aliases: Vec<String>,
    pub module: Option<ModuleId>,
    /// Of its entry; `None` for inlined copies and for inputs that give only names.
    pub address: Option<u64>,
    /// Bytes of code, without cold parts.
    pub size: Option<u64>,
    /// Where it is defined.
    pub source: Option<SourceLine>,
    /// Inlined copies are never called; their instructions count for the function that holds them.
    pub inlined: bool,
    /// Why it ran untouched in a module that was counted.
    pub uncounted: Option<String>,
    /// Its machine code and that of its cold parts, kept by `--embed-sources` and saved in a part of its own.
    #[serde(default, skip_serializing)]
    pub code: Vec<CodeBytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeBytes {
    pub address: u64,
    pub bytes: Vec<u8>,
    /// In address order: where the code of each line starts.
    pub lines: Vec<(u64, Option<SourceLine>)>,
}

//! An ELF file: its bytes, its segments and its build.

use crate::bytes::Bytes;
use crate::dwarf::DebugInfo;
use crate::symbols::Symbols;
use crate::{FileAddress, Root};
use object::{Object, ObjectKind, ObjectSection, ObjectSegment};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

const SYSTEM_FOLDERS: [&str; 11] = [
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/nix/store",
    "/gnu/store",
    "/snap",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{} is not a usable ELF file: {cause}", path.display())]
    Malformed { path: PathBuf, cause: String },
}

/// The part of a loadable segment that comes from the file.
#[derive(Clone)]
struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    executable: bool,
}

/// An ELF file in memory. It stays readable after the file is deleted or replaced.
pub struct Binary {
    path: PathBuf,
    /// Where the paths lead that it and its debug info name.
    root: Option<Arc<Root>>,
    data: Arc<Bytes>,
    segments: Vec<Segment>,
    executable: bool,
    debug_file: OnceLock<Option<Box<Binary>>>,
    symbols: OnceLock<Symbols>,
    debug_info: OnceLock<Option<DebugInfo>>,
    /// The same file with none of the above read yet. It takes over once more debug info is to be had.
    renewed: OnceLock<Box<Binary>>,
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Binary").field(&self.path).finish()
    }
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = open_regular(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Self::from_file(&file, path)
    }

    /// Opens a file that may be among those of `root`.
    pub(crate) fn open_in(root: Option<&Arc<Root>>, path: &Path) -> Option<Self> {
        let file = open_regular(&Root::way_to(root.map(|root| &**root), path)).ok()?;
        Some(Self::from_file(&file, path).ok()?.with_root(root))
    }

    pub(crate) fn with_root(self, root: Option<&Arc<Root>>) -> Self {
        Self { root: root.cloned(), ..self }
    }

    pub fn root(&self) -> Option<&Arc<Root>> {
        self.root.as_ref()
    }

    /// An image that is in no file, such as the vdso. `path` is what to call it.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Self, Error> {
        Self::new(path, Bytes::Owned(bytes))
    }

    pub(crate) fn from_file(file: &File, path: &Path) -> Result<Self, Error> {
        Self::new(path, Bytes::map(file).map_err(|cause| Error::Io { path: path.into(), cause })?)
    }

    fn new(path: &Path, data: Bytes) -> Result<Self, Error> {
        let malformed = |cause: String| Error::Malformed { path: path.into(), cause };
        if !data.starts_with(b"\x7fELF") {
            return Err(malformed(if data.is_empty() { "it is empty" } else { "it has no ELF header" }.into()));
        }
        let elf = object::File::parse(&*data).map_err(|error| malformed(error.to_string()))?;
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            Segment { address: segment.address(), offset, size, executable: segment.permissions().executable() }
        });
        Ok(Self {
            path: path.into(),
            root: None,
            segments: segments.collect(),
            executable: is_executable(&elf, path),
            data: Arc::new(data),
            debug_file: OnceLock::new(),
            symbols: OnceLock::new(),
            debug_info: OnceLock::new(),
            renewed: OnceLock::new(),
        })
    }

    /// Forgets what was found of its debug file, its symbols and its debug info.
    pub(crate) fn look_again(&self) {
        let (debug_file, symbols, debug_info, renewed) = Default::default();
        let (path, data, segments) = (self.path.clone(), self.data.clone(), self.segments.clone());
        let (root, executable) = (self.root.clone(), self.executable);
        let fresh = Self { path, root, data, segments, executable, debug_file, symbols, debug_info, renewed };
        self.latest().renewed.get_or_init(|| Box::new(fresh));
    }

    /// Whether it has got debug info from a server, so that what was read before is out of date.
    pub fn has_looked_again(&self) -> bool {
        self.renewed.get().is_some()
    }

    fn latest(&self) -> &Self {
        self.renewed.get().map_or(self, |renewed| renewed.latest())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Stops holding the pages of the file that have been read. They come back when they are read again.
    pub fn shed_pages(&self) {
        self.data.shed();
    }

    pub(crate) fn shared_data(&self) -> Arc<Bytes> {
        self.data.clone()
    }

    /// `None` only if the file was overwritten in place after it was opened.
    pub(crate) fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.data()).ok()
    }

    /// Whether it is a program rather than a shared library.
    pub fn is_executable(&self) -> bool {
        self.executable
    }

    /// Whether it is a library in the system's folders.
    pub fn is_system(&self) -> bool {
        let is_kernels = self.path.as_os_str().as_encoded_bytes().starts_with(b"[");
        !self.executable && (is_kernels || is_in_system_folder(&self.path))
    }

    /// The ID that the linker gave it, in hexadecimal.
    pub fn linker_build_id(&self) -> Option<String> {
        self.elf()?.build_id().ok().flatten().filter(|id| !id.is_empty()).map(hexadecimal)
    }

    /// perf keeps only 20 bytes of a longer ID, and may pad a shorter one with zeros.
    pub fn has_build_id(&self, id: &str) -> bool {
        let padded = |id: &str| format!("{id:0<40.40}");
        padded(&self.build_id()) == padded(id)
    }

    /// In hexadecimal; a checksum of the code where the linker gave it no ID.
    pub fn build_id(&self) -> String {
        self.linker_build_id().unwrap_or_else(|| {
            let mut checksum = flate2::Crc::new();
            for range in self.code_ranges() {
                checksum.update(self.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default());
            }
            self.shed_pages();
            format!("{:08x}{:08x}", checksum.amount(), checksum.sum())
        })
    }

    /// The executable sections, or segments where there are no section headers, in address order.
    pub fn code_ranges(&self) -> Vec<Range<u64>> {
        let span = |address: u64, size: u64| address..address.saturating_add(size);
        let mut ranges = Vec::new();
        if let Some(elf) = self.elf() {
            let code = elf.sections().filter(is_code);
            ranges.extend(code.map(|section| span(section.address(), section.size())));
        }
        if ranges.is_empty() {
            let code = self.segments.iter().filter(|segment| segment.executable);
            ranges.extend(code.map(|segment| span(segment.address, segment.size)));
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges
    }

    /// The bytes that are loaded at `address`, if the file holds them all.
    pub fn bytes_at(&self, address: FileAddress, len: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|segment| {
            let within = address.0.checked_sub(segment.address)?;
            if within.checked_add(len)? > segment.size {
                return None;
            }
            let start = usize::try_from(segment.offset.checked_add(within)?).ok()?;
            self.data.get(start..)?.get(..usize::try_from(len).ok()?)
        })
    }

    /// Where a section is loaded.
    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let elf = self.elf()?;
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    }

    pub fn has_section(&self, name: &str) -> bool {
        let in_file = |section: object::Section<'_, '_>| section.file_range().is_some_and(|(_, size)| size > 0);
        self.elf().is_some_and(|elf| elf.section_by_name(name).is_some_and(in_file))
    }

    /// The separate file that holds what was stripped from this one.
    pub fn debug_file(&self) -> Option<&Binary> {
        self.latest().debug_file.get_or_init(|| crate::debug_files::find_debug_file(self).map(Box::new)).as_deref()
    }

    /// The file that holds the DWARF: this one or its debug file.
    pub fn dwarf_file(&self) -> Option<&Binary> {
        let has_dwarf = |binary: &&Binary| binary.has_section(".debug_info");
        Some(self).filter(has_dwarf).or_else(|| self.debug_file().filter(has_dwarf))
    }

    pub fn symbols(&self) -> &Symbols {
        self.latest().symbols.get_or_init(|| Symbols::read(self))
    }

    /// Lines and inlining. The first call decompresses the sections; units are read when they are asked about.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        self.latest().debug_info.get_or_init(|| DebugInfo::read(self)).as_ref()
    }
}

pub fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Opening a FIFO would block for ever.
pub(crate) fn open_regular(path: &Path) -> std::io::Result<File> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

pub(crate) fn is_code(section: &object::Section<'_, '_>) -> bool {
    matches!(section.flags(), object::SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A number of up to eight bytes, in the file's byte order.
pub(crate) fn word(elf: &object::File<'_>, bytes: &[u8]) -> u64 {
    let push = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
    if elf.is_little_endian() { bytes.iter().rev().fold(0, push) } else { bytes.iter().fold(0, push) }
}

/// An interpreter does not tell: the C library has one.
fn is_executable(elf: &object::File<'_>, path: &Path) -> bool {
    const DT_SONAME: u64 = 14;
    const DT_DEBUG: u64 = 21;
    const DT_FLAGS_1: u64 = 0x6fff_fffb;
    const DF_1_PIE: u64 = 0x0800_0000;
    if elf.kind() != ObjectKind::Dynamic {
        return elf.kind() == ObjectKind::Executable;
    }
    let Some(dynamic) = elf.section_by_name(".dynamic").and_then(|section| section.data().ok()) else {
        return !path.file_name().unwrap_or_default().to_string_lossy().contains(".so");
    };
    let width = if elf.is_64() { 8 } else { 4 };
    let word = |bytes| word(elf, bytes);
    let value =
        |tag| dynamic.chunks_exact(2 * width).find(|entry| word(&entry[..width]) == tag).map(|e| word(&e[width..]));
    value(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0)
        || (value(DT_DEBUG).is_some() && value(DT_SONAME).is_none())
}

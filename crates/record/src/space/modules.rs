//! Finds the modules of an address space among its mappings.

use super::{Guarded, Space};
use crate::log::log;
use crate::memory::{Mapping, Memory, PAGE};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tallyprof_binary::{Bias, Binary, Catalog, FileAddress, Segment};
use tallyprof_rewrite::Mapped;

#[derive(Clone)]
pub struct Loaded {
    pub binary: Arc<Binary>,
    pub bias: Bias,
    /// Of its executable segments.
    pub code: Range<u64>,
    /// The pages that come from its file.
    pub extent: Range<u64>,
    pub mapped: Option<Mapped>,
    pub(crate) guarded: Option<Guarded>,
    inode: u64,
}

impl Space {
    /// The modules that the loader has mapped since the last look.
    pub fn find_new(&self, tid: i32, mappings: &[Mapping], catalog: &Catalog) -> Vec<Loaded> {
        find_besides(&self.modules, tid, mappings, catalog, Some(&self.memory))
    }
}

/// Without the process's `memory`, they are only likely to be its modules.
pub fn modules_of(tid: i32, mappings: &[Mapping], catalog: &Catalog, memory: Option<&Memory>) -> Vec<Loaded> {
    find_besides(&[], tid, mappings, catalog, memory)
}

fn find_besides(
    known: &[Loaded],
    tid: i32,
    mappings: &[Mapping],
    catalog: &Catalog,
    memory: Option<&Memory>,
) -> Vec<Loaded> {
    let mut found: Vec<Loaded> = Vec::new();
    for mapping in mappings.iter().filter(|mapping| mapping.executable && !mapping.shared) {
        if !known.iter().chain(&found).any(|module| module.code.contains(&mapping.range.start)) {
            found.extend(recognise(tid, mapping, mappings, catalog, memory));
        }
    }
    found
}

/// Nothing is taken for a module whose bytes are not those in the process.
fn recognise(
    tid: i32,
    mapping: &Mapping,
    mappings: &[Mapping],
    catalog: &Catalog,
    memory: Option<&Memory>,
) -> Option<Loaded> {
    if mapping.path == Path::new("[vdso]") {
        return Loaded::at(catalog.vdso(tallyprof_sample::own_vdso)?, mapping, mappings);
    }
    // The first way needs privileges, but reaches deleted files. The third follows the process into its own root, and the
    // last is for one that has only called `chroot`, whose paths the kernel shows from ours.
    let Range { start, end } = mapping.range;
    let in_root = Path::new(&format!("/proc/{tid}/root")).join(mapping.path.strip_prefix("/").ok()?);
    let in_proc = [format!("/proc/{tid}/map_files/{start:x}-{end:x}"), format!("/proc/{tid}/exe")].map(PathBuf::from);
    let ways = [&in_proc[0], &in_proc[1], &in_root, &mapping.path];
    let has_inode = |way: &&PathBuf| way.metadata().is_ok_and(|file| file.ino() == mapping.inode);
    let load = |way: &Path, compared: u64| {
        let binary = catalog.open(way, &mapping.path).inspect_err(|error| log!("{tid}: {error}")).ok()?;
        Loaded::at(binary, mapping, mappings).filter(|module| memory.is_none_or(|it| module.is_in(it, compared)))
    };
    // Two file systems can have the same inode number, and an overlay may show that of the layer beneath.
    ways.into_iter().filter(has_inode).find_map(|way| load(way, PAGE)).or_else(|| load(&in_root, u64::MAX))
}

impl Loaded {
    /// `None` unless the file is mapped as a loader would map it.
    fn at(binary: Arc<Binary>, mapping: &Mapping, mappings: &[Mapping]) -> Option<Self> {
        let segments = binary.segments();
        let first =
            segments.iter().find(|segment| segment.executable && segment.offset / PAGE * PAGE == mapping.offset)?;
        let bias = Bias(mapping.range.start.wrapping_sub(first.address / PAGE * PAGE));
        let is_mapped = |segment: &Segment| {
            let address = bias.in_process(FileAddress(segment.address)).0;
            let found = mappings.get(mappings.partition_point(|other| other.range.end <= address));
            found.is_some_and(|other| other.inode == mapping.inode && other.range.contains(&address))
        };
        let is_whole = segments.iter().all(|segment| segment.file_size == 0 || is_mapped(segment));
        let module = Self::with_bias(binary, bias, mapping.inode).filter(|_| is_whole)?;
        Some(Self { code: mapping.range.start..module.code.end, ..module })
    }

    /// `None` unless all the code of the file at `way` is in the process, with this bias.
    pub(super) fn proven_at(catalog: &Catalog, way: &Path, bias: Bias, memory: &Memory) -> Option<Self> {
        let (path, inode) = (way.canonicalize().ok()?, way.metadata().ok()?.ino());
        Self::with_bias(catalog.open(way, &path).ok()?, bias, inode).filter(|module| module.is_in(memory, u64::MAX))
    }

    fn with_bias(binary: Arc<Binary>, bias: Bias, inode: u64) -> Option<Self> {
        let segments = binary.segments();
        let executable = || segments.iter().filter(|segment| segment.executable);
        let (first, last) = executable().next().zip(executable().next_back())?;
        let code = bias.mapped(&(first.address / PAGE * PAGE..last.address.wrapping_add(last.file_size)));
        let end = segments.iter().map(|segment| segment.address.saturating_add(segment.file_size)).max()?;
        let extent = bias.mapped(&(segments[0].address / PAGE * PAGE..end.checked_next_multiple_of(PAGE)?));
        Some(Self { binary, bias, code, extent, mapped: None, guarded: None, inode })
    }

    /// Whether all its code in the process is that of its file.
    pub(crate) fn has_own_code(&self, memory: &Memory) -> bool {
        self.is_in(memory, u64::MAX)
    }

    /// Whether this is code that the kernel can read again from the module's file.
    pub(super) fn is_mapped_by(&self, mapping: &Mapping) -> bool {
        let is_code = mapping.executable && !mapping.writable && self.code.contains(&mapping.range.start);
        is_code && mapping.inode == self.inode && !mapping.is_anonymous()
    }

    /// Compares the start of the first segment, which has the build ID, and of each executable one, up to `most` bytes.
    fn is_in(&self, memory: &Memory, most: u64) -> bool {
        let segments = self.binary.segments();
        let is_compared = |&(index, segment): &(usize, &Segment)| index == 0 || (most > PAGE && segment.executable);
        segments.iter().enumerate().filter(is_compared).all(|(_, segment)| {
            let bytes = self.binary.bytes_at(FileAddress(segment.address), segment.file_size.min(most));
            bytes.is_some_and(|bytes| memory.holds(self.bias.in_process(FileAddress(segment.address)).0, bytes))
        })
    }

    /// There may be data between them, as after BOLT.
    pub(crate) fn executable_parts(&self) -> impl Iterator<Item = Range<u64>> {
        let parts = self.binary.segments().into_iter().filter(|segment| segment.executable);
        parts.map(|it| self.bias.mapped(&(it.address..it.address + it.file_size)))
    }

    /// Its code may have been moved to other memory, so any page of its file will do.
    pub(crate) fn is_among(&self, mappings: &[Mapping]) -> bool {
        let first = mappings.partition_point(|mapping| mapping.range.end <= self.extent.start);
        let mut within = mappings[first..].iter().take_while(|mapping| mapping.range.start < self.extent.end);
        within.any(|mapping| mapping.inode == self.inode || mapping.path == self.binary.path())
    }
}

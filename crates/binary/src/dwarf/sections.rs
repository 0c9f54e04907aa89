//! Loading DWARF sections, and keeping their bytes alive.

use crate::Binary;
use crate::bytes::Bytes;
use gimli::{RunTimeEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use std::sync::{Arc, Mutex, PoisonError};

/// Not truly `'static`: it lives as long as the [`Storage`] that it came from, so none may leave this module's parent.
pub(super) type Slice = gimli::EndianSlice<'static, RunTimeEndian>;
pub(super) type Dwarf = gimli::Dwarf<Slice>;

/// Deflate cannot do better, and zstd does not on debug info. A header that claims more is corrupt.
const GREATEST_COMPRESSION: u64 = 1032;

/// The sections that lines, names and inlining are read from. Others are large, and not worth decompressing.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugStr,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStrOffsets,
];

pub(crate) fn endian_of(elf: &object::File<'_>) -> RunTimeEndian {
    if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavour {
    Whole,
    /// A `.dwo` or `.dwp` file, whose sections have other names.
    Split,
}

#[derive(Default)]
pub(super) struct Storage(Mutex<Vec<Arc<Bytes>>>);

impl Storage {
    fn keep(&self, bytes: Arc<Bytes>) -> &'static [u8] {
        // SAFETY: `Bytes` neither move nor change, and these are held until the storage is dropped. The storage is a
        // field of the `DebugInfo` that holds all the slices, and that hands out only owned data and short borrows.
        let slice = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(bytes);
        slice
    }

    fn section(&self, elf: &object::File<'static>, id: SectionId, flavour: Flavour) -> Option<&'static [u8]> {
        let name = if flavour == Flavour::Split { id.dwo_name()? } else { id.name() };
        let stored = elf.section_by_name(name)?.compressed_data().ok()?;
        if stored.format == CompressionFormat::None {
            return Some(stored.data);
        }
        if stored.uncompressed_size / GREATEST_COMPRESSION > stored.data.len() as u64 {
            return None;
        }
        Some(self.keep(Arc::new(Bytes::Owned(stored.decompress().ok()?.into_owned()))))
    }

    /// A loader for gimli. A section that is missing or corrupt is empty.
    fn loader(&self, file: &Binary, flavour: Flavour) -> Option<impl Fn(SectionId) -> gimli::Result<Slice> + use<'_>> {
        let elf = object::File::parse(self.keep(file.shared_data())).ok()?;
        Some(move |id| {
            // A package's index points into all of its sections.
            let wanted = flavour == Flavour::Split || NEEDED.contains(&id);
            let bytes = if wanted { self.section(&elf, id, flavour) } else { None };
            Ok(Slice::new(bytes.unwrap_or_default(), endian_of(&elf)))
        })
    }

    pub fn dwarf(&self, file: &Binary, flavour: Flavour) -> Option<Dwarf> {
        Dwarf::load(self.loader(file, flavour)?).ok()
    }

    /// Only probes need them.
    pub fn location_lists(&self, file: &Binary) -> Option<gimli::LocationLists<Slice>> {
        let elf = object::File::parse(self.keep(file.shared_data())).ok()?;
        let load = |id| Slice::new(self.section(&elf, id, Flavour::Whole).unwrap_or_default(), endian_of(&elf));
        Some(gimli::LocationLists::new(load(SectionId::DebugLoc).into(), load(SectionId::DebugLocLists).into()))
    }

    pub fn package(&self, file: &Binary) -> Option<gimli::DwarfPackage<Slice>> {
        let empty = Slice::new(&[], endian_of(&file.elf()?));
        gimli::DwarfPackage::load(self.loader(file, Flavour::Split)?, empty).ok()
    }
}

impl Binary {
    /// The unwind table that goes with the debug info, for code built without `.eh_frame`.
    pub fn debug_frame(&self) -> Option<Vec<u8>> {
        [Some(self), self.debug_file()].into_iter().flatten().find_map(|file| {
            let stored = file.elf()?.section_by_name(".debug_frame")?.compressed_data().ok()?;
            let is_plausible = stored.uncompressed_size / GREATEST_COMPRESSION <= stored.data.len() as u64;
            Some(is_plausible.then(|| stored.decompress().ok())??.into_owned()).filter(|bytes| !bytes.is_empty())
        })
    }

    /// How many bytes [`Binary::debug_info`] would have to decompress.
    pub fn compressed_dwarf_bytes(&self) -> u64 {
        let Some(elf) = self.dwarf_file().and_then(Binary::elf) else { return 0 };
        let stored = NEEDED.iter().filter_map(|id| elf.section_by_name(id.name())?.compressed_data().ok());
        stored.filter(|stored| stored.format != CompressionFormat::None).map(|stored| stored.data.len() as u64).sum()
    }
}

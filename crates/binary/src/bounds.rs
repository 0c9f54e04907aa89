//! The bounds of a few functions, without reading those of all.

use crate::{Binary, FileAddress};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, ParsedEhFrameHdr, UnwindSection};
use object::{Object, ObjectSection};
use std::ops::Range;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub struct FunctionBounds<'a> {
    binary: &'a Binary,
    /// The sorted index of the unwind entries, and the entries.
    index: Option<(ParsedEhFrameHdr<Reader<'a>>, EhFrame<Reader<'a>>, BaseAddresses)>,
    /// musl has entries for only a few functions.
    describes_most: bool,
}

impl<'a> FunctionBounds<'a> {
    pub fn of(binary: &'a Binary) -> Self {
        let index = || {
            let elf = binary.elf()?;
            let (header, entries) = (elf.section_by_name(".eh_frame_hdr")?, elf.section_by_name(".eh_frame")?);
            let bases = BaseAddresses::default().set_eh_frame_hdr(header.address()).set_eh_frame(entries.address());
            let header = EhFrameHdr::new(header.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
            Some((header, EhFrame::new(entries.data().ok()?, LittleEndian), bases))
        };
        let size = |name| binary.section_addresses(name).map_or(0, |section| section.end - section.start);
        Self { binary, index: index(), describes_most: size(".eh_frame") > size(".text") / 100 }
    }

    /// The function, or the part of one, that holds `address`.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let by_unwind_entry = self.index.as_ref().and_then(|(header, entries, bases)| {
            let entry = header.table()?.fde_for_address(entries, bases, address, EhFrame::cie_from_offset).ok()?;
            // That of a return from signal handlers starts a byte before its code.
            Some(entry.initial_address() + u64::from(entry.is_signal_trampoline())..entry.end_address())
        });
        // A system library's symbols may have to be read from a large debug file, for nothing but a false lead.
        if by_unwind_entry.is_some() || (self.describes_most && self.binary.is_system()) {
            return by_unwind_entry;
        }
        self.binary.symbols().at(FileAddress(address))?.ranges().find(|range| range.contains(&address))
    }
}

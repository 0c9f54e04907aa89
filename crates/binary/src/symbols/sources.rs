//! What the symbol tables, the unwind table and the section names say about functions.

use gimli::UnwindSection;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind, elf};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The dynamic symbol table.
    Exported,
    /// The full table, after this many file symbols.
    File(u32),
}

pub(super) struct RawSymbol<'a> {
    /// Without a version.
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub origin: Origin,
    pub is_local: bool,
    /// It has no type, as in assembly.
    pub is_label: bool,
    is_weak: bool,
    /// It names the function that the code at this address chooses, not that code.
    is_ifunc: bool,
}

impl<'a> RawSymbol<'a> {
    pub fn function(name: &'a [u8], address: u64, size: u64) -> Self {
        let origin = Origin::File(0);
        Self { name, address, size, origin, is_local: false, is_label: false, is_weak: false, is_ifunc: false }
    }

    /// Orders the names of one address, the one that people know first: `read` before `__libc_read`.
    pub fn obscurity(&self) -> impl Ord {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        let kind = (self.is_label, self.is_ifunc, self.is_internal_alias(), self.is_local);
        (kind, underscores, self.is_weak, self.name.len(), self.name)
    }

    /// Made by the toolchain so that calls within a module bind to it.
    pub fn is_internal_alias(&self) -> bool {
        self.name.starts_with(b"__GI_") || self.name.ends_with(b".localalias") || self.name.ends_with(b"$local")
    }
}

/// The symbols that may name code, from the fullest table there is.
pub(super) fn symbols<'a>(elf: &object::File<'a>, debug_elf: Option<&object::File<'a>>) -> Vec<RawSymbol<'a>> {
    // Bit 0 of an Arm function's address selects Thumb.
    let mask = if elf.architecture() == Architecture::Arm { !1 } else { !0 };
    let mut raw = Vec::new();
    let mut files = 0;
    for symbol in debug_elf.unwrap_or(elf).symbols() {
        files += u32::from(symbol.kind() == SymbolKind::File);
        raw.extend(read_symbol(&symbol, Origin::File(files), mask));
    }
    if raw.is_empty() {
        raw = super::go::symbols(elf).unwrap_or_default();
    }
    let mut known: Vec<u64> = raw.iter().map(|symbol| symbol.address).collect();
    known.sort_unstable();
    let exported = elf.dynamic_symbols().filter(|symbol| known.binary_search(&(symbol.address() & mask)).is_err());
    raw.extend(exported.filter_map(|symbol| read_symbol(&symbol, Origin::Exported, mask)));
    raw
}

fn read_symbol<'a>(symbol: &object::Symbol<'a, '_>, origin: Origin, mask: u64) -> Option<RawSymbol<'a>> {
    let SymbolFlags::Elf { st_info, .. } = symbol.flags() else { return None };
    let kind = st_info.st_type();
    if !matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE) || symbol.section_index().is_none() {
        return None;
    }
    let name = symbol.name_bytes().ok()?;
    let name = if name.contains(&b'@') { name.split(|&byte| byte == b'@').next()? } else { name };
    let is_label = kind == elf::STT_NOTYPE;
    // Arm's mapping symbols and the assembler's own labels.
    if name.is_empty() || (is_label && matches!(name[0], b'$' | b'.')) {
        return None;
    }
    Some(RawSymbol {
        name,
        address: symbol.address() & mask,
        size: symbol.size(),
        origin,
        is_local: symbol.is_local(),
        is_label,
        is_weak: symbol.is_weak(),
        is_ifunc: kind == elf::STT_GNU_IFUNC,
    })
}

pub(super) fn plt_sections(elf: &object::File<'_>) -> Vec<Range<u64>> {
    let is_plt = |name: &str| name == ".plt" || name == ".iplt" || name.starts_with(".plt.");
    let sections = elf.sections().filter(|section| crate::file::is_code(section) && section.name().is_ok_and(is_plt));
    sections.map(|section| section.address()..section.address().saturating_add(section.size())).collect()
}

/// The code that each entry of `.eh_frame` covers, in address order.
pub(super) fn unwind_ranges(elf: &object::File<'_>) -> Vec<Range<u64>> {
    let Some(section) = elf.section_by_name(".eh_frame") else { return Vec::new() };
    let mut table = gimli::EhFrame::new(section.data().unwrap_or_default(), crate::dwarf::endian_of(elf));
    table.set_address_size(if elf.is_64() { 8 } else { 4 });
    let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
    let mut ranges = Vec::new();
    let mut entries = table.entries(&bases);
    let mut last_cie = None;
    while let Ok(Some(entry)) = entries.next() {
        let gimli::CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(|table, bases, offset| match &last_cie {
            Some((last, cie)) if *last == offset => Ok(Clone::clone(cie)),
            _ => table.cie_from_offset(bases, offset).inspect(|cie| last_cie = Some((offset, cie.clone()))),
        });
        if let Ok(fde) = fde {
            ranges.push(fde.initial_address()..fde.initial_address().saturating_add(fde.len()));
        }
    }
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by_key(|range| range.start);
    ranges
}

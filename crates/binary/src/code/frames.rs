//! Function bounds and landing pads from `.eh_frame` and the exception tables.

use super::{CodeFacts, Elf};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EndianSlice, LittleEndian, Pointer, Reader as _,
    UnwindSection,
};
use object::{Object, ObjectSection};
use std::ops::Range;

type Reader<'data> = EndianSlice<'data, LittleEndian>;

const OMITTED: u8 = 0xff;

pub(super) struct FrameEntry {
    pub range: Range<u64>,
    /// Its first instruction already has a frame, so nothing calls it.
    pub starts_inside_frame: bool,
    pub hazard: Option<&'static str>,
    /// Its landing pads that lie outside it.
    pub foreign_pads: Vec<u64>,
}

/// The entries in file order, and their landing pads.
pub(super) fn read(elf: &Elf, facts: &CodeFacts) -> (Vec<FrameEntry>, Vec<u64>) {
    let Some(section) = elf.section_by_name(".eh_frame") else { return Default::default() };
    let eh_frame = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut found, mut all_pads) = (Vec::new(), Vec::new());
    let mut entries = eh_frame.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(fde) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let range = fde.initial_address()..fde.initial_address().saturating_add(fde.len());
        let mut hazard = fde.is_signal_trampoline().then_some("it returns from signal handlers");
        let pads = match fde.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => landing_pads(facts.bytes_from(elf.data(), table), table, range.start),
            Some(Pointer::Indirect(_)) => None,
        };
        let foreign_pads = pads.iter().flatten().copied().filter(|pad| !range.contains(pad)).collect();
        match pads {
            Some(pads) => all_pads.extend(pads),
            None => hazard = Some("its exception table is in an unknown format"),
        }
        let starts_inside_frame = matches!(
            fde.instructions(&eh_frame, &bases).next(),
            Ok(Some(CallFrameInstruction::DefCfaOffset { .. } | CallFrameInstruction::DefCfa { .. }))
        );
        found.push(FrameEntry { range, starts_inside_frame, hazard, foreign_pads });
    }
    (found, all_pads)
}

/// Reads the call-site table that the C++, Rust, D and Ada personality routines share.
fn landing_pads(bytes: &[u8], address: u64, function: u64) -> Option<Vec<u64>> {
    let mut table = Reader::new(bytes, LittleEndian);
    let stated_base = read_base(&mut table, address)?;
    if table.read_u8().ok()? != OMITTED {
        table.read_uleb128().ok()?;
    }
    let encoding = table.read_u8().ok()?;
    let length = table.read_uleb128().ok()?;
    let mut sites = table.split(usize::try_from(length).ok()?).ok()?;
    // Each part of a function has a table with the same base, whose stated length runs on over those of the later parts.
    let next_table_follows = |sites: &Reader| {
        let offset = sites.offset_from(Reader::new(bytes, LittleEndian));
        let alignment = bytes[offset..].iter().take(3).take_while(|&&byte| byte == 0).count();
        let starts_at = |at: usize| {
            read_base(&mut Reader::new(&bytes[at..], LittleEndian), address + at as u64) == Some(stated_base)
        };
        stated_base.is_some() && (offset..=offset + alignment).any(starts_at)
    };
    let mut pads = Vec::new();
    while !sites.is_empty() && !next_table_follows(&sites) {
        let [_start, _length, pad] = [(); 3].map(|()| number(&mut sites, encoding));
        sites.read_uleb128().ok()?;
        if pad? != 0 {
            pads.push(stated_base.unwrap_or(function).wrapping_add(pad?));
        }
    }
    Some(pads)
}

/// The address that landing pads count from, if the table that starts at `address` states one.
fn read_base(table: &mut Reader, address: u64) -> Option<Option<u64>> {
    const PC_RELATIVE: u8 = 0x10;
    Some(match table.read_u8().ok()? {
        OMITTED => None,
        encoding if encoding & 0xf0 == PC_RELATIVE => Some((address + 1).wrapping_add(number(table, encoding & 0xf)?)),
        encoding => Some(number(table, encoding)?),
    })
}

fn number(reader: &mut Reader, encoding: u8) -> Option<u64> {
    match gimli::DwEhPe(encoding) {
        gimli::DW_EH_PE_uleb128 => reader.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 => reader.read_u32().ok().map(u64::from),
        gimli::DW_EH_PE_sdata4 => reader.read_i32().ok().map(|value| value as u64),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => reader.read_u64().ok(),
        _ => None,
    }
}

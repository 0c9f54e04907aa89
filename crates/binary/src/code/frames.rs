//! Function bounds and landing pads from `.eh_frame` and the exception tables.

use super::{CodeFacts, Elf};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EndianSlice, LittleEndian, Pointer, Reader as _,
    UnwindSection,
};
use object::{Object, ObjectSection};
use std::ops::Range;

type Reader<'data> = EndianSlice<'data, LittleEndian>;

const UNKNOWN_TABLE: &str = "its exception table is in an unknown format";

pub(super) struct FrameEntry {
    pub range: Range<u64>,
    /// Its first instruction already has a frame, so nothing calls it.
    pub starts_inside_frame: bool,
    pub hazard: Option<&'static str>,
}

/// The entries in file order, and their landing pads.
pub(super) fn read(elf: &Elf, facts: &CodeFacts) -> (Vec<FrameEntry>, Vec<u64>) {
    let Some(section) = elf.section_by_name(".eh_frame") else { return Default::default() };
    let eh_frame = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut found, mut tables) = (Vec::new(), Vec::new());
    let mut entries = eh_frame.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(fde) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let range = fde.initial_address()..fde.initial_address().saturating_add(fde.len());
        let mut hazard = fde.is_signal_trampoline().then_some("it returns from signal handlers");
        match fde.lsda() {
            None | Some(Pointer::Direct(0)) => {}
            Some(Pointer::Direct(table)) => tables.push((table, found.len())),
            Some(Pointer::Indirect(_)) => hazard = Some(UNKNOWN_TABLE),
        }
        let starts_inside_frame = matches!(
            fde.instructions(&eh_frame, &bases).next(),
            Ok(Some(CallFrameInstruction::DefCfaOffset { .. } | CallFrameInstruction::DefCfa { .. }))
        );
        found.push(FrameEntry { range, starts_inside_frame, hazard });
    }
    tables.sort_unstable();
    let mut all_pads = Vec::new();
    for &(table, entry) in &tables {
        // The parts of a function each have a table, whose stated length runs on over those of the later parts.
        let next = tables.get(tables.partition_point(|&(other, _)| other <= table));
        let room = next.map_or(u64::MAX, |&(next, _)| next - table);
        match landing_pads(facts.bytes_from(elf.data(), table), table, room, found[entry].range.start) {
            Some(pads) => all_pads.extend(pads),
            None => found[entry].hazard = Some(UNKNOWN_TABLE),
        }
    }
    (found, all_pads)
}

/// Reads the call-site table that the C++, Rust, D and Ada personality routines share. The next table starts
/// `room` bytes after this one.
fn landing_pads(bytes: &[u8], address: u64, room: u64, function: u64) -> Option<Vec<u64>> {
    const OMITTED: u8 = 0xff;
    const PC_RELATIVE: u8 = 0x10;
    let mut table = Reader::new(bytes, LittleEndian);
    let base = match table.read_u8().ok()? {
        OMITTED => function,
        encoding if encoding & 0xf0 == PC_RELATIVE => (address + 1).wrapping_add(number(&mut table, encoding & 0xf)?),
        encoding => number(&mut table, encoding)?,
    };
    if table.read_u8().ok()? != OMITTED {
        table.read_uleb128().ok()?;
    }
    let encoding = table.read_u8().ok()?;
    let length = table.read_uleb128().ok()?;
    let rest = room.saturating_sub((bytes.len() - table.len()) as u64);
    let mut sites = table.split(usize::try_from(length.min(rest)).ok()?).ok()?;
    let mut pads = Vec::new();
    // Zeros may align the next table.
    while sites.iter().any(|&byte| byte != 0) {
        let [_start, _length, pad] = [(); 3].map(|()| number(&mut sites, encoding));
        sites.read_uleb128().ok()?;
        if pad? != 0 {
            pads.push(base.wrapping_add(pad?));
        }
    }
    Some(pads)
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

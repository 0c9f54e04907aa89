//! The function table that Go's runtime keeps for its own tracebacks, and that therefore outlasts stripping.

use super::sources::RawSymbol;
use object::{Object, ObjectSection};

/// Of the layouts since Go 1.18 and since Go 1.20, which agree in all that is read here.
const MAGIC_NUMBERS: [u64; 2] = [0xffff_fff0, 0xffff_fff1];

pub(super) fn symbols<'a>(elf: &object::File<'a>) -> Option<Vec<RawSymbol<'a>>> {
    let section = [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| elf.section_by_name(name))?;
    let table = section.data().ok()?;
    let tail = |bytes: &'a [u8], offset: u64| bytes.get(usize::try_from(offset).ok()?..);
    let number = |bytes: &'a [u8], offset: u64, width| Some(crate::file::word(elf, tail(bytes, offset)?.get(..width)?));
    number(table, 0, 4).filter(|magic| MAGIC_NUMBERS.contains(magic))?;
    let width = if elf.is_64() { 8 } else { 4 };
    let header = |field: u64| number(table, 8 + field * width as u64, width);
    let (count, names, functions) = (header(0)?, tail(table, header(3)?)?, tail(table, header(7)?)?);
    // It is 0 where the dynamic linker fills it in.
    let text = header(2).filter(|&start| start != 0)?;
    // Pairs of a start and the place of a record, with one more start at the end. A record's second field is its name.
    let symbols = (0..count).map(|index| {
        let (start, end) = (number(functions, 8 * index, 4)?, number(functions, 8 * index + 8, 4)?);
        let record = number(functions, 8 * index + 4, 4)?;
        let name = tail(names, number(functions, record + 4, 4)?)?.split(|&byte| byte == 0).next()?;
        Some(RawSymbol::function(name, text.checked_add(start)?, end.checked_sub(start)?))
    });
    symbols.collect()
}

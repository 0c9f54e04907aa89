//! The layout of a .profraw file: one profile for each instrumented module, back to back.

use super::bytes::{CUT_SHORT, Cursor, Flaw};
use std::ops::Range;

const MAGIC_64: u64 = u64::from_be_bytes(*b"\xfflprofr\x81");
const MAGIC_32: u64 = u64::from_be_bytes(*b"\xfflprofR\x81");
const MAGIC_INDEXED: &[u8] = b"\xfflprofi\x81";

const FLAG_IR_LEVEL: u64 = 1 << 56;
const FLAG_ENTRY_FIRST: u64 = 1 << 58;
const FLAG_CORRELATED: u64 = 1 << 59;
const FLAG_SINGLE_BYTE: u64 = 1 << 60;
const FLAG_TEMPORAL: u64 = 1 << 63;

/// At one a nanosecond, this takes two years: anything larger is damage.
const MAX_COUNT: u64 = 1 << 56;

/// Why a file cannot be used. Each reads on from the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("is empty, as a killed program leaves it")]
    Empty,
    #[error("is not a .profraw file")]
    NotRaw,
    #[error("is an indexed .profdata file; name the .profraw files that it was made from")]
    Indexed,
    #[error("has raw version {0}, and this tallyprof reads versions 5, 7, 8, 9, 10 and 11")]
    Version(u32),
    #[error("holds {0}; build with plain `-C instrument-coverage` or `-fprofile-instr-generate -fcoverage-mapping`")]
    Variant(&'static str),
    #[error("is damaged: {0}")]
    Damaged(Flaw),
}

impl From<Flaw> for Unusable {
    fn from(flaw: Flaw) -> Self {
        Self::Damaged(flaw)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub name: u64,
    pub hash: u64,
    pub counters: Range<usize>,
}

/// What one module of one process wrote.
pub struct RawProfile<'a> {
    pub build_id: Option<&'a [u8]>,
    pub record_size: usize,
    /// With profile-guided optimisation, a function's first counter may be anywhere in it.
    pub entry_first: bool,
    pub records: Vec<Record>,
    pub counters: Vec<u64>,
    pub names: &'a [u8],
}

/// Whether a file starts like one of LLVM's profiles.
pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(MAGIC_INDEXED) || is_raw(head)
}

/// Whether it starts like a raw one, which is the kind that can be read.
pub fn is_raw(head: &[u8]) -> bool {
    byte_order_and_width(head).is_some()
}

fn byte_order_and_width(head: &[u8]) -> Option<(bool, u64)> {
    let magic = *head.first_chunk()?;
    let orders = [(false, u64::from_le_bytes(magic)), (true, u64::from_be_bytes(magic))];
    orders.into_iter().find_map(|(big_endian, magic)| match magic {
        MAGIC_64 => Some((big_endian, 8)),
        MAGIC_32 => Some((big_endian, 4)),
        _ => None,
    })
}

pub fn parse(mut bytes: &[u8]) -> Result<Vec<RawProfile<'_>>, Unusable> {
    match bytes {
        [] => return Err(Unusable::Empty),
        _ if bytes.starts_with(MAGIC_INDEXED) => return Err(Unusable::Indexed),
        _ if MAGIC_64.to_le_bytes().starts_with(bytes) => return Err(CUT_SHORT.into()),
        _ if !recognises(bytes) => return Err(Unusable::NotRaw),
        _ => {}
    }
    let mut profiles = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        let (big_endian, pointer_size) = byte_order_and_width(&bytes[start..]).ok_or("stray bytes follow its end")?;
        let mut cursor = Cursor { rest: &bytes[start + 8..], big_endian };
        profiles.push(Header::read(&mut cursor, pointer_size)?.read_body(&mut cursor)?);
        bytes = cursor.rest;
    }
    Ok(profiles)
}

struct Header {
    version: u32,
    flags: u64,
    pointer_size: u64,
    build_id_bytes: u64,
    records: u64,
    bytes_before_counters: u64,
    counters: u64,
    bytes_after_counters: u64,
    name_bytes: u64,
    counters_delta: u64,
    vtables: u64,
    vtable_name_bytes: u64,
    value_kinds: u64,
}

impl Header {
    fn read(cursor: &mut Cursor, pointer_size: u64) -> Result<Self, Unusable> {
        let flags = cursor.u64()?;
        let version = flags as u32;
        if !matches!(version, 5 | 7..=11) {
            return Err(Unusable::Version(version));
        }
        let variants = [
            (FLAG_CORRELATED, "counters without their functions"),
            (FLAG_SINGLE_BYTE, "single-byte flags instead of counts"),
            (FLAG_TEMPORAL, "timestamps among its counts"),
        ];
        if let Some((_, variant)) = variants.into_iter().find(|(flag, _)| flags & flag != 0) {
            return Err(Unusable::Variant(variant));
        }
        let mut since = |first_version: u32| if version >= first_version { cursor.u64() } else { Ok(0) };
        let (build_id_bytes, records, bytes_before_counters, counters) = (since(7)?, since(5)?, since(5)?, since(5)?);
        // Padding; the MC/DC bitmap and its padding; the uniform counters of GPUs and theirs.
        let unread = [since(5)?, since(9)?, since(9)?, since(11)?.saturating_mul(8), since(11)?];
        let (_uniform_delta, name_bytes, counters_delta) = (since(11)?, since(5)?, since(5)?);
        let (_bitmap_delta, _names_delta) = (since(9)?, since(5)?);
        let (vtables, vtable_name_bytes, last_value_kind) = (since(10)?, since(10)?, since(5)?);
        if last_value_kind > 2 {
            return Err("it names unknown kinds of values".into());
        }
        if records == 0 && counters > 0 {
            return Err(Unusable::Variant(variants[0].1));
        }
        Ok(Self {
            version,
            flags,
            pointer_size,
            build_id_bytes,
            records,
            bytes_before_counters,
            counters,
            bytes_after_counters: unread.into_iter().fold(0, u64::saturating_add),
            name_bytes,
            counters_delta,
            vtables,
            vtable_name_bytes,
            value_kinds: last_value_kind + 1,
        })
    }

    /// Those between a record's counter pointer and its number of counters.
    fn other_pointers(&self) -> u64 {
        2 + u64::from(self.version >= 9) + u64::from(self.version >= 11)
    }

    fn record_size(&self) -> u64 {
        let tail = match self.version {
            ..=8 => 8,
            9 => 12,
            _ => 16,
        };
        (16 + (1 + self.other_pointers()) * self.pointer_size + tail).next_multiple_of(8)
    }

    fn read_body<'a>(&self, cursor: &mut Cursor<'a>) -> Result<RawProfile<'a>, Flaw> {
        let mut build_ids = cursor.part(self.build_id_bytes)?;
        let build_id = (self.build_id_bytes > 0).then(|| build_ids.u64().and_then(|size| build_ids.take(size)));
        let table = cursor.part(self.records.saturating_mul(self.record_size()))?;
        cursor.take(self.bytes_before_counters)?;
        let (words, _) = cursor.take(self.counters.saturating_mul(8))?.as_chunks();
        let counters: Vec<u64> = match cursor.big_endian {
            true => words.iter().map(|&word| u64::from_be_bytes(word)).collect(),
            false => words.iter().map(|&word| u64::from_le_bytes(word)).collect(),
        };
        if counters.iter().fold(0, |bits, count| bits | count) >= MAX_COUNT {
            return Err("a count is larger than any run could reach");
        }
        cursor.take(self.bytes_after_counters)?;
        let names = cursor.take(self.name_bytes)?;
        cursor.skip_padding(self.name_bytes);
        let vtable_size = if self.pointer_size == 8 { 24 } else { 16 };
        cursor.take(self.vtables.saturating_mul(vtable_size))?;
        cursor.take(self.vtable_name_bytes)?;
        cursor.skip_padding(self.vtable_name_bytes);

        let mut records = Vec::with_capacity(self.records as usize);
        let mut claimed = 0;
        let relative = self.has_relative_pointers(table);
        for record in self.read_records(table, relative) {
            let (record, has_values) = record?;
            if has_values {
                let size = cursor.u32()?;
                cursor.take(size.checked_sub(4).ok_or("a list of values has no size")?.into())?;
            }
            claimed += record.counters.len() as u64;
            records.push(record);
        }
        // A few functions may share counters; many that did could make the sums far larger than the file.
        if claimed > 4 * self.counters {
            return Err("its functions' counters overlap");
        }
        Ok(RawProfile {
            build_id: build_id.transpose()?,
            record_size: self.record_size() as usize,
            entry_first: self.flags & FLAG_IR_LEVEL == 0 || self.flags & FLAG_ENTRY_FIRST != 0,
            records,
            counters,
            names,
        })
    }

    /// LLVM changed to these without a new version, so 7 has both kinds. The right one reaches the last counter.
    fn has_relative_pointers(&self, table: Cursor) -> bool {
        let reach =
            || self.read_records(table, false).try_fold(0, |end, read| read.map(|read| read.0.counters.end.max(end)));
        self.version >= 8 || (self.version == 7 && reach() != Ok(self.counters as usize))
    }

    /// Each with whether a list of values follows the names. A relative pointer counts from its own record.
    fn read_records(&self, mut table: Cursor, relative: bool) -> impl Iterator<Item = Result<(Record, bool), Flaw>> {
        let size = self.record_size();
        (0..self.records).map(move |index| self.read_record(table.part(size)?, if relative { index * size } else { 0 }))
    }

    fn read_record(&self, mut cursor: Cursor, from_first: u64) -> Result<(Record, bool), Flaw> {
        let (name, hash) = (cursor.u64()?, cursor.u64()?);
        let pointer = if self.pointer_size == 8 { cursor.u64()? } else { cursor.u32()?.into() };
        cursor.take(self.other_pointers() * self.pointer_size)?;
        let length = u64::from(cursor.u32()?);
        let mut has_values = false;
        for _ in 0..self.value_kinds {
            has_values |= cursor.u16()? != 0;
        }
        let offset = pointer.wrapping_sub(self.counters_delta).wrapping_add(from_first);
        let offset = offset & (u64::MAX >> (64 - 8 * self.pointer_size));
        let (start, end) = (offset / 8, offset / 8 + length);
        if !offset.is_multiple_of(8) || length == 0 || end > self.counters {
            return Err("a function's counters lie outside the file");
        }
        Ok((Record { name, hash, counters: start as usize..end as usize }, has_values))
    }
}

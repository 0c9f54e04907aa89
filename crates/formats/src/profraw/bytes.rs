//! The encodings that raw profiles and coverage mappings share.

use std::borrow::Cow;
use std::io::Read;

/// What is wrong with some bytes, as a clause.
pub type Flaw = &'static str;

pub const CUT_SHORT: Flaw = "it is cut short";
const MAX_INFLATED_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub big_endian: bool,
}

impl<'a> Cursor<'a> {
    /// For what has no byte order.
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, big_endian: false }
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Flaw> {
        let length = usize::try_from(length).map_err(|_| CUT_SHORT)?;
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    pub fn part(&mut self, length: u64) -> Result<Self, Flaw> {
        Ok(Self { rest: self.take(length)?, big_endian: self.big_endian })
    }

    /// Skips the padding that follows an item of `length` bytes, where there is any.
    pub fn skip_padding(&mut self, length: u64) {
        self.rest = self.rest.get((length.wrapping_neg() % 8) as usize..).unwrap_or_default();
    }

    fn little_endian<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let (&(mut bytes), rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        if self.big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Flaw> {
        self.little_endian().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Flaw> {
        self.little_endian().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Flaw> {
        self.little_endian().map(u64::from_le_bytes)
    }

    pub fn leb128(&mut self) -> Result<u64, Flaw> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or(CUT_SHORT)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("a number has no end")
    }

    pub fn leb128_u32(&mut self) -> Result<u32, Flaw> {
        self.leb128()?.try_into().map_err(|_| "a number is too large")
    }

    /// How many items follow, each of at least one byte.
    pub fn item_count(&mut self) -> Result<usize, Flaw> {
        usize::try_from(self.leb128()?).ok().filter(|&count| count <= self.rest.len()).ok_or(CUT_SHORT)
    }

    /// A plain length, a zlib length that is 0 for plain bytes, and the bytes.
    pub fn chunk(&mut self) -> Result<Cow<'a, [u8]>, Flaw> {
        let (plain, packed) = (self.leb128()?, self.leb128()?);
        if packed == 0 {
            return self.take(plain).map(Cow::from);
        }
        let mut bytes = Vec::new();
        let decoder = flate2::bufread::ZlibDecoder::new(self.take(packed)?);
        match decoder.take(plain.min(MAX_INFLATED_BYTES) + 1).read_to_end(&mut bytes) {
            Ok(length) if length as u64 == plain => Ok(bytes.into()),
            _ => Err("its names cannot be decompressed"),
        }
    }
}

/// How LLVM refers to a name: by the first half of its MD5.
pub fn reference_to(bytes: &[u8]) -> u64 {
    u128::from_le_bytes(md5::compute(bytes).0) as u64
}

pub type Names = rustc_hash::FxHashMap<u64, String>;

/// Adds the functions of a name section, by reference.
pub fn read_names(section: &[u8], names: &mut Names) -> Result<(), Flaw> {
    let mut cursor = Cursor::new(section);
    while let Some(&first) = cursor.rest.first() {
        if first == 0 {
            cursor.take(1)?;
            continue;
        }
        for name in cursor.chunk()?.split(|&byte| byte == 1) {
            names.entry(reference_to(name)).or_insert_with(|| String::from_utf8_lossy(name).into_owned());
        }
    }
    Ok(())
}

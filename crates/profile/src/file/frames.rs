//! Compression, and the limits that keep a small file from asking for much memory.

use super::{FormatError, MAX_BYTES};
use std::io::{self, Read};

/// Past [`ALWAYS_ALLOWED_BYTES`], a file may grow this many times when it is decompressed.
const MAX_EXPANSION: u64 = 64;
const ALWAYS_ALLOWED_BYTES: u64 = 4 << 20;
const ZSTD_LEVEL: i32 = 1;

/// One zstd frame, with a checksum.
pub(super) fn compress(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(body)
}

/// The size below which a file could not be decompressed to this many bytes.
pub(super) fn least_file_size(decompressed: u64) -> u64 {
    if decompressed <= ALWAYS_ALLOWED_BYTES { 0 } else { decompressed.div_ceil(MAX_EXPANSION) }
}

/// How many bytes may still be decompressed from one file.
pub(super) struct Allowance {
    whole: u64,
    left: u64,
}

impl Allowance {
    pub fn of_file(size: usize) -> Self {
        let whole = (size as u64).saturating_mul(MAX_EXPANSION).clamp(ALWAYS_ALLOWED_BYTES, MAX_BYTES);
        Self { whole, left: whole }
    }

    pub fn decompress(&mut self, frame: &[u8]) -> Result<Vec<u8>, FormatError> {
        let mut body = Vec::new();
        let stated = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().unwrap_or(0);
        body.reserve_exact(stated.min(self.left) as usize);
        let read = zstd::Decoder::with_buffer(frame).and_then(|it| it.take(self.left + 1).read_to_end(&mut body));
        self.left = self.left.checked_sub(body.len() as u64).ok_or(FormatError::TooLarge(self.whole))?;
        match read {
            Ok(0) => Err(FormatError::CutShort),
            Ok(_) => Ok(body),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FormatError::CutShort),
            Err(error) => Err(FormatError::Damaged(error.to_string().to_lowercase())),
        }
    }
}

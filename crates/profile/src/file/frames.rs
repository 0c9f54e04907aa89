//! Compression, and the limits that keep a small file from asking for much memory.

use super::{FormatError, MAX_BYTES};
use rayon::prelude::*;
use std::io::{self, Read, Write};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

/// Past [`ALWAYS_ALLOWED_BYTES`], a file may grow this many times when it is decompressed.
const MAX_EXPANSION: u64 = 64;
const ALWAYS_ALLOWED_BYTES: u64 = 4 << 20;
const ZSTD_LEVEL: i32 = 1;
/// A frame ends once it holds this much, so that no part is ever in memory uncompressed.
const FRAME_BYTES: usize = 1 << 20;
const FRAMES_AT_ONCE: usize = 4;

/// Turns what is written into zstd frames, each with its size and a checksum.
#[derive(Default)]
pub(crate) struct Frames {
    open: Vec<u8>,
    pub(super) compressed: Vec<Vec<u8>>,
    /// Before compression.
    pub(super) size: u64,
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    compressor.include_checksum(true)?;
    let mut frame = compressor.compress(bytes)?;
    frame.shrink_to_fit();
    Ok(frame)
}

impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.open.len() + bytes.len() > FRAMES_AT_ONCE * FRAME_BYTES {
            self.flush()?;
        }
        self.open.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.compressed.extend(self.open.par_chunks(FRAME_BYTES).map(compress).collect::<io::Result<Vec<_>>>()?);
        self.size += self.open.len() as u64;
        self.open.clear();
        Ok(())
    }
}

/// What the frames say that they hold.
fn stated_size(mut frames: &[u8]) -> u64 {
    let sizes = std::iter::from_fn(|| {
        let frame = frames.split_off(..find_frame_compressed_size(frames).ok()?)?;
        get_frame_content_size(frame).ok()?
    });
    sizes.fold(0, u64::saturating_add)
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

    pub fn decompress(&mut self, frames: &[u8]) -> Result<Vec<u8>, FormatError> {
        let mut body = Vec::new();
        body.reserve_exact(stated_size(frames).min(self.left) as usize);
        let read = zstd::Decoder::with_buffer(frames).and_then(|it| it.take(self.left + 1).read_to_end(&mut body));
        self.left = self.left.checked_sub(body.len() as u64).ok_or(FormatError::TooLarge(self.whole))?;
        match read {
            Ok(0) => Err(FormatError::CutShort),
            Ok(_) => Ok(body),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FormatError::CutShort),
            Err(error) => Err(FormatError::Damaged(error.to_string().to_lowercase())),
        }
    }
}

//! Reading the source files that a profile names, and turning any text input into text.

use std::borrow::Cow;
use std::path::Path;

/// Debug info and profiles can name any file. A larger one is not source code.
const LARGEST_SOURCE: u64 = 256 << 20;

/// `None` for what is missing, or cannot be a source file.
pub fn read_source(path: &Path) -> Option<Vec<u8>> {
    // Files in /proc have no size, and reading some of them never ends.
    std::fs::metadata(path).ok().filter(|meta| meta.is_file() && (1..=LARGEST_SOURCE).contains(&meta.len()))?;
    std::fs::read(path).ok()
}

/// The length over the CRC-32, for [`SourceFile::checksum`](crate::SourceFile::checksum).
pub fn checksum(bytes: &[u8]) -> u64 {
    (bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes))
}

/// UTF-8, or what a byte-order mark says, with `\n` ending each line. Bad bytes become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}

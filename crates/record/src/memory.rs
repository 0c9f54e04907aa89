//! A traced process's memory and its map.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub use tallyprof_sample::maps::{Mapping, mappings};

pub const PAGE: u64 = 4096;

/// Reads and writes whatever the protection. What it reads is the program's, and untrusted.
pub struct Memory(Option<File>);

impl Memory {
    /// Where the process forbids access, every read and write fails.
    pub fn open(pid: i32) -> Self {
        Self(File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).ok())
    }

    fn file(&self) -> io::Result<&File> {
        self.0.as_ref().ok_or_else(|| io::ErrorKind::PermissionDenied.into())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(bytes, address)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file()?.write_all_at(bytes, address)
    }

    pub fn words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.read(address, bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_le_bytes))
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        self.words(address).map(|[word]| word)
    }

    pub fn set_word(&self, address: u64, word: u64) -> io::Result<()> {
        self.write(address, &word.to_le_bytes())
    }
}

/// A free place for `size` bytes from which all of `module` is within a 32-bit displacement.
///
/// It lies well away, so that the program's own mappings land where they would have, and its heap can grow. But nothing
/// lands just below an executable, and near jumps are predicted a little better.
pub fn room_near(mappings: &[Mapping], module: &Range<u64>, is_executable: bool, size: u64) -> Option<u64> {
    const REACH: u64 = (1 << 31) - (1 << 21);
    const LOWEST: u64 = 1 << 24;
    let allowed = module.end.saturating_sub(REACH).max(LOWEST)..module.start.saturating_add(REACH);
    let gap = if is_executable { 1 << 16 } else { 1 << 30 };
    let wanted = if module.start > REACH { module.start.saturating_sub(gap + size) } else { allowed.end };
    let ends = std::iter::once(0).chain(mappings.iter().map(|mapping| mapping.range.end));
    let gaps = ends.zip(mappings).filter(|(_, above)| above.path != OsStr::new("[stack]") || module.start < REACH);
    let places = gaps.filter_map(|(start, above)| {
        let first = start.max(allowed.start).checked_next_multiple_of(PAGE)?;
        let last = above.range.start.min(allowed.end).checked_sub(size)? / PAGE * PAGE;
        (first <= last).then(|| (wanted / PAGE * PAGE).clamp(first, last))
    });
    places.min_by_key(|place| place.abs_diff(wanted))
}

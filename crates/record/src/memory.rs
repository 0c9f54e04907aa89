//! A traced process's memory and its map.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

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

#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub inode: u64,
    /// Empty for anonymous memory; in brackets for the kernel's own.
    pub path: PathBuf,
}

/// In address order.
pub fn mappings(tid: i32) -> io::Result<Vec<Mapping>> {
    let text = std::fs::read(format!("/proc/{tid}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let ((start, end), access, offset, _device, inode) = (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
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

//! A traced process's memory and its map.

use crate::process::{ProcStatus, path_of};
use memmap2::MmapRaw;
use nix::errno::Errno;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;

pub use tallyprof_sample::maps::{Mapping, mappings};

pub const PAGE: u64 = 4096;

/// Reads and writes whatever the protection. What it reads is the program's, and untrusted.
pub struct Memory(Result<File, Errno>);

impl Memory {
    /// Where the process forbids access, or is not proven to be one that we trace, every read and write fails.
    pub fn open(pid: i32) -> Self {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        let file = file.map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)));
        // A program can mount another `/proc` over ours.
        Self(file.and_then(|file| ProcStatus::of(pid).is_traced_by_us().then_some(file).ok_or(Errno::EPERM)))
    }

    pub fn is_open(&self) -> bool {
        self.0.is_ok()
    }

    fn file(&self) -> io::Result<&File> {
        self.0.as_ref().map_err(|&error| error.into())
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

    /// A path that ends with a zero byte; empty where the kernel would not find one either.
    pub fn text(&self, address: u64) -> Vec<u8> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let length = self.file().and_then(|file| file.read_at(&mut bytes, address)).unwrap_or(0);
        bytes.truncate(bytes[..length].iter().position(|&byte| byte == 0).unwrap_or(0));
        bytes
    }

    /// Whether these bytes are at `address`.
    pub fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        let mut found = vec![0; bytes.len()];
        self.read(address, &mut found).is_ok() && found == bytes
    }

    /// Whether the bytes of `range` are at `other` too.
    pub fn is_same(&self, range: &Range<u64>, other: u64) -> bool {
        let mut page = [0; PAGE as usize];
        let mut is_same =
            |at| self.read(at, &mut page).is_ok() && self.holds(other.wrapping_add(at - range.start), &page);
        range.clone().step_by(PAGE as usize).all(&mut is_same)
    }

    /// Has these bytes at `address` for as long as `work` takes.
    pub fn borrowing<T>(&self, address: u64, bytes: &[u8], work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut own = vec![0; bytes.len()];
        self.read(address, &mut own)?;
        self.write(address, bytes)?;
        let outcome = work();
        self.write(address, &own).and(outcome)
    }

    pub fn set_word(&self, address: u64, word: u64) -> io::Result<()> {
        self.write(address, &word.to_le_bytes())
    }
}

/// A word that the program may change at any time.
pub fn shared_word(slab: &MmapRaw, offset: u32) -> &AtomicU64 {
    assert!(offset as usize + 8 <= slab.len() && offset.is_multiple_of(8));
    // SAFETY: it is aligned and inside the mapping, which outlives the result, and we only ever use it atomically.
    unsafe { AtomicU64::from_ptr(slab.as_mut_ptr().add(offset as usize).cast()) }
}

/// The bytes of address space that the process has mapped.
pub fn mapped_size(tid: i32) -> io::Result<u64> {
    let sizes = std::fs::read_to_string(path_of(tid, "statm"))?;
    let pages = sizes.split(' ').next().and_then(|pages| pages.parse::<u64>().ok());
    pages.map(|pages| pages * PAGE).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

//! A traced process's memory and its map.

use std::fs::File;
use std::io;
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

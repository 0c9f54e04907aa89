//! Opening ELF files, each only once.

use memmap2::Mmap;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// An address as the ELF file states it, before the load bias is added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{} is not a usable ELF file: {cause}", path.display())]
    Malformed { path: PathBuf, cause: String },
}

/// An ELF file in memory. It stays readable after the file is deleted or replaced.
pub struct Binary {
    path: PathBuf,
    data: Mmap,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Self::from_file(&file, path)
    }

    fn from_file(file: &File, path: &Path) -> Result<Self, Error> {
        // SAFETY: the map is read-only and parsed as untrusted. Linkers replace their output rather than shorten it,
        // which is the one change that would fault.
        let data = unsafe { Mmap::map(file) }.map_err(|cause| Error::Io { path: path.into(), cause })?;
        object::File::parse(&*data)
            .map_err(|error| Error::Malformed { path: path.into(), cause: error.to_string() })?;
        Ok(Self { path: path.into(), data })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }
}

/// The binaries of a recording. One file always gives the same `Arc`, so its pointer identifies the module.
#[derive(Default)]
pub struct Catalog {
    by_inode: Mutex<FxHashMap<(u64, u64, i64, i64), Arc<Binary>>>,
}

impl Catalog {
    /// Opens `via`, such as `/proc/PID/exe`, as the file that users know as `path`.
    pub fn open(&self, via: &Path, path: &Path) -> Result<Arc<Binary>, Error> {
        let io_error = |cause| Error::Io { path: path.into(), cause };
        let file = File::open(via).map_err(io_error)?;
        let meta = file.metadata().map_err(io_error)?;
        let key = (meta.dev(), meta.ino(), meta.mtime(), meta.mtime_nsec());
        let mut by_inode = self.by_inode.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(binary) = by_inode.get(&key) {
            return Ok(binary.clone());
        }
        let binary = Arc::new(Binary::from_file(&file, path)?);
        by_inode.insert(key, binary.clone());
        Ok(binary)
    }
}

//! The binaries that a recording meets, each opened only once.

use crate::file::open_regular;
use crate::{Binary, Error};
use rustc_hash::FxHashMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Copying a larger file would show in the time that a recording takes to start.
const LARGEST_COPY: u64 = 4 << 20;

/// Device, inode and time of modification.
type FileIdentity = (u64, u64, i64, i64);

/// The binaries of a recording. One file always gives the same `Arc`, so its pointer identifies the module.
#[derive(Default)]
pub struct Catalog {
    by_inode: Mutex<FxHashMap<FileIdentity, Arc<Binary>>>,
    vdso: OnceLock<Option<Arc<Binary>>>,
}

impl Catalog {
    /// The kernel's own library, which is the same in every process; `read` is called once at most.
    pub fn vdso(&self, read: impl FnOnce() -> Option<Binary>) -> Option<Arc<Binary>> {
        self.vdso.get_or_init(|| read().map(Arc::new)).clone()
    }

    /// Opens `via`, such as `/proc/PID/exe`, as the file that users know as `path`.
    pub fn open(&self, via: &Path, path: &Path) -> Result<Arc<Binary>, Error> {
        let io_error = |cause| Error::Io { path: path.into(), cause };
        let file = open_regular(via).map_err(io_error)?;
        let meta = file.metadata().map_err(io_error)?;
        let key = (meta.dev(), meta.ino(), meta.mtime(), meta.mtime_nsec());
        let mut by_inode = self.by_inode.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(binary) = by_inode.get(&key) {
            return Ok(binary.clone());
        }
        // A script may copy another program over one that has ended, before the recording has named it.
        let binary = Arc::new(if meta.len() <= LARGEST_COPY && !path.starts_with("/usr") {
            let mut bytes = Vec::new();
            (&file).read_to_end(&mut bytes).map_err(io_error)?;
            Binary::from_bytes(path, bytes)?
        } else {
            Binary::from_file(&file, path)?
        });
        by_inode.insert(key, binary.clone());
        Ok(binary)
    }
}

//! The binaries that a recording meets, each opened only once, and kept as they were.

use crate::file::open_regular;
use crate::lease::Lease;
use crate::{Binary, Error, Root};
use rustc_hash::FxHashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

/// Copying a larger file would show in the time that a recording takes to start, so that is done meanwhile.
const LARGEST_COPY_AT_ONCE: u64 = 4 << 20;
/// From this size on, a copy would be much of what a short recording costs.
const LEAST_LEASED: u64 = 32 << 20;
/// File systems round their times by up to this much.
const COARSEST_TIME: Duration = Duration::from_secs(2);

/// Its size, and when its inode last changed. Unlike the time of modification, that cannot be set.
type Version = (u64, i64, i64);

struct Known {
    binary: Arc<Binary>,
    /// `None` while the file is so new that a further change might leave its time as it is.
    version: Option<Version>,
    /// A map of the file itself would always look the same as the file.
    is_copy: bool,
}

/// The binaries of a recording. The same bytes of one file always give the same `Arc`, and other bytes never do, so its
/// pointer identifies the module.
#[derive(Default)]
pub struct Catalog {
    by_inode: Mutex<FxHashMap<(u64, u64), Known>>,
    copiers: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    vdso: OnceLock<Option<Arc<Binary>>>,
    root: OnceLock<Option<Arc<Root>>>,
}

impl Catalog {
    /// Has the debug files and sources of all that is opened from now on looked for in `root` first.
    pub fn look_in(&self, root: Option<Root>) {
        self.root.get_or_init(|| root.map(Arc::new));
    }

    /// The kernel's own library, which is the same in every process; `read` is called once at most.
    pub fn vdso(&self, read: impl FnOnce() -> Option<Binary>) -> Option<Arc<Binary>> {
        self.vdso.get_or_init(|| read().map(Arc::new)).clone()
    }

    /// Opens `via`, such as `/proc/PID/exe`, as the file that users know as `path`.
    pub fn open(&self, via: &Path, path: &Path) -> Result<Arc<Binary>, Error> {
        let io_error = |cause| Error::Io { path: path.into(), cause };
        let file = open_regular(via).map_err(io_error)?;
        let meta = file.metadata().map_err(io_error)?;
        let (inode, version) = ((meta.dev(), meta.ino()), settled_version(&meta));
        let mut by_inode = lock(&self.by_inode);
        if let Some(known) = by_inode.get_mut(&inode) {
            let is_unchanged = version.is_some() && known.version == version;
            if is_unchanged || (known.is_copy && holds(&file, known.binary.data())) {
                known.version = version;
                return Ok(known.binary.clone());
            }
        }
        let is_copy = !is_left_mapped(path, &meta);
        let binary = if !is_copy {
            Binary::from_file(&file, path)?
        } else if meta.len() <= LARGEST_COPY_AT_ONCE {
            let mut bytes = Vec::new();
            (&file).read_to_end(&mut bytes).map_err(io_error)?;
            Binary::from_bytes(path, bytes)?
        } else {
            let binary = Binary::from_file(&file, path)?;
            self.keep_from_writers(&binary, file).map_err(io_error)?;
            binary
        };
        let binary = Arc::new(binary.with_root(self.root.get().and_then(Option::as_ref)));
        by_inode.insert(inode, Known { binary: binary.clone(), version, is_copy });
        Ok(binary)
    }

    /// Has a mapped binary copied by another thread: now, or for a very large one, only if somebody would write to it.
    fn keep_from_writers(&self, binary: &Binary, file: File) -> io::Result<()> {
        let (bytes, file) = (binary.shared_data(), Arc::new(file));
        let lease = (bytes.len() as u64 >= LEAST_LEASED).then(|| Lease::take(&file)).flatten();
        let copy = move || bytes.detach_from(&file);
        let thread = std::thread::Builder::new().name("copy a binary".into());
        let copy_now = copy.clone();
        match lease {
            Some(lease) => {
                let copy_when_needed = move || {
                    lease.wait_for_writer();
                    copy()
                };
                thread.spawn(copy_when_needed).map(drop).or_else(|_| copy_now())
            }
            None => thread.spawn(copy).map(|copier| lock(&self.copiers).push(copier)).or_else(|_| copy_now()),
        }
    }

    /// Call it before a binary's last user ends, as the file can be written to from then on.
    pub fn finish_copies(&self) -> io::Result<()> {
        let copiers = std::mem::take(&mut *lock(&self.copiers));
        let outcomes: Vec<_> = copiers.into_iter().filter_map(|copier| copier.join().ok()).collect();
        outcomes.into_iter().collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn age(file: &Metadata) -> Option<Duration> {
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(changed)?.elapsed().ok()
}

fn settled_version(file: &Metadata) -> Option<Version> {
    age(file).filter(|&age| age > COARSEST_TIME).map(|_| (file.len(), file.ctime(), file.ctime_nsec()))
}

/// Package managers never write into a file. One that was put there lately may be a script's, which might.
fn is_left_mapped(path: &Path, file: &Metadata) -> bool {
    const LATELY: Duration = Duration::from_secs(60);
    let is_packaged = ["/usr", "/lib", "/lib64", "/nix/store", "/gnu/store"].iter().any(|it| path.starts_with(it));
    is_packaged && !path.starts_with("/usr/local") && age(file).is_some_and(|age| age > LATELY)
}

/// Whether the file has these bytes and no others.
fn holds(file: &File, bytes: &[u8]) -> bool {
    const CHUNK: usize = 1 << 16;
    let mut buffer = vec![0; CHUNK];
    let is_same = |(index, expected): (usize, &[u8])| {
        let found = &mut buffer[..expected.len()];
        file.read_exact_at(found, (index * CHUNK) as u64).is_ok() && found == expected
    };
    file.metadata().is_ok_and(|file| file.len() == bytes.len() as u64) && bytes.chunks(CHUNK).enumerate().all(is_same)
}

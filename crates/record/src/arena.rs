//! The memory file that the recorder shares with a program and its forks: shadows, and a slab for each thread.

use crate::memory::PAGE;
use crate::memory::shared_word;
use memmap2::{MmapMut, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek};
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::Ordering;
use tallyprof_rewrite::x86_64::Request;
use tallyprof_rewrite::x86_64::resident::{RESIDENT, layout};

/// One thread's counters, by their offset in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slab(pub u64);

pub struct Arena {
    length: u64,
    pub slab_size: u64,
    free_slabs: Vec<Slab>,
    anchor: MmapRaw,
    _life_sign: LifeSign,
    /// Last, so that it is closed after our mappings are gone.
    file: MemoryFile,
}

impl Arena {
    pub fn new(file: File, slab_size: u64) -> io::Result<Self> {
        let length = layout::ANCHOR + PAGE;
        file.set_len(length)?;
        file.write_all_at(&RESIDENT.code, layout::CODE)?;
        let life_sign =
            LifeSign::new(MmapOptions::new().offset(layout::RECORDER_STATE).len(PAGE as usize).map_raw(&file)?)?;
        let anchor = MmapOptions::new().offset(layout::ANCHOR).len(PAGE as usize).map_raw(&file)?;
        let file = MemoryFile::from(file);
        Ok(Self { file, length, slab_size, free_slabs: Vec::new(), anchor, _life_sign: life_sign })
    }

    /// See [`layout::UNANSWERED`].
    pub fn was_unanswered(&self) -> bool {
        let word = shared_word(&self.anchor, (layout::UNANSWERED - layout::ANCHOR) as u32);
        word.load(Ordering::Relaxed) == Request::MARK as u64
    }

    /// Zeroed bytes, which take no memory until they are touched.
    pub fn allocate(&mut self, size: u64) -> io::Result<u64> {
        self.file.set_len(self.length + size)?;
        self.length += size;
        Ok(self.length - size)
    }

    pub fn take_slab(&mut self) -> io::Result<Slab> {
        self.free_slabs.pop().map_or_else(|| self.allocate(self.slab_size).map(Slab), Ok)
    }

    pub fn release_slab(&mut self, slab: Slab) -> io::Result<()> {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&*self.file, flags, slab.0 as i64, self.slab_size as i64)?;
        self.free_slabs.push(slab);
        Ok(())
    }

    /// For filling a part that the program only reads.
    pub fn fresh_part(&self, offset: u64, size: u64) -> io::Result<MmapMut> {
        // SAFETY: every other mapping of this part is read-only, and only the recorder holds a descriptor to shorten the file.
        unsafe { MmapOptions::new().offset(offset).len(size as usize).map_mut(&*self.file) }
    }

    pub fn map_slab(&self, slab: Slab) -> io::Result<MmapRaw> {
        MmapOptions::new().offset(slab.0).len(self.slab_size as usize).map_raw(&*self.file)
    }

    /// The words in `part` of a slab that are not zero, in order, each with its offset.
    pub fn used(&self, slab: Slab, part: Range<u32>) -> io::Result<Vec<(u32, u64)>> {
        /// Small enough to stay in the cache.
        const PIECE: u64 = 64 << 10;
        let seek = |from: u64, whence| match lseek(&*self.file, from as i64, whence) {
            Ok(found) => Ok(found as u64),
            // There are only holes from there on.
            Err(Errno::ENXIO) => Ok(u64::MAX),
            Err(error) => Err(error),
        };
        let (mut at, end) = (slab.0 + u64::from(part.start), slab.0 + u64::from(part.end));
        let (mut used, mut words) = (Vec::new(), Vec::new());
        while at < end {
            let start = seek(at, Whence::SeekData)?;
            if start >= end {
                break;
            }
            at = seek(start, Whence::SeekHole)?.min(end);
            for piece in (start..at).step_by(PIECE as usize) {
                words.resize(PIECE.min(at - piece) as usize / 8, [0; 8]);
                self.file.read_exact_at(words.as_flattened_mut(), piece)?;
                let all = ((piece - slab.0) as u32..).step_by(8).zip(words.iter().copied().map(u64::from_le_bytes));
                used.extend(all.filter(|&(_, word)| word != 0));
            }
        }
        Ok(used)
    }
}

/// A large one is closed on another thread. The kernel takes long to free it, and the tracer has others to see to.
pub struct MemoryFile(Option<File>);

impl From<File> for MemoryFile {
    fn from(file: File) -> Self {
        Self(Some(file))
    }
}

impl Deref for MemoryFile {
    type Target = File;

    fn deref(&self) -> &File {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        const LARGE: u64 = 4 << 20;
        const BLOCK: u64 = 512;
        if let Some(file) = self.0.take_if(|file| file.metadata().is_ok_and(|it| it.blocks() * BLOCK >= LARGE)) {
            // Without the thread, it is closed here.
            _ = std::thread::Builder::new().name("free a file".into()).spawn(move || drop(file));
        }
    }
}

/// A robust mutex that the tracer's thread holds. The kernel marks it when that thread dies, however it dies.
///
/// The program maps the page read-only, so the C library's pointers in it stay intact.
struct LifeSign(MmapRaw);

impl LifeSign {
    fn new(page: MmapRaw) -> io::Result<Self> {
        // SAFETY: the page is aligned, writable and larger than a mutex, and `attributes` is initialised before use.
        let error = unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(page.as_mut_ptr().cast(), &attributes);
            libc::pthread_mutex_lock(page.as_mut_ptr().cast())
        };
        if error == 0 { Ok(Self(page)) } else { Err(io::Error::from_raw_os_error(error)) }
    }
}

impl Drop for LifeSign {
    fn drop(&mut self) {
        // SAFETY: `new` locked this mutex on this thread, as arenas are never sent to another. Once unlocked it is in
        // no list, and is only bytes.
        unsafe {
            libc::pthread_mutex_unlock(self.0.as_mut_ptr().cast());
            self.0.as_mut_ptr().cast::<u64>().write_volatile(layout::RECORDER_DEAD);
        }
    }
}

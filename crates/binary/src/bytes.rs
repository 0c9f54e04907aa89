//! The bytes of a file, and keeping them from whoever writes to that file later.

use memmap2::Mmap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Once;

/// Bytes that do not move while they are held.
pub(crate) enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl Bytes {
    pub fn map(file: &File) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(survive_truncation);
        // SAFETY: the map is read-only and parsed as untrusted. Linkers and package managers replace a file rather than
        // write to it; a recording copies the files that others may, and what is cut off a file reads as zeros.
        unsafe { Mmap::map(file) }.map(Self::Mapped)
    }

    pub fn shed(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: the map is shared and read-only, so the same bytes come back. A failure only leaves them there.
            _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// Puts a copy of `file`, which these bytes map, in its place. Readers on other threads notice nothing.
    pub fn detach_from(&self, file: &File) -> io::Result<()> {
        let Self::Mapped(map) = self else { return Ok(()) };
        // SAFETY: the name is a C string, and the new descriptor has no other owner.
        let mut copy = unsafe {
            match libc::memfd_create(c"binary".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        if io::copy(&mut file.take(map.len() as u64), &mut copy)? < map.len() as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (start, flags) = (map.as_ptr().cast_mut().cast(), libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the range is that of our own map, and is replaced in one step by the same bytes.
        match unsafe { libc::mmap(start, map.len(), libc::PROT_READ, flags, copy.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// Reading past the end of a mapped file that has shrunk raises SIGBUS. The handler puts a page of zeros there.
fn survive_truncation() {
    extern "C" fn fill(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        const PAGE: usize = 4096;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the kernel passes a valid `siginfo_t`, and both calls are safe in a handler. The page that is replaced
        // has no contents.
        unsafe {
            // Another process sent it, most likely to its whole group.
            if (*info).si_code <= 0 {
                return;
            }
            let page = (*info).si_addr().map_addr(|address| address / PAGE * PAGE);
            if (*info).si_code != libc::BUS_ADRERR || libc::mmap(page, PAGE, libc::PROT_READ, flags, -1, 0) != page {
                libc::signal(libc::SIGBUS, libc::SIG_DFL);
            }
        }
    }
    // SAFETY: an all-zero action is valid, and `fill` has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = fill as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

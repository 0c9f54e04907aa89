//! One processor's ring of records, shared with the kernel.

use super::record;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

pub fn page_size() -> usize {
    // SAFETY: `sysconf` takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The mapping keeps its event alive, so the descriptor may be closed.
pub struct Ring {
    control: *mut perf_event_mmap_page,
    page: usize,
    /// Of the data, which follows the control page; a power of two.
    size: usize,
    tail: u64,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Ring {}

impl Ring {
    pub fn map(event: BorrowedFd, size: usize) -> io::Result<Self> {
        let (page, protection) = (page_size(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let address = unsafe {
            libc::mmap(std::ptr::null_mut(), page + size, protection, libc::MAP_SHARED, event.as_raw_fd(), 0)
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { control: address.cast(), page, size, tail: 0 })
    }

    fn head(&self) -> u64 {
        // SAFETY: the control page is mapped and aligned, and the kernel writes this field atomically.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.control).data_head) }.load(Ordering::Acquire)
    }

    /// Up to `length` bytes, from `skip` bytes after the tail to the end of the ring. They must lie before the head.
    fn bytes(&self, skip: usize, length: usize) -> &[u8] {
        let start = (self.tail as usize + skip) & (self.size - 1);
        // SAFETY: the range lies within the mapping, and the kernel leaves it alone until the tail has passed it.
        unsafe {
            std::slice::from_raw_parts(self.control.cast::<u8>().add(self.page + start), length.min(self.size - start))
        }
    }

    /// Records are made of aligned words, so none is split by the ring's end.
    fn word(&self, skip: usize) -> Option<u64> {
        self.bytes(skip, 8).try_into().ok().map(u64::from_ne_bytes)
    }

    /// The time and length of the oldest record.
    pub fn peek(&self) -> Option<(u64, usize)> {
        let unread = self.head().wrapping_sub(self.tail);
        (unread >= record::HEADER as u64).then_some(())?;
        let (length, time_at) = record::layout(self.word(0)?);
        (length >= record::HEADER && length as u64 <= unread && time_at + 8 <= length).then_some(())?;
        Some((self.word(time_at)?, length))
    }

    /// Passes on the record that [`Self::peek`] found, and gives its room back.
    pub fn take(&mut self, length: usize, joined: &mut Vec<u8>, read: impl FnOnce(&[u8])) {
        let first = self.bytes(0, length);
        if first.len() == length {
            read(first);
        } else {
            joined.clear();
            joined.extend_from_slice(first);
            joined.extend_from_slice(self.bytes(first.len(), length - first.len()));
            read(joined);
        }
        self.tail += length as u64;
        // SAFETY: as in `head`; only we write this field.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.control).data_tail) }.store(self.tail, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
        unsafe { libc::munmap(self.control.cast(), self.page + self.size) };
    }
}

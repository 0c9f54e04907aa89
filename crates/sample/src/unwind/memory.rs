//! Where the unwinder reads a stack from.

use crate::arch::WORD;

pub trait Memory {
    /// The word at `address`, or `None` where it is not to be had.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// The innermost part of a stack, copied earlier.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    /// The address of the first byte.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}

const CHUNK: usize = 4096;

/// The memory of a thread that is stopped or blocked, read a page at a time as it is needed.
pub struct LiveMemory {
    tid: i32,
    start: u64,
    length: usize,
    bytes: [u8; CHUNK + WORD as usize],
}

impl LiveMemory {
    pub fn new(tid: i32) -> Self {
        Self { tid, start: 0, length: 0, bytes: [0; _] }
    }

    fn cached(&self, address: u64) -> Option<u64> {
        StackCopy { start: self.start, bytes: &self.bytes[..self.length] }.word(address)
    }
}

impl Memory for LiveMemory {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.cached(address).or_else(|| {
            self.start = address - address % CHUNK as u64;
            let wanted = CHUNK.max((address - self.start + WORD) as usize);
            self.length = read_process(self.tid, self.start, &mut self.bytes[..wanted]);
            self.cached(address)
        })
    }
}

/// Makes the kernel map the zero page wherever the program has not touched `range`, which the program cannot tell.
///
/// A perf sample's copy of a stack ends at the first page that is not mapped, as in a buffer that is not yet full.
pub fn fill_holes(tid: i32, range: std::ops::Range<u64>) {
    for page in range.step_by(CHUNK) {
        read_process(tid, page, &mut [0]);
    }
}

/// Fills as much of `buffer` as can be read, and returns how much that is.
pub fn read_process(tid: i32, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the other process's address itself.
    let length = unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) };
    usize::try_from(length).unwrap_or_else(|_| {
        // Some sandboxes refuse the call but leave the file, which needs the same permission.
        let refused = std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT);
        let file = refused.then(|| std::fs::File::open(format!("/proc/{tid}/mem")).ok()).flatten();
        file.and_then(|file| std::os::unix::fs::FileExt::read_at(&file, buffer, address).ok()).unwrap_or(0)
    })
}

//! Sleeping until a ring needs draining.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Epoll goes on watching an event whose descriptor is closed, for as long as its ring is mapped.
pub struct Wakeup {
    epoll: OwnedFd,
    bell: OwnedFd,
    stopped: AtomicBool,
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and its new descriptor has no other owner.
        let epoll = unsafe { OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
        // SAFETY: likewise.
        let bell = unsafe { OwnedFd::from_raw_fd(checked(libc::eventfd(0, libc::EFD_CLOEXEC))?) };
        let wakeup = Self { epoll, bell, stopped: AtomicBool::new(false) };
        wakeup.watch(wakeup.bell.as_fd())?;
        Ok(wakeup)
    }

    pub fn watch(&self, fd: BorrowedFd) -> io::Result<()> {
        // By edge, because the event of a thread that has ended stays ready for ever.
        let mut event = libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 0 };
        // SAFETY: the pointer is to a live `epoll_event`.
        checked(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd.as_raw_fd(), &mut event) })
            .map(drop)
    }

    /// Returns false once [`Self::stop`] has been called.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        let milliseconds = timeout.as_micros().div_ceil(1000).min(60_000) as i32;
        // SAFETY: the kernel writes at most as many events as the array holds.
        unsafe { libc::epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, milliseconds) };
        !self.stopped.load(Ordering::Acquire)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        // SAFETY: the descriptor is an open eventfd.
        unsafe { libc::eventfd_write(self.bell.as_raw_fd(), 1) };
    }
}

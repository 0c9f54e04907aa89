//! Holds up whoever would write to a file, until we have copied it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

/// How long a writer may have to wait before we notice it.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const F_SETSIG: libc::c_int = 10;

/// The kernel's lease for reading. It ends when this is dropped.
pub(crate) struct Lease(Arc<File>);

fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> libc::c_int {
    // SAFETY: the descriptor is open, and each command that is used here takes a number.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

impl Lease {
    /// Only a file's owner can have one, and only while nobody has it open for writing.
    pub fn take(file: &Arc<File>) -> Option<Self> {
        // The usual signal for a writer, SIGIO, would end us.
        let is_taken =
            control(file, F_SETSIG, libc::SIGURG) == 0 && control(file, libc::F_SETLEASE, libc::F_RDLCK) == 0;
        is_taken.then(|| Self(file.clone()))
    }

    pub fn wait_for_writer(&self) {
        while control(&self.0, libc::F_GETLEASE, 0) == libc::F_RDLCK {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        control(&self.0, libc::F_SETLEASE, libc::F_UNLCK);
    }
}

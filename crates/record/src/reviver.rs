//! Sends a process SIGCONT if the recorder dies, however it dies.
//!
//! A thread stops itself to make a request. Were the recorder killed just then, that stop would become a real one.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

const F_SETSIG: libc::c_int = 10;

/// Both ends of a pipe, each set to signal the process when the other closes. The kernel closes them before it lets go
/// of a dead tracer's tracees.
pub struct Reviver(PipeReader, PipeWriter);

impl Reviver {
    pub fn new(pid: i32) -> io::Result<Self> {
        let reviver = io::pipe().map(|(reader, writer)| Self(reader, writer))?;
        reviver.set(F_SETSIG, libc::SIGCONT)?;
        reviver.set(libc::F_SETOWN, pid)?;
        reviver.set(libc::F_SETFL, libc::O_ASYNC)?;
        Ok(reviver)
    }

    fn set(&self, command: libc::c_int, value: libc::c_int) -> io::Result<()> {
        // SAFETY: the descriptors are ours, and these commands take a number.
        let fails = |descriptor| unsafe { libc::fcntl(descriptor, command, value) } < 0;
        if fails(self.0.as_raw_fd()) || fails(self.1.as_raw_fd()) { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Reviver {
    fn drop(&mut self) {
        // At worst the process gets a SIGCONT that it did not need.
        _ = self.set(libc::F_SETFL, 0);
    }
}

//! What one of a program's descriptors is, and how it is set.

use crate::process;
use crate::tracee::Tracee;
use libc::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A regular file or a block device.
    File,
    Pipe,
    Socket,
    Terminal,
    /// `/dev/zero`, `/dev/urandom` and their like.
    Endless,
    Other,
}

pub struct Descriptor {
    owner: Tracee,
    number: c_int,
    pub kind: Kind,
}

impl Descriptor {
    pub fn of(owner: Tracee, number: u64) -> Self {
        let number = number as c_int;
        let kind = process::path_of(owner.0, &format!("fd/{number}")).metadata().map_or(Kind::Other, |file| {
            match (file.file_type(), libc::major(file.rdev()), libc::minor(file.rdev())) {
                (kind, ..) if kind.is_file() || kind.is_block_device() => Kind::File,
                (kind, ..) if kind.is_fifo() => Kind::Pipe,
                (kind, ..) if kind.is_socket() => Kind::Socket,
                // The numbers of the kernel's devices.txt.
                (_, 1, 5 | 7 | 8 | 9) => Kind::Endless,
                (_, 4 | 5 | 136..=143 | 166 | 188, _) => Kind::Terminal,
                _ => Kind::Other,
            }
        });
        Self { owner, number, kind }
    }

    /// The same open file, in the recorder. Needs Linux 5.6.
    fn borrow(&self) -> Option<OwnedFd> {
        let pid = self.owner.status().number("Tgid")?;
        // SAFETY: neither call takes a pointer, and a descriptor that was just made has no other owner.
        unsafe {
            let owned = |result: libc::c_long| (result >= 0).then(|| OwnedFd::from_raw_fd(result as c_int));
            let process = owned(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
            owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), self.number, 0))
        }
    }

    /// Each option that is asked for fits in two words.
    pub fn socket_option(&self, name: c_int) -> Option<[i64; 2]> {
        let socket = (self.kind == Kind::Socket).then(|| self.borrow())??;
        let mut value = [0i64; 2];
        let mut size = size_of_val(&value) as libc::socklen_t;
        // SAFETY: the kernel writes at most `size` bytes to `value`.
        let result = unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut size)
        };
        (result == 0).then_some(value)
    }

    /// `SO_RCVTIMEO` or `SO_SNDTIMEO`, if it is set.
    pub fn socket_timeout(&self, name: c_int) -> Option<Duration> {
        let [seconds, microseconds] = self.socket_option(name).filter(|&time| time != [0, 0])?;
        Some(Duration::from_secs(seconds as u64) + Duration::from_micros(microseconds as u64))
    }

    /// `VMIN` and `VTIME` of a terminal that does not wait for whole lines.
    pub fn terminal_wait(&self) -> Option<(u8, Duration)> {
        let terminal = (self.kind == Kind::Terminal).then(|| self.borrow())??;
        let mut number: c_int = 0;
        // SAFETY: any bytes are a valid `termios`, and both calls write only to the live values that they are given.
        let (settings, is_master) = unsafe {
            let mut settings: libc::termios = std::mem::zeroed();
            (libc::tcgetattr(terminal.as_raw_fd(), &mut settings) == 0).then_some(())?;
            (settings, libc::ioctl(terminal.as_raw_fd(), libc::TIOCGPTN, &mut number) == 0)
        };
        // The master of a pseudo-terminal shows the settings of its other end.
        let tenths = Duration::from_millis(100) * settings.c_cc[libc::VTIME].into();
        (settings.c_lflag & libc::ICANON == 0 && !is_master).then_some((settings.c_cc[libc::VMIN], tenths))
    }
}

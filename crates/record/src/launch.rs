//! Starts the program exactly as a shell would have.

use crate::Error;
use crate::inbox::Inbox;
use crate::tracee::{Tracee, kill};
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};

/// Bits 0 to 2: that descriptor was closed. Bit 3: SIGPIPE was ignored. Rust's runtime changes both before `main`.
static INHERITED: AtomicU8 = AtomicU8::new(0);

#[used]
// SAFETY: the section holds pointers to functions that the C library calls before `main`, and this is one.
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: these calls only read the process's state, into a live, zeroed value.
        let state = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            let closed = (0..3).filter(|&descriptor| libc::fcntl(descriptor, libc::F_GETFD) < 0);
            closed
                .fold(u8::from(action.sa_sigaction == libc::SIG_IGN) << 3, |state, descriptor| state | 1 << descriptor)
        };
        INHERITED.store(state, Ordering::Relaxed);
    }
    note
};

/// Finds the program as `execvp` would, and checks that it can run here.
pub fn locate(name: &OsStr) -> Result<PathBuf, Error> {
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let candidates: Vec<PathBuf> = match name.as_bytes().contains(&b'/') {
        true => vec![name.into()],
        false => std::env::split_paths(&search)
            .map(|folder| Path::new(".").join(folder).join(name))
            .filter(|path| path.is_file())
            .collect(),
    };
    let runnable =
        |path: &&PathBuf| path.is_file() && nix::unistd::access(*path, nix::unistd::AccessFlags::X_OK).is_ok();
    let cannot_run = |path: &Path, cause: &str| Error::CannotRun { program: path.into(), cause: cause.into() };
    match (candidates.iter().find(runnable), candidates.iter().find(|path| path.exists())) {
        (Some(path), _) if is_foreign(path) => {
            Err(cannot_run(path, "it is for another architecture; tallyprof records x86-64 programs"))
        }
        (Some(path), _) => Ok(path.clone()),
        (None, Some(path)) if path.is_dir() => Err(cannot_run(path, "it is a folder")),
        (None, Some(path)) => Err(cannot_run(path, "it is not executable; `chmod +x` would make it so")),
        (None, None) => {
            let hint = if Path::new(name).is_file() {
                "it is not on PATH; put ./ before its name"
            } else {
                "check its name and path"
            };
            Err(Error::NotFound { program: name.into(), hint: hint.into() })
        }
    }
}

fn is_foreign(path: &Path) -> bool {
    let mut header = [0; 20];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    is_read && header.starts_with(b"\x7fELF") && (header[4..6] != [2, 1] || header[18..] != [62, 0])
}

/// Whether running it traced would cost it the user or group that its mode bits give it, or its file's capabilities.
pub fn loses_privileges(path: &Path) -> bool {
    let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let changes = |file: std::fs::Metadata| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw())
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != group.as_raw())
    };
    let has_capabilities = || {
        // SAFETY: both names are C strings, and with a size of 0 nothing is written.
        let size_of = |path: CString| unsafe {
            libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0)
        };
        CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| size_of(path) > 0)
    };
    !user.is_root() && (path.metadata().is_ok_and(changes) || has_capabilities())
}

/// A process that waits to be released, and then runs the program.
pub struct Child {
    pub tracee: Tracee,
    program: PathBuf,
    gate: Option<PipeWriter>,
    failure: PipeReader,
}

impl Child {
    pub fn fork(program: &Path, arguments: &[OsString], inbox: &Inbox) -> io::Result<Self> {
        let c_string = |text: &OsStr| CString::new(text.as_bytes());
        let path = c_string(program.as_os_str())?;
        let arguments = arguments.iter().map(|argument| c_string(argument)).collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
        // A file with no `#!` line is a shell script.
        let through_shell: Vec<_> =
            [c"/bin/sh".as_ptr(), path.as_ptr()].into_iter().chain(pointers[1..].iter().copied()).collect();
        let ((gate_end, gate), (failure, failure_end)) = (io::pipe()?, io::pipe()?);
        let inherited = INHERITED.load(Ordering::Relaxed);
        let disposition = |ignored| if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: the child makes only async-signal-safe calls, with pointers to values made before the fork, and never
        // returns.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::close(gate.as_raw_fd());
                if libc::read(gate_end.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                    (0..3)
                        .filter(|descriptor| inherited >> descriptor & 1 == 1)
                        .for_each(|closed| _ = libc::close(closed));
                    libc::signal(libc::SIGPIPE, disposition(inherited >> 3 == 1));
                    libc::signal(libc::SIGCHLD, disposition(inbox.children_were_ignored));
                    libc::sigprocmask(libc::SIG_SETMASK, &inbox.original_mask, std::ptr::null_mut());
                    libc::execv(path.as_ptr(), pointers.as_ptr());
                    if *libc::__errno_location() == libc::ENOEXEC && is_text(program) {
                        libc::execv(through_shell[0], through_shell.as_ptr());
                    }
                    libc::write(failure_end.as_raw_fd(), libc::__errno_location().cast(), size_of::<i32>());
                }
                libc::_exit(127);
            }
            pid
        };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { tracee: Tracee(pid), program: program.into(), gate: Some(gate), failure })
    }

    pub fn release(&mut self) {
        // A child that has died meanwhile is seen by whoever waits for it.
        _ = self.gate.take().map(|mut gate| io::Write::write(&mut gate, &[0]));
    }

    /// Waits until `exec` has succeeded or failed.
    pub fn outcome(&mut self) -> Result<(), Error> {
        let mut number = [0; 4];
        if self.failure.read_exact(&mut number).is_err() {
            return Ok(());
        }
        let program = self.program.clone();
        Err(match i32::from_ne_bytes(number) {
            libc::ENOENT => Error::NotFound { hint: missing_interpreter(&program), program },
            libc::ENOEXEC => Error::CannotRun { program, cause: "it is neither a valid program nor a script".into() },
            number => Error::CannotRun { program, cause: io::Error::from_raw_os_error(number).to_string() },
        })
    }

    pub fn abandon(self) {
        kill(self.tracee.0, libc::SIGKILL);
    }
}

fn missing_interpreter(program: &Path) -> String {
    /// As much as the kernel reads.
    const FIRST_LINE: u64 = 256;
    let mut start = Vec::new();
    _ = File::open(program).and_then(|file| file.take(FIRST_LINE).read_to_end(&mut start));
    match String::from_utf8_lossy(&start).strip_prefix("#!") {
        // Quoted, so that the carriage return of a Windows line ending shows.
        Some(line) => {
            let interpreter = line.trim_start().split([' ', '\t', '\n']).next().unwrap_or_default();
            format!("its first line names the interpreter {interpreter:?}, which is missing")
        }
        None => "the dynamic linker that it names is missing; `readelf -l` shows which".into(),
    }
}

/// Allocates nothing for a path of ordinary length, so a forked child may call it.
fn is_text(path: &Path) -> bool {
    let mut start = [b' '; 64];
    File::open(path).and_then(|mut file| file.read(&mut start)).is_ok() && !start.contains(&0)
}

//! Lets the processes of one large executable map the same pages of its shadow.
//!
//! At a fixed address every process would get the same bytes, and a build starts its compiler hundreds of times. They
//! lie in a sealed file, so that no process can change what another runs.

use crate::arena::MemoryFile;
use crate::inject::Injector;
use crate::log::log;
use crate::memory::Memory;
use crate::process::{own_pid, path_of};
use memmap2::MmapMut;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use tallyprof_rewrite::Mapped;

/// Of a shadow. A smaller one is linked too soon to be worth a descriptor for the rest of the recording.
const LARGE: u64 = 8 << 20;

#[derive(Default)]
pub struct Linked(Vec<(Mapped, MemoryFile)>);

impl Linked {
    /// Maps all but the routines, which differ between processes. Returns false if the process needs its own pages.
    pub fn share(&mut self, injector: &mut Injector, memory: &Memory, mapped: &Mapped) -> io::Result<bool> {
        let shadow = &mapped.shadow;
        if !shadow.facts().fixed_address || shadow.is_for_running() || shadow.size() < LARGE {
            return Ok(false);
        }
        // Another thread might notice the descriptor.
        if injector.tracee().status().number("Threads") != Some(1) {
            return Ok(false);
        }
        let file = self.file_for(mapped).inspect_err(|error| log!("cannot link a shadow to share: {error}"));
        let Ok(file) = file else { return Ok(false) };
        let Some(descriptor) = open_in_process(injector, memory, mapped, file)? else { return Ok(false) };
        let (skipped, access) = (shadow.routines_size(), (libc::PROT_READ | libc::PROT_EXEC) as u64);
        let flags = (libc::MAP_SHARED | libc::MAP_FIXED) as u64;
        let arguments = [mapped.base + skipped, shadow.size() - skipped, access, flags, descriptor, skipped];
        let shared = injector.call(libc::SYS_mmap, &arguments);
        injector.call(libc::SYS_close, &[descriptor]).and(shared).map(|_| true)
    }

    fn file_for(&mut self, mapped: &Mapped) -> io::Result<&File> {
        let key = |it: &Mapped| (Arc::as_ptr(&it.shadow), it.base, it.counters());
        let known = self.0.iter().position(|(known, _)| key(known) == key(mapped));
        if known.is_none() {
            self.0.push((mapped.clone(), link(mapped)?));
        }
        Ok(&self.0[known.unwrap_or(self.0.len() - 1)].1)
    }
}

fn link(mapped: &Mapped) -> io::Result<MemoryFile> {
    let file = File::from(memfd_create("tallyprof", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(mapped.shadow.size())?;
    // SAFETY: nobody else has the file yet.
    mapped.write_batches(&mut unsafe { MmapMut::map_mut(&file) }?, 0..1)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
    Ok(file.into())
}

/// `None` where the process has another `/proc`, or may not look into ours.
fn open_in_process(injector: &mut Injector, memory: &Memory, mapped: &Mapped, file: &File) -> io::Result<Option<u64>> {
    let (tid, own) = (injector.tracee().0, file.metadata()?);
    let is_ours =
        |way: String| path_of(tid, &way).metadata().is_ok_and(|it| (it.dev(), it.ino()) == (own.dev(), own.ino()));
    let path = format!("/proc/{}/fd/{}", own_pid(), file.as_raw_fd());
    let room = mapped.shadow.facts().text.iter().find(|text| text.end - text.start > path.len() as u64);
    let Some(code) = room.filter(|_| is_ours(format!("root{path}"))) else { return Ok(None) };
    let (path_at, flags) = (mapped.bias.mapped(code).start, libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK);
    let open = || Ok(injector.call(libc::SYS_openat, &[libc::AT_FDCWD as u64, path_at, flags as u64]).ok());
    match memory.borrowing(path_at, format!("{path}\0").as_bytes(), open)? {
        Some(other) if !is_ours(format!("fd/{other}")) => injector.call(libc::SYS_close, &[other]).map(|_| None),
        descriptor => Ok(descriptor),
    }
}

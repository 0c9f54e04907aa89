//! Finding the binary behind each mapping.

use super::memory::read_process;
use super::module::Module;
use super::space::Mapping;
use super::{AddressSpace, Stack, Unwinder};
use crate::procfs::{self, MappedCode};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tallyprof_binary::Binary;

impl Unwinder {
    /// Reads anew which code the process of thread `tid` has mapped. Nothing changes if it is gone.
    pub fn read_mappings(&mut self, space: &mut AddressSpace, tid: i32) {
        let maps = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
        if !maps.is_empty() {
            space.clear_mappings();
            procfs::mapped_code(&maps).for_each(|code| self.add_mapping(space, tid, &code));
        }
    }

    pub(crate) fn add_mapping(&mut self, space: &mut AddressSpace, tid: i32, code: &MappedCode) {
        let module = self.open(tid, code).and_then(|binary| self.number(binary));
        let biased = |module: u32| Some((module, self.modules[module as usize].bias(&code.range, code.offset)?));
        space.insert(Mapping { range: code.range.clone(), module: module.and_then(biased) });
    }

    /// Whether each binary on the stack is still where `space` has it, and not another that was loaded in its place.
    pub(crate) fn is_current(&self, space: &AddressSpace, tid: i32, stack: &Stack) -> bool {
        let mut buffer = [0; 1024];
        space.mappings().iter().filter_map(|mapping| mapping.module).all(|(module, bias)| {
            let is_used = stack.frames.iter().any(|frame| frame.module == Some(module));
            let Some((address, header)) = self.modules[module as usize].header().filter(|_| is_used) else {
                return true;
            };
            let length = read_process(tid, address.wrapping_add(bias), &mut buffer[..header.len()]);
            buffer[..length] == *header
        })
    }

    fn number(&mut self, binary: Arc<Binary>) -> Option<u32> {
        let key = Arc::as_ptr(&binary) as usize;
        if let Some(&number) = self.numbers.get(&key) {
            return Some(number);
        }
        let number = u32::try_from(self.modules.len()).ok()?;
        self.modules.push(Module::new(binary)?);
        self.numbers.insert(key, number);
        Some(number)
    }

    fn open(&mut self, tid: i32, code: &MappedCode) -> Option<Arc<Binary>> {
        if code.name == b"[vdso]" {
            return self.catalog.vdso(own_vdso);
        }
        if code.inode == 0 || !code.name.starts_with(b"/") {
            return None;
        }
        let kept = code.name.strip_suffix(b" (deleted)");
        let path = Path::new(std::ffi::OsStr::from_bytes(kept.unwrap_or(code.name)));
        let process = PathBuf::from(format!("/proc/{tid}"));
        let ways = [
            path.to_owned(),
            process.join("root").join(path.strip_prefix("/").ok()?),
            process.join("exe"),
            process.join(format!("map_files/{:x}-{:x}", code.range.start, code.range.end)),
        ];
        let files = || ways.iter().filter_map(|way| Some((way, way.metadata().ok().filter(|file| file.is_file())?)));
        let (way, _) = files().find(|(_, file)| file.ino() == code.inode).or_else(|| {
            // Overlays and FUSE can show two inode numbers for one file. The path will do unless it has changed.
            files().find(|(way, file)| *way == path && kept.is_none() && file.ctime() <= self.started)
        })?;
        self.catalog.open(way, path).ok()
    }
}

/// The kernel gives every process the same vdso, and ours can be read without any permission.
pub fn own_vdso() -> Option<Binary> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = procfs::mapped_code(&maps).find(|code| code.name == b"[vdso]")?.range;
    // SAFETY: the kernel lists these bytes as mapped in this process, and they never change or go away.
    let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) };
    Binary::from_bytes(Path::new("[vdso]"), bytes.to_vec()).ok()
}

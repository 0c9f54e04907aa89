//! Finding the binary behind each mapping.

use super::memory::read_process;
use super::module::Module;
use super::space::Mapping;
use super::{AddressSpace, Stack, Unwinder};
use crate::maps;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tallyprof_binary::Binary;

impl Unwinder {
    pub(crate) fn binaries_in(&self, space: &AddressSpace) -> impl Iterator<Item = &Arc<Binary>> {
        space.mappings().iter().filter_map(|mapping| Some(&self.modules[mapping.module?.0 as usize].binary))
    }

    /// Reads anew which code the process of thread `tid` has mapped. Nothing changes if it is gone.
    pub fn read_mappings(&mut self, space: &mut AddressSpace, tid: i32) {
        let all = maps::mappings(tid).unwrap_or_default();
        if all.is_empty() {
            return;
        }
        let before = space.clone();
        space.clear_mappings();
        for code in all.iter().filter(|mapping| mapping.executable) {
            let mut identified = self.identify(tid, code);
            if identified.module.is_none() {
                identified.module = self.moved_text(&before, tid, code, &all);
            }
            space.insert(identified);
        }
    }

    pub(crate) fn add_mapping(&mut self, space: &mut AddressSpace, tid: i32, code: &maps::Mapping) {
        let mut identified = self.identify(tid, code);
        if identified.module.is_none() && space.has_module_in(&code.range) {
            identified.module = self.moved_text(space, tid, code, &maps::mappings(tid).unwrap_or_default());
        }
        space.insert(identified);
    }

    fn identify(&mut self, tid: i32, code: &maps::Mapping) -> Mapping {
        let (binary, is_unreadable) = if code.path == Path::new("[vdso]") {
            (self.catalog.vdso(own_vdso), true)
        } else if let Some(way) = self.way_to_file(tid, code) {
            (self.catalog.open(&way, path_of(code)).ok(), File::open(&way).is_err())
        } else {
            (None, !code.is_anonymous())
        };
        let module = binary.and_then(|binary| self.number(binary));
        let biased = |module: u32| Some((module, self.modules[module as usize].bias(&code.range, code.offset)?));
        Mapping { range: code.range.clone(), module: module.and_then(biased), is_unreadable }
    }

    /// A program may copy its code to other memory at the same address, as for huge pages. Gives the binary whose code
    /// belongs where `code` is, and its bias.
    fn moved_text(
        &mut self,
        before: &AddressSpace,
        tid: i32,
        code: &maps::Mapping,
        all: &[maps::Mapping],
    ) -> Option<(u32, u64)> {
        let known = before.find(code.range.start).and_then(|mapping| mapping.module);
        if let Some((module, _)) = known
            && self.modules[module as usize].binary.is_executable()
        {
            return known;
        }
        // A library may have been unloaded instead, but then no other part of it is left.
        let touches =
            |other: &&maps::Mapping| other.range.end == code.range.start || other.range.start == code.range.end;
        all.iter().filter(touches).filter(|other| !other.is_anonymous()).find_map(|neighbour| {
            let binary = self.catalog.open(&self.way_to_file(tid, neighbour)?, path_of(neighbour)).ok()?;
            let bias = bias_around(&binary, neighbour, &code.range)?;
            Some((self.number(binary)?, bias))
        })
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

    pub(super) fn number(&mut self, binary: Arc<Binary>) -> Option<u32> {
        let key = Arc::as_ptr(&binary) as usize;
        if let Some(&number) = self.numbers.get(&key) {
            return Some(number);
        }
        let number = u32::try_from(self.modules.len()).ok()?;
        self.modules.push(Module::new(binary)?);
        self.numbers.insert(key, number);
        Some(number)
    }

    /// A path that leads to the very file that is mapped.
    fn way_to_file(&self, tid: i32, mapping: &maps::Mapping) -> Option<PathBuf> {
        let (path, process) = (path_of(mapping), PathBuf::from(format!("/proc/{tid}")));
        let relative = path.strip_prefix("/").ok().filter(|_| mapping.inode != 0)?;
        let ways = [
            path.to_owned(),
            process.join("root").join(relative),
            process.join("exe"),
            process.join(format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end)),
        ];
        let files = || ways.iter().filter_map(|way| Some((way, way.metadata().ok().filter(|file| file.is_file())?)));
        let (way, _) = files().find(|(_, file)| file.ino() == mapping.inode).or_else(|| {
            // Overlays and FUSE can show two inode numbers for one file. The path will do unless it has changed.
            files().find(|(way, file)| **way == mapping.path && file.ctime() <= self.started)
        })?;
        Some(way.clone())
    }
}

fn path_of(mapping: &maps::Mapping) -> &Path {
    let name = mapping.path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)))
}

/// The bias at which `binary` has a segment at `part`, and code all over `text`.
fn bias_around(binary: &Binary, part: &maps::Mapping, text: &Range<u64>) -> Option<u64> {
    const PAGE: u64 = 4096;
    let pages =
        |start: u64, size: u64| start / PAGE * PAGE..start.saturating_add(size).saturating_add(PAGE - 1) / PAGE * PAGE;
    let segments = binary.segments();
    let holding = segments.iter().filter(|segment| pages(segment.offset, segment.file_size).contains(&part.offset));
    let mut biases =
        holding.map(|it| part.range.start.wrapping_sub(part.offset).wrapping_add(it.offset).wrapping_sub(it.address));
    biases.find(|&bias| {
        let mut code =
            segments.iter().filter(|it| it.executable).map(|it| pages(it.address.wrapping_add(bias), it.file_size));
        code.any(|code| code.start <= text.start && text.end <= code.end)
    })
}

/// The kernel gives every process the same vdso, and ours can be read without any permission.
pub fn own_vdso() -> Option<Binary> {
    let range = maps::own_mappings().ok()?.into_iter().find(|it| it.path == Path::new("[vdso]"))?.range;
    // SAFETY: the kernel lists these bytes as mapped in this process, and they never change or go away.
    let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) };
    Binary::from_bytes(Path::new("[vdso]"), bytes.to_vec()).ok()
}

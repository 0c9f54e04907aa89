//! Learns of new libraries from the dynamic linker's own list, in a process that has so many that reading its whole map
//! for each would take ever longer.

use super::{Loaded, Space};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tallyprof_binary::{Bias, Catalog, FileAddress};

/// With fewer modules, the map is soon read.
const MANY_MODULES: usize = 32;
/// The program can write to the list, and make a circle of it.
const MOST_LIBRARIES: usize = 1 << 16;
/// The states of `r_debug`, as `<link.h>` has them.
const CONSISTENT: u32 = 0;
const ADDING: u32 = 1;

#[derive(Clone, Copy)]
pub struct LibraryList {
    /// Where the process has its `r_debug`.
    address: u64,
    /// The last `link_map` that we know.
    last: u64,
    is_adding: bool,
}

impl Space {
    /// Call it when the modules are those of the process's map.
    pub(crate) fn follow_library_list(&mut self) {
        self.library_list = (self.modules.len() >= MANY_MODULES).then(|| self.find_library_list()).flatten();
    }

    fn find_library_list(&self) -> Option<LibraryList> {
        let hook = self.hook.first()?.0;
        let linker = self.modules.iter().find(|module| module.code.contains(&hook))?;
        let address = linker.bias.in_process(FileAddress(linker.binary.export("_r_debug")?)).0;
        let [_version, first, _hook, state] = self.memory.words(address).ok()?;
        let last = self.entries_after(first).last().unwrap_or(first);
        (state as u32 == CONSISTENT).then_some(LibraryList { address, last, is_adding: false })
    }

    fn entries_after(&self, entry: u64) -> impl Iterator<Item = u64> {
        let next = |entry: &u64| self.memory.word(entry.wrapping_add(24)).ok().filter(|&next| next != 0);
        std::iter::successors(next(&entry), next).take(MOST_LIBRARIES)
    }

    /// For a stop at the linker's hook: the libraries that it has added. `None` if only the map can tell what changed.
    pub(crate) fn added_libraries(&mut self, tid: i32, catalog: &Catalog) -> Option<Vec<Loaded>> {
        let list = self.library_list.take()?;
        let [_version, _first, _hook, state] = self.memory.words(list.address).ok()?;
        if state as u32 == ADDING && !list.is_adding {
            self.library_list = Some(LibraryList { is_adding: true, ..list });
            return Some(Vec::new());
        }
        let entries: Vec<u64> = self.entries_after(list.last).collect();
        let last = *entries.last().filter(|_| list.is_adding && state as u32 == CONSISTENT)?;
        let added = entries.into_iter().map(|entry| self.library_at(tid, entry, catalog)).collect::<Option<_>>()?;
        self.library_list = Some(LibraryList { last, is_adding: false, ..list });
        Some(added)
    }

    fn library_at(&self, tid: i32, entry: u64, catalog: &Catalog) -> Option<Loaded> {
        let [bias, name] = self.memory.words(entry).ok()?;
        let name = self.memory.text(name);
        let name = Path::new(OsStr::from_bytes(&name));
        let start = format!("/proc/{tid}/{}", if name.is_absolute() { "root" } else { "cwd" });
        let way = Path::new(&start).join(name.strip_prefix("/").unwrap_or(name));
        let module = Loaded::proven_at(catalog, &way, Bias(bias), &self.memory)?;
        self.modules.iter().all(|known| known.code != module.code).then_some(module)
    }
}

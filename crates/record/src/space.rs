//! The modules of one address space, and their shadows.

use crate::inject::Injector;
use crate::link::Link;
use crate::memory::{Mapping, Memory, PAGE};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use tallyprof_binary::{Binary, Catalog, FileAddress};
use tallyprof_rewrite::{Mapped, Place, Shadow};

/// The function that the dynamic linker calls, for debuggers, around each change to its list of libraries.
pub const DEBUGGER_HOOK: &str = "_dl_debug_state";

#[derive(Clone)]
pub struct Loaded {
    pub binary: Arc<Binary>,
    /// What the process adds to the file's addresses.
    pub bias: u64,
    /// Of its executable segments.
    pub code: Range<u64>,
    pub mapped: Option<Mapped>,
    /// The start and inode of its first executable mapping.
    identity: (u64, u64),
}

#[derive(Clone)]
pub struct Space {
    pub memory: Arc<Memory>,
    /// `None` where nothing is counted.
    pub link: Option<Link>,
    pub modules: Vec<Loaded>,
    /// Every shadow that was ever mapped. That of an unloaded library stays, in case it comes back to the same place.
    pub shadows: Vec<Mapped>,
    /// Where the next module's counters go.
    pub counters_end: u32,
    /// The address of the patch in the dynamic linker, with the bytes that it replaced.
    hook: Option<(u64, [u8; 5])>,
}

impl Space {
    pub fn new(pid: i32, first_counter: u32) -> Self {
        let (modules, shadows) = Default::default();
        Self {
            memory: Arc::new(Memory::open(pid)),
            link: None,
            modules,
            shadows,
            counters_end: first_counter,
            hook: None,
        }
    }

    pub fn forked(&self, pid: i32) -> Self {
        Self { memory: Arc::new(Memory::open(pid)), ..self.clone() }
    }

    pub fn mapped(&self) -> impl Iterator<Item = &Mapped> {
        self.modules.iter().filter_map(|module| module.mapped.as_ref())
    }

    /// The shadow that this address is in, or whose module it is in.
    pub fn mapped_at(&self, address: u64) -> Option<&Mapped> {
        self.mapped().find(|mapped| mapped.range().contains(&address) || mapped.home().contains(&address))
    }

    pub fn place(&self, address: u64) -> Option<(&Mapped, Place)> {
        let mapped = self.mapped_at(address)?;
        Some((mapped, mapped.place(address)?))
    }

    /// Whether this is code of ours that belongs to no function.
    pub fn in_routine(&self, address: u64) -> bool {
        self.mapped().any(|mapped| mapped.in_routines(address))
            || self.link.as_ref().is_some_and(|link| link.in_library_hook(address))
    }

    pub fn code_at(&self, address: u64) -> Option<(Arc<Binary>, FileAddress)> {
        let module = self.modules.iter().find(|module| module.code.contains(&address))?;
        Some((module.binary.clone(), FileAddress(address.wrapping_sub(module.bias))))
    }

    pub fn has_unloaded(&self, mappings: &[Mapping]) -> bool {
        self.modules.iter().any(|module| !module.is_among(mappings))
    }

    pub fn remove_unloaded(&mut self, mappings: &[Mapping]) -> Vec<Loaded> {
        self.modules.extract_if(.., |module| !module.is_among(mappings)).collect()
    }

    /// The modules that the loader has mapped since the last look.
    pub fn find_new(&self, tid: i32, mappings: &[Mapping], catalog: &Catalog) -> Vec<Loaded> {
        let mut found: Vec<Loaded> = Vec::new();
        for mapping in mappings.iter().filter(|mapping| mapping.executable && !mapping.shared) {
            if !self.modules.iter().chain(&found).any(|module| module.code.contains(&mapping.range.start)) {
                found.extend(open(tid, mapping, catalog).and_then(|binary| Loaded::at(binary, mapping, mappings)));
            }
        }
        found
    }

    /// Maps the shadow and turns the module's own code towards it. No thread may be in that code.
    pub fn instrument(&mut self, injector: &mut Injector, shadow: Arc<Shadow>, bias: u64) -> io::Result<Mapped> {
        let link = self.link.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let earlier = || self.shadows.iter().filter(|mapped| Arc::ptr_eq(&mapped.shadow, &shadow));
        let mapped = match earlier().find(|mapped| mapped.bias == bias) {
            Some(mapped) => mapped.clone(),
            None => {
                let offset = earlier().next().map_or(self.counters_end, |mapped| mapped.counters_offset);
                let end = u64::from(offset) + 8 * u64::from(shadow.counters());
                if end > link.arena.borrow().slab_size {
                    return Err(io::Error::other("the process has no room left for its counters"));
                }
                let mapped = link.map_shadow(injector, shadow, bias, offset)?;
                self.counters_end = self.counters_end.max((end as u32).next_multiple_of(64));
                self.shadows.push(mapped.clone());
                mapped
            }
        };
        let memory = &self.memory;
        let written = mapped.patch_home(|address, bytes| memory.write(address, bytes));
        written.inspect_err(|_| self.restore(&mapped)).map(|()| mapped)
    }

    fn restore(&self, mapped: &Mapped) {
        for text in &mapped.shadow.facts().text {
            let bytes = mapped.shadow.binary().bytes_at(FileAddress(text.start), text.end - text.start);
            // This fails only for a process that has gone.
            _ = self.memory.write(mapped.in_process(text.start), bytes.unwrap_or_default());
        }
    }

    /// Gives every module its own code back. No thread may be left in a shadow.
    pub fn restore_all(&mut self) {
        self.mapped().for_each(|mapped| self.restore(mapped));
        self.modules.iter_mut().for_each(|module| module.mapped = None);
        if let Some((address, bytes)) = self.hook.take() {
            _ = self.memory.write(address, &bytes);
        }
    }

    /// Makes the dynamic linker, if there is one, stop for the recorder whenever its libraries change.
    pub fn hook_loader(&mut self) -> io::Result<()> {
        let hook_of = |module: &Loaded| Some(module.binary.export(DEBUGGER_HOOK)?.wrapping_add(module.bias));
        let (Some(link), Some(address)) = (&self.link, self.modules.iter().find_map(hook_of)) else { return Ok(()) };
        let mut replaced = [0; 5];
        self.memory.read(address, &mut replaced)?;
        // An empty function, then padding; or one that starts with `endbr64`.
        let has_room = matches!(replaced, [0xc3, 0x66 | 0x0f | 0x90 | 0xcc, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0xc3]);
        match i32::try_from(link.library_hook().wrapping_sub(address + 5) as i64) {
            Ok(distance) if has_room => {
                self.hook = Some((address, replaced));
                self.memory.write(address, &[&[0xe9], &distance.to_le_bytes()[..]].concat())
            }
            _ => Err(io::Error::other("its dynamic linker has no room for a hook")),
        }
    }
}

fn open(tid: i32, mapping: &Mapping, catalog: &Catalog) -> Option<Arc<Binary>> {
    if mapping.path == Path::new("[vdso]") {
        return catalog.vdso(tallyprof_sample::own_vdso);
    }
    // The first way needs privileges, but reaches deleted files; the last follows the process into its own root.
    let Range { start, end } = mapping.range;
    let in_root = Path::new(&format!("/proc/{tid}/root")).join(mapping.path.strip_prefix("/").ok()?);
    let ways = [format!("/proc/{tid}/map_files/{start:x}-{end:x}").into(), format!("/proc/{tid}/exe").into(), in_root];
    let is_mapped = |way: &&std::path::PathBuf| {
        way.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::ino(&file) == mapping.inode)
    };
    // An overlay file system may show the inode of the layer beneath.
    let way = ways.iter().find(is_mapped).unwrap_or(&ways[2]);
    catalog.open(way, &mapping.path).ok()
}

impl Loaded {
    /// `None` unless the file is mapped as a loader would map it.
    fn at(binary: Arc<Binary>, mapping: &Mapping, mappings: &[Mapping]) -> Option<Self> {
        let segments = binary.segments();
        let first =
            segments.iter().find(|segment| segment.executable && segment.offset / PAGE * PAGE == mapping.offset)?;
        let bias = mapping.range.start.wrapping_sub(first.address / PAGE * PAGE);
        let is_mapped =
            |address: u64| mappings.iter().any(|other| other.inode == mapping.inode && other.range.contains(&address));
        if !segments.iter().all(|segment| segment.file_size == 0 || is_mapped(segment.address.wrapping_add(bias))) {
            return None;
        }
        let last = segments.iter().rfind(|segment| segment.executable)?;
        let code = mapping.range.start..last.address.wrapping_add(last.file_size).wrapping_add(bias);
        Some(Self { binary, bias, code, mapped: None, identity: (mapping.range.start, mapping.inode) })
    }

    fn is_among(&self, mappings: &[Mapping]) -> bool {
        let (start, inode) = self.identity;
        mappings.iter().any(|mapping| mapping.inode == inode && mapping.range.contains(&start))
    }
}

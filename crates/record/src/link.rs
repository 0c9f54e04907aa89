//! The connection between one address space and its arena.

use crate::arena::{Arena, Slab};
use crate::inject::Injector;
use crate::memory::{Mapping, Memory, PAGE, mapped_size};
use crate::placement;
use crate::process::{self, Resource};
use crate::tracee::SYSCALL_INSTRUCTION;
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};
use memmap2::MmapMut;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_binary::Bias;
use tallyprof_rewrite::x86_64::Check;
use tallyprof_rewrite::x86_64::resident::{RESIDENT, layout};
use tallyprof_rewrite::{Mapped, Shadow};

/// What `/proc/PID/maps` calls the arena.
const NAME: &[u8] = b"tallyprof\0";

#[derive(Clone)]
pub struct Link {
    pub arena: Rc<RefCell<Arena>>,
    /// Where the resident pages are, the first of which are the arena's.
    pub base: u64,
    /// How much of a slab its thread needs mapped.
    pub slab_length: u64,
    slabs: FxHashMap<Slab, Range<u64>>,
    /// Shorter views of slabs, which stay because a feature's code may know an address in one.
    outgrown: Vec<Range<u64>>,
    /// Where the shadows and their porches are, in order.
    pub copies: Vec<Range<u64>>,
    /// What the process has at [`layout::RANGES`].
    watched: Vec<Option<Range<u64>>>,
}

impl Link {
    /// For a process none of whose threads runs. Two bytes at `code` are borrowed for a `syscall` instruction.
    pub fn establish(injector: &mut Injector, memory: &Memory, code: u64, slab_size: u64) -> io::Result<Self> {
        injector.instruction = code;
        let link = memory.borrowing(code, &SYSCALL_INSTRUCTION, || Self::create_arena(injector, memory, slab_size));
        link.inspect(|link| injector.instruction = link.system_call_instruction())
    }

    fn create_arena(injector: &mut Injector, memory: &Memory, slab_size: u64) -> io::Result<Self> {
        let name_at = injector.instruction + SYSCALL_INSTRUCTION.len() as u64;
        let create = || injector.call(libc::SYS_memfd_create, &[name_at, libc::MFD_CLOEXEC.into()]);
        let descriptor = memory.borrowing(name_at, NAME, create)?;
        let mut share = || {
            let path = format!("/proc/{}/fd/{descriptor}", injector.tracee().0);
            let arena = Arena::new(File::options().read(true).write(true).open(path)?, slab_size)?;
            let access = (PROT_READ | PROT_EXEC) as u64;
            let base = injector.call(libc::SYS_mmap, &[0, layout::END, access, MAP_SHARED as u64, descriptor, 0])?;
            if let Err(error) = lay_out(injector, memory, base) {
                return injector.call(libc::SYS_munmap, &[base, layout::END]).and(Err(error));
            }
            let (slab_length, slabs, outgrown, copies, watched) = Default::default();
            Ok(Self { arena: Rc::new(RefCell::new(arena)), base, slab_length, slabs, outgrown, copies, watched })
        };
        let link = share();
        injector.call(libc::SYS_close, &[descriptor])?;
        link
    }

    pub fn system_call_instruction(&self) -> u64 {
        self.base + RESIDENT.system_call
    }

    pub fn code_page(&self) -> Range<u64> {
        self.base + layout::CODE..self.base + layout::ANCHOR
    }

    pub fn library_hook(&self) -> Range<u64> {
        self.base + RESIDENT.library_hook.start..self.base + RESIDENT.library_hook.end
    }

    /// Has the guard stop before every call of these numbers.
    pub fn always_check(&self, memory: &Memory, numbers: &[i64]) -> io::Result<()> {
        numbers.iter().try_for_each(|&it| memory.write(self.base + layout::CHECKS + it as u64, &[Check::Always as u8]))
    }

    /// Has the guard stop before any call that changes the memory in `range`.
    pub fn watch(&mut self, memory: &Memory, range: Range<u64>) -> io::Result<()> {
        /// One entry is the end of the list, and one is kept for when it is full.
        const ROOM: usize = (layout::END - layout::RANGES) as usize / 16 - 2;
        match self.watched.iter().position(Option::is_none).unwrap_or(self.watched.len()) {
            ROOM => self.write_range(memory, ROOM, 0..u64::MAX),
            slot => {
                self.watched.resize(self.watched.len().max(slot + 1), None);
                self.watched[slot] = Some(range.clone());
                self.write_range(memory, slot, range)
            }
        }
    }

    /// Forgets the ranges that start in `extent`.
    pub fn unwatch(&mut self, memory: &Memory, extent: &Range<u64>) -> io::Result<()> {
        for slot in 0..self.watched.len() {
            if self.watched[slot].take_if(|range| extent.contains(&range.start)).is_some() {
                self.write_range(memory, slot, u64::MAX..u64::MAX)?;
            }
        }
        Ok(())
    }

    fn write_range(&self, memory: &Memory, slot: usize, range: Range<u64>) -> io::Result<()> {
        let words = [range.start, range.end].map(u64::to_le_bytes);
        memory.write(self.base + layout::RANGES + 16 * slot as u64, words.as_flattened())
    }

    /// The address space that the slabs and the shadows take.
    pub fn size(&self) -> u64 {
        self.slabs.values().chain(&self.outgrown).chain(&self.copies).map(|range| range.end - range.start).sum()
    }

    /// Unmaps the slabs and the shadows.
    pub fn unmap(&mut self, injector: &mut Injector, memory: &Memory) -> io::Result<()> {
        for copy in self.copies.clone() {
            self.unwatch(memory, &copy)?;
        }
        let slabs = self.slabs.drain().map(|(_, range)| range).chain(self.outgrown.drain(..));
        let mut ranges = slabs.chain(self.copies.drain(..));
        ranges.try_for_each(|range| injector.call(libc::SYS_munmap, &[range.start, range.end - range.start]).map(drop))
    }

    /// Maps a part of the arena without a descriptor, which the program could close, run out of or notice: `mremap` of
    /// no bytes makes a second, longer view of the anchor's file.
    fn map(&self, injector: &mut Injector, offset: u64, size: u64) -> io::Result<u64> {
        let known = self.slabs.iter().map(|(slab, view)| (slab.0, view.start)).filter(|&(start, _)| start < offset);
        let (mut from_offset, mut from) = known.max().unwrap_or((layout::ANCHOR, self.base + layout::ANCHOR));
        let (stride, mut is_stepping_stone) = (longest_stride(injector.tracee().0)?, false);
        loop {
            let skipped = stride.min(offset - from_offset);
            let is_last = from_offset + skipped == offset;
            let length = skipped + if is_last { size } else { PAGE };
            let view = injector.call(libc::SYS_mremap, &[from, 0, length, libc::MREMAP_MAYMOVE as u64])?;
            injector.call(libc::SYS_munmap, &[view, skipped])?;
            if is_stepping_stone {
                injector.call(libc::SYS_munmap, &[from, PAGE])?;
            }
            if is_last {
                return Ok(view + skipped);
            }
            (from_offset, from, is_stepping_stone) = (from_offset + skipped, view + skipped, true);
        }
    }

    pub fn mapped_slab(&self, slab: Slab) -> Option<u64> {
        self.slabs.get(&slab).map(|view| view.start)
    }

    /// Forgets the slabs and the copies that are not among `mappings`.
    pub fn keep_only(&mut self, mappings: &[Mapping]) {
        let offset_at = |view: &Range<u64>| {
            let found = mappings.get(mappings.partition_point(|it| it.range.end <= view.start))?;
            let is_whole = found.shared && found.range.start <= view.start && view.end <= found.range.end;
            is_whole.then(|| found.offset + (view.start - found.range.start))
        };
        self.slabs.retain(|slab, view| offset_at(view) == Some(slab.0));
        self.outgrown.retain(|view| offset_at(view).is_some());
        // Only the routines of a shadow that is shared lie in the arena.
        let ends_of = |copy: &Range<u64>| [copy.start..copy.start + PAGE, copy.end - PAGE..copy.end];
        self.copies.retain(|copy| ends_of(copy).iter().all(|page| offset_at(page).is_some()));
    }

    /// Where the process has this slab. If it has too little of it, it gets a longer view elsewhere.
    pub fn slab_address(&mut self, injector: &mut Injector, slab: Slab) -> io::Result<u64> {
        let (length, may_move) = (self.slab_length, libc::MREMAP_MAYMOVE as u64);
        let address = match self.slabs.get(&slab) {
            Some(view) if view.end - view.start >= length => return Ok(view.start),
            Some(view) => injector.call(libc::SYS_mremap, &[view.start, 0, length, may_move])?,
            None => self.map(injector, slab.0, length)?,
        };
        self.outgrown.extend(self.slabs.insert(slab, address..address + length));
        Ok(address)
    }

    /// Puts a shadow near its module, with no batch in it yet. The module's own code is not patched.
    pub fn map_shadow(
        &mut self,
        injector: &mut Injector,
        shadow: Arc<Shadow>,
        bias: Bias,
        counters: Range<u32>,
    ) -> io::Result<(Mapped, MmapMut)> {
        let base = placement::reserve(injector, &shadow, bias, shadow.bases(bias), shadow.size(), &self.copies)?;
        let mut bytes = self.map_code(injector, base, shadow.size())?;
        let (counters_offset, most_counters) = (counters.start, (counters.end - counters.start) / 8);
        let mut mapped = Mapped { shadow: shadow.clone(), bias, base, porch: None, counters_offset, most_counters };
        if shadow.grows() {
            let (bases, size) = (shadow.porch_bases(bias), shadow.porch_size());
            let porch = placement::reserve(injector, &shadow, bias, bases, size, &self.copies)?;
            mapped.porch = Some(porch);
            mapped.write_porch(&mut self.map_code(injector, porch, size)?, self.base);
        }
        mapped.write_start(&mut bytes, self.base)?;
        Ok((mapped, bytes))
    }

    /// Puts a new part of the arena at `base`, which is reserved for it, and returns our own view of it.
    fn map_code(&mut self, injector: &mut Injector, base: u64, size: u64) -> io::Result<MmapMut> {
        self.copies.insert(self.copies.partition_point(|other| other.start < base), base..base + size);
        let offset = self.arena.borrow_mut().allocate(size)?;
        let view = self.map(injector, offset, size)?;
        injector
            .call(libc::SYS_mremap, &[view, size, size, (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64, base])?;
        injector.call(libc::SYS_mprotect, &[base, size, (PROT_READ | PROT_EXEC) as u64])?;
        self.arena.borrow().fresh_part(offset, size)
    }
}

pub fn is_arena(mapping: &Mapping) -> bool {
    let name = mapping.path.as_os_str().as_encoded_bytes().strip_prefix(b"/memfd:");
    name.is_some_and(|name| name.starts_with(&NAME[..NAME.len() - 1]))
}

/// Gives the resident pages, which start at `base`, their rights and contents.
fn lay_out(injector: &mut Injector, memory: &Memory, base: u64) -> io::Result<()> {
    // After `mlockall` they are locked, and so would every view be that is made from them.
    if injector.tracee().status().field("VmLck").is_some_and(|size| !size.starts_with("0 ")) {
        injector.call(libc::SYS_munlock, &[base, layout::END])?;
    }
    injector.call(libc::SYS_mprotect, &[base + layout::ANCHOR, PAGE, (PROT_READ | PROT_WRITE) as u64])?;
    injector.call(libc::SYS_madvise, &[base + layout::ANCHOR, PAGE, libc::MADV_DONTDUMP as u64])?;
    let (start, flags) = (base + layout::CHECKS, (MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_FIXED) as u64);
    injector.call(libc::SYS_mmap, &[start, layout::END - layout::CHECKS, PROT_READ as u64, flags, u64::MAX])?;
    memory.write(start, &Check::table())
}

/// How much of the arena a view may span on its way to a part. Under a limit, the program's threads need the rest.
fn longest_stride(pid: i32) -> io::Result<u64> {
    let Some(limit) = process::limit(pid, Resource::AddressSpace)? else { return Ok(u64::MAX) };
    Ok((limit.saturating_sub(mapped_size(pid)?) / 4).clamp(2 << 20, 64 << 20) / PAGE * PAGE)
}

//! The connection between one address space and its arena.

use crate::arena::{ANCHOR_PAGE, Arena, CODE_PAGE, STATE_PAGE, Slab};
use crate::inject::Injector;
use crate::memory::{Memory, PAGE};
use crate::tracee::SYSCALL_INSTRUCTION;
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_rewrite::x86_64::library_hook;
use tallyprof_rewrite::{Mapped, Shadow, slab};

/// What `/proc/PID/maps` calls the arena.
const NAME: &[u8] = b"tallyprof\0";

#[derive(Clone)]
pub struct Link {
    pub arena: Rc<RefCell<Arena>>,
    /// Where the arena's first pages are mapped.
    base: u64,
    slab_addresses: FxHashMap<Slab, u64>,
}

impl Link {
    /// For a process that has just finished `exec`, and so has one thread and nothing below its stack pointer.
    pub fn establish(injector: &mut Injector, memory: &Memory, slab_size: u64) -> io::Result<Self> {
        let registers = injector.tracee().registers()?;
        let mut first_instruction = [0; 2];
        memory.read(registers.rip, &mut first_instruction)?;
        memory.write(registers.rip, &SYSCALL_INSTRUCTION)?;
        injector.instruction = registers.rip;
        let link = Self::create_arena(injector, memory, registers.rsp - 256, slab_size);
        memory.write(registers.rip, &first_instruction)?;
        link.inspect(|link| injector.instruction = link.system_call_instruction())
    }

    fn create_arena(injector: &mut Injector, memory: &Memory, name_at: u64, slab_size: u64) -> io::Result<Self> {
        memory.write(name_at, NAME)?;
        let descriptor = injector.call(libc::SYS_memfd_create, &[name_at, libc::MFD_CLOEXEC.into()]);
        memory.write(name_at, &[0; NAME.len()])?;
        let descriptor = descriptor?;
        let mut share = || {
            let path = format!("/proc/{}/fd/{descriptor}", injector.tracee().0);
            let arena = Arena::new(File::options().read(true).write(true).open(path)?, slab_size)?;
            arena.write(CODE_PAGE, &[&SYSCALL_INSTRUCTION, &library_hook()[..]].concat())?;
            let access = (PROT_READ | PROT_EXEC) as u64;
            let base =
                injector.call(libc::SYS_mmap, &[0, ANCHOR_PAGE + PAGE, access, MAP_SHARED as u64, descriptor, 0])?;
            injector.call(libc::SYS_mprotect, &[base + ANCHOR_PAGE, PAGE, (PROT_READ | PROT_WRITE) as u64])?;
            injector.call(libc::SYS_madvise, &[base + ANCHOR_PAGE, PAGE, libc::MADV_DONTDUMP as u64])?;
            Ok(Self { arena: Rc::new(RefCell::new(arena)), base, slab_addresses: FxHashMap::default() })
        };
        let link = share();
        injector.call(libc::SYS_close, &[descriptor])?;
        link
    }

    pub fn system_call_instruction(&self) -> u64 {
        self.base + CODE_PAGE
    }

    pub fn code_page(&self) -> std::ops::Range<u64> {
        self.base + CODE_PAGE..self.base + ANCHOR_PAGE
    }

    pub fn library_hook(&self) -> u64 {
        self.system_call_instruction() + SYSCALL_INSTRUCTION.len() as u64
    }

    pub fn in_library_hook(&self, address: u64) -> bool {
        (self.library_hook()..self.base + ANCHOR_PAGE).contains(&address)
    }

    /// Maps a part of the arena without a descriptor, which the program could close, run out of or notice: `mremap` of
    /// no bytes makes a second, longer view of the anchor's file.
    fn map(&self, injector: &mut Injector, offset: u64, size: u64) -> io::Result<u64> {
        let known =
            self.slab_addresses.iter().map(|(slab, &address)| (slab.0, address)).filter(|&(start, _)| start < offset);
        let (from_offset, from) = known.max().unwrap_or((ANCHOR_PAGE, self.base + ANCHOR_PAGE));
        let skipped = offset - from_offset;
        let view = injector.call(libc::SYS_mremap, &[from, 0, skipped + size, libc::MREMAP_MAYMOVE as u64])?;
        injector.call(libc::SYS_munmap, &[view, skipped])?;
        Ok(view + skipped)
    }

    /// Where the process has this slab.
    pub fn slab_address(&mut self, injector: &mut Injector, slab: Slab) -> io::Result<u64> {
        let address = match self.slab_addresses.get(&slab) {
            Some(&address) => address,
            None => self.map(injector, slab.0, self.arena.borrow().slab_size)?,
        };
        self.slab_addresses.insert(slab, address);
        self.arena.borrow().write(slab.0 + u64::from(slab::RECORDER_STATE), &(self.base + STATE_PAGE).to_le_bytes())?;
        Ok(address)
    }

    /// Puts a shadow near its module. The module's own code is not patched yet.
    pub fn map_shadow(
        &self,
        injector: &mut Injector,
        shadow: Arc<Shadow>,
        bias: u64,
        counters_offset: u32,
    ) -> io::Result<Mapped> {
        let layout = shadow.layout();
        let size = layout.code + layout.table;
        let base = crate::placement::choose(injector, &shadow, bias)?;
        let mapped = Mapped { shadow, bias, base, counters_offset };
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE) as u64;
        injector.call(libc::SYS_mmap, &[base, size, PROT_NONE as u64, flags, u64::MAX, 0])?;

        let offset = self.arena.borrow_mut().allocate(size)?;
        let mut bytes = self.arena.borrow().fresh_part(offset, size)?;
        let (code, table) = bytes.split_at_mut(layout.code as usize);
        mapped.write_code(code)?;
        mapped.write_table(table);

        let view = self.map(injector, offset, size)?;
        injector.call(
            libc::SYS_mremap,
            &[view, size, size, (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64, mapped.base],
        )?;
        injector.call(libc::SYS_mprotect, &[mapped.base, size, (PROT_READ | PROT_EXEC) as u64])?;
        Ok(mapped)
    }
}

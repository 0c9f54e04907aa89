//! Puts guards before the system calls of an address space, and tells them what to look for.

use super::{Loaded, Space};
use crate::inject::Injector;
use crate::link::Link;
use crate::memory::PAGE;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::Bias;
use tallyprof_rewrite::OutOfReach;
use tallyprof_rewrite::x86_64::resident::layout;
use tallyprof_rewrite::x86_64::{Check, Guards};

/// The stubs of a module, in one process.
#[derive(Clone)]
pub struct Guarded {
    guards: Arc<Guards>,
    bias: Bias,
    pub stubs: Range<u64>,
}

impl Guarded {
    fn map(injector: &mut Injector, guards: &Arc<Guards>, module: &Loaded) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let size = guards.size().next_multiple_of(PAGE);
        // The kernel takes each as a hint. Its own choice is among the libraries.
        for distance in [size, 1 << 21, 1 << 28] {
            let hint = module.extent.start.saturating_sub(distance);
            let base = injector.call(libc::SYS_mmap, &[hint, size, access as u64, flags as u64, u64::MAX])?;
            if guards.jumps(base, module.bias).is_ok() {
                return Ok(Self { guards: guards.clone(), bias: module.bias, stubs: base..base + size });
            }
            injector.call(libc::SYS_munmap, &[base, size])?;
        }
        Err(OutOfReach.into())
    }
}

impl Loaded {
    /// Where its code jumps to a stub.
    pub(crate) fn guarded_places(&self) -> impl Iterator<Item = Range<u64>> {
        let places = self.guarded.iter().flat_map(|guarded| guarded.guards.patched());
        places.map(|place| self.bias.mapped(&place))
    }
}

impl Space {
    fn linked(&self) -> io::Result<&Link> {
        self.link.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Returns where the stubs are. No thread may be in the instructions that they replace.
    pub(crate) fn guard(
        &mut self,
        injector: &mut Injector,
        guards: &Arc<Guards>,
        module: &Loaded,
    ) -> io::Result<Guarded> {
        let earlier = self.stubs.iter().find(|it| Arc::ptr_eq(&it.guards, guards) && it.bias == module.bias).cloned();
        let guarded = match earlier {
            Some(guarded) => guarded,
            None => {
                let guarded = Guarded::map(injector, guards, module)?;
                let base = guarded.stubs.start;
                self.memory.write(base, &guards.stubs(base, module.bias, self.linked()?.base)?)?;
                self.stubs.push(guarded.clone());
                guarded
            }
        };
        for (address, jump) in guards.jumps(guarded.stubs.start, module.bias)? {
            let (place, original) =
                (module.bias.in_process(address).0, module.binary.bytes_at(address, jump.len() as u64));
            // A running program may have a hook of its own there.
            if !guards.is_for_running || self.memory.holds(place, original.unwrap_or_default()) {
                self.memory.write(place, &jump)?;
            }
        }
        if let Some(link) = self.link.as_mut().filter(|_| module.mapped.is_none()) {
            link.watch(&self.memory, module.code.start..module.code.end.next_multiple_of(PAGE))?;
        }
        Ok(guarded)
    }

    /// Takes out the module's jumps to its stubs, but for those that the program has written over.
    pub(crate) fn unguard(&mut self, index: usize) -> io::Result<()> {
        let module = &mut self.modules[index];
        let Some(Guarded { guards, bias, stubs }) = module.guarded.take() else { return Ok(()) };
        for (address, jump) in guards.jumps(stubs.start, bias)? {
            let original = module.binary.bytes_at(address, jump.len() as u64).unwrap_or_default();
            if self.memory.holds(bias.in_process(address).0, &jump) {
                self.memory.write(bias.in_process(address).0, original)?;
            }
        }
        Ok(())
    }

    /// After this no code of ours runs in the process.
    pub(crate) fn unguard_all(&mut self) -> io::Result<()> {
        self.mend_stale_patches(&(0..u64::MAX));
        (0..self.modules.len()).try_for_each(|index| self.unguard(index))?;
        self.hook.drain(..).try_for_each(|(address, bytes)| self.memory.write(address, &bytes))
    }

    /// Under a limit on address space, each new mapping may need the room that ours take.
    pub(crate) fn watch_address_limit(&mut self) -> io::Result<()> {
        self.has_address_limit = true;
        self.linked()?.always_check(&self.memory, &[libc::SYS_mmap, libc::SYS_mremap, libc::SYS_brk])
    }

    /// glibc's dynamic linker sets FS once it has mapped the first libraries, and before it runs their IFUNC resolvers.
    pub(crate) fn watch_for_first_thread(&self, is_awaited: bool) -> io::Result<()> {
        let check = if is_awaited { Check::Always } else { Check::ArchPrctl };
        self.memory.write(self.linked()?.base + layout::CHECKS + libc::SYS_arch_prctl as u64, &[check as u8])
    }

    pub(crate) fn set_closed(&mut self, is_closed: bool) -> io::Result<()> {
        self.is_closed = is_closed;
        self.linked()?.always_check(&self.memory, &[libc::SYS_fork, libc::SYS_clone])
    }

    pub(crate) fn watch_for_look_at_tracer(&mut self) -> io::Result<()> {
        self.looks_for_tracer = true;
        self.linked()?.always_check(&self.memory, &[libc::SYS_open, libc::SYS_openat])
    }

    /// Keeps the thread that knows itself by this id from making requests; 0 for none.
    pub(crate) fn silence(&self, id: i32) -> io::Result<()> {
        self.link.as_ref().map_or(Ok(()), |link| self.memory.write(link.base + layout::SILENCED, &id.to_le_bytes()))
    }

    /// Puts up to 32 bytes where a system call of ours can read them, and says where that is.
    pub(crate) fn lend_argument(&self, bytes: &[u8]) -> io::Result<u64> {
        let address = self.linked()?.base + layout::ARGUMENT;
        self.memory.write(address, bytes).map(|()| address)
    }

    pub(crate) fn place_for_result(&self) -> io::Result<u64> {
        Ok(self.linked()?.base + layout::RESULT)
    }

    pub(crate) fn copies(&self) -> impl Iterator<Item = Range<u64>> {
        self.link.iter().flat_map(|link| &link.copies).cloned()
    }

    /// The address space that counting takes.
    pub(crate) fn our_size(&self) -> u64 {
        self.link.as_ref().map_or(0, Link::size)
    }
}

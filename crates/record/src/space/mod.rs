//! The modules of one address space, and their shadows.

mod guarding;
mod loader_hook;
mod modules;
mod retired;

pub(crate) use guarding::Guarded;
pub use modules::Loaded;

use crate::inject::Injector;
use crate::link::Link;
use crate::log::log;
use crate::memory::{Mapping, Memory, PAGE};
use retired::Retired;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use tallyprof_binary::{Bias, Binary, FileAddress, ProcessAddress};
use tallyprof_profile::Note;
use tallyprof_rewrite::{Mapped, Place, Shadow};

/// The two sides of a `vfork` have one.
pub type SharedSpace = Rc<RefCell<Space>>;

/// The function that the dynamic linker calls, for debuggers, around each change to its list of libraries.
pub const DEBUGGER_HOOK: &str = "_dl_debug_state";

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
    /// The addresses of the patches in the dynamic linker, with the bytes that they replaced.
    pub(crate) hook: Vec<(u64, [u8; 5])>,
    /// Every set of stubs that was ever mapped, kept as the shadows are.
    pub(crate) stubs: Vec<Guarded>,
    pub(crate) retired: Vec<Retired>,
    /// Why nothing more is counted here.
    pub(crate) stopped_by: Option<Note>,
    /// The modules that have run here uncounted, and why.
    pub(crate) gaps: Vec<(Arc<Binary>, Note)>,
    /// The program may hold patches of ours that it read before we took them out.
    pub(crate) may_hold_patches: bool,
    pub(crate) has_address_limit: bool,
    /// It has made itself non-dumpable.
    pub(crate) is_closed: bool,
    pub(crate) looks_for_tracer: bool,
}

impl Space {
    pub fn new(pid: i32, first_counter: u32) -> Self {
        Self {
            memory: Arc::new(Memory::open(pid)),
            link: None,
            modules: Vec::new(),
            shadows: Vec::new(),
            counters_end: first_counter,
            hook: Vec::new(),
            stubs: Vec::new(),
            retired: Vec::new(),
            stopped_by: None,
            gaps: Vec::new(),
            may_hold_patches: false,
            has_address_limit: false,
            is_closed: false,
            looks_for_tracer: false,
        }
    }

    pub fn is_counting(&self) -> bool {
        self.link.is_some() && self.stopped_by.is_none()
    }

    pub fn forked(&self, pid: i32) -> Self {
        Self { memory: Arc::new(Memory::open(pid)), ..self.clone() }
    }

    /// For the child of a fork, which lacks what was mapped for other threads before we heard of that fork.
    pub(crate) fn keep_only(&mut self, mappings: &[Mapping]) {
        let Some(link) = &mut self.link else { return };
        link.keep_only(mappings);
        self.shadows.retain(|mapped| link.copies.contains(&mapped.range()));
        self.stubs.retain(|it| mappings.iter().any(|found| found.executable && found.range.contains(&it.stubs.start)));
        let has_copy = |module: &Loaded| module.mapped.as_ref().is_none_or(|it| link.copies.contains(&it.range()));
        self.modules.retain(|module| module.is_among(mappings) && has_copy(module));
    }

    pub fn mapped(&self) -> impl Iterator<Item = &Mapped> {
        self.modules.iter().filter_map(|module| module.mapped.as_ref())
    }

    /// The shadow that this address is in, or whose module it is in.
    pub fn mapped_at(&self, address: ProcessAddress) -> Option<&Mapped> {
        self.mapped().find(|mapped| mapped.holds(address))
    }

    pub fn place(&self, address: ProcessAddress) -> Option<(&Mapped, Place)> {
        let mapped = self.mapped_at(address)?;
        Some((mapped, mapped.place(address)?))
    }

    /// Whether this is code of ours that belongs to no function.
    pub fn in_routine(&self, address: ProcessAddress) -> bool {
        self.mapped().any(|mapped| mapped.in_routines(address))
            || self.link.as_ref().is_some_and(|link| link.code_page().contains(&address.0))
            || self.in_stub(address)
    }

    pub(crate) fn in_stub(&self, address: ProcessAddress) -> bool {
        self.stubs.iter().any(|guarded| guarded.stubs.contains(&address.0))
    }

    pub fn code_at(&self, address: ProcessAddress) -> Option<(Arc<Binary>, FileAddress)> {
        let module = self.modules.iter().find(|module| module.code.contains(&address.0))?;
        Some((module.binary.clone(), module.bias.in_file(address)))
    }

    /// Maps the shadow and turns the module's own code towards it. No thread may be in that code.
    pub fn instrument(&mut self, injector: &mut Injector, shadow: Arc<Shadow>, bias: Bias) -> io::Result<Mapped> {
        let link = self.link.as_mut().ok_or(io::ErrorKind::NotConnected)?;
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
                link.watch(&self.memory, mapped.range())?;
                self.shadows.push(mapped.clone());
                mapped
            }
        };
        let memory = &self.memory;
        let facts = mapped.shadow.facts();
        let relied_on = || facts.text.iter().chain(&facts.constants);
        let (start, end) = (relied_on().map(|it| it.start).min(), relied_on().map(|it| it.end).max());
        let relied_on = bias.mapped(&(start.unwrap_or(0)..end.unwrap_or(0)));
        link.watch(memory, relied_on.start / PAGE * PAGE..relied_on.end.next_multiple_of(PAGE))?;
        if let Err(error) = mapped.patch_home(|address, bytes| memory.write(address, bytes)) {
            // Where the first patch could not be written, nothing needs to be.
            let undone = Retired::new(mapped.clone()).and_then(|retired| retired.mend(memory, &mapped.home()));
            log!("patching {} failed; undoing it gave {undone:x?}", mapped.shadow.binary().path().display());
            return Err(error);
        }
        Ok(mapped)
    }
}

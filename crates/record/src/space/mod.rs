//! The modules of one address space, and their shadows.

mod growth;
mod guarding;
mod libraries;
mod loader_hook;
mod modules;
mod retired;

pub(crate) use growth::Stunted;
pub(crate) use guarding::Guarded;
pub use modules::Loaded;
pub(crate) use modules::modules_of;

use crate::inject::Injector;
use crate::link::Link;
use crate::linked::Linked;
use crate::log::log;
use crate::memory::{Mapping, Memory, PAGE};
use growth::Growth;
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
    /// Those of them that grow.
    growths: Vec<Growth>,
    /// Where the next module's counters go.
    pub counters_end: u32,
    /// The addresses of the patches in the dynamic linker, with the bytes that they replaced.
    pub(crate) hook: Vec<(u64, [u8; 5])>,
    library_list: Option<libraries::LibraryList>,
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
            growths: Vec::new(),
            counters_end: first_counter,
            hook: Vec::new(),
            library_list: None,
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
        self.library_list = None;
        let Some(link) = &mut self.link else { return };
        link.keep_only(mappings);
        self.shadows.retain(|mapped| link.copies.contains(&mapped.range()));
        self.growths.retain(|growth| link.copies.contains(&growth.mapped.range()));
        self.growths.iter_mut().for_each(|growth| growth.keep_only_what_is_in(&self.memory));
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

    /// Whether this is code of ours that only the original leads to.
    pub(crate) fn in_stub(&self, address: ProcessAddress) -> bool {
        self.stubs.iter().any(|guarded| guarded.stubs.contains(&address.0))
            || self.growths.iter().any(|growth| growth.mapped.porch_range().contains(&address.0))
            || self.link.as_ref().is_some_and(|link| link.library_hook().contains(&address.0))
    }

    pub fn code_at(&self, address: ProcessAddress) -> Option<(Arc<Binary>, FileAddress)> {
        let module = self.modules.iter().find(|module| module.code.contains(&address.0))?;
        Some((module.binary.clone(), module.bias.in_file(address)))
    }

    /// Maps the shadow and turns the module's own code towards it. No thread may be in that code.
    pub(crate) fn instrument(
        &mut self,
        injector: &mut Injector,
        shadow: Arc<Shadow>,
        bias: Bias,
        linked: &mut Linked,
    ) -> io::Result<Mapped> {
        let is_same = |mapped: &&Mapped| Arc::ptr_eq(&mapped.shadow, &shadow) && mapped.bias == bias;
        let mapped = match self.shadows.iter().find(is_same) {
            Some(mapped) => mapped.clone(),
            None => self.map_shadow(injector, shadow, bias, linked)?,
        };
        let mut batches = 1;
        if let Some(growth) = self.growths.iter_mut().find(|growth| growth.mapped.base == mapped.base) {
            batches = growth.has_room_for_counters().then(|| growth.fill()).ok_or_else(no_room_for_counters)??;
            growth.patched = batches;
        }
        let link = self.link.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let memory = &self.memory;
        let facts = mapped.shadow.facts();
        let relied_on = || facts.text.iter().chain(&facts.constants);
        let (start, end) = (relied_on().map(|it| it.start).min(), relied_on().map(|it| it.end).max());
        let relied_on = bias.mapped(&(start.unwrap_or(0)..end.unwrap_or(0)));
        link.watch(memory, relied_on.start / PAGE * PAGE..relied_on.end.next_multiple_of(PAGE))?;
        if let Err(error) = mapped.patch_home(batches, |address, bytes| memory.write(address, bytes)) {
            // Where the first patch could not be written, nothing needs to be.
            let undone = Retired::new(mapped.clone()).and_then(|retired| retired.mend(memory, &mapped.home()));
            log!("patching {} failed; undoing it gave {undone:x?}", mapped.shadow.binary().path().display());
            return Err(error);
        }
        // Most of it will never be looked at again.
        if mapped.shadow.grows() {
            mapped.shadow.binary().shed_pages();
        }
        Ok(mapped)
    }

    fn map_shadow(
        &mut self,
        injector: &mut Injector,
        shadow: Arc<Shadow>,
        bias: Bias,
        linked: &mut Linked,
    ) -> io::Result<Mapped> {
        let link = self.link.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        // A module that is loaded at several addresses has one set of counters.
        let counters = match self.shadows.iter().find(|mapped| Arc::ptr_eq(&mapped.shadow, &shadow)) {
            Some(earlier) => earlier.counters(),
            None => {
                let left = (link.arena.borrow().slab_size as u32).saturating_sub(self.counters_end) / 8;
                let most = shadow.most_counters().min(left / 2).max(shadow.counters());
                (most <= left)
                    .then(|| self.counters_end..self.counters_end + 8 * most)
                    .ok_or_else(no_room_for_counters)?
            }
        };
        let (mapped, mut bytes) = link.map_shadow(injector, shadow, bias, counters.clone())?;
        self.counters_end = self.counters_end.max(counters.end.next_multiple_of(64));
        link.watch(&self.memory, mapped.range())?;
        if mapped.shadow.grows() {
            link.watch(&self.memory, mapped.porch_range())?;
            self.growths.push(Growth::new(mapped.clone(), bytes));
        } else if !linked.share(injector, &self.memory, &mapped)? {
            mapped.write_batches(&mut bytes, 0..1)?;
        }
        self.shadows.push(mapped.clone());
        Ok(mapped)
    }
}

fn no_room_for_counters() -> io::Error {
    io::Error::other("the process has no room left for its counters")
}

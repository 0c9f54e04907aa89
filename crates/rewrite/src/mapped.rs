//! A shadow in a process: what its addresses mean in the original, and the other way round.

use crate::graph::Node;
use crate::instruction::Flow;
use crate::moved::Moved;
use crate::outline::UnitId;
use crate::plan::Detail;
use crate::shadow::Shadow;
use crate::x86_64::patches::{CallForm, Door, LONG_JUMP};
use crate::x86_64::{Mark, MarkKind, skid};
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::{Bias, FileAddress, ProcessAddress};

#[derive(Clone)]
pub struct Mapped {
    pub shadow: Arc<Shadow>,
    pub bias: Bias,
    /// Where the shadow starts.
    pub base: u64,
    /// Where its porch does, if it grows.
    pub porch: Option<u64>,
    /// Where the module's counters start in each slab, and how many there is room for.
    pub counters_offset: u32,
    pub most_counters: u32,
}

/// A place in a unit's graph. Counts derived from a spanning tree are right only if every thread that left the graph, or
/// joined it, other than along an edge is reported with one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FlowPoint {
    pub(crate) unit: UnitId,
    pub(crate) node: Node,
    /// The block's instructions before this address have run.
    pub(crate) next: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// At the program's own instruction.
    Program,
    /// At one of ours, with the registers as the original would have them.
    BeforeProbe,
    /// Registers or counts are half changed: the thread must go on before the program may look.
    InsideProbe,
}

/// Where a thread stands, in the addresses of its process.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The original's next instruction.
    pub original: ProcessAddress,
    /// Where to continue after an interruption.
    pub resume: ProcessAddress,
    pub standing: Standing,
    pub flow: Option<FlowPoint>,
    /// From the stack pointer up to a return address that may lie in the shadow.
    pub return_slot: Option<u32>,
}

impl Mapped {
    pub fn range(&self) -> Range<u64> {
        self.base..self.base + self.shadow.size()
    }

    /// The bytes of each slab that are kept for its counters.
    pub fn counters(&self) -> Range<u32> {
        self.counters_offset..self.counters_offset + 8 * self.most_counters
    }

    /// Empty where there is none.
    pub fn porch_range(&self) -> Range<u64> {
        self.porch.map_or(0..0, |start| start..start + self.shadow.porch_size())
    }

    pub fn home(&self) -> Range<u64> {
        self.bias.mapped(&self.shadow.facts.extent)
    }

    /// Whether the address is in the shadow or in its module.
    pub fn holds(&self, address: ProcessAddress) -> bool {
        self.range().contains(&address.0) || self.home().contains(&address.0)
    }

    fn offset_of(&self, address: ProcessAddress) -> Option<u32> {
        address.0.checked_sub(self.base)?.try_into().ok()
    }

    /// For the linker, which writes the process's addresses into instructions as plain numbers.
    pub(crate) fn linked(&self, address: u64) -> u64 {
        self.in_process(address).0
    }

    fn in_process(&self, home: u64) -> ProcessAddress {
        self.bias.in_process(FileAddress(home))
    }

    fn in_file(&self, address: ProcessAddress) -> u64 {
        self.bias.in_file(address).0
    }

    pub(crate) fn copy_address(&self, moved: Moved) -> u64 {
        self.base + u64::from(moved.offset())
    }

    /// The routines belong to no function; the first address of a copy on the stack says who called.
    pub fn in_routines(&self, address: ProcessAddress) -> bool {
        (self.base..self.base + self.shadow.routines.bytes.len() as u64).contains(&address.0)
    }

    /// For an instruction pointer in a function's copy, or in the patches at home.
    pub fn place(&self, address: ProcessAddress) -> Option<Place> {
        self.place_in_copy(address).or_else(|| self.place_at_home(address))
    }

    pub fn place_in_copy(&self, address: ProcessAddress) -> Option<Place> {
        let offset = self.offset_of(address)?;
        let Some(moved) = self.shadow.moved_to(offset) else { return self.place_on_ramp(address) };
        let place = self.place_of(moved, &moved.marks().at(offset - moved.offset())?);
        Some(if place.standing == Standing::InsideProbe { Place { resume: address, ..place } } else { place })
    }

    /// Whether a timer that finds a thread here finds one that has just spent its time on an instruction of ours.
    pub fn follows_probe(&self, address: ProcessAddress) -> bool {
        let in_copy = self.offset_of(address).and_then(|offset| Some((offset, self.shadow.moved_to(offset)?)));
        let Some((offset, moved)) = in_copy else {
            return self.in_routines(address) || self.is_call_at_home(self.in_file(address));
        };
        let is_call = |home| self.is_call_at_home(home);
        skid::follows_probe(&moved.emitted().code, moved.marks(), offset - moved.offset(), is_call)
    }

    /// Only a jump from the copy leads to such a call.
    fn is_call_at_home(&self, home: u64) -> bool {
        self.shadow.patches_over(home).is_some_and(|(_, patches)| patches.call_at(home).is_some())
    }

    fn place_at_home(&self, address: ProcessAddress) -> Option<Place> {
        let home = self.in_file(address);
        let (copies, patches) = self.shadow.patches_over(home)?;
        if let Some(call) = patches.call_at(home) {
            let moved = Moved { shadow: &self.shadow, copies, unit: call.unit as usize };
            let made = |mark: &&Mark| mark.home == call.site.address && mark.kind == MarkKind::Program;
            let place = self.place_of(moved, moved.marks().list.iter().find(made)?);
            let untouched = call.form == CallForm::Home && call.site.flow != Flow::IndirectCall;
            let standing = if untouched { Standing::Program } else { Standing::InsideProbe };
            let is_counted = call.site.flow == Flow::IndirectCall && self.shadow.plan.detail == Detail::Blocks;
            return Some(Place { resume: address, standing, flow: place.flow.filter(|_| !is_counted), ..place });
        }
        Some(self.place_in_door(patches.door_through(home)?, address))
    }

    fn place_on_ramp(&self, address: ProcessAddress) -> Option<Place> {
        let long_jump = self.shadow.arrangement.long_jump_to(self.offset_of(address)?.into())?;
        let (_, patches) = self.shadow.patches_over(long_jump)?;
        Some(self.place_in_door(patches.door_through(long_jump).filter(|door| door.long_jump == long_jump)?, address))
    }

    fn place_in_door(&self, door: &Door, address: ProcessAddress) -> Place {
        let original = self.in_process(door.address);
        Place { original, resume: address, standing: Standing::InsideProbe, flow: None, return_slot: None }
    }

    /// Whether a SIGILL at this address comes from bytes of ours, since the original's were overwritten.
    pub fn is_patched(&self, address: ProcessAddress) -> bool {
        self.shadow.patches_over(self.in_file(address)).is_some()
    }

    /// Whether this is among the first bytes of a unit that waits, or that did.
    pub fn is_in_knock(&self, address: ProcessAddress) -> bool {
        let (outline, home) = (&self.shadow.outline, self.in_file(address));
        let is_near_entry = |id| home.wrapping_sub(outline.unit(id).entry()) < LONG_JUMP;
        outline.unit_at(home).is_some_and(|id| self.shadow.waits_at_first(id) && is_near_entry(id))
    }

    /// Where a thread must go to continue at this instruction of the original.
    pub fn copy_of(&self, address: ProcessAddress) -> Option<Place> {
        let moved = self.shadow.moved_at(self.in_file(address))?;
        Some(self.place_of(moved, &moved.mark_to_resume(self.in_file(address))?))
    }

    /// The copy of the `syscall` instruction at this address of the original, if that is one.
    pub fn system_call_in_copy(&self, address: ProcessAddress) -> Option<ProcessAddress> {
        let (home, moved) = (self.in_file(address), self.shadow.moved_at(self.in_file(address))?);
        let body = moved.body();
        let is_call = body.instructions[body.index_of(home)?].flow == Flow::SystemCall;
        // Its guard comes before it.
        let mark =
            moved.marks().list.iter().rfind(|mark| is_call && mark.home == home && mark.kind == MarkKind::Program)?;
        Some(self.place_of(moved, mark).resume)
    }

    /// Where a thread must go that has run into the trap at this address.
    pub fn way_in(&self, address: ProcessAddress) -> Option<Place> {
        let (moved, place) = (self.shadow.moved_at(self.in_file(address))?, self.copy_of(address)?);
        let is_entry = moved.original().entry() == self.in_file(address);
        Some(if is_entry {
            Place { resume: ProcessAddress(self.copy_address(moved)), flow: None, ..place }
        } else {
            place
        })
    }

    /// Whether going to this address of the original is as good as going to its copy.
    pub fn has_door(&self, address: ProcessAddress) -> bool {
        self.shadow.has_door(self.in_file(address))
    }

    /// For the return address of a call made in the copy: the place just after that call.
    pub fn after_call(&self, return_address: ProcessAddress) -> Option<Place> {
        let call = self.place_in_copy(ProcessAddress(return_address.0.checked_sub(1)?))?;
        let home = self.in_file(call.original);
        let made = self.shadow.patches_over(home)?.1.call_ending_after(home)?;
        let is_call = made.form == CallForm::InCopy && made.site.address == home;
        (is_call && call.resume.0 + 5 == return_address.0).then(|| Place {
            original: self.in_process(made.end()),
            resume: return_address,
            flow: call.flow.map(|point| FlowPoint { next: u64::MAX, ..point }),
            ..call
        })
    }

    fn place_of(&self, moved: Moved, mark: &Mark) -> Place {
        Place {
            original: self.in_process(mark.home),
            resume: ProcessAddress(self.copy_address(moved) + u64::from(mark.at)),
            standing: match mark.kind {
                MarkKind::Program => Standing::Program,
                MarkKind::Probe => Standing::BeforeProbe,
                MarkKind::Inside => Standing::InsideProbe,
            },
            flow: moved.flow_point(mark),
            return_slot: moved.height(mark.home),
        }
    }
}

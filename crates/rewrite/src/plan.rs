//! What to measure in a module.

use crate::loops::Loops;
use crate::x86_64::{Asm, Scratch};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// No counters: the code is moved only for the sake of [`Probes`].
    Nothing,
    Calls,
    #[default]
    Blocks,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub detail: Detail,
    /// Addresses in functions that must stay as they are, each with the reason.
    pub leave: Vec<(u64, &'static str)>,
    pub probes: Vec<Arc<dyn Probes>>,
    /// Threads may be anywhere in the module when it is patched. So no unit waits to be reached, every call is made at
    /// home and returns by a door, and a function counts its entries itself.
    pub is_for_running: bool,
    /// Set once nobody waits for the shadow, so that a long rewrite gives up.
    pub abandoned: Arc<AtomicBool>,
}

impl Plan {
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed)
    }
}

/// Code of a feature's own, placed between the program's instructions.
///
/// A function is emitted again whenever its map is needed, so the same [`Site`] must always give the same code. A probe
/// must leave every register as it found it, and the flags where [`Site::flags_live`] says so. Signals wait until a
/// thread has left it. A function with probes is called from home and makes every call from there, so all the return
/// addresses on the stack are the original ones.
pub trait Probes: Send + Sync {
    /// Routines that the module's probes share; see [`Asm::begin_routine`].
    fn routines(&self, _asm: &mut Asm) {}

    /// Addresses in the only functions that get probes, where those are few. The module's other functions are then
    /// counted at full speed, or stay as they are if it is not counted.
    fn only_in(&self) -> Option<Vec<u64>> {
        None
    }

    /// Functions that need probes, though neither a symbol nor an unwind entry tells of them. They do not overlap.
    fn unlisted_functions(&self) -> &[Range<u64>] {
        &[]
    }

    fn emit(&self, site: &Site, asm: &mut Asm);

    /// On the way into a block from the instruction before it, which jumps to the block do not take.
    fn falling_into(&self, _site: &Site, _asm: &mut Asm) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The function was called, or reached by a tail jump. A loop to its first instruction is not an entry.
    Entry,
    /// Control came back to a return site or a landing pad: by a return, an exception or `longjmp`.
    Resume,
    /// The instruction is about to run.
    Instruction,
    /// Follows `Instruction` where that is a return, or a jump that turns out to leave the function.
    Exit { tail: bool },
}

/// A place where a probe can go. Registers and memory are as the original has them before `instruction`.
pub struct Site<'a> {
    pub event: Event,
    /// The entry of the function.
    pub function: u64,
    /// Decoded at its address in the file.
    pub instruction: &'a iced_x86::Instruction,
    /// The first instruction of its basic block.
    pub starts_block: bool,
    pub flags_live: bool,
    pub scratch: Scratch,
    pub(crate) loops: &'a dyn Fn() -> &'a Arc<Loops>,
}

impl Site<'_> {
    /// Those of the function, which are found when first asked for.
    pub fn loops(&self) -> &Arc<Loops> {
        (self.loops)()
    }
}

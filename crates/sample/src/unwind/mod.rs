//! From registers and stack memory to a call stack.
//!
//! Each frame is left by its unwind table. Without one, the machine code is followed to its return, as musl and Go
//! need; failing that, and in JIT code, the frame pointer is used.

mod load;
mod memory;
mod module;
mod recorded;
mod returns;
mod row;
mod space;

pub use load::own_vdso;
pub(crate) use memory::read_process;
pub use memory::{LiveMemory, Memory, StackCopy, fill_holes};
pub use returns::{Return, WayOut};
pub use row::{Cfa, RegisterSet, Row, Rule};
pub use space::AddressSpace;

use crate::arch::{self, FP, IP, SP, WORD};
use crate::{ImageId, Place};
use module::{Module, Recipe};
use row::Stuck;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;
use tallyprof_binary::{Catalog, FileAddress};

/// Bounds the time and memory that one sample of a runaway recursion takes.
pub const MAX_FRAMES: usize = 4096;

/// A [`Place`] in a form that is cheap to compare; [`Unwinder::place`] expands it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The unwinder's number for the binary.
    pub module: Option<u32>,
    /// In the binary where there is one, or else in the process.
    pub address: u64,
}

impl Frame {
    /// For all code of which it is not known what it is.
    const UNREADABLE: Self = Self { module: None, address: u64::MAX };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Whole,
    /// The next frame lies outside the memory that was given.
    OutOfMemory,
    TooDeep,
    /// The next frame is in no mapping that is known.
    Unmapped,
    /// Nothing says how to go on.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first, and never empty after unwinding.
    pub frames: Vec<Frame>,
    pub ending: Ending,
    /// The innermost instruction is the profiler's.
    pub in_probe: bool,
    /// The instruction that ran just before it is the profiler's.
    pub follows_probe: bool,
    /// How much of the stack the frames span.
    pub bytes: u64,
}

impl Stack {
    /// Whether the innermost instruction is in no mapping that is known.
    pub fn is_unlocated(&self) -> bool {
        self.ending == Ending::Unmapped && self.frames == [Frame::UNREADABLE]
    }

    /// Whether it is in code of the profiler's that stands for no code of the program's.
    pub fn is_in_runtime(&self) -> bool {
        self.in_probe && self.frames.first().is_some_and(|frame| frame.module.is_none())
    }
}

/// Unwinds the stacks of any number of processes, and keeps what it learns about each binary.
pub struct Unwinder {
    catalog: Arc<Catalog>,
    modules: Vec<Module>,
    /// By the address of the `Binary`, which `modules` keeps alive.
    numbers: FxHashMap<usize, u32>,
    frame_pointer_row: Row,
    /// Seconds since 1970.
    started: i64,
}

/// The caller's registers, and whether it is in a call rather than interrupted by a signal.
type Step = Result<(RegisterSet, bool), Stuck>;

impl Unwinder {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            modules: Vec::new(),
            numbers: FxHashMap::default(),
            frame_pointer_row: arch::frame_pointer_row(),
            started: UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64),
        }
    }

    pub fn place(&self, image: ImageId, frame: Frame) -> Place {
        match frame.module.and_then(|module| self.modules.get(module as usize)) {
            Some(module) => Place::File { binary: module.binary.clone(), address: FileAddress(frame.address) },
            None if frame == Frame::UNREADABLE => Place::Unreadable,
            None => Place::Anonymous { image, address: frame.address },
        }
    }

    /// Replaces the contents of `stack`.
    ///
    /// `in_call` says that the instruction pointer is a return address, or follows a system call.
    pub fn unwind(
        &mut self,
        space: &AddressSpace,
        mut registers: RegisterSet,
        mut in_call: bool,
        memory: &mut impl Memory,
        stack: &mut Stack,
    ) {
        let innermost_sp = registers.sp();
        stack.frames.clear();
        stack.ending = loop {
            let raw = registers.ip().wrapping_sub(in_call.into());
            let original = space.original(raw, in_call);
            let in_module = space.in_module(original.address);
            let mapping = space.find(original.address);
            let is_mapped = mapping.is_some();
            if stack.frames.is_empty() {
                stack.in_probe = original.in_probe;
                stack.follows_probe = !in_call && space.follows_probe(raw);
            } else if !is_mapped {
                break Ending::Unmapped;
            }
            stack.frames.push(match in_module {
                Some((module, address)) => Frame { module: Some(module), address },
                None if mapping.is_none_or(|it| it.is_unreadable) => Frame::UNREADABLE,
                None => Frame { module: None, address: original.address },
            });
            if !is_mapped {
                break Ending::Unmapped;
            }
            if stack.frames.len() == MAX_FRAMES {
                break Ending::TooDeep;
            }
            // A call in the copy maps to its first byte, and any other to its last.
            let past_call = u64::from(in_call && original.address == raw);
            registers.set(IP, Some(original.address.wrapping_add(past_call)));
            let step = match in_module {
                Some((module, address)) => self.leave_module(space, module, address, past_call, &registers, memory),
                None => self.follow_frame_pointer(space, &registers, memory),
            };
            (registers, in_call) = match step {
                Ok((caller, _)) if caller.ip() == 0 => break Ending::Whole,
                Ok(caller) => caller,
                Err(Stuck::Outermost) => break Ending::Whole,
                Err(Stuck::Unreadable) => break Ending::OutOfMemory,
                Err(Stuck::UnknownRegister | Stuck::Invalid) => break Ending::Lost,
            };
        };
        stack.bytes = registers.sp().abs_diff(innermost_sp);
    }

    fn leave_module(
        &mut self,
        space: &AddressSpace,
        module: u32,
        address: u64,
        past_call: u64,
        registers: &RegisterSet,
        memory: &mut impl Memory,
    ) -> Step {
        match self.modules[module as usize].recipe(address, address.wrapping_add(past_call)) {
            Recipe::Table { row, function } => match row.caller(registers, memory) {
                Err(Stuck::UnknownRegister) if registers.get(FP).is_none() => {
                    let (row, function) = (row.clone(), *function);
                    self.recover_frame_pointer(space, module, function, &row, registers, memory)
                }
                caller => Ok((caller?, !row.is_signal)),
            },
            Recipe::Inferred(rows) => {
                let callers: Vec<_> = rows.iter().map(|row| row.caller(registers, memory)).collect();
                match callers.iter().flatten().find(|caller| self.is_return_address(space, caller.ip())) {
                    Some(caller) => Ok((*caller, true)),
                    None if matches!(callers.first(), Some(Err(Stuck::Unreadable))) => Err(Stuck::Unreadable),
                    None => self.leave_without_return(space, registers, memory),
                }
            }
        }
    }

    fn follow_frame_pointer(&self, space: &AddressSpace, registers: &RegisterSet, memory: &mut impl Memory) -> Step {
        const MAX_FRAME: u64 = 1 << 20;
        match registers.get(FP).ok_or(Stuck::UnknownRegister)? {
            fp if fp % WORD != 0 || fp.wrapping_sub(registers.sp()) > MAX_FRAME => Err(Stuck::Invalid),
            _ => {
                let caller = self.frame_pointer_row.caller(registers, memory)?;
                space.find(caller.ip().wrapping_sub(1)).map(|_| (caller, true)).ok_or(Stuck::Invalid)
            }
        }
    }

    /// Leaves code that has no table and never returns, which as a rule is the start of a program or a thread.
    fn leave_without_return(&self, space: &AddressSpace, registers: &RegisterSet, memory: &mut impl Memory) -> Step {
        const WORDS: u64 = 16;
        if registers.get(FP) == Some(0) {
            return Err(Stuck::Outermost);
        }
        self.follow_frame_pointer(space, registers, memory).map_err(|_| {
            let mut slots = (0..WORDS).map(|word| registers.sp().wrapping_add(word * WORD));
            let has_caller =
                slots.any(|slot| memory.word(slot).is_some_and(|word| self.is_called_from(space, word, registers)));
            if has_caller { Stuck::Invalid } else { Stuck::Outermost }
        })
    }

    /// Whether `return_address` could belong to a caller of this frame, other than the program's entry point.
    fn is_called_from(&self, space: &AddressSpace, return_address: u64, registers: &RegisterSet) -> bool {
        return_address != registers.ip()
            && self.is_return_address(space, return_address)
            && space
                .in_module(return_address)
                .is_some_and(|(module, address)| !self.modules[module as usize].is_entry(address))
    }

    /// The kernel shows only the stack pointer of a blocked thread. The function's prologue says how far above it the
    /// frame pointer is; where the frame's size varies, a return address from a call to this function marks its end.
    fn recover_frame_pointer(
        &self,
        space: &AddressSpace,
        module: u32,
        function: u64,
        row: &Row,
        registers: &RegisterSet,
        memory: &mut impl Memory,
    ) -> Step {
        const SEARCHED_WORDS: u64 = 16 * 1024;
        let size = self.modules[module as usize].code_at(function).and_then(arch::frame_size);
        let least = registers.get(SP).ok_or(Stuck::Invalid)?.wrapping_add(size.unwrap_or(0));
        let mut registers = *registers;
        for word in 0..SEARCHED_WORDS {
            registers.set(FP, Some(least.wrapping_add(word * WORD)));
            let Ok(caller) = row.caller(&registers, memory) else { continue };
            let is_predicted = word == 0 && size.is_some();
            if is_predicted && self.is_return_address(space, caller.ip())
                || self.call_before(space, caller.ip()) == Some(Some((module, function)))
            {
                return Ok((caller, true));
            }
        }
        Err(Stuck::Invalid)
    }

    fn is_return_address(&self, space: &AddressSpace, address: u64) -> bool {
        let starts_signal_return = |(module, address): (u32, u64)| {
            self.modules[module as usize].code_at(address).is_some_and(arch::is_signal_return)
        };
        self.call_before(space, address).is_some() || space.in_module(address).is_some_and(starts_signal_return)
    }

    /// The call that returns to `address`, if there is one, with its target where that is known.
    fn call_before(&self, space: &AddressSpace, address: u64) -> Option<Option<(u32, u64)>> {
        let last_byte = address.checked_sub(1)?;
        let original = space.original(last_byte, true).address;
        let Some((module, in_file)) = space.in_module(original) else {
            return space.find(original).map(|_| None);
        };
        if original != last_byte {
            return Some(None);
        }
        let code = &self.modules[module as usize];
        let target = arch::call_before(|address| code.code_at(address), in_file.wrapping_add(1))?;
        Some(target.map(|target| (module, target)))
    }
}

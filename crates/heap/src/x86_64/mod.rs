//! Probes on an allocator's functions, which stream each allocation and free with its call stack.
//!
//! Only the outermost call into the allocator counts. Its stack is walked in the process, by rules that the recorder
//! teaches once for each return address, and is streamed only when it differs from the last one in its row. Events
//! take their numbers from one counter for each address space: a free before it happens, an allocation after.

mod calls;
mod layout;
mod reach;

pub use layout::{HeapEvent, HeapLayout, HeapRecord, Question, Remark};

use iced_x86::ConditionCode::{b, e, ne, no};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, ECX, EDI, ESI, R8, R9, RAX, RCX, RDI, RDX, RSI, RSP};
use reach::Reach;
use rustc_hash::FxHashMap;
use tallyprof_binary::Binary;
use tallyprof_rewrite::x86_64::{Asm, Scratch, slab_slot};
use tallyprof_rewrite::{Event, Probes, Site, op};

/// In the order of the calling convention.
const ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, RCX, R8, R9];

/// Which of a function's arguments, counted from 0, say what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The block to free or resize.
    pub block: Option<u8>,
    /// `None` for a function that only frees, or manages.
    pub size: Option<u8>,
    /// Multiplies the size.
    pub count: Option<u8>,
    /// Where the function stores the new block, if it returns 0 for success instead. If this is also `block`, the old
    /// one is read from there.
    pub out: Option<u8>,
    /// The function allocates only if this one is null.
    pub buffer: Option<u8>,
    /// Instead of `size`: the block is a string of characters of one or two bytes.
    pub character_size: Option<u8>,
    /// What the recorder is told about each call, with which argument.
    pub remark: Option<(Remark, u8)>,
}

impl Signature {
    fn returns_address(&self) -> bool {
        self.size.or(self.character_size).is_some()
            || matches!(self.remark, Some((Remark::NewPool | Remark::PoolAlias, _)))
    }
}

/// A function that is no allocator's, but matters to the search for leaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    Exit,
    Map,
    /// `munmap` or `mremap`.
    Unmap,
    /// One of jemalloc's that take the name of a control.
    Control,
}

#[derive(Clone, Copy, Debug)]
pub struct AllocatorFunction {
    pub entry: u64,
    /// Comes back in each [`HeapRecord::Stack`]. Below 2^24.
    pub number: u32,
    pub signature: Signature,
    /// It may carve its blocks from those of the standard allocator.
    pub is_custom: bool,
    /// It may fail by an exception.
    pub throws: bool,
}

pub struct HeapProbes {
    layout: HeapLayout,
    functions: FxHashMap<u64, AllocatorFunction>,
    reach: Reach,
    landmarks: FxHashMap<u64, Landmark>,
}

impl HeapProbes {
    pub fn new(
        binary: &Binary,
        layout: HeapLayout,
        functions: &[AllocatorFunction],
        landmarks: &[(u64, Landmark)],
    ) -> Self {
        let reach = Reach::of(binary, functions.iter().map(|function| function.entry));
        Self {
            layout,
            functions: functions.iter().map(|function| (function.entry, *function)).collect(),
            reach,
            landmarks: landmarks.iter().copied().collect(),
        }
    }

    fn enter(&self, function: &AllocatorFunction, asm: &mut Asm) {
        let Signature { block, size, count, out, buffer, character_size, remark } = function.signature;
        let saved = |index: u8| MemoryOperand::with_base_displ(RSP, 8 * (5 - i64::from(index)));
        let program_stack = MemoryOperand::with_base_displ(RSP, 48 + Scratch::CLEARANCE);
        asm.preserving(&ARGUMENTS, |asm| {
            let done = asm.label();
            if let Some(buffer) = buffer {
                op!(asm, Cmp_rm64_imm8, saved(buffer), 0);
                asm.jump_if(ne, done);
            }
            for (register, argument) in [(RDI, block), (RSI, size), (RDX, out)] {
                match argument.map(|index| (index, ARGUMENTS[usize::from(index)])) {
                    Some((_, source)) if source == register => {}
                    Some((index, _)) => op!(asm, Mov_r64_rm64, register, saved(index)),
                    None => op!(asm, Xor_r32_rm32, register.full_register32(), register.full_register32()),
                }
            }
            if block.is_some() && block == out {
                op!(asm, Test_rm64_r64, RDI, RDI);
                asm.jump_if(e, done);
                op!(asm, Mov_r64_rm64, RDI, MemoryOperand::with_base(RDI));
            }
            if let Some(character_size) = character_size {
                op!(asm, Mov_r32_imm32, ESI, u32::from(character_size));
            }
            if let Some(count) = count {
                // A product that wraps to 0 would make a failed `reallocarray` look like a free.
                let fits = asm.label();
                op!(asm, Imul_r64_rm64, RSI, saved(count));
                asm.jump_if(no, fits);
                op!(asm, Or_rm64_imm8, RSI, -1);
                asm.bind(fits);
            }
            let flags = [
                (function.is_custom, layout::CUSTOM),
                (function.throws, layout::THROWS),
                (function.signature.returns_address(), layout::ALLOCATES),
                (remark.is_some(), layout::MANAGES),
                (character_size.is_some(), layout::TEXT),
            ];
            let flags: u32 = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
            op!(asm, Mov_r32_imm32, ECX, function.number << 8 | flags);
            op!(asm, Lea_r64_m, R8, program_stack);
            asm.call_routine(calls::ENTER);
            if let Some((remark, argument)) = remark {
                // Only the outermost call counts.
                op!(asm, Lea_r64_m, R8, program_stack);
                op!(asm, Cmp_r64_rm64, R8, self.field(layout::OUTER));
                asm.jump_if(ne, done);
                op!(asm, Cmp_rm32_imm32, self.field(layout::OUTER + layout::FUNCTION), function.number << 8 | flags);
                asm.jump_if(ne, done);
                op!(asm, Mov_r64_rm64, RDI, saved(argument));
                calls::remark(remark, asm);
            }
            asm.bind(done);
        });
    }

    fn field(&self, offset: u32) -> MemoryOperand {
        slab_slot(Register::None, self.layout.field(offset))
    }

    fn pass(&self, landmark: Landmark, event: Event, asm: &mut Asm) {
        let remark = |remark, load_block: &dyn Fn(&mut Asm), asm: &mut Asm| {
            asm.lower_stack();
            asm.preserving(&[RDI], |asm| {
                load_block(asm);
                calls::remark(remark, asm);
            });
            asm.raise_stack(0);
        };
        let load_caller = |asm: &mut Asm| {
            let outside = asm.label();
            let return_address = MemoryOperand::with_base_displ(RSP, 8 + Scratch::CLEARANCE);
            op!(asm, Mov_r64_rm64, RDI, return_address);
            op!(asm, Cmp_rm64_r64, self.field(layout::OUTER), RSP);
            asm.jump_if(b, outside);
            op!(asm, Xor_r32_rm32, EDI, EDI);
            asm.bind(outside);
        };
        match (landmark, event) {
            (Landmark::Exit, Event::Entry) => self.layout.ask(Question::Exiting, asm),
            (Landmark::Control, Event::Entry) => self.layout.ask(Question::Controlling, asm),
            (Landmark::Unmap, Event::Entry) => remark(Remark::Unmapping, &|_| {}, asm),
            (Landmark::Map, Event::Entry) => remark(Remark::Mapping, &load_caller, asm),
            // musl passes the kernel's result on to a function that sets `errno`.
            (Landmark::Map, Event::Exit { tail: true }) => remark(Remark::Mapped, &|_| {}, asm),
            (Landmark::Map, Event::Exit { tail: false }) => {
                remark(Remark::Mapped, &|asm| op!(asm, Mov_r64_rm64, RDI, RAX), asm)
            }
            _ => {}
        }
    }

    /// `result` holds what the function returns.
    fn leave(&self, result: Register, asm: &mut Asm) {
        let [ends_call, done] = [(); 2].map(|()| asm.label());
        op!(asm, Cmp_r64_rm64, RSP, self.field(layout::OUTER));
        asm.jump_if(e, ends_call);
        op!(asm, Cmp_r64_rm64, RSP, self.field(layout::INNER));
        asm.jump_if(ne, done);
        asm.bind(ends_call);
        asm.lower_stack();
        asm.preserving(&[RAX, RCX], |asm| {
            op!(asm, Mov_r64_rm64, RAX, result);
            op!(asm, Lea_r64_m, RCX, MemoryOperand::with_base_displ(RSP, 16 + Scratch::CLEARANCE));
            asm.call_routine(calls::LEAVE);
        });
        asm.raise_stack(0);
        asm.bind(done);
    }
}

impl Probes for HeapProbes {
    fn routines(&self, asm: &mut Asm) {
        self.layout.walk().routines(asm);
        calls::routines(self.layout, asm);
    }

    fn only_in(&self) -> Option<Vec<u64>> {
        Some(self.reach.addresses()?.chain(self.landmarks.keys().copied()).collect())
    }

    fn unlisted_functions(&self) -> &[std::ops::Range<u64>] {
        &self.reach.unlisted
    }

    fn emit(&self, site: &Site, asm: &mut Asm) {
        let keeping_flags = |asm: &mut Asm, probe: &dyn Fn(&mut Asm)| {
            if site.flags_live {
                asm.save_flags(site.scratch, 0);
            }
            probe(asm);
            if site.flags_live {
                asm.restore_flags(site.scratch, 0);
            }
        };
        if let (Event::Entry | Event::Exit { .. }, Some(&landmark)) = (site.event, self.landmarks.get(&site.function)) {
            keeping_flags(asm, &|asm| self.pass(landmark, site.event, asm));
        }
        let address = site.instruction.ip();
        match (site.event, self.functions.get(&site.function)) {
            (Event::Entry, Some(function)) => keeping_flags(asm, &|asm| {
                asm.lower_stack();
                self.enter(function, asm);
                asm.raise_stack(0);
            }),
            (Event::Exit { tail: false }, _) if self.reach.contains(address) => {
                keeping_flags(asm, &|asm| self.leave(RAX, asm))
            }
            (Event::Exit { tail: true }, _) if self.reach.returns_first_argument(address) => {
                keeping_flags(asm, &|asm| self.leave(RDI, asm))
            }
            _ => {}
        }
    }
}

//! Probes that report data accesses, with the calls and loop iterations around them.
//!
//! A record's first word holds a [`Tag`], and above it the low half of the stack pointer. That is all of a call or an
//! iteration. An access goes on with the thread's clock, when sampling, and then the words of its [`Shape`].
//!
//! `schedule` and `repeats` decide which accesses a sampling thread reports.

mod access;
mod emit;
mod repeats;
pub mod schedule;

pub use access::{Access, Shape};
pub use repeats::IS_QUICK;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, MemoryOperand, Register};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_rewrite::loops::Loops;
use tallyprof_rewrite::x86_64::{Stream, slab_slot};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// The memory in the slab, and what goes through it.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    pub offset: u32,
    pub is_sampled: bool,
    /// A power of two.
    pub line_size: u32,
    /// Whether `rdfsbase` works here. Without it, thread-local data is reported by its offset.
    pub reads_thread_pointer: bool,
}

impl Channel {
    const PAGE: u32 = 4096;

    /// The bytes that are sampled together.
    pub fn granule(self) -> u32 {
        self.line_size.max(64)
    }

    pub fn stream(self) -> Stream {
        Stream::new(self.offset + Self::PAGE + repeats::TABLE_SIZE, 64)
    }

    pub fn size(self) -> u32 {
        Self::PAGE + repeats::TABLE_SIZE + self.stream().size()
    }
}

fn word(offset: u32) -> MemoryOperand {
    slab_slot(Register::None, offset)
}

/// An iteration's record has a rank in these bits of its stack pointer, which is higher the further out its loop is.
pub const RANK_MASK: u32 = 7;

/// The number of an instruction, and its [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is the header of a loop. Loops that hold no other, and no call, are not reported.
    Iteration,
    FirstAccess,
    SecondAccess,
    Call,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Iteration, Self::FirstAccess, Self::SecondAccess, Self::Call];
}

impl Tag {
    /// A burst starts or ends. The new threshold stands in place of the stack pointer, and the clock follows.
    pub const SWITCH: Self = Self(0);
    /// Instructions are numbered from 1 up to this, each byte of code taking a number.
    pub const NUMBERS: u32 = 1 << 29;

    pub fn new(instruction: u32, role: Role) -> Self {
        Self(instruction << 2 | role as u32)
    }

    #[inline]
    pub fn instruction(self) -> u32 {
        self.0 >> 2
    }

    #[inline]
    pub fn role(self) -> Role {
        Role::ALL[self.0 as usize & 3]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallTarget {
    Direct(u64),
    /// A function that the linker chose.
    Linked,
    Pointer,
}

/// What the reader of the records needs to know of an instruction.
pub struct Description {
    pub address: u64,
    pub accesses: Vec<Access>,
    pub call: Option<CallTarget>,
    pub function: Arc<Loops>,
}

/// The probes of one module.
pub struct AccessProbes {
    pub binary: Arc<Binary>,
    channel: Channel,
    code: Range<u64>,
    /// The procedure linkage tables, which get no probes.
    stubs: Vec<Range<u64>>,
    first_number: u32,
    /// Sorted and apart. `None` for all the code.
    chosen: Option<Vec<Range<u64>>>,
    /// By the start of each of their ranges.
    functions: Mutex<BTreeMap<u64, Arc<Loops>>>,
}

impl AccessProbes {
    /// `None` if there are not enough numbers left.
    pub fn new(
        binary: Arc<Binary>,
        channel: Channel,
        first_number: u32,
        chosen: Option<Vec<Range<u64>>>,
    ) -> Option<Self> {
        let ranges = binary.code_ranges();
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let code = start..ranges.iter().map(|range| range.end).max().unwrap_or(0).max(start);
        let fits = code.end - code.start < u64::from(Tag::NUMBERS - first_number);
        let stubs = STUB_SECTIONS.iter().filter_map(|name| binary.section_addresses(name)).collect();
        fits.then(|| Self { binary, channel, code, stubs, first_number, chosen, functions: Mutex::default() })
    }

    pub fn numbers(&self) -> Range<u32> {
        self.first_number..self.number_of(self.code.end)
    }

    pub fn number_of(&self, address: u64) -> u32 {
        self.first_number + (address.clamp(self.code.start, self.code.end) - self.code.start) as u32
    }

    pub fn address_of(&self, number: u32) -> u64 {
        self.code.start + u64::from(number - self.first_number)
    }

    /// `None` unless a function that got probes holds the instruction with this number.
    pub fn describe(&self, number: u32) -> Option<Description> {
        const SET_DIRECTION: u8 = 0xfd;
        let address = self.address_of(number);
        let functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let function = functions.range(..=address).next_back()?.1.clone();
        let block = function.block_at(address)?;
        let instruction = self.decode(address..block.end).next()?;
        let before = self.binary.bytes_at(FileAddress(address.wrapping_sub(1)), 1);
        let follows_std = before == Some(&[SET_DIRECTION]) && self.decode(block).any(|it| it.ip() + 1 == address);
        let mut accesses: Vec<_> = self.accesses(&instruction).collect();
        for access in &mut accesses {
            if let Shape::Run { backwards } = &mut access.shape {
                *backwards = follows_std;
            }
        }
        Some(Description { address, accesses, call: call_target(&instruction), function })
    }

    fn decode(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> {
        let bytes = self.binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
        Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE).into_iter()
    }

    /// A call or a jump to a stub answers for the stub's read of its slot.
    fn accesses(&self, instruction: &Instruction) -> impl Iterator<Item = Access> + use<> {
        let target = instruction.near_branch_target();
        let is_certain = instruction.is_call_near() || instruction.is_jmp_short_or_near();
        let stubs = self.stubs.iter().find(|stubs| is_certain && stubs.contains(&target));
        let jump =
            stubs.and_then(|stubs| self.decode(target..stubs.end).take(2).find(Instruction::is_jmp_near_indirect));
        let slot = jump.filter(Instruction::is_ip_rel_memory_operand).and_then(|jump| access::accesses(&jump).next());
        access::accesses(instruction).chain(slot)
    }

    fn chosen_accesses(&self, instruction: &Instruction) -> impl Iterator<Item = Access> + use<> {
        let is_chosen = self.chosen.as_ref().is_none_or(|chosen| {
            let after = chosen.partition_point(|range| range.start <= instruction.ip());
            chosen[..after].last().is_some_and(|range| range.contains(&instruction.ip()))
        });
        is_chosen.then(|| self.accesses(instruction)).into_iter().flatten()
    }
}

fn call_target(instruction: &Instruction) -> Option<CallTarget> {
    match instruction.flow_control() {
        FlowControl::Call if instruction.is_call_near() => Some(CallTarget::Direct(instruction.near_branch_target())),
        FlowControl::IndirectCall if instruction.is_ip_rel_memory_operand() => Some(CallTarget::Linked),
        FlowControl::IndirectCall => Some(CallTarget::Pointer),
        _ => None,
    }
}

//! The data that an instruction reads and writes.

use iced_x86::{
    EncodingKind, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory,
};
use std::cell::RefCell;

/// How the words of an access's record are to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Its address.
    Single,
    /// A string instruction with `rep`: the address of the first element, and the number of elements.
    Run { backwards: bool },
    /// A gather or a scatter: the base address, eight words of indexes, and four of the mask.
    Lanes { count: u8, index_size: u8, scale: u8, mask_is_bits: bool },
}

impl Shape {
    /// A run is one access for each piece of this many bytes that it touches.
    pub const RUN_PIECE: u64 = 64;

    pub fn words(self) -> u32 {
        match self {
            Self::Single => 1,
            Self::Run { .. } => 2,
            Self::Lanes { .. } => 13,
        }
    }
}

/// An operand in memory. One that is read and then written is a single access.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub shape: Shape,
    /// Of one element.
    pub size: u32,
    pub reads: bool,
    pub writes: bool,
    /// Its address is a fixed distance from the stack pointer, the thread pointer or the code.
    pub is_fixed: bool,
    pub(super) memory: UsedMemory,
    pub(super) is_beside_code: bool,
}

thread_local! {
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

/// At most two, with what is only read first.
pub fn accesses(instruction: &Instruction) -> impl Iterator<Item = Access> + use<> {
    let mut found = [None; 2];
    let has_operand = (0..instruction.op_count()).any(|operand| instruction.op_kind(operand) >= OpKind::MemorySegSI);
    if has_operand || instruction.is_stack_instruction() {
        FACTORY.with_borrow_mut(|factory| {
            let used = factory.info_options(instruction, InstructionInfoOptions::NO_REGISTER_USAGE).used_memory();
            let described = used.iter().filter_map(|memory| describe(instruction, memory));
            found.iter_mut().zip(described).for_each(|(place, access)| *place = Some(access));
        });
    }
    if found[0].is_some_and(|first| first.writes) {
        found.swap(0, 1);
    }
    found.into_iter().flatten()
}

fn describe(instruction: &Instruction, memory: &UsedMemory) -> Option<Access> {
    let (reads, writes) = match memory.access() {
        OpAccess::Read | OpAccess::CondRead => (true, false),
        OpAccess::Write | OpAccess::CondWrite => (false, true),
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
        _ => return None,
    };
    let (base, index) = (memory.base(), memory.index());
    // `xlat` and the tile instructions have addresses that no `lea` computes.
    if index.is_gpr8() || instruction.op0_register().is_tmm() || instruction.op1_register().is_tmm() {
        return None;
    }
    let mut size = memory.memory_size().size() as u32;
    let mut shape = Shape::Single;
    if instruction.is_string_instruction() {
        size = instruction.memory_size().size() as u32;
        // How far a repeated comparison or search goes is not known before it runs.
        let stops_early = instruction.rflags_written() != 0;
        if (instruction.has_rep_prefix() || instruction.has_repne_prefix()) && !stops_early && base.is_gpr64() {
            shape = Shape::Run { backwards: false };
        }
    } else if memory.vsib_size() != 0 {
        let data = if writes { instruction.op1_register() } else { instruction.op0_register() };
        let count = (index.size() as u32 / memory.vsib_size()).min(data.size() as u32 / size.max(1));
        shape = Shape::Lanes {
            count: count as u8,
            index_size: memory.vsib_size() as u8,
            scale: memory.scale() as u8,
            mask_is_bits: instruction.encoding() == EncodingKind::EVEX,
        };
    }
    let is_beside_code = instruction.is_ip_rel_memory_operand() && base == Register::None;
    let is_frame = base == Register::RSP || instruction.mnemonic() == Mnemonic::Leave;
    let is_fixed = index == Register::None && (is_frame || base == Register::None || memory.segment() == Register::FS);
    Some(Access { shape, size: size.max(1), reads, writes, is_fixed, memory: *memory, is_beside_code })
}

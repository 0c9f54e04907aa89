//! Describes the commonest instructions from a table, several times faster than decoding them would.
//!
//! The table is learnt from the decoder, one opcode at a time, so it holds no knowledge of its own.

use crate::instruction::{ALL_FLAGS, Flags, Flow, Instruction};
use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use std::sync::OnceLock;

const REX: u8 = 0x40;
const REX_WIDE: u8 = 8;
const REX_BASE: u8 = 1;
const ESCAPE: u8 = 0x0f;
const LOCK: u8 = 0xf0;
const OTHER_PREFIXES: [u8; 11] = [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, LOCK, 0xf2, 0xf3];
/// In the byte after an opcode: its mode, of which this one names a register, and the bits that extend the opcode.
const REGISTER_MODE: u8 = 0xc0;
const EXTENSION: u8 = 0x38;

/// All that decides what an instruction is, apart from which registers and numbers it has.
#[derive(Clone, Copy)]
struct Key {
    is_wide: bool,
    is_escaped: bool,
    opcode: u8,
    extension: u8,
    has_register_mode: bool,
}

#[derive(Clone, Copy)]
struct Shape {
    flow: Flow,
    has_operand_byte: bool,
    /// The bytes of its immediate, or of a jump's displacement.
    number_size: u8,
    /// The number may be an address.
    moves_constant: bool,
    reads: Flags,
    overwrites: Flags,
}

static SHAPES: [OnceLock<Option<Shape>>; 1 << 14] = [const { OnceLock::new() }; 1 << 14];

/// `None` for an instruction that is rare, names a place in memory, or has an operand below the stack pointer.
#[inline]
pub fn describe(bytes: &[u8; 16], address: u64, has_fixed_addresses: bool) -> Option<Instruction> {
    let rex = if bytes[0] & 0xf0 == REX { bytes[0] } else { 0 };
    let is_escaped = bytes[usize::from(rex != 0)] == ESCAPE;
    let mut length = usize::from(rex != 0) + usize::from(is_escaped);
    let (opcode, operands, scaled) = (bytes[length], bytes[length + 1], bytes[length + 2]);
    let (extension, has_register_mode) = (operands & EXTENSION, operands >= REGISTER_MODE);
    let shape = Key { is_wide: rex & REX_WIDE != 0, is_escaped, opcode, extension, has_register_mode }.shape()?;
    length += 1 + usize::from(shape.has_operand_byte);
    if shape.has_operand_byte && !has_register_mode {
        let (mode, is_scaled) = (usize::from(operands >> 6), operands & 7 == 4);
        let base = if is_scaled { scaled } else { operands } & 7;
        length += usize::from(is_scaled) + [0, 1, 4, 0][mode];
        let is_below_stack = base == 4 && rex & REX_BASE == 0 && mode != 0 && bytes[length - 1].cast_signed() < 0;
        if (mode, base) == (0, 5) || is_below_stack {
            return None;
        }
    }
    let number = *bytes[length..].first_chunk()?;
    length += usize::from(shape.number_size);
    let mut target = 0;
    if !matches!(shape.flow, Flow::Next | Flow::Return) {
        let reach = if shape.number_size == 1 { number[0].cast_signed().into() } else { i32::from_le_bytes(number) };
        // It may skip the prefix of the next instruction.
        if reach == 1 {
            return None;
        }
        target = (address + length as u64).wrapping_add_signed(reach.into());
    }
    let Shape { flow, reads, overwrites, moves_constant, .. } = shape;
    let described = Instruction { address, target, flow, length: length as u8, displacement_at: 0, reads, overwrites };
    (!(moves_constant && has_fixed_addresses)).then_some(described)
}

impl Key {
    #[inline]
    fn shape(self) -> Option<Shape> {
        let variant = usize::from(self.is_wide) << 1 | usize::from(self.has_register_mode);
        let opcode = usize::from(self.is_escaped) << 8 | usize::from(self.opcode);
        *SHAPES[opcode << 5 | variant << 3 | usize::from(self.extension >> 3)].get_or_init(|| self.learn())
    }

    #[cold]
    fn learn(self) -> Option<Shape> {
        let is_prefix = self.opcode & 0xf0 == REX || OTHER_PREFIXES.contains(&self.opcode);
        // In the first mode, the operand is what rcx points to.
        let (in_memory, opcode_size) = self.sample(1);
        let (decoded, _) = self.sample(if self.has_register_mode { REGISTER_MODE | 1 } else { 1 });
        let has_operand_byte = in_memory.memory_base() == Register::RCX;
        let has_other_memory = !has_operand_byte && decoded.op_kinds().any(|kind| kind == OpKind::Memory);
        let flow = flow_of(&decoded).filter(|_| (self.is_escaped || !is_prefix) && !has_other_memory)?;
        Some(Shape {
            flow,
            has_operand_byte,
            number_size: (decoded.len() - opcode_size - usize::from(has_operand_byte)) as u8,
            moves_constant: matches!(decoded.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64),
            reads: decoded.rflags_read() as u8 & ALL_FLAGS,
            overwrites: decoded.rflags_modified() as u8 & ALL_FLAGS,
        })
    }

    /// An instruction with this key, and the number of its bytes up to the end of the opcode.
    fn sample(self, operands: u8) -> (iced_x86::Instruction, usize) {
        let prefixes = [self.is_wide.then_some(REX | REX_WIDE), self.is_escaped.then_some(ESCAPE)];
        let mut bytes = Vec::from_iter(prefixes.into_iter().flatten().chain([self.opcode, operands | self.extension]));
        let opcode_size = bytes.len() - 1;
        bytes.resize(16, 0);
        (Decoder::new(64, &bytes, DecoderOptions::NONE).decode(), opcode_size)
    }
}

/// Only for instructions whose effect on the flags is the same whatever their operands.
fn flow_of(decoded: &iced_x86::Instruction) -> Option<Flow> {
    use Mnemonic::*;
    let is_plain = matches!(decoded.mnemonic(), Add | And | Cmp | Dec | Imul | Inc | Neg | Not | Or | Sub | Test | Xor)
        || matches!(decoded.mnemonic(), Lea | Mov | Movaps | Movsx | Movsxd | Movups | Movzx | Pop | Push | Xorps);
    match decoded.code() {
        // Zeros decode as this.
        Code::Add_rm8_r8 => None,
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Some(Flow::Jump),
        Code::Call_rel32_64 => Some(Flow::Call),
        Code::Retnq => Some(Flow::Return),
        _ if decoded.is_jcc_short_or_near() => Some(Flow::Branch(decoded.condition_code())),
        _ => (is_plain && !decoded.is_privileged()).then_some(Flow::Next),
    }
}

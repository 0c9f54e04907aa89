//! What an x86-64 instruction tells about the code that it came from.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Padding, a plain jump, or a copy between registers. Compilers put these anywhere, under any line.
    Filler,
    /// A copy to or from the stack frame, which may be a spill.
    Frame,
    Work,
    /// It works on several numbers at once.
    Vector,
    Comparison,
    Branch,
    Call,
}

/// The address of each instruction, its role, and a number for what it does: its mnemonic, or for a call its target.
pub fn classify(code: &[u8], address: u64) -> impl Iterator<Item = (u64, (Role, u32))> {
    let kind = |instruction: &Instruction| match role(instruction) {
        Role::Call => (Role::Call, (instruction.near_branch_target() | instruction.memory_displacement64()) as u32),
        // A copy of a branch may have the opposite condition.
        Role::Branch => (Role::Branch, 0),
        role => (role, instruction.mnemonic() as u32),
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(move |it| (it.ip(), kind(&it)))
}

fn role(instruction: &Instruction) -> Role {
    use Mnemonic::*;
    match instruction.flow_control() {
        FlowControl::ConditionalBranch | FlowControl::IndirectBranch => return Role::Branch,
        FlowControl::Call | FlowControl::IndirectCall => return Role::Call,
        FlowControl::UnconditionalBranch | FlowControl::Return => return Role::Filler,
        _ => {}
    }
    let uses_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_constant = instruction.is_ip_rel_memory_operand();
    let is_in_frame = instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
    let clears = || !uses_memory && instruction.op_register(instruction.op_count() - 1) == instruction.op0_register();
    match instruction.mnemonic() {
        Nop | Push | Pop | Endbr64 | Vzeroupper | Xchg if !uses_memory || instruction.mnemonic() == Nop => Role::Filler,
        Xor | Pxor | Xorps | Xorpd | Vpxor | Vxorps | Vxorpd if clears() => Role::Filler,
        Lea if is_constant || is_in_frame => Role::Filler,
        Cmp | Test | Ucomisd | Ucomiss | Comisd | Comiss => Role::Comparison,
        Mov | Movzx | Movsx | Movsxd | Movq | Movd | Movsd | Movss | Movaps | Movups | Movapd | Movupd | Movdqa
        | Movdqu | Vmovaps | Vmovups | Vmovapd | Vmovupd | Vmovdqa | Vmovdqu => match uses_memory {
            false => Role::Filler,
            true if is_in_frame => Role::Frame,
            true if is_constant && instruction.op0_kind() == OpKind::Register => Role::Filler,
            // A vector that is read or written at an index is part of an array; any other may be a struct.
            true if instruction.memory_size().is_packed() && instruction.memory_index() != Register::None => {
                Role::Vector
            }
            true => Role::Work,
        },
        // Scalar code changes signs and selects with these.
        Andps | Andpd | Andnps | Andnpd | Orps | Orpd | Xorps | Xorpd | Vandps | Vandpd | Vxorps | Vxorpd => Role::Work,
        _ if works_on_vectors(instruction) => Role::Vector,
        _ => Role::Work,
    }
}

/// Only an operand in memory has a type, so this asks what that would be.
fn works_on_vectors(instruction: &Instruction) -> bool {
    instruction.memory_size().is_packed() || instruction.op0_register().is_ymm() || instruction.op0_register().is_zmm()
}

/// How many of the instructions use a variable in the frame, as most do in unoptimised code.
pub fn frame_accesses(code: &[u8]) -> usize {
    let is_in_frame = |instruction: &Instruction| matches!(instruction.memory_base(), Register::RSP | Register::RBP);
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().filter(is_in_frame).count()
}

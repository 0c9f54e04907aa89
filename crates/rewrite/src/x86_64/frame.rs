//! Proves that a function never looks at its return address, and finds where that address is at each instruction.

use super::decode::Source;
use crate::body::Body;
use crate::instruction::Flow;
use iced_x86::{Code, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

#[derive(Clone, Copy, PartialEq, Eq)]
enum FramePointer {
    /// Still the caller's.
    Inherited,
    /// Points this far below the return address.
    Own(i64),
    General,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    /// From the stack pointer up to the return address.
    height: i64,
    frame_pointer: FramePointer,
}

/// For each instruction that the entry reaches, the bytes from the stack pointer up to the return address.
pub fn heights(source: Source, body: &Body) -> Option<Vec<Option<u32>>> {
    let mut states: Vec<Option<State>> = vec![None; body.instructions.len()];
    let mut pending = vec![(0, State { height: 0, frame_pointer: FramePointer::Inherited })];
    let mut factory = InstructionInfoFactory::new();
    let mut decoder = source.decoder_at(body.instructions.first()?.address);
    while let Some((index, mut state)) = pending.pop() {
        if let Some(known) = states[index] {
            let own = |state: State| matches!(state.frame_pointer, FramePointer::Own(_));
            if known.height != state.height || (known != state && (own(known) || own(state))) {
                return None;
            }
            continue;
        }
        states[index] = Some(state);
        let instruction = &body.instructions[index];
        if instruction.flow == Flow::Next {
            if decoder.ip() != instruction.address {
                decoder = source.decoder_at(instruction.address);
            }
            state = step(&decoder.decode(), state, &mut factory)?;
        }
        let mut leaves = instruction.flow == Flow::Return;
        if instruction.flow.is_direct_jump() {
            match body.index_of(instruction.target) {
                Some(target) => pending.push((target, state)),
                None => leaves = true,
            }
        }
        if instruction.flow.continues() {
            pending.push((body.after(index)?, state));
        }
        if state.height < 0 || (leaves && state.height != 0) {
            return None;
        }
    }
    states
        .into_iter()
        .map(|state| state.map_or(Some(None), |state| u32::try_from(state.height).ok().map(Some)))
        .collect()
}

fn step(instruction: &iced_x86::Instruction, state: State, factory: &mut InstructionInfoFactory) -> Option<State> {
    let register =
        |operand| (instruction.op_kind(operand) == OpKind::Register).then(|| instruction.op_register(operand));
    let (rsp, rbp) = (Some(Register::RSP), Some(Register::RBP));
    let moved = |by: i64| Some(State { height: state.height.checked_add(by)?, ..state });
    let is_move = instruction.mnemonic() == Mnemonic::Mov;
    match instruction.code() {
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if register(0) == rsp => {
            return moved(instruction.immediate(1) as i64);
        }
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if register(0) == rsp => {
            return moved(-(instruction.immediate(1) as i64));
        }
        Code::Push_r64 if register(0) != rsp => return moved(8),
        Code::Pushq_imm8 | Code::Pushq_imm32 => return moved(8),
        Code::Pop_r64 if register(0) == rbp => {
            return Some(State { frame_pointer: FramePointer::Inherited, ..moved(-8)? });
        }
        Code::Pop_r64 if register(0) != rsp => return moved(-8),
        Code::Leaveq => {
            let FramePointer::Own(height) = state.frame_pointer else { return None };
            return Some(State { height: height - 8, frame_pointer: FramePointer::Inherited });
        }
        _ if is_move && (register(0), register(1)) == (rbp, rsp) => {
            return Some(State { frame_pointer: FramePointer::Own(state.height), ..state });
        }
        _ if instruction.is_stack_instruction() => return None,
        _ => {}
    }

    let mut next = state;
    for operand in 0..instruction.op_count() {
        let named = register(operand).map(Register::full_register);
        if named != rsp && named != rbp {
            continue;
        }
        let only_read = matches!(factory.info(instruction).op_access(operand), OpAccess::Read | OpAccess::CondRead);
        match (named, state.frame_pointer) {
            // Taking the address of a local variable is fine; taking that of the frame's top is not.
            (Some(Register::RSP), _) if !only_read || state.height < 16 => return None,
            (Some(Register::RBP), FramePointer::Own(_)) => return None,
            (Some(Register::RBP), _) if !only_read => next.frame_pointer = FramePointer::General,
            (Some(Register::RBP), FramePointer::Inherited) if is_move && register(0).is_some() => return None,
            _ => {}
        }
    }
    let base_height = match (instruction.memory_base(), state.frame_pointer) {
        (Register::RSP, _) => state.height,
        (Register::RBP, FramePointer::Own(height)) => height,
        (Register::RBP, FramePointer::Inherited) => return None,
        _ => return Some(next),
    };
    // A saved frame pointer leads to the callers' return addresses, so it counts as one.
    let guarded_from = if let FramePointer::Own(height) = state.frame_pointer { -height } else { 0 };
    let start = (instruction.memory_displacement64() as i64).checked_sub(base_height)?;
    let end = start.checked_add(instruction.memory_size().size().max(1) as i64)?;
    (end <= guarded_from || start >= 8).then_some(next)
}

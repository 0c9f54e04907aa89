//! What machine code says about a frame, for the cases that unwind tables leave open.

use super::{FP, IP, SP};
use crate::unwind::{Cfa, Row, Rule};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

fn decode(code: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode()
}

/// Whether `code` starts with the `rt_sigreturn` call to which signal handlers return.
pub fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05]) || code.starts_with(&[0xb8, 15, 0, 0, 0, 0x0f, 0x05])
}

/// Whether a function has the instruction that tells the processor of a loop that only waits.
pub fn has_spin_hint(code: &[u8]) -> bool {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().any(|it| it.mnemonic() == Mnemonic::Pause)
}

/// Finds the call that returns to `address`: `Some(Some(target))` where it is direct.
pub fn call_before<'a>(code_at: impl Fn(u64) -> Option<&'a [u8]>, address: u64) -> Option<Option<u64>> {
    [5, 2, 3, 6, 4, 7, 8].into_iter().find_map(|length| {
        let start = address.checked_sub(length)?;
        let instruction = decode(code_at(start)?, start);
        (instruction.next_ip() == address && instruction.mnemonic() == Mnemonic::Call)
            .then(|| instruction.is_call_near().then(|| instruction.near_branch_target()))
    })
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    instruction.op_count() > 0
        && instruction.op0_kind() == OpKind::Register
        && instruction.op0_register().full_register() == register
        && !matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Call)
}

/// What the instruction adds to the stack pointer, where that is a constant.
fn stack_change(instruction: &Instruction) -> Option<i64> {
    if !writes(instruction, Register::RSP) {
        return Some(instruction.stack_pointer_increment().into());
    }
    match instruction.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Some(instruction.immediate(1) as i64),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => Some(-(instruction.immediate(1) as i64)),
        Code::Lea_r64_m => displacement_from(instruction, Register::RSP),
        _ => None,
    }
}

fn displacement_from(instruction: &Instruction, base: Register) -> Option<i64> {
    (instruction.memory_base() == base && instruction.memory_index() == Register::None)
        .then(|| i64::from(instruction.memory_displacement32() as i32))
}

fn is_move(instruction: &Instruction, to: Register, from: Register) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && instruction.op0_register() == to && instruction.op1_register() == from
}

/// How far the prologue at the start of `code` takes the stack pointer below the frame pointer.
pub fn frame_size(code: &[u8]) -> Option<u64> {
    let mut size = None;
    for instruction in Decoder::new(64, code, DecoderOptions::NONE).into_iter().take(64) {
        if is_move(&instruction, Register::RBP, Register::RSP) {
            size = Some(0);
        } else if let Some(size) = &mut size {
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
            *size -= stack_change(&instruction)?;
        }
    }
    size?.try_into().ok()
}

/// One way from an instruction towards the end of its function.
#[derive(Clone)]
struct Path {
    address: u64,
    /// The stack pointer is this register's first value plus `offset`.
    base: usize,
    offset: i64,
    /// The frame pointer still has its first value.
    has_frame_pointer: bool,
    /// Registers that the epilogue restores, and from which offset.
    popped: Vec<(usize, i64)>,
    /// Registers that were pushed on the way, and so still have the caller's value at the start.
    pushed: Vec<Register>,
}

impl Path {
    /// Follows the instruction's effect on the stack; `None` where that is unknown.
    fn apply(&mut self, instruction: &Instruction) -> Option<()> {
        let leaves = instruction.mnemonic() == Mnemonic::Leave;
        let from_frame_pointer = if leaves || is_move(instruction, Register::RSP, Register::RBP) {
            Some(0)
        } else if instruction.code() == Code::Lea_r64_m && instruction.op0_register() == Register::RSP {
            displacement_from(instruction, Register::RBP)
        } else {
            None
        };
        if let Some(offset) = from_frame_pointer {
            self.has_frame_pointer.then_some(())?;
            (self.base, self.offset) = (FP, offset);
            self.popped.clear();
            if leaves {
                self.pop(Register::RBP);
            }
        } else if instruction.code() == Code::Pop_r64 {
            self.pop(instruction.op0_register());
        } else if instruction.mnemonic() != Mnemonic::Call {
            if instruction.code() == Code::Push_r64 {
                self.pushed.push(instruction.op0_register());
            }
            self.offset += stack_change(instruction)?;
            self.has_frame_pointer &= !writes(instruction, Register::RBP);
        }
        Some(())
    }

    fn pop(&mut self, register: Register) {
        let number = match register {
            Register::RBX => Some(3),
            Register::RBP => Some(FP),
            Register::R12 | Register::R13 | Register::R14 | Register::R15 => Some(register.number()),
            _ => None,
        };
        if let Some(number) = number.filter(|_| !self.pushed.contains(&register)) {
            self.popped.push((number, self.offset));
        }
        self.offset += 8;
    }

    fn row(&self) -> Row {
        let cfa = self.offset + 8;
        let saved = self.popped.iter().map(|&(register, offset)| (register, Rule::At(offset - cfa)));
        Row::new(Cfa::Offset { register: self.base, offset: cfa }, saved.chain([(IP, Rule::At(-8))]).collect())
    }
}

/// Follows the code from `address` to its returns, and gives the distinct rows that they imply, likeliest first.
///
/// A path through a call that never returns runs on into other code, so the caller must check what a row yields.
pub fn infer_rows<'a>(code_at: impl Fn(u64) -> Option<&'a [u8]>, address: u64) -> Vec<Row> {
    const MAX_INSTRUCTIONS: usize = 2000;
    const MAX_ROWS: usize = 4;
    let first = Path { address, base: SP, offset: 0, has_frame_pointer: true, popped: Vec::new(), pushed: Vec::new() };
    let (mut paths, mut seen) = (vec![first], FxHashSet::default());
    let (mut returns, mut tail_calls) = (Vec::new(), Vec::new());
    while let Some(mut path) = paths.pop() {
        while seen.len() < MAX_INSTRUCTIONS && seen.insert(path.address) {
            let Some(code) = code_at(path.address) else { break };
            let instruction = decode(code, path.address);
            path.address = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::Return | FlowControl::IndirectBranch => {
                    let rows = if instruction.mnemonic() == Mnemonic::Ret { &mut returns } else { &mut tail_calls };
                    let row = path.row();
                    if (path.offset >= 0 || path.base != SP) && !rows.contains(&row) {
                        rows.push(row);
                    }
                    break;
                }
                FlowControl::UnconditionalBranch => path.address = instruction.near_branch_target(),
                FlowControl::ConditionalBranch => {
                    paths.push(Path { address: instruction.near_branch_target(), ..path.clone() });
                }
                FlowControl::Exception | FlowControl::Interrupt => break,
                _ if instruction.mnemonic() == Mnemonic::Hlt || path.apply(&instruction).is_none() => break,
                _ => {}
            }
        }
    }
    // An indirect jump may as well be a `switch`, so it counts only where there is no return.
    let mut rows = if returns.is_empty() { tail_calls } else { returns };
    rows.truncate(MAX_ROWS);
    rows
}

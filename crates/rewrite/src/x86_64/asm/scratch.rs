//! Where probes keep registers and flags: on the program's stack, clear of its data.

use super::Asm;
use crate::op;
use iced_x86::{Code, Instruction, MemoryOperand, Register};

/// Words below the stack pointer that the program does not use.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    pub below_red_zone: bool,
}

impl Scratch {
    pub const SLOTS: i64 = 14;
    /// How far to lower the stack pointer before pushing, to clear the red zone and the slots.
    pub const CLEARANCE: i64 = 256;

    /// The first word below the stack pointer is left for a call's return address.
    pub fn offset(self, slot: i64) -> i64 {
        (if self.below_red_zone { -136 } else { -16 }) - 8 * slot
    }

    pub fn slot(self, slot: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ(Register::RSP, self.offset(slot))
    }
}

impl Asm {
    pub fn lower_stack(&mut self) {
        self.move_stack(-Scratch::CLEARANCE);
    }

    /// Undoes [`Asm::lower_stack`] and this many pushes.
    pub fn raise_stack(&mut self, pushes: i64) {
        self.move_stack(Scratch::CLEARANCE + 8 * pushes);
    }

    pub fn move_stack(&mut self, bytes: i64) {
        op!(self, Lea_r64_m, Register::RSP, MemoryOperand::with_base_displ(Register::RSP, bytes));
    }

    /// Keeps the arithmetic flags in `slot`, using the next one on the way.
    pub fn save_flags(&mut self, scratch: Scratch, slot: i64) {
        op!(self, Mov_rm64_r64, scratch.slot(slot + 1), Register::RAX);
        self.flags_to_ax();
        op!(self, Mov_rm64_r64, scratch.slot(slot), Register::RAX);
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot + 1));
    }

    pub fn restore_flags(&mut self, scratch: Scratch, slot: i64) {
        op!(self, Mov_rm64_r64, scratch.slot(slot + 1), Register::RAX);
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot));
        self.flags_from_ax();
        op!(self, Mov_r64_rm64, Register::RAX, scratch.slot(slot + 1));
    }

    pub fn flags_to_ax(&mut self) {
        self.add(Ok(Instruction::with(Code::Lahf)));
        op!(self, Seto_rm8, Register::AL);
    }

    pub fn flags_from_ax(&mut self) {
        // Overflows exactly if al is 1.
        op!(self, Add_AL_imm8, Register::AL, 0x7f);
        self.add(Ok(Instruction::with(Code::Sahf)));
    }
}

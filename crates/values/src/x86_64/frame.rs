//! The words on the stack in which a probe keeps the program's registers and its own intermediate results.

use iced_x86::MemoryOperand;
use iced_x86::Register::{self, RAX, RCX, RDX, RSP, XMM0, XMM1};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::Asm;

const FLAGS: i64 = 4;
/// The first slot that is free for intermediate results.
pub const FREE: i64 = 5;
/// Two vector registers and two control words, which lie in these slots where they are saved.
pub const FLOAT_SLOTS: i64 = 5;
/// Every exception masked, and rounding to the nearest.
const PLAIN_ARITHMETIC: i32 = 0x1f80;

pub struct Frame {
    /// How far the stack pointer is below the program's.
    pub depth: i64,
    /// From the stack pointer. Later slots lie lower.
    pub first_slot: i64,
    /// Of rax, rcx, rdx and one other.
    pub saved: Vec<Register>,
    pub saves_floats: bool,
}

impl Frame {
    pub fn slot(&self, slot: i64, offset: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ(RSP, self.first_slot - 8 * slot + offset)
    }

    /// An offset from the program's stack pointer.
    pub fn on_stack(&self, offset: i64) -> MemoryOperand {
        MemoryOperand::with_base_displ(RSP, self.depth + offset)
    }

    pub fn flags(&self) -> MemoryOperand {
        self.slot(FLAGS, 0)
    }

    pub fn slot_of(&self, register: Register) -> MemoryOperand {
        self.slot([RAX, RCX, RDX].iter().position(|&it| it == register).unwrap_or(3) as i64, 0)
    }

    /// For xmm0 or xmm1.
    pub fn vector(&self, register: u8, high: bool) -> MemoryOperand {
        self.slot(FREE + 1 + 2 * i64::from(register), 8 * i64::from(high))
    }

    pub fn save(&self, asm: &mut Asm) {
        self.saved.iter().for_each(|&register| op!(asm, Mov_rm64_r64, self.slot_of(register), register));
        if self.saves_floats {
            op!(asm, Movups_xmmm128_xmm, self.vector(0, false), XMM0);
            op!(asm, Movups_xmmm128_xmm, self.vector(1, false), XMM1);
            // The program may trap on exceptions, or look at their flags.
            op!(asm, Stmxcsr_m32, self.slot(FREE + 4, 0));
            op!(asm, Mov_rm32_imm32, self.slot(FREE + 4, 4), PLAIN_ARITHMETIC);
            op!(asm, Ldmxcsr_m32, self.slot(FREE + 4, 4));
        }
    }

    /// Keeps the flags.
    pub fn restore(&self, asm: &mut Asm) {
        self.saved.iter().for_each(|&register| op!(asm, Mov_r64_rm64, register, self.slot_of(register)));
        if self.saves_floats {
            op!(asm, Movups_xmm_xmmm128, XMM0, self.vector(0, false));
            op!(asm, Movups_xmm_xmmm128, XMM1, self.vector(1, false));
            op!(asm, Ldmxcsr_m32, self.slot(FREE + 4, 0));
        }
    }
}

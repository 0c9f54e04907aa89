//! The making of the rest of a system call that was cut short.

use super::{Credit, Rest};
use crate::memory::Memory;
use crate::tracee::{Registers, SYSCALL_INSTRUCTION};
use std::io;

const INSTRUCTION: u64 = SYSCALL_INSTRUCTION.len() as u64;

pub struct Completion {
    /// As the program will get them if nothing more is done.
    cut_short: Registers,
    credit: Credit,
    pub has_entered: bool,
}

impl Completion {
    /// Turns the registers of a thread whose call has ended short into those that make the rest.
    pub fn begin(registers: &mut Registers, Rest { call, credit }: Rest) -> Self {
        let cut_short = *registers;
        *registers = Registers { rip: registers.rip - INSTRUCTION, ..call.loaded_into(registers) };
        Self { cut_short, credit, has_entered: false }
    }

    /// The program's registers, for a thread that has these `now`. It may have been moved meanwhile.
    pub fn cut_short(&self, now: &Registers) -> Registers {
        let rip = now.rip + if self.has_entered { 0 } else { INSTRUCTION };
        Registers { rip, gs_base: now.gs_base, ..self.cut_short }
    }

    /// At the end of the rest: gives the program its registers, with the whole result. Returns whether there may be
    /// more to do.
    pub fn end(&self, registers: &mut Registers, memory: &Memory) -> io::Result<bool> {
        let result = registers.rax as i64;
        *registers = self.cut_short(registers);
        self.credit.add(result, &mut registers.rax, memory)
    }
}

//! What a function's instructions say about how it waits.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;
use tallyprof_binary::{Binary, FileAddress, FunctionBounds};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const PAUSE: [u8; 2] = [0xf3, 0x90];

pub struct Code(Vec<Instruction>);

impl Code {
    pub fn of(binary: &Binary, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let decode = |range: Range<u64>| {
            let bytes = binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
            Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE)
        };
        Self(ranges.into_iter().flat_map(decode).collect())
    }

    /// The functions that may make a system call.
    pub fn with_system_calls(binary: &Binary) -> impl Iterator<Item = Self> {
        Self::with_bytes(binary, &SYSCALL)
    }

    /// The functions that may spin.
    pub fn with_pauses(binary: &Binary) -> impl Iterator<Item = Self> {
        Self::with_bytes(binary, &PAUSE)
    }

    fn with_bytes(binary: &Binary, wanted: &'static [u8]) -> impl Iterator<Item = Self> {
        let (bounds, mut functions) = (FunctionBounds::of(binary), Vec::<Range<u64>>::new());
        for range in binary.code_ranges() {
            let bytes = binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
            for address in memchr::memmem::find_iter(bytes, wanted).map(|offset| range.start + offset as u64) {
                if !functions.last().is_some_and(|last| last.contains(&address)) {
                    functions.extend(bounds.around(address));
                }
            }
        }
        functions.into_iter().map(|range| Self::of(binary, [range]))
    }

    /// The addresses of the system calls that sleep on a futex, wake one, or yield. `is_general` adds those that may be any.
    pub fn waiting_system_calls(&self, is_general: bool) -> Vec<u64> {
        const WANTED: [u64; 2] = [libc::SYS_futex as u64, libc::SYS_sched_yield as u64];
        let loads_futex = self.0.iter().any(|instruction| constant_loaded(instruction) == Some(WANTED[0]));
        let (mut number, mut found) = (None, Vec::new());
        for instruction in &self.0 {
            // Where the function makes several, a jump may bring another number than the one loaded just before.
            if instruction.mnemonic() == Mnemonic::Syscall
                && (loads_futex || number.map_or(is_general, |number| WANTED.contains(&number)))
            {
                found.push(instruction.ip());
            } else if instruction.op0_register().full_register() == Register::RAX {
                number = constant_loaded(instruction);
            }
        }
        found
    }

    /// Such code cannot be moved. It only tries a transaction, and then turns to the usual slow path.
    pub fn is_transactional(&self) -> bool {
        self.0.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Xbegin)
    }

    pub fn pauses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter(|instruction| instruction.mnemonic() == Mnemonic::Pause).map(Instruction::ip)
    }

    /// The address and the target of each direct call.
    pub fn calls(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().filter(|it| it.is_call_near()).map(|call| (call.ip(), call.near_branch_target()))
    }

    /// The same, for each direct jump.
    pub fn jumps(&self) -> impl Iterator<Item = (u64, u64)> {
        let is_jump = |instruction: &&Instruction| {
            matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch)
        };
        self.0.iter().filter(is_jump).map(|jump| (jump.ip(), jump.near_branch_target()))
    }

    /// The variable that its first atomic exchange works on, unless that takes a pointer.
    pub fn exchanged_variable(&self) -> Option<u64> {
        let is_exchange = |instruction: &&Instruction| {
            matches!(instruction.mnemonic(), Mnemonic::Xchg | Mnemonic::Cmpxchg)
                && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        };
        let exchange = self.0.iter().find(is_exchange)?;
        exchange.is_ip_rel_memory_operand().then(|| exchange.ip_rel_memory_address())
    }
}

fn constant_loaded(instruction: &Instruction) -> Option<u64> {
    match instruction.mnemonic() {
        Mnemonic::Mov if instruction.op0_kind() == OpKind::Register => instruction.try_immediate(1).ok(),
        Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => Some(0),
        _ => None,
    }
}

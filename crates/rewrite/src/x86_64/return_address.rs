//! Finds code that takes its return address for something else than a way back.
//!
//! It follows the straight path from where a call leads, for a few instructions. Code that does more to hide what it does
//! still gets to any instruction that it returns to, by a trap, but would read our bytes in place of its data.

use super::decode::Source;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far to look for a first use of the return address, and how far to follow it.
const PROLOGUE: usize = 16;
const FOLLOWED: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Use {
    #[default]
    None,
    /// As `setjmp` and `__builtin_return_address` do.
    Copied,
    /// It reads what follows the call, or returns past it.
    AsData,
}

/// What the code that is called at this address does with its return address.
pub fn use_at(source: Source, address: u64) -> Use {
    let mut decoder = source.decoder_at(address);
    let mut state = State::default();
    for step in 0..FOLLOWED {
        if step >= PROLOGUE && !state.was_loaded {
            break;
        }
        let instruction = decoder.decode();
        match state.step(&instruction) {
            Some(Step::AsData) => return Use::AsData,
            Some(Step::Next) => {}
            Some(Step::To(target)) => decoder = source.decoder_at(target),
            None => break,
        }
    }
    if state.was_loaded { Use::Copied } else { Use::None }
}

/// The register that a retpoline jumps through, for a call that leads to `mov [rsp], register; ret`.
pub fn retpoline_register(source: Source, called: u64) -> Option<Register> {
    let store = source.decode_at(called);
    let replaces = store.code() == Code::Mov_rm64_r64
        && (store.memory_base(), store.memory_index(), store.memory_displacement64())
            == (Register::RSP, Register::None, 0);
    (replaces && source.decode_at(store.next_ip()).code() == Code::Retnq).then(|| store.op1_register())
}

/// Whether the instruction before `call; ret` makes that the prologue of a function with a split stack, whose body
/// `__morestack` enters after the `ret`. With variable arguments it also reads that body, so those do not pass.
pub fn splits_stack(source: Source, before_call: u64, body: u64) -> bool {
    const FINDS_ARGUMENTS: [u8; 4] = [0x4c, 0x8d, 0x5d, 0x18];
    let before = source.decode_at(before_call);
    before.op0_kind() == OpKind::Register
        && before.op0_register().full_register() == Register::R11
        && !source.bytes_from(body).starts_with(&FINDS_ARGUMENTS)
}

enum Step {
    Next,
    To(u64),
    AsData,
}

/// Places on the stack are given in bytes above the return address.
#[derive(Default)]
struct State {
    stack_pointer: i64,
    frame_pointer: Option<i64>,
    /// A bit for each register that holds the return address, or something near it.
    registers: u16,
    /// The other places on the stack that do.
    spilled: Vec<i64>,
    was_loaded: bool,
    /// Something has been added to a copy of it.
    was_moved: bool,
}

fn bit(register: Register) -> u16 {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

impl State {
    /// `None` where there is no more to learn.
    fn step(&mut self, instruction: &Instruction) -> Option<Step> {
        if self.reads_through_it(instruction) {
            return Some(Step::AsData);
        }
        let was_taken = self.stack_pointer > 0 && self.registers != 0;
        match instruction.flow_control() {
            FlowControl::Next if instruction.code() == Code::Hlt => None,
            FlowControl::Next => self.change(instruction),
            FlowControl::ConditionalBranch => Some(Step::Next),
            FlowControl::UnconditionalBranch => Some(Step::To(instruction.near_branch_target())),
            // `vfork` keeps it in rdi meanwhile, and `clone` goes on with another stack. In rsi it is a buffer.
            FlowControl::Call if instruction.code() == Code::Syscall => {
                self.holds(Register::RSI).then_some(Step::AsData)
            }
            FlowControl::IndirectBranch if self.holds(instruction.op0_register()) => {
                self.was_moved.then_some(Step::AsData)
            }
            _ => was_taken.then_some(Step::AsData),
        }
    }

    fn holds(&self, register: Register) -> bool {
        self.registers & bit(register) != 0
    }

    fn reads_through_it(&self, instruction: &Instruction) -> bool {
        let is_address = || self.holds(instruction.memory_base()) || self.holds(instruction.memory_index());
        let is_string =
            || instruction.is_string_instruction() && [Register::RSI, Register::RDI].iter().any(|&it| self.holds(it));
        self.registers != 0
            && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
            && (is_address() || is_string())
    }

    fn change(&mut self, instruction: &Instruction) -> Option<Step> {
        use Mnemonic::{Add, Cmp, Dec, Inc, Lea, Mov, Nop, Pop, Push, Sub, Test, Xchg};
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let slot = self.slot_of(instruction);
        let writes_memory = instruction.op0_kind() == OpKind::Memory;
        match instruction.mnemonic() {
            Cmp | Test | Nop => {}
            Push => {
                self.stack_pointer -= 8;
                return Some(self.store(self.stack_pointer, self.holds(first) || self.is_in(slot)));
            }
            Pop => {
                self.load(first, self.is_in(Some(self.stack_pointer)));
                self.stack_pointer += 8;
            }
            Add | Sub if first == Register::RSP => {
                let bytes = instruction.try_immediate(1).ok()? as i64;
                self.stack_pointer += if instruction.mnemonic() == Add { bytes } else { -bytes };
            }
            Mov if (first, second) == (Register::RBP, Register::RSP) => self.frame_pointer = Some(self.stack_pointer),
            _ if first == Register::RSP || instruction.is_stack_instruction() => return None,
            Xchg if writes_memory => self.load(second, self.is_in(slot)),
            Mov if writes_memory => return Some(slot.map_or(Step::Next, |slot| self.store(slot, self.holds(second)))),
            Add | Sub | Inc | Dec if writes_memory && slot == Some(0) => return Some(Step::AsData),
            Mov => self.load(first, first.is_gpr64() && (self.holds(second) || self.is_in(slot))),
            Lea => {
                self.was_moved |= self.holds(instruction.memory_base());
                self.load(first, self.holds(instruction.memory_base()));
            }
            Add | Inc | Dec => self.was_moved |= self.holds(first),
            Sub if instruction.op1_kind() != OpKind::Register => self.was_moved |= self.holds(first),
            _ => self.load(first, false),
        }
        Some(Step::Next)
    }

    /// The place on the stack that its memory operand names.
    fn slot_of(&self, instruction: &Instruction) -> Option<i64> {
        let base = match (instruction.memory_base(), instruction.memory_index()) {
            (Register::RSP, Register::None) => self.stack_pointer,
            (Register::RBP, Register::None) => self.frame_pointer?,
            _ => return None,
        };
        Some(base.wrapping_add(instruction.memory_displacement64() as i64))
    }

    fn is_in(&self, slot: Option<i64>) -> bool {
        slot.is_some_and(|slot| slot == 0 || self.spilled.contains(&slot))
    }

    fn load(&mut self, register: Register, is_return_address: bool) {
        if register.full_register() == Register::RBP {
            self.frame_pointer = None;
        }
        self.was_loaded |= is_return_address;
        self.registers = self.registers & !bit(register) | if is_return_address { bit(register) } else { 0 };
    }

    fn store(&mut self, slot: i64, is_return_address: bool) -> Step {
        self.spilled.retain(|&other| other != slot);
        self.spilled.extend(is_return_address.then_some(slot));
        if slot == 0 && is_return_address && self.was_moved { Step::AsData } else { Step::Next }
    }
}

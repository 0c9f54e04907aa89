//! Machine code for a [`Term`]. The value is built in rax, with rcx and rdx beside it and the rest on the stack.

use super::frame::{FLOAT_SLOTS, FREE, Frame};
use super::reads::{READ, READ_TO_SLAB, THREAD_POINTER};
use super::{Area, CURSOR, Capture, Counter};
use iced_x86::ConditionCode::{self, a, ae, b, be, e, g, ge, l, le, ne};
use iced_x86::Register::{self, AL, AX, EAX, ECX, EDX, FS, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP, SPL, XMM0};
use iced_x86::Register::{R8, R9, R10, R11, R12, R13, R14, R15};
use iced_x86::{Code, Instruction, MemoryOperand};
use tallyprof_binary::{Domain, Operator, Relation, Term, Unary};
use tallyprof_profile::Missing;
use tallyprof_rewrite::x86_64::{Asm, Label, slab_slot};
use tallyprof_rewrite::{instruction, op};

/// In DWARF's order.
pub const GENERAL: [Register; 16] = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];

/// What some code takes, found by writing it once in vain.
#[derive(Default)]
pub struct Needs {
    pub registers: Vec<Register>,
    pub slots: i64,
    pub floats: bool,
    /// It calls routines, so the stack must be lowered.
    pub calls: bool,
}

/// A value that one instruction can name.
#[derive(Clone, Copy)]
enum Direct {
    Register(Register),
    Memory(MemoryOperand),
    /// At this address of the file.
    Home(u64),
}

pub struct Compiler<'a> {
    pub asm: &'a mut Asm,
    pub needs: Needs,
    area: Area,
    frame: &'a Frame,
    /// The word of the record at which each capture starts.
    starts: &'a [u32],
    next_slot: i64,
    failures: Vec<(Missing, Label)>,
}

/// Turns the frame's address in `register` into the offset of its entry among the saved arguments.
pub fn entry_of_frame(asm: &mut Asm, register: Register) {
    op!(asm, Shl_rm32_imm8, register.full_register32(), Area::ENTRY_SIZE.ilog2() - 4);
    op!(asm, And_rm32_imm32, register.full_register32(), (Area::ENTRIES - 1) * Area::ENTRY_SIZE);
}

impl<'a> Compiler<'a> {
    pub fn new(asm: &'a mut Asm, area: Area, frame: &'a Frame, starts: &'a [u32]) -> Self {
        let next_slot = FREE + if frame.saves_floats { FLOAT_SLOTS } else { 0 };
        let needs = Needs { slots: next_slot, ..Needs::default() };
        Self { asm, needs, area, frame, starts, next_slot, failures: Vec::new() }
    }

    pub fn needs(area: Area, starts: &[u32], write: impl Fn(&mut Compiler)) -> Needs {
        // Saving a register moves the program's value to memory, which may take another register to read.
        let mut frame = Frame { depth: 0, first_slot: 0, saved: Vec::new(), saves_floats: false };
        loop {
            let mut asm = Asm::trial();
            let mut compiler = Compiler::new(&mut asm, area, &frame, starts);
            compiler.needs.registers.clone_from(&frame.saved);
            write(&mut compiler);
            let needs = compiler.needs;
            if (needs.registers.len(), needs.floats) == (frame.saved.len(), frame.saves_floats) {
                return needs;
            }
            (frame.saved, frame.saves_floats) = (needs.registers, needs.floats);
        }
    }

    pub fn uses(&mut self, register: Register) {
        if !self.needs.registers.contains(&register) {
            self.needs.registers.push(register);
        }
    }

    pub fn failure(&mut self, why: Missing) -> Label {
        if let Some(&(_, label)) = self.failures.iter().find(|&&(known, _)| known == why) {
            return label;
        }
        let label = self.asm.label();
        self.failures.push((why, label));
        label
    }

    pub fn fail_if(&mut self, condition: ConditionCode, why: Missing) {
        let label = self.failure(why);
        self.asm.jump_if(condition, label);
    }

    /// Writes what the code so far jumps to when it fails, which then goes on from here.
    fn catch(&mut self, handle: impl Fn(&mut Asm, Missing)) {
        let done = self.asm.label();
        for (why, label) in std::mem::take(&mut self.failures) {
            self.asm.jump(done);
            self.asm.bind(label);
            handle(self.asm, why);
        }
        self.asm.bind(done);
    }

    /// Sets the flags so that the returned code holds if the condition does. One that fails is counted, and is false.
    pub fn condition(&mut self, condition: &Term, probe: usize) -> ConditionCode {
        if let Term::Constant(_) = condition {
            return ne;
        }
        let holds = self.test(condition);
        if self.failures.is_empty() {
            return holds;
        }
        self.set_if(holds);
        let undecided = slab_slot(Register::None, self.area.counter(probe, Counter::Undecided));
        self.catch(|asm, _| {
            op!(asm, Inc_rm64, undecided);
            op!(asm, Xor_r32_rm32, EAX, EAX);
        });
        op!(self.asm, Test_rm32_r32, EAX, EAX);
        ne
    }

    fn in_record(&self, capture: usize, offset: u32) -> MemoryOperand {
        self.area.stream().field(CURSOR, 8 * self.starts[capture] + offset)
    }

    pub fn capture(&mut self, index: usize, capture: &Capture) {
        let status = self.in_record(index, 0);
        match capture {
            Capture::Word(term) => {
                self.value(term);
                op!(self.asm, Mov_rm64_r64, self.in_record(index, 8), RAX);
                op!(self.asm, Mov_rm64_imm32, status, 8 << 8);
            }
            Capture::Bytes { address, length, most } => {
                self.pair(address, length);
                op!(self.asm, Mov_r32_imm32, EDX, *most);
                op!(self.asm, Cmp_r64_rm64, RCX, RDX);
                op!(self.asm, Cmova_r64_rm64, RCX, RDX);
                let start = self.in_record(index, 8).displacement;
                op!(self.asm, Lea_r64_m, RDX, MemoryOperand::with_base_displ(CURSOR, start));
                self.call(READ_TO_SLAB);
                op!(self.asm, Shl_rm64_imm8, RAX, 8);
                op!(self.asm, Mov_rm64_r64, status, RAX);
            }
        }
        self.catch(|asm, why| op!(asm, Mov_rm64_imm32, status, why as i32 + 1));
    }

    fn call(&mut self, routine: tallyprof_rewrite::x86_64::Routine) {
        self.needs.calls = true;
        self.asm.call_routine(routine);
    }

    fn with_slot(&mut self, work: impl FnOnce(&mut Self, MemoryOperand)) {
        self.next_slot += 1;
        self.needs.slots = self.needs.slots.max(self.next_slot);
        work(self, self.frame.slot(self.next_slot - 1, 0));
        self.next_slot -= 1;
    }

    pub fn set_if(&mut self, condition: ConditionCode) {
        self.uses(RAX);
        self.asm.raw(&[0x0f, 0x90 + (condition as u8 - 1), 0xc0]);
        op!(self.asm, Movzx_r32_rm8, EAX, AL);
    }

    /// With its size, and whether it is extended by its sign.
    fn direct(&self, term: &Term) -> Option<(Direct, u8, bool)> {
        Some(match term {
            Term::Register(number) => match *GENERAL.get(usize::from(*number))? {
                RSP => return None,
                saved if self.frame.saved.contains(&saved) => (Direct::Memory(self.frame.slot_of(saved)), 8, false),
                register => (Direct::Register(register), 8, false),
            },
            &Term::Load { ref address, size: size @ (1 | 2 | 4 | 8), guarded: false } => {
                let operand = match address.base_and_offset() {
                    (&Term::Address(address), 0) => Direct::Home(address),
                    (Term::Register(7), offset) if offset.unsigned_abs() < 1 << 30 => {
                        Direct::Memory(self.frame.on_stack(offset))
                    }
                    (base, offset) => match self.direct(base)? {
                        (Direct::Register(base), 8, _) => {
                            Direct::Memory(MemoryOperand::with_base_displ(base, i32::try_from(offset).ok()?.into()))
                        }
                        _ => return None,
                    },
                };
                (operand, size, false)
            }
            &Term::Unary(Unary::Extend { bits: bits @ (8 | 16 | 32), signed }, ref inner) => {
                self.direct(inner).filter(|&(_, size, _)| 8 * size >= bits).map(|it| (it.0, bits / 8, signed))?
            }
            _ => return None,
        })
    }

    /// `build` is given the operand as a register of this size, or else as memory.
    fn add_direct(
        &mut self,
        operand: Direct,
        size: u8,
        build: impl FnOnce(Result<Register, MemoryOperand>) -> Result<Instruction, iced_x86::IcedError>,
    ) {
        match operand {
            Direct::Register(register) => self.asm.add(build(Ok(sized(register, size)))),
            Direct::Memory(memory) => self.asm.add(build(Err(memory))),
            Direct::Home(address) => self.asm.add_at_home(build(Err(Asm::relative())), address),
        }
    }

    fn fetch(&mut self, into: Register, (operand, size, signed): (Direct, u8, bool)) {
        let (code, into) = match (size, signed) {
            (1, false) => (Code::Movzx_r64_rm8, into),
            (1, true) => (Code::Movsx_r64_rm8, into),
            (2, false) => (Code::Movzx_r64_rm16, into),
            (2, true) => (Code::Movsx_r64_rm16, into),
            (4, false) => (Code::Mov_r32_rm32, into.full_register32()),
            (4, true) => (Code::Movsxd_r64_rm32, into),
            _ => (Code::Mov_r64_rm64, into),
        };
        self.add_direct(operand, size, |from| match from {
            Ok(register) => Instruction::with2(code, into, register),
            Err(memory) => Instruction::with2(code, into, memory),
        });
    }

    /// Puts the term in a register, if that takes no other.
    fn simple(&mut self, into: Register, term: &Term) -> bool {
        self.uses(into);
        match (term, self.direct(term)) {
            (_, Some(direct)) => self.fetch(into, direct),
            (&Term::Constant(value), _) => op!(self.asm, Mov_r64_imm64, into, value),
            (&Term::Address(address), _) => {
                self.asm.add_at_home(instruction!(Lea_r64_m, into, Asm::relative()), address)
            }
            (Term::Register(7), _) => op!(self.asm, Lea_r64_m, into, self.frame.on_stack(0)),
            _ => return false,
        }
        true
    }

    /// Into rax and rcx.
    pub fn pair(&mut self, left: &Term, right: &Term) {
        self.value(left);
        if !self.simple(RCX, right) {
            self.with_slot(|this, kept| {
                op!(this.asm, Mov_rm64_r64, kept, RAX);
                this.value(right);
                op!(this.asm, Mov_r64_rm64, RCX, RAX);
                op!(this.asm, Mov_r64_rm64, RAX, kept);
            });
        }
    }

    /// Sets the flags so that the returned code holds if the term is not zero.
    fn test(&mut self, term: &Term) -> ConditionCode {
        match term {
            &Term::Binary(Operator::Compare(relation, domain), ref left, ref right) if domain != Domain::Float => {
                self.compare(relation, domain == Domain::Signed, left, right)
            }
            _ => self.compare(Relation::Unequal, false, term, &Term::Constant(0)),
        }
    }

    pub fn compare(&mut self, relation: Relation, mut signed: bool, left: &Term, right: &Term) -> ConditionCode {
        let constant = if let Term::Constant(value) = right { i32::try_from(*value as i64).ok() } else { None };
        // Comparing the narrow operand itself gives the same answer where the constant is within its range.
        let fits = |&((_, size, extends), constant): &((Direct, u8, bool), i32)| {
            let half = 1_i128 << (8 * size - 1);
            size == 8 || (if extends { -half..half } else { 0..half }).contains(&constant.into())
        };
        if let Some(((operand, size, extends), constant)) = self.direct(left).zip(constant).filter(fits) {
            let codes = [Code::Cmp_rm8_imm8, Code::Cmp_rm16_imm16, Code::Cmp_rm32_imm32, Code::Cmp_rm64_imm32];
            let code = codes[size.ilog2() as usize];
            signed &= extends || size == 8;
            self.add_direct(operand, size, |left| match left {
                Ok(register) => Instruction::with2(code, register, constant),
                Err(memory) => Instruction::with2(code, memory, constant),
            });
        } else if let Some(constant) = constant {
            self.value(left);
            op!(self.asm, Cmp_rm64_imm32, RAX, constant);
        } else {
            self.pair(left, right);
            op!(self.asm, Cmp_r64_rm64, RAX, RCX);
        }
        let (if_signed, otherwise) = match relation {
            Relation::Equal => (e, e),
            Relation::Unequal => (ne, ne),
            Relation::Less => (l, b),
            Relation::AtMost => (le, be),
            Relation::Greater => (g, a),
            Relation::AtLeast => (ge, ae),
        };
        if signed { if_signed } else { otherwise }
    }

    /// Into rax.
    pub fn value(&mut self, term: &Term) {
        if self.simple(RAX, term) {
            return;
        }
        match term {
            Term::Unary(operation, inner) => self.unary(*operation, inner),
            Term::Binary(operator, left, right) => self.binary(*operator, left, right),
            Term::Select(parts) => {
                let [condition, then, otherwise] = &**parts;
                let (chosen, done, holds) = (self.asm.label(), self.asm.label(), self.test(condition));
                self.asm.jump_if(holds, chosen);
                self.value(otherwise);
                self.asm.jump(done);
                self.asm.bind(chosen);
                self.value(then);
                self.asm.bind(done);
            }
            &Term::Vector { register, high } if register < 2 && self.frame.saves_floats => {
                op!(self.asm, Mov_r64_rm64, RAX, self.frame.vector(register, high))
            }
            &Term::Vector { register, high: false } => op!(self.asm, Movq_rm64_xmm, RAX, XMM0 + u32::from(register)),
            &Term::Vector { register, high: true } => self.with_slot(|this, slot| {
                op!(this.asm, Movhps_m64_xmm, slot, XMM0 + u32::from(register));
                op!(this.asm, Mov_r64_rm64, RAX, slot);
            }),
            Term::ThreadPointer => self.thread_pointer(),
            &Term::AtEntry { argument, ref frame } => {
                let entry = |field| slab_slot(RCX, self.area.entries() + 8 * field);
                let (tag, saved) = (entry(0), entry(1 + u32::from(argument)));
                self.value(frame);
                self.uses(RCX);
                op!(self.asm, Mov_r64_rm64, RCX, RAX);
                entry_of_frame(self.asm, RCX);
                op!(self.asm, Cmp_r64_rm64, RAX, tag);
                self.fail_if(ne, Missing::OptimisedAway);
                op!(self.asm, Mov_r64_rm64, RAX, saved);
            }
            &Term::Load { ref address, size, guarded } => self.load(address, size, guarded),
            &Term::Captured { capture, offset, size } => self.captured(capture, offset, size),
            Term::SameBytes { address, bytes } => self.same_bytes(address, bytes),
            _ => {
                let label = self.failure(if let Term::Missing(why) = term { *why } else { Missing::Unsupported });
                self.asm.jump(label);
            }
        }
    }

    fn thread_pointer(&mut self) {
        let (is_set, done) = (self.asm.label(), self.asm.label());
        op!(self.asm, Cmp_rm64_imm8, slab_slot(Register::None, self.area.has_thread_pointer()), 0);
        self.asm.jump_if(ne, is_set);
        self.asm.lower_stack();
        self.asm.preserving(&[RCX], |asm| asm.call_routine(THREAD_POINTER));
        self.asm.raise_stack(0);
        op!(self.asm, Test_rm64_r64, RAX, RAX);
        self.fail_if(e, Missing::Unreadable);
        self.asm.jump(done);
        self.asm.bind(is_set);
        op!(self.asm, Mov_r64_rm64, RAX, MemoryOperand::new(Register::None, Register::None, 1, 0, 8, false, FS));
        self.asm.bind(done);
    }

    fn load(&mut self, address: &Term, size: u8, guarded: bool) {
        self.value(address);
        if !guarded && size.is_power_of_two() {
            return self.fetch(RAX, (Direct::Memory(MemoryOperand::with_base(RAX)), size, false));
        }
        self.with_slot(|this, buffer| {
            op!(this.asm, Mov_rm64_imm32, buffer, 0);
            op!(this.asm, Lea_r64_m, RDX, buffer);
            op!(this.asm, Mov_r32_imm32, ECX, u32::from(size));
            this.call(READ);
            op!(this.asm, Cmp_rm64_imm8, RAX, i32::from(size));
            this.fail_if(ne, Missing::Unreadable);
            op!(this.asm, Mov_r64_rm64, RAX, buffer);
        });
    }

    fn captured(&mut self, capture: usize, offset: u64, size: u8) {
        let offset = offset.min(tallyprof_rewrite::x86_64::Stream::LONGEST_RECORD.into()) as u32;
        // A failure's status is below that of any copied byte.
        op!(self.asm, Cmp_rm64_imm32, self.in_record(capture, 0), (offset as i32 + i32::from(size)) << 8);
        self.fail_if(b, Missing::Unreadable);
        op!(self.asm, Mov_r64_rm64, RAX, self.in_record(capture, 8 + offset));
        self.extend(8 * size, false);
    }

    fn same_bytes(&mut self, address: &Term, bytes: &[u8]) {
        let (text, differs) = (self.area.text(), self.asm.label());
        self.value(address);
        op!(self.asm, Mov_r32_imm32, ECX, bytes.len().min(Area::LONGEST_TEXT) as u32);
        op!(self.asm, Mov_r32_imm32, EDX, text);
        self.call(READ_TO_SLAB);
        op!(self.asm, Test_rm64_r64, RAX, RAX);
        self.fail_if(e, Missing::Unreadable);
        op!(self.asm, Cmp_rm64_imm32, RAX, bytes.len() as i32);
        for (offset, &byte) in (text..).zip(bytes) {
            self.asm.jump_if(ne, differs);
            op!(self.asm, Cmp_rm8_imm8, slab_slot(Register::None, offset), u32::from(byte));
        }
        self.asm.bind(differs);
        self.set_if(e);
    }
}

/// The low bytes of a 64-bit register.
fn sized(register: Register, size: u8) -> Register {
    let number = register.number() as u32;
    match size {
        1 if number < 4 => AL + number,
        1 => SPL + (number - 4),
        2 => AX + number,
        4 => EAX + number,
        _ => register,
    }
}

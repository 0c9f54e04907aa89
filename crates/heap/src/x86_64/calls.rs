//! The routines that pair an allocator's entries with its returns, and stream the events.

use super::layout::*;
use iced_x86::ConditionCode::{a, b, be, e, ne};
use iced_x86::Register::{self, *};
use iced_x86::{Code, Instruction, MemoryOperand};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Label, Routine, slab_slot};
use tallyprof_walk::SEAL;

/// Takes the block in `rdi`, the size in `rsi`, the place for the result in `rdx`, the function's number and flags in
/// `ecx`, and the program's stack pointer in `r8`. Changes those, and `r9`.
pub const ENTER: Routine = Routine::named("enter the allocator");
/// Takes the result in `rax` and the program's stack pointer in `rcx`, and changes them.
pub const LEAVE: Routine = Routine::named("leave the allocator");
/// Takes a kind with its flags and row in `eax`, a block in `rdi` and a size in `rsi`. Changes `rax`, `rcx`, `rdx` and
/// `r11`.
const EMIT: Routine = Routine::named("emit a heap event");

/// Streams `rdi` and `rsi`. Changes the flags.
pub fn remark(remark: Remark, asm: &mut Asm) {
    asm.preserving(&[RAX, RCX, RDX, R11], |asm| {
        op!(asm, Mov_r32_imm32, EAX, (remark as u32) << 8 | REMARK);
        asm.call_routine(EMIT);
    });
}

pub fn routines(layout: HeapLayout, asm: &mut Asm) {
    let calls = Calls(layout);
    calls.enter(asm);
    calls.leave(asm);
    calls.emit(asm);
}

#[derive(Clone, Copy)]
struct Calls(HeapLayout);

impl Calls {
    fn at(self, offset: u32) -> MemoryOperand {
        slab_slot(Register::None, self.0.field(offset))
    }

    fn enter(self, asm: &mut Asm) {
        let [has_work, outermost, pending, done, nothing] = [(); 5].map(|()| asm.label());
        asm.begin_routine(ENTER);
        op!(asm, Test_rm64_r64, RDI, RDI);
        asm.jump_if(ne, has_work);
        op!(asm, Test_rm32_imm32, ECX, ALLOCATES | MANAGES);
        asm.jump_if(e, nothing);
        asm.bind(has_work);
        asm.preserving(&[RAX, R11], |asm| {
            self.0.walk().find_readable(asm);
            op!(asm, Mov_r64_rm64, RAX, self.at(OUTER));
            op!(asm, Test_rm64_r64, RAX, RAX);
            asm.jump_if(ne, pending);

            asm.bind(outermost);
            self.begin_call(OUTER, asm);
            op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base(R8));
            op!(asm, Mov_rm64_r64, self.at(OUTER + RETURN_ADDRESS), RAX);
            op!(asm, Mov_rm32_r32, self.at(OUTER + FUNCTION), ECX);
            op!(asm, Mov_rm64_r64, self.at(OUTER + SIZE), RSI);
            op!(asm, Mov_rm64_r64, self.at(OUTER + BLOCK), RDI);
            self.0.walk().walk(asm);
            op!(asm, Shl_rm32_imm8, EAX, 8);
            op!(asm, Mov_r8_rm8, AL, self.at(OUTER + FUNCTION));
            op!(asm, Mov_rm32_r32, self.at(OUTER + TAG), EAX);
            op!(asm, Mov_r64_rm64, RDI, self.at(OUTER + BLOCK));
            op!(asm, Test_rm64_r64, RDI, RDI);
            asm.jump_if(e, done);
            op!(asm, Or_rm32_imm32, EAX, FREEING);
            asm.call_routine(EMIT);
            asm.bind(done);
        });
        asm.bind(nothing);
        op!(asm, Retnq);

        asm.bind(pending);
        let abandoned = asm.label();
        self.jump_unless_inside(abandoned, asm);
        self.enter_inner(asm);
        asm.jump(done);

        asm.bind(abandoned);
        asm.preserving(&[RDI, RCX, RDX], |asm| {
            let frees = asm.label();
            self.emit_inner_block(asm);
            op!(asm, Mov_rm64_imm32, self.at(INNER), 0);
            op!(asm, Movzx_r32_rm8, EAX, self.at(OUTER + FUNCTION));
            op!(asm, Test_rm32_imm32, EAX, ALLOCATES);
            asm.jump_if(e, frees);
            op!(asm, Or_rm32_imm32, EAX, ABANDONED);
            asm.call_routine(EMIT);
            asm.bind(frees);
        });
        asm.jump(outermost);
    }

    /// A call is over, though it never returned, once its return address has gone. `rax` is its stack pointer.
    fn jump_unless_inside(self, abandoned: Label, asm: &mut Asm) {
        let deeper = asm.label();
        op!(asm, Cmp_r64_rm64, R8, RAX);
        asm.jump_if(a, abandoned);
        asm.jump_if(b, deeper);
        // A tail call leads to another function; the same one has been called again.
        op!(asm, Cmp_r32_rm32, ECX, self.at(OUTER + FUNCTION));
        asm.jump_if(e, abandoned);
        asm.bind(deeper);
        op!(asm, Cmp_r64_rm64, RAX, R9);
        asm.rarely_if(a, move |asm| {
            self.0.walk().extend(asm);
            asm.jump_if(a, abandoned);
        });
        op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base(RAX));
        op!(asm, Cmp_r64_rm64, RAX, self.at(OUTER + RETURN_ADDRESS));
        asm.jump_if(ne, abandoned);
    }

    fn enter_inner(self, asm: &mut Asm) {
        let [deeper, frees, other, done] = [(); 4].map(|()| asm.label());
        op!(asm, Test_rm32_imm32, ECX, ALLOCATES);
        asm.jump_if(e, frees);
        op!(asm, Cmp_r64_rm64, R8, self.at(OUTER));
        asm.jump_if(ne, deeper);
        op!(asm, Or_rm32_imm32, self.at(OUTER + TAG), JUMPED_ON);
        asm.jump(frees);
        asm.bind(deeper);
        op!(asm, Cmp_r64_rm64, R8, self.at(INNER));
        asm.jump_if(be, frees);
        self.begin_call(INNER, asm);
        asm.bind(frees);
        op!(asm, Test_rm64_r64, RDI, RDI);
        asm.jump_if(e, done);
        self.jump_if_passed_on(OUTER + BLOCK, done, asm);
        op!(asm, Cmp_r64_rm64, RDI, self.at(LAST_INNER_BLOCK));
        asm.jump_if(ne, other);
        op!(asm, Mov_rm64_imm32, self.at(LAST_INNER_BLOCK), 0);
        asm.jump(done);
        asm.bind(other);
        op!(asm, Mov_r32_imm32, EAX, INNER_FREEING);
        asm.call_routine(EMIT);
        asm.bind(done);
    }

    /// Jumps if the block in `rdi` is the one at `field`, passing between two layers of one allocator. A custom
    /// allocator's may only be the first of many in the inner block.
    fn jump_if_passed_on(self, field: u32, to: Label, asm: &mut Asm) {
        let other = asm.label();
        op!(asm, Cmp_r64_rm64, RDI, self.at(field));
        asm.jump_if(ne, other);
        op!(asm, Test_rm32_imm32, self.at(OUTER + FUNCTION), CUSTOM);
        asm.jump_if(e, to);
        asm.bind(other);
    }

    fn begin_call(self, call: u32, asm: &mut Asm) {
        op!(asm, Mov_rm64_r64, self.at(call), R8);
        op!(asm, Mov_rm64_r64, self.at(call + OUT), RDX);
        op!(asm, Xor_rm64_imm32, RDX, SEAL);
        op!(asm, Mov_rm64_r64, self.at(call + OUT + 8), RDX);
    }

    /// Puts the block that the call gave in `rsi`.
    fn result(self, call: u32, asm: &mut Asm) {
        op!(asm, Mov_r64_rm64, RSI, RAX);
        op!(asm, Mov_r64_rm64, RDX, self.at(call + OUT));
        op!(asm, Test_rm64_r64, RDX, RDX);
        asm.rarely_if(ne, move |asm| {
            let failed = asm.label();
            op!(asm, Xor_r32_rm32, ESI, ESI);
            op!(asm, Test_rm32_r32, EAX, EAX);
            asm.jump_if(ne, failed);
            op!(asm, Mov_r64_rm64, RAX, self.at(call + OUT + 8));
            op!(asm, Xor_r64_rm64, RAX, RDX);
            op!(asm, Cmp_rm64_imm32, RAX, SEAL);
            asm.jump_if(ne, failed);
            op!(asm, Mov_r64_rm64, RSI, MemoryOperand::with_base(RDX));
            asm.bind(failed);
        });
    }

    fn leave(self, asm: &mut Asm) {
        let [inner, passed_on, settle, done] = [(); 4].map(|()| asm.label());
        asm.begin_routine(LEAVE);
        asm.preserving(&[RDX, RSI, RDI, R11], |asm| {
            op!(asm, Mov_rm64_imm32, self.at(INNER), 0);
            op!(asm, Cmp_r64_rm64, RCX, self.at(OUTER));
            asm.jump_if(ne, inner);
            op!(asm, Mov_rm64_imm32, self.at(OUTER), 0);
            op!(asm, Test_rm32_imm32, self.at(OUTER + FUNCTION), ALLOCATES);
            asm.jump_if(e, settle);
            self.result(OUTER, asm);
            op!(asm, Mov_r64_rm64, RDI, RSI);
            self.jump_if_passed_on(LAST_INNER_BLOCK, passed_on, asm);
            self.emit_inner_block(asm);
            asm.bind(passed_on);
            op!(asm, Mov_rm64_imm32, self.at(LAST_INNER_BLOCK), 0);
            op!(asm, Mov_r64_rm64, RDI, RSI);
            op!(asm, Mov_r64_rm64, RSI, self.at(OUTER + SIZE));
            op!(asm, Test_rm32_imm32, self.at(OUTER + FUNCTION), TEXT);
            asm.rarely_if(ne, measure_text);
            op!(asm, Mov_r32_rm32, EAX, self.at(OUTER + TAG));
            op!(asm, Or_rm32_imm32, EAX, ALLOCATED);
            asm.call_routine(EMIT);
            asm.bind(settle);
            self.emit_inner_block(asm);
            asm.bind(done);
        });
        op!(asm, Retnq);

        asm.bind(inner);
        self.result(INNER, asm);
        self.emit_inner_block(asm);
        op!(asm, Mov_rm64_r64, self.at(LAST_INNER_BLOCK), RSI);
        asm.jump(done);
    }

    /// The allocator kept the last block that it took. Changes `rdi`, and what [`EMIT`] does.
    fn emit_inner_block(self, asm: &mut Asm) {
        op!(asm, Mov_r64_rm64, RDI, self.at(LAST_INNER_BLOCK));
        op!(asm, Test_rm64_r64, RDI, RDI);
        asm.rarely_if(ne, move |asm| {
            op!(asm, Mov_rm64_imm32, self.at(LAST_INNER_BLOCK), 0);
            op!(asm, Mov_r32_imm32, EAX, INNER_ALLOCATED);
            asm.call_routine(EMIT);
        });
    }

    fn emit(self, asm: &mut Asm) {
        let (stream, unnumbered) = (self.0.stream(), asm.label());
        asm.begin_routine(EMIT);
        op!(asm, Mov_r32_rm32, R11D, EAX);
        op!(asm, Mov_r64_rm64, RCX, self.at(COUNTER_ADDRESS));
        op!(asm, Mov_r64_rm64, RAX, self.at(COUNTER_ADDRESS + 8));
        op!(asm, Xor_r64_rm64, RAX, RCX);
        op!(asm, Cmp_rm64_imm32, RAX, SEAL);
        asm.jump_if(ne, unnumbered);
        op!(asm, Mov_r32_imm32, EAX, 1);
        asm.add(Instruction::with2(Code::Xadd_rm64_r64, MemoryOperand::with_base(RCX), RAX).map(|mut add| {
            add.set_has_lock_prefix(true);
            add
        }));
        op!(asm, Shl_rm64_imm8, RAX, NUMBER_SHIFT);
        op!(asm, Or_r64_rm64, R11, RAX);
        asm.bind(unnumbered);
        op!(asm, Rdtsc);
        op!(asm, Shl_rm64_imm8, RDX, 32);
        op!(asm, Or_r64_rm64, RAX, RDX);
        stream.begin_with(asm, RCX, &[R11, RDI, RSI, RAX]);
        stream.commit(asm, RCX, 4);
        op!(asm, Retnq);
    }
}

/// Replaces the size of a character in `rsi` by that of the string at `rdi`, with its end. Changes `rax` and `rdx`.
fn measure_text(asm: &mut Asm) {
    let done = asm.label();
    op!(asm, Test_rm64_r64, RDI, RDI);
    asm.jump_if(e, done);
    op!(asm, Mov_r64_rm64, RDX, RSI);
    op!(asm, Xor_r32_rm32, ESI, ESI);
    let next = asm.here();
    op!(asm, Mov_r8_rm8, AL, MemoryOperand::with_base_index(RDI, RSI));
    op!(asm, Add_r64_rm64, RSI, RDX);
    op!(asm, Or_r8_rm8, AL, MemoryOperand::with_base_index_scale_displ_size(RDI, RSI, 1, -1, 1));
    asm.jump_if(ne, next);
    asm.bind(done);
}

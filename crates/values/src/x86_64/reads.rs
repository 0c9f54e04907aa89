//! Reads through pointers that may be wild.
//!
//! The kernel does the copying, so there is no fault. Catching one would not do: if the thread blocks SIGSEGV, the
//! kernel resets the program's handler before a tracer hears of it, and a dead recorder catches nothing.

use super::Area;
use iced_x86::ConditionCode::{b, e, g, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, EDI, EDX, R8, R8D, R9, R9D, R10, R11, RAX, RCX, RDI, RDX, RSI, RSP};
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Routine, slab_slot};

/// Copies rcx bytes from rax to rdx, and gives in rax how many were readable. Changes rcx and rdx.
pub const READ: Routine = Routine::named("read");
/// The same, with rdx an offset in the slab.
pub const READ_TO_SLAB: Routine = Routine::named("read to slab");
/// Gives the thread pointer in rax, which is 0 before the C library has set one. Changes rcx.
pub const THREAD_POINTER: Routine = Routine::named("thread pointer");

const PAGE: i32 = 4096;

pub fn routines(asm: &mut Asm, area: Area) {
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    let (read, nothing) = (asm.label(), asm.label());
    asm.begin_routine(THREAD_POINTER);
    segment_base(asm, GET_FS);
    op!(asm, Mov_rm64_r64, slab_slot(Register::None, area.has_thread_pointer()), RAX);
    op!(asm, Retnq);

    // The slab could hold its own address, but garbage there would have the kernel write anywhere.
    asm.begin_routine(READ_TO_SLAB);
    asm.preserving(&[RAX, RCX], |asm| {
        segment_base(asm, GET_GS);
        op!(asm, Add_r64_rm64, RDX, RAX);
        op!(asm, Test_rm64_r64, RAX, RAX);
    });
    asm.jump_if(ne, read);
    asm.bind(nothing);
    op!(asm, Xor_r32_rm32, EAX, EAX);
    op!(asm, Retnq);

    asm.begin_routine(READ);
    asm.bind(read);
    op!(asm, Cmp_rm64_imm32, RAX, PAGE);
    asm.jump_if(b, nothing);
    op!(asm, Test_rm64_r64, RCX, RCX);
    asm.jump_if(e, nothing);
    asm.preserving(&[RSI, RDI, R8, R9, R10, R11], |asm| copy_from_self(asm, area));
    op!(asm, Retnq);
}

fn segment_base(asm: &mut Asm, which: u32) {
    const ARCH_PRCTL: u32 = 158;
    asm.preserving(&[RSI, RDI, R11], |asm| {
        op!(asm, Pushq_imm8, 0);
        op!(asm, Mov_r64_rm64, RSI, RSP);
        op!(asm, Mov_r32_imm32, EDI, which);
        op!(asm, Mov_r32_imm32, EAX, ARCH_PRCTL);
        op!(asm, Syscall);
        op!(asm, Pop_r64, RAX);
    });
}

fn copy_from_self(asm: &mut Asm, area: Area) {
    const GETTID: u32 = 186;
    const PROCESS_VM_READV: u32 = 310;
    let (own_id, known, done) = (slab_slot(Register::None, area.own_id()), asm.label(), asm.label());
    // Two `iovec`s: the source's, then the destination's.
    [RCX, RAX, RCX, RDX].into_iter().for_each(|register| op!(asm, Push_r64, register));
    op!(asm, Cmp_rm32_imm8, own_id, 0);
    asm.jump_if(ne, known);
    op!(asm, Mov_r32_imm32, EAX, GETTID);
    op!(asm, Syscall);
    op!(asm, Mov_rm32_r32, own_id, EAX);
    asm.bind(known);
    op!(asm, Mov_r32_rm32, EDI, own_id);
    op!(asm, Mov_r64_rm64, RSI, RSP);
    op!(asm, Mov_r32_imm32, EDX, 1);
    op!(asm, Lea_r64_m, R10, MemoryOperand::with_base_displ(RSP, 16));
    op!(asm, Mov_r32_rm32, R8D, EDX);
    op!(asm, Xor_r32_rm32, R9D, R9D);
    op!(asm, Mov_r32_imm32, EAX, PROCESS_VM_READV);
    op!(asm, Syscall);
    op!(asm, Test_rm64_r64, RAX, RAX);
    asm.jump_if(g, done);
    op!(asm, Xor_r32_rm32, EAX, EAX);
    asm.bind(done);
    asm.move_stack(32);
}

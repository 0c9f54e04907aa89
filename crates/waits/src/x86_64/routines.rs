//! The routines that the probes of a module share. Each may change the registers of arguments, `rax` and `r11`.

use super::layout::*;
use iced_x86::ConditionCode::{a, ae, b, ne};
use iced_x86::Register::*;
use iced_x86::{Code, Instruction, MemoryOperand};
use tallyprof_profile::WaitKind;
use tallyprof_rewrite::op;
use tallyprof_rewrite::x86_64::{Asm, Label, Routine};
use tallyprof_walk::{SEAL, WalkLayout};

/// Streams an event with its stack. Takes its tag in `edx`, its address in `rdi`, its height in `rsi`, and what
/// [`WalkLayout::walk`] does in `rax`, `r8` and `ecx`.
pub const WITH_STACK: Routine = Routine::named("stream a wait's event and stack");
/// The same, for an event that begins a wait.
pub const BEGIN_WAIT: Routine = Routine::named("begin a wait");
/// Takes the height in `rsi`.
pub const END_WAIT: Routine = Routine::named("end a wait");
/// The call that asked for a lock has to wait. Takes the program's next instruction in `rax`, and its stack pointer in `r8`.
pub const BEGIN_ASKED: Routine = Routine::named("begin the wait of a call that asked");
pub const END_ASKED: Routine = Routine::named("end the wait of a call that asked");
/// Takes the same as [`BEGIN_ASKED`], and the arguments of the system call.
pub const FUTEX: Routine = Routine::named("look at a futex call");
/// Takes the first word in `eax`, the address in `rdi` and the height in `rsi`.
const EMIT: Routine = Routine::named("stream a wait's event");

const SLEEPING_OPERATIONS: [i32; 5] =
    [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_WAIT_REQUEUE_PI, libc::FUTEX_LOCK_PI, libc::FUTEX_LOCK_PI2];
const WAKING_OPERATIONS: [i32; 7] = [
    libc::FUTEX_WAKE,
    libc::FUTEX_WAKE_BITSET,
    libc::FUTEX_WAKE_OP,
    libc::FUTEX_REQUEUE,
    libc::FUTEX_CMP_REQUEUE,
    libc::FUTEX_CMP_REQUEUE_PI,
    libc::FUTEX_UNLOCK_PI,
];

pub fn add(layout: WalkLayout, asm: &mut Asm) {
    layout.routines(asm);
    begin(layout, asm);
    end(layout, asm);
    futex(layout, asm);
}

/// Gives the count of the threads that wait for the lock in `rcx`, or for one of the same hash. Changes `rax` and `rcx`,
/// and jumps with the zero flag clear if the slab is damaged.
pub fn count_of_waiters(layout: WalkLayout, damaged: Label, asm: &mut Asm) -> MemoryOperand {
    const HASH: i32 = 0x9e37_79b1_u32 as i32;
    op!(asm, Imul_r32_rm32_imm32, ECX, ECX, HASH);
    op!(asm, Shr_rm32_imm8, ECX, 32 - WAITERS_BITS);
    op!(asm, Mov_r64_rm64, RAX, layout.at(WAITERS_ADDRESS));
    op!(asm, Xor_r64_rm64, RAX, layout.at(WAITERS_ADDRESS + 8));
    op!(asm, Cmp_rm64_imm32, RAX, SEAL);
    asm.jump_if(ne, damaged);
    op!(asm, Mov_r64_rm64, RAX, layout.at(WAITERS_ADDRESS));
    MemoryOperand::with_base_index_scale(RAX, RCX, 8)
}

fn change_waiters(layout: WalkLayout, by: i32, asm: &mut Asm) {
    let done = asm.label();
    op!(asm, Mov_r64_rm64, RCX, layout.at(BEGUN_LOCK));
    let count = count_of_waiters(layout, done, asm);
    asm.add(Instruction::with2(Code::Add_rm64_imm8, count, by).map(|mut add| {
        add.set_has_lock_prefix(true);
        add
    }));
    asm.bind(done);
}

/// Each of these routines runs on into the next.
fn begin(layout: WalkLayout, asm: &mut Asm) {
    asm.begin_routine(BEGIN_ASKED);
    op!(asm, Mov_r64_rm64, RSI, layout.at(ASKED));
    op!(asm, Mov_rm64_r64, layout.at(BEGUN), RSI);
    op!(asm, Add_rm64_imm8, RSI, 8);
    op!(asm, Mov_r64_rm64, RDI, layout.at(ASKED_LOCK));
    op!(asm, Mov_rm64_r64, layout.at(BEGUN_LOCK), RDI);
    asm.preserving(&[RAX], |asm| change_waiters(layout, 1, asm));
    op!(asm, Mov_r32_rm32, EDX, layout.at(ASKED_TAG));
    op!(asm, Xor_r32_rm32, ECX, ECX);
    op!(asm, Sub_rm64_imm8, R8, 8);

    asm.begin_routine(BEGIN_WAIT);
    let nested = asm.label();
    op!(asm, Mov_rm64_imm32, layout.at(ASKED), 0);
    op!(asm, Cmp_rm64_r64, layout.at(INSIDE), RSI);
    asm.jump_if(a, nested);
    op!(asm, Mov_rm64_r64, layout.at(INSIDE), RSI);
    asm.bind(nested);

    asm.begin_routine(WITH_STACK);
    asm.preserving(&[RAX, RDX], |asm| {
        op!(asm, Rdtsc);
        op!(asm, Mov_rm32_r32, layout.at(WALK_BEGAN), EAX);
        op!(asm, Mov_rm32_r32, layout.at(WALK_BEGAN + 4), EDX);
    });
    asm.preserving(&[RDI, RSI, RDX], |asm| {
        asm.preserving(&[RAX], |asm| layout.find_readable(asm));
        layout.walk(asm);
    });
    op!(asm, Shl_rm32_imm8, EAX, 8);
    op!(asm, Or_r32_rm32, EAX, EDX);

    asm.begin_routine(EMIT);
    let stream = layout.stream();
    op!(asm, Mov_r32_rm32, R11D, EAX);
    op!(asm, Rdtsc);
    op!(asm, Shl_rm64_imm8, RDX, 32);
    op!(asm, Or_r64_rm64, RAX, RDX);
    op!(asm, Mov_r64_rm64, RDX, RAX);
    op!(asm, Sub_r64_rm64, RDX, layout.at(WALK_BEGAN));
    op!(asm, Shr_rm64_imm8, RDX, WALK_TICKS_SHIFT);
    op!(asm, Shl_rm64_imm8, RDX, 32);
    op!(asm, Or_r64_rm64, R11, RDX);
    stream.begin_with(asm, RCX, &[R11, RDI, RSI, RAX]);
    stream.commit_in_routine(asm, RCX, 4);
    op!(asm, Retnq);
}

fn end(layout: WalkLayout, asm: &mut Asm) {
    asm.begin_routine(END_ASKED);
    op!(asm, Mov_rm64_imm32, layout.at(BEGUN), 0);
    change_waiters(layout, -1, asm);

    asm.begin_routine(END_WAIT);
    let nested = asm.label();
    op!(asm, Cmp_rm64_r64, layout.at(INSIDE), RSI);
    asm.jump_if(a, nested);
    op!(asm, Mov_rm64_imm32, layout.at(INSIDE), 0);
    asm.bind(nested);
    op!(asm, Mov_r32_imm32, EAX, END);
    asm.call_routine(EMIT);
    op!(asm, Retnq);
}

fn futex(layout: WalkLayout, asm: &mut Asm) {
    let [wakes, unasked, inside, done] = [(); 4].map(|()| asm.label());
    // Sets the carry flag if the operation is one of these.
    let test = |operations: &[i32], asm: &mut Asm| {
        op!(asm, Mov_r32_imm32, EDX, operations.iter().map(|operation| 1u32 << operation).sum::<u32>());
        op!(asm, Bt_rm32_r32, EDX, ESI);
    };
    let from_here = |tag: u32, routine: Routine, asm: &mut Asm| {
        op!(asm, Mov_r32_imm32, EDX, tag);
        op!(asm, Mov_r64_rm64, RSI, R8);
        op!(asm, Xor_r32_rm32, ECX, ECX);
        op!(asm, Sub_rm64_imm8, R8, 8);
        asm.call_routine(routine);
        op!(asm, Retnq);
    };
    asm.begin_routine(FUTEX);
    test(&WAKING_OPERATIONS, asm);
    asm.jump_if(b, wakes);
    test(&SLEEPING_OPERATIONS, asm);
    asm.jump_if(ae, done);
    op!(asm, Cmp_rm64_r64, layout.at(ASKED), R8);
    asm.jump_if(b, unasked);
    asm.preserving(&[RAX, RDI, R8], |asm| asm.call_routine(BEGIN_ASKED));
    asm.bind(unasked);
    op!(asm, Cmp_rm64_r64, layout.at(INSIDE), R8);
    asm.jump_if(a, inside);
    from_here(begin_tag(WaitKind::Futex), BEGIN_WAIT, asm);

    asm.bind(wakes);
    from_here(WAKE, WITH_STACK, asm);

    asm.bind(inside);
    op!(asm, Mov_r32_imm32, EAX, SLEEP);
    asm.call_routine(EMIT);
    asm.bind(done);
    op!(asm, Retnq);
}

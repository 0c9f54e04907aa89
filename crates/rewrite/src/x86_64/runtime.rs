//! The routines that every shadow carries.

use super::resident::{GUARD_CLEARANCE, RESIDENT, layout};
use super::{Asm, Routine, Scratch, Target, slab_slot};
use crate::{instruction, op, slab};
use iced_x86::ConditionCode::{e, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, EDX, RAX, RCX, RDX, RSI, RSP};

pub const COUNT_ARC: Routine = Routine::named("count arc");
/// A shadow starts with these three words, which [`connect_to_resident`] fills in.
const REQUEST_ADDRESS: Routine = Routine::named("address of the request routine");
const GUARD_ADDRESS: Routine = Routine::named("address of the guard");
const STATE_ADDRESS: Routine = Routine::named("address of the recorder's state");
pub const ARC_HASH: i32 = 0x9e37_79b1_u32 as i32;
/// Of a target's address, giving the offset of its pair among a site's counters.
pub const WAY_MASK: i32 = 16 * (slab::SITE_WAYS as i32 - 1);

/// Why a thread stops for the recorder.
///
/// It sends itself [`Request::SIGNAL`], at which the kernel stops a traced thread. With the recorder dead it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub(crate) i32);

impl Request {
    /// SIGWINCH. A breakpoint would reset the program's SIGTRAP, and SIGSTOP discard its SIGCONT; both would also end or
    /// stop a thread that nobody traces, where this one does nothing.
    pub const SIGNAL: i32 = 28;
    /// In `si_errno`, to tell ours from the program's.
    pub const MARK: i32 = 0x7461_6c6c;

    /// The dynamic linker is changing its list of libraries.
    pub const LIBRARIES: Self = Self(1);
    /// The system call that is next may be one that counting cannot live beside.
    pub const GUARD: Self = Self(2);
    /// The word at the argument's offset from the stack pointer is a jump's target, and must become its copy.
    pub const TRANSLATE: Self = Self(3);
    /// The function that measuring starts at has been called.
    pub const START: Self = Self(4);
    /// A [`Stream`](super::Stream) is full. The argument is its id.
    pub const STREAM_FULL: Self = Self(5);
    /// The unit whose entry is in rax still waits in this process. The answer is to set the argument on the stack.
    pub const REACHED: Self = Self(6);

    /// The one request of the feature with this index. What its argument means is up to the feature.
    pub const fn of_feature(index: usize) -> Self {
        Self(-1 - index as i32)
    }
}

/// What lies on the stack of a thread that has stopped with a request. Other registers are the program's.
#[derive(Clone, Copy, Debug)]
pub struct RequestFrame {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    /// As it was before [`Asm::request`].
    pub rsp: u64,
    /// In the code that asked.
    pub return_address: u64,
    pub request: Request,
    pub argument: i32,
}

impl RequestFrame {
    /// In r9 while the thread waits, but for the low byte, which counts its tries. The recorder answers by clearing r9.
    pub const WAITING: u64 = 0x7461_6c6c_7970_7200;
    pub const WORDS: usize = 13;
    /// From the stack pointer of the waiting thread up to the argument.
    pub const ARGUMENT_AT: u64 = 8 * (Self::WORDS as u64 - 1);

    pub fn parse(stack_pointer: u64, words: [u64; Self::WORDS]) -> Self {
        let [_flags, r10, r9, r8, r11, rdi, rsi, rdx, rcx, rax, return_address, request, argument] = words;
        let rsp = stack_pointer.wrapping_add(8 * Self::WORDS as u64 + Scratch::CLEARANCE as u64);
        Self {
            rax,
            rcx,
            rdx,
            rsi,
            rdi,
            r8,
            r9,
            r10,
            r11,
            rsp,
            return_address,
            request: Request(request as i32),
            argument: argument as i32,
        }
    }
}

impl Asm {
    /// Stops until the recorder has served the request. Keeps registers, flags and scratch slots.
    pub fn request(&mut self, request: Request, argument: i32) {
        self.lower_stack();
        self.request_in_routine(request, argument);
        self.raise_stack(0);
    }

    /// For where the stack pointer is already clear of the program's data. The frame's `rsp` then means nothing.
    pub(super) fn request_in_routine(&mut self, request: Request, argument: i32) {
        op!(self, Pushq_imm32, argument);
        op!(self, Pushq_imm32, request.0);
        self.add_relative(instruction!(Call_rm64, Self::relative()), Target::Routine(REQUEST_ADDRESS));
        self.move_stack(16);
    }

    /// For just before a `syscall`. Changes rcx and r11, as that will.
    pub(super) fn guard_system_call(&mut self) {
        self.move_stack(-GUARD_CLEARANCE);
        self.add_relative(instruction!(Call_rm64, Self::relative()), Target::Routine(GUARD_ADDRESS));
        self.move_stack(GUARD_CLEARANCE);
    }

    /// Saves registers for the length of a routine's body.
    pub fn preserving(&mut self, registers: &[Register], body: impl FnOnce(&mut Self)) {
        registers.iter().for_each(|&register| op!(self, Push_r64, register));
        body(self);
        registers.iter().rev().for_each(|&register| op!(self, Pop_r64, register));
    }

    /// Jumps if the recorder has died, so that nothing waits for it. Changes rax, rcx and the flags.
    pub fn jump_if_recorder_dead(&mut self, to: super::Label) {
        self.add_relative(instruction!(Mov_r64_rm64, RAX, Self::relative()), Target::Routine(STATE_ADDRESS));
        op!(self, Mov_r64_imm64, RCX, layout::RECORDER_DEAD);
        op!(self, Test_rm64_r64, MemoryOperand::with_base(RAX), RCX);
        self.jump_if(ne, to);
    }
}

/// They must come first in the shadow.
pub fn routines(asm: &mut Asm) {
    for word in [REQUEST_ADDRESS, GUARD_ADDRESS, STATE_ADDRESS] {
        asm.begin_routine(word);
        asm.raw(&[0; 8]);
    }
    count_arc(asm);
}

/// Tells the code of a shadow where its process's resident pages start.
pub fn connect_to_resident(code: &mut [u8], resident: u64) {
    let addresses = [RESIDENT.request, RESIDENT.guard, layout::RECORDER_STATE].map(|at| (resident + at).to_le_bytes());
    code[..size_of_val(&addresses)].copy_from_slice(addresses.as_flattened());
}

/// Takes the target, then the site, on the stack.
fn count_arc(asm: &mut Asm) {
    let entry = |field| slab_slot(RCX, slab::ARC_TABLE + field);
    asm.begin_routine(COUNT_ARC);
    asm.preserving(&[RAX, RCX, RDX, RSI], |asm| {
        let [hash, other, claim, found, done] = [(); 5].map(|()| asm.label());
        op!(asm, Mov_r64_rm64, RSI, MemoryOperand::with_base_displ(RSP, 40));
        op!(asm, Mov_r64_rm64, RAX, MemoryOperand::with_base_displ(RSP, 48));
        op!(asm, Mov_r32_rm32, ECX, EAX);
        op!(asm, And_rm32_imm8, ECX, WAY_MASK);
        op!(asm, Add_r64_rm64, RCX, RSI);
        op!(asm, Mov_r64_rm64, RDX, slab_slot(RCX, 0));
        op!(asm, Or_r64_rm64, RDX, slab_slot(RCX, 8));
        asm.jump_if(ne, hash);
        // This call was counted as a miss, so it goes into the hash table all the same.
        op!(asm, Mov_rm64_r64, slab_slot(RCX, 0), RAX);

        asm.bind(hash);
        op!(asm, Lea_r32_m, ECX, MemoryOperand::with_base_index(RAX, RSI));
        op!(asm, Imul_r32_rm32_imm32, ECX, ECX, ARC_HASH);
        op!(asm, Shr_rm32_imm8, ECX, 32 - slab::ARC_TABLE_BITS);
        op!(asm, Shl_rm32_imm8, ECX, slab::ARC_ENTRY_SIZE.ilog2());
        op!(asm, Mov_r32_imm32, EDX, slab::ARC_SEARCH);
        let search = asm.here();
        op!(asm, Cmp_rm64_r64, entry(0), RSI);
        asm.jump_if(ne, other);
        op!(asm, Cmp_rm64_r64, entry(8), RAX);
        asm.jump_if(e, found);
        asm.bind(other);
        op!(asm, Cmp_rm64_imm8, entry(0), 0);
        asm.jump_if(e, claim);
        op!(asm, Add_rm64_imm8, RCX, slab::ARC_ENTRY_SIZE as i32);
        op!(asm, Dec_rm32, EDX);
        asm.jump_if(ne, search);
        op!(asm, Inc_rm64, slab_slot(Register::None, slab::LOST_ARCS));
        asm.jump(done);

        asm.bind(claim);
        op!(asm, Mov_rm64_r64, entry(8), RAX);
        op!(asm, Mov_rm64_r64, entry(0), RSI);
        asm.bind(found);
        op!(asm, Inc_rm64, entry(16));
        asm.bind(done);
    });
    op!(asm, Retnq);
}

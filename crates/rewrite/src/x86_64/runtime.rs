//! The routines that every shadow carries.

use super::{Asm, Fixup, Routine, Scratch, Target, slab_slot};
use crate::{op, slab};
use iced_x86::ConditionCode::{e, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, EAX, ECX, EDI, EDX, ESI, R11, RAX, RCX, RDI, RDX, RSI, RSP};

pub const COUNT_ARC: Routine = Routine::named("count arc");
const REQUEST: Routine = Routine::named("request");
pub const ARC_HASH: i32 = 0x9e37_79b1_u32 as i32;
/// Of a target's address, giving the offset of its pair among a site's counters.
pub const WAY_MASK: i32 = 16 * (slab::SITE_WAYS as i32 - 1);

/// Why a thread stops for the recorder.
///
/// It sends itself SIGSTOP, which unlike a breakpoint cannot be blocked and does not disturb the program's SIGTRAP. With
/// the recorder dead it goes on instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub i32);

impl Request {
    /// The dynamic linker is changing its list of libraries.
    pub const LIBRARIES: Self = Self(1);
    /// `exec` is next, so this is the last chance to read the process's memory.
    pub const EXEC: Self = Self(2);
    /// The word at the argument's offset from the stack pointer is a jump's target, and must become its copy.
    pub const TRANSLATE: Self = Self(3);
    /// The function that measuring starts at has been called. Numbers from 100 up are free for other probes.
    pub const START: Self = Self(4);
}

/// What lies on the stack of a thread that has stopped with a request. Other registers are the program's.
#[derive(Clone, Copy, Debug)]
pub struct RequestFrame {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r11: u64,
    /// As it was before [`Asm::request`].
    pub rsp: u64,
    /// In the code that asked.
    pub return_address: u64,
    pub request: Request,
    pub argument: i32,
}

impl RequestFrame {
    /// In rdx while the thread waits. The recorder answers by clearing it.
    pub const WAITING: u64 = 0x7461_6c6c_7970_726f;
    pub const WORDS: usize = 10;

    pub fn parse(stack_pointer: u64, words: [u64; Self::WORDS]) -> Self {
        let [_flags, r11, rdi, rsi, rdx, rcx, rax, return_address, request, argument] = words;
        let rsp = stack_pointer.wrapping_add(8 * Self::WORDS as u64 + Scratch::CLEARANCE as u64);
        Self {
            rax,
            rcx,
            rdx,
            rsi,
            rdi,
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
        self.call_routine(REQUEST);
        self.move_stack(16);
    }

    /// Saves registers for the length of a routine's body.
    pub fn preserving(&mut self, registers: &[Register], body: impl FnOnce(&mut Self)) {
        registers.iter().for_each(|&register| op!(self, Push_r64, register));
        body(self);
        registers.iter().rev().for_each(|&register| op!(self, Pop_r64, register));
    }

    /// Jumps if the recorder has died, so that nothing waits for it. Changes rax, rcx and the flags.
    pub fn jump_if_recorder_dead(&mut self, to: super::Label) {
        op!(self, Mov_r64_rm64, RAX, slab_slot(Register::None, slab::RECORDER_STATE));
        op!(self, Mov_r64_imm64, RCX, slab::RECORDER_DEAD);
        op!(self, Test_rm64_r64, MemoryOperand::with_base(RAX), RCX);
        self.jump_if(ne, to);
    }
}

pub fn routines(asm: &mut Asm) {
    request(asm);
    count_arc(asm);
}

fn request(asm: &mut Asm) {
    const GETTID: u32 = 186;
    const TKILL: u32 = 200;
    const SIGSTOP: u32 = 19;
    asm.begin_routine(REQUEST);
    asm.preserving(&[RAX, RCX, RDX, RSI, RDI, R11], |asm| {
        asm.flags_to_ax();
        asm.preserving(&[RAX], |asm| {
            op!(asm, Mov_r64_imm64, RDX, RequestFrame::WAITING);
            // A SIGCONT from elsewhere discards a pending SIGSTOP, so it may have to be sent again.
            let (again, done) = (asm.here(), asm.label());
            asm.jump_if_recorder_dead(done);
            op!(asm, Mov_r32_imm32, EAX, GETTID);
            op!(asm, Syscall);
            op!(asm, Mov_r32_rm32, EDI, EAX);
            op!(asm, Mov_r32_imm32, ESI, SIGSTOP);
            op!(asm, Mov_r32_imm32, EAX, TKILL);
            op!(asm, Syscall);
            op!(asm, Test_rm32_r32, EAX, EAX);
            asm.jump_if(ne, done);
            op!(asm, Test_rm64_r64, RDX, RDX);
            asm.jump_if(ne, again);
            asm.bind(done);
        });
        asm.flags_from_ax();
    });
    op!(asm, Retnq);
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

/// Code, for any address, to stand in for the empty function that the dynamic linker calls for debuggers.
pub fn library_hook() -> Vec<u8> {
    let mut asm = Asm::new(false);
    asm.request(Request::LIBRARIES, 0);
    op!(asm, Retnq);
    request(&mut asm);
    let mut code = asm.finish();
    for (at, fixup) in code.fixups {
        if let (Fixup::Relative { target: Target::Routine(_), .. }, [(_, routine)]) = (fixup, &code.routines[..]) {
            code.bytes[at as usize..][..4].copy_from_slice(&(routine - (at + 4)).to_le_bytes());
        }
    }
    code.bytes
}

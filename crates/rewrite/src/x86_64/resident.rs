//! The code that a process holds once, for all its modules: it asks the recorder for help, and guards system calls.
//!
//! It lies among pages that the program cannot write to, and finds them by their distance from itself.

use super::checks::Check;
use super::runtime::{Request, RequestFrame};
use super::{Asm, Label};
use crate::{instruction, op};
use iced_x86::ConditionCode::{a, ae, e, ne};
use iced_x86::MemoryOperand;
use iced_x86::Register::{self, *};
use std::ops::Range;
use std::sync::LazyLock;

const PAGE: u64 = 4096;

/// Where things are, from the start of a process's resident pages.
pub mod layout {
    use super::PAGE;

    /// Eight bytes that have a bit of [`RECORDER_DEAD`] set once nobody answers requests.
    pub const RECORDER_STATE: u64 = 0;
    /// `FUTEX_OWNER_DIED` in either half, since C libraries differ in where a mutex keeps its futex.
    pub const RECORDER_DEAD: u64 = 0x4000_0000_4000_0000;
    pub const CODE: u64 = PAGE;
    /// The recorder makes further mappings of the shared file from this page.
    pub const ANCHOR: u64 = 2 * PAGE;
    /// Holds `Request::MARK` once a process has had to go on without code that it asked for.
    pub const UNANSWERED: u64 = ANCHOR;
    /// Room for what a system call of the recorder's writes.
    pub const RESULT: u64 = ANCHOR + 64;

    /// From here on the pages are private, so a fork has its own. First comes a `Check` for each system call.
    pub const CHECKS: u64 = 3 * PAGE;
    pub const SYSTEM_CALLS: u64 = 512;
    /// The id of a thread that must make no requests.
    pub const SILENCED: u64 = CHECKS + SYSTEM_CALLS;
    /// Room for what a system call of the recorder's points to.
    pub const ARGUMENT: u64 = SILENCED + 16;
    /// Pairs of start and end, up to one whose end is 0: a call that changes memory there stops for the recorder.
    pub const RANGES: u64 = ARGUMENT + 32;
    pub const END: u64 = CHECKS + 8 * PAGE;
}

/// How far the stack pointer is lowered for a guard: past the red zone and the [`Stamp`].
pub(super) const GUARD_CLEARANCE: i64 = 160;

/// When a system call that can time out began. The guard leaves it just below the red zone.
pub struct Stamp;

impl Stamp {
    /// From the stack pointer down to its two words.
    pub const DEPTH: u64 = 152;

    /// The time-stamp counter, unless the words are not those of this call.
    pub fn ticks([seal, ticks]: [u64; 2], number: u64) -> Option<u64> {
        (seal == !(ticks ^ number)).then_some(ticks)
    }
}

/// The addresses are in the [`layout`].
pub struct Resident {
    pub code: Vec<u8>,
    /// An instruction for the recorder's own system calls.
    pub system_call: u64,
    /// Stands in for the empty function that the dynamic linker calls for debuggers.
    pub library_hook: Range<u64>,
    /// The system call that lets a request's signal through where the thread has blocked it.
    pub unblocking_call: u64,
    pub(super) request: u64,
    pub(super) guard: u64,
}

pub static RESIDENT: LazyLock<Resident> = LazyLock::new(|| {
    let asm = &mut Asm::new(false);
    let [request_entry, guard_entry, unblocking_call] = [(); 3].map(|()| asm.label());
    let system_call = asm.here();
    op!(asm, Syscall);

    let library_hook = asm.here();
    asm.lower_stack();
    ask(asm, Request::LIBRARIES, request_entry);
    asm.raise_stack(0);
    op!(asm, Retnq);

    asm.bind(guard_entry);
    guard(asm, request_entry);
    asm.bind(request_entry);
    request(asm, unblocking_call);

    let code = asm.finish();
    let address = |label| layout::CODE + u64::from(code.offset_of(label));
    Resident {
        system_call: address(system_call),
        library_hook: address(library_hook)..address(guard_entry),
        unblocking_call: address(unblocking_call),
        request: address(request_entry),
        guard: address(guard_entry),
        code: code.bytes,
    }
});

/// The assembler takes the code to start at 0.
fn from_code(address: u64) -> u64 {
    address.wrapping_sub(layout::CODE)
}

fn on_stack(offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(RSP, offset)
}

fn call(asm: &mut Asm, routine: Label) {
    asm.call(super::Target::Label(routine));
}

fn ask(asm: &mut Asm, request: Request, routine: Label) {
    op!(asm, Pushq_imm32, 0);
    op!(asm, Pushq_imm32, request.0);
    call(asm, routine);
    asm.move_stack(16);
}

fn system_call(asm: &mut Asm, number: u32) {
    op!(asm, Mov_r32_imm32, EAX, number);
    op!(asm, Syscall);
}

/// Builds a [`RequestFrame`], and sends the thread the signal at which the recorder stops it.
fn request(asm: &mut Asm, unblocking_call: Label) {
    const GETPID: u32 = 39;
    const GETTID: u32 = 186;
    const PPOLL: u32 = 271;
    const RT_TGSIGQUEUEINFO: u32 = 297;
    const SI_KERNEL: i32 = 0x80;
    /// A signal of the program's with the same number can take the place of ours.
    const TRIES: u64 = 3;
    let [signal_info, no_time, all_others, done] = [(); 4].map(|()| asm.label());
    let jump_if_answered = |asm: &mut Asm| {
        op!(asm, Test_rm8_r8, R9L, R9L);
        asm.jump_if(e, done);
    };
    asm.preserving(&[RAX, RCX, RDX, RSI, RDI, R11, R8, R9, R10], |asm| {
        asm.flags_to_ax();
        asm.preserving(&[RAX], |asm| {
            op!(asm, Mov_r64_imm64, R9, RequestFrame::WAITING + TRIES);
            let again = asm.here();
            op!(asm, Mov_r64_imm64, RCX, layout::RECORDER_DEAD);
            asm.add_at_home(instruction!(Test_rm64_r64, Asm::relative(), RCX), from_code(layout::RECORDER_STATE));
            asm.jump_if(ne, done);
            system_call(asm, GETTID);
            asm.add_at_home(instruction!(Cmp_rm32_r32, Asm::relative(), EAX), from_code(layout::SILENCED));
            asm.jump_if(e, done);
            op!(asm, Mov_r32_rm32, ESI, EAX);
            system_call(asm, GETPID);
            op!(asm, Mov_r32_rm32, EDI, EAX);
            op!(asm, Mov_r32_imm32, EDX, Request::SIGNAL);
            asm.add_at_label(instruction!(Lea_r64_m, R10, Asm::relative()), signal_info);
            system_call(asm, RT_TGSIGQUEUEINFO);
            op!(asm, Test_rm32_r32, EAX, EAX);
            asm.jump_if(ne, done);
            jump_if_answered(asm);

            // The signal is blocked. This call unblocks it for a moment, and the kernel itself puts the mask back.
            op!(asm, Xor_r32_rm32, EDI, EDI);
            op!(asm, Xor_r32_rm32, ESI, ESI);
            asm.add_at_label(instruction!(Lea_r64_m, RDX, Asm::relative()), no_time);
            asm.add_at_label(instruction!(Lea_r64_m, R10, Asm::relative()), all_others);
            op!(asm, Mov_r32_imm32, R8D, 8);
            op!(asm, Mov_r32_imm32, EAX, PPOLL);
            asm.bind(unblocking_call);
            op!(asm, Syscall);
            jump_if_answered(asm);
            op!(asm, Dec_rm8, R9L);
            asm.jump_if(ne, again);
            asm.bind(done);
        });
        asm.flags_from_ax();
    });
    op!(asm, Retnq);

    asm.begin_data();
    asm.bind(all_others);
    asm.raw(&(!(1u64 << (Request::SIGNAL - 1))).to_le_bytes());
    asm.bind(signal_info);
    // With the kernel's own code, `ulimit -i` cannot strip the signal of its mark.
    for field in [Request::SIGNAL, Request::MARK, SI_KERNEL, 0] {
        asm.raw(&field.to_le_bytes());
    }
    asm.bind(no_time);
    asm.raw(&[0; 112]);
}

/// Runs just before a `syscall`, which leaves rcx and r11 free. Does the [`Check`] that the table has for the call.
fn guard(asm: &mut Asm, request_entry: Label) {
    let [stop, done, in_ranges] = [(); 3].map(|()| asm.label());
    op!(asm, Mov_r64_rm64, R11, RAX);
    asm.flags_to_ax();
    op!(asm, Push_r64, RAX);
    op!(asm, Mov_r64_rm64, RAX, R11);
    op!(asm, Cmp_rm32_imm32, EAX, layout::SYSTEM_CALLS as i32);
    asm.jump_if(ae, done);
    op!(asm, Mov_r32_rm32, ECX, EAX);
    asm.add_at_home(instruction!(Lea_r64_m, R11, Asm::relative()), from_code(layout::CHECKS));
    op!(asm, Movzx_r32_rm8, ECX, MemoryOperand::with_base_index(R11, RCX));
    op!(asm, Test_rm32_r32, ECX, ECX);
    asm.jump_if(e, done);
    for check in Check::ALL {
        let other = asm.label();
        op!(asm, Cmp_rm32_imm8, ECX, check as i32);
        asm.jump_if(ne, other);
        carry_out(asm, check, Ways { stop, done, in_ranges });
        asm.jump(done);
        asm.bind(other);
    }
    asm.jump(done);

    asm.bind(stop);
    // The recorder takes the first address of a copy on the stack for the caller, and a `syscall` may have left one here.
    op!(asm, Xor_r32_rm32, ECX, ECX);
    ask(asm, Request::GUARD, request_entry);
    asm.bind(done);
    op!(asm, Mov_r64_rm64, R11, RAX);
    op!(asm, Pop_r64, RAX);
    asm.flags_from_ax();
    op!(asm, Mov_r64_rm64, RAX, R11);
    op!(asm, Retnq);

    asm.bind(in_ranges);
    search_ranges(asm);
}

#[derive(Clone, Copy)]
struct Ways {
    stop: Label,
    done: Label,
    in_ranges: Label,
}

/// Jumps to `stop` if the recorder must see this call. Otherwise it may also fall through.
fn carry_out(asm: &mut Asm, check: Check, Ways { stop, done, in_ranges }: Ways) {
    const MAP_FIXED: i32 = 0x10;
    const MREMAP_FIXED: i32 = 2;
    const CLONE_UNTRACED: i32 = 0x80_0000;
    const ACCESS_MODE: i32 = 3;
    const O_CREAT: i32 = 0o100;
    let stop_if_among = |asm: &mut Asm, argument: Register, values: &[i32]| {
        for &value in values {
            op!(asm, Cmp_rm32_imm32, argument, value);
            asm.jump_if(e, stop);
        }
    };
    let jump_on_bits = |asm: &mut Asm, argument: Register, bits: i32, condition, to| {
        op!(asm, Test_rm32_imm32, argument, bits);
        asm.jump_if(condition, to);
    };
    let stop_if_in_ranges = |asm: &mut Asm, start: Register, length: Register| {
        op!(asm, Mov_r64_rm64, RCX, start);
        op!(asm, Lea_r64_m, R11, MemoryOperand::with_base_index(start, length));
        call(asm, in_ranges);
        asm.jump_if(a, stop);
    };
    match check {
        Check::Stamp => stamp(asm),
        Check::Always => asm.jump(stop),
        Check::Memory => stop_if_in_ranges(asm, RDI, RSI),
        Check::FixedMapping => {
            jump_on_bits(asm, R10D, MAP_FIXED, e, done);
            stop_if_in_ranges(asm, RDI, RSI);
        }
        Check::Remapping => {
            stop_if_in_ranges(asm, RDI, RSI);
            jump_on_bits(asm, R10D, MREMAP_FIXED, e, done);
            stop_if_in_ranges(asm, R8, RDX);
        }
        Check::UntracedClone => jump_on_bits(asm, EDI, CLONE_UNTRACED, ne, stop),
        Check::Open | Check::OpenAt => {
            let flags = if check == Check::Open { ESI } else { EDX };
            jump_on_bits(asm, flags, O_CREAT, ne, done);
            jump_on_bits(asm, flags, ACCESS_MODE, ne, stop);
        }
        Check::Prctl => stop_if_among(asm, EDI, &Check::PRCTL_OPTIONS),
        Check::ArchPrctl => stop_if_among(asm, EDI, &Check::ARCH_PRCTL_OPTIONS),
        Check::ForcedAction => stop_if_among(asm, EDI, &Check::FORCED_SIGNALS),
        Check::Kill => stop_if_among(asm, ESI, &[Check::SIGKILL]),
        Check::SetLimit => stop_if_among(asm, EDI, &[Check::RLIMIT_AS]),
        Check::ProcessLimit => stop_if_among(asm, ESI, &[Check::RLIMIT_AS]),
    }
}

fn stamp(asm: &mut Asm) {
    // Above lie two saved registers, the flags and the return address.
    let seal = 32 + GUARD_CLEARANCE - Stamp::DEPTH as i64;
    op!(asm, Mov_r32_rm32, ECX, EAX);
    asm.preserving(&[RAX, RDX], |asm| {
        op!(asm, Rdtsc);
        op!(asm, Shl_rm64_imm8, RDX, 32);
        op!(asm, Or_r64_rm64, RDX, RAX);
        op!(asm, Mov_rm64_r64, on_stack(seal + 8), RDX);
        op!(asm, Xor_r64_rm64, RDX, RCX);
        op!(asm, Not_rm64, RDX);
        op!(asm, Mov_rm64_r64, on_stack(seal), RDX);
    });
}

/// A routine whose flags say "above" if the addresses from rcx up to r11 meet one of the ranges.
fn search_ranges(asm: &mut Asm) {
    let (start, end) = (MemoryOperand::with_base(RAX), MemoryOperand::with_base_displ(RAX, 8));
    asm.preserving(&[RAX], |asm| {
        let decided = asm.label();
        asm.add_at_home(instruction!(Lea_r64_m, RAX, Asm::relative()), from_code(layout::RANGES - 16));
        let next = asm.here();
        op!(asm, Add_rm64_imm8, RAX, 16);
        op!(asm, Cmp_rm64_imm8, end, 0);
        asm.jump_if(e, decided);
        op!(asm, Cmp_r64_rm64, RCX, end);
        asm.jump_if(ae, next);
        op!(asm, Cmp_r64_rm64, R11, start);
        asm.jump_if(a, decided);
        asm.jump(next);
        asm.bind(decided);
    });
    op!(asm, Retnq);
}

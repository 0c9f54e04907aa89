//! Registers and system calls of x86-64.

mod code;

pub use code::{call_before, frame_size, has_spin_hint, infer_rows, is_signal_return};

use crate::unwind::{Cfa, RegisterSet, Row, Rule};

/// The general registers in DWARF's order, then the instruction pointer.
pub const REGISTERS: usize = 17;
pub const FP: usize = 6;
pub const SP: usize = 7;
pub const IP: usize = 16;
const RCX: usize = 2;
pub const WORD: u64 = 8;

/// The kernel's bits for the general registers and the instruction pointer.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;
/// The DWARF number of each register of a perf sample.
pub const PERF_REGISTER_ORDER: [usize; REGISTERS] = [0, 3, 2, 1, 4, 5, FP, SP, IP, 8, 9, 10, 11, 12, 13, 14, 15];

/// Whether a thread in the kernel got there by a system call, which leaves the return address in `rcx`.
pub fn entered_by_system_call(registers: &RegisterSet) -> bool {
    registers.get(RCX) == registers.get(IP)
}

/// Whether these are `syscall` or `int 0x80`.
pub fn is_system_call(bytes: [u8; 2]) -> bool {
    matches!(bytes, [0x0f, 0x05] | [0xcd, 0x80])
}

/// A frame that keeps the chain of frame pointers.
pub fn frame_pointer_row() -> Row {
    Row::new(Cfa::Offset { register: FP, offset: 16 }, vec![(IP, Rule::At(-8)), (FP, Rule::At(-16))])
}

/// The `ucontext_t` that the kernel puts on the stack for a signal handler.
pub fn signal_row() -> Row {
    const GREGS: i64 = 40;
    const ORDER: [usize; REGISTERS] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, 0, 2, SP, IP];
    let rules = ORDER.into_iter().zip(0..).map(|(register, slot)| (register, Rule::At(GREGS + 8 * slot)));
    Row { is_signal: true, ..Row::new(Cfa::Offset { register: SP, offset: 0 }, rules.collect()) }
}

/// Whether the stopped thread has just handled a page fault: the processor sets the resume flag for faults.
pub fn stopped_after_fault(tid: i32) -> bool {
    const RESUME_FLAG: i64 = 1 << 16;
    peek_register(tid, libc::EFLAGS).is_some_and(|flags| flags & RESUME_FLAG != 0)
}

/// Whether the stopped thread is leaving a system call in which threads lose their processor far more often than they
/// spend time: one that waits, or one that has the scheduler update its accounts, and so notice that a turn is over.
pub fn stopped_after_switch(tid: i32) -> bool {
    use libc::*;
    const SWITCHES: [i64; 17] = [
        SYS_clock_gettime,
        SYS_getrusage,
        SYS_times,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_futex,
        SYS_wait4,
        SYS_waitid,
        SYS_pause,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
    ];
    peek_register(tid, ORIG_RAX).is_some_and(|number| SWITCHES.contains(&number))
}

fn peek_register(tid: i32, index: i32) -> Option<i64> {
    // SAFETY: the C library's PTRACE_PEEKUSER returns the word, and touches none of our memory.
    let value = unsafe { libc::ptrace(libc::PTRACE_PEEKUSER, tid, i64::from(index) * 8, 0usize) };
    (value != -1).then_some(value)
}

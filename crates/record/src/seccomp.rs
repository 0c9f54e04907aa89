//! Asks a running thread's seccomp filters whether they allow the system calls that we would have it make.

use crate::tracee::Tracee;
use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_IMM, BPF_JMP, BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC, BPF_RET, BPF_ST, BPF_STX};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, c_int, sock_filter};
use std::io;

const CODE: c_int = PROT_READ | PROT_EXEC;
const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// Each with the arguments that filters tell apart.
const NEEDED: &[(&str, i64, &[c_int])] = &[
    ("memfd_create", libc::SYS_memfd_create, &[0, libc::MFD_CLOEXEC as c_int]),
    ("mmap", libc::SYS_mmap, &[0, 0, CODE, libc::MAP_SHARED]),
    ("mmap", libc::SYS_mmap, &[0, 0, CODE, ANONYMOUS]),
    ("mmap", libc::SYS_mmap, &[0, 0, PROT_READ, ANONYMOUS | libc::MAP_FIXED]),
    ("mmap", libc::SYS_mmap, &[0, 0, libc::PROT_NONE, ANONYMOUS | libc::MAP_FIXED_NOREPLACE]),
    ("mprotect", libc::SYS_mprotect, &[0, 0, CODE]),
    ("mprotect", libc::SYS_mprotect, &[0, 0, PROT_READ | PROT_WRITE]),
    ("mremap", libc::SYS_mremap, &[0, 0, 0, libc::MREMAP_MAYMOVE]),
    ("mremap", libc::SYS_mremap, &[0, 0, 0, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED]),
    ("madvise", libc::SYS_madvise, &[0, 0, libc::MADV_DONTDUMP]),
    ("madvise", libc::SYS_madvise, &[0, 0, libc::MADV_DONTNEED]),
    ("munmap", libc::SYS_munmap, &[]),
    ("munlock", libc::SYS_munlock, &[]),
    ("close", libc::SYS_close, &[]),
    ("rt_sigaction", libc::SYS_rt_sigaction, &[libc::SIGILL]),
    // A request.
    ("getpid", libc::SYS_getpid, &[]),
    ("gettid", libc::SYS_gettid, &[]),
    ("rt_tgsigqueueinfo", libc::SYS_rt_tgsigqueueinfo, &[0, 0, libc::SIGWINCH]),
    ("ppoll", libc::SYS_ppoll, &[]),
    // The rest of a call that was woken.
    ("restart_syscall", libc::SYS_restart_syscall, &[]),
    ("read", libc::SYS_read, &[]),
    ("write", libc::SYS_write, &[]),
];

/// The first of our calls that the stopped thread may not make. Reading its filters takes CAP_SYS_ADMIN.
pub fn forbidden_call(tracee: Tracee) -> io::Result<Option<&'static str>> {
    let filters = tracee.seccomp_filters()?;
    let is_allowed = |number, arguments| filters.iter().all(|filter| allows(filter, number, arguments) == Some(true));
    Ok(NEEDED.iter().find(|&&(_, number, arguments)| !is_allowed(number, arguments)).map(|&(name, ..)| name))
}

/// Runs classic BPF, as far as the kernel accepts it for seccomp. `None` for anything else.
fn allows(filter: &[sock_filter], number: i64, arguments: &[c_int]) -> Option<bool> {
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    // `struct seccomp_data`: the number, the architecture, the instruction pointer and the arguments.
    let mut data = [0; 16];
    (data[0], data[1]) = (number as u32, AUDIT_ARCH_X86_64);
    arguments.iter().enumerate().for_each(|(index, &argument)| data[4 + 2 * index] = argument as u32);
    let (mut a, mut x, mut memory, mut next) = (0_u32, 0, [0; libc::BPF_MEMWORDS as usize], 0);
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        let (code, slot) = (u32::from(code), k as usize);
        let (class, mode, operation) = (code & 0x07, code & 0xe0, code & 0xf0);
        let operand = if code & libc::BPF_X == 0 { k } else { x };
        next += 1;
        match (class, mode) {
            (BPF_LD, BPF_ABS) => a = *data.get(slot / 4)?,
            (BPF_LD, BPF_IMM) => a = k,
            (BPF_LD, BPF_MEM) => a = *memory.get(slot)?,
            (BPF_LDX, BPF_IMM) => x = k,
            (BPF_LDX, BPF_MEM) => x = *memory.get(slot)?,
            (BPF_ST, _) => *memory.get_mut(slot)? = a,
            (BPF_STX, _) => *memory.get_mut(slot)? = x,
            (BPF_MISC, 0) => x = a,
            (BPF_MISC, _) => a = x,
            (BPF_ALU, _) => a = calculate(operation, a, operand)?,
            (BPF_JMP, _) if operation == libc::BPF_JA => next += slot,
            (BPF_JMP, _) => next += usize::from(if compare(operation, a, operand)? { jt } else { jf }),
            (BPF_RET, _) => {
                let action = if code & BPF_A == 0 { k } else { a } & libc::SECCOMP_RET_ACTION_FULL;
                return Some(matches!(action, libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG));
            }
            _ => return None,
        }
    }
}

fn calculate(operation: u32, a: u32, b: u32) -> Option<u32> {
    match operation {
        libc::BPF_ADD => Some(a.wrapping_add(b)),
        libc::BPF_SUB => Some(a.wrapping_sub(b)),
        libc::BPF_MUL => Some(a.wrapping_mul(b)),
        libc::BPF_DIV => a.checked_div(b),
        libc::BPF_AND => Some(a & b),
        libc::BPF_OR => Some(a | b),
        libc::BPF_XOR => Some(a ^ b),
        libc::BPF_LSH => a.checked_shl(b),
        libc::BPF_RSH => a.checked_shr(b),
        libc::BPF_NEG => Some(a.wrapping_neg()),
        _ => None,
    }
}

fn compare(operation: u32, a: u32, b: u32) -> Option<bool> {
    match operation {
        libc::BPF_JEQ => Some(a == b),
        libc::BPF_JGT => Some(a > b),
        libc::BPF_JGE => Some(a >= b),
        libc::BPF_JSET => Some(a & b != 0),
        _ => None,
    }
}

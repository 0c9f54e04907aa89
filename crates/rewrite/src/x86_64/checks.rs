//! Which system calls the guard looks at, and what it looks for.

use super::resident::layout;

/// What the guard does before a system call. Most end in nothing; the rest stop for the recorder, which decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Check {
    /// Notes when the call begins, so that its timeout can be kept if it has to start again. It never stops.
    Stamp = 1,
    Always,
    /// The first two arguments name memory that counting depends on.
    Memory,
    FixedMapping,
    Remapping,
    UntracedClone,
    /// An existing file is opened for writing, which may be the process's own memory.
    Open,
    OpenAt,
    Prctl,
    ArchPrctl,
    ForcedAction,
    Kill,
    SetLimit,
    ProcessLimit,
}

/// By their numbers on x86-64.
const CHECKED: &[(Check, &[u16])] = &[
    // read, write, readv, writev, sendfile, connect, accept, sendto, recvfrom, sendmsg, recvmsg, rt_sigtimedwait,
    // io_getevents, semtimedop, epoll_wait, splice, epoll_pwait, accept4, recvmmsg, sendmmsg, preadv2, pwritev2,
    // io_pgetevents, io_uring_enter, epoll_pwait2
    (Check::Stamp, &[0, 1, 19, 20, 40, 42, 43, 44, 45, 46, 47, 128, 208, 220, 232, 275, 281, 288, 299, 307]),
    (Check::Stamp, &[327, 328, 333, 426, 441]),
    // execve, ptrace, mlockall, seccomp, execveat, clone3
    (Check::Always, &[59, 101, 151, 317, 322, CLONE3]),
    // mprotect, munmap, madvise, pkey_mprotect
    (Check::Memory, &[10, 11, 28, 329]),
    (Check::FixedMapping, &[9]),
    (Check::Remapping, &[25]),
    (Check::UntracedClone, &[56]),
    (Check::Open, &[2]),
    (Check::OpenAt, &[257]),
    (Check::Prctl, &[157]),
    (Check::ArchPrctl, &[158]),
    (Check::ForcedAction, &[13]),
    (Check::Kill, &[62]),
    (Check::SetLimit, &[160]),
    (Check::ProcessLimit, &[302]),
];
const CLONE3: u16 = 435;
/// `brk` and `fork`, which the recorder has checked only in some processes.
const CHECKED_ON_DEMAND: [u16; 2] = [12, 57];

impl Check {
    /// The commonest first.
    pub(super) const ALL: [Self; 14] = [
        Self::Stamp,
        Self::OpenAt,
        Self::FixedMapping,
        Self::Memory,
        Self::Always,
        Self::Remapping,
        Self::UntracedClone,
        Self::Open,
        Self::Prctl,
        Self::ArchPrctl,
        Self::ForcedAction,
        Self::Kill,
        Self::SetLimit,
        Self::ProcessLimit,
    ];

    pub const PR_SET_DUMPABLE: i32 = 4;
    pub const PR_SET_SECCOMP: i32 = 22;
    pub const PR_SET_TSC: i32 = 26;
    pub const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    pub(super) const PRCTL_OPTIONS: [i32; 4] =
        [Self::PR_SET_DUMPABLE, Self::PR_SET_SECCOMP, Self::PR_SET_TSC, Self::PR_SET_SYSCALL_USER_DISPATCH];

    pub const ARCH_SET_GS: i32 = 0x1001;
    pub const ARCH_SET_FS: i32 = 0x1002;
    pub const ARCH_GET_GS: i32 = 0x1004;
    pub const ARCH_SHSTK_ENABLE: i32 = 0x5001;
    pub(super) const ARCH_PRCTL_OPTIONS: [i32; 3] = [Self::ARCH_SET_GS, Self::ARCH_GET_GS, Self::ARCH_SHSTK_ENABLE];

    /// SIGILL, SIGTRAP and SIGSEGV, which a trap, a step and a closed copy raise.
    pub const FORCED_SIGNALS: [i32; 3] = [4, 5, 11];
    pub(super) const SIGKILL: i32 = 9;
    pub(super) const RLIMIT_AS: i32 = 9;

    /// What a process starts with at [`layout::CHECKS`].
    pub fn table() -> Vec<u8> {
        let mut table = vec![0; layout::SYSTEM_CALLS as usize];
        for &(check, numbers) in CHECKED {
            for &number in numbers {
                table[usize::from(number)] = check as u8;
            }
        }
        table
    }

    /// Whether a `syscall` instruction needs a guard. `number` is `None` where it is not a constant.
    pub(crate) fn concerns(number: Option<u64>) -> bool {
        let Some(number) = number else { return true };
        let mut checked = CHECKED.iter().flat_map(|&(_, numbers)| numbers).chain(&CHECKED_ON_DEMAND);
        // The C library's own `clone3` starts only threads and spawns programs, and its flags are not in a register.
        number != CLONE3.into() && checked.any(|&checked| u64::from(checked) == number)
    }
}

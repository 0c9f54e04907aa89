//! One traced thread. It can be killed at any moment, so every operation may fail.

use crate::process::ProcStatus;
use libc::{c_int, c_uint, c_void};
use std::io;
use std::mem::MaybeUninit;
use tallyprof_binary::ProcessAddress;

pub type Registers = libc::user_regs_struct;
pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tracee(pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// With the status that a shell would show.
    Ended(i32),
    Signal(c_int),
    SystemCall,
    /// Stopped on the tracer's request, or new.
    Interrupted,
    /// Stopped by job control, with this signal.
    GroupStop(c_int),
    /// Another `PTRACE_EVENT_*`.
    Event(c_int),
    /// Its stop has been dealt with, and it waits for the other threads. It is to get this signal, unless that is 0.
    Held(c_int),
}

impl Status {
    fn parse(status: c_int) -> Self {
        if libc::WIFEXITED(status) {
            return Self::Ended(libc::WEXITSTATUS(status));
        }
        if libc::WIFSIGNALED(status) {
            return Self::Ended(128 + libc::WTERMSIG(status));
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Self::SystemCall,
            (0, signal) => Self::Signal(signal),
            (EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (EVENT_STOP, signal) => Self::GroupStop(signal),
            (event, _) => Self::Event(event),
        }
    }
}

const EVENT_STOP: c_int = 128;

/// Where a thread with these registers goes on.
pub fn next_instruction(registers: &Registers) -> ProcessAddress {
    ProcessAddress(registers.rip)
}

/// Why something could not be done to a thread.
#[derive(Debug)]
pub enum Setback {
    /// It was killed meanwhile, and will say so itself.
    Died,
    Failed(io::Error),
}

/// The error that the kernel gives for a thread that has been killed.
pub fn gone() -> io::Error {
    io::Error::from_raw_os_error(libc::ESRCH)
}

#[derive(Clone, Copy, Debug)]
pub struct SystemCall {
    /// Negative for a thread that is in none.
    pub number: i64,
    pub arguments: [u64; 6],
}

impl SystemCall {
    pub fn of(&Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. }: &Registers) -> Self {
        Self { number: orig_rax as i64, arguments: [rdi, rsi, rdx, r10, r8, r9] }
    }

    /// Registers with which a `syscall` instruction makes this call.
    pub fn loaded_into(self, registers: &Registers) -> Registers {
        let [rdi, rsi, rdx, r10, r8, r9] = self.arguments;
        Registers { rax: self.number as u64, orig_rax: u64::MAX, rdi, rsi, rdx, r10, r8, r9, ..*registers }
    }
}

/// What the kernel knows of a stopped thread's last system call.
pub struct SystemCallStop {
    pub is_entry: bool,
    /// It has x86-64's numbers and registers.
    pub is_native: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Resume {
    Continue = 7,
    Step = 9,
    Detach = 17,
    UntilSystemCall = 24,
    /// Stays in its group stop, but reports when that ends.
    Listen = 0x4208,
}

/// The next change of any child or tracee. Fails when there are none left.
pub fn poll() -> io::Result<Option<(Tracee, Status)>> {
    wait_for(-1, libc::WNOHANG)
}

fn wait_for(id: i32, flags: c_int) -> io::Result<Option<(Tracee, Status)>> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call.
        match unsafe { libc::waitpid(id, &mut status, libc::__WALL | flags) } {
            0 => return Ok(None),
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            tid => return Ok(Some((Tracee(tid), Status::parse(status)))),
        }
    }
}

pub fn kill(pid: i32, signal: c_int) {
    // SAFETY: takes no pointer. A process that has gone needs no signal.
    unsafe { libc::kill(pid, signal) };
}

impl Tracee {
    /// # Safety
    /// Where the request takes a pointer, `data` must point to a value of the type that it reads or writes.
    unsafe fn request(self, request: c_uint, address: usize, data: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller vouches for `data`; no request made here takes a pointer as its address.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, self.0, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    fn command(self, request: c_uint, value: c_int) -> io::Result<()> {
        // SAFETY: the callers' requests take a number as their data.
        unsafe { self.request(request, 0, std::ptr::without_provenance_mut(value as usize)) }
    }

    fn get<T: Plain>(self, request: c_uint, address: usize) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: each caller names the type that its request writes, and any bytes are a valid `Plain`.
        unsafe { self.request(request, address, value.as_mut_ptr().cast()).map(|()| value.assume_init()) }
    }

    fn set<T: Plain>(self, request: c_uint, address: usize, value: &T) -> io::Result<()> {
        // SAFETY: each caller names the type that its request reads, and the kernel does not write to it.
        unsafe { self.request(request, address, std::ptr::from_ref(value).cast_mut().cast()) }
    }

    /// Starts to trace it and all that it starts, without stopping it. With `dies_with_us`, it is killed if we end.
    pub fn seize(self, dies_with_us: bool) -> io::Result<()> {
        self.command(libc::PTRACE_SEIZE as _, OPTIONS | if dies_with_us { libc::PTRACE_O_EXITKILL } else { 0 })
    }

    pub fn outlive_us(self) -> io::Result<()> {
        self.command(libc::PTRACE_SETOPTIONS as _, OPTIONS)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT as _, 0)
    }

    /// `signal` is delivered, unless it is 0.
    pub fn resume(self, how: Resume, signal: c_int) -> io::Result<()> {
        self.command(how as c_uint, signal)
    }

    pub fn wait(self) -> io::Result<Status> {
        wait_for(self.0, 0)?.map(|(_, status)| status).ok_or_else(gone)
    }

    pub fn registers(self) -> io::Result<Registers> {
        self.get(libc::PTRACE_GETREGS as _, 0)
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        self.set(libc::PTRACE_SETREGS as _, 0, registers)
    }

    /// Has it go on at `address`, with the other `registers`.
    pub fn jump(self, registers: &Registers, address: ProcessAddress) -> io::Result<()> {
        self.set_registers(&Registers { rip: address.0, ..*registers })
    }

    pub fn set_gs_base(self, gs_base: u64) -> io::Result<()> {
        self.set_registers(&Registers { gs_base, ..self.registers()? })
    }

    pub fn system_call_stop(self) -> io::Result<SystemCallStop> {
        const GET_SYSCALL_INFO: c_uint = 0x420e;
        const ENTRY: u8 = 1;
        const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;
        let head: u64 = self.get(GET_SYSCALL_INFO, size_of::<u64>())?;
        Ok(SystemCallStop { is_entry: head as u8 == ENTRY, is_native: head >> 32 == AUDIT_ARCH_X86_64 })
    }

    /// The `PTRACE_EVENT_*` at which it is stopped, if that is not a mere interrupt.
    pub fn event(self) -> Option<c_int> {
        let info = self.signal_info().ok().filter(|info| info.signal == libc::SIGTRAP && info.code > 0)?;
        Some(info.code >> 8).filter(|&event| event != 0 && event != EVENT_STOP)
    }

    /// For an error met while the thread was stopped. A dying one's memory and files give all kinds of them.
    pub fn setback(self, error: io::Error) -> Setback {
        let has_died = error.raw_os_error() == Some(libc::ESRCH)
            || self.registers().is_err()
            || self.event() == Some(libc::PTRACE_EVENT_EXIT);
        if has_died { Setback::Died } else { Setback::Failed(error) }
    }

    /// If the signal at which it is stopped names the instruction at `from`, makes it name `to`.
    pub fn move_fault(self, from: ProcessAddress, to: ProcessAddress) -> io::Result<()> {
        let info = self.signal_info()?;
        let is_named = info.is_fault() && info.subject == from.0;
        if is_named { self.set_signal_info(&SignalInfo { subject: to.0, ..info }) } else { Ok(()) }
    }

    pub fn signal_info(self) -> io::Result<SignalInfo> {
        self.get(libc::PTRACE_GETSIGINFO as _, 0)
    }

    pub fn set_signal_info(self, info: &SignalInfo) -> io::Result<()> {
        self.set(libc::PTRACE_SETSIGINFO as _, 0, info)
    }

    pub fn signal_mask(self) -> io::Result<u64> {
        self.get(GET_SIGNAL_MASK, size_of::<u64>())
    }

    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        self.set(GET_SIGNAL_MASK + 1, size_of::<u64>(), &mask)
    }

    /// The id of the new thread, or the one that a thread had before `exec`.
    pub fn event_tracee(self) -> io::Result<Self> {
        self.get::<u64>(libc::PTRACE_GETEVENTMSG as _, 0).map(|id| Self(id as i32))
    }

    pub fn send(self, signal: c_int) {
        // SAFETY: takes no pointer. The id cannot have been reused, since only we can reap the thread.
        unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) };
    }

    pub fn status(self) -> ProcStatus {
        ProcStatus::of(self.0)
    }

    pub fn has_handler(self, signal: c_int) -> bool {
        self.status().signals("SigCgt") & signal_bit(signal) != 0
    }

    /// Whether the signal would end a system call of its without us: by a handler, or by stopping it.
    pub fn notices(self, signal: c_int) -> bool {
        const STOPPING: u64 = signal_bit(libc::SIGSTOP)
            | signal_bit(libc::SIGTSTP)
            | signal_bit(libc::SIGTTIN)
            | signal_bit(libc::SIGTTOU);
        let status = self.status();
        (status.signals("SigCgt") | (STOPPING & !status.signals("SigIgn"))) & signal_bit(signal) != 0
    }

    /// The programs of its seccomp filters. The kernel shows them only to a tracer with CAP_SYS_ADMIN and no filter.
    pub fn seccomp_filters(self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        const GET_FILTER: c_uint = 0x420c;
        let mut filters = Vec::new();
        loop {
            let mut program = vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
            // SAFETY: no filter is longer than that.
            match unsafe { self.request(GET_FILTER, filters.len(), program.as_mut_ptr().cast()) } {
                Ok(()) => filters.push(program),
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(filters),
                Err(error) => return Err(error),
            }
        }
    }
}

const OPTIONS: c_int = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEVFORKDONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACESYSGOOD;
const GET_SIGNAL_MASK: c_uint = 0x420a;

pub const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `siginfo_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: c_int,
    pub errno: c_int,
    pub code: c_int,
    /// The address of a fault, or the sender's process id in the low half.
    pub subject: u64,
    rest: [u64; 13],
}

impl SignalInfo {
    /// An instruction of the thread raised it, so it cannot wait.
    pub fn is_fault(&self) -> bool {
        self.code > 0 && signal_bit(self.signal) & FAULTS != 0
    }

    pub fn sender(&self) -> i32 {
        self.subject as i32
    }
}

pub const FAULTS: u64 = signal_bit(libc::SIGSEGV)
    | signal_bit(libc::SIGBUS)
    | signal_bit(libc::SIGILL)
    | signal_bit(libc::SIGFPE)
    | signal_bit(libc::SIGTRAP)
    | signal_bit(libc::SIGSYS);

/// Types that are only integers.
trait Plain {}
impl Plain for u64 {}
impl Plain for Registers {}
impl Plain for SignalInfo {}

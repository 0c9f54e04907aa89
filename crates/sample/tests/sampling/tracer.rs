//! The least tracer that can drive a `Sampling`: it follows threads, but not forks.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tallyprof_profile::{Clock, Sampler};
use tallyprof_sample::{ImageId, Options, Registers, Samples, Sampling};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Perf,
    /// Where the kernel is set up as most are, its time is hidden from this one.
    PerfAsUser,
    Ptrace,
    Untraced,
}

fn ptrace(request: u32, tid: i32, data: usize) {
    // SAFETY: the only request that writes, PTRACE_GETREGS, is given the address of a `user_regs_struct`.
    unsafe { libc::ptrace(request, tid, 0usize, data) };
}

fn wait(flags: i32) -> (i32, i32) {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    (unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL | libc::__WNOTHREAD) }, status)
}

fn registers(tid: i32) -> Registers {
    // SAFETY: the struct is all integers.
    let mut r: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    ptrace(libc::PTRACE_GETREGS, tid, &raw mut r as usize);
    let general =
        [r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    Registers { ip: r.rip, sp: r.rsp, fp: r.rbp, in_system_call: r.orig_rax as i64 >= 0, general }
}

/// Runs the command, which must succeed.
pub fn sample(way: Way, clock: Clock, command: Command) -> Samples {
    // The user is changed for one thread only, so as not to disturb the other tests.
    std::thread::spawn(move || {
        const NOBODY: u32 = 65534;
        if way == Way::PerfAsUser {
            // SAFETY: the calls take no pointer. They fail, harmlessly, for an ordinary user.
            unsafe {
                libc::syscall(libc::SYS_setresgid, NOBODY, NOBODY, NOBODY);
                libc::syscall(libc::SYS_setresuid, NOBODY, NOBODY, NOBODY);
            }
        }
        trace(way, clock, command)
    })
    .join()
    .unwrap()
}

/// Starts the command, and leaves it stopped after its exec and seized.
fn start(mut command: Command) -> i32 {
    let ask_to_be_traced = || {
        ptrace(libc::PTRACE_TRACEME, 0, 0);
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    let pid = unsafe { command.pre_exec(ask_to_be_traced) }.spawn().map(|child| child.id() as i32).unwrap();
    wait(0);
    // Only a thread that was seized can be interrupted.
    ptrace(libc::PTRACE_DETACH, pid, libc::SIGSTOP as usize);
    wait(libc::WUNTRACED);
    pid
}

fn trace(way: Way, clock: Clock, command: Command) -> Samples {
    let (pid, traced, image) = (start(command), way != Way::Untraced, ImageId(0));
    if traced {
        let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_EXITKILL;
        ptrace(libc::PTRACE_SEIZE, pid, options as usize);
    }
    let sampler = Some(if way == Way::Ptrace { Sampler::Ptrace } else { Sampler::Perf });
    let mut sampling =
        Sampling::start(Options { frequency: 997.0, clock, sampler, traced }, Arc::default(), pid).unwrap();
    sampling.image_started(image, pid, None);
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(pid, libc::SIGCONT) };
    let mut known = Vec::new();
    loop {
        let (tid, status) = wait(if traced { libc::WNOHANG } else { 0 });
        if tid == 0 {
            // No signal can wake one test thread among several, so this polls.
            let until_tick = sampling.next_tick().unwrap().saturating_duration_since(Instant::now());
            std::thread::sleep(until_tick.min(Duration::from_micros(300)));
            if sampling.next_tick().unwrap() <= Instant::now() {
                sampling.tick().into_iter().for_each(|tid| ptrace(libc::PTRACE_INTERRUPT, tid, 0));
            }
        } else if libc::WIFSTOPPED(status) {
            if !known.contains(&tid) {
                known.push(tid);
                sampling.thread_started(image, tid);
            }
            match status >> 16 {
                libc::PTRACE_EVENT_STOP => sampling.sample_stopped(tid, &registers(tid)),
                libc::PTRACE_EVENT_EXIT => sampling.thread_ending(tid),
                _ => {}
            }
            ptrace(libc::PTRACE_CONT, tid, if status >> 16 == 0 { libc::WSTOPSIG(status) as usize } else { 0 });
        } else if tid == pid || tid < 0 {
            assert_eq!((tid, status), (pid, 0), "the program failed");
            return sampling.finish();
        }
    }
}

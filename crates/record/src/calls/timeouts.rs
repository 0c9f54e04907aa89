//! The calls whose timeout starts again when they do.
//!
//! The kernel itself keeps that of `select`, and by `restart_syscall` those of `poll`, `nanosleep` and `futex`. Absolute
//! ones need no keeping.

use super::descriptor::Descriptor;
use crate::memory::Memory;
use crate::tracee::{SystemCall, Tracee};
use std::time::{Duration, Instant};

pub const SYS_IO_PGETEVENTS: i64 = 333;

#[derive(Clone, Copy)]
pub struct Timeout {
    pub length: Duration,
    /// What the call returns when it times out with nothing done.
    pub result: i64,
}

/// `result` is what the call has just returned.
pub fn timeout_of(tracee: Tracee, memory: &Memory, call: SystemCall, result: i64) -> Option<Timeout> {
    const ERESTARTSYS: i64 = -512;
    const ENTER_EXT_ARG: u64 = 8;
    let [first, second, third, fourth, fifth, _] = call.arguments;
    let time_at = |address: u64| {
        let [seconds, nanoseconds] = memory.words(address).ok().filter(|_| address != 0)?;
        Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
    };
    // A socket with no timeout has the kernel restart the call.
    let of_socket =
        |number, option| Descriptor::of(tracee, number).socket_timeout(option).filter(|_| result != ERESTARTSYS);
    let (length, error) = match call.number {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (Duration::from_millis((fourth as i32).try_into().ok()?), 0),
        libc::SYS_poll => (Duration::from_millis((third as i32).try_into().ok()?), 0),
        libc::SYS_nanosleep => (time_at(first)?, 0),
        libc::SYS_clock_nanosleep if second as i32 & libc::TIMER_ABSTIME == 0 => (time_at(third)?, 0),
        libc::SYS_futex if second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT => {
            (time_at(fourth)?, libc::ETIMEDOUT)
        }
        libc::SYS_epoll_pwait2 => (time_at(fourth)?, 0),
        libc::SYS_rt_sigtimedwait => (time_at(third)?, libc::EAGAIN),
        libc::SYS_semtimedop => (time_at(fourth)?, libc::EAGAIN),
        libc::SYS_io_getevents | SYS_IO_PGETEVENTS => (time_at(fifth)?, 0),
        // The later flags make the time absolute, or put it out of our reach.
        libc::SYS_io_uring_enter if fourth & (ENTER_EXT_ARG | 32 | 64) == ENTER_EXT_ARG => {
            (time_at(memory.word(fifth.wrapping_add(16)).ok()?)?, libc::ETIME)
        }
        libc::SYS_read | libc::SYS_readv | libc::SYS_preadv2 => match Descriptor::of(tracee, first).terminal_wait() {
            Some((0, length)) => (length, 0),
            _ => (of_socket(first, libc::SO_RCVTIMEO)?, libc::EAGAIN),
        },
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_recvmmsg | libc::SYS_accept | libc::SYS_accept4 => {
            (of_socket(first, libc::SO_RCVTIMEO)?, libc::EAGAIN)
        }
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_pwritev2
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg
        | libc::SYS_sendfile => (of_socket(first, libc::SO_SNDTIMEO)?, libc::EAGAIN),
        libc::SYS_splice => {
            (of_socket(first, libc::SO_RCVTIMEO).or_else(|| of_socket(third, libc::SO_SNDTIMEO))?, libc::EAGAIN)
        }
        libc::SYS_connect => {
            let [domain, _] = Descriptor::of(tracee, first).socket_option(libc::SO_DOMAIN)?;
            let error = if domain == libc::AF_UNIX.into() { libc::EAGAIN } else { libc::EINPROGRESS };
            (of_socket(first, libc::SO_SNDTIMEO)?, error)
        }
        _ => return None,
    };
    Some(Timeout { length, result: -i64::from(error) })
}

/// Turns readings of the time-stamp counter into time.
pub struct Ticks {
    start: (u64, Instant),
}

impl Ticks {
    pub fn start() -> Self {
        Self { start: Self::both() }
    }

    /// Of a few tries, the one in which the two clocks were read closest together.
    fn both() -> (u64, Instant) {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
        let mut tries = [(); 3].map(|()| (ticks(), Instant::now(), ticks()));
        tries.sort_by_key(|&(before, _, after)| after.wrapping_sub(before));
        (tries[0].0, tries[0].1)
    }

    /// For a reading since the start.
    pub fn instant_of(&self, ticks: u64) -> Instant {
        let (now_ticks, now) = Self::both();
        let share = now_ticks.saturating_sub(ticks) as f64 / now_ticks.saturating_sub(self.start.0).max(1) as f64;
        now - (now - self.start.1).mul_f64(share.min(1.0))
    }
}

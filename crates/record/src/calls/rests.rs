//! The calls that do a part of their work when woken, and would have done it all if left in peace.

use super::descriptor::{Descriptor, Kind};
use super::timeouts::SYS_IO_PGETEVENTS;
use crate::memory::Memory;
use crate::tracee::{SystemCall, Tracee};
use std::io;

const LARGEST_TRANSFER: u64 = 0x7fff_f000;
/// Sizes of `iovec`, `mmsghdr` and `io_event`, and where the second keeps the length that was moved.
const BUFFER: u64 = 16;
const MESSAGE: u64 = 64;
const EVENT: u64 = 32;
const MESSAGE_LENGTH: u64 = 56;

/// A call that does the rest, or the rest of one buffer among several.
pub struct Rest {
    pub call: SystemCall,
    pub credit: Credit,
}

/// Where the result of a rest goes.
#[derive(Clone, Copy)]
pub enum Credit {
    Result,
    /// To the four bytes at this address.
    Memory(u64),
    /// The rest only waits.
    Nowhere,
}

impl Credit {
    /// Returns whether there may be more to do.
    pub fn add(self, done: i64, result: &mut u64, memory: &Memory) -> io::Result<bool> {
        match self {
            _ if done <= 0 => return Ok(false),
            Self::Nowhere => return Ok(false),
            Self::Result => *result += done as u64,
            Self::Memory(at) => memory.write(at, &(memory.word(at)? as u32).wrapping_add(done as u32).to_le_bytes())?,
        }
        Ok(true)
    }
}

/// A quick test, which reads nothing.
pub fn may_end_short(call: SystemCall, result: i64) -> bool {
    let [_, second, third, fourth, fifth, _] = call.arguments;
    let is_below = |wanted: u64| result > 0 && (result as u64) < wanted.min(LARGEST_TRANSFER);
    match call.number {
        libc::SYS_getrandom | libc::SYS_io_getevents | SYS_IO_PGETEVENTS => is_below(second),
        libc::SYS_read
        | libc::SYS_pread64
        | libc::SYS_write
        | libc::SYS_pwrite64
        | libc::SYS_sendto
        | libc::SYS_recvfrom
        | libc::SYS_getdents64
        | libc::SYS_recvmmsg => is_below(third),
        libc::SYS_sendfile => is_below(fourth),
        libc::SYS_splice | libc::SYS_copy_file_range => is_below(fifth),
        libc::SYS_readv
        | libc::SYS_preadv
        | libc::SYS_preadv2
        | libc::SYS_writev
        | libc::SYS_pwritev
        | libc::SYS_pwritev2
        | libc::SYS_sendmsg
        | libc::SYS_recvmsg
        | libc::SYS_sendmmsg => is_below(u64::MAX),
        // It submitted all that it was given, and was to wait for some of it.
        libc::SYS_io_uring_enter => result == (second as u32).into() && third as u32 != 0 && fourth & 1 != 0,
        _ => false,
    }
}

pub fn rest_of(tracee: Tracee, memory: &Memory, call: SystemCall, result: i64) -> Option<Rest> {
    let done = may_end_short(call, result).then_some(result as u64)?;
    let [first, second, third, fourth, fifth, sixth] = call.arguments;
    let kind = |number| Descriptor::of(tracee, number).kind;
    let has = |flags: u64, flag: libc::c_int| flags & flag as u64 != 0;
    let after = |buffer: u64| buffer.wrapping_add(done);
    let rest = |number, arguments| Some(Rest { call: SystemCall { number, arguments }, credit: Credit::Result });
    let transfer = |number, (buffer, length), flags| rest(number, [first, buffer, length, flags, 0, 0]);
    // A write to a file ends short only for good reason, and another device may take each write for a command.
    let takes_all = || matches!(kind(first), Kind::Pipe | Kind::Socket | Kind::Terminal | Kind::Endless);
    let plain = (after(second), third.wrapping_sub(done));
    let in_list = || rest_of_list(memory, second, third, done);
    match call.number {
        libc::SYS_getrandom => rest(call.number, [after(first), second - done, third, 0, 0, 0]),
        libc::SYS_getdents64 => transfer(call.number, plain, 0),
        libc::SYS_write | libc::SYS_pwrite64 if takes_all() => transfer(libc::SYS_write, plain, 0),
        libc::SYS_pwritev2 if has(sixth, libc::RWF_NOWAIT) => None,
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 if takes_all() => {
            transfer(libc::SYS_write, in_list()?, 0)
        }
        libc::SYS_sendto => transfer(libc::SYS_sendto, plain, fourth & !(libc::MSG_FASTOPEN as u64)),
        // Only a stream is ever sent in part, and its address and control data went with the first byte.
        libc::SYS_sendmsg => transfer(libc::SYS_sendto, rest_of_message(memory, second, done)?, third),
        libc::SYS_sendmmsg => {
            let last = second.wrapping_add((done - 1) * MESSAGE);
            let sent = last.wrapping_add(MESSAGE_LENGTH);
            match rest_of_message(memory, last, (memory.word(sent).ok()? as u32).into()) {
                Some(left) => {
                    transfer(libc::SYS_sendto, left, fourth).map(|it| Rest { credit: Credit::Memory(sent), ..it })
                }
                None => transfer(call.number, rest_of_messages(second, third, done)?, fourth),
            }
        }
        libc::SYS_recvmmsg if has(fourth, libc::MSG_WAITFORONE | libc::MSG_DONTWAIT) => None,
        libc::SYS_recvmmsg if fifth != 0 && memory.words(fifth).ok()? == [0, 0] => None,
        libc::SYS_recvmmsg => {
            let (messages, count) = rest_of_messages(second, third, done)?;
            rest(call.number, [first, messages, count, fourth, fifth, 0])
        }
        libc::SYS_read | libc::SYS_pread64 => {
            transfer(libc::SYS_read, still_awaited(tracee, first, 0, done, plain)?, 0)
        }
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => {
            transfer(libc::SYS_read, still_awaited(tracee, first, 0, done, in_list()?)?, 0)
        }
        libc::SYS_recvfrom => transfer(libc::SYS_recvfrom, still_awaited(tracee, first, fourth, done, plain)?, fourth),
        libc::SYS_recvmsg => {
            // Control data ends a read for good reason.
            let [.., control_length]: [u64; 6] = memory.words(second).ok()?;
            let left = rest_of_message(memory, second, done).filter(|_| control_length == 0)?;
            transfer(libc::SYS_recvfrom, still_awaited(tracee, first, third, done, left)?, third)
        }
        // The kernel has moved the offsets on. A pipe takes only what fits.
        libc::SYS_sendfile if kind(first) != Kind::Pipe && matches!(kind(second), Kind::File | Kind::Endless) => {
            rest(call.number, [first, second, third, fourth.min(LARGEST_TRANSFER) - done, 0, 0])
        }
        libc::SYS_copy_file_range => {
            rest(call.number, [first, second, third, fourth, fifth.min(LARGEST_TRANSFER) - done, sixth])
        }
        // It moves what the pipe holds, or has room for, and does not wait for more.
        libc::SYS_splice if matches!(kind(first), Kind::Pipe | Kind::File | Kind::Endless) => {
            rest(call.number, [first, second, third, fourth, fifth - done, sixth | u64::from(libc::SPLICE_F_NONBLOCK)])
        }
        libc::SYS_io_getevents | SYS_IO_PGETEVENTS => {
            rest(call.number, [first, second - done, third - done, fourth.wrapping_add(done * EVENT), fifth, sixth])
        }
        libc::SYS_io_uring_enter => {
            rest(call.number, [first, 0, third, fourth, fifth, sixth]).map(|it| Rest { credit: Credit::Nowhere, ..it })
        }
        _ => None,
    }
}

/// The part of a buffer's rest that a read, having got `done` bytes, would have waited for.
fn still_awaited(
    tracee: Tracee,
    number: u64,
    flags: u64,
    done: u64,
    (buffer, length): (u64, u64),
) -> Option<(u64, u64)> {
    let descriptor = Descriptor::of(tracee, number);
    let is_stream = || descriptor.socket_option(libc::SO_TYPE).is_none_or(|[kind, _]| kind == libc::SOCK_STREAM.into());
    let least = match descriptor.kind {
        _ if flags & (libc::MSG_PEEK | libc::MSG_DONTWAIT | libc::MSG_ERRQUEUE | libc::MSG_OOB) as u64 != 0 => 0,
        Kind::Endless => u64::MAX,
        Kind::Socket if flags & libc::MSG_WAITALL as u64 != 0 => u64::MAX,
        Kind::Socket => descriptor.socket_option(libc::SO_RCVLOWAT)?[0] as u64,
        Kind::Terminal => descriptor.terminal_wait().filter(|(_, timer)| timer.is_zero())?.0.into(),
        _ => 0,
    };
    (done < least && is_stream()).then(|| (buffer, length.min(least - done)))
}

fn rest_of_messages(messages: u64, count: u64, done: u64) -> Option<(u64, u64)> {
    let count = u64::from(count as u32).min(libc::UIO_MAXIOV as u64);
    (done < count).then(|| (messages.wrapping_add(done * MESSAGE), count - done))
}

fn rest_of_message(memory: &Memory, header: u64, done: u64) -> Option<(u64, u64)> {
    let [_name, _name_length, list, count] = memory.words(header).ok()?;
    rest_of_list(memory, list, count, done)
}

/// What is left of the first unfinished buffer in a list.
fn rest_of_list(memory: &Memory, list: u64, count: u64, mut done: u64) -> Option<(u64, u64)> {
    for index in 0..count.min(libc::UIO_MAXIOV as u64) {
        let [buffer, length] = memory.words(list.wrapping_add(BUFFER * index)).ok()?;
        if done < length {
            return Some((buffer.wrapping_add(done), length - done));
        }
        done -= length;
    }
    None
}

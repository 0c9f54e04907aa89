//! The records that the kernel writes to a ring.

use crate::arch;
use crate::maps::Mapping;
use crate::unwind::{RegisterSet, StackCopy};
use perf_event_open_sys::bindings as abi;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub const HEADER: usize = 8;

pub enum Record<'a> {
    Sample(Sampled<'a>),
    Mapped {
        pid: i32,
        code: Mapping,
    },
    Named {
        pid: i32,
        tid: i32,
        name: &'a [u8],
        by_exec: bool,
    },
    Forked {
        pid: i32,
        tid: i32,
        parent_pid: i32,
        parent_tid: i32,
    },
    Exited {
        tid: i32,
    },
    Lost {
        count: u64,
    },
    /// The kernel has stopped sampling for a while, or has begun again.
    Throttled,
}

pub struct Sampled<'a> {
    pub tid: i32,
    /// In nanoseconds, on the kernel's monotonic clock.
    pub time: u64,
    pub in_kernel: bool,
    /// Innermost first, after a marker.
    call_chain: &'a [[u8; 8]],
    pub registers: RegisterSet,
    pub stack: StackCopy<'a>,
}

impl<'a> Sampled<'a> {
    /// The kernel's frames, outermost first: a byte of each call, and then the sampled instruction.
    pub fn kernel_frames(&self) -> impl Iterator<Item = u64> + use<'a> {
        let words = self.call_chain.iter().map(|&word| u64::from_ne_bytes(word)).enumerate().rev();
        words.filter(|&(_, word)| word < abi::PERF_CONTEXT_MAX).map(|(at, word)| word.wrapping_sub((at > 1).into()))
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn id(&mut self) -> Option<i32> {
        self.take().map(i32::from_ne_bytes)
    }

    fn word(&mut self) -> Option<u64> {
        self.take().map(u64::from_ne_bytes)
    }

    fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|&byte| byte == 0).next()
    }
}

/// A record's length, and where in it its time is.
pub fn layout(header: u64) -> (usize, usize) {
    let [a, b, c, d, _, _, e, f] = header.to_ne_bytes();
    let length = usize::from(u16::from_ne_bytes([e, f]));
    let is_sample = u32::from_ne_bytes([a, b, c, d]) == abi::PERF_RECORD_SAMPLE;
    (length, if is_sample { HEADER + 8 } else { length.saturating_sub(8) })
}

/// `None` for a record that is of no use here.
pub fn parse(bytes: &[u8]) -> Option<Record<'_>> {
    let mut fields = Fields(bytes);
    let kind = u32::from_ne_bytes(fields.take()?);
    let misc = u32::from(u16::from_ne_bytes(fields.take()?));
    fields.take::<2>()?;
    Some(match kind {
        abi::PERF_RECORD_SAMPLE => {
            let (_pid, tid, time) = (fields.id()?, fields.id()?, fields.word()?);
            let chain_bytes = usize::try_from(fields.word()?).ok()?.checked_mul(8)?;
            let (call_chain, _) = fields.0.split_off(..chain_bytes)?.as_chunks();
            // Threads that the kernel runs for a process have no user registers.
            (fields.word()? != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE)).then_some(())?;
            let mut registers = RegisterSet::default();
            for register in arch::PERF_REGISTER_ORDER {
                registers.set(register, Some(fields.word()?));
            }
            let reserved = usize::try_from(fields.word()?).ok()?;
            let (bytes, rest) = fields.0.split_at_checked(reserved)?;
            let copied = if reserved == 0 { 0 } else { usize::try_from(Fields(rest).word()?).ok()? };
            let stack = StackCopy { start: registers.sp(), bytes: bytes.get(..copied)? };
            let in_kernel = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK != abi::PERF_RECORD_MISC_USER;
            Record::Sample(Sampled { tid, time, in_kernel, call_chain, registers, stack })
        }
        abi::PERF_RECORD_MMAP2 => {
            let (pid, _tid) = (fields.id()?, fields.id()?);
            let (start, length, offset) = (fields.word()?, fields.word()?, fields.word()?);
            let (_device, inode, _generation, _flags) =
                (fields.word()?, fields.word()?, fields.word()?, fields.word()?);
            let (range, path) = (start..start.checked_add(length)?, OsStr::from_bytes(fields.text()?).into());
            let code = Mapping { range, offset, inode, path, executable: true, ..Mapping::default() };
            Record::Mapped { pid, code }
        }
        abi::PERF_RECORD_COMM => {
            let (pid, tid) = (fields.id()?, fields.id()?);
            Record::Named { pid, tid, name: fields.text()?, by_exec: misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (fields.id()?, fields.id()?, fields.id()?, fields.id()?);
            if kind == abi::PERF_RECORD_EXIT {
                Record::Exited { tid }
            } else {
                Record::Forked { pid, tid, parent_pid, parent_tid }
            }
        }
        abi::PERF_RECORD_LOST => {
            let (_id, count) = (fields.word()?, fields.word()?);
            Record::Lost { count }
        }
        abi::PERF_RECORD_THROTTLE | abi::PERF_RECORD_UNTHROTTLE => Record::Throttled,
        _ => return None,
    })
}

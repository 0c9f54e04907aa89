//! Perf events: a clock on each processor, which the program's threads and children inherit.
//!
//! So the rings and descriptors do not grow with the number of threads.

mod processors;
mod record;
mod ring;
mod wakeup;

pub use record::{Record, Sampled};
pub use wakeup::Wakeup;

use crate::{arch, procfs};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use ring::Ring;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

/// The most that a sample copies of a stack. The kernel stops at the stack's end, so a shallow one costs less.
pub const STACK_COPY: usize = 32 << 10;
const SMALLEST_STACK_COPY: usize = 8 << 10;
/// Every user may lock this much for each processor, whatever `ulimit -l` says.
const FREE_RING: usize = 512 << 10;
const LARGEST_RING: usize = 2 << 20;
const SMALLEST_RING: usize = 64 << 10;
/// The kernel clears the rings before the program can start, so they shrink as processors grow in number.
const ALL_RINGS: usize = 8 << 20;

pub struct Events {
    rings: Vec<Ring>,
    /// The events of a running process's other threads, which write to the same rings.
    _others: Vec<OwnedFd>,
    joined: Vec<u8>,
    pub wakeup: Arc<Wakeup>,
    pub sees_kernel: bool,
    pub stack_copy: usize,
}

impl Events {
    pub fn open(pid: i32, period: Duration) -> io::Result<Self> {
        let processors = processors::processors(pid);
        let threads = procfs::threads_of(pid);
        let share = (ALL_RINGS / processors.len().max(1)).clamp(FREE_RING, LARGEST_RING);
        let (mut ring_size, mut sees_kernel) = (1 << share.ilog2(), true);
        loop {
            let stack_copy = (ring_size / 32).clamp(SMALLEST_STACK_COPY, STACK_COPY);
            let mut attributes = attributes(period, sees_kernel, stack_copy, ring_size);
            match Self::open_with(&mut attributes, &threads, &processors, ring_size) {
                Err(Refused::Event(error)) if sees_kernel && error.kind() == io::ErrorKind::PermissionDenied => {
                    sees_kernel = false;
                }
                Err(Refused::Ring(_)) if ring_size > SMALLEST_RING.max(ring::page_size()) => ring_size /= 2,
                Err(Refused::Event(error) | Refused::Ring(error)) => return Err(error),
                Ok(events) => return Ok(events),
            }
        }
    }

    fn open_with(
        attributes: &mut perf_event_attr,
        threads: &[i32],
        processors: &BTreeSet<i32>,
        ring_size: usize,
    ) -> Result<Self, Refused> {
        let wakeup = Wakeup::new().map_err(Refused::Event)?;
        let (mut rings, mut others) = (Vec::new(), Vec::new());
        if threads.len() > 1 {
            allow_more_files();
        }
        let mut refusal = io::Error::from_raw_os_error(libc::ESRCH);
        for &processor in processors {
            let mut first: Option<OwnedFd> = None;
            for &tid in threads {
                let event = match open_event(attributes, tid, processor) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    // A processor that was listed is not there.
                    Err(error)
                        if first.is_none() && matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENODEV)) =>
                    {
                        refusal = error;
                        break;
                    }
                    event => event.map_err(Refused::Event)?,
                };
                if let Some(first) = &first {
                    // SAFETY: both descriptors are open events, and the request takes no pointer.
                    if unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), first.as_raw_fd()) } < 0 {
                        return Err(Refused::Event(io::Error::last_os_error()));
                    }
                    wakeup.watch(event.as_fd()).map_err(Refused::Event)?;
                    others.push(event);
                } else {
                    rings.push(Ring::map(event.as_fd(), ring_size).map_err(Refused::Ring)?);
                    wakeup.watch(event.as_fd()).map_err(Refused::Event)?;
                    first = Some(event);
                }
            }
        }
        if rings.is_empty() {
            return Err(Refused::Event(refusal));
        }
        Ok(Self {
            rings,
            _others: others,
            joined: Vec::new(),
            wakeup: Arc::new(wakeup),
            sees_kernel: attributes.exclude_kernel() == 0,
            stack_copy: attributes.sample_stack_user as usize,
        })
    }

    /// Passes on the records written so far, oldest first, so that each sample meets the mappings of its own time.
    pub fn drain(&mut self, mut read: impl FnMut(Record)) {
        let now = clock(libc::CLOCK_MONOTONIC).as_nanos() as u64;
        // In a time namespace the clocks differ, and records seem to come from far in the future.
        let is_due = |&(time, _): &(u64, usize)| time <= now || time - now > 10_000_000_000;
        let next = |ring: &Ring, index| ring.peek().filter(is_due).map(|(time, length)| Reverse((time, index, length)));
        let mut oldest: BinaryHeap<_> =
            self.rings.iter().enumerate().filter_map(|(index, ring)| next(ring, index)).collect();
        while let Some(Reverse((_, index, length))) = oldest.pop() {
            self.rings[index]
                .take(length, &mut self.joined, |bytes| record::parse(bytes).into_iter().for_each(&mut read));
            oldest.extend(next(&self.rings[index], index));
        }
    }
}

enum Refused {
    Event(io::Error),
    Ring(io::Error),
}

fn attributes(period: Duration, sees_kernel: bool, stack_copy: usize, ring_size: usize) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        size: abi::PERF_ATTR_SIZE_VER5,
        config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: (abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_CALLCHAIN
            | abi::PERF_SAMPLE_REGS_USER
            | abi::PERF_SAMPLE_STACK_USER)
            .into(),
        sample_regs_user: arch::PERF_REGISTER_MASK,
        sample_stack_user: stack_copy as u32,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = period.as_nanos() as u64;
    attributes.__bindgen_anon_2.wakeup_watermark = (ring_size / 3) as u32;
    attributes.set_watermark(1);
    attributes.set_inherit(1);
    attributes.set_exclude_kernel((!sees_kernel).into());
    attributes.set_exclude_hv(1);
    attributes.set_exclude_callchain_user(1);
    // Asking for the kernel's frames takes the same right as sampling it.
    attributes.set_exclude_callchain_kernel((!sees_kernel).into());
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes
}

fn open_event(attributes: &mut perf_event_attr, tid: i32, processor: i32) -> io::Result<OwnedFd> {
    // SAFETY: `attributes` is initialised, and at least as large as its `size` says.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(attributes, tid, processor, -1, abi::PERF_FLAG_FD_CLOEXEC.into())
    };
    // SAFETY: a descriptor that was just opened has no other owner.
    if fd < 0 { Err(io::Error::last_os_error()) } else { Ok(unsafe { OwnedFd::from_raw_fd(fd) }) }
}

/// The shortest period that the kernel will not throttle. It judges the rate tick by tick, and throttles on reaching
/// its limit, so only half of that is safe.
pub fn shortest_period() -> Duration {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or_default();
    limit.trim().parse().ok().and_then(|rate| Duration::from_secs(2).checked_div(rate)).unwrap_or_default()
}

/// Opens and closes an idle event on the calling thread.
pub fn touch() {
    let mut attributes = attributes(Duration::from_secs(1), false, SMALLEST_STACK_COPY, FREE_RING);
    attributes.set_disabled(1);
    drop(open_event(&mut attributes, 0, -1));
}

pub fn file_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// A running process takes a descriptor for each thread and processor.
fn allow_more_files() {
    let most = file_limit().rlim_max;
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
}

pub fn clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

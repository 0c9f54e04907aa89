//! Which processors a program may run on.

use std::collections::BTreeSet;

/// Words enough for the 8,192 processors that Linux can have.
type Mask = [u64; 128];

/// The list in `/sys` alone will not do: a container may show a made-up one, or none.
pub fn processors(pid: i32) -> BTreeSet<i32> {
    let mut found = listed_as_online();
    found.extend(affinity(pid));
    // The program may widen its affinity, as far as the kernel lets a thread of ours widen its own.
    let widest = std::thread::Builder::new().spawn(|| {
        let all: Mask = [u64::MAX; _];
        // SAFETY: the kernel reads no more than the size that is given.
        unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), all.as_ptr().cast()) };
        affinity(0)
    });
    found.extend(widest.ok().and_then(|thread| thread.join().ok()).unwrap_or_default());
    found
}

fn affinity(tid: i32) -> Vec<i32> {
    let mut mask: Mask = [0; _];
    // SAFETY: the kernel writes no more than the size that is given.
    unsafe { libc::sched_getaffinity(tid, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
    (0..64 * mask.len()).filter(|bit| mask[bit / 64] >> (bit % 64) & 1 != 0).map(|bit| bit as i32).collect()
}

fn listed_as_online() -> BTreeSet<i32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().map(i32::from).collect()
}

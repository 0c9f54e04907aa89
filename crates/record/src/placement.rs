//! Chooses where in a process a shadow goes, out of the way of the program's heap, stack and own mappings.

use crate::inject::Injector;
use crate::memory::{Mapping, PAGE, mappings};
use std::io;
use std::ops::Range;
use std::path::Path;
use tallyprof_binary::Bias;
use tallyprof_rewrite::{Base, Shadow};

/// The usual `vm.mmap_min_addr`.
const LOWEST: u64 = 1 << 16;
/// No stack is expected to grow by more.
const STACK_ROOM: u64 = 64 << 30;
/// A shadow this far below a library leaves the program's own mappings where they would have been.
const FROM_LIBRARY: u64 = 1 << 30;
/// The kernel starts the heap within this distance of the executable's end.
const HEAP_FROM_EXECUTABLE: u64 = 2 << 30;

/// Finds `size` free bytes at one of the `bases` of a shadow whose module is loaded with this bias, and holds them with
/// a mapping. `ours` are the places that were found before, in order.
pub fn reserve(
    injector: &mut Injector,
    shadow: &Shadow,
    bias: Bias,
    bases: impl Iterator<Item = Base>,
    size: u64,
    ours: &[Range<u64>],
) -> io::Result<u64> {
    let (module, is_executable) = (bias.mapped(&shadow.facts().extent), shadow.binary().is_executable());
    // Nothing lands just below an executable, and near jumps are predicted a little better.
    let wanted = if is_executable { module.start } else { module.start.saturating_sub(FROM_LIBRARY) };
    let meets_ours = |address: u64| {
        ours.get(ours.partition_point(|it| it.end <= address)).is_some_and(|it| it.start < address.saturating_add(size))
    };
    let mut bases: Vec<Base> = bases.filter(|base| base.address >= LOWEST && !meets_ours(base.address)).collect();
    bases.sort_by_key(|base| (base.slow_lanes, base.address > module.start, base.address.abs_diff(wanted)));
    // The map of a process with many libraries is long, and there is seldom anything far below one.
    if let Some(best) = bases.first().filter(|base| !is_executable && base.address < module.start)
        && hold(injector, best.address, size).is_ok()
    {
        return Ok(best.address);
    }

    let mappings = mappings(injector.tracee().0)?;
    let no_room = || io::Error::other("there is no free address range near it for its copy");
    let base = bases.iter().map(|it| it.address).find(|&at| is_free(&mappings, at..at + size)).ok_or_else(no_room)?;
    let has_used_heap = mappings.iter().any(|mapping| mapping.path == Path::new("[heap]"));
    // A running program may have asked where its heap starts.
    if is_executable && base > module.start && !has_used_heap && !shadow.is_for_running() {
        start_heap_after(injector, module.end..module.end + HEAP_FROM_EXECUTABLE, base + size)?;
    }
    hold(injector, base, size).map(|()| base)
}

fn hold(injector: &mut Injector, address: u64, size: u64) -> io::Result<()> {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as u64;
    injector.call(libc::SYS_mmap, &[address, size, libc::PROT_NONE as u64, flags, u64::MAX, 0]).map(drop)
}

fn is_free(mappings: &[Mapping], wanted: Range<u64>) -> bool {
    let above = mappings.get(mappings.partition_point(|mapping| mapping.range.end <= wanted.start));
    let room_for = |above: &Mapping| if above.path == Path::new("[stack]") { STACK_ROOM } else { 0 };
    // Only the kernel's own `[vsyscall]` lies above the addresses that a program can map.
    let is_mappable = wanted.end < 1 << 47;
    is_mappable && above.is_some_and(|above| wanted.end + room_for(above) <= above.range.start)
}

/// Moves the break of a heap that is still empty, if it is among `usual` and before `address`. A program cannot tell that
/// from the kernel's own random choice. Under a limit on its data that forbids the move, it stays.
fn start_heap_after(injector: &mut Injector, usual: Range<u64>, address: u64) -> io::Result<()> {
    let start = injector.call(libc::SYS_brk, &[0])?.next_multiple_of(PAGE);
    // The kernel keeps a page free above the heap, which shrinking it must find too.
    let moved = address + PAGE;
    if usual.contains(&start) && start < moved && injector.call(libc::SYS_brk, &[moved])? == moved {
        injector.call(libc::SYS_munmap, &[start, moved - start])?;
    }
    Ok(())
}

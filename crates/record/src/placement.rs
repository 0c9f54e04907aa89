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

/// A free place for the shadow of a module loaded with this bias.
pub fn choose(injector: &mut Injector, shadow: &Shadow, bias: Bias) -> io::Result<u64> {
    let (layout, mappings) = (shadow.layout(), mappings(injector.tracee().0)?);
    let (module, size) = (bias.mapped(&shadow.facts().extent).start, layout.code + layout.table);
    let is_executable = shadow.binary().is_executable();
    // Nothing lands just below an executable, and near jumps are predicted a little better.
    let wanted = if is_executable { module } else { module.saturating_sub(FROM_LIBRARY) };
    let free = shadow.bases(bias).filter(|base| is_free(&mappings, base.address..base.address + size));
    let rank = |base: &Base| (base.slow_lanes, base.address > module, base.address.abs_diff(wanted));
    let no_room = || io::Error::other("there is no free address range near it for its copy");
    let base = free.min_by_key(rank).ok_or_else(no_room)?.address;
    let has_used_heap = mappings.iter().any(|mapping| mapping.path == Path::new("[heap]"));
    if is_executable && base > module && !has_used_heap {
        let end = bias.mapped(&shadow.facts().extent).end;
        start_heap_after(injector, end..end + HEAP_FROM_EXECUTABLE, base + size)?;
    }
    Ok(base)
}

fn is_free(mappings: &[Mapping], wanted: Range<u64>) -> bool {
    let above = mappings.get(mappings.partition_point(|mapping| mapping.range.end <= wanted.start));
    let room_for = |above: &Mapping| if above.path == Path::new("[stack]") { STACK_ROOM } else { 0 };
    // Only the kernel's own `[vsyscall]` lies above the addresses that a program can map.
    let is_mappable = wanted.start >= LOWEST && wanted.end < 1 << 47;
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

//! Judges a system call at which a guard has stopped, before the call is made.

use super::occasions::Occasion;
use super::{Order, Tracer};
use crate::launch;
use crate::log::log;
use crate::memory::{Memory, PAGE, mapped_size};
use crate::process::{self, ProcStatus, own_pid};
use crate::space::Space;
use crate::tracee::{SystemCall, Tracee};
use libc::c_int;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tallyprof_binary::ProcessAddress;
use tallyprof_rewrite::x86_64::Check;

/// Address space that is left for the growth of a stack, which no call announces.
pub const SPARE_ADDRESS_SPACE: u64 = 8 << 20;

/// What a call does to a range of addresses.
#[derive(Clone, Copy)]
enum Change {
    Protect(c_int),
    Unmap,
    Replace,
    /// Private pages go back to what the file holds, or are left out of a fork.
    Discard,
}

impl Tracer<'_, '_> {
    pub(super) fn before_system_call(&mut self, tracee: Tracee, call: SystemCall) -> io::Result<()> {
        log!("{} is about to make {call:x?}", tracee.0);
        let [first, second, third, ..] = call.arguments;
        let space = self.space_of(tracee)?;
        match call.number {
            libc::SYS_mmap
            | libc::SYS_mremap
            | libc::SYS_brk
            | libc::SYS_munmap
            | libc::SYS_mprotect
            | libc::SYS_pkey_mprotect
            | libc::SYS_madvise => {
                // That is how the dynamic linker unloads a library.
                if call.number == libc::SYS_munmap {
                    let end = first.saturating_add(second).saturating_add(PAGE - 1);
                    self.forget_modules(tracee, |module| first <= module.extent.start && module.extent.end <= end)?;
                }
                let has_address_limit = space.borrow().has_address_limit && space.borrow().is_counting();
                let growth = has_address_limit.then(|| self.growth(tracee, call)).transpose()?;
                let space = space.borrow();
                let mut occasions = Vec::new();
                for (range, change) in changes(&space.memory, call) {
                    space.mend_stale_patches(&range);
                    occasions.extend(hurt_by(&space, &range, change));
                }
                if let Some(growth) = growth
                    && needs_our_space(tracee, &space, growth)?
                {
                    occasions.push(Occasion::NearsAddressLimit);
                }
                occasions.into_iter().for_each(|occasion| self.step_back(tracee, occasion));
            }
            libc::SYS_setrlimit if second != 0 => space.borrow_mut().watch_address_limit()?,
            libc::SYS_prlimit64 if third != 0 => space.borrow_mut().watch_address_limit()?,
            libc::SYS_mlockall => self.step_back(tracee, Occasion::LocksMemory),
            libc::SYS_arch_prctl if first as i32 == Check::ARCH_SHSTK_ENABLE => {
                self.step_back(tracee, Occasion::UsesShadowStack)
            }
            libc::SYS_arch_prctl if first as i32 == Check::ARCH_SET_FS => {
                space.borrow().watch_for_first_thread(false)?;
                self.update_modules(tracee, true)?
            }
            libc::SYS_arch_prctl if matches!(first as i32, Check::ARCH_SET_GS | Check::ARCH_GET_GS) => {
                self.step_back(tracee, Occasion::SetsGs)
            }
            libc::SYS_prctl => self.before_prctl(tracee, call)?,
            // libseccomp makes calls that must fail, to learn what the kernel has.
            libc::SYS_seccomp if (first, second) == (0, 0) || (first == 1 && third != 0) => {
                self.step_back(tracee, Occasion::FiltersSystemCalls)
            }
            libc::SYS_ptrace => self.before_ptrace(tracee, first, second as i32),
            libc::SYS_fork => self.before_clone(tracee, 0)?,
            libc::SYS_clone => self.before_clone(tracee, first)?,
            // With a pointer that is no good, the call fails.
            libc::SYS_clone3 => {
                let flags = space.borrow().memory.word(first);
                flags.into_iter().try_for_each(|flags| self.before_clone(tracee, flags))?
            }
            libc::SYS_execve => self.before_exec(tracee, libc::AT_FDCWD, first)?,
            libc::SYS_execveat => self.before_exec(tracee, first as i32, second)?,
            libc::SYS_open => self.before_open(tracee, first, second as i32)?,
            libc::SYS_openat => self.before_open(tracee, second, third as i32)?,
            libc::SYS_rt_sigaction if second != 0 => {
                if let Ok(action) = space.borrow().memory.words(second) {
                    self.parts(tracee)?.1.actions.set(first as c_int, action);
                }
            }
            libc::SYS_kill if kills_recorder(tracee, first as i32) => self.orders.push_back(Order::Snapshot),
            _ => {}
        }
        Ok(())
    }

    /// The address space that the call asks for.
    fn growth(&mut self, tracee: Tracee, call: SystemCall) -> io::Result<u64> {
        let [first, second, third, ..] = call.arguments;
        Ok(match call.number {
            libc::SYS_mmap => second,
            libc::SYS_mremap => third.saturating_sub(second),
            // No mapping shows where an empty heap starts.
            libc::SYS_brk if first != 0 => first.saturating_sub(self.inject(tracee, |it| it.call(call.number, &[0]))?),
            _ => 0,
        })
    }

    fn before_prctl(&mut self, tracee: Tracee, call: SystemCall) -> io::Result<()> {
        let [option, value, filter, ..] = call.arguments;
        match option as i32 {
            Check::PR_SET_SECCOMP if value == libc::SECCOMP_MODE_STRICT.into() || filter != 0 => {
                self.step_back(tracee, Occasion::FiltersSystemCalls)
            }
            Check::PR_SET_SYSCALL_USER_DISPATCH if value != 0 => self.step_back(tracee, Occasion::FiltersSystemCalls),
            Check::PR_SET_TSC if value != libc::PR_TSC_ENABLE as u64 => {
                self.step_back(tracee, Occasion::ForbidsTimeStamps)
            }
            // The memory that is open stays so, but that of a fork could not be opened.
            Check::PR_SET_DUMPABLE if !nix::unistd::geteuid().is_root() => {
                self.space_of(tracee)?.borrow_mut().set_closed(value == 0)?
            }
            _ => {}
        }
        Ok(())
    }

    fn before_ptrace(&mut self, tracee: Tracee, request: u64, id: i32) {
        let target = match request as _ {
            libc::PTRACE_TRACEME => Some(tracee),
            libc::PTRACE_ATTACH | libc::PTRACE_SEIZE => self.known_to(tracee, id),
            _ => None,
        };
        target.into_iter().for_each(|target| self.step_back(target, Occasion::IsToBeTraced));
    }

    /// The thread of ours that `asker` knows by this id, which in a PID namespace is not the id that we know.
    fn known_to(&self, asker: Tracee, id: i32) -> Option<Tracee> {
        let depth = asker.status().ids().len().saturating_sub(1);
        if depth == 0 {
            return Some(Tracee(id)).filter(|target| self.threads.contains_key(target));
        }
        self.threads.keys().copied().find(|other| other.status().ids().get(depth) == Some(&id))
    }

    fn before_clone(&mut self, tracee: Tracee, flags: u64) -> io::Result<()> {
        if flags & libc::CLONE_UNTRACED as u64 != 0 {
            self.step_back(tracee, Occasion::ClonesUntraced);
        } else if flags & libc::CLONE_VM as u64 == 0 && self.space_of(tracee)?.borrow().is_closed {
            self.step_back(tracee, Occasion::ForksUnreadably);
        }
        Ok(())
    }

    fn before_exec(&mut self, tracee: Tracee, folder: i32, name: u64) -> io::Result<()> {
        let (_, image) = self.parts(tracee)?;
        image.tally.read_bindings(&image.space.borrow());
        let name = image.space.borrow().memory.text(name);
        // This is the last chance to read the process's memory.
        self.tell_extensions(tracee, |extension, stopped| extension.read_memory(stopped, false));

        let name = Path::new(OsStr::from_bytes(&name));
        let start = match name.is_absolute() {
            true => "root".into(),
            false if folder == libc::AT_FDCWD => "cwd".into(),
            false => format!("fd/{folder}"),
        };
        let mut program = process::path_of(tracee.0, &start);
        program.extend(name.strip_prefix("/").unwrap_or(name));
        if launch::loses_privileges(&program) {
            self.step_back(tracee, Occasion::GainsPrivileges(name.display().to_string()));
        }
        Ok(())
    }

    fn before_open(&mut self, tracee: Tracee, name: u64, flags: c_int) -> io::Result<()> {
        let space = self.space_of(tracee)?;
        let name = space.borrow().memory.text(name);
        let parts: Vec<&[u8]> = name.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
        let ([b"proc", owner, file] | [b"proc", owner, b"task", _, file]) = parts[..] else { return Ok(()) };
        let owner = match owner {
            b"self" | b"thread-self" => Some(tracee),
            id => str::from_utf8(id).ok().and_then(|id| self.known_to(tracee, id.parse().ok()?)),
        };
        match (owner, file) {
            (Some(owner), b"mem") if flags & libc::O_ACCMODE != libc::O_RDONLY => {
                self.step_back(owner, Occasion::WritesThroughProc)
            }
            (Some(owner), b"status") if space.borrow().looks_for_tracer && self.are_one_process(owner, tracee) => {
                self.step_back(owner, Occasion::LooksForTracer)
            }
            _ => {}
        }
        Ok(())
    }

    fn are_one_process(&self, one: Tracee, other: Tracee) -> bool {
        let image_of = |tracee| self.threads.get(&tracee).map(|thread| thread.image);
        image_of(one) == image_of(other)
    }
}

fn changes(memory: &Memory, call: SystemCall) -> Vec<(Range<u64>, Change)> {
    const MADV_GUARD_INSTALL: c_int = 102;
    const DISCARDING: [c_int; 5] =
        [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED, libc::MADV_REMOVE, libc::MADV_DONTFORK, MADV_GUARD_INSTALL];
    let [start, length, third, fourth, fifth, _] = call.arguments;
    let pages = |start: u64, length: u64| start..start.saturating_add(length).saturating_add(PAGE - 1) / PAGE * PAGE;
    let range = pages(start, length);
    match call.number {
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => vec![(range, Change::Protect(third as c_int))],
        libc::SYS_munmap => vec![(range, Change::Unmap)],
        libc::SYS_mmap if fourth as c_int & libc::MAP_FIXED != 0 => vec![(range, Change::Replace)],
        libc::SYS_madvise if DISCARDING.contains(&(third as c_int)) => vec![(range, Change::Discard)],
        libc::SYS_mremap => {
            let target = (fourth as c_int & libc::MREMAP_FIXED != 0).then(|| pages(fifth, third));
            // A program that moves its code to huge pages has copied our patches with it.
            let target = target.filter(|target| length != third || !memory.is_same(&range, target.start));
            [Some(range), target].into_iter().flatten().map(|range| (range, Change::Replace)).collect()
        }
        _ => Vec::new(),
    }
}

fn hurt_by(space: &Space, range: &Range<u64>, change: Change) -> Vec<Occasion> {
    let meets = |other: &Range<u64>| range.start < other.end && other.start < range.end;
    let (harms_code, harms_tables) = match change {
        Change::Protect(access) => {
            let writes = access & libc::PROT_WRITE != 0;
            (writes || access & libc::PROT_EXEC == 0, writes || access == libc::PROT_NONE)
        }
        Change::Discard => (true, false),
        Change::Unmap | Change::Replace => (true, true),
    };
    let mut occasions = Vec::new();
    for module in &space.modules {
        // A jump to a stub does no harm to a hook that is written near it.
        if !matches!(change, Change::Protect(_)) && module.guarded_places().any(|place| meets(&place)) {
            occasions.push(Occasion::ChangesGuardedCode);
        }
        let Some(mapped) = &module.mapped else { continue };
        let in_file = |address| module.bias.in_file(ProcessAddress(address)).0;
        let in_file = in_file(range.start.max(module.extent.start))..in_file(range.end);
        let holds_tables = || meets(&module.extent) && mapped.shadow.relies_on_data_in(&in_file);
        if (harms_code && meets(&module.code) && module.executable_parts().any(|part| meets(&part)))
            || (harms_tables && holds_tables())
        {
            occasions.push(match change {
                Change::Protect(_) => Occasion::MakesCodeWritable(module.binary.clone()),
                _ => Occasion::ReplacesCode(module.binary.clone()),
            });
        }
    }
    if !matches!(change, Change::Discard) && space.copies().any(|copy| meets(&copy)) {
        occasions.push(Occasion::MapsOverOurs);
    }
    occasions
}

/// Whether `growth` would fit under the process's limit without our mappings, and might not with them.
fn needs_our_space(tracee: Tracee, space: &Space, growth: u64) -> io::Result<bool> {
    let Some(limit) = process::limit(tracee.0, process::Resource::AddressSpace)? else { return Ok(false) };
    let wanted = mapped_size(tracee.0)?.saturating_add(growth);
    Ok(wanted.saturating_add(SPARE_ADDRESS_SPACE) > limit && wanted.saturating_sub(space.our_size()) <= limit)
}

/// Whether SIGKILL for this target would reach us.
fn kills_recorder(sender: Tracee, target: i32) -> bool {
    let (status, own_group) = (sender.status(), ProcStatus::own().number("NSpgid"));
    match target {
        0 => status.number("NSpgid") == own_group,
        _ if status.ids().len() > 1 => false,
        _ => target == -1 || target == own_pid() || target.checked_neg() == own_group,
    }
}

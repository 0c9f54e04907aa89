//! What `/proc` says of a thread, and whether it can be believed.

use std::io;
use std::path::PathBuf;

/// The text of a thread's `status` file, which is empty once the thread has gone.
pub struct ProcStatus(String);

impl ProcStatus {
    pub fn of(tid: i32) -> Self {
        Self::read(&format!("/proc/{tid}/task/{tid}/status"))
    }

    pub fn own() -> Self {
        Self::read("/proc/self/status")
    }

    fn read(path: &str) -> Self {
        Self(String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned())
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        self.field(name)?.split('\t').next()?.parse().ok()
    }

    /// One of the sets of signals, such as `SigCgt`.
    pub fn signals(&self, name: &str) -> u64 {
        self.field(name).and_then(|set| u64::from_str_radix(set, 16).ok()).unwrap_or(0)
    }

    /// The letter that `ps` shows.
    pub fn state(&self) -> Option<char> {
        self.field("State")?.chars().next()
    }

    /// The thread's id in each PID namespace, from that of `/proc` down to its own.
    pub fn ids(&self) -> Vec<i32> {
        let ids = self.field("NSpid").or(self.field("Pid")).unwrap_or_default();
        ids.split('\t').filter_map(|id| id.parse().ok()).collect()
    }

    /// Grows with each seccomp filter, or before Linux 5.9 with the first.
    pub fn seccomp_filters(&self) -> i32 {
        self.number("Seccomp").unwrap_or(0) + self.number("Seccomp_filters").unwrap_or(0)
    }

    pub fn is_traced_by_us(&self) -> bool {
        self.number("TracerPid") == Some(own_pid())
    }
}

/// Also the id of the thread that traces, which is the first.
pub fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

/// With the `/proc` of another PID namespace, our ids would name strangers there.
pub fn check_proc() -> Result<(), String> {
    let cause = match ProcStatus::own().ids()[..] {
        [id] if id == own_pid() => return Ok(()),
        [] if !std::path::Path::new("/proc/1").exists() => "/proc is not mounted",
        _ => "/proc belongs to another PID namespace",
    };
    Err(format!("{cause}, so the program could not be found in it; mount one, as `unshare --mount-proc` does"))
}

/// Whether the recorder started this process, or one that started it.
pub fn is_descendant(mut pid: i32) -> bool {
    while pid > 1 {
        let status = ProcStatus::of(pid);
        pid = status.number("PPid").unwrap_or(0);
        if pid == own_pid() || status.is_traced_by_us() {
            return true;
        }
    }
    false
}

/// Whether another process runs in this one's memory, as the two sides of a `vfork` do.
pub fn shares_memory(pid: i32) -> bool {
    const KCMP_VM: i32 = 1;
    // SAFETY: takes no pointer. It fails for the processes that we could not trace, which run in no memory of ours.
    let is_same = |other: i32| unsafe { libc::syscall(libc::SYS_kcmp, pid, other, KCMP_VM, 0, 0) } == 0;
    let listed = std::fs::read_dir("/proc").into_iter().flatten();
    listed
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .any(|other| other != pid && is_same(other))
}

pub fn path_of(tid: i32, name: &str) -> PathBuf {
    format!("/proc/{tid}/{name}").into()
}

#[derive(Clone, Copy)]
pub enum Resource {
    AddressSpace,
    CoreSize,
    FileSize,
}

/// The process's soft limit; `None` where there is none. `prlimit` would be refused once it has changed its user.
pub fn limit(pid: i32, resource: Resource) -> io::Result<Option<u64>> {
    let name = match resource {
        Resource::AddressSpace => "Max address space",
        Resource::CoreSize => "Max core file size",
        Resource::FileSize => "Max file size",
    };
    let limits = std::fs::read_to_string(path_of(pid, "limits"))?;
    Ok(limits.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()))
}

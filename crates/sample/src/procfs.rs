//! What `/proc` says about threads.

use std::fs::File;
use std::os::unix::fs::FileExt;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

pub fn threads_of(pid: i32) -> Vec<i32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The scheduler's account of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Exact while the thread is off the processor, and up to a scheduler tick behind while it is on it.
    pub seconds: f64,
    /// Time spent queued for a processor, up to its last turn on one.
    pub queued_seconds: f64,
    /// How often it was given a processor; `None` on kernels that keep no such count.
    pub turns: Option<u64>,
}

/// Where a blocked thread will go on.
pub struct Blocked {
    pub ip: u64,
    pub sp: u64,
    pub in_system_call: bool,
}

/// The files of one thread.
pub struct Task {
    pid: i32,
    tid: i32,
    /// Whether the two files that every look reads may stay open.
    pub keeps_files: bool,
    schedstat: Option<File>,
    stat: Option<File>,
}

impl Task {
    pub fn new(pid: i32, tid: i32, keeps_files: bool) -> Self {
        Self { pid, tid, keeps_files, schedstat: None, stat: None }
    }

    fn open(&self, name: &str) -> Option<File> {
        File::open(format!("/proc/{}/task/{}/{name}", self.pid, self.tid)).ok()
    }

    pub fn name(&self) -> Option<String> {
        let mut buffer = [0; 64];
        let name = read(&self.open("comm")?, &mut buffer)?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
    }

    pub fn usage(&mut self) -> Option<Usage> {
        self.exact_usage().or_else(|| {
            // SAFETY: `sysconf` takes no pointer.
            let ticks_a_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64;
            self.with_stat(|stat| {
                let ticks: f64 = stat.split(' ').skip(11).take(2).filter_map(|field| field.parse::<f64>().ok()).sum();
                Usage { seconds: ticks / ticks_a_second, ..Usage::default() }
            })
        })
    }

    fn exact_usage(&mut self) -> Option<Usage> {
        let file = self.schedstat.take().or_else(|| self.open("schedstat"))?;
        let mut buffer = [0; 96];
        let text = str::from_utf8(read(&file, &mut buffer)?).ok()?;
        self.schedstat = self.keeps_files.then_some(file);
        let mut fields = text.split_ascii_whitespace().map(|field| field.parse::<u64>().ok());
        let (running, queued, turns) = (fields.next()??, fields.next()??, fields.next()??);
        let [seconds, queued_seconds] = [running, queued].map(|nanoseconds| nanoseconds as f64 / 1e9);
        // A kernel that keeps no account shows zeros.
        (turns > 0).then_some(Usage { seconds, queued_seconds, turns: Some(turns) })
    }

    /// Whether the thread is on a processor or queued for one.
    pub fn is_runnable(&mut self) -> bool {
        self.with_stat(|stat| stat.starts_with('R')).unwrap_or(false)
    }

    /// Whether the thread is there, and has not begun to exit.
    pub fn is_alive(&mut self) -> bool {
        const PF_EXITING: u64 = 4;
        let flags = self.with_stat(|stat| stat.split(' ').nth(6)?.parse::<u64>().ok());
        flags.flatten().is_some_and(|flags| flags & PF_EXITING == 0)
    }

    /// Passes the fields that follow the thread's name.
    fn with_stat<T>(&mut self, use_fields: impl FnOnce(&str) -> T) -> Option<T> {
        let file = self.stat.take().or_else(|| self.open("stat"))?;
        let mut buffer = [0; 384];
        let text = read(&file, &mut buffer)?;
        self.stat = self.keeps_files.then_some(file);
        let after_name = text.iter().rposition(|&byte| byte == b')')? + 2;
        Some(use_fields(str::from_utf8(text.get(after_name..)?).ok()?))
    }

    pub fn blocked(&self) -> Option<Blocked> {
        let mut buffer = [0; 256];
        let text = str::from_utf8(read(&self.open("syscall")?, &mut buffer)?).ok()?;
        let mut fields = text.split_ascii_whitespace().rev();
        let (ip, sp) = (hex(fields.next()?)?, hex(fields.next()?)?);
        (ip != 0).then_some(Blocked { ip, sp, in_system_call: !text.starts_with('-') })
    }
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

//! The `perf-PID.map` of a JIT in a container, which has its own process ids and its own `/tmp`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

const LARGEST_MAP: u64 = 256 << 20;

/// `None` where there is no map, or where it is at the usual place and so outlasts the process.
///
/// It is copied because an open file would keep the container from unmounting its `/tmp`.
pub fn copy_of_hidden_map(pid: i32, tid: i32) -> Option<Arc<[u8]>> {
    let task = format!("/proc/{pid}/task/{tid}");
    let status = std::fs::read_to_string(format!("{task}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::split_whitespace);
    let own_pid = field("NStgid:")?.next_back()?;
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file =
        File::options().read(true).custom_flags(flags).open(format!("{task}/root/tmp/perf-{own_pid}.map")).ok()?;
    let (meta, usual) = (file.metadata().ok()?, std::fs::metadata(format!("/tmp/perf-{pid}.map")));
    let is_usual = usual.is_ok_and(|usual| (usual.dev(), usual.ino()) == (meta.dev(), meta.ino()));
    // Anyone may write to `/tmp`.
    let is_its_own = field("Uid:")?.any(|user| user.parse() == Ok(meta.uid()));
    let mut bytes = Vec::new();
    (meta.is_file() && is_its_own && !is_usual).then(|| file.take(LARGEST_MAP).read_to_end(&mut bytes).ok())??;
    Some(bytes.into())
}

//! The files of a process that sees others than we do, as one in a container does.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// It stays open after the process has ended.
pub struct Root {
    folder: File,
    /// Without it, the process's mounts would end with the process.
    _mounts: Option<File>,
}

impl Root {
    /// `None` where the process sees our own files, or its own cannot be reached.
    pub fn of(pid: i32) -> Option<Self> {
        let identity = |path: String| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let differs = |name| identity(format!("/proc/{pid}/{name}")) != identity(format!("/proc/self/{name}"));
        let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
        let folder = open("root").filter(|_| differs("root") || differs("ns/mnt"))?;
        Some(Self { folder, _mounts: open("ns/mnt") })
    }

    /// Where to read what the process knows as `path`: among its files, or failing that among ours.
    pub fn way_to(root: Option<&Self>, path: &Path) -> PathBuf {
        let inside = root.zip(path.strip_prefix("/").ok()).map(|(root, relative)| {
            Path::new("/proc/self/fd").join(root.folder.as_raw_fd().to_string()).join(relative)
        });
        inside.filter(|way| way.exists()).unwrap_or_else(|| path.into())
    }
}

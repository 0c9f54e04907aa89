//! `/proc/PID/maps`.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub inode: u64,
    /// Empty for anonymous memory; in brackets for the kernel's own.
    pub path: PathBuf,
}

impl Mapping {
    /// Whether it is only memory. The kernel names shared memory and huge pages like files.
    pub fn is_anonymous(&self) -> bool {
        const NAMES: [&[u8]; 5] = [b"/dev/zero", b"/dev/shm/", b"/memfd:", b"/SYSV", b"/anon_hugepage"];
        self.inode == 0 || NAMES.iter().any(|name| self.path.as_os_str().as_bytes().starts_with(name))
    }
}

/// Those of the process of thread `tid`, in address order.
pub fn mappings(tid: i32) -> io::Result<Vec<Mapping>> {
    std::fs::read(format!("/proc/{tid}/maps")).map(|text| parse(&text))
}

pub(crate) fn own_mappings() -> io::Result<Vec<Mapping>> {
    std::fs::read("/proc/self/maps").map(|text| parse(&text))
}

/// Lines that are no mapping are passed over.
pub fn parse(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let ((start, end), access, offset, _device, inode) = (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        readable: access.contains('r'),
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_spaces_and_bytes() {
        let found = parse(b"2000-3000 r-xp 00001000 fe:00 7   /a b\xff\n4000-5000 rwxp 00000000 00:00 0 \n");
        let found: Vec<_> =
            found.iter().map(|it| (it.range.clone(), it.offset, it.inode, it.path.as_os_str().as_bytes())).collect();
        assert_eq!(found, [(0x2000..0x3000, 0x1000, 7, &b"/a b\xff"[..]), (0x4000..0x5000, 0, 0, b"")]);
    }
}

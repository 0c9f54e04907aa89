//! The names that JIT compilers write to `/tmp/perf-PID.map`, as lines of `START SIZE NAME`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;
use tallyprof_profile::decode_text;

const LONGEST_LINE: u64 = 1 << 16;

/// The names of some addresses. A map can be far larger than the code that was sampled, so it is not kept.
pub(crate) struct JitNames(BTreeMap<u64, Option<Rc<str>>>);

impl JitNames {
    /// `started` is when the recording began, in seconds since 1970.
    pub fn of_process(pid: i32, started: Option<u64>, addresses: Vec<u64>) -> Self {
        let mut names = Self::wanted(addresses);
        if let Some(file) = open_map(pid, started) {
            names.read(BufReader::new(file));
        }
        names
    }

    pub fn of_map(map: &[u8], addresses: Vec<u64>) -> Self {
        let mut names = Self::wanted(addresses);
        names.read(map);
        names
    }

    fn wanted(addresses: Vec<u64>) -> Self {
        Self(addresses.into_iter().map(|address| (address, None)).collect())
    }

    pub fn at(&self, address: u64) -> Option<&str> {
        self.0.get(&address)?.as_deref()
    }

    /// Where memory was used again, the last name wins.
    fn read(&mut self, mut map: impl BufRead) {
        let mut line = Vec::new();
        while map.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            if let Some((range, name)) = parse_line(&decode_text(&line)) {
                let mut shared = None;
                for (_, slot) in self.0.range_mut(range) {
                    *slot = Some(Rc::clone(shared.get_or_insert_with(|| tallyprof_binary::demangle(name).into())));
                }
            }
            if !line.ends_with(b"\n") && map.skip_until(b'\n').is_err() {
                return;
            }
            line.clear();
        }
    }
}

fn parse_line(line: &str) -> Option<(std::ops::Range<u64>, &str)> {
    let number = |text: &str| u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok();
    let (start, rest) = line.lines().next()?.trim().split_once([' ', '\t'])?;
    let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
    Some((number(start)?..number(start)?.checked_add(number(size)?)?, name.trim_start()))
}

/// Anyone may write to `/tmp`, and process ids come round again, so a stranger's file or a stale one is passed over.
fn open_map(pid: i32, started: Option<u64>) -> Option<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = File::options().read(true).custom_flags(flags).open(format!("/tmp/perf-{pid}.map")).ok()?;
    let meta = file.metadata().ok()?;
    let user = nix::unistd::geteuid();
    let trusted = user.is_root() || [0, user.as_raw()].contains(&meta.uid());
    // A process that was attached to may have written its map long before. File times lag the clock by a tick.
    let is_old = started.is_some_and(|started| meta.mtime().saturating_add(1) < started.cast_signed());
    let stale = is_old && !Path::new(&format!("/proc/{pid}")).exists();
    (meta.is_file() && trusted && !stale).then_some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &[u8] = b"\xef\xbb\xbf1000 20 JS:*old a.js:1\r\nnonsense\n0x0000000000001010 0x10 int Main.work(int)\n\
        ffffffffffffffff 10 wraps\n2000 8 last";

    #[test]
    fn the_last_name_of_an_address_wins() {
        let addresses = [0xfff, 0x1000, 0x1010, 0x1020, 0x2007];
        let mut names = JitNames::wanted(addresses.into());
        names.read(MAP);
        let expected = [None, Some("JS:*old a.js:1"), Some("int Main.work(int)"), None, Some("last")];
        assert_eq!(addresses.map(|address| names.at(address)), expected);
    }

    #[test]
    fn fuzz_perf_map() {
        tallyprof_testkit::fuzz_bytes(500, &[MAP], |map| {
            let mut names = JitNames::wanted(vec![0x1000]);
            names.read(map);
            assert!(names.at(0x1000).is_none_or(|name| !name.is_empty() && !name.contains('\n')));
        });
    }
}

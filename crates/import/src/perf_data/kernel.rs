//! Names for the kernel's addresses, from the `kallsyms` of the very kernel that was profiled.

use super::facts::Facts;
use crate::builds::{Identity, hexadecimal};
use std::cmp::Reverse;
use std::path::PathBuf;
use std::thread::JoinHandle;

const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Default)]
pub struct Kernel {
    profiled: Profiled,
    naming: Option<JoinHandle<Option<Symbols>>>,
}

#[derive(Clone, Default)]
struct Profiled {
    /// A symbol, and where it was. Each boot moves the kernel as a whole.
    anchor: Option<(String, u64)>,
    build_id: Option<String>,
    release: Option<String>,
}

/// The functions of the kernel, by their addresses at the time of recording.
pub struct Symbols(Vec<(u64, String)>);

impl Kernel {
    /// Those of its modules are of no use, as `kallsyms` lists their functions too.
    pub fn add_mapping(&mut self, offset: u64, identity: Identity) {
        if let Some(anchor) = identity.path.to_str().and_then(|path| path.strip_prefix(KERNEL)) {
            (self.profiled.anchor, self.profiled.build_id) = (Some((anchor.into(), offset)), identity.build_id);
        }
    }

    /// The kernel takes a while to list its symbols, so that goes on while the samples are read.
    pub fn start_naming(&mut self, facts: &Facts) {
        self.naming.get_or_insert_with(|| {
            let Profiled { anchor, build_id, .. } = self.profiled.clone();
            let build_id = build_id.or_else(|| facts.build_ids.get(KERNEL.as_bytes()).cloned());
            let profiled = Profiled { anchor, build_id, release: facts.kernel_release.clone() };
            std::thread::spawn(move || profiled.symbols())
        });
    }

    pub fn symbols(&mut self) -> Option<Symbols> {
        self.naming.take()?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Profiled {
    /// From the running kernel if that is the one, or else from the copy that perf keeps.
    fn symbols(&self) -> Option<Symbols> {
        let build_id = self.build_id.as_ref();
        let is_running = match build_id {
            Some(id) => std::fs::read("/sys/kernel/notes").is_ok_and(|notes| hexadecimal(&notes).contains(id)),
            None => self.release.as_ref().is_none_or(|release| {
                std::fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|own| own.trim() == release)
            }),
        };
        let running = is_running.then(|| PathBuf::from("/proc/kallsyms"));
        let kept = build_id.and_then(|id| Some(tallyprof_binary::perf_cache_folder(id)?.join("kallsyms")));
        let mut tables = running.into_iter().chain(kept).filter_map(|path| std::fs::read_to_string(path).ok());
        tables.find_map(|table| self.read(&table, build_id.is_some()))
    }

    /// Without `is_same_build`, only an anchor in the same place shows that it is.
    fn read(&self, table: &str, is_same_build: bool) -> Option<Symbols> {
        let (anchor, recorded_at) = self.anchor.as_ref().filter(|(_, address)| *address != 0)?;
        let mut rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();
        let now_at = rows.iter().find(|row| row.name == anchor)?.address;
        let moved_by = now_at.wrapping_sub(*recorded_at);
        if now_at == 0 || (moved_by != 0 && !is_same_build) {
            return None;
        }
        // Modules are placed anew at each boot.
        rows.retain(|row| moved_by == 0 || !row.is_in_module);
        rows.sort_by(|a, b| a.address.cmp(&b.address).then_with(|| a.obscurity().cmp(&b.obscurity())));
        rows.dedup_by_key(|row| row.address);
        let name = |row: &Row| if "tTwW".contains(row.kind) { row.name.into() } else { String::new() };
        Some(Symbols(rows.iter().map(|row| (row.address.wrapping_sub(moved_by), name(row))).collect()))
    }
}

impl Symbols {
    /// The table has no sizes, so a function is taken to end at the next symbol, unless that is far off.
    pub fn at(&self, address: u64) -> Option<&str> {
        const LONGEST_FUNCTION: u64 = 1 << 17;
        let (start, name) = self.0[..self.0.partition_point(|&(start, _)| start <= address)].last()?;
        (address.wrapping_sub(*start) < LONGEST_FUNCTION && !name.is_empty()).then_some(name)
    }
}

struct Row<'a> {
    address: u64,
    kind: &'a str,
    name: &'a str,
    is_in_module: bool,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        Some(Self { address, kind: words.next()?, name: words.next()?, is_in_module: words.next().is_some() })
    }

    /// Orders the names of one address.
    fn obscurity(&self) -> impl Ord + use<> {
        let underscores = self.name.len() - self.name.trim_start_matches('_').len();
        ("TtWw".find(self.kind).unwrap_or(usize::MAX), underscores, Reverse(self.name.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_a_kernel_that_has_moved() {
        let table = "5000 T _text\n5100 t __read\n5100 T read\n5200 D data\n9000 t in_module\t[module]\n";
        let at = |anchor| Profiled { anchor: Some(("_text".into(), anchor)), ..Profiled::default() };
        let moved = at(0x1000).read(table, true).unwrap();
        assert_eq!([0x11ff, 0x1200, 0x5000].map(|address| moved.at(address)), [Some("read"), None, None]);
        assert_eq!(at(0x5000).read(table, false).unwrap().at(0x9000), Some("in_module"));
        assert!(at(0x1000).read(table, false).is_none());
        assert!(at(0x1000).read("0 T _text\n0 T read\n", true).is_none());
    }
}

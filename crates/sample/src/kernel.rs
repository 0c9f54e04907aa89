//! The kernel's own frames, where perf events may see them and `/proc/kallsyms` names them.

use crate::tally::number;
use crate::{KernelStacks, Node};
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

/// The kernel takes about this long to list its symbols, so they are read only for as much time as that in it,
const SECONDS_WORTH_NAMES: f64 = 0.05;
/// which is also this share of the samples so far.
const SHARE_WORTH_NAMES: f64 = 0.05;

/// The kernel's functions, by rising address.
#[derive(Default)]
struct Symbols(Vec<(u64, Box<str>)>);

impl Symbols {
    /// Where addresses are kept from this user, the file shows each as 0.
    fn parse(kallsyms: &str) -> Self {
        let function = |line: &str| {
            let mut fields = line.split_ascii_whitespace();
            let (address, kind, name) = (u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?);
            (address != 0 && matches!(kind, "t" | "T" | "w" | "W")).then(|| (address, name.into()))
        };
        let mut functions: Vec<_> = kallsyms.lines().filter_map(function).collect();
        functions.sort_by_key(|&(address, _)| address);
        // Of several names for one address, the kernel's own traces show the first.
        functions.dedup_by_key(|&mut (address, _)| address);
        Self(functions)
    }

    fn at(&self, address: u64) -> Option<&(u64, Box<str>)> {
        self.0[..self.0.partition_point(|&(start, _)| start <= address)].last()
    }
}

/// Every distinct stack of the kernel once.
#[derive(Default)]
pub struct KernelTree {
    addresses: Vec<u64>,
    address_numbers: FxHashMap<u64, u32>,
    nodes: Vec<Node>,
    node_numbers: FxHashMap<Node, u32>,
    samples: u64,
    samples_in_kernel: u64,
    symbols: Arc<OnceLock<Symbols>>,
    is_reading: bool,
    reader: Option<JoinHandle<()>>,
}

impl KernelTree {
    /// Takes the frames of every sample, outermost first, and gives the node of the innermost.
    pub fn add(&mut self, frames: impl Iterator<Item = u64>, period: f64) -> Option<u32> {
        let symbols = self.symbols.get();
        if symbols.is_some_and(|symbols| symbols.0.is_empty()) {
            return None;
        }
        let innermost = frames.fold(None, |caller, address| {
            // Only the function is shown, so stacks need not differ by where in it they are.
            let address = symbols.and_then(|symbols| symbols.at(address)).map_or(address, |function| function.0);
            let place = number(&mut self.addresses, &mut self.address_numbers, address);
            Some(number(&mut self.nodes, &mut self.node_numbers, Node { caller, place }))
        });
        self.samples += 1;
        self.samples_in_kernel += u64::from(innermost.is_some());
        let in_kernel = self.samples_in_kernel as f64;
        if in_kernel * period >= SECONDS_WORTH_NAMES && in_kernel >= SHARE_WORTH_NAMES * self.samples as f64 {
            self.start_reading();
        }
        innermost
    }

    /// Without a thread or the file, the kernel's time stays with the calls that asked for it.
    fn start_reading(&mut self) {
        if !std::mem::replace(&mut self.is_reading, true) {
            let symbols = self.symbols.clone();
            let read = || Symbols::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default());
            self.reader = crate::sampling::spawn("kernel symbols", move || _ = symbols.get_or_init(read)).ok();
        }
    }

    pub fn wait_for_names(&mut self) {
        // A panic of the reader has been printed already.
        drop(self.reader.take().map(JoinHandle::join));
    }

    /// `None` while there are no names. No address leaves here: they would tell where the kernel is loaded.
    pub fn named(&self) -> Option<KernelStacks> {
        let symbols = self.symbols.get().filter(|symbols| !symbols.0.is_empty())?;
        let name = |&address: &u64| symbols.at(address).map_or("[kernel]", |function| &*function.1).to_owned();
        Some(KernelStacks { names: self.addresses.iter().map(name).collect(), nodes: self.nodes.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::Symbols;

    #[test]
    fn an_address_is_named_by_the_function_before_it_and_hidden_ones_name_nothing() {
        let symbols =
            Symbols::parse("c000 t in_module\t[ext4]\n1000 T first\n1000 T alias\n2000 D data\n3000 t last\n");
        let names = [0xfff, 0x1000, 0x2fff, 0x3000, 0xc001].map(|at| symbols.at(at).map(|function| &*function.1));
        assert_eq!(names, [None, Some("first"), Some("first"), Some("last"), Some("in_module")]);
        assert!(Symbols::parse("0000000000000000 T first\n0000000000000000 t last\n").0.is_empty());
    }
}

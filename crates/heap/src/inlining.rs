//! Tells whether a compiler has inlined an allocator, so that some of its calls pass no probe.

use crate::entries::{known, plain_name};
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::ops::Range;
use tallyprof_binary::{Binary, CodeFacts, FileAddress, FunctionSymbol};

/// What an instruction leads to, or may change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Function(u64),
    Variable(u64),
    /// By its slot.
    Import(u64),
}

pub struct Code<'a> {
    binary: &'a Binary,
    facts: OnceCell<CodeFacts>,
    writable: Vec<Range<u64>>,
}

impl<'a> Code<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        Self { binary, facts: OnceCell::new(), writable: binary.writable_ranges() }
    }

    fn function(&self, address: u64) -> Option<&'a FunctionSymbol> {
        self.binary.symbols().at(FileAddress(address)).filter(|it| it.address == address && !it.is_plt)
    }

    fn slot_of_stub(&self, stub: u64) -> Option<u64> {
        let decoder = Decoder::with_ip(64, self.binary.bytes_at(FileAddress(stub), 11)?, stub, DecoderOptions::NONE);
        decoder.into_iter().find(|it| it.is_ip_rel_memory_operand()).map(|jump| jump.ip_rel_memory_address())
    }

    fn uses(&self, function: &FunctionSymbol) -> Vec<Use> {
        let is_in = |ranges: &[Range<u64>], address: u64| ranges.iter().any(|range| range.contains(&address));
        let (facts, mut uses) = (self.facts.get_or_init(|| self.binary.code_facts()), Vec::new());
        for range in function.ranges() {
            let bytes = self.binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
            for instruction in Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE) {
                let mnemonic = instruction.mnemonic();
                let mut may_change = mnemonic == Mnemonic::Lea
                    || instruction.op0_kind() == OpKind::Memory && !matches!(mnemonic, Mnemonic::Cmp | Mnemonic::Test);
                let mut target = match instruction.is_ip_rel_memory_operand() {
                    true => instruction.ip_rel_memory_address(),
                    false => instruction.near_branch_target(),
                };
                if is_in(&facts.stubs, target) {
                    target = self.slot_of_stub(target).unwrap_or(0);
                }
                if is_in(&facts.offset_tables, target) {
                    let Ok(index) = facts.pointers.binary_search_by_key(&target, |&(slot, _)| slot) else {
                        uses.push(Use::Import(target));
                        continue;
                    };
                    (target, may_change) = (facts.pointers[index].1, true);
                }
                if may_change && is_in(&self.writable, target) && !is_in(&facts.constants, target) {
                    uses.push(Use::Variable(target));
                } else if target != 0 && target != function.address && self.function(target).is_some() {
                    uses.push(Use::Function(target));
                }
            }
        }
        uses
    }

    /// Whether a function may be a part of the allocator, rather than a service that any code uses.
    fn is_private(&self, address: u64) -> bool {
        const SERVICES: [&str; 10] =
            ["std::", "core::", "alloc::", "__rustc::", "__cxa", "_Unwind", "__stack_chk", "__mem", "mem", "abort"];
        self.function(address).is_some_and(|function| {
            let name = function.name(self.binary);
            let is_service = SERVICES.iter().any(|start| name.trim_start_matches('<').starts_with(start));
            let is_followed = function.names.iter().any(|symbol| known(plain_name(symbol)).is_some());
            name.contains("GlobalAlloc") || !is_service && !is_followed
        })
    }

    /// Whether code outside the allocator does what only its entries should: changes their variables, or calls their
    /// helpers. `core` are those of `entries` that only allocate or only free.
    pub fn has_copies(&self, entries: &[u64], core: &[u64]) -> bool {
        let core = || core.iter().filter_map(|&entry| self.function(entry));
        let is_telling = |used: &Use| match *used {
            Use::Function(callee) => self.is_private(callee),
            Use::Variable(_) => true,
            Use::Import(_) => false,
        };
        let marks: FxHashSet<Use> = core().flat_map(|function| self.uses(function)).filter(is_telling).collect();
        if marks.is_empty() {
            return false;
        }
        let (mut own, mut pending) = (FxHashSet::default(), entries.to_vec());
        while let Some(address) = pending.pop() {
            let Some(function) = self.function(address).filter(|_| own.insert(address)) else { continue };
            pending.extend(self.uses(function).into_iter().filter_map(|used| match used {
                Use::Function(callee) if self.is_private(callee) => Some(callee),
                _ => None,
            }));
        }
        let mut others = self.binary.symbols().functions().iter().filter(|it| !own.contains(&it.address));
        others.any(|function| self.uses(function).iter().any(|used| marks.contains(used)))
    }

    /// A function that does nothing leaves no trace where it is inlined.
    pub fn is_empty(&self, entry: u64) -> bool {
        self.function(entry).is_some_and(|function| {
            let bytes = self.binary.bytes_at(FileAddress(entry), function.size).unwrap_or_default();
            let mut instructions = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
            !bytes.is_empty()
                && instructions.all(|it| {
                    matches!(it.mnemonic(), Mnemonic::Ret | Mnemonic::Endbr64) || it.op0_register() == Register::RBP
                })
        })
    }

    /// Whether one of these takes its blocks from an allocator that is followed.
    pub fn wraps_allocator(&self, entries: &[u64]) -> bool {
        self.reaches_allocator(entries, |callee| self.is_private(callee))
    }

    /// Whether a few calls lead from one of `callers` to an allocator that is followed.
    pub fn reaches_allocator(&self, callers: &[u64], may_pass: impl Fn(u64) -> bool) -> bool {
        const DEPTH: usize = 3;
        let imports: FxHashMap<u64, String> = self.binary.imports().into_iter().map(|it| (it.slot, it.name)).collect();
        let allocates = |symbol: &str| known(plain_name(symbol)).is_some_and(|signature| signature.size.is_some());
        let mut layer: FxHashSet<u64> = callers.iter().copied().collect();
        for _ in 0..DEPTH {
            let functions = std::mem::take(&mut layer).into_iter().filter_map(|address| self.function(address));
            for used in functions.flat_map(|function| self.uses(function)) {
                match used {
                    Use::Import(slot) if imports.get(&slot).is_some_and(|name| allocates(name)) => return true,
                    Use::Function(callee) => {
                        if self.function(callee).is_some_and(|it| it.names.iter().any(|name| allocates(name))) {
                            return true;
                        }
                        layer.extend(may_pass(callee).then_some(callee));
                    }
                    _ => {}
                }
            }
        }
        false
    }
}

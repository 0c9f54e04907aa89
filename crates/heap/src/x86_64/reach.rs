//! Finds the code that can return from a call to the allocator: its functions, and those that they jump to.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashSet;
use std::cell::LazyCell;
use std::ops::Range;
use tallyprof_binary::{Binary, FileAddress};

/// A `calloc` or `realloc` may end with a jump to one of these, which are too busy to carry a probe.
const RETURN_FIRST_ARGUMENT: [&str; 3] = ["memset", "memcpy", "memmove"];

#[derive(Default)]
pub struct Reach {
    ranges: Vec<Range<u64>>,
    /// Those of them that lie between the known functions, as in a stripped musl.
    pub unlisted: Vec<Range<u64>>,
    /// Some jump of the user's goes through a pointer, so any function may be the one that returns.
    is_everywhere: bool,
    /// The jumps to one of [`RETURN_FIRST_ARGUMENT`].
    copying_jumps: FxHashSet<u64>,
}

enum Destination {
    Code(u64),
    Slot(u64),
    Unknown,
}

impl Reach {
    pub fn of(binary: &Binary, entries: impl Iterator<Item = u64>) -> Self {
        let (symbols, imports) = (binary.symbols(), LazyCell::new(|| binary.imports()));
        let facts = LazyCell::new(|| binary.code_facts());
        let (mut reach, mut seen) = (Self::default(), FxHashSet::default());
        let mut pending: Vec<u64> = entries.collect();
        while let Some(address) = pending.pop() {
            let ranges: Vec<Range<u64>> = match symbols.at(FileAddress(address)) {
                Some(function) if seen.insert(function.address) => function.ranges().collect(),
                Some(_) => continue,
                None => reach.add_unlisted(binary, address).into_iter().collect(),
            };
            reach.ranges.extend(ranges.iter().cloned());
            for (jump, destination) in ranges.into_iter().flat_map(|range| jumps(binary, range)) {
                let (destination, is_stub) = match destination {
                    Destination::Code(to) if symbols.at(FileAddress(to)).is_some_and(|it| it.is_plt) => {
                        let stub = jumps(binary, to..to + 11).into_iter().next();
                        (stub.map_or(Destination::Unknown, |(_, slot)| slot), true)
                    }
                    direct => (direct, false),
                };
                let (target, name) = match destination {
                    Destination::Code(to) => (Some(to), symbols.at(FileAddress(to)).and_then(|it| it.symbol())),
                    Destination::Slot(slot) => match imports.iter().find(|import| import.slot == slot) {
                        Some(import) => (binary.export(&import.name), Some(&*import.name)),
                        // Only the C library's string functions are chosen by a resolver and have no name.
                        None if is_stub => (None, Some(RETURN_FIRST_ARGUMENT[0])),
                        None if facts.offset_tables.iter().any(|table| table.contains(&slot)) => {
                            (facts.pointers.iter().find(|pointer| pointer.0 == slot).map(|pointer| pointer.1), None)
                        }
                        None => (None, None),
                    },
                    Destination::Unknown => (None, None),
                };
                match (target, name) {
                    (_, Some(name)) if RETURN_FIRST_ARGUMENT.contains(&name) => _ = reach.copying_jumps.insert(jump),
                    (Some(target), _) => pending.push(target),
                    (None, Some(_)) => {}
                    (None, None) => reach.is_everywhere |= !binary.is_system(),
                }
            }
        }
        reach.ranges.sort_by_key(|range| range.start);
        reach
    }

    /// The code from `start` to the first return or jump that no branch leads past.
    fn add_unlisted(&mut self, binary: &Binary, start: u64) -> Option<Range<u64>> {
        const LONGEST: u64 = 1 << 14;
        let text = binary.code_ranges().into_iter().find(|text| text.contains(&start))?;
        let is_known =
            |at: u64| binary.symbols().at(FileAddress(at)).is_some() || self.unlisted.iter().any(|it| it.contains(&at));
        let limit =
            (start..text.end.min(start + LONGEST)).find(|&at| is_known(at)).unwrap_or(text.end.min(start + LONGEST));
        let mut furthest = start;
        for instruction in
            Decoder::with_ip(64, binary.bytes_at(FileAddress(start), limit - start)?, start, DecoderOptions::NONE)
        {
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                _ if instruction.is_invalid() => return None,
                FlowControl::IndirectBranch => return None,
                FlowControl::ConditionalBranch if target < limit => furthest = furthest.max(target),
                FlowControl::Return | FlowControl::UnconditionalBranch if instruction.next_ip() > furthest => {
                    self.unlisted.push(start..instruction.next_ip());
                    return Some(start..instruction.next_ip());
                }
                _ => {}
            }
        }
        // It ends in a trap, or runs into code that is known.
        let meets_known = start < limit && is_known(limit);
        meets_known.then(|| {
            self.unlisted.push(start..limit);
            start..limit
        })
    }

    /// One in each range, or `None` for the whole module.
    pub fn addresses(&self) -> Option<impl Iterator<Item = u64>> {
        (!self.is_everywhere).then(|| self.ranges.iter().map(|range| range.start))
    }

    pub fn contains(&self, address: u64) -> bool {
        let before = &self.ranges[..self.ranges.partition_point(|range| range.start <= address)];
        self.is_everywhere || before.last().is_some_and(|range| range.contains(&address))
    }

    pub fn returns_first_argument(&self, jump: u64) -> bool {
        self.copying_jumps.contains(&jump)
    }
}

/// The jumps that may leave `range`, by their address.
fn jumps(binary: &Binary, range: Range<u64>) -> Vec<(u64, Destination)> {
    let bytes = binary.bytes_at(FileAddress(range.start), range.end - range.start).unwrap_or_default();
    let (mut found, mut previous) = (Vec::new(), Instruction::default());
    for instruction in Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE) {
        let is_switch = instruction.memory_index_scale() == 8
            || (previous.mnemonic() == Mnemonic::Add
                && previous.op1_kind() == OpKind::Register
                && previous.op0_register() == instruction.op0_register());
        let destination = match instruction.flow_control() {
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                Some(instruction.near_branch_target()).filter(|to| !range.contains(to)).map(Destination::Code)
            }
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                Some(Destination::Slot(instruction.ip_rel_memory_address()))
            }
            FlowControl::IndirectBranch if !is_switch => Some(Destination::Unknown),
            _ => None,
        };
        found.extend(destination.map(|destination| (instruction.ip(), destination)));
        previous = instruction;
    }
    found
}

//! Where a function's jump tables lead, taken or not. BOLT starts a block at each such place.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use tallyprof_binary::{Binary, CodeFacts, FileAddress};

pub(super) struct Tables<'a> {
    binary: &'a Binary,
    facts: &'a CodeFacts,
    /// Every address that the module's code may use as a table, sorted. One table ends where the next starts.
    starts: Vec<u64>,
}

impl<'a> Tables<'a> {
    pub fn of(binary: &'a Binary, facts: &'a CodeFacts) -> Self {
        let mut starts = Vec::new();
        for code in &facts.ranges {
            let bytes = binary.bytes_at(FileAddress(code.range.start), code.range.end - code.range.start);
            let decoder = Decoder::with_ip(64, bytes.unwrap_or_default(), code.range.start, DecoderOptions::NONE);
            starts.extend(decoder.into_iter().filter_map(|instruction| table_of(&instruction)));
        }
        starts.sort_unstable();
        starts.dedup();
        Self { binary, facts, starts }
    }

    /// `instructions` are all those of a function, in address order.
    pub fn targets(&self, instructions: &[(Instruction, u64)]) -> Vec<u64> {
        let code = || instructions.iter().map(|(instruction, _)| instruction);
        if code().all(|instruction| instruction.flow_control() != FlowControl::IndirectBranch) {
            return Vec::new();
        }
        let is_own = |target: &u64| instructions.binary_search_by_key(target, |(it, _)| it.ip()).is_ok();
        let mut tables: Vec<u64> = code().filter_map(table_of).collect();
        tables.sort_unstable();
        tables.dedup();
        let mut targets = Vec::new();
        for table in tables.into_iter().filter(|table| self.facts.constants.iter().any(|it| it.contains(table))) {
            let end =
                self.starts.get(self.starts.partition_point(|&start| start <= table)).copied().unwrap_or(u64::MAX);
            // A case that cannot happen may point just past the end of the function.
            let is_past_end = |target: &u64| code().any(|instruction| instruction.next_ip() == *target);
            let is_entry = |target: &u64| is_own(target) || is_past_end(target);
            targets.extend((table..end).step_by(4).map_while(|at| self.offset_at(at, table)).take_while(is_entry));
            targets.extend((table..end).step_by(8).map_while(|at| self.address_at(at)).take_while(is_entry));
        }
        targets
    }

    fn offset_at(&self, entry: u64, table: u64) -> Option<u64> {
        let offset = i32::from_le_bytes(*self.binary.bytes_at(FileAddress(entry), 4)?.first_chunk()?);
        Some(table.wrapping_add_signed(offset.into()))
    }

    fn address_at(&self, entry: u64) -> Option<u64> {
        match self.facts.pointers.binary_search_by_key(&entry, |&(slot, _)| slot) {
            Ok(found) => Some(self.facts.pointers[found].1),
            Err(_) if self.facts.fixed_address => {
                Some(u64::from_le_bytes(*self.binary.bytes_at(FileAddress(entry), 8)?.first_chunk()?))
            }
            Err(_) => None,
        }
    }
}

fn table_of(instruction: &Instruction) -> Option<u64> {
    let takes_address = instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
    let indexes = instruction.memory_base() == Register::None && instruction.memory_index() != Register::None;
    (takes_address || indexes).then(|| instruction.memory_displacement64())
}

/// Whether BOLT can tell where a function's jumps lead. It looks for a jump's table only in the jump's own block, which
/// fails for a computed `goto` or for a table whose address is kept in a register.
pub(super) fn are_followed(instructions: &[(Instruction, u64)], has_arms: impl Fn(u64) -> bool) -> bool {
    let blocks =
        instructions.split_inclusive(|(it, _)| !matches!(it.flow_control(), FlowControl::Next | FlowControl::Call));
    let ends_in_jump =
        |block: &&[(Instruction, u64)]| block[block.len() - 1].0.flow_control() == FlowControl::IndirectBranch;
    let mut taken = blocks.filter(ends_in_jump).filter(|block| has_arms(block[block.len() - 1].0.ip()));
    taken.all(|block| {
        let code = || block.iter().map(|(instruction, _)| instruction);
        let is_absolute =
            code().any(|it| it.mnemonic() != Mnemonic::Lea && it.memory_index_scale() == 8 && table_of(it).is_some());
        let reads_offset = code().rfind(|it| it.mnemonic() == Mnemonic::Movsxd && it.memory_index_scale() == 4);
        let is_named =
            |read: &Instruction| code().any(|it| it.op0_register() == read.memory_base() && table_of(it).is_some());
        is_absolute || reads_offset.is_some_and(is_named)
    })
}

//! Guesses where a unit's indirect jumps can land.
//!
//! Only speed depends on the guess. A target too many costs a counter, and one that is missed goes through the recorder.

use super::decode::Source;
use crate::body::Body;
use crate::instruction::{ReferenceKind, Unit};

/// A table has ended after this many entries in a row that point into other functions.
const FOREIGN_RUN: usize = 4;

#[derive(Default)]
pub struct Targets {
    pub own: Vec<u64>,
    /// Entries in the middle of a table that lead to another unit, which may be a cold part with no name.
    pub foreign: Vec<u64>,
    /// In address order.
    pub tables: Vec<Table>,
}

/// Read-only addresses in a row, all of instructions in one unit. Its jumps may not use them all, or only them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table {
    pub address: u64,
    pub length: u32,
}

impl Table {
    pub fn entries(self, source: Source) -> impl Iterator<Item = u64> {
        pointers(source, self.address, source.bytes_from(self.address)).take(self.length as usize)
    }
}

fn pointers(source: Source, table: u64, bytes: &[u8]) -> impl Iterator<Item = u64> {
    let entries = (0..).zip(bytes.as_chunks::<8>().0);
    entries.map(move |(position, entry)| source.pointer_at(table + 8 * position).unwrap_or(u64::from_le_bytes(*entry)))
}

pub fn find(source: Source, unit: &Unit, body: &Body) -> Targets {
    let mut references = body.references.clone();
    references.sort_unstable();
    references.dedup_by_key(|reference| reference.address);
    let is_instruction = |address: u64| body.index_of(address).is_some();
    let labels: Vec<u64> = references
        .iter()
        .filter(|reference| reference.kind != ReferenceKind::Access && is_instruction(reference.address))
        .map(|reference| reference.address)
        .collect();

    let mut targets = Targets { own: labels.clone(), ..Targets::default() };
    let mut scan = |entries: &mut dyn Iterator<Item = u64>| {
        let mut foreign = Vec::new();
        for entry in entries {
            if is_instruction(entry) {
                targets.own.push(entry);
                targets.foreign.append(&mut foreign);
            } else if unit.contains(entry) || !source.in_text(entry) || foreign.len() == FOREIGN_RUN {
                break;
            } else if !unit.ranges.iter().any(|range| range.end == entry) {
                foreign.push(entry);
            }
        }
    };
    for (index, reference) in references.iter().enumerate() {
        let table = reference.address;
        let bytes = source.bytes_from(table);
        let room = references.get(index + 1).map_or(u64::MAX, |next| next.address - table);
        let bytes = &bytes[..room.min(bytes.len() as u64) as usize];
        scan(&mut pointers(source, table, bytes));
        if let Some(constants) = source.facts.constants.iter().find(|constants| constants.contains(&table)) {
            let is_target = |&entry: &u64| entry != unit.entry() && is_instruction(entry);
            let length = pointers(source, table, bytes).take_while(is_target).count() as u64;
            let length = length.min((constants.end - table) / 8) as u32;
            targets.tables.extend((length > 0).then_some(Table { address: table, length }));
        }
        // Offsets count from the table itself, or from a label, as in `&&case - &&first`.
        for &base in std::iter::once(&table).chain(labels.iter().take(4)) {
            let offsets = bytes.as_chunks::<4>().0.iter().map(|entry| i64::from(i32::from_le_bytes(*entry)));
            scan(&mut offsets.map(|offset| base.wrapping_add_signed(offset)));
        }
    }
    targets
}

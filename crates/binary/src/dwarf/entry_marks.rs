//! Where GCC says that inlined calls begin.
//!
//! It puts a mark at the start of each, which stays in its place in the control flow when instructions move, and is
//! copied with the code around it. `DW_AT_entry_pc` names only one of the copies. But each is also a statement in the
//! line table, at the line and column of the function's name.

use super::{DebugInfo, DeclarationId, InlinedCall, SourcePosition};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryMark {
    pub address: u64,
    /// An index into [`super::Scopes::calls`].
    pub call: u32,
    /// False where it may as well be that of another instance of the template.
    pub is_certain: bool,
}

impl DebugInfo {
    /// `extent` is the code of `function`, and `ranges` are those of its `calls`, in their order.
    pub(super) fn entry_marks(
        &self,
        function: DeclarationId,
        extent: &[Range<u64>],
        calls: &[InlinedCall],
        ranges: &[(Range<u64>, u32)],
    ) -> Vec<EntryMark> {
        let mut headings = FxHashMap::default();
        let mut by_heading: FxHashMap<(SourcePosition, u16), Vec<u32>> = FxHashMap::default();
        for (index, call) in (0..).zip(calls).filter(|(_, call)| call.entry.is_some()) {
            if let Some(heading) = *headings.entry(call.function).or_insert_with(|| self.heading(call.function)) {
                by_heading.entry(heading).or_default().push(index);
            }
        }
        let mut marks: Vec<EntryMark> = Vec::new();
        if by_heading.is_empty() {
            return marks;
        }
        let table = self.line_table(function.unit);
        for row in extent.iter().flat_map(|range| table.statements_in(range)) {
            let position = self.position(function.unit, row.file.into(), row.line.into());
            let Some(namesakes) = position.and_then(|position| by_heading.get(&(position, row.column))) else {
                continue;
            };
            let address = row.address;
            let is_marked =
                |call: u32| marks.iter().rev().take_while(|mark| mark.address == address).any(|mark| mark.call == call);
            let stated =
                namesakes.iter().find(|&&call| calls[call as usize].entry == Some(address) && !is_marked(call));
            if let Some(&call) = stated {
                marks.push(EntryMark { address, call, is_certain: true });
            } else if address != extent[0].start {
                // At the function's own entry, the statement is its own heading.
                let nearness = namesakes.iter().map(|&call| (distance(ranges, call, address), is_marked(call), call));
                let Some((distance, _, call)) = nearness.min() else { continue };
                let is_same = |other: &u32| calls[*other as usize].function == calls[call as usize].function;
                marks.push(EntryMark { address, call, is_certain: distance == 0 || namesakes.iter().all(is_same) });
            }
        }
        marks.sort_by_key(|mark| mark.address);
        marks
    }
}

/// From an address to the nearest code of a call.
fn distance(ranges: &[(Range<u64>, u32)], call: u32, address: u64) -> u64 {
    let own = ranges[ranges.partition_point(|range| range.1 < call)..].iter().take_while(|range| range.1 == call);
    let distances = own.map(|(range, _)| range.start.saturating_sub(address).max(address.saturating_sub(range.end)));
    distances.min().unwrap_or(u64::MAX)
}

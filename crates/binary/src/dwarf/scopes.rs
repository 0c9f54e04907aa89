//! The functions of a unit, and the calls inlined into each.

use super::entry_marks::EntryMark;
use super::sections::Slice;
use super::units::UnitRef;
use super::{DebugInfo, DeclarationId, RangeMap, SourcePosition};
use crate::FileAddress;
use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use std::ops::Range;
use std::sync::OnceLock;

/// Far beyond what compilers do. It bounds the work for each address.
const DEEPEST_INLINING: usize = 512;

/// One copy of a function within another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InlinedCall {
    /// The copy's own entry in the debug info.
    pub id: DeclarationId,
    pub function: DeclarationId,
    pub site: Option<SourcePosition>,
    /// Tells apart the calls of one line, as the compiler encodes that; 0 where it does not.
    pub discriminator: u32,
    /// The copy that holds this one, as an earlier index into [`Scopes::calls`].
    pub parent: Option<u32>,
    /// It is no call, but the rest of the function around it, which GCC split off and then inlined again.
    pub is_split_half: bool,
    /// Where GCC says that it is entered.
    pub entry: Option<u64>,
}

/// What was inlined into one function.
#[derive(Debug)]
pub struct Scopes {
    pub function: DeclarationId,
    /// Each is followed by those that it holds.
    pub calls: Vec<InlinedCall>,
    /// In address order.
    pub entry_marks: Vec<EntryMark>,
    /// The innermost call from each address on, in address order.
    innermost: Vec<(u64, Option<u32>)>,
}

impl Scopes {
    /// The innermost inlined call that `address` belongs to, as an index into [`Self::calls`].
    pub fn call_at(&self, address: FileAddress) -> Option<u32> {
        self.innermost[..self.innermost.partition_point(|&(start, _)| start <= address.0)].last()?.1
    }

    /// The innermost calls that the code in `range` belongs to.
    pub fn calls_in(&self, range: Range<u64>) -> impl Iterator<Item = Option<u32>> {
        let later = &self.innermost[self.innermost.partition_point(|&(start, _)| start <= range.start)..];
        let later = later.iter().take_while(move |&&(start, _)| start < range.end).map(|&(_, call)| call);
        std::iter::once(self.call_at(FileAddress(range.start))).chain(later)
    }

    /// A call and those that hold it, innermost first.
    pub fn chain(&self, call: Option<u32>) -> impl Iterator<Item = &InlinedCall> {
        let get = |call: Option<u32>| Some(&self.calls[call? as usize]);
        std::iter::successors(get(call), move |call| get(call.parent))
    }
}

pub(super) struct Subprograms {
    by_address: RangeMap<usize>,
    entries: Vec<(UnitOffset, OnceLock<Box<Scopes>>)>,
}

/// The attributes that place an entry in the code and in its caller.
#[derive(Default)]
struct Placement {
    low: Option<AttributeValue<Slice>>,
    high: Option<AttributeValue<Slice>>,
    ranges: Option<AttributeValue<Slice>>,
    origin: Option<AttributeValue<Slice>>,
    call_file: Option<u64>,
    call_line: u64,
    call_column: u64,
    entry: Option<AttributeValue<Slice>>,
    discriminator: Option<u64>,
}

impl Placement {
    fn read(entries: &mut EntriesRaw<'_, Slice>, abbreviation: &Abbreviation) -> gimli::Result<Self> {
        let mut placement = Self::default();
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(specification)?;
            match attribute.name() {
                gimli::DW_AT_low_pc => placement.low = Some(attribute.value()),
                gimli::DW_AT_high_pc => placement.high = Some(attribute.value()),
                gimli::DW_AT_ranges => placement.ranges = Some(attribute.value()),
                gimli::DW_AT_abstract_origin => placement.origin = Some(attribute.value()),
                gimli::DW_AT_call_file => placement.call_file = attribute.udata_value(),
                gimli::DW_AT_call_line => placement.call_line = attribute.udata_value().unwrap_or(0),
                gimli::DW_AT_call_column => placement.call_column = attribute.udata_value().unwrap_or(0),
                gimli::DW_AT_entry_pc => placement.entry = Some(attribute.value()),
                gimli::DW_AT_GNU_discriminator => placement.discriminator = attribute.udata_value(),
                _ => {}
            }
        }
        Ok(placement)
    }

    fn for_each_range(&self, unit: UnitRef<'_>, mut visit: impl FnMut(Range<u64>)) -> Option<()> {
        if let Some(list) = self.ranges {
            let mut list = unit.attr_ranges(list).ok()??;
            while let Some(range) = list.next().ok()? {
                visit(range.begin..range.end);
            }
        } else {
            let low = unit.attr_address(self.low?).ok()??;
            let high = match self.high? {
                AttributeValue::Udata(size) => low.checked_add(size)?,
                address => unit.attr_address(address).ok()??,
            };
            visit(low..high);
        }
        Some(())
    }
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation.attributes().iter().any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

impl DebugInfo {
    /// The function that holds `address`.
    pub fn function_at(&self, address: FileAddress) -> Option<DeclarationId> {
        self.subprogram_at(address).map(|(function, _)| function)
    }

    /// What was inlined into the function that holds `address`.
    pub fn scopes_at(&self, address: FileAddress) -> Option<&Scopes> {
        let (function, scopes) = self.subprogram_at(address)?;
        Some(scopes.get_or_init(|| {
            let (mut calls, mut ranges) = (Vec::new(), Vec::new());
            let mut extent = Vec::new();
            self.read_calls(function, &mut extent, &mut calls, &mut ranges);
            let entry_marks = self.entry_marks(function, &extent, &calls, &ranges);
            ranges.retain(|(range, _)| !range.is_empty());
            Box::new(Scopes { function, calls, entry_marks, innermost: innermost_calls(ranges) })
        }))
    }

    fn subprogram_at(&self, address: FileAddress) -> Option<(DeclarationId, &OnceLock<Box<Scopes>>)> {
        self.by_address.at(address.0).find_map(|(_, unit)| {
            let subprograms = self.subprograms(unit);
            let (offset, scopes) = &subprograms.entries[subprograms.by_address.at(address.0).next()?.1];
            Some((DeclarationId { unit, offset: offset.0 }, scopes))
        })
    }

    pub(super) fn subprograms(&self, unit: usize) -> &Subprograms {
        self.units[unit].subprograms.get_or_init(|| {
            let (mut entries, mut ranges) = (Vec::new(), Vec::new());
            self.for_each_subprogram(unit, |offset, placement, unit| {
                placement.for_each_range(unit, |range| ranges.push((range, entries.len())));
                entries.push((offset, OnceLock::new()));
            });
            ranges.retain(|(range, _)| self.is_live(range));
            Subprograms { by_address: RangeMap::new(ranges), entries }
        })
    }

    fn for_each_subprogram(
        &self,
        unit: usize,
        mut visit: impl FnMut(UnitOffset, Placement, UnitRef<'_>),
    ) -> Option<()> {
        let unit = self.entries_of(unit)?;
        let mut entries = unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code(abbreviation) {
                visit(offset, Placement::read(&mut entries, abbreviation).ok()?, unit);
            } else {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
            }
        }
        Some(())
    }

    /// `extent` gets the ranges of the function itself, and `ranges` those of the calls, which may be empty.
    fn read_calls(
        &self,
        function: DeclarationId,
        extent: &mut Vec<Range<u64>>,
        calls: &mut Vec<InlinedCall>,
        ranges: &mut Vec<(Range<u64>, u32)>,
    ) -> Option<()> {
        let unit = self.entries_of(function.unit)?;
        let mut entries = unit.entries_raw(Some(UnitOffset(function.offset))).ok()?;
        let own = entries.read_abbreviation().ok()??;
        let own = Placement::read(&mut entries, own).ok()?;
        own.for_each_range(unit, |range| extent.extend(self.is_live(&range).then_some(range)));
        let own_origin = own.origin.and_then(|origin| self.follow(function.unit, origin));
        // The calls around the current entry, each with its depth.
        let mut open: Vec<(isize, u32)> = Vec::new();
        let mut nested_function = isize::MAX;
        while entries.next_depth() > 0 {
            let (depth, offset) = (entries.next_depth(), entries.next_offset().0);
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            open.truncate(open.partition_point(|&(outer, _)| outer < depth));
            if depth <= nested_function {
                nested_function = if abbreviation.tag() == gimli::DW_TAG_subprogram { depth } else { isize::MAX };
            }
            let is_call = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine && depth < nested_function;
            if !is_call || open.len() >= DEEPEST_INLINING {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                continue;
            }
            let placement = Placement::read(&mut entries, abbreviation).ok()?;
            let index = calls.len() as u32;
            placement.for_each_range(unit, |range| {
                ranges.extend(self.code.contains(&range.start).then_some((range, index)));
            });
            let origin = placement.origin.and_then(|origin| self.follow(function.unit, origin));
            let id = DeclarationId { offset, ..function };
            let site = placement.call_file.and_then(|file| self.position(function.unit, file, placement.call_line));
            let parent = open.last().map(|&(_, parent)| parent);
            let around = parent.map_or(own_origin, |parent| Some(calls[parent as usize].function));
            let is_called_from_heading = || self.heading(id) == site.map(|site| (site, placement.call_column as u16));
            calls.push(InlinedCall {
                id,
                function: origin.unwrap_or(id),
                site,
                discriminator: placement.discriminator.and_then(|stated| stated.try_into().ok()).unwrap_or(0),
                parent,
                is_split_half: origin.is_some() && origin == around && is_called_from_heading(),
                entry: placement.entry.and_then(|entry| unit.attr_address(entry).ok()?),
            });
            open.push((depth, index));
        }
        Some(())
    }
}

/// Inner calls come after those that hold them, so the innermost at an address is the last that covers it.
fn innermost_calls(mut ranges: Vec<(Range<u64>, u32)>) -> Vec<(u64, Option<u32>)> {
    let mut borders: Vec<u64> = ranges.iter().flat_map(|(range, _)| [range.start, range.end]).collect();
    borders.sort_unstable();
    borders.dedup();
    ranges.sort_unstable_by_key(|(range, _)| range.start);
    let mut ranges = ranges.into_iter().peekable();
    let mut covering = std::collections::BinaryHeap::new();
    let innermost = borders.into_iter().map(|border| {
        while let Some((range, call)) = ranges.next_if(|(range, _)| range.start <= border) {
            covering.push((call, range.end));
        }
        while covering.peek().is_some_and(|&(_, end)| end <= border) {
            covering.pop();
        }
        (border, covering.peek().map(|&(call, _)| call))
    });
    innermost.collect()
}

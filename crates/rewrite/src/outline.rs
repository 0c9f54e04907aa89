//! What a module's file says of its code, before any of it is decoded: its units, and the bytes between them.

use crate::gaps::Gaps;
use crate::instruction::Unit;
use crate::x86_64::decode::Source;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A unit's place among those of its module, which are in the order of their entries.
pub type UnitId = u32;

pub struct Outline {
    pub units: Vec<Unit>,
    /// For each unit, why the file itself says that it must stay.
    pub hazards: Vec<Option<&'static str>>,
    /// Every range with its unit, in address order.
    pub ranges: Vec<(Range<u64>, UnitId)>,
    pub entries: FxHashMap<u64, UnitId>,
    pub gaps: Gaps,
    /// The addresses in the code, other than entries, that relocated data holds. Sorted.
    pub inner_pointers: Vec<u64>,
}

impl Outline {
    pub fn of(source: Source) -> Self {
        let code = &source.facts.ranges;
        let functions = code.iter().filter(|code| code.parent.is_none());
        let mut units: Vec<Unit> = functions.map(|code| Unit { ranges: vec![code.range.clone()] }).collect();
        let entries: FxHashMap<u64, UnitId> = units.iter().map(Unit::entry).zip(0..).collect();
        let (mut hazards, mut ranges) = (vec![None; units.len()], Vec::with_capacity(code.len()));
        for code in code {
            let Some(&id) = entries.get(&code.parent.unwrap_or(code.range.start)) else { continue };
            if code.parent.is_some() {
                units[id as usize].ranges.push(code.range.clone());
            }
            hazards[id as usize] = hazards[id as usize].or(code.hazard);
            ranges.push((code.range.clone(), id));
        }

        let pointed_to = source.facts.pointers.iter().map(|&(_, address)| address);
        let mut inner_pointers: Vec<u64> =
            pointed_to.filter(|&address| source.in_text(address) && !entries.contains_key(&address)).collect();
        inner_pointers.sort_unstable();
        inner_pointers.dedup();
        let mut gaps = Gaps::find(source, &ranges);
        gaps.keep_unused_padding([&source.facts.landing_pads, &source.facts.labels, &inner_pointers]);
        Self { units, hazards, ranges, entries, gaps, inner_pointers }
    }

    pub fn unit(&self, id: UnitId) -> &Unit {
        &self.units[id as usize]
    }

    pub fn unit_at(&self, address: u64) -> Option<UnitId> {
        let (range, id) = self.ranges.get(self.first_range_after(address))?;
        range.contains(&address).then_some(*id)
    }

    pub fn is_entry(&self, address: u64) -> bool {
        self.entries.contains_key(&address)
    }

    /// Whether this is in a unit, but not its entry.
    pub fn is_interior(&self, address: u64) -> bool {
        !self.is_entry(address) && self.unit_at(address).is_some()
    }

    /// The unit that holds this address or follows it, and the one before. Padding belongs to one of them.
    pub fn units_near(&self, address: u64) -> impl Iterator<Item = UnitId> {
        let after = self.first_range_after(address);
        [after, after.wrapping_sub(1)].into_iter().filter_map(|index| Some(self.ranges.get(index)?.1))
    }

    /// The units with a range next to one of this unit's.
    pub fn neighbours(&self, id: UnitId) -> impl Iterator<Item = UnitId> {
        let places = self.unit(id).ranges.iter().map(|range| self.first_range_after(range.start));
        let beside = places.flat_map(|index| [index.wrapping_sub(1), index + 1]);
        beside.filter_map(|index| Some(self.ranges.get(index)?.1))
    }

    /// The padding that belongs to a range: before it and after it, each perhaps empty.
    pub fn padding_around(&self, code: &Range<u64>) -> [Range<u64>; 2] {
        let padding = &self.gaps.padding;
        let next = padding.partition_point(|gap| gap.start < code.end);
        let after = padding.get(next).filter(|gap| gap.start == code.end);
        // Without the padding before it, a tiny function that follows the C runtime's has no room.
        let is_ours = |gap: &&Range<u64>| gap.end == code.start && self.unit_at(gap.start.wrapping_sub(1)).is_none();
        let before = padding[..next].last().filter(is_ours);
        [before.cloned().unwrap_or(code.start..code.start), after.cloned().unwrap_or(code.end..code.end)]
    }

    /// The first range that ends after this address.
    fn first_range_after(&self, address: u64) -> usize {
        self.ranges.partition_point(|(range, _)| range.end <= address)
    }
}

/// Those of the sorted addresses that lie in `range`.
pub fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let after = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &after[..after.partition_point(|&address| address < range.end)]
}

//! What a compiler needs to find its own code again in a profile: symbols, discriminators, and who made a unit.

use super::{DebugInfo, DeclarationId, RangeMap};
use crate::FileAddress;
use rustc_hash::FxHashMap;

/// The numbers that tell apart the blocks of one line. Each unit's are read when it is first asked about.
pub struct Discriminators<'a> {
    info: &'a DebugInfo,
    by_unit: FxHashMap<usize, RangeMap<u32>>,
}

impl Discriminators<'_> {
    /// As the line table has it, and 0 where it has none. `function` holds the address.
    pub fn at(&mut self, function: DeclarationId, address: FileAddress) -> u32 {
        let read = || RangeMap::new(self.info.read_discriminators(function.unit).unwrap_or_default());
        self.by_unit.entry(function.unit).or_insert_with(read).at(address.0).next().map_or(0, |(_, found)| found)
    }
}

impl DebugInfo {
    pub fn discriminators(&self) -> Discriminators<'_> {
        Discriminators { info: self, by_unit: FxHashMap::default() }
    }

    fn read_discriminators(&self, unit: usize) -> Option<Vec<(std::ops::Range<u64>, u32)>> {
        let mut rows = self.units[unit].skeleton()?.line_program.clone()?.rows();
        let mut found = Vec::new();
        // Where the sequence starts, and the address and discriminator of the row before.
        let mut open: Option<(u64, u64, u32)> = None;
        while let Ok(Some((_, row))) = rows.next_row() {
            let (start, from, discriminator) = open.unwrap_or((row.address(), row.address(), 0));
            if discriminator != 0 && from < row.address() && self.is_live(&(start..row.address())) {
                found.push((from..row.address(), discriminator));
            }
            open = (!row.end_sequence()).then(|| (start, row.address(), row.discriminator().try_into().unwrap_or(0)));
        }
        Some(found)
    }

    /// A function's symbol or, where the debug info states none, its bare name.
    pub fn linkage_name(&self, function: DeclarationId) -> Option<String> {
        [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name].into_iter().find_map(|name| {
            let (unit, value) = self.chain(function).find_map(|(unit, entry)| Some((unit, entry.attr_value(name)?)))?;
            Some(self.entries_of(unit)?.attr_string(value).ok()?.to_string_lossy().into_owned())
        })
    }

    /// What the compiler of a function's unit calls itself.
    pub fn producer(&self, function: DeclarationId) -> Option<String> {
        let unit = self.entries_of(function.unit)?;
        let value = unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_producer)?;
        Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned())
    }
}

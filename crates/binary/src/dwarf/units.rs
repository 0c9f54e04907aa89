//! Compilation units: which addresses each covers, and where its entries are.

use super::lines::LineTable;
use super::scopes::Subprograms;
use super::sections::{Dwarf, Flavour, Slice};
use super::{DebugInfo, SourceFileId};
use crate::Binary;
use crate::debug_files::{path_of, split_unit_paths};
use gimli::{DebugInfoOffset, DwoId, UnitType};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(super) type UnitRef<'a> = gimli::UnitRef<'a, Slice>;
type SplitUnit = (Dwarf, gimli::Unit<Slice>);

pub(super) struct Unit {
    dwarf: Arc<Dwarf>,
    pub header: gimli::UnitHeader<Slice>,
    parsed: OnceLock<Option<Box<Parsed>>>,
    /// The entries of a skeleton unit.
    split: OnceLock<Option<Box<SplitUnit>>>,
    pub lines: OnceLock<LineTable>,
    pub subprograms: OnceLock<Subprograms>,
}

struct Parsed {
    unit: gimli::Unit<Slice>,
    /// By the numbers that the line table gives them.
    files: Vec<OnceLock<Option<SourceFileId>>>,
}

impl Unit {
    pub fn list(dwarf: &Arc<Dwarf>) -> Vec<Self> {
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok().flatten()).map(|header| Self {
            dwarf: dwarf.clone(),
            header,
            parsed: OnceLock::new(),
            split: OnceLock::new(),
            lines: OnceLock::new(),
            subprograms: OnceLock::new(),
        });
        units.collect()
    }

    fn parsed(&self) -> Option<&Parsed> {
        let parse = || {
            let unit = self.dwarf.unit(self.header).ok()?;
            let files = unit.line_program.as_ref().map_or(0, |program| program.header().file_names().len() + 1);
            Some(Box::new(Parsed { unit, files: vec![OnceLock::new(); files] }))
        };
        self.parsed.get_or_init(parse).as_deref()
    }

    /// The unit as the binary holds it, which has the line table.
    pub fn skeleton(&self) -> Option<UnitRef<'_>> {
        Some(self.parsed()?.unit.unit_ref(&self.dwarf))
    }

    pub fn file_slot(&self, number: u64) -> Option<&OnceLock<Option<SourceFileId>>> {
        self.parsed()?.files.get(usize::try_from(number).ok()?)
    }
}

impl DebugInfo {
    /// The unit with its entries, which may be in a `.dwo` or `.dwp` file.
    pub(super) fn entries_of(&self, unit: usize) -> Option<UnitRef<'_>> {
        let skeleton = self.units[unit].skeleton()?;
        let Some(id) = skeleton.dwo_id else { return Some(skeleton) };
        let split = self.units[unit].split.get_or_init(|| self.load_split(skeleton, id).map(Box::new));
        Some(split.as_deref().map_or(skeleton, |(dwarf, unit)| unit.unit_ref(dwarf)))
    }

    fn load_split(&self, skeleton: UnitRef<'_>, id: DwoId) -> Option<SplitUnit> {
        let with_unit = |dwarf: Dwarf| {
            let mut headers = dwarf.units();
            let headers = std::iter::from_fn(|| headers.next().ok().flatten());
            let mut unit = headers.filter_map(|header| dwarf.unit(header).ok()).find(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(&skeleton);
            Some((dwarf, unit))
        };
        let packaged = self.package.as_ref().and_then(|package| package.find_cu(id, &self.dwarf).ok().flatten());
        packaged.and_then(with_unit).or_else(|| {
            let name = skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?;
            let built_in = skeleton.comp_dir.map(|folder| folder.slice()).unwrap_or_default();
            let paths = split_unit_paths(&self.binary_path, path_of(built_in), path_of(name.slice()));
            let found = paths.iter().find_map(|path| {
                let mut dwarf = self.storage.dwarf(&Binary::open_in(self.root.as_ref(), path)?, Flavour::Split)?;
                dwarf.make_dwo(&self.dwarf);
                with_unit(dwarf)
            });
            if found.is_none() {
                self.missing_split_unit.get_or_init(|| paths[0].clone());
            }
            found
        })
    }

    /// The unit that holds `offset`, among the binary's own or those of the supplementary file.
    pub(super) fn unit_holding(&self, offset: DebugInfoOffset, supplementary: bool) -> Option<usize> {
        let among = if supplementary { self.own_units..self.units.len() } else { 0..self.own_units };
        let after = self.units[among.clone()].partition_point(|unit| unit.header.offset().0 <= offset.0);
        Some(among.start + after.checked_sub(1)?)
    }

    /// `.debug_aranges` spares parsing a unit, but not every compiler writes it.
    pub(super) fn unit_ranges(&self) -> Vec<(Range<u64>, usize)> {
        let mut ranges = Vec::new();
        let mut listed = vec![false; self.own_units];
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let Some(unit) = self.unit_holding(header.debug_info_offset(), false) else { continue };
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin..entry.range().end, unit));
                listed[unit] = true;
            }
        }
        for (index, unit) in self.units[..self.own_units].iter().enumerate() {
            let has_code = matches!(unit.header.type_(), UnitType::Compilation | UnitType::Skeleton(_));
            if listed[index] || !has_code {
                continue;
            }
            let before = ranges.len();
            if let Some(mut stated) = unit.skeleton().and_then(|unit| unit.unit_ranges().ok()) {
                while let Ok(Some(range)) = stated.next() {
                    ranges.push((range.begin..range.end, index));
                }
            }
            if ranges.len() == before {
                ranges.extend(self.line_table(index).sequences().map(|range| (range, index)));
            }
        }
        ranges.retain(|(range, _)| self.is_live(range));
        ranges
    }
}

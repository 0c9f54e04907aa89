//! Source lines and inlining, from DWARF. Each unit is read when it is first asked about, by any thread.
//!
//! Debug info that is corrupt counts as missing, from the fault to the end of its unit.

mod declarations;
mod entry_marks;
mod feedback;
mod lines;
mod scopes;
mod sections;
mod units;
pub mod variables;

pub use declarations::{Declaration, DeclarationId};
pub use entry_marks::EntryMark;
pub use feedback::Discriminators;
pub use lines::{LineRange, SourceFileId, SourcePosition};
pub use scopes::{InlinedCall, Scopes};
pub(crate) use sections::endian_of;

use crate::{Binary, FileAddress, Root, debug_files};
use rustc_hash::FxHashMap;
use sections::{Dwarf, Flavour, Slice, Storage};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use units::Unit;

/// Ranges that may overlap, each with a value, for lookup by address.
struct RangeMap<T> {
    /// By start, each with the greatest end so far.
    entries: Vec<(Range<u64>, u64, T)>,
}

impl<T: Copy + Ord> RangeMap<T> {
    fn new(mut ranges: Vec<(Range<u64>, T)>) -> Self {
        ranges.sort_unstable_by_key(|(range, value)| (range.start, std::cmp::Reverse(*value)));
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// The ranges that hold `address`: the last to start first, and of equals the least value, as linkers keep the
    /// first copy of a function.
    fn at(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, T)> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.start <= address)];
        let reaching = before.iter().rev().take_while(move |(_, reach, _)| *reach > address);
        reaching.filter(move |(range, ..)| range.end > address).map(|(range, _, value)| (range, *value))
    }

    fn next_start(&self, address: u64) -> Option<u64> {
        self.entries.get(self.entries.partition_point(|(range, ..)| range.start <= address)).map(|entry| entry.0.start)
    }
}

/// One level of the inlining at an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InlineFrame {
    /// The inlined function; `None` for the function that holds the code.
    pub inlined: Option<DeclarationId>,
    pub position: Option<SourcePosition>,
}

pub struct DebugInfo {
    dwarf: Arc<Dwarf>,
    /// Those of the binary, then those of the supplementary file, each in the order of their offsets.
    units: Vec<Unit>,
    own_units: usize,
    by_address: RangeMap<usize>,
    /// Debug info of code that the linker dropped points outside these addresses.
    code: Range<u64>,
    binary_path: PathBuf,
    root: Option<Arc<Root>>,
    package: Option<gimli::DwarfPackage<Slice>>,
    files: Mutex<lines::SourceFiles>,
    names: RwLock<FxHashMap<DeclarationId, declarations::Names>>,
    missing_split_unit: OnceLock<PathBuf>,
    /// Last, so that it is dropped after all that points into it.
    storage: Storage,
}

impl DebugInfo {
    pub(crate) fn read(binary: &Binary) -> Option<Self> {
        let file = binary.dwarf_file()?;
        let storage = Storage::default();
        let mut dwarf = storage.dwarf(file, Flavour::Whole)?;
        dwarf.sup =
            debug_files::find_supplement(file).and_then(|sup| storage.dwarf(&sup, Flavour::Whole)).map(Arc::new);
        let dwarf = Arc::new(dwarf);
        let mut units = Unit::list(&dwarf);
        let own_units = units.len();
        units.extend(dwarf.sup.iter().flat_map(Unit::list));
        let code = binary.code_ranges();
        let mut info = Self {
            units,
            own_units,
            by_address: RangeMap::new(Vec::new()),
            code: code.first()?.start.max(1)..code.last()?.end,
            binary_path: binary.path().into(),
            root: binary.root().cloned(),
            package: debug_files::find_package(binary, file).and_then(|package| storage.package(&package)),
            files: Mutex::default(),
            names: RwLock::default(),
            missing_split_unit: OnceLock::new(),
            dwarf,
            storage,
        };
        info.by_address = RangeMap::new(info.unit_ranges());
        Some(info)
    }

    /// The line of the instruction at `address`: within inlined code, that of the innermost function.
    pub fn position_at(&self, address: FileAddress) -> Option<SourcePosition> {
        self.lines_in(address.0..address.0.saturating_add(1)).first()?.position
    }

    /// The function that holds `address` and those inlined there, outermost first. Never empty.
    pub fn frames_at(&self, address: FileAddress) -> Vec<InlineFrame> {
        let mut frames = Vec::new();
        let mut position = self.position_at(address);
        if let Some(scopes) = self.scopes_at(address) {
            for call in scopes.chain(scopes.call_at(address)).filter(|call| !call.is_split_half) {
                frames.push(InlineFrame { inlined: Some(call.function), position });
                position = call.site;
            }
        }
        frames.push(InlineFrame { inlined: None, position });
        frames.reverse();
        frames
    }

    /// Where the function that starts at `entry` is defined.
    pub fn definition_at(&self, entry: FileAddress) -> Option<SourcePosition> {
        let declared = self.function_at(entry).and_then(|function| self.declared_at(function));
        declared.or_else(|| self.frames_at(entry)[0].position)
    }

    /// Reads ahead, for as long as `go_on` says, what lookups would otherwise read when they first need it.
    pub fn index_units(&self, go_on: impl Fn() -> bool) {
        for unit in (0..self.own_units).take_while(|_| go_on()) {
            self.line_table(unit);
            self.subprograms(unit);
        }
    }

    /// The size of the entries, which [`Self::index_units`] takes time in proportion to.
    pub fn size(&self) -> usize {
        gimli::Section::reader(&self.dwarf.debug_info).len()
    }

    /// The greatest DWARF version among the units.
    pub fn version(&self) -> Option<u16> {
        self.units[..self.own_units].iter().map(|unit| unit.header.version()).max()
    }

    /// The first `.dwo` file that a lookup needed and did not find. Lines are known without it, inlining is not.
    pub fn missing_split_unit(&self) -> Option<&std::path::Path> {
        self.missing_split_unit.get().map(PathBuf::as_path)
    }

    /// As [`Self::missing_split_unit`], after looking for every unit.
    pub fn check_split_units(&self) -> Option<&std::path::Path> {
        (0..self.own_units).find_map(|unit| self.entries_of(unit).and(self.missing_split_unit()))
    }

    fn is_live(&self, range: &Range<u64>) -> bool {
        self.code.contains(&range.start) && !range.is_empty()
    }
}

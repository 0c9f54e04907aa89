//! Location lists, with GCC's views.

use super::{DeclarationId, Slice, Variables};
use gimli::{AttributeValue, DwarfFileType, Expression, RawLocListEntry, Reader};

/// GCC numbers the states that lie between two instructions, from 0: statements that need no code may change
/// variables there. Other compilers describe only the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct View(pub u64);

impl View {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(u64::MAX);
}

impl Variables<'_> {
    /// At which an inlined call begins.
    pub fn entry_view(&self, call: DeclarationId) -> View {
        View(self.entry(call).and_then(|it| it.attr(gimli::DW_AT_GNU_entry_view)?.udata_value()).unwrap_or(0))
    }

    pub fn has_views(&self, variable: DeclarationId) -> bool {
        self.entry(variable).is_some_and(|entry| entry.has_attr(gimli::DW_AT_GNU_locviews))
    }

    /// The expression that `attribute` of `owner` has at one moment.
    pub(super) fn expression_at(
        &self,
        owner: DeclarationId,
        attribute: gimli::DwAt,
        moment: (u64, View),
    ) -> Option<(usize, Expression<Slice>)> {
        let (number, location) = self.attribute(owner, attribute)?;
        if let Some(expression) = location.exprloc_value() {
            return Some((number, expression));
        }
        let unit = self.info.entries_of(number)?;
        let encoding = unit.encoding();
        let is_split = unit.dwarf.file_type == DwarfFileType::Dwo;
        let load = || self.info.storage.location_lists(self.binary.dwarf_file()?);
        let lists = if is_split { &unit.dwarf.locations } else { self.lists.get_or_init(load).as_ref()? };
        let offset = match location {
            AttributeValue::LocationListsRef(offset) => offset,
            AttributeValue::DebugLocListsIndex(index) => lists.get_offset(encoding, unit.loclists_base, index).ok()?,
            _ => return None,
        };
        // Only the raw list has the ranges that begin and end at one address.
        let list =
            if is_split { lists.raw_locations_dwo(offset, encoding) } else { lists.raw_locations(offset, encoding) };
        // In a split file, GCC counts from the end of the header.
        let views_base = if is_split { unit.loclists_base.0 } else { 0 };
        let (mut list, mut base) = (list.ok()?, unit.low_pc);
        let mut views =
            self.views(owner, lists, encoding.version, views_base).filter(|_| attribute == gimli::DW_AT_location);
        while let Some(entry) = list.next().ok()? {
            let (begin, end, expression) = match entry {
                RawLocListEntry::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                RawLocListEntry::BaseAddressx { addr } => {
                    base = unit.address(addr).ok()?;
                    continue;
                }
                RawLocListEntry::AddressOrOffsetPair { begin, end, data }
                | RawLocListEntry::OffsetPair { begin, end, data } => {
                    (base.saturating_add(begin), base.saturating_add(end), data)
                }
                RawLocListEntry::StartEnd { begin, end, data } => (begin, end, data),
                RawLocListEntry::StartLength { begin, length, data } => (begin, begin.saturating_add(length), data),
                RawLocListEntry::StartxEndx { begin, end, data } => {
                    (unit.address(begin).ok()?, unit.address(end).ok()?, data)
                }
                RawLocListEntry::StartxLength { begin, length, data } => {
                    let begin = unit.address(begin).ok()?;
                    (begin, begin.saturating_add(length), data)
                }
                RawLocListEntry::DefaultLocation { data } => (0, u64::MAX, data),
            };
            let mut next_view = || views.as_mut().and_then(|views| views.read_uleb128().ok()).map_or(View::FIRST, View);
            if ((begin, next_view())..(end, next_view())).contains(&moment) {
                return Some((number, expression));
            }
        }
        None
    }

    /// A pair of numbers for each range of the variable's list.
    fn views(
        &self,
        variable: DeclarationId,
        lists: &gimli::LocationLists<Slice>,
        version: u16,
        base: usize,
    ) -> Option<Slice> {
        let (_, AttributeValue::SecOffset(offset)) = self.attribute(variable, gimli::DW_AT_GNU_locviews)? else {
            return None;
        };
        // gimli lends the sections in no other way: that of DWARF 4, and then that of DWARF 5.
        let mut sections = Vec::new();
        lists.borrow(|&section| sections.push(section));
        let mut views = *sections.get(usize::from(version >= 5))?;
        views.skip(base.checked_add(offset)?).ok().map(|()| views)
    }
}

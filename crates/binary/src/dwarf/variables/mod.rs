//! What probes need of DWARF: functions by name, statements, variables, their types and where they are.

mod functions;
mod index;
mod lists;
mod locations;
mod statements;
mod types;

pub use functions::{FunctionScopes, Scope, ScopeKind};
pub use index::FunctionCopy;
pub use lists::View;
pub use locations::{ARGUMENT_REGISTERS, FramePoint};
pub use statements::LineRow;
pub use types::{Enumeration, Member, Record, Type, TypeRef, Variant, Variants};

use super::sections::Slice;
use super::{DebugInfo, DeclarationId};
use crate::Binary;
use gimli::{AttributeValue, DwAt, UnitOffset};
use std::sync::OnceLock;

type Entry = gimli::DebuggingInformationEntry<Slice>;

/// Each part is read when it is first needed. What is corrupt counts as missing.
pub struct Variables<'a> {
    binary: &'a Binary,
    info: &'a DebugInfo,
    index: OnceLock<index::Index>,
    lists: OnceLock<Option<gimli::LocationLists<Slice>>>,
    rows: Vec<OnceLock<Vec<LineRow>>>,
}

impl<'a> Variables<'a> {
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let info = binary.debug_info()?;
        let rows = (0..info.own_units).map(|_| OnceLock::new()).collect();
        Some(Self { binary, info, index: OnceLock::new(), lists: OnceLock::new(), rows })
    }

    pub fn info(&self) -> &'a DebugInfo {
        self.info
    }

    /// Without its scopes.
    pub fn name(&self, id: DeclarationId) -> Option<String> {
        self.text(id, gimli::DW_AT_name)
    }

    /// A variable's type, or what a function returns.
    pub fn type_of(&self, id: DeclarationId) -> Type {
        self.resolve(&TypeRef::Entry(self.linked(id, gimli::DW_AT_type)))
    }

    pub fn is_rust(&self, id: DeclarationId) -> bool {
        let language = self.root(id).and_then(|root| self.attribute(root, gimli::DW_AT_language));
        matches!(language, Some((_, AttributeValue::Language(gimli::DW_LANG_Rust))))
    }

    /// Whether the compiler says that it changed how the function is called or what it returns.
    pub fn has_private_convention(&self, function: DeclarationId) -> bool {
        self.number(function, gimli::DW_AT_calling_convention) == Some(gimli::DW_CC_nocall.0.into())
    }

    pub fn is_from_gcc(&self, id: DeclarationId) -> bool {
        self.info.is_from_gcc(id.unit)
    }

    /// Clang describes the calls of optimised functions only.
    pub fn is_optimised_by_llvm(&self, function: DeclarationId) -> bool {
        let marks = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
        !self.is_from_gcc(function) && marks.into_iter().any(|mark| self.attribute(function, mark).is_some())
    }

    /// Whether it is a function of C with a prototype, or of C++, and names no other convention.
    pub fn is_declared_in_c(&self, function: DeclarationId) -> bool {
        use gimli::*;
        const CPP: [DwLang; 5] = [
            DW_LANG_C_plus_plus,
            DW_LANG_C_plus_plus_11,
            DW_LANG_C_plus_plus_14,
            DW_LANG_C_plus_plus_17,
            DW_LANG_C_plus_plus_20,
        ];
        let language = self.root(function).and_then(|root| self.attribute(root, DW_AT_language));
        let is_cpp = matches!(language, Some((_, AttributeValue::Language(it))) if CPP.contains(&it));
        let has_prototype = self.attribute(function, DW_AT_prototyped).is_some() && !self.is_rust(function);
        (is_cpp || has_prototype) && self.attribute(function, DW_AT_calling_convention).is_none()
    }

    fn root(&self, id: DeclarationId) -> Option<DeclarationId> {
        Some(DeclarationId { offset: self.info.entries_of(id.unit)?.header.root_offset().0, ..id })
    }

    fn entry(&self, id: DeclarationId) -> Option<Entry> {
        self.info.entries_of(id.unit)?.entry(UnitOffset(id.offset)).ok()
    }

    /// Of the entry or of those that it takes attributes from, with the unit that states it.
    fn attribute(&self, id: DeclarationId, name: DwAt) -> Option<(usize, AttributeValue<Slice>)> {
        self.info.chain(id).find_map(|(unit, entry)| Some((unit, entry.attr_value(name)?)))
    }

    fn number(&self, id: DeclarationId, name: DwAt) -> Option<u64> {
        self.info.chain(id).find_map(|(_, entry)| entry.attr_value_raw(name)?.udata_value())
    }

    fn text(&self, id: DeclarationId, name: DwAt) -> Option<String> {
        let (unit, value) = self.attribute(id, name)?;
        Some(self.info.entries_of(unit)?.attr_string(value).ok()?.to_string_lossy().into_owned())
    }

    fn linked(&self, id: DeclarationId, name: DwAt) -> Option<DeclarationId> {
        let (unit, value) = self.attribute(id, name)?;
        self.info.follow(unit, value)
    }

    /// Every entry within one, in order. Its children have the depth 1.
    fn descendants(&self, id: DeclarationId) -> impl Iterator<Item = (DeclarationId, Entry)> {
        let unit = self.info.entries_of(id.unit);
        let mut cursor = unit.and_then(|unit| unit.unit.entries_at_offset(UnitOffset(id.offset)).ok());
        let entries = std::iter::from_fn(move || cursor.as_mut()?.next_dfs().ok()?.cloned());
        let within = entries.skip(1).take_while(|entry| entry.depth > 0);
        within.map(move |entry| (DeclarationId { offset: entry.offset.0, ..id }, entry))
    }

    fn children(&self, id: DeclarationId) -> impl Iterator<Item = (DeclarationId, Entry)> {
        self.descendants(id).filter(|(_, entry)| entry.depth == 1)
    }
}

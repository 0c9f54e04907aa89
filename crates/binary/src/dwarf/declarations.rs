//! The names of functions and where they are defined.

use super::sections::Slice;
use super::{DebugInfo, SourcePosition};
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};
use std::sync::PoisonError;

/// A copy refers to its abstract function, and that to its declaration. Longer chains are cycles.
const LONGEST_CHAIN: usize = 8;
const DEEPEST_SCOPE: usize = 16;

/// Stands for a function's entry within one [`DebugInfo`]. Each unit that uses a function may have its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeclarationId {
    pub(super) unit: usize,
    pub(super) offset: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    /// Demangled.
    pub name: Option<String>,
    pub symbol: Option<String>,
    pub position: Option<SourcePosition>,
}

/// What has been read of a function's entries. Every copy of an inlined function asks again.
pub(super) struct Names {
    declaration: Declaration,
    bare: Option<Box<str>>,
}

impl DebugInfo {
    pub fn declaration(&self, function: DeclarationId) -> Declaration {
        self.with_names(function, |names| names.declaration.clone())
    }

    fn with_names<T>(&self, function: DeclarationId, take: impl FnOnce(&Names) -> T) -> T {
        if let Some(names) = self.names.read().unwrap_or_else(PoisonError::into_inner).get(&function) {
            return take(names);
        }
        let stated = self.stated_declaration(function);
        let declaration = self.qualified_method(function, &stated).unwrap_or(stated);
        let names = Names { declaration, bare: self.read_bare_name(function) };
        let taken = take(&names);
        self.names.write().unwrap_or_else(PoisonError::into_inner).insert(function, names);
        taken
    }

    /// GCC gives no symbol to a method that is private to its unit, and to a lambda no line either. The entries around
    /// it stand in.
    fn qualified_method(&self, function: DeclarationId, stated: &Declaration) -> Option<Declaration> {
        let is_call_operator = |name: &String| name.starts_with("operator()");
        let has_this = || self.chain(function).any(|(_, entry)| entry.attr(gimli::DW_AT_object_pointer).is_some());
        let own =
            stated.name.as_ref().filter(|name| stated.symbol.is_none() && (is_call_operator(name) || has_this()))?;
        let (mut names, mut position, mut inner) = (vec![own.clone()], stated.position, function);
        for _ in 0..DEEPEST_SCOPE {
            let (unit, declared) = self.chain(inner).last()?;
            let Some((tag, outer)) = self.scope_around(unit, declared.offset()) else { break };
            let scope = self.stated_declaration(outer);
            let unnamed = match tag {
                gimli::DW_TAG_namespace => "(anonymous namespace)",
                _ if names.last().is_some_and(is_call_operator) => "{lambda}",
                _ => "{unnamed type}",
            };
            names.push(scope.name.unwrap_or_else(|| unnamed.into()));
            (position, inner) = (position.or(scope.position), outer);
            // A name that comes from a symbol has its scopes already.
            if scope.symbol.is_some() {
                break;
            }
        }
        names.reverse();
        Some(Declaration { name: Some(names.join("::")), symbol: None, position })
    }

    /// The innermost function, type or namespace that holds an entry.
    fn scope_around(&self, unit: usize, entry: UnitOffset) -> Option<(gimli::DwTag, DeclarationId)> {
        let entries = self.entries_of(unit)?;
        let (mut at, mut scope) = (entries.header.root_offset(), None);
        loop {
            let mut tree = entries.entries_tree(Some(at)).ok()?;
            let (mut children, mut holder) = (tree.root().ok()?.children(), None);
            while let Some(child) = children.next().ok()?.filter(|child| child.entry().offset() <= entry) {
                holder = Some((child.entry().tag(), child.entry().offset()));
            }
            let (tag, offset) = holder?;
            if offset == entry {
                return scope;
            }
            if tag != gimli::DW_TAG_lexical_block {
                scope = Some((tag, DeclarationId { unit, offset: offset.0 }));
            }
            at = offset;
        }
    }

    fn stated_declaration(&self, function: DeclarationId) -> Declaration {
        let text = |names: &[gimli::DwAt]| {
            self.chain(function).find_map(|(unit, entry)| {
                let value = names.iter().find_map(|&name| entry.attr_value(name))?;
                Some(self.entries_of(unit)?.attr_string(value).ok()?.to_string_lossy().into_owned())
            })
        };
        let symbol = text(&[gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name]);
        let demangled = symbol.as_deref().map(crate::demangle).filter(|name| Some(&**name) != symbol.as_deref());
        let name = demangled.map(Into::into).or_else(|| text(&[gimli::DW_AT_name])).or_else(|| symbol.clone());
        Declaration { name, symbol, position: self.declared_at(function) }
    }

    /// Whether the function's unit is in C, where a name needs no mangling to be a symbol.
    pub fn is_written_in_c(&self, function: DeclarationId) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        let language = self
            .entries_of(function.unit)
            .and_then(|unit| unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_language));
        matches!(
            language,
            Some(AttributeValue::Language(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17))
        )
    }

    /// Whether it is a closure of Rust's or a lambda of C++'s. Any other call operator passes for one too.
    pub fn is_closure(&self, function: DeclarationId) -> bool {
        let is_closure = |name: &str| name.starts_with("{closure") || name == "operator()";
        self.with_names(function, |names| names.bare.as_deref().is_some_and(is_closure))
    }

    /// The name as a call spells it: without scopes, and without the arguments of a template.
    pub fn bare_name(&self, function: DeclarationId) -> Option<Box<str>> {
        self.with_names(function, |names| names.bare.clone())
    }

    /// The position of [`Self::declaration`], all of which is read and kept.
    pub fn definition_of(&self, function: DeclarationId) -> Option<SourcePosition> {
        self.with_names(function, |names| names.declaration.position)
    }

    fn read_bare_name(&self, function: DeclarationId) -> Option<Box<str>> {
        let name = self
            .chain(function)
            .find_map(|(unit, entry)| self.entries_of(unit)?.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok())?;
        Some(String::from_utf8_lossy(name.slice().split(|&byte| byte == b'<').next()?).into())
    }

    /// The line and the column of a function's name.
    pub(super) fn heading(&self, function: DeclarationId) -> Option<(SourcePosition, u16)> {
        let column = self.chain(function).find_map(|(_, entry)| entry.attr(gimli::DW_AT_decl_column)?.udata_value());
        Some((self.declared_at(function)?, column.unwrap_or(0) as u16))
    }

    pub fn declared_at(&self, function: DeclarationId) -> Option<SourcePosition> {
        // A definition states only what differs from its declaration, so the two may come from different entries.
        let (mut file, mut line) = (None, None);
        for (unit, entry) in self.chain(function) {
            let number = |name| entry.attr(name).and_then(gimli::Attribute::udata_value);
            file = file.or_else(|| Some((unit, number(gimli::DW_AT_decl_file)?)));
            line = line.or_else(|| number(gimli::DW_AT_decl_line));
            if let (Some((unit, file)), Some(line)) = (file, line) {
                return self.position(unit, file, line);
            }
        }
        None
    }

    /// A function's entry and those that it takes attributes from, each with its unit.
    pub(super) fn chain(
        &self,
        function: DeclarationId,
    ) -> impl Iterator<Item = (usize, DebuggingInformationEntry<Slice>)> {
        let mut next = Some(function);
        let entries = std::iter::from_fn(move || {
            let DeclarationId { unit, offset } = next?;
            let entry = self.entries_of(unit)?.entry(UnitOffset(offset)).ok()?;
            let link = entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification));
            next = link.and_then(|link| self.follow(unit, link));
            Some((unit, entry))
        });
        entries.take(LONGEST_CHAIN)
    }

    /// The entry that a reference made in `unit` leads to.
    pub(super) fn follow(&self, unit: usize, reference: AttributeValue<Slice>) -> Option<DeclarationId> {
        let (offset, supplementary) = match reference {
            AttributeValue::UnitRef(offset) => return Some(DeclarationId { unit, offset: offset.0 }),
            AttributeValue::DebugInfoRef(offset) => (offset, unit >= self.own_units),
            AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            _ => return None,
        };
        let is_split = self.entries_of(unit)?.dwarf.file_type == gimli::DwarfFileType::Dwo;
        let unit = if is_split { unit } else { self.unit_holding(offset, supplementary)? };
        Some(DeclarationId { unit, offset: offset.to_unit_offset(&self.entries_of(unit)?.header)?.0 })
    }
}

//! Finds functions, globals and types by name, in one pass over every unit.

use super::{DeclarationId, Slice, Variables};
use gimli::DwTag;
use rayon::prelude::*;
use std::borrow::Cow;

const DEEPEST_PATH: usize = 64;

struct Indexed {
    id: DeclarationId,
    tag: DwTag,
    name: Option<Slice>,
    /// The namespace, type or function around it.
    parent: Option<DeclarationId>,
    /// The entry that it is a copy or the definition of.
    origin: Option<DeclarationId>,
    /// It has code, a location or a size.
    is_defined: bool,
}

/// In the order of their ids.
pub(super) struct Index(Vec<Indexed>);

/// Machine code of a function: out of line, or inlined into another.
#[derive(Clone, Copy, Debug)]
pub struct FunctionCopy {
    pub copy: DeclarationId,
    /// The function that holds the code, which is `copy` unless it is inlined.
    pub within: DeclarationId,
    /// The entry that names it, which copies of one unit share.
    pub named_by: DeclarationId,
}

impl Index {
    fn get(&self, id: DeclarationId) -> Option<&Indexed> {
        self.0.binary_search_by_key(&id, |entry| entry.id).ok().map(|index| &self.0[index])
    }

    /// The declaration, which stands in the right namespace.
    fn source_of<'a>(&'a self, entry: &'a Indexed) -> &'a Indexed {
        std::iter::successors(Some(entry), |entry| self.get(entry.origin?)).take(8).last().unwrap_or(entry)
    }

    fn name_of<'a>(&'a self, entry: &'a Indexed) -> Cow<'a, str> {
        let name = self.source_of(entry).name.or(entry.name);
        name.map_or(Cow::Borrowed(""), |name| String::from_utf8_lossy(name.slice()))
    }

    fn path_of(&self, entry: &Indexed) -> String {
        let outwards = std::iter::successors(Some(entry), |entry| self.get(self.source_of(entry).parent?));
        let names = outwards.take(DEEPEST_PATH).map(|entry| self.name_of(entry));
        let mut names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        names.reverse();
        names.join("::")
    }
}

fn is_record(tag: DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
}

fn is_function(tag: DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine)
}

impl Variables<'_> {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let of_unit = |unit| {
                let mut entries = Vec::new();
                self.index_unit(unit, &mut entries);
                entries
            };
            Index((0..self.info.units.len()).into_par_iter().flat_map_iter(of_unit).collect())
        })
    }

    fn index_unit(&self, number: usize, found: &mut Vec<Indexed>) -> Option<()> {
        let unit = self.info.entries_of(number)?;
        let mut entries = unit.entries_raw(None).ok()?;
        let mut open: Vec<(isize, DeclarationId, DwTag)> = Vec::new();
        while !entries.is_empty() {
            let (depth, id) = (entries.next_depth(), DeclarationId { unit: number, offset: entries.next_offset().0 });
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            open.truncate(open.partition_point(|&(outer, ..)| outer < depth));
            let (tag, around) = (abbreviation.tag(), open.last());
            let is_wanted = match tag {
                gimli::DW_TAG_variable => !around.is_some_and(|&(.., outer)| is_function(outer)),
                // Before DWARF 5, a static member is declared as a member.
                gimli::DW_TAG_member => abbreviation.attributes().iter().any(|it| it.name() == gimli::DW_AT_external),
                _ => is_function(tag) || is_record(tag) || tag == gimli::DW_TAG_namespace,
            };
            if !is_wanted {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                continue;
            }
            let parent = around.map(|&(_, parent, _)| parent);
            let mut entry = Indexed { id, tag, name: None, parent, origin: None, is_defined: false };
            for &specification in abbreviation.attributes() {
                let attribute = entries.read_attribute(specification).ok()?;
                match attribute.name() {
                    gimli::DW_AT_name => entry.name = unit.attr_string(attribute.value()).ok(),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        entry.origin = self.info.follow(number, attribute.value())
                    }
                    gimli::DW_AT_low_pc
                    | gimli::DW_AT_ranges
                    | gimli::DW_AT_location
                    | gimli::DW_AT_const_value
                    | gimli::DW_AT_byte_size => entry.is_defined = true,
                    _ => {}
                }
            }
            found.push(entry);
            if tag != gimli::DW_TAG_inlined_subroutine {
                open.push((depth, id, tag));
            }
        }
        Some(())
    }

    /// The name of a function, a global or a type, after those of the namespaces and types around it.
    pub fn path(&self, id: DeclarationId) -> String {
        let index = self.index();
        index.get(id).map(|entry| index.path_of(entry)).unwrap_or_default()
    }

    /// All code of the functions whose own name, without its scopes, is `wanted`.
    pub fn copies(&self, wanted: impl Fn(&str) -> bool) -> Vec<FunctionCopy> {
        let index = self.index();
        let code = index.0.iter().filter(|entry| is_function(entry.tag) && entry.is_defined);
        let copy = |entry: &Indexed| {
            let within = if entry.tag == gimli::DW_TAG_subprogram { entry.id } else { entry.parent? };
            Some(FunctionCopy { copy: entry.id, within, named_by: index.source_of(entry).id })
        };
        code.filter(|entry| wanted(&index.name_of(entry))).filter_map(copy).collect()
    }

    /// The globals and thread-locals whose path holds `word`, each with that path. Those that `near`'s own unit
    /// defines come first, and mere declarations last.
    pub fn globals(&self, word: &str, near: DeclarationId) -> Vec<(String, DeclarationId)> {
        let index = self.index();
        let variables = index.0.iter().filter(|it| matches!(it.tag, gimli::DW_TAG_variable | gimli::DW_TAG_member));
        // Rust's thread-locals are named after the macro's own static.
        let may_match = |entry: &&Indexed| {
            let name = index.name_of(entry);
            name.contains(word) || name.ends_with("VAL")
        };
        let mut found: Vec<&Indexed> = variables.filter(may_match).collect();
        let is_external = |entry: &Indexed| self.attribute(entry.id, gimli::DW_AT_external).is_some();
        found.sort_by_cached_key(|it| (!it.is_defined, it.id.unit != near.unit, !is_external(it)));
        let paths = found.into_iter().map(|entry| (index.path_of(entry), entry.id));
        paths.filter(|(path, _)| path.contains(word)).collect()
    }

    /// The globals that have a fixed address, each after that address.
    pub fn globals_by_address(&self) -> Vec<(u64, DeclarationId)> {
        let address_of = |id: DeclarationId| {
            let (unit, location) = self.attribute(id, gimli::DW_AT_location)?;
            let unit = self.info.entries_of(unit)?;
            let mut operations = location.exprloc_value()?.operations(unit.encoding());
            match (operations.next().ok()??, operations.next().ok()?) {
                (gimli::Operation::Address { address }, None) => Some(address),
                (gimli::Operation::AddressIndex { index }, None) => unit.address(index).ok(),
                _ => None,
            }
        };
        let variables = self.index().0.iter().filter(|it| it.tag == gimli::DW_TAG_variable && it.is_defined);
        variables.filter_map(|variable| Some((address_of(variable.id)?, variable.id))).collect()
    }

    /// The definition of a type that one unit only declares.
    pub(super) fn definition_of(&self, declared: DeclarationId) -> Option<DeclarationId> {
        let index = self.index();
        let declared = index.get(declared)?;
        let (name, path) = (declared.name?.slice(), index.path_of(declared));
        let mut records = index.0.iter().filter(|entry| is_record(entry.tag) && entry.is_defined);
        Some(records.find(|it| it.name.is_some_and(|own| own.slice() == name) && index.path_of(it) == path)?.id)
    }
}

//! Types, one level at a time. Typedefs and qualifiers are looked through.

use super::{DeclarationId, Entry, Variables};
use gimli::AttributeValue;
use std::sync::Arc;

/// Typedefs, qualifiers and dimensions in a row. More are a cycle.
const LONGEST_CHAIN: usize = 32;

/// Sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Boolean,
    Integer {
        size: u64,
        signed: bool,
    },
    Character {
        size: u64,
        signed: bool,
    },
    /// Sixteen bytes are the x87's format.
    Float {
        size: u64,
    },
    Enumeration(Arc<Enumeration>),
    /// A reference stands for what it points to: those of C++ and Rust, and `Box`.
    Pointer {
        target: TypeRef,
        is_reference: bool,
    },
    Array {
        element: Box<Type>,
        length: Option<u64>,
    },
    Record(Arc<Record>),
    /// One that is not described, or not understood.
    Other,
}

/// A type that [`Variables::resolve`] reads when it is needed, since types refer to themselves.
#[derive(Clone, Debug, PartialEq)]
pub enum TypeRef {
    /// `None` is `void`.
    Entry(Option<DeclarationId>),
    Known(Box<Type>),
}

#[derive(Debug, PartialEq)]
pub struct Enumeration {
    pub name: String,
    pub size: u64,
    pub signed: bool,
    /// Only the low `size` bytes of a value count.
    pub values: Vec<(String, u64)>,
}

#[derive(Debug, PartialEq)]
pub struct Record {
    pub id: DeclarationId,
    /// With its generic arguments, and without its scopes.
    pub name: String,
    pub size: u64,
    pub is_union: bool,
    /// It has a destructor, a copy constructor or virtual functions, so it is passed by its address.
    pub stays_in_memory: bool,
    pub members: Vec<Member>,
    /// Those of a Rust enum.
    pub variants: Option<Variants>,
    pub type_arguments: Vec<TypeRef>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Empty for a base class or an anonymous union.
    pub name: String,
    pub offset: u64,
    /// Of a bit field: how many bits after `offset` it starts, and how many it has.
    pub bits: Option<(u64, u64)>,
    pub of_type: TypeRef,
}

#[derive(Debug, PartialEq)]
pub struct Variants {
    /// `None` where only one variant can be.
    pub tag: Option<Member>,
    pub cases: Vec<Variant>,
}

#[derive(Debug, PartialEq)]
pub struct Variant {
    /// `None` for the one that every other value of the tag means.
    pub tag: Option<u64>,
    pub member: Member,
}

impl Type {
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Void | Self::Other => None,
            Self::Boolean => Some(1),
            Self::Integer { size, .. } | Self::Character { size, .. } | Self::Float { size } => Some(*size),
            Self::Enumeration(enumeration) => Some(enumeration.size),
            Self::Pointer { .. } => Some(8),
            Self::Array { element, length } => element.size()?.checked_mul((*length)?),
            Self::Record(record) => Some(record.size),
        }
    }

    pub fn pointer(self) -> Self {
        Self::Pointer { target: TypeRef::Known(Box::new(self)), is_reference: false }
    }
}

fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    match entry.attr_value_raw(name)? {
        AttributeValue::Sdata(value) => Some(value as u64),
        value => value.udata_value(),
    }
}

impl Variables<'_> {
    pub fn resolve(&self, reference: &TypeRef) -> Type {
        match reference {
            TypeRef::Known(known) => (**known).clone(),
            TypeRef::Entry(id) => self.read_type(*id, LONGEST_CHAIN).unwrap_or(Type::Other),
        }
    }

    fn read_type(&self, id: Option<DeclarationId>, steps_left: usize) -> Option<Type> {
        let Some(id) = id else { return Some(Type::Void) };
        let (entry, steps_left) = (self.entry(id)?, steps_left.checked_sub(1)?);
        let (inner, size) = (self.linked(id, gimli::DW_AT_type), number(&entry, gimli::DW_AT_byte_size));
        if inner.is_none() && entry.has_attr(gimli::DW_AT_type) {
            return None;
        }
        let name = self.name(id).unwrap_or_default();
        Some(match entry.tag {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
            | gimli::DW_TAG_immutable_type => match self.read_type(inner, steps_left)? {
                Type::Character { size, signed } if name.ends_with("int8_t") => Type::Integer { size, signed },
                inner => inner,
            },
            gimli::DW_TAG_base_type => base_type(number(&entry, gimli::DW_AT_encoding)?, size?, &name)?,
            gimli::DW_TAG_pointer_type => {
                let is_reference = name.starts_with('&') || name.starts_with("alloc::boxed::Box<");
                Type::Pointer { target: TypeRef::Entry(inner), is_reference }
            }
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Type::Pointer { target: TypeRef::Entry(inner), is_reference: true }
            }
            gimli::DW_TAG_enumeration_type => {
                let base = self.read_type(inner, steps_left)?;
                let signed = matches!(base, Type::Integer { signed: true, .. } | Type::Character { signed: true, .. });
                let value = |(id, entry)| Some((self.name(id)?, number(&entry, gimli::DW_AT_const_value)?));
                let values = self.children(id).filter_map(value).collect();
                Type::Enumeration(Arc::new(Enumeration { name, size: size.or(base.size())?, signed, values }))
            }
            gimli::DW_TAG_array_type => {
                let dimensions = self.children(id).filter(|(_, entry)| entry.tag == gimli::DW_TAG_subrange_type);
                let lengths = dimensions.take(LONGEST_CHAIN).map(|(_, range)| {
                    let from_bound = || Some(number(&range, gimli::DW_AT_upper_bound)?.wrapping_add(1));
                    number(&range, gimli::DW_AT_count).or_else(from_bound)
                });
                let array = |element, length| Type::Array { element: Box::new(element), length };
                lengths.collect::<Vec<_>>().into_iter().rev().fold(self.read_type(inner, steps_left)?, array)
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => match size {
                Some(size) => Type::Record(Arc::new(self.record(id, &entry, name, size))),
                None => self.read_type(Some(self.definition_of(id)?), steps_left)?,
            },
            _ => Type::Other,
        })
    }

    fn record(&self, id: DeclarationId, entry: &Entry, name: String, size: u64) -> Record {
        let convention = number(entry, gimli::DW_AT_calling_convention);
        let mut record = Record {
            id,
            name,
            size,
            is_union: entry.tag == gimli::DW_TAG_union_type,
            stays_in_memory: convention == Some(gimli::DW_CC_pass_by_reference.0.into()),
            members: Vec::new(),
            variants: None,
            type_arguments: Vec::new(),
        };
        for (child, entry) in self.children(id) {
            match entry.tag {
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance => record.members.extend(self.member(child, &entry)),
                gimli::DW_TAG_variant_part => record.variants = Some(self.variants(child)),
                gimli::DW_TAG_template_type_parameter => {
                    record.type_arguments.push(TypeRef::Entry(self.linked(child, gimli::DW_AT_type)))
                }
                gimli::DW_TAG_subprogram if convention.is_none() => {
                    record.stays_in_memory |= self.is_special_method(child, &entry, &record)
                }
                _ => {}
            }
        }
        record
    }

    fn is_special_method(&self, method: DeclarationId, entry: &Entry, of: &Record) -> bool {
        let name = self.name(method).unwrap_or_default();
        let takes_reference = |(parameter, _)| {
            let of_type = self.linked(parameter, gimli::DW_AT_type).and_then(|id| self.entry(id));
            of_type
                .is_some_and(|it| matches!(it.tag, gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type))
        };
        let copies = of.name.split('<').next() == Some(&name) && self.children(method).any(takes_reference);
        let is_given = entry.has_attr(gimli::DW_AT_defaulted) || entry.has_attr(gimli::DW_AT_deleted);
        entry.has_attr(gimli::DW_AT_virtuality) || (!is_given && (name.starts_with('~') || copies))
    }

    /// `None` for a static member, and for a virtual base, whose place differs between objects.
    fn member(&self, id: DeclarationId, entry: &Entry) -> Option<Member> {
        if entry.has_attr(gimli::DW_AT_declaration) {
            return None;
        }
        let located = gimli::DW_AT_data_member_location;
        let mut offset = if entry.has_attr(located) { number(entry, located)? } else { 0 };
        let mut bits = None;
        if let Some(width) = number(entry, gimli::DW_AT_bit_size) {
            // Before DWARF 5 it was counted from the highest bit of the word that holds the field.
            let from_high_end = || {
                let word = number(entry, gimli::DW_AT_byte_size)?.checked_mul(8)?;
                word.wrapping_sub(number(entry, gimli::DW_AT_bit_offset)?).checked_sub(width)
            };
            let start = number(entry, gimli::DW_AT_data_bit_offset).or_else(from_high_end)?;
            (offset, bits) = (offset.checked_add(start / 8)?, Some((start % 8, width)));
        }
        let name = self.name(id).unwrap_or_default();
        // Rust numbers the fields of tuples so.
        let numbered = name.strip_prefix("__").filter(|rest| rest.parse::<u32>().is_ok()).map(String::from);
        let of_type = TypeRef::Entry(self.linked(id, gimli::DW_AT_type));
        Some(Member { name: numbered.unwrap_or(name), offset, bits, of_type })
    }

    fn variants(&self, part: DeclarationId) -> Variants {
        let tag = self.linked(part, gimli::DW_AT_discr).and_then(|tag| self.member(tag, &self.entry(tag)?));
        let cases = self.children(part).filter(|(_, entry)| entry.tag == gimli::DW_TAG_variant);
        let case = |(id, entry): (_, Entry)| {
            let member = self.children(id).find_map(|(id, entry)| self.member(id, &entry))?;
            Some(Variant { tag: number(&entry, gimli::DW_AT_discr_value), member })
        };
        Variants { tag, cases: cases.filter_map(case).collect() }
    }
}

fn base_type(encoding: u64, size: u64, name: &str) -> Option<Type> {
    Some(match (gimli::DwAte(encoding.try_into().ok()?), size) {
        (_, 0) => Type::Void,
        (gimli::DW_ATE_boolean, _) => Type::Boolean,
        (gimli::DW_ATE_signed, 1..=16) => Type::Integer { size, signed: true },
        (gimli::DW_ATE_unsigned, 1..=16) => Type::Integer { size, signed: false },
        (gimli::DW_ATE_signed_char, 1..=4) => Type::Character { size, signed: true },
        (gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF, 1..=4) => Type::Character { size, signed: false },
        (gimli::DW_ATE_float, 4 | 8) => Type::Float { size },
        (gimli::DW_ATE_float, 16) if name == "long double" => Type::Float { size },
        _ => return None,
    })
}

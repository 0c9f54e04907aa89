//! Fields, items, and what pointers point to.

use super::{Context, Evaluated, U64, Value, describe};
use crate::language::Mistake;
use crate::language::mistake::listed;
use crate::language::syntax::Expression;
use std::ops::Range;
use tallyprof_binary::variables::{Member, Type, Variant, Variants};
use tallyprof_binary::{Domain, Operator, Place, Relation, Term};
use tallyprof_profile::Missing;

/// Base classes within each other, or pointers to pointers. More are a cycle.
const LONGEST_CHAIN: usize = 8;
const EQUAL: Operator = Operator::Compare(Relation::Equal, Domain::Unsigned);

impl Context<'_> {
    pub fn member(&self, of: &Value, member: &Member) -> Value {
        self.unwrapped(self.raw_member(of, member))
    }

    pub(super) fn raw_member(&self, of: &Value, member: &Member) -> Value {
        let (of_type, place) = (self.resolve(&member.of_type), of.place.offset(member.offset));
        let Some((start, width)) = member.bits else { return Value { of_type, place } };
        let signed = match &of_type {
            Type::Integer { signed, .. } | Type::Character { signed, .. } => *signed,
            Type::Enumeration(enumeration) => enumeration.signed,
            _ => false,
        };
        // Byte by byte, since the word that holds it may reach beyond a packed struct.
        let bytes = Place::Pieces((0..8).map(|byte| (1, place.offset(byte))).collect());
        let size = start.saturating_add(width).div_ceil(8);
        let word = if size.is_power_of_two() || size > 8 { place.read(size) } else { bytes.read(size) };
        Value::computed(of_type, word.with(Operator::ShiftRight { signed: false }, start).extend(width, signed))
    }

    /// `None` unless it is a pointer.
    pub fn pointee(&self, pointer: &Value) -> Option<Value> {
        let Type::Pointer { target, .. } = &pointer.of_type else { return None };
        Some(self.unwrapped(Value { of_type: self.resolve(target), place: Place::behind(pointer.place.read(8)) }))
    }

    /// Looks through references, and with `pointers_too` through every pointer.
    pub(super) fn followed(&self, mut value: Value, pointers_too: bool) -> Value {
        for _ in 0..LONGEST_CHAIN {
            let follows = matches!(value.of_type, Type::Pointer { is_reference, .. } if is_reference || pointers_too);
            let Some(pointee) = self.pointee(&value).filter(|_| follows) else { break };
            value = pointee;
        }
        value
    }

    /// A field of its own, of a base class or of an anonymous union.
    pub(super) fn find_member(&self, of: &Value, name: &str) -> Option<Value> {
        self.fields(of).into_iter().rfind(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// With those of base classes and anonymous unions in their places.
    pub fn fields(&self, of: &Value) -> Vec<(String, Value)> {
        const MOST: usize = 1000;
        let (mut fields, mut pending) = (Vec::new(), vec![(String::new(), of.clone())]);
        for _ in 0..MOST {
            let Some((name, value)) = pending.pop() else { break };
            match &value.of_type {
                Type::Record(record) if name.is_empty() => {
                    pending.extend(record.members.iter().rev().map(|it| (it.name.clone(), self.raw_member(&value, it))))
                }
                _ if name.is_empty() || name.starts_with("_vptr") => {}
                _ => fields.push((name, self.unwrapped(value))),
            }
        }
        fields
    }

    pub fn tag(&self, of: &Value, variants: &Variants) -> (Term, u64) {
        let Some(tag) = variants.tag.as_ref().map(|tag| self.raw_member(of, tag)) else {
            return (Term::Constant(0), 0);
        };
        let size = tag.of_type.size().unwrap_or(0).min(8);
        (tag.place.read(size), u64::MAX.checked_shr(64 - 8 * size as u32).unwrap_or(0))
    }

    /// 1 if the Rust enum is of this variant, or else 0.
    pub(super) fn is_variant(&self, of: &Value, variants: &Variants, variant: &Variant) -> Term {
        let (tag, mask) = self.tag(of, variants);
        let is = |value: u64| tag.clone().with(EQUAL, value & mask);
        let otherwise = || {
            let tags = variants.cases.iter().filter_map(|case| case.tag);
            tags.fold(Term::Constant(1), |rest, other| is(other).select(Term::Constant(0), rest))
        };
        variant.tag.map_or_else(otherwise, is)
    }

    /// `shape.Circle.radius`, or `shape.radius` where only one variant has that field.
    fn field_of_variant(&self, of: &Value, variants: &Variants, name: &str) -> Option<Value> {
        let found = variants.cases.iter().filter_map(|case| {
            let content = self.raw_member(of, &case.member);
            Some((case, if case.member.name == name { content } else { self.find_member(&content, name)? }))
        });
        let [(case, value)] = <[_; 1]>::try_from(found.collect::<Vec<_>>()).ok()?;
        Some(Value { place: only_if(&self.is_variant(of, variants, case), value.place), ..value })
    }

    pub(super) fn field(&self, of: Value, name: &str, span: &Range<usize>) -> Evaluated {
        let of = self.followed(of, true);
        if let Some(sequence) = self.sequence(&of).filter(|_| ["len", "length", "size"].contains(&name)) {
            return Ok(Value::computed(U64, sequence.length));
        }
        let Type::Record(record) = &of.of_type else {
            return Err(Mistake::new(span, format!("this is {}, which has no fields", describe(&of.of_type))));
        };
        let (found, names): (_, Vec<_>) = match &record.variants {
            Some(variants) => (
                self.field_of_variant(&of, variants, name),
                variants.cases.iter().map(|it| it.member.name.clone()).collect(),
            ),
            None => (self.find_member(&of, name), self.fields(&of).into_iter().map(|(name, _)| name).collect()),
        };
        found.ok_or_else(|| {
            let owner = if record.name.is_empty() { "this struct".into() } else { format!("`{}`", record.name) };
            let kind = if record.variants.is_some() { "name one of its variants first" } else { "its fields" };
            Mistake::new(span, format!("{owner} has no field `{name}`")).help(format!("{kind}: {}", listed(names)))
        })
    }

    pub(super) fn index(&self, of: &Expression, index: &Expression) -> Evaluated {
        let (list, position) = (self.followed(self.value(of)?, false), self.integer(index)?.0);
        let (first, position) = match (self.sequence(&list), &list.of_type) {
            // An array of one item is C's old way to end a struct with any number of them.
            (_, Type::Array { element, length: None | Some(0 | 1) }) => {
                let mut place = list.place.clone();
                if let (Place::Memory { safe, .. }, false) = (&mut place, position == Term::Constant(0)) {
                    *safe = 0;
                }
                (Some(Value { of_type: (**element).clone(), place }), position)
            }
            (Some(sequence), _) => (Some(sequence.first), position.binary(Operator::Index, sequence.length)),
            (None, Type::Pointer { target, .. }) => {
                (Some(Value { of_type: self.resolve(target), place: Place::behind(list.place.read(8)) }), position)
            }
            _ => (None, position),
        };
        let Some((size, first)) = first.and_then(|first| Some((first.of_type.size()?, first))) else {
            return Err(Mistake::new(&of.span, format!("this is {}, which has no items", describe(&list.of_type))));
        };
        let place = match (position.clone().with(Operator::Multiply, size), first.place) {
            (Term::Missing(why), _) | (_, Place::Missing(why)) => Place::Missing(why),
            (Term::Constant(offset), place) => place.offset(offset),
            (offset, Place::Memory { address, safe }) => {
                let is_safe = list.of_type.size().is_some_and(|whole| safe >= whole);
                Place::Memory { address: address.binary(Operator::Add, offset), safe: if is_safe { size } else { 0 } }
            }
            // A small array may have been split up among registers.
            (_, pieces) if let Type::Array { length: Some(length @ ..=16), .. } = list.of_type => {
                let choose = |rest, index: u64| {
                    position
                        .clone()
                        .with(EQUAL, index)
                        .select(pieces.offset(index.saturating_mul(size)).read(size), rest)
                };
                Place::Word((0..length).fold(Term::Missing(Missing::OutOfRange), choose))
            }
            _ => Place::Missing(Missing::Unsupported),
        };
        Ok(self.unwrapped(Value { of_type: first.of_type, place }))
    }
}

fn only_if(holds: &Term, place: Place) -> Place {
    let checked = |term| holds.clone().select(term, Term::Missing(Missing::Undefined));
    match place {
        Place::Memory { address, safe } => Place::Memory { address: checked(address), safe },
        Place::Word(word) => Place::Word(checked(word)),
        Place::Pieces(pieces) => {
            Place::Pieces(pieces.into_iter().map(|(size, it)| (size, only_if(holds, it))).collect())
        }
        Place::Missing(why) => Place::Word(checked(Term::Missing(why))),
        captured @ Place::Captured { .. } => captured,
    }
}

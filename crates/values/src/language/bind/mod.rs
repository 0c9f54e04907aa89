//! Gives an expression its type, and its place at one instruction.

mod access;
mod arguments;
mod comparison;
mod names;
mod operators;
mod results;
mod standard_types;

pub use standard_types::Sequence;

use crate::language::locate::Target;
use crate::language::syntax::{Expression, Infix, Kind};
use crate::language::{Mistake, Module};
use tallyprof_binary::variables::{FramePoint, Type, TypeRef};
use tallyprof_binary::{Place, Term};

/// Some operations need an operand twice, so a deep expression could otherwise grow without end.
const LARGEST_TERM: usize = 2000;
pub const I64: Type = Type::Integer { size: 8, signed: true };
pub const U64: Type = Type::Integer { size: 8, signed: false };

#[derive(Clone, Debug)]
pub struct Value {
    pub of_type: Type,
    pub place: Place,
}

impl Value {
    pub fn computed(of_type: Type, term: Term) -> Self {
        Self { of_type, place: if let Term::Missing(why) = term { Place::Missing(why) } else { Place::Word(term) } }
    }
}

/// One instruction, and the names that mean something there.
pub struct Context<'a> {
    module: &'a Module<'a>,
    target: &'a Target,
    point: FramePoint,
}

type Evaluated = Result<Value, Mistake>;

impl<'a> Context<'a> {
    pub fn new(module: &'a Module<'a>, target: &'a Target) -> Self {
        Self { module, target, point: FramePoint::new(module.binary, target.described_at, target.view) }
    }

    pub fn resolve(&self, reference: &TypeRef) -> Type {
        match (reference, &self.module.variables) {
            (_, Some(variables)) => variables.resolve(reference),
            (TypeRef::Known(known), None) => (**known).clone(),
            (TypeRef::Entry(_), None) => Type::Other,
        }
    }

    pub fn value(&self, expression: &Expression) -> Evaluated {
        let span = &expression.span;
        let value = match &expression.kind {
            &Kind::Integer(value) => {
                Value::computed(if i64::try_from(value).is_ok() { I64 } else { U64 }, Term::Constant(value))
            }
            Kind::Float(value) => Value::computed(Type::Float { size: 8 }, Term::Constant(value.to_bits())),
            &Kind::Character(value) => {
                Value::computed(Type::Character { size: 4, signed: false }, Term::Constant(value.into()))
            }
            Kind::Text(_) => return Err(Mistake::new(span, "text can only be compared, with `==` or `!=`")),
            Kind::Name(name) => self.named(name, span)?,
            Kind::Special(name) => self.special(name, span)?,
            Kind::Field(of, name) => self.field(self.value(of)?, name, &(of.span.end..span.end))?,
            Kind::Index(of, index) => self.index(of, index)?,
            Kind::Prefix(prefix, operand) => self.prefix(*prefix, operand)?,
            &Kind::Infix(Infix::Compare(relation), ref left, ref right) => {
                Value::computed(Type::Boolean, self.compare(relation, left, right)?)
            }
            Kind::Infix(infix, left, right) => self.infix(*infix, left, right)?,
            Kind::Cast(operand, to) => self.cast(operand, to)?,
        };
        match &value.place {
            Place::Word(term) | Place::Memory { address: term, .. } if term.count(|_| true) > LARGEST_TERM => {
                Err(Mistake::new(span, "this is too much for one probe").help("split it between several"))
            }
            _ => Ok(value),
        }
    }
}

/// For messages.
fn describe(of_type: &Type) -> String {
    match of_type {
        Type::Void => "nothing".into(),
        Type::Boolean => "a boolean".into(),
        Type::Integer { size: ..=8, .. } => "an integer".into(),
        Type::Integer { .. } => "an integer of more than 64 bits".into(),
        Type::Character { .. } => "a character".into(),
        Type::Float { size: ..=8 } => "a float".into(),
        Type::Float { .. } => "a long double".into(),
        Type::Enumeration(enumeration) => format!("of the enum `{}`", enumeration.name),
        Type::Pointer { .. } => "a pointer".into(),
        Type::Array { .. } => "an array".into(),
        Type::Record(record) if record.name.is_empty() => "a struct".into(),
        Type::Record(record) => format!("of the type `{}`", record.name),
        Type::Other => "of a type that the debug info does not describe".into(),
    }
}

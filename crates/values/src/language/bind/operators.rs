//! Arithmetic and logic. Integers are worked out in 64 bits, and floats as `f64`.

use super::{Context, Evaluated, I64, U64, Value, describe};
use crate::language::Mistake;
use crate::language::syntax::{Expression, Infix, Prefix};
use tallyprof_binary::variables::Type;
use tallyprof_binary::{Domain, Operator, Place, Relation, Term, Unary};
use tallyprof_profile::Missing;

const F64: Type = Type::Float { size: 8 };

/// Every integer that fits is `Signed`, so `Unsigned` is for 64 bits alone.
pub type Number = (Term, Domain);

pub fn number_of(value: &Value) -> Option<Number> {
    let integer = |size: u64, signed| {
        let domain = if signed || size < 8 { Domain::Signed } else { Domain::Unsigned };
        (size <= 8).then(|| (value.place.read(size).extend(8 * size, signed), domain))
    };
    match (&value.of_type, &value.place) {
        (Type::Boolean, Place::Word(truth @ (Term::Binary(Operator::Compare(..), ..) | Term::SameBytes { .. }))) => {
            Some((truth.clone(), Domain::Signed))
        }
        (Type::Boolean, _) => integer(1, false),
        (&Type::Integer { size, signed } | &Type::Character { size, signed }, _) => integer(size, signed),
        (Type::Enumeration(enumeration), _) => integer(enumeration.size, enumeration.signed),
        (Type::Pointer { .. }, _) => integer(8, false),
        (Type::Array { .. }, Place::Memory { address, .. }) => Some((address.clone(), Domain::Unsigned)),
        (Type::Float { size: 4 }, place) => Some((place.read(4).unary(Unary::Widen), Domain::Float)),
        (Type::Float { size: 8 }, place) => Some((place.read(8), Domain::Float)),
        _ => None,
    }
}

pub fn as_float((term, domain): Number) -> Term {
    match domain {
        Domain::Float => term,
        Domain::Signed => term.unary(Unary::SignedToFloat),
        Domain::Unsigned => {
            let high = term.clone().with(Operator::ShiftRight { signed: false }, 32).unary(Unary::SignedToFloat);
            let low = term.extend(32, false).unary(Unary::SignedToFloat);
            high.with(Operator::FloatMultiply, 2_f64.powi(32).to_bits()).binary(Operator::FloatAdd, low)
        }
    }
}

fn integer_type(domain: Domain) -> Type {
    if domain == Domain::Unsigned { U64 } else { I64 }
}

impl Context<'_> {
    pub(super) fn operand(&self, expression: &Expression) -> Evaluated {
        Ok(self.followed(self.value(expression)?, false))
    }

    pub(super) fn number(&self, value: &Value, expression: &Expression) -> Result<Number, Mistake> {
        number_of(value).ok_or_else(|| {
            let mistake = Mistake::new(
                &expression.span,
                format!("this is {}, so it can only be printed", describe(&value.of_type)),
            );
            match value.of_type {
                Type::Record(_) => mistake.help("use one of its fields or items, or its `.len`"),
                Type::Integer { .. } => mistake.help("`as i64` gives its low half"),
                _ => mistake,
            }
        })
    }

    pub(super) fn integer(&self, expression: &Expression) -> Result<Number, Mistake> {
        match self.number(&self.operand(expression)?, expression)? {
            (_, Domain::Float) => Err(Mistake::new(&expression.span, "expected an integer, and this is a float")),
            integer => Ok(integer),
        }
    }

    /// 1 or 0.
    pub fn truth(&self, expression: &Expression) -> Result<Term, Mistake> {
        let value = self.operand(expression)?;
        Ok(match self.number(&value, expression)? {
            (truth @ Term::Binary(Operator::Compare(..), ..), _) => truth,
            (term, domain) => term.with(Operator::Compare(Relation::Unequal, domain), 0),
        })
    }

    pub(super) fn prefix(&self, prefix: Prefix, operand: &Expression) -> Evaluated {
        match prefix {
            Prefix::Not => Ok(Value::computed(
                Type::Boolean,
                self.truth(operand)?.with(Operator::Compare(Relation::Equal, Domain::Signed), 0),
            )),
            Prefix::Complement => {
                let (term, domain) = self.integer(operand)?;
                Ok(Value::computed(integer_type(domain), term.with(Operator::Xor, u64::MAX)))
            }
            Prefix::Negate => Ok(match self.number(&self.operand(operand)?, operand)? {
                (term, Domain::Float) => Value::computed(F64, term.with(Operator::Xor, 1 << 63)),
                (term, _) => Value::computed(I64, Term::Constant(0).binary(Operator::Subtract, term)),
            }),
            Prefix::Dereference => {
                let value = self.value(operand)?;
                let first =
                    || self.sequence(&value).filter(|_| matches!(value.of_type, Type::Array { .. })).map(|it| it.first);
                match self.pointee(&value).or_else(first) {
                    Some(Value { of_type: Type::Void, .. }) => {
                        Err(Mistake::new(&operand.span, "this points to no type")
                            .help("give it one, as in `*(p as *i32)`"))
                    }
                    Some(pointee) => Ok(pointee),
                    None => {
                        let message = format!("this is {}, not a pointer", describe(&value.of_type));
                        Err(Mistake::new(&operand.span, message).help("a cast makes one, as in `*($arg1 as *i32)`"))
                    }
                }
            }
            Prefix::AddressOf => {
                let Value { of_type, place } = self.operand(operand)?;
                let address = if let Place::Memory { address, .. } = place {
                    address
                } else {
                    Term::Missing(Missing::OptimisedAway)
                };
                Ok(Value::computed(of_type.pointer(), address))
            }
        }
    }

    pub(super) fn infix(&self, infix: Infix, left: &Expression, right: &Expression) -> Evaluated {
        if let Infix::Both | Infix::Either = infix {
            let (left, right) = (self.truth(left)?, self.truth(right)?);
            let (then, otherwise) =
                if infix == Infix::Both { (right, Term::Constant(0)) } else { (Term::Constant(1), right) };
            return Ok(Value::computed(Type::Boolean, left.select(then, otherwise)));
        }
        let values = [self.operand(left)?, self.operand(right)?];
        let (first, second) = (self.number(&values[0], left)?, self.number(&values[1], right)?);
        if first.1 == Domain::Float || second.1 == Domain::Float {
            let operator = match infix {
                Infix::Add => Operator::FloatAdd,
                Infix::Subtract => Operator::FloatSubtract,
                Infix::Multiply => Operator::FloatMultiply,
                Infix::Divide => Operator::FloatDivide,
                _ => {
                    return Err(Mistake::new(
                        &(left.span.start..right.span.end),
                        "this operator takes integers, not floats",
                    ));
                }
            };
            return Ok(Value::computed(F64, as_float(first).binary(operator, as_float(second))));
        }
        let is_shift = matches!(infix, Infix::ShiftLeft | Infix::ShiftRight);
        let signed = first.1 == Domain::Signed && (is_shift || second.1 == Domain::Signed);
        let operator = match infix {
            Infix::Add => Operator::Add,
            Infix::Subtract => Operator::Subtract,
            Infix::Multiply => Operator::Multiply,
            Infix::Divide => Operator::Divide { signed },
            Infix::Remainder => Operator::Remainder { signed },
            Infix::And => Operator::And,
            Infix::Or => Operator::Or,
            Infix::ShiftLeft => Operator::ShiftLeft,
            Infix::ShiftRight => Operator::ShiftRight { signed },
            _ => Operator::Xor,
        };
        let (first, mut second) = (first.0, second.0);
        if is_shift {
            let fits = second.clone().with(Operator::Compare(Relation::Less, Domain::Unsigned), 64);
            second = fits.select(second, Term::Missing(Missing::Undefined));
        }
        Ok(match (infix, values.map(|value| self.pointed_to(&value.of_type))) {
            (Infix::Subtract, [Some((_, size)), Some(_)]) => {
                Value::computed(I64, first.binary(operator, second).with(Operator::Divide { signed: true }, size))
            }
            (Infix::Add | Infix::Subtract, [Some((item, size)), None]) => {
                Value::computed(item.pointer(), first.binary(operator, second.with(Operator::Multiply, size)))
            }
            (Infix::Add, [None, Some((item, size))]) => {
                Value::computed(item.pointer(), second.binary(operator, first.with(Operator::Multiply, size)))
            }
            _ => Value::computed(if signed { I64 } else { U64 }, first.binary(operator, second)),
        })
    }

    /// The type and size of the items that a pointer moves over.
    fn pointed_to(&self, pointer: &Type) -> Option<(Type, u64)> {
        let item = match pointer {
            Type::Pointer { target, .. } => self.resolve(target),
            Type::Array { element, .. } => (**element).clone(),
            _ => return None,
        };
        let size = item.size().unwrap_or(1);
        Some((item, size))
    }

    pub(super) fn cast(&self, operand: &Expression, to: &Type) -> Evaluated {
        let mut value = self.value(operand)?;
        if !matches!(to, Type::Pointer { .. }) {
            value = self.followed(value, false);
        }
        match (&value.of_type, &value.place, to) {
            (Type::Integer { size: 9.., signed }, ..) => value.of_type = Type::Integer { size: 8, signed: *signed },
            // A whole vector register has no type of its own.
            (_, place, Type::Float { .. }) if matches!(&operand.kind, crate::language::syntax::Kind::Special(name) if name.starts_with("xmm")) =>
            {
                return Ok(Value { of_type: to.clone(), place: place.clone() });
            }
            _ => {}
        }
        let term = match (self.number(&value, operand)?, to) {
            ((term, domain), Type::Boolean) => term.with(Operator::Compare(Relation::Unequal, domain), 0),
            (number, Type::Float { size: 4 }) => as_float(number).unary(Unary::Narrow),
            (number, Type::Float { .. }) => as_float(number),
            ((term, Domain::Float), _) => term.unary(Unary::FloatToSigned),
            ((term, _), _) => term,
        };
        Ok(Value::computed(to.clone(), term))
    }
}

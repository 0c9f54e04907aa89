//! Comparisons: of numbers, of text with a literal, and of an enum with a variant's name.

use super::operators::{Number, as_float};
use super::{Context, Value, describe};
use crate::language::Mistake;
use crate::language::mistake::listed;
use crate::language::syntax::{Expression, Kind};
use crate::x86_64::Area;
use tallyprof_binary::variables::Type;
use tallyprof_binary::{Domain, Operator, Place, Relation, Term};

const EQUAL: Operator = Operator::Compare(Relation::Equal, Domain::Unsigned);

/// `truth` for `==`, and its opposite for `!=`.
fn equality(relation: Relation, truth: Term, at: &Expression) -> Result<Term, Mistake> {
    match relation {
        Relation::Equal => Ok(truth),
        Relation::Unequal => Ok(truth.with(EQUAL, 0)),
        _ => Err(Mistake::new(&at.span, "this can only be compared with `==` or `!=`")),
    }
}

impl Context<'_> {
    pub(super) fn compare(&self, relation: Relation, left: &Expression, right: &Expression) -> Result<Term, Mistake> {
        match (self.operand(left), self.operand(right)) {
            (Ok(value), Err(mistake)) => self.compare_with_literal(relation, (value, left), right, mistake),
            (Err(mistake), Ok(value)) => self.compare_with_literal(relation.mirrored(), (value, right), left, mistake),
            (Err(mistake), Err(_)) => Err(mistake),
            (Ok(first), Ok(second)) => {
                let numbers = (self.number(&first, left)?, self.number(&second, right)?);
                Ok(match numbers {
                    (number, constant @ (Term::Constant(_), _)) if number.1 == Domain::Float => {
                        compare_float(relation, &first, number.0, as_float(constant))
                    }
                    (constant @ (Term::Constant(_), _), number) if number.1 == Domain::Float => {
                        compare_float(relation.mirrored(), &second, number.0, as_float(constant))
                    }
                    (first, second) => compare_numbers(relation, first, second),
                })
            }
        }
    }

    /// `literal` is no value by itself, which is what `mistake` says.
    fn compare_with_literal(
        &self,
        relation: Relation,
        (value, at): (Value, &Expression),
        literal: &Expression,
        mistake: Mistake,
    ) -> Result<Term, Mistake> {
        let name = match &literal.kind {
            Kind::Text(text) if text.len() >= Area::LONGEST_TEXT => {
                return Err(Mistake::new(
                    &literal.span,
                    format!("text must be shorter than {} bytes", Area::LONGEST_TEXT),
                ));
            }
            Kind::Text(text) => return equality(relation, self.is_text(&value, text, at)?, literal),
            Kind::Name(path) => path.rsplit("::").next().unwrap_or(path),
            _ => return Err(mistake),
        };
        let (of, names): (_, Vec<_>) = match &value.of_type {
            Type::Enumeration(enumeration) => {
                if let Some((_, code)) = enumeration.values.iter().find(|(own, _)| own == name) {
                    let other = Value::computed(value.of_type.clone(), Term::Constant(*code));
                    return Ok(compare_numbers(relation, self.number(&value, at)?, self.number(&other, literal)?));
                }
                (&enumeration.name, enumeration.values.iter().map(|(name, _)| name).collect())
            }
            Type::Record(record) if let Some(variants) = &record.variants => {
                if let Some(variant) = variants.cases.iter().find(|case| case.member.name == name) {
                    return equality(relation, self.is_variant(&value, variants, variant), literal);
                }
                (&record.name, variants.cases.iter().map(|case| &case.member.name).collect())
            }
            _ => return Err(mistake),
        };
        let message = format!("`{name}` is neither a variable here nor a value of `{of}`");
        Err(Mistake { message, ..mistake }.help(format!("its values: {}", listed(names))))
    }

    fn is_text(&self, value: &Value, text: &[u8], at: &Expression) -> Result<Term, Mistake> {
        let same = |place: Place, bytes: Vec<u8>| match place {
            _ if bytes.is_empty() => Term::Constant(1),
            Place::Memory { address: Term::Missing(why), .. } | Place::Missing(why) => Term::Missing(why),
            Place::Memory { address, .. } => Term::SameBytes { address: Box::new(address), bytes },
            place => (0..).zip(bytes).fold(Term::Constant(1), |so_far, (offset, byte)| {
                so_far.select(place.offset(offset).read(1).with(EQUAL, byte.into()), Term::Constant(0))
            }),
        };
        let (length, with_zero) = (text.len() as u64, [text, &[0]].concat());
        match (self.sequence(value), self.pointee(value)) {
            (Some(sequence), _) if sequence.is_text => Ok(sequence
                .length
                .with(EQUAL, length)
                .select(same(sequence.first.place, text.into()), Term::Constant(0))),
            (Some(sequence), _) if matches!(sequence.first.of_type, Type::Character { size: 1, .. }) => Ok(same(
                sequence.first.place,
                if sequence.length == Term::Constant(length) { text.into() } else { with_zero },
            )),
            (_, Some(Value { of_type: Type::Character { size: 1, .. }, place })) => Ok(same(place, with_zero)),
            _ => {
                let message = format!("this is {}, not text", describe(&value.of_type));
                Err(Mistake::new(&at.span, message).help("`as str` reads a C string at an address"))
            }
        }
    }
}

/// A negative number is below every unsigned one, which is not so in C.
fn compare_numbers(relation: Relation, left: Number, right: Number) -> Term {
    match (left.1, right.1) {
        (Domain::Float, _) | (_, Domain::Float) => {
            as_float(left).binary(Operator::Compare(relation, Domain::Float), as_float(right))
        }
        (Domain::Signed, Domain::Unsigned) => compare_numbers(relation.mirrored(), right, left),
        (Domain::Unsigned, Domain::Signed) => {
            let is_negative = right.0.clone().with(Operator::Compare(Relation::Less, Domain::Signed), 0);
            // The unsigned one may still be missing.
            let beyond = left.0.clone().with(Operator::And, 0).with(Operator::Or, relation.holds(0, -1).into());
            is_negative.select(beyond, left.0.binary(Operator::Compare(relation, Domain::Unsigned), right.0))
        }
        (domain, _) => left.0.binary(Operator::Compare(relation, domain), right.0),
    }
}

/// A constant takes the float's own precision. The floats of one sign are in the order of their bits, so the test
/// needs no vector register and no change to the program's rounding mode or exception flags.
fn compare_float(relation: Relation, value: &Value, widened: Term, constant: Term) -> Term {
    let (is_single, size) = (value.of_type.size() == Some(4), value.of_type.size().unwrap_or(8));
    let Term::Constant(constant) = constant else { return constant };
    let constant = if is_single { f64::from(f64::from_bits(constant) as f32) } else { f64::from_bits(constant) };
    let bits = value.place.read(size);
    if !constant.is_finite() || bits.count(|term| matches!(term, Term::Load { guarded: true, .. })) > 0 {
        return widened.with(Operator::Compare(relation, Domain::Float), constant.to_bits());
    }
    let (below, above) = match is_single {
        true => ((constant as f32).next_down().into(), (constant as f32).next_up().into()),
        false => (constant.next_down(), constant.next_up()),
    };
    let (low, high) = match relation {
        Relation::Equal | Relation::Unequal => (constant, constant),
        Relation::Less => (f64::NEG_INFINITY, below),
        Relation::AtMost => (f64::NEG_INFINITY, constant),
        Relation::Greater => (above, f64::INFINITY),
        Relation::AtLeast => (constant, f64::INFINITY),
    };
    let magnitude = |float: f64| if is_single { (float as f32).abs().to_bits().into() } else { float.abs().to_bits() };
    let between = |sign: u64, near: f64, far: f64| {
        let from_near = bits.clone().with(Operator::Subtract, sign << (8 * size - 1) | magnitude(near));
        from_near.with(Operator::Compare(Relation::AtMost, Domain::Unsigned), magnitude(far) - magnitude(near))
    };
    let within = match (low <= 0.0, high >= 0.0) {
        (true, true) => between(0, 0.0, high).select(Term::Constant(1), between(1, 0.0, low)),
        (true, false) => between(1, high, low),
        (false, _) => between(0, low, high),
    };
    if relation == Relation::Unequal { within.with(EQUAL, 0) } else { within }
}

//! Computations over a thread's registers and memory, which is what DWARF's locations and a probe's expressions are.

use tallyprof_profile::Missing;

/// Gives 64 bits, or fails as a whole with a [`Missing`]. Floats are the bits of an `f64`.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Constant(u64),
    Missing(Missing),
    /// A general register, by its number in DWARF.
    Register(u8),
    /// The low or the next 64 bits of a vector register.
    Vector {
        register: u8,
        high: bool,
    },
    /// Where this address of the file is in the process.
    Address(u64),
    ThreadPointer,
    /// What the function was given in its register for this argument, from 0. `frame` is its canonical frame address.
    AtEntry {
        argument: u8,
        frame: Box<Term>,
    },
    /// From one to eight bytes, extended with zeros. Unless it is `guarded`, the address is known to be readable.
    Load {
        address: Box<Term>,
        size: u8,
        guarded: bool,
    },
    /// Bytes of something that the probe has copied already.
    Captured {
        capture: usize,
        offset: u64,
        size: u8,
    },
    /// 1 if memory holds these bytes at the address, or else 0.
    SameBytes {
        address: Box<Term>,
        bytes: Vec<u8>,
    },
    Unary(Unary, Box<Term>),
    Binary(Operator, Box<Term>, Box<Term>),
    /// The second if the first is not zero, or else the third. The other one is not evaluated.
    Select(Box<[Term; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    /// Keeps the low bits, from 1 to 63.
    Extend {
        bits: u8,
        signed: bool,
    },
    /// From the bits of an `f32`.
    Widen,
    /// To the bits of an `f32`.
    Narrow,
    SignedToFloat,
    FloatToSigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    /// The one that holds with the operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            same => same,
        }
    }

    pub fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::Less => left < right,
            Self::AtMost => left <= right,
            Self::Greater => left > right,
            Self::AtLeast => left >= right,
        }
    }
}

/// Integers wrap round, and shifts use the low six bits of their count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide {
        signed: bool,
    },
    Remainder {
        signed: bool,
    },
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    Compare(Relation, Domain),
    /// The left operand, which is out of range unless it is below the right one.
    Index,
    FloatAdd,
    FloatSubtract,
    FloatMultiply,
    FloatDivide,
}

impl Unary {
    pub fn apply(self, value: u64) -> u64 {
        let float = f64::from_bits(value);
        match self {
            Self::Extend { bits, signed: true } => ((value << (64 - bits)) as i64 >> (64 - bits)) as u64,
            Self::Extend { bits, signed: false } => value << (64 - bits) >> (64 - bits),
            Self::Widen => f64::from(f32::from_bits(value as u32)).to_bits(),
            Self::Narrow => (float as f32).to_bits().into(),
            Self::SignedToFloat => (value as i64 as f64).to_bits(),
            // As the processor does it.
            Self::FloatToSigned if float.abs() < i64::MAX as f64 => float as i64 as u64,
            Self::FloatToSigned => i64::MIN as u64,
        }
    }
}

impl Operator {
    pub fn apply(self, left: u64, right: u64) -> Result<u64, Missing> {
        let (signed_left, signed_right) = (left as i64, right as i64);
        let (float_left, float_right) = (f64::from_bits(left), f64::from_bits(right));
        Ok(match self {
            Self::Divide { .. } | Self::Remainder { .. } if right == 0 => return Err(Missing::Undefined),
            Self::FloatDivide if float_right == 0.0 => return Err(Missing::Undefined),
            Self::Index if left >= right => return Err(Missing::OutOfRange),
            Self::Index => left,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide { signed: true } => signed_left.wrapping_div(signed_right) as u64,
            Self::Divide { signed: false } => left / right,
            Self::Remainder { signed: true } => signed_left.wrapping_rem(signed_right) as u64,
            Self::Remainder { signed: false } => left % right,
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => left.wrapping_shl(right as u32),
            Self::ShiftRight { signed: true } => signed_left.wrapping_shr(right as u32) as u64,
            Self::ShiftRight { signed: false } => left.wrapping_shr(right as u32),
            Self::Compare(relation, Domain::Signed) => relation.holds(signed_left, signed_right).into(),
            Self::Compare(relation, Domain::Unsigned) => relation.holds(left, right).into(),
            Self::Compare(relation, Domain::Float) => relation.holds(float_left, float_right).into(),
            Self::FloatAdd => (float_left + float_right).to_bits(),
            Self::FloatSubtract => (float_left - float_right).to_bits(),
            Self::FloatMultiply => (float_left * float_right).to_bits(),
            Self::FloatDivide => (float_left / float_right).to_bits(),
        })
    }
}

/// The constructors work out at once what needs no running program.
impl Term {
    pub fn unary(self, operation: Unary) -> Self {
        match (self, operation) {
            (term, Unary::Extend { bits: 64.., .. }) | (term @ Self::Missing(_), _) => term,
            (_, Unary::Extend { bits: 0, .. }) => Self::Constant(0),
            (Self::Constant(value), _) => Self::Constant(operation.apply(value)),
            (term @ Self::Load { size, .. }, Unary::Extend { bits, signed: false }) if bits >= 8 * size => term,
            (Self::Unary(Unary::Extend { bits: before, .. }, inner), Unary::Extend { bits, .. }) if bits <= before => {
                inner.unary(operation)
            }
            (term, _) => Self::Unary(operation, Box::new(term)),
        }
    }

    pub fn extend(self, bits: u64, signed: bool) -> Self {
        self.unary(Unary::Extend { bits: bits.min(64) as u8, signed })
    }

    pub fn binary(self, operator: Operator, right: Self) -> Self {
        use Operator::{Add, Compare, Multiply, Or, ShiftLeft, ShiftRight, Subtract};
        match (self, operator, right) {
            (missing @ Self::Missing(_), ..) | (.., missing @ Self::Missing(_)) => missing,
            (Self::Constant(left), _, Self::Constant(right)) => {
                operator.apply(left, right).map_or_else(Self::Missing, Self::Constant)
            }
            (left, Add | Or | ShiftLeft | ShiftRight { .. }, Self::Constant(0))
            | (left, Multiply, Self::Constant(1)) => left,
            (left, Subtract, Self::Constant(right)) => left.plus(right.wrapping_neg()),
            (left @ Self::Constant(_), Add | Or | Multiply, right) => right.binary(operator, left),
            (left @ Self::Constant(_), Compare(relation, domain), right) => {
                right.binary(Compare(relation.mirrored(), domain), left)
            }
            (Self::Address(address), Add, Self::Constant(offset)) => Self::Address(address.wrapping_add(offset)),
            (Self::Binary(Add, base, first), Add, second @ Self::Constant(_))
                if matches!(*first, Self::Constant(_)) =>
            {
                base.binary(Add, first.binary(Add, second))
            }
            (left, _, right) => Self::Binary(operator, Box::new(left), Box::new(right)),
        }
    }

    pub fn with(self, operator: Operator, right: u64) -> Self {
        self.binary(operator, Self::Constant(right))
    }

    pub fn plus(self, offset: u64) -> Self {
        self.with(Operator::Add, offset)
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        match self {
            Self::Constant(0) => otherwise,
            Self::Constant(_) => then,
            Self::Missing(_) => self,
            _ => Self::Select(Box::new([self, then, otherwise])),
        }
    }

    pub fn load(self, size: u8, guarded: bool) -> Self {
        if let Self::Missing(_) = self { self } else { Self::Load { address: Box::new(self), size, guarded } }
    }

    /// The term without a constant that is added last, and that constant.
    pub fn base_and_offset(&self) -> (&Self, i64) {
        match self {
            Self::Binary(Operator::Add, base, offset) if let Self::Constant(offset) = **offset => (base, offset as i64),
            _ => (self, 0),
        }
    }

    /// Visits the term and every one within it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        match self {
            Self::AtEntry { frame: inner, .. }
            | Self::Load { address: inner, .. }
            | Self::SameBytes { address: inner, .. }
            | Self::Unary(_, inner) => inner.walk(visit),
            Self::Binary(_, left, right) => [left, right].into_iter().for_each(|inner| inner.walk(visit)),
            Self::Select(parts) => parts.iter().for_each(|inner| inner.walk(visit)),
            _ => {}
        }
    }

    pub fn count(&self, wanted: impl Fn(&Self) -> bool) -> usize {
        let mut count = 0;
        self.walk(&mut |term| count += usize::from(wanted(term)));
        count
    }
}

//! Values that a program held, and what many of them add up to.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// Why there is no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Missing {
    OptimisedAway,
    /// Behind a null or wild pointer.
    Unreadable,
    /// A division by zero, or a field of a variant that the value is not.
    Undefined,
    /// An index beyond the length.
    OutOfRange,
    /// The function left by a tail call, so another returns in its stead.
    TailCall,
    /// Of a type, or in a kind of place, that probes cannot read.
    Unsupported,
}

impl Missing {
    pub const ALL: [Self; 6] =
        [Self::OptimisedAway, Self::Unreadable, Self::Undefined, Self::OutOfRange, Self::TailCall, Self::Unsupported];

    pub fn text(self) -> &'static str {
        match self {
            Self::OptimisedAway => "optimised away",
            Self::Unreadable => "unreadable",
            Self::Undefined => "undefined",
            Self::OutOfRange => "out of range",
            Self::TailCall => "tail call",
            Self::Unsupported => "unsupported",
        }
    }
}

/// `Display` writes it for people; that text may still hold control characters, in names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ProbeValue {
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
    Boolean(bool),
    /// A code point, or a C `char`, which may be negative.
    Character(i64),
    Address(u64),
    /// An enumerator, or anything else that is shown as it is.
    Name(String),
    /// Where it is `cut`, `text` is only the start. `length` is in bytes, and unknown for a C string that is cut.
    Text {
        text: String,
        cut: bool,
        length: Option<u64>,
    },
    /// `items` are the first of `length`.
    List {
        items: Vec<ProbeValue>,
        length: u64,
    },
    /// A struct, a tuple or a variant. Fields without names are called `0`, `1` and so on.
    Record {
        name: String,
        fields: Vec<(String, ProbeValue)>,
        cut: bool,
    },
    Missing(Missing),
}

/// Compared and shown exactly, which 64-bit integers would not be as floats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn is_below(self, other: Self) -> bool {
        match (self, other) {
            (Self::Integer(own), Self::Integer(other)) => own < other,
            _ => self.as_f64() < other.as_f64(),
        }
    }

    /// Sums of integers stay exact for as long as they fit.
    pub fn plus(self, other: Self) -> Self {
        let exact =
            if let (Self::Integer(own), Self::Integer(other)) = (self, other) { own.checked_add(other) } else { None };
        exact.map_or_else(|| Self::Float(self.as_f64() + other.as_f64()), Self::Integer)
    }
}

impl From<Number> for ProbeValue {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(value) => Self::Integer(value),
            Number::Float(value) => Self::Float(value.to_bits()),
        }
    }
}

impl ProbeValue {
    /// The most levels of lists and records.
    pub const DEEPEST: usize = 16;

    /// What statistics are taken of: a finite number, or the length of a text or a list, which the flag tells.
    pub fn measure(&self) -> Option<(Number, bool)> {
        match *self {
            Self::Integer(value) => Some((Number::Integer(value), false)),
            Self::Float(bits) => {
                f64::from_bits(bits).is_finite().then_some((Number::Float(f64::from_bits(bits)), false))
            }
            Self::Text { length: Some(length), .. } | Self::List { length, .. } => {
                Some((Number::Integer(length.into()), true))
            }
            _ => None,
        }
    }

    pub(crate) fn is_shallow(&self) -> bool {
        self.is_within(Self::DEEPEST)
    }

    fn is_within(&self, levels: usize) -> bool {
        match self {
            Self::List { items, .. } => levels > 0 && items.iter().all(|item| item.is_within(levels - 1)),
            Self::Record { fields, .. } => levels > 0 && fields.iter().all(|(_, field)| field.is_within(levels - 1)),
            _ => true,
        }
    }
}

impl fmt::Display for ProbeValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |parts: Vec<String>, cut: bool| {
            parts.into_iter().chain(cut.then(|| "…".into())).collect::<Vec<_>>().join(", ")
        };
        match self {
            Self::Integer(value) => write!(out, "{value}"),
            Self::Float(bits) => write!(out, "{:?}", f64::from_bits(*bits)),
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Character(code) => match u32::try_from(*code).ok().and_then(char::from_u32) {
                Some(character) => write!(out, "{character:?}"),
                None => write!(out, "{code}"),
            },
            Self::Address(0) => out.write_str("null"),
            Self::Address(address) => write!(out, "{address:#x}"),
            Self::Name(name) => out.write_str(name),
            Self::Text { text, cut: false, .. } => write!(out, "{text:?}"),
            Self::Text { text, length: None, .. } => write!(out, "{text:?}…"),
            Self::Text { text, length: Some(length), .. } => write!(out, "{text:?}… ({length} bytes)"),
            Self::List { items, length } => {
                let cut = (items.len() as u64) < *length;
                write!(out, "[{}]", list(items.iter().map(Self::to_string).collect(), cut))?;
                if cut { write!(out, " ({length} items)") } else { Ok(()) }
            }
            Self::Record { name, fields, cut } if fields.first().is_some_and(|(name, _)| name == "0") => {
                write!(out, "{name}({})", list(fields.iter().map(|(_, value)| value.to_string()).collect(), *cut))
            }
            Self::Record { name, fields, cut } => {
                let fields = list(fields.iter().map(|(name, value)| format!("{name}: {value}")).collect(), *cut);
                write!(out, "{name}{}{{{fields}}}", if name.is_empty() { "" } else { " " })
            }
            Self::Missing(why) => write!(out, "<{}>", why.text()),
        }
    }
}

/// The values of one expression.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ValueSummary {
    pub expression: String,
    /// `None` if no value had a [`ProbeValue::measure`].
    pub statistics: Option<Statistics>,
    /// The most common first. Missing values are not among them.
    pub common: Vec<(ProbeValue, u64)>,
    /// How far a count in `common` may be too low. With 0 they are exact.
    pub common_error: u64,
    /// No value that is not in `common` came more often. With 0 there is none.
    pub others_at_most: u64,
    pub missing: Vec<(Missing, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// They are of the lengths of texts or lists.
    pub of_lengths: bool,
    /// At least 1.
    pub count: u64,
    pub min: Number,
    pub max: Number,
    pub total: Number,
    /// The buckets that hold a value, lowest first.
    pub histogram: Vec<(Magnitude, u64)>,
}

/// A bucket for numbers of one sign between two neighbouring powers of two, or for zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Magnitude(pub i16);

impl Magnitude {
    /// Puts every exponent of an `f64` above zero.
    const BIAS: i16 = 1024;

    pub fn of(number: Number) -> Self {
        let exponent = match number {
            Number::Integer(value) => value.unsigned_abs().checked_ilog2().map(|exponent| exponent as i16),
            Number::Float(value) => (value != 0.0).then_some((value.abs().to_bits() >> 52) as i16 - 1023),
        };
        let sign = if number.is_below(Number::Integer(0)) { -1 } else { 1 };
        Self(exponent.map_or(0, |exponent| sign * (exponent + Self::BIAS)))
    }
}

impl Statistics {
    pub fn mean(&self) -> f64 {
        self.total.as_f64() / self.count as f64
    }

    /// The least and greatest number of a bucket. For integers both are part of it; for floats the one that is further
    /// from zero is not.
    pub fn bounds(&self, Magnitude(magnitude): Magnitude) -> (Number, Number) {
        let (sign, exponent) = (magnitude.signum(), i32::from(magnitude).abs() - i32::from(Magnitude::BIAS));
        let (near, far) = match (self.min, self.max) {
            (Number::Integer(_), Number::Integer(_)) if sign == 0 || (0..127).contains(&exponent) => {
                let least = 1_i128 << exponent.max(0);
                (Number::Integer(i128::from(sign) * least), Number::Integer(i128::from(sign) * (least - 1 + least)))
            }
            _ => {
                let bound = |exponent| Number::Float(f64::from(sign) * 2_f64.powi(exponent).min(f64::MAX));
                (bound(exponent), bound(exponent + 1))
            }
        };
        if sign < 0 { (far, near) } else { (near, far) }
    }

    fn add(&mut self, other: &Self) {
        self.of_lengths &= other.of_lengths;
        self.count += other.count;
        self.min = if other.min.is_below(self.min) { other.min } else { self.min };
        self.max = if self.max.is_below(other.max) { other.max } else { self.max };
        self.total = self.total.plus(other.total);
        add_counts(&mut self.histogram, &other.histogram);
    }
}

impl ValueSummary {
    pub(crate) fn add(&mut self, other: &Self) {
        match (&mut self.statistics, &other.statistics) {
            (Some(own), Some(other)) => own.add(other),
            (own @ None, other) => own.clone_from(other),
            _ => {}
        }
        // A value that one side lists may have been among the other's rare ones.
        let doubt = |side: &Self, beside: &Self| {
            side.common_error.max(if beside.common.is_empty() { 0 } else { side.others_at_most })
        };
        self.common_error = doubt(self, other) + doubt(other, self);
        self.others_at_most += other.others_at_most;
        add_counts(&mut self.common, &other.common);
        self.common.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        add_counts(&mut self.missing, &other.missing);
    }

    pub(crate) fn fits(&self, matches: u64) -> bool {
        let statistics_fit = |it: &Statistics| (1..=matches).contains(&it.count) && total(&it.histogram) == it.count;
        total(&self.common).saturating_add(total(&self.missing)) <= matches
            && self.common_error.max(self.others_at_most) <= matches
            && self.common.iter().all(|(value, _)| value.is_shallow())
            && self.statistics.as_ref().is_none_or(statistics_fit)
    }
}

fn total<T>(counts: &[(T, u64)]) -> u64 {
    counts.iter().map(|&(_, count)| count).fold(0, u64::saturating_add)
}

/// Leaves them in the order of their keys.
fn add_counts<T: Ord + Clone>(own: &mut Vec<(T, u64)>, other: &[(T, u64)]) {
    let mut sums = BTreeMap::new();
    for (key, count) in own.drain(..).chain(other.iter().cloned()) {
        *sums.entry(key).or_insert(0) += count;
    }
    own.extend(sums);
}

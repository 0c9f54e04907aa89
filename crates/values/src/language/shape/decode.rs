//! From the words of a record to values. The program may have overwritten them, so they may be anything.

use super::{Shape, TextEnd};
use tallyprof_binary::Term;
use tallyprof_binary::variables::{Enumeration, Type};
use tallyprof_profile::{Missing, ProbeValue};

/// What one match copied.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    pub words: &'a [u64],
    /// As [`Capture::starts`](crate::x86_64::Capture::starts) gives them.
    pub starts: &'a [u32],
}

impl Copied<'_> {
    /// The words of a capture, and how many of their bytes were filled.
    fn capture(&self, index: usize) -> Result<(&[u64], u64), Missing> {
        let words = self.words.get(self.starts[index] as usize..self.starts[index + 1] as usize);
        let (status, words) = words.and_then(<[_]>::split_first).ok_or(Missing::Unreadable)?;
        match usize::from(*status as u8).checked_sub(1) {
            None => Ok((words, (status >> 8).min(8 * words.len() as u64))),
            Some(why) => Err(Missing::ALL.get(why).copied().unwrap_or(Missing::Unreadable)),
        }
    }

    fn bytes(&self, capture: usize, offset: u64) -> Result<impl Iterator<Item = u8>, Missing> {
        let (words, filled) = self.capture(capture)?;
        Ok((offset..filled).map(|at| words[at as usize / 8].to_le_bytes()[at as usize % 8]))
    }

    fn evaluate(&self, term: &Term) -> Result<u64, Missing> {
        match term {
            &Term::Constant(value) => Ok(value),
            &Term::Missing(why) => Err(why),
            &Term::Captured { capture, offset, size } => match self.capture(capture)? {
                (_, filled) if offset.saturating_add(size.into()) > filled => Err(Missing::Unreadable),
                (words, _) if (offset, size) == (0, 8) => Ok(words[0]),
                _ => {
                    let bytes = self.bytes(capture, offset)?.take(size.into());
                    Ok(bytes.zip(0..).fold(0, |word, (byte, index)| word | u64::from(byte) << (8 * index)))
                }
            },
            Term::Unary(operation, inner) => Ok(operation.apply(self.evaluate(inner)?)),
            Term::Binary(operator, left, right) => operator.apply(self.evaluate(left)?, self.evaluate(right)?),
            Term::Select(parts) => self.evaluate(&parts[if self.evaluate(&parts[0])? != 0 { 1 } else { 2 }]),
            _ => Err(Missing::Unsupported),
        }
    }

    pub fn value(&self, shape: &Shape) -> ProbeValue {
        self.decode(shape).unwrap_or_else(ProbeValue::Missing)
    }

    fn decode(&self, shape: &Shape) -> Result<ProbeValue, Missing> {
        match shape {
            Shape::Fixed(value) => Ok(value.clone()),
            Shape::Scalar(of_type, [low, high]) => Ok(scalar(of_type, self.evaluate(low)?, self.evaluate(high)?)),
            Shape::Text { capture, offset, end } => self.text(*capture, *offset, end),
            Shape::List { length, items } => {
                let length = self.evaluate(length)?;
                let items: Vec<_> = items.iter().zip(0..length).map(|(item, _)| self.value(item)).collect();
                all_missing(items.iter())?;
                Ok(ProbeValue::List { items, length })
            }
            Shape::Record { name, fields, cut } => {
                let fields: Vec<_> = fields.iter().map(|(name, field)| (name.clone(), self.value(field))).collect();
                all_missing(fields.iter().map(|(_, value)| value))?;
                Ok(ProbeValue::Record { name: name.clone(), fields, cut: *cut })
            }
            Shape::Variants { tag, cases } => {
                let tag = self.evaluate(tag)?;
                let case = |wanted| cases.iter().find(|(own, _)| *own == wanted);
                self.decode(&case(Some(tag)).or_else(|| case(None)).ok_or(Missing::Undefined)?.1)
            }
        }
    }

    fn text(&self, capture: usize, offset: u64, end: &TextEnd) -> Result<ProbeValue, Missing> {
        let most = match end {
            TextEnd::Length(length) => self.evaluate(length)?,
            TextEnd::Zero(most) => *most,
        };
        let mut bytes: Vec<u8> = self.bytes(capture, offset)?.zip(0..most).map(|(byte, _)| byte).collect();
        if bytes.is_empty() && most > 0 {
            return Err(Missing::Unreadable);
        }
        let (mut cut, mut length) = ((bytes.len() as u64) < most, Some(most));
        if let TextEnd::Zero(_) = end {
            let zero = bytes.iter().position(|&byte| byte == 0);
            bytes.truncate(zero.unwrap_or(bytes.len()));
            cut &= zero.is_none();
            length = (!cut).then_some(bytes.len() as u64);
        }
        // The cut may have split a character.
        if let Some(error) = str::from_utf8(&bytes).err().filter(|error| cut && error.error_len().is_none()) {
            bytes.truncate(error.valid_up_to());
        }
        Ok(ProbeValue::Text { text: String::from_utf8_lossy(&bytes).into(), cut, length })
    }
}

/// Fails if there are parts, and each is missing for the same reason.
fn all_missing<'a>(mut parts: impl Iterator<Item = &'a ProbeValue>) -> Result<(), Missing> {
    match parts.next() {
        Some(first @ ProbeValue::Missing(why)) if parts.all(|part| part == first) => Err(*why),
        _ => Ok(()),
    }
}

fn scalar(of_type: &Type, low: u64, high: u64) -> ProbeValue {
    let bits = u128::from(high) << 64 | u128::from(low);
    let signed = |size: u64| (bits << (128 - 8 * size.clamp(1, 16))) as i128 >> (128 - 8 * size.clamp(1, 16));
    let float = |value: f64| ProbeValue::Float(value.to_bits());
    match *of_type {
        Type::Boolean => ProbeValue::Boolean(low != 0),
        Type::Integer { size, signed: true } => ProbeValue::Integer(signed(size)),
        Type::Character { size, signed: true } => ProbeValue::Character(signed(size) as i64),
        Type::Character { size: 1, .. } => ProbeValue::Integer(low.into()),
        Type::Character { .. } => ProbeValue::Character(low as i64),
        // Through its shortest digits, or 0.1 would show as 0.10000000149011612.
        Type::Float { size: 4 } => float(f32::from_bits(low as u32).to_string().parse().unwrap_or(f64::NAN)),
        Type::Float { size: 8 } => ProbeValue::Float(low),
        Type::Float { .. } => float(long_double(low, high as u16)),
        Type::Pointer { .. } => ProbeValue::Address(low),
        Type::Enumeration(ref enumeration) => enumerator(enumeration, low)
            .unwrap_or(ProbeValue::Integer(if enumeration.signed { signed(enumeration.size) } else { low.into() })),
        _ => i128::try_from(bits).map_or_else(|_| ProbeValue::Name(bits.to_string()), ProbeValue::Integer),
    }
}

fn enumerator(enumeration: &Enumeration, value: u64) -> Option<ProbeValue> {
    let mask = u64::MAX >> (64 - 8 * enumeration.size.clamp(1, 8));
    let (name, _) = enumeration.values.iter().find(|&&(_, own)| own & mask == value)?;
    Some(ProbeValue::Name(name.clone()))
}

/// The nearest `f64` to the x87's 80 bits.
fn long_double(mantissa: u64, sign_and_exponent: u16) -> f64 {
    let magnitude = match i32::from(sign_and_exponent & 0x7fff) - 16383 {
        16384 if mantissa << 1 == 0 => f64::INFINITY,
        16384 => f64::NAN,
        exponent => mantissa as f64 / 2_f64.powi(63) * 2_f64.powi(exponent),
    };
    if sign_and_exponent >> 15 == 0 { magnitude } else { -magnitude }
}

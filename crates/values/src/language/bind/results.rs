//! Where a function leaves its result, which the debug info does not say.

use super::{Context, Evaluated, I64, Value};
use crate::language::Mistake;
use crate::language::locate::Phase;
use std::ops::Range;
use tallyprof_binary::variables::{Member, Type};
use tallyprof_binary::{FileAddress, Place, Term};
use tallyprof_profile::Missing;

/// rax and rdx.
const RESULT_REGISTERS: [u8; 2] = [0, 1];
const UNSUPPORTED: Place = Place::Missing(Missing::Unsupported);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scalar {
    offset: u64,
    size: u64,
    pub is_float: bool,
    /// Only its lowest bit is set by the function.
    is_bit: bool,
}

impl Context<'_> {
    pub(super) fn result(&self, span: &Range<usize>) -> Evaluated {
        if matches!(self.target.phase, Phase::Starting | Phase::Running) {
            return Err(Mistake::new(span, "there is no result yet").help("write `FUNCTION return` as the location"));
        }
        let described = self.module.variables.as_ref().zip(self.target.scopes.as_ref().map(|(scopes, _)| scopes[0].id));
        let of_type = described.map_or(I64, |(variables, function)| variables.type_of(function));
        let symbol = self.module.binary.symbols().at(FileAddress(self.target.function)).and_then(|it| it.symbol());
        // A compiler's private version of a function may have dropped a result that its callers do not need.
        let is_private = symbol.is_some_and(|symbol| symbol.contains(".isra.") || symbol.contains(".constprop."))
            || described.is_some_and(|(variables, function)| variables.has_private_convention(function));
        let place = match self.target.phase {
            Phase::TailCalling => Place::Missing(Missing::TailCall),
            _ if is_private && of_type != Type::Void => Place::Missing(Missing::OptimisedAway),
            _ => {
                self.result_place(&of_type, described.is_some_and(|(variables, function)| variables.is_rust(function)))
            }
        };
        Ok(self.unwrapped(Value { of_type, place }))
    }

    pub(super) fn result_place(&self, of_type: &Type, is_rust: bool) -> Place {
        let (Some(size), mut scalars) = (of_type.size(), Vec::new()) else { return Place::Pieces(Vec::new()) };
        let in_registers = |scalars: &[Scalar]| in_registers(scalars, &mut RESULT_REGISTERS.into_iter(), &mut (0..2));
        let in_memory = Place::behind(self.point.at_entry(0));
        match of_type {
            Type::Integer { size: 16, .. } => return in_registers(&eightbytes(&[], 16)),
            Type::Float { size: 16 } => return UNSUPPORTED,
            _ if size > 16 => return in_memory,
            _ => {}
        }
        match self.scalars(of_type, 0, 0, is_rust, &mut scalars) {
            None => return UNSUPPORTED,
            Some(true) => return in_memory,
            Some(false) => {}
        }
        scalars.sort();
        scalars.dedup();
        let is_apart = scalars.windows(2).all(|pair| pair[0].offset + pair[0].size <= pair[1].offset);
        match scalars.len() {
            1 => in_registers(&scalars),
            _ if !is_rust => in_registers(&eightbytes(&scalars, size)),
            2 if is_apart => in_registers(&scalars),
            // Rust has no fixed rule for the others.
            _ => UNSUPPORTED,
        }
    }

    /// Lists the numbers and pointers that it is made of. Says whether a part of it keeps it in memory.
    pub(super) fn scalars(
        &self,
        of_type: &Type,
        offset: u64,
        depth: usize,
        is_rust: bool,
        found: &mut Vec<Scalar>,
    ) -> Option<bool> {
        let size = of_type.size().filter(|_| depth < 12 && found.len() < 64 && offset <= 16)?;
        let mut add = |member: &Member| {
            self.scalars(&self.resolve(&member.of_type), offset.checked_add(member.offset)?, depth + 1, is_rust, found)
        };
        match of_type {
            Type::Array { .. } if is_rust => None,
            Type::Array { element, length } => {
                (0..length.filter(|&length| length <= 16)?).try_fold(false, |any, index| {
                    Some(
                        any | self.scalars(
                            element,
                            offset + index * element.size().filter(|&it| it <= 16)?,
                            depth + 1,
                            false,
                            found,
                        )?,
                    )
                })
            }
            Type::Record(record) => {
                let cases = record.variants.iter().flat_map(|variants| &variants.cases);
                let mut members = record
                    .members
                    .iter()
                    .chain(cases.map(|case| &case.member))
                    .filter(|it| self.resolve(&it.of_type) != Type::Void);
                let stays = members.try_fold(record.stays_in_memory, |any, member| Some(any | add(member)?))?;
                if let Some((variants, tag)) = record.variants.as_ref().and_then(|it| Some((it, it.tag.as_ref()?))) {
                    let is_bit = variants.cases.iter().all(|case| matches!(case.tag, Some(0 | 1)));
                    let (offset, size) = (offset.checked_add(tag.offset)?, self.resolve(&tag.of_type).size()?);
                    // Where the tag is a niche in a field, that field's spare values count too.
                    found.retain(|scalar| (scalar.offset, scalar.size) != (offset, size));
                    found.push(Scalar { offset, size, is_float: false, is_bit: is_bit && size == 1 });
                }
                Some(stays)
            }
            _ if size > 8 => None,
            _ => {
                found.push(Scalar {
                    offset,
                    size,
                    is_float: matches!(of_type, Type::Float { .. }),
                    is_bit: *of_type == Type::Boolean && (is_rust || depth == 0),
                });
                Some(false)
            }
        }
    }
}

/// The System V ABI's rule: eight bytes that hold only floats go in a vector register.
pub(super) fn eightbytes(scalars: &[Scalar], size: u64) -> Vec<Scalar> {
    let eightbyte = |offset: u64| {
        let mut within = scalars.iter().filter(|scalar| scalar.offset / 8 == offset / 8).peekable();
        Scalar { offset, size: 8, is_float: within.peek().is_some() && within.all(|it| it.is_float), is_bit: false }
    };
    (0..size).step_by(8).map(eightbyte).collect()
}

/// Each takes the next register of its kind.
pub(super) fn in_registers(
    scalars: &[Scalar],
    integers: &mut impl Iterator<Item = u8>,
    vectors: &mut Range<u8>,
) -> Place {
    let (mut pieces, mut end) = (Vec::new(), 0);
    for scalar in scalars {
        let place = if scalar.is_float {
            vectors.next().map_or(UNSUPPORTED, Place::vector)
        } else {
            let Some(register) = integers.next() else { return UNSUPPORTED };
            Place::Word(Term::Register(register).extend(if scalar.is_bit { 1 } else { 64 }, false))
        };
        pieces.extend((scalar.offset > end).then_some((scalar.offset.saturating_sub(end), UNSUPPORTED)));
        pieces.push((scalar.size, place));
        end = scalar.offset + scalar.size;
    }
    Place::Pieces(pieces)
}

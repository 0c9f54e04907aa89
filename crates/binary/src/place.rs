//! Where a program keeps a value, and the terms that read it from there.

use crate::{Operator, Term};
use tallyprof_profile::Missing;

/// Where the bytes of a value are.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// The first `safe` bytes are known to be readable.
    Memory {
        address: Term,
        safe: u64,
    },
    /// Up to eight bytes, in no memory.
    Word(Term),
    /// One after another, each with its size.
    Pieces(Vec<(u64, Place)>),
    Captured {
        capture: usize,
        offset: u64,
    },
    Missing(Missing),
}

impl Place {
    pub fn behind(pointer: Term) -> Self {
        Self::Memory { address: pointer, safe: 0 }
    }

    pub fn vector(register: u8) -> Self {
        Self::Pieces([false, true].map(|high| (8, Self::Word(Term::Vector { register, high }))).into())
    }

    pub fn constant(bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Self::Pieces(bytes.chunks(8).take(64).map(|chunk| (8, Self::Word(Term::Constant(word(chunk))))).collect())
    }

    /// The place of what lies `by` bytes into the value.
    pub fn offset(&self, by: u64) -> Self {
        match self {
            Self::Memory { address, safe } => {
                Self::Memory { address: address.clone().plus(by), safe: safe.saturating_sub(by) }
            }
            Self::Word(word) if by < 8 => Self::Word(word.clone().with(Operator::ShiftRight { signed: false }, 8 * by)),
            Self::Word(_) => Self::Missing(Missing::OptimisedAway),
            Self::Pieces(pieces) => {
                let mut to_skip = by;
                let rest = pieces.iter().filter_map(|(size, place)| {
                    let skipped = to_skip.min(*size);
                    to_skip -= skipped;
                    (skipped < *size).then(|| (size - skipped, place.offset(skipped)))
                });
                Self::Pieces(rest.collect())
            }
            Self::Captured { capture, offset } => {
                Self::Captured { capture: *capture, offset: offset.saturating_add(by) }
            }
            Self::Missing(_) => self.clone(),
        }
    }

    /// Its first bytes, from one to eight, extended with zeros.
    pub fn read(&self, size: u64) -> Term {
        match self {
            _ if !(1..=8).contains(&size) => Term::Missing(Missing::Unsupported),
            Self::Memory { address, safe } => address.clone().load(size as u8, *safe < size),
            Self::Word(word) => word.clone().extend(8 * size, false),
            Self::Pieces(pieces) => match pieces.first() {
                None => Term::Missing(Missing::OptimisedAway),
                Some((first, place)) if *first >= size => place.read(size),
                Some(&(first, ref place)) => {
                    let rest = self.offset(first).read(size - first).with(Operator::ShiftLeft, 8 * first);
                    place.read(first).binary(Operator::Or, rest)
                }
            },
            &Self::Captured { capture, offset } => Term::Captured { capture, offset, size: size as u8 },
            &Self::Missing(why) => Term::Missing(why),
        }
    }
}

//! What every view may assume of a profile.

use crate::parts::parts;
use crate::{Note, Profile};

/// No weight or duration is larger, so that sums and squares stay finite.
pub const MAX_WEIGHT: f64 = 1e30;

/// A rule of the model that a profile breaks.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

impl Profile {
    /// Checks that ids resolve, that stacks end, and that each column of numbers can be summed without overflow.
    pub fn validate(&self) -> Result<(), Invalid> {
        parts().try_for_each(|part| part.check(self))
    }

    /// Makes a recording valid, and notes what that cost. Stacks that are past a limit are thinned. The program can
    /// write to the memory that most sections come from, and rubbish there costs only the section that it reaches.
    /// The ids of stacks, which the recorder gives out itself, must resolve.
    pub fn keep_readable(&mut self) {
        if self.validate().is_ok() {
            return;
        }
        while self.has_too_many_frames() {
            let Some(note) = self.halve_stacks() else { break };
            self.notes.push(note);
        }
        for part in parts().filter(|part| !part.is_essential()) {
            if let Err(cause) = part.check(self) {
                part.lose(self);
                self.notes.push(Note::SectionInvalid { section: part.name().into(), cause: cause.to_string() });
            }
        }
        self.notes = Note::combine(std::mem::take(&mut self.notes));
    }
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(otherwise)) }
}

pub(crate) fn is_weight(value: f64) -> bool {
    (0.0..=MAX_WEIGHT).contains(&value)
}

/// Whether the sum fits a signed 64-bit number, as differences and several exports need.
pub(crate) fn summable(values: impl Iterator<Item = u64>) -> bool {
    i64::try_from(values.fold(0, u64::saturating_add)).is_ok()
}

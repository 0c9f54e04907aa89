//! The places where functions were inlined.

use crate::references::references;
use crate::validate::require;
use crate::{CopyId, FunctionId, Invalid, Profile, SourceLine};
use serde::{Deserialize, Serialize};

/// One call that the compiler replaced by the callee's code, and that ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InlinedCopy {
    /// An inlined function.
    pub function: FunctionId,
    /// The function whose machine code holds it.
    pub holder: FunctionId,
    /// The copy that made the call, which comes earlier in the table; `None` where the holder did.
    pub caller: Option<CopyId>,
    /// Of the call. Calls of one function from one line share a row.
    pub site: Option<SourceLine>,
}

/// What the optimiser did to some code, so that how often it ran need not be the number that the source gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Doubt {
    /// Other calls of its function may have left no code.
    Removed,
    /// It shares instructions with other code, or has lost some to it.
    Merged,
    /// Out of a loop, or across a branch.
    Moved,
    Unrolled,
    Vectorised,
}

references! {
    InlinedCopy { function, holder, caller, site }
}

impl Profile {
    /// A copy and those around it, innermost first.
    pub fn copies_around(&self, copy: Option<CopyId>) -> impl Iterator<Item = &InlinedCopy> {
        std::iter::successors(copy, |&id| self[id].caller).map(|id| &self[id])
    }

    pub(crate) fn check_copies(&self) -> Result<(), Invalid> {
        let follows_its_caller =
            |(index, copy): (usize, &InlinedCopy)| copy.caller.is_none_or(|caller| caller.index() < index);
        require(self.copies.iter().enumerate().all(follows_its_caller), "an inlined copy comes before its caller")
    }
}

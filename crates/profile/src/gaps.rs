//! Counting that covered only a part of a run, and what that makes of the counts.

use crate::{FunctionId, ModuleId, Note, ProcessId, Profile};
use serde::{Deserialize, Serialize};

/// In one process, some code ran uncounted for a part of the run, or for all of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub process: ProcessId,
    /// `None` where it may have been any module.
    pub module: Option<ModuleId>,
    /// Shown with the profile's notes.
    pub cause: Note,
}

/// How often something happened, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Count {
    Exact(u64),
    /// Never of 0, which says nothing: see [`Count::at_least`].
    AtLeast(u64),
    #[default]
    Unknown,
}

impl Count {
    pub fn at_least(seen: u64) -> Self {
        if seen == 0 { Self::Unknown } else { Self::AtLeast(seen) }
    }

    /// `seen` was counted, either in all of the run or in a part.
    pub fn new(seen: u64, is_whole: bool) -> Self {
        if is_whole { Self::Exact(seen) } else { Self::at_least(seen) }
    }

    pub fn exact(self) -> Option<u64> {
        match self {
            Self::Exact(count) => Some(count),
            _ => None,
        }
    }

    /// Only of a count that is not exact.
    pub fn lower_bound(self) -> Option<u64> {
        match self {
            Self::AtLeast(count) => Some(count),
            _ => None,
        }
    }

    /// The least that it can be.
    pub fn seen(self) -> u64 {
        match self {
            Self::Exact(count) | Self::AtLeast(count) => count,
            Self::Unknown => 0,
        }
    }

    pub fn is_known(self) -> bool {
        self != Self::Unknown
    }
}

/// A sum is exact only if both its parts are.
impl std::ops::Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.seen().saturating_add(other.seen()), self.exact().and(other.exact()).is_some())
    }
}

/// Which of a profile's counts cover all that ran. The others are lower bounds, and a 0 among them is unknown.
#[derive(Clone, Debug)]
pub struct Completeness<'a> {
    profile: &'a Profile,
    /// Some gap may be in any module.
    has_gap_anywhere: bool,
    modules_with_gaps: Vec<bool>,
}

impl<'a> Completeness<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let is_of_checkpoint = |process: ProcessId| profile[profile[process].run].partial;
        let mut has_gap_anywhere = profile.counts.iter().any(|counts| is_of_checkpoint(counts.process));
        let mut modules_with_gaps = vec![false; profile.modules.len()];
        for gap in &profile.gaps {
            match gap.module {
                Some(module) => modules_with_gaps[module.index()] = true,
                None => has_gap_anywhere = true,
            }
        }
        Self { profile, has_gap_anywhere, modules_with_gaps }
    }

    /// Whether nothing has a gap.
    pub fn is_whole(&self) -> bool {
        !self.has_gap_anywhere && !self.modules_with_gaps.contains(&true)
    }

    pub fn covers_module(&self, module: ModuleId) -> bool {
        !self.has_gap_anywhere && !self.modules_with_gaps[module.index()]
    }

    /// Whether the rows that this function has, and the arcs from it, are exact.
    pub fn covers(&self, function: FunctionId) -> bool {
        let function = &self.profile[function];
        let covers_module = function.module.map_or(!self.has_gap_anywhere, |module| self.covers_module(module));
        covers_module && function.uncounted.is_none()
    }

    /// What is known of a sum of this function's rows.
    pub fn count(&self, function: FunctionId, seen: u64) -> Count {
        Count::new(seen, self.covers(function))
    }
}

impl Profile {
    /// Its own notes, and the causes of its gaps.
    pub fn all_notes(&self) -> Vec<Note> {
        Note::combine(self.notes.iter().chain(self.gaps.iter().map(|gap| &gap.cause)).cloned())
    }
}

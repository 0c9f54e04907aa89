//! Counting that covered only a part of a run, and what that makes of the counts.

use crate::references::references;
use crate::{Counting, FunctionId, Invalid, ModuleId, Note, ProcessId, Profile, Section, Tasks};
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

    /// For a sum of "all that was counted", which leaves out an unknown part and is unknown while it has no other.
    pub fn add_known(&mut self, part: Self) {
        if part.is_known() {
            *self = if self.is_known() { *self + part } else { part };
        }
    }
}

/// By what was seen, and an unknown count before all others.
impl Ord for Count {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let key = |count: &Self| (count.is_known(), count.seen(), count.lower_bound().is_some());
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Count {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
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
    /// Those of which some run counted the lines, and another only the calls.
    modules_in_unlike_detail: Vec<bool>,
    processes_with_gaps: Vec<bool>,
    /// Some indirect calls are in no arc, and it is not known which.
    lacks_arcs: bool,
}

impl<'a> Completeness<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut processes_with_gaps: Vec<bool> =
            profile.processes.iter().map(|process| profile[process.run].partial).collect();
        let mut has_gap_anywhere =
            profile.counts.processes().iter().any(|process| processes_with_gaps[process.index()]);
        let mut modules_with_gaps = vec![false; profile.modules.len()];
        for gap in &profile.gaps {
            processes_with_gaps[gap.process.index()] = true;
            match gap.module {
                Some(module) => modules_with_gaps[module.index()] = true,
                None => has_gap_anywhere = true,
            }
        }
        let mut modules_in_unlike_detail = vec![false; profile.modules.len()];
        let only_called = profile.all_rows(|counts| &counts.functions).filter(|row| row.instructions.is_none());
        for module in only_called.filter_map(|row| profile[row.function].module) {
            modules_in_unlike_detail[module.index()] = profile[module].counting == Counting::Lines;
        }
        let lacks_arcs = profile.notes.iter().any(|note| matches!(note, Note::LostArcs { .. }));
        Self { profile, has_gap_anywhere, modules_with_gaps, modules_in_unlike_detail, processes_with_gaps, lacks_arcs }
    }

    /// Whether nothing has a gap.
    pub fn is_whole(&self) -> bool {
        !self.has_gap_anywhere && !self.modules_with_gaps.contains(&true)
    }

    /// As [`Self::is_whole`], of instructions, lines, blocks and branches too.
    pub fn is_whole_in_detail(&self) -> bool {
        self.is_whole() && !self.modules_in_unlike_detail.contains(&true)
    }

    /// Whether this process's own counts are exact.
    pub fn covers_process(&self, process: ProcessId) -> bool {
        !self.processes_with_gaps[process.index()]
    }

    pub fn covers_module_in_detail(&self, module: ModuleId) -> bool {
        self.covers_module(module) && !self.modules_in_unlike_detail[module.index()]
    }

    pub fn covers_module(&self, module: ModuleId) -> bool {
        !self.has_gap_anywhere && !self.modules_with_gaps[module.index()]
    }

    /// Whether the calls of this function are exact.
    pub fn covers(&self, function: FunctionId) -> bool {
        let function = &self.profile[function];
        let covers_module = function.module.map_or(!self.has_gap_anywhere, |module| self.covers_module(module));
        covers_module && function.uncounted.is_none()
    }

    /// Whether its instructions, lines, blocks and branches are exact too.
    pub fn covers_in_detail(&self, function: FunctionId) -> bool {
        self.covers(function) && self.profile[function].module.is_none_or(|module| self.covers_module_in_detail(module))
    }

    /// What is known of the calls that an arc has from this function.
    pub fn arc_count(&self, caller: FunctionId, seen: u64) -> Count {
        Count::new(seen, self.covers(caller) && !self.lacks_arcs)
    }

    /// What is known of the calls of this function.
    pub fn count(&self, function: FunctionId, seen: u64) -> Count {
        Count::new(seen, self.covers(function))
    }

    /// What is known of a count within this function.
    pub fn detailed_count(&self, function: FunctionId, seen: u64) -> Count {
        Count::new(seen, self.covers_in_detail(function))
    }
}

references! {
    Gap { process, module }
}

impl Section for Vec<Gap> {
    const NAME: &'static str = "gaps";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(self, |gap| gap.process);
        None
    }

    /// With no word of where the gaps were, no count is known to be exact.
    fn make_up_for_loss(profile: &mut Profile) {
        profile.add_gaps_everywhere(&Note::GapsUnknown);
    }
}

impl Profile {
    pub(crate) fn add_gaps_everywhere(&mut self, cause: &Note) {
        let gap = |index| Gap { process: ProcessId::from_index(index), module: None, cause: cause.clone() };
        self.gaps.extend((0..self.processes.len()).map(gap));
    }

    /// Its own notes, and the causes of its gaps.
    pub fn all_notes(&self) -> Vec<Note> {
        Note::combine(self.notes.iter().chain(self.gaps.iter().map(|gap| &gap.cause)).cloned())
    }
}

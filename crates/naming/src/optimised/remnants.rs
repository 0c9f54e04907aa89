//! Takes back the entries of inlined copies that are only a remnant of a call which another copy makes.
//!
//! Where the optimiser joins the like instructions of two copies, one call passes through code of both. LLVM may also
//! give those instructions to a third copy, which has no line.

use super::CopyRun;
use super::code::Code;
use super::entries::{Copy, Weight};
use super::loops::Loops;
use super::merges::Unplaced;
use tallyprof_profile::Doubt;

/// Among more copies of one function, those that are nearest in the debug info are searched.
const MOST_TWINS: usize = 16;

struct Search<'a> {
    code: &'a Code<'a>,
    /// The scope and the rank of each inlined instruction that tells, in order.
    ranks: Vec<(u32, u32)>,
    /// Indexes of runs, by their function.
    by_function: Vec<usize>,
}

pub fn discount(code: &Code, loops: &Loops, runs: &mut [CopyRun]) {
    if runs.len() < 2 {
        return;
    }
    let telling = code.operations.iter().filter(|it| it.is_telling());
    let mut ranks: Vec<_> = telling.filter_map(|it| Some((it.scope?, it.rank))).collect();
    ranks.sort_unstable();
    let mut by_function = Vec::from_iter(0..runs.len());
    by_function.sort_by_key(|&index| code.calls[runs[index].call as usize].function);
    let search = Search { code, ranks, by_function };
    for index in 0..runs.len() {
        let (call, twins) = (runs[index].call, search.originals_of(runs, index));
        let Some(&largest) = twins.iter().max_by_key(|&&twin| search.within(twin).len()) else { continue };
        // The loops of `owner` end no pass.
        let passes = |owner: u32, calls: &[u32]| {
            let copy = Copy { code, loops, unplaced: &Unplaced::default(), call: owner, operations: &[], marks: &[] };
            let mut ranks: Vec<u32> = calls.iter().flat_map(|&call| search.within(call)).map(|it| it.1).collect();
            ranks.sort_unstable();
            copy.passes(ranks.into_iter()).count
        };
        let alone = passes(largest, &[&twins[..], &[call]].concat()).saturating_sub(passes(largest, &twins));
        // A pass that joins a twin after its mark is no entry of that.
        let of_twins = search.namesakes(runs, index).filter(|other| twins.contains(&other.call));
        let joined_late = of_twins.map(|twin| passes(twin.call, &[twin.call]).saturating_sub(twin.entries));
        let repeated = runs[index].entries.saturating_sub(joined_late.fold(alone, u64::saturating_add));
        let held = runs[index..].iter().take_while(|run| code.is_within(Some(run.call), Some(call))).count();
        for inner in (index..index + held).filter(|_| repeated > 0) {
            let is_in_twin = |other: u32| twins.iter().any(|&twin| code.is_within(Some(other), Some(twin)));
            if search.namesakes(runs, inner).any(|other| is_in_twin(other.call)) {
                runs[inner].entries = runs[inner].entries.saturating_sub(repeated);
                runs[inner].doubt = runs[inner].doubt.max(Some(Doubt::Merged));
            }
        }
    }
}

impl Search<'_> {
    fn within(&self, call: u32) -> &[(u32, u32)] {
        let onwards = &self.ranks[self.ranks.partition_point(|it| it.0 < call)..];
        &onwards[..onwards.partition_point(|it| self.code.is_within(Some(it.0), Some(call)))]
    }

    /// The other copies of a run's function.
    fn namesakes<'a>(&'a self, runs: &'a [CopyRun], index: usize) -> impl Iterator<Item = &'a CopyRun> {
        let function = |index: usize| self.code.calls[runs[index].call as usize].function;
        let place = self.by_function.partition_point(|&other| (function(other), other) < (function(index), index));
        let near = self.by_function[place.saturating_sub(MOST_TWINS)..].iter().take(2 * MOST_TWINS + 1);
        near.filter(move |&&other| other != index && function(other) == function(index)).map(|&other| &runs[other])
    }

    /// The copies that a run may be a remnant of.
    fn originals_of(&self, runs: &[CopyRun], index: usize) -> Vec<u32> {
        let (code, run) = (self.code, &runs[index]);
        let own = &code.calls[run.call as usize];
        let is_suspect = run.doubt == Some(Doubt::Merged) || run.weight == Weight::Slight;
        if own.is_split_half || !is_suspect {
            return Vec::new();
        }
        let is_original = |&other: &u32| {
            let twin = &code.calls[other as usize];
            let is_nested = code.is_within(Some(other), Some(run.call)) || code.is_within(Some(run.call), Some(other));
            let is_far_larger = || 2 * self.within(run.call).len().max(1) < self.within(other).len();
            !is_nested
                && twin.site.is_some()
                && match own.site {
                    None => code.is_within(twin.parent, own.parent),
                    Some(_) => twin.parent == own.parent && is_far_larger(),
                }
        };
        self.namesakes(runs, index).map(|other| other.call).filter(is_original).collect()
    }
}

//! Follows the passes through a function, to find those that come to an inlined copy which they have not met yet.
//!
//! A pass ends where a loop turns back, unless the loop is the copy's own.

use super::entries::{Copy, Entries, Start};
use super::loops::Loop;
use tallyprof_profile::Doubt;
use tallyprof_rewrite::EdgeRun;

/// How many of the runs of a block are by passes that have met the copy.
#[derive(Clone, Copy, Default)]
struct Met {
    runs: u64,
    /// Some went one way at a fork and some the other, and edge counts do not say which.
    is_guess: bool,
}

impl Copy<'_> {
    /// The passes that meet any of the blocks with these ranks, which are in order.
    pub fn passes(&self, ranks: impl DoubleEndedIterator<Item = u32> + Clone) -> Entries {
        let flow = &self.code.flow;
        let (Some(first), Some(last)) = (ranks.clone().next(), ranks.clone().next_back()) else {
            return Entries::default();
        };
        // An exception unwinds through a copy that was entered before.
        let runs_normally = flow.is_reached_from_entry(last);
        let first =
            self.loops.around(first).filter(|each| self.holds(each.owner)).map(Loop::head).fold(first, u32::min);
        let mut ranks = ranks.peekable();
        let mut met = vec![Met::default(); (last - first) as usize + 1];
        let (mut starts, mut is_guess, mut going_on_from) = (Vec::new(), false, Vec::new());
        for rank in first..=last {
            let mut here = Met::default();
            going_on_from.clear();
            for edge in flow.arriving(rank).iter().filter(|edge| edge.from >= first) {
                let arriving = match edge.from < rank {
                    true => self.share_of(met[(edge.from - first) as usize], edge),
                    false => Met { runs: if self.is_own_way_back(edge) { edge.count } else { 0 }, is_guess: false },
                };
                if arriving.runs > 0 {
                    here.runs = here.runs.saturating_add(arriving.runs);
                    here.is_guess |= arriving.is_guess;
                    going_on_from.push(edge.from);
                }
            }
            if std::iter::from_fn(|| ranks.next_if_eq(&rank)).count() > 0 {
                let count = flow.count(rank).saturating_sub(here.runs);
                is_guess |= here.is_guess;
                if count > 0 && (flow.is_reached_from_entry(rank) || !runs_normally) {
                    let going_on_from = going_on_from.clone();
                    starts.push(Start { address: self.first_address_in(rank), rank, going_on_from, count });
                }
                here = Met { runs: flow.count(rank), is_guess: false };
            }
            met[(rank - first) as usize] = here;
        }
        Entries::of(starts).doubted(is_guess.then_some(Doubt::Merged))
    }

    pub fn is_own_way_back(&self, edge: &EdgeRun) -> bool {
        let mut ways = self.loops.headed_by(edge.to).into_iter().flat_map(|each| &each.ways_back);
        ways.any(|&(from, owner)| from == edge.from && self.holds(owner))
    }

    /// Of the copy's first instruction in a block, or else of the block.
    pub fn first_address_in(&self, rank: u32) -> u64 {
        let first = self.operations.get(self.operations.partition_point(|operation| operation.rank < rank));
        first.filter(|operation| operation.rank == rank).map_or(self.code.block(rank).address, |it| it.address)
    }

    /// Those of a block's runs that go on by one of its edges.
    fn share_of(&self, met: Met, edge: &EdgeRun) -> Met {
        let runs = self.code.flow.count(edge.from);
        if met.runs >= runs {
            return Met { runs: edge.count, ..met };
        }
        Met { runs: met.runs.min(edge.count), is_guess: met.is_guess || edge.count < runs }
    }
}

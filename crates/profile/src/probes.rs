//! What value probes saw.

use crate::references::references;
use crate::validate::{require, summable};
use crate::{
    FrameId, FunctionId, Invalid, Note, PerProcess, ProbeValue, ProcessId, Profile, Section, SourceLine, Tasks,
    ValueSummary,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One probe in one process. [`Probe::sum`] gives one row for each probe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub process: ProcessId,
    /// As the user wrote it.
    pub spec: String,
    /// Where it stood. Empty if it never bound, and then `hits` is unknown rather than zero.
    pub places: Vec<ProbePlace>,
    pub hits: u64,
    /// Hits whose condition held: all of them where there is none.
    pub matches: u64,
    /// Hits whose condition needed a value that was missing.
    pub undecided: u64,
    /// One for each printed expression, over all matches.
    pub expressions: Vec<ValueSummary>,
    /// The earliest matches, in order.
    pub first: Vec<ProbeMatch>,
    /// The latest matches, in order. None of them is in `first`.
    pub last: Vec<ProbeMatch>,
    /// The most common first; empty unless they were asked for. They may cover only some of the matches.
    pub stacks: Vec<ProbeStack>,
    /// What it could not see, as whole sentences.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProbePlace {
    /// The function whose machine code holds the probe.
    pub function: FunctionId,
    pub source: Option<SourceLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeMatch {
    pub tid: u32,
    /// One for each of [`Probe::expressions`].
    pub values: Vec<ProbeValue>,
    /// Outermost first; empty unless it was asked for.
    pub stack: Vec<FrameId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeStack {
    /// Outermost first.
    pub frames: Vec<FrameId>,
    pub matches: u64,
}

references! {
    Probe { process, places, first, last, stacks }
    ProbePlace { function, source }
    ProbeMatch { stack }
    ProbeStack { frames }
}

impl Probe {
    /// Adds up the rows of each probe, in the order of their first rows. Matches follow each other process by process.
    pub fn sum(rows: &[Self]) -> Vec<Self> {
        let mut sums: Vec<Self> = Vec::new();
        let mut index_of = BTreeMap::new();
        for row in rows {
            let texts: Vec<_> = row.expressions.iter().map(|summary| &summary.expression).collect();
            let index = *index_of.entry((&row.spec, texts)).or_insert(sums.len());
            match sums.get_mut(index) {
                Some(sum) => sum.add(row),
                None => sums.push(row.clone()),
            }
        }
        sums
    }

    pub fn is_bound(&self) -> bool {
        !self.places.is_empty()
    }

    /// Whether it may have missed hits, so that its counts are lower bounds.
    pub fn is_partial(&self) -> bool {
        !self.notes.is_empty()
    }

    /// The matches that were kept, each with its number from 1.
    pub fn kept(&self) -> impl Iterator<Item = (u64, &ProbeMatch)> {
        let before_last = self.matches.saturating_sub(self.last.len() as u64);
        (1..).zip(&self.first).chain((before_last + 1..).zip(&self.last))
    }

    /// The matches between `first` and `last`, which only the summaries cover.
    pub fn left_out(&self) -> u64 {
        self.matches.saturating_sub((self.first.len() + self.last.len()) as u64)
    }

    fn add(&mut self, later: &Self) {
        // There is room for only one gap.
        if later.left_out() == 0 {
            self.last.extend(later.first.iter().chain(&later.last).cloned());
        } else {
            if self.left_out() == 0 {
                self.first.append(&mut self.last);
                self.first.extend(later.first.iter().cloned());
            }
            self.last.clone_from(&later.last);
        }
        self.hits += later.hits;
        self.matches += later.matches;
        self.undecided += later.undecided;
        self.expressions.iter_mut().zip(&later.expressions).for_each(|(own, other)| own.add(other));
        self.places.extend(&later.places);
        self.places.sort();
        self.places.dedup();
        let mut stacks = BTreeMap::new();
        for stack in self.stacks.drain(..).chain(later.stacks.iter().cloned()) {
            *stacks.entry(stack.frames).or_insert(0) += stack.matches;
        }
        self.stacks.extend(stacks.into_iter().map(|(frames, matches)| ProbeStack { frames, matches }));
        self.stacks.sort_by_key(|stack| std::cmp::Reverse(stack.matches));
        for note in &later.notes {
            if !self.notes.contains(note) {
                self.notes.push(note.clone());
            }
        }
    }
}

impl Section for Vec<Probe> {
    const NAME: &'static str = "probes";

    fn check(&self, _: &Profile) -> Result<(), Invalid> {
        require(summable(self.iter().map(|row| row.hits)), "the hits of probes are too many to add up")?;
        for row in self {
            let is_consistent = row.matches.checked_add(row.undecided).is_some_and(|sum| sum <= row.hits)
                && (row.first.len() + row.last.len()) as u64 <= row.matches
                && row.stacks.iter().map(|stack| stack.matches).fold(0, u64::saturating_add) <= row.matches
                && row.expressions.iter().all(|summary| summary.fits(row.matches));
            require(is_consistent, "a probe's counts contradict each other")?;
            let is_whole = |kept: &ProbeMatch| {
                kept.values.len() == row.expressions.len() && kept.values.iter().all(ProbeValue::is_shallow)
            };
            require(row.first.iter().chain(&row.last).all(is_whole), "a probe's values do not fit its expressions")?;
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) {
        self.extend(other);
    }

    fn select(&mut self, tasks: &Tasks) -> Option<Note> {
        tasks.retain(self, |probe| probe.process).then_some(Note::OfWholeProcess(PerProcess::Probes))
    }
}

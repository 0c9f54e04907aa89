//! Chooses what is rewritten next in a module whose units wait until they are first reached.
//!
//! No code runs before it has been surveyed. So whatever a unit does to another is found before it happens: if the
//! other still waits it joins the batch, and if it has moved, that is allowed for or is a [`Conflict`].

use crate::batch::{Batch, Earlier, Join, Surroundings};
use crate::moved::Moved;
use crate::outline::{Outline, UnitId};
use crate::plan::Plan;
use crate::shadow::Shadow;
use crate::survey::{Manners, Survey};
use crate::x86_64::Guards;
use crate::x86_64::patches::LONG_JUMP;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A callee of up to this many bytes is rewritten with its caller. That costs less than a stop for it would, and only
/// a call to code that has moved already can skip its door.
const SMALL_CALLEE: u64 = 256;

/// Why a module can be counted no further. Each reads on from "because it".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    UsesGs,
    Other(&'static str),
}

const USES_MOVED_BYTES: Conflict = Conflict::Other("reached code that takes another function's bytes for data");
const ENTERS_MOVED_CODE: Conflict = Conflict::Other("reached code that enters another function where no count can");
const EXPECTS_FLAGS: Conflict = Conflict::Other("reached code that takes a result from another function's flags");

#[derive(Default)]
pub struct Frontier {
    /// Addresses between units that surveyed code refers to.
    pub used_gaps: BTreeSet<u64>,
    manners: FxHashMap<UnitId, Manners>,
}

/// The units that something may read, or enter unseen, or that have no room to wait in.
pub fn cannot_wait(shadow: &Shadow) -> Vec<UnitId> {
    let (outline, facts, Plan { leave, probes, .. }) = (&*shadow.outline, &shadow.facts, &shadow.plan);
    // What only a symbol calls a function may be a table.
    let is_unfit = |code: &&tallyprof_binary::CodeRange| {
        let is_short = code.range.end - code.range.start < LONG_JUMP;
        code.hazard.is_some() || (code.parent.is_none() && (is_short || !code.has_unwind_entry))
    };
    let unfit = facts.ranges.iter().filter(is_unfit).map(|code| code.range.start);
    let labels = facts.labels.iter().copied().filter(|&label| !outline.is_entry(label));
    let planned = leave.iter().map(|&(address, _)| address).chain(probes.iter().flat_map(|it| it.only_in()).flatten());
    // Whether they move decides where their guards go.
    let system_calls = Guards::likely_places(shadow.binary());
    unfit.chain(labels).chain(planned).chain(system_calls).filter_map(|address| outline.unit_at(address)).collect()
}

impl Frontier {
    /// Decides on `seeds` and all that must go with them, or with the code of unknown bounds in `strays`.
    pub fn next_batch(
        &mut self,
        shadow: &Shadow,
        mut seeds: Vec<UnitId>,
        strays: &[Survey],
    ) -> Result<(Batch, Vec<Survey>), Conflict> {
        seeds.extend(strays.iter().flat_map(|stray| entangled_with(&shadow.outline, stray)));
        loop {
            let (ids, mut surveys) = gather(shadow, &seeds);
            if shadow.plan.is_abandoned() {
                return Err(Conflict::Other("was being prepared when the recording was interrupted"));
            }
            let surroundings = self.surroundings(shadow, &surveys)?;
            let batch = Batch::decide(shadow, ids, &mut surveys, strays, surroundings, &mut self.used_gaps);
            // A door may find room in a neighbour's bytes.
            let neighbours = batch.crowded().flat_map(|id| shadow.outline.neighbours(id));
            let helpers: Vec<UnitId> = neighbours.filter(|&id| shadow.waits(id) && !batch.holds(id)).collect();
            if helpers.is_empty() {
                check_staying(shadow, &batch, &surveys)?;
                return if batch.uses_thread_base { Err(Conflict::UsesGs) } else { Ok((batch, surveys)) };
            }
            seeds.extend(helpers);
        }
    }

    /// What the batch must know of the units that it calls or jumps into.
    fn surroundings(&mut self, shadow: &Shadow, surveys: &[Survey]) -> Result<Surroundings, Conflict> {
        let mut found = Surroundings { is_partial: true, ..Surroundings::default() };
        for survey in surveys.iter().filter(|survey| survey.is_sound()) {
            if survey.mentions.iter().any(|&address| is_overwritten(shadow, address)) {
                return Err(USES_MOVED_BYTES);
            }
            for &id in &survey.callees {
                let (entry, moved) = (shadow.outline.unit(id).entry(), shadow.moved(id));
                let manners = *self.manners.entry(id).or_insert_with(|| Manners::at(shadow.source(), entry));
                found.manners.extend((manners != Manners::default()).then_some((entry, manners)));
                let Some(decision) = moved.map(Moved::decision) else { continue };
                if survey.reads_flags_after_call && !decision.passes_flags {
                    return Err(EXPECTS_FLAGS);
                }
                found.earlier.insert(entry, Earlier { id, closed: decision.closed });
            }
            for &address in &survey.other_destinations {
                let Some(moved) = shadow.moved_at(address) else { continue };
                let mark = moved.mark_to_resume(address).filter(|_| !moved.decision().has_probes);
                let mark = mark.ok_or(ENTERS_MOVED_CODE)?;
                found.joins.insert(address, Join { offset: moved.offset() + mark.at, point: moved.flow_point(&mark) });
            }
        }
        Ok(found)
    }
}

/// Surveys the waiting units among `seeds` and their companions. Returns them in order.
fn gather(shadow: &Shadow, seeds: &[UnitId]) -> (Vec<UnitId>, Vec<Survey>) {
    let (mut seen, mut gathered) = (FxHashSet::default(), Vec::new());
    let mut wave = seeds.to_vec();
    while !wave.is_empty() {
        wave.retain(|&id| shadow.waits(id) && seen.insert(id));
        let surveyed = gathered.len();
        gathered.extend(wave.iter().copied().zip(Survey::of_all(shadow, &wave)));
        wave = gathered[surveyed..].iter().flat_map(|(id, survey)| companions(shadow, *id, survey)).collect();
    }
    gathered.sort_unstable_by_key(|&(id, _)| id);
    gathered.into_iter().unzip()
}

fn companions<'a>(shadow: &'a Shadow, id: UnitId, survey: &'a Survey) -> impl Iterator<Item = UnitId> + 'a {
    let (outline, pads) = (&*shadow.outline, &shadow.facts.foreign_pads);
    let pads_of = |start: u64| {
        let own = pads[pads.partition_point(|&(owner, _)| owner < start)..].iter();
        own.take_while(move |&&(owner, _)| owner == start).filter_map(|&(_, pad)| outline.unit_at(pad))
    };
    let goes_along = |&callee: &UnitId| survey.reads_flags_after_call || outline.unit(callee).size() <= SMALL_CALLEE;
    let callees = survey.callees.iter().copied().filter(goes_along);
    let with_pads = outline.unit(id).ranges.iter().flat_map(move |range| pads_of(range.start));
    entangled_with(outline, survey).chain(with_pads).chain(callees)
}

/// The units that this code reads, or enters other than by a call to their entry. They may be parts of itself.
fn entangled_with<'a>(outline: &'a Outline, survey: &'a Survey) -> impl Iterator<Item = UnitId> + 'a {
    let lists = [&survey.jumps_out, &survey.other_destinations, &survey.foreign_targets, &survey.mentions];
    lists.into_iter().flatten().filter_map(|&address| outline.unit_at(address))
}

/// The end of a function is a common thing to take the address of, and nothing is read there.
fn is_overwritten(shadow: &Shadow, address: u64) -> bool {
    let ends_function = || shadow.outline.unit_at(address).is_none() && shadow.moved_at(address - 1).is_some();
    shadow.patches_over(address).is_some() && !ends_function()
}

/// Code that stays goes to the original, so it needs a door there.
fn check_staying(shadow: &Shadow, batch: &Batch, surveys: &[Survey]) -> Result<(), Conflict> {
    let staying = surveys.iter().enumerate().filter(|&(unit, survey)| !batch.is_moved(unit) && survey.is_sound());
    let lacks_door = |&address: &u64| shadow.moved_at(address).is_some() && !shadow.has_door(address);
    match staying.flat_map(|(_, survey)| &survey.other_destinations).any(lacks_door) {
        true => Err(ENTERS_MOVED_CODE),
        false => Ok(()),
    }
}

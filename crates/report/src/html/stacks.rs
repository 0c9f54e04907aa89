//! The sampled paths through functions, from which the page builds its trees and its flame graph.

use super::Html;
use super::scope::{Packed, measure_json, packed};
use crate::numbers::{counted, percent};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashMap;
use tallyprof_analysis::identity::is_piece;
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::walk::{self, frame_of, stack_ids};
use tallyprof_profile::Profile;

#[derive(Serialize)]
pub struct Stacks {
    measure: Value,
    /// Says why they are not to be taken at their word.
    note: Option<String>,
    /// How many rows back each path's parent is, or 0; its last function; and what fell on it.
    paths: Vec<(usize, usize, Packed)>,
}

struct Path {
    parent: Option<usize>,
    function: usize,
    own: Amount,
    total: f64,
}

#[derive(Default)]
struct Paths {
    rows: Vec<Path>,
    known: HashMap<(Option<usize>, usize), usize>,
}

impl Paths {
    fn add(&mut self, parent: Option<usize>, function: usize, own: Amount, total: f64) -> usize {
        let at = *self.known.entry((parent, function)).or_insert(self.rows.len());
        if at == self.rows.len() {
            self.rows.push(Path { parent, function, own: Amount::default(), total: 0.0 });
        }
        self.rows[at].own += own;
        self.rows[at].total += total;
        at
    }

    /// Keeps the `limit` heaviest. What lay below them goes to the function `rest`, so that every total stays.
    fn pruned(&self, limit: usize, rest: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rows.len()).collect();
        order.sort_by(|&a, &b| self.rows[b].total.total_cmp(&self.rows[a].total));
        let mut is_kept = vec![false; self.rows.len()];
        order.into_iter().take(limit).for_each(|at| is_kept[at] = true);
        let (mut kept, mut moved) = (Self::default(), Vec::<usize>::new());
        for (path, is_kept) in self.rows.iter().zip(is_kept) {
            let parent = path.parent.map(|parent| moved[parent]);
            moved.push(match parent.filter(|&parent| kept.rows[parent].function == rest) {
                Some(sum) => kept.add(kept.rows[sum].parent, rest, path.own, 0.0),
                None => kept.add(parent, if is_kept { path.function } else { rest }, path.own, path.total),
            });
        }
        kept
    }
}

/// `None` where nothing was sampled.
pub fn of(html: &mut Html, profile: &Profile, mut note: Option<String>) -> Option<Stacks> {
    let measure = Measure::of_samples(profile).filter(|measure| measure.whole.weight > 0.0)?;
    let (selves, totals) = (walk::self_amounts(profile), walk::total_amounts(profile));
    let (mut paths, mut moved) = (Paths::default(), vec![None; profile.stacks.len()]);
    for stack in stack_ids(profile).filter(|stack| totals[stack.index()] != Amount::default()) {
        let (at, function) = (stack.index(), frame_of(profile, stack).function.index());
        let parent = profile[stack].caller.and_then(|caller| moved[caller.index()]);
        // A piece of a function is part of the function's own place on the path.
        let owner = html.functions.twin_of(function).filter(|_| is_piece(&profile.functions[function]));
        let mut above = std::iter::successors(owner.and(parent), |&path: &usize| paths.rows[path].parent);
        let is_owner = |function: usize| Some(html.functions.twin_of(function).unwrap_or(function)) == owner;
        moved[at] = Some(match above.find(|&path| is_owner(paths.rows[path].function)) {
            Some(path) => paths.add(paths.rows[path].parent, paths.rows[path].function, selves[at], 0.0),
            None => paths.add(parent, function, selves[at], totals[at].weight),
        });
    }
    if let Some(dropped @ 1..) = paths.rows.len().checked_sub(html.limits.stacks) {
        // The page takes any number that is no function's for the small paths.
        let rest = u32::MAX as usize;
        paths = paths.pruned(html.limits.stacks, rest);
        let weight: f64 = paths.rows.iter().filter(|path| path.function == rest).map(|path| path.own.weight).sum();
        let sentence = format!(
            "The trees and the flame graph show the {}, {} of the whole, as (small paths); --all keeps them.",
            counted(dropped as u64, "lightest call path"),
            percent(measure.share(weight))
        );
        html.leave_out(sentence.clone());
        note = Some(note.map_or(sentence.clone(), |note| format!("{note} {sentence}")));
    }
    let rows = paths.rows.iter().enumerate().map(|(at, path)| {
        (path.parent.map_or(0, |parent| at - parent), path.function, packed(Some(measure.unit), path.own))
    });
    Some(Stacks { measure: measure_json(Some(measure)), note, paths: rows.collect() })
}

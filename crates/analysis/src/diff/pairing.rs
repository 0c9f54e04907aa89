//! Which functions of two builds are the same one.

use super::Side;
use crate::flat::{Flat, FunctionRow};
use crate::lookup::last_name;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use tallyprof_profile::{Function, Profile};

/// What compilers append to the names of the copies and pieces that they make.
const CLONE_MARKS: [&str; 9] =
    [" [clone ", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", ".specialized.", ".__uniq.", ".argprom"];

/// The rows of one source function in the old and the new profile. Either list may be empty.
#[derive(Default)]
pub(super) struct Pair<'a> {
    pub name: String,
    pub rows: [Vec<&'a FunctionRow>; 2],
}

/// A function's name without what the optimiser added.
pub fn source_name(name: &str) -> &str {
    &name[..CLONE_MARKS.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())]
}

/// Whether it is a piece that gcc split off, which the rest of its function calls.
pub fn is_part(name: &str) -> bool {
    name.contains(".part.")
}

pub(super) fn pair<'a>(sides: [&'a Side; 2], flats: [&'a Flat; 2]) -> Vec<Pair<'a>> {
    let mut by_name: BTreeMap<&str, [Vec<&FunctionRow>; 2]> = BTreeMap::new();
    for (at, side) in sides.into_iter().enumerate() {
        for row in &flats[at].functions {
            by_name.entry(source_name(&side.profile[row.function].name)).or_default()[at].push(row);
        }
    }
    rename_private_functions(sides, &mut by_name);
    let mut pairs = Vec::new();
    for (name, rows) in by_name {
        let place_of = |at: usize, row: &FunctionRow| place(&sides[at].profile, &sides[at].profile[row.function]);
        let places = [0, 1].map(|at| rows[at].iter().map(|row| place_of(at, row)).collect::<BTreeSet<_>>());
        let has_namesakes = places.iter().any(|places| places.len() > 1);
        let mut split: BTreeMap<_, [Vec<&FunctionRow>; 2]> = BTreeMap::new();
        for (at, rows) in rows.into_iter().enumerate() {
            for row in rows {
                let build = build_of_unnamed(&sides[at].profile, &sides[at].profile[row.function]);
                split.entry((has_namesakes.then(|| place_of(at, row)), build)).or_default()[at].push(row);
            }
        }
        pairs.extend(split.into_iter().map(|((place, _), rows)| Pair {
            name: place.map_or(name.into(), |place| format!("{name} ({place})")),
            rows,
        }));
    }
    pairs
}

/// GCC names the inlined copies of a file's private C++ function without its parameters, which the called one has.
fn rename_private_functions<'a>(sides: [&'a Side; 2], by_name: &mut BTreeMap<&'a str, [Vec<&'a FunctionRow>; 2]>) {
    let mut lone: BTreeMap<_, [Vec<&str>; 2]> = BTreeMap::new();
    for (&name, rows) in by_name.iter() {
        for at in (0..2).filter(|&at| rows[1 - at].is_empty()) {
            let profile = &sides[at].profile;
            lone.entry((last_name(name), place(profile, &profile[rows[at][0].function]))).or_default()[at].push(name);
        }
    }
    for names in lone.into_values() {
        let ([old], [new]) = (&names[0][..], &names[1][..]) else { continue };
        for (at, bare, whole) in [(0, *old, *new), (1, *new, *old)] {
            let has_no_symbol = |row: &&FunctionRow| row.inlined && sides[at].profile[row.function].symbol.is_none();
            if by_name.get(bare).is_some_and(|rows| rows[at].iter().all(has_no_symbol)) && whole.len() > bare.len() {
                let rows = by_name.remove(bare).unwrap_or_default();
                by_name.entry(whole).or_default()[at].extend(&rows[at]);
            }
        }
    }
}

/// Only the last part of a path, because the two builds may have been made in different folders.
fn place<'a>(profile: &'a Profile, function: &Function) -> Cow<'a, str> {
    let file = function.source.map(|source| &profile[source.file].path);
    file.or(function.module.map(|module| &profile[module].path)).map(|path| path.base_name()).unwrap_or_default()
}

/// A name that is only an address means nothing in another build.
pub(super) fn build_of_unnamed<'a>(profile: &'a Profile, function: &Function) -> Option<&'a str> {
    let is_unnamed = function.symbol.is_none() && function.name.contains("+0x");
    profile[function.module.filter(|_| is_unnamed)?].build_id.as_deref()
}

//! Tells the names of functions from garbage.
//!
//! When D's runtime adds a run to an old file, it keeps the names that the run did not call in memory that it has
//! freed. What it then writes in their place may be any bytes, and differs at each mention.

use super::blocks::{Block, Blocks};
use super::read::demangled;
use rustc_hash::{FxHashMap, FxHashSet};

/// Empty for a sound file.
pub fn names<'a>(blocks: &Blocks<'a>) -> FxHashSet<&'a str> {
    let of_blocks = || blocks.all.iter().filter_map(Block::name);
    let mentioned = || blocks.all.iter().flat_map(Block::neighbours).map(|&(name, _)| name);
    let all: FxHashSet<&str> = of_blocks().chain(mentioned()).collect();
    let binary_strays = blocks.strays.iter().copied().filter(|line| line.split('\t').any(has_garbage));
    let mut garbled: FxHashSet<&str> =
        all.iter().copied().filter(|name| !is_plausible(name)).chain(binary_strays).collect();
    // The runtime writes its blocks in the order of the names that they had.
    let is_in_disorder = !of_blocks().is_sorted_by(|a, b| a < b) && all.iter().any(|name| is_of_d(name));
    if is_in_disorder || !garbled.is_empty() {
        let confirmed = confirmed(&blocks.all);
        garbled.extend(all.into_iter().filter(|name| !confirmed.contains(name) && demangled(name) == *name));
    }
    garbled
}

fn has_garbage(text: &str) -> bool {
    text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
}

fn is_of_d(name: &str) -> bool {
    name.starts_with("_D") || name.starts_with("__D")
}

/// Old compilers shortened D's names with bytes that are no text.
fn is_plausible(name: &str) -> bool {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || "_?$@".contains(c));
    starts_well && !name.contains(char::is_control) && (is_of_d(name) || !has_garbage(name))
}

/// The names that have one block, which either took time all alone or has an arc that another block lists too.
fn confirmed<'a>(blocks: &[Block<'a>]) -> FxHashSet<&'a str> {
    let (mut from_callers, mut block_counts) = (FxHashSet::default(), FxHashMap::<&str, usize>::default());
    let named = || blocks.iter().filter_map(|block| Some((block.function?, block)));
    for (function, block) in named() {
        from_callers.extend(block.callees.iter().map(|&(callee, calls)| (function.name, callee, calls)));
        *block_counts.entry(function.name).or_default() += 1;
    }
    let mut confirmed = FxHashSet::default();
    for (function, block) in named() {
        let twice_listed = block.callers.iter().filter(|it| from_callers.contains(&(it.0, function.name, it.1)));
        confirmed.extend(twice_listed.flat_map(|&(caller, _)| [caller, function.name]));
        confirmed.extend((block.neighbours().next().is_none() && function.tree_ticks != 0.0).then_some(function.name));
    }
    confirmed.retain(|name| block_counts[name] == 1);
    confirmed
}

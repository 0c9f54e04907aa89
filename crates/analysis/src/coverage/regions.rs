//! Coverage from the compiler's regions.

use super::lines::{line_runs, nest};
use super::{Branch, FileCoverage, Fraction, FunctionCoverage, RegionCount, Totals};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tallyprof_profile::{Condition, MappedFunction, Position, Profile, RawPath, Region, RegionKind};

#[derive(Default)]
struct Gathered<'a> {
    /// From every function, macros that are defined here included.
    regions: Vec<Region>,
    /// Functions that start at one place are instances of one definition. Each comes with its own part.
    definitions: BTreeMap<Position, Vec<(&'a MappedFunction, u32)>>,
}

pub fn files(profile: &Profile, kept: &[bool]) -> Vec<FileCoverage> {
    let mut files: FxHashMap<&RawPath, Gathered> = FxHashMap::default();
    for function in &profile.coverage.functions {
        let mut own_part = function.own_part();
        for regions in function.regions.chunk_by(|left, right| left.span.part == right.span.part) {
            let span = regions[0].span;
            let file = function.parts[span.part as usize];
            if kept[file.index()] {
                let gathered = files.entry(&profile[file].path).or_default();
                gathered.regions.extend(regions);
                if own_part.take_if(|part| *part == span.part).is_some() {
                    gathered.definitions.entry(span.start).or_default().push((function, span.part));
                }
            }
        }
    }
    files.into_iter().map(|(path, gathered)| file_coverage(profile, path, gathered)).collect()
}

fn file_coverage(profile: &Profile, path: &RawPath, gathered: Gathered) -> FileCoverage {
    let Gathered { mut regions, definitions } = gathered;
    nest(&mut regions);
    let mut file = FileCoverage { path: path.clone(), lines: line_runs(&regions), ..FileCoverage::default() };
    let code = regions.iter().filter(|region| matches!(region.kind, RegionKind::Code | RegionKind::Expansion(_)));
    file.regions =
        code.map(|&Region { span, count, .. }| RegionCount { start: span.start, end: span.end, count }).collect();
    for (start, instances) in definitions {
        let mut best = Totals::default();
        instances.iter().for_each(|&(instance, own_part)| best.join(&totals_of(instance, own_part), u64::max));
        file.totals.join(&best, |sum, part| sum + part);
        file.branches.extend(branches_of(&instances));
        let named = instances.iter().map(|(instance, _)| {
            let function = &profile[instance.function];
            (function.name.as_str(), function.symbol.as_deref(), Some(instance.calls()))
        });
        file.functions.push(FunctionCoverage::of(start.line, &named.collect::<Vec<_>>()));
    }
    file.branches.sort_by_key(|branch| (branch.line, branch.column));
    file
}

fn totals_of(function: &MappedFunction, own_part: u32) -> Totals {
    let mut own: Vec<Region> = function.regions.iter().filter(|region| region.span.part == own_part).copied().collect();
    nest(&mut own);
    let code = function.regions.iter().filter(|region| region.kind == RegionKind::Code);
    let outcomes = placed_conditions(function, own_part).flat_map(|(_, condition)| condition.outcomes);
    Totals {
        lines: Fraction::of_lines(&line_runs(&own)),
        regions: Fraction::of(code.map(|region| region.count)),
        branches: Fraction::of(outcomes.flatten()),
        functions: Fraction::of([function.calls()]),
    }
}

/// Each condition with its place in the function's own text.
fn placed_conditions(function: &MappedFunction, own_part: u32) -> impl Iterator<Item = (Position, &Condition)> {
    let mut used_at = vec![None; function.parts.len()];
    if !function.conditions.is_empty() {
        let mut uses = vec![Vec::new(); function.parts.len()];
        for region in &function.regions {
            if let RegionKind::Expansion(part) = region.kind {
                uses[region.span.part as usize].push((part as usize, region.span.start));
            }
        }
        let mut pending = std::mem::take(&mut uses[own_part as usize]);
        while let Some((part, outermost)) = pending.pop() {
            used_at[part] = Some(outermost);
            pending.extend(uses[part].drain(..).map(|(inner, _)| (inner, outermost)));
        }
    }
    function.conditions.iter().filter_map(move |condition| {
        let span = condition.span;
        Some((if span.part == own_part { span.start } else { used_at[span.part as usize]? }, condition))
    })
}

/// The conditions of one definition, summed over its instances.
fn branches_of(instances: &[(&MappedFunction, u32)]) -> impl Iterator<Item = Branch> {
    let mut sums: BTreeMap<_, Condition> = BTreeMap::new();
    for &(instance, own_part) in instances {
        // One use of a macro can hold the same condition several times.
        let mut repeats: FxHashMap<_, u32> = FxHashMap::default();
        for (place, condition) in placed_conditions(instance, own_part) {
            let key = (place, condition.span.start, condition.span.end);
            let repeat = *repeats.entry(key).and_modify(|repeat| *repeat += 1).or_default();
            sums.entry((key, repeat)).and_modify(|sum| sum.add(condition)).or_insert(*condition);
        }
    }
    let possible = sums.into_iter().filter(|(_, sum)| sum.outcomes != [None; 2]);
    possible.map(|(((at, ..), _), sum)| Branch { line: at.line, column: Some(at.column), outcomes: sum.outcomes })
}

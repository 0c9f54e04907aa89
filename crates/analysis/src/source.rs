//! Everything known about each source line: its count, its branches and its time.

use crate::coverage::{Basis, Fraction, RegionCount, Summary};
use crate::flat::Flat;
use crate::generics::generic_name;
use crate::locality::Summary as Locality;
use crate::measure::Amount;
use crate::system::{Charges, system_functions};
use crate::walk::{self, Inclusive, frame_of};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use tallyprof_profile::{
    Completeness, Count, Doubt, FileId, FunctionId, ModuleId, Profile, RawPath, SourceLine, StackId,
};

/// A few bytes of regions can claim millions of lines.
const MAX_LINES: usize = 1 << 22;
/// GCC and Clang move each parallel region into a function with one of these in its name.
const OPENMP_MARKS: [&str; 2] = ["._omp_fn.", ".omp_outlined"];

#[derive(Clone, Debug, Default)]
pub struct LineFacts {
    pub count: Count,
    /// Why `count` is only an estimate.
    pub doubt: Option<Doubt>,
    /// The part of `count` that is of a closure which the line defines.
    pub of_closure: u64,
    pub instructions: Count,
    /// With the time in the kernel that it asked for.
    pub self_time: Amount,
    /// With the libraries that it calls or inlines, whose own lines then have none.
    pub own_time: Amount,
    /// With what it calls, and what is inlined into it.
    pub total_time: Amount,
    /// Of the functions that are defined here.
    pub calls: Count,
    /// In the cache that was asked about.
    pub misses: Option<f64>,
    pub branches: Vec<LineBranch>,
    /// How often its `switch` or computed `goto` led to each line; `None` for code that has no line.
    pub arms: BTreeMap<Option<SourceLine>, Count>,
    pub regions: Vec<RegionCount>,
}

/// As [`Branch`](crate::coverage::Branch), with what is known of each way.
#[derive(Clone, Copy, Debug)]
pub struct LineBranch {
    pub column: Option<u32>,
    pub outcomes: [Option<Count>; 2],
}

#[derive(Clone, Debug, Default)]
pub struct FileFacts {
    pub lines: BTreeMap<u32, LineFacts>,
    /// Empty, like `ways_taken`, where counting had a gap.
    pub lines_run: Fraction,
    /// Each way of a branch is one.
    pub ways_taken: Fraction,
    pub own_time: Amount,
    pub instructions: Count,
}

pub type Files<'a> = BTreeMap<&'a RawPath, FileFacts>;

/// `within` limits the time to that in the machine code of some functions; see [`keep_counts_of`].
pub fn line_facts<'a>(profile: &'a Profile, flat: &Flat, within: Option<&[FunctionId]>) -> Files<'a> {
    let mut by_id = vec![FileFacts::default(); profile.files.len()];
    fn line(by_id: &mut [FileFacts], source: SourceLine) -> &mut LineFacts {
        by_id[source.file.index()].lines.entry(source.line).or_default()
    }
    // Several builds may each have a row for one path.
    let first_of_path: BTreeMap<_, _> =
        profile.files.iter().enumerate().rev().map(|(at, file)| (&file.path, at)).collect();
    let first: Vec<usize> = profile.files.iter().map(|file| first_of_path[&file.path]).collect();
    let unite = |source: SourceLine| SourceLine { file: FileId::from_index(first[source.file.index()]), ..source };
    let is_within = |function| within.is_none_or(|within| within.contains(&function));

    let holders = walk::holders(profile);
    let source_of = |stack: StackId| {
        let holder = frame_of(profile, holders[stack.index()].unwrap_or(stack)).function;
        frame_of(profile, stack).source.filter(|_| is_within(holder)).map(unite)
    };
    let charges = Charges::new(profile);
    for sample in profile.samples() {
        source_of(charges.stack_of(sample)).inspect(|&source| line(&mut by_id, source).self_time += sample.into());
        source_of(charges.user_stack_of(sample)).inspect(|&source| line(&mut by_id, source).own_time += sample.into());
    }
    for (source, total) in Inclusive::new(profile).sum_by(source_of) {
        line(&mut by_id, source).total_time = total;
    }
    for place in profile.times.iter().flat_map(|times| &times.places).filter(|place| is_within(place.function)) {
        if let Some(facts) = place.source.map(|source| line(&mut by_id, unite(source))) {
            facts.self_time.weight += place.time;
            facts.own_time.weight += place.time;
        }
    }
    let completeness = Completeness::of(profile);
    for row in profile.all_rows(|counts| &counts.lines) {
        let instructions = completeness.detailed_count(row.function, row.instructions);
        let facts = line(&mut by_id, unite(row.source));
        facts.instructions.add_known(instructions);
        facts.doubt = facts.doubt.max(row.doubt);
        facts.of_closure += if row.of_closure { row.count } else { 0 };
    }
    for row in profile.all_rows(|counts| &counts.jumps) {
        let Some(source) = row.source else { continue };
        let arm = line(&mut by_id, unite(source)).arms.entry(row.target_source.map(unite)).or_default();
        arm.add_known(completeness.detailed_count(row.function, row.count));
    }
    for row in flat.functions.iter().filter(|row| is_within(row.function)) {
        if let Some(source) = profile[row.function].source.filter(|_| row.has_own_calls(profile)) {
            line(&mut by_id, unite(source)).calls.add_known(row.calls);
        }
    }
    let mut lines_left = MAX_LINES.max(profile.all_rows(|counts| &counts.lines).count());
    for coverage in Summary::of(profile, |_| true).into_iter().flat_map(|summary| summary.files) {
        let Some(file) = first_of_path.get(&coverage.path).map(|&at| &mut by_id[at]) else { continue };
        if !coverage.is_partial {
            (file.lines_run, file.ways_taken) = (coverage.totals.lines, coverage.totals.branches);
        }
        for (line, count) in coverage.line_counts().take(lines_left) {
            file.lines.entry(line).or_default().count = coverage.count(count);
            lines_left -= 1;
        }
        for branch in &coverage.branches {
            let outcomes = branch.outcomes.map(|way| way.map(|seen| coverage.count(seen)));
            file.lines.entry(branch.line).or_default().branches.push(LineBranch { column: branch.column, outcomes });
        }
        for region in &coverage.regions {
            file.lines.entry(region.start.line).or_default().regions.push(*region);
        }
    }
    if Basis::of(profile).is_none() {
        // Callgrind counts a jump once for each block that it is in, and leaves out those in which it was never taken.
        for row in profile.rows(|counts| &counts.branches) {
            let outcomes = [completeness.count(row.function, row.taken), Count::at_least(row.not_taken)].map(Some);
            let branch = LineBranch { column: None, outcomes };
            row.source.inspect(|&source| line(&mut by_id, unite(source)).branches.push(branch));
        }
    }
    let files = profile.files.iter().zip(by_id).filter(|(_, facts)| !facts.lines.is_empty());
    files.map(|(file, facts)| (&file.path, facts.with_totals())).collect()
}

/// Charges each miss to the user's innermost line. Lines with counts but no misses get 0.
pub fn add_misses<'a>(files: &mut Files<'a>, summary: &Locality<'a>, cache: u64, within: Option<&[FunctionId]>) {
    let profile = summary.profile;
    let (system, holders) = (system_functions(profile), walk::holders(profile));
    let own = walk::nearest(profile, |frame| !system[frame.function.index()]);
    let lines = files.values_mut().flat_map(|file| file.lines.values_mut());
    lines.filter(|line| line.count.seen() > 0).for_each(|line| line.misses = Some(0.0));
    for (place, misses) in summary.misses_by_place(cache) {
        let holder = frame_of(profile, holders[place.index()].unwrap_or(place)).function;
        let source = frame_of(profile, own[place.index()].unwrap_or(place)).source;
        if let Some(source) = source.filter(|_| within.is_none_or(|within| within.contains(&holder))) {
            let line = files.entry(&profile[source.file].path).or_default().lines.entry(source.line).or_default();
            *line.misses.get_or_insert(0.0) += misses;
        }
    }
}

impl LineFacts {
    /// The most taken first.
    pub fn arms_by_count(&self) -> Vec<(Option<SourceLine>, Count)> {
        let mut arms: Vec<_> = self.arms.iter().map(|(&target, &count)| (target, count)).collect();
        arms.sort_by_key(|(_, count)| std::cmp::Reverse(count.seen()));
        arms
    }

    /// Where lines were not counted, the calls of what a line defines are the nearest thing.
    pub fn count_or_calls(&self) -> Count {
        if self.count.is_known() { self.count } else { self.calls }
    }
}

impl FileFacts {
    fn with_totals(mut self) -> Self {
        for line in self.lines.values() {
            self.own_time += line.own_time;
            self.instructions.add_known(line.instructions);
        }
        self
    }
}

/// Drops the counts of lines and branches outside the machine code of some functions.
pub fn keep_counts_of(profile: &mut Profile, functions: &[FunctionId]) {
    profile.counts.lines.retain(|row| functions.contains(&row.function));
    profile.counts.branches.retain(|row| functions.contains(&row.function));
    profile.counts.jumps.retain(|row| functions.contains(&row.function));
    profile.coverage.functions.retain(|row| functions.contains(&row.function));
    profile.coverage.unreached.clear();
}

/// From a function's definition up to the next one in its file. Closures and lambdas within it do not end it.
pub fn lines_of(profile: &Profile, function: FunctionId) -> Option<(&RawPath, RangeInclusive<u32>)> {
    let start = profile[function].source?;
    let path = &profile[start.file].path;
    let name = generic_name(&profile[function].name);
    let stem = name.split(['<', '(']).next().filter(|stem| !stem.is_empty()).unwrap_or(&name);
    let is_nested = |other: &str| {
        is_parallel_region(other) || (other.contains(stem) && (other.contains('{') || other.contains("$_")))
    };
    let ran = profile.functions.iter().map(|other| (&other.name, other.source));
    let unreached =
        profile.coverage.unreached.iter().flat_map(|code| &code.functions).map(|other| (&other.name, other.source));
    let later = ran.chain(unreached).filter_map(|(name, source)| {
        source.filter(|source| source.line > start.line && profile[source.file].path == *path && !is_nested(name))
    });
    Some((path, start.line..=later.map(|source| source.line - 1).min().unwrap_or(u32::MAX)))
}

pub(crate) fn is_parallel_region(name: &str) -> bool {
    OPENMP_MARKS.iter().any(|mark| name.contains(mark))
}

/// The functions that hold the code of the OpenMP regions within `functions`.
pub fn parallel_regions_of(profile: &Profile, functions: &[FunctionId]) -> Vec<FunctionId> {
    let outer = functions.iter().filter(|&&id| !is_parallel_region(&profile[id].name));
    let extents: Vec<_> = outer.filter_map(|&id| lines_of(profile, id)).collect();
    let is_within = |source: SourceLine| {
        extents.iter().any(|(path, lines)| profile[source.file].path == **path && lines.contains(&source.line))
    };
    let ids = (0..profile.functions.len()).map(FunctionId::from_index);
    ids.filter(|&id| is_parallel_region(&profile[id].name) && profile[id].source.is_some_and(is_within)).collect()
}

/// The functions with machine code that are among `functions`, or that ran the lines of an inlined one.
pub fn holders_of(profile: &Profile, functions: &[FunctionId]) -> BTreeSet<FunctionId> {
    let (inlined, mut found): (BTreeSet<FunctionId>, _) = functions.iter().partition(|&&id| profile[id].inlined);
    for (path, lines) in inlined.iter().filter_map(|&function| lines_of(profile, function)) {
        let is_its = |source: SourceLine| lines.contains(&source.line) && profile[source.file].path == *path;
        let rows = profile.all_rows(|counts| &counts.lines).filter(|row| row.count > 0 && is_its(row.source));
        found.extend(rows.map(|row| row.function));
    }
    let sampled = walk::stack_ids(profile).zip(walk::holders(profile));
    let sampled = sampled.filter(|&(stack, _)| inlined.contains(&frame_of(profile, stack).function));
    found.extend(sampled.filter_map(|(_, holder)| Some(frame_of(profile, holder?).function)));
    found
}

/// The name of the function that starts at an address, as far as the profile knows.
pub fn name_at(profile: &Profile, module: ModuleId, address: u64) -> Option<&str> {
    let ran =
        profile.functions.iter().find(|function| (function.module, function.address) == (Some(module), Some(address)));
    let mut unreached =
        profile.coverage.unreached.iter().filter(|code| code.module == module).flat_map(|code| &code.functions);
    ran.map(|function| &*function.name)
        .or_else(|| unreached.find(|function| function.address == address).map(|function| &*function.name))
}

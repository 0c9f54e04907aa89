//! Coverage from a recording: the counted machine code, and the functions that it never reached.

use super::{Branch, FileCoverage, Fraction, FunctionCoverage, NamedCalls, Totals, push_run};
use crate::diff::{is_part, source_name};
use crate::generics::generic_name;
use crate::lookup::last_name;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::collections::BTreeMap;
use tallyprof_profile::{Completeness, FileId, FunctionId, Profile, RawPath, SourceLine};

/// One copy of a function in machine code.
#[derive(Default)]
struct Instance<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
    source: Option<SourceLine>,
    /// `None` where it ran without being called.
    calls: Option<u64>,
    /// In address order.
    branches: Vec<(SourceLine, [u64; 2])>,
}

#[derive(Default)]
struct Gathered<'a> {
    lines: BTreeMap<u32, u64>,
    /// The nth jump of a line is taken to be the same in every instance of a function.
    branches: BTreeMap<(u32, Cow<'a, str>, u32), [u64; 2]>,
    functions: BTreeMap<(u32, Cow<'a, str>), Vec<NamedCalls<'a>>>,
}

struct Files<'a> {
    profile: &'a Profile,
    kept: &'a [bool],
    by_path: FxHashMap<&'a RawPath, Gathered<'a>>,
}

/// The functions of which an inlined copy ran, by where they are defined.
struct RanInlined<'a> {
    profile: &'a Profile,
    names: FxHashMap<(&'a RawPath, u32), Vec<&'a str>>,
}

impl<'a> RanInlined<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut names: FxHashMap<_, Vec<&str>> = FxHashMap::default();
        for function in profile.functions.iter().filter(|function| function.inlined) {
            if let Some(source) = function.source {
                names.entry((&profile[source.file].path, source.line)).or_default().push(&function.name);
            }
        }
        Self { profile, names }
    }

    /// A macro can define several functions on one line, so the name counts too.
    fn has(&self, source: SourceLine, name: &str) -> bool {
        let names = self.names.get(&(&self.profile[source.file].path, source.line));
        names.into_iter().flatten().any(|other| last_name(other) == last_name(name))
    }
}

pub fn files(profile: &Profile, kept: &[bool]) -> Vec<FileCoverage> {
    let mut files = Files { profile, kept, by_path: FxHashMap::default() };
    let mut reached = FxHashSet::default();
    for (id, instance) in counted_instances(profile) {
        reached.extend(profile[id].module.zip(profile[id].address));
        files.add_instance(instance);
    }
    for row in profile.all_rows(|counts| &counts.lines) {
        files.add_line(row.source, row.count);
    }
    // Whether these ran is unknown.
    let uncounted = profile.functions.iter().filter(|function| function.uncounted.is_some());
    reached.extend(uncounted.filter_map(|function| function.module.zip(function.address)));
    let ran_inlined = RanInlined::new(profile);
    for code in &profile.coverage.unreached {
        for function in code.functions.iter().filter(|function| !reached.contains(&(code.module, function.address))) {
            let (name, symbol, source) = (source_name(&function.name), function.symbol.as_deref(), function.source);
            let mut instance = Instance { name, symbol, source, ..Instance::default() };
            // The inlined copies have the counts. Of a line that only the spare copy has, nothing is known.
            if !source.is_some_and(|source| ran_inlined.has(source, name)) {
                function.lines.iter().for_each(|&line| files.add_line(line, 0));
                instance.calls = Some(0);
                instance.branches = function.branches.iter().map(|&line| (line, [0, 0])).collect();
            }
            files.add_instance(instance);
        }
    }
    let partial = partial_files(profile);
    let finish = |(path, gathered): (&RawPath, Gathered)| FileCoverage {
        is_partial: partial.contains(path),
        ..gathered.finish(path)
    };
    files.by_path.into_iter().map(finish).collect()
}

/// The files that have code, whether or not it was seen to run, where counting had a gap.
fn partial_files(profile: &Profile) -> FxHashSet<&RawPath> {
    let completeness = Completeness::of(profile);
    let in_doubt = |function: FunctionId| !completeness.covers_in_detail(function);
    let lines = profile.all_rows(|counts| &counts.lines).filter(|row| in_doubt(row.function)).map(|row| row.source);
    let functions = profile.all_rows(|counts| &counts.functions).filter(|row| in_doubt(row.function));
    let definitions = functions.filter_map(|row| profile[row.function].source);
    let modules = profile.coverage.unreached.iter().filter(|code| !completeness.covers_module_in_detail(code.module));
    let unreached = modules.flat_map(|code| &code.functions).flat_map(|it| it.lines.iter().chain(&it.source)).copied();
    let files: FxHashSet<FileId> = lines.chain(definitions).chain(unreached).map(|source| source.file).collect();
    files.into_iter().map(|file| &profile[file].path).collect()
}

fn counted_instances(profile: &Profile) -> BTreeMap<FunctionId, Instance<'_>> {
    let mut instances = BTreeMap::new();
    for row in profile.all_rows(|counts| &counts.functions).filter(|row| row.instructions.is_some()) {
        let function = &profile[row.function];
        let (name, symbol, source) = (source_name(&function.name), function.symbol.as_deref(), function.source);
        let instance =
            instances.entry(row.function).or_insert(Instance { name, symbol, source, ..Instance::default() });
        // A part is entered from the rest of its function, and a function can be running when counting starts.
        if row.calls > 0 && !is_part(&function.name) {
            *instance.calls.get_or_insert(0) += row.calls;
        } else if row.instructions == Some(0) {
            instance.calls.get_or_insert(0);
        }
    }
    let mut branches = BTreeMap::new();
    for row in profile.all_rows(|counts| &counts.branches) {
        let Some(source) = row.source else { continue };
        let (_, sums) = branches.entry((row.function, row.address)).or_insert((source, [0, 0]));
        *sums = [sums[0] + row.taken, sums[1] + row.not_taken];
    }
    for ((function, _), branch) in branches {
        instances.entry(function).and_modify(|instance| instance.branches.push(branch));
    }
    instances
}

impl<'a> Files<'a> {
    fn of(&mut self, source: SourceLine) -> Option<&mut Gathered<'a>> {
        self.kept[source.file.index()].then(|| self.by_path.entry(&self.profile[source.file].path).or_default())
    }

    fn add_line(&mut self, source: SourceLine, count: u64) {
        if let Some(file) = self.of(source) {
            *file.lines.entry(source.line).or_default() += count;
        }
    }

    fn add_instance(&mut self, instance: Instance<'a>) {
        let shared_name = generic_name(instance.name);
        if let Some(source) = instance.source
            && let Some(file) = self.of(source)
        {
            let namesakes = file.functions.entry((source.line, shared_name.clone())).or_default();
            namesakes.push((instance.name, instance.symbol, instance.calls));
        }
        let mut jumps_on_line: FxHashMap<SourceLine, u32> = FxHashMap::default();
        for (source, [taken, not_taken]) in instance.branches {
            let Some(file) = self.of(source) else { continue };
            let nth = *jumps_on_line.entry(source).and_modify(|nth| *nth += 1).or_default();
            let sums = file.branches.entry((source.line, shared_name.clone(), nth)).or_default();
            *sums = [sums[0] + taken, sums[1] + not_taken];
        }
    }
}

impl Gathered<'_> {
    fn finish(self, path: &RawPath) -> FileCoverage {
        let mut file = FileCoverage { path: path.clone(), ..FileCoverage::default() };
        self.lines.into_iter().for_each(|(line, count)| push_run(&mut file.lines, line, line, count));
        for ((line, ..), outcomes) in self.branches {
            file.branches.push(Branch { line, column: None, outcomes: outcomes.map(Some) });
        }
        for ((line, _), instances) in self.functions {
            file.functions.push(FunctionCoverage::of(line, &instances));
        }
        file.totals = Totals {
            lines: Fraction::of_lines(&file.lines),
            regions: Fraction::default(),
            branches: Fraction::of_branches(&file.branches),
            functions: Fraction::of(file.functions.iter().map(FunctionCoverage::entries_at_least)),
        };
        file
    }
}

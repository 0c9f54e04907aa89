//! A line of source: where each pass through it begins, in every copy.

use super::passes::{Statements, once_per_pass};
use super::{Found, Phase, Target};
use crate::language::{Mistake, Module};
use crate::x86_64::When;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use tallyprof_binary::variables::{FunctionScopes, LineRow, ScopeKind, Variables, View};
use tallyprof_binary::{FileAddress, SourceFileId, SourcePosition};
use tallyprof_profile::is_system_source;

/// The standard library and the crates that Cargo fetches, whose `lib.rs` or `mod.rs` is rarely the one meant.
fn is_foreign(path: &Path) -> bool {
    is_system_source(path) || path.iter().any(|folder| folder == ".cargo")
}

fn files_named(variables: &Variables, name: &str) -> Vec<SourceFileId> {
    let ending: PathBuf = Path::new(name).components().filter(|&part| part != Component::CurDir).collect();
    let real = Path::new(name).canonicalize().ok().filter(|_| name.contains('/'));
    let mut files = variables.files();
    files.retain(|&file| {
        let path = variables.file_path(file);
        let is_same =
            |real: &PathBuf| path.file_name() == real.file_name() && path.canonicalize().is_ok_and(|it| it == *real);
        path.ends_with(&ending) || real.as_ref().is_some_and(is_same)
    });
    let is_own = |file: &SourceFileId| !is_foreign(&variables.file_path(*file));
    if files.iter().any(is_own) {
        files.retain(is_own);
    }
    files
}

impl Module<'_> {
    pub(crate) fn find_line(&self, name: &str, line: u32, span: &Range<usize>) -> Result<Found, Mistake> {
        let mut found = Found::default();
        let Some(variables) = &self.variables else { return Ok(found) };
        let files = files_named(variables, name);
        let rows = variables.rows_of_files(&files);
        let is_wanted =
            |position: Option<SourcePosition>| position.is_some_and(|it| it.line == line && files.contains(&it.file));
        let functions = |rows: &mut dyn Iterator<Item = &LineRow>| -> BTreeSet<_> {
            rows.filter_map(|row| variables.info().function_at(FileAddress(row.address))).collect()
        };
        let own_rows = || rows.iter().filter(|row| is_wanted(row.position));
        for scopes in functions(&mut own_rows()).into_iter().filter_map(|function| self.scopes(function)) {
            found.targets.extend(self.passes_in(variables, &scopes, is_wanted).unwrap_or_default());
        }
        if found.targets.is_empty() && !files.is_empty() {
            let all = variables.copies(|_| true).into_iter().filter(|it| it.copy != it.within).map(|it| it.within);
            let with_file = functions(&mut rows.iter());
            for function in all.filter(|function| with_file.contains(function)).collect::<BTreeSet<_>>() {
                found.targets.extend(self.scopes(function).iter().flat_map(|it| self.inlined_calls(it, is_wanted)));
            }
        }
        let meant: BTreeSet<_> = own_rows().filter_map(|row| Some(variables.file_path(row.position?.file))).collect();
        if meant.len() > 1 {
            let paths = crate::language::mistake::listed(meant.iter().map(|path| path.to_string_lossy()));
            found.notes.push(format!("It covers several files, which more of the path tells apart: {paths}."));
        }
        if !found.targets.is_empty() || files.is_empty() {
            return Ok(found);
        }
        let lines = || rows.iter().filter(|row| row.is_statement).filter_map(|row| Some(row.position?.line));
        let help = match (lines().filter(|&other| other > line).min(), lines().max()) {
            (Some(next), _) => format!("the next line that has some is {name}:{next}"),
            (None, Some(last)) => format!("the last line that has some is {name}:{last}"),
            (None, None) => "nor has any other line of that file".into(),
        };
        Err(Mistake::new(span, format!("line {line} of {name} has no code")).help(help))
    }

    /// A line that is nothing but an inlined call has no rows of its own.
    fn inlined_calls(
        &self,
        scopes: &Rc<FunctionScopes>,
        is_wanted: impl Fn(Option<SourcePosition>) -> bool,
    ) -> Vec<Target> {
        let mut first_calls = BTreeMap::new();
        for (index, scope) in scopes.iter().enumerate() {
            if let (ScopeKind::Inlined { site }, Some(entry)) = (scope.kind, scope.entry)
                && is_wanted(site)
            {
                let around = scopes[..index].iter().rfind(|outer| outer.contains(entry));
                first_calls.entry(around.map_or(0, |outer| outer.frame)).or_insert(index);
            }
        }
        let targets = first_calls.into_iter().flat_map(|(caller, call)| {
            let in_caller =
                move |target| Target { scopes: Some((scopes.clone(), caller)), phase: Phase::Running, ..target };
            self.copy_starts(scopes, &[call]).targets.into_iter().map(in_caller)
        });
        targets.collect()
    }

    fn passes_in(
        &self,
        variables: &Variables,
        scopes: &Rc<FunctionScopes>,
        is_wanted: impl Fn(Option<SourcePosition>) -> bool,
    ) -> Option<Vec<Target>> {
        let chart = self.chart(scopes[0].entry?)?;
        let (mut rows, mut is_exact) =
            (variables.rows_of(&scopes[0]), variables.marks_statements_exactly(scopes[0].id));
        // GCC marks no statements in some instances of templates.
        if is_exact && rows.iter().all(|row| !row.is_statement || row.position == rows[0].position) {
            rows.iter_mut().for_each(|row| row.is_statement = true);
            is_exact = false;
        }
        let body = chart.steps[self.after_prologue(&chart, scopes)].address;
        let heading = rows.iter().find(|row| row.address == chart.entry());
        let in_prologue = rows.iter().filter(|row| row.is_statement && (chart.entry()..body).contains(&row.address));
        let is_heading = heading.into_iter().chain(in_prologue).any(|row| is_wanted(row.position));

        let owners = Owners::new(variables, scopes, is_exact);
        let mut frames: BTreeMap<usize, Statements> = BTreeMap::new();
        let (mut was_own, mut views) = (false, BTreeMap::new());
        for at_address in rows.chunk_by(|left, right| left.address == right.address) {
            let Some(step) = chart.index_of(at_address[0].address) else { continue };
            for (index, row) in at_address.iter().enumerate().filter(|(_, row)| row.is_statement) {
                let is_own = is_wanted(row.position);
                // A statement without code, such as a `break`, is marked at the next instruction, where others join in.
                let is_followed = at_address[index + 1..].iter().any(|it| it.is_statement && !is_wanted(it.position));
                let is_tail = was_own
                    && is_own
                    && is_followed
                    && chart.steps[step].before.len() > 1
                    && chart.steps[step].before.contains(&step.wrapping_sub(1));
                was_own = is_own;
                if if is_exact { is_tail } else { !is_own } {
                    continue;
                }
                let frame = owners.of(row, index + 1 == at_address.len());
                let statements = frames.entry(frame).or_default();
                if is_own {
                    // The last rows of the function before may stand at this one's entry, where the views begin anew.
                    let foreign = at_address.iter().take_while(|row| step == 0 && !row.is_statement).count();
                    views.entry((frame, step)).or_insert(if is_exact {
                        View((index - foreign) as u64)
                    } else {
                        View::LAST
                    });
                    statements.own.insert(step);
                    statements.other_last.remove(&step);
                } else {
                    statements.other_first.extend((!statements.own.contains(&step)).then_some(step));
                    statements.other_last.insert(step);
                }
            }
        }
        let mut targets = Vec::new();
        if is_heading {
            frames.remove(&0);
            targets = self.function_start(&chart, scopes);
        }
        for (frame, statements) in frames.into_iter().filter(|(_, statements)| !statements.own.is_empty()) {
            targets.extend(once_per_pass(&chart, &statements).into_iter().map(|step| Target {
                function: chart.entry(),
                address: chart.steps[step].address,
                when: When::Before,
                described_at: chart.steps[step].address,
                view: views[&(frame, step)],
                phase: Phase::Running,
                scopes: Some((scopes.clone(), frame)),
            }));
        }
        Some(targets)
    }
}

/// Tells which function or inlined call a row is a line of.
struct Owners<'a> {
    scopes: &'a FunctionScopes,
    /// Each with where its function is defined.
    frames: Vec<(usize, Option<SourcePosition>)>,
    is_exact: bool,
}

impl<'a> Owners<'a> {
    fn new(variables: &Variables, scopes: &'a FunctionScopes, is_exact: bool) -> Self {
        let frames = (0..scopes.len()).filter(|&index| scopes[index].frame == index);
        let frames = frames.map(|index| (index, variables.info().declared_at(scopes[index].id))).collect();
        Self { scopes, frames, is_exact }
    }

    /// GCC marks a statement even if the instruction there belongs to a caller or a callee, so then the line decides.
    fn of(&self, row: &LineRow, is_last_at_address: bool) -> usize {
        let holds = |frame: usize| self.scopes[frame].contains(row.address);
        let innermost = || self.frames.iter().rfind(|(frame, _)| holds(*frame)).map_or(0, |(frame, _)| *frame);
        let Some(position) = row.position.filter(|_| self.is_exact) else { return innermost() };
        let rank = |&(frame, defined): &(usize, Option<SourcePosition>)| {
            let scope = &self.scopes[frame];
            let defined = defined.filter(|it| it.file == position.file && it.line <= position.line)?;
            let is_its_call = scope.kind == ScopeKind::Inlined { site: Some(position) } && !is_last_at_address;
            let touches = scope.entry == Some(row.address) || scope.ranges.iter().any(|it| it.end == row.address);
            let distance = if holds(frame) { 0 } else { 1 + scope.entry?.abs_diff(row.address) };
            let is_near = holds(frame) || (touches && !is_last_at_address);
            (!is_its_call).then_some((is_near, defined.line, std::cmp::Reverse(distance), frame))
        };
        self.frames.iter().filter_map(rank).max().map_or_else(innermost, |(.., frame)| frame)
    }
}

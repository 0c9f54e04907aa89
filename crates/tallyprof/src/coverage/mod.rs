//! What every command that shows coverage does first: choose the files, and add the code that never ran.

mod patterns;
mod unreached;

pub use unreached::{add_unreached_code, embed_unreached_code};

use anyhow::{Result, bail, ensure};
use patterns::Patterns;
use std::path::{Path, PathBuf};
use tallyprof_analysis::coverage::{Basis, Summary};
use tallyprof_profile::{Note, Profile, is_system_source};

/// Which source files count.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct FileArgs {
    /// Source files that match, or lie in a folder that does: the only ones in coverage, and yours under --mine; repeatable
    #[arg(long, value_name = "GLOB", help_heading = "Selection")]
    include: Vec<String>,

    /// Leave out source files that match, or lie in a folder that does; repeatable
    #[arg(long, value_name = "GLOB", help_heading = "Selection")]
    exclude: Vec<String>,
}

impl FileArgs {
    pub fn has_patterns(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// Finds a bad pattern before any long work.
    pub fn check(&self) -> Result<()> {
        Patterns::new(&self.include).and(Patterns::new(&self.exclude)).map(drop)
    }

    /// What the user said of a path, if anything: whether it is in or out.
    pub fn choice(&self) -> Result<impl Fn(&Path) -> Option<bool>> {
        let (include, exclude) = (Patterns::new(&self.include)?, Patterns::new(&self.exclude)?);
        Ok(move |path: &Path| if exclude.matches(path) { Some(false) } else { include.matches(path).then_some(true) })
    }

    /// `executables` are where to look for a recorded program that has moved.
    pub fn summarise(&self, profile: &mut Profile, executables: &[PathBuf]) -> Result<Summary> {
        let (include, exclude) = (Patterns::new(&self.include)?, Patterns::new(&self.exclude)?);
        let is_recording = Basis::of(profile) == Some(Basis::MachineCode);
        if is_recording {
            add_unreached_code(profile, executables)?;
        }
        let keep = |path: &Path| {
            !(is_recording && is_system_source(path))
                && (self.include.is_empty() || include.matches(path))
                && !exclude.matches(path)
        };
        let Some(summary) = Summary::of(profile, keep) else {
            ensure!(
                profile.coverage.raw.is_empty(),
                "a .profraw file holds only counters; name the program that wrote it with `--exe`, built with \
                 `-C instrument-coverage` or `-fcoverage-mapping`, or list them with `tallyprof coverage --counters`"
            );
            bail!("this profile has no counts of lines; use .profraw files, or `tallyprof record --count lines`");
        };
        if summary.files.is_empty() {
            ensure!(
                !self.has_patterns(),
                "`--include` and `--exclude` leave no source file; run without them to see all"
            );
            bail!("the program has no line information; build it with `-g`, and record it again");
        }
        if is_recording {
            profile.notes.extend(notes_on_recording(profile, keep));
        } else if profile.rows(|counts| &counts.lines).next().is_some() {
            profile.notes.push(Note::CoverageWithoutRecordings);
        }
        Ok(summary)
    }

    /// For an export, which has no way to show a lower bound.
    pub fn summarise_exactly(&self, profile: &mut Profile, executables: &[PathBuf]) -> Result<Summary> {
        let summary = self.summarise(profile, executables)?;
        let (exact, note) = exact_part(&summary)?;
        profile.notes.extend(note);
        Ok(exact)
    }
}

/// The files whose figures are exact, and a note on the others.
pub fn exact_part(summary: &Summary) -> Result<(Summary, Option<Note>)> {
    let exact = summary.without_partial_files();
    ensure!(
        !exact.files.is_empty(),
        "counting covered only a part of what ran, so it is unknown which lines did not; `tallyprof coverage` shows lower bounds"
    );
    let files = (summary.files.len() - exact.files.len()) as u64;
    Ok((exact, (files > 0).then_some(Note::CoverageLacksFiles { files })))
}

/// The code of which it is unknown whether it ran.
fn notes_on_recording(profile: &Profile, keep: impl Fn(&Path) -> bool) -> Vec<Note> {
    let mut notes = Vec::from_iter(profile.runs.iter().any(|run| run.began_late).then_some(Note::CoverageBeganLate));
    for code in profile.coverage.unreached.iter().filter(|code| code.functions.is_empty()) {
        if !profile.functions.iter().any(|function| function.module == Some(code.module) && function.source.is_some()) {
            notes.push(Note::CoverageLacksModule { module: profile[code.module].path.base_name().into() });
        }
    }
    let uncounted = profile.functions.iter().filter(|function| function.uncounted.is_some());
    let left_out =
        uncounted.filter_map(|function| function.source).filter(|line| keep(profile[line.file].path.as_path()));
    match left_out.count() as u64 {
        0 => {}
        functions => notes.push(Note::CoverageLacksFunctions { functions }),
    }
    notes
}

//! Profiles for optimisers, with the flags that use them and what the recorded build lacked.

mod advice;
mod modules;

pub use advice::bolt_flags;

use crate::output::{self, write_to};
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use tallyprof_binary::Binary;
use tallyprof_feedback::bolt::BranchProfile;
use tallyprof_feedback::gcc::AutoProfile;
use tallyprof_feedback::llvm::SampleProfile;
use tallyprof_feedback::{Executed, Scale};
use tallyprof_profile::{Completeness, Profile};
use tallyprof_report::numbers::{counted, grouped};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    LlvmSample,
    GccAfdo,
    Bolt,
}

impl Format {
    fn name(self) -> &'static str {
        match self {
            Self::LlvmSample => "llvm-sample",
            Self::GccAfdo => "gcc-afdo",
            Self::Bolt => "bolt",
        }
    }

    fn command_for(self, binary: &Binary) -> String {
        let extension = match self {
            Self::LlvmSample => "llvm.prof",
            Self::GccAfdo => "afdo",
            Self::Bolt => "fdata",
        };
        let output = format!("{}.{extension}", binary.path().file_name().unwrap_or_default().display());
        format!("tallyprof export --format {} --exe {} -o {}", self.name(), quoted(binary.path()), quoted(output))
    }
}

/// Writes the profile, warns of what holds it back, and gives the lines that say what to do next.
pub fn export(profile: &Profile, format: Format, executables: &[PathBuf], path: Option<&Path>) -> Result<Vec<String>> {
    let modules = modules::choose(profile, executables, format)?;
    let mut executed: Vec<_> = modules.iter().map(|(id, binary)| Executed::new(profile, *id, binary)).collect();
    // A build may run in any folder.
    let file = path.filter(|path| *path != Path::new("-")).map(std::path::absolute).transpose()?;
    let situation = advice::Situation {
        file: file.map_or("FILE".into(), quoted),
        recording: modules::recording(profile),
        is_whole: Completeness::of(profile).is_whole(),
        binary: executed.first().context("none of the recorded binaries is left")?.binary,
    };
    let (functions, scale, next_steps) = match format {
        Format::LlvmSample => {
            let samples = SampleProfile::new(&executed);
            let next_steps = situation.for_llvm(&samples.build)?;
            write_to(path, |out| samples.write(out))?;
            (samples.functions(), samples.scale, next_steps)
        }
        Format::GccAfdo => {
            let samples = AutoProfile::new(&executed);
            let next_steps = situation.for_gcc(&samples)?;
            write_to(path, |out| samples.write(out))?;
            (samples.functions(), samples.scale, next_steps)
        }
        Format::Bolt => {
            let libraries = executed.split_off(1);
            let branches = BranchProfile::new(&executed[0]).with_context(|| situation.stripped())?;
            write_to(path, |out| branches.write(out))?;
            let mut next_steps = situation.for_bolt(&branches);
            next_steps.extend((!libraries.is_empty()).then(|| "Each library takes a profile of its own:".into()));
            next_steps.extend(libraries.iter().map(|library| format!("  {}", format.command_for(library.binary))));
            (branches.functions, branches.scale, next_steps)
        }
    };
    warn_of_uncounted(profile, &modules[..executed.len()]);
    let names: Vec<_> = modules[..executed.len()].iter().map(|(id, _)| profile[*id].path.base_name()).collect();
    let summary = format!("Wrote the counts of {} in {}.", counted(functions as u64, "function"), names.join(", "));
    Ok([summary].into_iter().chain(scaling(scale)).chain(next_steps).collect())
}

fn scaling(scale: Scale) -> Option<String> {
    let divisor = u64::try_from(scale.divisor).unwrap_or(u64::MAX);
    (divisor > 1).then(|| format!("They are divided by {} to fit the format.", grouped(divisor)))
}

/// An optimiser takes a function with no counts for one that never runs.
fn warn_of_uncounted(profile: &Profile, modules: &[modules::Opened]) {
    let sampled = profile.samples().iter().map(|sample| tallyprof_analysis::walk::frame_of(profile, sample.stack));
    let called = profile.all_rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0).map(|arc| arc.callee);
    let ran = sampled.map(|frame| frame.function).chain(called).map(|function| &profile[function]);
    let missing = ran.filter(|it| it.uncounted.is_some() && modules.iter().any(|(id, _)| it.module == Some(*id)));
    let names = std::collections::BTreeSet::from_iter(missing.map(|function| &*function.name));
    if let Some(first) = names.first() {
        let functions = counted(names.len() as u64, "function");
        output::warn(&format!("{functions} ran uncounted, such as {first}; `tallyprof inspect` says why"));
    }
}

/// As a shell takes it.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

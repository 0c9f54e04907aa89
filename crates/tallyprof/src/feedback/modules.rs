//! Which of a recording's binaries an optimiser's profile is for.

use super::{Format, quoted};
use crate::output;
use anyhow::{Result, anyhow, bail, ensure};
use std::collections::BTreeSet;
use std::path::PathBuf;
use tallyprof_binary::Binary;
use tallyprof_profile::{Module, ModuleId, Profile};

/// The programs here, such as the shell of a training script, are hardly the ones to be rebuilt.
const SYSTEM_PROGRAMS: [&str; 6] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec"];

pub(super) type Opened = (ModuleId, Binary);

/// Those that `named` has, or else the one program; and with a program, the user's libraries. Programs come first.
pub(super) fn choose(profile: &Profile, named: &[PathBuf], format: Format) -> Result<Vec<Opened>> {
    let counted: BTreeSet<ModuleId> =
        profile.all_rows(|counts| &counts.blocks).filter_map(|block| profile[block.function].module).collect();
    ensure!(
        !counted.is_empty(),
        "this profile has no counts of blocks, which {} needs; record with `tallyprof record --count lines -- PROGRAM`",
        format.name()
    );
    let mut chosen = Vec::<Opened>::new();
    for path in named {
        let (id, binary) = open_named(profile, &counted, Binary::open(path)?)?;
        if chosen.iter().all(|&(known, _)| known != id) {
            chosen.push((id, binary));
        }
    }
    ensure!(format != Format::Bolt || chosen.len() <= 1, "BOLT takes a profile for each binary; give `--exe` once");
    if named.is_empty() || chosen.iter().any(|(_, binary)| binary.is_executable()) {
        add_unnamed(profile, &counted, format, &mut chosen)?;
    }
    if named.is_empty() {
        let programs = chosen.iter().filter(|(_, binary)| binary.is_executable()).count();
        if programs > 1 || (programs == 0 && format == Format::Bolt && chosen.len() > 1) {
            let choices = chosen.iter().filter(|(_, binary)| binary.is_executable() == (programs > 0));
            let commands: Vec<_> = choices.map(|(_, binary)| format!("\n  {}", format.command_for(binary))).collect();
            let kind = if programs > 0 { "programs" } else { "libraries" };
            bail!("this profile has several {kind}; choose one:{}", commands.concat());
        }
    }
    chosen.sort_by_key(|(_, binary)| !binary.is_executable());
    Ok(chosen)
}

fn open_named(profile: &Profile, counted: &BTreeSet<ModuleId>, binary: Binary) -> Result<Opened> {
    let (path, build) = (quoted(binary.path()), Some(binary.build_id()));
    let builds: Vec<_> =
        (0..profile.modules.len()).map(ModuleId::from_index).filter(|&id| profile[id].build_id == build).collect();
    if let Some(&id) = builds.iter().find(|id| counted.contains(id)) {
        return Ok((id, binary));
    }
    ensure!(!builds.is_empty(), "this build of {path} is not in the profile; record it with `{}`", recording(profile));
    bail!(
        "no blocks of {path} were counted; record with `tallyprof record --count lines --instrument {path} -- PROGRAM`"
    )
}

/// Adds the user's libraries, and their programs too unless one has been chosen.
fn add_unnamed(
    profile: &Profile,
    counted: &BTreeSet<ModuleId>,
    format: Format,
    chosen: &mut Vec<Opened>,
) -> Result<()> {
    let is_own =
        |module: &Module| !module.system && !SYSTEM_PROGRAMS.iter().any(|it| module.path.as_path().starts_with(it));
    let takes_programs = chosen.is_empty();
    let takes_all = takes_programs && !counted.iter().any(|&id| is_own(&profile[id]));
    let mut outdated = Vec::new();
    for &id in counted.iter().filter(|&&id| takes_all || is_own(&profile[id])) {
        let module = &profile[id];
        if chosen.iter().any(|&(known, _)| profile[known].build_id == module.build_id) {
            continue;
        }
        match Binary::open(module.path.as_path()).ok().filter(|binary| Some(binary.build_id()) == module.build_id) {
            Some(binary) if takes_programs || !binary.is_executable() => chosen.push((id, binary)),
            Some(_) => {}
            None => outdated.push(module),
        }
    }
    for module in outdated {
        let (path, is_library) = (module.path.as_path(), module.path.base_name().contains(".so"));
        let fate = if path.exists() { "has been rebuilt since it was recorded" } else { "is gone" };
        if chosen.iter().any(|&(id, _)| profile[id].path == module.path) {
            output::warn(&format!("the runs of another build of {} are left out", quoted(path)));
        } else if takes_programs && (!is_library || chosen.is_empty()) {
            return Err(anyhow!(
                "{} {fate}; name the recorded build with `--exe FILE`, or record this one with `{}`",
                quoted(path),
                recording(profile)
            ));
        } else if is_library && format != Format::Bolt {
            output::warn(&format!("{} {fate}, and is left out; name the recorded build with `--exe`", quoted(path)));
        }
    }
    Ok(())
}

/// The command that records the profile's job again.
pub(super) fn recording(profile: &Profile) -> String {
    let job = profile.runs.last().map(|run| run.command.iter().map(quoted).collect::<Vec<_>>().join(" "));
    format!("tallyprof record -- {}", job.as_deref().filter(|job| !job.is_empty()).unwrap_or("PROGRAM"))
}

//! Has cargo run a program through us, and is what cargo then runs.
//!
//! The runner is set in the environment. Set by `--config`, it would be joined to a list in the user's configuration,
//! and refused beside a string.

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use tallyprof::commands::record;

/// As the first argument, makes this program the runner.
pub const AS_RUNNER: &str = "--as-runner";
/// Holds an [`Order`], as JSON.
const ORDER: &str = "TALLYPROF_CARGO_ORDER";

/// How to record the program.
#[derive(Default, Serialize, Deserialize)]
pub struct Recording {
    /// Those of `tallyprof record`.
    pub options: Vec<OsString>,
    /// Of the workspace's packages.
    pub own_folders: Vec<PathBuf>,
    pub is_benchmark: bool,
}

#[derive(Serialize, Deserialize)]
struct Order {
    recording: Recording,
    /// The variables that were set for cargo, with the values that the program should see.
    replaced: Vec<(String, Option<OsString>)>,
    /// Through which cargo finds this program.
    descriptor: Option<i32>,
}

#[derive(Parser)]
struct Record {
    #[command(flatten)]
    args: record::Args,
}

pub fn add_runner(command: &mut Command, target: Option<&str>, recording: Recording) -> Result<()> {
    // Cargo's configuration may choose any of these, and only a runner for the triple beats the user's own.
    let targets: BTreeSet<String> = installed_targets().into_iter().flatten().chain(target.map(String::from)).collect();
    ensure!(!targets.is_empty(), "cannot tell which targets rustc has; name one with `--target`");
    let (this, descriptor) = path_without_spaces()?;
    let mut replaced = vec![(ORDER.to_owned(), None)];
    for target in targets {
        let name = format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace(['-', '.'], "_"));
        command.env(&name, format!("{this} {AS_RUNNER}"));
        replaced.push((name.clone(), std::env::var_os(name)));
    }
    command.env(ORDER, serde_json::to_string(&Order { recording, replaced, descriptor })?);
    Ok(())
}

/// Cargo splits the variable at spaces. A path that has any is reached through a descriptor that cargo inherits.
fn path_without_spaces() -> Result<(String, Option<i32>)> {
    let this = std::env::current_exe().context("cannot find this program's own path")?;
    if let Some(path) = this.to_str().filter(|path| !path.contains(char::is_whitespace)) {
        return Ok((path.into(), None));
    }
    let descriptor =
        std::fs::File::open(&this).with_context(|| format!("cannot open {}", this.display()))?.into_raw_fd();
    // SAFETY: the descriptor is ours, and this only clears its close-on-exec flag.
    let result = unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
    ensure!(result == 0, "cannot hand this program to cargo: {}", std::io::Error::last_os_error());
    Ok((format!("/proc/self/fd/{descriptor}"), Some(descriptor)))
}

fn installed_targets() -> Option<Vec<String>> {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let printed = String::from_utf8(rustc.arg("--print=target-libdir").output().ok()?.stdout).ok()?;
    let siblings = Path::new(printed.trim_end()).ancestors().nth(2)?.read_dir().ok()?.flatten();
    let targets = siblings.filter(|each| each.path().join("lib").is_dir());
    Some(targets.flat_map(|each| each.file_name().into_string()).collect())
}

/// Call it while the process has one thread. `program` is what cargo wants run, with its arguments.
pub fn run(program: &[OsString]) -> Result<ExitCode> {
    let order = std::env::var(ORDER).context("only cargo runs this; use `cargo tallyprof`")?;
    let Order { recording, replaced, descriptor } = serde_json::from_str(&order)?;
    for (name, value) in replaced {
        // SAFETY: no other thread exists that could read the environment.
        unsafe { value.map_or_else(|| std::env::remove_var(&name), |value| std::env::set_var(&name, value)) }
    }
    if let Some(descriptor) = descriptor {
        // SAFETY: it was inherited for the sake of starting this program, and nothing here owns it.
        unsafe { libc::close(descriptor) };
    }
    let words = [&["record".into()], &recording.options[..], &["--".into()], program].concat();
    let args = Record::try_parse_from(words)?.args;
    record::run(args.for_cargo(&recording.own_folders, recording.is_benchmark))
}

//! Builds with more flags for rustc. A wrapper adds them, as `RUSTFLAGS` would replace those of the user's settings.

use super::Args;
use super::toolchain::DISCRIMINATORS;
use crate::cargo::{Target, Workspace, add_values};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Makes this program a wrapper around rustc. It holds the flags to add, as a JSON array.
pub const FLAGS: &str = "TALLYPROF_PGO_FLAGS";

/// Becomes the compiler, or gives the reason why not.
pub fn compile(compiler: &OsStr, arguments: &[OsString]) -> anyhow::Error {
    let flags = std::env::var(FLAGS).ok().and_then(|flags| serde_json::from_str::<Vec<String>>(&flags).ok());
    let Some(flags) = flags else { return anyhow::anyhow!("{FLAGS} holds no list of flags; unset it") };
    let error = Command::new(compiler).args(arguments).args(flags).exec();
    anyhow::Error::new(error).context(format!("cannot run {}", compiler.display()))
}

pub struct Builder<'a> {
    pub args: &'a Args,
    pub workspace: &'a Workspace,
}

#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    target: Target,
    executable: PathBuf,
}

impl Builder<'_> {
    /// Gives the program. Cargo does not know of the flags, so each set of them needs a `target` folder of its own.
    pub fn build(&self, target: &Path, flags: &[&str]) -> Result<PathBuf> {
        let Args { bin, example, cargo, .. } = self.args;
        let mut command = cargo.building("build", Some(target));
        add_values(&mut command, "--bin", bin);
        add_values(&mut command, "--example", example);
        let parent = format!("inherits={}", json!(cargo.profile().unwrap_or("release")));
        let settings = [&parent, "debug=1", "strip=false"].map(|setting| format!("profile.tallyprof-pgo.{setting}"));
        add_values(&mut command, "--config", settings);
        command.args(["--profile=tallyprof-pgo", "--message-format=json-render-diagnostics"]);
        let this = std::env::current_exe().context("cannot find this program's own path")?;
        // The user's settings may put what cargo caches for all builds in one folder.
        command.env("RUSTC_WRAPPER", this).env(FLAGS, json!(flags).to_string()).env("CARGO_BUILD_BUILD_DIR", target);
        let built = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().context("cannot run cargo")?;
        ensure!(built.status.success(), "the build failed");
        let messages = built.stdout.split(|&byte| byte == b'\n');
        self.choose(messages.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }

    pub fn build_with_samples(&self, target: &Path, samples: &Path) -> Result<PathBuf> {
        if target.exists() {
            std::fs::remove_dir_all(target).with_context(|| format!("cannot empty {}", target.display()))?;
        }
        let samples = samples.to_str().context("rustc takes only paths that are UTF-8; use `--target-dir`")?;
        self.build(target, &[DISCRIMINATORS, &format!("-Zprofile-sample-use={samples}")])
    }

    /// As `cargo run` would.
    fn choose(&self, mut programs: Vec<Artifact>) -> Result<PathBuf> {
        let is_default = |program: &Artifact| {
            let mut packages = self.workspace.packages.iter().filter(|package| package.id == program.package_id);
            packages.any(|package| package.default_run.as_ref() == Some(&program.target.name))
        };
        if programs.iter().any(is_default) {
            programs.retain(is_default);
        }
        let mut names: Vec<_> = programs.iter().map(|program| format!("`--bin {}`", program.target.name)).collect();
        names.sort();
        match &programs[..] {
            [program] => Ok(program.executable.clone()),
            [] => bail!("the package has no program; name one with `-p`, `--bin` or `--example`"),
            _ => bail!("there are several programs; choose one with {}", names.join(" or ")),
        }
    }
}

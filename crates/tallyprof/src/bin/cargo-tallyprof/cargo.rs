//! The choices that go to cargo unchanged, and what cargo says about a workspace.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(clap::Args)]
#[command(next_help_heading = "Cargo")]
pub struct Choices {
    /// The package, in a workspace
    #[arg(short, long = "package", value_name = "NAME")]
    pub packages: Vec<String>,

    /// Features to turn on, separated by commas or spaces
    #[arg(long, value_name = "FEATURES")]
    features: Vec<String>,

    /// Turn on every feature
    #[arg(long)]
    all_features: bool,

    /// Leave the default features off
    #[arg(long)]
    no_default_features: bool,

    /// The cargo profile to build with
    #[arg(long = "profile", value_name = "NAME")]
    cargo_profile: Option<String>,

    /// The same as --profile release
    #[arg(short, long, conflicts_with = "cargo_profile")]
    release: bool,

    /// Build for this target, which must run on this machine
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,

    /// Where cargo keeps what it builds
    #[arg(long, value_name = "FOLDER")]
    target_dir: Option<PathBuf>,

    /// The package's Cargo.toml
    #[arg(long, value_name = "FILE")]
    manifest_path: Option<PathBuf>,

    /// A setting of cargo's; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,

    /// How many jobs build at once
    #[arg(short, long, value_name = "N")]
    jobs: Option<String>,

    /// Fail rather than change Cargo.lock
    #[arg(long)]
    locked: bool,

    /// Do without the network
    #[arg(long)]
    offline: bool,

    /// Both --locked and --offline
    #[arg(long)]
    frozen: bool,
}

#[derive(Deserialize)]
pub struct Workspace {
    /// Its members only.
    pub packages: Vec<Package>,
    pub workspace_root: PathBuf,
    #[serde(default)]
    pub workspace_default_members: Vec<String>,
    pub target_directory: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub id: String,
    pub name: String,
    pub manifest_path: PathBuf,
    pub dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
pub struct Dependency {
    pub name: String,
    pub rename: Option<String>,
    pub optional: bool,
    pub features: Vec<String>,
}

impl Choices {
    pub fn profile(&self) -> Option<&str> {
        self.cargo_profile.as_deref().or(self.release.then_some("release"))
    }

    /// Whether `-p` names the package, by name, as `name@version`, or by its full id.
    pub fn names(&self, package: &Package) -> bool {
        self.packages.iter().any(|spec| spec.split('@').next() == Some(&package.name) || *spec == package.id)
    }

    pub fn workspace(&self) -> Result<Workspace> {
        let mut command = self.cargo("metadata");
        command.args(["--no-deps", "--format-version=1"]).stderr(Stdio::inherit());
        let output = command.output().context("cannot run cargo")?;
        ensure!(
            output.status.success(),
            "cargo cannot read the package; run this in its folder, or use `--manifest-path`"
        );
        let mut workspace: Workspace =
            serde_json::from_slice(&output.stdout).context("cannot read cargo's metadata")?;
        if let Some(folder) = &self.target_dir {
            workspace.target_directory = std::path::absolute(folder)?;
        }
        Ok(workspace)
    }

    /// A command that builds, with every choice but the profile.
    pub fn building(&self, subcommand: &str, target_directory: Option<&Path>) -> Command {
        let mut command = self.cargo(subcommand);
        add_values(&mut command, "--package", &self.packages);
        add_values(&mut command, "--features", &self.features);
        add_values(&mut command, "--target", &self.target);
        add_values(&mut command, "--target-dir", target_directory.or(self.target_dir.as_deref()));
        add_values(&mut command, "--jobs", &self.jobs);
        add_flags(
            &mut command,
            [("--all-features", self.all_features), ("--no-default-features", self.no_default_features)],
        );
        command
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.arg(subcommand);
        add_values(&mut command, "--manifest-path", &self.manifest_path);
        add_values(&mut command, "--config", &self.config);
        add_flags(&mut command, [("--locked", self.locked), ("--offline", self.offline), ("--frozen", self.frozen)]);
        command
    }
}

pub fn add_values(command: &mut Command, flag: &str, values: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) {
    for value in values {
        command.arg(flag).arg(value);
    }
}

pub fn add_flags<const N: usize>(command: &mut Command, flags: [(&str, bool); N]) {
    command.args(flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)));
}

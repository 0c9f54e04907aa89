//! The choices that go to cargo unchanged, and what cargo says about a workspace.

use anyhow::{Context, Result, ensure};
use globset::Glob;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Cargo")]
pub struct Choices {
    /// The package, in a workspace; may be a pattern such as `foo-*`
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
    pub default_run: Option<String>,
    pub dependencies: Vec<Dependency>,
    pub targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
}

impl Workspace {
    pub fn folders(&self) -> Vec<PathBuf> {
        self.packages.iter().filter_map(|package| package.manifest_path.parent()).map(PathBuf::from).collect()
    }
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

    /// Whether `-p` names the package, by name, by a pattern, as `name@version`, or by its full id.
    pub fn names(&self, package: &Package) -> bool {
        let fits = |spec: &str| Glob::new(spec).is_ok_and(|glob| glob.compile_matcher().is_match(&package.name));
        self.packages.iter().any(|spec| spec.split('@').next().is_some_and(fits) || *spec == package.id)
    }

    /// `cargo run` takes no pattern, so that becomes the name of the one package which fits it and `has_program`.
    pub fn with_one_package(&self, workspace: &Workspace, has_program: impl Fn(&Package) -> bool) -> Result<Self> {
        let Some(pattern) = self.packages.iter().find(|spec| spec.contains(['*', '?', '[']) && !spec.contains("://"))
        else {
            return Ok(self.clone());
        };
        let fitting = workspace.packages.iter().filter(|package| self.names(package) && has_program(package));
        let packages: Vec<String> = fitting.map(|package| package.name.clone()).collect();
        ensure!(!packages.is_empty(), "no package that matches `{pattern}` has such a program; check `-p` and `--bin`");
        ensure!(
            packages.len() == 1,
            "one program is recorded at a time, and `{pattern}` matches {}; choose one with `-p` or `--bin`",
            packages.join(", ")
        );
        Ok(Self { packages, ..self.clone() })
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

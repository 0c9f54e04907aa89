//! Bare `cargo tallyprof`. Cargo runs the program with us as its runner, so it gets its usual folder and environment.

use crate::cargo::{Choices, Dependency, Package, Workspace, add_flags, add_values};
use crate::record_options;
use crate::runner::{Recording, add_runner};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use tallyprof::output;

const COUNTERS: &str = "tallyprof-counters";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Record this program
    #[arg(long, value_name = "NAME", group = "program")]
    bin: Option<String>,

    /// Record this example
    #[arg(long, value_name = "NAME", group = "program")]
    example: Option<String>,

    /// Record this integration test
    #[arg(long, value_name = "NAME", group = "program")]
    test: Option<String>,

    /// Record this benchmark
    #[arg(long, value_name = "NAME", group = "program")]
    bench: Option<String>,

    /// Record the library's unit tests
    #[arg(long, group = "program")]
    lib: bool,

    /// Do not turn on the feature `enabled` of tallyprof-counters
    #[arg(long)]
    no_counters: bool,

    /// For the program
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    cargo: Choices,
}

impl Args {
    /// Whether the package has what is to be recorded.
    fn is_in(&self, package: &Package) -> bool {
        let named = [("example", &self.example), ("test", &self.test), ("bench", &self.bench), ("bin", &self.bin)];
        let (kind, name) = named.into_iter().find(|(_, name)| name.is_some()).unwrap_or(("bin", &None));
        package.targets.iter().any(|target| match self.lib {
            true => target.kind.iter().any(|kind| kind.ends_with("lib")),
            false => target.kind.iter().any(|own| own == kind) && name.as_ref().is_none_or(|name| *name == target.name),
        })
    }
}

/// Returns only if cargo cannot be started.
pub fn run(args: &Args, matches: &clap::ArgMatches) -> Result<ExitCode> {
    let (subcommand, usual_profile) = match args {
        Args { bench: Some(_), .. } => ("bench", "bench"),
        Args { test: Some(_), .. } | Args { lib: true, .. } => ("test", "release"),
        _ => ("run", "release"),
    };
    // Tests and benchmarks run in their package's folder.
    let options = record_options::given(matches, subcommand != "run")?;
    ensure!(args.cargo.packages.len() <= 1, "one program is recorded at a time; give `-p` once");
    let workspace = args.cargo.workspace()?;

    let cargo = args.cargo.with_one_package(&workspace, |package| args.is_in(package))?;
    let mut command = cargo.building(subcommand, None);
    for (flag, name) in
        [("--bin", &args.bin), ("--example", &args.example), ("--test", &args.test), ("--bench", &args.bench)]
    {
        add_values(&mut command, flag, name);
    }
    add_flags(&mut command, [("--lib", args.lib), ("--quiet", record_options::is_quiet(matches))]);
    add_profile(&mut command, args.cargo.profile().unwrap_or(usual_profile));
    let recording = Recording { options, own_folders: workspace.folders(), is_benchmark: args.bench.is_some() };
    add_runner(&mut command, args.cargo.target.as_deref(), recording)?;
    if !args.no_counters {
        add_values(&mut command, "--features", counter_features(&workspace, &cargo));
    }
    Err(command.arg("--").args(&args.arguments).exec()).context("cannot run cargo")
}

/// A profile of our own, so that the user's builds are neither replaced nor made stale.
fn add_profile(command: &mut Command, parent: &str) {
    let name = format!("tallyprof-{parent}");
    let settings = [format!("inherits={}", json!(parent)), "debug=true".into(), "strip=false".into()];
    add_values(command, "--config", settings.map(|setting| format!("profile.{name}.{setting}")));
    command.args(["--profile", &name]);
}

/// Cargo can turn on a feature only of a direct dependency.
fn counter_features(workspace: &Workspace, choices: &Choices) -> Vec<String> {
    fn uses(package: &Package) -> impl Iterator<Item = &Dependency> {
        package.dependencies.iter().filter(|dependency| dependency.name == COUNTERS)
    }
    let is_chosen = |package: &&Package| match choices.packages.is_empty() {
        true => workspace.workspace_default_members.contains(&package.id),
        false => choices.names(package),
    };
    let chosen: Vec<_> = workspace.packages.iter().filter(is_chosen).collect();
    let feature = |dependency: &Dependency| {
        let if_present = if dependency.optional { "?" } else { "" };
        format!("{}{if_present}/enabled", dependency.rename.as_ref().unwrap_or(&dependency.name))
    };
    let features: Vec<_> = chosen.iter().flat_map(|package| uses(package)).map(feature).collect();
    let is_needed =
        |member: &&Package| chosen.iter().flat_map(|each| &each.dependencies).any(|each| each.name == member.name);
    let is_off = |member: &&Package| uses(member).any(|dependency| dependency.features.is_empty());
    if let Some(member) = workspace.packages.iter().filter(is_needed).find(is_off).filter(|_| features.is_empty()) {
        output::warn(&format!(
            "the counters of {} may stay off; to have them turned on, add {COUNTERS} to the package that is recorded",
            member.name
        ));
    }
    features
}

//! `cargo tallyprof coverage`.

use crate::cargo::{Choices, Workspace, add_flags, add_values};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use tallyprof::commands::coverage::Presentation;
use tallyprof::coverage::FileArgs;
use tallyprof::input::Inputs;
use tallyprof::output;
use tallyprof_report::notes;

/// Set where cargo calls this program in place of rustc. That reaches only the workspace's own crates, and, unlike
/// `RUSTFLAGS`, keeps the flags in the user's configuration.
pub const AS_WRAPPER: &str = "TALLYPROF_WRAPS_RUSTC";

/// Run the workspace's tests, and show which of its code ran
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Test every package, as is the default without -p
    #[arg(long, conflicts_with = "packages")]
    workspace: bool,

    /// Run the library's unit tests
    #[arg(long)]
    lib: bool,

    /// Run this program's unit tests; repeatable
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,

    /// Run this example's tests; repeatable
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,

    /// Run this integration test; repeatable
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,

    /// Run this benchmark as a test; repeatable
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,

    /// Run the tests of examples and benchmarks too
    #[arg(long)]
    all_targets: bool,

    /// Where the counts are saved, for `tallyprof annotate` [default: in cargo's target folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Less from cargo and the tests
    #[arg(short, long)]
    quiet: bool,

    /// For the tests
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    presentation: Presentation,

    #[command(flatten)]
    cargo: Choices,
}

/// Becomes the compiler, or gives the reason why not.
pub fn compile(compiler: &OsStr, arguments: &[OsString]) -> anyhow::Error {
    let error = Command::new(compiler).args(arguments).arg("-Cinstrument-coverage").exec();
    anyhow::Error::new(error).context(format!("cannot run {}", compiler.display()))
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.files.check()?;
    let workspace = args.cargo.workspace()?;
    let target = workspace.target_directory.join("tallyprof-coverage");
    // A new folder each time, so that nothing from an earlier build, or a process that outlived it, can be summed.
    let scratch =
        std::fs::create_dir_all(&target).and_then(|()| tempfile::TempDir::with_prefix_in("profraw-", &target));
    let scratch = scratch.with_context(|| format!("cannot write to {}", target.display()))?;
    let (from_build, from_tests) = (scratch.path().join("build"), scratch.path().join("tests"));

    let mut build = args.cargo_test(&target, &from_build)?;
    let built = build.args(["--no-run", "--message-format=json-render-diagnostics"]).stderr(Stdio::inherit()).output();
    let built = built.context("cannot run cargo")?;
    if !built.status.success() {
        return Ok(exit_code(built.status));
    }
    // Standard output is for the report.
    let mut test = args.cargo_test(&target, &from_tests)?;
    let tested = test.args(["--no-fail-fast", "--"]).args(&args.arguments).stdout(std::io::stderr()).status();
    let tested = tested.context("cannot run cargo")?;

    let reported = args.report(&workspace, &target, from_tests, executables(&built.stdout, &workspace));
    if tested.success() {
        return reported;
    }
    let failure = reported.err().unwrap_or_else(|| anyhow::anyhow!("the coverage above is that of a run that failed"));
    output::fail(&failure.context("not all tests passed"), 0);
    Ok(exit_code(tested))
}

impl Args {
    fn cargo_test(&self, target: &Path, profiles: &Path) -> Result<Command> {
        let mut command = self.cargo.building("test", Some(target));
        let named =
            [("--bin", &self.bin), ("--example", &self.example), ("--test", &self.test), ("--bench", &self.bench)];
        named.iter().for_each(|(flag, names)| add_values(&mut command, flag, *names));
        add_values(&mut command, "--profile", self.cargo.profile());
        // Not doctests: rustdoc deletes their programs, and with them the key to their counters.
        let usual_tests = !self.lib && !self.all_targets && named.iter().all(|(_, names)| names.is_empty());
        add_flags(&mut command, [("--tests", usual_tests), ("--lib", self.lib), ("--all-targets", self.all_targets)]);
        add_flags(&mut command, [("--workspace", self.cargo.packages.is_empty()), ("--quiet", self.quiet)]);
        let this = std::env::current_exe().context("cannot find this program's own path")?;
        command.env("RUSTC_WORKSPACE_WRAPPER", this).env(AS_WRAPPER, "1");
        command.env("LLVM_PROFILE_FILE", profiles.join("%p-%m.profraw"));
        Ok(command)
    }

    fn report(
        &self,
        workspace: &Workspace,
        target: &Path,
        profiles: PathBuf,
        executables: Vec<PathBuf>,
    ) -> Result<ExitCode> {
        ensure!(profiles.is_dir(), "no test wrote any counts; check that the package has tests other than doctests");
        let mut profile = Inputs { profiles: vec![profiles], executables }.load()?;
        // What macros of other crates expanded to is in the counts, and would show in other views of them.
        let is_own: Vec<bool> = profile.files.iter().map(|file| self.is_own(workspace, file.path.as_path())).collect();
        profile
            .coverage
            .functions
            .retain(|function| function.own_part().is_some_and(|part| is_own[function.parts[part as usize].index()]));
        ensure!(
            !profile.coverage.functions.is_empty(),
            "the tests hold no code from {}",
            workspace.workspace_root.display()
        );
        let saved = self.output.clone().unwrap_or_else(|| target.join("coverage.prof"));
        output::write_to(Some(&saved), |out| out.write_all(&profile.to_bytes()?))?;

        let summary = self.files.summarise(&mut profile, &[])?;
        let code = self.presentation.show(&summary, &notes::of(&profile), &workspace.workspace_root)?;
        if !self.quiet {
            let here = std::env::current_dir().unwrap_or_default();
            let saved = saved.strip_prefix(here).unwrap_or(&saved).display();
            anstream::eprintln!("\nFor the source with its counts: tallyprof annotate {saved}");
        }
        Ok(code)
    }

    /// Whether a file is in a chosen package; with packages inside one another, the innermost owns it.
    fn is_own(&self, workspace: &Workspace, path: &Path) -> bool {
        let folders = workspace.packages.iter().filter_map(|package| Some((package.manifest_path.parent()?, package)));
        let owner = folders.filter(|(folder, _)| path.starts_with(folder)).max_by_key(|&(folder, _)| folder);
        let is_chosen = match self.cargo.packages.is_empty() {
            true => owner.is_some() || path.starts_with(&workspace.workspace_root),
            false => owner.is_some_and(|(_, package)| self.cargo.names(package)),
        };
        // CI often keeps cargo's downloads inside the checkout.
        let is_downloaded = std::env::var_os("CARGO_HOME").is_some_and(|home| {
            ["registry", "git"]
                .iter()
                .map(|name| Path::new(&home).join(name))
                .any(|store| path.starts_with(&store) && !workspace.workspace_root.starts_with(&store))
        });
        is_chosen && !is_downloaded && !path.starts_with(&workspace.target_directory)
    }
}

#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    target: Target,
    executable: Option<PathBuf>,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

/// The workspace's programs and shared libraries in this build, from cargo's messages.
fn executables(messages: &[u8], workspace: &Workspace) -> Vec<PathBuf> {
    let artifacts =
        messages.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let mut found = Vec::new();
    for artifact in
        artifacts.filter(|artifact| workspace.packages.iter().any(|member| member.id == artifact.package_id))
    {
        found.extend(artifact.executable);
        if artifact.target.kind.iter().any(|kind| kind.ends_with("dylib")) {
            found.extend(artifact.filenames.into_iter().filter(|file| file.extension().is_some_and(|end| end == "so")));
        }
    }
    found.sort();
    found.dedup();
    found
}

fn exit_code(status: ExitStatus) -> ExitCode {
    use std::os::unix::process::ExitStatusExt;
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

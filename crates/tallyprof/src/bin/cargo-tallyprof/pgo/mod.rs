//! `cargo tallyprof pgo`: builds, records, optimises with the counts, and times both builds.

mod building;
mod job;
mod timing;
mod toolchain;

pub use building::{FLAGS, compile};
pub use job::AS_TALLYPROF;

use crate::cargo::Choices;
use anyhow::{Context, Result, ensure};
use building::Builder;
use job::Job;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use tallyprof::feedback::{self, Format, quoted};
use tallyprof::output;
use tallyprof_binary::Binary;
use tallyprof_profile::Profile;
use toolchain::{Method, Optimiser};

/// Make a program faster with the counts of a typical job, and measure the gain
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo tallyprof pgo -- typical-input.txt             With BOLT
  cargo +nightly tallyprof pgo -- typical-input.txt    With the compiler
  cargo tallyprof pgo --bin server --runs 20 < requests.txt

The job is run many times. All that is written goes into target/tallyprof-pgo.")]
pub struct Args {
    /// Optimise this program
    #[arg(long, value_name = "NAME", conflicts_with = "example")]
    bin: Option<String>,

    /// Optimise this example
    #[arg(long, value_name = "NAME")]
    example: Option<String>,

    /// What optimises it [default: rustc if it can, or else bolt]
    #[arg(long, value_enum, value_name = "TOOL")]
    with: Option<Method>,

    /// Timed runs of each build [default: 5, and more of a short job]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(3..))]
    runs: Option<u32>,

    /// For the program
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    cargo: Choices,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let workspace = args.cargo.workspace()?;
    let optimiser = Optimiser::find(args.with)?;
    let folder = workspace.target_directory.join("tallyprof-pgo");
    let results = folder.join("bin");
    std::fs::create_dir_all(&results).with_context(|| format!("cannot write to {}", folder.display()))?;
    let builder = Builder { args, workspace: &workspace };
    let plain = match optimiser {
        Optimiser::Rustc => builder.build(&folder.join("for-rustc"), &[toolchain::DISCRIMINATORS])?,
        Optimiser::Bolt(_) => builder.build(&folder.join("for-bolt"), &["-Clink-arg=-Wl,-q"])?,
    };
    let name = plain.file_name().context("cargo built a program with no name")?;
    let named = |extension: &str| folder.join(name).with_added_extension(extension);
    let job = Job::new(&plain, &args.arguments)?;

    announce("Recording", &plain);
    job.record(&named("prof"))?;
    let profile = Profile::load(&named("prof"))?;
    tallyprof_report::notes::apart_from_time(&profile).iter().for_each(|warning| output::warn(warning));
    let export = |format, path: &Path| feedback::export(&profile, format, std::slice::from_ref(&plain), Some(path));
    // It gets its name only once it has done the job as the plain build does.
    let candidate = named("unchecked");
    match &optimiser {
        Optimiser::Rustc => {
            export(Format::LlvmSample, &named("llvm.prof"))?;
            let rebuilt = builder.build_with_samples(&folder.join("optimised"), &named("llvm.prof"))?;
            std::fs::copy(rebuilt, &candidate).with_context(|| format!("cannot write {}", candidate.display()))?;
        }
        Optimiser::Bolt(bolt) => {
            export(Format::Bolt, &named("fdata"))?;
            announce("Optimising", bolt);
            run_bolt(bolt, &plain, &named("fdata"), &candidate)?;
        }
    }

    announce("Timing", Path::new(name));
    let comparison = timing::compare(&job, [&plain, &candidate], args.runs)?;
    let optimised = results.join(name);
    std::fs::rename(&candidate, &optimised).with_context(|| format!("cannot write {}", optimised.display()))?;
    output::print(&comparison.text(optimiser.name(), [&shown(&plain), &shown(&optimised)]))?;
    Ok(ExitCode::SUCCESS)
}

fn run_bolt(bolt: &Path, plain: &Path, profile: &Path, optimised: &Path) -> Result<()> {
    let mut command = Command::new(bolt);
    command.arg(plain).arg("-o").arg(optimised).arg("-data").arg(profile);
    let ran = command.args(feedback::bolt_flags(&Binary::open(plain)?)).output();
    let ran = ran.with_context(|| format!("cannot run {}", bolt.display()))?;
    ensure!(ran.status.success(), "{} failed:\n{}", bolt.display(), String::from_utf8_lossy(&ran.stderr).trim_end());
    Ok(())
}

/// In line with cargo's own steps.
fn announce(step: &str, subject: &Path) {
    let style = anstyle::AnsiColor::Green.on_default().bold();
    anstream::eprintln!("{style}{step:>12}{style:#} {}", shown(subject));
}

fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_else(|_| PathBuf::new());
    tallyprof_report::text::printable(&quoted(path.strip_prefix(here).unwrap_or(path))).into()
}

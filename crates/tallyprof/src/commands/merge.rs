//! `tallyprof merge`.

use crate::input::Inputs;
use crate::output;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Sum profiles into one file, keeping each run, process and thread
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tallyprof merge -o all.prof run.*.prof")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,

    /// Where the sum goes
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = args.inputs.load()?;
    output::write_to(Some(&args.output), |out| out.write_all(&profile.to_bytes()?))?;
    output::warn_of_notes(&profile);
    Ok(ExitCode::SUCCESS)
}

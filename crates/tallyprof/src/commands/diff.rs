//! `tallyprof diff`.

use crate::binaries::side;
use crate::values::percent;
use crate::view::{RowArgs, SelectionArgs};
use crate::{EXIT_THRESHOLD, output};
use anyhow::{Result, anyhow, bail};
use std::path::PathBuf;
use std::process::ExitCode;
use tallyprof_analysis::diff::Diff;
use tallyprof_report::numbers::grouped;

const SCREENFUL: usize = 15;

/// Show what changed between two profiles, which may be of different builds
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof diff tally.prof.old tally.prof           The last run against the one before
  tallyprof diff --fail-above 2 main.prof new.prof   Fail if instructions grew by over 2%")]
pub struct Args {
    /// The earlier profile, or a folder of them to sum
    old: PathBuf,

    /// The later one
    new: PathBuf,

    /// The executable, for formats that hold only addresses or when it has moved; repeatable
    #[arg(long = "exe", value_name = "FILE")]
    executables: Vec<PathBuf>,

    /// Exit with 1 if the exact count of instructions, or the heap's --metric, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let load = |path| args.selection.load(path, &args.executables).map(|profile| side(profile, &args.executables));
    let (old, new) = (load(&args.old)?, load(&args.new)?);
    let diff = Diff::new([&old, &new]);
    let verdict = args.fail_above.map(|limit| excess(&args, &diff, limit)).transpose()?.flatten();
    let rows = args.rows.rows(SCREENFUL);
    if args.json {
        output::print_json(&tallyprof_report::diff::json(&diff, &rows))?;
    } else {
        let profiles = [(&*args.old.to_string_lossy(), &old.profile), (&*args.new.to_string_lossy(), &new.profile)];
        output::print(&tallyprof_report::diff::text(&diff, profiles, &rows, output::width()))?;
    }
    Ok(verdict.map_or(ExitCode::SUCCESS, |message| output::fail(&anyhow!(message), EXIT_THRESHOLD)))
}

/// Says by how much the instructions or the metric grew, if that is more than `limit` percent.
fn excess(args: &Args, diff: &Diff, limit: f64) -> Result<Option<String>> {
    let unit = diff.unit.filter(|unit| unit.is_of_heap());
    let what = unit.map_or("instructions", |unit| unit.name());
    let [old, new] = diff.whole.figures.map(|it| unit.map_or(it.instructions, |_| Some(it.time.weight as u64)));
    let (Some(old), Some(new)) = (old, new) else {
        let path = if old.is_none() { &args.old } else { &args.new };
        bail!("--fail-above compares instructions, and {} has none; record it with `--count lines`", path.display());
    };
    let growth = new.saturating_sub(old) as f64 * 100.0;
    Ok((growth > limit * old as f64).then(|| {
        let (percent, old, new) = (growth / old.max(1) as f64, grouped(old), grouped(new));
        format!("{what} grew by {percent:.2}%, from {old} to {new}, and the limit is {limit}%")
    }))
}

//! `tallyprof probes`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::{Result, ensure};
use std::process::ExitCode;
use tallyprof_profile::Probe;
use tallyprof_report::probes;

const SCREENFUL: usize = 10;

/// Show the values that `record --probe` saw
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof record --probe 'app::work print n' --probe 'main.rs:16 if i == 500 print total' -- ./app
  tallyprof probes                   Hits, the first and last matches, and statistics
  tallyprof probes --filter work -a  Every match that was kept of the probes that mention work")]
#[command(mut_args = crate::view::hide_flags_of_time)]
pub struct Args {
    #[command(flatten)]
    view: View,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every match that was kept
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.view.selection.require_whole_run("values are")?;
    let whole = args.view.inputs.load()?;
    ensure!(
        !whole.probes.is_empty(),
        "this profile has no probes; `tallyprof record --probe 'FUNCTION print EXPR' -- PROGRAM` records one"
    );
    let (profile, rows) = (args.view.selection.view(&whole)?, args.rows.rows(SCREENFUL));
    let mut sums = Probe::sum(&profile.probes);
    sums.retain(|probe| rows.admits(&probe.spec));
    if args.json {
        output::print_json(&probes::json(&profile, &sums))?;
    } else {
        output::print(&probes::page(&profile, &sums, rows.limit, output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

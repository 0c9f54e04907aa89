//! `tallyprof waits`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::Result;
use std::process::ExitCode;
use tallyprof_analysis::waits::Summary;
use tallyprof_report::waits::{json, text};

const SCREENFUL: usize = 8;

/// Show which locks threads waited for, from where, and who held them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof record --waits -- ./program
  tallyprof waits                       The locks that cost the most, with their waiters and holders
  tallyprof waits --filter queue --all  Every line, for the locks or functions with queue in their name")]
#[command(mut_args = crate::view::hide_flags_of_time)]
pub struct Args {
    #[command(flatten)]
    view: View,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.view.selection.require_whole_run("waits are")?;
    let profile = args.view.load()?;
    let (summary, rows) = (Summary::new(&profile)?, args.rows.rows(SCREENFUL));
    if args.json {
        output::print_json(&json(&profile, &summary, &rows))?;
    } else {
        output::print(&text(&profile, &summary, &rows, output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `tallyprof heap`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::Result;
use std::process::ExitCode;
use tallyprof_analysis::heap::{Grouping, HeapMetric, Heaps};
use tallyprof_report::heap::{Options, json, text};

const SCREENFUL: usize = 12;

/// Show who allocates, what makes the peak, and what leaks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof record --heap -- ./program
  tallyprof heap                        The sites that allocate the most bytes
  tallyprof heap --metric peak          Those that hold the most at the peak
  tallyprof heap --wrapper 'pool_*'     Charge these functions' blocks to their callers
  tallyprof tree --metric allocations   Any other view, with allocations in place of time")]
#[command(mut_args = crate::view::hide_flags_of_time)]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// What a row sums
    #[arg(long, value_name = "WHAT", default_value = "function")]
    by: By,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Line,
    Stack,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.view.selection.require_whole_run("the heap is")?;
    let profile = args.view.load()?;
    let heaps = Heaps::new(&profile)?;
    let grouping = match args.by {
        By::Function => Grouping::Function,
        By::Line => Grouping::Line,
        By::Stack => Grouping::Stack,
    };
    let rows = args.rows.rows(if grouping == Grouping::Stack { SCREENFUL / 2 } else { SCREENFUL });
    let options = Options { grouping, order: args.view.selection.metric().unwrap_or(HeapMetric::Bytes), rows: &rows };
    if args.json {
        output::print_json(&json(&profile, &heaps, options))?;
    } else {
        output::print(&text(&profile, &heaps, options, output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `tallyprof timeline`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::{Context, Result, ensure};
use std::process::ExitCode;
use tallyprof_analysis::measure::Measure;
use tallyprof_analysis::timeline::{Axis, Timeline, Untimed, resolution, run_length};
use tallyprof_report::timeline;

const SCREENFUL: usize = 24;
const JSON_SLICES: usize = 200;

/// Show when things happened: what each thread ran over time, its phases and its stalls
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof timeline                       The whole run
  tallyprof timeline --from 2.1 --to 2.3   A closer look
  tallyprof tree --from 2.18 --to 2.23     Any other view, of that span alone")]
#[command(mut_arg("metric", |option| option.hide(true)))]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Cut the time into this many slices [default: what fits the terminal, or at most 200 in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    slices: Option<u16>,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut selection = args.view.selection.for_people(args.json).with_times();
    selection.show_idle = true;
    ensure!(selection.metric().is_none(), "a timeline is of time; `tallyprof heap` draws the heap over the run");
    let recorded = args.view.inputs.load()?;
    let (length, span) = (run_length(&recorded)?, selection.span(&recorded)?);
    let profile = selection.view(&recorded)?;
    let measure = Measure::of_samples(&profile).context(Untimed::Unsampled)?;
    let most = if args.json { JSON_SLICES } else { timeline::slices_in(output::width()) };
    let axis =
        args.slices.map_or(Axis::round(span, most, resolution(&profile)), |count| Axis::even(span, count.into()));
    let over_time = Timeline::new(&profile, axis);
    if args.json {
        output::print_json(&timeline::json(&profile, &measure, &over_time, length))?;
    } else {
        output::print(&timeline::text(&profile, &measure, &over_time, &args.rows.rows(SCREENFUL), output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

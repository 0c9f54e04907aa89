//! `tallyprof locality`.

use crate::output;
use crate::values::bytes;
use crate::view::{ListingArgs, View};
use anyhow::Result;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use tallyprof_analysis::locality::{Advice, Summary};
use tallyprof_report::locality::{self, LocalityView};

const TOP_SUGGESTIONS: usize = 5;

/// Show which loops to interchange, tile or fuse for fewer cache misses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof record --locality -- ./program
  tallyprof locality                For the caches of the machine that ran it
  tallyprof locality --cache 1M")]
#[command(mut_args = crate::view::hide_flags_of_time)]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Rank for a cache of this size, such as 32768 or 32K [default: the recording machine's smallest]
    #[arg(long, value_name = "BYTES", value_parser = bytes, allow_negative_numbers = true)]
    cache: Option<u64>,

    /// Also show the histogram of reference distances: the accesses between use and reuse
    #[arg(long)]
    references: bool,

    #[command(flatten)]
    sources: ListingArgs,

    /// Show this many suggestions
    #[arg(short = 'n', long, value_name = "ROWS")]
    top: Option<NonZeroUsize>,

    /// Show every suggestion
    #[arg(short, long, conflicts_with = "top")]
    all: bool,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.view.selection.require_whole_run("locality is")?;
    let profile = args.view.load()?;
    let summary = Summary::new(&profile)?;
    let advice = Advice::new(&summary, summary.check_cache(args.cache.unwrap_or(summary.caches()[0]))?);
    if args.json {
        output::print_json(&locality::json(&summary, &advice))?;
    } else {
        let view = LocalityView {
            summary: &summary,
            advice: &advice,
            sources: &args.sources.sources(),
            limit: if args.all { usize::MAX } else { args.top.map_or(TOP_SUGGESTIONS, usize::from) },
            references: args.references,
            other_caches: args.cache.is_none(),
        };
        output::print(&view.text(output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `tallyprof tree`.

use crate::output;
use crate::values::percent;
use crate::view::{View, require_stacks};
use anyhow::Result;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use tallyprof_analysis::lookup::find_function;
use tallyprof_analysis::tree::{Tree, TreeOptions};
use tallyprof_report::tree::{self, Pruning};

/// Show the call tree, with recursion folded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof tree --root parse              Where the time under parse goes
  tallyprof tree --root malloc --callers   The paths that lead to malloc
  tallyprof tree --ignore-recursion g_signal_emit stacks.folded")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Start at this function
    #[arg(long, value_name = "FUNCTION")]
    root: Option<String>,

    /// Go from functions to their callers
    #[arg(long)]
    callers: bool,

    /// Never fold at this function, so that the true chain through a dispatcher shows; repeatable
    #[arg(long, value_name = "FUNCTION")]
    ignore_recursion: Vec<String>,

    /// Show recursion as it happened
    #[arg(long)]
    no_fold: bool,

    /// Leave out nodes below this share of the tree
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    min_share: f64,

    /// Show this many levels
    #[arg(long, value_name = "LEVELS")]
    depth: Option<NonZeroUsize>,

    /// Show every row
    #[arg(short, long, conflicts_with = "min_share")]
    all: bool,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut profile = args.view.for_people(args.json).load_showing(args.root.iter().chain(&args.ignore_recursion))?;
    let measure = require_stacks(&mut profile)?;
    let mut options = TreeOptions {
        callers: args.callers,
        no_fold: args.no_fold,
        separate_copies: args.view.selection.copies,
        ..TreeOptions::default()
    };
    if let Some(root) = &args.root {
        options.root = find_function(&profile, root)?;
    }
    for query in &args.ignore_recursion {
        options.ignore_recursion.extend(find_function(&profile, query)?);
    }
    let tree = Tree::new(&profile, &options);
    if args.json {
        output::write_to(None, |out| tree::write_json(out, &profile, &measure, &tree))?;
    } else {
        let min_share = if args.all { 0.0 } else { args.min_share / 100.0 };
        let skip_start_up = !args.all && !args.callers && args.root.is_none();
        let pruning = Pruning { min_share, skip_start_up, max_depth: args.depth.map_or(usize::MAX, usize::from) };
        output::print(&tree::text(&profile, &measure, &tree, args.callers, pruning, output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

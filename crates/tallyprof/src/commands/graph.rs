//! `tallyprof graph`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::Result;
use std::process::ExitCode;
use tallyprof_analysis::flat::Order;
use tallyprof_analysis::lookup::find_function;
use tallyprof_report::graph::graph;
use tallyprof_report::json::Report;

const SCREENFUL: usize = 10;

/// Show each function between its callers and its callees
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof graph                    The functions with the most total time
  tallyprof graph --function parse   Who calls parse, and what it calls")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Only this function, with all its arcs; repeatable
    #[arg(short, long = "function", value_name = "FUNCTION")]
    functions: Vec<String>,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let view = args.view.for_people(args.json);
    let profile = view.load_showing(&args.functions)?;
    let mut chosen = Vec::new();
    for query in &args.functions {
        chosen.extend(find_function(&profile, query)?);
    }
    let mut flat = view.selection.flat(&profile);
    let rows = args.rows.rows(SCREENFUL.max(chosen.len()));
    if args.json {
        if !chosen.is_empty() {
            flat.keep_around(&chosen);
        }
        output::print_json(&Report::new(&profile, &flat, &rows))?;
    } else {
        flat.sort(&profile, Order::Total);
        output::print(&graph(&profile, &flat, &chosen, &rows, output::width()))?;
    }
    Ok(ExitCode::SUCCESS)
}

//! `tallyprof report`.

use crate::output;
use crate::view::{RowArgs, View};
use anyhow::{Result, ensure};
use std::process::ExitCode;
use tallyprof_analysis::flat::{Flat, Order};
use tallyprof_report::groups::{Grouping, Groups};
use tallyprof_report::json::Report;
use tallyprof_report::page::Rows;

const SCREENFUL: usize = 15;

/// Show the time, calls and instructions of each function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof report                           The top functions of tally.prof
  tallyprof report --by line -n 40           The 40 costliest source lines
  tallyprof report --sort calls --filter str
  tallyprof report --by process run.*.prof   Each rank, and how uneven they are")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// What a row is
    #[arg(long, value_enum, default_value_t, value_name = "KIND")]
    by: By,

    /// What to order the rows by; time is self time plus system time
    #[arg(long, value_enum, default_value_t, value_name = "COLUMN")]
    sort: Sort,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum By {
    #[default]
    Function,
    Line,
    File,
    Module,
    Thread,
    Process,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Sort {
    #[default]
    Time,
    #[value(name = "self")]
    SelfTime,
    Total,
    #[value(alias = "count")]
    Calls,
    PerCall,
    Instructions,
    Name,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.view.selection.show_idle |= matches!(args.by, By::Thread);
    let order = match args.sort {
        Sort::Time => Order::Time,
        Sort::SelfTime => Order::SelfTime,
        Sort::Total => Order::Total,
        Sort::Calls => Order::Calls,
        Sort::PerCall => Order::PerCall,
        Sort::Instructions => Order::Instructions,
        Sort::Name => Order::Name,
    };
    let grouping = match args.by {
        By::Function => None,
        By::Line => Some(Grouping::Line),
        By::File => Some(Grouping::File),
        By::Module => Some(Grouping::Module),
        By::Thread => Some(Grouping::Thread),
        By::Process => Some(Grouping::Process),
    };
    ensure!(
        grouping.is_none() || !matches!(order, Order::Total | Order::PerCall),
        "only functions have a total time and a time per call; leave out --by, or sort by another column"
    );
    let view = args.view.for_people(args.json);
    let mut profile = view.load()?;
    if grouping.is_some() {
        tallyprof_analysis::times::prefer_samples(&mut profile);
    }
    ensure!(
        !matches!(args.by, By::Thread) || profile.metric().is_some() || profile.times.is_empty(),
        "this profile does not tell threads apart; `tallyprof record` samples each thread unless -F is 0"
    );
    let mut flat = if grouping.is_some() && !args.json { Flat::new(&profile) } else { view.selection.flat(&profile) };
    flat.sort(&profile, order);
    let rows = args.rows.rows(SCREENFUL);
    let groups = grouping.map(|grouping| Groups::new(&profile, &flat, grouping, order, &rows));
    match (groups, args.json) {
        (None, false) => output::print(&tallyprof_report::flat::report(&profile, &flat, &rows, output::width()))?,
        (None, true) => output::print_json(&Report::new(&profile, &flat, &rows))?,
        (Some(groups), false) => output::print(&groups.text(output::width()))?,
        (Some(groups), true) => {
            let mut report = Report::new(&profile, &flat, &Rows::top(usize::MAX));
            report.more.extend(groups.json());
            output::print_json(&report)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

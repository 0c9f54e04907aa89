//! `tallyprof diff`.

use crate::binaries::side;
use crate::input::Inputs;
use crate::values::percent;
use crate::view::{RowArgs, SelectionArgs};
use crate::{EXIT_THRESHOLD, output};
use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::ExitCode;
use tallyprof_analysis::diff::{Diff, Gate, Side};
use tallyprof_formats::folded;
use tallyprof_profile::Note;
use tallyprof_report::gate;

const SCREENFUL: usize = 15;

/// Show what changed between two profiles, which may be of different builds
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof diff tally.prof.old tally.prof           The last run against the one before
  tallyprof diff --fail-above 2 main.prof new.prof   Fail if the work grew by over 2%
  tallyprof diff --fail-above 2 --function parse main.prof new.prof")]
pub struct Args {
    /// The earlier profile, or a folder of them to sum
    old: PathBuf,

    /// The later one; not needed where OLD is folded stacks with two weights
    new: Option<PathBuf>,

    /// The executable, for formats that hold only addresses or when it has moved; repeatable
    #[arg(long = "exe", value_name = "FILE")]
    executables: Vec<PathBuf>,

    /// Exit with 1 if the instructions of a run, or the heap's --metric, grew by more than this, or the time in
    /// uncounted code beyond any noise; with 2 if the runs cannot be compared
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,

    /// With --fail-above, hold this function to the limit too; repeatable
    #[arg(short, long = "function", value_name = "FUNCTION", requires = "fail_above")]
    functions: Vec<String>,

    #[command(flatten)]
    rows: RowArgs,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.fail_above.is_some() {
        args.selection.require_whole_run("--fail-above judges counts, which are")?;
    }
    let read = |path: &PathBuf| Inputs { profiles: vec![path.clone()], executables: args.executables.clone() }.load();
    let (paths, profiles) = match &args.new {
        Some(new) => ([&args.old, new].map(|path| path.display().to_string()), [read(&args.old)?, read(new)?]),
        None => {
            let sides = folded::before_and_after(&read(&args.old)?);
            (folded::COLUMNS.map(String::from), sides.context("name a second profile to compare this one with")?)
        }
    };
    let select = |selection: &SelectionArgs| -> Result<[Side; 2]> {
        let [old, new] = &profiles;
        let prepare = |profile, path| selection.view(profile).with_context(|| format!("in {path}"));
        Ok([prepare(old, &paths[0])?, prepare(new, &paths[1])?]
            .map(|profile| side(profile, &args.executables, selection.copies)))
    };
    let (plain, selection) = (args.selection.without_view_flags(), args.selection.for_people(args.json));
    let needs_own_sides = args.fail_above.is_some() && plain != selection;
    let judged = needs_own_sides.then(|| select(&plain)).transpose()?;
    let shown = select(&selection)?;
    let named = [0, 1].map(|at| (&*paths[at], &shown[at].profile));

    let (mut failures, mut gate_json) = (Vec::new(), Value::Null);
    if let Some(limit) = args.fail_above {
        let verdict = Gate { limit, functions: &args.functions }.judge(judged.as_ref().unwrap_or(&shown).each_ref());
        let verdict = verdict.map_err(|obstacle| anyhow!(gate::obstacle(&obstacle, named)))?;
        if let Some(unchecked) = verdict.unchecked {
            output::warn(gate::unchecked(unchecked));
        }
        failures = verdict.excesses.iter().map(|excess| gate::excess(excess, named, limit)).collect();
        gate_json = json!({"limit": limit, "passed": failures.is_empty(), "failures": failures});
    }
    let (sides, rows) = (shown.each_ref(), args.rows.rows(SCREENFUL));
    if args.json {
        let mut json = tallyprof_report::diff::json(&Diff::new(sides), &Diff::source_functions(sides), &rows);
        json["gate"] = gate_json;
        output::print_json(&json)?;
    } else {
        output::print(&tallyprof_report::diff::text(&Diff::of_source(sides), named, &rows, output::width()))?;
    }
    let narrows =
        |note: &&Note| matches!(note, Note::Span { .. } | Note::CoarseTimes { .. } | Note::IdleThreads { .. });
    let notes = shown.iter().flat_map(|side| &side.profile.notes).filter(narrows);
    Note::combine(notes.cloned()).iter().for_each(output::warn_of);
    let mut code = ExitCode::SUCCESS;
    for failure in failures {
        code = output::fail(&anyhow!(failure), EXIT_THRESHOLD);
    }
    Ok(code)
}

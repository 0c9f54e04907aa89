//! `tallyprof html`.

use crate::binaries::{Binaries, side};
use crate::output;
use crate::view::{SourceArgs, View};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use tallyprof_analysis::coverage::{Basis, Summary};
use tallyprof_analysis::diff::Diff;
use tallyprof_analysis::heap::{HeapMetric, weigh_by};
use tallyprof_analysis::timeline::run_length;
use tallyprof_profile::{Function, FunctionId, ModuleId, Profile};
use tallyprof_report::annotate::sources::Audience;
use tallyprof_report::html::{HEAP_METRICS, Html, Limits, functions_to_disassemble};
use tallyprof_report::notes;
use tallyprof_report::numbers::counted;
use tallyprof_report::text::printable;

/// Write one self-contained page to explore a profile in a browser
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof html --open                      Write tally.html, and show it
  tallyprof html --baseline tally.prof.old   With what changed since the run before
  tallyprof html --no-sources -o bug.html    For those who may not see the code")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Where the page goes; - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "tally.html")]
    output: PathBuf,

    /// Show the page with $BROWSER, or else with xdg-open
    #[arg(long)]
    open: bool,

    /// Leave out source text and machine code; names, paths and numbers stay
    #[arg(long)]
    no_sources: bool,

    /// Compare with this earlier profile, or the sum of a folder of them
    #[arg(long, value_name = "PROFILE")]
    baseline: Option<PathBuf>,

    /// Leave nothing out, however large the page gets
    #[arg(short, long)]
    all: bool,

    #[command(flatten)]
    sources: SourceArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.view = args.view.for_people(false);
    args.view.selection.has_coverage = true;
    let to_stdout = args.output == Path::new("-");
    ensure!(!(args.open && to_stdout), "--open needs a file; name one with -o");
    let recorded = args.view.inputs.load()?;
    let mut profile = args.view.selection.view(&recorded)?;
    let is_timed = args.view.selection.metric().is_none() && run_length(&recorded).is_ok();
    let timed = is_timed.then(|| -> Result<_> {
        Ok((args.view.selection.with_times().view(&recorded)?, args.view.selection.span(&recorded)?))
    });
    let timed = timed.transpose()?;
    drop(recorded);
    check_destination(&args)?;
    let limits = if args.all { Limits::NONE } else { Limits::DEFAULT };
    let binaries = Binaries::new(&profile, &args.view.inputs.executables);
    let comparisons = args.baseline.as_deref().map(|old| compare(&args, old, &profile)).transpose()?;
    let mut left_out = BTreeSet::new();
    let coverage = coverage(&args, &mut profile, &mut left_out)?;
    let inlined = if coverage.is_some() { inlined_functions(&mut profile, &binaries) } else { Vec::new() };
    let mut without_code = BTreeMap::new();
    let functions = match args.no_sources {
        true => Vec::new(),
        false => add_code(&mut profile, &binaries, limits, &mut left_out, &mut without_code),
    };

    let mut html = Html::new(&profile, args.view.selection.metric(), limits, args.view.selection.copies);
    left_out.into_iter().for_each(|sentence| html.leave_out(sentence));
    without_code.into_iter().for_each(|(module, reason)| html.leave_out_code(module, reason));
    coverage.inspect(|(summary, warnings)| html.add_coverage(summary, warnings));
    html.add_inlined_functions(&inlined);
    for (metric, diff) in comparisons.iter().flatten() {
        html.add_comparison(&args.baseline.as_deref().unwrap_or(Path::new("")).to_string_lossy(), *metric, diff);
    }
    let mut embedded = 0;
    if args.no_sources {
        html.leave_out_sources();
    } else {
        embedded = html.add_sources(&args.sources.sources(Audience::Others));
        html.add_assembly(&functions, |caller, address| binaries.name_at(&profile, caller, address));
    }
    if let Some((timed, span)) = timed {
        html.add_timeline(timed, span);
    }
    html.add_tasks();
    html.withheld_sources().iter().for_each(|sentence| output::warn(sentence));
    output::write_to(Some(&args.output), |out| html.write(out))?;

    announce(if to_stdout { Path::new("the page") } else { &args.output }, embedded, functions.len());
    if args.open {
        open(&args.output)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn check_destination(args: &Args) -> Result<()> {
    let Ok(destination) = args.output.canonicalize() else { return Ok(()) };
    let mut inputs = args.view.inputs.files()?.into_iter().chain(args.baseline.clone());
    ensure!(
        !inputs.any(|input| input.canonicalize().is_ok_and(|input| input == destination)),
        "{} is one of the profiles, and the page would replace it; name another file with -o",
        args.output.display()
    );
    Ok(())
}

/// By the page's own metric, and by each of the heap's that both profiles have.
fn compare(args: &Args, path: &Path, new: &Profile) -> Result<Vec<(Option<HeapMetric>, Diff)>> {
    let (executables, own) = (&args.view.inputs.executables, args.view.selection.metric());
    let old = args.view.selection.load(path, executables)?;
    let diff = |profiles: [Profile; 2]| {
        Diff::of_source(profiles.map(|it| side(it, executables, args.view.selection.copies)).each_ref())
    };
    let mut diffs = Vec::new();
    let has_heaps = !old.heaps.is_empty() && !new.heaps.is_empty();
    for metric in HEAP_METRICS.into_iter().filter(|&metric| has_heaps && Some(metric) != own) {
        let mut profiles = [old.clone(), new.clone()];
        if profiles.iter_mut().all(|profile| weigh_by(profile, metric).is_ok()) {
            diffs.push((Some(metric), diff(profiles)));
        }
    }
    diffs.push((own, diff([old, new.clone()])));
    Ok(diffs)
}

/// Those that are inlined into code that ran, and that the profile does not name. They tell whose a line is.
fn inlined_functions(profile: &mut Profile, binaries: &Binaries) -> Vec<Function> {
    let known = profile.functions.len();
    binaries.add_inlined_functions(profile);
    profile.functions.split_off(known)
}

/// With its own warnings. A page is worth having without coverage, unless the user asked for some.
fn coverage(
    args: &Args,
    profile: &mut Profile,
    left_out: &mut BTreeSet<String>,
) -> Result<Option<(Summary, Vec<String>)>> {
    if Basis::of(profile).is_none() && profile.coverage.raw.is_empty() && !args.view.selection.files.has_patterns() {
        return Ok(None);
    }
    let known = profile.notes.len();
    let summary = args.view.selection.files.summarise(profile, &args.view.inputs.executables);
    let warnings = notes::sentences(&profile.notes.split_off(known));
    match summary {
        Ok(summary) => Ok(Some((summary, warnings))),
        Err(error) if args.view.selection.files.has_patterns() || profile.functions.is_empty() => Err(error),
        Err(error) => {
            left_out.insert(format!("There is no coverage: {}.", error.root_cause()));
            Ok(None)
        }
    }
}

/// Returns the functions whose machine code the page will show.
fn add_code(
    profile: &mut Profile,
    binaries: &Binaries,
    limits: Limits,
    left_out: &mut BTreeSet<String>,
    without_code: &mut BTreeMap<ModuleId, String>,
) -> Vec<FunctionId> {
    let (mut functions, others) = functions_to_disassemble(profile, limits);
    if others > 0 {
        let others = counted(others as u64, "cheaper function");
        left_out.insert(format!("The assembly of {others} is not here; --all keeps it."));
    }
    functions.retain(|&function| {
        if let Some(module) = profile[function].module.filter(|_| profile[function].code.is_empty()) {
            let reason = match profile[module].path.as_path().is_absolute() {
                true => binaries.add_code(profile, function).err().map(|error| error.to_string()),
                false => Some("it is in no file".into()),
            };
            without_code.extend(reason.map(|reason| (module, reason)));
        }
        !profile[function].code.is_empty()
    });
    functions
}

/// Whoever passes the page on should know that the code goes with it.
fn announce(path: &Path, files: usize, functions: usize) {
    let parts = [("the text of", files, "source file"), ("the machine code of", functions, "function")];
    let parts = parts.into_iter().filter(|part| part.1 > 0);
    let parts: Vec<_> = parts.map(|(what, count, noun)| format!("{what} {}", counted(count as u64, noun))).collect();
    let mut message = format!("Wrote {}.", printable(&path.to_string_lossy()));
    if !parts.is_empty() {
        message += &format!(" It holds {}; --no-sources leaves code out.", parts.join(" and "));
    }
    // The page is written, whether or not anyone can be told.
    crate::progress::erase();
    let _ = writeln!(io::stderr(), "{message}");
}

/// Does not wait for the browser, which may run until the user closes it.
fn open(path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    let chosen = std::env::var("BROWSER").unwrap_or_default();
    let start = |command: &str| {
        let mut words = command.split_whitespace().filter(|&word| word != "%s");
        let mut browser = Command::new(words.next()?);
        browser.args(words).arg(&path).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
    };
    let started = chosen.split(':').chain(["xdg-open"]).find_map(start);
    started.map(drop).with_context(|| format!("no browser could be started; set BROWSER, or open {}", path.display()))
}

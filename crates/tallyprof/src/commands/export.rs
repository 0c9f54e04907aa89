//! `tallyprof export`.

use crate::binaries::program_module;
use crate::commands::coverage::write_cobertura;
use crate::feedback;
use crate::output::{self, write_to};
use crate::view::{View, require_stacks};
use anyhow::{Context, Result, bail, ensure};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::select;
use tallyprof_analysis::timeline::run_length;
use tallyprof_formats::{callgrind, firefox, folded, gmon, lcov, perfetto, pprof, trace_log};
use tallyprof_profile::{Note, Profile, Unit};
use tallyprof_report::text::printable;
use tallyprof_report::{dot, flame, notes};

/// Write a profile in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof export --format svg -o flame.svg
  tallyprof export --format callgrind -o callgrind.out && kcachegrind callgrind.out
  tallyprof export --format pprof --label version=1.4 -o cpu.pb.gz
  tallyprof export --format dot | dot -Tpng -o graph.png
  tallyprof export --format llvm-sample -o app.prof")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// The format to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where the result goes [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Add a label to every sample of a pprof file; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// For go tool pprof and profiling servers
    Pprof,
    /// A line for each stack, for flame graph tools
    Folded,
    /// For the Firefox Profiler
    Firefox,
    /// A flame graph
    Svg,
    /// The call graph, for Graphviz
    Dot,
    /// Coverage, for genhtml and coverage services
    Lcov,
    /// Coverage, for GitLab and Jenkins
    Cobertura,
    /// The samples over time, or the calls of `record --trace-calls`, for Perfetto
    Perfetto,
    /// The main executable, or the one that --exe names, for GNU gprof
    Gmon,
    /// As D's profiler writes it
    TraceLog,
    /// For clang's -fprofile-sample-use, and rustc
    LlvmSample,
    /// For gcc's -fauto-profile
    GccAfdo,
    /// For llvm-bolt's -data
    Bolt,
}

/// Those that would garble a terminal.
const BINARY_FORMATS: &[Format] = &[Format::Pprof, Format::Gmon, Format::GccAfdo];

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let path = args.output.as_deref();
    ensure!(args.labels.is_empty() || args.format == Format::Pprof, "only --format pprof has labels");
    let is_coverage = matches!(args.format, Format::Lcov | Format::Cobertura);
    args.view.selection.has_coverage = is_coverage;
    let to_terminal = path.is_none() && std::io::stdout().is_terminal();
    ensure!(!to_terminal || !BINARY_FORMATS.contains(&args.format), "this format is not text; name a file with -o");
    // Hiding or uniting functions would make code that ran look as if it had not.
    ensure!(
        !is_coverage || !args.view.selection.narrows(),
        "coverage is of whole profiles; choose files with --include and --exclude"
    );
    let holds_only_time = matches!(args.format, Format::Perfetto | Format::Gmon | Format::TraceLog);
    ensure!(
        !holds_only_time || args.view.selection.metric().is_none(),
        "this format holds only time; pprof, callgrind, folded, firefox, svg and dot take --metric"
    );
    let is_for_optimiser = matches!(args.format, Format::LlvmSample | Format::GccAfdo | Format::Bolt);
    ensure!(
        !is_for_optimiser || args.view.selection.chooses_only_processes(),
        "an optimiser needs all the counts of a program; choose among programs with --exe or --process"
    );
    if matches!(args.format, Format::Gmon | Format::TraceLog) {
        args.view.selection.require_whole_run("this format needs counts, which are")?;
    }
    let mut profile = match args.format {
        Format::Firefox | Format::Perfetto => args.view.selection.with_times().view(&args.view.inputs.load()?)?,
        _ => args.view.load()?,
    };
    match args.format {
        Format::Callgrind => {
            tallyprof_analysis::times::prefer_samples(&mut profile);
            write_to(path, |out| callgrind::write(&profile, out))?;
        }
        Format::Pprof => {
            let measure = require_stacks(&mut profile)?;
            write_to(path, |out| pprof::write(&profile, &measure, &args.labels, &notes::of(&profile), out))?;
        }
        Format::Folded => {
            let measure = require_stacks(&mut profile)?;
            write_to(path, |out| folded::write(&profile, &measure, out))?;
        }
        Format::Firefox => {
            let measure = require_stacks(&mut profile)?;
            write_to(path, |out| firefox::write(&profile, &measure, out))?;
            profile.notes.extend(run_length(&profile).is_err().then_some(Note::InventedOrder));
        }
        Format::Svg => {
            let measure = require_stacks(&mut profile)?;
            write_to(path, |out| flame::write(&profile, &measure, out))?;
        }
        Format::Lcov => {
            let summary = args.view.selection.files.summarise_exactly(&mut profile, &args.view.inputs.executables)?;
            write_to(path, |out| lcov::write(&summary, out))?;
        }
        Format::Cobertura => {
            let summary = args.view.selection.files.summarise_exactly(&mut profile, &args.view.inputs.executables)?;
            write_to(path, |out| write_cobertura(&summary, &std::env::current_dir()?, out))?;
        }
        Format::Perfetto => {
            if !perfetto::has_timed_calls(&profile) {
                run_length(&profile).context("there is no timeline to export")?;
            }
            write_to(path, |out| perfetto::write(&profile, out))?;
            profile.notes.extend(perfetto::cap_note(&profile));
        }
        Format::Gmon => {
            if let Some((name, Unit::Events | Unit::Bytes | Unit::Allocations)) = profile.shown_measure() {
                bail!("this format holds only time, and `{name}` is none");
            }
            let (module, binary) = program_module(&profile, &args.view.inputs.executables)?;
            let (gmon, loss) = gmon::from_profile(&profile, module)?;
            let bytes = gmon.to_bytes(binary.as_ref().map_or(gmon::Layout::NATIVE, gmon::Layout::of))?;
            write_to(path, |out| out.write_all(&bytes))?;
            profile.notes.extend(loss);
        }
        Format::TraceLog => {
            select::fold_inlined(&mut profile);
            let flat = Flat::new(&profile);
            write_to(path, |out| trace_log::write(&profile, &flat, out))?;
            profile.notes.extend(trace_log::gaps(&flat));
        }
        Format::LlvmSample => write_feedback(&profile, feedback::Format::LlvmSample, &args.view, path)?,
        Format::GccAfdo => write_feedback(&profile, feedback::Format::GccAfdo, &args.view, path)?,
        Format::Bolt => write_feedback(&profile, feedback::Format::Bolt, &args.view, path)?,
        Format::Dot => {
            select::fold_inlined(&mut profile);
            write_to(path, |out| dot::write(&profile, out))?;
        }
    }
    let warnings = if is_for_optimiser { notes::apart_from_time(&profile) } else { notes::of(&profile) };
    warnings.iter().for_each(|warning| output::warn(warning));
    Ok(ExitCode::SUCCESS)
}

fn write_feedback(profile: &Profile, format: feedback::Format, view: &View, path: Option<&Path>) -> Result<()> {
    let next_steps = feedback::export(profile, format, &view.inputs.executables, path)?;
    crate::progress::erase();
    // With stderr closed, the profile itself has still been written.
    let _ = next_steps.iter().try_for_each(|line| writeln!(std::io::stderr(), "{}", printable(line)));
    Ok(())
}

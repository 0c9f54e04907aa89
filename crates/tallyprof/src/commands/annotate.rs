//! `tallyprof annotate`.

use crate::binaries::Binaries;
use crate::coverage::add_unreached_code;
use crate::output;
use crate::view::{ListingArgs, View};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tallyprof_analysis::coverage::Basis;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::lookup::{LookupError, find_function};
use tallyprof_analysis::{select, source};
use tallyprof_profile::{FunctionId, Note, Profile, RawPath};
use tallyprof_report::annotate::asm::Disassembly;
use tallyprof_report::annotate::sources::Sources;
use tallyprof_report::annotate::{Annotation, Focus};
use tallyprof_report::page::Rows;

const TOP_LINES: usize = 10;
const TOP_FUNCTIONS: usize = 3;
const FILES_LISTED: usize = 12;

/// Show the source with each line's count, branches and time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof annotate                          The costliest lines, and the code around them
  tallyprof annotate --function parse         One function
  tallyprof annotate --function parse --asm   Its instructions
  tallyprof annotate --source util.c --path-map /build=.")]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Only this function; repeatable
    #[arg(short, long = "function", value_name = "FUNCTION")]
    functions: Vec<String>,

    /// The whole of this source file, named by any ending of its path; repeatable
    #[arg(long = "source", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Show the instructions under their lines
    #[arg(long)]
    asm: bool,

    /// After `record --locality`, show the misses in a cache of this size [default: the recording machine's smallest]
    #[arg(long, value_name = "BYTES", value_parser = crate::values::bytes, conflicts_with = "asm")]
    cache: Option<u64>,

    #[command(flatten)]
    sources: ListingArgs,

    /// Show this many of the top lines, or with --asm of the top functions
    #[arg(short = 'n', long, value_name = "ROWS")]
    top: Option<NonZeroUsize>,

    /// Show every file, or with --asm every function
    #[arg(short, long, conflicts_with = "top")]
    all: bool,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

impl Args {
    fn limit(&self, default: usize) -> usize {
        if self.all { usize::MAX } else { self.top.map_or(default, usize::from) }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut profile = args.view.without_idle_threads(args.json).load_showing(&args.functions)?;
    tallyprof_analysis::times::prefer_samples(&mut profile);
    let sources = args.sources.sources();
    let binaries = Binaries::new(&profile, &args.view.inputs.executables);
    let cache = args.cache.map(|cache| tallyprof_analysis::locality::Summary::new(&profile)?.check_cache(cache));
    let mut focus = Focus { cache: cache.transpose()?, ..Focus::default() };
    if !args.functions.is_empty() {
        binaries.add_inlined_functions(&mut profile);
    }
    for query in &args.functions {
        focus.functions.extend(find(&mut profile, query, &args)?);
    }
    if args.functions.is_empty() && !args.asm {
        focus.knows_unreached = add_unreached(&mut profile, &args);
    }
    focus.functions.extend(source::parallel_regions_of(&profile, &focus.functions));
    for query in &args.files {
        focus.files.push(find_file(&profile, &sources, query)?);
    }
    if args.asm {
        show_code(profile, &focus, &binaries, &sources, &args)?
    } else {
        show_source(profile, focus, &sources, &args)?
    }
    Ok(ExitCode::SUCCESS)
}

/// Says whether the code that never ran is known now.
fn add_unreached(profile: &mut Profile, args: &Args) -> bool {
    if Basis::of(profile) != Some(Basis::MachineCode) {
        return true;
    }
    let result = add_unreached_code(profile, &args.view.inputs.executables);
    result
        .map_err(|error| profile.notes.push(Note::UnreachedCodeUnknown { cause: error.root_cause().to_string() }))
        .is_ok()
}

fn find(profile: &mut Profile, query: &str, args: &Args) -> Result<Vec<FunctionId>> {
    let error = match find_function(profile, query) {
        Ok(found) => return Ok(found),
        Err(error) => error,
    };
    if matches!(error, LookupError::Unknown { .. }) && add_unreached(profile, args) {
        let mut unreached = profile.coverage.unreached.iter().flat_map(|code| &code.functions);
        if let Some(function) = unreached.find(|function| function.name.contains(query)) {
            let file = function.source.map_or("FILE".into(), |source| profile[source.file].path.base_name());
            bail!("{} never ran; `tallyprof annotate --source {file}` shows it among those that did", function.name);
        }
    }
    Err(error.into())
}

fn find_file(profile: &Profile, sources: &Sources, query: &Path) -> Result<RawPath> {
    let all: BTreeSet<&RawPath> = profile.files.iter().map(|file| &file.path).collect();
    let real = query.canonicalize().ok();
    let is_same_file = |place: &Path| real.is_some() && place.canonicalize().ok() == real;
    let rules: [&dyn Fn(&Path) -> bool; 3] = [
        &|place| place.file_name() == query.file_name() && (place == query || is_same_file(place)),
        &|place| place.ends_with(query),
        &|place| place.to_string_lossy().contains(&*query.to_string_lossy()),
    ];
    let matches = |rule: &&dyn Fn(&Path) -> bool| -> Vec<&RawPath> {
        all.iter().copied().filter(|path| sources.places(path.as_path()).iter().any(|place| rule(place))).collect()
    };
    let list = |paths: Vec<&RawPath>| {
        let more = if paths.len() > FILES_LISTED { "\n  …" } else { "" };
        paths.iter().take(FILES_LISTED).map(|path| format!("\n  {}", path.text())).collect::<String>() + more
    };
    let query = query.display();
    match rules.iter().map(matches).find(|found| !found.is_empty()) {
        Some(found) if found.len() == 1 => Ok(found[0].clone()),
        Some(found) => bail!("`{query}` matches {} source files; choose one of:{}", found.len(), list(found)),
        None if all.is_empty() => bail!(NO_LINES),
        None => bail!("no source file in the profile matches `{query}`; it has:{}", list(all.into_iter().collect())),
    }
}

const NO_LINES: &str = "there are no source lines to show; record a program that was built with -g, or use --asm";

fn show_source(mut profile: Profile, mut focus: Focus, sources: &Sources, args: &Args) -> Result<()> {
    let flat = Flat::new(&profile);
    // An inlined function has no machine code of its own to keep to.
    focus.only_their_code = !focus.functions.is_empty() && focus.functions.iter().all(|&id| !profile[id].inlined);
    if focus.only_their_code {
        source::keep_counts_of(&mut profile, &focus.functions);
    }
    let annotation = Annotation::new(&profile, &flat, &focus, sources);
    if annotation.is_empty() {
        let is_narrowed = args.view.selection.narrows() && !profile.files.is_empty();
        bail!(if is_narrowed { "no source line has time or counts in this selection; widen it" } else { NO_LINES });
    }
    if args.json {
        return output::print_json(&annotation.json());
    }
    output::print(&annotation.text(&Rows::top(args.limit(TOP_LINES)), output::width()))
}

fn show_code(mut profile: Profile, focus: &Focus, binaries: &Binaries, sources: &Sources, args: &Args) -> Result<()> {
    let wanted = source::holders_of(&profile, &focus.functions);
    select::fold_inlined(&mut profile);
    let flat = Flat::new(&profile);
    let mut functions: Vec<FunctionId> = flat.functions.iter().map(|row| row.function).collect();
    functions.retain(|id| {
        let file = profile[*id].source.map(|source| &profile[source.file].path);
        profile[*id].address.is_some()
            && (focus.functions.is_empty() || wanted.contains(id))
            && (focus.files.is_empty() || file.is_some_and(|file| focus.files.contains(file)))
    });
    ensure!(!functions.is_empty(), "there is no machine code to show: the profile has no addresses for this code");
    let is_narrowed = !focus.files.is_empty() || !focus.functions.is_empty();
    let limit = if args.json { usize::MAX } else { args.limit(if is_narrowed { usize::MAX } else { TOP_FUNCTIONS }) };
    let hint = (functions.len() > limit).then_some("--function shows another function, and --all shows them all.");
    functions.truncate(limit);

    let mut gaps = Vec::new();
    for &function in &functions {
        if profile[function].code.is_empty() {
            gaps.extend(
                binaries
                    .add_code(&mut profile, function)
                    .err()
                    .map(|error| Note::NoMachineCode { cause: error.to_string() }),
            );
        }
    }
    profile.notes.extend(Note::combine(gaps));
    let name_at = |caller, address| binaries.name_at(&profile, caller, address);
    let disassembly = Disassembly::new(&profile, &flat, &functions, name_at);
    if args.json {
        output::print_json(&disassembly.json())
    } else {
        output::print(&disassembly.text(sources, hint, output::width()))
    }
}

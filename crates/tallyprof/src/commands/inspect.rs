//! `tallyprof inspect`.

use crate::output;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress, unnamed};
use tallyprof_report::inspect::{Countable, DebugInfo, Inspection, Obstacle, Symbols};
use tallyprof_rewrite::Shadow;

/// Below this share of code with lines, some of the program itself probably lacks them.
const ENOUGH_LINES: f64 = 0.5;
/// The C runtime adds code without lines, which may be most of a program this small.
const START_UP_CODE: u64 = 2048;

/// Say what a binary offers to a profiler, and how to get more
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tallyprof inspect ./program\n  tallyprof inspect --all gzip")]
pub struct Args {
    /// A program or shared library; a bare name that is not in this folder is looked for in PATH
    binary: PathBuf,

    /// Name every function that cannot be counted
    #[arg(short, long)]
    all: bool,

    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = locate(&args.binary);
    let binary = Arc::new(Binary::open(&path).map_err(|error| explain_script(&path).unwrap_or(error.into()))?);
    crate::binaries::fetch_debug_info(&binary);
    let inspection = inspect(&binary)?;
    match args.json {
        true => output::print_json(&inspection)?,
        false => output::print(&inspection.render(args.all, output::width()))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn locate(name: &Path) -> PathBuf {
    let folders = std::env::var_os("PATH").filter(|_| name.components().count() == 1 && !name.exists());
    let found =
        folders.iter().flat_map(std::env::split_paths).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.as_deref().unwrap_or(name).canonicalize().unwrap_or_else(|_| name.into())
}

fn explain_script(path: &Path) -> Option<anyhow::Error> {
    let mut start = [0; 2];
    std::io::Read::read_exact(&mut path.is_file().then(|| std::fs::File::open(path))?.ok()?, &mut start).ok()?;
    (&start == b"#!").then(|| anyhow::anyhow!("{} is a script; inspect the interpreter that it names", path.display()))
}

fn inspect(binary: &Arc<Binary>) -> Result<Inspection> {
    let features = binary.features();
    let path = binary.path().display().to_string();
    ensure!(!features.is_unlinked, "{path} is neither a program nor a shared library; inspect what it is linked into");
    let functions = || binary.symbols().functions().iter().filter(|function| !function.is_plt);
    let mut inspection = Inspection {
        path,
        kind: if binary.is_executable() { "program" } else { "library" },
        architecture: features.architecture,
        is_static: features.is_static,
        position_independent: features.is_position_independent,
        build_id: binary.linker_build_id(),
        symbols: Symbols {
            complete: binary.symbols().is_complete(),
            functions: functions().count(),
            named: functions().filter(|function| function.symbol().is_some()).count(),
        },
        debug_info: debug_info(binary),
        unwind_tables: features.has_unwind_tables,
        gmon: features.writes_gmon,
        profraw: features.writes_profraw,
        gcda: features.writes_gcda,
        countable: countable(binary),
        advice: Vec::new(),
    };
    inspection.advice = advice(binary, &inspection);
    Ok(inspection)
}

fn debug_info(binary: &Binary) -> Option<DebugInfo> {
    let info = binary.debug_info()?;
    Some(DebugInfo {
        path: binary.dwarf_file()?.path().display().to_string(),
        version: info.version()?,
        share: binary.share_with_lines(),
        missing: info.check_split_units().map(|path| path.display().to_string()),
    })
}

fn countable(binary: &Arc<Binary>) -> Countable {
    let coverage = match Shadow::survey(binary.clone()) {
        Ok(coverage) => coverage,
        Err(unmovable) => return uncountable(binary, unmovable.reason()),
    };
    let mut by_reason: BTreeMap<&str, Obstacle> = BTreeMap::new();
    for part in &coverage.uncounted {
        let obstacle =
            by_reason.entry(part.reason).or_insert_with(|| Obstacle { reason: part.reason, ..Obstacle::default() });
        obstacle.bytes += part.range.end - part.range.start;
        let start = FileAddress(part.range.start);
        match binary.symbols().at(start) {
            Some(function) if function.cold.iter().any(|cold| cold.start == start.0) => {}
            Some(function) if function.address == start.0 => obstacle.functions.push(function.name(binary)),
            _ => obstacle.functions.push(unnamed(binary, start)),
        }
    }
    let mut uncounted: Vec<Obstacle> = by_reason.into_values().collect();
    uncounted.sort_by_key(|obstacle| std::cmp::Reverse(obstacle.bytes));
    let all_bytes = coverage.counted_bytes + uncounted.iter().map(|obstacle| obstacle.bytes).sum::<u64>();
    Countable {
        share: coverage.counted_bytes as f64 / all_bytes.max(1) as f64,
        bytes: coverage.counted_bytes,
        functions: coverage.counted_functions,
        uncounted,
    }
}

fn uncountable(binary: &Binary, reason: &'static str) -> Countable {
    let bytes = binary.code_ranges().iter().map(|range| range.end - range.start).fold(0, u64::saturating_add);
    Countable { share: 0.0, bytes: 0, functions: 0, uncounted: vec![Obstacle { reason, bytes, functions: Vec::new() }] }
}

fn advice(binary: &Binary, facts: &Inspection) -> Vec<String> {
    let mut advice = Vec::new();
    let how = binary.how_to_get_debug_info();
    match &facts.debug_info {
        None if facts.symbols.complete => advice.push(format!("There are no source lines or inlined functions. {how}")),
        None => advice.push(format!("Functions that it does not export are named by address. {how}")),
        Some(DebugInfo { missing: Some(path), .. }) => advice.push(format!(
            "{path} is missing, so inlined functions are not shown. Put the .dwo files or the .dwp beside the binary."
        )),
        Some(info) if info.share < ENOUGH_LINES && !facts.is_static && facts.countable.bytes > START_UP_CODE => {
            advice.push("Most of its code has no lines. Build every object file and static library with -g.".into());
        }
        Some(_) => {}
    }
    let mut advise = |holds: bool, text: &str| advice.extend(holds.then(|| text.into()));
    advise(
        // Go always keeps frame pointers.
        !facts.unwind_tables && !binary.has_section(".go.buildinfo"),
        "Call stacks may be cut short. Build it with -fasynchronous-unwind-tables, or else -fno-omit-frame-pointer.",
    );
    advise(
        facts.gmon == Some(true),
        "Running it writes gmon.out, which `tallyprof report` reads. `tallyprof record` needs no -pg, which slows it.",
    );
    advise(facts.profraw, "Running it writes a .profraw file, which `tallyprof coverage` reads.");
    advise(facts.gcda, "Its gcov counters slow it, and count among its instructions. Build it without --coverage.");
    advise(
        binary.is_system() && facts.countable.functions > 0,
        "A system library is only sampled, unless `tallyprof record --instrument` names it.",
    );
    advise(
        std::fs::metadata(binary.path()).is_ok_and(|meta| meta.mode() & 0o6000 != 0),
        "It is setuid or setgid, and gains no privileges while an ordinary user records it. Record it as root.",
    );
    advice
}

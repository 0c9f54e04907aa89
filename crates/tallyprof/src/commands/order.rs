//! `tallyprof order`.

use crate::binaries::program_module;
use crate::output;
use crate::view::View;
use anyhow::{Result, ensure};
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::order::{Candidates, HOT_SHARE, PAGE_BYTES, pages};
use tallyprof_analysis::select;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::{Function, FunctionId, Profile};
use tallyprof_report::numbers::counted;
use tallyprof_report::text::printable;

/// Write an order for the linker that puts the code that ran on fewer pages
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tallyprof order --format symbols -o order.txt     For lld
  tallyprof order --format sections -o order.txt    For gold
  tallyprof order --format def -o trace.def trace.log
  tallyprof record -d 0.2 -- ./program; tallyprof order --by startup -o order.txt

The order is that of the main executable, or of the module that --exe names.")]
#[command(mut_args = crate::view::hide_flags_of_time)]
pub struct Args {
    #[command(flatten)]
    view: View,

    /// Which linker the order is for
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// What the order is for
    #[arg(long, value_enum, default_value_t, value_name = "GOAL")]
    by: By,

    /// Where the order goes [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Format {
    /// For lld's --symbol-ordering-file
    #[default]
    Symbols,
    /// For gold's --section-ordering-file
    Sections,
    /// A trace.def, for OPTLINK
    Def,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum By {
    /// Keep hot callers and callees together
    #[default]
    Calls,
    /// Pack all that ran, in the order that it is first needed
    Startup,
}

/// Where GCC and Clang put a function that has a section of its own.
const SECTION_PREFIXES: [&str; 3] = [".text.", ".text.startup.", ".text.hot."];

pub fn run(args: Args) -> Result<ExitCode> {
    args.view.selection.require_whole_run("the order is")?;
    let mut profile = args.view.load()?;
    select::fold_inlined(&mut profile);
    let executables = &args.view.inputs.executables;
    let (module, binary) = match (profile.modules.is_empty(), executables.first()) {
        (true, path) => (None, path.map(|path| Binary::open(path)).transpose()?),
        (false, _) => program_module(&profile, executables).map(|(module, binary)| (Some(module), binary))?,
    };
    if let Some(binary) = binary.as_ref().filter(|_| module.is_none()) {
        place_by_symbol(&mut profile, binary);
    }
    let flat = Flat::new(&profile);
    let is_known = |function: &Function| binary.is_none() || function.size.is_some();
    let chosen =
        |id: FunctionId| profile[id].module == module && is_known(&profile[id]) && symbol_of(&profile[id]).is_some();
    let candidates = Candidates::new(&profile, &flat, chosen);
    let order = match args.by {
        By::Calls => candidates.by_calls(),
        By::Startup => candidates.by_startup(),
    };
    ensure!(!order.is_empty(), "no function with a symbol ran in this profile; record a build that is not stripped");
    output::write_to(args.output.as_deref(), |out| write(&profile, &order, binary.as_ref(), args.format, out))?;

    let file = args.output.as_ref().map_or("FILE".into(), |path| path.display().to_string());
    let mut lines = vec![format!("Ordered {}.", counted(order.len() as u64, "function"))];
    lines.extend(page_lines(&profile, &order, &candidates));
    lines.push(instructions(args.format, &printable(&file)));
    // With stderr closed, the order itself has still been written.
    crate::progress::erase();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
    output::warn_of_notes(&profile);
    Ok(ExitCode::SUCCESS)
}

/// Linkers read one name a line, so anything that is not one word cannot be ordered.
fn symbol_of(function: &Function) -> Option<&str> {
    let symbol = function.symbol.as_deref().or(function.module.is_none().then_some(&function.name))?;
    (!symbol.is_empty() && !symbol.contains(|c: char| c.is_whitespace() || c.is_control())).then_some(symbol)
}

/// For inputs that hold only names.
fn place_by_symbol(profile: &mut Profile, binary: &Binary) {
    let functions = binary.symbols().functions().iter();
    let by_name: HashMap<&str, _> =
        functions.flat_map(|function| function.names.iter().map(move |name| (&**name, function))).collect();
    for function in &mut profile.functions {
        let found = symbol_of(function).and_then(|symbol| by_name.get(symbol));
        (function.address, function.size) = found.map(|found| (found.address, found.size)).unzip();
    }
}

fn write(
    profile: &Profile,
    order: &[FunctionId],
    binary: Option<&Binary>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Format::Def = format {
        writeln!(out, "EXETYPE NT\n\nFUNCTIONS")?;
    }
    let mut written = HashSet::new();
    for function in order.iter().map(|&id| &profile[id]) {
        let Some(symbol) = symbol_of(function).filter(|symbol| written.insert(*symbol)) else { continue };
        match format {
            Format::Symbols => writeln!(out, "{symbol}")?,
            Format::Def => writeln!(out, "\t{symbol}")?,
            Format::Sections => {
                // The section bears just one of a function's names, and nothing says which.
                let found = binary.zip(function.address).and_then(|(binary, at)| binary.symbols().at(FileAddress(at)));
                let aliases = found.iter().flat_map(|found| &found.names).map(|name| &**name);
                for name in
                    [symbol].into_iter().chain(aliases.filter(|&alias| alias != symbol && !alias.contains('\n')))
                {
                    SECTION_PREFIXES.iter().try_for_each(|prefix| writeln!(out, "{prefix}{name}"))?;
                }
            }
        }
    }
    Ok(())
}

fn page_lines(profile: &Profile, order: &[FunctionId], candidates: &Candidates) -> Vec<String> {
    let hot = candidates.hot();
    let Some((of_hot, of_all)) = pages(profile, order, |id| hot.contains(&id)).zip(pages(profile, order, |_| true))
    else {
        return vec!["This profile has no addresses, so the pages are not known; name the program with --exe.".into()];
    };
    let line =
        |what: String, (before, after)| format!("  {what}: {} before, about {after} after", counted(before, "page"));
    vec![
        format!("Pages of {} KiB:", PAGE_BYTES / 1024),
        line(
            format!("hot code ({} with {:.0}% of the work)", counted(hot.len() as u64, "function"), HOT_SHARE * 100.0),
            of_hot,
        ),
        line("all the code that ran".into(), of_all),
    ]
}

fn instructions(format: Format, file: &str) -> String {
    const COMPILE: &str = "Compile with -ffunction-sections, and link with:\n ";
    match format {
        Format::Symbols => format!("{COMPILE} -fuse-ld=lld -Wl,--symbol-ordering-file={file}"),
        Format::Sections => format!("{COMPILE} -fuse-ld=gold -Wl,--section-ordering-file={file}"),
        Format::Def => format!("Add {file} to the command line of dmd or OPTLINK."),
    }
}

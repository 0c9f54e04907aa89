//! `tallyprof gprof`, which is also what a link named `gprof` runs.

use crate::binaries::program_module;
use crate::input::Inputs;
use crate::output;
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tallyprof_binary::Binary;
use tallyprof_formats::gmon::traps;
use tallyprof_formats::gmon::{self, Dialect, Gmon, Layout};
use tallyprof_gprof::{Listing, Options, list_gmon, list_profile, read_file};
use tallyprof_profile::decode_text;
use tallyprof_report::text::printable;

const DEFAULT_EXECUTABLE: &str = "a.out";
const DEFAULT_GMON: &str = "gmon.out";
const DEFAULT_PROFILE: &str = "tally.prof";

/// Print what GNU gprof prints, taking its arguments
#[derive(clap::Args)]
#[command(disable_help_flag = true, override_help = HELP)]
pub struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pub arguments: Vec<OsString>,
}

const HELP: &str = include_str!("gprof_help.txt");

/// Whether the command was started as `gprof`, or as a cross toolchain's, such as `arm-none-eabi-gprof`.
pub fn is_its_name(command: &Path) -> bool {
    command.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.rsplit('-').next() == Some("gprof"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = Options::parse(args.arguments)?;
    let listing = if options.help {
        HELP.into()
    } else if options.version {
        format!("tallyprof gprof {}, compatible with GNU gprof 2.40\n", env!("CARGO_PKG_VERSION")).into()
    } else {
        list(&options)?
    };
    output::write_to(None, |out| match std::io::stdout().is_terminal() {
        true => out.write_all(for_terminal(&listing).as_bytes()),
        false => out.write_all(&listing),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Names and source text must not be able to command the terminal.
fn for_terminal(listing: &[u8]) -> String {
    const LAYOUT: [char; 3] = ['\n', '\t', '\x0c'];
    let text = decode_text(listing);
    let pieces = text.split_inclusive(LAYOUT).map(|piece| piece.split_at(piece.trim_end_matches(LAYOUT).len()));
    pieces.map(|(words, layout)| format!("{}{layout}", printable(words))).collect()
}

fn list(options: &Options) -> Result<Vec<u8>> {
    let (executable, mut profiles) = match options.files.split_first() {
        Some((first, _)) if crate::input::is_profile(first) && !starts_as_gmon(first) => (None, options.files.clone()),
        Some((first, rest)) => (Some(first.as_path()), rest.to_vec()),
        None => (None, Vec::new()),
    };
    if profiles.is_empty() {
        let ours = !Path::new(DEFAULT_GMON).exists() && Path::new(DEFAULT_PROFILE).exists();
        profiles.push(if ours { DEFAULT_PROFILE } else { DEFAULT_GMON }.into());
    }
    if options.dialect == Dialect::Any
        && profiles.iter().any(|path| crate::input::is_profile(path) && !starts_as_gmon(path))
    {
        return list_profiles(executable, profiles, options);
    }
    let binary = Binary::open(executable.unwrap_or(DEFAULT_EXECUTABLE.as_ref()))
        .map_err(|error| anyhow!("{error}; name the executable first, then its profiles"))?;
    list_gmon_files(&binary, profiles, options)
}

fn starts_as_gmon(path: &Path) -> bool {
    let mut head = [0; 8];
    let read = std::fs::File::open(path).and_then(|mut file| std::io::Read::read(&mut file, &mut head));
    read.is_ok_and(|length| gmon::recognises(&head[..length]))
}

fn list_gmon_files(binary: &Binary, paths: Vec<PathBuf>, options: &Options) -> Result<Vec<u8>> {
    let (mut sum, mut files) = (Gmon::default(), Vec::new());
    for path in paths {
        if !path.exists() {
            bail!("there is no {}: {}", path.display(), traps::absence(binary));
        }
        let (gmon, records) = gmon::parse(&read_file(&path)?, Layout::of(binary), options.dialect)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // With -S, the executable only says how wide a pointer is.
        if options.symbol_file.is_none() {
            let misfit = traps::misfit(&gmon, binary).map(|misfit| misfit.note(&path, binary));
            misfit.or_else(|| traps::staleness(&path, binary)).inspect(output::warn_of);
        }
        sum.add(gmon)
            .with_context(|| format!("{} and the files before it come from different builds", path.display()))?;
        files.push((path, records));
    }
    traps::gaps(&sum, binary).iter().for_each(output::warn_of);
    if options.wants(Listing::Sum) {
        write_sum(&sum, Layout::of(binary))?;
    }
    Ok(list_gmon(&sum, &files, binary, options, &mut |warning| output::warn(&warning))?)
}

fn list_profiles(executable: Option<&Path>, profiles: Vec<PathBuf>, options: &Options) -> Result<Vec<u8>> {
    if options.wants(Listing::FileInfo) {
        bail!("-i describes only gmon.out files; `tallyprof report` says what other profiles hold");
    }
    let inputs = Inputs { profiles, executables: executable.into_iter().map(PathBuf::from).collect() };
    let mut profile = inputs.load()?;
    tallyprof_analysis::select::fold_kernel(&mut profile);
    output::warn_of_notes(&profile);
    let binary = match executable {
        Some(path) => Some(Binary::open(path)?),
        None => program_module(&profile, &[]).ok().and_then(|(_, binary)| binary),
    };
    if options.wants(Listing::Sum) {
        let (module, binary) = program_module(&profile, &inputs.executables)?;
        let (sum, loss) = gmon::from_profile(&profile, module)?;
        loss.inspect(output::warn_of);
        write_sum(&sum, binary.as_ref().map_or(Layout::NATIVE, Layout::of))?;
    }
    Ok(list_profile(&profile, binary.as_ref(), options, &mut |warning| output::warn(&warning))?)
}

fn write_sum(sum: &Gmon, layout: Layout) -> Result<()> {
    let bytes = sum.to_bytes(layout)?;
    output::write_to(Some("gmon.sum".as_ref()), |out| out.write_all(&bytes))
}

//! GNU gprof's arguments, analysis and output, written from its manual and from what version 2.40 prints.
//!
//! Internal to tallyprof: this API may change in any release.

#![forbid(unsafe_code)]

mod call_graph;
mod flat;
mod from_profile;
mod graph;
mod lines;
mod options;
mod printer;
mod source;
mod static_arcs;
mod sums;
mod symbols;
mod symspec;

pub use options::{Listing, Options};

use graph::Graph;
use printer::{Printer, put};
use std::io::Read;
use std::path::{Path, PathBuf};
use sums::SymbolSums;
use symbols::SymbolTable;
use tallyprof_binary::Binary;
use tallyprof_formats::gmon::{Gmon, RecordCounts};
use tallyprof_profile::{MAX_BYTES, Profile};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; `tallyprof gprof --help` lists the options")]
    Usage(String),
    #[error("{0} is not supported: {1}")]
    Refused(String, &'static str),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: std::io::Error },
    #[error("{} has no symbols for code; use a build that is not stripped, or give `nm`'s output to -S", .0.display())]
    NoSymbols(PathBuf),
    #[error("the profile has no {0}, so there is no {1} to print")]
    Lacks(&'static str, &'static str),
}

pub fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let within_limit =
        |size| if size as u64 > MAX_BYTES { Err(std::io::ErrorKind::FileTooLarge.into()) } else { Ok(()) };
    read.and_then(within_limit).map_err(|cause| Error::Read { path: path.into(), cause })?;
    Ok(bytes)
}

/// What GNU gprof prints for the sum of some gmon.out files, each of which is described in `files`.
pub fn list_gmon(
    gmon: &Gmon,
    files: &[(PathBuf, RecordCounts)],
    binary: &Binary,
    options: &Options,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<u8>, Error> {
    let mut sums = SymbolSums::of_gmon(table(binary, options, true)?, gmon, options);
    if options.static_arcs {
        static_arcs::add_static_arcs(&mut sums, binary)?;
    }
    if !gmon.blocks.is_empty() && !options.by_line {
        warn("The counts of basic blocks are only shown with -l.".into());
    }
    list(&sums, files, options, warn)
}

/// The same listings for a profile. Without its executable, they lack unused functions and the lines of `-l`.
pub fn list_profile(
    profile: &Profile,
    binary: Option<&Binary>,
    options: &Options,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<u8>, Error> {
    let fitting = binary.filter(|binary| from_profile::module_of(profile, binary).is_some());
    if let Some(other) = binary.filter(|_| fitting.is_none() && !profile.modules.is_empty()) {
        warn(format!("The profile was not made from this build of {}, which is ignored.", other.path().display()));
    }
    let executable = fitting.and_then(|binary| Some((binary, table(binary, options, false).ok()?)));
    let fitting = fitting.filter(|_| executable.is_some());
    if fitting.is_none() && (options.by_line || options.unused || options.no_static || options.static_arcs) {
        warn("-a, -c, -l and -z need the executable that the profile was made from, with its symbols.".into());
    }
    let mut sums = from_profile::sums(profile, executable, options);
    if let Some(binary) = fitting.filter(|_| options.static_arcs) {
        static_arcs::add_static_arcs(&mut sums, binary)?;
    }
    // Calls alone still make a flat profile.
    sums.sampling.get_or_insert_with(|| {
        warn("This profile has no times, so every time below is 0.".into());
        sums::Sampling { rate: 1.0, unit: "seconds".into(), unit_letter: 's', bytes_per_bin: 1 }
    });
    list(&sums, &[], options, warn)
}

fn table(binary: &Binary, options: &Options, quirks: bool) -> Result<SymbolTable, Error> {
    if let Some(path) = &options.symbol_file {
        return SymbolTable::of_listing(path, quirks);
    }
    let mut table = SymbolTable::of_binary(binary, options, quirks)?;
    if options.by_line {
        lines::split_into_lines(&mut table, binary);
    }
    Ok(table)
}

fn list(
    sums: &SymbolSums,
    files: &[(PathBuf, RecordCounts)],
    options: &Options,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<u8>, Error> {
    let by_default = |listing| options.wanted.is_empty() && !options.mentioned.contains(&listing);
    let flat = match &sums.sampling {
        None if options.wants(Listing::Flat) => return Err(Error::Lacks("histogram", "flat profile")),
        sampling => sampling.as_ref().filter(|_| options.wants(Listing::Flat) || by_default(Listing::Flat)),
    };
    if options.wants(Listing::Graph) && !sums.has_arcs {
        return Err(Error::Lacks("calls", "call graph"));
    }
    let call_graph = options.wants(Listing::Graph) || (by_default(Listing::Graph) && sums.has_arcs);
    warn_of_idle_symspecs(&sums.table, options, warn);

    let graph = Graph::new(sums, options);
    let mut printer = Printer { bytes: Vec::new(), options, graph: &graph, started: false };
    if options.wants(Listing::FileInfo) {
        files.iter().for_each(|(path, records)| printer.file_info(path, records));
    }
    if call_graph && options.bsd {
        printer.call_graph();
    }
    if let Some(sampling) = flat {
        printer.flat_profile(sampling);
    }
    if call_graph && !options.bsd {
        printer.call_graph();
    }
    if call_graph {
        printer.index();
    }
    if options.wants(Listing::Counts) {
        printer.execution_counts();
    }
    if options.wants(Listing::Source) {
        printer.annotated_source(warn)?;
    }

    Ok(printer.bytes)
}

fn warn_of_idle_symspecs(table: &SymbolTable, options: &Options, warn: &mut dyn FnMut(String)) {
    let filters = [&options.flat, &options.graph, &options.counts, &options.source, &options.time];
    for spec in filters.iter().flat_map(|selection| selection.included.iter().chain(&selection.excluded)) {
        if !table.symbols.iter().any(|symbol| spec.matches(symbol, table)) {
            warn(format!("`{spec}` matches nothing and is ignored. Give a file's base name, or a mangled function."));
        }
    }
}

impl Printer<'_> {
    fn file_info(&mut self, path: &Path, records: &RecordCounts) {
        put!(self, "File `{}' (version {}) contains:\n", path.display(), records.version);
        let kinds =
            [(records.histograms, "histogram"), (records.arcs, "call-graph"), (records.blocks, "basic-block count")];
        for (count, kind) in kinds {
            put!(self, "\t{count} {kind} record{}\n", if count == 1 { "" } else { "s" });
        }
        self.started = true;
    }
}

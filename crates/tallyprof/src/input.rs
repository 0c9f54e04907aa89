//! The one loader behind every reading command.

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use tallyprof_formats::{folded, gmon, profraw, trace_log};
use tallyprof_import::pprof::{self, gperftools};
use tallyprof_import::{Source, callgrind, perf_data, perf_script};
use tallyprof_profile::{Error, FormatError, MAGIC, MAX_BYTES, Merger, Profile, decode_text};

/// How much of a file is read to tell its format.
const HEAD_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A kind of file that can be read as a profile.
struct Format {
    name: &'static str,
    /// Looks at the start of a file.
    recognises: fn(&[u8]) -> bool,
    read: fn(&Input) -> Result<Profile>,
    in_folder: InFolder,
}

/// Whether a folder stands for such a file, if its name does not say that it is a profile.
#[derive(Clone, Copy, PartialEq)]
enum InFolder {
    Always,
    /// Beside a profile, it is likely to be an export of that, or the same run seen by another tool.
    WithoutOthers,
    /// Too much ordinary text passes for it.
    Never,
}

/// Tried in order, those without a signature last.
#[rustfmt::skip]
const FORMATS: &[Format] = &[
    Format { name: "a tallyprof profile", recognises: is_ours, read: read_ours, in_folder: InFolder::Always },
    Format { name: "a gmon.out", recognises: gmon::recognises, read: read_gmon, in_folder: InFolder::Always },
    Format {
        name: "a trace.log",
        recognises: |head| trace_log::recognises(&decode_text(head)),
        read: |input| input.outcome(trace_log::read(&input.text(), input.path)),
        in_folder: InFolder::Always,
    },
    Format {
        name: "a callgrind or cachegrind file",
        recognises: |head| callgrind::recognises(&decode_text(head)),
        read: |input| input.outcome(callgrind::read(&input.text(), input.source())),
        in_folder: InFolder::WithoutOthers,
    },
    Format {
        name: "gperftools' CPU profile",
        recognises: gperftools::recognises_cpu,
        read: |input| input.outcome(gperftools::read_cpu(input.bytes, input.source())),
        in_folder: InFolder::WithoutOthers,
    },
    Format {
        name: "its heap profile",
        recognises: |head| gperftools::recognises_heap(&decode_text(head)),
        read: |input| input.outcome(gperftools::read_heap(&input.text(), input.source())),
        in_folder: InFolder::WithoutOthers,
    },
    Format {
        name: "a pprof file",
        recognises: pprof::recognises,
        read: |input| input.outcome(pprof::read(input.bytes, input.source())),
        in_folder: InFolder::WithoutOthers,
    },
    Format {
        name: "the text of `perf script`",
        recognises: |head| perf_script::recognises(&decode_text(head)),
        read: |input| input.outcome(perf_script::read(&input.text(), input.source())),
        in_folder: InFolder::Never,
    },
    Format {
        name: "folded stacks",
        recognises: |head| folded::recognises(&decode_text(head)),
        read: |input| input.outcome(folded::read(&input.text())),
        in_folder: InFolder::Never,
    },
];

/// One file, for a format's reader.
pub struct Input<'a> {
    pub path: &'a Path,
    pub bytes: &'a [u8],
    /// Every `--exe`.
    pub executables: &'a [PathBuf],
}

impl Input<'_> {
    fn text(&self) -> Cow<'_, str> {
        decode_text(self.bytes)
    }

    fn source(&self) -> Source<'_> {
        Source { path: self.path, executables: self.executables }
    }

    fn outcome<E: std::error::Error + Send + Sync + 'static>(&self, outcome: Result<Profile, E>) -> Result<Profile> {
        outcome.with_context(|| format!("cannot read {}", self.path.display()))
    }
}

/// The arguments that every reading command takes.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Inputs {
    /// Profiles to sum, told apart by content; a folder stands for the profiles in it, and - for standard input
    #[arg(value_name = "PROFILE", default_value = "tally.prof")]
    pub profiles: Vec<PathBuf>,

    /// The executable, for formats that hold only addresses or when it has moved; repeatable
    #[arg(long = "exe", value_name = "FILE")]
    pub executables: Vec<PathBuf>,
}

impl Inputs {
    /// Reads and sums the profiles, holding one at a time.
    pub fn load(&self) -> Result<Profile> {
        let mut merger = Merger::default();
        let mut raw = profraw::Sum::default();
        for path in self.files()? {
            let Some(profile) = read(&path, &self.executables, &mut raw)? else { continue };
            merger.add(profile).with_context(|| format!("cannot add {} to the profiles before it", path.display()))?;
        }
        if !raw.is_empty() {
            let profile = raw.finish(&self.executables)?;
            profile.validate().context("the .profraw files are damaged")?;
            merger.add(profile)?;
        }
        Ok(merger.finish()?)
    }

    /// The files named, with folders expanded.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.profiles {
            if path.is_dir() {
                files.extend(profiles_in(path)?);
            } else {
                files.push(path.clone());
            }
        }
        Ok(files)
    }
}

/// A .profraw file goes to `raw` instead: those are summed before they are interpreted, and a bad one is skipped.
fn read(path: &Path, executables: &[PathBuf], raw: &mut profraw::Sum) -> Result<Option<Profile>> {
    let (mut bytes, rest) = open(path)?;
    let named_raw = path.extension().is_some_and(|extension| extension == "profraw");
    if profraw::recognises(&bytes) || (named_raw && format_of(&bytes).is_none()) {
        rest.take(MAX_BYTES).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
        raw.add(path, &bytes);
        return Ok(None);
    }
    if perf_data::recognises(&bytes) {
        let profile = read_perf_data(&bytes, rest, Source { path, executables });
        let mut profile = profile.with_context(|| format!("cannot read {}", path.display()))?;
        profile.keep_readable();
        return Ok(Some(profile));
    }
    if bytes.is_empty() {
        bail!(Error::Format { path: path.into(), cause: FormatError::Empty });
    }
    let Some(format) = format_of(&bytes) else {
        let path = path.display();
        if bytes.starts_with(b"\x7fELF") {
            bail!("{path} is a program, not a profile; record it with `tallyprof record`, or name it with `--exe`");
        }
        let names: Vec<_> = FORMATS.iter().map(|format| format.name).chain(["a perf.data", ".profraw"]).collect();
        bail!(
            "{path} is not a profile of any known kind; expected one of: {}. Text is read as UTF-8 unless it has a byte-order mark",
            names.join(", ")
        );
    };
    rest.take(MAX_BYTES).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!("{} is larger than the limit of {} GiB", path.display(), MAX_BYTES >> 30);
    }
    let profile = (format.read)(&Input { path, bytes: &bytes, executables })?;
    if !is_ours(&bytes) {
        profile.validate().with_context(|| format!("{} is damaged", path.display()))?;
    }
    Ok(Some(profile))
}

/// The start of a file, and a reader for the rest. One that gzip has compressed is unpacked.
fn open(path: &Path) -> Result<(Vec<u8>, Box<dyn Read>), Error> {
    let error = |cause| Error::reading(path, cause);
    let mut reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(error)?) };
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(error)?;
    if head.starts_with(&GZIP_MAGIC) {
        reader = Box::new(Unpacked(MultiGzDecoder::new(io::Cursor::new(std::mem::take(&mut head)).chain(reader))));
        reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(error)?;
    }
    Ok((head, reader))
}

/// Says whose errors they are.
struct Unpacked<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |cause: io::Error| format!("its gzip stream is cut short or damaged ({cause})");
        self.0.read(buffer).map_err(|cause| io::Error::new(cause.kind(), explain(cause)))
    }
}

/// Whether `path` is a regular file in one of the formats.
pub fn is_profile(path: &Path) -> bool {
    let is_known = |head: &[u8]| perf_data::recognises(head) || format_of(head).is_some();
    path.is_file() && open(path).is_ok_and(|(head, _)| !head.starts_with(b"\x7fELF") && is_known(&head))
}

fn format_of(head: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().find(|format| !head.is_empty() && (format.recognises)(head))
}

/// The profiles directly in a folder, without the `.old` ones that `record` replaced.
fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut foreign) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).map_err(|cause| Error::reading(folder, cause))? {
        let path = entry.map_err(|cause| Error::reading(folder, cause))?.path();
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = path.extension().unwrap_or_default();
        if hidden || extension == "old" || !path.is_file() {
            continue;
        }
        // A damaged profile must be reported, not skipped.
        let named_so = extension == "prof" || extension == "folded" || extension == "profraw";
        match if named_so { InFolder::Always } else { in_folder(&path)? } {
            InFolder::Always => found.push(path),
            InFolder::WithoutOthers => foreign.push(path),
            InFolder::Never => {}
        }
    }
    if found.is_empty() {
        found = foreign;
    }
    if found.is_empty() {
        bail!("the folder {} holds no profiles", folder.display());
    }
    found.sort();
    Ok(found)
}

fn in_folder(path: &Path) -> Result<InFolder> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(2).read_to_end(&mut start))
        .map_err(|cause| Error::reading(path, cause))?;
    let is_packed = start == GZIP_MAGIC;
    let head = match open(path) {
        Err(_) if is_packed => return Ok(InFolder::Never),
        opened => opened?.0,
    };
    let by_format = if profraw::is_raw(&head) {
        InFolder::Always
    } else if perf_data::recognises(&head) {
        InFolder::WithoutOthers
    } else {
        format_of(&head).map_or(InFolder::Never, |format| format.in_folder)
    };
    // A packed copy may lie beside its original.
    Ok(if is_packed && by_format == InFolder::Always { InFolder::WithoutOthers } else { by_format })
}

fn is_ours(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || MAGIC.starts_with(head)
}

fn read_ours(input: &Input) -> Result<Profile> {
    Ok(Profile::from_bytes(input.bytes).map_err(|cause| Error::Format { path: input.path.into(), cause })?)
}

/// It is read as a stream, so it can have any size.
fn read_perf_data(head: &[u8], rest: Box<dyn Read>, source: Source) -> Result<Profile> {
    let mut stream = head.chain(rest);
    if perf_data::is_piped(head) {
        return Ok(perf_data::read_piped(stream, source)?);
    }
    if source.path != Path::new("-") && source.path.is_file() {
        let (mut file, mut start) = (File::open(source.path)?, [0; 2]);
        file.read_exact(&mut start)?;
        if start != GZIP_MAGIC {
            return Ok(perf_data::read(file, source)?);
        }
    }
    // The reader needs the end of this form first.
    let mut copy = tempfile::tempfile().context("cannot make a temporary copy")?;
    match io::copy(&mut stream, &mut copy) {
        Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
            Err(cause).context("cannot make a temporary copy")
        }
        _ => Ok(perf_data::read(copy, source)?),
    }
}

/// Takes the executable that the file fits best.
fn read_gmon(input: &Input) -> Result<Profile> {
    let path = input.path.display();
    let binaries: Result<Vec<_>, _> =
        input.executables.iter().map(|path| tallyprof_binary::Binary::open(path)).collect();
    let best = binaries?.into_iter().min_by_key(|binary| gmon::distance(input.bytes, binary));
    let binary =
        best.with_context(|| format!("{path} holds only addresses; name the program that wrote it with `--exe`"))?;
    crate::binaries::fetch_debug_info(&binary);
    input.outcome(gmon::read(input.bytes, input.path, &binary))
}

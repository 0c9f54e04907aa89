//! The one loader behind every reading command.

use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use tallyprof_formats::{folded, gmon, profraw, trace_log};
use tallyprof_profile::{Error, FormatError, MAGIC, MAX_BYTES, Merger, Profile, decode_text};

/// How much of a file is read to tell its format.
const HEAD_BYTES: u64 = 1 << 20;

/// A kind of file that can be read as a profile.
struct Format {
    name: &'static str,
    /// Looks at the start of a file.
    recognises: fn(&[u8]) -> bool,
    read: fn(&Input) -> Result<Profile>,
}

const FOLDED: &str = "folded stacks";

/// Tried in order. Folded stacks have no signature, so they come last.
const FORMATS: &[Format] = &[
    Format { name: "a tallyprof profile", recognises: is_ours, read: read_ours },
    Format { name: "a gmon.out", recognises: gmon::recognises, read: read_gmon },
    Format { name: "a trace.log", recognises: |head| trace_log::recognises(&decode_text(head)), read: read_trace_log },
    Format { name: FOLDED, recognises: |head| folded::recognises(&decode_text(head)), read: read_folded },
];

/// One file, for a format's reader.
pub struct Input<'a> {
    pub path: &'a Path,
    pub bytes: &'a [u8],
    /// Every `--exe`.
    pub executables: &'a [PathBuf],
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
    if bytes.is_empty() {
        bail!(Error::Format { path: path.into(), cause: FormatError::Empty });
    }
    let Some(format) = format_of(&bytes) else {
        let path = path.display();
        if bytes.starts_with(b"\x7fELF") {
            bail!("{path} is a program, not a profile; record it with `tallyprof record`, or name it with `--exe`");
        }
        let names: Vec<_> = FORMATS.iter().map(|format| format.name).chain([".profraw"]).collect();
        bail!(
            "{path} is not a profile; expected one of: {}. Text is read as UTF-8 unless it has a byte-order mark",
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

/// The start of a file, and a reader for the rest.
fn open(path: &Path) -> Result<(Vec<u8>, Box<dyn Read>), Error> {
    let error = |cause| Error::reading(path, cause);
    let mut reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(error)?) };
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(error)?;
    Ok((head, reader))
}

/// Whether `path` is a regular file in one of the formats.
pub fn is_profile(path: &Path) -> bool {
    path.is_file() && open(path).is_ok_and(|(head, _)| !head.starts_with(b"\x7fELF") && format_of(&head).is_some())
}

fn format_of(head: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().find(|format| !head.is_empty() && (format.recognises)(head))
}

/// The profiles directly in a folder, without the `.old` ones that `record` replaced.
fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|cause| Error::reading(folder, cause))? {
        let path = entry.map_err(|cause| Error::reading(folder, cause))?.path();
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = path.extension().unwrap_or_default();
        if hidden || extension == "old" || !path.is_file() {
            continue;
        }
        // A damaged profile must be reported, not skipped; and too much ordinary text passes for folded stacks.
        let named_so = extension == "prof" || extension == "folded" || extension == "profraw";
        let has_signature =
            |head: &[u8]| profraw::is_raw(head) || format_of(head).is_some_and(|format| format.name != FOLDED);
        if named_so || has_signature(&open(&path)?.0) {
            found.push(path);
        }
    }
    if found.is_empty() {
        bail!("the folder {} holds no profiles", folder.display());
    }
    found.sort();
    Ok(found)
}

fn is_ours(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || MAGIC.starts_with(head)
}

fn read_ours(input: &Input) -> Result<Profile> {
    Ok(Profile::from_bytes(input.bytes).map_err(|cause| Error::Format { path: input.path.into(), cause })?)
}

fn read_folded(input: &Input) -> Result<Profile> {
    folded::read(&decode_text(input.bytes)).with_context(|| format!("cannot read {}", input.path.display()))
}

fn read_trace_log(input: &Input) -> Result<Profile> {
    trace_log::read(&decode_text(input.bytes)).with_context(|| format!("cannot read {}", input.path.display()))
}

/// Takes the executable that the file fits best.
fn read_gmon(input: &Input) -> Result<Profile> {
    let path = input.path.display();
    let binaries: Result<Vec<_>, _> =
        input.executables.iter().map(|path| tallyprof_binary::Binary::open(path)).collect();
    let best = binaries?.into_iter().min_by_key(|binary| gmon::distance(input.bytes, binary));
    let binary =
        best.with_context(|| format!("{path} holds only addresses; name the program that wrote it with `--exe`"))?;
    gmon::read(input.bytes, input.path, &binary).with_context(|| format!("cannot read {path}"))
}

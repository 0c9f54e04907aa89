//! The file: a magic number, a version, and what that version says. docs/file-format.md describes it.

mod frames;
mod version_1;
mod version_2;

use crate::atomic::temporary_beside;
use crate::{MergeError, Merger, Profile, write_atomically};
use frames::Allowance;
pub(crate) use frames::Frames;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use version_2::Contents;

pub const MAGIC: &[u8; 8] = b"\x89TALLY\r\n";
pub const FORMAT_VERSION: u32 = 2;
/// The most bytes that any input may have, before or after decompression.
pub const MAX_BYTES: u64 = 2 << 30;

/// Why some bytes are not a usable profile. Each reads on from the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormatError {
    #[error("is empty; record it again")]
    Empty,
    #[error("is not a tallyprof profile; `tallyprof record -- PROGRAM` makes one")]
    NotAProfile,
    #[error("has format version {0}, and this tallyprof reads up to version {FORMAT_VERSION}; use a newer tallyprof")]
    Newer(u32),
    #[error("is cut short; copy or record it again")]
    CutShort,
    #[error("is damaged ({0}); copy or record it again")]
    Damaged(String),
    #[error("holds more than the limit of {} MiB for a file of its size; record it again", .0 >> 20)]
    TooLarge(u64),
    #[error("has a section `{0}` that this tallyprof does not know, and would lose; use a newer tallyprof")]
    UnknownSection(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} does not exist; `tallyprof record -- PROGRAM` makes a profile", .0.display())]
    Missing(PathBuf),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} {cause}", path.display())]
    Format { path: PathBuf, cause: FormatError },
    #[error("cannot add to {}: {cause}", path.display())]
    Merge { path: PathBuf, cause: MergeError },
}

impl Error {
    pub fn reading(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing(path.into()),
            _ => Self::Read { path: path.into(), cause },
        }
    }
}

impl Profile {
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        self.to_bytes_within(MAX_BYTES)
    }

    /// What would take more than `most_bytes` before compression is thinned, and its notes say how.
    pub fn to_bytes_within(&self, most_bytes: u64) -> io::Result<Vec<u8>> {
        version_2::write(self, most_bytes)
    }

    /// Decodes and validates a file's contents. A damaged section is left out, with a note.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(bytes).map(|contents| contents.profile)
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        self.to_bytes()
            .and_then(|bytes| write_atomically(path, |out| out.write_all(&bytes)))
            .map_err(|cause| Error::Write { path: path.into(), cause })
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
        read(&file, path).map(|contents| contents.profile)
    }

    /// For a file that is to be written anew, and so must lose nothing by being read.
    pub fn load_whole(path: &Path) -> Result<Self, Error> {
        read_whole(&File::open(path).map_err(|cause| Error::reading(path, cause))?, path)
    }
}

fn read(file: &File, path: &Path) -> Result<Contents, Error> {
    let mut bytes = Vec::new();
    file.take(MAGIC.len() as u64).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
    if bytes == MAGIC {
        file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
    }
    decode(&bytes).map_err(|cause| Error::Format { path: path.into(), cause })
}

fn read_whole(file: &File, path: &Path) -> Result<Profile, Error> {
    match read(file, path)? {
        Contents { profile, loss: None } => Ok(profile),
        Contents { loss: Some(cause), .. } => Err(Error::Format { path: path.into(), cause }),
    }
}

fn decode(bytes: &[u8]) -> Result<Contents, FormatError> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(match bytes {
            [] => FormatError::Empty,
            _ if MAGIC.starts_with(bytes) => FormatError::CutShort,
            _ => FormatError::NotAProfile,
        });
    };
    let (version, rest) = rest.split_first_chunk().ok_or(FormatError::CutShort)?;
    let allowance = Allowance::of_file(bytes.len());
    match u32::from_le_bytes(*version) {
        0 => Err(FormatError::Damaged("its format version is 0".into())),
        1 => version_1::read(rest, allowance).map(|profile| Contents { profile, loss: None }),
        2 => version_2::read(rest, allowance),
        newer => Err(FormatError::Newer(newer)),
    }
}

/// Adds `profile` to the file at `path`, which need not exist. Any number of processes may do so at once.
pub fn append(path: &Path, profile: &Profile) -> Result<(), Error> {
    let write_error = |cause| Error::Write { path: path.into(), cause };
    loop {
        let file = match OpenOptions::new().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                match create_new(path, profile) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                    result => return result.map_err(write_error),
                }
            }
            result => result.map_err(write_error)?,
        };
        file.lock().map_err(write_error)?;
        let locked = file.metadata().map_err(write_error)?;
        // Whoever held the lock before has replaced the file, and the lock is then on the old one.
        if !fs::metadata(path).is_ok_and(|now| (now.dev(), now.ino()) == (locked.dev(), locked.ino())) {
            continue;
        }
        if locked.len() == 0 {
            return profile.save(path);
        }
        let sum = Merger::sum([read_whole(&file, path)?, profile.clone()]);
        return sum.map_err(|cause| Error::Merge { path: path.into(), cause })?.save(path);
    }
}

fn create_new(path: &Path, profile: &Profile) -> io::Result<()> {
    let temporary = temporary_beside(path)?;
    temporary.as_file().write_all(&profile.to_bytes()?)?;
    temporary.persist_noclobber(path)?;
    Ok(())
}

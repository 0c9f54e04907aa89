//! The file: a magic number, a version, then the model as MessagePack in a zstd frame.

use crate::atomic::temporary_beside;
use crate::{MergeError, Merger, Note, Profile, Topic, write_atomically};
use serde::Deserialize;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const MAGIC: &[u8; 8] = b"\x89TALLY\r\n";
pub const FORMAT_VERSION: u32 = 1;
/// The most bytes that any input may have, before or after decompression.
pub const MAX_BYTES: u64 = 2 << 30;

/// Past [`ALWAYS_ALLOWED_BYTES`], a file may grow this many times when it is decompressed.
const MAX_EXPANSION: u64 = 64;
const ALWAYS_ALLOWED_BYTES: u64 = 4 << 20;
const MAX_NESTING: usize = 32;
const ZSTD_LEVEL: i32 = 1;
const ZSTD_SKIPPABLE_FRAME: u32 = 0x184d_2a50;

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
        pack(&rmp_serde::to_vec(self).map_err(io::Error::other)?)
    }

    /// Decodes and validates a file's contents.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        let body = unpack(bytes)?;
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&body);
        decoder.set_max_depth(MAX_NESTING);
        let mut profile = Self::deserialize(&mut decoder)
            .map_err(|error| FormatError::Damaged(error.to_string().chars().take(120).collect()))?;
        profile.notes.extend(std::mem::take(&mut profile.sentences).into_iter().map(note_of));
        profile.validate().map_err(|error| FormatError::Damaged(error.to_string()))?;
        Ok(profile)
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        self.to_bytes()
            .and_then(|bytes| write_atomically(path, |out| out.write_all(&bytes)))
            .map_err(|cause| Error::Write { path: path.into(), cause })
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::read(&File::open(path).map_err(|cause| Error::reading(path, cause))?, path)
    }

    fn read(file: &File, path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        file.take(MAGIC.len() as u64).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
        if bytes == MAGIC {
            file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
        }
        Self::from_bytes(&bytes).map_err(|cause| Error::Format { path: path.into(), cause })
    }
}

fn note_of(sentence: String) -> Note {
    let is_of_time = sentence.contains("% of the time") || sentence.contains("samples were lost");
    let topic = if sentence.contains("too few samples") {
        Topic::FewSamples
    } else if is_of_time {
        Topic::Time
    } else {
        Topic::All
    };
    Note::Worded { sentence, topic }
}

/// Wraps MessagePack bytes as a file.
pub(crate) fn pack(body: &[u8]) -> io::Result<Vec<u8>> {
    let size = body.len() as u64;
    if size > MAX_BYTES {
        return Err(io::Error::other(format!("the profile is past the limit of {} GiB", MAX_BYTES >> 30)));
    }
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    compressor.include_checksum(true)?;
    let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &compressor.compress(body)?].concat();
    // Many equal runs can compress better than a reader accepts, so pad them.
    if size > expansion_limit(bytes.len()) {
        let padding = size.div_ceil(MAX_EXPANSION) as usize - bytes.len();
        bytes.extend(ZSTD_SKIPPABLE_FRAME.to_le_bytes());
        bytes.extend((padding as u32).to_le_bytes());
        bytes.resize(bytes.len() + padding, 0);
    }
    Ok(bytes)
}

pub(crate) fn unpack(bytes: &[u8]) -> Result<Vec<u8>, FormatError> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else {
        return Err(match bytes {
            [] => FormatError::Empty,
            _ if MAGIC.starts_with(bytes) => FormatError::CutShort,
            _ => FormatError::NotAProfile,
        });
    };
    let (version, frame) = rest.split_first_chunk().ok_or(FormatError::CutShort)?;
    match u32::from_le_bytes(*version) {
        0 => return Err(FormatError::Damaged("its format version is 0".into())),
        version if version > FORMAT_VERSION => return Err(FormatError::Newer(version)),
        _ => {}
    }
    let limit = expansion_limit(bytes.len());
    let mut body = Vec::new();
    match zstd::Decoder::with_buffer(frame).and_then(|decoder| decoder.take(limit + 1).read_to_end(&mut body)) {
        Ok(0) => Err(FormatError::CutShort),
        Ok(size) if size as u64 > limit => Err(FormatError::TooLarge(limit)),
        Ok(_) => Ok(body),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FormatError::CutShort),
        Err(error) => Err(FormatError::Damaged(error.to_string().to_lowercase())),
    }
}

fn expansion_limit(file_size: usize) -> u64 {
    (file_size as u64).saturating_mul(MAX_EXPANSION).clamp(ALWAYS_ALLOWED_BYTES, MAX_BYTES)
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
        let sum = Merger::sum([Profile::read(&file, path)?, profile.clone()]);
        return sum.map_err(|cause| Error::Merge { path: path.into(), cause })?.save(path);
    }
}

fn create_new(path: &Path, profile: &Profile) -> io::Result<()> {
    let temporary = temporary_beside(path)?;
    temporary.as_file().write_all(&profile.to_bytes()?)?;
    temporary.persist_noclobber(path)?;
    Ok(())
}

/// The length over the CRC-32, for [`SourceFile::checksum`](crate::SourceFile::checksum).
pub fn checksum(bytes: &[u8]) -> u64 {
    (bytes.len() as u64) << 32 | u64::from(crc32fast::hash(bytes))
}

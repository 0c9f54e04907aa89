//! Version 2 of the file: a directory, then each part of the profile in zstd frames of its own.

use super::frames::{self, Allowance, Frames};
use super::{FormatError, MAGIC};
use crate::parts::{Part, decode, parts};
use crate::{Note, Profile, Thinning};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::{self, Write};

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Directory {
    /// The name of each part, and the size of its frames.
    frames: Vec<(String, u64)>,
    /// Bytes after the last frame, which make the file large enough for what it decompresses to.
    padding: u64,
}

/// What was read, and the first part that was not.
pub(super) struct Contents {
    pub profile: Profile,
    pub loss: Option<FormatError>,
}

/// Thins the profile as far as it takes to keep its parts within `most_bytes`, before compression.
pub(super) fn write(profile: &Profile, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut profile = Cow::Borrowed(profile);
    loop {
        let encode = |part: &'static dyn Part| {
            let mut body = Frames::default();
            part.encode(&profile, &mut body).map_err(io::Error::other)?;
            body.flush().map(|()| (part, body))
        };
        let bodies: Vec<_> = Vec::from_iter(parts()).into_par_iter().map(encode).collect::<io::Result<_>>()?;
        let size: u64 = bodies.iter().map(|(_, body)| body.size).sum();
        if size <= most_bytes {
            return assemble(&bodies, size);
        }
        let largest = bodies.into_iter().max_by_key(|(_, body)| body.size).map(|(part, _)| part);
        if !largest.is_some_and(|part| make_room(profile.to_mut(), part)) {
            return Err(io::Error::other(format!("its names alone are past the limit of {} MiB", most_bytes >> 20)));
        }
    }
}

/// Thins a part or, if it can be no thinner, leaves it out with those that refer to it. Gives whether it could.
fn make_room(profile: &mut Profile, part: &dyn Part) -> bool {
    let mut notes = Vec::from_iter(part.thin(profile));
    if notes.is_empty() {
        let left_out = |part: &dyn Part| Note::Thinned(Thinning::Section(part.name().into()));
        if part.is_essential() || profile.notes.contains(&left_out(part)) {
            return false;
        }
        for other in parts() {
            if other.name() == part.name() || other.check(profile).is_err() {
                other.lose(profile);
                notes.push(left_out(other));
            }
        }
    }
    profile.notes = Note::combine(profile.notes.drain(..).chain(notes));
    true
}

fn assemble(bodies: &[(&dyn Part, Frames)], size: u64) -> io::Result<Vec<u8>> {
    let sizes = bodies.iter().map(|(_, body)| body.compressed.iter().map(|frame| frame.len() as u64).sum());
    // Many equal runs can compress better than a reader accepts.
    let padding = frames::least_file_size(size).saturating_sub(sizes.clone().sum());
    let names = bodies.iter().map(|(part, _)| part.name().into());
    let directory = Directory { frames: names.zip(sizes).collect(), padding };
    let directory = rmp_serde::to_vec(&directory).map_err(io::Error::other)?;

    let mut bytes = MAGIC.to_vec();
    for number in [VERSION, directory.len() as u32, crc32fast::hash(&directory)] {
        bytes.extend(number.to_le_bytes());
    }
    bytes.extend(directory);
    bodies.iter().flat_map(|(_, body)| &body.compressed).for_each(|frame| bytes.extend(frame));
    bytes.resize(bytes.len() + padding as usize, 0);
    Ok(bytes)
}

/// `rest` is what follows the version.
pub(super) fn read(rest: &[u8], mut allowance: Allowance) -> Result<Contents, FormatError> {
    let frames = find_frames(rest)?;
    let unknown = frames.iter().find(|(name, _)| parts().all(|part| part.name() != name));
    let mut loss = unknown.map(|(name, _)| FormatError::UnknownSection(name.chars().take(40).collect()));
    let (mut profile, mut notes) = (Profile::default(), Vec::new());
    for part in parts() {
        // A part that a later release added is missing from the files of an earlier one.
        let Some((_, frame)) = frames.iter().find(|(name, _)| name == part.name()) else { continue };
        let cause = match allowance.decompress(frame) {
            Ok(body) => read_part(&mut profile, part, &body).err(),
            Err(FormatError::Damaged(cause)) => Some(cause),
            Err(FormatError::CutShort) => Some("it ends early".into()),
            Err(other) => return Err(other),
        };
        let Some(cause) = cause else { continue };
        let error = FormatError::Damaged(format!("in its section `{}`: {cause}", part.name()));
        if part.is_essential() {
            return Err(error);
        }
        part.lose(&mut profile);
        notes.push(Note::SectionDamaged { section: part.name().into(), cause });
        loss.get_or_insert(error);
    }
    profile.notes.splice(..0, notes);
    Ok(Contents { profile, loss })
}

fn read_part(profile: &mut Profile, part: &dyn Part, body: &[u8]) -> Result<(), String> {
    part.decode(profile, body)?;
    part.check(profile).map_err(|invalid| invalid.to_string())
}

fn find_frames(mut rest: &[u8]) -> Result<Vec<(String, &[u8])>, FormatError> {
    let mut take = |size: u64| rest.split_off(..size as usize).ok_or(FormatError::CutShort);
    let number = |bytes: &[u8]| u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    let (size, checksum) = (number(take(4)?), number(take(4)?));
    let directory = take(size.into())?;
    if crc32fast::hash(directory) != checksum {
        return Err(FormatError::Damaged("its directory does not match its checksum".into()));
    }
    let Directory { frames, padding } = decode(directory).map_err(FormatError::Damaged)?;
    let frames = frames.into_iter().map(|(name, size)| Ok((name, take(size)?))).collect::<Result<_, _>>()?;
    take(padding)?;
    Ok(frames)
}

//! Finds the text of source files, and whether it is the text that was recorded.

use crate::text::width;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use tallyprof_profile::{Profile, RawPath, checksum, decode_text, read_source};

const TAB_STOP: usize = 4;

/// Reads each file once.
#[derive(Default)]
pub struct Sources {
    audience: Audience,
    /// Folders that moved, each with its new place; the first that holds the file wins.
    path_map: Vec<(PathBuf, PathBuf)>,
    read: RefCell<BTreeMap<RawPath, Rc<Source>>>,
}

/// Who will see the text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// `wants_edited` shows a file that has changed, although the counts may then be beside the wrong lines.
    User { wants_edited: bool },
    /// The text goes into a file that is passed on. A profile can name any path, so it must not choose what goes in.
    #[default]
    Others,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// As it was recorded, as far as the profile can tell.
    Found,
    Embedded,
    Edited,
    /// There is a file, but nothing shows that it is the source.
    Unverified,
    Missing,
}

pub struct Source {
    pub state: State,
    /// Where it was read, or should have been.
    pub path: PathBuf,
    pub text: String,
    lines: Vec<Range<usize>>,
}

impl Sources {
    pub fn new(path_map: Vec<(PathBuf, PathBuf)>, audience: Audience) -> Self {
        Self { audience, path_map, read: RefCell::default() }
    }

    pub fn read(&self, profile: &Profile, path: &RawPath) -> Rc<Source> {
        self.read.borrow_mut().entry(path.clone()).or_insert_with(|| Rc::new(self.find(profile, path))).clone()
    }

    /// Where a recorded file may be now, the likeliest first.
    pub fn places(&self, path: &Path) -> Vec<PathBuf> {
        // Debug info may hold `./a.c` or `a.c` for a file in the folder `.`.
        let undotted = |path: &Path| path.strip_prefix(".").unwrap_or(path).to_owned();
        let moved = |(old, new): &(PathBuf, PathBuf)| Some(new.join(undotted(path).strip_prefix(undotted(old)).ok()?));
        let moved = self.path_map.iter().filter_map(moved);
        moved.map(|path| path.components().collect()).chain([path.into()]).collect()
    }

    fn find(&self, profile: &Profile, path: &RawPath) -> Source {
        let rows: Vec<_> = profile.files.iter().filter(|file| file.path == *path).collect();
        let checksums: Vec<u64> = rows.iter().filter_map(|file| file.checksum).collect();
        // A sum can hold several versions of one file, and then no text fits all of its counts.
        let has_versions = checksums.iter().any(|&sum| sum != checksums[0]);
        let unless_versions = |state| if has_versions { State::Edited } else { state };
        if let Some(text) = rows.iter().rev().find_map(|file| file.text.as_ref()) {
            return Source::new(unless_versions(State::Embedded), path.as_path().into(), text.as_bytes());
        }
        let places = self.places(path.as_path());
        let mut refused = None;
        for (place, bytes) in places.iter().filter_map(|place| Some((place, read_source(place)?))) {
            if checksums.contains(&checksum(&bytes)) {
                return Source::new(unless_versions(State::Found), place.clone(), &bytes);
            }
            let (state, text) = match self.audience {
                Audience::Others if checksums.is_empty() && !self.is_offered(place) => (State::Unverified, &[][..]),
                _ if checksums.is_empty() => return Source::new(State::Found, place.clone(), &bytes),
                Audience::User { wants_edited: true } => (State::Edited, &bytes[..]),
                _ => (State::Edited, &[][..]),
            };
            refused.get_or_insert_with(|| Source::new(state, place.clone(), text));
        }
        refused.unwrap_or_else(|| Source::new(State::Missing, places[0].clone(), &[]))
    }

    /// Whether a file really lies in a folder that the user pointed at, and is not among the hidden ones there.
    fn is_offered(&self, place: &Path) -> bool {
        let Ok(place) = place.canonicalize() else { return false };
        let folders = self.path_map.iter().map(|(_, new)| new.as_path()).chain([Path::new(".")]);
        let is_hidden = |inner: &Path| inner.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        // The root is the current folder of many a container, and says nothing of what may be shown.
        let mut folders = folders.filter_map(|folder| folder.canonicalize().ok()).filter(|it| it.parent().is_some());
        folders.any(|folder| place.strip_prefix(folder).is_ok_and(|inner| !is_hidden(inner)))
    }
}

impl Source {
    fn new(state: State, path: PathBuf, bytes: &[u8]) -> Self {
        let text = decode_text(bytes).into_owned();
        let mut end = 0;
        let lines = text.split_terminator('\n').map(|line| {
            end += line.len() + 1;
            end - line.len() - 1..end - 1
        });
        Self { state, path, lines: lines.collect(), text }
    }

    pub fn line_count(&self) -> u32 {
        self.lines.len() as u32
    }

    /// As it is in the file. Lines count from 1.
    pub fn raw_line(&self, line: u32) -> Option<&str> {
        Some(&self.text[self.lines.get(line.checked_sub(1)? as usize)?.clone()])
    }

    /// With tabs turned to spaces.
    pub fn line(&self, line: u32) -> Option<String> {
        let mut pieces = self.raw_line(line)?.split('\t');
        let mut text = String::from(pieces.next()?);
        let mut used = width(&text);
        for piece in pieces {
            let spaces = TAB_STOP - used % TAB_STOP;
            text.extend(std::iter::repeat_n(" ", spaces).chain([piece]));
            used += spaces + width(piece);
        }
        Some(text)
    }

    /// What follows the file's name in a heading.
    pub fn flag(&self) -> &'static str {
        match self.state {
            State::Found | State::Embedded => "",
            State::Edited => " (edited since it was recorded)",
            State::Missing | State::Unverified => " (missing)",
        }
    }

    pub fn warning(&self) -> Option<String> {
        let path = self.path.display();
        match self.state {
            State::Found | State::Embedded => None,
            State::Edited if self.text.is_empty() => Some(format!(
                "{path} has changed since it was recorded, so its text is left out; record again, or use --show-edited."
            )),
            State::Edited => {
                Some(format!("{path} has changed since it was recorded, so counts may be beside the wrong lines."))
            }
            State::Unverified => Some(format!("{path} is left out, as the profile has no checksum of it.")),
            State::Missing => Some(format!("The source {path} is missing; if it has moved, use --path-map OLD=NEW.")),
        }
    }
}

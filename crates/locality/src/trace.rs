//! `--trace-accesses`: every access in a file, and a table of their instructions beside it.

use crate::naming::Places;
use crate::reuse::{Damaged, Kind, Listener, SiteId, Sites};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use tallyprof_profile::Note;

const RECORD: u64 = 12;
const BUFFER: usize = 1 << 20;

pub struct Trace {
    path: PathBuf,
    /// Write each batch of records as soon as it has been read.
    flushes: bool,
    file: Option<File>,
    buffer: Vec<u8>,
    written: u64,
    /// By site.
    seen: Vec<bool>,
    failure: Option<io::Error>,
}

impl Listener<false> for Trace {
    fn access(&mut self, site: SiteId, address: u64, _: u32, _: bool) {
        if self.seen.len() <= site.index() {
            self.seen.resize(site.index() + 1, false);
        }
        self.seen[site.index()] = true;
        self.buffer.extend_from_slice(&address.to_le_bytes());
        self.buffer.extend_from_slice(&site.0.to_le_bytes());
        if self.buffer.len() >= BUFFER {
            self.write();
        }
    }
}

impl Trace {
    pub fn new(path: PathBuf, flushes: bool) -> Self {
        Self { path, flushes, file: None, buffer: Vec::new(), written: 0, seen: Vec::new(), failure: None }
    }

    pub(crate) fn open(&mut self) -> Result<(), String> {
        let path = self.path.display();
        let refusal = |error| format!("cannot write the trace to {path}: {error}; name another with --trace-accesses");
        self.file = Some(File::create(&self.path).map_err(refusal)?);
        Ok(())
    }

    pub(crate) fn add(&mut self, words: &[u64], sites: &mut Sites) -> Result<(), Damaged> {
        if self.file.is_none() {
            return Ok(());
        }
        let outcome = crate::reuse::read(words, sites, self);
        if self.flushes {
            self.write();
        }
        outcome
    }

    fn write(&mut self) {
        if let Some(file) = &mut self.file {
            match file.write_all(&self.buffer) {
                Ok(()) => self.written += self.buffer.len() as u64,
                // Taking back the part that was written leaves whole records, and room for the profile.
                Err(error) => {
                    self.written = self.written.saturating_sub(self.room_to_give_back(&error)) / RECORD * RECORD;
                    self.file.take().inspect(|file| _ = file.set_len(self.written));
                    self.failure = Some(error);
                }
            }
        }
        self.buffer.clear();
    }

    fn room_to_give_back(&self, error: &io::Error) -> u64 {
        const ROOM: u64 = 16 << 20;
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        if is_full { ROOM.min(self.written / 2) } else { 0 }
    }

    /// What has gone down a pipe cannot be taken back.
    pub(crate) fn start_afresh(&mut self) {
        self.buffer.clear();
        if self.file.as_mut().is_some_and(|file| file.set_len(0).and_then(|()| file.rewind()).is_ok()) {
            self.written = 0;
        }
    }

    /// Brings both files up to date. An error is a note for the profile.
    pub(crate) fn finish(&mut self, places: &mut Places) -> Result<(), Note> {
        self.write();
        let mut table_path = self.path.clone().into_os_string();
        table_path.push(".ids");
        let table_path = PathBuf::from(table_path);
        // Beside a device such as /dev/null is no place for a file.
        let is_device =
            self.path.metadata().is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_char_device(&file.file_type()));
        let table = if is_device {
            Ok(())
        } else {
            tallyprof_profile::write_atomically(&table_path, |out| self.write_table(out, places))
        };
        if let Some(error) = &self.failure {
            let (path, accesses) = (self.path.display().to_string(), self.written / RECORD);
            return Err(Note::TraceEndsEarly { path, accesses, cause: error.to_string() });
        }
        table
            .map_err(|error| Note::TraceLacksTable { path: table_path.display().to_string(), cause: error.to_string() })
    }

    fn write_table(&self, out: &mut dyn Write, places: &mut Places) -> io::Result<()> {
        writeln!(out, "id\taccess\tsize\tmodule\taddress\tfunction\tfile\tline")?;
        for site in (0..self.seen.len()).filter(|&site| self.seen[site]).map(|site| SiteId(site as u32)) {
            let Kind::Access { size, reads, writes, .. } = places.sites[site].kind else { continue };
            let access = if reads && writes {
                "modify"
            } else if writes {
                "write"
            } else {
                "read"
            };
            let stack = places.of_site(site);
            let profile = &*places.namer.profile_mut();
            let frame = profile[profile[stack].frame];
            let function = &profile[frame.function];
            let module = function.module.map(|module| profile[module].path.text()).unwrap_or_default();
            let file = frame.source.map(|source| profile[source.file].path.text()).unwrap_or_default();
            let line = frame.source.map(|source| source.line.to_string()).unwrap_or_default();
            let [module, name, file] =
                [&*module, &function.name, &file].map(|text| text.replace(char::is_control, " "));
            let address = frame.address.unwrap_or(0);
            writeln!(out, "{}\t{access}\t{size}\t{module}\t{address:#x}\t{name}\t{file}\t{line}", site.0)?;
        }
        Ok(())
    }
}

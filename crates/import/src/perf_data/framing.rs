//! Gives `linux-perf-data` any perf.data as a sound pipe.
//!
//! On its own the crate refuses a file that was cut short, allocates whatever a header asks for, and keeps all records
//! until perf ends a round. Here the stream simply ends at the first trouble, and rounds have a bounded size.

use super::Error;
use super::facts::{FEATURES, Facts, take};
use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

pub const PIPE_HEADER: &[u8] = b"PERFILE2\x10\0\0\0\0\0\0\0";
const HEADER_BYTES: usize = 8;
const BUFFER_BYTES: usize = 1 << 18;
/// For each table in a file's header, and for the ids of all events together.
const LARGEST_SECTION: u64 = 64 << 20;
const MOST_EVENTS: u32 = 4096;
/// So many fit in a record beside their attribute.
const IDS_IN_RECORD: usize = 4096;
/// perf ends a round whenever it has emptied its buffers, so its own are no longer than all of those together.
const LONGEST_ROUND: usize = 512 << 20;
/// For a file that marks none.
const UNMARKED_ROUND: usize = 16 << 20;

const MAPPING_WITH_ID: u32 = 10;
const ATTRIBUTE: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const END_OF_ROUND: u32 = 68;
const HARDWARE_TRACE: u32 = 71;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_LENGTH: u32 = 83;

pub enum Trouble {
    CutShort,
    Damaged(String),
    Io(io::Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::CutShort => Self::CutShort,
            Trouble::Damaged(cause) => Self::Damaged(cause),
            Trouble::Io(cause) => Self::Io(cause),
        }
    }
}

fn malformed(what: &str) -> Trouble {
    Trouble::Damaged(format!("{what} is malformed"))
}

pub struct Framing<'a, R> {
    input: BufReader<Take<R>>,
    facts: &'a RefCell<Facts>,
    /// The first that was met.
    pub trouble: Option<Trouble>,
    has_ended: bool,
    unpacker: Option<Unpacker>,
    /// What the crate reads next.
    output: io::Cursor<Vec<u8>>,
    record: Vec<u8>,
    round_bytes: usize,
    longest_round: usize,
}

impl<'a, R: Read + Seek> Framing<'a, R> {
    pub fn of_file(mut file: R, facts: &'a RefCell<Facts>) -> Result<Self, Error> {
        let header = section(&mut file, 0, 104)?;
        if header.starts_with(super::SWAPPED_MAGIC) {
            return Err(Error::BigEndian);
        }
        let [_, _, entry_bytes, entries_at, entries_bytes, data_at, data_bytes, _, _, features] =
            words(&header).ok_or(Error::CutShort)?;
        let mut framing = Self::new(file.take(0), facts);
        let entries = section(framing.file(), entries_at, entries_bytes)?;
        framing.add_file_attributes(&entries, entry_bytes)?;
        // perf fills in the size when it ends, so one that was killed leaves 0.
        framing.trouble = match data_bytes {
            0 => Some(Trouble::CutShort),
            _ => framing.read_features(features, data_at.saturating_add(data_bytes)).err(),
        };
        section(framing.file(), data_at, 0)?;
        framing.input.get_mut().set_limit(if data_bytes == 0 { u64::MAX } else { data_bytes });
        Ok(framing)
    }

    fn file(&mut self) -> &mut R {
        self.input.get_mut().get_mut()
    }

    /// Each entry is an attribute, and the place of its ids.
    fn add_file_attributes(&mut self, entries: &[u8], entry_bytes: u64) -> Result<(), Trouble> {
        let mut ids_left = LARGEST_SECTION;
        for entry in entries.chunks(entry_bytes.max(1) as usize) {
            let (attribute, place) = entry.split_last_chunk::<16>().ok_or_else(|| malformed("an event"))?;
            let [ids_at, ids_bytes] = words(place).unwrap_or_default();
            ids_left = ids_left.checked_sub(ids_bytes).ok_or_else(|| malformed("an event"))?;
            let ids = section(self.file(), ids_at, ids_bytes)?;
            self.add_attribute(attribute, &ids)?;
        }
        Ok(())
    }

    /// After the data comes a place for each bit of `features`.
    fn read_features(&mut self, features: u64, table_at: u64) -> Result<(), Trouble> {
        let table = section(self.file(), table_at, 16 * u64::from(features.count_ones()))?;
        let present = (0..64).filter(|bit| features >> bit & 1 != 0);
        for (feature, place) in present.zip(table.chunks(16)).filter(|(feature, _)| FEATURES.contains(feature)) {
            let [at, bytes] = words(place).unwrap_or_default();
            let bytes = section(self.file(), at, bytes)?;
            self.facts.borrow_mut().add_feature(feature, &bytes).ok_or_else(|| malformed("its header"))?;
        }
        Ok(())
    }
}

impl<'a, R: Read> Framing<'a, R> {
    pub fn of_pipe(mut pipe: R, facts: &'a RefCell<Facts>) -> Result<Self, Error> {
        pipe.read_exact(&mut [0; PIPE_HEADER.len()]).map_err(Trouble::from)?;
        Ok(Self::new(pipe.take(u64::MAX), facts))
    }

    fn new(input: Take<R>, facts: &'a RefCell<Facts>) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            facts,
            trouble: None,
            has_ended: false,
            unpacker: None,
            output: io::Cursor::new(PIPE_HEADER.into()),
            record: Vec::new(),
            round_bytes: 0,
            longest_round: UNMARKED_ROUND,
        }
    }

    /// `bytes` starts with a `perf_event_attr`, which states its own size.
    fn add_attribute(&mut self, bytes: &[u8], ids: &[u8]) -> Result<(), Trouble> {
        let attribute = attribute_in(bytes).ok_or_else(|| malformed("an event"))?;
        let event = self.facts.borrow_mut().add_event(attribute).filter(|&event| event < MOST_EVENTS);
        let event = event.ok_or_else(|| malformed("the list of events"))?;
        for ids in ids.chunks(8 * IDS_IN_RECORD).chain(ids.is_empty().then_some(ids)) {
            self.facts.borrow_mut().event_of_attribute.push(event);
            self.write(ATTRIBUTE, &[attribute, ids].concat());
        }
        Ok(())
    }

    fn write(&mut self, kind: u32, body: &[u8]) {
        let length = (HEADER_BYTES + body.len()) as u16;
        self.output.get_mut().extend([&kind.to_le_bytes()[..], &[0, 0], &length.to_le_bytes(), body].concat());
    }

    /// Puts the next record in `record`, unless there is none.
    fn next_record(&mut self) -> Result<bool, Trouble> {
        if let Some(unpacker) = &mut self.unpacker
            && unpacker.next_record(&mut self.record)?
        {
            return Ok(true);
        }
        if self.input.fill_buf()?.is_empty() {
            let is_within_record = self.unpacker.as_ref().is_some_and(Unpacker::holds_a_part);
            return if is_within_record { Err(Trouble::CutShort) } else { Ok(false) };
        }
        let mut header = [0; HEADER_BYTES];
        self.input.read_exact(&mut header)?;
        self.record.resize(length_in(&header)?, 0);
        self.record[..HEADER_BYTES].copy_from_slice(&header);
        self.input.read_exact(&mut self.record[HEADER_BYTES..])?;
        Ok(true)
    }

    /// Passes the kernel's records on, and acts on perf's own.
    fn handle(&mut self, record: &mut Vec<u8>) -> Result<(), Trouble> {
        let (header, mut body) = record.split_at(HEADER_BYTES);
        let kind = u32::from_le_bytes([header[0], header[1], header[2], header[3]]);
        let first_word = words(body).map(|[word]| word).ok_or_else(|| malformed("a record"));
        match kind {
            MAPPING_WITH_ID if has_overlong_build_id(header, body) => return Err(malformed("a mapping")),
            ..ATTRIBUTE => {
                self.round_bytes += record.len();
                std::mem::swap(self.output.get_mut(), record);
                if self.round_bytes > self.longest_round {
                    self.end_round();
                }
            }
            ATTRIBUTE => self.add_attribute(body, &body[attribute_in(body).map_or(0, <[u8]>::len)..])?,
            END_OF_ROUND => {
                self.longest_round = LONGEST_ROUND;
                self.end_round();
            }
            BUILD_ID => self.facts.borrow_mut().add_build_id(record).ok_or_else(|| malformed("a build ID"))?,
            FEATURE => {
                self.facts.borrow_mut().add_feature(first_word?, &body[8..]).ok_or_else(|| malformed("its header"))?;
            }
            // These two are followed by data that their header does not count.
            TRACING_DATA => self.skip(take(&mut body).map_or(0, u32::from_le_bytes).into())?,
            HARDWARE_TRACE => self.skip(first_word?)?,
            COMPRESSED => self.unpack(body)?,
            COMPRESSED_WITH_LENGTH => {
                let length = first_word? as usize;
                self.unpack(body[8..].get(..length).ok_or_else(|| malformed("a compressed record"))?)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.round_bytes = 0;
        self.write(END_OF_ROUND, &[]);
    }

    fn skip(&mut self, bytes: u64) -> Result<(), Trouble> {
        let skipped = io::copy(&mut self.input.by_ref().take(bytes), &mut io::sink())?;
        if skipped == bytes { Ok(()) } else { Err(Trouble::CutShort) }
    }

    fn unpack(&mut self, packed: &[u8]) -> Result<(), Trouble> {
        let mut unpacker = self.unpacker.take().map_or_else(Unpacker::new, Ok)?;
        if !unpacker.packed.is_empty() {
            return Err(malformed("a compressed record"));
        }
        unpacker.packed.extend(packed);
        self.unpacker = Some(unpacker);
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Trouble> {
        self.output.get_mut().clear();
        self.output.set_position(0);
        if !self.next_record()? {
            self.has_ended = true;
            return Ok(());
        }
        let mut record = std::mem::take(&mut self.record);
        self.handle(&mut record)?;
        self.record = record;
        Ok(())
    }
}

impl<R: Read> Read for Framing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty() && !self.has_ended {
            if let Err(trouble) = self.advance() {
                self.has_ended = true;
                self.trouble.get_or_insert(trouble);
            }
        }
        self.output.read(buffer)
    }
}

/// perf compresses all records as one stream, and cuts that into records of its own.
struct Unpacker {
    decoder: Decoder<'static>,
    packed: Vec<u8>,
    plain: Vec<u8>,
    /// How much of `plain` has been handed out.
    used: usize,
}

impl Unpacker {
    fn new() -> io::Result<Self> {
        Ok(Self { decoder: Decoder::new()?, packed: Vec::new(), plain: Vec::with_capacity(BUFFER_BYTES), used: 0 })
    }

    fn holds_a_part(&self) -> bool {
        self.used < self.plain.len()
    }

    fn next_record(&mut self, record: &mut Vec<u8>) -> Result<bool, Trouble> {
        loop {
            let rest = &self.plain[self.used..];
            if let Some(whole) = rest.first_chunk().map(length_in).transpose()?.and_then(|length| rest.get(..length)) {
                whole.clone_into(record);
                self.used += whole.len();
                return Ok(true);
            }
            self.plain.drain(..std::mem::take(&mut self.used));
            let held = self.plain.len();
            let mut packed = InBuffer::around(&self.packed);
            let outcome = self.decoder.run(&mut packed, &mut OutBuffer::around_pos(&mut self.plain, held));
            outcome.map_err(|_| malformed("a compressed record"))?;
            let consumed = packed.pos();
            self.packed.drain(..consumed);
            if consumed == 0 && self.plain.len() == held {
                return Ok(false);
            }
        }
    }
}

fn length_in(header: &[u8; HEADER_BYTES]) -> Result<usize, Trouble> {
    let length = u16::from_le_bytes([header[6], header[7]]).into();
    if length < HEADER_BYTES { Err(malformed("a record")) } else { Ok(length) }
}

fn attribute_in(bytes: &[u8]) -> Option<&[u8]> {
    let length = u32::from_le_bytes(take(&mut bytes.get(4..)?)?);
    bytes.get(..length as usize).filter(|_| (64..=4096).contains(&length))
}

/// The crate asserts that there is none.
fn has_overlong_build_id(header: &[u8], body: &[u8]) -> bool {
    const HAS_BUILD_ID: u16 = 1 << 14;
    u16::from_le_bytes([header[4], header[5]]) & HAS_BUILD_ID != 0 && body.get(32) > Some(&20)
}

fn words<const N: usize>(mut bytes: &[u8]) -> Option<[u64; N]> {
    let mut words = [0; N];
    for word in &mut words {
        *word = u64::from_le_bytes(take(&mut bytes)?);
    }
    Some(words)
}

fn section(file: &mut (impl Read + Seek), start: u64, length: u64) -> Result<Vec<u8>, Trouble> {
    if length > LARGEST_SECTION {
        return Err(malformed("its header"));
    }
    if start.saturating_add(length) > file.seek(SeekFrom::End(0))? {
        return Err(Trouble::CutShort);
    }
    let mut bytes = vec![0; length as usize];
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

//! Bytes to records, in the tagged GNU format and in the two BSD ones.

use super::records::*;

const BSD_44_VERSION: u64 = 0x0005_1879;
/// Old BSD files do not state their rate.
const OLD_BSD_RATE: u32 = 100;
/// Real files have a few. Each new one is inserted in order, which takes time.
const MAX_HISTOGRAMS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Whichever the file looks like.
    #[default]
    Any,
    Gnu,
    Bsd,
}

/// How many records of each kind a file has, before equal ones are summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts {
    pub version: u32,
    pub histograms: usize,
    pub arcs: usize,
    pub blocks: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it is not a gmon.out")]
    NotGmon,
    #[error("it has version {0} of the gmon.out format, and only version 1 is known")]
    Version(u32),
    #[error(
        "it is cut short: {what} at offset {offset} needs {needed} bytes, and {left} are left; run the program again"
    )]
    CutShort { what: &'static str, offset: usize, needed: u64, left: usize },
    #[error("it is damaged at offset {offset}: {fault}; run the program again")]
    Damaged { offset: usize, fault: String },
    #[error("it was written by a {written} program, but the executable is {expected}; name the one that wrote it")]
    OtherLayout { written: Layout, expected: Layout },
}

pub fn recognises(head: &[u8]) -> bool {
    head.strip_prefix(MAGIC).is_some_and(|version| version.iter().take(4).all(|byte| *byte < b' '))
}

pub fn parse(bytes: &[u8], layout: Layout, dialect: Dialect) -> Result<(Gmon, RecordCounts), Error> {
    let reader = |layout| Reader { bytes, offset: 0, layout };
    match (bytes.starts_with(MAGIC), dialect) {
        (true, Dialect::Any | Dialect::Gnu) => reader(layout).tagged().map_err(|error| {
            let written = Layout::ALL.into_iter().find(|&other| reader(other).tagged().is_ok());
            written.map_or(error, |written| Error::OtherLayout { written, expected: layout })
        }),
        (false, Dialect::Any | Dialect::Bsd) => reader(layout).bsd(),
        _ => Err(Error::NotGmon),
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
    layout: Layout,
}

impl<'a> Reader<'a> {
    fn tagged(mut self) -> Result<(Gmon, RecordCounts), Error> {
        self.take(4, "the header")?;
        let version = self.number(4, "the header")? as u32;
        if version > 1 {
            return Err(Error::Version(version));
        }
        self.take(12, "the header")?;
        let (mut gmon, mut records) = (Gmon::default(), RecordCounts { version, ..Default::default() });
        while let Some(&tag) = self.bytes.get(self.offset) {
            let offset = self.offset;
            let damaged = |fault: String| Error::Damaged { offset, fault };
            self.offset += 1;
            match tag {
                HISTOGRAM_TAG => {
                    records.histograms += 1;
                    let histogram = checked(self.histogram()?, offset)?;
                    gmon.add_histogram(histogram)
                        .map_err(|why| damaged(format!("this record and an earlier one disagree, as {why}")))?;
                    if gmon.histograms.len() > MAX_HISTOGRAMS {
                        return Err(damaged(format!("there are more than {MAX_HISTOGRAMS} histograms")));
                    }
                }
                ARC_TAG => {
                    records.arcs += 1;
                    gmon.arcs.push(self.arc(4)?);
                }
                BLOCKS_TAG => {
                    records.blocks += 1;
                    for _ in 0..self.number(4, "a list of blocks")? {
                        gmon.blocks.push((self.pointer("a block")?, self.pointer("a block")?));
                    }
                }
                _ => return Err(damaged(format!("no kind of record starts with the byte {tag}"))),
            }
        }
        Ok((gmon, records))
    }

    fn histogram(&mut self) -> Result<Histogram, Error> {
        const WHAT: &str = "a histogram's header";
        let range = self.pointer(WHAT)?..self.pointer(WHAT)?;
        let (bins, rate) = (self.number(4, WHAT)?, self.number(4, WHAT)? as u32);
        let name = self.take(UNIT_NAME_BYTES as u64, WHAT)?.split(|&byte| byte == 0).next().unwrap_or_default();
        let unit_letter = self.number(1, WHAT)? as u8;
        Ok(Histogram { range, rate, unit: String::from_utf8_lossy(name).into(), unit_letter, bins: self.bins(bins)? })
    }

    fn bsd(mut self) -> Result<(Gmon, RecordCounts), Error> {
        let (header, size) = self.bsd_header().map_err(|_| Error::NotGmon)?;
        let fits = header.range.start < header.range.end && size <= self.bytes.len() as u64;
        let bin_bytes = size.checked_sub(self.offset as u64).filter(|_| fits).ok_or(Error::NotGmon)?;
        let histogram = checked(Histogram { bins: self.bins(bin_bytes / 2)?, ..header }, 0)?;
        let mut gmon = Gmon { histograms: vec![histogram], ..Default::default() };
        while self.offset < self.bytes.len() {
            gmon.arcs.push(self.arc(self.layout.pointer_bytes)?);
        }
        let records = RecordCounts { version: 0, histograms: 1, arcs: gmon.arcs.len(), blocks: 0 };
        Ok((gmon, records))
    }

    /// A histogram without its bins, and the size of the header and the bins together.
    fn bsd_header(&mut self) -> Result<(Histogram, u64), Error> {
        const WHAT: &str = "the header";
        let range = self.pointer(WHAT)?..self.pointer(WHAT)?;
        let size = self.number(4, WHAT)?;
        let mut rate = OLD_BSD_RATE;
        if self.number(4, WHAT)? == BSD_44_VERSION {
            rate = self.number(4, WHAT)? as u32;
            self.take(12, WHAT)?;
        } else {
            self.offset -= 4;
        }
        Ok((Histogram::of_seconds(range, rate, Vec::new()), size))
    }

    fn bins(&mut self, count: u64) -> Result<Vec<u64>, Error> {
        Ok(self.take(2 * count, "a histogram")?.chunks(2).map(|bin| self.decode(bin)).collect())
    }

    fn arc(&mut self, count_bytes: usize) -> Result<CallArc, Error> {
        const WHAT: &str = "an arc";
        Ok(CallArc { from: self.pointer(WHAT)?, to: self.pointer(WHAT)?, count: self.number(count_bytes, WHAT)? })
    }

    fn pointer(&mut self, what: &'static str) -> Result<u64, Error> {
        self.number(self.layout.pointer_bytes, what)
    }

    fn number(&mut self, width: usize, what: &'static str) -> Result<u64, Error> {
        self.take(width as u64, what).map(|bytes| self.decode(bytes))
    }

    fn decode(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.layout.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }

    fn take(&mut self, needed: u64, what: &'static str) -> Result<&'a [u8], Error> {
        let rest = &self.bytes[self.offset..];
        let taken = usize::try_from(needed).ok().and_then(|needed| rest.get(..needed));
        let taken = taken.ok_or(Error::CutShort { what, offset: self.offset, needed, left: rest.len() })?;
        self.offset += taken.len();
        Ok(taken)
    }
}

fn checked(histogram: Histogram, offset: usize) -> Result<Histogram, Error> {
    let fault = if histogram.range.end.saturating_sub(histogram.range.start) < 2 {
        "a histogram ends before it starts"
    } else if histogram.bins.is_empty() {
        "a histogram has no bins"
    } else if histogram.rate == 0 {
        "a histogram has a sampling rate of 0"
    } else {
        return Ok(histogram);
    };
    Err(Error::Damaged { offset, fault: fault.into() })
}

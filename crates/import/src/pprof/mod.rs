//! pprof's files: its protocol buffer, and the older forms that gperftools writes.

pub mod gperftools;
mod locations;
mod tasks;

use crate::Source;
use locations::Locations;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use tallyprof_analysis::metrics::clock_of;
use tallyprof_formats::pprof::proto;
use tallyprof_formats::whole_weights::unit_of_tick;
use tallyprof_profile::{MAX_STACK_DEPTH, Metric, Note, Origin, Profile, Run, Sample, Unit, WeightBasis};
use tasks::Tasks;

/// Two bytes of a file can stand for a row.
const MOST_ROWS: usize = 1 << 24;
const MOST_SAMPLE_TYPES: usize = 256;
const LARGEST_SAMPLE: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is cut short or damaged: {0}")]
    Damaged(String),
    #[error("it has more than the limit of {0} {1}")]
    TooMany(usize, &'static str),
    #[error("it has values below zero, as a difference does; give both profiles to `tallyprof diff`")]
    Negative,
    #[error(transparent)]
    Executable(#[from] tallyprof_binary::Error),
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// By the id of a mapping. They stand in for the build IDs that gperftools does not write.
type Inodes = FxHashMap<u64, u64>;

fn damaged(cause: &str) -> Error {
    Error::Damaged(cause.into())
}

/// It has no signature, so each field at the start must be one that a profile has.
pub fn recognises(head: &[u8]) -> bool {
    let mut fields = Fields(head);
    let is_expected = |&(tag, bytes): &(u32, Option<&[u8]>)| match tag {
        1 | 11 => bytes.is_some_and(|bytes| proto::ValueType::decode(bytes).is_ok()),
        2..=6 => bytes.is_some(),
        7..=10 | 12 | 14 | 15 => bytes.is_none(),
        tag => tag == 13,
    };
    let sound = fields.by_ref().take(1000).map_while(Result::ok).take_while(is_expected).count();
    let is_text = head.iter().take(256).all(|&byte| byte >= b'\t');
    !is_text && (sound >= 16 || (sound >= 3 && fields.0.is_empty()))
}

/// `bytes` have been decompressed.
pub fn read(bytes: &[u8], source: Source) -> Result<Profile, Error> {
    let mut rows = 0;
    for field in Fields(bytes) {
        rows += usize::from(field?.0 != proto::SAMPLE_TAG);
        if rows > MOST_ROWS {
            return Err(Error::TooMany(MOST_ROWS, "locations, functions and strings"));
        }
    }
    let samples = Fields(bytes).flatten().filter(|&(tag, _)| tag == proto::SAMPLE_TAG).map(|(_, bytes)| {
        match bytes.ok_or_else(|| damaged("a sample is malformed"))? {
            bytes if bytes.len() > LARGEST_SAMPLE => Err(Error::TooMany(LARGEST_SAMPLE, "bytes in a sample")),
            bytes => Ok(proto::Sample::decode(bytes)?),
        }
    });
    convert(&proto::Profile::decode(bytes)?, samples, &Inodes::default(), source)
}

/// The tag of each field of a message, with its bytes unless it is a number.
struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Option<&'a [u8]>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_at_end = self.0.is_empty();
        let mut field = || {
            let ((tag, kind), number) = (decode_key(&mut self.0)?, decode_varint(&mut self.0)?);
            match kind {
                WireType::Varint => Ok((tag, None)),
                WireType::LengthDelimited if number <= self.0.len() as u64 => {
                    Ok((tag, self.0.split_off(..number as usize)))
                }
                _ => Err(damaged("a field is not whole")),
            }
        };
        (!is_at_end).then(&mut field)
    }
}

fn string(message: &proto::Profile, index: i64) -> Result<Cow<'_, str>, Error> {
    let bytes = usize::try_from(index).ok().and_then(|index| message.strings.get(index));
    bytes.map(|bytes| String::from_utf8_lossy(bytes)).ok_or_else(|| damaged("a string is missing"))
}

/// One column of the samples' values.
struct Column {
    metric: Metric,
    /// So many of its values make one unit.
    ticks: f64,
    has_negative_value: bool,
}

fn columns(message: &proto::Profile) -> Result<Vec<Column>, Error> {
    if message.sample_types.len() > MOST_SAMPLE_TYPES {
        return Err(Error::TooMany(MOST_SAMPLE_TYPES, "sample types"));
    }
    let mut taken = FxHashSet::default();
    let column = |(index, kind): (usize, &proto::ValueType)| {
        let (name, tick) = (string(message, kind.kind)?, string(message, kind.unit)?);
        let (unit, ticks) = match (&*name, &*tick) {
            ("alloc_objects" | "inuse_objects" | "allocations" | "short-lived", "count") => (Unit::Allocations, 1.0),
            ("weight", "count") => (Unit::Weight, 1.0),
            (_, tick) => unit_of_tick(tick),
        };
        let is_new = !name.is_empty() && taken.insert(name.clone());
        let name = if is_new { name.into() } else { format!("{name} #{}", index + 1) };
        let metric = Metric { name, unit, basis: WeightBasis::Sampled, samples: Vec::new() };
        Ok(Column { metric, ticks, has_negative_value: false })
    };
    message.sample_types.iter().enumerate().map(column).collect()
}

fn convert(
    message: &proto::Profile,
    samples: impl Iterator<Item = Result<proto::Sample, Error>>,
    inodes: &Inodes,
    source: Source,
) -> Result<Profile, Error> {
    let mut columns = columns(message)?;
    let last_column = columns.len().checked_sub(1).ok_or_else(|| damaged("it has no sample types"))?;
    let numbers_column = columns.iter().position(|column| column.metric.name == "samples");
    let (mut locations, mut tasks) = (Locations::new(message, inodes, source)?, Tasks::default());
    for sample in samples {
        let sample = sample?;
        if sample.values.len() != columns.len() {
            return Err(damaged("a sample has more or fewer values than there are sample types"));
        }
        let stack = locations.stack(&sample.locations)?;
        let thread = tasks.thread(message, &sample.labels)?;
        let count = numbers_column.map_or(0, |column| sample.values[column].max(0).cast_unsigned());
        for (column, &value) in columns.iter_mut().zip(&sample.values) {
            column.has_negative_value |= value < 0;
            let weight = value as f64 / column.ticks;
            column.metric.samples.extend((value > 0).then_some(Sample {
                stack,
                thread,
                count,
                weight,
                ..Sample::default()
            }));
        }
    }

    let default = string(message, message.default_sample_type)?;
    let shown = columns.iter().position(|column| column.metric.name == default).unwrap_or(last_column);
    columns[..=shown].rotate_right(1);
    let mut profile = locations.finish();
    for Column { metric, has_negative_value, .. } in columns {
        if has_negative_value {
            profile.notes.push(Note::NegativeMetric { name: metric.name });
        } else {
            profile.metrics.push(metric);
        }
    }
    let clock = clock_of(&profile.metric().ok_or(Error::Negative)?.name);
    let program = message.mappings.first().map(|mapping| string(message, mapping.filename)).transpose()?;
    let command = Vec::from_iter(program.filter(|program| !program.is_empty()).map(String::from));
    let seconds = |nanoseconds: i64| (nanoseconds > 0).then_some(nanoseconds as f64 / 1e9);
    let (started, wall_seconds) = (seconds(message.time_nanos).map(|it| it as u64), seconds(message.duration_nanos));
    profile.runs = vec![Run { origin: Origin::Pprof, command, clock, started, wall_seconds, ..Run::default() }];
    tasks.finish(&mut profile);
    profile.notes.push(Note::OnlySamples);
    Ok(profile)
}

fn too_deep() -> Error {
    Error::TooMany(MAX_STACK_DEPTH as usize, "frames in a stack")
}

//! perf.data, as `perf record` writes it to a file or a pipe. It is read as a stream.

mod facts;
mod framing;
mod kernel;
mod names;
mod stacks;
mod tasks;

use crate::Source;
use crate::builds::Builds;
use crate::events::{Event, Key, Tally};
use facts::Facts;
use framing::{Framing, Trouble};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, PerfEventAttr, PerfEventType, RawData, RawEventRecord, ReadFormat, RecordType, SampleFormat,
    SampleRecord, SamplingPolicy, SoftwareCounterType,
};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;
use stacks::Stacks;
use std::cell::RefCell;
use std::io::{self, Read, Seek};
use tallyprof_profile::{Note, Percent, Profile, Run};
use tasks::Tasks;

const MAGIC: &[u8] = b"PERFILE2";
const SWAPPED_MAGIC: &[u8] = b"2ELIFREP";
/// Cut stacks are worth a note from this share on.
const NOTABLE_SHARE: f64 = 0.01;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it was cut short before its first sample; record it again")]
    CutShort,
    #[error("it is damaged before its first sample: {0}")]
    Damaged(String),
    #[error("it comes from a big-endian machine; convert it there with `perf script`")]
    BigEndian,
    #[error("its samples are in other files, as under `perf record --threads`; convert them with `perf script`")]
    InParts,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Executable(#[from] tallyprof_binary::Error),
}

pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || head.starts_with(SWAPPED_MAGIC)
}

/// Whether it has the form that perf writes to a pipe, for [`read_piped`].
pub fn is_piped(head: &[u8]) -> bool {
    head.starts_with(framing::PIPE_HEADER)
}

/// The form that perf writes to a file, whose build IDs come last.
pub fn read(file: impl Read + Seek, source: Source) -> Result<Profile, Error> {
    let facts = RefCell::default();
    convert(Framing::of_file(file, &facts)?, &facts, source)
}

pub fn read_piped(pipe: impl Read, source: Source) -> Result<Profile, Error> {
    let facts = RefCell::default();
    convert(Framing::of_pipe(pipe, &facts)?, &facts, source)
}

fn convert(mut framing: Framing<impl Read>, facts: &RefCell<Facts>, source: Source) -> Result<Profile, Error> {
    let mut reader = Reader::new(Builds::new(source)?);
    let outcome = reader.read_all(&mut framing, facts);
    let facts = facts.borrow();
    let trouble = framing.trouble.or(outcome.err().or(reader.damage.take()).map(Trouble::Damaged));
    let note = match trouble {
        Some(Trouble::Io(cause)) => return Err(Error::Io(cause)),
        Some(trouble) if reader.tally.is_empty() => return Err(trouble.into()),
        Some(Trouble::CutShort) => Some(Note::InputCutShort { path: source.name() }),
        Some(Trouble::Damaged(cause)) => Some(Note::InputDamaged { path: source.name(), cause }),
        None if reader.tally.is_empty() && facts.is_in_parts => return Err(Error::InParts),
        None => None,
    };
    let mut profile = reader.finish(&facts);
    profile.notes.splice(..0, note);
    Ok(profile)
}

struct Reader {
    /// Of each event.
    attributes: Vec<PerfEventAttr>,
    event_of_id: FxHashMap<u64, u32>,
    /// The last value of each counter that samples read.
    counters: FxHashMap<u64, u64>,
    tasks: Tasks,
    stacks: Stacks,
    tally: Tally,
    lost_samples: u64,
    was_throttled: bool,
    damage: Option<String>,
}

impl Reader {
    fn new(builds: Builds) -> Self {
        let (attributes, event_of_id, counters, stacks, tally) = Default::default();
        let tasks = Tasks::new(builds);
        Self {
            attributes,
            event_of_id,
            counters,
            tasks,
            stacks,
            tally,
            lost_samples: 0,
            was_throttled: false,
            damage: None,
        }
    }

    fn read_all(&mut self, stream: impl Read, facts: &RefCell<Facts>) -> Result<(), String> {
        let PerfFileReader { mut perf_file, mut record_iter } =
            PerfFileReader::parse_pipe(stream).map_err(|error| error.to_string())?;
        let event_of_attribute = facts.borrow().event_of_attribute.clone();
        for (description, &event) in perf_file.event_attributes().iter().zip(&event_of_attribute) {
            self.event_of_id.extend(description.ids().iter().map(|&id| (id, event)));
            self.attributes.extend((event as usize == self.attributes.len()).then_some(description.attr));
        }
        while let Some(record) = record_iter.next_record(&mut perf_file).map_err(|error| error.to_string())? {
            if let PerfFileRecord::EventRecord { attr_index, record } = record
                && self.add(event_of_attribute[attr_index], record, &facts.borrow()).is_none()
            {
                self.damage = Some("some of its records are malformed".into());
            }
        }
        Ok(())
    }

    fn add(&mut self, event: u32, record: RawEventRecord, facts: &Facts) -> Option<()> {
        if record.record_type == RecordType::SAMPLE {
            return self.add_sample(event, &record, facts);
        }
        match record.parse().ok()? {
            EventRecord::Mmap(mapping) => self.tasks.add_mapping(&mapping, facts),
            EventRecord::Mmap2(mapping) => self.tasks.add_identified_mapping(&mapping, facts),
            EventRecord::Comm(name) => self.tasks.rename(&name),
            EventRecord::Fork(fork) => self.tasks.fork(&fork, record.misc),
            EventRecord::Lost(lost) => self.lost_samples = self.lost_samples.saturating_add(lost.count),
            EventRecord::Throttle(_) => self.was_throttled = true,
            _ => {}
        }
        Some(())
    }

    fn add_sample(&mut self, event: u32, record: &RawEventRecord, facts: &Facts) -> Option<()> {
        let (sample, counters) = parse_sample(record, facts.read_format(event))?;
        let (pid, tid) = (sample.pid.unwrap_or(-1), sample.tid.unwrap_or(-1));
        let thread = self.tasks.thread(pid, tid);
        let (stack, cut) = self.stacks.add(&sample, pid, &mut self.tasks, facts);
        let key = Key { event, thread, stack, in_kernel: sample.cpu_mode == CpuMode::Kernel, cut };
        if counters.is_empty() {
            let fixed_period = match self.attributes[event as usize].sampling_policy {
                SamplingPolicy::Period(period) => period.get(),
                _ => 1,
            };
            self.tally.add(key, sample.timestamp, sample.period.unwrap_or(fixed_period));
        }
        // Under `-e '{a,b}:S'`, a sample stands for what each event of the group has counted since the one before.
        for (id, value) in counters {
            let Some(&event) = self.event_of_id.get(&id) else { continue };
            let period = value.saturating_sub(self.counters.insert(id, value).unwrap_or(0));
            if period > 0 {
                self.tally.add(Key { event, ..key }, sample.timestamp, period);
            }
        }
        Some(())
    }

    fn finish(self, facts: &Facts) -> Profile {
        let cut_share = self.tally.cut_share();
        let notes = [
            (self.lost_samples > 0).then_some(Note::LostSamples { samples: self.lost_samples }),
            self.was_throttled.then_some(Note::Throttled),
            (cut_share >= NOTABLE_SHARE).then(|| Note::ShortStackCopies { share: Percent::of(cut_share) }),
            self.stacks.lack().filter(|_| !self.tally.is_empty()),
            Some(Note::OnlySamples),
        ];
        let shares = self.tally.shares(self.stacks.nodes.len());
        let (mut profile, stack_ids) = names::name(self.stacks.nodes, &shares, self.tally.samples(), self.tasks);
        let event = |(index, attribute): (usize, &PerfEventAttr)| {
            let is_clock = match attribute.type_ {
                PerfEventType::Software(SoftwareCounterType::Dummy) => return None,
                PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock) => true,
                _ => false,
            };
            Some(Event { name: facts.event_name(index), is_clock })
        };
        let events: Vec<_> = self.attributes.iter().enumerate().map(event).collect();
        let frequency = self.attributes.first().and_then(|attribute| match attribute.sampling_policy {
            SamplingPolicy::Frequency(frequency) => Some(frequency as f64),
            _ => None,
        });
        let run = Run { command: facts.command(), host: facts.host.clone(), frequency, ..Run::default() };
        self.tally.finish(&mut profile, run, &events, |node| stack_ids[node as usize]);
        profile.notes.extend(notes.into_iter().flatten());
        profile
    }
}

/// With the id and value of each counter that it read. The crate would take a group's for a lone one's.
fn parse_sample<'a>(record: &RawEventRecord<'a>, read_format: u64) -> Option<(SampleRecord<'a>, Vec<(u64, u64)>)> {
    use SampleFormat as Field;
    let before_counters = Field::IDENTIFIER | Field::IP | Field::TID | Field::TIME | Field::ADDR | Field::ID;
    let before_counters = before_counters | Field::STREAM_ID | Field::CPU | Field::PERIOD;
    let up_to_stack = Field::CALLCHAIN | Field::RAW | Field::BRANCH_STACK | Field::REGS_USER | Field::STACK_USER;
    let (mut record, mut counters) = (record.clone(), Vec::new());
    let fields = record.parse_info.sample_format;
    if let (true, RawData::Single(bytes)) = (fields.contains(Field::READ), record.data) {
        let (before, mut rest) = bytes.split_at_checked(8 * (fields & before_counters).iter().count())?;
        counters = read_counters(&mut rest, read_format)?;
        record.data = RawData::Split(before, rest);
    }
    record.parse_info.sample_format = fields & (before_counters | up_to_stack);
    let EventRecord::Sample(sample) = record.parse().ok()? else { return None };
    Some((sample, counters))
}

fn read_counters(bytes: &mut &[u8], format: u64) -> Option<Vec<(u64, u64)>> {
    const LOST: u64 = 1 << 4;
    let (has_lost, format) = (format & LOST != 0, ReadFormat::from_bits_truncate(format));
    let mut word = || facts::take(bytes).map(u64::from_le_bytes);
    let first = word()?;
    for _ in (format & (ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING)).iter() {
        word()?;
    }
    let (is_group, mut counters) = (format.contains(ReadFormat::GROUP), Vec::new());
    for _ in 0..if is_group { first } else { 1 } {
        let value = if is_group { word()? } else { first };
        if format.contains(ReadFormat::ID) {
            counters.push((word()?, value));
        }
        if has_lost {
            word()?;
        }
    }
    Some(counters)
}

//! pprof's gzipped protocol buffer, for `go tool pprof` and continuous-profiling servers.

pub mod proto;

use crate::whole_weights::Ticker;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use tallyprof_analysis::measure::Measure;
use tallyprof_profile::{Clock, FileId, Frame, FunctionId, Profile, ThreadId, Unit};

/// Every sample carries `host`, `process`, `pid`, `thread` and `tid` where they are known, and the user's `labels`,
/// which replace those of the same name.
pub fn write(
    profile: &Profile,
    measure: &Measure,
    labels: &[(String, String)],
    comments: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut builder = Builder::new(profile);
    let (mut ticker, tick) = Ticker::finest(profile, measure, i64::MAX as f64 / 2.0);
    let is_samples = profile.shown_measure().is_some_and(|(name, _)| name == "samples");
    let has_sample_counts = measure.whole.samples > 0 && !is_samples;
    builder.describe(measure, ticker.rate, &tick, has_sample_counts);
    builder.message.comments = comments.iter().map(|comment| builder.string(comment)).collect();

    let mut out = GzEncoder::new(out, Compression::fast());
    let mut thread_labels = FxHashMap::default();
    let mut bytes = Vec::new();
    for sample in profile.samples() {
        let frames: Vec<Frame> = profile.frames_of(sample.stack).copied().collect();
        let physical = frames.split_inclusive(|frame| !profile[frame.function].inlined);
        let count = has_sample_counts.then_some(sample.count as i64);
        let message = proto::Sample {
            locations: physical.map(|frames| builder.location(frames)).collect(),
            values: count.into_iter().chain([ticker.ticks(sample.weight)]).collect(),
            labels: thread_labels.entry(sample.thread).or_insert_with(|| builder.labels(sample.thread, labels)).clone(),
        };
        bytes.clear();
        prost::encoding::message::encode(proto::SAMPLE_TAG, &message, &mut bytes);
        out.write_all(&bytes)?;
    }
    out.write_all(&builder.message.encode_to_vec())?;
    out.finish().map(drop)
}

struct Builder<'a> {
    profile: &'a Profile,
    message: proto::Profile,
    strings: FxHashMap<String, i64>,
    /// pprof keeps the file with the function, so one that spans files needs a row for each.
    functions: FxHashMap<(FunctionId, Option<FileId>), u64>,
    locations: FxHashMap<Vec<Frame>, u64>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile) -> Self {
        let (strings, functions, locations) = Default::default();
        let mut builder = Self { profile, message: proto::Profile::default(), strings, functions, locations };
        builder.string("");
        let mut modules: Vec<_> = profile.modules.iter().zip(1..).collect();
        // The first mapping is taken for the program.
        modules.sort_by_key(|(module, _)| module.system || !module.path.as_path().is_absolute());
        for (module, id) in modules {
            let mapping = proto::Mapping {
                id,
                memory_limit: u64::MAX >> 1,
                filename: builder.string(&module.path.text()),
                build_id: builder.string(module.build_id.as_deref().unwrap_or_default()),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
                ..proto::Mapping::default()
            };
            builder.message.mappings.push(mapping);
        }
        builder
    }

    fn describe(&mut self, measure: &Measure, rate: f64, tick: &str, has_sample_counts: bool) {
        let profile = self.profile;
        let kind = match (measure.unit, profile.clock()) {
            (Unit::Seconds, Some(Clock::Wall)) => "wall",
            (Unit::Seconds, None) | (Unit::Bytes | Unit::Allocations | Unit::Events, _) if profile.is_imported() => {
                profile.shown_measure().map_or("", |(name, _)| name)
            }
            (Unit::Seconds, _) => "cpu",
            (unit, _) => unit.name(),
        };
        let weight = proto::ValueType { kind: self.string(kind), unit: self.string(tick) };
        if has_sample_counts {
            let samples = proto::ValueType { kind: self.string("samples"), unit: self.string("count") };
            self.message.sample_types.push(samples);
            self.message.period = (measure.whole.weight * rate / measure.whole.samples as f64).round() as i64;
        }
        self.message.sample_types.push(weight);
        self.message.period_type = Some(weight);
        let started = profile.runs.iter().filter_map(|run| run.started).min().unwrap_or(0);
        self.message.time_nanos = i64::try_from(started.saturating_mul(1_000_000_000)).unwrap_or(0);
        let seconds: f64 = profile.runs.iter().filter_map(|run| run.wall_seconds).sum();
        self.message.duration_nanos = (seconds * 1e9) as i64;
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.message.strings.len() as i64;
        self.message.strings.push(text.into());
        self.strings.insert(text.into(), index);
        index
    }

    fn labels(&mut self, thread: ThreadId, own: &[(String, String)]) -> Vec<proto::Label> {
        let profile = self.profile;
        let (thread, process) = (&profile[thread], &profile[profile[thread].process]);
        let number = |id: Option<u32>| id.map(|id| id.to_string()).unwrap_or_default();
        let (pid, tid) = (number(process.pid), number(thread.tid));
        let host = profile[process.run].host.as_deref().unwrap_or_default();
        let ours = [("host", host), ("process", &process.name), ("pid", &pid), ("thread", &thread.name), ("tid", &tid)];
        let mut labels = std::collections::BTreeMap::from(ours);
        if !thread.labels.is_empty() {
            // The row is named after its labels, among which is the thread's own name if it has one.
            labels.remove("thread");
        }
        labels.extend(thread.labels.iter().chain(own).map(|(key, value)| (key.as_str(), value.as_str())));
        let known = labels.into_iter().filter(|(_, value)| !value.is_empty());
        known
            .map(|(key, value)| proto::Label { key: self.string(key), text: self.string(value), ..Default::default() })
            .collect()
    }

    /// `frames` share one address, and are innermost first.
    fn location(&mut self, frames: &[Frame]) -> u64 {
        if let Some(&id) = self.locations.get(frames) {
            return id;
        }
        let holder = frames[frames.len() - 1];
        let line = |frame: &Frame| frame.source.map_or(0, |source| source.line.into());
        let location = proto::Location {
            id: self.message.locations.len() as u64 + 1,
            mapping: self.profile[holder.function].module.map_or(0, |module| u64::from(module.0) + 1),
            address: holder.address.unwrap_or(0),
            lines: frames
                .iter()
                .map(|frame| proto::Line { function: self.function(frame), line: line(frame) })
                .collect(),
        };
        self.locations.insert(frames.into(), location.id);
        self.message.locations.push(location);
        self.message.locations.len() as u64
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        let profile = self.profile;
        let function = &profile[frame.function];
        let file = frame.source.or(function.source).map(|source| source.file);
        if let Some(&id) = self.functions.get(&(frame.function, file)) {
            return id;
        }
        let row = proto::Function {
            id: self.message.functions.len() as u64 + 1,
            name: self.string(&function.name),
            system_name: self.string(function.symbol.as_deref().unwrap_or_default()),
            filename: self.string(&file.map(|file| profile[file].path.text()).unwrap_or_default()),
            start_line: function.source.map_or(0, |source| source.line.into()),
        };
        self.functions.insert((frame.function, file), row.id);
        self.message.functions.push(row);
        self.message.functions.len() as u64
    }
}

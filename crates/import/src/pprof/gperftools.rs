//! The CPU and heap profiles of gperftools: stacks of addresses, and then the process's `/proc/self/maps`.

use super::{Error, convert, damaged, too_deep};
use crate::{Source, excerpt};
use rustc_hash::FxHashMap;
use tallyprof_formats::pprof::proto;
use tallyprof_profile::{MAX_STACK_DEPTH, Note, Profile};
use tallyprof_sample::maps;

const HEAP_HEADING: &str = "heap profile:";
/// What the profiler itself leaves on a stack.
const SIGNAL_FRAMES: &str =
    "(CpuProfiler|ProfileData)::(prof_handler|Add)|ProfileHandler::SignalHandler|__restore(_rt)?";
const ALLOCATOR_FRAMES: &str = "tc_.*|tcmalloc::.*|MallocHook::.*|NewHook|(\\(anonymous namespace\\)::)?do_(m|c|re)alloc.*|\
                                (__libc_)?(m|c|re|v|pv|aligned_)alloc|(posix_)?memalign|operator new(\\[\\])?";

/// A CPU profile is made of words, the first three of which are 0, 3 and 0.
fn word_bytes(head: &[u8]) -> Option<usize> {
    [8, 4].into_iter().find(|&width| head.len() >= 5 * width && words(head, width).take(3).eq([0, 3, 0]))
}

fn words(bytes: &[u8], width: usize) -> impl Iterator<Item = u64> {
    bytes.chunks_exact(width).map(|word| word.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

pub fn recognises_cpu(head: &[u8]) -> bool {
    word_bytes(head).is_some()
}

pub fn recognises_heap(head: &str) -> bool {
    head.trim_start().starts_with(HEAP_HEADING)
}

pub fn read_cpu(bytes: &[u8], source: Source) -> Result<Profile, Error> {
    let width = word_bytes(bytes).ok_or_else(|| damaged("its header is missing"))?;
    let period = words(bytes, width).nth(3).unwrap_or(0).saturating_mul(1000);
    let mut builder = Builder::new(&[("samples", "count"), ("cpu", "nanoseconds")], SIGNAL_FRAMES);
    let mut rest = &bytes[5 * width..];
    loop {
        let mut take = |count: u64| Some(words(rest.split_off(..(count as usize).checked_mul(width)?)?, width));
        let mut record = || {
            let (samples, depth) = (take(1)?.next()?, take(1)?.next()?);
            Some((samples, Vec::from_iter(take(depth)?)))
        };
        let (samples, mut stack) = record().ok_or_else(|| damaged("the list of mappings at its end is missing"))?;
        if samples == 0 && stack == [0] {
            return builder.finish(rest, source);
        }
        // Some unwinders find the interrupted address a second time.
        if stack.len() > 1 && stack[0] == stack[1] {
            stack.remove(1);
        }
        stack.iter_mut().skip(1).for_each(|address| *address = address.wrapping_sub(1));
        builder.add(&[samples, samples.saturating_mul(period)], &stack)?;
    }
}

/// Each line is `LIVE: BYTES [ALLOCATED: BYTES] @ ADDRESS...`.
pub fn read_heap(text: &str, source: Source) -> Result<Profile, Error> {
    let (stacks, mappings) = text.split_once("MAPPED_LIBRARIES:").unwrap_or((text, ""));
    let lines = (1..).zip(stacks.lines().map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let kind = lines.next().and_then(|(_, heading)| Some(heading.split_once('@')?.1.trim())).unwrap_or_default();
    let bytes_between_samples = match kind.split_once('/').map(|(kind, rate)| (kind, rate.parse::<f64>())) {
        Some(("heap", Ok(rate))) => rate / 2.0,
        Some((_, Ok(rate))) => rate,
        _ => 0.0,
    };
    let kinds =
        [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];
    let mut builder = Builder::new(&kinds, ALLOCATOR_FRAMES);
    for (number, line) in lines {
        let ([live, live_bytes, all, all_bytes], stack) = parse_heap_line(line)
            .ok_or_else(|| Error::Damaged(format!("line {number}, `{}`, is no stack", excerpt(line))))?;
        let values = [[all, all_bytes], [live, live_bytes]].map(|blocks| scaled_up(blocks, bytes_between_samples));
        builder.add(values.as_flattened(), &stack)?;
    }
    let mut profile = builder.finish(mappings.as_bytes(), source)?;
    // Go's runtime writes this form too, with no mappings.
    let is_cut = mappings.trim().is_empty() && !kind.starts_with("heap/");
    profile.notes.extend(is_cut.then(|| Note::InputCutShort { path: source.name() }));
    Ok(profile)
}

fn parse_heap_line(line: &str) -> Option<([u64; 4], Vec<u64>)> {
    let (figures, addresses) = line.split_once('@')?;
    let figures =
        figures.split([':', '[', ']', ' ', '\t']).filter(|word| !word.is_empty()).map(|word| word.parse().ok());
    let call = |word: &str| Some(u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()?.wrapping_sub(1));
    let stack = addresses.split_whitespace().map(call).collect::<Option<_>>()?;
    Some((figures.collect::<Option<Vec<u64>>>()?.try_into().ok()?, stack))
}

/// Where bytes are sampled at random, a block's chance of being seen grows with its size.
fn scaled_up([blocks, bytes]: [u64; 2], bytes_between_samples: f64) -> [u64; 2] {
    if blocks == 0 || bytes == 0 || bytes_between_samples <= 1.0 {
        return [blocks, bytes];
    }
    let chance = 1.0 - (-(bytes as f64 / blocks as f64) / bytes_between_samples).exp();
    [blocks, bytes].map(|seen| (seen as f64 / chance) as u64)
}

/// Makes the message that pprof would.
#[derive(Default)]
struct Builder {
    message: proto::Profile,
    samples: Vec<proto::Sample>,
    location_ids: FxHashMap<u64, u64>,
}

impl Builder {
    fn new(sample_types: &[(&str, &str)], drop_frames: &str) -> Self {
        let mut builder = Self::default();
        builder.string(b"");
        for (kind, unit) in sample_types {
            let sample_type =
                proto::ValueType { kind: builder.string(kind.as_bytes()), unit: builder.string(unit.as_bytes()) };
            builder.message.sample_types.push(sample_type);
        }
        builder.message.drop_frames = builder.string(drop_frames.as_bytes());
        builder
    }

    fn string(&mut self, bytes: &[u8]) -> i64 {
        self.message.strings.push(bytes.into());
        self.message.strings.len() as i64 - 1
    }

    fn add(&mut self, values: &[u64], stack: &[u64]) -> Result<(), Error> {
        if stack.len() > MAX_STACK_DEPTH as usize {
            return Err(too_deep());
        }
        let location = |&address: &u64| {
            *self.location_ids.entry(address).or_insert_with(|| {
                let id = self.message.locations.len() as u64 + 1;
                self.message.locations.push(proto::Location { id, address, ..proto::Location::default() });
                id
            })
        };
        let (locations, values) = (stack.iter().map(location).collect(), values.iter().map(|&it| i64::try_from(it)));
        let values = values.collect::<Result<_, _>>().map_err(|_| damaged("a value is too large"))?;
        self.samples.push(proto::Sample { locations, values, labels: Vec::new() });
        Ok(())
    }

    fn finish(mut self, mappings: &[u8], source: Source) -> Result<Profile, Error> {
        let mut mappings = maps::parse(mappings);
        mappings.retain(|mapping| mapping.executable && !mapping.path.as_os_str().is_empty());
        mappings.sort_by_key(|mapping| mapping.range.start);
        for location in &mut self.message.locations {
            let index = mappings.partition_point(|mapping| mapping.range.end <= location.address);
            let holds_it = mappings.get(index).is_some_and(|mapping| mapping.range.contains(&location.address));
            location.mapping = if holds_it { index as u64 + 1 } else { 0 };
        }
        let mut inodes = FxHashMap::default();
        for (mapping, id) in mappings.iter().zip(1..) {
            let filename = self.string(mapping.path.as_os_str().as_encoded_bytes().trim_ascii_end());
            let (memory_start, memory_limit, file_offset) = (mapping.range.start, mapping.range.end, mapping.offset);
            inodes.insert(id, mapping.inode);
            let row = proto::Mapping { id, memory_start, memory_limit, file_offset, filename, ..Default::default() };
            self.message.mappings.push(row);
        }
        convert(&self.message, self.samples.into_iter().map(Ok), &inodes, source)
    }
}

//! Turns records into matches, and keeps the first and the last of them.

use crate::language::{BoundSpot, Copied, Shape};
use crate::stacks::{CallStack, Stacks};
use crate::summary::Summary;
use crate::x86_64::Capture;
use crate::{Options, Spec};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use tallyprof_naming::Namer;
use tallyprof_profile::{Probe, ProbeMatch, ProbeStack, ProbeValue};
use tallyprof_record::stream::{Sink, Writer};
use tallyprof_sample::ImageId;

/// For one probe in one process.
const MOST_STACKS: usize = 1000;

#[derive(Clone)]
struct Match {
    /// By the processor's clock.
    time: u64,
    tid: i32,
    values: Vec<ProbeValue>,
    stack: Option<CallStack>,
}

/// One probe in one image.
#[derive(Clone)]
pub struct Seen {
    matches: u64,
    summaries: Vec<Summary>,
    first: VecDeque<Match>,
    last: VecDeque<Match>,
    stacks: FxHashMap<CallStack, u64>,
}

/// Threads are read in turn, so a match may be older than some that came before it.
fn insert_in_order(matches: &mut VecDeque<Match>, new: Match) {
    match matches.back() {
        Some(latest) if new.time < latest.time => {
            matches.insert(matches.partition_point(|it| it.time <= new.time), new)
        }
        _ => matches.push_back(new),
    }
}

impl Seen {
    pub fn new(spec: &Spec) -> Self {
        let summaries = spec.prints.iter().map(|(text, _)| Summary::new(text)).collect();
        Self { matches: 0, summaries, first: VecDeque::new(), last: VecDeque::new(), stacks: FxHashMap::default() }
    }

    /// Gives back the match that there is no longer room for.
    fn add(&mut self, mut new: Match, keep: usize) -> Option<Match> {
        self.matches += 1;
        self.summaries.iter_mut().zip(&new.values).for_each(|(summary, value)| summary.add(value));
        if self.first.len() < keep || self.first.back().is_some_and(|latest| new.time < latest.time) {
            insert_in_order(&mut self.first, new);
            new = (self.first.len() > keep).then(|| self.first.pop_back())??;
        }
        insert_in_order(&mut self.last, new);
        (self.last.len() > keep).then(|| self.last.pop_front())?
    }

    /// With only what the records tell.
    pub fn row(&self, stacks: Option<&Stacks>, namer: &mut Namer) -> Probe {
        let mut frames =
            |stack: Option<&CallStack>| stacks.zip(stack).map(|(all, it)| all.name(it, namer)).unwrap_or_default();
        let mut kept =
            |it: &Match| ProbeMatch { tid: it.tid as u32, values: it.values.clone(), stack: frames(it.stack.as_ref()) };
        let (first, last) = (self.first.iter().map(&mut kept).collect(), self.last.iter().map(&mut kept).collect());
        let named: Vec<_> = self.stacks.iter().map(|(stack, &matches)| (frames(Some(stack)), matches)).collect();
        // Calls from one line look the same, whatever their addresses.
        let (profile, mut by_lines) = (&*namer.profile_mut(), BTreeMap::new());
        for (frames, matches) in named {
            let lines: Vec<_> = frames.iter().map(|&frame| (profile[frame].function, profile[frame].source)).collect();
            by_lines.entry(lines).or_insert(ProbeStack { frames, matches: 0 }).matches += matches;
        }
        let mut stacks: Vec<_> = by_lines.into_values().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.matches));
        let expressions = self.summaries.iter().map(Summary::finish).collect();
        Probe { matches: self.matches, expressions, first, last, stacks, ..Probe::default() }
    }
}

/// What a spot's records look like.
struct Layout {
    probe: usize,
    starts: Vec<u32>,
    shapes: Vec<Shape>,
}

pub struct Matches {
    specs: Vec<Spec>,
    keep: usize,
    live: Option<fn(&[String])>,
    layouts: FxHashMap<u64, Layout>,
    seen: FxHashMap<(ImageId, usize), Seen>,
    /// The time of each thread's latest match, and its probe unless it has its stack already.
    latest: FxHashMap<Writer, (u64, Option<usize>)>,
    is_damaged: bool,
}

impl Matches {
    pub fn new(&Options { ref specs, keep, live, .. }: &Options) -> Self {
        let (layouts, seen, latest) = Default::default();
        Self { specs: specs.clone(), keep, live, layouts, seen, latest, is_damaged: false }
    }

    pub fn expect(&mut self, id: u32, probe: usize, spot: &BoundSpot) {
        self.layouts
            .insert(id.into(), Layout { probe, starts: Capture::starts(&spot.captures), shapes: spot.shapes.clone() });
    }

    /// For the thread's latest match.
    pub fn add_stack(&mut self, writer: Writer, stack: CallStack) {
        let Some((time, probe)) = self.latest.get_mut(&writer) else { return };
        let Some(seen) = probe.take().and_then(|probe| self.seen.get_mut(&(writer.image, probe))) else { return };
        let mut kept = seen.first.iter_mut().chain(&mut seen.last);
        if let Some(kept) = kept.rfind(|kept| (kept.time, kept.tid) == (*time, writer.tid)) {
            kept.stack = Some(stack.clone());
        }
        if seen.stacks.len() < MOST_STACKS || seen.stacks.contains_key(&stack) {
            *seen.stacks.entry(stack).or_default() += 1;
        }
    }

    pub fn writer_ended(&mut self, writer: Writer) {
        self.latest.remove(&writer);
    }

    pub fn image_ended(&mut self, image: ImageId) {
        for probe in 0..self.specs.len() {
            self.seen.entry((image, probe)).and_modify(|seen| seen.summaries.iter_mut().for_each(Summary::shrink));
        }
    }

    pub fn clear(&mut self) {
        (self.seen, self.latest, self.is_damaged) = Default::default();
    }

    /// By image and probe, and whether any records were lost.
    pub fn so_far(&self) -> (FxHashMap<(ImageId, usize), Seen>, bool) {
        (self.seen.clone(), self.is_damaged)
    }
}

fn live_line(spec: &Spec, found: &Match) -> String {
    let values = spec.prints.iter().zip(&found.values).map(|((text, _), value)| format!("{text} = {value}"));
    let (place, values) = (&spec.text[spec.location_span.clone()], values.collect::<Vec<_>>().join(", "));
    format!("[{}] {place}{}{values}", found.tid, if values.is_empty() { "" } else { ": " })
}

impl Sink for Matches {
    fn records(&mut self, writer: Writer, mut words: &[u64]) {
        let (latest, mut lines, mut spare) = (self.latest.entry(writer).or_default(), Vec::new(), None::<Match>);
        while let Some(id) = words.first() {
            let record = |layout: &Layout| words.split_at_checked(*layout.starts.last()? as usize);
            let Some((layout, (own, rest))) = self.layouts.get(id).and_then(|layout| Some((layout, record(layout)?)))
            else {
                self.is_damaged = true;
                break;
            };
            words = rest;
            // A thread's own order holds even where the clocks of the processors differ.
            *latest = (own[1].max(latest.0.saturating_add(1)), Some(layout.probe));
            let (copied, spec) = (Copied { words: own, starts: &layout.starts }, &self.specs[layout.probe]);
            let mut values = spare.take().map(|spare| spare.values).unwrap_or_default();
            values.clear();
            values.extend(layout.shapes.iter().map(|shape| copied.value(shape)));
            let found = Match { time: latest.0, tid: writer.tid, values, stack: None };
            lines.extend(self.live.map(|_| live_line(spec, &found)));
            spare =
                self.seen.entry((writer.image, layout.probe)).or_insert_with(|| Seen::new(spec)).add(found, self.keep);
        }
        self.live.into_iter().for_each(|show| show(&lines));
    }

    fn lost(&mut self, _: Writer) {
        self.is_damaged = true;
    }
}

//! `--probe`: counts hits in each thread's slab, and reads what matches wrote to its stream.
//!
//! Internal to tallyprof: this API may change in any release.

mod binding;
pub mod language;
mod seen;
mod stacks;
mod summary;
pub mod x86_64;

pub use crate::language::Spec;

use crate::x86_64::{Area, Counter, Spot, ValueProbes};
use binding::Bindings;
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use seen::{Matches, Seen};
use stacks::Stacks;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_naming::Namer;
use tallyprof_profile::{Note, Probe, ProbePlace, ProcessId};
use tallyprof_record::Registers;
use tallyprof_record::extension::{Extension, Program, Stopped};
use tallyprof_record::stream::{Drain, Writer};
use tallyprof_rewrite::Probes;
use tallyprof_rewrite::x86_64::{Request, RequestFrame};
use tallyprof_sample::ImageId;

pub const MOST_PROBES: usize = Area::MOST_PROBES;
const COUNTERS: [Counter; 3] = [Counter::Hits, Counter::Undecided, Counter::Matches];

pub struct Options {
    /// At most [`MOST_PROBES`].
    pub specs: Vec<Spec>,
    /// How many of the first matches to keep, and as many of the last.
    pub keep: usize,
    pub stacks: bool,
    /// Is given lines for matches as they happen, on any thread.
    pub live: Option<fn(&[String])>,
    /// Hears what the user should know before the recording ends.
    pub notice: fn(&str),
}

#[derive(Default)]
struct Image {
    slabs: FxHashMap<i32, Arc<MmapRaw>>,
    /// For each probe, the [`COUNTERS`] of the threads that have ended.
    counted: Vec<[u64; 3]>,
    /// The spots of the modules that it has loaded, each with why it is not in place if it is not.
    spots: BTreeMap<u32, Option<&'static str>>,
    /// It, or the parent before the fork, got its own code back.
    stepped_back: bool,
}

pub struct Prober {
    options: Options,
    bindings: Bindings,
    area: Area,
    request: Option<Request>,
    drain: Option<Drain<Matches>>,
    stacks: Option<Stacks>,
    images: BTreeMap<ImageId, Image>,
}

fn word(slab: &MmapRaw, offset: u32) -> &AtomicU64 {
    assert!(offset as usize + 8 <= slab.len() && offset.is_multiple_of(8));
    // SAFETY: it is aligned and inside the mapping, which outlives the borrow, and we only use it atomically.
    unsafe { AtomicU64::from_ptr(slab.as_mut_ptr().add(offset as usize).cast()) }
}

impl Image {
    fn count(&self, area: Area, probe: usize) -> [u64; 3] {
        // The program may have overwritten them, and the profile must still add up.
        const CREDIBLE: u64 = 1 << 50;
        std::array::from_fn(|index| {
            let running =
                self.slabs.values().map(|slab| word(slab, area.counter(probe, COUNTERS[index])).load(Relaxed));
            running.fold(self.counted[probe][index], u64::saturating_add).min(CREDIBLE)
        })
    }

    /// Takes the counts out of a slab.
    fn collect(&mut self, area: Area, slab: &MmapRaw) {
        for (probe, counts) in self.counted.iter_mut().enumerate() {
            for (count, counter) in counts.iter_mut().zip(COUNTERS) {
                *count = count.saturating_add(word(slab, area.counter(probe, counter)).swap(0, Relaxed));
            }
        }
    }
}

impl Prober {
    pub fn new(options: Options) -> Self {
        let bindings = Bindings::new(&options.specs);
        Self { options, bindings, area: Area(0), request: None, drain: None, stacks: None, images: BTreeMap::new() }
    }

    fn row(&self, namer: &mut Namer, image: &Image, probe: usize, seen: Option<&Seen>) -> Probe {
        let spec = &self.options.specs[probe];
        let mut row = seen.unwrap_or(&Seen::new(spec)).row(self.stacks.as_ref(), namer);
        let [hits, undecided, unwritten] = image.count(self.area, probe);
        (row.spec, row.matches, row.undecided) = (spec.text.clone(), row.matches + unwritten, undecided);
        // A reset may have come between a hit and its match.
        row.hits = hits.max(row.matches + undecided);
        let (mut places, mut notes) = (BTreeSet::new(), BTreeSet::new());
        for (&id, obstacle) in &image.spots {
            let Some((binary, address)) = self.bindings.spot(id, probe) else { continue };
            let function = namer.function(binary, FileAddress(address));
            match obstacle {
                None => {
                    _ = places.insert(ProbePlace { function, source: namer.source_line(binary, FileAddress(address)) })
                }
                Some(why) => {
                    _ = notes.insert(format!("It misses {}, because {why}.", namer.profile_mut()[function].name))
                }
            }
        }
        if image.stepped_back && !places.is_empty() {
            notes.insert("It misses what ran after the program got its own code back.".into());
        }
        (row.places, row.notes) = (places.into_iter().collect(), notes.into_iter().collect());
        row
    }
}

impl Extension for Prober {
    fn needs_tracing(&self) -> Option<&'static str> {
        Some("--probe")
    }

    fn prepare(&mut self, program: Program) -> Result<(), String> {
        self.stacks = self.options.stacks.then(|| Stacks::new(program.catalog));
        self.bindings.check(program, self.options.notice)
    }

    fn reserve(&mut self, offset: u32, request: Request) -> u32 {
        (self.area, self.request) = (Area(offset), Some(request));
        self.drain = Some(Drain::new(self.area.stream(), Matches::new(&self.options)));
        self.area.size()
    }

    fn probes(&mut self, binary: &Arc<Binary>, selected: bool) -> Result<Option<Arc<dyn Probes>>, String> {
        let Options { stacks, live, notice, ref specs, .. } = self.options;
        let mut spots = Vec::new();
        for (id, probe, bound) in self.bindings.place(binary, selected, notice) {
            let writes = stacks || live.is_some() || !specs[probe].prints.is_empty();
            self.drain.iter_mut().for_each(|drain| drain.sink(|matches| matches.expect(id, probe, &bound)));
            let crate::language::BoundSpot { function, address, when, condition, captures, .. } = bound;
            let captures = writes.then_some(captures);
            spots.push(Spot {
                id,
                probe,
                function,
                address,
                when,
                condition,
                captures,
                request: self.request.filter(|_| stacks),
            });
        }
        Ok((!spots.is_empty()).then(|| Arc::new(ValueProbes::new(self.area, spots)) as _))
    }

    fn image_started(&mut self, image: ImageId, _: i32, forked_from: Option<ImageId>, _: bool) {
        let spots = forked_from.and_then(|parent| self.images.get(&parent)).map(|parent| parent.spots.clone());
        let stepped_back = forked_from.and_then(|parent| self.images.get(&parent)).is_some_and(|it| it.stepped_back);
        let counted = vec![[0; 3]; self.options.specs.len()];
        self.images
            .insert(image, Image { counted, spots: spots.unwrap_or_default(), stepped_back, ..Image::default() });
    }

    fn modules_changed(&mut self, stopped: Stopped) {
        self.stacks.iter_mut().for_each(|stacks| stacks.forget_mappings(stopped.image));
        let Some(image) = self.images.get_mut(&stopped.image) else { return };
        for module in &stopped.space.modules {
            for (id, address) in self.bindings.spots_in(&module.binary) {
                let obstacle = match &module.mapped {
                    Some(mapped) if mapped.shadow.function_at(address).is_some() => None,
                    Some(mapped) => mapped.shadow.coverage().why_uncounted(address).or(Some("its bounds are unknown")),
                    None => Some("its module could not be rewritten"),
                };
                image.spots.insert(id, obstacle);
            }
        }
    }

    fn thread_started(&mut self, stopped: Stopped, slab: &Arc<MmapRaw>) {
        self.area.thread_facts().into_iter().for_each(|fact| word(slab, fact).store(0, Relaxed));
        self.images.entry(stopped.image).and_modify(|image| _ = image.slabs.insert(stopped.tid, slab.clone()));
        self.drain.iter_mut().for_each(|drain| drain.thread_started(stopped, slab));
    }

    fn thread_ended(&mut self, stopped: Stopped, _: Option<&Registers>) {
        self.drain.iter_mut().for_each(|drain| drain.thread_ended(stopped, Matches::writer_ended));
        if let Some(image) = self.images.get_mut(&stopped.image)
            && let Some(slab) = image.slabs.remove(&stopped.tid)
        {
            image.collect(self.area, &slab);
        }
    }

    fn serve(&mut self, stopped: Stopped, frame: &RequestFrame, registers: &Registers) {
        let Some(drain) = &mut self.drain else { return };
        if !drain.serve(stopped, frame)
            && Some(frame.request) == self.request
            && let (Some(stacks), Some(address)) = (&mut self.stacks, self.bindings.address_of(frame.argument as u32))
            && let Some(stack) = stacks.unwind(stopped, address, frame, registers)
        {
            drain.flushed(|matches| matches.add_stack(Writer { image: stopped.image, tid: stopped.tid }, stack));
        }
    }

    fn stepped_back(&mut self, image: ImageId) {
        if let Some(image) = self.images.get_mut(&image) {
            image.stepped_back = true;
        }
    }

    fn image_ended(&mut self, image: ImageId) {
        self.stacks.iter_mut().for_each(|stacks| stacks.forget_mappings(image));
        self.drain.iter_mut().for_each(|drain| drain.sink(|matches| matches.image_ended(image)));
    }

    fn reset(&mut self) {
        self.drain.iter_mut().for_each(|drain| drain.flushed(Matches::clear));
        for image in self.images.values_mut() {
            image.slabs.clone().values().for_each(|slab| image.collect(self.area, slab));
            image.counted.fill([0; 3]);
        }
    }

    fn fill(&mut self, namer: &mut Namer, process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let Some((seen, damaged)) = self.drain.as_mut().map(|drain| drain.flushed(|matches| matches.so_far())) else {
            return;
        };
        for (probe, spec) in self.options.specs.iter().enumerate() {
            let mut rows: Vec<Probe> = Vec::new();
            for (&id, image) in &self.images {
                let Some(process) = process_of(id) else { continue };
                let row = Probe { process, ..self.row(namer, image, probe, seen.get(&(id, probe))) };
                // Most processes of a script have nothing to add.
                let is_news = |known: &Probe| row.places != known.places || row.notes != known.notes;
                if row.hits > 0 || rows.last().is_none_or(is_news) {
                    rows.push(row);
                }
            }
            let is_bound = rows.iter().any(Probe::is_bound);
            if let Some(first) = rows.first_mut() {
                first.notes.extend(self.bindings.notes(probe, is_bound));
                first.notes.extend(damaged.then(|| "Matches are missing: the program overwrote some.".to_owned()));
            }
            if !is_bound {
                namer.profile_mut().notes.push(Note::ProbeUnbound { probe: spec.text.clone() });
            }
            namer.profile_mut().probes.extend(rows);
        }
    }
}

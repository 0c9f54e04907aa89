//! Collects the counters of programs that use the library `tallyprof-counters`. It writes nothing to them.
//!
//! Internal to tallyprof: this API may change in any release.

mod layout;

use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use tallyprof_binary::{Binary, Catalog};
use tallyprof_naming::Namer;
use tallyprof_profile::{NamedCounter, Note, ProcessId, RawPath};
use tallyprof_record::extension::{Extension, Program, Stopped};
use tallyprof_record::memory::mappings;
use tallyprof_record::space::Loaded;
use tallyprof_sample::ImageId;

#[derive(Default)]
pub struct NamedCounters {
    catalog: Arc<Catalog>,
    /// By the address of each binary, which the catalog keeps alive.
    sections: FxHashMap<*const Binary, Option<Range<u64>>>,
    /// Without those that share their parent's memory, and so its counters.
    images: FxHashMap<ImageId, Image>,
    /// Of processes that have ended and libraries that were unloaded.
    finished: Vec<NamedCounter>,
    notes: Vec<Note>,
    /// The program has counters, and has not been seen under the tracer.
    awaits_tracing: bool,
    /// The recording has been running, without a reset, for as long as the program.
    covers_whole_run: bool,
}

#[derive(Default)]
struct Image {
    holders: Vec<Holder>,
    /// Whether the end of the process, or its `exec`, comes with a chance to read.
    was_read_in_time: bool,
}

/// A module that links the library.
struct Holder {
    name: String,
    /// In the process.
    section: Range<u64>,
    last_reading: Vec<NamedCounter>,
}

impl NamedCounters {
    fn holder_in(&mut self, Loaded { binary, bias, .. }: &Loaded) -> Option<Holder> {
        let known = self.sections.entry(Arc::as_ptr(binary));
        let section = known.or_insert_with(|| binary.section_addresses(layout::SECTION)).as_ref()?;
        Some(Holder {
            name: RawPath::from(binary.path()).base_name().into_owned(),
            section: bias.mapped(section),
            last_reading: Vec::new(),
        })
    }

    /// `others` are modules that the tracer does not know of.
    fn read(&mut self, Stopped { image, space, .. }: Stopped, others: &[Loaded]) {
        let mut holders: Vec<_> = space.modules.iter().chain(others).filter_map(|each| self.holder_in(each)).collect();
        let Some(image) = self.images.get_mut(&image) else { return };
        for Holder { name, section, last_reading } in &mut holders {
            match layout::read(section.clone(), |address, bytes| space.memory.read(address, bytes).is_ok()) {
                Ok(counters) => *last_reading = counters,
                Err(cause) => {
                    let note = Note::NamedCountersUnreadable { module: name.clone(), fault: cause.to_string() };
                    add_once(&mut self.notes, note);
                }
            }
        }
        let mut unloaded = std::mem::replace(&mut image.holders, holders);
        unloaded.retain(|old| image.holders.iter().all(|new| (&new.name, &new.section) != (&old.name, &old.section)));
        self.finish(unloaded);
    }

    fn finish(&mut self, holders: Vec<Holder>) {
        if !holders.is_empty() {
            self.finished.extend(holders.into_iter().flat_map(|holder| holder.last_reading));
            NamedCounter::combine(&mut self.finished);
        }
    }
}

impl Extension for NamedCounters {
    fn prepare(&mut self, program: Program) -> Result<(), String> {
        self.catalog = program.catalog.clone();
        self.awaits_tracing = program.executable.is_some_and(|binary| binary.has_section(layout::SECTION));
        self.covers_whole_run = program.loaded_libraries.is_none();
        Ok(())
    }

    fn image_started(&mut self, image: ImageId, _pid: i32, _forked_from: Option<ImageId>, shares_memory: bool) {
        self.awaits_tracing = false;
        if !shares_memory {
            self.images.insert(image, Image::default());
        }
    }

    /// The dynamic linker also reports just before it unloads a library, which is the last chance to read that one.
    fn modules_changed(&mut self, stopped: Stopped) {
        self.read(stopped, &[]);
    }

    fn read_memory(&mut self, stopped: Stopped, ended: bool) {
        let Some(image) = self.images.get_mut(&stopped.image) else { return };
        // Where nothing is counted, the tracer hears neither of libraries nor of a coming `exec`. It hears of that only
        // from counted code, which a shared C library usually is not.
        let is_counted = stopped.space.link.is_some();
        image.was_read_in_time = ended || is_counted;
        let mapped = if is_counted { Vec::new() } else { mappings(stopped.tid).unwrap_or_default() };
        self.read(stopped, &stopped.space.find_new(stopped.tid, &mapped, &self.catalog));
    }

    fn image_ended(&mut self, image: ImageId) {
        let Some(Image { holders, was_read_in_time }) = self.images.remove(&image) else { return };
        for Holder { name, .. } in holders.iter().filter(|_| !was_read_in_time) {
            add_once(&mut self.notes, Note::NamedCountersReadLate { module: name.clone() });
        }
        self.finish(holders);
    }

    fn reset(&mut self) {
        self.finished.clear();
        self.covers_whole_run = false;
    }

    fn fill(&mut self, namer: &mut Namer, _process_of: &dyn Fn(ImageId) -> Option<ProcessId>) {
        let profile = namer.profile_mut();
        let running = self.images.values().flat_map(|image| &image.holders).flat_map(|holder| &holder.last_reading);
        profile.named_counters = self.finished.iter().chain(running).cloned().collect();
        NamedCounter::combine(&mut profile.named_counters);
        profile.notes.extend(self.notes.iter().cloned());
        if self.awaits_tracing {
            profile.notes.push(Note::NamedCountersUntraced);
        }
        if !self.covers_whole_run && !profile.named_counters.is_empty() {
            profile.notes.push(Note::NamedCountersNotReset);
        }
    }
}

fn add_once(notes: &mut Vec<Note>, note: Note) {
    if !notes.contains(&note) {
        notes.push(note);
    }
}

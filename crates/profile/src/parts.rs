//! The parts of a profile: the tables that ids index, and the sections. Each is checked, saved and lost by itself.

use crate::file::Frames;
use crate::validate::{is_weight, require};
use crate::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_NESTING: usize = 32;
const DANGLING: &str = "a row refers to one that does not exist";

/// A part of a profile, whatever its type.
pub(crate) trait Part: Sync {
    fn name(&self) -> &'static str;
    fn encode(&self, profile: &Profile, out: &mut Frames) -> Result<(), rmp_serde::encode::Error>;
    /// The parts before it have been read.
    fn decode(&self, profile: &mut Profile, bytes: &[u8]) -> Result<(), String>;
    /// The parts before it are valid.
    fn check(&self, profile: &Profile) -> Result<(), Invalid>;
    fn lose(&self, profile: &mut Profile);
    fn thin(&self, profile: &mut Profile) -> Option<Note>;

    /// Whether hardly anything else can be read without it.
    fn is_essential(&self) -> bool {
        false
    }
}

/// A [`Section`] of a profile, whatever its type.
pub(crate) trait AnySection: Part {
    fn merge(&self, sum: &mut Profile, other: &mut Profile, map: &IdMap);
    fn finish_merging(&self, sum: &mut Profile);
    fn select(&self, profile: &mut Profile, tasks: &Tasks) -> Option<Note>;
    fn cut_to(&self, profile: &mut Profile, span: Interval);
}

/// The way to a field of [`Profile`].
struct Field<T> {
    get: fn(&Profile) -> &T,
    get_mut: fn(&mut Profile) -> &mut T,
}

macro_rules! field {
    ($field:ident) => {
        Field { get: |profile| &profile.$field, get_mut: |profile| &mut profile.$field }
    };
}

macro_rules! parts {
    (essential_tables: $($essential:ident),+; tables: $($table:ident),+; sections: $($section:ident),+) => {
        static TABLES: &[&dyn Part] = &[
            $(&Table { name: stringify!($essential), is_essential: true, field: field!($essential) },)+
            $(&Table { name: stringify!($table), is_essential: false, field: field!($table) },)+
        ];
        pub(crate) static SECTIONS: &[&dyn AnySection] = &[$(&field!($section)),+];

        /// Does not compile while a field of [`Profile`] is in no list.
        const _: fn(&Profile) = |Profile { $($essential: _,)+ $($table: _,)+ $($section: _),+ }| {};
    };
}

// Each refers only to tables before it.
parts! {
    essential_tables: runs, processes, modules, files, functions;
    tables: threads, copies, frames, stacks;
    sections: notes, metrics, named_counters, times, other_events, locality, heaps, waits, probes, counts, gaps, coverage
}

/// In the order in which they can be read and checked.
pub(crate) fn parts() -> impl Iterator<Item = &'static dyn Part> {
    let sections = SECTIONS.iter().map(|&section| section as &dyn Part);
    TABLES.iter().copied().chain([&Embedded as &dyn Part]).chain(sections)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_NESTING);
    T::deserialize(&mut decoder).map_err(|error| error.to_string().chars().take(120).collect())
}

impl<S: Section> Part for Field<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn encode(&self, profile: &Profile, out: &mut Frames) -> Result<(), rmp_serde::encode::Error> {
        rmp_serde::encode::write(out, (self.get)(profile))
    }

    fn decode(&self, profile: &mut Profile, bytes: &[u8]) -> Result<(), String> {
        decode(bytes).map(|section| *(self.get_mut)(profile) = section)
    }

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        let section = (self.get)(profile);
        require(section.resolves_in(profile), DANGLING)?;
        section.check(profile)
    }

    fn lose(&self, profile: &mut Profile) {
        *(self.get_mut)(profile) = S::default();
        S::make_up_for_loss(profile);
    }

    fn thin(&self, profile: &mut Profile) -> Option<Note> {
        S::thin(profile)
    }
}

impl<S: Section> AnySection for Field<S> {
    fn merge(&self, sum: &mut Profile, other: &mut Profile, map: &IdMap) {
        (self.get_mut)(sum).merge(map.apply(std::mem::take((self.get_mut)(other))));
    }

    fn finish_merging(&self, sum: &mut Profile) {
        S::finish_merging(sum);
    }

    fn select(&self, profile: &mut Profile, tasks: &Tasks) -> Option<Note> {
        (self.get_mut)(profile).select(tasks)
    }

    fn cut_to(&self, profile: &mut Profile, span: Interval) {
        if S::cut_to(profile, span) == Cut::Unknown {
            *(self.get_mut)(profile) = S::default();
        }
    }
}

/// A row of a table that ids index.
pub(crate) trait TableRow: References + Serialize + DeserializeOwned {
    /// What holds for the table beyond its ids resolving.
    fn check_all(_: &Profile) -> Result<(), Invalid> {
        Ok(())
    }

    /// As [`Section::thin`].
    fn thin_all(_: &mut Profile) -> Option<Note> {
        None
    }
}

impl TableRow for Run {
    fn check_all(profile: &Profile) -> Result<(), Invalid> {
        let mut numbers = profile.runs.iter().flat_map(|run| [run.wall_seconds, run.frequency]).flatten();
        require(numbers.all(is_weight), "a run's length or frequency is out of range")
    }
}

impl TableRow for Stack {
    fn check_all(profile: &Profile) -> Result<(), Invalid> {
        profile.check_stacks()
    }

    fn thin_all(profile: &mut Profile) -> Option<Note> {
        profile.halve_stacks()
    }
}

impl TableRow for InlinedCopy {
    fn check_all(profile: &Profile) -> Result<(), Invalid> {
        profile.check_copies()
    }
}

impl TableRow for Process {}
impl TableRow for Thread {}
impl TableRow for Module {}
impl TableRow for SourceFile {}
impl TableRow for Function {}
impl TableRow for Frame {}

struct Table<T> {
    name: &'static str,
    is_essential: bool,
    field: Field<Vec<T>>,
}

impl<T: TableRow> Part for Table<T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn encode(&self, profile: &Profile, out: &mut Frames) -> Result<(), rmp_serde::encode::Error> {
        rmp_serde::encode::write(out, (self.field.get)(profile))
    }

    fn decode(&self, profile: &mut Profile, bytes: &[u8]) -> Result<(), String> {
        decode(bytes).map(|rows| *(self.field.get_mut)(profile) = rows)
    }

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        require((self.field.get)(profile).resolves_in(profile), DANGLING)?;
        T::check_all(profile)
    }

    fn lose(&self, profile: &mut Profile) {
        (self.field.get_mut)(profile).clear();
    }

    fn thin(&self, profile: &mut Profile) -> Option<Note> {
        T::thin_all(profile)
    }

    fn is_essential(&self) -> bool {
        self.is_essential
    }
}

/// What `--embed-sources` adds to the rows of files and functions. It is saved apart, being large and not essential.
struct Embedded;

impl Part for Embedded {
    fn name(&self) -> &'static str {
        "embedded"
    }

    fn encode(&self, profile: &Profile, out: &mut Frames) -> Result<(), rmp_serde::encode::Error> {
        let texts = profile.files.iter().enumerate().filter_map(|(index, file)| Some((index, file.text.as_ref()?)));
        let code = profile.functions.iter().map(|function| &function.code).enumerate();
        rmp_serde::encode::write(
            out,
            &(Vec::from_iter(texts), Vec::from_iter(code.filter(|(_, code)| !code.is_empty()))),
        )
    }

    fn decode(&self, profile: &mut Profile, bytes: &[u8]) -> Result<(), String> {
        type ByRow<T> = Vec<(usize, T)>;
        let (texts, code): (ByRow<String>, ByRow<Vec<CodeBytes>>) = decode(bytes)?;
        for (index, text) in texts {
            profile.files.get_mut(index).ok_or(DANGLING)?.text = Some(text);
        }
        for (index, code) in code {
            profile.functions.get_mut(index).ok_or(DANGLING)?.code = code;
        }
        Ok(())
    }

    fn check(&self, profile: &Profile) -> Result<(), Invalid> {
        require(profile.functions.iter().all(|function| function.code.resolves_in(profile)), DANGLING)
    }

    fn lose(&self, profile: &mut Profile) {
        profile.files.iter_mut().for_each(|file| file.text = None);
        profile.functions.iter_mut().for_each(|function| function.code.clear());
    }

    fn thin(&self, _: &mut Profile) -> Option<Note> {
        None
    }
}

impl Profile {
    /// Narrows every section to some tasks. The tables keep all their rows, so that no id changes.
    pub fn select(&mut self, tasks: &Tasks) {
        let splits_counts = self.counts.processes().iter().any(|&process| tasks.has_part_of(process));
        for section in SECTIONS {
            let note = section.select(self, tasks);
            self.notes.extend(note);
        }
        if splits_counts {
            self.forget_counting();
        }
    }

    /// Narrows every section to a span of the run. What does not say when it happened becomes unknown.
    pub fn cut_to(&mut self, span: Interval) {
        SECTIONS.iter().for_each(|section| section.cut_to(self, span));
        self.forget_counting();
    }
}

//! GCC's AutoFDO profile. Each GCC reads one version of it, so this writes that of the compiler of the recorded build.

use crate::by_line::{Build, Dialect, Discriminator, Instance, Location, Name, Reader};
use crate::{Compiler, Executed, Scale};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use tallyprof_binary::FileAddress;

const MAGIC: u32 = 0x6763_6461;
const TAG_SUMMARY: u32 = 0xa800_0000;
const TAG_NAMES: u32 = 0xaa00_0000;
const TAG_FUNCTIONS: u32 = 0xac00_0000;
const TAG_MODULES: u32 = 0xae00_0000;
const INDIRECT_CALL_HISTOGRAM: u32 = 7;
const NO_FILE: u32 = u32::MAX;
/// In millionths of all counts: the summary says how hot a line must be to lie within each.
const CUTOFFS: [u32; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000, 950_000, 990_000, 999_000,
    999_900, 999_990, 999_999,
];
/// GCC adds up a function's counts, and keeps a count in 60 bits.
const LARGEST_SUM: u64 = 1 << 56;

const DIALECT: Dialect = Dialect {
    discriminator: |compiler, stated| match compiler {
        // Eight bits, then seven for the factor by which the code was duplicated.
        Compiler::Gcc(16..) => Discriminator { base: stated & 0xff, passes: (stated >> 8 & 0x7f).max(1) },
        Compiler::Gcc(13..) => Discriminator::plain(stated & 0xffff),
        // These write discriminators, but look up only lines.
        _ => Discriminator::plain(0),
    },
    // GCC drops the suffix of a clone, and would keep only the last of the functions that then share a name.
    name: |name| name.split('.').next().unwrap_or(name),
    lists_direct_calls: false,
};

pub struct AutoProfile {
    functions: BTreeMap<Name, Instance>,
    version: u32,
    pub build: Build,
    pub scale: Scale,
}

impl AutoProfile {
    pub fn new(modules: &[Executed]) -> Self {
        let (mut functions, mut build) = (BTreeMap::<Name, Instance>::new(), Build::default());
        for executed in modules {
            let mut reader = Reader::new(executed, &DIALECT, &mut build);
            for (&entry, function) in &executed.functions {
                let mut read = BTreeMap::new();
                reader.read(entry, function, &mut read);
                let Some((name, mut clone)) = read.pop_first() else { continue };
                rejoin_parts(&name, &mut clone);
                let symbol = executed.binary.symbols().at(FileAddress(entry)).and_then(|found| found.symbol());
                if symbol.is_some_and(|symbol| symbol.contains(".part.")) {
                    clone.entries = 0;
                }
                functions.entry(name).or_default().add(clone);
            }
        }
        let version = match build.compiler() {
            Some(Compiler::Gcc(..12)) => 1,
            Some(Compiler::Gcc(16..)) => 3,
            _ => 2,
        };
        if version < 3 {
            add_inlined_copies(&mut functions);
        }
        let instances = functions.values().flat_map(Instance::instances);
        let sum = instances.flat_map(|it| it.lines.values().map(|line| line.count).chain([it.entries])).sum();
        Self { scale: Scale::to_fit(sum, LARGEST_SUM), functions, version, build }
    }

    pub fn functions(&self) -> usize {
        self.functions.len()
    }

    /// Before version 14, GCC may divide by zero where it vectorises a loop of which a profile says that a block never
    /// ran, and `-fauto-profile` makes it vectorise as `-O3` does. This flag keeps it to what `-O2` does.
    pub fn flag_against_crash(&self) -> Option<&'static str> {
        match self.build.compiler()? {
            Compiler::Gcc(..12) => Some("-fno-tree-loop-vectorize"),
            Compiler::Gcc(..14) => Some("-fvect-cost-model=very-cheap"),
            _ => None,
        }
    }

    /// Whether that flag would take from the build what it had.
    pub fn is_vectorised(&self) -> bool {
        self.build.asks_for_vectors
    }

    /// The compilers that read it.
    pub fn readers(&self) -> &'static str {
        match self.version {
            1 => "GCC 11 and older",
            2 => "GCC 12 to 15",
            _ => "GCC 16",
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        // GCC never looks up the first name.
        let mut names = BTreeSet::from([""]);
        names.extend(self.functions.keys().map(|name| &**name));
        for instance in self.functions.values().flat_map(Instance::instances) {
            let called = instance.lines.values().flat_map(|line| line.callees.keys());
            names.extend(called.chain(instance.inlined.keys().map(|(_, name)| name)).map(|name| &**name));
        }
        let mut file = Encoder { bytes: Vec::new(), names: names.into_iter().collect(), profile: self };
        [MAGIC, self.version, 0].into_iter().for_each(|word| file.word(word));
        if self.version >= 3 {
            file.summary();
        }
        file.section(TAG_NAMES, Encoder::names);
        file.section(TAG_FUNCTIONS, Encoder::functions);
        file.section(TAG_MODULES, |file| file.word(0));
        out.write_all(&file.bytes)
    }
}

/// GCC may split a function and inline the part back, which looks like a call of itself from its own first line. It
/// reads a profile before it splits anything.
fn rejoin_parts(name: &Name, instance: &mut Instance) {
    instance.inlined.iter_mut().for_each(|((_, name), copy)| rejoin_parts(name, copy));
    if let Some(part) = instance.inlined.remove(&(Location { offset: 0, discriminator: 0 }, name.clone())) {
        instance.add(part);
    }
}

/// GCC reads a profile when it has inlined only a few calls. The rest use the counts of the function itself, which
/// therefore get those of all its copies. From version 16 on, GCC does this for itself.
fn add_inlined_copies(functions: &mut BTreeMap<Name, Instance>) {
    let calls = functions.values().flat_map(Instance::instances).flat_map(|instance| &instance.inlined);
    let mut copies = BTreeMap::<Name, Instance>::new();
    for ((_, name), copy) in calls {
        copies.entry(name.clone()).or_default().add(Instance { entries: first_count(copy), ..copy.clone() });
    }
    copies.into_iter().for_each(|(name, copy)| functions.entry(name).or_default().add(copy));
}

/// Stands in for the entries of an inlined copy, which no instruction counts.
fn first_count(copy: &Instance) -> u128 {
    let own = copy.lines.iter().next().map(|(location, line)| (*location, line.count));
    let inlined = copy.inlined.iter().next().map(|((location, _), inner)| (*location, first_count(inner)));
    own.into_iter().chain(inlined).min_by_key(|&(location, _)| location).map_or(0, |(_, count)| count)
}

struct Encoder<'a> {
    bytes: Vec<u8>,
    /// Sorted.
    names: Vec<&'a str>,
    profile: &'a AutoProfile,
}

impl Encoder<'_> {
    fn word(&mut self, word: u32) {
        self.bytes.extend(word.to_le_bytes());
    }

    fn number(&mut self, number: u64) {
        self.bytes.extend(number.to_le_bytes());
    }

    fn count(&mut self, count: u128) {
        self.number(self.profile.scale.apply(count));
    }

    fn location(&mut self, location: Location) {
        self.word(u32::from(location.offset) << 16 | location.discriminator);
    }

    fn index_of(&self, name: &str) -> u32 {
        self.names.partition_point(|&known| known < name) as u32
    }

    /// Version 1 measures in words, and the others in bytes.
    fn unit(&self) -> usize {
        if self.profile.version == 1 { 4 } else { 1 }
    }

    fn section(&mut self, tag: u32, content: impl FnOnce(&mut Self)) {
        self.word(tag);
        self.word(0);
        let start = self.bytes.len();
        content(self);
        let length = ((self.bytes.len() - start) / self.unit()) as u32;
        self.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    fn summary(&mut self) {
        let AutoProfile { functions, scale, .. } = self.profile;
        let lines = functions.values().flat_map(Instance::instances).flat_map(|instance| instance.lines.values());
        let mut counts: Vec<u64> = lines.map(|line| scale.apply(line.count)).collect();
        counts.sort_unstable_by_key(|&count| std::cmp::Reverse(count));
        let total: u64 = counts.iter().sum();
        self.word(TAG_SUMMARY);
        self.number(total);
        self.number(counts.first().copied().unwrap_or(0));
        self.count(functions.values().map(|function| function.entries).max().unwrap_or(0));
        [counts.len(), functions.len(), CUTOFFS.len()].into_iter().for_each(|number| self.number(number as u64));
        let (mut taken, mut sum) = (0, 0);
        for cutoff in CUTOFFS {
            while sum * 1_000_000 < u128::from(total) * u128::from(cutoff) {
                sum += u128::from(counts[taken]);
                taken += 1;
            }
            self.word(cutoff);
            self.number(counts[..taken].last().copied().unwrap_or(0));
            self.number(taken as u64);
        }
    }

    fn names(&mut self) {
        // Version 3 can say which file each function is from, and finds one without that by its name alone.
        let has_files = self.profile.version >= 3;
        if has_files {
            self.word(0);
        }
        self.word(self.names.len() as u32);
        for name in self.names.clone() {
            let size = (name.len() + 1).next_multiple_of(self.unit());
            self.word((size / self.unit()) as u32);
            self.bytes.extend(name.bytes().chain(std::iter::repeat(0)).take(size));
            if has_files {
                self.word(NO_FILE);
            }
        }
    }

    fn functions(&mut self) {
        self.word(self.profile.functions.len() as u32);
        for (name, function) in &self.profile.functions {
            self.count(function.entries);
            if self.profile.version >= 3 {
                // When it first ran, which is not known.
                self.number(0);
            }
            self.instance(name, function);
        }
    }

    fn instance(&mut self, name: &str, instance: &Instance) {
        self.word(self.index_of(name));
        self.word(instance.lines.len() as u32);
        self.word(instance.inlined.len() as u32);
        for (&location, line) in &instance.lines {
            self.location(location);
            self.word(line.callees.len() as u32);
            self.count(line.count);
            for (callee, &calls) in &line.callees {
                self.word(INDIRECT_CALL_HISTOGRAM);
                self.number(self.index_of(callee).into());
                self.count(calls);
            }
        }
        for ((location, name), copy) in &instance.inlined {
            self.location(*location);
            self.instance(name, copy);
        }
    }
}

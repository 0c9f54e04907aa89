//! LLVM's sample profile, in its text form. Counts mean what they do in the output of `llvm-profgen`.

use crate::by_line::{Build, Dialect, Discriminator, Instance, Location, Name, Reader};
use crate::{Compiler, Executed, Scale};
use object::Object;
use std::collections::BTreeMap;
use std::io::{self, Write};
use tallyprof_binary::Binary;

/// LLVM cuts the weight of a branch off at 32 bits, which would make two hot ways look equal.
const LARGEST_COUNT: u64 = u32::MAX as u64;
/// Each unit has its own functions of these names, so a profile of one would be applied to all.
const AMBIGUOUS: [&str; 3] = ["__cxx_global_var_init", "__cxx_global_array_dtor", "__tls_init"];

pub struct SampleProfile {
    functions: BTreeMap<Name, Instance>,
    pub build: Build,
    pub scale: Scale,
}

impl SampleProfile {
    pub fn new(modules: &[Executed]) -> Self {
        let (mut functions, mut build) = (BTreeMap::<Name, Instance>::new(), Build::default());
        for executed in modules {
            let dialect =
                Dialect { discriminator: encoding(executed.binary), name: |name| name, lists_direct_calls: true };
            let (mut reader, mut own) = (Reader::new(executed, &dialect, &mut build), BTreeMap::new());
            executed.functions.iter().for_each(|(&entry, function)| reader.read(entry, function, &mut own));
            own.into_iter().for_each(|(name, function)| functions.entry(name).or_default().add(function));
        }
        // A line that starts with one of these would be read as something else.
        functions.retain(|name, _| !name.starts_with([' ', '#', '[']));
        functions.values_mut().for_each(drop_unusable_copies);
        // The optimiser may have copied a call, and its line then ran as often as all the copies together. Like
        // `llvm-profgen`, this leaves inlined lines as they are.
        for line in functions.values_mut().flat_map(|function| function.lines.values_mut()) {
            line.count = line.count.max(line.callees.values().sum());
        }
        functions.retain(|name, _| !is_ambiguous(name));
        let instances = functions.values().flat_map(Instance::instances);
        let counts = instances.flat_map(|it| it.lines.values().map(|line| line.count).chain([it.entries]));
        Self { scale: Scale::to_fit(counts.max().unwrap_or(0), LARGEST_COUNT), functions, build }
    }

    pub fn functions(&self) -> usize {
        self.functions.len()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (name, function) in &self.functions {
            writeln!(out, "{name}:{}:{}", self.total(function), self.scale.apply(function.entries))?;
            self.write_body(function, 1, out)?;
        }
        Ok(())
    }

    fn total(&self, instance: &Instance) -> u64 {
        self.scale.apply(instance.instances().map(|instance| instance.bytes_run).sum())
    }

    fn write_body(&self, instance: &Instance, depth: usize, out: &mut dyn Write) -> io::Result<()> {
        let label = |location: Location| match location.discriminator {
            0 => format!("{:depth$}{}:", "", location.offset),
            discriminator => format!("{:depth$}{}.{discriminator}:", "", location.offset),
        };
        for (&location, line) in &instance.lines {
            write!(out, "{} {}", label(location), self.scale.apply(line.count))?;
            let mut callees = Vec::from_iter(&line.callees);
            callees.sort_by_key(|&(_, calls)| std::cmp::Reverse(calls));
            for (name, &calls) in callees {
                write!(out, " {name}:{}", self.scale.apply(calls))?;
            }
            writeln!(out)?;
        }
        for ((location, name), copy) in &instance.inlined {
            writeln!(out, "{} {name}:{}", label(*location), self.total(copy))?;
            self.write_body(copy, depth + 1, out)?;
        }
        Ok(())
    }
}

fn is_ambiguous(name: &str) -> bool {
    AMBIGUOUS.iter().any(|prefix| name.starts_with(prefix))
}

fn drop_unusable_copies(instance: &mut Instance) {
    // After a location, a digit starts a count.
    instance
        .inlined
        .retain(|(_, name), _| !is_ambiguous(name) && !name.starts_with(|first: char| first.is_ascii_digit()));
    instance.inlined.values_mut().for_each(drop_unusable_copies);
}

fn encoding(binary: &Binary) -> fn(Compiler, u32) -> Discriminator {
    let elf = object::File::parse(binary.data());
    if binary.has_section(".pseudo_probe") {
        // They are then the numbers of probes, which say nothing to a build without them.
        |_, _| Discriminator::plain(0)
    } else if elf.is_ok_and(|elf| elf.symbol_by_name("__llvm_fs_discriminator__").is_some()) {
        // Each later pass adds bits of its own above the first eight.
        |compiler, stated| Discriminator::plain(if compiler.is_llvm() { stated & 0xff } else { 0 })
    } else {
        |compiler, stated| unpack(if compiler.is_llvm() { stated } else { 0 })
    }
}

/// The base comes first, from the low end, and then the factor by which the code was duplicated.
fn unpack(stated: u32) -> Discriminator {
    let (base, rest) = first_component(stated);
    Discriminator { base, passes: first_component(rest).0.max(1) }
}

/// A lone set bit stands for 0. Otherwise five bits follow, and then one that says whether seven higher ones do.
fn first_component(bits: u32) -> (u32, u32) {
    let low = bits >> 1 & 0x1f;
    match (bits & 1, bits >> 6 & 1) {
        (1, _) => (0, bits >> 1),
        (_, 0) => (low, bits >> 7),
        _ => ((bits >> 7 & 0x7f) << 5 | low, bits >> 14),
    }
}

//! A tallyprof profile in gprof's terms. GNU gprof has no output to match here, so none of its quirks apply.

use crate::Options;
use crate::sums::{Sampling, SymbolSums};
use crate::symbols::{Location, Symbol, SymbolTable};
use tallyprof_analysis::times;
use tallyprof_binary::Binary;
use tallyprof_profile::{FunctionId, ModuleId, Profile, Unit};

/// Timed calls have no sampling rate, so the heading speaks of microseconds.
const TIMED_RATE: f64 = 1e6;

/// The symbol for each function. Those of the executable are found in its table, and the others are added to it.
struct Places<'a> {
    profile: &'a Profile,
    executable: Option<ModuleId>,
    symbols: Vec<Option<usize>>,
    by_line: bool,
}

impl Places<'_> {
    fn at(&self, table: &SymbolTable, function: FunctionId, address: Option<u64>) -> Option<usize> {
        let is_placed = self.executable.is_some() && self.profile[function].module == self.executable;
        let line = address.filter(|_| self.by_line && is_placed).and_then(|address| table.find(address));
        line.or(self.symbols[function.index()])
    }
}

/// `table` is that of `binary`, and is only used if the profile was made from that build.
pub fn sums(profile: &Profile, executable: Option<(&Binary, SymbolTable)>, options: &Options) -> SymbolSums {
    let module = executable.as_ref().and_then(|(binary, _)| module_of(profile, binary));
    let mut table = executable.filter(|_| module.is_some()).map(|(_, table)| table).unwrap_or_default();
    let symbols = (0..profile.functions.len())
        .map(|index| symbol_for(profile, FunctionId::from_index(index), module, &mut table, options))
        .collect();
    let places = Places { profile, executable: module, symbols, by_line: options.by_line };
    let mut sums = SymbolSums::new(table, options);
    add_counts(&mut sums, &places, options);
    add_time(&mut sums, &places, options);
    sums.has_arcs = !sums.arcs.is_empty();
    sums
}

pub fn module_of(profile: &Profile, binary: &Binary) -> Option<ModuleId> {
    let build_id = Some(binary.build_id());
    profile.modules.iter().position(|module| module.build_id == build_id).map(ModuleId::from_index)
}

fn symbol_for(
    profile: &Profile,
    id: FunctionId,
    executable: Option<ModuleId>,
    table: &mut SymbolTable,
    options: &Options,
) -> Option<usize> {
    let function = Some(&profile[id]).filter(|function| !function.inlined)?;
    let address = function.address.filter(|_| executable.is_some() && function.module == executable);
    let is_its_own = |&symbol: &usize| options.no_static || Some(table.symbols[symbol].address) == address;
    if let Some(symbol) = address.and_then(|address| table.find(address)).filter(is_its_own) {
        return table.entry_of(symbol);
    }
    let source = function.source.map(|at| Location { file: table.file(&profile[at.file].path.text()), line: at.line });
    let name = function.symbol.as_deref().unwrap_or(&function.name).into();
    table.symbols.push(Symbol {
        address: function.address.unwrap_or(0),
        name,
        source,
        is_static: false,
        is_entry: true,
        is_line: false,
    });
    Some(table.symbols.len() - 1)
}

fn add_counts(sums: &mut SymbolSums, places: &Places, options: &Options) {
    let profile = places.profile;
    let mut counted = vec![false; sums.calls.len()];
    for row in profile.rows(|counts| &counts.functions) {
        if let Some(symbol) = places.symbols[row.function.index()] {
            counted[symbol] = true;
            sums.calls[symbol] += row.calls;
        }
    }
    for arc in profile.rows(|counts| &counts.arcs) {
        let ends = places.at(&sums.table, arc.caller, arc.address).zip(places.symbols[arc.callee.index()]);
        let Some((caller, callee)) = ends else { continue };
        if !sums.is_deleted(caller, callee) {
            sums.add_arc(caller, callee, arc.calls);
            sums.calls[callee] += if counted[callee] { 0 } else { arc.calls };
        } else if counted[callee] {
            sums.calls[callee] = sums.calls[callee].saturating_sub(arc.calls);
        }
    }
    if options.by_line && places.executable.is_some() {
        let blocks =
            profile.rows(|counts| &counts.blocks).filter(|row| profile[row.function].module == places.executable);
        blocks.for_each(|block| sums.add_block(block.address, block.count));
        for row in profile.rows(|counts| &counts.lines) {
            let file = sums.table.file(&profile[row.source.file].path.text());
            *sums.line_counts.entry((file, row.source.line)).or_default() += row.count;
        }
    }
}

fn sampling_rate(profile: &Profile) -> f64 {
    profile.runs.iter().find_map(|run| run.frequency).filter(|&rate| rate > 0.0).unwrap_or(TIMED_RATE)
}

fn add_time(sums: &mut SymbolSums, places: &Places, options: &Options) {
    let profile = places.profile;
    let (unit, rate) = match (profile.time_unit(), profile.unit()) {
        (None, _) => return,
        (Some(Unit::Ticks), _) => ("ticks", 1.0),
        (Some(Unit::Seconds), Unit::Seconds) => ("seconds", sampling_rate(profile)),
        _ => ("units", 1.0),
    };
    let unit_letter = unit.chars().next().unwrap_or(' ');
    sums.sampling = Some(Sampling { rate, unit: unit.into(), unit_letter, bytes_per_bin: 1 });
    let chosen = options.flat.apply(&sums.table);
    let charge = |sums: &mut SymbolSums, symbol: usize, weight: f64| {
        if chosen.admits(symbol) {
            sums.time[symbol] += weight * rate;
            sums.total_time += weight * rate;
        }
        chosen.admits(symbol)
    };
    for sample in times::shown_samples(profile) {
        let frames = profile.frames_of(sample.stack).filter(|frame| !profile[frame.function].inlined);
        let mut stack: Vec<usize> =
            frames.filter_map(|frame| places.at(&sums.table, frame.function, frame.address)).collect();
        stack.reverse();
        if !stack.last().is_some_and(|&leaf| charge(sums, leaf, sample.weight)) || options.by_line {
            continue;
        }
        // What lies above a deleted arc no longer gets this time.
        let deleted = stack.windows(2).rposition(|pair| sums.is_deleted(pair[0], pair[1]));
        stack.drain(..deleted.map_or(0, |arc| arc + 1));
        stack.windows(2).filter(|pair| pair[0] != pair[1]).for_each(|pair| sums.add_arc(pair[0], pair[1], 0));
        sums.stacks.push((stack, sample.weight * rate));
    }
    for row in times::shown(profile).into_iter().flat_map(|times| &times.functions) {
        if let Some(symbol) = places.symbols[row.function.index()] {
            charge(sums, symbol, row.self_time.max(0.0));
        }
    }
}

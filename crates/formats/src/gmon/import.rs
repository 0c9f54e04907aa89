//! A gmon.out and its executable, as a profile. Unlike GNU gprof, this knows where each function ends.

use super::traps::{self, Misfit};
use super::{CallArc, Dialect, Histogram, Layout};
use crate::program::Program;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use tallyprof_analysis::times::estimate;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_profile::*;

/// Wider bins are charged to the function at their start, rather than shared out byte by byte.
const WIDEST_SHARED_BIN: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Parse(#[from] super::Error),
    #[error("it does not fit {program}: {evidence}. Name the build that wrote it, or run this one again.")]
    Misfit { program: String, evidence: String },
    #[error("its histogram is in `{0}` rather than seconds; `tallyprof gprof` can show it")]
    Unit(String),
}

/// For choosing among executables: the less, the better this file fits `binary`.
pub fn distance(bytes: &[u8], binary: &Binary) -> u8 {
    let parsed = super::parse(bytes, Layout::of(binary), Dialect::Any);
    match parsed.map(|(gmon, _)| traps::misfit(&gmon, binary)) {
        Ok(None) => 0,
        Ok(Some(Misfit::Partly(_))) => 1,
        Ok(Some(Misfit::Wholly(_))) => 2,
        Err(_) => 3,
    }
}

/// `path` is where `bytes` came from.
pub fn read(bytes: &[u8], path: &Path, binary: &Binary) -> Result<Profile, ImportError> {
    let layout = Layout::of(binary);
    let (gmon, _) = super::parse(bytes, layout, Dialect::Any)?;
    let doubt = match traps::misfit(&gmon, binary) {
        Some(Misfit::Wholly(evidence)) => {
            return Err(ImportError::Misfit { program: binary.path().display().to_string(), evidence });
        }
        Some(misfit) => Some(misfit.note(path, binary)),
        None => traps::staleness(path, binary),
    };
    if let Some(histogram) = gmon.histograms.first().filter(|histogram| histogram.unit != "seconds") {
        return Err(ImportError::Unit(histogram.unit.clone()));
    }
    let mut program = Program::new(binary);
    let counts = counts(&gmon.arcs, layout, &mut program);
    let places: Vec<PlaceTime> = gmon.histograms.iter().flat_map(|histogram| places(histogram, &mut program)).collect();

    let mut profile = program.profile;
    let frequency = gmon.histograms.first().map(|histogram| f64::from(histogram.rate));
    if frequency.is_some() {
        let mut self_times = vec![0.0; profile.functions.len()];
        places.iter().for_each(|place| self_times[place.function.index()] += place.time);
        let (functions, arcs) = estimate(&self_times, &counts);
        let (self_basis, total_basis) = (WeightBasis::Sampled, WeightBasis::Estimated);
        let times = Times { self_basis, total_basis, functions, arcs, places, ..Times::default() };
        profile.times.push(Times { ticks_per_second: frequency, ..times });
    }
    profile.counts.add(ProcessId(0), counts);
    let (command, clock) = (vec![binary.path().display().to_string()], frequency.map(|_| Clock::Cpu));
    profile.runs.push(Run { origin: Origin::Gmon, command, clock, frequency, ..Run::default() });
    profile.processes.push(Process { name: profile.modules[0].path.base_name().into(), ..Process::default() });
    profile.notes = doubt.into_iter().chain(traps::gaps(&gmon, binary)).chain([Note::GmonScope]).collect();
    Ok(profile)
}

fn counts(arcs: &[CallArc], layout: Layout, program: &mut Program) -> Counts {
    let (mut counts, mut calls) = (Counts::default(), BTreeMap::<FunctionId, u64>::new());
    let mut rows = FxHashMap::default();
    for arc in arcs {
        let callee = program.function_at(arc.to);
        let sum = calls.entry(callee).or_default();
        *sum = sum.saturating_add(arc.count);
        let Some((site, is_exact)) = call_site(arc, layout, program.binary) else { continue };
        let row = *rows.entry((site, callee)).or_insert(counts.arcs.len());
        if row == counts.arcs.len() {
            let (address, source) = (is_exact.then_some(site), program.line_at(site).filter(|_| is_exact));
            counts.arcs.push(ArcCount {
                caller: program.function_at(site),
                callee,
                address,
                source,
                ..ArcCount::default()
            });
        }
        counts.arcs[row].calls = counts.arcs[row].calls.saturating_add(arc.count);
    }
    counts.functions =
        calls.into_iter().map(|(function, calls)| FunctionCount { function, calls, instructions: None }).collect();
    counts
}

/// An address in the caller, and whether it is known to be that of the call.
///
/// glibc rounds the return address down, sometimes into the function before. A direct x86 call settles that.
fn call_site(arc: &CallArc, layout: Layout, binary: &Binary) -> Option<(u64, bool)> {
    let function_at = |address| binary.symbols().at(FileAddress(address));
    let step = 2 * layout.pointer_bytes as u64;
    if !arc.from.is_multiple_of(step) {
        return function_at(arc.from).map(|_| (arc.from, false));
    }
    let returns = arc.from..arc.from.saturating_add(step);
    let calls_callee = |&after: &u64| {
        let call = after.checked_sub(5).and_then(|start| binary.bytes_at(FileAddress(start), 5));
        let Some(&[0xe8, a, b, c, d]) = call else { return false };
        let target = after.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        function_at(arc.to).is_some_and(|callee| callee.address == target)
    };
    if let Some(after) = returns.clone().find(calls_callee) {
        return Some((after - 5, true));
    }
    returns.into_iter().find(|&address| function_at(address).is_some()).map(|address| (address, false))
}

/// The samples of each bin, shared among the bytes in it that belong to a function.
fn places(histogram: &Histogram, program: &mut Program) -> Vec<PlaceTime> {
    let mut places: Vec<PlaceTime> = Vec::new();
    for (bin, &samples) in histogram.bins.iter().enumerate().filter(|&(_, &samples)| samples > 0) {
        let range = addresses_of(histogram, bin);
        let shared = if range.end - range.start <= WIDEST_SHARED_BIN { range.clone() } else { 0..0 };
        let mut owned: Vec<u64> = shared.filter(|&at| program.binary.symbols().at(FileAddress(at)).is_some()).collect();
        if owned.is_empty() {
            owned.push(range.start);
        }
        let time = samples as f64 / f64::from(histogram.rate) / owned.len() as f64;
        for address in owned {
            let (function, source) = (program.function_at(address), program.line_at(address));
            match places.last_mut() {
                Some(last) if (last.function, last.source) == (function, source) && last.address >= range.start => {
                    last.time += time
                }
                _ => places.push(PlaceTime { function, address, source, time }),
            }
        }
    }
    places
}

fn addresses_of(histogram: &Histogram, bin: usize) -> Range<u64> {
    let Range { start, end } = histogram.range;
    let mut width = (end - start) as f64 / histogram.bins.len() as f64;
    // glibc aims at four bytes, and finds a sample's bin with a 16-bit fraction rather than by this division.
    if (3.5..=4.0).contains(&width) {
        width = 131_072.0 / (131_072.0 / width).floor();
    }
    let bound = |bin: usize| start.saturating_add(2 * ((width * bin as f64 / 2.0).ceil() as u64).min(u64::MAX / 2));
    bound(bin)..bound(bin + 1)
}

//! One module of a profile, as a gmon.out.

use super::{CallArc, Gmon, Histogram, TooLarge};
use crate::whole_weights::Ticker;
use std::collections::BTreeMap;
use tallyprof_analysis::times;
use tallyprof_profile::{FunctionId, ModuleId, Note, Profile};

/// For times that were not sampled.
const DEFAULT_RATE: f64 = 1000.0;
/// With bins of two bytes, the reader's unit, no sample is shared between functions.
const BIN_BYTES: u64 = 2;
const MAX_BINS: u64 = 1 << 27;

/// The records, and a note on what the format has no room for.
pub fn from_profile(profile: &Profile, module: ModuleId) -> Result<(Gmon, Option<Note>), TooLarge> {
    let entry_of =
        |function: FunctionId| profile[function].address.filter(|_| profile[function].module == Some(module));
    let (mut gmon, mut lost_calls) = (Gmon::default(), 0);
    for arc in profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
        match entry_of(arc.caller).zip(entry_of(arc.callee)) {
            // An odd address is still within the call, and no reader takes it for one that glibc has rounded.
            Some((caller, to)) => {
                let from = well_inside(profile, arc.caller, caller, arc.address) | 1;
                gmon.arcs.push(CallArc { from, to, count: arc.calls });
            }
            None => lost_calls += arc.calls,
        }
    }

    let (mut seconds_in_bin, mut lost_seconds) = (BTreeMap::<u64, f64>::new(), 0.0);
    for (function, address, seconds) in self_times(profile) {
        match entry_of(function) {
            Some(entry) => {
                *seconds_in_bin.entry(well_inside(profile, function, entry, address) / BIN_BYTES).or_default() +=
                    seconds
            }
            None => lost_seconds += seconds,
        }
    }
    let entries = (0..profile.functions.len()).filter_map(|index| entry_of(FunctionId::from_index(index)));
    let bins = || entries.clone().map(|entry| entry / BIN_BYTES).chain(seconds_in_bin.keys().copied());
    if let Some((first, last)) = bins().min().zip(bins().max()) {
        let end = (last + 1).checked_mul(BIN_BYTES).filter(|_| last - first < MAX_BINS).ok_or(TooLarge)?;
        let frequency = profile.runs.iter().filter_map(|run| run.frequency).reduce(f64::max);
        let rate = frequency.filter(|&rate| rate >= 1.0).unwrap_or(DEFAULT_RATE).round() as u32;
        let (mut ticker, mut bins) = (Ticker::new(rate.into()), vec![0; (last - first + 1) as usize]);
        seconds_in_bin.iter().for_each(|(bin, &seconds)| bins[(bin - first) as usize] = ticker.ticks(seconds) as u64);
        gmon.histograms.push(Histogram::of_seconds(first * BIN_BYTES..end, rate, bins));
    }
    let loss = (lost_calls > 0 || lost_seconds > 0.0).then(|| Note::GmonLeavesOut {
        module: profile[module].path.base_name().into(),
        milliseconds: (lost_seconds * 1000.0).round() as u64,
        calls: lost_calls,
    });
    Ok((gmon, loss))
}

fn self_times(profile: &Profile) -> Vec<(FunctionId, Option<u64>, f64)> {
    let mut pieces = Vec::new();
    for sample in times::shown_samples(profile) {
        let holder = profile.frames_of(sample.stack).find(|frame| !profile[frame.function].inlined);
        pieces.extend(holder.map(|frame| (frame.function, frame.address, sample.weight)));
    }
    for times in times::shown(profile) {
        pieces.extend(times.places.iter().map(|place| (place.function, Some(place.address), place.time)));
        let unplaced = times.functions.iter().filter(|_| times.places.is_empty());
        pieces.extend(unplaced.map(|row| (row.function, None, row.self_time)));
    }
    pieces
}

/// An address near this one whose whole bin is in the function. Cold parts have no symbol that gprof would use.
fn well_inside(profile: &Profile, function: FunctionId, entry: u64, address: Option<u64>) -> u64 {
    let end = entry.saturating_add(profile[function].size.unwrap_or(0));
    let address = address.filter(|address| (entry..end).contains(address)).unwrap_or(entry);
    address.min((end & !1).saturating_sub(1)).max(entry.saturating_add(1) & !1)
}

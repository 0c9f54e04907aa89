//! trace.log, which D programs built with `dmd -profile` or `ldc2 --fdmd-trace-functions` write.

mod blocks;
mod garbled;
mod read;

pub use blocks::Error;
pub use read::{read, recognises};

use crate::text::one_line;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};
use tallyprof_analysis::flat::{ArcKind, Flat, FunctionRow};
use tallyprof_profile::*;

const BLOCK_START: &str = "------------------";
const BANNER_START: &str = "======== Timer";
const TABLE_HEADING: &str = "  Num          Tree        Func        Per\n  Calls        Time        Time        Call\n";
const NANOSECONDS: f64 = 1e9;

/// What a trace.log of this profile would have to show as 0.
pub fn gaps(flat: &Flat) -> Vec<Note> {
    let gaps = [
        (flat.measure.is_none(), Note::TraceLogWithoutTimes),
        (flat.arcs.iter().any(|arc| !arc.calls.is_known()), Note::TraceLogWithoutCalls),
    ];
    gaps.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

/// Give it a profile whose inlined code has been charged to its holders.
pub fn write(profile: &Profile, flat: &Flat, out: &mut dyn Write) -> io::Result<()> {
    let stated = profile
        .times
        .iter()
        .filter(|times| times.self_basis == WeightBasis::Timed)
        .filter_map(|times| times.ticks_per_second);
    let in_seconds = flat.measure.is_some_and(|measure| measure.unit == Unit::Seconds);
    let rate = in_seconds.then(|| stated.reduce(f64::max).unwrap_or(NANOSECONDS).round().max(1.0));
    let ticks = |weight: f64| (weight * rate.unwrap_or(1.0)).round() as i64;
    let calls = |row: &FunctionRow| row.calls.seen();

    let mut rows: Vec<&FunctionRow> = flat.functions.iter().collect();
    let names = unique_names(profile, &rows);
    let mut callers = vec![Vec::new(); profile.functions.len()];
    let mut callees = callers.clone();
    for arc in flat.arcs.iter().filter(|arc| arc.kind == ArcKind::Call) {
        callers[arc.callee.index()].push((arc.caller, arc.calls.seen()));
        callees[arc.caller.index()].push((arc.callee, arc.calls.seen()));
    }
    rows.sort_by_key(|row| &names[&row.function]);
    for row in &rows {
        let fan = |arcs: &[(FunctionId, u64)]| -> String {
            arcs.iter().map(|(other, calls)| format!("\t{calls:5}\t{}\n", names[other])).collect()
        };
        let (callers, callees) = (&callers[row.function.index()], &callees[row.function.index()]);
        let stated_calls = if callers.is_empty() && calls(row) == 1 { 0 } else { calls(row) };
        let (name, tree, own) = (&names[&row.function], ticks(row.total_time.weight), ticks(row.self_time.weight));
        write!(out, "{BLOCK_START}\n{}{name}\t{stated_calls}\t{tree}\t{own}\n{}", fan(callers), fan(callees))?;
    }

    match rate {
        Some(rate) => writeln!(out, "\n{BANNER_START} Is {rate} Ticks/Sec, Times are in Microsecs ========")?,
        None => writeln!(out, "\n{BANNER_START} frequency unknown, Times are in Megaticks ========")?,
    }
    writeln!(out, "\n{TABLE_HEADING}")?;
    rows.sort_by(|a, b| b.self_time.weight.total_cmp(&a.self_time.weight));
    for row in rows {
        let in_table =
            |weight| rate.map_or(ticks(weight) as f64 / 1e6, |rate| ticks(weight) as f64 * 1e6 / rate) as i64;
        let (tree, own) = (in_table(row.total_time.weight), in_table(row.self_time.weight));
        let each = own / calls(row).max(1).cast_signed();
        writeln!(out, "{:7}{tree:12}{own:12}{each:12}     {}", calls(row), one_line(&profile[row.function].name))?;
    }
    Ok(())
}

/// Readers tell functions apart by name alone, and end a name at the first space.
fn unique_names(profile: &Profile, rows: &[&FunctionRow]) -> FxHashMap<FunctionId, String> {
    let mut functions: Vec<FunctionId> = rows.iter().map(|row| row.function).collect();
    functions.sort_by_key(|&id| (profile[id].module, profile[id].address, id));
    let (mut taken, mut uses) = (FxHashSet::default(), FxHashMap::<String, u64>::default());
    let name_of = |id: FunctionId| {
        let symbol = profile[id].symbol.as_ref().unwrap_or(&profile[id].name);
        let mut stem = symbol.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic() || "_?$@".contains(c)) {
            stem.insert(0, '_');
        }
        let (uses, mut name) = (uses.entry(stem.clone()).or_insert(1), stem.clone());
        while !taken.insert(name.clone()) {
            *uses += 1;
            name = format!("{stem}.{uses}");
        }
        (id, name)
    };
    functions.into_iter().map(name_of).collect()
}

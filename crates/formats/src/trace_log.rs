//! trace.log, which D programs built with `dmd -profile` or `ldc2 --fdmd-trace-functions` write.

use crate::text::one_line;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};
use tallyprof_analysis::flat::{ArcKind, Flat, FunctionRow};
use tallyprof_binary::demangle;
use tallyprof_profile::*;

const BLOCK_START: &str = "------------------";
const BANNER_START: &str = "======== Timer";
const TABLE_HEADING: &str = "  Num          Tree        Func        Per\n  Calls        Time        Time        Call\n";
const NANOSECONDS: f64 = 1e9;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {fault}; delete the file and run the program again")]
pub struct Error {
    line: usize,
    fault: &'static str,
}

pub fn recognises(head: &str) -> bool {
    let first = head.trim_start().lines().next().unwrap_or_default().trim_end();
    first == BLOCK_START || first.starts_with(BANNER_START)
}

/// The table at the end repeats the blocks with less precision, so only its banner is read.
pub fn read(text: &str) -> Result<Profile, Error> {
    let mut log = Log::default();
    let mut last = 0;
    for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        last = line;
        let error = |fault| Error { line, fault };
        if text.starts_with('=') {
            log.end_block().map_err(error)?;
            return Ok(log.into_profile(rate_in(text).map_err(error)?));
        }
        log.add_line(text.trim_end()).map_err(error)?;
    }
    Err(Error { line: last, fault: "the file is cut short here, before the line that starts with ========" })
}

fn rate_in(banner: &str) -> Result<Option<f64>, &'static str> {
    match banner.split_whitespace().skip(1).collect::<Vec<_>>()[..] {
        ["Timer", "Is", rate, "Ticks/Sec,", ..] => {
            let rate = rate.parse::<u64>().map_err(|_| "the timer's rate is not a number")?;
            Ok((rate > 0).then_some(rate as f64))
        }
        ["Timer", "frequency", ..] => Ok(None),
        _ => Err("this line should state the timer's rate, or that it is unknown"),
    }
}

#[derive(Default)]
struct Log<'a> {
    ids: FxHashMap<&'a str, FunctionId>,
    functions: Vec<Function>,
    /// Calls, tree ticks and self ticks of the functions that have a block.
    totals: FxHashMap<FunctionId, (u64, f64, f64)>,
    /// Each arc is listed twice: with its callee and with its caller.
    arcs: FxHashMap<(FunctionId, FunctionId), [u64; 2]>,
    /// In the order of the callers' lists, which is that of the first calls.
    arc_order: Vec<(FunctionId, FunctionId)>,
    /// Of the open block.
    callers: Vec<(FunctionId, u64)>,
    current: Option<FunctionId>,
}

impl<'a> Log<'a> {
    fn add_line(&mut self, line: &'a str) -> Result<(), &'static str> {
        if line.starts_with("--") {
            return self.end_block();
        }
        if line.starts_with(['\t', ' ']) {
            let (count, name) = line.trim_start().split_once(['\t', ' ']).ok_or("expected a count and a name")?;
            let count = count.parse().map_err(|_| "the count of calls is not a whole number")?;
            let other = self.function(name.trim_start());
            match self.current {
                Some(caller) => self.add_arc((caller, other), 1, count),
                None => self.callers.push((other, count)),
            }
            return Ok(());
        }
        let [own, tree, calls, name] = line.rsplitn(4, ['\t', ' ']).collect::<Vec<_>>()[..] else {
            return Err("expected a name, its calls, its tree ticks and its self ticks");
        };
        // A negative time may have been printed as unsigned.
        let ticks =
            |text: &str| text.parse::<i64>().or(text.parse::<u64>().map(u64::cast_signed)).map(|ticks| ticks as f64);
        let (Ok(calls), Ok(tree), Ok(own)) = (calls.parse::<u64>(), ticks(tree), ticks(own)) else {
            return Err("the calls and ticks of this function are not whole numbers");
        };
        let function = self.function(name);
        if self.current.replace(function).is_some() {
            return Err("this block has a second function");
        }
        let totals = self.totals.entry(function).or_default();
        *totals = (totals.0.saturating_add(calls), totals.1 + tree, totals.2 + own);
        std::mem::take(&mut self.callers)
            .into_iter()
            .for_each(|(caller, count)| self.add_arc((caller, function), 0, count));
        Ok(())
    }

    fn end_block(&mut self) -> Result<(), &'static str> {
        self.current = None;
        if self.callers.is_empty() { Ok(()) } else { Err("the block before this line has callers but no function") }
    }

    fn add_arc(&mut self, pair: (FunctionId, FunctionId), side: usize, count: u64) {
        let counts = self.arcs.entry(pair).or_default();
        counts[side] = counts[side].saturating_add(count);
        self.arc_order.extend((side == 1).then_some(pair));
    }

    fn function(&mut self, symbol: &'a str) -> FunctionId {
        *self.ids.entry(symbol).or_insert_with(|| {
            // 32-bit Windows puts one more underscore before every symbol.
            let name = demangle(symbol.strip_prefix('_').filter(|rest| rest.starts_with("_D")).unwrap_or(symbol));
            self.functions.push(Function { name: name.into(), symbol: Some(symbol.into()), ..Function::default() });
            FunctionId::from_index(self.functions.len() - 1)
        })
    }

    fn into_profile(mut self, rate: Option<f64>) -> Profile {
        let mut unlisted: Vec<_> = self.arcs.keys().copied().collect();
        unlisted.sort_unstable();
        let pairs = self.arc_order.into_iter().chain(unlisted);
        let arc = |(caller, callee)| {
            let [as_caller, as_callee] = self.arcs.remove(&(caller, callee))?;
            Some(ArcCount { caller, callee, calls: as_caller.max(as_callee), ..ArcCount::default() })
        };
        let mut counts = Counts { arcs: pairs.filter_map(arc).collect(), ..Counts::default() };
        let mut arcs_into = vec![Vec::new(); self.functions.len()];
        counts.arcs.iter().for_each(|arc| arcs_into[arc.callee.index()].push(*arc));

        let unit = if rate.is_some() { Unit::Seconds } else { Unit::Ticks };
        let mut times = Times { unit, ticks_per_second: rate, ..Times::default() };
        for (index, arcs) in arcs_into.iter().enumerate() {
            let function = FunctionId::from_index(index);
            let Some(&(stated, tree, own)) = self.totals.get(&function) else { continue };
            let callers: Vec<FunctionId> =
                arcs.iter().map(|arc| arc.caller).filter(|&caller| caller != function).collect();
            // The call that enters a root is not recorded. D's own table counts it once.
            let seen = arcs.iter().fold(u64::from(callers.is_empty()), |sum, arc| sum.saturating_add(arc.calls));
            // It ran, so 0 calls, as in an export of sampled stacks, means that they were not counted.
            let calls = Some(stated.max(seen)).filter(|&calls| calls > 0);
            counts.functions.extend(calls.map(|calls| FunctionCount { function, calls, instructions: None }));
            let [self_time, total_time] = [own, tree].map(|ticks| ticks / rate.unwrap_or(1.0));
            times.functions.push(FunctionTime { function, self_time, total_time, durations: None });
            // The file has no times for arcs, but an only caller accounts for all of its callee's.
            if let [caller] = callers[..] {
                times.arcs.push(ArcTime { caller, callee: function, time: total_time });
            }
        }
        Profile {
            runs: vec![Run { origin: Origin::TraceLog, clock: Some(Clock::Wall), ..Run::default() }],
            processes: vec![Process { name: "trace.log".into(), ..Process::default() }],
            functions: self.functions,
            counts: CountTable::of(ProcessId(0), counts),
            times: vec![times],
            notes: rate.is_none().then_some(Note::UnknownTickRate).into_iter().collect(),
            ..Profile::default()
        }
    }
}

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

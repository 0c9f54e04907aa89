//! Callgrind's format, for KCachegrind and `callgrind_annotate`.

use crate::text::one_line;
use crate::whole_weights::Ticker;
use std::collections::BTreeMap;
use std::io::{self, Write};
use tallyprof_analysis::cycles::instructions_per_call;
use tallyprof_analysis::flat::{ArcKind, Flat};
use tallyprof_analysis::walk::{self, Inclusive, frame_of};
use tallyprof_profile::{FileId, FunctionId, Profile, SourceLine, StackId, Unit};

/// Comments, which other readers pass over, for what the format cannot say: how often the function before was entered,
/// and that the call after was only sampled.
pub const ENTRIES_COMMENT: &str = "# entered ";
pub const SAMPLED_COMMENT: &str = "# sampled";

#[derive(Clone, Copy, Default)]
struct Cost {
    instructions: u64,
    time: f64,
    calls: u64,
}

/// Within one function: a line, and the callee if this is the cost of a call from there.
type Site = (Option<SourceLine>, Option<FunctionId>);
type Costs = BTreeMap<FunctionId, BTreeMap<Site, Cost>>;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let flat = Flat::new(profile);
    let time = flat.measure.map(|measure| (measure.unit, Ticker::finest(profile, &measure, i64::MAX as f64 / 2.0)));
    // A file needs one event, even if only its calls were counted.
    let shown = profile.shown_measure().map_or("", |(name, _)| name);
    let has_instructions = flat.instructions.is_known() && shown != "Ir";
    let first_event = if has_instructions { Some("Ir") } else { time.is_none().then_some("Calls") };

    writeln!(out, "# callgrind format\nversion: 1\ncreator: tallyprof {}", env!("CARGO_PKG_VERSION"))?;
    if let Some(run) = profile.runs.first().filter(|run| !run.command.is_empty()) {
        writeln!(out, "cmd: {}", one_line(&run.command.join(" ")))?;
    }
    if has_instructions {
        let basis = if flat.instructions.exact().is_some() { "exact" } else { "lower bounds" };
        writeln!(out, "desc: Ir: self counts are {basis}; those of calls are estimated from the call counts")?;
    }
    if flat.arcs.iter().any(|arc| arc.kind == ArcKind::Call && !arc.calls.is_known()) {
        writeln!(out, "desc: Calls: one that was sampled but not counted is written as 1")?;
    }
    let time_event = time.as_ref().map(|(unit, (_, tick))| match (unit, tick.as_str()) {
        (Unit::Events, "count") => shown.replace(|c: char| c.is_whitespace() || c.is_control(), "_"),
        (_, "count") => unit.name().into(),
        _ => tick.clone(),
    });
    let events: Vec<&str> = first_event.into_iter().chain(time_event.as_deref()).collect();
    writeln!(out, "positions: line\nevents: {}", events.join(" "))?;

    let mut costs = placed_costs(profile, &flat);
    add_unplaced(&mut costs, profile, &flat, first_event == Some("Calls"));
    let ticker = time.map(|(_, (ticker, _))| ticker);
    let mut writer =
        Writer { profile, out, has_count: first_event.is_some(), ticker, named: Default::default(), totals: (0, 0) };
    let entries: BTreeMap<_, _> = flat.functions.iter().map(|row| (row.function, row.calls.exact())).collect();
    for (&function, sites) in &costs {
        writer.function(function, entries.get(&function).copied().flatten(), sites)?;
    }
    let totals = writer.numbers(writer.totals.0, writer.totals.1);
    writeln!(writer.out, "\ntotals:{totals}")
}

fn placed_costs(profile: &Profile, flat: &Flat) -> Costs {
    fn at(costs: &mut Costs, function: FunctionId, site: Site) -> &mut Cost {
        costs.entry(function).or_default().entry(site).or_default()
    }
    let mut costs = Costs::new();
    for line in profile.rows(|counts| &counts.lines).filter(|line| line.instructions > 0) {
        at(&mut costs, line.function, (Some(line.source), None)).instructions += line.instructions;
    }
    let per_call = instructions_per_call(profile, flat);
    for arc in profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
        let cost = at(&mut costs, arc.caller, (arc.source, Some(arc.callee)));
        cost.calls += arc.calls;
        let estimate = per_call.get(&(arc.caller, arc.callee)).unwrap_or(&0.0) * arc.calls as f64;
        cost.instructions = cost.instructions.saturating_add(estimate.round() as u64);
    }
    let holders = walk::holders(profile);
    let holder_of = |stack: StackId| frame_of(profile, holders[stack.index()].unwrap_or(stack)).function;
    for sample in profile.samples() {
        at(&mut costs, holder_of(sample.stack), (frame_of(profile, sample.stack).source, None)).time += sample.weight;
    }
    // Readers add up the calls into a function to get its total, so only its outermost call may carry time.
    let called = |stack| Some(frame_of(profile, stack).function).filter(|&function| !profile[function].inlined);
    Inclusive::new(profile).visit_outermost(called, |callee, stack, total| {
        if let Some(caller) = profile[stack].caller {
            at(&mut costs, holder_of(caller), (frame_of(profile, caller).source, Some(callee))).time += total.weight;
        }
    });
    for cost in costs.values_mut() {
        move_time_to_counted_sites(cost);
    }
    costs
}

/// Where the stacks and the counts name different lines for a call, it must not gain an invented second call.
fn move_time_to_counted_sites(sites: &mut BTreeMap<Site, Cost>) {
    let counted: BTreeMap<_, _> =
        sites.iter().filter(|(_, cost)| cost.calls > 0).map(|(site, _)| (site.1, *site)).collect();
    let strays: Vec<_> = sites.extract_if(.., |site, cost| cost.calls == 0 && counted.contains_key(&site.1)).collect();
    for (site, cost) in strays {
        sites.entry(counted[&site.1]).or_default().time += cost.time;
    }
}

/// Adds what is known only for a whole function or a whole arc.
fn add_unplaced(costs: &mut Costs, profile: &Profile, flat: &Flat, calls_are_the_event: bool) {
    let has_stacks = profile.metric().is_some();
    let mut placed_time = vec![0.0; profile.functions.len()];
    for place in profile.times.iter().flat_map(|times| &times.places).filter(|_| !has_stacks) {
        costs.entry(place.function).or_default().entry((place.source, None)).or_default().time += place.time;
        placed_time[place.function.index()] += place.time;
    }
    for row in flat.functions.iter().filter(|row| !profile[row.function].inlined) {
        let sites = costs.entry(row.function).or_default();
        let placed: u64 = sites.iter().filter(|(site, _)| site.1.is_none()).map(|(_, cost)| cost.instructions).sum();
        let count = if calls_are_the_event { row.calls } else { row.instructions };
        let rest = sites.entry((None, None)).or_default();
        rest.instructions += count.seen().saturating_sub(placed);
        rest.time += if has_stacks { 0.0 } else { row.self_time.weight - placed_time[row.function.index()] };
    }
    for arc in flat.arcs.iter().filter(|arc| !has_stacks && arc.caller != arc.callee) {
        let time = arc.time.unwrap_or_default().weight;
        costs.entry(arc.caller).or_default().entry((None, Some(arc.callee))).or_default().time += time;
    }
    if !has_stacks {
        costs.values_mut().for_each(move_time_to_counted_sites);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Names {
    Object,
    File,
    Function,
}

struct Writer<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    has_count: bool,
    ticker: Option<Ticker>,
    /// The ids whose names have been written.
    named: rustc_hash::FxHashSet<(Names, u32)>,
    totals: (u64, i64),
}

impl Writer<'_> {
    fn function(&mut self, id: FunctionId, entries: Option<u64>, sites: &BTreeMap<Site, Cost>) -> io::Result<()> {
        let home = self.profile[id].source;
        let mut file = home.map(|source| source.file);
        writeln!(self.out)?;
        self.introduce(["ob", "fl", "fn"], id)?;
        if let Some(entries) = entries {
            writeln!(self.out, "{ENTRIES_COMMENT}{entries}")?;
        }
        for (&(source, callee), cost) in sites {
            let source = source.or(home);
            if callee.is_none() && cost.instructions == 0 && cost.time <= 0.0 {
                continue;
            }
            if source.map(|source| source.file) != file {
                file = source.map(|source| source.file);
                self.file(if file == home.map(|home| home.file) { "fe" } else { "fi" }, file)?;
            }
            let ticks = match (&mut self.ticker, callee) {
                (None, _) => 0,
                (Some(ticker), None) => ticker.ticks(cost.time),
                (Some(ticker), Some(_)) => (cost.time.max(0.0) * ticker.rate).round() as i64,
            };
            if let Some(callee) = callee {
                if cost.calls == 0 {
                    writeln!(self.out, "{SAMPLED_COMMENT}")?;
                }
                self.introduce(["cob", "cfi", "cfn"], callee)?;
                let line = self.profile[callee].source.map_or(0, |source| source.line);
                writeln!(self.out, "calls={} {line}", cost.calls.max(1))?;
            } else {
                self.totals = (self.totals.0.saturating_add(cost.instructions), self.totals.1.saturating_add(ticks));
            }
            let numbers = self.numbers(cost.instructions, ticks);
            writeln!(self.out, "{}{numbers}", source.map_or(0, |source| source.line))?;
        }
        Ok(())
    }

    fn numbers(&self, count: u64, ticks: i64) -> String {
        let count = self.has_count.then(|| format!(" {count}"));
        count.into_iter().chain(self.ticker.is_some().then(|| format!(" {ticks}"))).collect()
    }

    fn introduce(&mut self, [object, file, name]: [&str; 3], id: FunctionId) -> io::Result<()> {
        let profile = self.profile;
        let function = &profile[id];
        let module = function.module.map(|module| (module.0, profile[module].path.text()));
        self.name(object, Names::Object, module)?;
        self.file(file, function.source.map(|source| source.file))?;
        self.name(name, Names::Function, Some((id.0, function.name.as_str().into())))
    }

    fn file(&mut self, key: &str, file: Option<FileId>) -> io::Result<()> {
        let profile = self.profile;
        self.name(key, Names::File, file.map(|file| (file.0, profile[file].path.text())))
    }

    /// Writes a name the first time, and only its number after that.
    fn name(&mut self, key: &str, names: Names, named: Option<(u32, std::borrow::Cow<str>)>) -> io::Result<()> {
        let (id, text) = named.map_or((1, "???".into()), |(id, text)| (id + 2, text));
        match self.named.insert((names, id)) {
            true => writeln!(self.out, "{key}=({id}) {}", one_line(if text.trim().is_empty() { "???" } else { &text })),
            false => writeln!(self.out, "{key}=({id})"),
        }
    }
}

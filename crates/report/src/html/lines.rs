//! The numbers of each source line, and where in the machine code it is.

use super::Html;
use super::scope::{Bound, Estimate, Packed, measure_json, packed};
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};
use tallyprof_analysis::flat::Flat;
use tallyprof_analysis::measure::Amount;
use tallyprof_analysis::source::{LineFacts, line_facts};
use tallyprof_analysis::walk::{self, frame_of, stack_ids};
use tallyprof_profile::{Completeness, Count, FunctionId, Profile, Unit};

const TOP_LINES: usize = 40;
/// A line of a library can be inlined into thousands of functions.
const HOLDERS_KEPT: usize = 8;

/// `PackedLine` in `types.ts`.
#[derive(Serialize)]
struct Line(
    u32,
    Estimate,
    Bound,
    Option<[Packed; 3]>,
    Bound,
    Vec<Branch>,
    Vec<(u32, u64)>,
    Vec<FunctionId>,
    Option<Sampled>,
);

type Branch = (Option<u32>, Bound, Bound);
/// A function, and an address in hexadecimal.
type Sampled = (FunctionId, Option<String>);

/// Where one line was seen to run, and how much.
#[derive(Default)]
struct Sightings {
    /// By the function whose machine code has it: its sampled weight and its instructions there.
    holders: BTreeMap<FunctionId, (f64, u64)>,
    /// The sampled weight by holder, function and address.
    frames: BTreeMap<(FunctionId, FunctionId, Option<u64>), f64>,
}

impl Sightings {
    /// The costliest first.
    fn holders(&self) -> Vec<FunctionId> {
        let mut holders = Vec::from_iter(&self.holders);
        holders.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        holders.into_iter().take(HOLDERS_KEPT).map(|(&holder, _)| holder).collect()
    }

    fn most_sampled_in(&self, holder: FunctionId) -> Option<Sampled> {
        let frames = self.frames.iter().filter(|((own, ..), _)| *own == holder);
        let (&(_, function, address), _) = frames.max_by(|a, b| a.1.total_cmp(b.1))?;
        Some((function, address.map(|address| format!("{address:x}"))))
    }
}

struct Packer {
    unit: Option<Unit>,

    /// By the number of a file, and a line.
    sightings: HashMap<(usize, u32), Sightings>,
}

impl Packer {
    fn new(html: &Html, profile: &Profile, flat: &Flat) -> Self {
        let mut sightings: HashMap<_, Sightings> = HashMap::new();
        for row in profile.rows(|counts| &counts.lines) {
            let holder = sightings.entry(html.files.place(row.source)).or_default().holders.entry(row.function);
            holder.or_default().1 += row.instructions;
        }
        let (holders, totals) = (walk::holders(profile), walk::total_amounts(profile));
        for stack in stack_ids(profile).filter(|stack| totals[stack.index()].weight > 0.0) {
            let (frame, weight) = (frame_of(profile, stack), totals[stack.index()].weight);
            let Some(source) = frame.source else { continue };
            let holder = frame_of(profile, holders[stack.index()].unwrap_or(stack)).function;
            let line = sightings.entry(html.files.place(source)).or_default();
            line.holders.entry(holder).or_default().0 += weight;
            *line.frames.entry((holder, frame.function, frame.address)).or_default() += weight;
        }

        Self { unit: flat.measure.map(|measure| measure.unit), sightings }
    }

    fn line(&self, file: usize, number: u32, facts: &LineFacts) -> Line {
        let times = [facts.self_time, facts.own_time, facts.total_time];
        let times = (times != [Amount::default(); 3]).then(|| times.map(|time| packed(self.unit, time)));
        let branches = facts.branches.iter().map(|branch| {
            let [taken, not_taken] = branch.outcomes.map(|way| Bound(way.unwrap_or_default()));
            (branch.column, taken, not_taken)
        });
        let regions = facts.regions.iter().map(|region| (region.start.column, region.count));
        let sightings = self.sightings.get(&(file, number));
        let holders = sightings.map(Sightings::holders).unwrap_or_default();
        let sampled = sightings.zip(holders.first()).and_then(|(seen, &holder)| seen.most_sampled_in(holder));
        let count = Estimate(facts.count, facts.doubt);
        let [instructions, calls] = [facts.instructions, facts.calls].map(Bound);
        Line(number, count, instructions, times, calls, branches.collect(), regions.collect(), holders, sampled)
    }
}

/// Adds a chunk for each file of scope `number`, and an index of them.
pub fn add(html: &mut Html, number: usize, profile: &Profile) {
    let flat = Flat::new(profile);
    let packer = Packer::new(html, profile, &flat);
    let mut sites = BTreeMap::<usize, BTreeMap<(u32, FunctionId), Count>>::new();
    let completeness = Completeness::of(profile);
    for arc in profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
        if let Some((file, line)) = arc.source.map(|source| html.files.place(source)) {
            let calls = sites.entry(file).or_default().entry((line, arc.callee)).or_default();
            calls.add_known(completeness.arc_count(arc.caller, arc.calls));
        }
    }
    let files = line_facts(profile, &flat, None);
    let (mut listed, mut all) = (Vec::new(), Vec::new());
    for (path, facts) in &files {
        let Some(&file) = html.files.by_path.get(path) else { continue };
        let calls = sites.remove(&file).into_iter().flatten();
        let calls: Vec<_> = calls.map(|((line, callee), calls)| (line, callee, Bound(calls))).collect();
        let lines: Vec<Line> = facts.lines.iter().map(|(&line, facts)| packer.line(file, line, facts)).collect();
        html.document.add(&format!("lines-{number}-{file}"), &(lines, calls));
        let own = packed(packer.unit, facts.own_time);
        listed.push(json!({"file": file, "own": own, "instructions": facts.instructions.is_known().then(|| facts.instructions.seen())}));
        all.extend(facts.lines.iter().map(|(&line, facts)| (file, line, facts)));
    }
    let mut top = |key: fn(&LineFacts) -> f64| -> Vec<(usize, Line)> {
        all.sort_by(|a, b| key(b.2).total_cmp(&key(a.2)));
        let top = all.iter().take(TOP_LINES).filter(|(.., facts)| key(facts) > 0.0);
        top.map(|&(file, line, facts)| (file, packer.line(file, line, facts))).collect()
    };
    let by_time = top(|facts| facts.own_time.weight);
    let by_count =
        top(|facts| if facts.instructions.is_known() { facts.instructions } else { facts.count }.seen() as f64);
    let index = json!({"measure": measure_json(flat.measure), "files": listed, "byTime": by_time, "byCount": by_count});
    html.document.add(&format!("lines-{number}"), &index);
}

/// For each function, the samples in its own code that has no line.
pub fn unplaced_times(profile: &Profile) -> HashMap<FunctionId, Amount> {
    let mut times: HashMap<FunctionId, Amount> = HashMap::new();
    for (stack, amount) in stack_ids(profile).zip(walk::self_amounts(profile)) {
        let frame = frame_of(profile, stack);
        if frame.source.is_none() && amount.weight > 0.0 {
            *times.entry(frame.function).or_default() += amount;
        }
    }
    times
}

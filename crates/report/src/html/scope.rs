//! The numbers of one choice of metric and task. All but the trees are worked out here, and only shown by the page.

use super::{Html, stacks};
use crate::page::{describe, total_title, warnings};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::flat::{ArcKind, Flat};
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::source::{LineFacts, line_facts};
use tallyprof_analysis::times;
use tallyprof_profile::{Durations, FunctionId, Profile, Unit};

/// A weight, and the samples behind it.
pub type Packed = (f64, u64);

/// Digits beyond nanoseconds are noise, and would not compress.
pub fn packed(unit: Option<Unit>, amount: Amount) -> Packed {
    let rounded = Some((amount.weight * 1e9).round() / 1e9).filter(|seconds| seconds.is_finite());
    (rounded.filter(|_| unit == Some(Unit::Seconds)).unwrap_or(amount.weight), amount.samples)
}

pub fn measure_json(measure: Option<Measure>) -> Value {
    json!(measure.map(|Measure { unit, whole }| json!({"unit": unit.name(), "whole": (whole.weight, whole.samples)})))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    measure: Value,
    description: Option<String>,
    total_title: &'static str,
    instructions: Option<u64>,
    warnings: Vec<String>,
    rows: Vec<Row>,
    arcs: Vec<Arc>,
    latencies: Vec<Value>,
    stacks: Option<stacks::Stacks>,
}

/// Self, total and system time; calls, the calls seen, and instructions.
#[derive(Serialize)]
struct Row(FunctionId, Packed, Packed, Packed, Option<u64>, u64, Option<u64>);

/// Caller, callee, kind, calls and time.
#[derive(Serialize)]
struct Arc(FunctionId, FunctionId, u8, Option<u64>, Option<Packed>);

/// Its number, count and instructions; self, own and total time; calls; branches and regions by column.
#[derive(Serialize)]
struct Line(u32, Option<u64>, Option<u64>, Packed, Packed, Packed, Option<u64>, Vec<Branch>, Vec<(u32, u64)>);

type Branch = (Option<u32>, Option<u64>, Option<u64>);

/// Returns the scope's whole weight.
pub fn add(html: &mut Html, number: usize, mut profile: Profile) -> Option<f64> {
    let flat = Flat::new(&profile);
    let pack = |amount| packed(flat.measure.map(|measure| measure.unit), amount);
    let rows = flat.functions.iter().map(|row| {
        let [own, total, system] = [row.self_time, row.total_time, row.system_time].map(pack);
        Row(
            row.function,
            own,
            total,
            system,
            row.calls.exact(),
            row.calls.lower_bound().unwrap_or(row.calls_seen),
            row.instructions.exact(),
        )
    });
    let arcs = flat.arcs.iter().map(|arc| {
        let kind = match arc.kind {
            ArcKind::Call => 0,
            ArcKind::Inlined => 1,
            ArcKind::FromInlined => 2,
        };
        Arc(arc.caller, arc.callee, kind, arc.calls.exact(), arc.time.map(pack))
    });
    let durations: BTreeMap<_, _> = times::durations(&profile).into_iter().collect();
    let mut scope = Scope {
        measure: measure_json(flat.measure),
        description: flat.measure.map(|measure| describe(&profile, &measure)),
        total_title: total_title(&profile),
        instructions: flat.instructions.exact(),
        warnings: warnings(&profile),
        rows: rows.collect(),
        arcs: arcs.collect(),
        latencies: durations.iter().map(|(&function, durations)| latency(function, durations)).collect(),
        stacks: None,
    };
    add_lines(html, number, &mut profile);
    let known = profile.notes.len();
    add_estimated_stacks(&mut profile);
    scope.stacks = stacks::of(html, &profile, profile.notes.get(known).map(crate::notes::sentence));
    html.document.add(&format!("scope-{number}"), &scope);
    flat.measure.map(|measure| measure.whole.weight)
}

fn latency(function: FunctionId, durations: &Durations) -> Value {
    let mut by_power = BTreeMap::<u32, u64>::new();
    for (nanoseconds, calls) in durations.buckets() {
        let sum = by_power.entry(nanoseconds.max(1).ilog2()).or_default();
        *sum = sum.saturating_add(calls);
    }
    let quantiles = [0.0, 0.5, 0.99, 1.0].map(|share| durations.quantile(share));
    json!({"id": function, "calls": durations.calls(), "quantiles": quantiles, "powers": Vec::from_iter(by_power)})
}

fn add_lines(html: &mut Html, number: usize, profile: &mut Profile) {
    times::prefer_samples(profile);
    let flat = Flat::new(profile);
    let unit = flat.measure.map(|measure| measure.unit);
    let line = |(&number, facts): (&u32, &LineFacts)| {
        let [own_code, own, total] = [facts.self_time, facts.own_time, facts.total_time].map(|time| packed(unit, time));
        let branches = facts.branches.iter().map(|branch| (branch.column, branch.outcomes[0], branch.outcomes[1]));
        let regions = facts.regions.iter().map(|region| (region.start.column, region.count));
        let (branches, regions) = (branches.collect(), regions.collect());
        Line(number, facts.count, facts.instructions, own_code, own, total, facts.calls, branches, regions)
    };
    let mut sites = BTreeMap::<usize, BTreeMap<(u32, FunctionId), u64>>::new();
    for arc in profile.rows(|counts| &counts.arcs).filter(|arc| arc.calls > 0) {
        if let Some((file, line)) = arc.source.map(|source| html.files.place(source)) {
            *sites.entry(file).or_default().entry((line, arc.callee)).or_default() += arc.calls;
        }
    }
    let files = line_facts(profile, &flat, None);
    let (mut listed, mut all) = (Vec::new(), Vec::new());
    for (path, facts) in &files {
        let Some(&file) = html.files.by_path.get(path) else { continue };
        let calls = Vec::from_iter(sites.remove(&file).into_iter().flatten());
        let lines: Vec<Line> = facts.lines.iter().map(line).collect();
        html.document.add(&format!("lines-{number}-{file}"), &(lines, calls));
        listed.push(json!({"file": file, "own": packed(unit, facts.own_time), "instructions": facts.instructions}));
        all.extend(facts.lines.iter().map(|entry| (file, entry)));
    }
    let mut top = |key: fn(&LineFacts) -> f64| -> Vec<(usize, Line)> {
        all.sort_by(|(_, (_, a)), (_, (_, b))| key(b).total_cmp(&key(a)));
        let top = all.iter().take(TOP_LINES).filter(|(_, (_, facts))| key(facts) > 0.0);
        top.map(|&(file, entry)| (file, line(entry))).collect()
    };
    let by_time = top(|facts| facts.own_time.weight);
    let by_count = top(|facts| facts.instructions.or(facts.count).unwrap_or(0) as f64);
    let index = json!({"measure": measure_json(flat.measure), "files": listed, "byTime": by_time, "byCount": by_count});
    html.document.add(&format!("lines-{number}"), &index);
}

const TOP_LINES: usize = 8;

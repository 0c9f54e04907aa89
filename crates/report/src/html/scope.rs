//! The numbers of one choice of metric and task. All but the trees are worked out here, and only shown by the page.

use super::{Html, lines, stacks};
use crate::page::{describe, total_title, warnings};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tallyprof_analysis::diff::all_calls;
use tallyprof_analysis::estimated_stacks::add_estimated_stacks;
use tallyprof_analysis::flat::{ArcKind, Flat};
use tallyprof_analysis::measure::{Amount, Measure};
use tallyprof_analysis::times;
use tallyprof_profile::{Completeness, Count, Doubt, Durations, FunctionId, Profile, Unit};

/// A weight, the samples behind it, and its doubt.
pub type Packed = (f64, u64, f64);

/// A number, a lower bound in brackets, or null.
#[derive(Clone, Copy)]
pub struct Bound(pub Count);

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Count::AtLeast(count) => [count].serialize(serializer),
            count => count.exact().serialize(serializer),
        }
    }
}

/// As a [`Bound`], or an estimate as `[count, "~"]`.
#[derive(Clone, Copy)]
pub struct Estimate(pub Count, pub Option<Doubt>);

impl Serialize for Estimate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(count, Some(_)) if count.is_known() => (count.seen(), "~").serialize(serializer),
            Self(count, _) => Bound(count).serialize(serializer),
        }
    }
}

/// Digits beyond nanoseconds are noise, and would not compress.
pub fn packed(unit: Option<Unit>, amount: Amount) -> Packed {
    let doubt = (amount.doubt * 1e6).round() / 1e6;
    let rounded = Some((amount.weight * 1e9).round() / 1e9).filter(|seconds| seconds.is_finite());
    (rounded.filter(|_| unit == Some(Unit::Seconds)).unwrap_or(amount.weight), amount.samples, doubt)
}

pub fn measure_json(measure: Option<Measure>) -> Value {
    json!(measure.map(
        |Measure { unit, whole }| json!({"unit": unit.name(), "whole": (whole.weight, whole.samples, whole.doubt)})
    ))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    measure: Value,
    description: Option<String>,
    total_title: &'static str,
    is_timed_and_sampled: bool,
    instructions: Bound,
    calls: Bound,
    warnings: Vec<String>,
    rows: Vec<Row>,
    arcs: Vec<Arc>,
    latencies: Vec<Value>,
    stacks: Option<stacks::Stacks>,
}

/// Self, total and system time; calls and instructions; and the sampled time on no line.
#[derive(Serialize)]
struct Row(FunctionId, Packed, Packed, Packed, Estimate, Bound, Option<Packed>);

/// Caller, callee, kind, calls and time.
#[derive(Serialize)]
struct Arc(FunctionId, FunctionId, u8, Estimate, Option<Packed>);

/// Returns the scope's whole weight.
pub fn add(html: &mut Html, number: usize, mut profile: Profile) -> Option<f64> {
    let flat = Flat::of_source(&profile, html.separate_copies);
    let pack = |amount| packed(flat.measure.map(|measure| measure.unit), amount);
    let unplaced = lines::unplaced_times(&profile);
    let rows = flat.functions.iter().map(|row| {
        let [own, total, system] = [row.self_time, row.total_time, row.system_time].map(pack);
        let unplaced = unplaced.get(&row.function).copied().map(pack);
        Row(row.function, own, total, system, Estimate(row.calls, row.doubt), Bound(row.instructions), unplaced)
    });
    let arcs = flat.arcs.iter().map(|arc| {
        let kind = match arc.kind {
            ArcKind::Call => 0,
            ArcKind::Inlined => 1,
            ArcKind::FromInlined => 2,
        };
        Arc(arc.caller, arc.callee, kind, Estimate(arc.calls, arc.doubt), arc.time.map(pack))
    });
    let durations: BTreeMap<_, _> = times::durations(&profile).into_iter().collect();
    let is_sampled = Measure::of_samples(&profile).is_some_and(|measure| measure.whole.samples > 0);
    let mut scope = Scope {
        measure: measure_json(flat.measure),
        description: flat.measure.map(|measure| describe(&profile, &measure)),
        total_title: total_title(&profile),
        is_timed_and_sampled: times::replace_samples(&profile) && is_sampled,
        instructions: Bound(flat.instructions),
        calls: Bound(all_calls(&Flat::new(&profile), Completeness::of(&profile).is_whole())),
        warnings: warnings(&profile),
        rows: rows.collect(),
        arcs: arcs.collect(),
        latencies: durations.iter().map(|(&function, durations)| latency(function, durations)).collect(),
        stacks: None,
    };
    times::prefer_samples(&mut profile);
    lines::add(html, number, &profile);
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

//! The JSON of `locality`. Its field names are promises.

use super::{CURVE, words};
use serde_json::{Map, Value, json};
use tallyprof_analysis::locality::{Advice, Distances, Finding, Location, Role, Summary};
use tallyprof_profile::{FunctionId, Profile, SourceLine};

pub fn json(summary: &Summary, advice: &Advice) -> Value {
    let curve = |of: &dyn Fn(u64) -> Option<f64>| -> Option<Map<String, Value>> {
        let sizes = CURVE.map(|power| 1u64 << power);
        sizes.map(|cache| Some((cache.to_string(), whole(of(cache)?).into()))).collect()
    };
    let findings = |all: &[Finding]| all.iter().map(|it| finding(summary, it, advice.cache)).collect::<Vec<_>>();
    json!({
        "line_size": summary.line_size,
        "accesses": summary.accesses,
        "cold": whole(summary.cold),
        "basis": if summary.is_sampled { "sampled" } else { "counted" },
        "misses": curve(&|cache| Some(summary.misses(cache))),
        "errors": curve(&|cache| summary.error(cache)),
        "machine_caches": summary.profile.locality[0].caches,
        "cache": advice.cache,
        "cache_misses": whole(advice.misses),
        "suggestions": findings(&advice.suggestions),
        "other_misses": findings(&advice.others),
        "reuse_distances": histogram(&summary.reuse_distances),
        "reference_distances": histogram(&summary.reference_distances),
        "warnings": crate::notes::of(summary.profile),
    })
}

fn whole(count: f64) -> u64 {
    count.round() as u64
}

fn histogram(distances: &Distances) -> Vec<Value> {
    let row = |(octave, count): (u32, f64)| json!({"from": (1u128 << octave >> 1) as u64, "count": whole(count)});
    distances.by_octave().into_iter().map(row).collect()
}

fn finding(summary: &Summary, finding: &Finding, cache: u64) -> Value {
    let profile = summary.profile;
    json!({
        "kind": finding.cause.name(),
        "share": finding.share,
        "misses": whole(finding.misses),
        "locations": finding.locations.iter().map(|it| location(profile, it)).collect::<Vec<_>>(),
        "use": location(profile, &finding.used),
        "reuse": location(profile, &finding.reuse),
        "distance": finding.distances.median(),
        "reference_distance": whole(finding.references),
        "reuse_distances": histogram(&finding.distances),
        "title": words::title(profile, finding),
        "advice": finding.cause.is_suggestion().then(|| words::advice(profile, finding, cache)),
    })
}

fn location(profile: &Profile, location: &Location) -> Value {
    let mut value = line(profile, (location.function, location.source));
    value["is"] = json!(match location.role {
        Role::Loop => "loop",
        Role::Call => "function",
        Role::Access => "access",
    });
    value["called_from"] = json!(location.called_from.map(|caller| line(profile, caller)));
    value
}

fn line(profile: &Profile, (function, source): (FunctionId, Option<SourceLine>)) -> Value {
    json!({
        "function": profile[function].name,
        "file": source.map(|source| profile[source.file].path.text()),
        "line": source.map(|source| source.line),
    })
}

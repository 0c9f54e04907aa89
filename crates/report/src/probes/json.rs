//! The JSON of `tallyprof probes`. Its field names are promises.

use serde_json::{Map, Value, json};
use tallyprof_profile::{
    FrameId, FunctionId, Number, Probe, ProbeMatch, ProbeValue, Profile, SourceLine, ValueSummary,
};

pub fn json(profile: &Profile, probes: &[Probe]) -> Value {
    json!({"probes": probes.iter().map(|it| probe(profile, it)).collect::<Value>(), "warnings": crate::notes::of(profile)})
}

fn probe(profile: &Profile, probe: &Probe) -> Value {
    let known = |count: u64| probe.is_bound().then_some(count);
    let stack = |frames: &[FrameId]| -> Value {
        frames.iter().rev().map(|&frame| place(profile, profile[frame].function, profile[frame].source)).collect()
    };
    let by_expression = |kept: &ProbeMatch, show: fn(&ProbeValue) -> Value| -> Map<_, _> {
        probe.expressions.iter().zip(&kept.values).map(|(summary, it)| (summary.expression.clone(), show(it))).collect()
    };
    let details = probe.kept().map(|(number, kept)| {
        json!({
            "match": number,
            "thread": kept.tid,
            "text": by_expression(kept, |value| value.to_string().into()),
            "stack": (!kept.stack.is_empty()).then(|| stack(&kept.stack)),
        })
    });
    let stacks = probe.stacks.iter().map(|it| json!({"matches": it.matches, "stack": stack(&it.frames)}));
    json!({
        "spec": probe.spec,
        "bound": probe.is_bound(),
        "hits": known(probe.hits),
        "matches": known(probe.matches),
        "undecided": known(probe.undecided),
        "values": probe.kept().map(|(_, kept)| by_expression(kept, value)).collect::<Vec<_>>(),
        "details": details.collect::<Value>(),
        "left_out": known(probe.left_out()),
        "expressions": probe.expressions.iter().map(summary).collect::<Value>(),
        "stacks": (!probe.stacks.is_empty()).then(|| stacks.collect::<Value>()),
        "places": probe.places.iter().map(|it| place(profile, it.function, it.source)).collect::<Value>(),
        "notes": probe.notes,
        "lower_bounds": probe.is_partial(),
    })
}

fn place(profile: &Profile, function: FunctionId, source: Option<SourceLine>) -> Value {
    let file = source.map(|source| profile[source.file].path.text());
    json!({"function": profile[function].name, "file": file, "line": source.map(|source| source.line)})
}

fn summary(summary: &ValueSummary) -> Value {
    let statistics = summary.statistics.as_ref();
    let number = |number: Number| value(&number.into());
    let histogram = statistics.map(|statistics| {
        let bucket = |&(magnitude, count): &(_, u64)| {
            let (low, high) = statistics.bounds(magnitude);
            json!({"low": number(low), "high": number(high), "count": count})
        };
        statistics.histogram.iter().map(bucket).collect::<Value>()
    });
    json!({
        "expression": summary.expression,
        "of_lengths": statistics.map(|it| it.of_lengths),
        "min": statistics.map(|it| number(it.min)),
        "max": statistics.map(|it| number(it.max)),
        "mean": statistics.map(|it| it.mean()),
        "histogram": histogram,
        "common": summary.common.iter().map(|(it, count)| json!({"value": value(it), "count": count})).collect::<Value>(),
        "common_error": summary.common_error,
        "others_at_most": summary.others_at_most,
        "missing": summary.missing.iter().map(|&(why, count)| (why.text().into(), count.into())).collect::<Map<_, _>>(),
    })
}

/// What JSON has no number for is given as text.
fn value(of: &ProbeValue) -> Value {
    let number = |number: Option<serde_json::Number>| number.map_or_else(|| of.to_string().into(), Value::from);
    match of {
        &ProbeValue::Integer(integer) => number(serde_json::Number::from_i128(integer)),
        &ProbeValue::Float(bits) => number(serde_json::Number::from_f64(f64::from_bits(bits))),
        &ProbeValue::Boolean(truth) => truth.into(),
        &ProbeValue::Character(code) => {
            u32::try_from(code).ok().and_then(char::from_u32).map_or(code.into(), |it| it.to_string().into())
        }
        ProbeValue::Address(address) => format!("{address:#x}").into(),
        ProbeValue::Name(name) => name.as_str().into(),
        ProbeValue::Text { text, cut, .. } => format!("{text}{}", if *cut { "…" } else { "" }).into(),
        ProbeValue::List { items, length } => {
            json!({"length": length, "items": items.iter().map(value).collect::<Value>()})
        }
        ProbeValue::Record { fields, .. } => {
            fields.iter().map(|(name, field)| (name.clone(), value(field))).collect::<Map<_, _>>().into()
        }
        ProbeValue::Missing(_) => Value::Null,
    }
}

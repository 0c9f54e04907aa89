//! The JSON of `heap`. Its field names are promises.

use super::{Options, bad_frees, warnings};
use crate::json::{place_json, stack_json};
use serde_json::{Value, json};
use tallyprof_analysis::heap::{Figures, Grouping, Heaps, Site};
use tallyprof_analysis::walk::frame_of;
use tallyprof_profile::{BadFree, Heap, Profile};

pub fn json(profile: &Profile, heaps: &Heaps, options: Options) -> Value {
    let site = |site: &Site| {
        let stack = (options.grouping == Grouping::Stack).then(|| json!({"stack": stack_json(profile, site.stack)}));
        let frame = frame_of(profile, site.stack);
        joined([place_json(profile, frame.function, frame.source), figures(&site.figures)].into_iter().chain(stack))
    };
    let bad_free = |free: &BadFree| {
        let [allocated_at, freed_at] =
            [free.allocated_at, free.freed_at].map(|it| it.map(|it| stack_json(profile, it)));
        json!({"kind": if free.allocated_at.is_some() { "double" } else { "unknown" }, "count": free.count,
               "stack": stack_json(profile, free.stack), "allocated_at": allocated_at, "freed_at": freed_at})
    };
    let process = |heap: &Heap| {
        let process = &profile[heap.process];
        let timeline = heap.timeline.iter().map(|moment| json!({"seconds": moment.seconds, "bytes": moment.bytes}));
        json!({"name": process.name, "pid": process.pid, "allocators": heap.allocators, "unscanned": heap.unscanned,
               "peak_bytes": heap.peak_bytes(), "peak_seconds": heap.peak_seconds, "timeline": Value::from_iter(timeline)})
    };
    let sites = options.sites(profile, heaps, options.grouping, options.order);
    let rest = json!({
        "sites": Value::from_iter(sites.iter().map(site)),
        "bad_frees": Value::from_iter(bad_frees(heaps).into_iter().map(bad_free)),
        "processes": Value::from_iter(heaps.measured.iter().copied().map(process)),
        "warnings": warnings(profile, heaps),
    });
    joined([figures(&heaps.total), rest])
}

fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields =
        objects.into_iter().filter_map(|object| if let Value::Object(fields) = object { Some(fields) } else { None });
    Value::Object(fields.flatten().collect())
}

fn figures(figures: &Figures) -> Value {
    let (leaked, reachable) = (figures.known_leaks(), figures.reachable());
    let sizes = figures.sizes.iter().map(
        |(&class, count)| json!({"at_most": 1u64.checked_shl(class.into()).unwrap_or(u64::MAX), "allocations": count}),
    );
    json!({
        "allocations": figures.allocated.count, "bytes": figures.allocated.bytes,
        "peak_blocks": figures.at_peak.count, "peak_bytes": figures.at_peak.bytes,
        "exit_blocks": figures.at_exit.count, "exit_bytes": figures.at_exit.bytes,
        "leaked_blocks": leaked.map(|it| it.count), "leaked_bytes": leaked.map(|it| it.bytes),
        "reachable_blocks": reachable.map(|it| it.count), "reachable_bytes": reachable.map(|it| it.bytes),
        "short_lived": figures.short_lived, "lower_bounds": figures.is_partial,
        "smallest": figures.smallest, "largest": figures.largest, "sizes": Value::from_iter(sizes),
    })
}

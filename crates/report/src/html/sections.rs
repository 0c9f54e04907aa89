//! What else a profile can hold. Each is a chunk, and the page shows the views whose chunks it has.

use super::{EVERYTHING, Html};
use crate::page::Rows;
use serde_json::{Value, json};
use tallyprof_analysis::coverage::{Basis, Fraction, Summary};
use tallyprof_analysis::heap::{Grouping, HeapMetric, Heaps, Unmeasured, weigh_by};
use tallyprof_analysis::locality::{self, Advice, LocalityError};
use tallyprof_analysis::{metrics, waits};
use tallyprof_profile::{Probe, ProbeValue, Profile, Unit, ValueSummary};

pub const HEAP_METRICS: [HeapMetric; 6] = [
    HeapMetric::Bytes,
    HeapMetric::Allocations,
    HeapMetric::ShortLived,
    HeapMetric::Peak,
    HeapMetric::AtExit,
    HeapMetric::Leaked,
];

/// As `--metric` spells it.
pub fn metric_name(metric: Option<HeapMetric>) -> &'static str {
    match metric {
        None => "time",
        Some(HeapMetric::Bytes) => "bytes",
        Some(HeapMetric::Allocations) => "allocations",
        Some(HeapMetric::ShortLived) => "short-lived",
        Some(HeapMetric::Peak) => "peak",
        Some(HeapMetric::AtExit) => "at-exit",
        Some(HeapMetric::Leaked) => "leaked",
    }
}

/// The page's name for what `profile` shows.
pub fn own_metric_name(profile: &Profile, of_heap: Option<HeapMetric>) -> String {
    match profile
        .shown_measure()
        .filter(|&(_, unit)| profile.is_imported() && profile.heaps.is_empty() && unit != Unit::Ticks)
    {
        // The page has counts of these names.
        Some((name @ ("instructions" | "calls"), _)) => format!("{name} (event)"),
        Some((name, _)) if name != Unit::Weight.name() => name.into(),
        _ => metric_name(of_heap).into(),
    }
}

impl Html<'_> {
    /// The other events or sample types of another tool's file.
    pub(super) fn add_imported_metrics(&mut self) {
        let profile = self.profile;
        for name in metrics::names(profile).into_iter().skip(1).filter(|_| profile.is_imported()) {
            if self.document.size() > self.limits.page_bytes {
                self.leave_out(format!("The metric {name} is not here; --all or --metric adds it."));
                continue;
            }
            let mut part = profile.clone();
            metrics::show(&mut part, name);
            self.add_scope(&own_metric_name(&part, None), "", EVERYTHING, part);
        }
    }

    /// The counts of single lines are those that the source view has already.
    pub fn add_coverage(&mut self, summary: &Summary, warnings: &[String]) {
        let by_regions = summary.basis == Basis::Regions;

        let mut files = Vec::new();
        for file in &summary.files {
            let is_whole = !file.is_partial;
            let Some(&number) = self.files.by_path.get(&file.path) else { continue };
            self.covered_files.insert(number);
            let uncalled = file.functions.iter().filter(|function| function.entries_at_least() == 0);
            let uncalled = uncalled.map(|it| self.functions.add_uncalled(&it.name, (number, it.line), is_whole));
            let uncalled: Vec<usize> = uncalled.collect();
            let fractions = [file.totals.lines, file.totals.branches, file.totals.regions, file.totals.functions];
            files.push(json!({
                "file": number,
                "isPartial": file.is_partial,
                "tallies": fractions.map(|Fraction { covered, total }| (covered, total)),
                "firstMissed": file.missed_lines().next().map(|(first, _)| first),
                "uncalled": if is_whole { uncalled } else { Vec::new() },
            }));
        }
        let is_partial = summary.is_partial();
        let section =
            json!({"byRegions": by_regions, "isLowerBound": is_partial, "warnings": warnings, "files": files});
        self.add_section("coverage", &section);
    }

    pub(super) fn add_counters(&mut self) {
        if !self.profile.named_counters.is_empty() {
            self.add_section("counters", &crate::named_counters::json(self.profile));
        }
    }

    /// With advice for each cache of the machine that ran the program.
    pub(super) fn add_locality(&mut self) {
        match locality::Summary::new(self.profile) {
            Ok(summary) => {
                let for_cache = |cache| crate::locality::json(&summary, &Advice::new(&summary, cache));
                self.add_section("locality", &Vec::from_iter(summary.caches().into_iter().map(for_cache)));
            }
            Err(LocalityError::NotRecorded) => {}
            Err(error) => self.leave_out(format!("Data reuse is not here: {error}.")),
        }
    }

    /// Also makes each of the heap's figures a metric.
    pub(super) fn add_heap(&mut self) {
        let heaps = match Heaps::new(self.profile) {
            Ok(heaps) => heaps,
            Err(Unmeasured::NotRecorded) => return,
            Err(error) => return self.leave_out(format!("The heap is not here: {error}.")),
        };
        let options =
            crate::heap::Options { grouping: Grouping::Line, order: HeapMetric::Bytes, rows: &Rows::top(usize::MAX) };
        let mut json = crate::heap::json(self.profile, &heaps, options);
        // The overview has the profile's other warnings.
        json["warnings"] = crate::notes::sentences(&heaps.notes(None)).into();
        self.add_section("heap", &json);
        for metric in HEAP_METRICS.into_iter().filter(|&metric| heaps.total.get(metric) > 0) {
            let (name, mut part) = (metric_name(Some(metric)), self.profile.clone());
            if name != self.metric && weigh_by(&mut part, metric).is_ok() {
                self.add_scope(name, "", EVERYTHING, part);
            }
        }
    }

    pub(super) fn add_waits(&mut self) {
        if let Ok(summary) = waits::Summary::new(self.profile) {
            self.add_section("waits", &crate::waits::json(self.profile, &summary, &Rows::top(usize::MAX)));
        }
    }

    pub(super) fn add_probes(&mut self) {
        let probes = Probe::sum(&self.profile.probes);
        if probes.is_empty() {
            return;
        }
        let mut json = crate::probes::json(self.profile, &probes)["probes"].take();
        for (at, probe) in probes.iter().enumerate() {
            // The details have the same as text.
            json[at]["values"].take();
            for (expression, summary) in probe.expressions.iter().enumerate() {
                spell_values(&mut json[at]["expressions"][expression], summary);
            }
        }
        self.add_section("probes", &json);
    }
}

/// A browser would round the 64-bit numbers of the JSON.
fn spell_values(json: &mut Value, summary: &ValueSummary) {
    let common = summary.common.iter().map(|(value, count)| json!({"value": value.to_string(), "count": count}));
    json["common"] = common.collect();
    let Some(statistics) = &summary.statistics else { return };
    let text = |number| ProbeValue::from(number).to_string();
    let buckets = statistics.histogram.iter().map(|&(magnitude, count)| {
        let (low, high) = statistics.bounds(magnitude);
        json!({"low": text(low), "high": text(high), "count": count})
    });
    json["histogram"] = buckets.collect();
    (json["min"], json["max"]) = (text(statistics.min).into(), text(statistics.max).into());
}

//! What else a profile can hold. Each is a chunk, and the page shows the views whose chunks it has.

use super::Html;
use serde_json::{Value, json};
use tallyprof_analysis::coverage::{Basis, Summary, Tally};
use tallyprof_analysis::locality::{self, Advice, LocalityError};
use tallyprof_profile::{Probe, ProbeValue, ValueSummary};

impl Html<'_> {
    /// The counts of single lines are those that the source view has already.
    pub fn add_coverage(&mut self, summary: &Summary, warnings: &[String]) {
        let files = summary.files.iter().map(|file| {
            let totals = file.totals;
            let tallies = [totals.lines, totals.branches, totals.regions, totals.functions];
            let uncalled = file.functions.iter().filter(|function| function.calls == 0);
            json!({
                "file": self.files.by_path.get(&file.path),
                "tallies": tallies.map(|Tally { covered, total }| (covered, total)),
                "uncalled": uncalled.map(|function| json!([function.name, function.line])).collect::<Value>(),
            })
        });
        let files: Value = files.collect();
        let section = json!({"byRegions": summary.basis == Basis::Regions, "warnings": warnings, "files": files});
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

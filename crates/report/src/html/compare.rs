//! What `tallyprof diff` says, in its order and its words.

use super::scope::Estimate;
use super::{Html, sections};
use crate::diff::{explanation, relative, warnings};
use serde_json::{Value, json};
use tallyprof_analysis::diff::{Change, Diff, Presence};
use tallyprof_analysis::heap::HeapMetric;

impl Html<'_> {
    /// The page's profile must be the new side of `diff`, and `metric` what its weights are.
    pub fn add_comparison(&mut self, baseline: &str, metric: Option<HeapMetric>, diff: &Diff) {
        let changes = diff.changes.iter().map(|change| {
            let mut row = figures(diff, change);
            row["name"] = json!(change.name);
            // A function that did not run on the new side may still be in the program.
            let ran = change.functions[1].first().map(|id| id.index());
            row["fn"] = json!(ran.or_else(|| self.functions.only_one_named(&change.name)));
            row["status"] = json!(match change.presence {
                Presence::Both => "",
                Presence::Appeared(_) => "appeared",
                Presence::Vanished(_) => "vanished",
            });
            row["explanation"] = json!(explanation(change));
            row
        });
        let mut all = figures(diff, &diff.whole);
        all["changes"] = changes.collect();
        all["baseline"] = json!(baseline);
        all["unit"] = json!(diff.unit.map(|unit| unit.name()));
        all["warnings"] = json!(warnings(diff));
        let is_own = metric.is_none() || self.profile.heaps.is_empty();
        let name = if is_own { &self.metric } else { sections::metric_name(metric) };
        self.add_section(&format!("compare-{name}"), &all);
    }
}

/// Each is the old value, the new, and the change.
fn figures(diff: &Diff, change: &Change) -> Value {
    let counts = |[old, new]: [Estimate; 2]| {
        let exact = old.0.exact().zip(new.0.exact());
        json!([old, new, exact.map(|(old, new)| relative(old as f64, new as f64)).unwrap_or_default()])
    };
    let [old, new] = change.figures;
    let is_heap = diff.unit.is_some_and(|unit| unit.is_of_heap());
    let weight = match (old.time.weight, new.time.weight) {
        (old, new) if diff.unit.is_none() || (old == 0.0 && new == 0.0) => json!([null, null, ""]),
        // That no sample fell on a function does not mean that it took no time.
        (old, new) if new == 0.0 && change.presence == Presence::Both && !is_heap => {
            json!([old, new, ""])
        }
        (old, new) => json!([old, new, relative(old, new)]),
    };
    json!({"calls": counts([old, new].map(|it| Estimate(it.calls, it.doubt))),
           "instructions": counts([old, new].map(|it| Estimate(it.instructions, None))),
           "weight": weight, "isNoise": change.time_is_noise == Some(true)})
}

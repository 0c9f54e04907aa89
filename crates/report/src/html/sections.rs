//! What else a profile can hold. Each is a chunk, and the page shows the views whose chunks it has.

use super::Html;
use serde_json::{Value, json};
use tallyprof_analysis::coverage::{Basis, Summary, Tally};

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
}

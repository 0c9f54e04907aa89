//! The JSON of `annotate`. Its field names are promises.

use super::Annotation;
use super::sources::{Source, State};
use crate::page::warnings;
use serde::Serialize;
use serde_json::{Value, json};
use std::borrow::Cow;
use tallyprof_analysis::coverage::Fraction;
use tallyprof_analysis::source::LineFacts;
use tallyprof_profile::{Count, is_system_source};

#[derive(Serialize)]
struct Document<'a> {
    unit: Option<&'static str>,
    cache: Option<u64>,
    warnings: Vec<String>,
    files: Vec<File<'a>>,
}

#[derive(Serialize)]
struct File<'a> {
    path: Cow<'a, str>,
    source: &'static str,
    lines_run: Option<Value>,
    branch_ways_taken: Option<Value>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    line: u32,
    text: Option<String>,
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count_at_least: Option<u64>,
    count_exact: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count_in_closure: Option<u64>,
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_at_least: Option<u64>,
    instructions: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions_at_least: Option<u64>,
    #[serde(rename = "self")]
    self_weight: Option<f64>,
    total: Option<f64>,
    misses: Option<u64>,
    branches: Vec<Branch>,
    arms: Vec<Value>,
    regions: Vec<Value>,
}

#[derive(Serialize)]
struct Branch {
    column: Option<u32>,
    taken: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taken_at_least: Option<u64>,
    not_taken: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_taken_at_least: Option<u64>,
}

impl Annotation<'_> {
    /// Every line that has a count or any time.
    pub fn json(&self) -> impl Serialize {
        let mut document = Document {
            unit: self.measure().map(|measure| measure.unit.name()),
            cache: self.cache.map(|(cache, _)| cache),
            warnings: warnings(self.profile),
            files: Vec::new(),
        };
        for (path, facts) in &self.files {
            let source = self.sources.read(self.profile, path);
            document.warnings.extend(source.warning().filter(|_| !is_system_source(path.as_path())));
            let fraction = |fraction| {
                self.known_fraction(path, fraction)
                    .map(|Fraction { covered, total }| json!({"covered": covered, "total": total}))
            };
            document.files.push(File {
                path: path.text(),
                source: match source.state {
                    State::Found => "found",
                    State::Embedded => "embedded",
                    State::Edited => "edited",
                    State::Missing | State::Unverified => "missing",
                },
                lines_run: fraction(facts.lines_run),
                branch_ways_taken: fraction(facts.ways_taken),
                lines: facts.lines.iter().map(|(&line, facts)| self.line(&source, line, facts)).collect(),
            });
        }
        document
    }

    fn line(&self, source: &Source, line: u32, facts: &LineFacts) -> Line {
        let branches = facts.branches.iter().map(|branch| Branch {
            column: branch.column,
            taken: branch.outcomes[0].and_then(Count::exact),
            taken_at_least: branch.outcomes[0].and_then(Count::lower_bound),
            not_taken: branch.outcomes[1].and_then(Count::exact),
            not_taken_at_least: branch.outcomes[1].and_then(Count::lower_bound),
        });
        let arms = facts.arms_by_count().into_iter().map(|(target, count)| {
            let file = target.map(|target| self.profile[target.file].path.text());
            let mut arm = json!({"file": file, "line": target.map(|target| target.line)});
            crate::counts::set_json(&mut arm, "count", count);
            arm
        });
        Line {
            line,
            text: source.raw_line(line).map(String::from),
            count: facts.count.exact(),
            count_at_least: facts.count.lower_bound(),
            count_exact: facts.count.exact().map(|_| facts.doubt.is_none()),
            count_in_closure: Some(facts.of_closure).filter(|&count| count > 0),
            calls: facts.calls.exact(),
            calls_at_least: facts.calls.lower_bound(),
            instructions: facts.instructions.exact(),
            instructions_at_least: facts.instructions.lower_bound(),
            self_weight: self.measure().map(|_| facts.self_time.weight),
            total: self.profile.metric().map(|_| facts.total_time.weight),
            misses: facts.misses.map(|misses| misses.round() as u64),
            branches: branches.collect(),
            arms: arms.collect(),
            regions: facts
                .regions
                .iter()
                .map(|region| json!({"column": region.start.column, "count": region.count}))
                .collect(),
        }
    }
}
